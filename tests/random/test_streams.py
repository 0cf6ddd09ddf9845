"""Streams, keys and edge cases of `jaxops.random`."""

import hashlib
import itertools
import pickle
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from hypothesis import given
from hypothesis import strategies as st

import jaxops
import jaxops.testing
from jaxops._primitives.random.threefry import generate_words, scale_fraction
from jaxops.random import categorical, choice, permutation, randint, randint_like
from tests.arrays import INTEGERS
from tests.random import specs as reference

KEY = jax.random.key(2024)
TRACED_RANDINT = jax.jit(randint, static_argnums=(1, 4))


# Users' results depend on these values. If one changes, the change is wrong.
@pytest.mark.parametrize(
    ("sample", "digest"),
    [
        (lambda: randint(KEY, (300, 100), -7, 10**9), "bf63ab53bfd1"),
        (lambda: permutation(KEY, 64), "473afe6d5e82"),
        (lambda: permutation(KEY, 1000), "8ccb427034dc"),
        (lambda: permutation(KEY, 40_001), "010c9f1d2fe7"),
        (lambda: permutation(KEY, np.arange(60).reshape(6, 10), 1, independent=True), "951161a58d5e"),
        (lambda: choice(KEY, 9, (100,), p=np.arange(9.0)), "e9914ea0727a"),
        (lambda: choice(KEY, 90, (20,), replace=False, p=np.arange(90.0)), "cb99253fb1fe"),
        (lambda: categorical(KEY, np.arange(12.0).reshape(2, 6) / 4, shape=(50, 2)), "748e6b771952"),
    ],
)
def test_streams_are_pinned(sample, digest):
    assert hashlib.sha256(np.asarray(sample(), "<i8").tobytes()).hexdigest()[:12] == digest


@pytest.mark.parametrize("partitionable", [True, False])
def test_the_fused_key_gives_the_stock_bits(partitionable):
    def sample_all(key):
        first, second = jax.random.split(jax.random.fold_in(key, 3))
        bits = [jax.random.bits(first, (3, 5), dtype) for dtype in ("uint8", "uint32", "uint64")]
        return *bits, jax.random.normal(second, (), "float32")

    with jax.enable_x64(True), jax.threefry_partitionable(partitionable):
        actual, expected = jax.jit(
            lambda seed: (sample_all(jaxops.random.key(seed)), sample_all(jax.random.key(seed)))
        )(2**40 + 1)
    for a, b in zip(actual, expected):
        np.testing.assert_array_equal(a, b, strict=True)


def test_the_fused_key_compiles_to_no_loop():
    assert "while" not in jax.jit(lambda key: jax.random.uniform(key, (99,))).lower(jaxops.random.key(0)).as_text()


def test_the_fused_key_in_flax():
    def run_model(key):
        rngs = nnx.Rngs(key)
        return nnx.Sequential(nnx.Linear(4, 8, rngs=rngs), nnx.Dropout(0.5, rngs=rngs))(np.ones((2, 4), np.float32))

    np.testing.assert_array_equal(
        *jax.jit(lambda *keys: list(map(run_model, keys)))(jaxops.random.key(1), jax.random.key(1))
    )


def test_the_functions_that_require_the_stock_key():
    key = jaxops.random.key(2024)
    with pytest.raises(NotImplementedError):
        jax.random.poisson(key, 3.0)
    with pytest.raises(ValueError, match="unrecognized PRNG implementation"):
        jax.random.wrap_key_data(jax.random.key_data(key), impl=str(jax.random.key_impl(key)))
    assert jax.random.wrap_key_data(jax.random.key_data(key)) == KEY


def test_every_kind_of_key_works():
    samples = [randint(key, (9,), 0, 1000).tolist() for key in (KEY, jaxops.random.key(2024), jax.random.PRNGKey(2024))]
    assert samples[0] == samples[1] == samples[2]
    assert len({tuple(randint(jax.random.key(seed, impl="rbg"), (9,), 0, 1000).tolist()) for seed in range(3)}) == 3


def test_counters_carry_past_two_to_the_32():
    key = jax.random.key_data(KEY)
    program = (
        jax.jit(lambda key: [words[-1, -1] for words in generate_words(key, (70_001, 70_003))]).lower(key).compile()
    )
    assert program.memory_analysis().temp_size_in_bytes < 2**24  # XLA computes the last element alone
    counter = np.array(divmod(70_001 * 70_003 - 1, 2**32), np.uint32)
    np.testing.assert_array_equal(program(key), jax.extend.random.threefry_2x32(key, counter))


