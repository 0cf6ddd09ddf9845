"""Cholesky factors, a column at a time, with the batch in the vector lanes."""

import math
from typing import Any

import numpy as np

from jaxops._core.implementation import LoweringContext, Outputs
from jaxops._kernels.cpu import simd
from jaxops._kernels.cpu.ffi import allocate_output, jit_function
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


def get_unsupported_reason(context: LoweringContext, a: Any, **_: Any) -> str | None:
    return get_unsupported_tile_reason(a.dtype, a.shape[-1])


def get_unprofitable_reason(context: LoweringContext, a: Any, **_: Any) -> str | None:
    return get_unprofitable_tile_reason(context, [a], a.shape[-1], MAX_ORDER)


def compute_outputs(context: LoweringContext, a: Any, *, upper: bool, symmetrize: bool) -> Outputs:
    n = a.shape[-1]
    info = allocate_output(context.batch_size if "info" in context.output_names else 0, np.int32)
    factor, info = launch_tiled(
        _factor_matrices, context, info, n, upper, symmetrize, region_sizes=[n * n, 1], operands=[a], output_regions=[0]
    )
    return {"factor": factor.reshape(a.shape), "info": info.reshape(context.batch_shape) if info.size else None}


@jit_function
def average_triangles(tile: Any, a: View, n: int) -> None:
    """Store the mean of the two triangles in the lower one."""
    disable_unrolling()
    for lane in range(0, tile.shape[1], simd.count_lanes(tile)):
        for i in range(n):
            for j in range(i):
                x, y = load_slot(tile, get_slot(a, i, j), lane), load_slot(tile, get_slot(a, j, i), lane)
                store_slot(tile, get_slot(a, i, j), lane, x * 0.5 + y * 0.5)


@jit_function
def _factor_in_place(tile: Any, a: View, n: int, count_slot: int) -> None:
    """Also count the positive pivots in `count_slot`. After the first that is not positive, all are NaN."""
    disable_unrolling()
    fill_slots(tile, count_slot, 1, 1, 0)
    for j in range(n):
        if j:
            subtract_products(tile, view_column(a, j, j), view_row(a, j, 0), view_column(a, j, 0), n - j, j, NO_DIVISOR)
        for lane in range(0, tile.shape[1], simd.count_lanes(tile)):
            pivot, count = load_slot(tile, get_slot(a, j, j), lane), load_slot(tile, count_slot, lane)
            root = simd.sqrt(simd.select_lanes(pivot > 0, pivot, math.nan))
            store_slot(tile, count_slot, lane, simd.select_lanes(pivot > 0, count + 1, count))
            store_slot(tile, get_slot(a, j, j), lane, root)
            for i in range(j + 1, n):
                store_slot(tile, get_slot(a, i, j), lane, load_slot(tile, get_slot(a, i, j), lane) / root)
                store_slot(tile, get_slot(a, j, i), lane, simd.broadcast_scalar(tile, 0))
    for lane in range(0, tile.shape[1], simd.count_lanes(tile)):
        has_failed = load_slot(tile, count_slot, lane) < n
        if simd.pack_mask(has_failed):
            for i in range(n):
                for j in range(i + 1):
                    slot = get_slot(a, i, j)
                    store_slot(tile, slot, lane, simd.select_lanes(has_failed, math.nan, load_slot(tile, slot, lane)))


@tile_kernel
def _factor_matrices(
    tile: Any, start: int, is_first_tile: bool, origins: Any, info: Any, n: int, upper: int, symmetrize: int
) -> None:
    a, count_slot = make_view(origins[0], n, upper), origins[1]
    if symmetrize:
        average_triangles(tile, a, n)
    _factor_in_place(tile, a, n, count_slot)
    for i in range(start, min(start + tile.shape[1], len(info))):
        positive_count = tile[count_slot, i - start]
        info[i] = positive_count + 1 if positive_count < n else 0
