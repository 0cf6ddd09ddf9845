"""The quantile and counting ops under `vmap`, at asymmetric shapes, sharded and exported."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding, PartitionSpec

import jaxops
import jaxops.numpy
from jaxops.testing import assert_same
from tests.arrays import insert_nans, sample_integers, sample_normal


def compute_weighted_quantile(module, a, q, weights):
    return module.nanquantile(a, q, -1, method="inverted_cdf", weights=weights)


def compute_percentile(module, a, q):
    return module.nanpercentile(a, q, -1)


def compute_histogram(module, a, edges, weights):
    return module.histogram(a, edges, weights=weights)


def measure_bytes(function, *arguments):
    memory = jax.jit(function).lower(*arguments).compile().memory_analysis()
    return memory.temp_size_in_bytes + memory.argument_size_in_bytes + memory.output_size_in_bytes


@pytest.mark.parametrize(
    ("function", "shapes", "in_axes"),
    [
        (compute_percentile, [(100_000,), (1000,)], (None, 0)),
        (compute_percentile, [(100_000, 4), (5,)], None),
        (compute_weighted_quantile, [(20,), (100_000,), (20,)], None),
        (compute_weighted_quantile, [(100_000, 4), (), (4,)], None),
        (compute_weighted_quantile, [(10_000,), (), (100, 10_000)], (None, None, 0)),
        (compute_histogram, [(10,), (1_000_000,), (10,)], None),
        (compute_histogram, [(10_000,), (100, 30), (10_000,)], (None, 0, None)),
        (compute_histogram, [(10_000,), (30,), (100, 10_000)], (None, None, 0)),
    ],
)
def test_memory_is_within_a_small_multiple_of_jax(function, shapes, in_axes):
    def measure_module(module):
        bound_function = functools.partial(function, module)
        arguments = [jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes]
        return measure_bytes(jax.vmap(bound_function, in_axes) if in_axes else bound_function, *arguments)

    with jax.numpy_dtype_promotion("standard"):
        assert measure_module(jaxops.numpy) <= 4 * measure_module(jnp)


@pytest.mark.parametrize("is_mapped", [False, True])
def test_many_weighted_quantiles_share_one_table(is_mapped):
    function, x = functools.partial(compute_weighted_quantile, jaxops), jax.ShapeDtypeStruct((100_000,), np.float32)
    function = jax.vmap(function, (None, 0, None)) if is_mapped else function
    assert measure_bytes(function, x, jax.ShapeDtypeStruct((1000,), np.float32), x) < 25 * 4 * x.size


def test_many_short_rows_agree_with_single_rows():
    x, q = insert_nans(sample_normal((40, 5)), 0.4), np.float32([0, 30, 50, 99])
    function = functools.partial(compute_percentile, jaxops)
    assert_same(jax.jit(function)(x, q), jax.vmap(function, (0, None), 1)(x, q), 0)


def shard_array(x):
    mesh = jax.sharding.Mesh(jax.devices()[:4], "devices")
    return jax.device_put(x, NamedSharding(mesh, PartitionSpec(*[None] * (x.ndim - 1), "devices")))


def test_many_quantiles_of_a_sharded_row():
    x, q = sample_integers((2, 4096), -20, 20, "float32"), np.linspace(0, 100, 200, dtype=np.float32)

    def compute_derivatives(x):
        result, pullback = jax.vjp(lambda x: compute_percentile(jaxops, x, q), x)
        return result, pullback(sample_normal(result.shape))

    assert_same(jax.jit(compute_derivatives)(shard_array(x)), jax.jit(compute_derivatives)(x), 1e-6)
    compiled = jax.jit(lambda x: compute_percentile(jaxops, x, q)).lower(shard_array(x)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 4 * x.nbytes
    assert not re.search(r"\b(4096|1024)\].* all-gather", compiled.as_text())


def test_weighted_quantiles_when_sharded():
    x, q, weights = sample_normal(4096), np.float32([0, 0.3, 1]), np.maximum(sample_normal(4096, seed=1), 0)
    function = jax.jit(functools.partial(compute_weighted_quantile, jaxops))
    assert_same(function(shard_array(x), q, shard_array(weights)), function(x, q, weights), 0)
    sharding = shard_array(x).sharding
    specs = (sharding.spec, PartitionSpec(), sharding.spec)
    per_shard = jax.shard_map(function, mesh=sharding.mesh, in_specs=specs, out_specs=sharding.spec)
    expected = function(x.reshape(4, -1), q, weights.reshape(4, -1)).T.ravel()
    assert_same(jax.jit(per_shard)(x, q, weights), expected, 0)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_tpu_export_has_no_64_bit_arithmetic(dtype):
    def compute_statistics(x, q, limits):
        return (
            compute_percentile(jaxops, x, q),
            compute_weighted_quantile(jaxops, x, [0.1], x),
            jaxops.histogram(x, 7, limits, weights=x),
        )

    shapes = [*jax.export.symbolic_shape("n"), 3, 2]
    exported = jax.export.export(jax.jit(compute_statistics), platforms=["tpu"])
    module = exported(*(jax.ShapeDtypeStruct((n,), dtype) for n in shapes)).mlir_module()
    types = [line.rpartition(" : ")[2] for line in module.splitlines() if "stablehlo." in line]
    assert types and not [x for x in types if re.search(r"tensor<([\d?]+x)*(u?i|f)64>\)? loc", x)]
