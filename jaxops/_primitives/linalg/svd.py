"""The reduced SVD of each matrix. The rows of `vh`, conjugated, have the sign convention of `spectra`."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxops._core.implementation import LoweringContext, Outputs, define_reference
from jaxops._core.kernel_loading import define_cpu_kernel
from jaxops._core.primitive import OutputTypes, Primitive
from jaxops._primitives.linalg.jacobi import define_jacobi_implementations, run_one_sided_jacobi
from jaxops._primitives.linalg.qr import get_inner_dimension, qr_p
from jaxops._primitives.linalg.small_matrices import extract_diagonal
from jaxops._primitives.linalg.spectra import (
    compute_phase_tangents,
    compute_sign_factors,
    invert_off_diagonal,
    invert_sums,
    multiply_adjoints,
    normalize_matrices,
)


def complete_basis(vectors: jax.Array) -> jax.Array:
    """A square unitary matrix that starts with `vectors`. Unlike LAPACK's, the added columns depend on those alone."""
    row_count, column_count = vectors.shape[-2:]
    if row_count == column_count:
        return vectors
    [basis] = qr_p(vectors, output_names=["q"], is_full=True)
    return jnp.concatenate([vectors, basis[..., column_count:]], -1)


def _get_output_types(a: Any) -> OutputTypes:
    (m, n), k = a.shape[-2:], get_inner_dimension(a, is_full=False)
    return {"values": ((k,), jnp.finfo(a.dtype).dtype), "u": ((m, k), a.dtype), "vh": ((k, n), a.dtype)}


def _decompose_with_jax_routine(context: LoweringContext, a: jax.Array) -> Outputs:
    if 0 in a.shape[-2:]:
        return {
            name: jnp.zeros((*a.shape[:-2], *shape), dtype) for name, (shape, dtype) in _get_output_types(a).items()
        }
    a, restore_values, status = normalize_matrices(a)
    if context.output_names == ("values",):
        return {"values": restore_values(lax.linalg.svd(a, full_matrices=False, compute_uv=False))}
    u, values, vh = lax.linalg.svd(a, full_matrices=False)
    signs = compute_sign_factors(vh.mT)
    return {"values": restore_values(values), "u": u * signs.conj() + status, "vh": vh * signs.mT + status}


def _compute_jvp(output_names: Any, primals: Any, tangents: Any) -> tuple[Outputs, Outputs]:
    (a,), (da,) = primals, tangents
    u, values, vh = svd_p(a, output_names=["u", "values", "vh"])
    (m, n), row, column = a.shape[-2:], values[..., None, :], values[..., None]
    if m < n:
        projected = multiply_adjoints(u, da, (True, False))
        rotated = multiply_adjoints(projected, vh, (False, True))
    else:
        projected = multiply_adjoints(da, vh, (False, True))
        rotated = multiply_adjoints(u, projected, (True, False))
    # Unlike the usual formula in `row**2 - column**2`, these weights neither overflow nor underflow.
    adjoint = rotated.mT.conj()
    common = 0.5 * invert_off_diagonal(row - column) * (rotated + adjoint)
    opposite = 0.5 * invert_sums(values, a.dtype) * (rotated - adjoint)
    # The longer vectors also leave their span, by the part of `projected` that is orthogonal to it.
    if m > n:
        du = multiply_adjoints(u, common + opposite - rotated / row) + projected / row
    else:
        du = multiply_adjoints(u, common + opposite)
    if m < n:
        dvh = multiply_adjoints(opposite - common - rotated / column, vh) + projected / column
    else:
        dvh = multiply_adjoints(opposite - common, vh)
    if jnp.iscomplexobj(a):
        phases = compute_phase_tangents(vh.mT, dvh.mT)
        du, dvh = du - u * phases, dvh + vh * phases.mT
    return {"u": u, "values": values, "vh": vh}, {"u": du, "values": extract_diagonal(rotated).real, "vh": dvh}


svd_p = Primitive(
    "svd",
    2,
    _get_output_types,
    [
        define_cpu_kernel("cpu:svd", "linalg.svd"),
        *define_jacobi_implementations(run_one_sided_jacobi),
        define_reference(_decompose_with_jax_routine),
    ],
)
svd_p.define_jvp(_compute_jvp)
