"""Edge cases that other libraries get wrong in sorting and order statistics, with literal expected values."""

import jax
import numpy as np
import pytest

import jaxops
from jaxops.testing import assert_same

NAN = np.nan
INF = np.inf
DENORMALS = np.float32([1e-45, -1e-45, 0])
f32 = np.float32
i32 = np.int32


def test_argsort_orders_denormals():
    assert_same(jaxops.argsort(DENORMALS), i32([1, 2, 0]))


def test_partition_keeps_the_smallest_integer():
    assert_same(jaxops.partition(i32([-(2**31), 5, 3]), 1), i32([-(2**31), 3, 5]))


def test_sort_preserves_input_bits():
    nans = np.uint32([0xFFC00001, 0x7FC00002]).view(f32)
    for repeat_count in (1, 300):
        x = np.tile(np.concatenate([nans, f32([0.0, -0.0, -1])]), repeat_count)
        expected = np.concatenate([np.tile(run, repeat_count) for run in (f32([-1]), f32([0.0, -0.0]), nans)])
        assert_same(np.asarray(jaxops.sort(x)).view(np.uint32), expected.view(np.uint32))


def test_top_k_ranks_a_negative_nan_highest():
    assert_same(jaxops.top_k(f32([1, -NAN, INF, 2]), 2), (f32([NAN, INF]), i32([1, 2])))


def test_top_k_breaks_ties_by_index():
    assert_same(jaxops.top_k(f32([1, 2, 5, 4, 5]), 3), (f32([5, 5, 4]), i32([2, 4, 3])))


@pytest.mark.parametrize("length", [3, 4])
def test_median_of_large_float16_values_does_not_overflow(length):
    assert_same(jaxops.median(np.full(length, 40000, np.float16)), np.float16(40000))


def test_quantile_adjacent_to_infinities():
    assert_same(jaxops.quantile(f32([1, 2, INF]), f32([0.5, 0.75, 1])), f32([2, INF, INF]))
    assert_same(jaxops.quantile(f32([-INF, -INF, 2]), f32([0, 0.25, 1])), f32([-INF, -INF, 2]))


def test_median_between_the_extremes_does_not_overflow():
    assert_same(jaxops.median(f32([[3e38, 3e38], [-3e38, 3e38]]), axis=1), f32([3e38, 0]), 1e-6)


def test_64_bit_keys_that_differ_only_in_their_last_bits():
    x = np.int64([[2**62 + 3, -(2**62), 2**62 + 1, 2**62 + 2], [4, 3, 2, 1]])
    with jax.enable_x64(True):
        assert jaxops.argsort(x).tolist() == [[1, 2, 3, 0], [3, 2, 1, 0]]