@given(st.lists(st.integers(0, 2**32 - 1) | st.sampled_from([0, 1, 2**32 - 1]), min_size=3, max_size=3))
def test_scaling_in_32_bits_is_exact(words):
    high, low, span = words
    assert jax.jit(scale_fraction)(*np.array(words, np.uint32)).item() == (high << 32 | low) * (span or 2**32) >> 64


def test_32_bit_samples_need_no_64_bit_arithmetic_on_tpu():
    sample = jax.jit(lambda key: (randint(key, (100,), 0, 7), permutation(key, 100)))
    assert "xui64" not in jax.export.export(sample, platforms=["tpu"])(KEY).mlir_module()


@given(st.data(), st.sampled_from(["int8", "uint32", "int64"]), st.sampled_from(["int32", "uint64"]))
def test_traced_bounds_are_clipped_to_the_dtype(data, dtype, bound_dtype):
    limits, bound_limits = np.iinfo(dtype), np.iinfo(bound_dtype)
    edges = [n for n in (limits.min, limits.max, limits.max + 1, 0, 1) if bound_limits.min <= n <= bound_limits.max]
    low, high = (data.draw(st.integers(bound_limits.min, bound_limits.max) | st.sampled_from(edges)) for _ in range(2))
    first, last = (min(max(n, limits.min), limits.max) for n in (low, high - 1))
    with jax.enable_x64(True):
        actual = TRACED_RANDINT(KEY, (16,), np.array(low, bound_dtype), np.array(high, bound_dtype), dtype)
    np.testing.assert_array_equal(
        actual, reference.randint(KEY, (16,), first, max(first, last) + 1, dtype), strict=True
    )


def test_randint_like_gives_the_same_values_for_every_pair_of_dtypes():
    dtypes = ["bool", *INTEGERS, "float16", "bfloat16", "float32", "float64"]
    expected = {low: reference.randint(KEY, (10, 12), low, 100) for low in (-100, 0)}
    with jax.enable_x64(True):
        for input_dtype, dtype in itertools.product(dtypes, [None, *dtypes]):
            low = 0 if (dtype or input_dtype).startswith("u") else -100
            actual = randint_like(KEY, np.zeros((10, 12), input_dtype), low, 100, dtype)
            np.testing.assert_array_equal(actual, expected[low].astype(dtype or input_dtype), strict=True)


def test_new_bounds_do_not_compile_again():
    randint(KEY, (9,), 0, 1000)
    with jaxops.testing.count_compilations() as programs:
        assert randint(KEY, [9], np.int64(5), 6.0).tolist() == [5] * 9
    assert not programs


def test_a_sample_is_a_prefix_of_the_permutation():
    assert choice(KEY, 1000, (5,), replace=False).tolist() == permutation(KEY, 1000)[:5].tolist()


@pytest.mark.parametrize("replace", [True, False])
def test_impossible_and_extreme_distributions(replace):
    inf, nan = np.inf, np.nan

    def collect_outcomes(sample, rows):
        samples = jax.vmap(jax.vmap(sample, (0, None)), (None, 0))(
            jax.random.split(KEY, 50), np.array(rows, np.float32)
        )
        return [set(row.ravel().tolist()) for row in np.asarray(samples)]

    weights = [[0, 0, 0], [1, nan, 1], [1, -1, 1], [inf, 1, inf], [3e38, 0, 3e38], [2e-38, 2e-38, 0], [0, 1, 0]]
    expected = [{3}, {3}, {3}, {0, 2}, {0, 2}, {0, 1}, {1} if replace else {1, 3}]
    assert collect_outcomes(lambda key, p: choice(key, 3, (2,), replace, p), weights) == expected
    logits = [
        [-inf] * 3,
        [1, nan, 1],
        [nan] * 3,
        [inf, 1, inf],
        [3e38, -inf, 3e38],
        [-1e30, -1e30, -inf],
        [-inf, 1, -inf],
    ]
    assert collect_outcomes(lambda key, row: categorical(key, row, shape=(2,), replace=replace), logits) == expected


def test_an_impossible_sample_from_an_array_is_nan():
    sample = jax.jit(lambda p: choice(KEY, [1.0, 2.0], (2,), False, p))
    np.testing.assert_array_equal(sample(jnp.array([0.0, 1.0])), [2, np.nan])


