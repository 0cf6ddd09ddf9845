"""Substitution with one triangle of `a`, once for each entry of `adjoints`: with its conjugate transpose if true.

With `by_rows`, the right-hand sides and the solutions are the rows of their matrices, and not the columns.
"""

import functools
from typing import Any

import jax

from jaxops._core.implementation import LoweringContext, Outputs, define_reference
from jaxops._core.kernel_loading import define_cpu_kernel
from jaxops._core.primitive import OutputTypes, Primitive
from jaxops._primitives.linalg.matrix_product import multiply_matrices
from jaxops._primitives.linalg.small_matrices import add_tangents, extract_triangle, transpose_if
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
from jaxops._primitives.linalg.substitution import apply_substitution, get_substitution_limits


def solve_triangular_systems(
    a: jax.Array, b: jax.Array, *, lower: bool, adjoints: tuple[bool, ...], unit_diagonal: bool, by_rows: bool = False
) -> jax.Array:
    """Bind the primitive, for operands of one rank and dtype."""
    params = {"lower": lower, "adjoints": adjoints, "unit_diagonal": unit_diagonal, "by_rows": by_rows}
    return triangular_solve_p(a, b, output_names=["solution"], **params)[0]


def get_column_type(b: Any, by_rows: bool) -> jax.ShapeDtypeStruct:
    """The type of `b` with the right-hand sides as its columns."""
    return jax.ShapeDtypeStruct((*b.shape[:-2], *b.shape[:-3:-1]) if by_rows else b.shape, b.dtype)


def _get_output_types(a: Any, b: Any, **_: Any) -> OutputTypes:
    return {"solution": (b.shape[-2:], b.dtype)}


def _describe_stages(
    context: LoweringContext, a: Any, b: Any, *, by_rows: bool, **_: Any
) -> tuple[Any, list[OrderLimits]]:
    return a.shape[-1], [get_substitution_limits(context, a, get_column_type(b, by_rows))]


def _compute_outputs(
    strategy: Strategy,
    context: LoweringContext,
    a: Any,
    b: Any,
    *,
    adjoints: tuple[bool, ...],
    by_rows: bool,
    **params: Any,
) -> Outputs:
    x = transpose_if(b, by_rows)
    for adjoint in adjoints:
        x = apply_substitution(strategy, context, a, x, adjoint=adjoint, **params)
    return {"solution": transpose_if(x, by_rows)}


def _compute_jvp(
    output_names: Any, primals: Any, tangents: Any, *, lower: bool, adjoints: tuple[bool, ...], unit_diagonal: bool,
    by_rows: bool,
) -> tuple[Outputs, Outputs]:  # fmt: skip
    (a, x), (da, dx) = primals, tangents
    solve = functools.partial(solve_triangular_systems, a, lower=lower, unit_diagonal=unit_diagonal, by_rows=by_rows)
    if da is None:
        return {"solution": solve(x, adjoints=adjoints)}, {"solution": solve(dx, adjoints=adjoints)}
    da = extract_triangle(da, lower=lower, diagonal=not unit_diagonal)
    for adjoint in adjoints:
        x = solve(x, adjoints=(adjoint,))
        da_term = multiply_matrices(da.conj() if adjoint else da, x, transposed=(adjoint, by_rows), scale=-1)
        dx = solve(add_tangents(dx, transpose_if(da_term, by_rows)), adjoints=(adjoint,))
    return {"solution": x}, {"solution": dx}


def _compute_transpose(cotangent: jax.Array, a: Any, b: Any, *, adjoints: tuple[bool, ...], **params: Any) -> list[Any]:
    adjoints = tuple(not adjoint for adjoint in reversed(adjoints))
    return [None, solve_triangular_systems(a.conj(), cotangent, adjoints=adjoints, **params)]


triangular_solve_p = Primitive(
    "triangular_solve",
    2,
    _get_output_types,
    [
        define_cpu_kernel("cpu:triangular_solve", "linalg.triangular_solve"),
        define_unrolled_large(_compute_outputs, _describe_stages),
        define_fused(_compute_outputs, _describe_stages),
        define_unrolled(_compute_outputs, _describe_stages),
        define_row_loop(_compute_outputs),
        define_row_major(_compute_outputs),
        define_reference(functools.partial(_compute_outputs, JAX_ROUTINES)),
    ],
)
triangular_solve_p.define_jvp(_compute_jvp)
triangular_solve_p.define_transpose(_compute_transpose)
