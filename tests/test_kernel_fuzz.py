"""Kernels and portable implementations against NumPy, on random shapes and data that reach every kernel code path.

The quick run covers float32, and the other dtypes are slow tests. For a long run, set `JAXOPS_FUZZ_SEEDS=200` and
`NUMBA_BOUNDSCHECK=1`.
"""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxops

pytestmark = pytest.mark.parametrize("seed", range(int(os.environ.get("JAXOPS_FUZZ_SEEDS", "1"))))

DTYPES = ["float32", "int32", "float64", "int64", "float16", "uint32", "int8", "uint64", "uint16", "bfloat16", "bool"]


@pytest.fixture
def rng(request, seed):
    with jax.enable_x64(True):
        yield np.random.default_rng([seed, *request.node.name.encode()])


@pytest.fixture(params=[DTYPES[0], *(pytest.param(name, marks=pytest.mark.slow) for name in DTYPES[1:])])
def dtype(request):
    return jnp.dtype(request.param)


def sample_length(rng, max_length):
    return int(max_length ** rng.uniform(0.6, 1))


def sample_matrix_shape(rng):
    n = int(rng.choice([rng.integers(2, 40), rng.integers(40, 1100), rng.integers(1100, 150_000)]))
    return max(1, sample_length(rng, 200_000) // n + int(rng.integers(2))), n


def sample_arrays(rng, shape, dtype):
    """Arrays of one shape, which share a compiled program: random bits, special values, duplicates, sorted data."""
    size = int(np.prod(shape))
    if dtype.kind == "b":
        yield from (rng.random(shape) < density for density in (0, 0.001, 0.5, 1))
        return
    random_bits = np.frombuffer(rng.bytes(size * dtype.itemsize), dtype)
    normal = (rng.normal(size=size) * 50).astype(np.int64 if dtype.kind in "iu" else dtype).astype(dtype)
    special = normal.copy()
    if dtype.kind in "iu":
        special_values = [np.iinfo(dtype).min, np.iinfo(dtype).max, 0]
    else:
        special_values = [np.nan, -np.nan, 0.0, -0.0, np.inf, -np.inf, jnp.finfo(dtype).smallest_subnormal]
    special[rng.integers(size, size=size // 50 + 1)] = rng.choice(np.array(special_values, dtype), size // 50 + 1)
    dense = rng.integers(0, size, size).astype(np.float64 if dtype.kind not in "iu" else dtype).astype(dtype)
    few_distinct, many_distinct = (rng.choice(random_bits[:count], size) for count in (3, size // 20 + 1))
    ascending = normal[compute_sort_order(normal)]
    constant = np.full(size, random_bits[0])
    for x in (random_bits, normal, special, dense, few_distinct, many_distinct, ascending, ascending[::-1], constant):
        yield x.reshape(shape)


def widen_bfloat16(x):
    return x.astype(np.float32) if x.dtype == jnp.bfloat16 else x


def compute_sort_order(x, descending=False):
    if descending:
        return (x.shape[-1] - 1 - np.argsort(widen_bfloat16(x)[..., ::-1], kind="stable"))[..., ::-1]
    return np.argsort(widen_bfloat16(x), kind="stable")


def assert_matches(actual, expected, rtol):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if rtol:
        actual, expected = actual.astype(float), expected.astype(float)
        np.testing.assert_allclose(actual, expected, rtol, rtol * np.abs(expected).max(initial=0))
    else:
        np.testing.assert_array_equal(actual.view(f"u{actual.itemsize}"), expected.view(f"u{actual.itemsize}"))


def check_against_reference(function, compute_expected, cases, rtol=None):
    with_kernels = jax.jit(lambda *arrays: function(*arrays))
    without_kernels = jax.jit(jaxops.portable()(lambda *arrays: function(*arrays)))
    with np.errstate(all="ignore"):
        for case in cases:
            case = case if isinstance(case, tuple) else (case,)
            expected = jax.tree.leaves(compute_expected(*case))
            for run_op in (with_kernels, without_kernels, function):
                for actual, expected_leaf in zip(jax.tree.leaves(run_op(*case)), expected, strict=True):
                    assert_matches(np.asarray(actual), np.asarray(expected_leaf), rtol)


def test_sort(rng, dtype):
    descending, output_indices = bool(rng.integers(2)), [(0,), (1,), (0, 1)][rng.integers(3)]

    def compute_expected(x):
        order = compute_sort_order(x, descending)
        return [(np.take_along_axis(x, order, -1), order)[i] for i in output_indices]

    def compute_sort_outputs(x):
        return [(jaxops.sort, jaxops.argsort)[i](x, descending=descending) for i in output_indices]

    check_against_reference(compute_sort_outputs, compute_expected, sample_arrays(rng, sample_matrix_shape(rng), dtype))


def test_top_k(rng, dtype):
    shape, mode = sample_matrix_shape(rng), rng.choice(["largest", "smallest"])
    k = int(shape[1] ** rng.random())

    def compute_expected(x):
        order = compute_sort_order(x, mode == "largest")[:, :k]
        return np.take_along_axis(x, order, -1), order.astype(np.int32)

    check_against_reference(lambda x: jaxops.top_k(x, k, mode=mode), compute_expected, sample_arrays(rng, shape, dtype))


def test_quantile(rng, dtype):
    shape, q = sample_matrix_shape(rng), [0.0, rng.random(), 1.0]

    def compute_expected(x):
        selected = np.take_along_axis(x, compute_sort_order(x), -1)[:, (np.array(q) * (shape[1] - 1)).astype(int)].T
        result_dtype = dtype if jnp.issubdtype(dtype, jnp.floating) else f"f{max(dtype.itemsize, 4)}"
        return np.where((x != x).any(-1), np.array(np.nan).astype(result_dtype), selected.astype(result_dtype))

    check_against_reference(
        lambda x: jaxops.quantile(x, q, -1, method="lower"), compute_expected, sample_arrays(rng, shape, dtype)
    )


def test_unique(rng, dtype):
    n, equal_nan = sample_length(rng, 600_000), bool(rng.integers(3))
    size = int(rng.choice([n, n // 100 + 1]))
    fields = [name for name in jaxops.Unique._fields if name == "count" or rng.integers(3)]

    def compute_expected(x):
        order = compute_sort_order(x)
        sorted_values = widen_bfloat16(x)[order]
        starts = np.r_[
            True, (sorted_values[1:] != sorted_values[:-1]) & ~(equal_nan & (sorted_values[:-1] != sorted_values[:-1]))
        ]
        first, inverse = order[starts], np.empty(n, int)
        inverse[order] = np.cumsum(starts) - 1
        values, indices, counts = (
            np.concatenate([column, np.full(size, fill, column.dtype)])[:size]
            for column, fill in ((x[first], 1), (first, n), (np.bincount(inverse), 0))
        )
        return [getattr(jaxops.Unique(values, indices, inverse, counts, len(first)), name) for name in fields]

    def get_unique_fields(x):
        result = jaxops.unique_padded(x, size, equal_nan=equal_nan, fill_value=1)
        return [getattr(result, name) for name in fields]

    check_against_reference(get_unique_fields, compute_expected, sample_arrays(rng, (n,), dtype))


def test_searchsorted_and_isin(rng, dtype):
    n, m, side = int(300_000 ** rng.random()), sample_length(rng, 300_000), rng.choice(["left", "right"])
    cases = ((x[:n][compute_sort_order(x[:n])], x[n:]) for x in sample_arrays(rng, (n + m,), dtype))

    def compute_expected(row, x):
        row, x = widen_bfloat16(row), widen_bfloat16(x)
        return np.searchsorted(row, x, side).astype(np.int32), np.isin(x, row)

    check_against_reference(
        lambda row, x: (jaxops.searchsorted(row, x, side), jaxops.isin(x, row)), compute_expected, cases
    )


def test_searchsorted_stays_in_bounds_on_an_unsorted_row(rng, dtype):
    n = sample_length(rng, 300_000)
    with np.errstate(all="ignore"):
        for x in sample_arrays(rng, (n,), dtype):
            result = np.asarray(jaxops.searchsorted(x, x[::-1]))
            assert result.min() >= 0 and result.max() <= n


def test_nonzero(rng):
    row_count = int(rng.choice([1, 3, 40]))
    n = sample_length(rng, 2_000_000) // row_count + 1
    size = int(rng.choice([n, n // 7 + 1]))

    def compute_expected(mask):
        return np.stack([np.r_[np.flatnonzero(row), np.full(size, -1)][:size] for row in mask])

    find_indices = jax.vmap(lambda row: jaxops.flatnonzero(row, size=size, fill_value=-1))
    check_against_reference(find_indices, compute_expected, sample_arrays(rng, (row_count, n), np.dtype(bool)))


@pytest.mark.parametrize("is_vector", [True, False])
def test_cumsum(rng, dtype, is_vector):
    shape, axis = (
        ((1, 100_000 + sample_length(rng, 900_000)), 1)
        if is_vector
        else (sample_matrix_shape(rng), int(rng.integers(2)))
    )
    x = rng.normal(size=shape)
    if jnp.issubdtype(dtype, jnp.floating):
        rtol = max(1e-5, float(jnp.finfo(dtype).eps))
        check_against_reference(
            lambda x: jaxops.cumsum(x, axis), lambda x: np.cumsum(x, axis, float).astype(dtype), [x.astype(dtype)], rtol
        )
    else:
        x = x > 0 if dtype.kind == "b" else (1000 * x).astype(int).astype(dtype)
        check_against_reference(
            lambda x: jaxops.cumsum(x, axis), lambda x: np.cumsum(x, axis, int if dtype.kind == "b" else dtype), [x]
        )


def test_segments(rng, dtype):
    width, is_float = int(rng.choice([1, 1, 9, 32])), jnp.issubdtype(dtype, jnp.floating)
    n = sample_length(rng, 400_000) // width + 1
    segment_count = int(n ** rng.uniform(0, 1.05))
    data, ids = rng.integers(-9, 9, (n, width)).astype(dtype), rng.integers(-2, segment_count + 2, n)
    summed_dtype = np.dtype(np.int32) if dtype.kind == "b" else dtype  # `segment_sum` takes no bool

    def compute_expected(data, ids):
        in_range = (ids >= 0) & (ids < segment_count)
        minimum = -np.inf if is_float else dtype.kind != "b" and np.iinfo(dtype).min
        sums, maxima = (
            np.zeros((segment_count, width), float if is_float else summed_dtype),
            np.full((segment_count, width), minimum, dtype),
        )
        np.add.at(sums, ids[in_range], data[in_range].astype(sums.dtype))
        np.maximum.at(maxima, ids[in_range], data[in_range])
        return sums.astype(summed_dtype), maxima, np.bincount(ids[in_range], minlength=segment_count)

    def reduce_segments(data, ids):
        sums = jaxops.segment_sum(data.astype(summed_dtype), ids, segment_count)
        return sums, jaxops.segment_max(data, ids, segment_count), jaxops.bincount(ids, length=segment_count)

    check_against_reference(reduce_segments, compute_expected, [(data, ids), (data, np.sort(ids))])
