"""Functions of Hermitian matrices, with derivatives that exist at repeated eigenvalues.

Derivatives come from the Taylor series in a perturbation of the matrix, written in its fixed eigenbasis. The
coefficients are divided differences (the Daleckii-Krein formula), so no eigenvector is differentiated.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxops._core.arguments import as_array
from jaxops._core.op import jit_op
from jaxops._core.promotion import use_standard_promotion
from jaxops._ops.linalg.arguments import as_square_matrices, get_result_dtype, narrow_result
from jaxops._ops.linalg.divided_differences import (
    compute_first_differences,
    compute_second_differences,
    expand_function,
)
from jaxops._primitives.linalg.eigh import eigh_p
from jaxops._primitives.linalg.small_matrices import extract_diagonal
from jaxops._primitives.linalg.spectra import multiply_adjoints

# Maps the eigenvalues, and then the traced values that the user's function closes over, to the new eigenvalues.
ConvertedFunction = Callable[..., jax.Array]


def map_eigenvalues(function: Callable[[jax.Array], jax.Array], a: Any) -> jax.Array:
    """`V @ diag(function(w)) @ V^H` for each Hermitian matrix, such as its square root or its logarithm.

    First and second derivatives exist wherever those of `function` do, also at repeated eigenvalues, where the
    derivative through `eigh` is NaN. They include the values that `function` closes over. A third derivative raises.

    Args:
        function: maps the ascending eigenvalues, of shape `(..., n)`, to a real or complex array of that shape. It is
            traced, as by `jit`. The second derivative is NaN unless it is elementwise.
        a: shape `(..., n, n)`, of which the mean with its conjugate transpose is used. Integers become floats, and half
            precision is computed in float32.

    Returns:
        The matrices, of `a`'s shape. A matrix that holds NaN or inf gets NaN, and does not affect the others.

    Examples:
        >>> import jax, jax.numpy as jnp, jaxops, numpy
        >>> with numpy.printoptions(precision=3):
        ...     print(jaxops.linalg.map_eigenvalues(jnp.sqrt, [[5.0, 4.0], [4.0, 5.0]]).ravel())
        [2. 1. 1. 2.]
        >>> print(jax.grad(lambda a: jaxops.linalg.map_eigenvalues(jnp.sqrt, a)[0, 1])(4 * jnp.eye(2)).ravel())
        [0.    0.125 0.125 0.   ]
    """
    if not callable(function):
        raise TypeError(f"map_eigenvalues: `function` must be callable, got {function!r:.80}. Pass it before `a`.")
    a = as_array("map_eigenvalues", "a", a)
    dtype = get_result_dtype(a)
    a, values, vectors = _decompose_matrices(a)
    converted, parameters = _convert_function(function, values)
    result = _form_matrices(converted, a, parameters, values, vectors)
    return narrow_result(result, dtype)


@jit_op(handles_sharding=True)
def _decompose_matrices(a: jax.Array) -> list[jax.Array]:
    a = as_square_matrices("map_eigenvalues", a, get_result_dtype(a))
    return [a, *eigh_p(lax.stop_gradient(a), output_names=["values", "vectors"], lower=True, symmetrize=True)]


def _convert_function(function: Callable[[jax.Array], jax.Array], values: jax.Array) -> tuple[ConvertedFunction, Any]:
    """`jax.closure_convert` leaves the tracers of `vmap` in the closure, where a derivative rule cannot use them."""
    traced, result = jax.make_jaxpr(function, return_shape=True)(values)
    if getattr(result, "shape", None) != values.shape:
        raise ValueError(
            f"map_eigenvalues: `function` must return an array of the eigenvalues' shape {values.shape}, "
            f"got {jax.tree.map(lambda x: x.shape, result)}. Pass an elementwise function."
        )
    is_traced = [isinstance(x, jax.core.Tracer) for x in traced.consts]
    constants = [None if flag else x for x, flag in zip(traced.consts, is_traced)]
    jaxpr = traced.jaxpr

    def evaluate_function(values: jax.Array, *parameters: jax.Array) -> jax.Array:
        remaining = iter(parameters)
        [result] = jax.core.eval_jaxpr(jaxpr, [next(remaining) if x is None else x for x in constants], values)
        with use_standard_promotion():
            return result.astype(jnp.result_type(values, 1j if jnp.iscomplexobj(result) else 1.0))

    return evaluate_function, [x for x, flag in zip(traced.consts, is_traced) if flag]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _form_matrices(
    function: ConvertedFunction, a: jax.Array, parameters: Any, values: jax.Array, vectors: jax.Array
) -> jax.Array:
    """No derivative flows through `values` and `vectors`, the decomposition of `a`."""
    return _multiply_factors(function(values, *parameters), vectors)


@jit_op(handles_sharding=True)
def _multiply_factors(values: jax.Array, vectors: jax.Array) -> jax.Array:
    scaled = vectors * values[..., None, :]
    return multiply_adjoints(scaled, vectors.astype(scaled.dtype), (False, True))


@jax.custom_jvp
def _get_perturbation(a: jax.Array) -> jax.Array:
    """Zero, with the tangent of `a`. The series that uses it ends after the second order."""
    return jnp.zeros_like(a)


@_get_perturbation.defjvp
def _compute_perturbation_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    return _reject_derivative(primals[0]), tangents[0]


@jax.custom_jvp
def _reject_derivative(a: jax.Array) -> jax.Array:
    return jnp.zeros_like(a)


@_reject_derivative.defjvp
def _raise_order_error(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    raise NotImplementedError(
        "map_eigenvalues: derivatives above the second order are not implemented. "
        "Differentiate through `eigh`, which requires distinct eigenvalues."
    )


@_form_matrices.defjvp
def _compute_jvp(function: ConvertedFunction, primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    (a, parameters, values, vectors), (da, dparameters, *_) = primals, tangents
    result = _form_matrices(function, *primals)
    float_indices = [i for i, x in enumerate(parameters) if jnp.issubdtype(x.dtype, jnp.inexact)]

    def evaluate_series(is_second_order: bool, rotated: jax.Array, float_parameters: list[jax.Array]) -> jax.Array:
        """The function of `diag(values) + rotated`."""
        replacements = dict(zip(float_indices, float_parameters))
        arguments = [replacements.get(i, x) for i, x in enumerate(parameters)]
        expansion = expand_function(lambda x: function(x, *arguments), values)
        first = compute_first_differences(expansion)
        is_diagonal = jnp.eye(a.shape[-1], dtype=bool)
        diagonal = function(values + extract_diagonal(rotated).real, *arguments)
        series = jnp.where(
            is_diagonal,
            diagonal[..., None],
            (first if is_second_order else lax.optimization_barrier(lax.stop_gradient(first))) * rotated,
        )
        if is_second_order:
            # The term in the square of a diagonal element is already in `diagonal`.
            second = jnp.where(is_diagonal[..., None] & is_diagonal, 0, compute_second_differences(expansion, first))
            series += (lax.stop_gradient(second) * rotated[..., None] * rotated[..., None, :, :]).sum(-2)
        return series

    def rotate_matrices(x: jax.Array) -> jax.Array:
        x = multiply_adjoints(vectors, multiply_adjoints(x, vectors), (True, False))
        return 0.5 * (x + x.mT.conj())

    def differentiate_series(is_second_order: bool, tangents_in: Any) -> jax.Array:
        origin = rotate_matrices(_get_perturbation(a)) if is_second_order else jnp.zeros_like(a)
        _, tangent = jax.jvp(
            functools.partial(evaluate_series, is_second_order),
            (origin, [parameters[i] for i in float_indices]),
            (rotate_matrices(tangents_in[0]), tangents_in[1]),
        )
        basis = vectors.astype(tangent.dtype)
        return multiply_adjoints(basis, multiply_adjoints(tangent, basis, (False, True)))

    with use_standard_promotion():
        tangent_out = _apply_linear_map(
            functools.partial(differentiate_series, False),
            functools.partial(differentiate_series, True),
            (da, [dparameters[i] for i in float_indices]),
            jnp.zeros_like(result),
        )
    return result, tangent_out


def _apply_linear_map(compute_value: Any, compute_differentiable: Any, x: Any, zeros: jax.Array) -> jax.Array:
    """`compute_value(x)`, with the derivative of the equal but slower `compute_differentiable(x)`.

    `custom_jvp` loses its rule when a tangent's computation is transposed. `custom_linear_solve` keeps it, and
    evaluates its matrix only for derivatives, so the map is posed as the system `z = x`, `y - map(z) = 0`.
    """

    def solve_system(b: Any) -> Any:
        return b[0], b[1] + compute_value(b[0])

    return lax.custom_linear_solve(
        lambda unknowns: (unknowns[0], unknowns[1] - compute_differentiable(unknowns[0])),
        (x, zeros),
        solve=lambda _, b: solve_system(b),
        transpose_solve=lambda _, b: jax.linear_transpose(solve_system, b)(b)[0],
    )[1]
