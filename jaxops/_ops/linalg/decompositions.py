"""The Hermitian eigendecomposition, the SVD and the QR factorization."""

import warnings
from typing import Any, Literal, NamedTuple, overload

import jax
import jax.numpy as jnp
from jax import lax

from jaxops._core.arguments import as_array, as_static_int, check_choice
from jaxops._core.op import jit_op
from jaxops._ops.linalg.arguments import (
    as_matrices,
    as_square_matrices,
    as_static_bool,
    get_result_dtype,
    narrow_result,
)
from jaxops._primitives.linalg.eigh import eigh_p, mirror_tangent
from jaxops._primitives.linalg.qr import qr_p
from jaxops._primitives.linalg.svd import complete_basis, svd_p


class EighResult(NamedTuple):
    """A Hermitian matrix, as `eigenvectors * eigenvalues @ eigenvectors.conj().T`."""

    eigenvalues: jax.Array
    eigenvectors: jax.Array


class SVDResult(NamedTuple):
    """A matrix, as `U * S @ Vh` if the SVD is reduced."""

    U: jax.Array
    S: jax.Array
    Vh: jax.Array


class QRResult(NamedTuple):
    """A matrix, as `Q @ R`."""

    Q: jax.Array
    R: jax.Array


def eigh(a: Any, UPLO: str | None = None, symmetrize_input: bool = True) -> EighResult:
    """The eigenvalues and eigenvectors of each symmetric or Hermitian matrix.

    The eigenvectors of a repeated eigenvalue have no derivative, and give NaN or inf. To differentiate a function of a
    matrix there, use `map_eigenvalues`.

    Args:
        a: shape `(..., n, n)`. Integers become floats, and half precision is computed in float32.
        UPLO: "L" (the default) or "U", the triangle that is read if `symmetrize_input` is false.
        symmetrize_input: decompose the mean of `a` and its conjugate transpose. Otherwise only one triangle is read and
            gets a gradient.

    Returns:
        The ascending eigenvalues `(..., n)`, and the eigenvectors as the columns of `(..., n, n)`. The largest element
        of each is real and positive (the first, if several are within 1%). A matrix that holds NaN or inf gets NaN, and
        does not affect the others.

    Examples:
        >>> import jaxops, numpy
        >>> values, vectors = jaxops.linalg.eigh([[2.0, 1.0], [1.0, 2.0]])
        >>> with numpy.printoptions(precision=3):
        ...     print(values, vectors.ravel())
        [1. 3.] [ 0.707  0.707 -0.707  0.707]
    """
    return EighResult(*run_eigh("eigh", a, UPLO, symmetrize_input, ("values", "vectors")))


def eigvalsh(a: Any, UPLO: str | None = "L", *, symmetrize_input: bool = True) -> jax.Array:
    """The eigenvalues of `eigh`, which are faster without the eigenvectors.

    Args:
        a: shape `(..., n, n)`.
        UPLO: "L" or "U", the triangle that is read if `symmetrize_input` is false.
        symmetrize_input: decompose the mean of `a` and its conjugate transpose.

    Returns:
        The ascending eigenvalues, of shape `(..., n)`.

    Examples:
        >>> import jaxops, numpy
        >>> with numpy.printoptions(precision=3):
        ...     print(jaxops.linalg.eigvalsh([[2.0, 1.0], [1.0, 2.0]]))
        [1. 3.]
    """
    return run_eigh("eigvalsh", a, UPLO, symmetrize_input, ("values",))[0]


def run_eigh(
    op: str,
    a: Any,
    triangle: Any,
    symmetrize_input: Any,
    output_names: tuple[str, ...],
    *,
    mirrors_tangent: bool = True,
) -> list[jax.Array]:
    check_choice(op, "UPLO", triangle, (None, "L", "U"))
    symmetrize = as_static_bool(op, "symmetrize_input", symmetrize_input)
    options = {"lower": triangle != "U", "symmetrize": symmetrize, "mirrors_tangent": mirrors_tangent}
    return _compute_eigh(as_array(op, "a", a), op=op, output_names=output_names, **options)


