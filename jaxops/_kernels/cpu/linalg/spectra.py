"""What the kernels of `eigh` and `svd` share: plane rotations, deflation, sorting and the sign convention.

Both reduce a matrix to a diagonal `d` and an off-diagonal `e`, and repeat implicit QR *sweeps* until `e` is zero. Each
lane has its own shift, and restarts its sweep after each zero in its `e`. So a sweep leaves a lane that has converged
unchanged, and no result depends on the other lanes.
"""

import math
from typing import Any

from jaxops._kernels.cpu import simd
from jaxops._kernels.cpu.ffi import inline_function, jit_function
from jaxops._kernels.cpu.linalg.scaling import get_max_magnitude, select_constant, split_scale
from jaxops._kernels.cpu.linalg.slots import View, disable_unrolling, get_slot, load_slot, store_slot
from jaxops._primitives.linalg.spectra import PIVOT_FRACTION

# LAPACK's bound. Matrices take about two sweeps for each value.
MAX_SWEEPS_PER_VALUE = 30


@jit_function
def copy_diagonals(tile: Any, a: View, n: int, d: int, e: int) -> None:
    """Copy the diagonal of `a` to the slots from `d` on, and the one above it to those from `e` on, between zeros."""
    disable_unrolling()
    for lane in range(0, tile.shape[1], simd.count_lanes(tile)):
        for i in range(n):
            store_slot(tile, d + i, lane, load_slot(tile, get_slot(a, i, i), lane))
            store_slot(tile, e + i - 1, lane, load_slot(tile, get_slot(a, max(i - 1, 0), i), lane))
        store_slot(tile, e - 1, lane, simd.broadcast_scalar(tile, 0))
        store_slot(tile, e + n - 1, lane, simd.broadcast_scalar(tile, 0))


@inline_function
def get_noise_floor(vector: Any) -> Any:
    """Elements of a normalized matrix below this are zero. Above it, no sweep's rotations underflow."""
    return select_constant(vector, 2.0**12, 2.0**208)


@inline_function
def is_significant(e: Any, above: Any, below: Any, tolerance: float) -> Any:
    """Whether `e` couples the diagonal elements `above` and `below` by more than `tolerance` rounding errors."""
    unit_roundoff = select_constant(e, 2.0**-24, 2.0**-53)
    bound = (simd.absolute(above) + simd.absolute(below)) * (unit_roundoff * tolerance) + get_noise_floor(e)
    return simd.absolute(e) > bound


@inline_function
def make_rotation(f: Any, g: Any) -> tuple[Any, Any, Any]:
    """The cosine and sine that map (f, g) to (r, 0), and r. It is the identity where `g` is zero."""
    square = f * f + g * g
    is_identity = (g == 0) | (square < select_constant(f, 2.0**-120, 2.0**-1000))
    r = simd.sqrt(square)
    return (
        simd.select_lanes(is_identity, 1, f / r),
        simd.select_lanes(is_identity, 0, g / r),
        simd.select_lanes(is_identity, f, r),
    )


@inline_function
def rotate_columns(tile: Any, x: View, row_count: int, i: int, j: int, lane: int, cosine: Any, sine: Any) -> None:
    width = tile.shape[1]
    offset, distance, stride = get_slot(x, 0, i) * width + lane, (j - i) * x[2] * width, x[1] * width
    stop = offset + row_count * stride
    while offset != stop:
        first, second = simd.load_vector(tile, offset), simd.load_vector(tile, offset + distance)
        simd.store_vector(tile, offset, cosine * first + sine * second)
        simd.store_vector(tile, offset + distance, cosine * second - sine * first)
        offset += stride


@jit_function
def sort_values(tile: Any, d: int, n: int, direction: int, left: View, right: View, row_counts: Any) -> None:
    """Sort `direction * d` upwards with Batcher's merge exchange, and the columns of `left` and `right` with it.

    An exchange of columns is a quarter turn, which also negates one column of each.
    """
    disable_unrolling()
    top_bit = 1
    while 2 * top_bit < n:
        top_bit *= 2
    bit = top_bit
    while bit:
        merged_bit, required_bit, distance = top_bit, 0, bit
        while distance:
            for i in range(n - distance):
                if i & bit == required_bit:
                    for lane in range(0, tile.shape[1], simd.count_lanes(tile)):
                        first, second = load_slot(tile, d + i, lane), load_slot(tile, d + i + distance, lane)
                        is_inverted = first * direction > second * direction
                        store_slot(tile, d + i, lane, simd.select_lanes(is_inverted, second, first))
                        store_slot(tile, d + i + distance, lane, simd.select_lanes(is_inverted, first, second))
                        sine = simd.select_lanes(is_inverted, simd.broadcast_scalar(tile, 1), 0)
                        rotate_columns(tile, left, row_counts[0], i, i + distance, lane, 1 - sine, sine)
                        rotate_columns(tile, right, row_counts[1], i, i + distance, lane, 1 - sine, sine)
            merged_bit, required_bit, distance = merged_bit >> 1, bit, merged_bit - bit
        bit >>= 1


@jit_function
def restore_values(tile: Any, d: int, e: int, n: int, scale_slot: int, status_slot: int) -> None:
    """Undo `normalize_matrices`. The status, and with it `d`, becomes NaN where `e` has not converged."""
    disable_unrolling()
    for lane in range(0, tile.shape[1], simd.count_lanes(tile)):
        status = load_slot(tile, status_slot, lane)
        for i in range(n - 1):
            status = simd.select_lanes(load_slot(tile, e + i, lane) == 0, status, math.nan)
        store_slot(tile, status_slot, lane, status)
        first, second = split_scale(load_slot(tile, scale_slot, lane))
        for i in range(n):
            store_slot(tile, d + i, lane, load_slot(tile, d + i, lane) * second * first + status)


@inline_function
def scale_column(tile: Any, x: View, row_count: int, j: int, lane: int, sign: Any, status: Any) -> None:
    """Adding `status` also turns -0.0, whose sign would depend on the other lanes' sweeps, into 0.0."""
    for i in range(row_count):
        store_slot(tile, get_slot(x, i, j), lane, load_slot(tile, get_slot(x, i, j), lane) * sign + status)


@jit_function
def normalize_signs(tile: Any, left: View, right: View, row_counts: Any, column_count: int, status_slot: int) -> None:
    """Apply the sign convention to the columns of `right`, and negate the same columns of `left`."""
    disable_unrolling()
    for j in range(column_count):
        for lane in range(0, tile.shape[1], simd.count_lanes(tile)):
            magnitude = pivot = simd.broadcast_scalar(tile, 0)
            # Going up, the last element within PIVOT_FRACTION of the running maximum is within it of the final one.
            for i in range(row_counts[1] - 1, -1, -1):
                element = load_slot(tile, get_slot(right, i, j), lane)
                magnitude = get_max_magnitude(magnitude, element)
                pivot = simd.select_lanes(simd.absolute(element) >= magnitude * PIVOT_FRACTION, element, pivot)
            sign, status = simd.copy_sign(simd.broadcast_scalar(tile, 1), pivot), load_slot(tile, status_slot, lane)
            scale_column(tile, left, row_counts[0], j, lane, sign, status)
            scale_column(tile, right, row_counts[1], j, lane, sign, status)
