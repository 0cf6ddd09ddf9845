"""The reduced SVD by bidiagonalization and implicit QR sweeps, with the batch in the vector lanes."""

from typing import Any

from jaxops._core.implementation import LoweringContext, Outputs
from jaxops._kernels.cpu import simd
from jaxops._kernels.cpu.ffi import jit_function
from jaxops._kernels.cpu.linalg.householder import apply_reflector, make_reflector
from jaxops._kernels.cpu.linalg.predicates import get_unprofitable_decomposition_reason, get_unsupported_tile_reason
from jaxops._kernels.cpu.linalg.scaling import get_working_norm, normalize_matrices, write_status
from jaxops._kernels.cpu.linalg.slots import (
    View,
    disable_unrolling,
    fill_identity,
    load_slot,
    make_view,
    store_slot,
    view_column,
    view_row,
)
from jaxops._kernels.cpu.linalg.spectra import (
    MAX_SWEEPS_PER_VALUE,
    copy_diagonals,
    get_noise_floor,
    is_significant,
    make_rotation,
    normalize_signs,
    restore_values,
    rotate_columns,
    scale_column,
    sort_values,
)
from jaxops._kernels.cpu.linalg.tiles import launch_tiled, tile_kernel

# The shift has an error of a few units in the last place, so it cannot separate values that are closer than that.
TOLERANCE = 3.0
# The last region holds the status, the scale, these slots, a zero before `e`, `e` and both sides' `tau`.
STATE_SLOT_COUNT = 4


def get_unsupported_reason(context: LoweringContext, a: Any) -> str | None:
    return get_unsupported_tile_reason(a.dtype, max(a.shape[-2:]))


def get_unprofitable_reason(context: LoweringContext, a: Any) -> str | None:
    return get_unprofitable_decomposition_reason(context, a.dtype, *a.shape[-2:])


def compute_outputs(context: LoweringContext, a: Any) -> Outputs:
    *batch_shape, m, n = a.shape
    k, has_vectors = min(m, n), context.output_names != ("values",)
    has_u, has_vh = "u" in context.output_names, "vh" in context.output_names
    values, u, vh = launch_tiled(
        _decompose_matrices,
        context,
        m,
        n,
        has_vectors,
        region_sizes=[m * n, k, m * k * has_vectors, k * n * has_vectors, 3 + STATE_SLOT_COUNT + 3 * k],
        operands=[a],
        output_regions=[1, 2 if has_u else None, 3 if has_vh else None],
    )
    return {
        "values": values.reshape(*batch_shape, k),
        "u": u.reshape(*batch_shape, m, k) if has_u else None,
        "vh": vh.reshape(*batch_shape, k, n) if has_vh else None,
    }


@jit_function
def _deflate(tile: Any, d: int, e: int, stop: int, shift_slot: int) -> int:
    """Zero the negligible elements of `e[:stop]` and `d`, and store the shift. Returns the next `stop`.

    The shift is the singular value of the last coupled 2 x 2 block that is nearer to its corner. It is zero if a
    coupled element of `d` is: such a sweep moves that element to the end of its block, and decouples it.
    """
    disable_unrolling()
    next_stop = 0
    for lane in range(0, tile.shape[1], simd.count_lanes(tile)):
        above = top = coupling = corner = load_slot(tile, d, lane)
        shift_factor, floor = simd.broadcast_scalar(tile, 1), get_noise_floor(above)
        for i in range(stop):
            element, below = load_slot(tile, e + i, lane), load_slot(tile, d + i + 1, lane)
            is_coupled = is_significant(element, above, below, TOLERANCE)
            is_above_zero = is_coupled & (simd.absolute(above) < floor)
            is_below_zero = is_coupled & (simd.absolute(below) < floor)
            store_slot(tile, e + i, lane, simd.select_lanes(is_coupled, element, 0))
            store_slot(tile, d + i, lane, simd.select_lanes(is_above_zero, 0, above))
            shift_factor = simd.select_lanes(is_above_zero | is_below_zero, 0, shift_factor)
            top, corner = simd.select_lanes(is_coupled, above, top), simd.select_lanes(is_coupled, below, corner)
            coupling = simd.select_lanes(is_coupled, element, coupling)
            next_stop = max(next_stop, (i + 1) * (simd.pack_mask(is_coupled) != 0))
            above = simd.select_lanes(is_below_zero, 0, below)
        store_slot(tile, d + stop, lane, above)
        top, corner, square = simd.absolute(top), simd.absolute(corner), coupling * coupling
        total, gap = top + corner, top - corner
        larger = (simd.sqrt(total * total + square) + simd.sqrt(gap * gap + square)) * 0.5
        shift = simd.select_lanes(total * gap + square < 0, larger, top * corner / larger)
        store_slot(tile, shift_slot, lane, shift * shift_factor)
    return next_stop


