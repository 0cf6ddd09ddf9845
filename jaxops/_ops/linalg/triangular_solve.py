"""Systems with a triangular matrix or a Cholesky factor."""

import functools
from typing import Any

import jax

from jaxops._core.arguments import as_array
from jaxops._core.op import jit_op
from jaxops._ops.linalg.arguments import StackedVectors, apply_solver, as_static_bool
from jaxops._primitives.linalg.triangular_solve import solve_triangular_systems

_TRANS_CODES = {0: "N", 1: "T", 2: "C", "N": "N", "T": "T", "C": "C"}


def get_trans_code(op: str, trans: Any) -> str:
    try:
        return _TRANS_CODES[trans]
    except (KeyError, TypeError):
        raise ValueError(f"{op}: `trans` must be 0, 1, 2, 'N', 'T' or 'C', and not traced; got {trans!r}.") from None


def solve_triangular(
    a: Any,
    b: Any,
    trans: int | str = 0,
    lower: bool | None = None,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    debug: Any = None,
    check_finite: bool = True,
) -> jax.Array:
    """Solve `a @ x = b` for triangular matrices.

    Args:
        a: shape `(..., n, n)`. Only one triangle is read, and only that gets a gradient.
        b: a vector `(n,)`, matrices `(..., n, k)`, or vectors `(..., n)` with as many batch axes as `a`. Batch axes
            broadcast. A shape that matches both of the last two is rejected.
        trans: solve with `a` (0 or "N"), its transpose (1 or "T") or its conjugate transpose (2 or "C").
        lower: which triangle to read. It is required, since SciPy's default would misread the result of `cholesky`.
        unit_diagonal: assume a diagonal of ones, without reading it.
        overwrite_b: has no effect, as in JAX.
        debug: has no effect, as in JAX.
        check_finite: has no effect, as in JAX.

    Returns:
        `x`, shaped like `b` with the batch axes broadcast. A zero on a diagonal, or a NaN, gives infinities or NaN in
        that system alone.

    Examples:
        >>> import jaxops
        >>> print(jaxops.linalg.solve_triangular([[2.0, 0.0], [1.0, 2.0]], [2.0, 5.0], lower=True))
        [1. 2.]
    """
    return run_solve_triangular(a, b, trans, lower, unit_diagonal, "allow")


def run_solve_triangular(
    a: Any, b: Any, trans: Any, lower: Any, unit_diagonal: Any, stacked_vectors: StackedVectors
) -> jax.Array:
    op = "solve_triangular"
    if lower is None:
        raise TypeError(f"{op}: `lower` is required, got None. Pass lower=True or lower=False to select a triangle.")
    trans = get_trans_code(op, trans)
    lower, unit_diagonal = as_static_bool(op, "lower", lower), as_static_bool(op, "unit_diagonal", unit_diagonal)
    a, b = as_array(op, "a", a), as_array(op, "b", b)
    return _solve_triangular(
        a, b, lower=lower, trans=trans, unit_diagonal=unit_diagonal, stacked_vectors=stacked_vectors
    )


@jit_op(handles_sharding=True)
def _solve_triangular(
    a: jax.Array, b: jax.Array, *, lower: bool, trans: str, unit_diagonal: bool, stacked_vectors: StackedVectors
) -> jax.Array:
    def solve_transformed(a: jax.Array, b: jax.Array) -> jax.Array:
        a = a.conj() if trans == "T" else a
        return solve_triangular_systems(a, b, lower=lower, adjoints=(trans != "N",), unit_diagonal=unit_diagonal)

    return apply_solver("solve_triangular", solve_transformed, a, b, stacked_vectors=stacked_vectors)


def cho_solve(c_and_lower: tuple[Any, bool], b: Any, overwrite_b: bool = False, check_finite: bool = True) -> jax.Array:
    """Solve `a @ x = b`, given the Cholesky factor of `a`.

    Args:
        c_and_lower: the factors, of shape `(..., n, n)`, and whether they are lower. The other triangle is not read.
        b: as in `solve_triangular`.
        overwrite_b: has no effect, as in JAX.
        check_finite: has no effect, as in JAX.

    Returns:
        `x`, shaped like `b` with the batch axes broadcast. A factor that holds NaN gives NaN in that system alone.

    Examples:
        >>> import jaxops
        >>> factor = jaxops.linalg.cholesky([[4.0, 2.0], [2.0, 5.0]])
        >>> print(jaxops.linalg.cho_solve((factor, True), [8.0, 12.0]))
        [1. 2.]
    """
    return run_cho_solve(c_and_lower, b, "allow")


def run_cho_solve(c_and_lower: Any, b: Any, stacked_vectors: StackedVectors) -> jax.Array:
    op = "cho_solve"
    if not isinstance(c_and_lower, (tuple, list)) or len(c_and_lower) != 2:
        raise TypeError(
            f"{op}: `c_and_lower` must be a pair (factor, lower), got {c_and_lower!r:.80}. "
            "For the result of cholesky(a), pass (factor, True)."
        )
    factor, lower = as_array(op, "c_and_lower", c_and_lower[0]), as_static_bool(op, "lower", c_and_lower[1])
    return _compute_cho_solve(factor, as_array(op, "b", b), lower=lower, stacked_vectors=stacked_vectors)


def solve_with_cholesky_factor(factor: jax.Array, b: jax.Array, *, lower: bool) -> jax.Array:
    return solve_triangular_systems(factor, b, lower=lower, adjoints=(not lower, lower), unit_diagonal=False)


@jit_op(handles_sharding=True)
def _compute_cho_solve(factor: jax.Array, b: jax.Array, *, lower: bool, stacked_vectors: StackedVectors) -> jax.Array:
    solver = functools.partial(solve_with_cholesky_factor, lower=lower)
    return apply_solver("cho_solve", solver, factor, b, stacked_vectors=stacked_vectors, matrix_name="c_and_lower[0]")
