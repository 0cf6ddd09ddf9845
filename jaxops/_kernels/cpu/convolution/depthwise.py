"""Depthwise convolution with channels in the vector lanes and a tile of neighbouring outputs in registers.

The loops read their bounds from the tables of `depthwise_plan`, and skip the taps that would read padding.
"""

from typing import Any

import numpy as np

from jaxops._core.implementation import LoweringContext, Outputs
from jaxops._kernels.cpu import simd
from jaxops._kernels.cpu.convolution.depthwise_plan import (
    FULL_TILE_MASK,
    TILE_LENGTH,
    count_tasks,
    flatten_batch,
    make_plan,
)
from jaxops._kernels.cpu.ffi import (
    allocate_output,
    allocate_scratch,
    get_task_range,
    inline_function,
    kernel,
    launch_kernel,
)
from jaxops._kernels.cpu.prefetch import prefetch_bytes
from jaxops._kernels.cpu.summation import accumulate_vector, fill_zeros
from jaxops._primitives.convolution.geometry import Geometry, count_taps, get_output_lengths

# A long sum is a compensated sum of partial sums with this many terms.
TERMS_PER_SUM = 64
_PREFETCH_BYTES = TILE_LENGTH * simd.VECTOR_BYTES


@inline_function
def _add_product(total: Any, x: Any, offset: int, weight: Any, is_in_bounds: int) -> Any:
    return total + simd.load_vector(x, offset) * weight if is_in_bounds else total


@inline_function
def _add_tap(sums: Any, x: Any, start: int, stride: int, weight: Any, mask: int) -> Any:
    return (
        _add_product(sums[0], x, start, weight, mask & 1),
        _add_product(sums[1], x, start + stride, weight, mask & 2),
        _add_product(sums[2], x, start + 2 * stride, weight, mask & 4),
        _add_product(sums[3], x, start + 3 * stride, weight, mask & 8),
        _add_product(sums[4], x, start + 4 * stride, weight, mask & 16),
        _add_product(sums[5], x, start + 5 * stride, weight, mask & 32),
        _add_product(sums[6], x, start + 6 * stride, weight, mask & 64),
        _add_product(sums[7], x, start + 7 * stride, weight, mask & 128),
    )


@inline_function
def _add_to_totals(totals: Any, sums: Any) -> Any:
    lane_count = simd.count_lanes(totals)
    error_offset = TILE_LENGTH * lane_count
    return (
        accumulate_vector(totals, 0, error_offset, sums[0]),
        accumulate_vector(totals, lane_count, error_offset, sums[1]),
        accumulate_vector(totals, 2 * lane_count, error_offset, sums[2]),
        accumulate_vector(totals, 3 * lane_count, error_offset, sums[3]),
        accumulate_vector(totals, 4 * lane_count, error_offset, sums[4]),
        accumulate_vector(totals, 5 * lane_count, error_offset, sums[5]),
        accumulate_vector(totals, 6 * lane_count, error_offset, sums[6]),
        accumulate_vector(totals, 7 * lane_count, error_offset, sums[7]),
    )


