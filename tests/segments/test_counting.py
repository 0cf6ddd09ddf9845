"""Exact comparison, accumulation, argument checks and derivatives of bincount and histogram."""

import bisect
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxops
import jaxops.numpy
from jaxops.testing import assert_same
from tests.arrays import sample_normal

TIMESTAMP = 1_700_000_000
INT32_MIN, INT32_MAX = -(2**31), 2**31 - 1
MODULES = pytest.mark.parametrize("module", [jaxops, jaxops.numpy], ids=["jaxops", "jaxops.numpy"])


def count_exactly(values, edges):
    """Python compares integers, floats and fractions exactly."""
    edges = edges if isinstance(edges, list) else np.asarray(edges).tolist()
    counts = [0] * (len(edges) - 1)
    for value in values.tolist():
        if edges[0] <= value <= edges[-1]:
            counts[min(bisect.bisect_right(edges, value), len(counts)) - 1] += 1
    return counts


def divide_exactly(low, high, bin_count):
    return [Fraction(low) + (Fraction(high) - Fraction(low)) * i / bin_count for i in range(bin_count + 1)]


@MODULES
def test_large_integers_against_integer_edges(module):
    values, edges = TIMESTAMP + np.int32([1, 11, 50]), TIMESTAMP + np.int32([0, 10, 20])
    assert module.histogram(values, edges)[0].tolist() == [1, 1]
    assert jax.jit(module.histogram)(values, edges)[0].tolist() == [1, 1]
    assert_same(module.histogram(values, edges, density=True)[0], np.float32([0.05, 0.05]), 1e-6)


def test_integer_edges_are_returned_as_floats_unless_that_rounds_them():
    edges = np.int32([0, 10, 20])
    assert_same(jaxops.histogram([1], edges)[1], edges.astype(np.float32))
    assert_same(jaxops.histogram([1], TIMESTAMP + edges)[1], TIMESTAMP + edges)
    assert_same(jaxops.numpy.histogram([1], TIMESTAMP + edges)[1], (TIMESTAMP + edges).astype(np.float32))


def make_edge_case_values(dtype):
    centers = [0, 1, 127, 255, 2049, 2**24, TIMESTAMP, 2**31, 2**32, 2**53, 2**63]
    integers = sorted({sign * center + offset for center in centers for sign in (-1, 1) for offset in (-1, 0, 1)})
    if np.dtype(dtype).kind in "iu":
        return np.array([x for x in integers if np.iinfo(dtype).min <= x <= np.iinfo(dtype).max], dtype)
    with np.errstate(over="ignore"):
        return np.sort([*map(float, integers), -np.inf, -0.5, -1e-45, 1e-45, 0.1, 0.7, np.inf]).astype(dtype)


@pytest.mark.parametrize(
    ("value_dtype", "edge_dtype"),
    [
        ("int32", "int32"),
        ("int32", "uint32"),
        ("int32", "float32"),
        ("uint32", "int32"),
        ("uint32", "float32"),
        ("uint8", "int8"),
        ("int8", "float16"),
        ("float32", "int32"),
        ("float32", "float32"),
        ("float16", "float32"),
        ("bfloat16", "float16"),
        ("float16", "int32"),
        ("int64", "float64"),
        ("uint64", "int64"),
        ("float64", "int64"),
        ("float32", "float64"),
    ],
)
def test_two_dtypes_are_compared_exactly(value_dtype, edge_dtype):
    values, all_edges = make_edge_case_values(value_dtype), make_edge_case_values(edge_dtype)
    if jnp.issubdtype(values.dtype, jnp.floating):
        values = np.append(values, np.array([np.nan, -np.nan], value_dtype))
    with jax.enable_x64("64" in value_dtype + edge_dtype):
        for last in range(len(all_edges)):
            edges = all_edges[np.minimum(np.arange(len(all_edges)), last)]
            assert jaxops.histogram(values, edges)[0].tolist() == count_exactly(values, edges), edges[-1]


