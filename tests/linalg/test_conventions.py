"""The linear algebra ops take the arguments of their JAX counterparts, and `jaxops.numpy` has JAX's derivatives."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxops.numpy.linalg
from jaxops import linalg
from jaxops.testing import assert_same
from tests.arrays import sample_normal
from tests.linalg.matrices import sample_general, sample_positive_definite


def compute_derivatives(function, a):
    """The value, both modes and the second order, along a tangent that is not symmetric."""
    tangent = sample_normal(a.shape, a.dtype, seed=2)

    def compute_gradient(a):
        result, pullback = jax.vjp(function, a)
        return pullback(jax.tree.map(jnp.cos, result))

    return jax.jit(lambda a: (jax.jvp(function, (a,), (tangent,)), jax.jvp(compute_gradient, (a,), (tangent,))))(a)


@pytest.mark.parametrize("module", [linalg, jaxops.numpy.linalg])
def test_unsymmetrized_cholesky_has_a_lower_triangular_gradient(module):
    gradient = jax.grad(lambda a: module.cholesky(a, symmetrize_input=False)[1, 0])(np.float32([[4, 2], [2, 5]]))
    assert_same(gradient, np.float32([[-0.125, 0], [0.5, 0]]), 1e-6)


@pytest.mark.parametrize("symmetrize_input", [False, True])
@pytest.mark.parametrize(
    ("batch", "dtype", "upper"), [((), "complex64", True), ((2,), "complex64", False), ((50,), "float32", True)]
)
def test_numpy_cholesky_has_jaxs_derivatives(batch, dtype, upper, symmetrize_input):
    a = sample_positive_definite(batch, 5, dtype) + sample_normal((*batch, 5, 5), dtype, seed=1) / 50
    actual, expected = (
        compute_derivatives(functools.partial(module.cholesky, upper=upper, symmetrize_input=symmetrize_input), a)
        for module in (jaxops.numpy.linalg, jnp.linalg)
    )
    assert_same(actual, expected, 1e-4)


@pytest.mark.parametrize("name", ["det", "inv", "slogdet", "solve"])
def test_numpy_lu_ops_have_jaxs_derivatives(name):
    def apply_op(module, a):
        return jax.tree.leaves(getattr(module, name)(*([a, a[:, :2] ** 2] if name == "solve" else [a])))

    actual, expected = (
        compute_derivatives(functools.partial(apply_op, module), 2 * sample_general((), 5, "complex64"))
        for module in (jaxops.numpy.linalg, jnp.linalg)
    )
    assert_same(actual, expected, 1e-4)


def test_scipy_arguments_are_accepted_by_position_and_by_keyword():
    a, b = sample_general((), 3, "complex64"), sample_normal((3, 2), "complex64")

    def call_ops(module):
        return [
            module.solve_triangular(a, b, "C", True),
            module.solve_triangular(a, b, 1, False, True, True, None, False),
            module.solve_triangular(a=a, b=b, lower=True, overwrite_b=True, debug=None, check_finite=False),
            module.cho_solve((a, True), b, True, False),
            module.cho_solve(c_and_lower=(a, False), b=b, overwrite_b=True, check_finite=False),
        ]

    assert_same(call_ops(linalg), call_ops(jax.scipy.linalg), 1e-5)


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("shape", [(3, 3), (2, 0, 0), (0, 4, 4)])
def test_result_shapes_and_dtypes_are_jaxs(shape, x64):
    def call_ops(module, scipy_module, a, b):
        solutions = scipy_module.solve_triangular(a, b, lower=True), scipy_module.cho_solve((a, True), b)
        return *solutions, module.solve(a, b), module.cholesky(a), module.inv(a), module.det(a), *module.slogdet(a)

    pairs = [("bool", "bool"), ("uint8", "int32"), ("int64", "float32"), ("int8", "complex64"), ("float32", "float16")]
    with jax.enable_x64(x64), jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        for a_dtype, b_dtype in pairs:
            operands = np.zeros(shape, jnp.dtype(a_dtype)), np.zeros(shape[-1], b_dtype)
            actual, expected = (
                [(x.shape, x.dtype) for x in jax.eval_shape(functools.partial(call_ops, *modules), *operands)]
                for modules in ((linalg, linalg), (jnp.linalg, jax.scipy.linalg))
            )
            assert actual == expected
