"""The derivative of Cholesky factors and its adjoint, each by one recurrence in place, of n^3 / 3 products."""

from typing import Any

from jaxops._core.implementation import LoweringContext, Outputs
from jaxops._kernels.cpu import simd
from jaxops._kernels.cpu.ffi import jit_function
from jaxops._kernels.cpu.linalg.cholesky import average_triangles
from jaxops._kernels.cpu.linalg.predicates import (
    get_unprofitable_tile_reason,
    get_unsupported_tile_reason,
)
from jaxops._kernels.cpu.linalg.slots import (
    NO_DIVISOR,
    View,
    disable_unrolling,
    fill_slots,
    get_slot,
    load_slot,
    make_view,
    store_slot,
    subtract_products,
    view_column,
    view_row,
)
from jaxops._kernels.cpu.linalg.tiles import launch_tiled, tile_kernel

MAX_ORDER = 192


def get_unsupported_reason(context: LoweringContext, factor: Any, tangent_in: Any, **_: Any) -> str | None:
    return get_unsupported_tile_reason(factor.dtype, factor.shape[-1])


def get_unprofitable_reason(context: LoweringContext, factor: Any, tangent_in: Any, **_: Any) -> str | None:
    return get_unprofitable_tile_reason(context, [factor], factor.shape[-1], MAX_ORDER)


def compute_outputs(context: LoweringContext, factor: Any, tangent_in: Any, *, upper: bool, adjoint: bool) -> Outputs:
    n = factor.shape[-1]
    [tangent_out] = launch_tiled(
        _differentiate_factors,
        context,
        n,
        upper,
        adjoint,
        region_sizes=[n * n, n * n],
        operands=[factor, tangent_in],
        output_regions=[1],
    )
    return {"tangent_out": tangent_out.reshape(*context.batch_shape, n, n)}


@jit_function
def _run_forward_recurrence(tile: Any, factor: View, x: View, n: int) -> None:
    """Solve X L' + L X' = A for the triangular X, from the first column on."""
    disable_unrolling()
    average_triangles(tile, x, n)
    for j in range(n):
        diagonal = get_slot(factor, j, j)
        subtract_products(
            tile, view_column(x, j, j), view_row(factor, j, 0), view_column(x, j, 0), n - j, j, NO_DIVISOR
        )
        subtract_products(tile, view_column(x, j, j), view_row(x, j, 0), view_column(factor, j, 0), 1, j, diagonal)
        for lane in range(0, tile.shape[1], simd.count_lanes(tile)):
            store_slot(tile, get_slot(x, j, j), lane, load_slot(tile, get_slot(x, j, j), lane) * 0.5)
        subtract_products(
            tile, view_column(x, j + 1, j), view_row(x, j, 0), view_column(factor, j + 1, 0), n - j - 1, j + 1, diagonal
        )
        fill_slots(tile, get_slot(x, j, j + 1), n - j - 1, x[2], 0)


@jit_function
def _run_adjoint_recurrence(tile: Any, factor: View, s: View, n: int) -> None:
    """Solve for the symmetric S whose 2 S L has the given lower triangle, from the last column on."""
    disable_unrolling()
    for j in range(n - 1, -1, -1):
        diagonal, subdiagonal, count = get_slot(factor, j, j), view_column(factor, j + 1, j), n - j - 1
        for lane in range(0, tile.shape[1], simd.count_lanes(tile)):
            for i in range(j, n):
                store_slot(tile, get_slot(s, i, j), lane, load_slot(tile, get_slot(s, i, j), lane) * 0.5)
        subtract_products(
            tile, view_column(s, j + 1, j), subdiagonal, view_column(s, j + 1, j + 1), count, count, diagonal
        )
        for lane in range(0, tile.shape[1], simd.count_lanes(tile)):
            for i in range(j + 1, n):
                store_slot(tile, get_slot(s, j, i), lane, load_slot(tile, get_slot(s, i, j), lane))
        subtract_products(tile, view_column(s, j, j), subdiagonal, view_column(s, j, j + 1), 1, count, diagonal)


@tile_kernel
def _differentiate_factors(
    tile: Any, start: int, is_first_tile: bool, origins: Any, n: int, upper: int, adjoint: int
) -> None:
    factor, tangent = make_view(origins[0], n, upper), make_view(origins[1], n, upper)
    if adjoint:
        _run_adjoint_recurrence(tile, factor, tangent, n)
    else:
        _run_forward_recurrence(tile, factor, tangent, n)
