"""The JAX implementations of the dense convolution."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxops._core.implementation import LoweringContext, Outputs, define_jax_implementation, define_reference
from jaxops._primitives.convolution.geometry import (
    Geometry,
    count_output_pixels,
    count_taps,
    get_output_lengths,
    is_static,
)
from jaxops._primitives.convolution.windows import MAX_UNROLLED_TAP_COUNT, make_window_reader, sum_over_tap_groups
from jaxops._primitives.convolution.xla_convolution import (
    ACCELERATOR_PLATFORMS,
    MAX_CPU_SEQUENTIAL_TERM_COUNT,
    MAX_CPU_TERM_COUNT,
    call_xla_convolution,
    define_half_precision,
    get_empty_operand_reason,
    get_xla_unsupported_reason,
)
from jaxops._primitives.summation import choose_dot_length, split_axis, sum_in_loop

Precision = tuple[lax.Precision, lax.Precision]
PatchProduct = Callable[[jax.Array, jax.Array, Precision], jax.Array]

# Below these counts XLA's CPU convolution and matrix product, respectively, add one term at a time.
_MIN_PARTIAL_SUM_PIXEL_COUNT = 64
_MIN_PARTIAL_SUM_FEATURE_COUNT = 16
# With smaller filters, reordering them costs less than copying patches.
_MIN_PATCHES_FILTER_SIZE = 1 << 14
# Inside a loop, XLA's CPU backend runs any other layout as scalar code with one long sum.
_CPU_FILTER_LAYOUT = "HWIO"


def _multiply_patches(patches: jax.Array, weights: jax.Array, precision: Precision) -> jax.Array:
    """`patches` (..., height, width, terms) times `weights` (..., features, terms)."""
    return jnp.einsum("...hwk,...ok->...hwo", patches, weights, precision=precision)


def _multiply_patches_in_groups(patches: jax.Array, weights: jax.Array, precision: Precision) -> jax.Array:
    """`_multiply_patches`, with long sums split to bound the rounding error of XLA's CPU backend."""
    feature_count, term_count = weights.shape[-2:]
    is_sequential = is_static(feature_count) and feature_count < _MIN_PARTIAL_SUM_FEATURE_COUNT
    if is_static(term_count) and term_count <= (MAX_CPU_SEQUENTIAL_TERM_COUNT if is_sequential else MAX_CPU_TERM_COUNT):
        return _multiply_patches(patches, weights, precision)
    dot_length = choose_dot_length(term_count, math.prod(patches.shape[:-1]), math.prod(weights.shape[:-1]))
    operands = split_axis(patches, -1, dot_length), split_axis(weights, -1, dot_length)
    return jnp.einsum("...hwgk,...ogk->...ghwo", *operands, precision=precision).sum(-4)


def _convolve_patches(
    x: jax.Array, filters: jax.Array, geometry: Geometry, precision: Precision, multiply: PatchProduct
) -> jax.Array:
    read_window = make_window_reader(x, geometry, filters.shape[-4])
    patches = jnp.stack([read_window(tap) for tap in np.ndindex(*filters.shape[-2:])], axis=-1)
    weights = lax.collapse(filters, filters.ndim - 3)
    return multiply(lax.collapse(patches, x.ndim - 1), weights, precision)


def _upsample_products(
    x: jax.Array, filters: jax.Array, geometry: Geometry, precision: Precision, multiply: PatchProduct
) -> jax.Array:
    """For an output with more pixels than the input: multiply by each tap first, and insert the zeros afterwards."""
    weights = jnp.moveaxis(lax.collapse(filters, filters.ndim - 2), -1, 0)

    def convolve_tap(index: Any) -> jax.Array:
        products = multiply(x, weights[index], precision)
        return make_window_reader(products, geometry, products.shape[-1])(divmod(index, geometry[1].tap_count))

    return sum_in_loop(convolve_tap, len(weights))


