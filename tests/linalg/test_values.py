"""Edge-case inputs, accuracy and isolation, in each implementation of the linear algebra ops."""

import functools
import inspect

import hypothesis
import hypothesis.strategies as st
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxops
import jaxops.numpy.linalg
from jaxops import linalg
from jaxops.testing import assert_same
from tests.arrays import sample_normal
from tests.linalg import matrices
from tests.linalg.derivatives import make_gradient
from tests.linalg.matrices import (
    sample_conditioned,
    sample_general,
    sample_positive_definite,
    to_double_precision,
    transpose_conjugate,
)


def assert_relatively_close(actual, expected, tolerance=1e-5):
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=0)


def test_cholesky_reads_one_triangle_and_its_gradient_is_symmetric(run_batched):
    weights = np.float32([[[1, 2], [3, 4]]])

    def factor_both_triangles(a):
        variants = [functools.partial(linalg.cholesky, upper=upper) for upper in (False, True)]
        return [(f(a), make_gradient(lambda a, f=f: f(a) * weights)(a)) for f in variants]

    (lower, lower_gradient), (upper, upper_gradient) = run_batched(
        factor_both_triangles, [[[4, 0], [2, 5]], [[4, 2], [2, 5]], [[4, np.nan], [2, 5]], [[3e38, 0], [0, 3e38]]]
    )
    assert_relatively_close(lower, [[[2, 0], [1, 2]]] * 3 + [np.eye(2) * 3e38**0.5])
    assert_relatively_close(upper[0], [[2, 0], [0, 5**0.5]])
    assert_relatively_close(lower_gradient[1], [[0.125, 0.25], [0.25, 1]])
    assert_relatively_close(upper_gradient[1], [[0.25, 0], [0, 1]])


def test_cholesky_of_the_largest_floats_and_of_bfloat16():
    assert_relatively_close(linalg.cholesky([[3e38]]), [[3e38**0.5]])
    assert_relatively_close(jaxops.numpy.linalg.cholesky([[3e38]]), [[3e38**0.5]])
    a = sample_positive_definite((), 9).astype(jnp.bfloat16)
    assert_same(linalg.cholesky(a), np.asarray(linalg.cholesky(a.astype("float32"))).astype(jnp.bfloat16))


def test_cholesky_reports_the_first_nonpositive_minor(run_batched):
    a = np.stack([np.eye(5)] * 8)
    a[1, :2, :2] = [[1, 2], [2, 1]]
    a[2, 0, 0], a[3, 4, 4], a[4, 2, 2], a[4, 3, 3], a[5, 3, 1], a[6, 2, 0] = -1, 0, -1, -1, np.nan, np.inf
    factor, info = run_batched(functools.partial(linalg.cholesky, return_info=True), a)
    assert_same(info, np.int32([0, 2, 1, 5, 3, 4, 3, 0]))
    assert_same(factor, np.float32(np.where(info[:, None, None], np.tril(np.full((5, 5), np.nan)), np.eye(5))))


def test_determinants_pivot_and_keep_their_range(run_batched):
    nearly_singular = np.where(np.eye(3), 41932.215, 41927.867)
    scales = [[1e30, 1e30, 1e-30], [1e-30, 1e-30, 1e30], [1e30, 1e30, -1e30], [1e-30] * 3, [1.0001, 1, 1], [3e38, 1, 1]]
    a = np.float32([nearly_singular, *map(np.diag, scales), np.ones((3, 3)), np.eye(3)[::-1]])
    det, (sign, logabsdet) = run_batched(lambda a: (linalg.det(a), linalg.slogdet(a)), a)
    assert_relatively_close(det[0], 2.378e6, 2e-3)
    assert_relatively_close(det[1:], [1e30, 1e-30, -np.inf, 0, 1.0001, 3e38, 0, -1])
    assert_same(sign, np.float32([1, 1, 1, -1, 1, 1, 1, 0, -1]))
    assert_relatively_close(logabsdet[1:], np.linalg.slogdet(to_double_precision(a[1:]))[1])


