"""Vectors for Numba, for the loops that LLVM does not vectorise by itself.

A vector holds `VECTOR_BYTES` of one element type, and LLVM maps it to whatever registers the processor has. Operators
work lane by lane and never widen; a scalar operand is converted and repeated; a comparison gives a mask. Offsets
count elements of a C-ordered array as if it were flat, and are checked only under `NUMBA_BOUNDSCHECK=1`.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

VECTOR_BYTES = 64 if binding.get_host_cpu_features().get("avx512f") else 32

_I32 = ir.IntType(32)


class Vector(types.Type):
    """The Numba type of `count` lanes of `element`."""

    def __init__(self, element: Any, count: int) -> None:
        self.element, self.count = element, count
        super().__init__(f"Vector({element}, {count})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.element).get_value_type(), vector.count))


def get_lane_count(dtype: Any) -> int:
    """The number of lanes in a vector of `dtype`, for use outside kernels."""
    return VECTOR_BYTES // np.dtype(dtype).itemsize


def _get_vector_type(array: Any) -> Vector:
    return Vector(array.dtype, 8 * VECTOR_BYTES // array.dtype.bitwidth)


def as_vector(context: Any, builder: Any, value: Any, value_type: Any, vector: Vector) -> Any:
    if isinstance(value_type, Vector):
        return value
    empty = ir.Constant(context.get_value_type(vector), None)
    first = builder.insert_element(empty, context.cast(builder, value, value_type, vector.element), _I32(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(_I32, vector.count), None))


def get_vector_pointer(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    vector, array = _get_vector_type(array_type), context.make_array(array_type)(context, builder, array)
    if numba.config.BOUNDSCHECK:
        for index in (offset, builder.add(offset, offset.type(vector.count - 1))):
            cgutils.do_boundscheck(context, builder, index, array.nitems)
    return builder.bitcast(builder.gep(array.data, [offset]), context.get_value_type(vector).as_pointer())


@intrinsic
def count_lanes(context: Any, array: Any) -> Any:
    """The number of lanes in a vector of the array's elements, as a constant."""
    return types.int64(array), lambda context, *_: context.get_constant(types.int64, _get_vector_type(array).count)


@intrinsic
def broadcast_scalar(context: Any, array: Any, value: Any) -> Any:
    """A vector of the array's element type with `value` in every lane."""
    vector = _get_vector_type(array)
    return vector(array, value), lambda context, builder, _, args: as_vector(context, builder, args[1], value, vector)


@intrinsic
def load_vector(context: Any, array: Any, offset: Any) -> Any:
    """The vector that starts at an offset."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(get_vector_pointer(context, builder, array, *args), align=1)

    return _get_vector_type(array)(array, types.int64), emit_code


@intrinsic
def store_vector(context: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Write a vector starting at an offset."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], get_vector_pointer(context, builder, array, args[0], args[1]), align=1)

    return types.none(array, types.int64, _get_vector_type(array)), emit_code


def _shuffle_lanes(builder: Any, a: Any, b: Any, indices: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_I32, len(indices)), indices))


@intrinsic
def transpose_tile(
    context: Any, source: Any, start: Any, stride: Any, target: Any, target_start: Any, target_stride: Any
) -> Any:
    """Copy a square tile, transposed. The vectors of `source` and `target` each have a start and a stride."""
    count = _get_vector_type(source).count

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def get_row_pointers(array_type: Any, array: Any, first: Any, step: Any) -> list[Any]:
            offsets = (builder.add(first, builder.mul(step, step.type(i))) for i in range(count))
            return [get_vector_pointer(context, builder, array_type, array, offset) for offset in offsets]

        rows = [builder.load(pointer, align=1) for pointer in get_row_pointers(source, *args[:3])]
        # Each round swaps one bit of the row number with the same bit of the lane number.
        for bit in (1 << i for i in range(count.bit_length() - 1)):
            low = [count + lane - bit if lane & bit else lane for lane in range(count)]
            high = [count + lane if lane & bit else lane + bit for lane in range(count)]
            for row in (row for row in range(count) if not row & bit):
                a, b = rows[row], rows[row + bit]
                rows[row], rows[row + bit] = _shuffle_lanes(builder, a, b, low), _shuffle_lanes(builder, a, b, high)
        for row, pointer in zip(rows, get_row_pointers(target, *args[3:])):
            builder.store(row, pointer, align=1)

    return types.none(source, types.int64, types.int64, target, types.int64, types.int64), emit_code


@intrinsic
def accumulate_lanes(context: Any, vector: Any) -> Any:
    """Each lane plus all the lanes before it."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        total, floating = args[0], isinstance(vector.element, types.Float)
        identity = ir.Constant(total.type, [-0.0 if floating else 0] * vector.count)
        for distance in (1 << i for i in range(vector.count.bit_length() - 1)):
            indices = [lane - distance if lane >= distance else vector.count for lane in range(vector.count)]
            total = (builder.fadd if floating else builder.add)(
                total, _shuffle_lanes(builder, total, identity, indices)
            )
        return total

    return vector(vector), emit_code


