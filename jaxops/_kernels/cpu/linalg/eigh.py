"""Symmetric eigendecomposition by tridiagonalization and implicit QR sweeps, with the batch in the vector lanes."""

from typing import Any

from jaxops._core.implementation import LoweringContext, Outputs
from jaxops._kernels.cpu import simd
from jaxops._kernels.cpu.ffi import jit_function
from jaxops._kernels.cpu.linalg.householder import apply_reflector, make_reflector
from jaxops._kernels.cpu.linalg.predicates import get_unprofitable_decomposition_reason, get_unsupported_tile_reason
from jaxops._kernels.cpu.linalg.scaling import normalize_matrices, write_status
from jaxops._kernels.cpu.linalg.slots import (
    View,
    disable_unrolling,
    fill_identity,
    get_slot,
    load_slot,
    make_view,
    store_slot,
    view_column,
    view_row,
)
from jaxops._kernels.cpu.linalg.spectra import (
    MAX_SWEEPS_PER_VALUE,
    copy_diagonals,
    is_significant,
    make_rotation,
    normalize_signs,
    restore_values,
    rotate_columns,
    sort_values,
)
from jaxops._kernels.cpu.linalg.tiles import launch_tiled, tile_kernel

TOLERANCE = 1.0
# The last region holds the status, the scale, these slots, a zero before `e`, `e` and `tau`.
STATE_SLOT_COUNT = 5


def get_unsupported_reason(context: LoweringContext, a: Any, **_: Any) -> str | None:
    return get_unsupported_tile_reason(a.dtype, a.shape[-1])


def get_unprofitable_reason(context: LoweringContext, a: Any, **_: Any) -> str | None:
    return get_unprofitable_decomposition_reason(context, a.dtype, *a.shape[-2:])


def compute_outputs(context: LoweringContext, a: Any, *, lower: bool, symmetrize: bool) -> Outputs:
    n, has_vectors = a.shape[-1], "vectors" in context.output_names
    values, vectors = launch_tiled(
        _decompose_matrices,
        context,
        n,
        lower,
        symmetrize,
        has_vectors,
        region_sizes=[n * n, n, n * n * has_vectors, 3 + STATE_SLOT_COUNT + 2 * n],
        operands=[a],
        output_regions=[1, 2 if has_vectors else None],
    )
    return {"values": values.reshape(a.shape[:-1]), "vectors": vectors.reshape(a.shape) if has_vectors else None}


@jit_function
def _mirror_triangle(tile: Any, a: View, n: int, symmetrize: int) -> None:
    """Store the lower triangle, or with `symmetrize` the mean of both, in both triangles."""
    disable_unrolling()
    for i in range(n):
        for j in range(i):
            for lane in range(0, tile.shape[1], simd.count_lanes(tile)):
                x = load_slot(tile, get_slot(a, i, j), lane)
                if symmetrize:
                    x = x * 0.5 + load_slot(tile, get_slot(a, j, i), lane) * 0.5
                store_slot(tile, get_slot(a, i, j), lane, x)
                store_slot(tile, get_slot(a, j, i), lane, x)


@jit_function
def _deflate(tile: Any, d: int, e: int, stop: int, shift_slot: int) -> int:
    """Zero the negligible elements of `e[:stop]`, and store Wilkinson's shift. Returns the next `stop`."""
    disable_unrolling()
    next_stop = 0
    for lane in range(0, tile.shape[1], simd.count_lanes(tile)):
        above = half_gap = coupling = corner = load_slot(tile, d, lane)
        for i in range(stop):
            element, below = load_slot(tile, e + i, lane), load_slot(tile, d + i + 1, lane)
            is_coupled = is_significant(element, above, below, TOLERANCE)
            store_slot(tile, e + i, lane, simd.select_lanes(is_coupled, element, 0))
            half_gap = simd.select_lanes(is_coupled, (above - below) * 0.5, half_gap)
            coupling, corner = (
                simd.select_lanes(is_coupled, element, coupling),
                simd.select_lanes(is_coupled, below, corner),
            )
            next_stop, above = max(next_stop, (i + 1) * (simd.pack_mask(is_coupled) != 0)), below
        square = coupling * coupling
        root = simd.copy_sign(simd.sqrt(half_gap * half_gap + square), half_gap)
        store_slot(tile, shift_slot, lane, corner - square / (half_gap + root))
    return next_stop


