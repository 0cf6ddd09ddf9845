"""Derivatives of determinants at singular, nearly singular and badly scaled matrices."""

import functools
import itertools
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxops
from jaxops import linalg
from jaxops._primitives.linalg.triangular_solve import solve_triangular_systems
from jaxops.testing import assert_same
from tests.arrays import sample_integers, sample_normal
from tests.linalg.derivatives import make_gradient
from tests.linalg.matrices import compute_cofactors, sample_general, to_double_precision


def compute_det_derivative(a, *directions):
    """In double precision, from multilinearity: each direction replaces one row of `a`, in every possible way."""
    a, total = to_double_precision(a), 0
    for rows in itertools.permutations(range(a.shape[-1]), len(directions)):
        replaced = a.copy()
        for row, direction in zip(rows, directions):
            replaced[..., row, :] = direction[..., row, :]
        total += np.linalg.det(replaced)
    return total


def compute_hessian_product(a, direction):
    total = 0
    for row in range(a.shape[-1]):
        replaced = to_double_precision(a)
        replaced[..., row, :] = direction[..., row, :]
        total += np.where(np.arange(a.shape[-1])[:, None] == row, 0, compute_cofactors(replaced))
    return total


def compute_exact_cofactors(a):
    """In rational arithmetic, by Laplace expansion."""

    @functools.cache
    def compute_minor(rows, columns):
        if not rows:
            return 1
        return sum(
            (-1) ** k * Fraction(float(a[rows[0], j])) * compute_minor(rows[1:], columns[:k] + columns[k + 1 :])
            for k, j in enumerate(columns)
        )

    other_indices = [tuple(np.delete(range(len(a)), i)) for i in range(len(a))]
    return np.array(
        [
            [float((-1) ** (i + j) * compute_minor(r, c)) for j, c in enumerate(other_indices)]
            for i, r in enumerate(other_indices)
        ]
    )


def make_singular_matrices(n, dtype):
    """A regular matrix, then ranks n - 1 and n - 2, each exactly, to rounding, and within 1e-4."""
    regular = sample_general((), n, dtype)
    u, _, v = np.linalg.svd(to_double_precision(regular))
    batch = [regular]
    for deficiency in (1, 2):
        is_dependent = np.arange(n) < deficiency
        batch += [regular * ~is_dependent, np.where(is_dependent[:, None], regular[-1], regular)]
        batch += [(u * np.where(is_dependent, value, 1)) @ v for value in (0, 1e-4)]
    return np.stack(batch).astype(dtype)


def apply_jvp(function, direction):
    return lambda a: jax.jvp(function, (a,), (direction,))[1]


def apply_vjp(function, cotangent):
    return lambda a: jax.vjp(function, a)[1](cotangent)[0]


def assert_close_per_matrix(actual, expected, tolerance):
    error = np.abs(np.asarray(actual) - expected).max((-2, -1)) / np.abs(expected).max((-2, -1))
    np.testing.assert_array_less(error, tolerance)


@pytest.mark.parametrize(("n", "dtype"), [(4, "float32"), (5, "float32"), (6, "complex64"), (9, "float32")])
def test_second_derivative_of_det_at_any_rank_in_every_mode(n, dtype):
    a = make_singular_matrices(n, dtype)
    first, second = sample_normal((2, *a.shape), dtype, seed=3)
    ones = np.ones(len(a), dtype)
    modes = [
        apply_jvp(apply_vjp(linalg.det, ones), first),
        apply_vjp(apply_vjp(linalg.det, ones), first),
        apply_vjp(apply_jvp(linalg.det, first), ones),
        apply_jvp(apply_jvp(linalg.det, first), second),
    ]
    *products, scalar = jax.jit(lambda a: [mode(a) for mode in modes])(a)
    expected = compute_hessian_product(a, first)
    for actual in products:
        assert_close_per_matrix(actual, expected, 2e-5)
    assert_same(scalar, compute_det_derivative(a, first, second).astype(dtype), 2e-5)


def test_hessian_of_det_at_diagonal_matrices_is_accurate_in_every_element():
    diagonals = [[0, 2, 3, 4, 5], [2, 0, 3, 0, 5], [0, 2, 0, 0, 5], [0] * 5, [1e-14, 1e14, 1, 1e-14, 1e14], [1e-12] * 5]
    a = np.float32([np.diag(diagonal) for diagonal in diagonals])
    expected = np.zeros((len(a), 5, 5, 5, 5))
    for i, j in itertools.permutations(range(5), 2):
        expected[:, i, i, j, j] = np.delete(diagonals, [i, j], -1).prod(-1)
        expected[:, i, j, j, i] = -expected[:, i, i, j, j]
    np.testing.assert_allclose(jax.jit(jax.vmap(jax.hessian(linalg.det)))(a), expected, rtol=1e-5)


def test_second_derivative_of_det_at_graded_matrices():
    scales, regular = np.float32([1e-20, 1, 1e20, 1e-8, 1e8]), sample_general((), 5)
    a, direction = np.stack([regular * scales, regular * scales[:, None]]), sample_normal((2, 5, 5))
    actual = jax.jit(apply_jvp(make_gradient(linalg.det), direction))(a)
    assert_close_per_matrix(actual, compute_hessian_product(a, direction), 2e-5)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_second_derivative_of_det_at_large_singular_matrices(dtype):
    a = make_singular_matrices(70, dtype)
    first, second = sample_normal((2, *a.shape), dtype, seed=3)
    actual = jax.jit(apply_jvp(apply_jvp(linalg.det, first), second))(a)
    # Cauchy's formula for the coefficient of s t in det(a + s first + t second).
    nodes = 0.01 * np.exp(2j * np.pi * np.arange(6) / 6)
    terms = [np.linalg.det(to_double_precision(a) + s * first + t * second) / (s * t) for s in nodes for t in nodes]
    np.testing.assert_allclose(actual, np.mean(terms, 0), rtol=1e-3)