@intrinsic
def extract_lane(context: Any, vector: Any, index: Any) -> Any:
    """One lane, as a scalar."""
    return vector.element(vector, types.int64), lambda c, builder, s, args: builder.extract_element(*args)


@intrinsic
def pack_mask(context: Any, mask: Any) -> Any:
    """A mask as an integer, with lane 0 in the lowest bit."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(mask.count)), ir.IntType(64))

    return types.uint64(mask), emit_code


@intrinsic
def count_set_lanes(context: Any, mask: Any) -> Any:
    """How many lanes of a mask are set."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.ctpop(builder.bitcast(args[0], ir.IntType(mask.count))), ir.IntType(64))

    return types.int64(mask), emit_code


def _call_llvm(builder: Any, name: str, vector: Vector, *values: Any) -> Any:
    full_name = f"llvm.{name}.v{vector.count}f{vector.element.bitwidth}"
    function_type = ir.FunctionType(values[0].type, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, full_name), values)


@intrinsic
def select_lanes(context: Any, mask: Any, a: Any, b: Any) -> Any:
    """`a` in the lanes where the mask is set and `b` elsewhere. One of the two may be a scalar."""
    vector = a if isinstance(a, Vector) else b

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        selected = builder.select(args[0], *(as_vector(context, builder, *x, vector) for x in zip(args[1:], (a, b))))
        # Without the fence, a select between a load and a store becomes a masked store, which is very slow on AMD.
        return (
            _call_llvm(builder, "arithmetic.fence", vector, selected)
            if vector.element in types.real_domain
            else selected
        )

    return vector(mask, a, b), emit_code


def _emit_min_max(builder: Any, a: Any, b: Any) -> tuple[Any, Any]:
    less = builder.icmp_unsigned("<", a, b)
    return builder.select(less, a, b), builder.select(less, b, a)


