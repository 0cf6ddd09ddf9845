"""Dense convolution of padded images, with a tile of four pixels by two or three vectors of features in registers.

Each task packs the filters of those features into a cache-resident *panel*, and applies it to its range of pixels.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxops._core.implementation import LoweringContext, Outputs
from jaxops._kernels.cpu import simd
from jaxops._kernels.cpu.ffi import (
    THREAD_COUNT,
    allocate_output,
    allocate_scratch,
    get_task_count,
    get_task_range,
    inline_function,
    jit_function,
    kernel,
    launch_kernel,
    view_as_flat,
)
from jaxops._primitives.convolution.geometry import Geometry, count_output_pixels, get_output_lengths
from jaxops._primitives.convolution.windows import can_pad, pad_images

MULTIPLY_ADDS_PER_TASK = 1 << 21
_PIXELS_PER_TILE = 4
_MIN_TERMS_PER_SUM = 64  # partial sums reduce the rounding error of a long dot product
_MAX_TERM_COUNT = 1 << 15  # bounds that error, the tables, and the panel of each task


@jit_function
def _pack_panel(filters: Any, first_feature: int, width: int, panel_rows: Any, scratch: Any, panel: Any) -> None:
    """Copy `width` features of each term to row `panel_rows[term]` of `panel`, which is the image's order of terms."""
    lane_count, term_count = simd.count_lanes(panel), len(panel_rows)
    for column in range(0, width, lane_count):
        for start in range(0, term_count, lane_count):
            term = min(start, term_count - lane_count)
            offset = (first_feature + column) * term_count + term
            simd.transpose_tile(filters, offset, term_count, scratch, 0, lane_count)
            for i in range(lane_count):
                vector = simd.load_vector(scratch, i * lane_count)
                simd.store_vector(panel, panel_rows[term + i] * width + column, vector)


@inline_function
def _add_products(sums: Any, weights: Any, value: Any) -> Any:
    return sums[0] + weights[0] * value, sums[1] + weights[1] * value, sums[2] + weights[2] * value


@inline_function
def _add_sums(a: Any, b: Any) -> Any:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


@inline_function
def _store_sums(y: Any, offset: int, sums: Any, vector_count: int) -> None:
    simd.store_vector(y, offset, sums[0])
    simd.store_vector(y, offset + simd.count_lanes(y), sums[1])
    if vector_count == 3:
        simd.store_vector(y, offset + 2 * simd.count_lanes(y), sums[2])


@inline_function
def _convolve_tile(
    x: Any, pixel_offsets: Any, runs: Any, panel: Any, vector_count: int, y: Any, y_start: int, y_stride: int
) -> None:
    """`vector_count` is a constant. If it is 2, the third sums are never stored, and LLVM eliminates them."""
    lane_count, zero, panel_offset = simd.count_lanes(x), simd.broadcast_scalar(x, 0), 0
    a = b = c = d = (zero, zero, zero)
    totals = a, b, c, d
    for run in range(len(runs)):
        offset, length, ends_partial_sum = runs[run, 0], runs[run, 1], runs[run, 2]
        xa, xb = x[pixel_offsets[0] + offset :], x[pixel_offsets[1] + offset :]
        xc, xd = x[pixel_offsets[2] + offset :], x[pixel_offsets[3] + offset :]
        for i in range(length):
            weights = (
                simd.load_vector(panel, panel_offset),
                simd.load_vector(panel, panel_offset + lane_count),
                simd.load_vector(panel, panel_offset + 2 * lane_count),
            )
            a, b = _add_products(a, weights, xa[i]), _add_products(b, weights, xb[i])
            c, d = _add_products(c, weights, xc[i]), _add_products(d, weights, xd[i])
            panel_offset += vector_count * lane_count
        if ends_partial_sum:
            totals = _add_sums(totals[0], a), _add_sums(totals[1], b), _add_sums(totals[2], c), _add_sums(totals[3], d)
            a = b = c = d = (zero, zero, zero)
    for pixel in range(_PIXELS_PER_TILE):
        _store_sums(y, y_start + pixel * y_stride, totals[pixel], vector_count)


