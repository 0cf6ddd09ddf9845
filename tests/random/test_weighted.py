"""Weighted sampling: exactness, extreme weights and logits, and cost."""

import bisect
import contextlib
import itertools
import re
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType

import jaxops
from jaxops._primitives.random.inverse_cdf import invert_cdf
from jaxops.random import categorical, choice
from tests.random import specs as reference

KEY = jax.random.key(7)
IMPLEMENTATION_NAMES = [
    "portable",
    "portable:groups",
    "portable:guide_table",
    "portable:uint64",
    "portable:uint64_loop",
]
IMPLEMENTATIONS = pytest.mark.parametrize("context", [contextlib.nullcontext, jaxops.portable])


def invert_cdf_exactly(weights, high, low):
    """In Python integers, for float32 weights."""
    sums = list(itertools.accumulate(int(Fraction(float(weight)) * 2**149) for weight in weights))
    return [bisect.bisect_right(sums, sums[-1] * (int(a) << 32 | int(b)) >> 64) for a, b in zip(high, low)]


def sample_with_many_keys(sample, operand, key_count=400):
    return np.asarray(jax.jit(jax.vmap(sample, (0, None)))(jax.random.split(KEY, key_count), operand))


def get_temporary_bytes(function, *arguments):
    return jax.jit(function).lower(*arguments).compile().memory_analysis().temp_size_in_bytes


@IMPLEMENTATIONS
@pytest.mark.parametrize(("n", "sample_count"), [(50_001, 20_001), (50_001, 90), (1500, 200)])
def test_samples_equal_the_exact_inverse_cdf(n, sample_count, context):
    rng = np.random.default_rng(n)
    weights = (np.exp(3 * rng.normal(size=n)) * (rng.random(n) < 0.7)).astype(np.float32)
    with context():
        actual = choice(KEY, n, (sample_count,), p=weights)
    assert actual.tolist() == invert_cdf_exactly(weights, *reference.generate_words(KEY, sample_count))


@pytest.mark.parametrize("name", [None, *IMPLEMENTATION_NAMES])
@pytest.mark.parametrize(("n", "sample_count"), [(1100, 300), (1100, 40), (5001, 8)])
def test_a_tiny_weight_has_its_own_interval(n, sample_count, name):
    weights = np.zeros(n, np.float32)
    weights[0], weights[1:-1:2], weights[-1] = 1, 3 * 2.0**-45, 1
    # Fractions near 1/2, where the tiny weights are, and both ends of the range.
    offsets = np.random.default_rng(0).integers(-(n << 18), n << 18, sample_count - 2).tolist()
    fractions = [0, 2**64 - 1, *(2**63 + offset for offset in offsets)]
    high, low = np.array([divmod(fraction, 2**32) for fraction in fractions], np.uint32).T

    with jaxops.force_implementation(name) if name else contextlib.nullcontext():
        actual = jax.jit(invert_cdf)(weights[None], (high, low)).tolist()
    assert actual == invert_cdf_exactly(weights, high, low)
    assert len(set(actual)) > sample_count // 2


@IMPLEMENTATIONS
@pytest.mark.parametrize(("n", "sample_count"), [(400, 300), (400, 2), (1000, 1)])
def test_an_invalid_row_gives_n_and_does_not_affect_the_other_rows(n, sample_count, context):
    weights = np.zeros((4, n), np.float32)
    weights[1:, 5], weights[1, 9], weights[2, 9] = 1, np.nan, -1e-45
    with context():
        actual = jax.vmap(lambda p: choice(KEY, n, (sample_count,), p=p))(weights)
    assert [set(row) for row in actual.tolist()] == [{n}, {n}, {n}, {5}]


def test_a_dominant_last_weight_is_sampled_in_range():
    weights = np.zeros(1000, np.float32)
    weights[-1] = 1
    assert choice(KEY, 1000, p=weights) == 999


@IMPLEMENTATIONS
@pytest.mark.parametrize("sample", [lambda key, p: choice(key, len(p), p=p), categorical])
def test_keys_share_one_table(sample, context):
    keys, weights = jax.random.split(KEY, 10_000), np.linspace(0, 1, 100_000, dtype=np.float32)
    with context():
        assert get_temporary_bytes(jax.vmap(sample, (0, None)), keys, weights) < 10 * weights.nbytes
        assert jax.vmap(sample, (0, None))(keys, weights)[-1] == sample(keys[-1], weights)


def test_rows_without_replacement_need_few_temporaries():
    weights = np.ones((100, 10_000), np.float32)
    sample = jax.vmap(lambda key, p: choice(key, len(p), (5,), False, p), (None, 0))
    assert get_temporary_bytes(sample, KEY, weights) < 2.5 * weights.nbytes


