"""What the specs of `lu_factor` and `lu_solve` do not cover."""

import jax
import numpy as np
import pytest

from jaxops import linalg
from jaxops.testing import assert_same
from tests.arrays import sample_normal
from tests.linalg.matrices import sample_general


def test_invalid_traced_pivots_give_nan_in_their_system_alone(run_batched):
    def solve_systems(factor, pivots, b):
        return linalg.lu_solve((factor, pivots.astype("int32")), b)

    pivots = [[1, 1], [2, 1], [-1, 1], [1, 0], [1 << 30, 1]]
    x = run_batched(solve_systems, [np.eye(2)] * 5, pivots, [[[1], [2]]] * 5)
    np.testing.assert_array_equal(x[0], [[2], [1]])
    assert np.isnan(x[1:]).all()


def test_a_singular_matrix_has_a_finite_factor(run_batched):
    factor, pivots = run_batched(linalg.lu_factor, [[[0, 1], [0, 2]], [[1, 2], [2, 4]]])
    assert_same((factor, pivots), (np.float32([[[0, 1], [0, 2]], [[2, 4], [0.5, 0]]]), np.int32([[0, 1], [1, 1]])), 0)


def test_concrete_pivots_are_checked_inside_jit():
    pivots = jax.numpy.int32([1, 0])
    with pytest.raises(ValueError, match="not a permutation"):
        jax.jit(lambda b: linalg.lu_solve((np.eye(2), pivots), b))(np.ones(2))


def test_lu_solve_rejects_a_factor_without_pivots():
    with pytest.raises(TypeError, match=r"a pair \(lu, piv\)"):
        linalg.lu_solve(np.eye(2), np.ones(2))


def test_pivots_broadcast_against_one_factor():
    x = linalg.lu_solve(([[1, 0], [0, 2]], [[0, 1], [1, 1]]), [2, 4])
    assert_same(x, np.float32([[2, 2], [4, 1]]), 0)


@pytest.mark.slow
@pytest.mark.parametrize(("trans", "argument_index"), [("N", 0), ("T", 1)])
def test_gradients_match_those_of_solve(run_batched, trans, argument_index):
    def compute_gradients(a, b):
        losses = (
            lambda a, b: (linalg.lu_solve(linalg.lu_factor(a), b, trans) ** 2).sum(),
            lambda a, b: (linalg.solve(a.mT if trans == "T" else a, b) ** 2).sum(),
        )
        return [jax.grad(loss, argument_index)(a, b) for loss in losses]

    assert_same(*run_batched(compute_gradients, sample_general((3,), 3), sample_normal((3, 3, 2))), 1e-4)
