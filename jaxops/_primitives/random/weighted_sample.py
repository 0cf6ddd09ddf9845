"""Weighted samples: by the inverse CDF with replacement, and by Gumbel top-k without."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxops._core.arguments import get_accumulator_dtype, to_inexact_dtype
from jaxops._core.implementation import LoweringContext, Outputs, define_jax_implementation, define_reference
from jaxops._core.key_encoding import get_key_encoding, view_as_bits
from jaxops._core.primitive import OutputTypes, Primitive, map_over_batch
from jaxops._core.sharding import get_explicit_sharding
from jaxops._primitives import cpu_vectorization
from jaxops._primitives.random import padding
from jaxops._primitives.random.gumbel_top_k import select_top_k, subtract_max
from jaxops._primitives.random.inverse_cdf import get_exponent, invert_cdf, make_power_of_two
from jaxops._primitives.random.threefry import generate_words


def sample_indices(key: jax.Array, x: jax.Array, shape: tuple[int, ...], replace: bool, is_logits: bool) -> jax.Array:
    """Indices of `shape` for weights (n,), or for logits (..., n). An impossible sample is n."""
    x = lax.stop_gradient(x.astype(get_accumulator_dtype(to_inexact_dtype(x.dtype))))
    if x.ndim > 1 and not (replace and all(length == 1 for length in x.shape[:-1])):
        # Counters are flat indices in `shape`, so these batch axes cannot be those of a primitive.
        return _sample_distributions(key, x, shape=shape, replace=replace, is_logits=is_logits)
    params: dict[str, Any] = {"count": math.prod(shape), "replace": replace, "is_logits": is_logits}
    return weighted_sample_p(key, x[(0,) * (x.ndim - 1)], output_names=["indices"], **params)[0].reshape(shape)


def _sample_distributions(
    key: jax.Array, x: jax.Array, *, shape: tuple[int, ...], replace: bool, is_logits: bool
) -> jax.Array:
    if replace:
        return _sample_with_replacement(key, jnp.exp(subtract_max(x)) if is_logits else _normalize_weights(x), shape)
    return _sample_without_replacement(key, x if is_logits else _compute_log_weights(x), shape)


def _decode_denormals(weights: jax.Array) -> tuple[jax.Array, jax.Array, int]:
    """Values, a mask and an exponent: a weight is its value, times 2**exponent where the mask is set.

    XLA reads a denormal as 0, so its value comes from its bits. The value of a negative weight is NaN.
    """
    info, encoding, bits = jnp.finfo(weights.dtype), get_key_encoding(weights.dtype), view_as_bits(weights)
    magnitude = bits & encoding.magnitude
    is_denormal = magnitude < (1 << info.nmant)
    values = jnp.where(is_denormal, magnitude.astype(f"i{bits.dtype.itemsize}").astype(weights.dtype), weights)
    return jnp.where(bits > encoding.bias, np.nan, values), is_denormal, info.minexp - info.nmant


def _normalize_weights(weights: jax.Array) -> jax.Array:
    """Weights times a power of two, so that their sum neither overflows nor underflows."""
    values, is_denormal, denormal_exponent = _decode_denormals(weights)
    max_weight, dtype = jnp.abs(weights.max()), weights.dtype
    exponent = 1 - jnp.maximum(get_exponent(max_weight), jnp.finfo(dtype).minexp)
    denormal_scale, scale = make_power_of_two(exponent + denormal_exponent, dtype), make_power_of_two(exponent, dtype)
    # An infinite largest weight makes both scales 0, so only the infinite weights remain.
    return jnp.where(values == np.inf, 1, values * jnp.where(is_denormal, denormal_scale, scale))


def _compute_log_weights(weights: jax.Array) -> jax.Array:
    values, is_denormal, denormal_exponent = _decode_denormals(weights)
    return jnp.log(values) + jnp.where(is_denormal, denormal_exponent * math.log(2), 0)


def _sample_with_replacement(key: jax.Array, weights: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    is_batched, weights = weights.ndim > 1, jnp.expand_dims(weights, range(len(shape) + 1 - weights.ndim))
    sharding = get_explicit_sharding(jnp.broadcast_to(weights.sum(-1), shape)) if is_batched else None
    return invert_cdf(weights, generate_words(key, shape, out_sharding=sharding))


def _sample_without_replacement(key: jax.Array, logits: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    dtype, sample_ndim = logits.dtype, len(shape) + 1 - logits.ndim
    logits = jnp.broadcast_to(logits, (*shape[sample_ndim:], logits.shape[-1]))
    high, low = (x.astype(dtype) for x in generate_words(key, logits.shape, out_sharding=get_explicit_sharding(logits)))
    # The selected entries have the smallest uniform values, where floats are most precise.
    uniform = jnp.minimum((high + (low + 0.5) * 2.0**-32) * 2.0**-32, 1 - jnp.finfo(dtype).epsneg)
    indices = select_top_k(logits, -jnp.log(-jnp.log1p(-uniform)), math.prod(shape[:sample_ndim]))
    return jnp.moveaxis(indices, -1, 0).reshape(shape)


def _compute_reference(context: LoweringContext, key: jax.Array, x: jax.Array, *, count: int, **params: Any) -> Outputs:
    return {
        "indices": map_over_batch(context, functools.partial(_sample_distributions, shape=(count,), **params), key, x)
    }


def _compute_padded(
    context: LoweringContext, key: jax.Array, x: jax.Array, *, count: int, replace: bool, is_logits: bool
) -> Outputs:
    # The padding has probability 0, and a longer vector of samples starts with the same samples.
    shape = (count + (cpu_vectorization.get_padding_length((count,)) if replace else 0),)

    def sample_vector(key: jax.Array, x: jax.Array) -> jax.Array:
        padded = cpu_vectorization.pad_to_multiple(x, -np.inf if is_logits else 0)
        indices = _sample_distributions(key, padded, shape=shape, replace=replace, is_logits=is_logits)
        return jnp.minimum(indices[:count], len(x))

    return {"indices": map_over_batch(context, sample_vector, key, x)}


def _get_padded_unprofitable_reason(
    context: LoweringContext, key: Any, x: Any, *, count: int, replace: bool, is_logits: bool
) -> str | None:
    return padding.get_unprofitable_reason(x.shape[-1:], (count,) if replace else ())


def _get_output_types(key: Any, x: Any, *, count: int, replace: bool, is_logits: bool) -> OutputTypes:
    return {"indices": ((count,), np.int32)}


weighted_sample_p = Primitive(
    "weighted_sample",
    1,
    _get_output_types,
    [
        define_jax_implementation(
            "padded",
            _compute_padded,
            platforms=("cpu",),
            get_unsupported_reason=lambda context, *operands, **_: cpu_vectorization.get_unsupported_reason(context),
            get_unprofitable_reason=_get_padded_unprofitable_reason,
        ),
        define_reference(_compute_reference),
    ],
)
