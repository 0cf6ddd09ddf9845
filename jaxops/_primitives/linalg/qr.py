"""The QR factorization of each matrix, with LAPACK's signs. `q` is square if `is_full`.

A matrix that is not finite gets NaN in all of `q` and in the upper triangle of `r`.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxops._core.implementation import LoweringContext, Outputs, define_jax_implementation, define_reference
from jaxops._core.kernel_loading import define_cpu_kernel
from jaxops._core.primitive import OutputTypes, Primitive
from jaxops._primitives.linalg.householder import factor_columns
from jaxops._primitives.linalg.qr_tangent import compute_qr_tangents
from jaxops._primitives.linalg.small_matrices import stack_elements, unstack_elements
from jaxops._primitives.linalg.solve import solve_systems
from jaxops._primitives.linalg.spectra import multiply_adjoints
from jaxops._primitives.linalg.unrolled_decompositions import (
    Separator,
    fuse_stages,
    get_unprofitable_unrolling_reason,
    get_unsupported_unrolling_reason,
    map_aligned_batch,
)

MAX_UNROLLED_FULL_ORDER = 6


def get_inner_dimension(a: Any, is_full: bool) -> Any:
    """The number of columns of `q`."""
    return a.shape[-2] if is_full else jax.core.min_dim(*a.shape[-2:])


def _get_output_types(a: Any, *, is_full: bool) -> OutputTypes:
    (m, n), k = a.shape[-2:], get_inner_dimension(a, is_full)
    return {"q": ((m, k), a.dtype), "r": ((k, n), a.dtype)}


def _factor_with_jax_routine(context: LoweringContext, a: jax.Array, *, is_full: bool) -> Outputs:
    q, r = lax.linalg.qr(a, full_matrices=is_full)
    # Any NaN or infinity in `a` reaches `r`, which is the smaller of the two.
    is_finite = jnp.isfinite(r).all((-2, -1), keepdims=True)
    return {"q": jnp.where(is_finite, q, jnp.nan), "r": jnp.triu(jnp.where(is_finite, r, jnp.nan))}


def _factor_unrolled(a: jax.Array, is_full: bool, separate: Separator = lax.optimization_barrier) -> Outputs:
    columns = unstack_elements(a.mT)
    is_finite = functools.reduce(jnp.logical_and, (jnp.isfinite(x) for column in columns for x in column))
    q, r = factor_columns(columns, get_inner_dimension(a, is_full), separate)
    q = [[jnp.where(is_finite, x, jnp.nan) for x in column] for column in q]
    r = [
        [jnp.where(is_finite, x, jnp.nan) if i <= j else x for i, x in enumerate(column)] for j, column in enumerate(r)
    ]
    if separate is fuse_stages:
        q, r = lax.optimization_barrier((q, r))  # as in `stack_shared_elements`
    return {"q": stack_elements(q, transposed=True), "r": stack_elements(r, transposed=True)}


def _get_unrolled_unsupported_reason(context: LoweringContext, a: Any, *, is_full: bool) -> str | None:
    if reason := get_unsupported_unrolling_reason(context, a):
        return reason
    return "`q` is too large to unroll" if is_full and a.shape[-2] > MAX_UNROLLED_FULL_ORDER else None


def _compute_complement_tangent(q: jax.Array, n: int, dq: jax.Array) -> jax.Array:
    """The tangent of `q[:, n:]`, given that of `q[:, :n]`.

    A product of n reflectors differs from the identity by rank n, so with `w = q[:, :n] - I`, the complement is
    `I[:, n:] + w z` for the `z` that solves `w[:n]^H z = w[n:]^H`.
    """
    w = q[..., :n] - jnp.eye(q.shape[-1], n, dtype=q.dtype)
    pivot_block = w[..., :n, :].conj()
    z = solve_systems(pivot_block, w[..., n:, :].mT.conj(), transposed=True)
    residual = dq[..., n:, :].mT.conj() - multiply_adjoints(dq[..., :n, :], z, (True, False))
    return multiply_adjoints(dq, z) + multiply_adjoints(w, solve_systems(pivot_block, residual, transposed=True))


def _compute_jvp(output_names: Any, primals: Any, tangents: Any, *, is_full: bool) -> tuple[Outputs, Outputs]:
    (a,), (da,) = primals, tangents
    q, r = qr_p(a, output_names=["q", "r"], is_full=is_full)
    m, n = a.shape[-2:]
    k = min(m, n)
    dq, dr = compute_qr_tangents(q[..., :k], r[..., :k, :k], da[..., :k])
    if m < n:
        rest = multiply_adjoints(q, da[..., k:] - multiply_adjoints(dq, r[..., k:]), (True, False))
        dr = jnp.concatenate([dr, rest], -1)
    elif is_full and m > n:
        dq = jnp.concatenate([dq, _compute_complement_tangent(q, n, dq)], -1)
        dr = jnp.pad(dr, [(0, 0)] * (a.ndim - 2) + [(0, m - n), (0, 0)])
    return {"q": q, "r": r}, {"q": dq, "r": dr}


_UNROLLED_PREDICATES: Any = {
    "get_unsupported_reason": _get_unrolled_unsupported_reason,
    "get_unprofitable_reason": get_unprofitable_unrolling_reason,
}

qr_p = Primitive(
    "qr",
    2,
    _get_output_types,
    [
        define_cpu_kernel("cpu:qr", "linalg.qr"),
        define_jax_implementation(
            "unrolled_aligned",
            lambda context, a, **params: map_aligned_batch(context, functools.partial(_factor_unrolled, **params), a),
            platforms=("cpu",),
            **_UNROLLED_PREDICATES,
        ),
        define_jax_implementation(
            "fused",
            lambda context, a, **params: _factor_unrolled(a, separate=fuse_stages, **params),
            platforms=("gpu",),
            **_UNROLLED_PREDICATES,
        ),
        define_jax_implementation(
            "unrolled", lambda context, a, **params: _factor_unrolled(a, **params), **_UNROLLED_PREDICATES
        ),
        define_reference(_factor_with_jax_routine),
    ],
)
qr_p.define_jvp(_compute_jvp)