def test_a_symbolic_batch_axis_exports():
    def sample_all(words, x):
        return randint_like(words, x, 0, 9), categorical(words, x), permutation(words, x, 1, independent=True)

    words, x = jax.random.key_data(KEY), np.arange(15, dtype=np.float32).reshape(3, 5) / 9
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 5"), np.float32)
    for loaded, direct in zip(
        jax.export.export(jax.jit(sample_all))(words, spec).call(words, x), jax.jit(sample_all)(words, x)
    ):
        np.testing.assert_array_equal(loaded, direct, strict=True)


def test_the_fused_key_gives_the_stock_bits_at_a_long_odd_length():
    def sample_bits(key):
        return jax.vmap(lambda key: jax.random.bits(key, (40_001,)))(jax.random.split(key, 9))

    fused_key, stock_key = jaxops.random.key(5), jax.random.key(5)
    np.testing.assert_array_equal(sample_bits(fused_key), sample_bits(stock_key))
    np.testing.assert_array_equal(jax.random.uniform(fused_key, (40_001,)), jax.random.uniform(stock_key, (40_001,)))


@pytest.mark.parametrize("replace", [True, False])
def test_the_padding_of_an_odd_number_of_weights_is_never_sampled(replace):
    key, n = jax.random.key(0), 10_007
    logits = jnp.full(n, -jnp.inf).at[-2:].set(0)
    indices = jax.jit(lambda logits: categorical(key, logits, shape=(30,), replace=replace))(logits)
    assert set(indices.tolist()) == ({n - 2, n - 1} if replace else {n - 2, n - 1, n})
    assert jax.jit(lambda p: choice(key, n, (2,), replace, p))(jnp.zeros(n)).tolist() == [n, n]


def test_a_few_weighted_samples_are_a_prefix_of_many():
    key, logits = jax.random.key(0), 3 * jax.random.normal(jax.random.key(1), (3, 20_001))
    short, long = (jaxops.random.categorical(key, logits, shape=(count, 3)) for count in (30, 3000))
    np.testing.assert_array_equal(short, long[:30])


def test_the_fused_key_pickles_without_a_private_module_path():
    key = jaxops.random.key(7)
    data = pickle.dumps(key)
    assert b"jaxops._" not in data
    assert b"jaxops.random" in data
    assert b"_generate_bits" in data  # stored keys refer to this name
    assert pickle.loads(data) == key
    assert jax.random.bits(pickle.loads(data)) == jax.random.bits(jax.random.key(7))


@pytest.mark.parametrize("name", ["portable", "portable:padded"])
def test_each_implementation_of_the_fused_key_gives_the_stock_bits(name):
    def sample_bits(key):
        return [jax.random.bits(key, (1001,), dtype) for dtype in ("uint8", "uint32", "uint64")]

    with jax.enable_x64(True), jaxops.force_implementation(name):
        assert {choice.implementation for choice in jaxops.explain(sample_bits, jaxops.random.key(5))} == {name}
        actual, expected = (jax.jit(sample_bits)(module.key(5)) for module in (jaxops.random, jax.random))
    np.testing.assert_equal(*jax.device_get([actual, expected]))


def sample_odd_lengths(seed, weights):
    """`choice` with weights and without replacement is absent, because it contains a data-dependent `cond`."""
    key, n = jaxops.random.key(seed), len(weights)
    return (
        jax.random.uniform(key, (n,)),
        randint(key, (n,), 0, 7),
        permutation(key, n),
        choice(key, n, (n,), p=weights),
        categorical(key, weights, shape=(n,)),
    )


@pytest.mark.parametrize("platform", ["cpu", "cuda", "tpu"])
def test_an_export_at_an_odd_length_has_no_opaque_predicate_or_padding(platform):
    program = jax.export.export(jax.jit(sample_odd_lengths), platforms=[platform])(0, np.ones(10_007, np.float32))
    assert "stablehlo.case" not in program.mlir_module()
    lengths = {int(length) for length in re.findall(r"[<x](\d+)(?=x)", program.mlir_module())}
    assert max(lengths) == 10_007


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_an_accelerator_program_at_an_odd_length_has_no_opaque_predicate(platform):
    traced = jax.jit(sample_odd_lengths).trace(0, np.ones(10_007, np.float32))
    assert "stablehlo.case" not in traced.lower(lowering_platforms=(platform,)).as_text()
