"""The samplers of `jax.random` that call JAX's own gamma sampler, adapted to the keys of `jaxops.random.key`."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from jaxops._ops.random.arguments import to_key_words
from jaxops._ops.random.prng_keys import FUSED_KEY_DTYPE


@jax.jit
def _convert_to_stock_key(key: jax.Array) -> jax.Array:
    return jax.random.wrap_key_data(to_key_words(key), impl="threefry2x32")


def _adapt_gamma_sampler(sampler: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    """JAX vectorises exact gamma sampling only for its own key. For any other it loops over the elements."""

    @functools.wraps(sampler)
    def call_sampler(key: Any, *args: Any, **kwargs: Any) -> jax.Array:
        is_fused_key = isinstance(key, jax.Array) and key.dtype == FUSED_KEY_DTYPE and key.ndim == 0
        if is_fused_key:
            key = _convert_to_stock_key(key)
        return sampler(key, *args, **kwargs)

    call_sampler.__module__ = "jaxops.random"  # where `pickle` finds it
    return call_sampler


ball = _adapt_gamma_sampler(jax.random.ball)
f = _adapt_gamma_sampler(jax.random.f)
generalized_normal = _adapt_gamma_sampler(jax.random.generalized_normal)
