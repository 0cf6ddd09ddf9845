"""Exact comparison across dtypes, invalid arguments and costs in the search ops."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxops
from jaxops._primitives.search.binary_search import search_sorted_row
from jaxops.testing import assert_same
from tests.arrays import sample_normal
from tests.search.calls import CONCRETE_ARRAY_TYPES, EAGER_AND_JIT, assert_raises_eagerly_and_under_jit


@EAGER_AND_JIT
def test_integers_are_not_rounded_to_complex(transform):
    limit = 1 << 24
    integers = np.int32([limit, limit + 1, limit + 2, limit + 3])
    values = np.complex64([limit - 1j, limit, limit + 5j, limit + 2, limit + 4 - 1j])
    for side in ("left", "right"):
        search = transform(lambda a, v, side=side: jaxops.searchsorted(a, v, side))
        for a, v in ((integers, values), (values, integers)):
            np.testing.assert_array_equal(search(a, v), np.searchsorted(np.complex128(a), np.complex128(v), side))


@pytest.mark.parametrize(
    ("narrow", "wide"),
    [("float32", "float64"), ("bfloat16", "float64"), ("bfloat16", "float32"), ("float32", "complex128")],
)
def test_denormals_are_preserved_in_a_wider_dtype(narrow, wide):
    tiny = jnp.finfo(narrow).smallest_subnormal
    x = np.array([-tiny, 0, tiny], narrow)
    with jax.enable_x64(True):
        assert jaxops.searchsorted(x.astype(wide), x).tolist() == [0, 1, 2]


def test_shared_complex_row_is_processed_once_under_vmap():
    x, row = sample_normal(500, "complex64"), np.sort(sample_normal(20_000, "complex64"))
    compiled = jax.jit(jax.vmap(jaxops.searchsorted, (None, 0))).lower(row, x).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < len(x) * row.nbytes / 20
    assert_same(compiled(row, x), jaxops.searchsorted(row, x))


def test_reference_searches_a_row_of_symbolic_length():
    queries = np.float32([-1, 0, 2.5, 6, 99])
    search = jax.jit(lambda row: search_sorted_row(row, queries, right=True))
    exported = jax.export.export(search)(jax.ShapeDtypeStruct(jax.export.symbolic_shape("length"), np.float32))
    for length in (1, 7):
        row = np.arange(length, dtype=np.float32)
        assert exported.call(row).tolist() == np.searchsorted(row, queries, "right").tolist()


INVALID_CALLS = {
    "`sorter` holds 3": lambda convert: jaxops.searchsorted([3, 1, 2], 2, sorter=convert(np.int32([1, 2, 3]))),
    "`sorter` has shape": lambda convert: jaxops.searchsorted([3, 1, 2], 2, sorter=convert(np.int32([1, 2]))),
    "`fill_value` 0.5": lambda convert: jaxops.compress([True], [2], size=2, fill_value=convert(np.float32(0.5))),
    "jax_enable_x64": lambda convert: jaxops.nonzero(convert(np.ones(1, bool)), size=2, fill_value=2**40),
    "true past the axis": lambda convert: jaxops.compress(convert(np.array([True, False, True])), [1, 2], size=2),
}


@CONCRETE_ARRAY_TYPES
@pytest.mark.parametrize("message", INVALID_CALLS)
def test_invalid_concrete_argument_raises(message, convert):
    assert_raises_eagerly_and_under_jit(INVALID_CALLS[message], convert, message)
