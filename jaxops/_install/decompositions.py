"""`eigh`, `svd` and `qr` of `lax.linalg`. Vectors get jaxops' signs, which JAX leaves unspecified."""

from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend.core import primitives

from jaxops._install.linalg import get_factorization_reason
from jaxops._install.override import Override
from jaxops._primitives.linalg.eigh import eigh_p
from jaxops._primitives.linalg.qr import qr_p
from jaxops._primitives.linalg.svd import complete_basis, svd_p


def _get_unsupported_reason(
    a: Any, *, subset_by_index: Any = None, algorithm: Any = None, pivoting: bool = False, **_: Any
) -> str | None:
    if a.dtype not in (np.float32, np.float64):
        return f"the matrices are {a.dtype}"
    if subset_by_index not in (None, (0, min(a.shape[-2:]))):
        return "it computes a subset"
    if algorithm not in (None, lax.linalg.SvdAlgorithm.DEFAULT):
        return "it names an algorithm"
    return "it pivots" if pivoting else None


def _compute_eigh(a: jax.Array, *, lower: bool, **_: Any) -> list[jax.Array]:
    return eigh_p(a, output_names=["vectors", "values"], lower=lower, symmetrize=False)


def _compute_svd(a: jax.Array, *, full_matrices: bool, compute_uv: bool, **_: Any) -> list[jax.Array]:
    if not compute_uv:
        return svd_p(a, output_names=["values"])
    values, u, vh = svd_p(a, output_names=["values", "u", "vh"])
    return [values, complete_basis(u), complete_basis(vh.mT).mT] if full_matrices else [values, u, vh]


def _get_qr_unprofitable_reason(a: Any, *, full_matrices: bool, **_: Any) -> str | None:
    return get_factorization_reason(qr_p, "q", a, is_full=full_matrices)


def _get_svd_unprofitable_reason(a: Any, *, full_matrices: bool, compute_uv: bool, **_: Any) -> str | None:
    reason = get_factorization_reason(svd_p, "u", a)
    if reason or not (full_matrices and compute_uv) or a.shape[-2] == a.shape[-1]:
        return reason
    vectors = jax.ShapeDtypeStruct((*a.shape[:-2], *sorted(a.shape[-2:], reverse=True)), a.dtype)
    return _get_qr_unprofitable_reason(vectors, full_matrices=True)


OVERRIDES = (
    Override(
        primitives.eigh_p,
        _compute_eigh,
        _get_unsupported_reason,
        lambda a, **_: get_factorization_reason(eigh_p, "vectors", a),
    ),
    Override(primitives.svd_p, _compute_svd, _get_unsupported_reason, _get_svd_unprofitable_reason),
    Override(
        primitives.qr_p,
        lambda a, *, full_matrices, **_: qr_p(a, output_names=["q", "r"], is_full=full_matrices),
        _get_unsupported_reason,
        _get_qr_unprofitable_reason,
    ),
)
