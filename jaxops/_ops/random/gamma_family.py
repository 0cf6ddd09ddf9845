"""The gamma distribution and those built on it. All are exact, and have reparameterised derivatives."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from jaxops._core.concrete import copy_to_host, find_concrete_extremes
from jaxops._ops.random.arguments import check_key
from jaxops._ops.random.sampler_arguments import (
    NON_NEGATIVE,
    POSITIVE,
    Domain,
    call_sampler,
    check_domain,
    check_method,
    check_positive_rows,
    convert_float_dtype,
    convert_parameter,
    get_working_dtype,
    resolve_shape,
)
from jaxops._primitives.random.dirichlet import sample_dirichlet
from jaxops._primitives.random.gamma import sample_beta, sample_gamma, sample_t


def gamma(
    key: ArrayLike,
    a: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    method: str = "exact",
    out_sharding: Any = None,
) -> jax.Array:
    """Gamma variates with a scale of 1. They are not those of `jax.random.gamma`.

    Each element depends on the key, its flat index and its own `a` alone. A variate below the smallest normal float
    is 0; `loggamma` represents those. Derivatives by `a`, of any order, keep the variate's quantile constant.

    Args:
        key: a typed or raw key of any generator.
        a: the shape parameter, finite and at least 0. Other values raise `ValueError` if they are concrete, and give
            NaN if they are traced.
        shape: the shape of the result, to which `a` must broadcast. By default that of `a`.
        dtype: a real floating type, by default the default one. Half precision is computed in float32.
        method: "exact" or "approximate", as in JAX. Both select the exact method.
        out_sharding: the sharding of the result, on a mesh with explicit axes.

    Example:
        >>> import jax, jaxops.random
        >>> round(float(jaxops.random.gamma(jax.random.key(0), 2.5, (10_000,)).mean()), 1)
        2.5
    """
    check_method("gamma", method)
    return _sample_scalar_distribution("gamma", _sample_gamma, key, "a", a, NON_NEGATIVE, shape, dtype, out_sharding)


def loggamma(
    key: ArrayLike,
    a: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    method: str = "exact",
    out_sharding: Any = None,
) -> jax.Array:
    """The logarithms of the variates that `gamma` gives for the same arguments, also where those underflow.

    Example:
        >>> import jax, jaxops.random
        >>> bool(-1e32 < jaxops.random.loggamma(jax.random.key(0), 1e-30) < -1e27)
        True
    """
    check_method("loggamma", method)
    return _sample_scalar_distribution(
        "loggamma", _sample_loggamma, key, "a", a, NON_NEGATIVE, shape, dtype, out_sharding
    )


def chisquare(
    key: ArrayLike,
    df: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    method: str = "exact",
    out_sharding: Any = None,
) -> jax.Array:
    """Chi-square variates with `df` degrees of freedom: `2 * gamma(key, df / 2)`, with the same rules.

    Example:
        >>> import jax, jaxops.random
        >>> round(float(jaxops.random.chisquare(jax.random.key(0), 3, (10_000,)).mean()))
        3
    """
    check_method("chisquare", method)
    return _sample_scalar_distribution(
        "chisquare", _sample_chisquare, key, "df", df, NON_NEGATIVE, shape, dtype, out_sharding
    )


def t(
    key: ArrayLike,
    df: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> jax.Array:
    """Variates of Student's t with `df` degrees of freedom, which must be finite and positive.

    The other rules are those of `gamma`. A variate beyond the range of `dtype`, as a small `df` gives, is infinite.

    Example:
        >>> import jax, jaxops.random
        >>> round(float(jaxops.random.t(jax.random.key(0), 6, (100_000,)).var()), 1)
        1.5
    """
    return _sample_scalar_distribution("t", _sample_t, key, "df", df, POSITIVE, shape, dtype, out_sharding)


def beta(
    key: ArrayLike,
    a: ArrayLike,
    b: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    method: str = "exact",
    out_sharding: Any = None,
) -> jax.Array:
    """Beta variates in [0, 1]. `a` and `b` must be finite and at least 0, and not both 0.

    The other rules are those of `gamma`.

    Example:
        >>> import jax, jaxops.random
        >>> jaxops.random.beta(jax.random.key(0), 1e-30, 1e-35, (3,)).tolist()
        [1.0, 1.0, 1.0]
    """
    check_key("beta", key)
    check_method("beta", method)
    dtype = convert_float_dtype("beta", dtype)
    a, b = (_convert_shape_parameter("beta", name, x, NON_NEGATIVE, dtype) for name, x in (("a", a), ("b", b)))
    shape = resolve_shape("beta", shape, a=np.shape(a), b=np.shape(b))
    if all(0 in find_concrete_extremes(x) for x in (a, b)) and ((copy_to_host(a) == 0) & (copy_to_host(b) == 0)).any():
        raise ValueError("beta: `a` and `b` are both 0 for an element. Make at least one of them positive.")
    return call_sampler(key, a, b, body=_sample_beta, shape=shape, dtype=dtype, out_sharding=out_sharding)


def dirichlet(
    key: ArrayLike,
    alpha: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> jax.Array:
    """Dirichlet variates (*shape, k), which are the variates of `gamma` divided by their sum along the last axis.

    Args:
        key: a typed or raw key of any generator.
        alpha: concentrations (..., k), finite and at least 0, with a positive one in each row. Another row raises
            `ValueError` if it is concrete, and gives NaN if it is traced.
        shape: the batch shape of the result, to which `alpha.shape[:-1]` must broadcast. By default that shape.
        dtype: a real floating type, by default the default one. Half precision is computed in float32.
        out_sharding: the sharding of the result, on a mesh with explicit axes.

    Example:
        >>> import jax, jaxops.random
        >>> jaxops.random.dirichlet(jax.random.key(0), [1e-30, 1e-35]).tolist()
        [1.0, 0.0]
    """
    check_key("dirichlet", key)
    dtype = convert_float_dtype("dirichlet", dtype)
    concentrations = _convert_shape_parameter("dirichlet", "alpha", alpha, NON_NEGATIVE, dtype)
    if not concentrations.ndim:
        raise ValueError("dirichlet: `alpha` must have an axis of categories, got a scalar. Pass a vector.")
    shape = resolve_shape("dirichlet", shape, **{"alpha[..., 0]": concentrations.shape[:-1]})
    check_positive_rows("dirichlet", "alpha", concentrations)
    return call_sampler(
        key, concentrations, body=_sample_dirichlet, shape=shape, dtype=dtype, out_sharding=out_sharding
    )


def _convert_shape_parameter(op: str, name: str, x: Any, domain: Domain, dtype: np.dtype) -> Any:
    array = convert_parameter(op, name, x)
    check_domain(op, name, array, domain, get_working_dtype(dtype))
    return array


def _sample_scalar_distribution(
    op: str,
    body: Callable[..., Any],
    key: Any,
    name: str,
    x: Any,
    domain: Domain,
    shape: Any,
    dtype: Any,
    sharding: Any,
) -> jax.Array:
    """A distribution with the one parameter `x`, which is called `name`."""
    check_key(op, key)
    dtype = convert_float_dtype(op, dtype)
    x = _convert_shape_parameter(op, name, x, domain, dtype)
    shape = resolve_shape(op, shape, **{name: x.shape})
    return call_sampler(key, x, body=body, shape=shape, dtype=dtype, out_sharding=sharding)


def _to_working_dtype(x: jax.Array, dtype: np.dtype) -> jax.Array:
    return jnp.asarray(x, get_working_dtype(dtype))


def _sample_gamma(key: jax.Array, a: jax.Array, shape: tuple[int, ...], dtype: np.dtype) -> jax.Array:
    return sample_gamma(key, _to_working_dtype(a, dtype), shape).astype(dtype)


def _sample_loggamma(key: jax.Array, a: jax.Array, shape: tuple[int, ...], dtype: np.dtype) -> jax.Array:
    return sample_gamma(key, _to_working_dtype(a, dtype), shape, "loggamma").astype(dtype)


def _sample_chisquare(key: jax.Array, df: jax.Array, shape: tuple[int, ...], dtype: np.dtype) -> jax.Array:
    return sample_gamma(key, _to_working_dtype(df, dtype), shape, "chisquare").astype(dtype)


def _sample_t(key: jax.Array, df: jax.Array, shape: tuple[int, ...], dtype: np.dtype) -> jax.Array:
    return sample_t(key, _to_working_dtype(df, dtype), shape).astype(dtype)


def _sample_beta(key: jax.Array, a: jax.Array, b: jax.Array, shape: tuple[int, ...], dtype: np.dtype) -> jax.Array:
    return sample_beta(key, _to_working_dtype(a, dtype), _to_working_dtype(b, dtype), shape).astype(dtype)


def _sample_dirichlet(key: jax.Array, alpha: jax.Array, shape: tuple[int, ...], dtype: np.dtype) -> jax.Array:
    return sample_dirichlet(key, _to_working_dtype(alpha, dtype), shape).astype(dtype)