@kernel
def _convolve_tiles(
    task: int, task_count: int, x: Any, filters: Any, pixel_offsets: Any, runs: Any, panel_rows: Any, vector_count: int,
    chunks_per_panel: int, panels: Any, y: Any,
) -> None:  # fmt: skip
    """A pixel reads `runs` of `x`, relative to its entry in `pixel_offsets`. The last tiles overlap previous ones."""
    pixel_count, term_count, width = len(pixel_offsets), len(panel_rows), vector_count * simd.count_lanes(x)
    feature_count, panel = len(filters) // term_count, panels[task]
    tile_count = -(-pixel_count // _PIXELS_PER_TILE)
    start_chunk, stop_chunk = get_task_range(task, task_count, -(-feature_count // width) * chunks_per_panel)
    for chunk in range(start_chunk, stop_chunk):
        feature = min(chunk // chunks_per_panel * width, feature_count - width)
        if chunk == start_chunk or chunk % chunks_per_panel == 0:
            _pack_panel(filters, feature, width, panel_rows, panel[term_count * width :], panel)
        start_tile, stop_tile = get_task_range(chunk % chunks_per_panel, chunks_per_panel, tile_count)
        for tile in range(start_tile, stop_tile):
            pixel = min(_PIXELS_PER_TILE * tile, pixel_count - _PIXELS_PER_TILE)
            y_start = pixel * feature_count + feature
            if vector_count == 3:
                _convolve_tile(x, pixel_offsets[pixel:], runs, panel, 3, y, y_start, feature_count)
            else:
                _convolve_tile(x, pixel_offsets[pixel:], runs, panel, 2, y, y_start, feature_count)


def compute_pixel_offsets(padded_x: Any, geometry: Geometry) -> jax.Array:
    """For each output pixel, the flat offset of its first term in `padded_x`."""
    (height, width, channel_count), (row_axis, column_axis) = padded_x.shape[-3:], geometry
    with jax.enable_x64(True):
        shape = math.prod(padded_x.shape[:-3]), *get_output_lengths(geometry)
        images, rows, columns = jnp.indices(shape, np.int64, sparse=True)
        return ((images * height + rows * row_axis.stride) * width + columns * column_axis.stride) * channel_count


def _make_run_table(padded_x: Any, geometry: Geometry) -> np.ndarray:
    """Rows of (offset, length, whether a partial sum ends there) for the contiguous runs of one pixel's terms."""
    (width, channel_count), (row_axis, column_axis) = padded_x.shape[-2:], geometry
    taps_per_run = column_axis.tap_count if column_axis.dilation == 1 else 1
    rows, columns = np.indices((row_axis.tap_count, column_axis.tap_count // taps_per_run))
    offsets = ((rows * row_axis.dilation * width + columns * column_axis.dilation) * channel_count).ravel()
    # A run is split if it is longer than a partial sum.
    length = taps_per_run * channel_count
    terms_per_sum = max(_MIN_TERMS_PER_SUM, math.isqrt(len(offsets) * length))
    split_count = -(-length // terms_per_sum)
    boundaries = np.arange(split_count + 1) * length // split_count
    starts, lengths = (offsets[:, None] + boundaries[:-1]).ravel(), np.tile(np.diff(boundaries), len(offsets))
    ends_partial_sum = np.arange(len(starts))[::-1] % (terms_per_sum // lengths.max()) == 0
    return np.stack([starts, lengths, ends_partial_sum], axis=1).astype(np.int32)


def _choose_vector_count(feature_count: int, lane_count: int) -> int:
    """Three vectors are slightly faster than two, unless their last tile recomputes many more features."""
    overlap_of_two, overlap_of_three = (-feature_count % (count * lane_count) for count in (2, 3))
    return 3 if feature_count >= 3 * lane_count and overlap_of_three <= overlap_of_two + feature_count // 16 else 2


def get_operand_unsupported_reason(
    x: Any, geometry: Geometry, feature_count: int, filter_batch_size: int
) -> str | None:
    """The limits that both dense kernels share."""
    if x.dtype not in (np.float32, np.float64):
        return f"the dtype {x.dtype} is not float32 or float64"
    if filter_batch_size > 1:
        return "the filters are batched"
    return None if can_pad(x, geometry, feature_count) else "the padded images would be much larger than the operands"


def get_unsupported_reason(
    context: LoweringContext, x: Any, filters: Any, *, geometry: Geometry, **_: Any
) -> str | None:
    feature_count, term_count = filters.shape[-4], math.prod(filters.shape[-3:])
    if reason := get_operand_unsupported_reason(x, geometry, feature_count, math.prod(filters.shape[:-4])):
        return reason
    lane_count, pixel_count = simd.get_lane_count(x.dtype), context.batch_size * count_output_pixels(geometry)
    if pixel_count < _PIXELS_PER_TILE or feature_count < 2 * lane_count or term_count < lane_count:
        return f"a tile needs {_PIXELS_PER_TILE} pixels, {2 * lane_count} features and {lane_count} terms"
    return f"an output has more than {_MAX_TERM_COUNT} terms" if term_count > _MAX_TERM_COUNT else None


def get_unprofitable_reason(
    context: LoweringContext, x: Any, filters: Any, *, geometry: Geometry, **_: Any
) -> str | None:
    return "most of the dilated input would be zeros" if any(axis.input_dilation > 1 for axis in geometry) else None


def compute_outputs(context: LoweringContext, x: Any, filters: Any, *, geometry: Geometry, **_: Any) -> Outputs:
    padded_x, lane_count = pad_images(x, geometry), simd.get_lane_count(x.dtype)
    feature_count, term_count = filters.shape[-4], math.prod(filters.shape[-3:])
    pixel_offsets = compute_pixel_offsets(padded_x, geometry)
    panel_rows = np.arange(term_count, dtype=np.int32).reshape(-1, x.shape[-1]).T.ravel()
    vector_count = _choose_vector_count(feature_count, lane_count)
    task_count = get_task_count(pixel_offsets.size * feature_count * term_count, MULTIPLY_ADDS_PER_TASK, THREAD_COUNT)
    panels = allocate_scratch((task_count, (term_count * vector_count + lane_count) * lane_count), x.dtype)
    output = view_as_flat(
        allocate_output((*context.batch_shape, *get_output_lengths(geometry), feature_count), x.dtype)
    )
    operands = view_as_flat(padded_x), view_as_flat(filters)
    tables = view_as_flat(pixel_offsets), _make_run_table(padded_x, geometry), panel_rows
    (y,) = launch_kernel(_convolve_tiles, task_count, *operands, *tables, vector_count, task_count, panels, output)
    return {"result": y}
