"""Random ops on four host devices."""

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding

import jaxops
import jaxops.random
from tests.arrays import sample_normal
from tests.partitioning import run_without_gathering

ROWS = jax.P("rows")


def sample_all(key, x):
    return (
        jaxops.randint_like(key, x, -5, 10**6),
        jaxops.random.categorical(key, x),
        jaxops.random.permutation(key, x, 1),
        jaxops.random.permutation(key, x, 1, independent=True),
    )


def make_mesh(axis_type):
    return jax.make_mesh((4,), ("rows",), axis_types=(axis_type,), devices=jax.devices("cpu"))


def assert_all_equal(actual, expected):
    for a, b in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(a, b, strict=True)


@pytest.mark.slow
def test_values_do_not_depend_on_sharding():
    key, x = jaxops.random.key(3), sample_normal((32, 256))
    expected = jax.jit(sample_all)(key, x)
    uniform = np.asarray(jax.random.uniform(jax.random.key(3), x.shape))
    for axis_type in (AxisType.Auto, AxisType.Explicit):
        mesh = make_mesh(axis_type)
        sharding = NamedSharding(mesh, ROWS)
        sharded = jax.device_put(x, sharding)
        with jax.set_mesh(mesh):
            key = jaxops.random.key(3)
            assert jaxops.randint_like(key, sharded, 9).sharding.is_equivalent_to(sharding, 2)
            function = (
                jax.jit(sample_all, out_shardings=sharding) if axis_type == AxisType.Auto else jax.jit(sample_all)
            )
            assert_all_equal(run_without_gathering(function, key, sharded, global_shape=x.shape), expected)

    with jax.set_mesh(mesh):
        np.testing.assert_array_equal(jax.random.uniform(key, x.shape, out_sharding=ROWS), uniform)
        samples = jaxops.random.randint(key, x.shape, -5, 10**6, "float32", out_sharding=ROWS)
        assert samples.sharding.is_equivalent_to(sharding, 2)
        np.testing.assert_array_equal(samples, expected[0])
        indices = np.asarray(jaxops.random.permutation(key, 32))
        np.testing.assert_array_equal(jaxops.random.permutation(key, sharded), x[indices])

        per_device = jax.jit(jax.shard_map(sample_all, in_specs=(jax.P(), ROWS), out_specs=ROWS))(key, sharded)
    assert_all_equal([np.asarray(y)[:8] for y in per_device], [y[:8] for y in expected])  # counters start at 0 on each


@pytest.mark.slow
@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_odd_lengths_with_a_sharded_batch_of_keys(axis_type):
    weights = np.linspace(1, 2, 1001, dtype=np.float32)

    def sample_vectors(key):
        weighted = [jaxops.random.choice(key, 1001, (301,), replace, weights) for replace in (True, False)]
        return jax.random.bits(key, (1001,)), *weighted

    keys, sample_batch = jax.random.split(jaxops.random.key(3), 4), jax.vmap(sample_vectors)
    expected = jax.jit(sample_batch)(jax.random.split(jax.random.key(3), 4))
    sample_shard = jax.shard_map(lambda keys: [y[None] for y in sample_vectors(keys[0])], in_specs=ROWS, out_specs=ROWS)
    with jax.set_mesh(make_mesh(axis_type)):
        sharded_keys = jax.device_put(keys, ROWS)
        results = [jax.jit(function)(sharded_keys) for function in (sample_batch, sample_shard)]
    for actual in results:
        assert_all_equal(actual, expected)
