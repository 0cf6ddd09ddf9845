"""The gamma, beta and t distributions, from the method of Marsaglia and Tsang (2000), and their derivatives.

A gamma variate of shape `a` is `factor * exp(log_boost)`. `factor` is a variate of shape `a`, or of `a + 1` if `a` is
below 1, and only then `log_boost` is not 0 but `log(U) / a`. Keeping the two apart avoids underflow at small shapes
and the rounding of a logarithm at large ones. For the same reason, the *scaled log* is `log(x / max(a, 1))`.
"""

import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxops._core.implementation import Outputs
from jaxops._primitives.random.gamma_derivative import compute_log_derivative
from jaxops._primitives.random.random_words import RandomSource, convert_to_log_uniform, convert_to_normals
from jaxops._primitives.random.sampler import Method, Sampler
from jaxops._primitives.random.sampler_primitive import define_sampler_primitive, run_sampler
from jaxops._primitives.random.scalar_math import compute_deviance, compute_exp, compute_log
from jaxops._primitives.random.scalar_program import compute_where

GammaOutput = Literal["gamma", "chisquare", "loggamma", "scaled_loggamma"]

gamma_p, beta_p, t_p = map(define_sampler_primitive, ("gamma", "beta", "t"))

# A product with a zero must be 0. Larger derivatives occur only at shapes below 1e-15, whose variates underflow.
_MAX_LOG_DERIVATIVE = 1e30


class _Proposal(NamedTuple):
    factor: jax.Array
    scaled_factor_minus_one: jax.Array
    """`factor / max(a, 1) - 1`, without the rounding of `factor`."""
    log_acceptance: jax.Array

    def compute_scaled_log(self, a: jax.Array, log_boost: jax.Array) -> jax.Array:
        return compute_log(self.factor / jnp.maximum(a, 1), self.scaled_factor_minus_one) + log_boost


def _propose_factor(a: jax.Array, normal: jax.Array) -> _Proposal:
    """The factor is `d * (1 + y)**3`, where `d` is its shape minus 1/3, and `y = normal / sqrt(9 * d)`."""
    d_excess = jnp.where(a < 1, a, 0) - 1 / 3
    scale = jnp.maximum(a, 1)
    d = scale + d_excess
    y = normal / (3 * lax.sqrt(d))
    root = 1 + y
    cube, cube_minus_one = root * root * root, y * (3 + y * (3 + y))
    # The published `d * (1 - cube + log(cube))` cancels at large shapes.
    log_acceptance = 0.5 * normal * normal - d * compute_deviance(jnp.ones_like(a), cube, -cube_minus_one)
    excess = d * cube_minus_one + d_excess
    factor = lax.select(cube > 0.5, scale + excess, d * cube)
    return _Proposal(factor, excess / scale, jnp.where(root > 0, log_acceptance, -np.inf))


def _compute_log_boost(a: jax.Array, bits: jax.Array) -> jax.Array:
    return compute_where(a < 1, lambda: convert_to_log_uniform(bits) / lax.abs(a), jnp.zeros_like(a))


def _propose_gamma(
    source: RandomSource, a: jax.Array, generate_normal: Callable[[], jax.Array]
) -> tuple[_Proposal, jax.Array, jax.Array]:
    """The proposal, its `log_boost`, and whether it is accepted. A shape of 1 needs only a logarithm."""
    acceptance_bits, boost_bits = source.generate_pair(1, a.dtype)
    log_uniform = convert_to_log_uniform(acceptance_bits)
    exponential = _Proposal(-log_uniform, -1 - log_uniform, jnp.zeros_like(a))
    proposal = compute_where(a != 1, lambda: _propose_factor(a, generate_normal()), exponential)
    return proposal, _compute_log_boost(a, boost_bits), log_uniform < proposal.log_acceptance


def _generate_normals(source: RandomSource, dtype: np.dtype) -> tuple[jax.Array, jax.Array]:
    return convert_to_normals(*source.generate_pair(0, dtype))


