"""The solution of `a x = b`, or of the `transposed` system.

The outputs `factor` and `pivots` of the primitive `lu` may follow as operands. Then `a` is not read, and only carries
derivatives.
"""

import functools
from typing import Any

import jax

from jaxops._core.implementation import LoweringContext, Outputs, define_reference
from jaxops._core.kernel_loading import define_cpu_kernel
from jaxops._core.primitive import OutputTypes, Primitive
from jaxops._primitives.linalg.elimination import (
    PERMUTATION_LIMITS,
    factor_matrices,
    get_factorization_limits,
    solve_factored,
    solve_factored_in_one_pass,
    solve_in_one_pass,
)
from jaxops._primitives.linalg.lu import lu_p
from jaxops._primitives.linalg.matrix_product import multiply_matrices
from jaxops._primitives.linalg.small_matrices import add_tangents, transpose_if, unstack_elements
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
from jaxops._primitives.linalg.substitution import get_substitution_limits

_MAX_FUSED_SOLUTION_SIZE = 16


def solve_systems(a: jax.Array, b: jax.Array, *factorization: jax.Array, transposed: bool = False) -> jax.Array:
    """Bind the primitive, for operands of one rank and dtype."""
    return solve_p(a, b, *factorization, output_names=["solution"], transposed=transposed)[0]


def _get_output_types(a: Any, b: Any, *factorization: Any, transposed: bool) -> OutputTypes:
    return {"solution": (b.shape[-2:], b.dtype)}


def _describe_stages(
    context: LoweringContext, a: Any, b: Any, *factorization: Any, transposed: bool
) -> tuple[Any, list[OrderLimits]]:
    stages = [PERMUTATION_LIMITS, get_substitution_limits(context, a, b)]
    return a.shape[-1], stages if factorization else [get_factorization_limits(context, a), *stages]


def _get_fused_size_reason(context: LoweringContext, a: Any, b: Any, *factorization: Any, **_: Any) -> str | None:
    size = b.shape[-2] * b.shape[-1]
    is_small = isinstance(size, int) and 1 <= size <= _MAX_FUSED_SOLUTION_SIZE
    return None if is_small else f"a solution does not have 1 to {_MAX_FUSED_SOLUTION_SIZE} elements"


def _compute_outputs(
    strategy: Strategy, context: LoweringContext, a: Any, b: Any, *factorization: Any, transposed: bool
) -> Outputs:
    if strategy.fuses:
        if factorization:
            return {"solution": solve_factored_in_one_pass(factorization[0], factorization[1], b, transposed)}
        return {"solution": solve_in_one_pass(transpose_if(a, transposed), unstack_elements(b))}
    factor, pivots = factorization or factor_matrices(strategy, context, a)[:2]
    return {"solution": solve_factored(strategy, context, factor, pivots, b, transposed)}


def _compute_jvp(output_names: Any, primals: Any, tangents: Any, *, transposed: bool) -> tuple[Outputs, Outputs]:
    (a, b, *factorization), (da, db, *_) = primals, tangents
    factorization = factorization or lu_p(a, output_names=["factor", "pivots"])
    x = solve_systems(a, b, *factorization, transposed=transposed)
    da_term = None if da is None else multiply_matrices(da, x, transposed=(transposed, False), scale=-1)
    dx = solve_systems(a, add_tangents(db, da_term), *factorization, transposed=transposed)
    return {"solution": x}, {"solution": dx}


def _compute_transpose(cotangent: jax.Array, a: Any, b: Any, *factorization: Any, transposed: bool) -> list[Any]:
    b_cotangent = solve_systems(a, cotangent, *factorization, transposed=not transposed)
    return [None, b_cotangent, *(None for _ in factorization)]


solve_p = Primitive(
    "solve",
    2,
    _get_output_types,
    [
        define_cpu_kernel("cpu:solve", "linalg.solve"),
        define_unrolled_large(_compute_outputs, _describe_stages),
        define_fused(_compute_outputs, _describe_stages, _get_fused_size_reason),
        define_unrolled(_compute_outputs, _describe_stages),
        define_row_loop(_compute_outputs),
        define_row_major(_compute_outputs),
        define_reference(functools.partial(_compute_outputs, JAX_ROUTINES)),
    ],
)
solve_p.define_jvp(_compute_jvp)
solve_p.define_transpose(_compute_transpose)
