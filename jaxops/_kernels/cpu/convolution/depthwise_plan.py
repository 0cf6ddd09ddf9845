"""The index tables of the depthwise kernels. They resolve stride, dilation and padding once for each *tile*.

A tile is up to `TILE_LENGTH` outputs of one row, `input_dilation` apart. Their inputs are `stride` apart, and they use
the same taps.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxops._kernels.cpu.ffi import get_task_count
from jaxops._primitives.convolution.geometry import AxisGeometry, Geometry

# Eight independent sums hide the latency of two multiply-add units.
TILE_LENGTH = 8
FULL_TILE_MASK = (1 << TILE_LENGTH) - 1
_MULTIPLY_ADDS_PER_TASK = 1 << 19
# A longer table is computed at run time, so that the program's size does not grow with its operands.
_MAX_CONSTANT_TABLE_LENGTH = 1024


def _get_namespace(table_length: int) -> Any:
    return np if table_length <= _MAX_CONSTANT_TABLE_LENGTH else jnp


def _get_tap_and_input_strides(axis: AxisGeometry) -> tuple[int, int]:
    """The stride of the taps that read inputs, not the zeros of a dilated input, and the stride of those inputs."""
    divisor = math.gcd(axis.input_dilation, axis.dilation)
    return axis.input_dilation // divisor, axis.dilation // divisor


def _find_tap_ranges(xp: Any, axis: AxisGeometry, first_outputs: Any, tile_length: int) -> list[Any]:
    """For tiles that start at `first_outputs`: the first tap that reads an input, the tap count, and that input."""
    tap_stride, input_stride = _get_tap_and_input_strides(axis)
    offsets = first_outputs * axis.stride - axis.padding_before
    # Solve (offset + tap * dilation) % input_dilation == 0 for the smallest tap, if there is one.
    first_tap = -offsets // (axis.input_dilation // tap_stride) * pow(input_stride, -1, tap_stride) % tap_stride
    first_input, remainder = divmod(offsets + first_tap * axis.dilation, axis.input_dilation)
    start = xp.maximum(-((first_input + (tile_length - 1) * axis.stride) // input_stride), 0)
    stop = -xp.maximum((first_tap - axis.tap_count) // tap_stride, (first_input - axis.input_length) // input_stride)
    tap_count = xp.where(remainder == 0, xp.maximum(stop - start, 0), 0)
    return [first_tap + start * tap_stride, tap_count, first_input + start * input_stride]


def _make_row_table(axis: AxisGeometry) -> Any:
    xp = _get_namespace(axis.output_length)
    return xp.stack(_find_tap_ranges(xp, axis, xp.arange(axis.output_length), 1), -1).astype(np.int32)


def _make_tile_table(axis: AxisGeometry, overlap: bool) -> Any:
    width, phase_count = axis.output_length, axis.input_dilation
    group_width = TILE_LENGTH * phase_count
    tile_count = width // group_width * phase_count + min(width % group_width, phase_count)
    xp = _get_namespace(tile_count)
    groups, phases = divmod(xp.arange(tile_count), phase_count)
    first_outputs = groups * TILE_LENGTH * phase_count + phases
    lengths = xp.minimum((width - 1 - first_outputs) // phase_count + 1, TILE_LENGTH)
    if overlap and width >= group_width:
        first_outputs -= phase_count * (TILE_LENGTH - lengths)
        lengths = xp.full_like(lengths, TILE_LENGTH)
    tap_ranges = _find_tap_ranges(xp, axis, first_outputs, TILE_LENGTH)
    return xp.stack([*tap_ranges, first_outputs, (1 << lengths) - 1], -1).astype(np.int32)


def _make_mask_table(axis: AxisGeometry) -> Any:
    margin = (TILE_LENGTH - 1) * axis.stride
    xp = _get_namespace(margin + axis.input_length)
    columns = xp.arange(-margin, axis.input_length)
    first_bit = xp.maximum(-(columns // axis.stride), 0)
    stop_bit = xp.minimum(-((columns - axis.input_length) // axis.stride), TILE_LENGTH)
    return ((1 << stop_bit) - (1 << first_bit)).astype(np.uint8)


def make_plan(geometry: Geometry, overlap: bool) -> tuple[Any, Any, Any, np.ndarray]:
    """Four tables. With `overlap`, a row's last tile is shifted left to full length, so some outputs occur twice.

    Returns:
        rows: for each output row, the first tap row, the number of tap rows, and the first input row.
        tiles: for each tile, the same for its columns, then its first output column and a bit for each output.
        masks: for each input column of a tile's first output, from `-(TILE_LENGTH - 1) * stride` on, a bit for each
            output whose input is inside the row.
        strides: the tap stride and input stride of the rows and of the columns, then the columns' `stride` and
            `input_dilation`.
    """
    rows, columns = geometry
    with jax.enable_x64(True):
        tables = _make_row_table(rows), _make_tile_table(columns, overlap), _make_mask_table(columns)
    strides = *_get_tap_and_input_strides(rows), *_get_tap_and_input_strides(columns)
    return *tables, np.array([*strides, columns.stride, columns.input_dilation], np.int32)


def flatten_batch(x: Any, batch_shape: tuple[int, ...]) -> tuple[Any, Any]:
    """`x` with one batch axis, and its index for each element of `batch_shape`. A broadcast `x` is not copied."""
    xp, image_count = _get_namespace(math.prod(batch_shape)), math.prod(x.shape[:-3])
    indices = xp.broadcast_to(xp.arange(image_count, dtype=np.int32).reshape(x.shape[:-3]), batch_shape)
    return x.reshape(image_count, *x.shape[-3:]), indices.ravel()


def count_tasks(image_count: int, channel_count: int, geometry: Geometry) -> int:
    products_per_channel = math.prod(axis.output_length * axis.tap_count // axis.input_dilation for axis in geometry)
    return get_task_count(image_count * channel_count * products_per_channel, _MULTIPLY_ADDS_PER_TASK)