@pytest.mark.parametrize(("n", "dtype"), [(2, "float32"), (3, "float32"), (2, "float64")])
def test_closed_forms_for_det_give_zero_for_a_repeated_row(n, dtype):
    a = sample_normal((500, n, n), dtype)
    a[:, -1] = a[:, 0]
    with jax.enable_x64(True):
        assert_same(linalg.det(a), np.zeros(500, dtype))


@pytest.mark.parametrize("size", [1e-37, 1e-16, 1.0, 1e16, 3e38])
def test_slogdet_in_closed_form_keeps_its_range(size):
    a = np.float32([[0, size], [size, 0]])
    assert_same(linalg.slogdet(a), (np.float32(-1), np.float32(2 * np.log(size))), 1e-6)


def test_gradient_of_det_at_any_rank(run_batched):
    mixed = np.float32([[1, 2, 0, 1], [2, 1, 4, 0], [4, 0, 1, 2], [0, 4, 2, 1]])
    zero_columns = [mixed * (np.arange(4) != j) for j in range(4)]
    rank_two, equal_rows = mixed * [1, 0, 1, 0], mixed[[0, 1, 2, 1]]
    a = np.float32([np.diag([0, 2, 3, 4]), 1e-11 * mixed, *zero_columns, rank_two, equal_rows, 0 * mixed, mixed])
    actual = run_batched(make_gradient(linalg.det), a)
    assert_same(np.abs(actual[0]), np.float32(np.diag([24, 0, 0, 0])))
    assert_relatively_close(actual[1], matrices.compute_cofactors(a[1]))  # where the determinant itself underflows
    np.testing.assert_allclose(actual, matrices.compute_cofactors(a), atol=1e-4)


def test_hessian_of_det_at_a_singular_matrix():
    a, direction = np.diag(np.float32([0, 0, 3])), sample_normal((3, 3))
    actual = jax.jit(lambda a: jax.jvp(jax.grad(linalg.det), (a,), (direction,))[1])(a)
    expected = (
        matrices.compute_cofactors(to_double_precision(a) + direction)
        - matrices.compute_cofactors(to_double_precision(a) - direction)
    ) / 2
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_an_invalid_matrix_does_not_affect_the_others(run_batched):
    def run_ops(a, b):
        factor = linalg.cholesky(a)
        solutions = linalg.cho_solve((factor, True), b), linalg.solve(a, b), linalg.inv(a)
        return factor, *solutions, linalg.slogdet(a).logabsdet, make_gradient(linalg.cholesky)(a)

    clean, b = sample_positive_definite((9,), 3), sample_normal((9, 3, 1))
    corrupted, is_invalid = clean.copy(), np.isin(np.arange(9), [1, 4, 8])
    corrupted[1], corrupted[4, 2, 0], corrupted[8] = 1, np.nan, np.inf
    for results in run_batched(
        lambda a, corrupted, b: list(zip(run_ops(a, b), run_ops(corrupted, b))), clean, corrupted, b
    ):
        assert_same(results[1][~is_invalid], results[0][~is_invalid], 1e-6)
        assert not np.isfinite(results[1][[1, 4]]).reshape(2, -1).all(1).any()


