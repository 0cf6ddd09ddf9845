"""Checks and conversions that the linear algebra ops share. They run while tracing, once for each shape."""

from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from jaxops._core.arguments import get_accumulator_dtype, to_inexact_dtype
from jaxops._core.promotion import match_weak_type

StackedVectors = Literal["reject", "allow", "prefer"]


def as_static_bool(op: str, name: str, value: Any) -> bool:
    """An argument that selects an algorithm, as a Python bool."""
    if isinstance(value, jax.core.Tracer):
        raise TypeError(
            f"{op}: `{name}` selects the algorithm, got a tracer. Pass a Python bool, or mark it static in `jit`."
        )
    if isinstance(value, str) or value not in (False, True):
        raise TypeError(f"{op}: `{name}` must be True or False, got {value!r}.")
    return bool(value)


def get_result_dtype(*arrays: jax.Array) -> np.dtype:
    """The floating or complex dtype that JAX's linear algebra gives for these operands."""
    return to_inexact_dtype(jnp.result_type(*arrays))


def convert_operand(x: jax.Array, dtype: np.dtype) -> jax.Array:
    """Matrices in `dtype`, each on one device. A primitive would gather them too, but not reshard their cotangent."""
    sharding = jax.typeof(x).sharding
    if any(sharding.spec[-2:]):
        x = jax.sharding.reshard(x, sharding.update(spec=jax.P(*sharding.spec[:-2])))
    return x.astype(dtype)


def as_square_matrices(op: str, a: jax.Array, dtype: np.dtype, name: str = "a") -> jax.Array:
    """`a`, the parameter `name`, in the precision in which a result of `dtype` is computed."""
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise ValueError(
            f"{op}: `{name}` must hold square matrices, of shape (..., n, n), got shape {a.shape}. "
            "Put the batch axes first."
        )
    return convert_operand(a, get_accumulator_dtype(dtype))


def as_matrices(op: str, a: jax.Array, dtype: np.dtype) -> jax.Array:
    """`as_square_matrices`, for matrices of any shape."""
    if a.ndim < 2:
        raise ValueError(
            f"{op}: `a` must hold matrices, of shape (..., m, n), got shape {a.shape}. For one column, pass a[:, None]."
        )
    return convert_operand(a, get_accumulator_dtype(dtype))


def narrow_result(result: jax.Array, dtype: np.dtype, *operands: Any) -> jax.Array:
    """`result` in the precision of `dtype`. It is weakly typed if `operands` are given and all of them are."""
    if not jnp.iscomplexobj(result):
        result = result.astype(jnp.finfo(dtype).dtype)
    return match_weak_type(result, *operands) if operands else result


def invalidate_where(x: jax.Array, condition: jax.Array) -> jax.Array:
    """`x`, with NaN where `condition` holds. A product, unlike a selection, makes the derivatives NaN too."""
    return x * jnp.where(condition, jnp.nan, 1).astype(x.dtype)


def apply_solver(
    op: str,
    solver: Callable[[jax.Array, jax.Array], jax.Array],
    a: jax.Array,
    b: jax.Array,
    *,
    stacked_vectors: StackedVectors,
    matrix_name: str = "a",
) -> jax.Array:
    """Call `solver` on matrices of one dtype and rank, and give its result the dtype and rank that the caller expects.

    `stacked_vectors` applies to a `b` of shape (..., n) with as many batch axes as `a`. If that shape also fits
    matrices, "allow" raises, and "prefer" reads it as vectors, like `jax.scipy.linalg`.
    """
    dtype = get_result_dtype(a, b)
    operands = [x for x in (a, b) if jnp.issubdtype(x.dtype, jnp.inexact)] or [a, b]  # integers keep a float weak
    a = as_square_matrices(op, a, dtype, matrix_name)
    has_vectors = has_vector_shape(op, a.shape, b.shape, stacked_vectors)
    b = convert_operand(b[..., None] if has_vectors else b, a.dtype)
    ndim = max(a.ndim, b.ndim)
    x = solver(jnp.expand_dims(a, range(ndim - a.ndim)), jnp.expand_dims(b, range(ndim - b.ndim))).astype(dtype)
    return match_weak_type(x.squeeze(-1) if has_vectors else x, *operands)


def has_vector_shape(
    op: str, a_shape: tuple[int, ...], b_shape: tuple[int, ...], stacked_vectors: StackedVectors
) -> bool:
    """Whether `b` holds vectors, as opposed to matrices. Raises if its shape matches neither or both."""
    n, batch_shape = a_shape[-2], a_shape[:-2]
    if b_shape == (n,):
        return True
    matches_matrices = len(b_shape) >= 2 and b_shape[-2] == n and can_broadcast(batch_shape, b_shape[:-2])
    matches_vectors = len(b_shape) == len(a_shape) - 1 and b_shape[-1] == n and can_broadcast(batch_shape, b_shape[:-1])
    if stacked_vectors == "allow" and matches_vectors and matches_matrices:
        raise ValueError(
            f"{op}: with matrices of shape {a_shape}, `b` of shape {b_shape} could hold vectors or matrices. "
            "Pass b[..., None] for vectors, or b[None] for matrices."
        )
    if matches_vectors and stacked_vectors != "reject":
        return True
    if matches_matrices:
        return False
    remedy = "For one vector per matrix, pass b[..., None]." if matches_vectors else "The batch axes must broadcast."
    raise ValueError(
        f"{op}: matrices of shape {a_shape} need `b` of shape ({n},) or (..., {n}, k), got {b_shape}. {remedy}"
    )


def can_broadcast(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
    return all(x == y or x == 1 or y == 1 for x, y in zip(reversed(first), reversed(second)))
