"""Padding, and the *window* of each tap: the pixels that it reads from images (..., height, width, channels)."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxops._primitives.convolution.geometry import Geometry, count_output_pixels, is_static
from jaxops._primitives.summation import sum_in_loop

# Compile time grows with the number of windows that are sliced outside a loop.
MAX_UNROLLED_TAP_COUNT = 49
# A padded copy may have this many times the elements of the input and the output, plus a fixed number.
_MAX_PADDING_RATIO = 3
_MAX_PADDING_EXCESS = 1 << 18


def can_pad(x: Any, geometry: Geometry, feature_count: int) -> bool:
    """Whether a padded copy of `x` is small enough, given an output with `feature_count` channels."""
    padded_size = math.prod(axis.padded_length for axis in geometry) * x.shape[-1]
    output_size = count_output_pixels(geometry) * feature_count
    excess = padded_size - _MAX_PADDING_RATIO * (math.prod(x.shape[-3:]) + output_size)
    if not is_static(excess) or excess <= 0:
        return True
    image_count = math.prod(x.shape[:-3])
    return is_static(image_count) and excess * image_count <= _MAX_PADDING_EXCESS


def pad_images(x: jax.Array, geometry: Geometry, *, is_materialized: bool = True) -> jax.Array:
    spatial_padding = [(axis.padding_before, axis.padding_after, axis.input_dilation - 1) for axis in geometry]
    padding = [(0, 0, 0)] * (x.ndim - 3) + spatial_padding + [(0, 0, 0)]
    padded_x = lax.pad(x, jnp.zeros((), x.dtype), padding)
    # Without the barrier XLA may recompute the padding, and the producer of `x`, for every tap.
    return lax.optimization_barrier(padded_x) if is_materialized else padded_x


def _slice_receptive_field(padded_x: jax.Array, first_tap: Sequence[Any], geometry: Geometry) -> jax.Array:
    """The pixels that the taps of `geometry` read, if they start at the row and column `first_tap` of the filters."""
    for array_axis, index, axis in zip((-3, -2), first_tap, geometry):
        start, length = index * axis.dilation, axis.padded_length
        if isinstance(start, int):
            padded_x = lax.slice_in_dim(padded_x, start, start + length, axis=array_axis)
        else:
            padded_x = lax.dynamic_slice_in_dim(padded_x, start, length, array_axis, allow_negative_indices=False)
    return padded_x


def slice_window(padded_x: jax.Array, tap: Sequence[Any], geometry: Geometry) -> jax.Array:
    """The window of `tap`, a row and column of the filters. It has one pixel for each output pixel."""
    window = _slice_receptive_field(padded_x, tap, tuple(axis._replace(tap_count=1) for axis in geometry))
    for array_axis, axis in zip((-3, -2), geometry):
        window = lax.slice_in_dim(window, 0, None, axis.stride, array_axis) if axis.stride > 1 else window
    return window


def _gather_window(x: jax.Array, tap: Sequence[Any], geometry: Geometry) -> jax.Array:
    """`slice_window` for images that are not padded."""
    indices = []
    for index, axis in zip(tap, geometry):
        offsets = jnp.arange(axis.output_length) * axis.stride + (index * axis.dilation - axis.padding_before)
        is_input = (offsets >= 0) & (offsets % axis.input_dilation == 0)
        indices.append(jnp.where(is_input, offsets // axis.input_dilation, axis.input_length))
    return x.at[..., indices[0][:, None], indices[1][None], :].get(mode="fill", fill_value=0)


def make_window_reader(x: jax.Array, geometry: Geometry, feature_count: int) -> Callable[[Sequence[Any]], jax.Array]:
    """A function from a tap's row and column to its window of `x`."""
    if can_pad(x, geometry, feature_count):
        return functools.partial(slice_window, pad_images(x, geometry), geometry=geometry)
    return functools.partial(_gather_window, x, geometry=geometry)


class _TapGroups(NamedTuple):
    """Consecutive groups of taps along one axis, all of one length."""

    start: int
    group_length: int
    group_count: int


def _split_taps(tap_count: int, max_group_length: int) -> list[_TapGroups]:
    """Groups of equal length, and then the remainder if there is one."""
    group_length = -(-tap_count // -(-tap_count // max_group_length))
    group_count, remainder = divmod(tap_count, group_length)
    full_groups = _TapGroups(0, group_length, group_count)
    return [full_groups, _TapGroups(tap_count - remainder, remainder, 1)] if remainder else [full_groups]


def sum_over_tap_groups(
    convolve_group: Callable[[jax.Array, jax.Array, Geometry], jax.Array],
    x: jax.Array,
    filters: jax.Array,
    geometry: Geometry,
    *,
    row_axis: int,
    feature_count: int,
    max_tap_count: int,
) -> jax.Array:
    """A convolution as a loop over rectangles of taps. `filters` has its rows on `row_axis` and columns on the next.

    `convolve_group(images, filters, geometry)` gets at most `max_tap_count` taps, and images that need no padding.
    """
    padded_x = pad_images(x, geometry) if can_pad(x, geometry, feature_count) else None
    max_tap_count = 1 if padded_x is None else max(max_tap_count, 1)

    def convolve_rectangle(rows: _TapGroups, columns: _TapGroups, index: Any) -> jax.Array:
        first_tap = (
            rows.start + index // columns.group_count * rows.group_length,
            columns.start + index % columns.group_count * columns.group_length,
        )
        group = tuple(axis._replace(tap_count=taps.group_length) for axis, taps in zip(geometry, (rows, columns)))
        if padded_x is None:
            images, group = _gather_window(x, first_tap, geometry), tuple(axis._replace(stride=1) for axis in group)
        else:
            images = _slice_receptive_field(padded_x, first_tap, group)
        weights = filters
        for array_axis, start, axis in zip((row_axis, row_axis + 1), first_tap, group):
            weights = lax.dynamic_slice_in_dim(weights, start, axis.tap_count, array_axis, allow_negative_indices=False)
        return convolve_group(images, weights, tuple(axis.remove_padding() for axis in group))

    row_groups = _split_taps(geometry[0].tap_count, max(max_tap_count // geometry[1].tap_count, 1))
    sums = [
        sum_in_loop(functools.partial(convolve_rectangle, rows, columns), rows.group_count * columns.group_count)
        for rows, columns in itertools.product(row_groups, _split_taps(geometry[1].tap_count, max_tap_count))
    ]
    return functools.reduce(jnp.add, sums)
