"""Outputs and gradients against an installed PyTorch and Paddle."""

import functools
import warnings

import jax
import numpy as np
import pytest

from jaxops import linalg
from jaxops.testing import assert_same
from tests.arrays import sample_normal
from tests.linalg.matrices import sample_general, sample_positive_definite

pytestmark = pytest.mark.live


@pytest.fixture(params=["torch", "paddle"])
def peer(request):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield pytest.importorskip(request.param)


def assert_matches_peer(peer, function, peer_function, *arrays):
    with jax.enable_x64(arrays[0].dtype in (np.float64, np.complex128)):
        result, pullback = jax.vjp(function, *arrays)
        cotangent = sample_normal(result.shape, result.dtype, seed=5)
        # JAX's complex cotangents are the conjugates of the peers'.
        gradients = [np.conj(g) for g in pullback(cotangent.conj())]
        if peer.__name__ == "torch":
            leaves = [peer.tensor(x, requires_grad=True) for x in arrays]
            output = peer_function(*leaves)
            expected = peer.autograd.grad(output, leaves, peer.tensor(cotangent))
        else:
            leaves = [peer.to_tensor(x, stop_gradient=False) for x in arrays]
            output = peer_function(*leaves)
            expected = peer.grad(output, leaves, peer.to_tensor(cotangent))
        assert_same(
            [result, *gradients], [np.conj(x.conj().detach().clone().numpy()) for x in (output, *expected)], 1e-4
        )


@pytest.mark.parametrize(
    ("batch", "n", "dtype", "upper"),
    [
        ((), 3, "float32", False),
        ((), 5, "float64", True),
        ((3,), 3, "float32", False),
        ((2, 3), 3, "float32", True),
        ((40,), 3, "float64", True),
        ((100,), 12, "float64", False),
        ((100,), 6, "float32", True),
    ],
)
def test_cholesky(peer, batch, n, dtype, upper):
    function, peer_function = (functools.partial(module.cholesky, upper=upper) for module in (linalg, peer.linalg))
    assert_matches_peer(peer, function, peer_function, sample_positive_definite(batch, n, dtype))


@pytest.mark.parametrize("peer", ["torch"], indirect=True)
def test_complex_cholesky(peer):
    # PyTorch's complex gradient also has a part that no Hermitian perturbation sees, which symmetrizing removes.
    function, a = functools.partial(linalg.cholesky, upper=True), sample_positive_definite((40,), 3, "complex64")
    assert_matches_peer(peer, function, lambda a: peer.linalg.cholesky((a + a.mH) / 2, upper=True), a)


@pytest.mark.parametrize("batch", [(2,), (60,)])
def test_solvers_inverse_and_determinants(peer, batch):
    a, spd, b = sample_general(batch, 5), sample_positive_definite(batch, 5), sample_normal((*batch, 5, 2))
    assert_matches_peer(peer, linalg.solve, peer.linalg.solve, a, b)
    assert_matches_peer(peer, linalg.inv, peer.linalg.inv, a)
    assert_matches_peer(peer, linalg.det, peer.linalg.det, a)
    assert_matches_peer(peer, lambda a: linalg.slogdet(a)[1], lambda a: peer.linalg.slogdet(a)[1], 2 * a)
    is_torch = peer.__name__ == "torch"
    peer_solve_triangular = peer.linalg.solve_triangular if is_torch else peer.linalg.triangular_solve
    cholesky_solve = peer.cholesky_solve if is_torch else peer.linalg.cholesky_solve
    function = functools.partial(linalg.solve_triangular, lower=True)
    assert_matches_peer(peer, function, functools.partial(peer_solve_triangular, upper=False), spd, b)
    assert_matches_peer(
        peer, lambda c, b: linalg.cho_solve((c, True), b), lambda c, b: cholesky_solve(b, peer.tril(c)), spd, b
    )