@jit_function
def _run_sweep(tile: Any, d: int, e: int, stop: int, state: int, vectors: View, row_count: int) -> None:
    """Chase the bulge from row 0 to row `stop`. `state` holds the shift, and then what each rotation passes on."""
    disable_unrolling()
    for i in range(stop + 1):
        for lane in range(0, tile.shape[1], simd.count_lanes(tile)):
            diagonal, element = load_slot(tile, d + i, lane), load_slot(tile, e + i, lane)
            is_start = load_slot(tile, e + i - 1, lane) == 0
            pivot = simd.select_lanes(
                is_start, diagonal - load_slot(tile, state, lane), load_slot(tile, state + 1, lane)
            )
            bulge = simd.select_lanes(is_start, element, element * load_slot(tile, state + 2, lane))
            element = simd.select_lanes(is_start, element, element * load_slot(tile, state + 3, lane))
            diagonal -= simd.select_lanes(is_start, 0, load_slot(tile, state + 4, lane))
            cosine, sine, r = make_rotation(pivot, bulge)
            store_slot(tile, e + i - 1, lane, simd.select_lanes(is_start, 0, r))
            if i < stop:
                r = (load_slot(tile, d + i + 1, lane) - diagonal) * sine + cosine * (element + element)
                diagonal += sine * r
                store_slot(tile, state + 1, lane, cosine * r - element)
                store_slot(tile, state + 2, lane, sine)
                store_slot(tile, state + 3, lane, cosine)
                store_slot(tile, state + 4, lane, sine * r)
                rotate_columns(tile, vectors, row_count, i, i + 1, lane, cosine, sine)
            store_slot(tile, d + i, lane, diagonal)


@tile_kernel
def _decompose_matrices(
    tile: Any, start: int, is_first_tile: bool, origins: Any, n: int, lower: int, symmetrize: int, has_vectors: int
) -> None:
    a_origin, d, vectors_origin, status_slot = origins
    scale_slot, state, e = status_slot + 1, status_slot + 2, status_slot + 3 + STATE_SLOT_COUNT
    tau = e + n
    a, vectors, row_count = make_view(a_origin, n, 0), make_view(vectors_origin, n, 0), n * has_vectors
    _mirror_triangle(tile, make_view(a_origin, n, 1 - lower), n, symmetrize)
    write_status(tile, a_origin, n * n, status_slot)
    normalize_matrices(tile, a_origin, n * n, scale_slot)
    for j in range(n - 2):
        v, length = view_column(a, j, j + 1), n - j - 1
        make_reflector(tile, v, length, tau + j)
        apply_reflector(tile, v, length, tau + j, view_row(a, j + 1, j + 1), length)
        apply_reflector(tile, v, length, tau + j, view_column(a, j + 1, j + 1), length)
    copy_diagonals(tile, a, n, d, e)
    fill_identity(tile, vectors, row_count, n, status_slot)
    stop = _deflate(tile, d, e, n - 1, state)
    for _ in range(MAX_SWEEPS_PER_VALUE * n):
        if not stop:
            break
        _run_sweep(tile, d, e, stop, state, vectors, row_count)
        stop = _deflate(tile, d, e, stop, state)
    sort_values(tile, d, n, 1, vectors, vectors, (0, row_count))
    restore_values(tile, d, e, n, scale_slot, status_slot)
    if has_vectors:
        for j in range(n - 3, -1, -1):
            apply_reflector(tile, view_column(a, j, j + 1), n - j - 1, tau + j, view_row(vectors, j + 1, 0), n)
        normalize_signs(tile, vectors, vectors, (0, n), n, status_slot)