@pytest.mark.parametrize(
    ("dtype", "limits", "bin_count"),
    [
        ("int32", (TIMESTAMP, TIMESTAMP + 100), 7),
        ("int32", (TIMESTAMP + 0.5, TIMESTAMP + 50.0), 4),
        ("int32", (-1e10, 1e10), 4),
        ("int32", (INT32_MIN, INT32_MAX), 70_001),
        ("uint32", (-5, INT32_MAX), 3),
        ("int32", (-30.0, 40.0), 70),
        ("float32", (-30, 40), 70),
        ("float32", (TIMESTAMP + 1, TIMESTAMP + 127), 1),
        ("int64", (TIMESTAMP * 10**9, TIMESTAMP * 10**9 + 100), 7),
        ("float16", (0.1, 3000.1), 1000),
        ("bfloat16", (0.0, 1000.0), 1000),
    ],
)
def test_equal_bins_over_an_explicit_range(dtype, limits, bin_count):
    edges = divide_exactly(*limits, bin_count)
    values = [int(edge) + offset for edge in edges[:: 1 + bin_count // 2000] for offset in (-1, 0, 1)]
    if np.dtype(dtype).kind in "iu":
        values = [x for x in values if np.iinfo(dtype).min <= x <= np.iinfo(dtype).max]
    values = np.array(values).astype(dtype)
    with jax.enable_x64(dtype == "int64"):
        assert jaxops.histogram(values, bin_count, limits)[0].tolist() == count_exactly(values, edges)
        if isinstance(limits[0], int):
            traced = jax.jit(lambda limits: jaxops.histogram(values, bin_count, limits))(limits)
            assert traced[0].tolist() == count_exactly(values, edges)


def test_float64_edges_are_not_narrowed_for_large_integers():
    values, edges = TIMESTAMP + np.arange(30, dtype=np.int32), np.linspace(TIMESTAMP + 0.5, TIMESTAMP + 20, 4)
    assert jaxops.histogram(values, edges)[0].tolist() == count_exactly(values, edges)
    assert_same(
        jaxops.histogram(values, edges, density=True)[0], np.histogram(values, edges, density=True)[0].astype("f"), 1e-6
    )


@pytest.mark.parametrize("limits", [(-1, 1), (-3, 7), (0.1, 0.7), (-3e38, 3e38), (1e-30, 3e-30), (1e6, 1e6 + 1)])
def test_equal_edges_are_correctly_rounded(limits):
    limits = np.float32(limits)
    expected = np.float32([float(edge) for edge in divide_exactly(*limits.tolist(), 10_000)])
    assert_same(jaxops.histogram(sample_normal(3), 10_000, limits)[1], expected, 0)


@pytest.mark.parametrize(
    "values",
    [
        TIMESTAMP + 70 + np.arange(5000, dtype=np.int32),
        np.int32([INT32_MIN, -1, 0, INT32_MAX]),
        np.uint32([2**24 + 3, 2**32 - 1]),
        np.full(3, TIMESTAMP + 1, np.int32),
        np.float32([-3e38, 0, 3e38]),
        np.float16([-60_000, 1, 60_000]),
        sample_normal(1000, "bfloat16"),
        np.array([True, False]),
    ],
)
def test_automatic_range_agrees_with_the_returned_edges(values):
    counts, edges = jaxops.histogram(values, 300)
    assert counts.sum() == len(values)
    assert counts.tolist() == count_exactly(values, edges)


def test_denormal_range_is_not_empty():
    assert jaxops.histogram(np.float32([0, 1e-45, 4e-45, 0.25]), 1, (1e-45, 4e-45))[0].tolist() == [2]


def test_empty_range_extends_by_a_half():
    counts, _ = jaxops.histogram(TIMESTAMP + np.int32([-1, 0, 1]), 4, (TIMESTAMP, TIMESTAMP))
    assert counts.tolist() == [0, 0, 1, 0]


@MODULES
def test_values_are_not_cast_to_the_dtype_of_the_weights(module):
    counts, _ = module.histogram(np.int32([2049, 2051, 70_000]), [2049, 2050, 2052, 80_000], weights=np.ones(3, "e"))
    assert_same(counts, np.float16([1, 1, 1]))


@MODULES
@pytest.mark.parametrize(("dtype", "weight"), [("uint8", 1), ("int8", -128), ("int16", 30_000), ("bool", True)])
def test_bincount_does_not_wrap_narrow_weights(module, dtype, weight):
    weights = np.full(300, weight, dtype)
    assert_same(module.bincount(np.zeros(300, np.int32), weights), np.array([300 * weight], jnp.sum(weights).dtype))


@pytest.mark.parametrize(
    "weights",
    [
        np.int32([2**30 + 1, -(2**30)] * 1000),
        np.int32([INT32_MAX] * 1000 + [-INT32_MAX + 1] * 1000),
        np.int32([INT32_MIN] * 2000),
        np.uint32([2**32 - 1] * 2000),
        np.uint8([255] * 2000),
    ],
)
def test_histogram_sums_integer_weights_exactly(weights):
    counts, _ = jaxops.histogram(np.zeros(len(weights)), 1, weights=weights)
    assert_same(counts, np.float32([sum(weights.tolist())]), 0)


def test_half_precision_density_is_finite_when_the_sums_overflow():
    values, weights = np.float16([0.5, 1.5, 1.5, 1.5] * 100), np.full(400, 60_000, np.float16)
    assert_same(jaxops.histogram(values, 2, (0, 2), weights, density=True)[0], np.float16([0.25, 0.75]))


@MODULES
@pytest.mark.parametrize("convert", [list, np.array, jnp.array])
@pytest.mark.parametrize(
    ("name", "argument"),
    [("bins", [0, 2, 1]), ("bins", [0, 1, np.nan]), ("range", [1, 0]), ("range", [0, np.inf]), ("range", [np.nan, 1])],
)
def test_invalid_concrete_bins_raise(module, convert, name, argument):
    options = {name: convert(argument)}
    with pytest.raises(ValueError, match=f"`{name}`"):
        jax.jit(lambda x: module.histogram(x, **options))(sample_normal(5))


@pytest.mark.parametrize(("name", "argument"), [("bins", [0, 2, 1]), ("range", [1, 0]), ("range", [0, np.inf])])
def test_invalid_traced_bins_give_nan_edges(name, argument):
    counts, edges = jax.jit(lambda x: jaxops.histogram(sample_normal(5), **{name: x}))(np.float32(argument))
    assert np.isnan(edges).all() and not counts.any()


@MODULES
def test_estimated_bin_count_rejects_weights(module):
    assert_same(
        module.histogram(sample_normal(50), "sqrt")[1], jnp.histogram_bin_edges(sample_normal(50), "sqrt"), 1e-6
    )
    with pytest.raises(TypeError, match="weights"):
        module.histogram(sample_normal(50), "sqrt", weights=sample_normal(50))


@pytest.mark.parametrize("density", [False, True])
@pytest.mark.parametrize(
    "options",
    [{}, {"bins": np.float32([-1, 0.25, 0.5, 2])}, {"range": np.float32([-1, 2])}, {"range": np.ones(2, "f")}],
)
def test_histogram_derivatives_match_jax(options, density):
    arguments = {"a": np.float32([-2, -2, 0.1, 0.3, 1.03, 1.1, 3]), "weights": np.abs(sample_normal(7)), **options}

    def compute_derivatives(module, arguments):
        def call_histogram(arguments):
            return module.histogram(density=density, **arguments)

        return jax.jacfwd(call_histogram)(arguments), jax.jacrev(call_histogram)(arguments)

    with jax.numpy_dtype_promotion("standard"):
        actual, expected = (jax.jit(compute_derivatives, static_argnums=0)(m, arguments) for m in (jaxops.numpy, jnp))
    assert_same(actual, expected, 1e-4)
