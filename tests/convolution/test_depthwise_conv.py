"""`depthwise_conv` against grouped convolutions in JAX, Flax, PyTorch and Paddle."""

import contextlib
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxops
from jaxops.nn import depthwise_conv
from tests.arrays import sample_normal
from tests.convolution.helpers import assert_all_close, compute_value_and_gradients


def convolve_grouped(x, filters, strides=(1, 1), padding="SAME", dilation=(1, 1)):
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(
        x, filters, strides, padding, None, dilation, layout, x.shape[-1], precision="highest"
    )


def generate_pairs(values):
    return st.tuples(values, values)


@settings(max_examples=settings().max_examples // 3)
@given(
    lengths=generate_pairs(st.integers(12, 30)),
    channel_count=st.sampled_from([3, 8, 13, 16, 37]),
    multiplier=st.integers(1, 2),
    taps=generate_pairs(st.integers(1, 4)),
    strides=generate_pairs(st.integers(1, 3)),
    dilation=generate_pairs(st.integers(1, 3)),
    padding=st.sampled_from(["SAME", "SAME_LOWER", "VALID"]) | generate_pairs(generate_pairs(st.integers(-1, 9))),
)
def test_values_and_gradients_equal_a_grouped_convolution(lengths, channel_count, multiplier, taps, **options):
    x, filters = (
        sample_normal((3, *lengths, channel_count)),
        sample_normal((*taps, 1, channel_count * multiplier), seed=1),
    )
    compute_actual, compute_expected = (
        jax.jit(functools.partial(compute_value_and_gradients, functools.partial(convolve, **options)))
        for convolve in (depthwise_conv, convolve_grouped)
    )
    expected = compute_expected(x, filters)
    assert_all_close(compute_actual(x, filters), expected)
    with jaxops.portable():
        assert_all_close(compute_actual(x, filters), expected)


@pytest.mark.parametrize("mode", [contextlib.nullcontext, jaxops.portable])
@pytest.mark.parametrize(("shape", "taps"), [((1, 70, 150, 20), 3), ((2, 20, 20, 4), 14)])
def test_multithreaded_images_and_large_filters(mode, shape, taps):
    x, filters = sample_normal(shape), sample_normal((taps, taps, 1, shape[-1]), seed=1)
    options = {"strides": (2, 1), "dilation": (1, 2)}
    with mode():
        actual = compute_value_and_gradients(functools.partial(depthwise_conv, **options), x, filters)
    assert_all_close(actual, compute_value_and_gradients(functools.partial(convolve_grouped, **options), x, filters))


def test_the_gradient_exports_with_a_symbolic_batch():
    x, filters = sample_normal((2, 9, 9, 4)), sample_normal((3, 3, 1, 4))
    gradient = jax.jit(jax.grad(lambda x, filters: (depthwise_conv(x, filters, strides=2) ** 2).sum(), (0, 1)))
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 9, 9, 4"), np.float32)
    exported = jax.export.export(gradient, platforms=("cpu", "cuda", "tpu"))(spec, filters)
    assert_all_close(exported.call(x, filters), gradient(x, filters))


def test_second_derivatives_and_forward_mode():
    x, filters = sample_normal((2, 9, 10, 8)), sample_normal((3, 2, 1, 8), seed=1)

    def compute_derivatives(convolve):
        convolve = functools.partial(convolve, strides=(2, 1))
        gradient = jax.grad(lambda x, filters: (convolve(x, filters) ** 2).sum(), (0, 1))
        reverse_twice = jax.vjp(gradient, x, filters)[1]((x, filters))
        forward_over_reverse = jax.jvp(gradient, (x, filters), (x, filters))[1]

        def compute_tangent(x, filters):
            return jax.jvp(convolve, (x, filters), (x[::-1], filters[::-1]))[1]

        forward_twice = jax.jvp(compute_tangent, (x, filters), (x, filters))
        reverse_over_forward = jax.grad(lambda x, filters: (compute_tangent(x, filters) ** 2).sum(), (0, 1))(x, filters)
        return (
            *reverse_twice,
            *forward_over_reverse,
            *forward_twice,
            *reverse_over_forward,
            jax.jacfwd(convolve, 1)(x, filters),
        )

    actual, expected = (
        jax.jit(functools.partial(compute_derivatives, f))() for f in (depthwise_conv, convolve_grouped)
    )
    assert_all_close(actual, expected)


def test_a_causal_convolution_reads_no_later_input():
    x = np.ones((300, 8), np.float32)
    x[200] = np.nan
    y = np.asarray(depthwise_conv(x, np.ones((4, 1, 8), np.float32), padding="CAUSAL", dilation=2))
    assert np.flatnonzero(np.isnan(y[:, 0])).tolist() == [200, 202, 204, 206]
    assert y[:8, 0].tolist() == [1, 1, 2, 2, 3, 3, 4, 4]


def test_half_precision_accumulates_in_float32():
    filters = jnp.array([256] + [1] * 8, "bfloat16").reshape(9, 1, 1)
    assert depthwise_conv(jnp.ones((9, 1), "bfloat16"), filters, padding="VALID").item() == 264


def test_values_equal_a_flax_layer():
    layer = nnx.Conv(8, 16, (3, 3), strides=2, feature_group_count=8, use_bias=False, rngs=nnx.Rngs(0))
    x = sample_normal((2, 3, 10, 11, 8))
    assert_all_close([depthwise_conv(x, layer.kernel[...], strides=2)], [layer(x)])


@pytest.mark.live
@pytest.mark.parametrize("library_name", ["torch", "paddle"])
@pytest.mark.parametrize(("taps", "strides", "multiplier"), [(3, (1, 1), 1), (5, (2, 1), 1), (3, (2, 2), 2)])
def test_values_and_gradients_equal_other_libraries(library_name, taps, strides, multiplier):
    library = pytest.importorskip(library_name)
    x, filters = sample_normal((2, 19, 23, 24)), sample_normal((taps, taps, 1, 24 * multiplier), seed=1)
    actual = compute_value_and_gradients(
        functools.partial(depthwise_conv, strides=strides, padding=taps // 2), x, filters
    )

    def to_tensor(array):
        array = np.ascontiguousarray(array)
        return (
            library.tensor(array, requires_grad=True)
            if library_name == "torch"
            else library.to_tensor(array, stop_gradient=False)
        )

    images, weight = to_tensor(x.transpose(0, 3, 1, 2)), to_tensor(filters.transpose(3, 2, 0, 1))
    y = library.nn.functional.conv2d(images, weight, stride=strides, padding=taps // 2, groups=24)
    y.backward(to_tensor(sample_normal(actual[0].shape, seed=2).transpose(0, 3, 1, 2)))
    y, x_gradient, filter_gradient = (t.detach().numpy() for t in (y, images.grad, weight.grad))
    assert_all_close(
        actual, [y.transpose(0, 2, 3, 1), x_gradient.transpose(0, 2, 3, 1), filter_gradient.transpose(2, 3, 1, 0)]
    )