@intrinsic
def sort_pair(context: Any, a: Any, b: Any) -> Any:
    """The smaller and the larger of two vectors of unsigned integers, lane by lane."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_tuple(builder, signature.return_type, _emit_min_max(builder, *args))

    return types.UniTuple(a, 2)(a, b), emit_code


@intrinsic
def merge_lanes(context: Any, a: Any, b: Any, group: Any) -> Any:
    """The stages of a bitonic merge that cross lanes, within groups of lanes, for a vector and its mirror image."""
    lane_indices = range(a.count)

    def emit_stages(builder: Any, a: Any, b: Any, group: int) -> list[Any]:
        def swap_lanes(vector: Any, bits: int) -> Any:
            return _shuffle_lanes(builder, vector, vector, [lane ^ bits for lane in lane_indices])

        def blend_lanes(low: Any, high: Any, bit: int) -> Any:
            return _shuffle_lanes(
                builder, low, high, [lane + len(lane_indices) * bool(lane & bit) for lane in lane_indices]
            )

        low, high = _emit_min_max(builder, a, swap_lanes(b, group - 1))
        pair = [blend_lanes(low, high, group // 2), swap_lanes(blend_lanes(high, low, group // 2), group - 1)]
        for bit in (group >> i for i in range(2, group.bit_length())):
            pair = [blend_lanes(*_emit_min_max(builder, vector, swap_lanes(vector, bit)), bit) for vector in pair]
        return pair

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = cgutils.alloca_once(builder, context.get_value_type(signature.return_type))
        for size in (1 << i for i in range(1, a.count.bit_length())):  # a shuffle's pattern must be a constant
            with builder.if_then(builder.icmp_signed("==", args[2], args[2].type(size))):
                pair = emit_stages(builder, args[0], args[1], size)
                builder.store(context.make_tuple(builder, signature.return_type, pair), result)
        return builder.load(result)

    return types.UniTuple(a, 2)(a, b, types.int64), emit_code


def _define_llvm_function(name: str) -> Any:
    @intrinsic
    def apply_function(context: Any, vector: Any) -> Any:
        return vector(vector), lambda context, builder, _, args: _call_llvm(builder, name, vector, args[0])

    return apply_function


sqrt = _define_llvm_function("sqrt")
absolute = _define_llvm_function("fabs")


@intrinsic
def copy_sign(context: Any, magnitude: Any, sign: Any) -> Any:
    return sign(magnitude, sign), lambda context, builder, _, args: _call_llvm(builder, "copysign", sign, *args)


def _define_operator(python_operator: Any, emit_operation: Callable[..., Any], gives_mask: bool = False) -> None:
    # Lowering the operator directly saves Numba a compilation for each use.
    @type_callable(python_operator)
    def make_typer(context: Any) -> Any:
        def infer_result_type(a: Any, b: Any) -> Any:
            vector = a if isinstance(a, Vector) else b
            if isinstance(vector, Vector) and all(x == vector or isinstance(x, types.Number) for x in (a, b)):
                return Vector(types.boolean, vector.count) if gives_mask else vector
            return None

        return infer_result_type

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = next(x for x in signature.args if isinstance(x, Vector))
        operands = (as_vector(context, builder, *x, vector) for x in zip(args, signature.args))
        return emit_operation(builder, vector.element, *operands)

    for pair in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(python_operator, *pair)(emit_code)


def _make_arithmetic_emitter(on_integers: str, on_floats: str) -> Callable[..., Any]:
    def emit_operation(builder: Any, element: Any, a: Any, b: Any) -> Any:
        if isinstance(element, types.Float):
            return getattr(builder, on_floats)(a, b, flags=["contract"])  # lets a * b + c fuse
        return getattr(builder, on_integers)(a, b)

    return emit_operation


def _make_comparison_emitter(relation: str) -> Callable[..., Any]:
    def emit_operation(builder: Any, element: Any, a: Any, b: Any) -> Any:
        if isinstance(element, types.Float):
            return (builder.fcmp_unordered if relation == "!=" else builder.fcmp_ordered)(relation, a, b)
        return (builder.icmp_signed if element.signed else builder.icmp_unsigned)(relation, a, b)

    return emit_operation


for _name, _on_integers, _on_floats in (
    ("add", "add", "fadd"),
    ("sub", "sub", "fsub"),
    ("mul", "mul", "fmul"),
    ("truediv", "", "fdiv"),
    ("and", "and_", ""),
    ("or", "or_", ""),
    ("xor", "xor", ""),
    ("lshift", "shl", ""),
    ("rshift", "lshr", ""),
):
    for _form in (f"__{_name}__", f"__i{_name}__"):
        _define_operator(getattr(operator, _form), _make_arithmetic_emitter(_on_integers, _on_floats))
for _name, _relation in (("lt", "<"), ("le", "<="), ("gt", ">"), ("ge", ">="), ("eq", "=="), ("ne", "!=")):
    _define_operator(getattr(operator, _name), _make_comparison_emitter(_relation), gives_mask=True)
