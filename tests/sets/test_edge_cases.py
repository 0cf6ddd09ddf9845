"""Edge cases that other libraries get wrong in unique and set ops, with literal expected values."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxops
from jaxops.testing import assert_same

NAN = np.nan
DENORMALS = np.float32([1e-45, -1e-45, 0])
f32 = np.float32
i32 = np.int32


@pytest.fixture(params=["eager", "jit"])
def call_unique(request):
    """Calls `unique` eagerly, or under `jit` with `size` equal to the expected `count`."""

    def call_in_mode(count, x, **kwargs):
        if request.param == "eager":
            return jaxops.unique(x, **kwargs)
        return jax.jit(lambda x: jaxops.unique(x, size=count, **kwargs))(x)

    return call_in_mode


def test_unique_distinguishes_denormals(call_unique):
    assert_same(call_unique(3, DENORMALS), f32([-1e-45, 0, 1e-45]))


@pytest.mark.parametrize(
    ("equal_nan", "values", "inverse", "counts"),
    [(True, [1, NAN], [0, 0, 1, 1], [2, 2]), (False, [1, NAN, NAN], [0, 0, 1, 2], [2, 1, 1])],
)
def test_unique_counts_nans(call_unique, equal_nan, values, inverse, counts):
    result = call_unique(
        len(values), f32([1, 1, NAN, NAN]), return_inverse=True, return_counts=True, equal_nan=equal_nan
    )
    assert_same(result, (f32(values), i32(inverse), i32(counts)))


def test_unique_sorts_and_merges_rows_with_nan(call_unique):
    rows = f32([[NAN, 1], [2, NAN], [0, 5], [NAN, 1], [2, NAN], [NAN, 0]])
    expected = f32([[0, 5], [2, NAN], [NAN, 0], [NAN, 1]]), i32([1, 2, 1, 2])
    assert_same(call_unique(4, rows, axis=0, return_counts=True), expected)


def test_unique_program_size_is_independent_of_row_width():
    def lower_unique(column_count):
        return jax.jit(lambda x: jaxops.unique(x, axis=0, size=2)).lower(np.zeros((2, column_count), f32))

    wide_program = lower_unique(1000)
    assert wide_program.as_text().count("\n") < 1.5 * lower_unique(100).as_text().count("\n")
    rows = np.zeros((2, 1000), f32)
    rows[0, -1] = 1
    assert_same(wide_program.compile()(rows), rows[::-1])
    assert_same(jaxops.unique(rows, axis=0), rows[::-1])


def test_unique_padded_padding_is_distinguishable_from_data(call_op):
    result = call_op(jaxops.unique_padded, i32([3, 1, 1]), 4)
    max_value = np.iinfo(i32).max
    assert_same(
        result, (i32([1, 3, max_value, max_value]), i32([1, 0, 3, 3]), i32([1, 0, 0]), i32([2, 1, 0, 0]), i32(2))
    )
    assert_same((result.mask, result.overflowed), (np.array([True, True, False, False]), False))
    assert_same(jnp.zeros(5, i32).at[result.values].set(1), i32([0, 1, 0, 1, 0]))


def test_unique_padded_reports_overflow():
    result = jaxops.unique_padded(i32([3, 1, 2]), 2)
    assert_same((result.values, result.count, result.overflowed), (i32([1, 2]), i32(3), True))


def test_unique_is_differentiable_through_first_occurrences_and_not_through_padding():
    gradient = jax.jit(jax.grad(lambda x: jnp.nansum(jaxops.unique_padded(x).values * f32([1, 2, 3, 4]))))
    assert_same(gradient(f32([5, 2, 5, 2])) + 0, f32([2, 1, 0, 0]))


@pytest.mark.parametrize("shape", [(), (0,), (0, 3), (3, 0)])
def test_unique_of_empty_and_0d_arrays_has_numpys_shapes(call_unique, shape):
    x, flags = np.ones(shape, f32), dict(return_index=True, return_inverse=True, return_counts=True)
    assert_same(call_unique(x.size, x, **flags), np.unique(x, **flags))


def test_unique_along_an_axis_gives_first_indices(call_unique):
    columns = np.tile(i32([[2, 1, 2, 1], [0, 7, 0, 7]]), 10)
    assert_same(call_unique(2, columns, axis=1, return_index=True), (i32([[1, 2], [7, 0]]), i32([1, 0])))


def test_unique_without_a_size_under_jit_names_the_remedy():
    with pytest.raises(jax.errors.ConcretizationTypeError, match="size"):
        jax.jit(jaxops.unique)(f32([1, 2]))


def test_set_ops_do_not_wrap_between_signed_and_unsigned(call_op):
    assert_same(call_op(jaxops.isin, np.uint32([2**32 - 1, 4]), i32([-1, 4])), np.array([False, True]))
    assert_same(call_op(jaxops.isin, i32([-1, 4]), np.uint32([2**32 - 1, 4])), np.array([False, True]))
