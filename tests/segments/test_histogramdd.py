"""Exact comparison and accumulation in the histograms of several dimensions."""

import jax
import numpy as np
import pytest

import jaxops
from jaxops.numpy import histogram2d, histogramdd
from jaxops.testing import assert_same
from tests.arrays import sample_edge_cases, sample_normal

TIMESTAMP = 1_700_000_000


def test_each_coordinate_is_compared_in_its_own_dtype(call_op):
    x, x_edges = TIMESTAMP + np.int32([1, 11, 50]), TIMESTAMP + np.int32([0, 10, 20])
    y, y_edges = np.float32([1e-45, -1e-45, 0]), np.float32([-1, 0, 1])
    assert_same(call_op(histogram2d, x, y, [x_edges, y_edges])[0], np.int32([[0, 1], [1, 0]]))


def test_weights_neither_wrap_nor_saturate():
    assert histogramdd(np.zeros((300, 2), np.uint8), 1, weights=np.ones(300, np.uint8))[0].item() == 300
    assert histogramdd(np.zeros((1000, 2), "bfloat16"), 1, weights=np.ones(1000, "bfloat16"))[0].item() == 1000


@pytest.mark.parametrize(("dtype", "limits"), [("float32", (-1, 1)), ("int32", None), ("float16", (0, 3))])
def test_one_dimension_agrees_with_histogram(dtype, limits):
    x = sample_edge_cases(500, dtype)
    counts, (edges,) = histogramdd(x[:, None], 7, [limits])
    assert_same((counts, edges), jaxops.histogram(x, 7, limits), 0)


def test_invalid_edges_raise_if_concrete_and_give_nan_if_traced():
    x, edges = sample_normal(20), np.float32([0, 2, 1])
    with pytest.raises(ValueError, match="histogram2d: the edges in `bins` must ascend"):
        histogram2d(x, x, [2, edges])
    counts, x_edges, y_edges = jax.jit(lambda edges: histogram2d(x, x, [2, edges]))(edges)
    assert not counts.any() and np.isfinite(x_edges).all() and np.isnan(y_edges).all()
