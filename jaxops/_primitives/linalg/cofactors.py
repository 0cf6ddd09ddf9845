"""Cofactors as the determinant times the inverse, or by complete pivoting where the inverse is out of range."""

import functools

import jax
import jax.numpy as jnp
from jax import lax

from jaxops._core.implementation import LoweringContext
from jaxops._primitives.exponents import scale_by_power_of_two, split_exponent
from jaxops._primitives.linalg.diagonalization import diagonalize_by_elimination
from jaxops._primitives.linalg.matrix_product import compute_product
from jaxops._primitives.linalg.pivot_product import multiply_in_groups, multiply_nonzero_pivots
from jaxops._primitives.linalg.strategies import Strategy

# Up to this order, a partitioned batch always runs both algorithms: choosing one would synchronize the devices.
MAX_UNCONDITIONAL_ORDER = 32
CHUNK_COUNT = 16

# The exponent assigned to zero.
_MIN_EXPONENT = -(1 << 24)

# Which matrices still need complete pivoting, and the cofactors as matrices times a mantissa and a power of two.
_State = tuple[jax.Array, jax.Array, jax.Array, jax.Array]


def finalize_cofactors(
    strategy: Strategy, context: LoweringContext, a: jax.Array, quotients: jax.Array, diagonal: jax.Array
) -> jax.Array:
    """The cofactors of `a`, from their `quotients` by the nonzero pivots in `diagonal`, whose first axis is U's.

    The fallback to complete pivoting depends on the data, so every implementation of `lu` that pivots ends here.
    """
    n = a.shape[-1]
    if a.size == 0:
        return quotients
    state = _is_out_of_range(quotients, diagonal), quotients, *multiply_nonzero_pivots(diagonal)
    if context.is_partitioned and isinstance(n, int) and n <= MAX_UNCONDITIONAL_ORDER:
        _, matrices, mantissa, exponent = _apply_fallback(strategy, a, state)
    elif context.is_partitioned or context.is_exported:
        # At most one iteration. Unlike `cond`, a loop that is skipped does not copy its operands.
        apply_fallback = functools.partial(_apply_fallback, strategy, a)
        _, matrices, mantissa, exponent = lax.while_loop(lambda state: state[0].any(), apply_fallback, state)
    else:
        _, matrices, mantissa, exponent = _apply_fallback_in_chunks(strategy, context, a, state)
    return scale_by_power_of_two(matrices * mantissa[..., None, None], exponent[..., None, None])


def _apply_fallback(strategy: Strategy, a: jax.Array, state: _State) -> _State:
    """Replace the results of the pending matrices."""
    is_pending, matrices, mantissa, exponent = state
    mask = is_pending[..., None, None]
    # Masking `a` keeps XLA from hoisting the work out of a loop that rarely runs.
    matrices = jnp.where(mask, _compute_by_complete_pivoting(strategy, jnp.where(mask, a, 0)), matrices)
    return jnp.zeros_like(is_pending), matrices, jnp.where(is_pending, 1, mantissa), jnp.where(is_pending, 0, exponent)


def _apply_fallback_in_chunks(strategy: Strategy, context: LoweringContext, a: jax.Array, state: _State) -> _State:
    """Visit only the chunks of the batch that hold a pending matrix, so that XLA reserves memory for one chunk."""
    chunk_length = -(-context.batch_size // CHUNK_COUNT)
    flat_a, flat_state = jax.tree.map(
        lambda x: x.reshape(context.batch_size, *x.shape[len(context.batch_shape) :]), (a, state)
    )

    def update_chunk(state: _State) -> _State:
        start = lax.argmax(state[0], 0, jnp.int32)
        chunks = jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x, start, chunk_length), (flat_a, state))
        updates = _apply_fallback(strategy, *chunks)
        return jax.tree.map(lambda x, update: lax.dynamic_update_slice_in_dim(x, update, start, 0), state, updates)

    flat_state = lax.while_loop(lambda state: state[0].any(), update_chunk, flat_state)
    return jax.tree.map(lambda x, original: x.reshape(original.shape), flat_state, state)


def multiply_other_pivots(diagonal: jax.Array, *, in_pairs: bool) -> tuple[jax.Array, jax.Array]:
    """The product along the last axis without each element, or `in_pairs` without each two distinct elements.

    Returns matrices, of one row unless `in_pairs`, and the exponent of a power of two that each is divided by.
    """
    is_zero = diagonal == 0
    nonzero = jnp.where(is_zero, 1, diagonal)
    mantissa, exponent = (x[..., None, None] for x in multiply_in_groups(jnp.moveaxis(nonzero, -1, 0)))
    zero_count = is_zero.sum(-1, dtype=jnp.int32)[..., None, None]
    for axis in (-2, -1) if in_pairs else (-2,):
        pivot_mantissa, pivot_exponent = split_exponent(jnp.expand_dims(nonzero, axis))
        mantissa, exponent = mantissa * (1 / pivot_mantissa), exponent - pivot_exponent
        zero_count = zero_count - jnp.expand_dims(is_zero, axis)
    is_nonzero = zero_count == 0
    if in_pairs:
        is_nonzero &= ~jnp.eye(diagonal.shape[-1], dtype=bool)
    # Scaling no more than necessary prevents the small products from underflowing.
    max_exponent = jnp.where(is_nonzero, exponent, _MIN_EXPONENT).max((-2, -1), keepdims=True)
    shift = max_exponent - jnp.clip(max_exponent, 0, 3 * jnp.finfo(diagonal.dtype).maxexp // 4)
    return jnp.where(is_nonzero, scale_by_power_of_two(mantissa, exponent - shift), 0), shift


def _is_out_of_range(quotients: jax.Array, diagonal: jax.Array) -> jax.Array:
    """Whether the `quotients` of each matrix overflowed, or its pivots are extreme enough for them to underflow."""
    limit = 2.0 ** (jnp.finfo(diagonal.dtype).maxexp // 3)
    magnitudes = jnp.abs(diagonal)
    is_extreme = (magnitudes > limit) | ((magnitudes < 1 / limit) & (magnitudes > 0))
    # Back substitution propagates any overflow to the first column.
    overflowed = ~jnp.isfinite(quotients[..., 0]).all(-1)
    return (is_extreme.any(0) | overflowed) & ~jnp.isnan(diagonal[-1])


def _compute_by_complete_pivoting(strategy: Strategy, a: jax.Array) -> jax.Array:
    """Rows and columns are equilibrated by powers of two first, and nothing is divided by a small pivot."""
    exponents = jnp.where(a == 0, _MIN_EXPONENT, split_exponent(a)[1])
    row_exponents = _get_max_exponent(exponents, -1)
    column_exponents = _get_max_exponent(exponents - row_exponents, -2)
    exponents = row_exponents + column_exponents
    left, diagonal, right, sign = diagonalize_by_elimination(scale_by_power_of_two(a, -exponents))
    weights, shift = multiply_other_pivots(diagonal, in_pairs=False)
    cofactors = compute_product(strategy, left.mT * weights * sign[..., None, None], right.mT)
    shift += (row_exponents + column_exponents.mT).sum(-2, keepdims=True, dtype=jnp.int32)
    return scale_by_power_of_two(cofactors, shift - exponents)


def _get_max_exponent(exponents: jax.Array, axis: int) -> jax.Array:
    """The maximum along `axis`, or 0 for a row or column of zeros."""
    max_exponent = exponents.max(axis, keepdims=True)
    return jnp.where(max_exponent < _MIN_EXPONENT // 2, 0, max_exponent)
