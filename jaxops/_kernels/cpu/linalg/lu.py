"""LU with the batch in the vector lanes, and the inverse or the cofactors while the tile is in cache."""

from typing import Any

from jaxops._core.implementation import LoweringContext, Outputs
from jaxops._kernels.cpu import simd
from jaxops._kernels.cpu.ffi import allocate_output, jit_function
from jaxops._kernels.cpu.linalg.elimination import factor_tile, swap_rows
from jaxops._kernels.cpu.linalg.predicates import (
    get_unprofitable_tile_reason,
    get_unsupported_tile_reason,
)
from jaxops._kernels.cpu.linalg.slots import (
    View,
    disable_unrolling,
    fill_slots,
    get_slot,
    load_slot,
    make_view,
    store_slot,
)
from jaxops._kernels.cpu.linalg.tiles import get_tile_width, launch_tiled, tile_kernel
from jaxops._kernels.cpu.linalg.triangular_solve import substitute_tile
from jaxops._primitives.cpu_vectorization import get_padding_length
from jaxops._primitives.linalg.closed_forms import CLOSED_FORM
from jaxops._primitives.linalg.cofactors import finalize_cofactors
from jaxops._primitives.linalg.pivot_product import DETERMINANT_OUTPUTS, compute_determinant
from jaxops._primitives.linalg.strategies import MIN_UNROLLED_BATCH_SIZE, Strategy

MAX_ORDER = 88
# For `det` alone, unrolled code is faster on a large batch of small matrices: it fuses with the product of the pivots.
MAX_UNROLLED_DET_ORDER = 5
MIN_UNROLLED_DET_BATCH_SIZE = 4096

# A launch writes at most one of these.
_MATRIX_OUTPUTS = ("factor", "inverse", "inverse_transposed", "cofactors")
_FACTOR, _INVERSE, _INVERSE_TRANSPOSED, _COFACTORS = range(4)


def get_unsupported_reason(context: LoweringContext, a: Any) -> str | None:
    return get_unsupported_tile_reason(a.dtype, a.shape[-1])


def get_unprofitable_reason(context: LoweringContext, a: Any) -> str | None:
    if CLOSED_FORM.get_unsupported_reason(context, a) is None:
        return "the closed form is faster"
    is_small_det = context.output_names == ("det",) and a.shape[-1] <= MAX_UNROLLED_DET_ORDER
    is_vectorized_by_xla = len(context.batch_shape) == 1 and not get_padding_length(context.batch_shape)
    if is_small_det and is_vectorized_by_xla and context.batch_size >= MIN_UNROLLED_DET_BATCH_SIZE:
        return "unrolled code is faster"
    return get_unprofitable_tile_reason(context, [a], a.shape[-1], MAX_ORDER)


def compute_outputs(context: LoweringContext, a: Any) -> Outputs:
    n, batch_size, outputs = a.shape[-1], context.batch_size, {}
    needs_determinant = not DETERMINANT_OUTPUTS.isdisjoint(context.output_names)
    needs_diagonal = needs_determinant or "cofactors" in context.output_names
    pivots_region = 1 if "pivots" in context.output_names else None
    for name in [name for name in _MATRIX_OUTPUTS if name in context.output_names] or [""]:
        kind = _MATRIX_OUTPUTS.index(name or "factor")
        sizes, matrix_region = ([n * n, n, 0], 0) if kind == _FACTOR else ([n * n, n, n * n], 2)
        padded_batch_size = batch_size + -batch_size % get_tile_width(context, a.dtype, sizes)
        diagonal = allocate_output((n if needs_diagonal else 0, padded_batch_size), a.dtype)
        regions = [matrix_region if name else None, pivots_region]
        matrices, pivots, diagonal = launch_tiled(
            _factor_matrices, context, diagonal, n, kind, region_sizes=sizes, operands=[a], output_regions=regions
        )
        if pivots.size:
            outputs["pivots"] = pivots.reshape(a.shape[:-1])
        if needs_diagonal:
            diagonal = diagonal[:, :batch_size].reshape(n, *context.batch_shape)
        if needs_determinant:
            outputs |= compute_determinant(diagonal)
        if name:
            outputs[name] = matrices.reshape(a.shape)
        if name == "cofactors":
            strategy = Strategy(unrolls=batch_size >= MIN_UNROLLED_BATCH_SIZE)
            outputs[name] = finalize_cofactors(strategy, context, a, outputs[name], diagonal)
    return outputs


