"""Exact comparison across dtypes, invalid arguments and costs in the set ops."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxops
import jaxops.numpy
from jaxops.testing import assert_same
from tests.arrays import INTEGERS, sample_edge_cases, sample_normal
from tests.ranking import compute_joint_ranks, is_nan
from tests.search.calls import CONCRETE_ARRAY_TYPES, EAGER_AND_JIT, assert_raises_eagerly_and_under_jit


@EAGER_AND_JIT
def test_integers_are_not_rounded_to_complex(transform):
    limit = 1 << 24
    integers = np.int32([limit, limit + 1, limit + 2, limit + 3])
    values = np.complex64([limit - 1j, limit, limit + 5j, limit + 2, limit + 4 - 1j])
    assert transform(jaxops.isin)(integers, values).tolist() == [True, False, True, False]
    assert transform(jaxops.isin)(values, integers).tolist() == [False, True, False, True, False]


@pytest.mark.parametrize(
    ("narrow", "wide"),
    [("float32", "float64"), ("bfloat16", "float64"), ("bfloat16", "float32"), ("float32", "complex128")],
)
def test_denormals_are_preserved_in_a_wider_dtype(narrow, wide):
    tiny = jnp.finfo(narrow).smallest_subnormal
    x = np.array([-tiny, 0, tiny], narrow)
    with jax.enable_x64(True):
        assert jax.jit(jaxops.isin)(x, np.zeros(1, wide)).tolist() == [False, True, False]


@EAGER_AND_JIT
@pytest.mark.parametrize("dtype", ["bool", "int8", "bfloat16", "float32", "complex64"])
@pytest.mark.parametrize(("query_count", "member_count"), [(7, 2000), (60, 40), (90, 2000), (90, 5)])
def test_isin_on_both_sides_of_each_threshold(transform, dtype, query_count, member_count):
    x, members = sample_edge_cases(query_count, dtype), sample_edge_cases(member_count, dtype, seed=1)
    assert_same(transform(jaxops.isin)(x, members), np.isin(*compute_joint_ranks(x, members)) & ~is_nan(x))


def test_isin_of_one_value_does_not_sort_the_set():
    x, members = np.float32(1), jax.ShapeDtypeStruct((2_000_000,), np.float32)
    (choice,) = jaxops.explain(jaxops.isin, x, members)
    assert (choice.primitive, choice.implementation) == ("member", "portable:linear_scan")


@pytest.mark.parametrize("dtype", ["int32", "float32", "complex64"])
def test_reference_finds_nothing_in_an_empty_set(dtype):
    with jaxops.force_implementation("portable"):
        assert not jaxops.isin(np.zeros(3, dtype), np.zeros(0, dtype)).any()


def test_shared_complex_set_is_processed_once_under_vmap():
    x, members = sample_normal(500, "complex64"), np.sort(sample_normal(20_000, "complex64"))
    compiled = jax.jit(jax.vmap(jaxops.isin, (0, None))).lower(x, members).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < len(x) * members.nbytes / 20
    assert_same(compiled(x, members), jaxops.isin(x, members))


@pytest.mark.parametrize("dtype", ["bool", *INTEGERS])
def test_documented_table_update_drops_the_padding(dtype):
    with jax.enable_x64(True):
        table, result = jnp.zeros(70_000), jaxops.unique_padded(np.array([1, 1, 1], dtype), 3)
        rows = jnp.where(result.mask, result.values.astype(int), len(table))
        assert table.at[rows].add(1).sum() == table.at[rows].add(1)[1] == 1


INVALID_CALLS = {
    "`fill_value` 256": lambda convert: jaxops.unique_padded(np.uint8([1, 1]), fill_value=convert(np.int32(256))),
    "`fill_value` nan": lambda convert: jaxops.setdiff1d([1], [2], size=2, fill_value=convert(np.float32("nan"))),
}


@CONCRETE_ARRAY_TYPES
@pytest.mark.parametrize("message", INVALID_CALLS)
def test_invalid_concrete_argument_raises(message, convert):
    assert_raises_eagerly_and_under_jit(INVALID_CALLS[message], convert, message)


def test_fill_value_of_minus_one_is_the_unsigned_maximum():
    assert jaxops.unique(np.uint8([1, 1]), size=2, fill_value=-1).tolist() == [1, 255]


def test_denormals_are_nonzero_inside_a_fused_selection():
    x = np.float32([1e-45, 0, -1e-45, 1] * 20)
    assert jax.jit(jaxops.isin)(x[:3], x[1::2]).tolist() == [False, True, False]
    assert jax.jit(jaxops.isin)(np.tile(x, 2), x[:1]).tolist() == [True, False, False, False] * 40
    assert jaxops.cumsum(x[:2], dtype=bool).all()


def test_setxor1d_compares_two_dtypes_exactly(call_op):
    # 2**24 + 1 rounds to 2**24, but equals no float32.
    result = call_op(jaxops.numpy.setxor1d, np.int32([2**24 + 1, 3]), np.float32([2**24, 3]), size=3, fill_value=-1)
    assert result.tolist() == [2**24, 2**24, -1]


def test_setxor1d_rejects_a_value_that_would_wrap():
    with jax.enable_x64(False), pytest.raises(ValueError, match=r"`ar1`.*jax_enable_x64"):
        jaxops.numpy.setxor1d(np.uint32([2**32 - 1]), np.int32([-1]))
