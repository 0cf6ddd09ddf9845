"""The filter gradient of a depthwise convolution, from the same tables as the convolution.

Each image is summed in *chunks* of tiles, so that several threads can process one image.
"""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxops._core.implementation import LoweringContext, Outputs
from jaxops._kernels.cpu import simd
from jaxops._kernels.cpu.convolution.depthwise import TERMS_PER_SUM, get_plan_unsupported_reason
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
    jit_function,
    kernel,
    launch_kernel,
)
from jaxops._kernels.cpu.summation import accumulate_vector, fill_zeros
from jaxops._primitives.convolution.geometry import Geometry, count_taps, get_tap_counts

# With fewer channels than this, most lanes would hold padding.
_MIN_CHANNEL_COUNT = 3


@inline_function
def _sum_tile_products(x: Any, x_start: int, x_stride: int, dy: Any, dy_start: int, dy_stride: int, mask: int) -> Any:
    total = simd.broadcast_scalar(x, 0)
    for k in range(TILE_LENGTH):
        if mask >> k & 1:
            total += simd.load_vector(x, x_start + k * x_stride) * simd.load_vector(dy, dy_start + k * dy_stride)
    return total


@jit_function
def _move_to_totals(sums: Any, start: int, totals: Any, is_last: bool) -> None:
    """Add the partial sums from `start` on to `totals`. Reset them to zero, or to the totals if `is_last`."""
    length = len(totals) // 2
    for index in range(0, length, simd.count_lanes(sums)):
        total = accumulate_vector(totals, index, length, simd.load_vector(sums, start + index))
        simd.store_vector(sums, start + index, total if is_last else simd.broadcast_scalar(sums, 0))


@kernel
def _sum_chunks(
    task: int, task_count: int, x: Any, x_indices: Any, dy: Any, dy_indices: Any, rows: Any, tiles: Any, masks: Any,
    strides: Any, totals: Any, sums: Any,
) -> None:  # fmt: skip
    """`dy` is the cotangent. `totals` is scratch for compensated sums, and is empty if no chunk needs them."""
    _, height, width, channel_count = x.shape
    _, output_height, output_width, _ = dy.shape
    image_count, chunks_per_image, filter_height, filter_width, slot_count = sums.shape
    lane_count, filter_size = simd.count_lanes(x), filter_height * filter_width * slot_count
    sum_row_stride, x_row_stride = strides[0] * filter_width * slot_count, strides[1] * width * channel_count
    sum_column_stride, x_column_stride = strides[2] * slot_count, strides[3] * channel_count
    x_stride, dy_stride = strides[4] * channel_count, strides[5] * channel_count  # between the outputs of a tile
    mask_stride, mask_margin = strides[3], (TILE_LENGTH - 1) * strides[4]
    start, stop = get_task_range(task, task_count, image_count * chunks_per_image)
    for chunk in range(start, stop):
        image = chunk // chunks_per_image
        fill_zeros(sums, chunk * filter_size, filter_size)
        fill_zeros(totals[task], 0, totals.shape[1])
        start_tile, stop_tile = get_task_range(chunk % chunks_per_image, chunks_per_image, output_height * len(tiles))
        for flat_tile in range(start_tile, stop_tile):
            if flat_tile > start_tile and (flat_tile - start_tile) % TERMS_PER_SUM == 0:
                _move_to_totals(sums, chunk * filter_size, totals[task], False)
            row, tile = flat_tile // len(tiles), flat_tile % len(tiles)
            row_count, column_count, output_mask = rows[row, 1], tiles[tile, 1], tiles[tile, 4]
            sum_start = chunk * filter_size + (rows[row, 0] * filter_width + tiles[tile, 0]) * slot_count
            x_start = ((x_indices[image] * height + rows[row, 2]) * width + tiles[tile, 2]) * channel_count
            dy_start = ((dy_indices[image] * output_height + row) * output_width + tiles[tile, 3]) * channel_count
            mask_start = mask_margin + tiles[tile, 2]
            for slot in range(0, slot_count, lane_count):
                channel = min(slot, channel_count - lane_count)
                dy_offset = dy_start + channel
                for i in range(row_count):
                    x_row_start = x_start + i * x_row_stride + channel
                    for j in range(column_count):
                        offset = x_row_start + j * x_column_stride
                        mask = masks[np.uint64(mask_start + j * mask_stride)] & output_mask
                        if mask == FULL_TILE_MASK:
                            term = _sum_tile_products(x, offset, x_stride, dy, dy_offset, dy_stride, FULL_TILE_MASK)
                        else:
                            term = _sum_tile_products(x, offset, x_stride, dy, dy_offset, dy_stride, mask)
                        index = sum_start + i * sum_row_stride + j * sum_column_stride + slot
                        simd.store_vector(sums, index, simd.load_vector(sums, index) + term)
        _move_to_totals(sums, chunk * filter_size, totals[task], True)


def _pad_channels_to_vector(x: Any) -> Any:
    return jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, max(simd.get_lane_count(x.dtype) - x.shape[-1], 0))])


def get_unsupported_reason(context: LoweringContext, x: Any, cotangent: Any, *, geometry: Geometry) -> str | None:
    return get_plan_unsupported_reason(x, geometry)


def get_unprofitable_reason(context: LoweringContext, x: Any, cotangent: Any, *, geometry: Geometry) -> str | None:
    return f"there are fewer than {_MIN_CHANNEL_COUNT} channels" if x.shape[-1] < _MIN_CHANNEL_COUNT else None


def compute_outputs(context: LoweringContext, x: Any, cotangent: Any, *, geometry: Geometry) -> Outputs:
    rows, tiles, masks, strides = make_plan(geometry, overlap=False)
    lane_count, tap_counts = simd.get_lane_count(x.dtype), get_tap_counts(geometry)
    channel_count = max(x.shape[-1], lane_count)
    slot_count = channel_count + -channel_count % lane_count
    task_count = count_tasks(context.batch_size, channel_count, geometry)
    # The sums of each chunk have the size of the filters, and together they must not exceed the operands.
    pixel_count = math.prod(x.shape[-3:-1]) + math.prod(cotangent.shape[-3:-1])
    chunks_per_image = min(-(-task_count // context.batch_size), max(pixel_count // count_taps(geometry) // 2, 1))
    task_count = min(task_count, context.batch_size * chunks_per_image)
    needs_compensation = len(rows) * len(tiles) > chunks_per_image * TERMS_PER_SUM
    totals = allocate_scratch((task_count, 2 * count_taps(geometry) * slot_count * needs_compensation), x.dtype)
    operands = (
        *flatten_batch(_pad_channels_to_vector(x), context.batch_shape),
        *flatten_batch(_pad_channels_to_vector(cotangent), context.batch_shape),
    )
    output = allocate_output((context.batch_size, chunks_per_image, *tap_counts, slot_count), x.dtype)
    (sums,) = launch_kernel(_sum_chunks, task_count, *operands, rows, tiles, masks, strides, totals, output)
    sums = sums.sum(1)
    if remainder := channel_count % lane_count:  # the last vector of channels overlaps the previous one
        sums = jnp.concatenate([sums[..., : channel_count - remainder], sums[..., -remainder:]], -1)
    return {"result": sums[..., : x.shape[-1]].reshape(*context.batch_shape, *tap_counts, x.shape[-1])}
