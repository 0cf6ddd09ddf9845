"""The ascending eigenvalues and the eigenvectors of each Hermitian matrix, with the sign convention of `spectra`.

The matrix is given by its `lower` or upper triangle or, with `symmetrize`, is the Hermitian part of the operand.
Without `symmetrize` the tangent is assumed to be Hermitian, as in JAX.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxops._core.implementation import LoweringContext, Outputs, define_reference
from jaxops._core.kernel_loading import define_cpu_kernel
from jaxops._core.primitive import OutputTypes, Primitive
from jaxops._core.promotion import use_standard_promotion
from jaxops._primitives.linalg.jacobi import define_jacobi_implementations, run_two_sided_jacobi
from jaxops._primitives.linalg.small_matrices import (
    compute_hermitian_part,
    extract_diagonal,
    extract_triangle,
)
from jaxops._primitives.linalg.spectra import (
    compute_phase_tangents,
    compute_sign_factors,
    invert_off_diagonal,
    multiply_adjoints,
    normalize_matrices,
)


def _get_output_types(a: Any, *, lower: bool, symmetrize: bool) -> OutputTypes:
    return {"values": (a.shape[-1:], jnp.finfo(a.dtype).dtype), "vectors": (a.shape[-2:], a.dtype)}


def _mirror_triangle(a: jax.Array, lower: bool) -> jax.Array:
    triangle = extract_triangle(a, lower=lower, diagonal=False)
    return jnp.where(jnp.eye(a.shape[-1], dtype=bool), a.real, triangle + triangle.mT.conj())


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def mirror_tangent(a: jax.Array, lower: bool) -> jax.Array:
    """The identity, with the Hermitian tangent that one triangle of `a`'s tangent represents."""
    return a


@mirror_tangent.defjvp
def _compute_mirrored_jvp(lower: bool, primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    with use_standard_promotion():
        return mirror_tangent(primals[0], lower), _mirror_triangle(tangents[0], lower)


def _decompose_with_jax_routine(context: LoweringContext, a: jax.Array, *, lower: bool, symmetrize: bool) -> Outputs:
    a, restore_values, status = normalize_matrices(
        compute_hermitian_part(a) if symmetrize else _mirror_triangle(a, lower)
    )
    vectors, values = lax.linalg.eigh(a, symmetrize_input=False)
    return {"values": restore_values(values), "vectors": vectors * compute_sign_factors(vectors) + status}


def _compute_jvp(
    output_names: Any, primals: Any, tangents: Any, *, lower: bool, symmetrize: bool
) -> tuple[Outputs, Outputs]:
    outputs = eigh_p.compute_outputs(*primals, output_names=["values", "vectors"], lower=lower, symmetrize=symmetrize)
    (da,), values, vectors = tangents, outputs["values"], outputs["vectors"]
    rotated = multiply_adjoints(vectors, multiply_adjoints(da, vectors), (True, False))
    # The weights are infinite at repeated eigenvalues, whose eigenvectors have no derivative.
    weights = invert_off_diagonal(values[..., None, :] - values[..., None])
    dvectors = multiply_adjoints(vectors, weights * (0.5 * (rotated + rotated.mT.conj()) if symmetrize else rotated))
    if jnp.iscomplexobj(vectors):
        dvectors += vectors * compute_phase_tangents(vectors, dvectors)
    return outputs, {"values": extract_diagonal(rotated).real, "vectors": dvectors}


eigh_p = Primitive(
    "eigh",
    2,
    _get_output_types,
    [
        define_cpu_kernel("cpu:eigh", "linalg.eigh"),
        *define_jacobi_implementations(run_two_sided_jacobi),
        define_reference(_decompose_with_jax_routine),
    ],
)
eigh_p.define_jvp(_compute_jvp)
