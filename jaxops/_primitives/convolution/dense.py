"""Dense convolution of images (height, width, channels) with filters (features, channels, tap rows, tap columns)."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxops._core.kernel_loading import define_cpu_kernel
from jaxops._core.primitive import OutputTypes, Primitive
from jaxops._primitives.convolution import dense_forward, dense_gradient
from jaxops._primitives.convolution.bilinear import (
    call_bilinear,
    define_bilinear_rules,
    find_broadcast_axes,
    merge_axes,
)
from jaxops._primitives.convolution.dense_forward import Precision
from jaxops._primitives.convolution.geometry import Geometry, get_output_lengths, get_tap_counts, transpose_geometry


def _get_convolution_types(x: Any, filters: Any, *, geometry: Geometry, **_: Any) -> OutputTypes:
    return {"result": ((*get_output_lengths(geometry), filters.shape[-4]), x.dtype)}


def _get_gradient_types(x: Any, cotangent: Any, *, geometry: Geometry, **_: Any) -> OutputTypes:
    return {"result": ((cotangent.shape[-1], x.shape[-1], *get_tap_counts(geometry)), x.dtype)}


convolution_p = Primitive(
    "convolution",
    3,
    _get_convolution_types,
    [define_cpu_kernel("cpu:convolution", "convolution.dense"), *dense_forward.JAX_IMPLEMENTATIONS],
)
# The filter gradient. Both operands are (images, height, width, channels), and it sums over the images.
convolution_gradient_p = Primitive(
    "convolution_gradient",
    4,
    _get_gradient_types,
    [define_cpu_kernel("cpu:convolution_gradient", "convolution.dense_gradient"), *dense_gradient.JAX_IMPLEMENTATIONS],
)


def convolve_dense(
    x: jax.Array, filters: jax.Array, geometry: Geometry, precision: Precision, source_dtype: np.dtype | None = None
) -> jax.Array:
    """`source_dtype`, if given, represents the operands and their tangents, and the cotangent, exactly."""
    return call_bilinear(convolution_p, x, filters, geometry=geometry, precision=precision, source_dtype=source_dtype)


def _convolve_and_sum(
    x: jax.Array,
    filters: jax.Array,
    shape: Any,
    geometry: Geometry,
    reverse_filters: bool = False,
    **params: Any,
) -> jax.Array:
    """Sum over the batch axes that have length 1 in `shape`, by merging them with the channels."""
    if axes := find_broadcast_axes(x, shape[:-3]):
        x = merge_axes(x, [*axes, x.ndim - 1], -1)
        filters = merge_axes(filters, [*axes, filters.ndim - 3], -3)
    filters = jnp.flip(filters, (-2, -1)) if reverse_filters else filters
    return convolve_dense(x, filters, geometry, **params).reshape(shape)


def _compute_input_gradient(
    cotangent: jax.Array, filters: jax.Array, shape: Any, geometry: Geometry, **params: Any
) -> jax.Array:
    filters, geometry = filters.swapaxes(-4, -3), transpose_geometry(geometry)
    return _convolve_and_sum(cotangent, filters, shape, geometry, reverse_filters=True, **params)


def _compute_filter_gradient(cotangent: jax.Array, x: jax.Array, shape: Any, **params: Any) -> jax.Array:
    axes = find_broadcast_axes(x, shape[:-4])
    x, cotangent = merge_axes(x, axes, -4), merge_axes(cotangent, axes, -4)
    return call_bilinear(convolution_gradient_p, x, cotangent, **params).reshape(shape)


define_bilinear_rules(convolution_p, _compute_input_gradient, _compute_filter_gradient)
define_bilinear_rules(
    convolution_gradient_p,
    lambda filters, cotangent, **params: _compute_input_gradient(cotangent, jnp.expand_dims(filters, -5), **params),
    lambda filters, x, **params: _convolve_and_sum(x, jnp.expand_dims(filters, -5), **params),
)
