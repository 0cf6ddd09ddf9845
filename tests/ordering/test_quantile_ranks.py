"""The ranks, arguments and derivatives of the unweighted quantile ops."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxops
import jaxops.numpy
from jaxops._ops.ordering.emulated_float64 import convert_float64
from jaxops._ops.ordering.quantile_ranks import Levels, compute_ranks, convert_traced_levels
from jaxops.testing import assert_same
from tests.arrays import sample_normal

METHODS = ["linear", "lower", "higher", "midpoint", "nearest", "inverted_cdf"]
ARANGE = np.arange(101, dtype=np.float32)
VARIANTS = {
    "quantile": (jaxops.quantile, jaxops.nanquantile, 1),
    "percentile": (jaxops.percentile, jaxops.nanpercentile, 100),
}


def test_nanquantile_does_not_round_the_rank():
    assert jaxops.nanquantile(ARANGE, 0.53, method="lower") == 53
    assert jax.jit(lambda x: jaxops.numpy.nanquantile(x, 0.53, method="lower"))(ARANGE) == 53


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", VARIANTS)
def test_nan_variant_matches_the_base_op_and_numpy(name, method):
    op, nan_op, scale = VARIANTS[name]
    x, q = sample_normal(101), np.arange(201) * scale / 200
    padded = np.insert(x, [0, 7, 7, 101], np.nan)
    expected = op(x, q, method=method)
    numpy_result = getattr(np, name)(x.astype(np.float64), q, method=method).astype(np.float32)
    stride = 2 if method == "nearest" else 1  # at a tie NumPy takes the even rank, and JAX the lower one
    assert_same(expected[::stride], numpy_result[::stride], 1e-6)
    assert_same(nan_op(padded, q.tolist(), method=method), expected, 0)

    q = np.append(q, 1e-45).astype(np.float32)
    expected = op(x, q, method=method)
    assert_same(op(x, jnp.asarray(q), method=method), expected, 0)
    traced = jax.jit(lambda q: [op(x, q, method=method), nan_op(padded, q, method=method)])(q)
    assert_same(traced, [expected, expected], 0)


@pytest.mark.parametrize("method", ["linear", "lower"])
def test_traced_float64_levels_agree_with_concrete_ones(method):
    with jax.enable_x64(True):
        x, q = sample_normal(101, "float64"), np.arange(101.0)
        expected = jaxops.percentile(x, q, method=method)
        assert_same(jaxops.nanpercentile(x, q, method=method), expected, 0)
        assert_same(jax.jit(lambda q: jaxops.percentile(x, q, method=method))(q), expected, 0)


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_traced_percentage_is_not_rounded_by_its_division(dtype):
    assert jax.jit(lambda q: jaxops.percentile(ARANGE, q, method="lower"))(np.array(53, dtype)) == 53


def test_float32_level_matches_jax_rank_in_a_short_row():
    q = np.float32([0.1, 0.7, 0.9])
    for method in ("lower", "higher"):
        assert_same(jax.jit(lambda q: jaxops.quantile(ARANGE[:11], q, method=method))(q), np.float32([1, 7, 9]))  # noqa: B023


@pytest.mark.parametrize("method", ["linear", "nearest", "inverted_cdf"])
@pytest.mark.parametrize(("dtype", "scale"), [("float64", 1), ("float32", 1), ("float32", 100)])
def test_emulated_ranks_equal_float64_ranks(dtype, scale, method):
    rng, size = np.random.default_rng(0), 100_000
    counts = np.minimum(2 ** rng.uniform(0, 31.2, size), 2**31 - 1).astype(np.int32)
    factors = np.maximum(counts - (method != "inverted_cdf"), 1).astype(np.int64)
    near_ties = rng.integers(0, 2 * factors + 1) / (2 * factors)
    choices = [rng.random(size), near_ties, np.nextafter(near_ties, 0), 2 ** rng.uniform(-90, 0, size)]
    q = (np.choose(rng.integers(0, 4, size), choices) * scale).astype(dtype)
    is_float32 = dtype == "float32"

    @jax.jit
    @jax.numpy_dtype_promotion("standard")
    def compute_on_device(q, counts):
        return compute_ranks(convert_traced_levels(q, scale) if is_float32 else Levels(q, False), counts, method)

    rank, fraction = compute_ranks(Levels(q.astype(np.float64) / scale, is_float32), counts, method)
    actual = compute_on_device(q if is_float32 else convert_float64(q), counts)
    assert_same(actual, (rank, fraction.astype(np.float32)), 0)


@pytest.mark.slow
def test_ranks_beyond_the_exact_integers_of_float32():
    length, q = 2**25 + 4, np.float32([0.3, 0.75, 0.999])
    ranks = (q.astype(np.float64) * (length - 1)).astype(np.int32)
    x = jnp.asarray((np.arange(length, dtype=np.int32) + 0x30000000).view(np.float32))
    assert_same(jaxops.quantile(x, q, method="lower"), x[ranks], 0)
    assert_same(jax.jit(lambda x, q: jaxops.nanquantile(x, q, method="lower"))(x, q), x[ranks], 0)


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64"])
def test_interpolation_does_not_round_large_integers(dtype):
    info = np.iinfo(dtype)
    pairs = [(info.min, info.max), (2**24 + 1, 2**24 + 2), (2**24 + 1, 2**24 + 5), (info.max - 1, info.max), (1, 4)]
    with jax.enable_x64(dtype == "int64"):
        actual = jaxops.quantile(np.array(pairs, dtype), [0.5, 0.25], axis=1)
    expected = [[(low + high) / 2, (3 * low + high) / 4] for low, high in pairs]
    np.testing.assert_array_equal(actual, np.array(expected, actual.dtype).T)


def test_vector_q_over_an_empty_axis():
    x, q = np.zeros((0, 3), np.float32), np.float32([0.25, 0.5])
    assert_same(jaxops.nanquantile(x, q, axis=0), np.full((2, 3), np.nan, np.float32))
    assert_same(jaxops.numpy.nanquantile(x, q, axis=0), jnp.nanquantile(x, q, axis=0))
    assert_same(jaxops.numpy.nanpercentile(x, q, keepdims=True), jnp.nanpercentile(x, q, keepdims=True))


def test_integer_median_does_not_cancel():
    assert jaxops.median(np.int32([-(2**30), 2**30 + 1])) == 0.5


@pytest.mark.parametrize(
    "make_q",
    [
        lambda: jnp.array([25, 75]),
        lambda: jnp.array(np.nan),
        lambda: jnp.array(-0.5, jnp.bfloat16),
        lambda: [jnp.array(0.5), jnp.array(1.5)],
        lambda: (0.5, jnp.array(2)),
    ],
)
@pytest.mark.parametrize("op", [jaxops.quantile, jaxops.numpy.nanquantile])
def test_concrete_jax_q_is_checked(op, make_q):
    q = make_q()
    for function in (lambda x: op(x, q), jax.jit(lambda x: op(x, q))):
        with pytest.raises(ValueError, match=r"`q` must lie in \[0, 1\]"):
            function(ARANGE)


@pytest.mark.parametrize("options", [{}, {"method": "lower"}, {"method": "inverted_cdf", "weights": ARANGE + 1}])
def test_traced_q_out_of_range_gives_nan(options):
    q = np.float32([-1e-45, -3, np.nextafter(np.float32(100), 200), np.inf, np.nan, -0.0, 100])
    actual = jax.jit(lambda q: jaxops.nanpercentile(ARANGE, q, **options))(q)
    assert_same(actual, np.float32([np.nan] * 5 + [0, 100]))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", ["quantile", "nanpercentile"])
def test_derivatives_match_jax(name, method):
    x = np.float32([[3, 1, 4, 1.5, 9], [2, 2, 7, 2, 7], [5, np.nan, 1, 8, np.nan], [np.nan] * 5])
    q = np.float32([0, 0.25, 0.3125, 0.5, 0.875, 1]) * (100 if name == "nanpercentile" else 1)

    def compute_derivatives(module):
        function = functools.partial(getattr(module, name), axis=1, method=method)
        with jax.numpy_dtype_promotion("standard"):
            tangent = jax.jvp(function, (x, q), (sample_normal(x.shape), sample_normal(q.shape, seed=1)))[1]
            return tangent, jax.vjp(function, x[:3], q)[1](sample_normal((6, 3), seed=2))

    actual, expected = (jax.jit(compute_derivatives, static_argnums=0)(module) for module in (jaxops.numpy, jnp))
    assert_same(actual, expected, 1e-5)
