"""The implementations for a GPU: that one selects them, and their results at sizes that the specs do not reach."""

import functools
import re

import jax
import numpy as np
import pytest

import jaxops
from jaxops._core.dispatch import recorded_choices
from jaxops._primitives.ordering.select import select_p
from jaxops.testing import assert_same
from tests.arrays import sample_edge_cases, sample_integers, sample_normal
from tests.cost.probes import make_placeholder
from tests.ordering.specs import argsort, top_k

M = 1 << 20


def lower_for_cuda(function, *arrays):
    """The names of the selected implementations, and the text of the module."""
    choices = []
    token = recorded_choices.set(choices)
    try:
        text = jax.jit(function).trace(*arrays).lower(lowering_platforms=("cuda",)).as_text()
    finally:
        recorded_choices.reset(token)
    return {choice.implementation for choice in choices}, text


def call_forced(name, function, *arrays):
    with jaxops.force_implementation(f"portable:{name}"):
        assert f"portable:{name}" in {choice.implementation for choice in jaxops.explain(function, *arrays)}
        return jax.jit(function)(*arrays)


@pytest.mark.parametrize(
    ("function", "shape", "dtype", "expected_name"),
    [
        (jaxops.sort, (M,), "float32", "radix"),
        (jaxops.sort, (4096, 256), "float32", "comparator"),
        (jaxops.sort, (4096, 256), "complex64", "comparator"),
        (jaxops.argsort, (4, M), "int32", "flat_radix"),
        (jaxops.argsort, (64, M), "int32", "radix"),
        (jaxops.median, (4 * M,), "float32", "histograms"),
        (functools.partial(jaxops.median, axis=-1), (M, 9), "float32", "pairwise"),
        (functools.partial(jaxops.top_k, k=1), (64, 50_000), "float32", "argmin"),
        (functools.partial(jaxops.top_k, k=8), (64, 50_000), "int32", "unsorted_groups"),
        (functools.partial(jaxops.top_k, k=1000), (64, 50_000), "float16", "top_k_call"),
        (functools.partial(jaxops.unique, size=9), (M,), "uint8", "replicated_table"),
        (functools.partial(jaxops.unique, size=9), (M,), "int32", "bit_counts"),
        (functools.partial(jaxops.bincount, length=9), (M,), "int32", "replicas"),
        (lambda x: jaxops.digitize(x[:4], x), (M,), "float32", "both_directions"),
        (jaxops.linalg.inv, (M, 4, 4), "float32", "fused"),
        (lambda a: jaxops.linalg.solve_triangular(a, a, lower=True), (4096, 32, 32), "float32", "row_major"),
    ],
)
def test_a_gpu_selects_its_implementation_which_has_no_conditional(function, shape, dtype, expected_name):
    names, text = lower_for_cuda(function, make_placeholder(*shape, dtype=dtype))
    assert f"portable:{expected_name}" in names
    assert not re.search(r"stablehlo\.(case|if)\b", text)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8", "float64"])
def test_histograms_select_the_bits_and_indices_of_a_stable_sort(dtype):
    x = sample_edge_cases((2, 600_001), dtype)  # long enough for replicated histograms
    order = argsort(x)
    zero_rank = int(np.argmax(np.take_along_axis(x, order, -1)[0].astype(np.float64) == 0))
    ranks = np.int32([[0, zero_rank, zero_rank + 1, zero_rank + 7, 300_000, 300_000, 599_990, 600_000]])
    with jax.enable_x64(dtype == "float64"):
        select = functools.partial(select_p, output_names=["values", "indices"])
        values, indices = call_forced("histograms", select, x, ranks)
    np.testing.assert_array_equal(indices, order[:, ranks[0]])
    assert np.asarray(values).tobytes() == np.take_along_axis(x, order[:, ranks[0]], -1).tobytes()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["radix", "flat_radix", "comparator"])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_sorts_keep_the_payloads_of_nans(name, dtype):
    x = sample_normal((3, 200)).astype(dtype)
    bits = x.view(f"u{x.itemsize}")
    bits[:, ::5] = np.iinfo(bits.dtype).max - sample_integers((3, 40), 0, 99).astype(bits.dtype)
    with jax.enable_x64(dtype == np.float64):
        assert (
            np.asarray(call_forced(name, jaxops.sort, x)).tobytes() == np.take_along_axis(x, argsort(x), -1).tobytes()
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "k", "dtype"), [((1, 3_000_001), 2, "float32"), ((30, 20_001), 60, "int16"), ((2, 70_001), 9, "int64")]
)
@pytest.mark.parametrize("mode", ["largest", "smallest"])
def test_several_levels_of_unsorted_groups(shape, k, dtype, mode):
    x, function = sample_edge_cases(shape, dtype), functools.partial(jaxops.top_k, k=k, mode=mode)
    x[0] = x[0].flat[0]  # only ties, also with the padding if this is an extreme value
    with jax.enable_x64(dtype == "int64"):
        assert_same(call_forced("unsorted_groups", function, x), top_k(x, k, mode=mode))


@pytest.mark.slow
@pytest.mark.parametrize("op", [jaxops.segment_sum, jaxops.segment_max, jaxops.segment_min, jaxops.segment_prod])
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_replicas_drop_ids_that_are_out_of_range(op, dtype):
    ids = np.sort(sample_integers(20_000, -3, 9))
    data = (1 + sample_normal((20_000, 3)) / 64 if dtype == "float32" else sample_integers((20_000, 3), -9, 9)).astype(
        dtype
    )
    function = functools.partial(op, num_segments=6)
    with jaxops.force_implementation("portable"):
        expected = function(data, ids)
    assert_same(call_forced("replicas", function, data, ids), expected, 1e-4)


@pytest.mark.slow
def test_half_precision_sums_of_sorted_ids_do_not_stall():
    data, ids = np.full(M, 1 / 64, jax.numpy.bfloat16), np.repeat(np.int32([0, 1]), M // 2)
    sums = call_forced("replicas", functools.partial(jaxops.segment_sum, num_segments=2), data, ids)
    assert_same(sums, np.full(2, M / 128, data.dtype))


@pytest.mark.slow
def test_replicated_table_finds_first_indices():
    x = sample_integers(300_000, 0, 200).astype(np.uint8)
    function = functools.partial(jaxops.unique, return_index=True, return_inverse=True, return_counts=True, size=200)
    assert_same(call_forced("replicated_table", function, x), np.unique(x, True, True, True))


@pytest.mark.slow
@pytest.mark.parametrize(("order", "dtype"), [(1, "float32"), (4, "float32"), (3, "complex64")])
def test_fused_inverse_is_not_finite_only_for_a_singular_matrix(order, dtype):
    a = sample_normal((9, order, order), dtype)
    a[0, :, 0] = 0
    inverse = np.asarray(call_forced("fused", jaxops.linalg.inv, a))
    assert not np.isfinite(inverse[0]).all()
    assert_same(inverse[1:], np.linalg.inv(a[1:]), 1e-3)
