"""The filter gradient of a dense convolution, with a tile of four terms by one or two vectors of features in registers.

Each task owns a range of tiles and adds the pixels to them chunk by chunk, so no sum depends on the thread count.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxops._core.implementation import LoweringContext, Outputs
from jaxops._kernels.cpu import simd
from jaxops._kernels.cpu.convolution.dense import (
    MULTIPLY_ADDS_PER_TASK,
    compute_pixel_offsets,
    get_operand_unsupported_reason,
)
from jaxops._kernels.cpu.ffi import (
    THREAD_COUNT,
    allocate_output,
    allocate_scratch,
    get_task_count,
    get_task_range,
    inline_function,
    kernel,
    launch_kernel,
    view_as_flat,
)
from jaxops._kernels.cpu.summation import accumulate_vector, fill_zeros
from jaxops._primitives.convolution.geometry import Geometry, count_taps, get_tap_counts
from jaxops._primitives.convolution.windows import pad_images

_PIXELS_PER_CHUNK = 128
_TERMS_PER_TILE = 4


@inline_function
def _sum_chunk(x: Any, pixel_offsets: Any, term_offsets: Any, panel: Any, vector_count: int) -> Any:
    """Two vectors of sums for each of four terms. `vector_count` is a constant; if it is 1, the second is zero."""
    lane_count, zero = simd.count_lanes(x), simd.broadcast_scalar(x, 0)
    xa, xb, xc, xd = x[term_offsets[0] :], x[term_offsets[1] :], x[term_offsets[2] :], x[term_offsets[3] :]
    a0 = b0 = c0 = d0 = a1 = b1 = c1 = d1 = zero
    for pixel in range(len(pixel_offsets)):
        offset, dy = np.uint64(pixel_offsets[pixel]), simd.load_vector(panel, pixel * vector_count * lane_count)
        a0, b0, c0, d0 = a0 + dy * xa[offset], b0 + dy * xb[offset], c0 + dy * xc[offset], d0 + dy * xd[offset]
        if vector_count == 2:
            dy = simd.load_vector(panel, (2 * pixel + 1) * lane_count)
            a1, b1, c1, d1 = a1 + dy * xa[offset], b1 + dy * xb[offset], c1 + dy * xc[offset], d1 + dy * xd[offset]
    return a0, a1, b0, b1, c0, c1, d0, d1


@kernel
def _sum_tiles(
    task: int, task_count: int, x: Any, dy: Any, pixel_offsets: Any, term_offsets: Any, vector_count: int, panels: Any,
    totals: Any, gradient: Any,
) -> None:  # fmt: skip
    """`gradient[t]` is the sum over pixels p of `x[pixel_offsets[p] + term_offsets[t]]` times the cotangent `dy[p]`.

    The last tiles overlap previous ones.
    """
    (term_count, feature_count), lane_count, panel = gradient.shape, simd.count_lanes(x), panels[task]
    width, tiles_per_panel = vector_count * lane_count, -(-term_count // _TERMS_PER_TILE)
    tile_size = _TERMS_PER_TILE * width
    start_tile, stop_tile = get_task_range(task, task_count, len(totals))
    fill_zeros(totals, 2 * start_tile * tile_size, 2 * (stop_tile - start_tile) * tile_size)
    for first_pixel in range(0, len(pixel_offsets), _PIXELS_PER_CHUNK):
        chunk = pixel_offsets[first_pixel : first_pixel + _PIXELS_PER_CHUNK]
        for tile in range(start_tile, stop_tile):
            feature = min(tile // tiles_per_panel * width, feature_count - width)
            term = min(tile % tiles_per_panel * _TERMS_PER_TILE, term_count - _TERMS_PER_TILE)
            if tile == start_tile or tile % tiles_per_panel == 0:
                for pixel in range(len(chunk)):
                    for column in range(0, width, lane_count):
                        vector = simd.load_vector(dy, (first_pixel + pixel) * feature_count + feature + column)
                        simd.store_vector(panel, pixel * width + column, vector)
            if vector_count == 2:
                sums = _sum_chunk(x, chunk, term_offsets[term:], panel, 2)
            else:
                sums = _sum_chunk(x, chunk, term_offsets[term:], panel, 1)
            for row in range(_TERMS_PER_TILE):
                for column in range(vector_count):
                    index = 2 * tile * tile_size + row * width + column * lane_count
                    total = accumulate_vector(totals, index, tile_size, sums[2 * row + column])
                    if first_pixel + _PIXELS_PER_CHUNK >= len(pixel_offsets):
                        simd.store_vector(gradient, (term + row) * feature_count + feature + column * lane_count, total)


def _compute_term_offsets(padded_x: Any, geometry: Geometry) -> jax.Array:
    """For each tap and channel, its flat offset in `padded_x` from a pixel's first term."""
    (width, channel_count), (row_axis, column_axis) = padded_x.shape[-2:], geometry
    with jax.enable_x64(True):
        rows, columns, channels = jnp.indices((*get_tap_counts(geometry), channel_count), np.int64, sparse=True)
        return (rows * row_axis.dilation * width + columns * column_axis.dilation) * channel_count + channels


def get_unsupported_reason(
    context: LoweringContext, x: Any, cotangent: Any, *, geometry: Geometry, **_: Any
) -> str | None:
    if reason := get_operand_unsupported_reason(x, geometry, cotangent.shape[-1], context.batch_size):
        return reason
    lane_count = simd.get_lane_count(x.dtype)
    if count_taps(geometry) * x.shape[-1] < _TERMS_PER_TILE or cotangent.shape[-1] < lane_count:
        return f"a tile needs {_TERMS_PER_TILE} terms and {lane_count} features"
    return None


def get_unprofitable_reason(context: LoweringContext, x: Any, cotangent: Any, **_: Any) -> str | None:
    if math.prod(cotangent.shape[:-1]) <= _PIXELS_PER_CHUNK:
        return f"a sum over at most {_PIXELS_PER_CHUNK} pixels needs no compensation"
    return None


def compute_outputs(context: LoweringContext, x: Any, cotangent: Any, *, geometry: Geometry, **_: Any) -> Outputs:
    padded_x, lane_count, feature_count = pad_images(x, geometry), simd.get_lane_count(x.dtype), cotangent.shape[-1]
    pixel_offsets, term_offsets = compute_pixel_offsets(padded_x, geometry), _compute_term_offsets(padded_x, geometry)
    term_count, vector_count = term_offsets.size, min(feature_count // lane_count, 2)
    tile_count = -(-feature_count // (vector_count * lane_count)) * -(-term_count // _TERMS_PER_TILE)
    task_count = get_task_count(cotangent.size * term_count, MULTIPLY_ADDS_PER_TASK, min(THREAD_COUNT, tile_count))
    panels = allocate_scratch((task_count, _PIXELS_PER_CHUNK * vector_count * lane_count), x.dtype)
    totals = allocate_scratch((tile_count, 2 * _TERMS_PER_TILE * vector_count * lane_count), x.dtype)
    operands = map(view_as_flat, (padded_x, cotangent, pixel_offsets, term_offsets))
    output = allocate_output((term_count, feature_count), x.dtype)
    (gradient,) = launch_kernel(_sum_tiles, task_count, *operands, vector_count, panels, totals, output)
    gradient = gradient.reshape(*term_offsets.shape, feature_count).transpose(3, 2, 0, 1)
    return {"result": gradient.reshape(*context.batch_shape, *gradient.shape)}
