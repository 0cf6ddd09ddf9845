"""The samplers' arguments, invalid parameters, keys, batching and sharding."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding

import jaxops
from jaxops import random
from jaxops._primitives.random import sampler
from jaxops._primitives.random.gamma import gamma_p
from jaxops._primitives.random.sampler_primitive import run_sampler
from jaxops.testing import assert_same, collectives
from tests.random import sampler_references

KEY = jax.random.key(3)
# The range of each parameter, from which values are sampled uniformly in the logarithm.
RANGES = {
    "gamma": [(1e-3, 1e7)],
    "loggamma": [(1e-30, 1e7)],
    "chisquare": [(1e-2, 1e3)],
    "t": [(1e-2, 1e3)],
    "beta": [(1e-3, 1e4), (1e-3, 1e4)],
    "poisson": [(1e-2, 2e9)],
    "binomial": [(1, 1e10), (1e-3, 1)],
    "bernoulli": [(1e-3, 1)],
}
ROW_RANGES = {"dirichlet": [(1e-2, 1e3)], "multinomial": [(1, 1e7), (1e-3, 1)]}
QUICK_NAMES = ["gamma", "poisson"]


def mark_slow_names(names):
    return [pytest.param(name, marks=() if name in QUICK_NAMES else pytest.mark.slow) for name in names]


def sample_params(name, shape, dtype="float32"):
    rng, ranges = np.random.default_rng(0), (RANGES | ROW_RANGES)[name]
    shapes = [shape] * (len(ranges) - 1) + [(*shape, 3) if name in ROW_RANGES else shape]
    return [np.exp(rng.uniform(*np.log(bounds), size)).astype(dtype) for bounds, size in zip(ranges, shapes)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "dtype"), [("gamma", "float32"), ("poisson", "float32"), ("binomial", "float32"), ("beta", "float64")]
)
def test_all_implementations_give_equal_bits(name, dtype):
    op, params = getattr(random, name), sample_params(name, (200_001,), dtype)
    with jax.enable_x64(dtype == "float64"):
        expected = np.asarray(op(KEY, *params))
        with jaxops.portable():
            assert_same(op(KEY, *params), expected, 0)
        if dtype == "float32":
            assert_same(op(KEY, *(x[:7] for x in params)), expected[:7], 0)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["t", "binomial"])
def test_constant_parameters_give_the_same_bits(name):
    op, params = getattr(random, name), [float(x[1]) for x in sample_params(name, (2,))]
    expected = np.asarray(op(KEY, *params, (2000,)))
    assert_same(jax.jit(lambda: op(KEY, *params, (20,)))(), expected[:20], 0)


@pytest.mark.parametrize("name", mark_slow_names(RANGES | ROW_RANGES))
def test_an_element_does_not_depend_on_its_neighbours(name):
    op, params = getattr(random, name), sample_params(name, (3001,))
    changed_params = [x[::-1].copy() for x in params]
    for changed, original in zip(changed_params, params):
        changed[::7] = original[::7]
    assert_same(op(KEY, *changed_params)[::7], op(KEY, *params)[::7], 0)


@pytest.mark.parametrize("param_shape", [(), (5,), (70, 1), (6, 1, 1), (6, 1, 5), (6, 70, 1)])
def test_broadcast_parameters(param_shape):
    (a,), shape = sample_params("gamma", param_shape), (6, 70, 5)
    expected = random.gamma(KEY, np.broadcast_to(a, shape).ravel()).reshape(shape)
    assert_same(random.gamma(KEY, a, shape), expected, 0)


@pytest.mark.parametrize("shape", [(), (3,), (700,), (2048,)])
@pytest.mark.parametrize("name", ["gamma", "bernoulli"])
def test_vmap_over_keys_and_parameters(name, shape):
    op, count = getattr(random, name), 5 if shape >= (700,) else 1100
    keys, (values,) = jax.random.split(KEY, count), sample_params(name, (count,))
    actual = jax.vmap(lambda key, x: op(key, x, shape))(keys, values)
    for i in (0, 3, count - 1):
        expected = np.asarray(op(keys[i], values[i], (2048,)))[: np.prod(shape, dtype=int)].reshape(shape)
        assert_same(np.asarray(actual)[i], expected, 0)


@pytest.mark.slow
@pytest.mark.parametrize("implementation", ["cpu:gamma", "portable:compacted", "portable:flat", "portable"])
def test_nested_vmap_with_a_shared_key_or_parameter(implementation):
    keys, (a,) = jax.random.split(KEY, 9), sample_params("gamma", (7, 5))
    expected = np.array([[random.gamma(key, row) for row in a] for key in keys])
    with jaxops.force_implementation(implementation):
        assert_same(jax.vmap(jax.vmap(random.gamma, (None, 0)), (0, None))(keys, a), expected, 0)
        assert_same(jax.vmap(jax.vmap(random.gamma, (0, None)), (None, 0))(keys, a), expected.swapaxes(0, 1), 0)


@pytest.mark.parametrize("name", mark_slow_names([name for name in RANGES | ROW_RANGES if name != "bernoulli"]))
def test_invalid_traced_parameters_are_visible(name):
    params = sample_params(name, (1200,))
    op = jax.jit(getattr(random, name))
    for index, param in enumerate(params):
        changed = param.copy()
        changed.reshape(len(param), -1)[:3, 0] = -1, np.nan, np.inf
        actual = np.asarray(op(KEY, *params[:index], changed, *params[index + 1 :]))
        assert (actual[:3] == -1).all() if name == "poisson" else np.isnan(actual[:3]).all()
        assert_same(actual[3:], np.asarray(op(KEY, *params))[3:], 0)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["loggamma", "t", "beta", "poisson", "binomial"])
def test_every_float_gives_a_result_in_the_support_or_an_invalid_one(name):
    rng = np.random.default_rng(0)
    params = [rng.integers(0, 1 << 32, 60_000, np.uint32).view(np.float32) for _ in RANGES[name]]
    for param in params:
        param[:1000] = rng.choice(np.float32([0, -0.0, 1, 1e-45, 1.2e-38, 3.4e38, np.inf, np.nan]), 1000)
    actual = np.asarray(jax.jit(getattr(random, name))(KEY, *params))
    with jaxops.portable():
        assert_same(jax.jit(getattr(random, name))(KEY, *params), actual, 0)
    is_valid = np.all([(x > 3e-38) & (x < np.inf) for x in params], 0)
    is_valid &= params[-1] <= {"binomial": 1, "poisson": 2e9}.get(name, np.inf)
    values, limit = actual[is_valid], {"beta": 1, "binomial": params[0][is_valid]}.get(name, np.inf)
    assert ((values <= limit) & (values >= (-np.inf if name in ("t", "loggamma") else 0))).all()


def test_a_method_that_never_accepts_ends_with_nan():
    method = sampler.Method(lambda a: a > 0, lambda source, a: (a, a > 1))
    never_accepting = sampler.Sampler("test_never_accepting", np.dtype("float32"), (method,))
    for count in (1, 1000):
        a = np.float32([0.5, 2] * count)
        actual = run_sampler(gamma_p, never_accepting, a.shape, jax.random.key_data(KEY), a)
        assert_same(actual, np.float32([np.nan, 2] * count))


def test_degenerate_parameters():
    def tile_values(*values):
        return np.float32(values * 1024)

    assert not random.gamma(KEY, tile_values(0, -0.0)).any() and not random.poisson(KEY, tile_values(0, -0.0)).any()
    assert_same(random.beta(KEY, tile_values(0, 2), tile_values(0.1, 0)), tile_values(0, 1))
    assert_same(
        random.binomial(KEY, tile_values(0, 7, 7.9, 3e38), tile_values(0.5, 0, 1, 1)), tile_values(0, 0, 7, 3e38), 0
    )
    assert_same(random.bernoulli(KEY, tile_values(0, 1)), tile_values(0, 1).astype(bool))
    assert_same(
        jax.jit(random.bernoulli)(KEY, tile_values(-1, np.nan, 2, np.inf)), tile_values(0, 0, 1, 1).astype(bool)
    )
    assert_same(random.dirichlet(KEY, tile_values(0, 0.1).reshape(-1, 2)), tile_values(0, 1).reshape(-1, 2))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint32", "float16"])
def test_poisson_saturates_and_marks_rates_beyond_the_dtype(dtype):
    max_rate = {"int32": 2**31 - 128, "uint32": 2**32 - 256, "float16": 60_000}.get(dtype) or np.iinfo(dtype).max
    rates = np.float32([1.1 * max_rate, -1] + [max_rate] * 2000)
    actual = np.asarray(jax.jit(functools.partial(random.poisson, dtype=dtype))(KEY, rates))
    assert_same(actual[:2], np.full(2, np.nan if dtype == "float16" else -1).astype(dtype))
    assert np.abs(actual[2:].astype(float) - max_rate).max() < 6 * max_rate**0.5
    if dtype != "float16":
        assert random.poisson(KEY, np.iinfo(dtype).max, (2002,), dtype).max().item() >= np.iinfo(dtype).max - 2
    with pytest.raises(ValueError, match=f"`lam` must be at least 0, and at most .* {dtype}"):
        random.poisson(KEY, rates[0], dtype=dtype)


@pytest.mark.parametrize("name", mark_slow_names(RANGES | ROW_RANGES))
def test_empty_shapes(name):
    result = getattr(random, name)(KEY, *sample_params(name, (0, 2)))
    assert result.shape == (0, 2, 3)[: result.ndim] and result.ndim == 2 + (name in ROW_RANGES)


def test_every_kind_of_key_and_parameter_gives_the_same_stream():
    expected = random.gamma(KEY, np.float32([2, 3]), (600, 2))
    for key in random.key(3), jax.random.PRNGKey(3), np.uint32([0, 3]):
        assert_same(random.gamma(key, [2, 3], [600, 2]), expected, 0)
    assert_same(random.gamma(KEY, jnp.array([2, 3], "bfloat16"), (600, 2), "bfloat16"), expected.astype("bfloat16"), 0)
    assert_same(random.chisquare(KEY, (4, 6), (600, 2), method="approximate"), 2 * expected, 0)
    assert_same(random.loggamma(KEY, np.array([2.0, 3.0]), (600, 2)), np.log(expected), 1e-5)
    first, second = (random.gamma(jax.random.key(seed, impl="rbg"), 2.0, (1200,)) for seed in (0, 1))
    assert not (first == second).any()


@pytest.mark.parametrize(
    ("name", "params", "expected"),
    [
        ("gamma", (0.5,), [0.4734916, 0.8912951, 0.18541425]),
        ("t", (3.0,), [-0.06352117, 0.94289243, -0.3989552]),
        ("beta", (0.5, 2.0), [0.23165907, 0.15844278, 0.12627292]),
        ("dirichlet", ([1.0, 2.0, 3.0],), [0.10919871, 0.45547318, 0.43532816]),
        ("poisson", (4.0,), [7, 6, 5, 5, 6, 5, 1, 1]),
        ("poisson", (1000000000.0,), [1000025431, 1000012012, 999901528]),
        ("binomial", (30, 0.2), [9, 8, 7, 7, 8, 8, 3, 2]),
        ("binomial", (10000000, 0.7), [6998834, 6999449, 7004511]),
        ("multinomial", (100, [1, 2, 3]), [16, 34, 50, 14, 41, 45]),
        ("bernoulli", (0.5,), [1, 0, 1, 0, 1, 1, 1, 0, 1, 0, 1, 0]),
    ],
)
def test_streams_are_pinned(name, params, expected):
    samples = np.asarray(getattr(random, name)(jax.random.key(0), *params, shape=(1024,)))
    assert_same(samples.ravel()[-len(expected) :], np.array(expected, samples.dtype), 0)


@pytest.mark.slow
@pytest.mark.parametrize("name", RANGES | ROW_RANGES)
def test_float64_streams_are_the_documented_ones(name):
    rng = np.random.default_rng(0)
    params = [rng.uniform(0.1, 1 if name == "bernoulli" else 30, (1100, 40) if name in ROW_RANGES else 1100)]
    params = {"beta": [*params, 0.8], "binomial": [90.0, params[0] / 30], "multinomial": [500.0, *params]}.get(
        name, params
    )
    with jax.enable_x64(True):
        assert_same(getattr(random, name)(KEY, *params), getattr(sampler_references, name)(KEY, *params), 1e-5)


@pytest.mark.parametrize("length", [100, 2000])
def test_bernoulli_resolves_probabilities_below_its_first_16_bits(length):
    indices = np.arange(length, dtype=np.uint64)
    fields = sampler_references.generate_words(KEY, indices // 4) >> (16 * (indices % 4)) & 0xFFFF
    p = np.float32((fields + 0.25) / 2**16)
    actual = random.bernoulli(KEY, p)
    assert_same(actual, sampler_references.bernoulli(KEY, p))
    assert 0.1 < np.mean(np.asarray(actual)) < 0.4


def test_a_python_integer_beyond_int32_is_a_valid_number_of_trials():
    assert_same(random.binomial(KEY, 10**10, 0.5, (2000,)), random.binomial(KEY, 1e10, 0.5, (2000,)), 0)


@pytest.mark.parametrize("length", [5, 4097])
@pytest.mark.parametrize(
    "dtype", ["float32", *(pytest.param(x, marks=pytest.mark.slow) for x in ("float64", "bfloat16"))]
)
def test_uniform_and_normal_give_the_stock_values(dtype, length):
    with jax.enable_x64(dtype == "float64"):
        bounds = np.linspace(-3.3, 9.1, length).astype(dtype), np.array(7.7, dtype)
        assert_same(*(m.uniform(KEY, (length,), dtype, *bounds) for m in (random, jax.random)), 0)
        assert_same(*(m.normal(KEY, (length,), dtype) for m in (random, jax.random)), 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_normal_is_accurate_in_the_tails(dtype):
    with jax.enable_x64(dtype == "float64"):
        actual, expected = (m.normal(KEY, (10_000_000,), dtype) for m in (random, jax.random))
    np.testing.assert_allclose(actual, expected, 16 * np.finfo(dtype).eps)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("jax_threefry_partitionable", False),
        ("jax_legacy_random_uniform", False),
        ("jax_default_prng_impl", "rbg"),
        ("jax_random_normal_mode", "high"),
    ],
)
def test_uniform_and_normal_follow_the_options_of_jax(option, value):
    def compare_with_stock():
        key = jax.random.PRNGKey(1)
        assert_same(*(m.uniform(key, (2001,)) for m in (random, jax.random)), 0)
        for dtype in ("float32", "complex64"):
            with jax.numpy_dtype_promotion("standard"):
                assert_same(*(m.normal(key, (2001,), dtype) for m in (random, jax.random)), 1e-6)

    compare_with_stock()  # the cached programs must not be reused
    previous_value = jax.config.values[option]
    jax.config.update(option, value)
    try:
        compare_with_stock()
    finally:
        jax.config.update(option, previous_value)


@pytest.mark.slow
@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("name", ["dirichlet", "poisson", "bernoulli"])
def test_sharded_parameters_stay_on_their_devices(name, axis_type):
    op, params = getattr(random, name), sample_params(name, (4096,))
    expected = op(KEY, *params)
    mesh = jax.make_mesh((8,), ("d",), axis_types=(axis_type,), devices=jax.devices("cpu"))
    sharding = NamedSharding(mesh, jax.P("d"))
    with jax.set_mesh(mesh):
        arguments = jax.random.key(3), *jax.device_put(params, sharding)
        compiled = jax.jit(op).lower(*arguments).compile()
        actual = compiled(*arguments)
    assert actual.sharding.is_equivalent_to(sharding, actual.ndim)
    assert all(kind == "all-reduce" and size <= 4 for kind, size in collectives(compiled))
    assert_same(actual, expected, 0)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["uniform", "normal", "dirichlet", "beta", "poisson", "bernoulli"])
def test_out_sharding(name):
    params = sample_params(name, ()) if name in RANGES | ROW_RANGES else ()
    op = functools.partial(getattr(random, name), shape=(4096,))
    expected = op(KEY, *params)
    mesh = jax.make_mesh((8,), ("d",), devices=jax.devices("cpu"))
    with jax.set_mesh(mesh):
        compiled = jax.jit(lambda key: op(key, *params, out_sharding=jax.P("d"))).lower(jax.random.key(3)).compile()
        actual = compiled(jax.random.key(3))
    assert actual.sharding.is_equivalent_to(NamedSharding(mesh, jax.P("d")), actual.ndim)
    assert "[4096" not in compiled.as_text()  # no device computes the whole array
    assert_same(actual, expected, 0)


@pytest.mark.parametrize("name", ["uniform", "normal", "bernoulli"])
def test_a_flat_batch_of_keys_gives_each_key_its_stream(name):
    keys, sample = jax.random.split(jax.random.key(0), 3), functools.partial(getattr(random, name), shape=(5,))
    with jaxops.force_implementation("portable:flat"):
        actual = jax.vmap(sample)(keys)
    assert_same(actual, np.stack([sample(key) for key in keys]))
