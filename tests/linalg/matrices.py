"""Seeded batches of matrices, and NumPy references for the linear algebra ops that NumPy lacks."""

import numpy as np

from tests.arrays import sample_normal


def transpose_conjugate(a):
    return a.mT.conj()


def to_double_precision(a):
    return np.asarray(a).astype(np.complex128 if np.iscomplexobj(a) else np.float64)


def sample_conditioned(batch_shape, n, condition, dtype="float32", *, hermitian=False, seed=0):
    """Random matrices whose singular values are spaced logarithmically from 1 to 1 / condition."""
    u, v = np.linalg.qr(to_double_precision(sample_normal((2, *batch_shape, n, n), dtype, seed)))[0]
    a = (u * np.geomspace(1, 1 / condition, n)) @ transpose_conjugate(u if hermitian else v)
    return ((a + transpose_conjugate(a)) / 2 if hermitian else a).astype(dtype)


def sample_general(batch_shape, n, dtype="float32", seed=0):
    """Well conditioned matrices that require pivoting."""
    return 2 * sample_conditioned(batch_shape, n, 4, dtype, seed=seed)


def sample_positive_definite(batch_shape, n, dtype="float32", seed=0):
    return 2 * sample_conditioned(batch_shape, n, 4, dtype, hermitian=True, seed=seed)


def cholesky(a, *, upper=False, return_info=False):
    factor = np.linalg.cholesky(to_double_precision(a), upper=upper).astype(a.dtype)
    return (factor, np.zeros(a.shape[:-2], np.int32)) if return_info else factor


def solve(a, b):
    return np.linalg.solve(to_double_precision(a), to_double_precision(b)).astype(a.dtype)


def solve_triangular(a, b, *, lower, trans=0, unit_diagonal=False):
    a = np.tril(a) if lower else np.triu(a)
    a = np.where(np.eye(a.shape[-1], dtype=bool), np.ones_like(a), a) if unit_diagonal else a
    return solve({0: a, 1: a.mT, 2: transpose_conjugate(a)}[trans], b)


def cho_solve(c_and_lower, b):
    c, lower = c_and_lower
    factor = to_double_precision(np.tril(c) if lower else transpose_conjugate(np.triu(c)))
    return solve(factor @ transpose_conjugate(factor), b).astype(c.dtype)


def inv(a):
    return np.linalg.inv(to_double_precision(a)).astype(a.dtype)


def det(a):
    return np.linalg.det(to_double_precision(a)).astype(a.dtype)


def slogdet(a, method=None):
    sign, logabsdet = np.linalg.slogdet(to_double_precision(a))
    return sign.astype(a.dtype), logabsdet.astype(a.real.dtype)


def compute_cofactors(a):
    """From the minors, which is valid at any rank."""
    n, result = a.shape[-1], np.empty_like(to_double_precision(a))
    for i, j in np.ndindex(n, n):
        result[..., i, j] = (-1) ** (i + j) * np.linalg.det(to_double_precision(np.delete(np.delete(a, i, -2), j, -1)))
    return result
