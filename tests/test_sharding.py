"""Ops on arrays that are sharded over eight devices: the same results, and no gathering of the input."""

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding

import jaxops
from jaxops.testing import assert_same, collectives
from tests.random.sampler_specs import SPECS as SAMPLER_SPECS
from tests.specs import SPECS
from tests.variants import pair_with_variants

LENGTH = 1 << 13
EACH_AXIS_TYPE = pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit], ids=["auto", "explicit"])


def make_mesh(axis_type):
    return jax.make_mesh((8,), ("d",), axis_types=(axis_type,), devices=jax.devices("cpu"))


def run_sharded(function, arrays, mesh):
    arrays = jax.device_put(arrays, NamedSharding(mesh, jax.P("d")))
    with jax.set_mesh(mesh):
        compiled = jax.jit(function).lower(*arrays).compile()
        return compiled(*arrays), collectives(compiled)


def sample_vectors(distinct_count):
    rng = np.random.default_rng(0)
    x = rng.choice(np.r_[rng.normal(size=distinct_count), 0.0, -0.0], LENGTH).astype(np.float32)
    return x, rng.integers(-1, distinct_count, LENGTH, np.int32)


def insert_nans(x, ids):
    return jax.numpy.where(ids == 3, np.nan, x)


CALLS_ALONG_SHARDED_AXIS = {
    "unique": lambda x, ids: jaxops.unique(ids, True, True, True, size=40),
    "unique_padded": lambda x, ids: jaxops.unique_padded(insert_nans(x, ids), 40),
    "unique_distinct_nans": lambda x, ids: jaxops.unique_padded(insert_nans(x, ids), 40, equal_nan=False),
    "top_k": lambda x, ids: jaxops.top_k(x, 7),
    "median": lambda x, ids: jaxops.median(x),
    "nanquantile": lambda x, ids: jaxops.nanquantile(insert_nans(x, ids), np.array([0.1, 0.9])),
    "median_gradient": lambda x, ids: jax.grad(jaxops.median)(x),
    "bincount": lambda x, ids: jaxops.bincount(ids, length=30),
    "histogram": lambda x, ids: jaxops.histogram(x, 12),
    "cumsum": lambda x, ids: jaxops.cumsum(ids),
    **{
        name: lambda x, ids, name=name: getattr(jaxops, name)(1 + x / 1000, ids, 30)
        for name in jaxops.__all__
        if name.startswith("segment_")
    },
}


@EACH_AXIS_TYPE
@pytest.mark.parametrize("name", CALLS_ALONG_SHARDED_AXIS)
def test_a_sharded_axis_is_not_gathered(name, axis_type):
    function = CALLS_ALONG_SHARDED_AXIS[name]
    for distinct_count in (20, 3000) if "unique" in name else (20,):  # 3000 exceeds `size` on every device
        result, collective_sizes = run_sharded(function, sample_vectors(distinct_count), make_mesh(axis_type))
        assert_same(result, jax.jit(function)(*sample_vectors(distinct_count)), tolerance=1e-4)
        assert collective_sizes
        # Only `unique` sends a whole shard, by ring permutation, when a device's distinct values exceed `size`.
        shard_bytes = 4 * LENGTH // 8
        for collective, size in collective_sizes:
            assert size <= shard_bytes + 4 if collective == "collective-permute" else size < shard_bytes, collective


@EACH_AXIS_TYPE
def test_sorting_along_a_sharded_axis(axis_type):
    x, ids = sample_vectors(500)
    (values, order), _ = run_sharded(
        lambda x, ids: (jaxops.sort(x), jaxops.argsort(ids)), (x, ids), make_mesh(axis_type)
    )
    assert_same(values, np.sort(x, kind="stable"), tolerance=0)
    np.testing.assert_array_equal(order, np.argsort(ids, kind="stable"))


def call_batched_ops(x):
    gradient = jax.grad(lambda x: jaxops.top_k(x, 3)[0].sum() + jaxops.sort(x)[:, 0].sum())(x)
    ordering_results = jaxops.sort(x), jaxops.argsort(x), jaxops.top_k(x, 3), jaxops.lexsort([x, -x]), jaxops.mode(x)
    indices = jaxops.searchsorted(np.arange(-1.0, 2), x)
    return *ordering_results, gradient, jaxops.median(x, 1), jaxops.cumsum(x, 1), indices


@EACH_AXIS_TYPE
def test_a_sharded_batch_axis_stays_sharded_with_no_collective(axis_type):
    x, mesh = sample_vectors(500)[0].reshape(32, -1), make_mesh(axis_type)
    results, collective_sizes = run_sharded(call_batched_ops, (x,), mesh)
    assert_same(results, jax.jit(call_batched_ops)(x), tolerance=1e-4)
    assert not collective_sizes
    assert all(y.sharding.is_equivalent_to(NamedSharding(mesh, jax.P("d")), y.ndim) for y in jax.tree.leaves(results))


def test_kernels_run_on_each_device_inside_shard_map():
    x, mesh = sample_vectors(500)[0].reshape(32, -1), make_mesh(AxisType.Explicit)
    mapped = jax.shard_map(call_batched_ops, mesh=mesh, in_specs=jax.P("d"), out_specs=jax.P("d"))
    results, collective_sizes = run_sharded(mapped, (x,), mesh)
    assert_same(results, jax.jit(call_batched_ops)(x), tolerance=1e-4)
    assert not collective_sizes
    choices = jaxops.explain(mapped, jax.device_put(x, NamedSharding(mesh, jax.P("d"))))
    assert "cpu:sort" in [choice.implementation for choice in choices]


@pytest.mark.slow
@pytest.mark.parametrize(("spec", "mode"), pair_with_variants(SPECS, ["auto", "explicit", "manual"]))
def test_every_op_over_a_sharded_vmap_axis(spec, mode):
    case = next(case for case in spec.cases if case.traceable)
    mesh, function = make_mesh(AxisType.Auto if mode == "auto" else AxisType.Explicit), jax.vmap(case.bind(spec.fn))
    with jax.enable_x64(case.x64):
        arrays = [jax.numpy.stack([x] * 8) for x in case.arrays]
        expected = jax.jit(function)(*arrays)
        if mode == "manual":
            function = jax.shard_map(function, mesh=mesh, in_specs=jax.P("d"), out_specs=jax.P("d"))
        result, collective_sizes = run_sharded(function, arrays, mesh)
        assert_same(result, expected, tolerance=spec.tolerance)
    # The devices agree on when a loop ends: by a count in `expm`, and by a flag in a rejection sampler.
    allowed_sizes = {4} if spec.shares_loop_bound and mode != "manual" else {1} if spec in SAMPLER_SPECS else set()
    assert set(collective_sizes) <= {("all-reduce", size) for size in allowed_sizes}
