"""Arithmetic on the matrices in a tile, with the batch in the vector lanes.

A *tile* has the shape (slot count, width): a *slot* holds one element of `width` matrices. The width is one vector, or
for tiny matrices a multiple of four vectors, whose independent instructions hide the latency of division.
A *view* (origin, row_stride, column_stride) has element (i, j) in slot `origin + i * row_stride + j * column_stride`.
"""

from typing import Any

from numba import types
from numba.extending import intrinsic

from jaxops._kernels.cpu import simd
from jaxops._kernels.cpu.ffi import inline_function, jit_function

NO_DIVISOR = -1

View = tuple[int, int, int]


@intrinsic
def disable_unrolling(context: Any) -> Any:
    """Stop LLVM from unrolling the calling function's loops: they are short, and unrolled they spill registers."""

    def emit_attributes(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.function.attributes.add("optsize")
        builder.function.attributes.add("noinline")

    return types.none(), emit_attributes


@inline_function
def make_view(origin: int, column_count: int, transposed: int) -> View:
    """The view of a row-major matrix, or of its transpose."""
    return (origin, 1, column_count) if transposed else (origin, column_count, 1)


@inline_function
def get_slot(matrix: View, i: int, j: int) -> int:
    return matrix[0] + i * matrix[1] + j * matrix[2]


@inline_function
def view_row(matrix: View, i: int, j: int) -> View:
    """The view that starts at (i, j), whose first row is the rest of row i."""
    return get_slot(matrix, i, j), matrix[1], matrix[2]


@inline_function
def view_column(matrix: View, i: int, j: int) -> View:
    """The transposed view that starts at (i, j), whose first row is the rest of column j."""
    return get_slot(matrix, i, j), matrix[2], matrix[1]


@inline_function
def load_slot(tile: Any, slot: int, lane: int) -> Any:
    return simd.load_vector(tile, slot * tile.shape[1] + lane)


@inline_function
def store_slot(tile: Any, slot: int, lane: int, vector: Any) -> None:
    simd.store_vector(tile, slot * tile.shape[1] + lane, vector)


@jit_function
def fill_slots(tile: Any, origin: int, count: int, stride: int, value: int) -> None:
    disable_unrolling()
    for lane in range(0, tile.shape[1], simd.count_lanes(tile)):
        for i in range(count):
            store_slot(tile, origin + i * stride, lane, simd.broadcast_scalar(tile, value))


@jit_function
def fill_identity(tile: Any, x: View, row_count: int, column_count: int, status_slot: int) -> None:
    """Store the identity plus the slot `status_slot`, which holds 0 or NaN."""
    disable_unrolling()
    for i in range(row_count):
        for j in range(column_count):
            for lane in range(0, tile.shape[1], simd.count_lanes(tile)):
                store_slot(tile, get_slot(x, i, j), lane, load_slot(tile, status_slot, lane) + int(i == j))


@inline_function
def _compute_four_sums(tile: Any, y: Any, x: Any, b: Any, x_stride: int, b_stride: int, term_count: int) -> Any:
    s0, s1 = simd.load_vector(tile, y[0]), simd.load_vector(tile, y[1])
    s2, s3 = simd.load_vector(tile, y[2]), simd.load_vector(tile, y[3])
    i = j = 0
    while i != term_count * x_stride:  # LLVM would unroll a counted loop, and run out of registers for its addresses
        s0 -= simd.load_vector(tile, x[0] + i) * simd.load_vector(tile, b[0] + j)
        s1 -= simd.load_vector(tile, x[1] + i) * simd.load_vector(tile, b[1] + j)
        s2 -= simd.load_vector(tile, x[2] + i) * simd.load_vector(tile, b[2] + j)
        s3 -= simd.load_vector(tile, x[3] + i) * simd.load_vector(tile, b[3] + j)
        i, j = i + x_stride, j + b_stride
    return s0, s1, s2, s3


@inline_function
def _store_four_sums(tile: Any, y: Any, sums: Any, divisors: Any) -> None:
    s0, s1, s2, s3 = sums
    if divisors[0] >= 0:
        s0, s1 = s0 / simd.load_vector(tile, divisors[0]), s1 / simd.load_vector(tile, divisors[1])
        s2, s3 = s2 / simd.load_vector(tile, divisors[2]), s3 / simd.load_vector(tile, divisors[3])
    simd.store_vector(tile, y[0], s0)
    simd.store_vector(tile, y[1], s1)
    simd.store_vector(tile, y[2], s2)
    simd.store_vector(tile, y[3], s3)


@inline_function
def _get_four_offsets(start: int, stride: int, max_index: int) -> tuple[int, int, int, int]:
    """`start + min(index, max_index) * stride` for the indices 0 to 3."""
    second, third, fourth = min(1, max_index), min(2, max_index), min(3, max_index)
    return start, start + second * stride, start + third * stride, start + fourth * stride


@jit_function
def subtract_products(tile: Any, y: View, x: View, b: View, count: int, term_count: int, divisor: int) -> None:
    """`y[0, :count] = (y[0, :count] - x[0, :term_count] @ b[:term_count, :count]) / divisor`, where that is a slot.

    This is the inner loop of every factorization, substitution and product. It computes four independent sums at once:
    for four vectors of matrices in a wide tile, and otherwise for four elements of `y`.
    """
    disable_unrolling()
    lane_count, width = simd.count_lanes(tile), tile.shape[1]
    x_stride, b_stride = x[2] * width, b[1] * width
    if width > lane_count:
        for j in range(count):
            for lane in range(0, width, 4 * lane_count):
                y_offsets = _get_four_offsets(get_slot(y, 0, j) * width + lane, lane_count, 3)
                x_offsets = _get_four_offsets(x[0] * width + lane, lane_count, 3)
                b_offsets = _get_four_offsets(get_slot(b, 0, j) * width + lane, lane_count, 3)
                sums = _compute_four_sums(tile, y_offsets, x_offsets, b_offsets, x_stride, b_stride, term_count)
                _store_four_sums(tile, y_offsets, sums, _get_four_offsets(divisor * width + lane, lane_count, 3))
    else:
        for j in range(0, count, 4):
            y_offsets = _get_four_offsets(get_slot(y, 0, j) * width, y[2] * width, count - j - 1)
            x_offsets = _get_four_offsets(x[0] * width, 0, 0)
            b_offsets = _get_four_offsets(get_slot(b, 0, j) * width, b[2] * width, count - j - 1)
            sums = _compute_four_sums(tile, y_offsets, x_offsets, b_offsets, x_stride, b_stride, term_count)
            _store_four_sums(tile, y_offsets, sums, _get_four_offsets(divisor * width, 0, 0))
