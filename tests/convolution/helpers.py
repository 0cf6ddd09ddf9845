"""Filter shapes, gradients and comparison for the convolution tests."""

import jax
import numpy as np

from jaxops.nn import conv2d
from tests.arrays import sample_normal


def get_filter_shape(op, taps, channel_count, feature_count):
    return (feature_count, channel_count, *taps) if op is conv2d else (*taps, 1, feature_count)


def compute_value_and_gradients(convolve, x, filters):
    y, pullback = jax.vjp(convolve, x, filters)
    return y, *pullback(sample_normal(y.shape, seed=2))


def assert_all_close(actual, expected):
    for a, b in zip(actual, expected, strict=True):
        np.testing.assert_allclose(a, b, atol=2e-5 * np.abs(b).max(initial=1), rtol=0, strict=True)
