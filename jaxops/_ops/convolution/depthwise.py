"""Depthwise convolution."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jaxops._core.arguments import as_array, get_accumulator_dtype, to_inexact_dtype
from jaxops._core.op import jit_op
from jaxops._ops.convolution.arguments import Padding, make_axis_geometry, make_geometry, normalize_options
from jaxops._primitives.convolution.dense import convolve_dense
from jaxops._primitives.convolution.depthwise import convolve_depthwise
from jaxops._primitives.convolution.geometry import (
    Geometry,
    count_output_pixels,
    get_output_lengths,
    get_tap_counts,
    is_static,
)

_OP_NAME = "depthwise_conv"
# Fewer channels than this do not fill a vector register.
_MIN_DEPTHWISE_CHANNEL_COUNT = 8


def depthwise_conv(
    x: ArrayLike,
    kernel: ArrayLike,
    *,
    strides: int | Sequence[int] = 1,
    padding: str | int | Sequence[int | Sequence[int]] = "SAME",
    dilation: int | Sequence[int] = 1,
) -> jax.Array:
    """Convolve each channel with its own filters, in one or two dimensions.

    This is `lax.conv_general_dilated` with one feature group for each channel, so `kernel` is not reversed. Half
    precision accumulates in float32, and integers are converted to floats. Forward and reverse mode work to any order.

    Args:
        x: (..., length, channels) or (..., height, width, channels), with any number of batch axes.
        kernel: (taps, 1, channels * multiplier) or (height, width, 1, channels * multiplier), as in Flax. Output
            channel `c * multiplier + m` reads input channel `c`.
        strides: the input distance between outputs, for all spatial axes or for each.
        padding: the zeros around `x`. "SAME" gives `ceil(length / stride)` outputs and puts an odd zero last, and
            "SAME_LOWER" puts it first. "VALID" adds none. "CAUSAL" puts all of them first, so that no output reads a
            later input. Otherwise a count for all sides, or a count or a pair (before, after) for each spatial axis.
            A negative count crops.
        dilation: the distance between the taps of `kernel`, for all spatial axes or for each.

    Returns:
        (..., *output lengths, channels * multiplier), in the dtype that `x` and `kernel` promote to.

    Example:
        >>> import jax.numpy as jnp, jaxops.nn
        >>> x = jnp.array([[1.0, 10.0], [2.0, 20.0], [3.0, 30.0]])
        >>> sum_and_difference = jnp.array([[[1.0, -1.0]], [[1.0, 1.0]]])
        >>> jaxops.nn.depthwise_conv(x, sum_and_difference, padding="VALID").tolist()
        [[3.0, 10.0], [5.0, 10.0]]
    """
    x, filters = as_array(_OP_NAME, "x", x), as_array(_OP_NAME, "kernel", kernel)
    rank = filters.ndim - 2
    if rank not in (1, 2) or filters.shape[-2] != 1 or 0 in filters.shape[:rank]:
        raise ValueError(
            f"{_OP_NAME}: `kernel` must have shape (taps, 1, features) or (height, width, 1, features), with at least "
            f"one tap, got {filters.shape}. For PyTorch's or Paddle's layout, pass weight.transpose(2, 3, 1, 0)."
        )
    if x.ndim <= rank:
        raise ValueError(
            f"{_OP_NAME}: for a {rank}-d `kernel`, `x` must have {rank} spatial axes and then the channels, got shape "
            f"{x.shape}. For a single channel, pass x[..., None]."
        )
    channel_count, feature_count = x.shape[-1], filters.shape[-1]
    if feature_count % channel_count if channel_count else feature_count:
        raise ValueError(
            f"{_OP_NAME}: the {feature_count} features of `kernel` must be a multiple of the input's {channel_count} "
            f"channels. `x` has shape {x.shape}; move its channels to the last axis."
        )
    return _compute_depthwise_conv(x, filters, **normalize_options(_OP_NAME, strides, dilation, padding, rank))


def convolve_with_multiplier(
    x: jax.Array, filters: jax.Array, geometry: Geometry, source_dtype: np.dtype | None = None
) -> jax.Array:
    channel_count, multiplier = x.shape[-1], filters.shape[-1] // x.shape[-1]
    if multiplier == 1:
        return convolve_depthwise(x, filters, geometry, source_dtype)
    # Repeating the channels is fastest, but the copy must not be much larger than the input and the output.
    pixel_count = math.prod(x.shape[-3:-1])
    excess = multiplier * pixel_count - 2 * (pixel_count + multiplier * count_output_pixels(geometry))
    if excess <= 0 if is_static(excess) else math.prod(axis.stride for axis in geometry) <= 2:
        return convolve_depthwise(jnp.repeat(x, multiplier, axis=-1), filters, geometry, source_dtype)
    filters = filters.reshape(*filters.shape[:-1], channel_count, multiplier)
    if not is_static(channel_count) or channel_count >= _MIN_DEPTHWISE_CHANNEL_COUNT:
        y = jnp.moveaxis(convolve_depthwise(jnp.expand_dims(x, -4), jnp.moveaxis(filters, -1, -4), geometry), -4, -1)
    else:  # each channel is a separate image in a dense convolution
        filters = jnp.expand_dims(jnp.moveaxis(filters, (-4, -3), (-2, -1)), -3)
        precision = lax.Precision.HIGHEST, lax.Precision.HIGHEST
        y = jnp.moveaxis(convolve_dense(jnp.moveaxis(x, -1, -3)[..., None], filters, geometry, precision), -4, -2)
    return lax.collapse(y, y.ndim - 2)


@jit_op(handles_sharding=True)
def _compute_depthwise_conv(
    x: jax.Array, filters: jax.Array, *, strides: tuple[int, ...], dilation: tuple[int, ...], padding: Padding
) -> jax.Array:
    rank, feature_count = filters.ndim - 2, filters.shape[-1]
    batch_shape, lengths = x.shape[: -rank - 1], x.shape[-rank - 1 : -1]
    geometry = make_geometry(lengths, filters.shape, strides, dilation, padding)
    dtype = to_inexact_dtype(jnp.result_type(x, filters))
    shape = (*batch_shape, *get_output_lengths(geometry), feature_count)
    if 0 in (*shape, *lengths):
        return jnp.zeros(shape, dtype)

    if rank == 1:
        x, geometry = jnp.expand_dims(x, -3), (make_axis_geometry(1, 1, 1, 1, "VALID"), *geometry)
    filters = filters.reshape(*(1,) * len(batch_shape), *get_tap_counts(geometry), feature_count)
    x, filters = (operand.astype(get_accumulator_dtype(dtype)) for operand in (x, filters))
    y = convolve_with_multiplier(x, filters, geometry, dtype)
    return (y.squeeze(-3) if rank == 1 else y).astype(dtype)