@kernel
def _convolve_tiles(
    task: int, task_count: int, x: Any, x_indices: Any, filters: Any, filter_indices: Any, rows: Any, tiles: Any,
    masks: Any, strides: Any, totals: Any, y: Any,
) -> None:  # fmt: skip
    """`totals` is scratch for compensated sums, or None for filters with few taps."""
    _, height, width, channel_count = x.shape
    _, filter_height, filter_width, _ = filters.shape
    image_count, output_height, output_width, _ = y.shape
    x_row_length, filter_row_length = width * channel_count, filter_width * channel_count
    filter_row_stride, x_row_stride = strides[0] * filter_row_length, strides[1] * x_row_length
    filter_column_stride, x_column_stride = strides[2] * channel_count, strides[3] * channel_count
    x_stride, y_stride = strides[4] * channel_count, strides[5] * channel_count  # between the outputs of a tile
    mask_stride, mask_margin = strides[3], (TILE_LENGTH - 1) * strides[4]
    lane_count, zero, tiles_per_row = simd.count_lanes(x), simd.broadcast_scalar(x, 0), len(tiles)
    zeros = (zero, zero, zero, zero, zero, zero, zero, zero)
    start, stop = get_task_range(task, task_count, image_count * output_height * tiles_per_row)
    for flat_row in range(start // tiles_per_row, (stop + tiles_per_row - 1) // tiles_per_row):
        image, output_row, first_tile = flat_row // output_height, flat_row % output_height, flat_row * tiles_per_row
        filter_row_start = (filter_indices[image] * filter_height + rows[output_row, 0]) * filter_row_length
        row_count, x_row_start = rows[output_row, 1], (x_indices[image] * height + rows[output_row, 2]) * x_row_length
        for tile in range(max(start - first_tile, 0), min(stop - first_tile, tiles_per_row)):
            filter_start, column_count = filter_row_start + tiles[tile, 0] * channel_count, tiles[tile, 1]
            x_start, output_mask = x_row_start + tiles[tile, 2] * channel_count, tiles[tile, 4]
            mask_start = mask_margin + tiles[tile, 2]
            y_start = (flat_row * output_width + tiles[tile, 3]) * channel_count
            x_last_tap = x_start + (row_count - 1) * x_row_stride + (column_count - 1) * x_column_stride
            for vector_start in range(0, channel_count, lane_count):
                # A tile accesses one short stream for each pixel, which the hardware does not prefetch in time. So
                # prefetch the next tile's uncached inputs and its outputs, one contiguous part in each iteration.
                prefetch_bytes(x, x_last_tap + TILE_LENGTH * (x_stride + vector_start), _PREFETCH_BYTES)
                prefetch_bytes(y, y_start + TILE_LENGTH * (y_stride + vector_start), _PREFETCH_BYTES)
                channel = min(vector_start, channel_count - lane_count)  # the last vector overlaps the previous one
                sums, term_count = zeros, 0
                if totals is not None:
                    fill_zeros(totals[task], 0, 2 * TILE_LENGTH * lane_count)
                for i in range(row_count):
                    x_offset = x_start + i * x_row_stride + channel
                    filter_offset = filter_start + i * filter_row_stride + channel
                    for j in range(column_count):
                        weight = simd.load_vector(filters, filter_offset + j * filter_column_stride)
                        mask = masks[np.uint64(mask_start + j * mask_stride)] & output_mask
                        if mask == FULL_TILE_MASK:  # a constant mask compiles to no branches
                            sums = _add_tap(sums, x, x_offset + j * x_column_stride, x_stride, weight, FULL_TILE_MASK)
                        else:
                            sums = _add_tap(sums, x, x_offset + j * x_column_stride, x_stride, weight, mask)
                        if totals is not None:
                            term_count += 1
                            if term_count % TERMS_PER_SUM == 0:
                                _add_to_totals(totals[task], sums)
                                sums = zeros
                if totals is not None:
                    sums = _add_to_totals(totals[task], sums)
                for k in range(TILE_LENGTH):
                    if output_mask >> k & 1:
                        simd.store_vector(y, y_start + channel + k * y_stride, sums[k])


def get_plan_unsupported_reason(x: Any, geometry: Geometry) -> str | None:
    """The limits that both depthwise kernels share."""
    if geometry[1].stride > x.size:  # the mask table grows with the stride
        return "the stride is larger than the input"
    return None if x.dtype in (np.float32, np.float64) else f"the dtype {x.dtype} is not float32 or float64"


def get_unsupported_reason(
    context: LoweringContext, x: Any, filters: Any, *, geometry: Geometry, **_: Any
) -> str | None:
    if reason := get_plan_unsupported_reason(x, geometry):
        return reason
    lane_count = simd.get_lane_count(x.dtype)
    return f"there are fewer than {lane_count} channels" if x.shape[-1] < lane_count else None


def get_unprofitable_reason(
    context: LoweringContext, x: Any, filters: Any, *, geometry: Geometry, **_: Any
) -> str | None:
    return "one tap is an elementwise product, which XLA fuses" if count_taps(geometry) == 1 else None


def compute_outputs(context: LoweringContext, x: Any, filters: Any, *, geometry: Geometry, **_: Any) -> Outputs:
    image_shape = *get_output_lengths(geometry), x.shape[-1]
    task_count = count_tasks(context.batch_size, x.shape[-1], geometry)
    totals_shape = task_count, 2 * TILE_LENGTH * simd.get_lane_count(x.dtype)
    totals = allocate_scratch(totals_shape, x.dtype) if count_taps(geometry) > 2 * TERMS_PER_SUM else None
    operands = *flatten_batch(x, context.batch_shape), *flatten_batch(filters, context.batch_shape)
    output = allocate_output((context.batch_size, *image_shape), x.dtype)
    (y,) = launch_kernel(_convolve_tiles, task_count, *operands, *make_plan(geometry, overlap=True), totals, output)
    return {"result": y.reshape(*context.batch_shape, *image_shape)}
