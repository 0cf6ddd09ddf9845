"""Depthwise convolution of images (height, width, channels) with filters (tap rows, tap columns, channels)."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxops._core.implementation import LoweringContext, Outputs, define_jax_implementation, define_reference
from jaxops._core.kernel_loading import define_cpu_kernel
from jaxops._core.primitive import Primitive
from jaxops._primitives.convolution.bilinear import (
    call_bilinear,
    define_bilinear_rules,
    find_broadcast_axes,
    merge_axes,
)
from jaxops._primitives.convolution.geometry import (
    Geometry,
    count_taps,
    get_output_lengths,
    get_tap_counts,
    is_static,
    transpose_geometry,
)
from jaxops._primitives.convolution.windows import (
    MAX_UNROLLED_TAP_COUNT,
    can_pad,
    make_window_reader,
    pad_images,
    slice_window,
    sum_over_tap_groups,
)
from jaxops._primitives.convolution.xla_convolution import (
    ACCELERATOR_PLATFORMS,
    call_xla_convolution,
    define_half_precision,
    get_empty_operand_reason,
    get_xla_unsupported_reason,
)
from jaxops._primitives.summation import MAX_SEQUENTIAL_TERM_COUNT, choose_group_length, split_axis, sum_in_loop


def convolve_depthwise(
    x: jax.Array, filters: jax.Array, geometry: Geometry, source_dtype: np.dtype | None = None
) -> jax.Array:
    """`source_dtype` is as in `convolve_dense`. Only the filter gradient uses it."""
    return call_bilinear(depthwise_p, x, filters, geometry=geometry, source_dtype=source_dtype)


def _compute_with_xla(
    context: LoweringContext, x: jax.Array, filters: jax.Array, *, geometry: Geometry, **_: Any
) -> Outputs:
    def convolve_image(image: jax.Array, filters: jax.Array) -> jax.Array:
        return call_xla_convolution(
            image[None],
            filters[:, :, None],
            geometry,
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
            feature_group_count=image.shape[-1],
            precision=lax.Precision.HIGHEST,
        )[0]

    return {"result": jnp.vectorize(convolve_image, signature="(h,w,c),(i,j,c)->(k,l,c)")(x, filters)}


def _get_xla_unsupported_reason(context: LoweringContext, x: Any, filters: Any, **_: Any) -> str | None:
    return get_xla_unsupported_reason(context, filters.shape[:-3], x, filters)


def _convolve_unrolled(padded_x: jax.Array, filters: jax.Array, geometry: Geometry) -> jax.Array:
    taps = np.ndindex(*filters.shape[-3:-1])
    terms = (slice_window(padded_x, tap, geometry) * filters[..., *tap, None, None, :] for tap in taps)
    return functools.reduce(lax.add, terms)


def _compute_by_taps(
    context: LoweringContext, x: jax.Array, filters: jax.Array, *, geometry: Geometry, **_: Any
) -> Outputs:
    """The sum of one elementwise product for each tap."""
    options = {"row_axis": -3, "feature_count": x.shape[-1], "max_tap_count": MAX_UNROLLED_TAP_COUNT}
    return {"result": sum_over_tap_groups(_convolve_unrolled, x, filters, geometry, **options)}


# A GPU thread loads one pixel and one weight for each tap, from the cache.
_MAX_FUSED_TAP_COUNT = 25


def _compute_fused(
    context: LoweringContext, x: jax.Array, filters: jax.Array, *, geometry: Geometry, **_: Any
) -> Outputs:
    """One elementwise loop, into which XLA also fuses the padding and any conversions from half precision."""
    return {"result": _convolve_unrolled(pad_images(x, geometry, is_materialized=False), filters, geometry)}


def _get_fused_unsupported_reason(context: LoweringContext, *operands: Any, geometry: Geometry, **_: Any) -> str | None:
    if not is_static(*(x.size for x in operands)) or count_taps(geometry) > _MAX_FUSED_TAP_COUNT:
        return f"a shape is symbolic, or there are more than {_MAX_FUSED_TAP_COUNT} taps"
    if not can_pad(operands[0], geometry, operands[0].shape[-1]):
        return "the padding is much larger than the images"
    return get_empty_operand_reason(context, *operands)


def _get_fused_unprofitable_reason(context: LoweringContext, x: Any, filters: Any, **_: Any) -> str | None:
    # cuDNN's filter gradient then takes channels first, and XLA would transpose the window of each tap for it.
    return "the operands are float64" if x.dtype == np.float64 else None


depthwise_p = Primitive(
    "depthwise",
    3,
    lambda x, filters, *, geometry, **_: {"result": ((*get_output_lengths(geometry), x.shape[-1]), x.dtype)},
    [
        define_cpu_kernel("cpu:depthwise", "convolution.depthwise"),
        define_jax_implementation(
            "fused_taps",
            _compute_fused,
            platforms=("gpu",),
            get_unsupported_reason=_get_fused_unsupported_reason,
            get_unprofitable_reason=_get_fused_unprofitable_reason,
        ),
        define_jax_implementation(
            "xla_convolution",
            _compute_with_xla,
            platforms=ACCELERATOR_PLATFORMS,
            get_unsupported_reason=_get_xla_unsupported_reason,
        ),
        define_reference(_compute_by_taps),
    ],
)


def _compute_gradient_with_xla(
    context: LoweringContext, x: jax.Array, cotangent: jax.Array, *, geometry: Geometry
) -> Outputs:
    return _compute_with_xla(context, x, cotangent, geometry=tuple(axis.swap_taps_and_outputs() for axis in geometry))


def _get_reshape_unsupported_reason(context: LoweringContext, x: Any, cotangent: Any, **_: Any) -> str | None:
    if context.is_exported or context.is_partitioned:
        return "axes that may be symbolic or sharded cannot be merged with the channels"
    return get_empty_operand_reason(context, x, cotangent)


def _sum_products(window: jax.Array, cotangent: jax.Array) -> jax.Array:
    return (window * cotangent).sum((-3, -2))


def _sum_products_by_rows(window: jax.Array, cotangent: jax.Array) -> jax.Array:
    """XLA's CPU reduction iterates over pixels, which is slow for few channels. A loop over rows adds long vectors."""
    batch_shape = jnp.broadcast_shapes(window.shape[:-3], cotangent.shape[:-3])
    height, _, channel_count = cotangent.shape[-3:]
    group_length = -(-height // choose_group_length(height, 2 * MAX_SEQUENTIAL_TERM_COUNT))
    a, b = (lax.collapse(split_axis(x, -3, group_length), x.ndim - 2) for x in (window, cotangent))
    zeros = jnp.zeros((*batch_shape, b.shape[-1]), a.dtype)
    column_sums = lax.fori_loop(0, b.shape[-2], lambda i, sums: sums + a[..., i, :] * b[..., i, :], zeros, unroll=4)
    return column_sums.reshape(*batch_shape, b.shape[-1] // channel_count, channel_count).sum(-2)


def _compute_gradient_by_taps(
    context: LoweringContext,
    x: jax.Array,
    cotangent: jax.Array,
    *,
    geometry: Geometry,
    sum_products: Callable[[jax.Array, jax.Array], jax.Array] = _sum_products,
) -> Outputs:
    """For each tap, the sum over the pixels of its window times the cotangent."""
    read_window, tap_counts = make_window_reader(x, geometry, x.shape[-1]), get_tap_counts(geometry)
    taps = jnp.indices(tap_counts, np.int32).reshape(2, -1)
    # XLA materializes each window before the reduction. In a loop the windows share one buffer.
    sums = lax.map(lambda tap: sum_products(read_window(tap), cotangent), tuple(taps))
    return {"result": jnp.moveaxis(sums, 0, -2).reshape(*context.batch_shape, *tap_counts, x.shape[-1])}


# The gradient with respect to the filters, for each image.
depthwise_gradient_p = Primitive(
    "depthwise_gradient",
    3,
    lambda x, cotangent, *, geometry, **_: {"result": ((*get_tap_counts(geometry), x.shape[-1]), x.dtype)},
    [
        define_cpu_kernel("cpu:depthwise_gradient", "convolution.depthwise_gradient"),
        define_jax_implementation(
            "row_loop",
            functools.partial(_compute_gradient_by_taps, sum_products=_sum_products_by_rows),
            platforms=("cpu",),
            get_unsupported_reason=_get_reshape_unsupported_reason,
        ),
        define_jax_implementation(
            "xla_convolution",
            _compute_gradient_with_xla,
            platforms=ACCELERATOR_PLATFORMS,
            get_unsupported_reason=_get_reshape_unsupported_reason,
        ),
        define_reference(_compute_gradient_by_taps),
    ],
)


def _apply_and_sum(
    primitive: Primitive, a: jax.Array, b: jax.Array, shape: tuple[int, ...], geometry: Geometry, **_: Any
) -> jax.Array:
    """The result of `primitive`, summed over the batch axes that have length 1 in `shape`.

    Where the result for one image is larger than the operands, a loop accumulates results instead of storing them all.
    """
    axes = find_broadcast_axes(a, shape[:-3])
    core_sizes = [math.prod(array_shape[-3:]) for array_shape in (shape, a.shape, b.shape)]
    iteration_count = core_sizes[0] // (2 * min(core_sizes[1:])) if axes and is_static(*core_sizes) else 1
    if iteration_count <= 1 or a.size == 0:
        return call_bilinear(primitive, a, b, geometry=geometry).sum(axes, keepdims=True)
    a, b = merge_axes(a, axes, -4), merge_axes(b, axes, -4)
    # The loop runs over the minor part of the summed axis, so the major part keeps its sharding.
    a, b = (split_axis(x, -4, choose_group_length(x.shape[-4], iteration_count)) for x in (a, b))

    def compute_term(index: Any) -> jax.Array:
        operands = (lax.dynamic_index_in_dim(x, index, -4, keepdims=False) for x in (a, b))
        return call_bilinear(primitive, *operands, geometry=geometry)

    return sum_in_loop(compute_term, a.shape[-4]).sum(-4).reshape(shape)


def _compute_input_gradient(
    cotangent: jax.Array, filters: jax.Array, shape: Any, geometry: Geometry, **_: Any
) -> jax.Array:
    return _apply_and_sum(depthwise_p, cotangent, jnp.flip(filters, (-3, -2)), shape, transpose_geometry(geometry))


def _sum_image_gradients(
    context: LoweringContext, x: jax.Array, cotangent: jax.Array, *, geometry: Geometry, **_: Any
) -> Outputs:
    shape = (*context.batch_shape, 1, *get_tap_counts(geometry), x.shape[-1])
    return {"result": _apply_and_sum(depthwise_gradient_p, x, cotangent, shape, geometry).squeeze(-4)}


def _compute_summed_with_xla(
    context: LoweringContext, x: jax.Array, cotangent: jax.Array, *, geometry: Geometry, **_: Any
) -> Outputs:
    """The form that XLA recognises as a filter gradient, and hands to cuDNN's routine for one."""
    convolve = functools.partial(
        call_xla_convolution,
        geometry=tuple(axis.swap_taps_and_outputs() for axis in geometry),
        dimension_numbers=("CHWN", "IHWO", "HWNC"),
        batch_group_count=x.shape[-1],
        precision=lax.Precision.HIGHEST,
    )
    return {"result": jnp.vectorize(convolve, signature="(n,h,w,c),(n,k,l,c)->(i,j,1,c)")(x, cotangent).squeeze(-2)}


def _get_summed_xla_unsupported_reason(context: LoweringContext, x: Any, cotangent: Any, **_: Any) -> str | None:
    return get_xla_unsupported_reason(context, context.batch_shape, x, cotangent)


# The sum of `depthwise_gradient` over an axis of images.
summed_gradient_p = Primitive(
    "depthwise_summed_gradient",
    4,
    depthwise_gradient_p.get_output_types,
    [
        define_half_precision(_compute_summed_with_xla, _get_summed_xla_unsupported_reason),
        define_jax_implementation(
            "xla_convolution",
            _compute_summed_with_xla,
            platforms=("gpu",),
            get_unsupported_reason=_get_summed_xla_unsupported_reason,
        ),
        define_reference(_sum_image_gradients),
    ],
)


def compute_filter_gradient(
    cotangent: jax.Array, x: jax.Array, shape: Any, geometry: Geometry, source_dtype: np.dtype | None = None
) -> jax.Array:
    has_image_axis = len(shape) > 3 and shape[-4] == 1 and x.shape[-4] == cotangent.shape[-4]
    if has_image_axis and not find_broadcast_axes(x, shape[:-4]):
        gradient = call_bilinear(summed_gradient_p, x, cotangent, geometry=geometry, source_dtype=source_dtype)
        return jnp.expand_dims(gradient, -4)
    return _apply_and_sum(depthwise_gradient_p, x, cotangent, shape, geometry)


define_bilinear_rules(depthwise_p, _compute_input_gradient, compute_filter_gradient)
define_bilinear_rules(
    depthwise_gradient_p,
    lambda filters, cotangent, **params: _compute_input_gradient(cotangent, filters, **params),
    lambda filters, x, **params: _apply_and_sum(depthwise_p, x, filters, **params),
)
define_bilinear_rules(
    summed_gradient_p,
    lambda filters, cotangent, **params: _compute_input_gradient(cotangent, jnp.expand_dims(filters, -4), **params),
    lambda filters, x, **params: _apply_and_sum(depthwise_p, x, jnp.expand_dims(filters, -4), **params),
)
