"""A faster key for `jax.random`."""

import math
from typing import Any

import jax
from jax.extend.random import threefry_prng_impl
from jax.typing import ArrayLike

from jaxops._primitives.random.random_bits import compute_bits, random_bits_p

_compute_sharded_bits = jax.jit(compute_bits, static_argnums=(1, 2, 3))


def _generate_bits(words: jax.Array, bit_width: int, shape: tuple[int, ...], *, out_sharding: Any = None) -> jax.Array:
    if not jax.config.values["jax_threefry_partitionable"] or not isinstance(math.prod(shape), int):
        return threefry_prng_impl.random_bits(words, bit_width, shape, out_sharding=out_sharding)
    if out_sharding is not None and any(out_sharding.spec):  # a primitive replicates its core axes
        return _compute_sharded_bits(words, bit_width, shape, out_sharding)
    return random_bits_p(words, output_names=["bits"], bit_width=bit_width, shape=shape)[0]


# A pickled key refers to this function as `jaxops.random._generate_bits`, so that name must stay.
_generate_bits.__module__ = "jaxops.random"

# A copy of the stock generator keeps what `define_prng_impl` cannot declare, such as `out_sharding`.
_UNROLLED_THREEFRY = threefry_prng_impl._replace(random_bits=_generate_bits, name="jaxops_threefry2x32", tag="jaxops")
FUSED_KEY_DTYPE = jax.random.key_dtype(_UNROLLED_THREEFRY)


def has_threefry_counters(key: Any) -> bool:
    """Whether `jax.random` generates an element's bits for `key` by Threefry-2x32 of the element's flat index."""
    is_threefry = key.dtype == FUSED_KEY_DTYPE or jax.random.key_impl(key) == "threefry2x32"
    return is_threefry and jax.threefry_partitionable.value


def convert_to_fused_key(key: Any) -> Any:
    """A key with the same stream in `jax.random`: the fused one, where there is one."""
    if key.dtype == FUSED_KEY_DTYPE or not has_threefry_counters(key):
        return key
    return jax.random.wrap_key_data(jax.random.key_data(key), impl=_UNROLLED_THREEFRY)


def key(seed: int | ArrayLike, *, impl: Any = None, dtype: Any = None) -> jax.Array:
    """A typed key with which `jax.random` gives the same values as with `jax.random.key(seed)`, faster on CPU.

    It is the same generator, Threefry-2x32, compiled as one fused loop. Every function of `jaxops.random` accepts
    it. `jax.random.poisson` requires the stock key type: `jax.random.wrap_key_data(jax.random.key_data(key))`.

    Args:
        seed: an integer, which may be traced. As in JAX, only its low 32 bits are used while x64 is off.
        impl: the generator, as in `jax.random.key`. With this or `dtype`, the result is that function's.
        dtype: the key's dtype, as in `jax.random.key`.

    Returns:
        A scalar key. Splitting and folding it give keys of the same type.

    Example:
        >>> import jax, jaxops.random
        >>> fused, stock = jaxops.random.key(7), jax.random.key(7)
        >>> bool((jax.random.uniform(fused, (100,)) == jax.random.uniform(stock, (100,))).all())
        True
    """
    return jax.random.key(seed, impl=_UNROLLED_THREEFRY if impl is None and dtype is None else impl, dtype=dtype)
