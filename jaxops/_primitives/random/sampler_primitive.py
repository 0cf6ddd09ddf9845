"""The primitive that runs a `Sampler`, and its implementations in JAX."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxops._core.implementation import LoweringContext, Outputs, define_jax_implementation, define_reference
from jaxops._core.kernel_loading import define_cpu_kernel
from jaxops._core.primitive import OutputTypes, Primitive
from jaxops._primitives import cpu_vectorization
from jaxops._primitives.random.random_words import ATTEMPT_SHIFT, RandomSource
from jaxops._primitives.random.sampler import MAX_ATTEMPT_COUNT, REJECTED, Method, Sampler
from jaxops._primitives.random.scalar_program import evaluate_on_arrays
from jaxops._primitives.random.threefry import generate_counters
from jaxops._primitives.search.compact import compact_mask

# A rejection kernel is faster from here on, and loads in less time than XLA needs to compile the loops.
_MIN_REJECTION_KERNEL_SIZE = 64
_MIN_FLAT_SIZE = 256
# Compaction doubles the compile time, which fewer samples do not repay.
_MIN_COMPACTED_SIZE = 1 << 16
_COMPACTION_RATIO = 16


def _repeat_attempts(
    method: Method, operands: Sequence[jax.Array], state: tuple[Any, jax.Array], max_rejected_count: int = 0
) -> tuple[jax.Array, jax.Array]:
    """Attempts on the whole array, until at most `max_rejected_count` elements remain. `state` is (attempt, bits)."""
    key0, key1, counter_high, *other_operands = operands

    def is_unfinished(state: tuple[jax.Array, jax.Array]) -> jax.Array:
        is_rejected = state[1] == REJECTED
        has_excess = is_rejected.sum(dtype=np.int32) > max_rejected_count if max_rejected_count else is_rejected.any()
        return (state[0] < MAX_ATTEMPT_COUNT) & has_excess

    def attempt_samples(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        attempt, bits = state
        arrays = key0, key1, counter_high + (attempt << ATTEMPT_SHIFT), *other_operands
        new_bits = evaluate_on_arrays(method.encode_attempt, *arrays, loop_counter=attempt)
        return attempt + 1, jnp.where(bits == REJECTED, new_bits, bits)

    return lax.while_loop(is_unfinished, attempt_samples, state)


def _repeat_compacted_attempts(method: Method, operands: Sequence[jax.Array], state: tuple[Any, jax.Array]) -> Any:
    """`_repeat_attempts` on vectors. The last attempts cover only the elements that are still rejected."""
    capacity = len(state[1]) // _COMPACTION_RATIO
    capacity += cpu_vectorization.get_padding_length((capacity,))
    attempt, bits = _repeat_attempts(method, operands, state, capacity)

    def finish_rejected(bits: jax.Array) -> jax.Array:
        indices, count = compact_mask(bits == REJECTED, capacity)
        is_used = jnp.arange(capacity, dtype=np.int32) < count
        gathered = [x if len(x) == 1 else x.at[indices].get(mode="clip") for x in operands]
        _, new_bits = _repeat_attempts(method, gathered, (attempt, jnp.where(is_used, REJECTED, 0).astype(bits.dtype)))
        return bits.at[jnp.where(is_used, indices, len(bits))].set(new_bits, mode="drop")

    return attempt, lax.cond((bits == REJECTED).any(), finish_rejected, lambda bits: bits, bits)


def _sample_arrays(
    sampler: Sampler,
    shape: tuple[int, ...],
    source: Sequence[jax.Array],
    params: Sequence[jax.Array],
    can_compact: bool = False,
) -> jax.Array:
    if not sampler.methods:
        values = evaluate_on_arrays(sampler.compute_element, *source, *params, is_strict=sampler.is_strict)
        return jnp.broadcast_to(values, shape)
    bits = jnp.full(shape, sampler.invalid_bits)
    for method in sampler.methods:
        bits = jnp.where(evaluate_on_arrays(method.is_applicable, *params), REJECTED, bits)
        repeat_attempts = _repeat_compacted_attempts if can_compact and method.allows_compaction else _repeat_attempts
        _, bits = repeat_attempts(method, (*source, *params), (np.uint32(0), bits))
        bits = jnp.where(bits == REJECTED, sampler.invalid_bits, bits)
    return lax.bitcast_convert_type(bits, sampler.dtype)


def _make_source(key: jax.Array, shape: tuple[int, ...]) -> RandomSource:
    """For keys (..., 2), words that broadcast to (..., *shape)."""
    keys = (jnp.expand_dims(key[..., i], range(-len(shape), 0)) for i in range(2))
    return RandomSource(*keys, *(jnp.expand_dims(word, range(key.ndim - 1)) for word in generate_counters(shape)))


def _compute_reference(
    context: LoweringContext, key: jax.Array, *params: jax.Array, shape: tuple[int, ...], sampler: Sampler
) -> Outputs:
    # The extra axis tells `evaluate_on_arrays` that a scalar parameter is not a constant.
    core_shape, output_shape = shape or (1,), context.batch_shape + shape
    params = params if shape else tuple(x[..., None] for x in params)
    values = _sample_arrays(sampler, context.batch_shape + core_shape, _make_source(key, core_shape), params)
    return {"values": values.reshape(output_shape)}


def _compute_flat(
    can_compact: bool,
    context: LoweringContext,
    key: jax.Array,
    *params: jax.Array,
    shape: tuple[int, ...],
    sampler: Sampler,
) -> Outputs:
    """XLA vectorises only the last axis, so this computes one vector, of a length that its threads divide."""
    output_shape = context.batch_shape + shape
    size = math.prod(output_shape)

    def sample_vector(padded_shape: tuple[int, ...]) -> jax.Array:
        def flatten_operand(x: Any) -> jax.Array:
            if x.size == 1:
                return x.reshape(1)
            padded = jnp.pad(jnp.broadcast_to(x, output_shape).ravel(), (0, padded_shape[0] - size))
            return lax.optimization_barrier(padded)

        if context.batch_size == 1:
            source = list(_make_source(key.ravel(), padded_shape))
        else:
            key0, key1, _, counter_low = _make_source(key, shape)
            source = [flatten_operand(x) for x in (key0, key1, np.zeros(1, np.uint32), counter_low)]
        return _sample_arrays(sampler, padded_shape, source, list(map(flatten_operand, params)), can_compact)

    return {"values": cpu_vectorization.generate_padded(sample_vector, (size,), key.ravel()[0]).reshape(output_shape)}


def _get_flat_unsupported_reason(context: LoweringContext, *operands: Any, shape: Any, **params: Any) -> str | None:
    if reason := cpu_vectorization.get_unsupported_reason(context):
        return reason
    return None if 1 <= context.batch_size * math.prod(shape) < 1 << 31 else "it supports from 1 to 2**31 samples"


def _get_flat_unprofitable_reason(context: LoweringContext, *operands: Any, shape: Any, **params: Any) -> str | None:
    output_shape = context.batch_shape + shape
    if math.prod(output_shape) < _MIN_FLAT_SIZE:
        return f"there are fewer than {_MIN_FLAT_SIZE} samples"
    is_vectorised = output_shape[-1] >= 64 and not cpu_vectorization.get_padding_length((math.prod(output_shape),))
    return "XLA vectorises this shape" if is_vectorised else None


def _get_compacted_unsupported_reason(
    context: LoweringContext, *operands: Any, shape: Any, **params: Any
) -> str | None:
    reason = _get_flat_unsupported_reason(context, shape=shape)
    return reason or (
        None if context.batch_size * math.prod(shape) >= _COMPACTION_RATIO else "there are too few samples"
    )


def _get_compacted_unprofitable_reason(
    context: LoweringContext, *operands: Any, shape: Any, **params: Any
) -> str | None:
    is_small = context.batch_size * math.prod(shape) < _MIN_COMPACTED_SIZE
    return f"there are fewer than {_MIN_COMPACTED_SIZE} samples" if is_small else None


_COMPACTED_IMPLEMENTATION = define_jax_implementation(
    "compacted",
    functools.partial(_compute_flat, True),
    platforms=("cpu",),
    get_unsupported_reason=_get_compacted_unsupported_reason,
    get_unprofitable_reason=_get_compacted_unprofitable_reason,
)
_FLAT_IMPLEMENTATION = define_jax_implementation(
    "flat",
    functools.partial(_compute_flat, False),
    platforms=("cpu",),
    get_unsupported_reason=_get_flat_unsupported_reason,
    get_unprofitable_reason=_get_flat_unprofitable_reason,
)


def _get_output_types(*operands: Any, shape: tuple[int, ...], sampler: Sampler) -> OutputTypes:
    return {"values": (shape, sampler.dtype)}


def define_sampler_primitive(name: str, *, has_rejections: bool = True) -> Primitive:
    """A primitive whose operands are two key words and the parameters, which have the rank of `shape`."""
    implementations = [
        define_cpu_kernel(
            f"cpu:{name}", "random.sampler", min_traced_size=_MIN_REJECTION_KERNEL_SIZE if has_rejections else None
        ),
        *([_COMPACTED_IMPLEMENTATION] if has_rejections else []),
        _FLAT_IMPLEMENTATION,
        define_reference(_compute_reference),
    ]
    return Primitive(name, 1, _get_output_types, implementations)


def run_sampler(
    primitive: Primitive, sampler: Sampler, shape: tuple[int, ...], key: jax.Array, *params: Any
) -> jax.Array:
    """Samples (..., *shape) for keys (..., 2), and parameters of one width that broadcast to that shape."""
    ndim = key.ndim - 1 + len(shape)
    operands = (jnp.expand_dims(x, range(ndim - x.ndim)) for x in params)
    return primitive(key, *operands, output_names=["values"], shape=shape, sampler=sampler)[0]
