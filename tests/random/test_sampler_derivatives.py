"""Reparameterised derivatives: those of the variate at a constant quantile."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, special, stats

from jaxops import random
from jaxops._primitives.random.gamma_derivative import compute_log_derivative
from jaxops.testing import assert_same

KEY = jax.random.key(5)
SAMPLERS = {
    "gamma": random.gamma,
    "loggamma": random.loggamma,
    "chisquare": random.chisquare,
    "t": random.t,
    "beta_a": lambda key, a: random.beta(key, a, 1.5),
    "beta_b": lambda key, b: random.beta(key, 0.7, b),
    "dirichlet": lambda key, a: random.dirichlet(key, jnp.stack([a, jnp.full_like(a, 1.5)], -1))[..., 0],
}


def integrate_log_derivative(a, x):
    """`d log(x) / da` at a constant CDF, as an integral over `s = log(t / x)` on the side where it does not cancel."""
    log_excess = np.log(x) - special.digamma(a) if a < 1e3 else np.log(x / a) + 1 / (2 * a) + 1 / (12 * a * a)
    sign = 1 if log_excess > 0 else -1
    width = sign / (np.sqrt(a) + abs(x - a)) if a >= 1 or sign > 0 else -1 / a

    def compute_integrand(t):
        with np.errstate(over="ignore"):
            s = width * t
            return (log_excess + s) * np.exp((a - x) * s - x * (np.expm1(s) - s))

    limits = np.concatenate([[0], np.geomspace(1e-4, 60, 100)])
    return width * sum(integrate.fixed_quad(compute_integrand, *piece, n=60)[0] for piece in itertools.pairwise(limits))


def differentiate_elementwise(function):
    return lambda a: jax.jvp(function, (a,), (jnp.ones_like(a),))[1]


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("float32", 1e-5), pytest.param("float64", 1e-11, marks=pytest.mark.slow)]
)
def test_the_log_derivative_is_accurate_in_every_expansion(dtype, tolerance):
    shapes = [0.02, 0.3, 1, 1.1, 2, 3.7, 7.99, 8, 12, 19.9, 20, 45, 1e3, 1e5, 1e7]
    tails = np.geomspace(1e-12, 0.45, 25)
    pairs = [(a, x) for a in shapes for x in (*stats.gamma.ppf(tails, a), *stats.gamma.isf(tails, a)) if x > 1e-20]
    pairs += [(a, a + 1.5 + shift) for a in shapes for shift in (-1e-3, 1e-3)]
    a, x = np.array(pairs).T
    a, scaled_log = a.astype(dtype), np.log(x / np.maximum(a, 1)).astype(dtype)
    expected = list(map(integrate_log_derivative, a.tolist(), np.maximum(a, 1) * np.exp(scaled_log.astype(float))))
    with jax.enable_x64(dtype == "float64"):
        actual = compute_log_derivative(jax.random.key_data(KEY), a, scaled_log, a.shape)
    np.testing.assert_allclose(actual, expected, tolerance)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gamma", "loggamma", "chisquare"])
def test_first_and_second_derivatives_are_those_of_the_quantile(name):
    distribution = {"gamma": stats.gamma, "loggamma": stats.loggamma, "chisquare": stats.chi2}[name]
    a, sample = np.repeat([0.2, 0.9, 1, 2, 9, 30, 400], 150), functools.partial(SAMPLERS[name], KEY)
    with jax.enable_x64(True):
        x, first = sample(a), differentiate_elementwise(sample)
        derivatives = first(a), jax.grad(lambda a: sample(a).sum())(a), jax.grad(lambda a: first(a).sum())(a)
    step = 1e-4 * a
    lower, centre, upper = (distribution.ppf(distribution.cdf(x, a), a + k * step) for k in (-1, 0, 1))
    for actual in derivatives[:2]:
        np.testing.assert_allclose(actual, (upper - lower) / (2 * step), 1e-4)
    np.testing.assert_allclose(derivatives[2], (upper - 2 * centre + lower) / step**2, 1e-3, 1e-5)


@pytest.mark.parametrize(
    ("name", "statistic", "compute_mean"),
    [
        ("gamma", jnp.square, lambda a: a * (a + 1)),
        ("beta_a", lambda x: x, lambda a: a / (a + 1.5)),
        pytest.param("beta_b", lambda x: x, lambda b: 0.7 / (0.7 + b), marks=pytest.mark.slow),
        pytest.param("dirichlet", lambda x: x, lambda a: a / (a + 1.5), marks=pytest.mark.slow),
        pytest.param(
            "t",
            lambda x: jnp.log(jnp.abs(x)),
            lambda df: (np.log(df) - special.digamma(df / 2)) / 2,
            marks=pytest.mark.slow,
        ),
    ],
)
def test_gradients_of_expectations_are_unbiased(name, statistic, compute_mean):
    values = np.array([0.4, 1, 3, 50])
    a = np.tile(np.float32(values), (50_000, 1))
    gradients = np.asarray(jax.jit(jax.grad(lambda a: statistic(SAMPLERS[name](KEY, a)).sum()))(a), float)
    expected = (compute_mean(values + 1e-5) - compute_mean(values - 1e-5)) / 2e-5
    standard_errors = stats.sem(gradients)
    assert (np.abs(gradients.mean(0) - expected) < 4.5 * standard_errors).all()
    assert (standard_errors < 0.1 * np.abs(expected)).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", SAMPLERS)
def test_both_modes_agree_and_are_finite_over_the_range_of_shapes(name):
    # The derivatives of `loggamma` and `t` overflow below these shapes, and so do the variates of `t`.
    min_shape = {"loggamma": 1e-15, "t": 0.3}.get(name, 1e-30)
    a, sample = np.geomspace(min_shape, 1e7, 2000, dtype="float32"), functools.partial(SAMPLERS[name], KEY)
    values, forward = jax.jvp(sample, (a,), (np.ones_like(a),))
    assert_same(values, sample(a), 0)
    assert np.isfinite(forward).all()
    np.testing.assert_allclose(jax.grad(lambda a: sample(a).sum())(a), forward, 1e-3, 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["beta_a", "dirichlet", "t"])
def test_second_derivatives_of_expectations_are_unbiased(name):
    def compute_mean(a):
        return (np.log(a) - special.digamma(a / 2)) / 2 if name == "t" else a / (a + 1.5)

    def sum_statistics(a):
        x = SAMPLERS[name](KEY, a)
        return (jnp.log(jnp.abs(x)) if name == "t" else x).sum()

    values = np.array([0.6, 1, 3])
    a = np.tile(np.float32(values), (200_000, 1))
    derivatives = np.asarray(jax.jit(differentiate_elementwise(jax.grad(sum_statistics)))(a), float)
    expected = (compute_mean(values + 1e-3) - 2 * compute_mean(values) + compute_mean(values - 1e-3)) / 1e-6
    assert (np.abs(derivatives.mean(0) - expected) < 4.5 * stats.sem(derivatives)).all()
    assert (stats.sem(derivatives) < 0.1 * np.abs(expected)).all()


def test_an_invalid_shape_has_a_nan_derivative_and_zero_has_a_finite_one():
    gradient = jax.grad(lambda a: random.gamma(KEY, a).sum())(np.float32([-1, np.nan, np.inf, 0] * 256))
    assert_same(gradient[:4], np.float32([np.nan, np.nan, np.nan, 0]))


def test_counts_have_zero_derivatives():
    def sum_counts(p):
        return random.binomial(KEY, 5.0, p) + random.bernoulli(KEY, p).astype(float) + 3 * p

    assert jax.jit(jax.grad(sum_counts))(0.5) == 3
