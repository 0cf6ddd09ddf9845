"""`jaxops.scipy.linalg` against `jax.scipy.linalg`, on matrices whose triangles differ."""

import functools
import itertools

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import pytest

import jaxops.scipy.linalg
from jaxops.testing import assert_same
from tests.arrays import sample_normal
from tests.linalg.matrices import sample_positive_definite

MODULES = jaxops.scipy.linalg, jax.scipy.linalg
CALLS = {
    "cholesky": lambda module, a, b: [module.cholesky(a), module.cholesky(a, True)],
    "cho_factor": lambda module, a, b: [module.cho_solve(module.cho_factor(a, lower), b) for lower in (False, True)],
    "solve_triangular": lambda module, a, b: [
        module.solve_triangular(a, b),
        module.solve_triangular(a, b, "T"),
        module.solve_triangular(a, b, 2, True, True),
    ],
    "lu_factor": lambda module, a, b: [module.lu_factor(a[..., ::-1, :])[0]],
    "lu_solve": lambda module, a, b: [module.lu_solve(module.lu_factor(a[..., ::-1, :]), b, 1)],
    "solve": lambda module, a, b: [module.solve(a, b), module.solve(a, b, True, assume_a="sym")],
    "solve, positive definite": lambda module, a, b: [module.solve(a, b, low, assume_a="pos") for low in (False, True)],
    "inv and det": lambda module, a, b: [module.inv(a, True, False), module.det(a, check_finite=False)],
}


def sample_system(batch_shape, dtype):
    a = sample_positive_definite(batch_shape, 3, dtype) + sample_normal((*batch_shape, 3, 3), dtype, seed=1) / 20
    return a, sample_normal((*batch_shape, 3, 2), dtype, seed=2)


@pytest.mark.parametrize(("batch_shape", "dtype"), [((), "complex64"), ((130,), "float32")])
@pytest.mark.parametrize("name", CALLS)
def test_values_and_derivatives_match_jax(name, batch_shape, dtype):
    def compute_derivatives(module, operands, tangents):
        def call_function(a, b):
            return CALLS[name](module, a, b)

        results, tangents_out = jax.jvp(call_function, operands, tangents)
        # JAX transposes this solve as if a Hermitian matrix were symmetric. The op's spec checks it instead.
        if (name, dtype) == ("solve, positive definite", "complex64"):
            return results, tangents_out
        return results, tangents_out, jax.vjp(call_function, *operands)[1](results)

    operands = sample_system(batch_shape, dtype)
    tangents = tuple(sample_normal(x.shape, dtype, seed=3) for x in operands)
    actual, expected = (jax.jit(compute_derivatives, static_argnums=0)(m, operands, tangents) for m in MODULES)
    assert_same(actual, expected, 1e-4)


@pytest.mark.filterwarnings("ignore:.*batched 1D solves:FutureWarning")
@pytest.mark.parametrize("name", ["cho_factor", "lu_solve", "solve_triangular", "solve, positive definite"])
@pytest.mark.parametrize("batch_size", [3, 5])
def test_one_vector_for_each_matrix(name, batch_size):
    a, b = sample_system((batch_size,), "float32")
    assert_same(*(CALLS[name](module, a, b[..., 0]) for module in MODULES), 1e-4)


@pytest.mark.parametrize("name", CALLS)
def test_result_types_match_jax(name):
    weak = jnp.full((2, 2), 1.0)
    for a, b in itertools.product([weak, jnp.ones((2, 2), int)], [weak, jnp.ones(2)]):
        with jax.numpy_dtype_promotion("standard"):
            actual, expected = (jax.eval_shape(functools.partial(CALLS[name], m), a, b) for m in MODULES)
        assert actual == expected


@pytest.mark.parametrize("lower", [False, True])
def test_cho_factor_of_an_indefinite_matrix(lower):
    actual, expected = (module.cho_factor(-jnp.eye(3), lower) for module in MODULES)
    assert actual[1] is expected[1] is lower
    assert_same(actual[0], expected[0], 1e-6)
