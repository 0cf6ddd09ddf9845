"""Exact scaling by powers of two, which keeps sums of squares in range, and the detection of NaN and infinity."""

from typing import Any

from llvmlite import ir
from numba.extending import intrinsic

from jaxops._kernels.cpu import simd
from jaxops._kernels.cpu.ffi import inline_function, jit_function
from jaxops._kernels.cpu.linalg.slots import disable_unrolling, load_slot, store_slot


@intrinsic
def select_constant(context: Any, vector: Any, single: Any, double: Any) -> Any:
    """A vector of the type of `vector` that holds `single` if that is float32, and `double` if it is float64."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        index = 1 if vector.element.bitwidth == 32 else 2
        return simd.as_vector(context, builder, args[index], signature.args[index], vector)

    return vector(vector, single, double), emit_code


@intrinsic
def get_scale(context: Any, magnitude: Any) -> Any:
    """The power of two at or below `magnitude`, clamped so that it and its reciprocal are normal numbers."""
    bit_count = magnitude.element.bitwidth
    mantissa_bit_count = 23 if bit_count == 32 else 52
    max_exponent = (1 << (bit_count - mantissa_bit_count - 1)) - 1

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = ir.VectorType(ir.IntType(bit_count), magnitude.count)
        mask, low, high = (
            ir.Constant(bits, [exponent << mantissa_bit_count] * magnitude.count)
            for exponent in (max_exponent, 1, max_exponent - 2)
        )
        power = builder.and_(builder.bitcast(args[0], bits), mask)
        for relation, limit in (("<", low), (">", high)):
            power = builder.select(builder.icmp_signed(relation, power, limit), limit, power)
        return builder.bitcast(power, args[0].type)

    return magnitude(magnitude), emit_code


@inline_function
def get_max_magnitude(magnitude: Any, x: Any) -> Any:
    return simd.select_lanes(simd.absolute(x) > magnitude, simd.absolute(x), magnitude)


@inline_function
def get_working_norm(vector: Any) -> Any:
    """The magnitude of a normalized matrix: near the square root of the overflow threshold, far from underflow."""
    return select_constant(vector, 2.0**48, 2.0**496)


@jit_function
def write_status(tile: Any, origin: int, count: int, status_slot: int) -> None:
    """Store 0 in `status_slot` if `count` slots are all finite, and otherwise NaN."""
    disable_unrolling()
    for lane in range(0, tile.shape[1], simd.count_lanes(tile)):
        status = simd.broadcast_scalar(tile, 0)
        for slot in range(origin, origin + count):
            status += load_slot(tile, slot, lane) * 0
        store_slot(tile, status_slot, lane, status)


@jit_function
def normalize_matrices(tile: Any, origin: int, count: int, scale_slot: int) -> None:
    """Multiply `count` slots by `get_working_norm() / scale`, where `scale` is about their largest magnitude."""
    disable_unrolling()
    for lane in range(0, tile.shape[1], simd.count_lanes(tile)):
        magnitude = simd.broadcast_scalar(tile, 0)
        for slot in range(origin, origin + count):
            magnitude = get_max_magnitude(magnitude, load_slot(tile, slot, lane))
        scale = get_scale(magnitude)
        store_slot(tile, scale_slot, lane, scale)
        first, second = split_scale(scale)
        first, second = 1 / first, 1 / second
        for slot in range(origin, origin + count):
            store_slot(tile, slot, lane, load_slot(tile, slot, lane) * first * second)


@inline_function
def split_scale(scale: Any) -> tuple[Any, Any]:
    """Two factors of `scale / get_working_norm()`, which may underflow. Multiplying by them in turn is exact."""
    is_small = scale < 1
    return simd.select_lanes(is_small, 1, scale) / get_working_norm(scale), simd.select_lanes(is_small, scale, 1)
