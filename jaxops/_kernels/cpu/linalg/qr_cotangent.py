"""The gradient through a QR factorization, in one pass over the batch.

It is `(dq + q g) r^-T`, where the symmetric `g` has the upper triangle of `dr r^T - q^T dq`.
"""

from typing import Any

from jaxops._core.implementation import LoweringContext, Outputs
from jaxops._kernels.cpu import simd
from jaxops._kernels.cpu.ffi import jit_function
from jaxops._kernels.cpu.linalg.predicates import get_unprofitable_decomposition_reason, get_unsupported_tile_reason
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


def get_unsupported_reason(context: LoweringContext, q: Any, *_: Any) -> str | None:
    return get_unsupported_tile_reason(q.dtype, q.shape[-2])


def get_unprofitable_reason(context: LoweringContext, q: Any, *_: Any) -> str | None:
    return get_unprofitable_decomposition_reason(context, q.dtype, *q.shape[-2:])


def compute_outputs(context: LoweringContext, *operands: Any) -> Outputs:
    m, n = operands[0].shape[-2:]
    sizes = [m * n, n * n, m * n, n * n, n * n]
    [a] = launch_tiled(_compute_cotangents, context, m, n, region_sizes=sizes, operands=operands, output_regions=[2])
    return {"a": a.reshape(*context.batch_shape, m, n)}


@jit_function
def _mirror_negated(tile: Any, g: View, n: int) -> None:
    """Store the negated upper triangle in both triangles."""
    disable_unrolling()
    for i in range(n):
        for j in range(i, n):
            for lane in range(0, tile.shape[1], simd.count_lanes(tile)):
                element = load_slot(tile, get_slot(g, i, j), lane) * -1
                store_slot(tile, get_slot(g, i, j), lane, element)
                store_slot(tile, get_slot(g, j, i), lane, element)


@tile_kernel
def _compute_cotangents(tile: Any, start: int, is_first_tile: bool, origins: Any, m: int, n: int) -> None:
    q, r, dq = make_view(origins[0], n, 0), make_view(origins[1], n, 0), make_view(origins[2], n, 0)
    dr, g = make_view(origins[3], n, 0), make_view(origins[4], n, 0)
    fill_slots(tile, origins[4], n * n, 1, 0)
    for i in range(n):
        subtract_products(tile, view_row(g, i, i), view_row(dr, i, i), view_column(r, i, i), n - i, n - i, NO_DIVISOR)
    _mirror_negated(tile, g, n)
    for i in range(n):
        subtract_products(tile, view_row(g, i, i), view_column(q, 0, i), view_row(dq, 0, i), n - i, m, NO_DIVISOR)
    _mirror_negated(tile, g, n)
    for j in range(n - 1, -1, -1):
        column, diagonal = view_column(dq, 0, j), get_slot(r, j, j)
        subtract_products(tile, column, view_row(g, j, 0), view_column(q, 0, 0), m, n, NO_DIVISOR)
        subtract_products(tile, column, view_row(r, j, j + 1), view_column(dq, 0, j + 1), m, n - j - 1, diagonal)
