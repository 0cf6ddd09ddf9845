"""Seeded batches of matrices with chosen spectra, the sign convention, and the errors of a decomposition."""

import numpy as np

from tests.arrays import sample_normal
from tests.linalg.matrices import to_double_precision


def compute_sign_factors(vectors):
    """The factor that makes each column's first element within 1% of its largest real and positive."""
    if not vectors.shape[-2]:
        return np.ones((*vectors.shape[:-2], 1, vectors.shape[-1]))
    rows = (np.abs(vectors) >= 0.99 * np.abs(vectors).max(-2, keepdims=True)).argmax(-2, keepdims=True)
    return np.sign(np.take_along_axis(vectors, rows, -2)).conj()


def sample_separated(batch_shape, m, n, dtype="float32", *, is_hermitian=False):
    """Matrices whose singular values are evenly spaced from 2 down to 1."""
    u, v = (
        np.linalg.qr(to_double_precision(sample_normal((*batch_shape, length, min(m, n)), dtype, seed)))[0]
        for seed, length in enumerate((m, n))
    )
    return (u * np.linspace(2, 1, min(m, n)) @ (u if is_hermitian else v).mT.conj()).astype(dtype)


def sample_hard_matrices(count, m, n, dtype, *, is_symmetric=False, seed=0):
    """`count` matrices of each kind, by name."""
    rng, k, eps = np.random.default_rng(seed), min(m, n), np.finfo(dtype).eps
    u, v = (np.linalg.qr(rng.standard_normal((count, length, k)))[0] for length in (m, n))
    normal, signs = rng.standard_normal((count, m, n)), rng.choice([-1, 1], (count, k))
    row_scales = 10 ** (-rng.uniform(0, 18, (count, 1)) * np.linspace(0, 1, m))
    column_scales = row_scales if is_symmetric else 10 ** rng.uniform(-9, 0, (count, n))
    band = np.eye(m, n) + np.eye(m, n, 1)

    def compose(values):
        return (u * values[:, None]) @ (u if is_symmetric else v).mT

    kinds = {
        "normal": normal,
        "repeated": compose(rng.integers(-1, 3, (count, k))),
        "identity": compose(np.ones((count, k))),
        "clustered": compose(1 + eps * 10 ** rng.uniform(0, 3, (count, 1)) * rng.standard_normal((count, k))),
        "near_identity": np.eye(m, n) + eps * 10 ** rng.uniform(-1, 3, (count, 1, 1)) * normal,
        "graded_spectrum": compose(signs * 10 ** (-rng.uniform(0, 20, (count, 1)) * np.linspace(0, 1, k))),
        "graded_downwards": normal * row_scales[..., None] * column_scales[:, None],
        "graded_upwards": (normal * row_scales[..., None] * column_scales[:, None])[:, ::-1, ::-1],
        "graded_elements": normal * 10 ** rng.uniform(-30, 0, normal.shape),
        "graded_band": normal * band * 10 ** rng.uniform(-14, 0, normal.shape),
        "sparse_band": rng.integers(-1, 2, normal.shape) * band,
        "low_rank": compose(signs * (np.arange(k) < rng.integers(0, k, (count, 1)))),
        "constant": np.ones_like(normal) * rng.integers(-2, 3, (count, 1, 1)),
        "small_integers": rng.integers(-1, 2, normal.shape) * (rng.random(normal.shape) < rng.random((count, 1, 1))),
        "extreme_scales": normal * 10.0 ** rng.choice([-30, 30] if dtype == "float32" else [-290, 290], (count, 1, 1)),
    }
    return {name: (np.triu(a) + np.triu(a, 1).mT if is_symmetric else a).astype(dtype) for name, a in kinds.items()}


def measure_errors(a, left, values, right):
    """The largest backward error of `left * values @ right`, and the largest loss of orthogonality, in units of eps.

    `values` is None if `right` is triangular. Each error is a Frobenius norm, relative to that of its matrix.
    """
    eps, scale = np.finfo(a.dtype).eps, np.abs(to_double_precision(a)).max((-2, -1), keepdims=True)
    scale = np.where(scale == 0, 1, scale)
    a, left, right = (x.astype(np.longdouble) for x in (a / scale, np.asarray(left), np.asarray(right)))
    product = left @ (right / scale if values is None else np.asarray(values)[..., None] / scale * right)
    backward = np.linalg.norm(product - a, axis=(-2, -1)) / np.maximum(np.linalg.norm(a, axis=(-2, -1)), 1)
    grams = [left.mT @ left, *([] if values is None else [right @ right.mT])]
    losses = [np.linalg.norm(x - np.eye(x.shape[-1]), axis=(-2, -1)) / np.sqrt(x.shape[-1]) for x in grams]
    return np.array([backward.max(), np.max(losses)], float) / eps
