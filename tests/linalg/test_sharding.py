"""Batches of matrices over several devices."""

import jax
import jax.numpy as jnp
import pytest
from jax.sharding import AxisType

from jaxops import linalg
from jaxops.testing import assert_same, collectives
from tests.arrays import sample_normal
from tests.linalg.matrices import sample_positive_definite


def compute_values_and_gradients(a, b):
    def compute_loss(a, b):
        factor, info = linalg.cholesky(a, return_info=True)
        x = linalg.solve(a, linalg.cho_solve((factor, True), b))
        return jnp.sin(x).sum() + linalg.det(a).sum() + linalg.inv(a).sum(), (x, info)

    return jax.grad(compute_loss, (0, 1), has_aux=True)(a, b)


def compute_shared_gradient(a, b):
    return jax.grad(lambda a: jnp.sin(linalg.solve_triangular(a, b, lower=True)).sum())(a)


@pytest.mark.parametrize(("mode", "n"), [("automatic", 9), ("explicit", 2), ("manual", 9)])
def test_a_sharded_batch_stays_sharded(mode, n):
    a, b = sample_positive_definite((40,), n), sample_normal((40, n, 2))
    expected = jax.device_get((jax.jit(compute_values_and_gradients)(a, b), jax.jit(compute_shared_gradient)(a[0], b)))
    axis_type = AxisType.Auto if mode == "automatic" else AxisType.Explicit
    mesh = jax.make_mesh((2,), ("batch",), (axis_type,), devices=jax.devices("cpu"))
    with jax.set_mesh(mesh):
        shared_matrix, (a, b) = a[0], jax.device_put((a, b), jax.P("batch"))
        batched_program, shared_program = compute_values_and_gradients, compute_shared_gradient
        if mode == "manual":
            batched_program = jax.shard_map(batched_program, out_specs=jax.P("batch"))
            shared_program = jax.shard_map(shared_program, in_specs=(jax.P(), jax.P("batch")), out_specs=jax.P())
        batched_program, shared_program = (
            jax.jit(batched_program).lower(a, b).compile(),
            jax.jit(shared_program).lower(shared_matrix, b).compile(),
        )
        assert not collectives(batched_program)
        assert "all-gather" not in shared_program.as_text()
        uses_kernel = 'custom_call_target="jaxops_cholesky' in batched_program.as_text()
        assert uses_kernel == (mode == "manual")
        actual = batched_program(a, b), shared_program(shared_matrix, b)
    assert all(x.sharding.shard_shape(x.shape)[0] == 20 for x in jax.tree.leaves(actual[0]))
    assert_same(actual, expected, 1e-4)


def test_gradients_of_a_matrix_whose_rows_are_sharded():
    def compute_loss(a, b):
        return linalg.solve(a, b).sum() + linalg.lstsq(a, b)[0].sum() + linalg.eigvalsh(a).sum()

    operands, compute_gradients = (sample_positive_definite((), 6), sample_normal(6)), jax.grad(compute_loss, (0, 1))
    expected = jax.device_get(jax.jit(compute_gradients)(*operands))
    with jax.set_mesh(jax.make_mesh((2,), ("rows",), (AxisType.Explicit,), devices=jax.devices("cpu"))):
        actual = jax.jit(compute_gradients)(*jax.device_put(operands, jax.P("rows")))
    assert [x.sharding.spec[0] for x in actual] == ["rows", "rows"]
    assert_same(actual, expected, 1e-4)
