"""Seeded tests of the samplers against SciPy's distributions."""

import jax
import numpy as np
import pytest
from scipy import stats

from jaxops import random
from jaxops._primitives.random import counts
from tests.random.goodness_of_fit import SIGNIFICANCE, compute_independence_p_value, compute_p_value

KEY = jax.random.key(2027)
BELOW_ONE, BELOW_TEN = (float(np.nextafter(np.float32(x), 0)) for x in (1, 10))
# The lists have values on both sides of each switch: a shape of 1, a mean of 10, and a probability of 1/2.
SHAPES = [1e-3, 0.05, 0.5, BELOW_ONE, 1, 1.001, 2.5, 30, 1e3, 1e5, 1e7]
RATES = [1e-3, 0.3, 1, 5, BELOW_TEN, 10, 10.4, 13.7, 100, 3e3, 1e5, 1e7, 1e8, 2e9]
TRIALS = [
    *[(1, 0.3), (2, 0.5), (19, 0.5), (20, 0.5), (21, 0.51), (39, 0.25), (40, 0.25), (39, 0.75), (40, 0.75)],
    *[(1000, 0.3), (1e6, 0.999995), (1e7, 0.9), (1e9, 5e-9), (1e9, 2e-8), (1e9, 0.3), (1e9, 0.7), (1e12, 0.01)],
    (1e15, 3e-14),
]
BETA_SHAPES = [(1e-3, 2e-3), (0.5, 0.5), (BELOW_ONE, 1), (1, 1), (2, 3), (0.1, 50), (50, 0.3), (1e7, 1e7), (3, 1e7)]
CASES = {
    "gamma": (stats.gamma, SHAPES),
    "loggamma": (stats.loggamma, [1e-30, 1e-10, *SHAPES]),
    "chisquare": (stats.chi2, [0.1, 1, 2 * BELOW_ONE, 2, 7, 1e7]),
    "t": (stats.t, [0.05, 0.5, 1, 2 * BELOW_ONE, 2, 5, 1e3, 1e7]),
    "beta": (stats.beta, BETA_SHAPES),
    "poisson": (stats.poisson, RATES),
    "binomial": (stats.binom, TRIALS),
}
SIZES = [
    pytest.param("float32", 100_000),
    pytest.param("float32", 3_000_000, marks=pytest.mark.slow),
    pytest.param("float64", 1_000_000, marks=pytest.mark.slow),
]


@pytest.mark.parametrize(("dtype", "sample_count"), SIZES)
@pytest.mark.parametrize("name", CASES)
def test_samples_fit_the_distribution(name, dtype, sample_count):
    distribution, rows = CASES[name]
    p_values = {}
    with jax.enable_x64(dtype == "float64"):
        for index, params in enumerate(np.array(rows, dtype).reshape(len(rows), -1)):
            samples = getattr(random, name)(jax.random.fold_in(KEY, index), *params, (sample_count,))
            p_values[tuple(params.tolist())] = compute_p_value(samples, distribution(*params.tolist()))
    assert {params: p for params, p in p_values.items() if not p > SIGNIFICANCE} == {}


@pytest.mark.slow
@pytest.mark.parametrize(("rate", "dtype"), [(4.2e9, "uint32"), (1e12, "int64"), (1e15, "float32"), (9e18, "int64")])
def test_poisson_at_the_limits_of_a_dtype(rate, dtype):
    with jax.enable_x64(dtype == "int64"):
        rate = float(jax.numpy.asarray(rate))
        samples = np.asarray(random.poisson(KEY, rate, (200_000,), dtype))
    if dtype == "float32":  # the spacing is twice the standard deviation, so this tests the rounding too
        assert compute_p_value(samples, stats.norm(rate, rate**0.5)) > SIGNIFICANCE
    else:
        assert compute_p_value((samples.astype(np.int64) - int(rate)) / rate**0.5, stats.norm()) > SIGNIFICANCE
        assert stats.chisquare(np.bincount(samples % 1024)).pvalue > SIGNIFICANCE


@pytest.mark.parametrize("rate", [1e7, 1e8, 2e9])
def test_poisson_reaches_every_residue(rate):
    samples = np.asarray(random.poisson(KEY, np.float32(rate), (100_000,)))
    assert stats.chisquare(np.bincount(samples % 256)).pvalue > SIGNIFICANCE


@pytest.mark.slow
def test_poisson_has_the_mass_of_each_count_at_a_large_rate():
    rate, radius = 2_000_000_000, 100_000
    histogram = np.zeros(2 * radius + 1)
    for key in jax.random.split(KEY, 25):
        offsets = np.asarray(random.poisson(key, np.float32(rate), (4_000_000,))) - rate
        histogram += np.bincount(offsets[np.abs(offsets) <= radius] + radius, minlength=len(histogram))
    masses = np.diff(stats.poisson.cdf(rate + np.arange(-radius - 1, radius + 1), rate))
    assert stats.chisquare(histogram, masses * histogram.sum() / masses.sum()).pvalue > SIGNIFICANCE


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bernoulli", "poisson", "binomial"])
def test_rare_events_are_not_rounded_up(name):
    # 24 random bits would give about 12 events, where 0.02 are expected.
    params = (1.0, 1e-10) if name == "binomial" else (1e-10,)
    keys = jax.random.split(KEY, 50)
    assert sum(np.count_nonzero(getattr(random, name)(key, *params, (4_000_000,))) for key in keys) <= 1