def _attempt_gamma(output: GammaOutput, source: RandomSource, a: jax.Array) -> tuple[jax.Array, jax.Array]:
    if output == "chisquare":
        value, is_accepted = _attempt_gamma("gamma", source, 0.5 * a)
        return 2 * value, is_accepted
    proposal, log_boost, is_accepted = _propose_gamma(source, a, lambda: _generate_normals(source, a.dtype)[0])
    factor = proposal.factor
    if output == "gamma":
        return compute_where(a < 1, lambda: factor * compute_exp(log_boost), factor), is_accepted
    if output == "loggamma":
        return compute_log(factor, factor - 1) + log_boost, is_accepted
    return proposal.compute_scaled_log(a, log_boost), is_accepted


def _attempt_t(source: RandomSource, df: jax.Array) -> tuple[jax.Array, jax.Array]:
    """It accepts the same attempt as `_attempt_gamma` does for `df / 2`."""
    a = 0.5 * df
    gamma_normal, normal = _generate_normals(source, a.dtype)
    proposal, log_boost, is_accepted = _propose_gamma(source, a, lambda: gamma_normal)
    value = normal * lax.sqrt(a / proposal.factor)

    def apply_boost() -> jax.Array:
        half_power = compute_exp(jnp.minimum(-0.25 * log_boost, np.log(jnp.finfo(a.dtype).max).item() - 1))
        return normal * lax.sqrt(a) / lax.sqrt(proposal.factor) * half_power * half_power

    return compute_where(a < 1, apply_boost, value), is_accepted