@pytest.mark.parametrize(("order", "dtype"), [(3, "float32"), (3, "complex64"), (4, "float32"), (5, "float32")])
def test_higher_derivatives_of_det_at_any_rank(order, dtype):
    a = make_singular_matrices(5 if order == 5 else 6, dtype)
    a = np.concatenate([a, a[:1] * (np.arange(a.shape[-1]) > np.arange(2, 6)[:, None, None])])
    first, *directions = sample_normal((order, *a.shape), dtype, seed=3)
    derivative = functools.reduce(apply_jvp, directions, linalg.det)
    actual = (jax.jit(apply_vjp(derivative, np.ones(len(a), dtype)))(a) * first).sum((-2, -1))
    assert_same(actual, compute_det_derivative(a, first, *directions).astype(dtype), 2e-5)


def test_second_derivative_of_det_is_exported_without_64_bit_types():
    a, direction = make_singular_matrices(5, "float32"), sample_normal((5, 5))
    function = jax.jit(lambda a: apply_jvp(make_gradient(linalg.det), jnp.broadcast_to(direction, a.shape))(a))
    operand = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 5, 5"), a.dtype)
    exported = jax.export.export(function, platforms=["cpu", "tpu"])(operand)
    assert "f64" not in exported.mlir_module()
    assert_close_per_matrix(exported.call(a), compute_hessian_product(a, direction), 2e-5)


def test_gradient_of_det_where_the_inverse_is_out_of_range(run_batched):
    dense = sample_integers((4, 4), 1, 9) + 20 * np.eye(4)[::-1]
    scales = np.array([1e-25, 1e22, 1, 1e-3])
    a = np.float32(
        [
            1e-12 * np.eye(4) + 10 * np.eye(4, k=1),
            np.diag([1e-25, 1e-25, 0, 1]) + np.eye(4, k=1),
            np.diag([3e38, 1e-10, 1e-10, 1]),
            np.diag([1e25, 1e25, 1e-20, 1]) + np.diag([1, 0, 0], k=1),
            dense * scales[:, None],
            dense * scales * scales[::-1, None] ** 0.5,
            dense,
        ]
    )
    with np.errstate(over="ignore"):
        expected = np.float32([compute_exact_cofactors(matrix) for matrix in a])
    np.testing.assert_allclose(
        run_batched(make_gradient(linalg.det), a), expected, rtol=1e-4, atol=np.finfo("float32").tiny
    )


def test_gradient_of_det_where_the_inverse_overflows_in_double_precision():
    a = 1e-30 * np.eye(12) + np.eye(12, k=1)
    with jax.enable_x64(True):
        np.testing.assert_allclose(jax.grad(linalg.det)(a), compute_exact_cofactors(a), rtol=1e-12, atol=1e-300)


def test_derivatives_that_do_not_exist_are_not_finite(run_batched):
    singular = np.float32([np.diag([0, 2, 3, 4, 5]), np.diag([1, 2, 3, 4, 0]), np.ones((5, 5))])
    with_nan = np.where(np.eye(5, k=4), np.nan, singular[:2])

    def compute_gradients(a):
        functions = lambda a: linalg.slogdet(a).logabsdet, linalg.inv, linalg.cholesky, linalg.det
        return [make_gradient(function)(a) for function in functions], apply_jvp(
            make_gradient(linalg.det), jnp.ones_like(a)
        )(a)

    (*undefined, det_gradient), det_second = run_batched(compute_gradients, np.concatenate([singular, with_nan]))
    assert not np.isfinite(undefined).any()
    assert np.isnan([det_gradient[3:], det_second[3:]]).all()
    assert not np.isfinite(make_gradient(lambda a: linalg.slogdet(a, method="qr").logabsdet)(singular[:2])).any()


def test_a_sharded_batch_has_the_same_derivatives_of_det_without_communication():
    a = np.float32([*make_singular_matrices(5, "float32")[:7], 1e-12 * np.eye(5) + np.eye(5, k=1)])
    direction = sample_normal(a.shape)
    function = jax.jit(lambda a, direction: jax.jvp(make_gradient(linalg.det), (a,), (direction,)))
    mesh = jax.make_mesh((2,), ("batch",), devices=jax.devices("cpu"))
    with jax.set_mesh(mesh):
        sharded = jax.device_put((a, direction), jax.P("batch"))
        program = function.lower(*sharded).compile()
        first, second = program(*sharded)
    assert not jaxops.testing.collectives(program)
    np.testing.assert_allclose(first, compute_cofactors(a), atol=1e-5)
    assert_close_per_matrix(second, compute_hessian_product(a, direction), 2e-5)


@pytest.mark.parametrize("adjoints", [(False,), (True, False)])
def test_triangular_solve_by_rows_is_the_transpose_of_that_by_columns(adjoints):
    solve = functools.partial(solve_triangular_systems, lower=True, adjoints=adjoints, unit_diagonal=False)
    a, b = sample_normal((40, 5, 5)) / 4 + 2 * np.eye(5, dtype=np.float32), sample_normal((40, 3, 5), seed=1)

    def differentiate_solver(solver):
        return jax.jit(jax.value_and_grad(lambda a, b: (solver(a, b) ** 3).sum(), (0, 1)))(a, b)

    expected = differentiate_solver(lambda a, b: solve(a, b.mT).mT)
    assert_same(differentiate_solver(functools.partial(solve, by_rows=True)), expected, 1e-4)