@pytest.mark.parametrize(
    ("n", "dtype", "portable"), [(4, "float32", True), (4, "float64", False), (30, "float32", False)]
)
def test_backward_error_is_lapacks(n, dtype, portable):
    eps = np.finfo(dtype).eps
    conditions = np.geomspace(10, 1 / eps, 6)
    a = np.concatenate([sample_conditioned((60,), n, c, dtype, seed=i) for i, c in enumerate(conditions)])
    spd = np.concatenate(
        [sample_conditioned((60,), n, c, dtype, hermitian=True, seed=i) for i, c in enumerate(conditions)]
    )
    b = a @ sample_normal((len(a), n, 2), dtype)  # an explicit inverse is inaccurate for a small solution

    def run_ops(module):
        # One at a time: two of JAX's batched LAPACK calls at once can deadlock a pool of two threads.
        return np.asarray(module.cholesky(spd)), np.asarray(module.solve(a, b)), np.asarray(module.inv(a))

    def compute_errors(factor, x, inverse):
        def compute_norm(m):
            return np.sqrt(np.square(m).sum((-2, -1)))

        factor, x, inverse = (y.astype(np.longdouble) for y in (factor, x, inverse))
        with np.errstate(invalid="ignore"):
            return np.stack(
                [
                    compute_norm(factor @ factor.mT - spd) / compute_norm(spd),
                    compute_norm(a @ x - b) / (compute_norm(a) * compute_norm(x)),
                    compute_norm(a @ inverse - np.eye(n)) / (compute_norm(a) * compute_norm(inverse)),
                ]
            )

    with jax.enable_x64(dtype == "float64"):
        lapack_errors = compute_errors(*run_ops(jnp.linalg))
        actual_errors = compute_errors(*(jaxops.portable()(run_ops) if portable else run_ops)(linalg))
    # At a condition of 1 / eps, rounding decides whether a matrix can be factored at all.
    assert np.isfinite(actual_errors[:, :-60]).all()
    assert np.isnan(actual_errors).sum() <= 2 * np.isnan(lapack_errors).sum() + 10
    assert (np.nanmax(actual_errors, 1) <= 2 * np.nanmax(lapack_errors, 1)).all()
    assert (np.nanmean(actual_errors, 1) <= 1.5 * np.nanmean(lapack_errors, 1)).all()


def make_derivative_function(function):
    """Values, and derivatives in both modes."""

    def compute_derivatives(*arrays):
        result, linear = jax.linearize(function, *arrays)
        directions = [jnp.cos(3 * x) for x in arrays]
        return result, linear(*directions), jax.linear_transpose(linear, *arrays)(jax.tree.map(jnp.cos, result))

    return jax.jit(compute_derivatives)


def run_pipeline(module, scipy_module, a, spd, b):
    factor = module.cholesky((spd + transpose_conjugate(spd)) / 2, upper=True)
    x = scipy_module.solve_triangular(factor, module.solve(a, b), lower=False, trans="T")
    return (
        factor,
        scipy_module.cho_solve((factor, False), x),
        module.inv(a),
        module.det(a),
        tuple(module.slogdet(2 * a)),
    )


@pytest.mark.parametrize(
    ("batch", "b_batch_shape", "n", "dtype"),
    [((33,), (33,), 2, "complex64"), ((2, 1), (1, 17), 9, "complex64"), ((21,), (21,), 14, "float32")],
    ids=["unrolled", "broadcast", "kernels"],
)
def test_derivatives_equal_jaxs_in_its_strictest_modes(batch, b_batch_shape, n, dtype):
    arrays = (
        sample_general(batch, n, dtype),
        sample_positive_definite(batch, n, dtype),
        sample_normal((*b_batch_shape, n, 3), dtype),
    )
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"), jax.debug_nans(True):
        actual = make_derivative_function(functools.partial(run_pipeline, linalg, linalg))(*arrays)
    assert_same(
        actual, make_derivative_function(functools.partial(run_pipeline, jnp.linalg, jax.scipy.linalg))(*arrays), 2e-4
    )


