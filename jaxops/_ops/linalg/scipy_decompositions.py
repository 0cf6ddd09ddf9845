"""The decompositions with the signatures of `jax.scipy.linalg`."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxops._core.arguments import as_array, check_choice, check_unused
from jaxops._core.op import jit_op
from jaxops._ops.linalg import decompositions
from jaxops._ops.linalg.arguments import as_square_matrices, as_static_bool, get_result_dtype, narrow_result
from jaxops._primitives.linalg.cholesky import cholesky_p
from jaxops._primitives.linalg.eigh import eigh_p
from jaxops._primitives.linalg.spectra import multiply_adjoints
from jaxops._primitives.linalg.triangular_solve import solve_triangular_systems


def eigh(
    a: Any, b: Any = None, lower: bool = True, eigvals_only: bool = False, overwrite_a: bool = False,
    overwrite_b: bool = False, turbo: bool = True, eigvals: None = None, type: int = 1, check_finite: bool = True,
) -> Any:  # fmt: skip
    """`jaxops.linalg.eigh` or, with a positive definite `b`, the generalized problem of the given `type`.

    As in JAX, `a` and `b` are averaged with their conjugate transposes, whatever `lower` is.
    """
    check_choice("eigh", "type", type, (1, 2, 3))
    check_unused("eigh", NotImplementedError, eigvals=eigvals)
    output_names = ("values",) if as_static_bool("eigh", "eigvals_only", eigvals_only) else ("values", "vectors")
    if b is None:
        outputs = decompositions.run_eigh("eigh", a, None, True, output_names)
    else:
        a, b = as_array("eigh", "a", a), as_array("eigh", "b", b)
        outputs = _solve_generalized_problem(a, b, problem_type=type, output_count=len(output_names))
    return outputs[0] if eigvals_only else tuple(outputs)


@jit_op(handles_sharding=True)
def _solve_generalized_problem(a: jax.Array, b: jax.Array, *, problem_type: int, output_count: int) -> list[jax.Array]:
    dtype = get_result_dtype(a, b)
    a, b = as_square_matrices("eigh", a, dtype), as_square_matrices("eigh", b, dtype, "b")
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"eigh: `a` and `b` must hold matrices of one size, got shapes {a.shape} and {b.shape}.")
    a, b = (jnp.expand_dims(x, range(max(a.ndim, b.ndim) - x.ndim)) for x in (a, b))
    [factor] = cholesky_p(b, output_names=["factor"], upper=False, symmetrize=True)

    def substitute(x: jax.Array, adjoint: bool) -> jax.Array:
        return solve_triangular_systems(factor, x, lower=True, adjoints=(adjoint,), unit_diagonal=False)

    if problem_type == 1:
        reduced = substitute(substitute(a, False).mT.conj(), False)
    else:
        reduced = multiply_adjoints(factor, multiply_adjoints(a, factor), (True, False))
    values, vectors = eigh_p(reduced, output_names=["values", "vectors"], lower=True, symmetrize=True)
    vectors = multiply_adjoints(factor, vectors) if problem_type == 3 else substitute(vectors, True)
    return [narrow_result(x, dtype) for x in (values, vectors)[:output_count]]


def svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, overwrite_a: bool = False, check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:  # fmt: skip
    """`jaxops.linalg.svd`, as a plain tuple. The other parameters have no effect, as in JAX."""
    result = decompositions.svd(a, full_matrices, compute_uv)
    return tuple(result) if compute_uv else result


def qr(
    a: Any, overwrite_a: bool = False, lwork: Any = None, mode: str = "full", pivoting: bool = False,
    check_finite: bool = True,
) -> tuple[jax.Array, ...]:  # fmt: skip
    """`jaxops.linalg.qr` with SciPy's modes, of which "r" is not reduced. `pivoting` takes JAX's routine."""
    check_choice("qr", "mode", mode, ("full", "economic", "r"))
    return decompositions.compute_qr(
        as_array("qr", "a", a),
        mode="reduced" if mode == "economic" else "complete",
        has_q=mode != "r",
        pivoting=as_static_bool("qr", "pivoting", pivoting),
    )