def _convolve_with_xla(
    x: jax.Array, filters: jax.Array, geometry: Geometry, precision: Precision, filter_layout: str
) -> jax.Array:
    def convolve_image(image: jax.Array, filters: jax.Array) -> jax.Array:
        filters, layouts = filters.transpose(*map("OIHW".index, filter_layout)), ("NHWC", filter_layout, "NHWC")
        return call_xla_convolution(image[None], filters, geometry, dimension_numbers=layouts, precision=precision)[0]

    return jnp.vectorize(convolve_image, signature="(h,w,c),(o,c,i,j)->(k,l,o)")(x, filters)


def _is_upsampling(geometry: Geometry) -> bool:
    excess_pixel_count = count_output_pixels(geometry) - 2 * math.prod(axis.input_length for axis in geometry)
    is_input_dilated = any(axis.input_dilation > 1 for axis in geometry)
    return is_input_dilated or (is_static(excess_pixel_count) and excess_pixel_count > 0)


def _compute_by_patches(
    context: LoweringContext, x: jax.Array, filters: jax.Array, *, geometry: Geometry, precision: Precision, **_: Any
) -> Outputs:
    """One matrix product of the filters with a copy of each output pixel's inputs (im2col)."""
    return {"result": _convolve_patches(x, filters, geometry, precision, _multiply_patches_in_groups)}


def _get_patches_unsupported_reason(
    context: LoweringContext, x: Any, filters: Any, *, geometry: Geometry, **_: Any
) -> str | None:
    if context.is_exported and count_taps(geometry) != 1:
        return "the size of the patches may be symbolic"
    if count_taps(geometry) > MAX_UNROLLED_TAP_COUNT:
        return f"the filters have more than {MAX_UNROLLED_TAP_COUNT} taps"
    return get_empty_operand_reason(context, x, filters)


def _get_patches_unprofitable_reason(
    context: LoweringContext, x: Any, filters: Any, *, geometry: Geometry, **_: Any
) -> str | None:
    """XLA's CPU convolution reorders the filters on every call, so copying patches is faster if they are smaller."""
    if _is_upsampling(geometry):
        return "most elements of the patches would be zeros"
    if count_taps(geometry) == 1:
        return None
    if context.batch_size * count_output_pixels(geometry) > filters.shape[-4]:
        return "the patches would be larger than the filters"
    if filters.size < _MIN_PATCHES_FILTER_SIZE:
        return f"the filters have fewer than {_MIN_PATCHES_FILTER_SIZE} elements"
    return None


def _compute_with_xla(
    context: LoweringContext,
    x: jax.Array,
    filters: jax.Array,
    *,
    geometry: Geometry,
    precision: Precision,
    filter_layout: str,
    **_: Any,
) -> Outputs:
    return {"result": _convolve_with_xla(x, filters, geometry, precision, filter_layout)}


def _get_xla_unsupported_reason(context: LoweringContext, x: Any, filters: Any, **_: Any) -> str | None:
    return get_xla_unsupported_reason(context, filters.shape[:-4], x, filters)


def _get_xla_unprofitable_reason(context: LoweringContext, x: Any, filters: Any, **_: Any) -> str | None:
    return "a convolution with one tap is a matrix product" if filters.shape[-2:] == (1, 1) else None


def _get_max_cpu_term_count(x: Any, geometry: Geometry) -> int:
    pixel_count = math.prod(x.shape[:-3]) * count_output_pixels(geometry)
    is_sequential = is_static(pixel_count) and pixel_count < _MIN_PARTIAL_SUM_PIXEL_COUNT
    return MAX_CPU_SEQUENTIAL_TERM_COUNT if is_sequential else MAX_CPU_TERM_COUNT


