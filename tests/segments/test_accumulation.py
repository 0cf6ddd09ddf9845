"""The error of a sum does not grow with the number of terms, on any implementation and core count."""

import contextlib
import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxops
from tests.arrays import sample_integers, sample_normal
from tests.processes import run_script

MAX_ERROR_IN_EPSILONS = 8  # `jnp.sum` reaches 4 on these inputs, and a sequential sum thousands


@pytest.fixture(params=["kernels", "portable"])
def implementation(request):
    with jaxops.portable() if request.param == "portable" else contextlib.nullcontext():
        yield


def assert_accurate(actual, expected):
    tolerance = MAX_ERROR_IN_EPSILONS * np.finfo(actual.dtype).eps
    np.testing.assert_allclose(np.asarray(actual, expected.dtype), expected, tolerance)


def to_long_double(x):
    return x.astype(np.clongdouble if np.iscomplexobj(x) else np.longdouble)


def sum_exactly(data, ids, segment_count):
    return np.stack([np.ascontiguousarray(to_long_double(data[ids == i]).T).sum(-1) for i in range(segment_count)])


def make_skewed_ids(length):
    """One segment with nearly all rows, others of every length down to 0, periodic ones, and dropped ids."""
    ids = np.random.default_rng(0).geometric(0.9, length).astype(np.int32) - 1
    ids[::55], ids[1::1024], ids[2::97] = 8, 9, -1
    return ids


@pytest.mark.parametrize("bucket_size", [None, 1000])
def test_segment_sum_of_four_million_terms(implementation, bucket_size):
    total = jaxops.segment_sum(
        np.full(4_000_000, 0.1, np.float32), np.zeros(4_000_000, np.int32), 1, bucket_size=bucket_size
    )
    np.testing.assert_allclose(total, [400_000], rtol=1e-6)


def test_segment_mean_of_ten_million_terms(implementation):
    mean = jaxops.segment_mean(np.full(10_000_000, 100.1, np.float32), np.zeros(10_000_000, np.int8), 1)
    np.testing.assert_allclose(mean, [100.1], rtol=1e-6)


def test_weighted_bincount_of_forty_million_ones(implementation):
    assert jaxops.bincount(np.zeros(40_000_000, np.int8), np.ones(40_000_000, np.float32), length=1) == 40_000_000


def test_weighted_histogram(implementation):
    counts, _ = jaxops.histogram(np.zeros(4_000_000, np.float32), 1, weights=np.full(4_000_000, 0.1, np.float32))
    np.testing.assert_allclose(counts, [400_000], rtol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
@pytest.mark.parametrize(("width", "segment_count"), [(1, 11), (1, 300_000), (3, 11), (11, 11), (11, 300_000)])
def test_segment_sum_of_any_shape(implementation, dtype, width, segment_count):
    ids, data = make_skewed_ids(200_003), np.full((200_003, width), 0.1, dtype)
    data[0] = 1e7  # in float32 every later term is below half an ulp of this
    with jax.enable_x64(dtype == "float64"):
        sums = np.asarray(jaxops.segment_sum(data, ids, segment_count))
    assert_accurate(sums[:11], sum_exactly(data, ids, 11))
    assert not sums[11:].any()


@pytest.mark.parametrize("algorithm", ["", ":sharded", ":float64", ":float64_chunks", ":conditional_tree"])
@pytest.mark.parametrize("shape", [(34,), (1100,), (200_000,), (200_000, 4)])
def test_segment_sum_in_each_jax_implementation(algorithm, shape):
    name = "portable" + algorithm
    ids, data = make_skewed_ids(shape[0]), np.full(shape, 0.1, np.float32)
    with jaxops.force_implementation(name):
        assert jaxops.explain(jaxops.segment_sum, data, ids, 11)[0].implementation == name
        assert_accurate(jaxops.segment_sum(data, ids, 11), sum_exactly(data, ids, 11))


@pytest.mark.parametrize("in_axes", [(0, None), (None, 0), (0, 0)])
def test_segment_sum_under_vmap(in_axes):
    ids, data = make_skewed_ids(100_000), np.full((100_000, 5), 0.1, np.float32)
    operands = [x if axis is None else np.stack([x, x]) for x, axis in zip((data, ids), in_axes)]
    sums = jax.vmap(lambda data, ids: jaxops.segment_sum(data, ids, 11), in_axes)(*operands)
    assert_accurate(sums[1], sum_exactly(data, ids, 11))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("width", [1, 9])
def test_compensation_keeps_infinities(implementation, dtype, width):
    data, ids = np.ones((4000, width), dtype), np.arange(4000, dtype=np.int32) % 4
    data[[4, 5, 6, 2002]] = np.array([np.inf, -np.inf, np.inf, -np.inf])[:, None]
    with jax.enable_x64(dtype == "float64"):
        np.testing.assert_array_equal(jaxops.segment_sum(data, ids, 4)[:, 0], [np.inf, -np.inf, np.nan, 1000])
        np.testing.assert_array_equal(jaxops.cumsum(np.tile(data[::4], 4), 0)[-1, 0], np.inf)
        np.testing.assert_array_equal(jaxops.cumsum(data[::4].repeat(2))[-1], np.inf)


def test_segment_softmax_and_its_gradient(implementation):
    logits, ids = np.tile(np.float32([0, -2.3]), 1_000_000), np.zeros(2_000_000, np.int32)
    shares, pullback = jax.vjp(lambda x: jaxops.segment_softmax(x, ids, 1), logits)
    np.testing.assert_allclose(np.asarray(shares, np.float64).sum(), 1, rtol=1e-6)
    assert np.abs(pullback(jnp.ones_like(shares))[0]).max() < 1e-6 * shares.max()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(1_000_003,), (4000, 32), (50_000, 2)])
