"""Which implementation of each ordering primitive is selected, and the ones that the specs' cases rarely reach."""

import functools

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding

import jaxops
from jaxops._primitives.ordering.select import select_p
from jaxops.testing import assert_same
from tests.arrays import sample_edge_cases
from tests.ordering.specs import argsort


def get_selected_name(primitive_name, function, *arrays):
    (name,) = {c.implementation for c in jaxops.explain(function, *arrays) if c.primitive == primitive_name}
    return name


@pytest.mark.parametrize(
    ("k", "dtype", "expected"),
    [
        (4, "float32", "portable:float32_group_maxima"),
        (4, "float64", "portable:group_maxima"),
        (100, "float32", "portable:float32_top_k"),
        (100, "float64", "portable"),
        (200, "float32", "portable"),
    ],
)
def test_top_k_selection_on_cpu(k, dtype, expected):
    with jax.enable_x64(dtype == "float64"), jax.default_device(jax.devices("cpu")[0]):
        assert get_selected_name("top_k", functools.partial(jaxops.top_k, k=k), np.zeros(1000, dtype)) == expected


@pytest.mark.parametrize(
    ("primitive_name", "function", "expected"),
    [
        ("top_k", functools.partial(jaxops.top_k, k=3), "portable:sharded"),
        ("select", jaxops.median, "portable:key_bisection"),
        ("select", functools.partial(jaxops.quantile, q=[0.1, 0.5, 0.9]), "portable:sharded"),
    ],
)
def test_selection_for_a_sharded_row(primitive_name, function, expected):
    sharding = NamedSharding(Mesh(jax.devices("cpu")[:4], "devices"), jax.P("devices"))
    assert get_selected_name(primitive_name, function, jax.device_put(np.zeros(64, np.float32), sharding)) == expected


@pytest.mark.parametrize("name", ["portable", "portable:key_bisection", "portable:sharded"])
def test_select_is_stable(name):
    x, ranks = np.tile(sample_edge_cases((3, 10)), 4), np.int32([[0, 7, 20, 33, 39]])
    select_ranks = functools.partial(select_p, output_names=["values", "indices"])
    expected = argsort(x, dtype=np.int32)[:, ranks[0]]
    with jaxops.force_implementation(name):
        assert get_selected_name("select", select_ranks, x, ranks) == name
        assert_same(jax.jit(select_ranks)(x, ranks), [np.take_along_axis(x, expected, -1), expected], 0)


@pytest.mark.parametrize("row_count", [1, 2000])
def test_sort_kernel_accepts_rows_of_one_element(row_count):
    pytest.importorskip("numba")
    x = sample_edge_cases((row_count, 1))
    with jaxops.force_implementation("cpu:sort"), jax.default_device(jax.devices("cpu")[0]):
        assert get_selected_name("sort", jaxops.sort, x) == "cpu:sort"
        assert_same(jaxops.sort(x), x, 0)
