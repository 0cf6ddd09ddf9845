"""LU with partial pivoting, and every output that depends on one matrix alone: inverse, determinant and cofactors.

`elimination` describes the outputs `factor` and `pivots`. `cofactors` are correct at any rank.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxops._core.implementation import LoweringContext, Outputs, define_reference
from jaxops._core.kernel_loading import define_cpu_kernel
from jaxops._core.primitive import OutputTypes, Primitive
from jaxops._primitives.linalg.closed_forms import CLOSED_FORM, get_max_closed_form_order
from jaxops._primitives.linalg.cofactor_derivative import differentiate_cofactors
from jaxops._primitives.linalg.cofactors import finalize_cofactors
from jaxops._primitives.linalg.elimination import (
    PERMUTATION_LIMITS,
    apply_elimination,
    factor_matrices,
    get_factorization_limits,
    solve_factored,
    solve_in_one_pass,
)
from jaxops._primitives.linalg.matrix_product import multiply_matrices
from jaxops._primitives.linalg.pivot_product import DETERMINANT_OUTPUTS, compute_determinant
from jaxops._primitives.linalg.small_matrices import extract_diagonal
from jaxops._primitives.linalg.strategies import (
    JAX_ROUTINES,
    OrderLimits,
    Strategy,
    define_fused,
    define_unrolled,
    define_unrolled_large,
)
from jaxops._primitives.linalg.substitution import SUBSTITUTION_LIMITS, apply_substitution

_INVERSE_OUTPUTS = frozenset({"inverse", "inverse_transposed"})
# Above this order, only a determinant is fused. Any other output would take many seconds to compile.
_MAX_FUSED_MATRIX_ORDER = 4


def propagate_singularity(log_term: jax.Array, sign: jax.Array) -> jax.Array:
    """Make `log_term` and its derivatives non-finite where `sign` is 0 or NaN, though the inverse is finite in part."""
    return log_term * jnp.where(jnp.abs(sign) > 0, 1, jnp.inf).astype(log_term.dtype)


def _get_output_types(a: Any) -> OutputTypes:
    matrix_type, real_dtype = (a.shape[-2:], a.dtype), jnp.finfo(a.dtype).dtype
    return {
        **dict.fromkeys(("factor", "inverse", "inverse_transposed", "cofactors"), matrix_type),
        "pivots": (a.shape[-1:], real_dtype),
        "det": ((), a.dtype),
        "sign": ((), a.dtype),
        "logabsdet": ((), real_dtype),
    }


def _describe_stages(context: LoweringContext, a: Any) -> tuple[Any, list[OrderLimits]]:
    stages = [get_factorization_limits(context, a)]
    if not {"cofactors", *_INVERSE_OUTPUTS}.isdisjoint(context.output_names):
        stages += [PERMUTATION_LIMITS, SUBSTITUTION_LIMITS]
    return a.shape[-1], stages


def _get_fused_size_reason(context: LoweringContext, a: Any) -> str | None:
    is_small = a.shape[-1] <= _MAX_FUSED_MATRIX_ORDER or DETERMINANT_OUTPUTS.issuperset(context.output_names)
    return None if is_small else f"an output is a matrix of order above {_MAX_FUSED_MATRIX_ORDER}"


def _compute_outputs(strategy: Strategy, context: LoweringContext, a: jax.Array) -> Outputs:
    factor, pivots, diagonal = factor_matrices(strategy, context, a)
    outputs = {"factor": factor, "pivots": pivots}
    if not DETERMINANT_OUTPUTS.isdisjoint(context.output_names):
        outputs |= compute_determinant(diagonal)
    identity = jnp.expand_dims(jnp.eye(a.shape[-1], dtype=a.dtype), range(a.ndim - 2))
    if not _INVERSE_OUTPUTS.isdisjoint(context.output_names):
        if strategy.fuses:
            inverse = solve_in_one_pass(a, [list(row) for row in np.eye(a.shape[-1], dtype=a.dtype)])
        else:
            inverse = solve_factored(strategy, context, factor, pivots, identity, transposed=False)
        outputs |= {"inverse": inverse, "inverse_transposed": inverse.mT}
    if "cofactors" in context.output_names:
        eliminated = apply_elimination(strategy, context, factor, pivots, identity)
        quotients = _compute_adjugate_quotients(strategy, context, factor, eliminated)
        outputs["cofactors"] = finalize_cofactors(strategy, context, a, quotients.mT, diagonal)
    return outputs


def _compute_adjugate_quotients(
    strategy: Strategy, context: LoweringContext, factor: jax.Array, eliminated: jax.Array
) -> jax.Array:
    """The adjugate divided by the nonzero pivots.

    This is back substitution multiplied by the zero pivots, so a term remains only if it divides by all of them.
    """
    is_zero = extract_diagonal(factor) == 0
    inclusive_count = jnp.cumsum(is_zero, axis=-1, dtype=jnp.int32)
    exclusive_count = inclusive_count - is_zero
    u = jnp.where(exclusive_count[..., None, :] > inclusive_count[..., None], 0, factor)
    u = jnp.where(jnp.eye(factor.shape[-1], dtype=bool) & is_zero[..., None], 1, u)
    b = jnp.where((inclusive_count < inclusive_count[..., -1:])[..., None], 0, eliminated)
    x = apply_substitution(strategy, context, u, b, lower=False)
    return jnp.where(exclusive_count[..., None] > 0, 0, x)


def _compute_jvp(output_names: Any, primals: Any, tangents: Any) -> tuple[Outputs, Outputs]:
    # `factor` gets no tangent: the primitive `solve` takes the matrix along with it, and differentiates that.
    (a,), (da,) = primals, tangents
    dependencies = {"det": ["cofactors"], "logabsdet": ["inverse_transposed", "sign"]}
    if jnp.iscomplexobj(a):
        dependencies["sign"] = dependencies["logabsdet"]
    names = sorted({*output_names, *(required for name in output_names for required in dependencies.get(name, []))})
    outputs = lu_p.compute_outputs(a, output_names=names)

    def apply_gradient(gradient: jax.Array) -> jax.Array:
        return (gradient * da).sum((-2, -1))

    tangents_out = {}
    if "det" in output_names:
        tangents_out["det"] = apply_gradient(outputs["cofactors"])
    if "logabsdet" in output_names or ("sign" in output_names and jnp.iscomplexobj(a)):
        log_tangent = propagate_singularity(apply_gradient(outputs["inverse_transposed"]), outputs["sign"])
        tangents_out["logabsdet"] = log_tangent.real
        if jnp.iscomplexobj(a):
            tangents_out["sign"] = 1j * log_tangent.imag.astype(a.dtype) * outputs["sign"]
    for name in sorted(_INVERSE_OUTPUTS.intersection(output_names)):
        right = multiply_matrices(da, outputs[name], transposed=(name == "inverse_transposed", False))
        tangents_out[name] = multiply_matrices(outputs[name], right, scale=-1)
    if "cofactors" in output_names:
        # Where the n^2 minors have a closed form, differentiating them is faster than pivoting.
        if isinstance(a.shape[-1], int) and a.shape[-1] - 1 <= get_max_closed_form_order(a.dtype):
            tangents_out["cofactors"] = jax.jvp(_compute_signed_minors, (a,), (da,))[1]
        else:
            tangents_out["cofactors"] = differentiate_cofactors(a, da)
    return outputs, tangents_out


def _compute_signed_minors(a: jax.Array) -> jax.Array:
    n = a.shape[-1]
    if n <= 1:
        return jnp.ones_like(a)
    without_row = jnp.stack([jnp.delete(a, i, axis=-2) for i in range(n)], axis=-3)
    minors = jnp.stack([jnp.delete(without_row, j, axis=-1) for j in range(n)], axis=-3)
    signs = (-1) ** np.indices((n, n)).sum(0)
    return lu_p(minors, output_names=["det"])[0] * jnp.expand_dims(signs.astype(a.dtype), range(a.ndim - 2))


lu_p = Primitive(
    "lu",
    2,
    _get_output_types,
    [
        define_cpu_kernel("cpu:lu", "linalg.lu"),
        CLOSED_FORM,
        define_unrolled_large(_compute_outputs, _describe_stages),
        define_fused(_compute_outputs, _describe_stages, _get_fused_size_reason),
        define_unrolled(_compute_outputs, _describe_stages),
        define_reference(functools.partial(_compute_outputs, JAX_ROUTINES)),
    ],
)
lu_p.define_jvp(_compute_jvp)
