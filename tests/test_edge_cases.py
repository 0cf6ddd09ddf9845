"""Edge cases that span several families, with literal expected values."""

import jax
import numpy as np
import pytest

import jaxops
import jaxops.numpy
from jaxops.testing import assert_same

DENORMALS = np.float32([1e-45, -1e-45, 0])
f32 = np.float32
i32 = np.int32


def test_searchsorted_and_isin_distinguish_denormals_from_zero():
    assert_same(jaxops.searchsorted(f32([-1e-45, 0, 1e-45]), DENORMALS), i32([2, 0, 1]))
    assert_same(jaxops.isin(DENORMALS, f32([-0.0])), np.array([False, False, True]))


@pytest.mark.parametrize(
    "op",
    [
        jaxops.unique,
        jaxops.unique_padded,
        jaxops.unique_consecutive,
        jaxops.sort,
        jaxops.argsort,
        jaxops.median,
        jaxops.mode,
        jaxops.nonzero,
        jaxops.cumsum,
        jaxops.bincount,
        jaxops.argwhere,
        jaxops.numpy.cumulative_sum,
        lambda x: jaxops.numpy.setxor1d(x[:1], x),
        lambda x: jaxops.numpy.histogram2d(x, x),
        lambda x: jaxops.top_k(x, 1),
        lambda x: jaxops.lexsort([x]),
        lambda x: jaxops.isin(0, x),
        lambda x: jaxops.union1d(x[:1], x),
        lambda x: jaxops.searchsorted(x[:1], x),
        lambda x: jaxops.segment_sum(np.ones(3), x, 2),
    ],
)
def test_integers_that_would_wrap_are_rejected(op):
    with jax.enable_x64(False), pytest.raises(ValueError, match="jax_enable_x64"):
        op(np.int64([0, 2**32, 2**33]))
