"""QR by Householder reflectors, with the batch in the vector lanes."""

from typing import Any

from jaxops._core.implementation import LoweringContext, Outputs
from jaxops._kernels.cpu import simd
from jaxops._kernels.cpu.ffi import jit_function
from jaxops._kernels.cpu.linalg.householder import apply_reflector, make_reflector
from jaxops._kernels.cpu.linalg.predicates import get_unprofitable_decomposition_reason, get_unsupported_tile_reason
from jaxops._kernels.cpu.linalg.scaling import write_status
from jaxops._kernels.cpu.linalg.slots import (
    disable_unrolling,
    fill_identity,
    load_slot,
    make_view,
    store_slot,
    view_row,
)
from jaxops._kernels.cpu.linalg.tiles import launch_tiled, tile_kernel
from jaxops._primitives.linalg.qr import get_inner_dimension


def get_unsupported_reason(context: LoweringContext, a: Any, *, is_full: bool) -> str | None:
    return get_unsupported_tile_reason(a.dtype, max(a.shape[-2:]))


def get_unprofitable_reason(context: LoweringContext, a: Any, *, is_full: bool) -> str | None:
    m, n = a.shape[-2:]
    return get_unprofitable_decomposition_reason(context, a.dtype, m, max(m, n) if is_full else n)


def compute_outputs(context: LoweringContext, a: Any, *, is_full: bool) -> Outputs:
    (m, n), k = a.shape[-2:], get_inner_dimension(a, is_full)
    has_q, has_r = "q" in context.output_names, "r" in context.output_names
    q, r = launch_tiled(
        _factor_matrices,
        context,
        (m, n, k),
        has_q,
        region_sizes=[m * n, m * k * has_q, k * n, min(m, n) + 1],
        operands=[a],
        output_regions=[1 if has_q else None, 2 if has_r else None],
    )
    return {
        "q": q.reshape(*a.shape[:-2], m, k) if has_q else None,
        "r": r.reshape(*a.shape[:-2], k, n) if has_r else None,
    }


@jit_function
def _copy_upper_triangle(tile: Any, source: int, target: int, row_count: int, n: int, status_slot: int) -> None:
    disable_unrolling()
    for i in range(row_count):
        for j in range(n):
            for lane in range(0, tile.shape[1], simd.count_lanes(tile)):
                element = simd.broadcast_scalar(tile, 0)
                if i <= j:
                    element = load_slot(tile, source + i * n + j, lane) + load_slot(tile, status_slot, lane)
                store_slot(tile, target + i * n + j, lane, element)


@tile_kernel
def _factor_matrices(tile: Any, start: int, is_first_tile: bool, origins: Any, dimensions: Any, has_q: int) -> None:
    (m, n, k), (a_origin, q_origin, r_origin, status_slot) = dimensions, origins
    a, q = make_view(a_origin, n, 0), make_view(q_origin, k, 0)
    reflector_count, tau_origin = min(m - 1, n), status_slot + 1
    write_status(tile, a_origin, m * n, status_slot)
    for j in range(reflector_count):
        make_reflector(tile, view_row(a, j, j), m - j, tau_origin + j)
        apply_reflector(tile, view_row(a, j, j), m - j, tau_origin + j, view_row(a, j, j + 1), n - j - 1)
    _copy_upper_triangle(tile, a_origin, r_origin, k, n, status_slot)
    if has_q:
        fill_identity(tile, q, m, k, status_slot)
        for j in range(reflector_count - 1, -1, -1):
            apply_reflector(tile, view_row(a, j, j), m - j, tau_origin + j, view_row(q, j, j), k - j)
