"""The gradients of a strided slice and a depthwise convolution on four host devices."""

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding

import jaxops
import jaxops.nn
from tests.arrays import sample_normal
from tests.partitioning import run_without_gathering

ROWS = jax.P("rows")


def compute_gradients(x, kernel):
    def compute_loss(x, kernel):
        images = jaxops.strided_slice(x, [1], [1], [None], [2]).reshape(-1, 16, 8)
        return (jaxops.nn.depthwise_conv(images, kernel) ** 2).sum()

    return jax.grad(compute_loss, (0, 1))(x, kernel)


def assert_all_close(actual, expected):
    for a, b in zip(actual, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4)


@pytest.mark.slow
def test_gradients_do_not_depend_on_sharding():
    x, kernel = sample_normal((32, 256)), sample_normal((3, 1, 8))
    expected = jax.jit(compute_gradients)(x, kernel)
    for axis_type in (AxisType.Auto, AxisType.Explicit):
        mesh = jax.make_mesh((4,), ("rows",), axis_types=(axis_type,), devices=jax.devices("cpu"))
        sharded = jax.device_put(x, NamedSharding(mesh, ROWS))
        with jax.set_mesh(mesh):
            actual = run_without_gathering(jax.jit(compute_gradients), sharded, kernel, global_shape=x.shape)
            assert_all_close(actual, expected)

    with jax.set_mesh(mesh):
        specs = ROWS, jax.P()
        per_device = jax.jit(jax.shard_map(compute_gradients, in_specs=specs, out_specs=specs))(sharded, kernel)
    assert_all_close(per_device, expected)
