"""The exponential of `a`, or of its transpose if `transposed`, differentiated once along each further operand.

It is linear and symmetric in those *directions*, so its derivatives and transposes of every order are itself.
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.interpreters import ad

from jaxops._core.cpu_count import THREAD_COUNT
from jaxops._core.implementation import LoweringContext, Outputs, define_jax_implementation, define_reference
from jaxops._core.kernel_loading import define_cpu_kernel
from jaxops._core.primitive import OutputTypes, Primitive
from jaxops._primitives.linalg.scaling_and_squaring import BATCH_FIRST, BATCH_LAST, compute_exponential
from jaxops._primitives.linalg.small_matrices import add_tangents, transpose_if
from jaxops._primitives.linalg.strategies import UNROLLED, OrderLimits, Strategy, define_unrolled

_LIMITS = OrderLimits(real=12, complex=6)
# XLA vectorises along the last axis, and divides the first among its threads. A chunk of matrices fits the L1 cache.
_CHUNK_LENGTH = 128
# The elements of a block, for each thread.
_BLOCK_SIZE = 1 << 14


def exponentiate_matrices(a: jax.Array, *directions: jax.Array, transposed: bool = False) -> jax.Array:
    """Bind the primitive, for operands of one rank and dtype."""
    return exponential_p(a, *directions, output_names=["exponential"], transposed=transposed)[0]


def _get_output_types(a: Any, *directions: Any, transposed: bool) -> OutputTypes:
    return {"exponential": (a.shape[-2:], a.dtype)}


def _describe_stages(context: LoweringContext, a: Any, *directions: Any, **_: Any) -> tuple[Any, list[OrderLimits]]:
    return a.shape[-1], [_LIMITS]


def _can_regroup(context: LoweringContext, operands: Any) -> bool:
    """Whether reshaping the batch neither moves shards between devices nor copies an operand that broadcasts."""
    is_local = not context.is_partitioned and not context.is_exported
    return is_local and all(x.shape[:-2] == context.batch_shape for x in operands)


def _compute_unrolled(strategy: Strategy, context: LoweringContext, *operands: Any, transposed: bool) -> Outputs:
    n, batch_size = operands[0].shape[-1], context.batch_size
    is_chunked = _can_regroup(context, operands)

    def move_batch_last(x: jax.Array) -> jax.Array:
        if is_chunked:
            chunk_length = max(1, min(batch_size, _CHUNK_LENGTH))
            x = jnp.pad(x.reshape(batch_size, n, n), [(0, -batch_size % chunk_length), (0, 0), (0, 0)])
            x = x.reshape(-1, chunk_length, n, n)
        return jnp.moveaxis(x if x.ndim > 2 else x[None], -3, -1)

    a, *directions = BATCH_LAST.materialize_arrays([move_batch_last(x) for x in operands])
    result = compute_exponential(BATCH_LAST, BATCH_LAST.transpose_matrices(a) if transposed else a, directions)
    result = jnp.moveaxis(BATCH_LAST.materialize_arrays(result), -1, -3)
    if is_chunked:
        result = result.reshape(-1, n, n)[:batch_size]
    return {"exponential": result.reshape(*context.batch_shape, n, n)}


def _compute_with_products(context: LoweringContext, a: Any, *directions: Any, transposed: bool) -> Outputs:
    return {"exponential": compute_exponential(BATCH_FIRST, transpose_if(a, transposed), directions)}


def _get_block_length(a: Any) -> int:
    return _CHUNK_LENGTH * THREAD_COUNT * max(1, _BLOCK_SIZE // (_CHUNK_LENGTH * a.shape[-1] ** 2))


def _get_blocked_unsupported_reason(context: LoweringContext, *operands: Any, transposed: bool) -> str | None:
    if not _can_regroup(context, operands):
        return "the batch is partitioned, exported or broadcast"
    return None if context.batch_size else "the batch is empty"


def _get_blocked_unprofitable_reason(context: LoweringContext, a: Any, *_: Any, transposed: bool) -> str | None:
    return None if context.batch_size >= 2 * _get_block_length(a) else "the batch is smaller than two blocks"


def _compute_in_blocks(context: LoweringContext, *operands: Any, transposed: bool) -> Outputs:
    """One block of the batch at a time, so that the temporaries stay in cache and need no new pages."""
    n, length = operands[0].shape[-1], min(_get_block_length(operands[0]), context.batch_size)
    flattened = [x.reshape(-1, n, n) for x in operands]
    is_unrolled = UNROLLED.should_unroll(n, operands[0].dtype, _LIMITS)
    compute_block = functools.partial(_compute_unrolled, UNROLLED) if is_unrolled else _compute_with_products

    def write_block(index: jax.Array, result: jax.Array) -> jax.Array:
        # The start is clamped, so the last block overlaps the one before it.
        blocks = [lax.dynamic_slice_in_dim(x, index * length, length) for x in flattened]
        outputs = compute_block(dataclasses.replace(context, batch_shape=(length,)), *blocks, transposed=transposed)
        return lax.dynamic_update_slice_in_dim(result, outputs["exponential"], index * length, 0)

    result = lax.fori_loop(0, -(-context.batch_size // length), write_block, jnp.zeros_like(flattened[0]))
    return {"exponential": result.reshape(operands[0].shape)}


def _compute_jvp(output_names: Any, primals: Any, tangents: Any, *, transposed: bool) -> tuple[Outputs, Outputs]:
    (a, *directions), (da, *direction_tangents) = primals, tangents
    variants = [[*directions[:i], t, *directions[i + 1 :]] for i, t in enumerate(direction_tangents) if t is not None]
    if da is not None:
        variants.append([*directions, transpose_if(da, transposed)])
    tangent_out = add_tangents(*(exponentiate_matrices(a, *x, transposed=transposed) for x in variants))
    return {"exponential": exponentiate_matrices(*primals, transposed=transposed)}, {"exponential": tangent_out}


def _compute_transpose(cotangent: jax.Array, a: Any, *directions: Any, transposed: bool) -> list[Any]:
    # The inner product with the cotangent G is a derivative of trace(exp(A)), symmetric in G^T and the directions.
    others = [x.mT for x in directions if not ad.is_undefined_primal(x)]
    result = exponentiate_matrices(a, cotangent, *others, transposed=not transposed)
    return [None, *(result if ad.is_undefined_primal(x) else None for x in directions)]


exponential_p = Primitive(
    "exponential",
    2,
    _get_output_types,
    [
        define_cpu_kernel("cpu:exponential", "linalg.exponential"),
        define_jax_implementation(
            "blocks",
            _compute_in_blocks,
            platforms=("cpu",),
            get_unsupported_reason=_get_blocked_unsupported_reason,
            get_unprofitable_reason=_get_blocked_unprofitable_reason,
        ),
        define_unrolled(_compute_unrolled, _describe_stages),
        define_reference(_compute_with_products),
    ],
)
exponential_p.define_jvp(_compute_jvp)
exponential_p.define_transpose(_compute_transpose)