def test_cumsum(implementation, dtype, shape):
    x = np.full(shape, 0.1, dtype)
    expected = np.arange(1, shape[0] + 1) * to_long_double(x.flat[0])
    with jax.enable_x64(dtype == "float64"):
        assert_accurate(jaxops.cumsum(x, 0).reshape(shape[0], -1)[:, -1], expected)


def test_product_of_a_zero_and_factors_that_overflow_later(implementation):
    data = np.full(200_000, 2, np.float32)
    data[0] = 0
    assert jaxops.segment_prod(data, np.zeros(200_000, np.int32), 1) == 0


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity masks")
def test_segment_results_do_not_depend_on_the_core_count():
    script = """
        import hashlib, numpy as np, jaxops
        rng = np.random.default_rng(0)
        for width, segment_count in ((1, 7), (1, 90_000), (16, 7), (16, 90_000)):
            data, ids = 1 + rng.normal(size=(300_000, width)) / 999, rng.integers(segment_count, size=300_000)
            for op in (jaxops.segment_sum, jaxops.portable()(jaxops.segment_sum), jaxops.segment_prod):
                print(hashlib.sha256(np.asarray(op(data, ids, segment_count))).hexdigest())
    """
    one_core = "import os; os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})"
    eleven_threads = "import os; os.process_cpu_count = lambda: 11"
    assert len({run_script(setup, script).stdout for setup in ("", one_core, eleven_threads)}) == 1


def multiply_all_except(data, ids, excluded):
    """The product of the factors in the segment of `excluded`, which are left out; or 0 if that is not a derivative."""
    if len(set(excluded)) < len(excluded) or len(set(ids[list(excluded)])) > 1 or ids[excluded[0]] < 0:
        return 0
    return np.prod(to_long_double(np.delete(data, excluded))[np.delete(ids, excluded) == ids[excluded[0]]])


@pytest.mark.parametrize(
    ("factors", "order"),
    [
        ([1e-30, 1e-20, 1e10, 1], 1),
        ([1e30, 1e20, 1e-30, -2], 1),
        ([1e-30, 1e-30, 1e30, 1e30], 1),
        ([np.inf, 2, -3, 1], 1),
        ([np.inf, 0, 3, 1], 1),
        ([np.nan, 2, 3, 1], 1),
        ([0, 1e-30, 1e-20, 1e30], 1),
        ([1e-30, 1e-20, 1e10, 1], 2),
        ([0, 0, 3, -2], 2),
        ([0, 0, 0, 5], 3),
        ([1e-30j, 1e-20, 1e10 + 1e10j, 1], 1),
    ],
)
def test_segment_prod_derivatives(factors, order):
    data = np.array([factors[0], 7, *factors[1:], np.nan, 3], np.complex64 if np.iscomplexobj(factors) else np.float32)
    ids = np.int32([0, 1, 0, 0, 0, -1, 1])

    def compute_total(data):
        return jaxops.segment_prod(data, ids, 2).sum()

    differentiate = compute_total
    for transform in (jax.grad, jax.jacfwd, jax.jacrev)[:order]:
        differentiate = transform(differentiate, holomorphic=np.iscomplexobj(data))
    with np.errstate(all="ignore"):
        expected = [multiply_all_except(data, ids, index) for index in np.ndindex((len(data),) * order)]
        np.testing.assert_allclose(
            np.ravel(differentiate(data)), np.array(expected).astype(data.dtype), 1e-6, np.finfo(data.dtype).tiny
        )


def test_segment_prod_gradient_of_long_segments_under_vmap(implementation):
    data, ids = np.exp(sample_normal((2, 3000, 2)) / 2), sample_integers(3000, 0, 5)
    gradient = jax.vmap(jax.grad(lambda x: jaxops.segment_prod(x, ids, 5).sum()))(data)
    products = np.stack([to_long_double(data)[:, ids == i].prod(1) for i in range(5)], 1)
    np.testing.assert_allclose(gradient, products[:, ids] / data, rtol=2e-5)