@jit_op(handles_sharding=True)
def _compute_eigh(
    a: jax.Array, *, op: str, output_names: tuple[str, ...], lower: bool, symmetrize: bool, mirrors_tangent: bool
) -> list[jax.Array]:
    dtype = get_result_dtype(a)
    matrices = as_square_matrices(op, a, dtype)
    matrices = mirror_tangent(matrices, lower) if mirrors_tangent and not symmetrize else matrices
    outputs = eigh_p(matrices, output_names=output_names, lower=lower, symmetrize=symmetrize)
    return [narrow_result(x, dtype, a) for x in outputs]


@overload
def svd(
    a: Any, full_matrices: bool = True, compute_uv: Literal[True] = True, hermitian: bool = False,
    subset_by_index: tuple[int, int] | None = None,
) -> SVDResult: ...  # fmt: skip
@overload
def svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False,
    subset_by_index: tuple[int, int] | None = None,
) -> SVDResult | jax.Array: ...  # fmt: skip
def svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False,
    subset_by_index: tuple[int, int] | None = None,
) -> SVDResult | jax.Array:  # fmt: skip
    """The singular value decomposition of each matrix.

    The vectors of a repeated singular value have no derivative, and give NaN or inf. `polar` is differentiable there.

    Args:
        a: shape `(..., m, n)`. Integers become floats, and half precision is computed in float32.
        full_matrices: `U` and `Vh` are square. Otherwise they hold `k = min(m, n)` vectors each, which is faster.
        compute_uv: if false, return only the singular values.
        hermitian: decompose the mean of the square `a` and its conjugate transpose, through `eigh`.
        subset_by_index: `(start, stop)`, a range of the descending singular values to return with their vectors. A
            proper subset requires `full_matrices=False`.

    Returns:
        `U`, the descending singular values `S` of shape `(..., k)`, and `Vh`. The largest element in each of the first
        `k` rows of `Vh` is real and positive (the first, if several are within 1%). A matrix that holds NaN or inf gets
        NaN, and does not affect the others.

    Examples:
        >>> import jaxops
        >>> u, s, vh = jaxops.linalg.svd([[0.0, -2.0], [3.0, 0.0]])
        >>> print(u.ravel(), s, vh.ravel())
        [ 0. -1.  1.  0.] [3. 2.] [1. 0. 0. 1.]
    """
    if subset_by_index is not None:
        if not isinstance(subset_by_index, (tuple, list)) or len(subset_by_index) != 2:
            raise ValueError(f"svd: `subset_by_index` must be a pair (start, stop), got {subset_by_index!r}.")
        start, stop = (as_static_int("svd", "subset_by_index", index) for index in subset_by_index)
        subset_by_index = start, stop
    return _compute_svd(
        as_array("svd", "a", a),
        op="svd",
        is_full=as_static_bool("svd", "full_matrices", full_matrices),
        has_vectors=as_static_bool("svd", "compute_uv", compute_uv),
        is_hermitian=as_static_bool("svd", "hermitian", hermitian),
        subset=subset_by_index,
    )


def svdvals(x: Any, /) -> jax.Array:
    """The singular values of `svd`, which are faster without the vectors.

    Args:
        x: shape `(..., m, n)`.

    Returns:
        The descending singular values, of shape `(..., min(m, n))`.

    Examples:
        >>> import jaxops
        >>> print(jaxops.linalg.svdvals([[0.0, -2.0], [3.0, 0.0]]))
        [3. 2.]
    """
    return _compute_svd(as_array("svdvals", "x", x), op="svdvals")


