"""`uniform` and `normal`, which give the values of their JAX counterparts."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from jaxops._core.arguments import canonicalize_dtype, check_choice
from jaxops._core.promotion import use_standard_promotion
from jaxops._ops.random.arguments import canonicalize_shape, check_key
from jaxops._ops.random.prng_keys import convert_to_fused_key, has_threefry_counters
from jaxops._ops.random.sampler_arguments import call_sampler, convert_float_dtype, convert_parameter, resolve_shape
from jaxops._primitives.random.direct_samplers import sample_normal, sample_uniform

_KERNEL_DTYPES = (np.dtype(np.float32), np.dtype(np.float64))


def uniform(
    key: ArrayLike,
    shape: Sequence[int] = (),
    dtype: DTypeLike | None = None,
    minval: ArrayLike = 0.0,
    maxval: ArrayLike = 1.0,
    *,
    out_sharding: Any = None,
) -> jax.Array:
    """The values of `jax.random.uniform`, in [minval, maxval). With a Threefry key they are faster, at any length.

    Args:
        key: a typed or raw key of any generator.
        shape: the shape of the result.
        dtype: a real floating type, by default the default one.
        minval: the inclusive lower bound, which broadcasts to `shape`. It is the result if it exceeds `maxval`.
        maxval: the exclusive upper bound, likewise.
        out_sharding: the sharding of the result, on a mesh with explicit axes.

    Example:
        >>> import jax, jaxops.random
        >>> key = jax.random.key(0)
        >>> bool((jaxops.random.uniform(key, (1001,)) == jax.random.uniform(key, (1001,))).all())
        True
    """
    check_key("uniform", key)
    dtype = convert_float_dtype("uniform", dtype)
    low, high = convert_parameter("uniform", "minval", minval), convert_parameter("uniform", "maxval", maxval)
    shape = resolve_shape("uniform", canonicalize_shape("uniform", shape), minval=low.shape, maxval=high.shape)
    if dtype in _KERNEL_DTYPES and has_threefry_counters(key):
        return call_sampler(key, low, high, body=_sample_uniform, shape=shape, dtype=dtype, out_sharding=out_sharding)
    with use_standard_promotion():
        return jax.random.uniform(convert_to_fused_key(key), shape, dtype, low, high, out_sharding=out_sharding)


def normal(
    key: ArrayLike,
    shape: Sequence[int] = (),
    dtype: DTypeLike | None = None,
    *,
    mode: str | None = None,
    out_sharding: Any = None,
) -> jax.Array:
    """The values of `jax.random.normal`, to rounding. With a Threefry key they are faster, at any length.

    Args:
        key: a typed or raw key of any generator.
        shape: the shape of the result.
        dtype: a real or complex floating type, by default the default float.
        mode: "low", "high" or "highest": how many random bits determine the tails. By default the option
            `jax_random_normal_mode`.
        out_sharding: the sharding of the result, on a mesh with explicit axes.

    Example:
        >>> import jax, jaxops.random
        >>> key = jax.random.key(0)
        >>> bool(abs(jaxops.random.normal(key, (1001,)) - jax.random.normal(key, (1001,))).max() < 1e-5)
        True
    """
    check_key("normal", key)
    mode = jax.config.jax_random_normal_mode if mode is None else mode
    check_choice("normal", "mode", mode, ("low", "high", "highest"))
    dtype, shape = canonicalize_dtype(float if dtype is None else dtype), canonicalize_shape("normal", shape)
    if dtype in _KERNEL_DTYPES and mode == "low" and has_threefry_counters(key):
        return call_sampler(key, body=sample_normal, shape=shape, dtype=dtype, out_sharding=out_sharding)
    with use_standard_promotion():
        return jax.random.normal(convert_to_fused_key(key), shape, dtype, mode=mode, out_sharding=out_sharding)


def _sample_uniform(key: jax.Array, low: jax.Array, high: jax.Array, shape: Any, dtype: np.dtype) -> jax.Array:
    return sample_uniform(key, low.astype(dtype), high.astype(dtype), shape)
