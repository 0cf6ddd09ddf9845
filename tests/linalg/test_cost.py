"""Operands that a batch shares: they are not copied, and the sum that forms their gradient is accurate."""

import contextlib
import functools

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np
import pytest
from jax.sharding import AxisType

import jaxops
from jaxops import linalg
from jaxops.testing import assert_same
from tests.arrays import sample_normal
from tests.linalg import matrices
from tests.linalg.matrices import sample_general, sample_positive_definite

SOLVERS = {
    "solve": (linalg.solve, jnp.linalg.solve),
    "solve_triangular": tuple(functools.partial(m.solve_triangular, lower=True) for m in (linalg, jax.scipy.linalg)),
}


def lower_program(function, *shapes):
    return jax.jit(function).lower(*(jax.ShapeDtypeStruct(shape, "float32") for shape in shapes))


def get_temporary_bytes(lowered):
    return lowered.compile().memory_analysis().temp_size_in_bytes


def map_operands_separately(function):
    return jax.vmap(jax.vmap(function, (None, 0)), (0, None))


def differentiate_in_reverse(function):
    return jax.grad(lambda a, b: jnp.sin(function(a, b)).sum(), (0, 1))


def differentiate_forward(function):
    return lambda a, b: jax.jvp(function, (a, b), (a, b))


@pytest.mark.parametrize("name", SOLVERS)
@pytest.mark.parametrize(
    ("transform", "shapes"),
    [
        (map_operands_separately, [(200, 48, 48), (8, 48)]),
        (lambda solver: differentiate_forward(map_operands_separately(solver)), [(200, 32, 32), (8, 32)]),
        (lambda solver: differentiate_in_reverse(jax.vmap(solver, (None, 0))), [(500, 500), (15, 500, 9)]),
    ],
    ids=["value", "forward", "reverse"],
)
def test_temporaries_for_shared_matrices_are_near_jaxs(name, transform, shapes):
    actual, expected = (get_temporary_bytes(lower_program(transform(solver), *shapes)) for solver in SOLVERS[name])
    assert actual <= 3 * expected


def test_many_right_hand_sides_do_not_unroll_the_factorization_of_few_matrices():
    line_counts = [
        len(lower_program(map_operands_separately(solver), (100, 6, 6), (1000, 6)).as_text().splitlines())
        for solver in SOLVERS["solve"]
    ]
    assert line_counts[0] <= 6 * line_counts[1]


@pytest.mark.parametrize(("a_batch", "b_batch"), [((1, 20, 1), (3, 1, 2)), ((4, 1, 5), (4, 6, 5))])
def test_kernels_solve_with_partly_broadcast_matrices(a_batch, b_batch):
    pytest.importorskip("numba")
    a, b = sample_positive_definite(a_batch, 7), sample_normal((*b_batch, 7, 2))

    def solve_systems(module, a, b):
        return module.solve(a, b), module.cho_solve((a, True), b)

    choices = jaxops.explain(solve_systems, linalg, a, b)
    assert {choice.implementation for choice in choices} == {"cpu:solve", "cpu:triangular_solve"}
    assert_same(solve_systems(linalg, a, b), solve_systems(matrices, a, b), 2e-5)
    assert_same(*(jax.jit(differentiate_in_reverse(solver))(a, b) for solver in SOLVERS["solve"]), 1e-4)


@pytest.mark.parametrize("context", [contextlib.nullcontext, jaxops.portable])
@pytest.mark.parametrize("shape", [(1_000_003, 2, 1), (2, 1_000_003)], ids=["batch", "columns"])
def test_gradient_of_a_shared_matrix_is_summed_accurately(shape, context):
    b = np.full(shape, 0.1, "float32")
    with context():
        actual = jax.jit(jax.grad(lambda a, b: linalg.solve(a, b).sum()))(np.eye(2, dtype="float32"), b)
    np.testing.assert_allclose(actual, np.full((2, 2), -100_000.3), rtol=1e-6)


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_a_matrix_is_not_copied_for_a_sharded_batch(axis_type):
    a, b = sample_general((1,), 40), sample_normal((2002, 40, 1))
    expected = jax.jit(differentiate_in_reverse(jnp.linalg.solve))(a, b)
    with jax.set_mesh(jax.make_mesh((2,), ("batch",), (axis_type,), devices=jax.devices("cpu"))):
        b = jax.device_put(b, jax.P("batch"))
        program = jax.jit(differentiate_in_reverse(linalg.solve)).lower(a, b).compile()
        actual = program(a, b)
    assert "all-gather" not in program.as_text()
    assert program.memory_analysis().temp_size_in_bytes < 5 * b.nbytes
    assert_same(actual, expected, 1e-4)


def test_every_matrix_product_requests_full_precision():
    def compute_loss(a, b):
        solution = linalg.solve(a, linalg.cho_solve((linalg.cholesky(a), True), b))
        return jnp.sin(solution).sum() + linalg.inv(a).sum() + linalg.det(a) + linalg.slogdet(a).logabsdet

    function = jax.jit(lambda a, b: jax.jvp(jax.grad(compute_loss), (a, b), (a, b)))
    exported = jax.export.export(function, platforms=["tpu"])(sample_general((), 12), sample_normal((2000, 12, 1)))
    products = [line for line in exported.mlir_module().splitlines() if "stablehlo.dot_general" in line]
    assert products
    assert all("precision = [HIGHEST, HIGHEST]" in line for line in products)
