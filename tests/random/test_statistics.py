"""Seeded tests of the distributions. Each rejects at a level of one in a million."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from scipy.sparse import csgraph, csr_array

from jaxops.random import categorical, choice, permutation, randint, randint_like

KEY = jax.random.key(5)
SIGNIFICANCE_LEVEL = 1e-6


def matches_distribution(outcomes, weights):
    """Whether outcomes 0, 1, ... pass a two-sided chi-squared test against `weights`."""
    weights = np.asarray(weights, float).ravel()
    counts = np.bincount(np.asarray(outcomes).ravel(), minlength=len(weights))
    is_possible = weights > 0
    p_value = stats.chisquare(
        counts[is_possible], weights[is_possible] / weights.sum() * counts[is_possible].sum()
    ).pvalue
    return not counts[~is_possible].any() and SIGNIFICANCE_LEVEL < p_value < 1 - SIGNIFICANCE_LEVEL


def sample_with_many_keys(sample, count):
    return np.asarray(jax.jit(jax.vmap(sample))(jax.random.split(KEY, count)), np.int64)


@pytest.mark.parametrize(("sample", "is_unbiased"), [(randint, True), (jax.random.randint, False)])
def test_randint_is_unbiased_on_a_large_range(sample, is_unbiased):
    assert matches_distribution(sample(KEY, (200_000,), 0, 10**9) // 10**7, np.ones(100)) == is_unbiased


def test_randint_is_unbiased_on_a_64_bit_range():
    with jax.enable_x64(True):
        samples = np.asarray(randint(KEY, (100_000,), 0, 3 * 2**62, "uint64"))
    assert matches_distribution((samples >> 58).astype(int), np.ones(48))
    assert matches_distribution((samples % 48).astype(int), np.ones(48))


@pytest.mark.parametrize("n", [3, 6])
def test_all_permutations_are_equally_likely(n):
    permutations = sample_with_many_keys(lambda key: permutation(key, n), 100_000)
    distinct, outcomes = np.unique(permutations @ n ** np.arange(n), return_inverse=True)
    assert len(distinct) == math.factorial(n)
    assert matches_distribution(outcomes, np.ones(len(distinct)))


@pytest.mark.parametrize("n", [65, 128])
def test_pairs_of_entries_are_independent(n):
    permutations = sample_with_many_keys(lambda key: permutation(key, n), 100_000)
    for first, second in [(0, 1), (0, 16), (n - 2, n - 1)]:
        assert matches_distribution(permutations[:, first] * n + permutations[:, second], 1 - np.eye(n))


@pytest.mark.parametrize("n", [4097, 2**14])
def test_displacements_neighbours_and_parity_of_long_permutations(n):
    permutations = sample_with_many_keys(lambda key: permutation(key, n), 300)
    assert (np.sort(permutations) == np.arange(n)).all()
    assert matches_distribution((permutations - np.arange(n)) % n, np.ones(n))
    for distance in (1, 2, 128):  # 128 is the width of the grid
        assert matches_distribution((permutations[:, distance:] - permutations[:, :-distance]) % n, np.arange(n) > 0)
    graphs = (csr_array((np.ones(n), indices, np.arange(n + 1))) for indices in permutations)
    cycles = np.array([csgraph.connected_components(graph)[0] for graph in graphs])
    assert stats.binomtest(int((cycles % 2).sum()), len(cycles)).pvalue > SIGNIFICANCE_LEVEL
    assert stats.ttest_1samp(cycles, (1 / np.arange(1, n + 1)).sum()).pvalue > SIGNIFICANCE_LEVEL


def test_a_few_samples_from_a_huge_population():
    n = 2**31 - 1
    samples = sample_with_many_keys(lambda key: choice(key, n, (2,), replace=False), 100_000)
    assert matches_distribution((samples >> 26) @ [32, 1], np.ones(1024))
    assert matches_distribution((samples % 32) @ [32, 1], np.ones(1024))


def test_weighted_samples_follow_the_weights():
    weights = np.array([5, 0, 1e-3, 2, 0, 0.5, 1, 0], np.float32)
    assert matches_distribution(choice(KEY, 8, (300_000,), p=weights), weights)
    assert matches_distribution(
        sample_with_many_keys(lambda key: categorical(key, jnp.log(weights) + 100), 100_000), weights
    )


def test_weighted_samples_without_replacement_follow_the_remaining_weights():
    weights = np.array([4, 0, 1, 2, 3], np.float32) / 10
    samples = sample_with_many_keys(lambda key: choice(key, 5, (2,), False, weights), 100_000)
    expected = [(i != j) * weights[i] * weights[j] / (1 - weights[i]) for i, j in itertools.product(range(5), repeat=2)]
    assert matches_distribution(samples @ [5, 1], expected)


def test_millions_of_weights_stay_equal_and_zeros_are_never_sampled():
    weights = np.concatenate([np.full(5_000_000, 0.1, np.float32), np.zeros(2_000_000, np.float32)])
    samples = np.asarray(choice(KEY, len(weights), (300_000,), p=weights))
    assert matches_distribution(samples // 100_000, np.arange(70) < 50)
    assert matches_distribution(samples % 64, np.ones(64))


def test_weights_too_small_for_float32_to_add_are_sampled():
    weights = np.concatenate([[1], np.full(1_000_000, 1e-10)]).astype(np.float32)
    samples = np.asarray(choice(KEY, len(weights), (1_000_000,), p=weights))
    assert stats.binomtest(np.count_nonzero(samples), samples.size, 1e-4).pvalue > SIGNIFICANCE_LEVEL


@pytest.mark.parametrize("replace", [True, False])
def test_bfloat16_logits_reach_every_class(replace):
    assert matches_distribution(
        categorical(KEY, jnp.zeros((1, 1000), "bfloat16"), shape=(5000,), replace=replace), np.ones(1000)
    )


@pytest.mark.live
def test_samples_are_distributed_as_in_torch_and_paddle():
    torch, paddle = pytest.importorskip("torch"), pytest.importorskip("paddle")
    torch.manual_seed(0)
    paddle.seed(1)
    count, weights = 50_000, np.array([4, 1, 2, 3], np.float32)
    x = np.zeros(count, np.float32)
    torch_pairs = torch.multinomial(torch.tensor(weights).expand(count, 4), 2).numpy()
    for actual, expected in [
        (sample_with_many_keys(lambda key: choice(key, 4, (2,), False, weights), count) @ [4, 1], torch_pairs @ [4, 1]),
        (randint_like(KEY, x, -100, 100), torch.randint_like(torch.tensor(x), -100, 100).numpy()),
        (randint_like(KEY, x, 7), paddle.randint_like(paddle.to_tensor(x), 7).numpy()),
        (randint_like(KEY, x, -10, 10, "bool"), paddle.randint_like(paddle.to_tensor(x), -10, 10, "bool").numpy()),
    ]:
        (actual_values, actual_counts), (expected_values, expected_counts) = (
            np.unique(samples, return_counts=True) for samples in (np.asarray(actual), expected)
        )
        np.testing.assert_array_equal(actual_values, expected_values, strict=True)
        assert stats.chi2_contingency([actual_counts, expected_counts]).pvalue > SIGNIFICANCE_LEVEL