def _get_short_sums_unsupported_reason(
    context: LoweringContext, x: Any, filters: Any, *, geometry: Geometry, **_: Any
) -> str | None:
    if reason := _get_xla_unsupported_reason(context, x, filters):
        return reason
    if not is_static(x.shape[-1]):
        return "the channel count is symbolic"
    # The zeros of a dilated input add no rounding error.
    tap_counts = [-(-a.tap_count * math.gcd(a.input_dilation, a.dilation) // a.input_dilation) for a in geometry]
    if math.prod(tap_counts) * x.shape[-1] > (max_term_count := _get_max_cpu_term_count(x, geometry)):
        return f"its sums of more than {max_term_count} terms are inaccurate"
    return None


def _compute_by_tap_groups(
    context: LoweringContext, x: jax.Array, filters: jax.Array, *, geometry: Geometry, precision: Precision, **_: Any
) -> Outputs:
    """A loop over groups of taps, each small enough that XLA's CPU backend sums it accurately."""
    if _is_upsampling(geometry):
        return {"result": _upsample_products(x, filters, geometry, precision, _multiply_patches_in_groups)}

    def convolve_group(images: jax.Array, weights: jax.Array, group: Geometry) -> jax.Array:
        if count_taps(group) == 1:
            return _convolve_patches(images, weights, group, precision, _multiply_patches_in_groups)
        return _convolve_with_xla(images, weights, group, precision, _CPU_FILTER_LAYOUT)

    feature_count, channel_count = filters.shape[-4:-2]
    can_use_xla = is_static(channel_count) and not _get_xla_unsupported_reason(context, x, filters)
    tap_count = _get_max_cpu_term_count(x, geometry) // 2 // channel_count if can_use_xla else 1
    options = {"row_axis": -2, "feature_count": feature_count, "max_tap_count": tap_count}
    return {"result": sum_over_tap_groups(convolve_group, x, filters, geometry, **options)}


def _compute_by_taps(
    context: LoweringContext, x: jax.Array, filters: jax.Array, *, geometry: Geometry, precision: Precision, **_: Any
) -> Outputs:
    """The sum of one matrix product for each tap."""
    feature_count = filters.shape[-4]
    if 0 in (*x.shape, *filters.shape):
        return {"result": jnp.zeros((*context.batch_shape, *get_output_lengths(geometry), feature_count), x.dtype)}
    if _is_upsampling(geometry):
        return {"result": _upsample_products(x, filters, geometry, precision, _multiply_patches)}
    convolve_tap = functools.partial(_convolve_patches, precision=precision, multiply=_multiply_patches)
    if count_taps(geometry) == 1:
        return {"result": convolve_tap(x, filters, geometry)}
    options = {"row_axis": -2, "feature_count": feature_count, "max_tap_count": 1}
    return {"result": sum_over_tap_groups(convolve_tap, x, filters, geometry, **options)}


JAX_IMPLEMENTATIONS = (
    define_jax_implementation(
        "patches",
        _compute_by_patches,
        platforms=("cpu",),
        get_unsupported_reason=_get_patches_unsupported_reason,
        get_unprofitable_reason=_get_patches_unprofitable_reason,
    ),
    define_jax_implementation(
        "xla_short_sums",
        functools.partial(_compute_with_xla, filter_layout=_CPU_FILTER_LAYOUT),
        platforms=("cpu",),
        get_unsupported_reason=_get_short_sums_unsupported_reason,
        get_unprofitable_reason=_get_xla_unprofitable_reason,
    ),
    define_jax_implementation(
        "tap_groups", _compute_by_tap_groups, platforms=("cpu",), get_unsupported_reason=get_empty_operand_reason
    ),
    define_half_precision(functools.partial(_compute_with_xla, filter_layout="OIHW"), _get_xla_unsupported_reason),
    define_jax_implementation(
        "xla_convolution",
        functools.partial(_compute_with_xla, filter_layout="OIHW"),
        platforms=ACCELERATOR_PLATFORMS,
        get_unsupported_reason=_get_xla_unsupported_reason,
        get_unprofitable_reason=_get_xla_unprofitable_reason,
    ),
    define_reference(_compute_by_taps),
)
