"""The row swaps of an LU factorization applied to `b`, or undone if `inverse`. `elimination` describes `pivots`."""

import functools
from typing import Any

import jax

from jaxops._core.implementation import LoweringContext, Outputs, define_reference
from jaxops._core.primitive import OutputTypes, Primitive
from jaxops._primitives.linalg.elimination import PERMUTATION_LIMITS, permute_rows
from jaxops._primitives.linalg.strategies import JAX_ROUTINES, OrderLimits, Strategy, define_row_major, define_unrolled


def apply_row_swaps(b: jax.Array, pivots: jax.Array, *, inverse: bool = False) -> jax.Array:
    """Bind the primitive."""
    return row_permutation_p(b, pivots, output_names=["permuted"], inverse=inverse)[0]


def _get_output_types(b: Any, pivots: Any, *, inverse: bool) -> OutputTypes:
    return {"permuted": (b.shape[-2:], b.dtype)}


def _describe_stages(context: LoweringContext, b: Any, pivots: Any, *, inverse: bool) -> tuple[Any, list[OrderLimits]]:
    return b.shape[-2], [PERMUTATION_LIMITS]


def _compute_outputs(strategy: Strategy, context: LoweringContext, b: Any, pivots: Any, *, inverse: bool) -> Outputs:
    return {"permuted": permute_rows(strategy, context, pivots, b, inverse=inverse)}


def _compute_jvp(output_names: Any, primals: Any, tangents: Any, *, inverse: bool) -> tuple[Outputs, Outputs]:
    (b, pivots), (db, _) = primals, tangents
    outputs = {"permuted": apply_row_swaps(b, pivots, inverse=inverse)}
    return outputs, {} if db is None else {"permuted": apply_row_swaps(db, pivots, inverse=inverse)}


def _compute_transpose(cotangent: jax.Array, b: Any, pivots: Any, *, inverse: bool) -> list[Any]:
    return [apply_row_swaps(cotangent, pivots, inverse=not inverse), None]


row_permutation_p = Primitive(
    "row_permutation",
    2,
    _get_output_types,
    [
        define_unrolled(_compute_outputs, _describe_stages),
        define_row_major(_compute_outputs),
        define_reference(functools.partial(_compute_outputs, JAX_ROUTINES)),
    ],
)
row_permutation_p.define_jvp(_compute_jvp)
row_permutation_p.define_transpose(_compute_transpose)