@pytest.mark.parametrize("p", [1e-5, 1e-3, 0.3, 0.5, 0.9999])
def test_bernoulli_frequency(p):
    samples = np.asarray(random.bernoulli(KEY, np.float32(p), (4_000_000,)))
    assert stats.binomtest(np.count_nonzero(samples), samples.size, p).pvalue > SIGNIFICANCE


def test_tiny_shapes_select_a_vertex_in_proportion():
    alpha = np.float32([[1e-30, 3e-30], [2e-38, 6e-38]])
    rows = np.asarray(random.dirichlet(KEY, alpha, (20_000, 2)))
    for samples in rows[..., 0], np.asarray(random.beta(KEY, *alpha.T, (20_000, 2))):
        assert set(samples.ravel()) == {0, 1}
        assert all(stats.binomtest(int(x), 20_000, 0.25).pvalue > SIGNIFICANCE for x in samples.sum(0))
    assert (rows.sum(-1) == 1).all()


@pytest.mark.parametrize("alpha", [[0.01, 0.02, 0.5], [0.3, 1, 40], [1e7, 2e7, 5e6]])
def test_dirichlet_marginals_and_neutrality(alpha):
    samples = np.asarray(random.dirichlet(KEY, np.float32(alpha), (100_000,)))
    np.testing.assert_allclose(samples.sum(-1), 1, 1e-6)
    for a, column in zip(alpha[:2], samples.T):
        assert compute_p_value(column, stats.beta(a, sum(alpha) - a)) > SIGNIFICANCE
    if min(alpha) > 0.1:
        assert compute_independence_p_value(samples[:, 0] / samples[:, :2].sum(1), samples[:, 2]) > SIGNIFICANCE


@pytest.mark.parametrize(
    ("n", "category_count", "dtype"),
    [(20, 4, "float32"), (2_000_000_001, 4, "int32"), pytest.param(3000, 70, "float32", marks=pytest.mark.slow)],
)
def test_multinomial_marginals_and_pairs(n, category_count, dtype):
    weights = np.float32(np.resize([5, 0, 2, 1], category_count))
    samples = np.asarray(random.multinomial(KEY, n, weights, shape=(50_000,), dtype=dtype))
    assert (samples.sum(-1) == n).all() and not samples[:, weights == 0].any()
    for subset in [0], [2], [-1, -2], [0, 3], [2, 3]:
        probability = weights[subset].sum(dtype=float) / weights.sum(dtype=float)
        assert compute_p_value(samples[:, subset].sum(-1, dtype), stats.binom(n, probability)) > SIGNIFICANCE


def test_multinomial_keeps_a_rare_category_after_a_large_one():
    samples = np.asarray(random.multinomial(KEY, 1e9, np.float32([1, 1e-8]), shape=(50_000,)))
    assert compute_p_value(samples[:, 1], stats.binom(10**9, 1e-8)) > SIGNIFICANCE


@pytest.mark.parametrize(
    ("name", "params"),
    [("gamma", (0.4,)), ("beta", (2, 0.5)), ("t", (3,)), ("poisson", (4,)), ("poisson", (12,)), ("bernoulli", (0.4,))],
)
def test_elements_and_keys_are_independent(name, params):
    # Seeds that differ in one bit give the most similar keys.
    first, second = (
        np.asarray(getattr(random, name)(jax.random.key(seed), *np.float32(params), (100_000,)), float)
        for seed in (2, 3)
    )
    pairs = [(first, second), *((first[lag:], first[:-lag]) for lag in (1, 2, 4, 32, 1024))]
    assert all(compute_independence_p_value(*pair) > SIGNIFICANCE for pair in pairs)


def test_the_tests_reject_biased_samplers():
    rng, count = np.random.default_rng(0), 100_000
    d = 1 - 1 / 3
    proposals = np.maximum(d * (1 + rng.standard_normal(count) / np.sqrt(9 * d)) ** 3, 0)
    exact = np.asarray(random.gamma(KEY, np.float32(2.5), (count,)))
    biased_cases = {
        "no rejection step": (proposals, stats.gamma(1)),
        "a scale of 1.03": (exact * 1.03, stats.gamma(2.5)),
        "no upper tail": (exact[exact < stats.gamma.isf(1e-3, 2.5)], stats.gamma(2.5)),
        "a normal approximation": (np.round(rng.normal(100, 10, count)).astype(int), stats.poisson(100)),
    }
    assert [name for name, case in biased_cases.items() if compute_p_value(*case) > SIGNIFICANCE] == []
    assert compute_independence_p_value(exact[1:] + 0.05 * exact[:-1], exact[:-1]) < SIGNIFICANCE


@pytest.mark.parametrize("p", [0, 0.01, 0.2, 0.5])
def test_the_hat_dominates_the_mass(p):
    """A condition for exactness that no affordable sample could test. 0.3% is left for rounding the cell edges."""
    for mean in np.concatenate([np.arange(10, 14, 0.25), np.geomspace(14, 1e9, 25)]):
        n = np.ceil(mean / p) if p else None
        distribution = stats.binom(n, mean / n) if p else stats.poisson(mean)
        deviation, cells = distribution.std(), np.arange(2.0**counts.CELL_BIT_COUNT + 1)
        edges = counts.compute_cell_edge(cells, deviation, mean / n if p else 0, np) + mean + 0.5
        modes = np.clip(np.floor(mean) + np.arange(-1, 2)[:, None], np.floor(edges[:-1]), np.floor(edges[1:]))
        ratios = distribution.pmf(modes) * np.diff(edges) * cells[-1] * ((n + 1) / np.sqrt(n * (n + 2)) if p else 1)
        assert ratios.max() < 0.997 * counts.compute_hat_scale(deviation)
