"""Each implementation of the convolution primitives, forced on a CPU, and the selection on each platform."""

import functools

import jax
import numpy as np
import pytest

import jaxops
from jaxops.nn import conv2d, depthwise_conv
from tests.arrays import sample_normal
from tests.convolution.helpers import assert_all_close, compute_value_and_gradients, get_filter_shape
from tests.specs import SPECS_BY_NAME

STRIDED = {"strides": 2, "dilation": 2, "padding": ((1, 0), (1, 0))}


def assert_forced_equals_stock(name, op, x, filters, options):
    compute_actual, compute_expected = (
        functools.partial(compute_value_and_gradients, functools.partial(convolve, **options))
        for convolve in (op, jax.default_matmul_precision("highest")(SPECS_BY_NAME[op.__name__].jax_counterpart))
    )
    with jaxops.force_implementation(name):
        assert name in {choice.implementation for choice in jaxops.explain(compute_actual, x, filters)}
        assert_all_close(jax.jit(compute_actual)(x, filters), jax.jit(compute_expected)(x, filters))


@pytest.mark.parametrize(
    ("op", "name"),
    [
        (conv2d, "portable"),
        (conv2d, "portable:patches"),
        (conv2d, "portable:xla_short_sums"),
        (conv2d, "portable:tap_groups"),
        (conv2d, "portable:sharded"),
        (depthwise_conv, "portable"),
        (depthwise_conv, "portable:row_loop"),
    ],
)
def test_forced_jax_implementations_equal_stock_jax(op, name):
    x, filters = sample_normal((2, 9, 9, 3)), sample_normal(get_filter_shape(op, (3, 3), 3, 6), seed=1)
    assert_forced_equals_stock(name, op, x, filters, STRIDED)


@pytest.mark.parametrize(("op", "side", "feature_count"), [(conv2d, 40, 5), (depthwise_conv, 9, 3)])
def test_the_implementations_for_accelerators_equal_those_for_cpu(op, side, feature_count):
    x, filters = sample_normal((2, side, side, 3)), sample_normal(get_filter_shape(op, (3, 3), 3, feature_count))
    compute = functools.partial(compute_value_and_gradients, functools.partial(op, **STRIDED))
    compute = jax.default_matmul_precision("highest")(compute)
    with jaxops.force_implementation("portable:xla_convolution"):
        choices, actual = jaxops.explain(compute, x, filters), jax.jit(compute)(x, filters)
    assert [choice.implementation for choice in choices] == ["portable:xla_convolution"] * 3
    with jaxops.portable():
        assert_all_close(actual, jax.jit(compute)(x, filters))


@pytest.mark.parametrize(
    ("op", "name", "shape", "taps", "feature_count", "strides"),
    [
        (conv2d, "cpu:convolution", (1, 2, 2, 16), (1, 1), 32, 1),
        (conv2d, "cpu:convolution", (1, 3, 4, 32), (2, 3), 32, 2),
        (conv2d, "cpu:convolution_gradient", (1, 1, 1, 4), (1, 1), 16, 1),
        (depthwise_conv, "cpu:depthwise", (1, 1, 1, 16), (1, 1), 16, 1),
        (depthwise_conv, "cpu:depthwise", (1, 3, 19, 17), (1, 1), 17, 2),
        (depthwise_conv, "cpu:depthwise_gradient", (1, 1, 1, 1), (3, 3), 1, 1),
    ],
)
def test_forced_kernels_handle_their_smallest_operands(op, name, shape, taps, feature_count, strides):
    pytest.importorskip("numba")
    x, filters = sample_normal(shape), sample_normal(get_filter_shape(op, taps, shape[-1], feature_count), seed=1)
    assert_forced_equals_stock(name, op, x, filters, {"strides": strides})


@pytest.mark.parametrize("op", [conv2d, depthwise_conv])
@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_accelerators_run_one_xla_convolution_for_each_result(op, platform):
    shapes = (2, 9, 9, 4), get_filter_shape(op, (3, 3), 4, 4)
    function = jax.jit(functools.partial(compute_value_and_gradients, op))
    traced = function.trace(*(jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes))
    expected_count = 1 if (op, platform) == (depthwise_conv, "cuda") else 3  # a GPU fuses the taps of the other two
    assert traced.lower(lowering_platforms=(platform,)).as_text().count("stablehlo.convolution") == expected_count
