"""The `edges` of `bin_count` equal bins between two float `limits`. An edge that the dtype can represent is exact."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxops._core.implementation import LoweringContext, Outputs, define_jax_implementation, define_reference
from jaxops._core.key_encoding import from_keys, to_keys
from jaxops._core.primitive import OutputTypes, Primitive, map_over_batch
from jaxops._primitives import cpu_vectorization


def _get_output_types(limits: Any, *, bin_count: int) -> OutputTypes:
    return {"edges": ((bin_count + 1,), limits.dtype)}


def clip_exactly(x: jax.Array, low: jax.Array, high: jax.Array) -> jax.Array:
    """`clip` that preserves denormals, and returns `low` if that exceeds `high`."""
    return from_keys(jnp.maximum(jnp.minimum(to_keys(x), to_keys(high)), to_keys(low)), x.dtype)


def _multiply_with_error(a: jax.Array, b: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Dekker's product and its error. The partial products are exact, so fused multiply-adds change nothing."""
    info = jnp.finfo(a.dtype)
    a_high, b_high = (lax.reduce_precision(x, info.nexp, (info.nmant - 1) // 2) for x in (a, b))
    a_low, b_low = a - a_high, b - b_high
    leading, middle = a_high * b_high, a_high * b_low + a_low * b_high
    product = leading + middle
    return product, (leading - product) + middle + a_low * b_low


def _interpolate_edges(limits: jax.Array, bin_count: int, padding_length: int) -> jax.Array:
    """The edges, computed in twice the precision of `limits` by a loop of `padding_length` extra iterations."""
    indices = jnp.arange(bin_count + 1 + padding_length, dtype=np.int32)
    multipliers = indices.astype(limits.dtype)
    limits, divisor = lax.optimization_barrier((limits, jnp.asarray(bin_count, limits.dtype)))
    magnitude = jnp.abs(limits).max()
    scale = jnp.where(magnitude > 2.0**64, 2.0**-40, jnp.where(magnitude < 2.0**-64, 2.0**40, 1)).astype(limits.dtype)

    low_term, low_error = _multiply_with_error(limits[0] * scale, divisor - multipliers)
    high_term, high_error = _multiply_with_error(limits[1] * scale, multipliers)
    numerator = low_term + high_term
    rounded_high_term = numerator - low_term
    sum_error = (low_term - (numerator - rounded_high_term)) + (high_term - rounded_high_term)
    quotient = numerator / divisor
    product, product_error = _multiply_with_error(quotient, divisor)
    correction = ((numerator - product) - product_error + (sum_error + (low_error + high_error))) / divisor

    edges = clip_exactly((quotient + correction) / scale, *limits)
    edges = jnp.where(indices == 0, limits[0], jnp.where(indices == bin_count, limits[1], edges))
    return lax.optimization_barrier(edges)[: bin_count + 1]


def _compute_reference(context: LoweringContext, limits: jax.Array, *, bin_count: int) -> Outputs:
    return {"edges": map_over_batch(context, lambda pair: _interpolate_edges(pair, bin_count, 0), limits)}


def _compute_padded(context: LoweringContext, limits: jax.Array, *, bin_count: int) -> Outputs:
    padding_length = cpu_vectorization.get_padding_length((bin_count + 1,))
    return {"edges": map_over_batch(context, lambda pair: _interpolate_edges(pair, bin_count, padding_length), limits)}


def _get_padded_unprofitable_reason(context: LoweringContext, limits: Any, *, bin_count: int) -> str | None:
    return None if cpu_vectorization.get_padding_length((bin_count + 1,)) else "the loop vectorises without padding"


def _compute_jvp(output_names: Any, primals: Any, tangents: Any, *, bin_count: int) -> tuple[Outputs, Outputs]:
    outputs = linspace_p.compute_outputs(*primals, output_names=output_names, bin_count=bin_count)
    (tangent_in,) = tangents
    if tangent_in is None:
        return outputs, {}
    fractions = lax.broadcasted_iota(np.int32, (*[1] * (tangent_in.ndim - 1), bin_count + 1), tangent_in.ndim - 1)
    fractions = fractions.astype(tangent_in.dtype) / bin_count
    return outputs, {"edges": tangent_in[..., :1] * (1 - fractions) + tangent_in[..., 1:] * fractions}


linspace_p = Primitive(
    "linspace",
    1,
    _get_output_types,
    [
        define_jax_implementation(
            "padded_loop",
            _compute_padded,
            platforms=("cpu",),
            get_unsupported_reason=lambda context, *_, **__: cpu_vectorization.get_unsupported_reason(context),
            get_unprofitable_reason=_get_padded_unprofitable_reason,
        ),
        define_reference(_compute_reference),
    ],
)
linspace_p.define_jvp(_compute_jvp)
