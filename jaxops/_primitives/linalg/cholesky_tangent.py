"""The derivative of the Cholesky factor L, a linear map of `tangent_in`, and its adjoint.

The map gives the triangular X with X L^H + L X^H equal to the Hermitian part of `tangent_in`. The adjoint gives the
Hermitian S for which 2 S L and `tangent_in` agree in L's triangle. With `upper`, all three matrices are transposed.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from jaxops._core.implementation import LoweringContext, Outputs, define_reference
from jaxops._core.kernel_loading import define_cpu_kernel
from jaxops._core.primitive import OutputTypes, Primitive
from jaxops._primitives.linalg.matrix_product import PRODUCT_LIMITS, compute_product, multiply_matrices
from jaxops._primitives.linalg.small_matrices import (
    Elements,
    add_tangents,
    compute_hermitian_part,
    extract_triangle,
    stack_elements,
    transpose_if,
    unstack_elements,
)
from jaxops._primitives.linalg.strategies import (
    JAX_ROUTINES,
    OrderLimits,
    Strategy,
    define_fused,
    define_row_loop,
    define_row_major,
    define_unrolled,
    define_unrolled_large,
)
from jaxops._primitives.linalg.substitution import SUBSTITUTION_LIMITS, apply_substitution

# Within these, one unrolled recurrence replaces two substitutions and a product.
RECURRENCE_LIMITS = OrderLimits(real=5, complex=5, large_real=10, fused_real=8)


def compute_cholesky_tangent(factor: jax.Array, tangent_in: jax.Array, *, upper: bool, adjoint: bool) -> jax.Array:
    """Bind the primitive."""
    return cholesky_tangent_p(factor, tangent_in, output_names=["tangent_out"], upper=upper, adjoint=adjoint)[0]


def _get_output_types(factor: Any, tangent_in: Any, *, upper: bool, adjoint: bool) -> OutputTypes:
    return {"tangent_out": (factor.shape[-2:], factor.dtype)}


def _describe_stages(context: LoweringContext, factor: Any, tangent_in: Any, **_: Any) -> tuple[Any, list[OrderLimits]]:
    return factor.shape[-1], [RECURRENCE_LIMITS, SUBSTITUTION_LIMITS, PRODUCT_LIMITS]


def _compute_outputs(
    strategy: Strategy, context: LoweringContext, factor: Any, tangent_in: Any, *, upper: bool, adjoint: bool
) -> Outputs:
    factor, tangent_in = transpose_if(factor, upper), transpose_if(tangent_in, upper)
    if strategy.should_unroll(factor.shape[-1], factor.dtype, RECURRENCE_LIMITS):
        run_recurrence = _run_adjoint_recurrence if adjoint else _run_forward_recurrence
        elements = run_recurrence(unstack_elements(factor), unstack_elements(tangent_in))
        return {"tangent_out": stack_elements(elements, transposed=upper)}

    def solve_both_sides(x: jax.Array) -> jax.Array:
        x = apply_substitution(strategy, context, factor, x, lower=True, adjoint=adjoint)
        return apply_substitution(strategy, context, factor, x.mT.conj(), lower=True, adjoint=adjoint)

    if adjoint:
        product = compute_product(strategy, factor.mT.conj(), extract_triangle(tangent_in, lower=True))
        tangent_out = compute_hermitian_part(solve_both_sides(_extract_lower_half(product)))
    else:
        lower_half = _extract_lower_half(solve_both_sides(compute_hermitian_part(tangent_in)))
        tangent_out = extract_triangle(compute_product(strategy, factor, lower_half), lower=True)
    return {"tangent_out": transpose_if(tangent_out, upper)}


def _extract_lower_half(x: jax.Array) -> jax.Array:
    """The lower triangle, with its diagonal divided by 2."""
    return jnp.where(jnp.eye(x.shape[-1], dtype=bool), 0.5 * x, extract_triangle(x, lower=True))


def _run_forward_recurrence(factor: Elements, tangent_in: Elements) -> Elements:
    n, dtype = len(factor), factor[0][0].dtype
    x: Elements = [[jnp.zeros((), dtype)] * n for _ in range(n)]
    for j in range(n):
        for i in range(j, n):
            residual = 0.5 * (tangent_in[i][j] + tangent_in[j][i].conj())
            for k in range(j):
                residual -= x[i][k] * factor[j][k].conj() + factor[i][k] * x[j][k].conj()
            residual = 0.5 * residual.real.astype(dtype) if i == j else residual - factor[i][j] * x[j][j]
            x[i][j] = residual / factor[j][j].real
    return x


def _run_adjoint_recurrence(factor: Elements, tangent_in: Elements) -> Elements:
    n, dtype = len(factor), factor[0][0].dtype
    s: Elements = [[None] * n for _ in range(n)]
    for j in reversed(range(n)):
        for i in reversed(range(j, n)):
            residual = 0.5 * tangent_in[i][j]
            for k in range(j + 1, n):
                residual -= s[i][k] * factor[k][j]
            s[i][j] = (residual.real.astype(dtype) if i == j else residual) / factor[j][j].real
            s[j][i] = s[i][j].conj()
    return s


def _compute_jvp(
    output_names: Any, primals: Any, tangents: Any, *, upper: bool, adjoint: bool
) -> tuple[Outputs, Outputs]:
    # Differentiating the equation that defines the output X gives the same equation, with 2 X dL^H subtracted from its
    # right side; for the adjoint, 2 X dL.
    (factor, tangent_in), (dfactor, dtangent_in) = primals, tangents
    apply_map = functools.partial(compute_cholesky_tangent, factor, upper=upper, adjoint=adjoint)
    tangent_out = apply_map(tangent_in)
    dfactor_term = None
    if dfactor is not None:
        dfactor = dfactor if adjoint else dfactor.conj()
        if upper:
            dfactor_term = multiply_matrices(dfactor, tangent_out, transposed=(not adjoint, False), scale=-2)
        else:
            dfactor_term = multiply_matrices(tangent_out, dfactor, transposed=(False, not adjoint), scale=-2)
    return {"tangent_out": tangent_out}, {"tangent_out": apply_map(add_tangents(dtangent_in, dfactor_term))}


def _compute_transpose(cotangent: jax.Array, factor: Any, tangent_in: Any, *, upper: bool, adjoint: bool) -> list[Any]:
    return [None, compute_cholesky_tangent(factor.conj(), cotangent, upper=upper, adjoint=not adjoint)]


cholesky_tangent_p = Primitive(
    "cholesky_tangent",
    2,
    _get_output_types,
    [
        define_cpu_kernel("cpu:cholesky_tangent", "linalg.cholesky_tangent"),
        define_unrolled_large(_compute_outputs, _describe_stages),
        define_fused(_compute_outputs, _describe_stages),
        define_unrolled(_compute_outputs, _describe_stages),
        define_row_loop(_compute_outputs),
        define_row_major(_compute_outputs),
        define_reference(functools.partial(_compute_outputs, JAX_ROUTINES)),
    ],
)
cholesky_tangent_p.define_jvp(_compute_jvp)
cholesky_tangent_p.define_transpose(_compute_transpose)
