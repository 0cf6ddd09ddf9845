"""The derivative of the cofactors of `a` along one or more `directions`, at any rank.

It is linear in each direction and symmetric in them. The formula through the inverse subtracts terms that grow as `a`
nears singularity, so the derivative is taken at the diagonal matrix of a rank-revealing factorization.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.interpreters import ad

from jaxops._core.implementation import LoweringContext, Outputs, define_jax_implementation, define_reference
from jaxops._core.primitive import OutputTypes, Primitive
from jaxops._primitives.exponents import scale_by_power_of_two
from jaxops._primitives.linalg.cofactors import multiply_other_pivots
from jaxops._primitives.linalg.diagonalization import Diagonalization, diagonalize_by_elimination, diagonalize_by_qr
from jaxops._primitives.linalg.matrix_product import PRODUCT_LIMITS, compute_product
from jaxops._primitives.linalg.pivot_product import multiply_in_groups
from jaxops._primitives.linalg.small_matrices import add_tangents, extract_diagonal
from jaxops._primitives.linalg.strategies import JAX_ROUTINES, OrderLimits, Strategy, define_unrolled

# From this order on, LAPACK's blocked QR is faster than a loop of rank-one updates.
MIN_QR_ORDER = 65


def differentiate_cofactors(a: jax.Array, *directions: jax.Array) -> jax.Array:
    """Bind the primitive."""
    return cofactor_derivative_p(a, *directions, output_names=["derivative"])[0]


def _get_output_types(a: Any, *directions: Any) -> OutputTypes:
    return {"derivative": (a.shape[-2:], a.dtype)}


def _describe_stages(context: LoweringContext, a: Any, *directions: Any) -> tuple[Any, list[OrderLimits]]:
    return a.shape[-1], [PRODUCT_LIMITS]


def _get_qr_unsupported_reason(context: LoweringContext, a: Any, *directions: Any) -> str | None:
    return "QR with column pivoting is not available on every platform" if context.is_exported else None


def _get_qr_unprofitable_reason(context: LoweringContext, a: Any, *directions: Any) -> str | None:
    return f"the order is below {MIN_QR_ORDER}" if a.shape[-1] < MIN_QR_ORDER else None


def _compute_outputs(
    strategy: Strategy,
    context: LoweringContext,
    a: jax.Array,
    *directions: jax.Array,
    diagonalize: Callable[[jax.Array], Diagonalization] = diagonalize_by_elimination,
) -> Outputs:
    n = a.shape[-1]
    if isinstance(n, int) and len(directions) >= n:  # cofactors are polynomials of degree n - 1
        return {"derivative": jnp.zeros((*context.batch_shape, n, n), a.dtype)}
    left, diagonal, right, sign = diagonalize(a)
    transformed = [
        compute_product(strategy, left, compute_product(strategy, direction, right)) for direction in directions
    ]
    if len(transformed) == 1:
        derivative, exponent = _differentiate_once(diagonal, *transformed)
    else:
        derivative, exponent = _differentiate_repeatedly(strategy, context, diagonal, transformed)
    derivative = compute_product(strategy, derivative.mT, right.mT)
    derivative = compute_product(strategy, left.mT * sign[..., None, None], derivative)
    return {"derivative": scale_by_power_of_two(derivative, exponent)}


def _differentiate_once(diagonal: jax.Array, direction: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The derivative of the adjugate at a diagonal matrix, and the exponent of a power of two that it is divided by."""
    weights, exponent = multiply_other_pivots(diagonal, in_pairs=True)
    on_diagonal = (weights * extract_diagonal(direction)[..., None, :]).sum(-1, keepdims=True)
    return jnp.where(jnp.eye(diagonal.shape[-1], dtype=bool), on_diagonal, -weights * direction), exponent


