"""The JAX implementations of the filter gradient of the dense convolution."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxops._core.implementation import (
    LoweringContext,
    Outputs,
    define_jax_implementation,
    define_reference,
    define_sharded_implementation,
)
from jaxops._primitives.convolution.dense_forward import Precision
from jaxops._primitives.convolution.geometry import Geometry, count_output_pixels, get_tap_counts, is_static
from jaxops._primitives.convolution.windows import MAX_UNROLLED_TAP_COUNT, make_window_reader
from jaxops._primitives.convolution.xla_convolution import (
    ACCELERATOR_PLATFORMS,
    MAX_CPU_SEQUENTIAL_TERM_COUNT,
    call_xla_convolution,
    define_half_precision,
    get_xla_unsupported_reason,
)
from jaxops._primitives.summation import choose_dot_length, split_axis


def _compute_with_xla(
    context: LoweringContext, x: jax.Array, cotangent: jax.Array, *, geometry: Geometry, precision: Precision, **_: Any
) -> Outputs:
    swapped, layouts = tuple(axis.swap_taps_and_outputs() for axis in geometry), ("CHWN", "IHWO", "CNHW")
    convolve = functools.partial(call_xla_convolution, geometry=swapped, dimension_numbers=layouts, precision=precision)
    return {"result": jnp.vectorize(convolve, signature="(n,h,w,c),(n,k,l,o)->(o,c,i,j)")(x, cotangent)}


def _get_xla_unsupported_reason(context: LoweringContext, x: Any, cotangent: Any, **_: Any) -> str | None:
    return get_xla_unsupported_reason(context, context.batch_shape, x, cotangent)


def _get_short_sums_unsupported_reason(context: LoweringContext, x: Any, cotangent: Any, **_: Any) -> str | None:
    term_count = math.prod(cotangent.shape[-4:-1])
    if not is_static(term_count) or term_count > MAX_CPU_SEQUENTIAL_TERM_COUNT:
        return f"its sums of more than {MAX_CPU_SEQUENTIAL_TERM_COUNT} terms are inaccurate"
    return _get_xla_unsupported_reason(context, x, cotangent)


def _compute_by_taps(
    context: LoweringContext,
    x: jax.Array,
    cotangent: jax.Array,
    *,
    geometry: Geometry,
    precision: Precision,
    shard_count: int = 1,
    **other_params: Any,
) -> Outputs:
    """For each tap, a matrix product of its window and the cotangent, in groups of pixels that `jnp.sum` adds.

    The images are split into `shard_count` equal ranges, and no group crosses a boundary between them.
    """
    (image_count, _, _, channel_count), feature_count = x.shape[-4:], cotangent.shape[-1]
    height, width = get_tap_counts(geometry)
    if 0 in (*x.shape, *cotangent.shape):
        return {"result": jnp.zeros((*context.batch_shape, feature_count, channel_count, height, width), x.dtype)}
    # With few channels, the taps of a row share one pass over the cotangent.
    stacked_count = width if width * channel_count <= feature_count and width <= MAX_UNROLLED_TAP_COUNT else 1
    pixel_count = image_count // shard_count * count_output_pixels(geometry)
    dot_length = choose_dot_length(pixel_count, stacked_count * channel_count, feature_count)
    read_window = make_window_reader(x, geometry, feature_count)

    def group_pixels(images: jax.Array) -> jax.Array:
        shards = images.reshape(*images.shape[:-4], shard_count, pixel_count, images.shape[-1])
        return split_axis(shards, -2, dot_length)

    def multiply_taps(first_tap: jax.Array) -> jax.Array:
        row, column = lax.div(first_tap, np.int32(width)), lax.rem(first_tap, np.int32(width))
        windows = jnp.concatenate([read_window((row, column + offset)) for offset in range(stacked_count)], -1)
        products = jnp.einsum("...sgpc,...sgpo->...sgco", group_pixels(windows), cotangent_groups, precision=precision)
        return products.sum((-4, -3))

    cotangent_groups = group_pixels(cotangent)
    sums = lax.map(multiply_taps, jnp.arange(height * width // stacked_count, dtype=np.int32) * stacked_count)
    sums = jnp.moveaxis(sums, 0, -3).reshape(*context.batch_shape, height, width, channel_count, feature_count)
    return {"result": jnp.moveaxis(sums, (-1, -2), (-4, -3))}


def _compute_by_shards(context: LoweringContext, x: jax.Array, cotangent: jax.Array, **params: Any) -> Outputs:
    return _compute_by_taps(context, x, cotangent, shard_count=context.shard_count, **params)


def _get_sharded_unsupported_reason(context: LoweringContext, x: Any, cotangent: Any, **_: Any) -> str | None:
    shard_count = context.shard_count
    return f"the image count is not a multiple of {shard_count}" if x.shape[-4] % shard_count != 0 else None


JAX_IMPLEMENTATIONS = (
    define_jax_implementation(
        "xla_short_sums",
        _compute_with_xla,
        platforms=("cpu",),
        get_unsupported_reason=_get_short_sums_unsupported_reason,
    ),
    define_half_precision(_compute_with_xla, _get_xla_unsupported_reason),
    define_jax_implementation(
        "xla_convolution",
        _compute_with_xla,
        platforms=ACCELERATOR_PLATFORMS,
        get_unsupported_reason=_get_xla_unsupported_reason,
    ),
    define_sharded_implementation(_compute_by_shards, _get_sharded_unsupported_reason),
    define_reference(_compute_by_taps),
)
