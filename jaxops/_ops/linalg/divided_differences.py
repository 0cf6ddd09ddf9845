"""Divided differences of a function of eigenvalues, which stay accurate where the eigenvalues nearly coincide.

A quotient of differences cancels there. Each table therefore also has an estimate from derivatives, and uses it where
the two agree within the quotient's rounding error. At a kink or a jump they disagree, and the quotient is right.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxops._primitives.linalg.small_matrices import extract_diagonal


class Expansion(NamedTuple):
    """A function of vectors of shape (..., n), and its derivatives, at `points`."""

    points: jax.Array
    values: jax.Array
    slopes: jax.Array
    curvatures: jax.Array
    couplings: jax.Array
    """The Jacobian without its diagonal `slopes`. It is zero for an elementwise function."""


def expand_function(function: Callable[[jax.Array], jax.Array], points: jax.Array) -> Expansion:
    def differentiate(function: Callable[[jax.Array], jax.Array], direction: jax.Array) -> Callable[..., jax.Array]:
        return lambda x: jax.jvp(function, (x,), (jnp.zeros_like(x) + direction,))[1]

    identity, one = jnp.eye(points.shape[-1], dtype=points.dtype), jnp.ones((), points.dtype)
    jacobian = jax.vmap(lambda direction: differentiate(function, direction)(points), out_axes=-1)(identity)
    slopes, couplings = extract_diagonal(jacobian), jnp.where(identity == 1, 0, jacobian)
    curvatures = differentiate(differentiate(function, one), one)(points)
    # Without the barrier, XLA would evaluate the function again for each pair of points.
    return jax.lax.optimization_barrier(Expansion(points, function(points), slopes, curvatures, couplings))


def _add_pairs(x: jax.Array) -> jax.Array:
    return x[..., None] + x[..., None, :]


def _subtract_pairs(x: jax.Array) -> jax.Array:
    return x[..., None] - x[..., None, :]


def _select_estimate(is_accurate: jax.Array, estimate: jax.Array, rise: jax.Array, gap: jax.Array) -> jax.Array:
    return jnp.where(is_accurate, estimate, rise / jnp.where(is_accurate, 1, gap))


def _compute_slope_scales(f: Expansion) -> jax.Array:
    """The magnitude to which a slope's rounding error is proportional."""
    return jnp.abs(f.slopes) + jnp.abs(jnp.where(jnp.isfinite(f.curvatures), f.curvatures, 0) * f.points)


def compute_first_differences(f: Expansion) -> jax.Array:
    """`(f[i] - f[j]) / (x[i] - x[j])`, or its limit, of shape (..., n, n)."""
    eps = jnp.finfo(f.points.dtype).eps
    gap, rise = _subtract_pairs(f.points), _subtract_pairs(f.values)
    curvatures = jnp.where(jnp.isfinite(f.curvatures), f.curvatures, 0)
    # The mean slope between the two points, by the trapezoidal rule with its end correction: exact for quartics.
    estimate = 0.5 * (_add_pairs(f.slopes) - f.couplings - f.couplings.mT) - gap * _subtract_pairs(curvatures) / 12
    slope_scales = _compute_slope_scales(f)
    slope_residual = jnp.abs(_subtract_pairs(f.slopes) - 0.5 * gap * _add_pairs(curvatures))
    is_smooth = slope_residual <= eps ** (2 / 3) * _add_pairs(slope_scales)
    # Rounding inside the function, as in log(1 + x), can be far larger than its value. Only without a kink between
    # the points is it safe to allow for that.
    inner_error = jnp.where(is_smooth, _add_pairs(slope_scales * (1 + jnp.abs(f.points))), 0)
    is_accurate = jnp.abs(estimate * gap - rise) <= 4 * eps * (_add_pairs(jnp.abs(f.values)) + inner_error)
    return _select_estimate(is_accurate, estimate, rise, gap)


def compute_second_differences(f: Expansion, first: jax.Array) -> jax.Array:
    """`f[x[i], x[j], x[k]]` of shape (..., n, n, n), for ascending points. It is NaN unless `f` is elementwise."""
    n, eps = f.points.shape[-1], jnp.finfo(f.points.dtype).eps
    # Dividing by the widest of the three gaps cancels the least.
    i, j, k = (jax.lax.broadcasted_iota(jnp.int32, (n, n, n), axis) for axis in range(3))
    low, high = jnp.minimum(jnp.minimum(i, j), k), jnp.maximum(jnp.maximum(i, j), k)
    middle = i + j + k - low - high
    upper, lower = first[..., middle, high], first[..., low, middle]
    gap, rise = f.points[..., high] - f.points[..., low], upper - lower
    estimate = (_add_pairs(f.curvatures)[..., None] + f.curvatures[..., None, None, :]) / 6
    error = 64 * eps * (jnp.abs(upper) + jnp.abs(lower) + _compute_slope_scales(f)[..., middle])
    second = _select_estimate(jnp.abs(estimate * gap - rise) <= error, estimate, rise, gap)
    # 0 / 0, since `debug_nans` would stop at a constant NaN.
    return second + 0 / (f.couplings == 0).all((-2, -1))[..., None, None, None].astype(f.points.dtype)
