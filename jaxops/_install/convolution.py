"""Depthwise `lax.conv_general_dilated`, and the two convolutions that transpose it."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import primitives

from jaxops._core.arguments import get_accumulator_dtype
from jaxops._install.override import Override, get_small_size_reason
from jaxops._ops.convolution.depthwise import convolve_with_multiplier
from jaxops._primitives.convolution.depthwise import compute_filter_gradient, convolve_depthwise
from jaxops._primitives.convolution.geometry import AxisGeometry, Geometry, count_output_pixels, count_taps

_MIN_PRODUCT_COUNT = 1 << 15
# The bound on the features that read one channel, for which an operand is repeated or the result is summed.
_MAX_MULTIPLIER = 8
# With fewer channels, a strided convolution gains only up to half of that multiplier.
_MIN_STRIDED_CHANNEL_COUNT = 8


def _make_geometry(x: Any, filters: Any, params: dict[str, Any]) -> Geometry:
    """A one-dimensional convolution gets a height of 1."""
    x_spec, filter_spec, _ = params["dimension_numbers"]
    geometry = [AxisGeometry(1, 1, 1, 1, 1, 0)]
    options = (params[name] for name in ("window_strides", "rhs_dilation", "padding", "lhs_dilation"))
    for x_axis, filter_axis, stride, dilation, padding, input_dilation in zip(x_spec[2:], filter_spec[2:], *options):
        length = x.shape[x_axis]
        axis = AxisGeometry(length, 0, filters.shape[filter_axis], stride, dilation, padding[0], input_dilation)
        padded_length = (length - 1) * input_dilation + 1 + sum(padding)
        geometry.append(axis._replace(output_length=(padded_length - axis.dilated_extent) // stride + 1))
    return tuple(geometry[-2:])


def _arrange_as_images(x: jax.Array, first_axis: int, spatial_axes: Any, last_axis: int) -> jax.Array:
    x = x.transpose(first_axis, *spatial_axes, last_axis).astype(get_accumulator_dtype(x.dtype))
    return x if x.ndim == 4 else x[:, None]


def _convolve_feature_groups(x: jax.Array, filters: jax.Array, geometry: Geometry) -> jax.Array:
    """Images (batch, height, width, channels) and filters (channels per group, tap rows, tap columns, features)."""
    group_size = len(filters)
    if group_size == 1:
        return convolve_with_multiplier(x, filters, geometry)
    # The transpose of a multiplier: each group has one feature, the sum over its channels.
    y = convolve_depthwise(x, lax.collapse(jnp.moveaxis(filters, 0, -1), 2)[None], geometry)
    return y.reshape(*y.shape[:-1], -1, group_size).sum(-1)


def _convolve_batch_groups(x: jax.Array, cotangent: jax.Array, geometry: Geometry) -> jax.Array:
    """The filter gradient: the batch axis of the convolution's input holds the channels, and its features the batch."""
    x = jnp.repeat(x, cotangent.shape[-1] // x.shape[-1], axis=-1)
    shape = (1, *(axis.output_length for axis in geometry), x.shape[-1])
    return compute_filter_gradient(cotangent, x, shape, tuple(axis.swap_taps_and_outputs() for axis in geometry))


def _convolve_operands(x: jax.Array, filters: jax.Array, **params: Any) -> list[jax.Array]:
    x_spec, filter_spec, output_spec = params["dimension_numbers"]
    (x_batch, x_feature, *x_spatial), (output_feature, input_feature, *filter_spatial) = x_spec, filter_spec
    geometry, dtype = _make_geometry(x, filters, params), params["preferred_element_type"] or x.dtype
    filters = _arrange_as_images(filters, input_feature, filter_spatial, output_feature)
    if params["batch_group_count"] > 1:
        y = _convolve_batch_groups(_arrange_as_images(x, x_feature, x_spatial, x_batch), filters, geometry)
    else:
        y = _convolve_feature_groups(_arrange_as_images(x, x_batch, x_spatial, x_feature), filters, geometry)
    y = y if x.ndim == 4 else y[:, 0]
    return [jnp.moveaxis(y, range(y.ndim), (output_spec[0], *output_spec[2:], output_spec[1])).astype(dtype)]


def _get_unsupported_reason(x: Any, filters: Any, **params: Any) -> str | None:
    x_spec, filter_spec, _ = params["dimension_numbers"]
    feature_count, group_size = (filters.shape[axis] for axis in filter_spec[:2])
    if params["batch_group_count"] > 1:
        is_depthwise = x.shape[x_spec[0]] == params["batch_group_count"]
    else:
        group_count = params["feature_group_count"]
        is_depthwise = group_count > 1 and (group_size == 1 or feature_count == group_count)
    if not is_depthwise or x.ndim not in (3, 4):
        return "it is not a depthwise convolution in one or two dimensions"
    result_dtype = params["preferred_element_type"] or x.dtype
    if x.dtype != filters.dtype or not jnp.issubdtype(x.dtype, jnp.floating) or x.dtype.itemsize == 1:
        return f"the operands are {x.dtype} and {filters.dtype}"
    return None if result_dtype in (x.dtype, get_accumulator_dtype(x.dtype)) else f"the result is {result_dtype}"


def _get_unprofitable_reason(x: Any, filters: Any, **params: Any) -> str | None:
    x_spec, filter_spec, _ = params["dimension_numbers"]
    geometry, batch_group_count = _make_geometry(x, filters, params), params["batch_group_count"]
    feature_count, group_size = (filters.shape[axis] for axis in filter_spec[:2])
    if batch_group_count > 1:
        multiplier = feature_count // batch_group_count
    else:
        multiplier = group_size * feature_count // params["feature_group_count"]
    is_narrow = 1 < params["feature_group_count"] < _MIN_STRIDED_CHANNEL_COUNT and max(params["window_strides"]) > 1
    if multiplier > (max_multiplier := _MAX_MULTIPLIER // (2 if is_narrow else 1)):
        return f"the channel multiplier exceeds {max_multiplier}"
    factors = x.shape[x_spec[0]] // batch_group_count, feature_count, group_size, count_output_pixels(geometry)
    return get_small_size_reason(math.prod(factors) * count_taps(geometry), _MIN_PRODUCT_COUNT, "multiplications")


OVERRIDES = (
    Override(primitives.conv_general_dilated_p, _convolve_operands, _get_unsupported_reason, _get_unprofitable_reason),
)
