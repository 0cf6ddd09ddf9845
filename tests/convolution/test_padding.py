"""The padding modes, which must give the shapes and values of `lax.conv_general_dilated`."""

import functools
import itertools

import jax
import pytest

from jaxops.nn import conv2d, depthwise_conv
from tests.arrays import sample_normal
from tests.convolution.helpers import assert_all_close, get_filter_shape

each_op = pytest.mark.parametrize("op", [conv2d, depthwise_conv])


@each_op
@pytest.mark.parametrize("padding", ["SAME", "SAME_LOWER"])
def test_the_output_length_is_the_input_length_over_the_stride(op, padding):
    filters = sample_normal(get_filter_shape(op, (2, 3), 1, 1))
    for length, stride, dilation in itertools.product((0, 1, 7), (1, 4), (1, 3)):
        convolve = functools.partial(op, strides=stride, dilation=dilation, padding=padding)
        output_length = -(-length // stride)
        assert jax.eval_shape(convolve, sample_normal((length, length, 1)), filters).shape[:2] == (output_length,) * 2


@each_op
@pytest.mark.parametrize(
    ("padding", "stride", "dilation"), [("SAME", 1, 2), ("SAME", 2, 1), ("SAME_LOWER", 3, 2), ("SAME", 4, 1)]
)
def test_gradients_export_with_symbolic_lengths(op, padding, stride, dilation):
    def compute_loss(x, filters):
        return (op(x, filters, strides=stride, dilation=dilation, padding=padding) ** 2).sum()

    x, filters = sample_normal((8, 9, 2)), sample_normal(get_filter_shape(op, (3, 2), 2, 2), seed=1)
    compute_gradients = jax.jit(jax.grad(compute_loss, (0, 1)))
    specs = jax.export.symbolic_args_specs((x, filters), ("h, w, 2", "..."))
    exported = jax.export.export(compute_gradients, platforms=("cpu", "tpu"))(*specs)
    assert_all_close(exported.call(x, filters), compute_gradients(x, filters))
