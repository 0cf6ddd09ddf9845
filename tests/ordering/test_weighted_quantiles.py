"""Weighted quantiles against exact rational arithmetic and NumPy."""

import bisect
import itertools
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxops
from jaxops.testing import assert_same
from tests.arrays import sample_normal


def compute_quantile(a, q, weights, op=jaxops.quantile, **options):
    return op(a, q, method="inverted_cdf", weights=weights, **options)


def compute_exact_ranks(weights, q):
    sums = list(itertools.accumulate(map(Fraction, weights.tolist())))
    return [max(bisect.bisect_left(sums, Fraction(x) * sums[-1]), bisect.bisect_right(sums, 0)) for x in q.tolist()]


@pytest.mark.parametrize("is_portable", [False, True])
def test_zero_weights_are_never_selected(is_portable):
    weights = np.random.default_rng(0).random((20, 2000), np.float32)
    weights[:, 1000:] = weights[:, :3] = weights[-1] = 0
    function = jaxops.portable()(compute_quantile) if is_portable else compute_quantile
    actual = function(np.tile(np.arange(2000, dtype=np.float32), (20, 1)), [0, 1], weights, axis=1)
    assert_same(actual, np.float32([[3] * 19 + [np.nan], [999] * 19 + [np.nan]]))


def test_nan_if_only_nan_values_have_weight():
    assert np.isnan(compute_quantile([1, np.nan, 2], 0.5, [0, 5, 0], jaxops.nanquantile))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float64"])
def test_subnormal_weights_are_selected_among_maximal_weights(dtype):
    min_weight, max_weight = jnp.finfo(dtype).smallest_subnormal, jnp.finfo(dtype).max
    weights = np.array([0, min_weight, max_weight, max_weight, 1, max_weight, max_weight, min_weight, 0], dtype)
    with jax.enable_x64(dtype == "float64"):
        assert compute_quantile(np.arange(9.0), [0, 0.5, 1], weights).tolist() == [1, 4, 7]


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "uint32", "uint64", "float16", "float32", "float64"])
def test_cumulative_weights_are_exact(dtype):
    rng = np.random.default_rng(1)
    if np.dtype(dtype).kind == "f":
        half = (rng.random(700) * 2.0 ** rng.integers(-14, 15, 700)).astype(dtype)
    else:
        half = rng.integers(0, 1 if dtype == "bool" else np.iinfo(dtype).max, 700, dtype, endpoint=True)
    # The median is the middle element only if the two equal halves are summed without error.
    weights = np.concatenate([half, np.ones(1, dtype), rng.permutation(half)])
    q = np.float32([0, 0.5, 1, 1e-30, *rng.random(200)])
    order = rng.permutation(len(weights)).astype(np.int32)
    with jax.enable_x64(weights.itemsize == 8):
        for actual in (
            compute_quantile(order, q.astype(np.float64), weights[order]),
            jax.jit(compute_quantile)(order, q, weights[order]),
        ):
            assert actual.tolist() == compute_exact_ranks(weights, q)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_levels_at_cumulative_weights_agree_with_numpy(dtype):
    weights = np.random.default_rng(2).multinomial(100, np.ones(40) / 40, 30).astype(np.int32)
    x, q = sample_normal(weights.shape), (np.arange(101) / 100).astype(dtype)
    assert_same(compute_quantile(x, q, weights, axis=1), compute_quantile(x, q, weights, np.quantile, axis=1), 0)


@pytest.mark.parametrize("weight", [np.int32(3), np.float32(0.1)])
def test_equal_weights_agree_with_the_unweighted_op(weight):
    x, q = sample_normal(100), np.arange(101) / 100
    expected = jaxops.quantile(x, q, method="inverted_cdf")
    assert_same(compute_quantile(x, q, np.full(100, weight)), expected, 0)
    assert_same(
        compute_quantile(np.append(x, np.float32("nan")), q, np.full(101, weight), jaxops.nanquantile), expected, 0
    )


def test_weights_of_the_reduced_axes_broadcast():
    x, weights = sample_normal((3, 4, 5)), np.abs(sample_normal((5, 3), seed=1))
    options = {"axis": (2, 0), "keepdims": True}
    expected = compute_quantile(x, [0.2, 0.7], weights, np.quantile, **options)
    assert_same(compute_quantile(x, [0.2, 0.7], weights, **options), expected, 0)


def test_half_precision_weights_do_not_round_integer_values():
    assert_same(compute_quantile(np.int32([1, 100_001, 200_000]), 0.5, np.ones(3, np.float16)), np.float32(100_001))


@pytest.mark.parametrize("weight", [-1, -1e-45, np.nan, np.inf])
def test_invalid_weights_raise_if_concrete_and_give_nan_if_traced(weight):
    x, weights = sample_normal(3), np.float32([1, weight, 2])
    for concrete in (weights, weights.tolist(), jnp.asarray(weights)):
        with pytest.raises(ValueError, match="`weights` must be finite and non-negative"):
            jax.jit(lambda x, concrete=concrete: compute_quantile(x, 0.5, concrete))(x)
    assert np.isnan(jax.jit(compute_quantile)(x, 0.5, weights))


def test_derivatives_match_jax():
    arguments = np.float32([4, 2, np.nan, 2, 9]), np.float32([0, 0.3, 1]), np.float32([1, 2, 3, 2, 1])
    for jacobian in (jax.jacfwd, jax.jacrev):
        with jax.numpy_dtype_promotion("standard"):
            actual, expected = (
                jacobian(compute_quantile, (0, 1, 2))(*arguments, op) for op in (jaxops.nanquantile, jnp.nanquantile)
            )
        assert_same(actual, expected)
