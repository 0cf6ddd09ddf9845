"""The polar decomposition, from the SVD, with derivatives that exist at repeated singular values."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxops._core.arguments import as_array, check_choice
from jaxops._core.op import jit_op
from jaxops._core.promotion import use_standard_promotion
from jaxops._ops.linalg.arguments import as_matrices, get_result_dtype, narrow_result
from jaxops._primitives.linalg.small_matrices import compute_hermitian_part
from jaxops._primitives.linalg.solve import solve_systems
from jaxops._primitives.linalg.spectra import invert_sums, multiply_adjoints
from jaxops._primitives.linalg.svd import svd_p


def polar(
    a: Any, side: str = "right", *, method: str = "qdwh", eps: float | None = None, max_iterations: int | None = None
) -> tuple[jax.Array, jax.Array]:
    """The polar decomposition of each matrix: `a = u @ p`, where `u` is the nearest matrix with orthonormal vectors.

    Both factors have derivatives of every order at any matrix of full rank, also at the identity.

    Args:
        a: shape `(..., m, n)`. Integers become floats, and half precision is computed in float32.
        side: "right" for `a = u @ p`, or "left" for `a = p @ u`.
        method: "qdwh" or "svd", as in JAX. Both use the SVD.
        eps: has no effect. The SVD iterates to full precision.
        max_iterations: has no effect.

    Returns:
        `u`, of `a`'s shape, and the positive semidefinite `p`. A square `u` is a reflection if `a` has a negative
        determinant. A matrix that holds NaN or inf gets NaN, and does not affect the others.

    Examples:
        >>> import jax, jax.numpy as jnp, jaxops
        >>> u, p = jaxops.linalg.polar([[0.0, -2.0], [3.0, 0.0]])
        >>> print(u.ravel(), p.ravel())
        [ 0. -1.  1.  0.] [3. 0. 0. 2.]
        >>> print(jax.grad(lambda a: jaxops.linalg.polar(a)[0][0, 1])(jnp.eye(2)).ravel())
        [ 0.   0.5 -0.5  0. ]
    """
    check_choice("polar", "side", side, ("right", "left"))
    check_choice("polar", "method", method, ("qdwh", "svd"))
    return _compute_polar(as_array("polar", "a", a), side=side)


@jit_op(handles_sharding=True)
def _compute_polar(a: jax.Array, *, side: str) -> tuple[jax.Array, jax.Array]:
    dtype = get_result_dtype(a)
    a = as_matrices("polar", a, dtype)
    u, values, vh = svd_p(lax.stop_gradient(a), output_names=["u", "values", "vh"])
    if a.shape[-2] < a.shape[-1]:
        unitary = _form_unitary(a.mT, vh.mT, values, u.mT).mT
    else:
        unitary = _form_unitary(a, u, values, vh)
    if side == "right":
        positive = multiply_adjoints(unitary, a, (True, False))
    else:
        positive = multiply_adjoints(a, unitary, (False, True))
    return narrow_result(unitary, dtype), narrow_result(compute_hermitian_part(positive), dtype)


@jax.custom_jvp
def _form_unitary(a: jax.Array, u: jax.Array, values: jax.Array, vh: jax.Array) -> jax.Array:
    """The unitary factor of a square or tall `a`. No derivative flows through the other operands, its SVD."""
    return multiply_adjoints(u, vh)


@_form_unitary.defjvp
def _compute_unitary_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    """`unitary^H d(unitary)` is the skew-Hermitian solution of a Sylvester equation in the positive factor.

    The singular vectors only solve that equation. Higher derivatives come from the equation itself.
    """
    (a, _, values, vh), da = primals, tangents[0]
    unitary = _form_unitary(*primals)

    def apply_sylvester(x: jax.Array) -> jax.Array:
        return multiply_adjoints(positive, x) + multiply_adjoints(x, positive)

    def solve_sylvester(x: jax.Array) -> jax.Array:
        rotated = multiply_adjoints(vh, multiply_adjoints(x, vh, (False, True)))
        return multiply_adjoints(vh, multiply_adjoints(invert_sums(values, a.dtype) * rotated, vh), (True, False))

    with use_standard_promotion():
        positive, projected = (multiply_adjoints(unitary, x, (True, False)) for x in (a, da))
        spin = lax.custom_linear_solve(
            apply_sylvester,
            projected - projected.mT.conj(),
            solve=lambda _, x: solve_sylvester(x),
            transpose_solve=lambda _, x: solve_sylvester(x.conj()).conj(),
            symmetric=not jnp.iscomplexobj(a),
        )
        tangent_out = multiply_adjoints(unitary, spin)
        if a.shape[-2] > a.shape[-1]:
            outside = da - multiply_adjoints(unitary, projected)
            tangent_out += solve_systems(positive, outside.mT, transposed=True).mT
    return unitary, tangent_out