@jit_function
def _run_sweep(tile: Any, d: int, e: int, stop: int, state: int, left: View, right: View, row_count: int) -> None:
    """Chase the bulge from row 0 to row `stop`. `state` holds the shift, and then what each rotation passes on."""
    disable_unrolling()
    for i in range(stop + 1):
        # Two loops with one rotation each are short enough for the processor to overlap their iterations.
        for lane in range(0, tile.shape[1], simd.count_lanes(tile)):
            diagonal, element = load_slot(tile, d + i, lane), load_slot(tile, e + i, lane)
            shift, is_start = load_slot(tile, state, lane), load_slot(tile, e + i - 1, lane) == 0
            # The first column of `B^T B - shift^2 I`, up to a factor. That is `diagonal` for a shift of zero.
            unit = 1 / get_working_norm(shift)
            pivot = simd.select_lanes(shift == 0, diagonal, (diagonal - shift) * (diagonal + shift) * unit)
            pivot = simd.select_lanes(is_start, pivot, load_slot(tile, state + 1, lane))
            bulge = simd.select_lanes(shift == 0, 1, diagonal * unit)
            bulge = element * simd.select_lanes(is_start, bulge, load_slot(tile, state + 2, lane))
            cosine, sine, r = make_rotation(pivot, simd.select_lanes(element == 0, 0, bulge))
            store_slot(tile, e + i - 1, lane, simd.select_lanes(is_start, 0, r))
            if i < stop:
                element = simd.select_lanes(is_start, element, element * load_slot(tile, state + 3, lane))
                below = load_slot(tile, d + i + 1, lane)
                store_slot(tile, d + i, lane, cosine * diagonal + sine * element)
                store_slot(tile, d + i + 1, lane, cosine * below)
                store_slot(tile, state + 1, lane, cosine * element - sine * diagonal)
                store_slot(tile, state + 2, lane, sine * below)
                rotate_columns(tile, right, row_count, i, i + 1, lane, cosine, sine)
        for lane in range(0, tile.shape[1] * (i < stop), simd.count_lanes(tile)):
            cosine, sine, r = make_rotation(load_slot(tile, d + i, lane), load_slot(tile, state + 2, lane))
            element, below = load_slot(tile, state + 1, lane), load_slot(tile, d + i + 1, lane)
            store_slot(tile, d + i, lane, r)
            store_slot(tile, d + i + 1, lane, cosine * below - sine * element)
            store_slot(tile, state + 1, lane, cosine * element + sine * below)
            store_slot(tile, state + 2, lane, sine)
            store_slot(tile, state + 3, lane, cosine)
            rotate_columns(tile, left, row_count, i, i + 1, lane, cosine, sine)


@jit_function
def _move_signs(tile: Any, d: int, n: int, vectors: View, row_count: int) -> None:
    """Move the signs of `d` to the columns of `vectors`."""
    disable_unrolling()
    for j in range(n):
        for lane in range(0, tile.shape[1], simd.count_lanes(tile)):
            value, zero = load_slot(tile, d + j, lane), simd.broadcast_scalar(tile, 0)
            store_slot(tile, d + j, lane, simd.absolute(value))
            scale_column(tile, vectors, row_count, j, lane, simd.select_lanes(value < 0, -1, zero + 1), zero)


@tile_kernel
def _decompose_matrices(
    tile: Any, start: int, is_first_tile: bool, origins: Any, m: int, n: int, has_vectors: int
) -> None:
    a_origin, d, u_origin, vh_origin, status_slot = origins
    k, length = min(m, n), max(m, n)
    scale_slot, state, e = status_slot + 1, status_slot + 2, status_slot + 3 + STATE_SLOT_COUNT
    left_tau, right_tau, row_count = e + k, e + 2 * k, k * has_vectors
    # A wide matrix is decomposed as its transpose.
    a, u, v = make_view(a_origin, n, m < n), make_view(u_origin, k, 0), make_view(vh_origin, n, 1)
    left, right = (v, u) if m < n else (u, v)
    write_status(tile, a_origin, m * n, status_slot)
    normalize_matrices(tile, a_origin, m * n, scale_slot)
    left_count = min(length - 1, k)
    for j in range(left_count):
        make_reflector(tile, view_row(a, j, j), length - j, left_tau + j)
        apply_reflector(tile, view_row(a, j, j), length - j, left_tau + j, view_row(a, j, j + 1), k - j - 1)
        if j < k - 2:
            row = view_column(a, j, j + 1)
            make_reflector(tile, row, k - j - 1, right_tau + j)
            apply_reflector(tile, row, k - j - 1, right_tau + j, view_column(a, j + 1, j + 1), length - j - 1)
    copy_diagonals(tile, a, k, d, e)
    fill_identity(tile, left, length * has_vectors, k, status_slot)
    fill_identity(tile, right, row_count, k, status_slot)
    stop = _deflate(tile, d, e, k - 1, state)
    for _ in range(MAX_SWEEPS_PER_VALUE * k):
        if not stop:
            break
        _run_sweep(tile, d, e, stop, state, left, right, row_count)
        stop = _deflate(tile, d, e, stop, state)
    _move_signs(tile, d, k, left, row_count)
    sort_values(tile, d, k, -1, left, right, (row_count, row_count))
    restore_values(tile, d, e, k, scale_slot, status_slot)
    if has_vectors:
        for j in range(left_count - 1, -1, -1):
            apply_reflector(tile, view_row(a, j, j), length - j, left_tau + j, view_row(left, j, 0), k)
        for j in range(k - 3, -1, -1):
            apply_reflector(tile, view_column(a, j, j + 1), k - j - 1, right_tau + j, view_row(right, j + 1, 0), k)
        normalize_signs(tile, u, v, (m, n), k, status_slot)