@pytest.mark.slow
@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("spec", [jax.P("devices"), jax.P(None, "devices")])
def test_samples_do_not_depend_on_sharding(axis_type, spec):
    def sample_rows(x):
        return [categorical(KEY, x, shape=(count, 4), replace=replace) for count, replace in cases]

    cases = [(1, True), (9, True), (9, False)]
    logits = np.random.default_rng(0).normal(size=(4, 1000)).astype(np.float32)
    logits[0, 3:] = -1e9
    expected = jax.jit(sample_rows)(logits)
    mesh = jax.make_mesh((4,), ("devices",), axis_types=(axis_type,), devices=jax.devices("cpu"))
    with jax.set_mesh(mesh):
        np.testing.assert_equal(*jax.device_get([jax.jit(sample_rows)(jax.device_put(logits, spec)), expected]))


def test_tpu_programs_use_no_64_bit_arithmetic():
    def sample_all(words, x):
        return [choice(words, len(x), (count,), replace, x) for count in (1, 50) for replace in (True, False)]

    program = jax.export.export(jax.jit(sample_all), platforms=["tpu"])(
        jax.random.key_data(KEY), np.ones(999, np.float32)
    )
    assert not re.search(r"[x<](ui|f)64>", program.mlir_module())


@pytest.mark.parametrize(
    "weights",
    [
        np.array([1, 1e-40, 1e-40]),
        np.array([1e300, 1e-300, 1e-300]),
        [1e-60, 1e-90, 1e-90],
        jnp.array([3e38, 1e-45, 1e-45], "float32"),
        np.array([1, 1e-39, 1e-39], jnp.bfloat16),
        np.array([np.inf, 1, 1]),
    ],
)
def test_positive_weights_are_sampled_after_a_dominant_one(weights):
    samples = sample_with_many_keys(lambda key, _: choice(key, 3, (3,), False, weights), None, 50)
    assert set(map(tuple, samples.tolist())) == {(0, 1, 2), (0, 2, 1)}


@pytest.mark.parametrize("replace", [True, False])
@pytest.mark.parametrize(
    ("dtype", "unit"), [("float32", 2.0**-149), ("float32", 2.0**-127), ("float64", 1e-300), ("float64", 1e300)]
)
def test_samples_do_not_depend_on_the_scale_of_the_weights(dtype, unit, replace):
    weights, shape = np.array([1, 0, 3, 8, 2, 0, 1, 5], np.float64), (100 if replace else 6,)
    actual = choice(KEY, 8, shape, replace, (weights * unit).astype(dtype))
    np.testing.assert_array_equal(actual, reference.sample_weighted(KEY, weights, shape, replace))


@pytest.mark.parametrize("replace", [True, False])
def test_float64_denormals_are_sampled_with_x64(replace):
    weights = np.array([1, 0, 3, 8, 2], np.float64)
    with jax.enable_x64(True):
        actual = choice(KEY, 5, (4,), replace, weights * 5e-324)
    np.testing.assert_array_equal(actual, reference.sample_weighted(KEY, weights, (4,), replace))


def test_large_logits_do_not_absorb_the_noise():
    logits = np.array([[0, -1e9, -1e9], [3e38, -3e38, -3e38], [1e30, 0, np.log(3)], [np.inf, 0, np.log(3)]], "f")
    samples = sample_with_many_keys(lambda key, x: categorical(key, x, shape=(3, 4), replace=False), logits, 4000)
    assert (samples[:, 0] == 0).all()
    assert (samples[:, 1] + samples[:, 2] == 3).all()
    np.testing.assert_allclose((samples[:, 1] == 2).mean(0), [0.5, 0.5, 0.75, 0.75], atol=0.04)


def test_float64_logits_beyond_float32_keep_their_order():
    logits = np.array([-1e300, 1e300, -1e200, 1.5e308, -1.5e308, -np.inf])
    assert categorical(KEY, logits, shape=(5,), replace=False).tolist() == [3, 1, 2, 0, 4]
    assert categorical(KEY, [-1e300, -1e299, -np.inf], shape=(9,)).tolist() == [1] * 9


@pytest.mark.parametrize("sample_count", [3, 3000])
def test_the_guide_table_handles_skewed_and_invalid_rows(sample_count):
    weights = np.zeros((5, 300), np.float32)
    weights[1], weights[2], weights[3, -1] = np.linspace(0, 1, 300), 0.9 ** np.arange(300), 1
    weights[4, 0], weights[4, 1:] = 2 - 2.0**-23, 2.0**-26  # the exact total exceeds the rounded one
    high, low = np.random.default_rng(0).integers(2**32, size=(2, sample_count, 1), dtype=np.uint32)
    high[:2, 0] = low[:2, 0] = 0, 2**32 - 1
    results = []
    for name in ("portable:guide_table", "portable"):
        with jaxops.force_implementation(name):
            results.append(jax.jit(invert_cdf)(weights[None], (high, low)))
    np.testing.assert_array_equal(*results, strict=True)


def test_a_symbolic_number_of_classes_exports():
    sample = jax.jit(lambda words, logits: categorical(words, logits, shape=(20,)))
    words, logits = jax.random.key_data(KEY), np.linspace(0, 3, 37, dtype=np.float32)
    program = jax.export.export(sample)(words, jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), np.float32))
    np.testing.assert_array_equal(program.call(words, logits), sample(words, logits), strict=True)