@jit_function
def _write_diagonal(tile: Any, a: View, pivots_origin: int, diagonal: Any, start: int) -> None:
    disable_unrolling()
    for j in range(len(diagonal)):
        for lane in range(0, tile.shape[1], simd.count_lanes(tile)):
            element = load_slot(tile, get_slot(a, j, j), lane)
            signed = simd.select_lanes(load_slot(tile, pivots_origin + j, lane) == j, element, element * -1)
            simd.store_vector(diagonal, j * diagonal.shape[1] + start + lane, signed)


@jit_function
def _clear_submatrix(
    tile: Any, x: View, row_start: int, row_stop: int, column_start: int, column_stop: int, lane: int, mask: Any
) -> None:
    disable_unrolling()
    for i in range(row_start, row_stop):
        for j in range(column_start, column_stop):
            slot = get_slot(x, i, j)
            store_slot(tile, slot, lane, simd.select_lanes(mask, 0, load_slot(tile, slot, lane)))


@jit_function
def _multiply_by_zero_pivots(tile: Any, u: View, x: View, n: int) -> None:
    """Keep only the terms of back substitution that would divide by every zero pivot, and divide them by 1."""
    disable_unrolling()
    for lane in range(0, tile.shape[1], simd.count_lanes(tile)):
        for j in range(n):
            pivot = load_slot(tile, get_slot(u, j, j), lane)
            is_zero = pivot == 0
            if simd.pack_mask(is_zero):
                _clear_submatrix(tile, u, 0, j, j + 1, n, lane, is_zero)
                _clear_submatrix(tile, x, 0, j, 0, n, lane, is_zero)
                store_slot(tile, get_slot(u, j, j), lane, simd.select_lanes(is_zero, 1, pivot))


@jit_function
def _clear_rows_after_zero_pivots(tile: Any, x: View, n: int, diagonal: Any, start: int) -> None:
    disable_unrolling()
    for lane in range(0, tile.shape[1], simd.count_lanes(tile)):
        for j in range(n):
            is_zero = simd.load_vector(diagonal, j * diagonal.shape[1] + start + lane) == 0
            if simd.pack_mask(is_zero):
                _clear_submatrix(tile, x, j + 1, n, 0, n, lane, is_zero)


@tile_kernel
def _factor_matrices(
    tile: Any, start: int, is_first_tile: bool, origins: Any, diagonal: Any, n: int, kind: int
) -> None:
    """`diagonal` has no rows if it is not needed. The cofactors are divided by the pivots that are not zero."""
    a_origin, pivots_origin, x_origin = origins
    factor, x = make_view(a_origin, n, 0), make_view(x_origin, n, 0 if kind == _INVERSE else 1)
    factor_tile(tile, factor, n, pivots_origin)
    _write_diagonal(tile, factor, pivots_origin, diagonal, start)
    if kind == _FACTOR:
        return
    fill_slots(tile, x_origin, n * n, 1, 0)
    fill_slots(tile, x_origin, n, n + 1, 1)
    for j in range(n):
        swap_rows(tile, x, n, n, j, pivots_origin)
    substitute_tile(tile, factor, x, n, n, True, True)
    if kind == _COFACTORS:
        _multiply_by_zero_pivots(tile, factor, x, n)
    substitute_tile(tile, factor, x, n, n, False, False)
    if kind == _COFACTORS:
        _clear_rows_after_zero_pivots(tile, x, n, diagonal, start)