def _attempt_beta(index: int | None, source: RandomSource, *shapes: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The ratio `x / (x + y)` of two gamma variates, or with an `index`, the scaled log of one of them."""
    (a, b), dtype = shapes, shapes[0].dtype
    first, second = proposals = list(map(_propose_factor, shapes, _generate_normals(source, dtype)))
    acceptance_bits, first_boost_bits = source.generate_pair(1, dtype)
    is_accepted = convert_to_log_uniform(acceptance_bits) < first.log_acceptance + second.log_acceptance

    def generate_boost_bits() -> tuple[jax.Array, jax.Array]:
        return first_boost_bits, source.generate_pair(2, dtype)[0]

    if index is not None:
        log_boost = _compute_log_boost(shapes[index], generate_boost_bits()[index])
        return proposals[index].compute_scaled_log(shapes[index], log_boost), is_accepted

    def apply_boosts() -> tuple[jax.Array, jax.Array]:
        # Both quotients by the shapes could overflow.
        scale = lax.min(lax.max(a, b), dtype.type(1))
        first_log, second_log = (
            jnp.where(x < 1, convert_to_log_uniform(bits) / lax.abs(x / scale), 0)
            for x, bits in zip(shapes, generate_boost_bits())
        )
        difference = first_log - second_log
        ratio = compute_exp(-lax.abs(difference) / scale)
        return jnp.where(difference < 0, ratio, 1) * first.factor, jnp.where(difference < 0, 1, ratio) * second.factor

    x, y = compute_where((a < 1) | (b < 1), apply_boosts, (first.factor, second.factor))
    # Near 1, the complement is rounded only once.
    min_fraction = 0.5 * lax.min(x, y) / (0.5 * x + 0.5 * y)
    return lax.select(x < y, min_fraction, 1 - min_fraction), is_accepted


def _is_valid_shape(a: jax.Array) -> jax.Array:
    # With `a >= 0`, a denormal would be 0 in XLA, but negative in LLVM's test of the bits.
    return (a > -jnp.finfo(a.dtype).tiny) & (a < np.inf)


def _are_valid_beta_shapes(a: jax.Array, b: jax.Array) -> jax.Array:
    return _is_valid_shape(a) & _is_valid_shape(b) & (a + b >= jnp.finfo(a.dtype).tiny)


_METHODS = {
    **{x: Method(_is_valid_shape, functools.partial(_attempt_gamma, x)) for x in get_args(GammaOutput)},
    "t": Method(lambda df: (df >= 2 * jnp.finfo(df.dtype).tiny) & (df < np.inf), _attempt_t),
    "beta": Method(_are_valid_beta_shapes, functools.partial(_attempt_beta, None)),
    **{f"beta_log_{i}": Method(_are_valid_beta_shapes, functools.partial(_attempt_beta, i)) for i in range(2)},
}


@functools.cache
def _create_sampler(name: str, dtype: np.dtype) -> Sampler:
    return Sampler(name, dtype, (_METHODS[name],))


def sample_gamma(key: jax.Array, a: jax.Array, shape: tuple[int, ...], output: GammaOutput = "gamma") -> jax.Array:
    return run_sampler(gamma_p, _create_sampler(output, a.dtype), shape, key, a)


def sample_beta(key: jax.Array, a: jax.Array, b: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    return run_sampler(beta_p, _create_sampler("beta", a.dtype), shape, key, a, b)


def sample_t(key: jax.Array, df: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    return run_sampler(t_p, _create_sampler("t", df.dtype), shape, key, df)


def compute_scale(a: jax.Array) -> jax.Array:
    """`max(a, 1)`, with a derivative of 1 at 1."""
    return jnp.where(a < 1, 1, a)


def _compute_finite_log_derivative(key: jax.Array, a: jax.Array, scaled_log: jax.Array, shape: Any) -> jax.Array:
    derivative = compute_log_derivative(key, a, scaled_log, shape)
    return jnp.where(derivative > _MAX_LOG_DERIVATIVE, _MAX_LOG_DERIVATIVE, derivative)


def _differentiate_scaled_log(key: jax.Array, a: jax.Array, scaled_log: jax.Array, shape: Any) -> jax.Array:
    return _compute_finite_log_derivative(key, a, scaled_log, shape) - jnp.where(a < 1, 0, 1 / compute_scale(a))


def _define_partial_derivatives(primitive: Any) -> Callable[[Callable[..., jax.Array]], None]:
    """Define a JVP by `compute_derivative(parameter_index, values, sampler_name, shape, key, *params)`."""

    def register_rule(compute_derivative: Callable[..., jax.Array]) -> None:
        def apply_jvp(names: Any, primals: Any, tangents: Any, *, shape: Any, sampler: Sampler) -> tuple[Outputs, Any]:
            values = run_sampler(primitive, sampler, shape, *primals)
            terms = [
                compute_derivative(index, values, sampler.name, shape, *primals) * tangent
                for index, tangent in enumerate(tangents[1:])
                if tangent is not None
            ]
            return {"values": values}, {"values": functools.reduce(jnp.add, terms)} if terms else {}

        primitive.define_jvp(apply_jvp)

    return register_rule


@_define_partial_derivatives(gamma_p)
def _differentiate_gamma(_: int, values: jax.Array, name: str, shape: Any, key: jax.Array, a: jax.Array) -> jax.Array:
    if name == "scaled_loggamma":
        return _differentiate_scaled_log(key, a, values, shape)
    if name == "loggamma":
        return compute_log_derivative(key, a, values - jnp.log(compute_scale(a)), shape)
    if name == "chisquare":
        values, a = 0.5 * values, 0.5 * a
    scaled_log = jnp.log(jnp.where(values == 0, 1, values / compute_scale(a)))
    return values * _compute_finite_log_derivative(key, a, scaled_log, shape)


@_define_partial_derivatives(beta_p)
def _differentiate_beta(
    index: int, values: jax.Array, name: str, shape: Any, key: jax.Array, *shapes: jax.Array
) -> jax.Array:
    if name == f"beta_log_{index}":
        return _differentiate_scaled_log(key, shapes[index], values, shape)
    if name != "beta":
        return jnp.zeros_like(values)
    scaled_logs = [
        run_sampler(beta_p, _create_sampler(f"beta_log_{i}", values.dtype), shape, key, *shapes) for i in (0, 1)
    ]
    # `values * (1 - values)` would be 0 wherever a value has been rounded to 1.
    log_odds = scaled_logs[0] - scaled_logs[1] + jnp.log(compute_scale(shapes[0]) / compute_scale(shapes[1]))
    slope = jax.nn.sigmoid(log_odds) * jax.nn.sigmoid(-log_odds)
    return (-slope if index else slope) * _compute_finite_log_derivative(key, shapes[index], scaled_logs[index], shape)


@_define_partial_derivatives(t_p)
def _differentiate_t(_: int, values: jax.Array, name: str, shape: Any, key: jax.Array, df: jax.Array) -> jax.Array:
    a = 0.5 * df
    scaled_log = sample_gamma(key, a, shape, "scaled_loggamma")
    return 0.25 * values * (1 / a - compute_log_derivative(key, a, scaled_log, shape))
