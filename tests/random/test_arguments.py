"""Invalid arguments of the random ops raise if they are concrete, and are visible in the result if they are traced."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxops.random
from jaxops.random import categorical, choice, randint, randint_like

KEY = jax.random.key(3)
CONVERTERS = pytest.mark.parametrize("convert", [list, np.array, jnp.array, lambda x: jnp.array(x, "bfloat16")])


def assert_raises_eagerly_and_under_jit(sample_values, message):
    for function in (sample_values, jax.jit(sample_values)):
        with pytest.raises(ValueError, match=message):
            function(KEY)


@CONVERTERS
@pytest.mark.parametrize(
    ("values", "replace", "message"),
    [
        ([1, -1, 1], True, "0 or more"),
        ([1, np.nan, 1], True, "0 or more"),
        ([0, 0, 0], True, "need 1 positive"),
        ([0, 1, 0], False, "need 2 positive"),
    ],
)
def test_invalid_concrete_weights_raise(convert, values, replace, message):
    weights = convert(values)
    assert_raises_eagerly_and_under_jit(lambda key: choice(key, 3, (2,), replace, weights), message)


@CONVERTERS
@pytest.mark.parametrize(
    ("row", "replace", "message"),
    [([1, np.nan], True, "holds NaN"), ([-np.inf, -np.inf], True, "has 0"), ([0, -np.inf], False, "has 1")],
)
def test_invalid_concrete_logits_raise(convert, row, replace, message):
    logits = convert([[0, 0], row, [0, 0]])
    assert_raises_eagerly_and_under_jit(lambda key: categorical(key, logits, -1, (2, 3), replace), message)


def test_arrays_on_an_accelerator_are_checked_on_their_device(monkeypatch):
    monkeypatch.setattr("jaxops._ops.random.distribution_arguments.is_on_host", lambda x: False)
    weights, logits = jnp.array([0.0, 1.0]), jnp.array([-np.inf, 0.0])
    assert_raises_eagerly_and_under_jit(lambda key: choice(key, 2, (2,), False, weights), "has 1")
    assert_raises_eagerly_and_under_jit(lambda key: categorical(key, logits, shape=(2,), replace=False), "has 1")


def test_a_negative_weight_that_narrows_to_zero_raises():
    assert_raises_eagerly_and_under_jit(lambda key: choice(key, 2, p=np.array([1, -1e-60])), "0 or more")


@pytest.mark.parametrize("high", [jnp.array(1000), [jnp.array(5), jnp.array(1000)]])
def test_concrete_jax_bounds_are_checked(high):
    assert_raises_eagerly_and_under_jit(lambda key: randint(key, (2,), 0, high, "uint8"), "reaches 999")


def test_an_empty_range_is_found_among_broadcast_bounds():
    low = np.array([[0], [5]])
    assert_raises_eagerly_and_under_jit(lambda key: randint(key, (2, 3), low, [9, 5, 9]), "is empty")
    assert randint(KEY, (2, 3), low, low + np.ones(3, int)).tolist() == [[0] * 3, [5] * 3]


def test_concrete_bounds_are_not_broadcast_into_the_program():
    low, high = -np.arange(300)[:, None], np.arange(1, 301)
    assert len(jax.jit(lambda key: randint(key, (300, 300), low, high)).lower(KEY).as_text()) < 300 * 300


@pytest.mark.parametrize(("dtype", "limit"), [("bfloat16", 256), ("float16", 2048), ("float32", 2**24)])
def test_a_traced_range_that_the_dtype_does_not_represent_gives_nan(dtype, limit):
    low = np.array([-limit, 0, -limit - 1, limit + 1, 7], np.int32)
    high = np.array([limit + 1, limit + 2, 0, 0, 7], np.int32)
    x = np.zeros((50, 5), jnp.dtype(dtype))
    actual = np.asarray(jax.jit(randint_like)(KEY, x, low, high), np.float32)
    assert np.isnan(actual[:, 1:4]).all()
    np.testing.assert_array_equal(actual[:, 0], randint(KEY, x.shape, -limit, limit + 1)[:, 0])
    assert (actual[:, 4] == 7).all()


def test_one_traced_bound_out_of_range_gives_nan():
    assert np.isnan(jax.jit(lambda high: randint_like(KEY, jnp.zeros(9, "bfloat16"), 0, high))(1000)).all()
    assert np.isnan(jax.jit(lambda low: randint(KEY, (9,), low, 0, "float16"))(-5000)).all()
    assert np.isnan(jax.jit(lambda high: randint(KEY, (9,), 0, high, "float32"))(np.nan)).all()


@pytest.mark.parametrize(("low", "high"), [(-3.0, 1e3), (-(2.0**31), 2.0**31), (False, True)])
def test_traced_float_and_bool_bounds_equal_concrete_ones(low, high):
    def sample_values(low, high):
        return randint(KEY, (99,), low, high, "int32")

    np.testing.assert_array_equal(jax.jit(sample_values)(low, high), sample_values(low, high), strict=True)


@pytest.mark.parametrize("seed", [2**32 - 1, -1, 2**40 + 7])
def test_every_seed_gives_the_stream_of_the_stock_key(seed):
    np.testing.assert_array_equal(*(jax.random.key_data(module.key(seed)) for module in (jaxops.random, jax.random)))


def test_choice_takes_a_population_size_as_in_jax():
    np.testing.assert_array_equal(choice(KEY, 1e3, (4,), axis=1), choice(KEY, 1000, (4,)), strict=True)


@pytest.mark.parametrize("keyword", ["impl", "dtype"])
def test_key_takes_the_generator_as_in_jax(keyword):
    assert jaxops.random.key(5, **{keyword: "rbg"}) == jax.random.key(5, impl="rbg")
