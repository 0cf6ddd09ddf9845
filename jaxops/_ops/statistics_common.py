"""Helpers that the quantile and histogram ops share."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxops._core.arguments import to_inexact_dtype
from jaxops._core.key_encoding import is_float


def get_value_dtype(a: jax.Array, weights: jax.Array | None) -> np.dtype:
    """The float dtype to which JAX promotes `a` and `weights`, unless float weights would narrow integer values."""
    dtype = to_inexact_dtype(a.dtype if weights is None else jnp.result_type(a, weights.real))
    if is_float(a.dtype) or dtype.itemsize > a.dtype.itemsize:
        return dtype
    return np.promote_types(to_inexact_dtype(a.dtype), dtype if dtype.itemsize > 2 else np.float32)


@jax.custom_jvp
def attach_derivative(value: jax.Array, approximation: jax.Array) -> jax.Array:
    """`value` with the derivative of `approximation`, a differentiable expression for the same quantity."""
    return value


attach_derivative.defjvp(lambda primals, tangents: (attach_derivative(*primals), tangents[1]))
