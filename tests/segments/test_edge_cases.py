"""Edge cases that other libraries get wrong in counting and segment reductions, with literal expected values."""

import jax
import numpy as np
import pytest

import jaxops
from jaxops.testing import assert_same

NAN = np.nan
INF = np.inf
f32 = np.float32
i32 = np.int32


def test_bincount_drops_negative_values(call_op):
    assert_same(jaxops.bincount(i32([-1, 0])), i32([1]))
    assert_same(call_op(jaxops.bincount, i32([-1, 0]), length=2), i32([1, 0]))


def test_half_precision_sums_do_not_saturate():
    assert_same(jaxops.segment_sum(np.ones(1000, "bfloat16"), np.zeros(1000, i32), 1), np.array([1000], "bfloat16"))
    assert_same(jaxops.histogram(np.zeros(3001, np.float16), 1)[0], i32([3001]))


@pytest.mark.parametrize(
    ("op", "data", "expected"),
    [
        (jaxops.segment_prod, [2, 0, 3, 5], [0, 6, 0, 0]),
        (jaxops.segment_prod, [0, 0, 3, 0], [0, 0, 0, 0]),
        (jaxops.segment_max, [3, 1, 3, 9], [0.5, 0, 0.5, 0]),
        (jaxops.segment_min, [1, 1, 3, 1], [0.5, 0.5, 0, 0]),
        (jaxops.segment_mean, [1, 2, 3, NAN], [1 / 3, 1 / 3, 1 / 3, 0]),
    ],
    ids=["segment_prod at a zero", "segment_prod at two zeros", "segment_max", "segment_min", "segment_mean"],
)
def test_gradients_at_zeros_ties_and_dropped_ids(op, data, expected):
    gradient = jax.jit(jax.grad(lambda x: op(x, i32([0, 0, 0, -1]), 2)[0]))
    assert_same(gradient(f32(data)), f32(expected), 1e-6)


def test_segment_softmax_ignores_masked_and_dropped_scores():
    def get_first_probability(x):
        return jaxops.segment_softmax(x, i32([0, 0, 0, 5]), 2)[0]

    result = jax.jit(jax.value_and_grad(get_first_probability))(f32([1, 1, -INF, INF]))
    assert_same(result, (f32(0.5), f32([0.25, -0.25, 0, 0])), 1e-6)


def test_histogram_of_an_empty_array():
    for actual, expected in zip(jaxops.histogram([], 4), np.histogram([], 4), strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_segment_sum_of_bools_is_rejected():
    with pytest.raises(TypeError, match="astype"):
        jaxops.segment_sum([True, True], [0, 0])


def test_a_dropped_row_does_not_affect_the_softmax_or_its_gradient():
    x, ids = np.float32([[0, 0], [1e30, np.nan], [0, 0]]), np.int32([0, 5, 0])
    probabilities, vjp_function = jax.vjp(lambda x: jaxops.segment_softmax(x, ids, 1), x)
    assert probabilities.tolist() == [[0.5, 0.5], [0, 0], [0.5, 0.5]]
    assert vjp_function(np.float32([[4, 4], [1, 1], [0, 0]]))[0].tolist() == [[1, 1], [0, 0], [-1, -1]]