def _differentiate_repeatedly(
    strategy: Strategy, context: LoweringContext, diagonal: jax.Array, directions: Sequence[jax.Array]
) -> tuple[jax.Array, jax.Array]:
    """The same along several directions.

    The result is affine in each pivot. So it is interpolated between matrices whose trailing pivots, one for each
    order of the derivative of `det`, are replaced by plus or minus the smallest other one, which bounds the inverse.
    """
    n, order = diagonal.shape[-1], len(directions) + 1
    bit_index = jnp.arange(n, dtype=jnp.int32)[::-1]
    is_trailing = bit_index < order
    mantissa, exponent = multiply_in_groups(jnp.moveaxis(jnp.where(is_trailing, 1, diagonal), -1, 0))
    nonzero = jnp.where(diagonal == 0, 1, diagonal)
    unit = jnp.where(is_trailing, jnp.inf, jnp.abs(nonzero)).min(-1, keepdims=True)

    def add_node(node: jax.Array, total: jax.Array) -> jax.Array:
        signs = (1 - 2 * (node >> bit_index & 1)).astype(diagonal.dtype)
        weight = mantissa * jnp.where(is_trailing, (signs + diagonal * (1 / unit)) / 2, 1).prod(-1)
        inverse = jnp.where(is_trailing, signs, unit / nonzero)
        derivative = _differentiate_at_identity(strategy, [inverse[..., None] * direction for direction in directions])
        return total + derivative * (weight[..., None] * inverse)[..., None, :]

    total = lax.fori_loop(
        jnp.int32(0), jnp.int32(1 << order), add_node, jnp.zeros((*context.batch_shape, n, n), diagonal.dtype)
    )
    return total, exponent[..., None, None]


def _differentiate_at_identity(strategy: Strategy, directions: Sequence[jax.Array]) -> jax.Array:
    """The derivative of the adjugate along each subset of `directions` in turn, from `a @ adj(a) = det(a) I`."""
    identity = jnp.eye(directions[0].shape[-1], dtype=directions[0].dtype)
    derivatives: dict[frozenset[int], jax.Array] = {}
    for size in range(1, len(directions) + 1):
        for subset in map(frozenset, itertools.combinations(range(len(directions)), size)):
            terms = [
                compute_product(strategy, directions[i], derivatives[subset - {i}]) if size > 1 else directions[i]
                for i in subset
            ]
            det_derivative = extract_diagonal(terms[0]).sum(-1)[..., None, None]
            derivatives[subset] = functools.reduce(jnp.subtract, terms, det_derivative * identity)
    return derivatives[subset]


def _compute_jvp(output_names: Any, primals: Any, tangents: Any) -> tuple[Outputs, Outputs]:
    (a, *directions), (da, *direction_tangents) = primals, tangents
    terms = [
        differentiate_cofactors(a, *directions[:index], tangent, *directions[index + 1 :])
        for index, tangent in enumerate(direction_tangents)
        if tangent is not None
    ]
    next_order = None if da is None else differentiate_cofactors(a, *directions, da)
    return {"derivative": differentiate_cofactors(*primals)}, {"derivative": add_tangents(next_order, *terms)}


def _compute_transpose(cotangent: jax.Array, a: Any, *directions: Any) -> list[Any]:
    # A derivative of `det` is symmetric in its directions, and the cotangent is one of them.
    result = differentiate_cofactors(a, *(cotangent if ad.is_undefined_primal(x) else x for x in directions))
    return [None, *(result if ad.is_undefined_primal(x) else None for x in directions)]


cofactor_derivative_p = Primitive(
    "cofactor_derivative",
    2,
    _get_output_types,
    [
        define_jax_implementation(
            "pivoted_qr",
            functools.partial(_compute_outputs, JAX_ROUTINES, diagonalize=diagonalize_by_qr),
            platforms=("cpu",),
            get_unsupported_reason=_get_qr_unsupported_reason,
            get_unprofitable_reason=_get_qr_unprofitable_reason,
        ),
        define_unrolled(_compute_outputs, _describe_stages),
        define_reference(functools.partial(_compute_outputs, JAX_ROUTINES)),
    ],
)
cofactor_derivative_p.define_jvp(_compute_jvp)
cofactor_derivative_p.define_transpose(_compute_transpose)
