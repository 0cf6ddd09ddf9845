"""Which implementation each shape selects, and the kernels on the smallest operands."""

import functools

import jax
import pytest

import jaxops
from jaxops import linalg
from jaxops._core.cpu_count import THREAD_COUNT
from jaxops.testing import assert_same
from tests.arrays import sample_normal
from tests.linalg.matrices import sample_positive_definite


def solve_lower(a, b):
    return linalg.solve_triangular(a, b, lower=True)


def list_selected_names(function, *shapes):
    choices = jaxops.explain(function, *(jax.ShapeDtypeStruct(shape, "float32") for shape in shapes))
    return [choice.implementation for choice in choices]


@pytest.mark.parametrize(
    ("function", "shapes", "expected"),
    [
        (linalg.cholesky, [(31, 3, 3)], "portable"),
        (linalg.cholesky, [(32, 3, 3)], "portable:unrolled"),
        (linalg.cholesky, [(1023, 7, 7)], "portable"),
        (linalg.cholesky, [(1024, 7, 7)], "portable:unrolled_large"),
        (linalg.cholesky, [(1024, 17, 17)], "portable"),
        (linalg.det, [(3, 3)], "portable:closed_form"),
        (linalg.slogdet, [(3, 3)], "portable"),
        (solve_lower, [(1024, 9, 9), (1024, 9, 1)], "portable:unrolled_large"),
        (solve_lower, [(1024, 9, 9), (1024, 9, 2)], "portable"),
    ],
)
def test_portable_selection_depends_on_order_and_batch_size(function, shapes, expected):
    assert list_selected_names(jaxops.portable()(function), *shapes) == [expected]


@pytest.mark.parametrize(
    ("function", "shapes", "expected"),
    [
        (linalg.det, [(4096 * THREAD_COUNT, 4, 4)], "portable:unrolled"),
        (linalg.det, [(4096 * THREAD_COUNT, 5, 5)], "portable:unrolled_large"),
        (linalg.det, [(4096 * THREAD_COUNT, 6, 6)], "cpu:lu"),
        (linalg.slogdet, [(4096 * THREAD_COUNT, 4, 4)], "cpu:lu"),
        (solve_lower, [(200_000, 3, 3), (200_000, 3, 1)], "portable:unrolled"),
        (solve_lower, [(200_000, 3, 3), (200_000, 3, 2)], "cpu:triangular_solve"),
        (solve_lower, [(200_000, 4, 4), (200_000, 4, 1)], "cpu:triangular_solve"),
        (solve_lower, [(8000, 3, 3), (8000, 3, 1)], "cpu:triangular_solve"),
    ],
)
def test_kernels_are_not_selected_where_unrolled_code_is_faster(function, shapes, expected):
    pytest.importorskip("numba")
    assert list_selected_names(function, *shapes) == [expected]


@pytest.mark.parametrize(("batch_shape", "n"), [((), 1), ((), 2), ((3,), 1)])
@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("cpu:cholesky", lambda a, b: linalg.cholesky(a, return_info=True)),
        ("cpu:cholesky_tangent", lambda a, b: jax.grad(lambda a: linalg.cholesky(a).sum())(a)),
        ("cpu:lu", lambda a, b: (linalg.inv(a), jax.value_and_grad(lambda a: linalg.det(a).sum())(a))),
        ("cpu:matrix_product", lambda a, b: jax.jvp(functools.partial(linalg.solve, b=b), (a,), (a,))),
        ("cpu:solve", linalg.solve),
        ("cpu:triangular_solve", solve_lower),
    ],
)
def test_forced_kernels_handle_the_smallest_operands(name, function, batch_shape, n):
    pytest.importorskip("numba")
    a, b = sample_positive_definite(batch_shape, n), sample_normal((*batch_shape, n, 1))
    with jaxops.force_implementation("portable"):
        expected = jax.jit(function)(a, b)
    with jaxops.force_implementation(name):
        assert name in {choice.implementation for choice in jaxops.explain(function, a, b)}
        assert_same(jax.jit(function)(a, b), expected, 1e-5)
