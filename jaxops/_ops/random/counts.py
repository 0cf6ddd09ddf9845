"""Exact Poisson, binomial, multinomial and Bernoulli variates."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from jaxops._core.arguments import check_choice, is_x64_enabled
from jaxops._ops.random.arguments import check_key
from jaxops._ops.random.sampler_arguments import (
    NON_NEGATIVE,
    PROBABILITY,
    Domain,
    call_sampler,
    check_domain,
    check_method,
    check_positive_rows,
    convert_count_dtype,
    convert_float_dtype,
    convert_parameter,
    get_working_dtype,
    resolve_shape,
)
from jaxops._primitives.random.counts import get_max_count, get_max_rate, sample_binomial, sample_poisson
from jaxops._primitives.random.direct_samplers import sample_bernoulli
from jaxops._primitives.random.multinomial import sample_multinomial


def poisson(
    key: ArrayLike,
    lam: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    method: str = "exact",
    out_sharding: Any = None,
) -> jax.Array:
    """Poisson variates, exact at every rate that `dtype` holds. They are not those of `jax.random.poisson`.

    Each element depends on the key, its flat index and its own rate alone. A count beyond an integer `dtype` saturates.

    Args:
        key: a typed or raw key of any generator.
        lam: the rate, from 0 to the maximum of `dtype`. Other values raise `ValueError` if they are concrete. If they
            are traced they give -1, which is the maximum of an unsigned `dtype`, or NaN.
        shape: the shape of the result, to which `lam` must broadcast. By default that of `lam`.
        dtype: an integer or real floating type. By default int32, or int64 with x64 on.
        method: "exact" or "approximate", as in JAX. Both select the exact method.
        out_sharding: the sharding of the result, on a mesh with explicit axes.

    Example:
        >>> import jax, jaxops.random
        >>> counts = jaxops.random.poisson(jax.random.key(0), 1e8, (10_000,))
        >>> round(float((counts % 2).mean()), 1)
        0.5
    """
    check_key("poisson", key)
    check_method("poisson", method)
    dtype, rate = convert_count_dtype("poisson", dtype, int), convert_parameter("poisson", "lam", lam)
    working_dtype = get_working_dtype(dtype, rate.dtype)
    _check_count("poisson", "lam", rate, get_max_rate(dtype, working_dtype), dtype, working_dtype)
    shape = resolve_shape("poisson", shape, lam=rate.shape)
    return call_sampler(key, rate, body=_sample_poisson, shape=shape, dtype=dtype, out_sharding=out_sharding)


def binomial(
    key: ArrayLike, n: ArrayLike, p: ArrayLike, shape: Sequence[int] | None = None, dtype: DTypeLike | None = None
) -> jax.Array:
    """Binomial variates, exact for every `n` and then rounded to `dtype`. They are not those of `jax.random.binomial`.

    Each element depends on the key, its flat index and its own parameters alone. Invalid parameters raise `ValueError`
    if they are concrete, and give NaN if they are traced.

    Args:
        key: a typed or raw key of any generator.
        n: the number of trials, finite and at least 0. As in JAX, a fraction is dropped.
        p: the probability of a success, in [0, 1].
        shape: the shape of the result, to which `n` and `p` must broadcast. By default their common shape.
        dtype: a real floating type, by default the default one.

    Example:
        >>> import jax, jaxops.random
        >>> jaxops.random.binomial(jax.random.key(0), 10**9, [0.0, 1.0]).tolist()
        [0.0, 1000000000.0]
    """
    check_key("binomial", key)
    dtype = convert_float_dtype("binomial", dtype)
    trials, probability = convert_parameter("binomial", "n", n), convert_parameter("binomial", "p", p)
    working_dtype = get_working_dtype(dtype, trials.dtype, probability.dtype)
    check_domain("binomial", "n", trials, NON_NEGATIVE, working_dtype)
    check_domain("binomial", "p", probability, PROBABILITY, working_dtype)
    shape = resolve_shape("binomial", shape, n=trials.shape, p=probability.shape)
    return call_sampler(key, trials, probability, body=_sample_binomial, shape=shape, dtype=dtype)


def multinomial(
    key: ArrayLike,
    n: ArrayLike,
    p: ArrayLike,
    *,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    unroll: int | bool = 1,
) -> jax.Array:
    """Multinomial counts (*shape, k). They are not those of `jax.random.multinomial`.

    Each row depends on the key, its flat index and its own parameters alone. It sums to `n` exactly in an integer
    `dtype`, and in a float as long as that represents every integer up to `n`. Invalid parameters raise `ValueError`
    if they are concrete, and give a row of NaN, or of -1, if they are traced.

    Args:
        key: a typed or raw key of any generator.
        n: the number of trials, from 0 to the maximum of `dtype`. A fraction is dropped.
        p: weights (..., k), finite and at least 0, with a positive sum. As in JAX, they are divided by that sum.
        shape: the batch shape of the result, to which `n.shape` and `p.shape[:-1]` must broadcast. By default their
            common shape.
        dtype: a real floating or integer type, by default the default float.
        unroll: as in `jax.lax.scan`, for the loops over the categories.

    Example:
        >>> import jax, jaxops.random
        >>> counts = jaxops.random.multinomial(jax.random.key(0), 2_000_000_001, [0.5, 0.3, 0.2], dtype="int32")
        >>> int(counts.sum())
        2000000001
    """
    check_key("multinomial", key)
    dtype = convert_count_dtype("multinomial", dtype, float)
    trials, weights = convert_parameter("multinomial", "n", n), convert_parameter("multinomial", "p", p)
    if not weights.ndim or weights.shape[-1] == 0:
        raise ValueError(
            f"multinomial: `p` must end in an axis of categories, got shape {weights.shape}. Pass a vector."
        )
    if jax.export.is_symbolic_dim(weights.shape[-1]):
        raise ValueError(
            f"multinomial: the stream depends on the number of categories, but `p` has shape {weights.shape}. "
            "Export with a constant last axis."
        )
    working_dtype = get_working_dtype(dtype, trials.dtype, weights.dtype)
    trials_dtype = trials.dtype if trials.dtype.kind in "iu" else working_dtype
    _check_count("multinomial", "n", trials, get_max_count(dtype, trials_dtype), dtype, trials_dtype)
    check_domain("multinomial", "p", weights, NON_NEGATIVE, working_dtype)
    check_positive_rows("multinomial", "p", weights)
    shape = resolve_shape("multinomial", shape, **{"n": trials.shape, "p[..., 0]": weights.shape[:-1]})
    return call_sampler(key, trials, weights, body=_sample_multinomial, shape=shape, dtype=dtype, options=(unroll,))


def bernoulli(
    key: ArrayLike,
    p: ArrayLike = 0.5,
    shape: Sequence[int] | None = None,
    mode: str = "low",
    *,
    out_sharding: Any = None,
) -> jax.Array:
    """Booleans that are true with probability `p`, to within 2**-64. They are not those of `jax.random.bernoulli`.

    Each element depends on the key, its flat index and its own `p` alone.

    Args:
        key: a typed or raw key of any generator.
        p: floats in [0, 1]. Other values raise `ValueError` if they are concrete. If they are traced, those above 1
            give true and the others false, as in JAX.
        shape: the shape of the result, to which `p` must broadcast. By default that of `p`.
        mode: "low" or "high", as in JAX. Both use 64 random bits.
        out_sharding: the sharding of the result, on a mesh with explicit axes.

    Example:
        >>> import jax, jaxops.random
        >>> round(float(jaxops.random.bernoulli(jax.random.key(0), 0.3, (10_000,)).mean()), 1)
        0.3
    """
    check_key("bernoulli", key)
    check_choice("bernoulli", "mode", mode, ("low", "high"))
    probability = convert_parameter("bernoulli", "p", p)
    if not jnp.issubdtype(probability.dtype, jnp.floating):
        raise TypeError(f"bernoulli: `p` must have a floating dtype, got {probability.dtype}. Use astype(float).")
    check_domain("bernoulli", "p", probability, PROBABILITY, get_working_dtype(probability.dtype))
    shape = resolve_shape("bernoulli", shape, p=probability.shape)
    return call_sampler(
        key, probability, body=_sample_bernoulli, shape=shape, dtype=np.dtype(bool), out_sharding=out_sharding
    )


def _check_count(op: str, name: str, x: Any, max_count: Any, dtype: np.dtype, working_dtype: np.dtype) -> None:
    """Raise if a concrete `x`, rounded to `working_dtype`, is negative or exceeds `max_count`."""
    description = f"at least 0, and at most {max_count} for the `dtype` {dtype}"
    x64_hint = "" if is_x64_enabled() else " (64-bit types need jax_enable_x64)"
    remedy = f"{NON_NEGATIVE.remedy}, or pass a wider `dtype`{x64_hint}"
    check_domain(op, name, x, Domain(lambda value: 0 <= value <= max_count, description, remedy), working_dtype)


def _narrow_counts(counts: jax.Array, dtype: np.dtype, is_valid: jax.Array) -> jax.Array:
    if jnp.issubdtype(dtype, jnp.floating):
        return jnp.where(is_valid, counts, np.nan).astype(dtype)
    max_count = min(jnp.iinfo(dtype).max, np.iinfo(counts.dtype).max)
    narrowed = jnp.minimum(counts, counts.dtype.type(max_count)).astype(dtype)
    return jnp.where(is_valid, narrowed, np.array(-1).astype(dtype))


def _sample_poisson(key: jax.Array, rate: jax.Array, shape: tuple[int, ...], dtype: np.dtype) -> jax.Array:
    rate = rate.astype(get_working_dtype(dtype, rate.dtype))
    if dtype.itemsize == rate.dtype.itemsize:
        return sample_poisson(key, rate, shape, dtype)
    counts = sample_poisson(key, rate, shape, _get_count_dtype(dtype, rate.dtype))
    return _narrow_counts(counts, dtype, (rate >= 0) & (rate <= get_max_rate(dtype, rate.dtype)))


def _get_count_dtype(dtype: np.dtype, working_dtype: np.dtype) -> np.dtype:
    """The float or signed integer type of the working width in which counts of `dtype` are computed."""
    return working_dtype if jnp.issubdtype(dtype, jnp.floating) else np.dtype(f"i{working_dtype.itemsize}")


def _sample_binomial(key: jax.Array, n: jax.Array, p: jax.Array, shape: tuple[int, ...], dtype: np.dtype) -> jax.Array:
    working_dtype = get_working_dtype(dtype, n.dtype, p.dtype)
    return sample_binomial(key, n.astype(working_dtype), p.astype(working_dtype), shape).astype(dtype)


def _sample_multinomial(
    key: jax.Array, n: jax.Array, p: jax.Array, shape: tuple[int, ...], dtype: np.dtype, unroll: int | bool
) -> jax.Array:
    p = jax.lax.stop_gradient(p.astype(get_working_dtype(dtype, n.dtype, p.dtype)))
    n = jax.lax.stop_gradient(n if n.dtype.kind in "iu" else jnp.floor(n.astype(p.dtype)))
    count_dtype = _get_count_dtype(dtype, p.dtype)
    max_count = np.array(min(get_max_count(dtype, n.dtype), get_max_count(count_dtype, n.dtype)), n.dtype)
    total = p.sum(-1)
    is_valid = (n >= 0) & (n <= max_count) & (p >= 0).all(-1) & (total > 0) & (total < np.inf)
    counts = sample_multinomial(key, n.astype(count_dtype), p, shape, unroll)
    return _narrow_counts(counts, dtype, is_valid[..., None])


def _sample_bernoulli(key: jax.Array, p: jax.Array, shape: tuple[int, ...], dtype: np.dtype) -> jax.Array:
    return sample_bernoulli(key, p.astype(get_working_dtype(p.dtype)), shape)
