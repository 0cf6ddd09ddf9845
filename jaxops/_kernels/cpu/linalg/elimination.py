"""LU with partial pivoting on a tile, where each lane has its own pivots."""

from typing import Any

from jaxops._kernels.cpu import simd
from jaxops._kernels.cpu.ffi import jit_function
from jaxops._kernels.cpu.linalg.slots import (
    NO_DIVISOR,
    View,
    disable_unrolling,
    get_slot,
    load_slot,
    store_slot,
    subtract_products,
    view_column,
    view_row,
)


@jit_function
def swap_rows(tile: Any, x: View, n: int, column_count: int, j: int, pivots_origin: int) -> None:
    """Swap row j with the row whose index is pivot j."""
    disable_unrolling()
    lane_count, width = simd.count_lanes(tile), tile.shape[1]
    row_stride, column_stride = x[1] * width, x[2] * width
    for lane in range(0, width, lane_count):
        pivot, row_start = load_slot(tile, pivots_origin + j, lane), get_slot(x, j, 0) * width + lane
        if not simd.pack_mask(pivot != j):
            continue
        # Visit every later row or each lane's pivot row, whichever are fewer, with no branch on the data.
        for candidate in range(min(n - j - 1, lane_count)):
            if n - j - 1 <= lane_count:
                i = j + 1 + candidate
            else:
                i = min(max(int(tile[pivots_origin + j, lane + candidate]), j), n - 1)
            is_selected = pivot == i
            pivot, offset, distance = simd.select_lanes(is_selected, j, pivot), row_start, (i - j) * row_stride
            while offset != row_start + column_count * column_stride:
                upper, lower = simd.load_vector(tile, offset), simd.load_vector(tile, offset + distance)
                simd.store_vector(tile, offset, simd.select_lanes(is_selected, lower, upper))
                simd.store_vector(tile, offset + distance, simd.select_lanes(is_selected, upper, lower))
                offset += column_stride


@jit_function
def factor_tile(tile: Any, a: View, n: int, pivots_origin: int) -> None:
    """Crout's order: each iteration completes a column of L and a row of U, so each element is one sum in registers."""
    disable_unrolling()
    for j in range(n):
        count = n - j if j else 0
        subtract_products(tile, view_column(a, j, j), view_column(a, 0, j), view_column(a, j, 0), count, j, NO_DIVISOR)
        for lane in range(0, tile.shape[1], simd.count_lanes(tile)):
            max_magnitude = simd.absolute(load_slot(tile, get_slot(a, j, j), lane))
            pivot = simd.broadcast_scalar(tile, j)
            for i in range(j + 1, n):
                magnitude = simd.absolute(load_slot(tile, get_slot(a, i, j), lane))
                is_larger = magnitude > max_magnitude
                max_magnitude = simd.select_lanes(is_larger, magnitude, max_magnitude)
                pivot = simd.select_lanes(is_larger, i, pivot)
            store_slot(tile, pivots_origin + j, lane, pivot)
        swap_rows(tile, a, n, n, j, pivots_origin)
        for lane in range(0, tile.shape[1], simd.count_lanes(tile)):
            diagonal = load_slot(tile, get_slot(a, j, j), lane)
            divisor = simd.select_lanes(diagonal == 0, 1, diagonal)
            for i in range(j + 1, n):
                store_slot(tile, get_slot(a, i, j), lane, load_slot(tile, get_slot(a, i, j), lane) / divisor)
        count = n - j - 1 if j else 0
        subtract_products(tile, view_row(a, j, j + 1), view_row(a, j, 0), view_row(a, 0, j + 1), count, j, NO_DIVISOR)