@jit_op(handles_sharding=True)
def _compute_svd(
    a: jax.Array, *, op: str, is_full: bool = False, has_vectors: bool = False, is_hermitian: bool = False,
    subset: tuple[int, int] | None = None,
) -> Any:  # fmt: skip
    dtype = get_result_dtype(a)
    if is_hermitian:
        u, values, vh = _decompose_hermitian(as_square_matrices(op, a, dtype))
    else:
        u, values, vh = svd_p(as_matrices(op, a, dtype), output_names=["u", "values", "vh"])
    if subset is not None and subset != (0, values.shape[-1]):
        start, stop = subset
        if not 0 <= start < stop <= values.shape[-1] or (is_full and has_vectors):
            raise ValueError(
                f"svd: `subset_by_index` must be a non-empty range within (0, {values.shape[-1]}), got {subset} with "
                f"full_matrices={is_full}. A proper subset requires full_matrices=False."
            )
        u, values, vh = u[..., start:stop], values[..., start:stop], vh[..., start:stop, :]
    if not has_vectors:
        return narrow_result(values, dtype, a)
    if is_full:
        u, vh = complete_basis(u), complete_basis(vh.mT).mT
    return SVDResult(*(narrow_result(x, dtype, a) for x in (u, values, vh)))


def _decompose_hermitian(a: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    values, vectors = eigh_p(a, output_names=["values", "vectors"], lower=True, symmetrize=True)
    order = jnp.argsort(jnp.abs(values), descending=True)
    values = jnp.take_along_axis(values, order, -1, mode="promise_in_bounds")
    vectors = jnp.take_along_axis(vectors, order[..., None, :], -1, mode="promise_in_bounds")
    return jnp.where(values[..., None, :] < 0, -vectors, vectors), jnp.abs(values), vectors.mT.conj()


@overload
def qr(a: Any, mode: Literal["reduced", "complete", "raw"] = "reduced") -> QRResult: ...
@overload
def qr(a: Any, mode: str) -> QRResult | jax.Array: ...
def qr(a: Any, mode: str = "reduced") -> QRResult | jax.Array:
    """The QR factorization of each matrix, with LAPACK's signs.

    Args:
        a: shape `(..., m, n)`. Integers become floats, and half precision is computed in float32.
        mode: with `k = min(m, n)`, "reduced" gives `Q` of shape `(..., m, k)` and `R` of shape `(..., k, n)`;
            "complete" gives a square `Q`; "r" gives the reduced `R` alone; "raw" gives LAPACK's reflectors and their
            factors, from JAX's routine.

    Returns:
        `Q` with orthonormal columns, and the upper triangular `R`. A matrix that holds NaN or inf gets NaN, and does
        not affect the others.

    Examples:
        >>> import jaxops, numpy
        >>> q, r = jaxops.linalg.qr([[3.0, 1.0], [4.0, 8.0]])
        >>> with numpy.printoptions(precision=3):
        ...     print(q.ravel(), r.ravel())
        [-0.6 -0.8 -0.8  0.6] [-5. -7.  0.  4.]
    """
    if mode == "full":
        warnings.warn('qr: mode="full" is deprecated, as in JAX. Pass mode="reduced".', DeprecationWarning, 2)
        mode = "reduced"
    check_choice("qr", "mode", mode, ("reduced", "complete", "r", "raw"))
    outputs = compute_qr(as_array("qr", "a", a), mode=mode, has_q=mode != "r")
    return outputs[0] if mode == "r" else QRResult(*outputs)


@jit_op(handles_sharding=True)
def compute_qr(a: jax.Array, *, mode: str, has_q: bool, pivoting: bool = False) -> tuple[jax.Array, ...]:
    """Those of `Q`, `R` and the column order that the arguments select."""
    dtype, order = get_result_dtype(a), list[jax.Array]()
    matrices, is_full = as_matrices("qr", a, dtype), mode == "complete"
    if mode == "raw":
        q, r = jnp.linalg.qr(matrices, "raw")
    elif pivoting:
        q, r, *order = lax.linalg.qr(matrices, pivoting=True, full_matrices=is_full)
    else:
        q, r = qr_p(matrices, output_names=["q", "r"], is_full=is_full)
    return (*(narrow_result(x, dtype, a) for x in ((q, r) if has_q else (r,))), *order)
