"""The Dirichlet distribution, as gamma variates divided by their sum."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxops._core.implementation import LoweringContext, Outputs, define_reference
from jaxops._core.kernel_loading import define_cpu_kernel
from jaxops._core.primitive import OutputTypes, Primitive
from jaxops._primitives.random.gamma import compute_scale, sample_gamma
from jaxops._primitives.random.scalar_math import compute_exp
from jaxops._primitives.random.scalar_program import evaluate_on_arrays

# Rows up to this length are summed from left to right in every implementation.
MAX_SEQUENTIAL_LENGTH = 32
# A row whose largest concentration is within this factor of underflow is multiplied by it. It has one non-zero
# element either way, and the logarithm of its largest gamma variate is then finite.
_RESCALING_FACTOR = 2.0**40


def _reduce_rows(combine: Callable[..., jax.Array], reduce: Callable[..., jax.Array], x: jax.Array) -> jax.Array:
    if isinstance(x.shape[-1], int) and x.shape[-1] <= MAX_SEQUENTIAL_LENGTH:
        return functools.reduce(combine, jnp.split(x, x.shape[-1], -1))
    return reduce(x, -1, keepdims=True)


def _compute_weight(log_difference: jax.Array, scale: jax.Array) -> jax.Array:
    return compute_exp(log_difference) * scale


def _compute_reference(context: LoweringContext, scaled_logs: jax.Array, scales: jax.Array) -> Outputs:
    differences = scaled_logs - _reduce_rows(jnp.maximum, jnp.max, scaled_logs)
    weights = jax.lax.optimization_barrier(evaluate_on_arrays(_compute_weight, differences, scales))
    return {"values": weights / _reduce_rows(jnp.add, jnp.sum, weights)}


def _get_output_types(scaled_logs: Any, scales: Any) -> OutputTypes:
    return {"values": (scaled_logs.shape[-1:], scaled_logs.dtype)}


# `scales * exp(scaled_logs)`, divided by its sum along the last axis.
normalize_gammas_p = Primitive(
    "normalize_gammas",
    1,
    _get_output_types,
    [define_cpu_kernel("cpu:normalize_gammas", "random.normalize_gammas"), define_reference(_compute_reference)],
)


@normalize_gammas_p.define_jvp
def _differentiate_normalization(output_names: Any, primals: Any, tangents: Any) -> tuple[Outputs, Outputs]:
    (values,), (log_tangent, scale_tangent) = normalize_gammas_p(*primals, output_names=["values"]), tangents
    terms = [log_tangent, None if scale_tangent is None else scale_tangent / primals[1]]
    weighted = values * functools.reduce(jnp.add, [term for term in terms if term is not None])
    return {"values": values}, {"values": weighted - values * _reduce_rows(jnp.add, jnp.sum, weighted)}


def sample_dirichlet(key: jax.Array, alpha: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Variates (*shape, k) for concentrations (..., k)."""
    if alpha.shape[-1] == 0:
        return jnp.zeros((*shape, 0), alpha.dtype)
    alpha = jnp.expand_dims(alpha, range(len(shape) + 1 - alpha.ndim))
    is_tiny = _reduce_rows(jnp.maximum, jnp.max, alpha) < float(jnp.finfo(alpha.dtype).tiny) * _RESCALING_FACTOR
    alpha = jnp.where(is_tiny, alpha * _RESCALING_FACTOR, alpha)
    scaled_logs = sample_gamma(key, alpha, (*shape, alpha.shape[-1]), "scaled_loggamma")
    return normalize_gammas_p(scaled_logs, compute_scale(alpha), output_names=["values"])[0]