@hypothesis.settings(max_examples=hypothesis.settings().max_examples // 3)
@hypothesis.given(
    n=st.integers(1, 20),
    k=st.integers(1, 9),
    extra_count=st.integers(0, 300),
    upper=st.booleans(),
    seed=st.integers(0, 99),
)
def test_against_numpy(n, k, extra_count, upper, seed):
    batch = (16 + 1024 // n**2 + extra_count,)
    arrays = (
        sample_general(batch, n, seed=seed),
        sample_positive_definite(batch, n, seed=seed),
        sample_normal((*batch, n, k), seed=seed),
    )

    def run_ops(module, a, spd, b):
        symmetric = module.cholesky(spd, upper=upper), module.cho_solve((spd, not upper), b)
        return *symmetric, module.solve(a, b), module.inv(a), module.det(a)

    assert_same(jax.jit(functools.partial(run_ops, linalg))(*arrays), run_ops(matrices, *arrays), 5e-5)


def make_gradient_of_squares(function):
    return make_gradient(lambda a: function(a) ** 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "n", "dtype"),
    [
        (functools.partial(linalg.cholesky, return_info=True), 16, "float32"),
        (functools.partial(linalg.cholesky, upper=True), 7, "complex64"),
        (make_gradient_of_squares(linalg.cholesky), 10, "float32"),
        (lambda a: linalg.cho_solve((a, True), a[..., :1]), 12, "float32"),
        (make_gradient_of_squares(linalg.inv), 6, "float32"),
        (make_gradient(linalg.det), 5, "float32"),
        (linalg.slogdet, 8, "float32"),
    ],
)
def test_unrolled_large_orders_equal_lapack(function, n, dtype):
    a = sample_positive_definite((5,), n, dtype)
    a[1, 3, 3] = -2
    with jaxops.force_implementation("portable:unrolled_large"):
        assert "portable:unrolled_large" in {choice.implementation for choice in jaxops.explain(function, a)}
        actual = jax.jit(function)(a)
    with jaxops.force_implementation("portable"):
        assert_same(actual, jax.jit(function)(a), tolerance=1e-4)


def test_a_shared_matrix_is_not_copied():
    a, b = jax.ShapeDtypeStruct((200, 200), "float32"), jax.ShapeDtypeStruct((5000, 200), "float32")
    program = jax.jit(make_first_operand_gradient(jax.vmap(linalg.solve, (None, 0)))).lower(a, b).compile()
    assert program.memory_analysis().temp_size_in_bytes < 10 * 4 * b.size


def make_first_operand_gradient(function):
    return jax.grad(lambda *arrays: jnp.square(function(*arrays)).sum())


def test_stacked_vectors_integers_and_mixed_dtypes():
    a, b = sample_positive_definite((5,), 3), sample_normal((5, 3))
    expected = matrices.solve_triangular(a, b[..., None], lower=True)[..., 0]
    assert_same(linalg.solve_triangular(a, b, lower=np.True_), expected, 1e-5)
    assert_same(linalg.solve([[2, 0], [0, 4]], np.complex64([2j, 4])), np.complex64([1j, 1]), 1e-6)
    assert_same(linalg.det(np.eye(2, dtype=bool)), np.float32(1))
    with pytest.raises(TypeError, match="mark it static"):
        jax.jit(linalg.cho_solve)((a, True), b)


def test_export_with_a_symbolic_batch():
    (batch,) = jax.export.symbolic_shape("batch")
    arrays = sample_general((3,), 2), sample_positive_definite((3,), 2), sample_normal((3, 2, 1))
    function = make_derivative_function(
        lambda a, spd, b: (linalg.cho_solve((linalg.cholesky(spd), True), b), linalg.slogdet(2 * a))
    )
    exported = jax.export.export(function)(*(jax.ShapeDtypeStruct((batch, *x.shape[1:]), x.dtype) for x in arrays))
    assert_same(exported.call(*arrays), function(*arrays), 1e-5)


def test_numpy_namespace_keeps_jaxs_names_and_signatures():
    def list_parameters(function):
        return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]

    for name in (name for name in dir(jnp.linalg) if not name.startswith("_")):
        actual, expected = getattr(jaxops.numpy.linalg, name), getattr(jnp.linalg, name)
        assert (actual is not expected) == (name in (*linalg.__all__, "matrix_power"))
        assert list_parameters(actual) == list_parameters(expected)


@pytest.mark.parametrize(("batch", "dtype"), [((50,), "float32"), ((), "complex64")])
def test_numpy_cholesky_keeps_jaxs_conventions(batch, dtype):
    a = sample_positive_definite(batch, 5, dtype) + sample_normal((*batch, 5, 5), dtype, seed=1) / 50

    def run_variants(module):
        return [module.cholesky(a, upper=u, symmetrize_input=s) for u in (False, True) for s in (False, True)]

    assert_same(run_variants(jaxops.numpy.linalg), run_variants(jnp.linalg), 1e-5)
