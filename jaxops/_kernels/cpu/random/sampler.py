"""The kernel of every sampler: a scalar program in vector lanes, repeated on the rejected elements of each chunk."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from jaxops._core.implementation import LoweringContext, Outputs
from jaxops._kernels.cpu import simd
from jaxops._kernels.cpu.compiler.loops import scalar_range
from jaxops._kernels.cpu.ffi import (
    allocate_output,
    allocate_scratch,
    disable_inlining,
    get_task_count,
    get_task_range,
    jit_function,
    kernel,
    launch_kernel,
    view_as_flat,
    view_as_unsigned,
)
from jaxops._kernels.cpu.random.vector_loop import MAX_LANE_COUNT, define_vector_loop
from jaxops._primitives.random.random_words import ATTEMPT_SHIFT, FIELDS_PER_HASH, RandomSource
from jaxops._primitives.random.sampler import MAX_ATTEMPT_COUNT, REJECTED, WORD_DTYPES, Sampler, split_source
from jaxops._primitives.random.threefry import join_words

# The operands of one chunk stay in the L1 cache.
_CHUNK_SIZE = 1024
_MIN_DIRECT_SAMPLES_PER_TASK = 1 << 15
_MIN_REJECTION_SAMPLES_PER_TASK = 1536
# Below this, most lanes of the hashes that elements share would be unused.
_MIN_SHARED_FIELDS_PER_KEY = 64
# A vector runs every method that one of its lanes needs. With a larger minority, grouping by method is faster.
_MAX_MINORITY_RATIO = 64
_MAX_HASH_COUNT = _CHUNK_SIZE // FIELDS_PER_HASH + MAX_LANE_COUNT
# The rows of the uint32 scratch array: an element's key, its index for that key, and its offset in the chunk.
_KEY0, _KEY1, _INDEX, _OFFSET = range(4)
_WORD_COUNT = 4


@intrinsic
def _count_trailing_zeros(context: Any, word: Any) -> Any:
    return types.uint64(types.uint64), lambda c, builder, s, args: builder.cttz(args[0], cgutils.true_bit)


@jit_function
def _expand_operand(source: Any, repeat_count: int, start: int, count: int, target: Any) -> None:
    """`target[i] = source[(start + i) // repeat_count % len(source)]` for each `i` below `count`."""
    disable_inlining()
    i, index, phase = 0, start // repeat_count % len(source), start % repeat_count
    while i < count:
        if repeat_count == 1:
            length = min(count - i, len(source) - index)
            for j in range(np.uint64(length)):
                target[np.uint64(i) + j] = source[np.uint64(index) + j]
            index = 0
        else:
            length, value = min(count - i, repeat_count - phase), source[index]
            for j in range(np.uint64(length)):
                target[np.uint64(i) + j] = value
            index, phase = index + 1 if index + 1 < len(source) else 0, 0
        i += length


@jit_function
def _write_indices(period: int, start: int, count: int, target: Any) -> None:
    """`target[i] = (start + i) % period` for each `i` below `count`."""
    disable_inlining()
    i, index = 0, start % period
    while i < count:
        length = min(count - i, period - index)
        for j in range(np.uint64(length)):
            target[np.uint64(i) + j] = np.uint32(index) + np.uint32(j)
        i, index = i + length, 0


@jit_function
def _list_rejected(values: Any, count: int, positions: Any) -> int:
    """Write the position of each rejected value among the first `count`, and return their number."""
    disable_inlining()
    rejected_count = 0
    for start in scalar_range(0, count, 64):
        mask = np.uint64(0)
        for i in range(0, 64, simd.count_lanes(values)):
            mask |= simd.pack_mask(simd.load_vector(values, start + i) == REJECTED) << np.uint64(i)
        if count - start < 64:
            mask &= (np.uint64(1) << np.uint64(count - start)) - np.uint64(1)
        while mask:
            positions[np.uint64(rejected_count)] = np.uint64(start) + _count_trailing_zeros(mask)
            mask &= mask - np.uint64(1)
            rejected_count += 1
    return rejected_count


@jit_function
def _partition_positions(flags: Any, count: int, positions: Any) -> bool:
    """List the first `count` positions with the set `flags` first, unless most vectors have equal flags anyway."""
    disable_inlining()
    set_count = np.uint32(0)
    for i in range(np.uint64(count)):
        set_count = np.uint32(set_count + np.uint32(flags[i]))
    if min(np.int64(set_count), count - np.int64(set_count)) * _MAX_MINORITY_RATIO <= count:
        return False
    front, back = np.uint64(0), np.uint64(set_count)
    for i in scalar_range(np.uint64(count)):
        flag = np.uint64(flags[i])
        positions[front if flag else back] = i
        front, back = front + flag, back + np.uint64(1) - flag
    return True


@jit_function
def _gather_columns(source: Any, positions: Any, count: int, target: Any) -> None:
    """`source` may be `target` if `positions` increase."""
    disable_inlining()
    for row in scalar_range(np.uint64(len(source))):
        for i in scalar_range(np.uint64(count)):
            target[row, i] = source[row, positions[i]]


def _hash_counter(key0: Any, key1: Any, first_index: Any, offset: Any) -> Any:
    with jax.enable_x64(True):
        return join_words(*RandomSource(key0, key1, jnp.zeros_like(offset), first_index + offset).generate_words())


_hash_counters = define_vector_loop(_hash_counter, WORD_DTYPES)


@jit_function
def _write_fields(words: Any, size_per_key: int, count: int, fields: Any, hashes: Any) -> None:
    """`generate_field` for the first `count` columns of `words`."""
    i = 0
    while i < count:
        index: Any = np.int64(words[_INDEX, i])
        length, phase = min(count - i, size_per_key - index), index % FIELDS_PER_HASH
        operands = words[_KEY0, i], words[_KEY1, i], index // FIELDS_PER_HASH, words[_OFFSET]
        _hash_counters((phase + length + FIELDS_PER_HASH - 1) // FIELDS_PER_HASH, hashes, operands)
        _expand_operand(hashes.view(np.uint16), 1, phase, length, fields[i:])
        i += length


@functools.cache
def _create_kernel(sampler: Sampler, dtypes: tuple[np.dtype, ...], shares_hashes: bool) -> Callable[..., None]:
    def compute_element(field: Any, *scalars: Any) -> Any:
        if not shares_hashes:
            return sampler.compute_element(*scalars)
        source, *params = split_source(scalars)
        return sampler.compute_from_field(source, field, *params)  # type: ignore[misc]

    all_dtypes: tuple[np.dtype, ...] = np.dtype(np.uint16), *WORD_DTYPES, *dtypes
    has_rejections = bool(sampler.methods)
    compute_elements = define_vector_loop(compute_element, all_dtypes, is_strict=sampler.is_strict)
    flag_first_method = define_vector_loop(lambda *params: sampler.methods[0].is_applicable(*params), dtypes)
    invalid_bits = sampler.invalid_bits.item() if has_rejections else 0

    def sample_chunks(
        task: int,
        task_count: int,
        keys: Any,
        key_repeat_count: int,
        size_per_key: int,
        params: Any,
        repeat_counts: Any,
        all_words: Any,
        all_params: Any,
        all_values: Any,
        all_fields: Any,
        all_hashes: Any,
        all_flags: Any,
        output: Any,
    ) -> None:
        # Plane 0 holds the operands of a chunk, and plane 1 those of its rejected or reordered elements.
        words, rows, fields = all_words[task], all_params[task], all_fields[task]
        positions, first_varying_row = words[2, 0], _KEY0 if keys.shape[1] > 1 else _INDEX
        first, last = get_task_range(task, task_count, (len(output) + _CHUNK_SIZE - 1) // _CHUNK_SIZE)
        _write_indices(_CHUNK_SIZE, 0, _CHUNK_SIZE, words[0, _OFFSET])
        for chunk in scalar_range(first, last):
            start = chunk * _CHUNK_SIZE
            count = min(_CHUNK_SIZE, len(output) - start)
            for row in scalar_range(2):
                if chunk == first or keys.shape[1] > 1:
                    _expand_operand(keys[row], key_repeat_count, start, count, words[0, row])
                if chunk == first and has_rejections:
                    _expand_operand(keys[row], key_repeat_count, start, count, words[1, row])
            for row in scalar_range(len(params)):
                if chunk == first or len(params[row]) > 1:
                    _expand_operand(params[row], repeat_counts[row], start, count, rows[0, row])
            _write_indices(size_per_key, start, count, words[0, _INDEX])
            if all_hashes is not None:
                _write_fields(words[0], size_per_key, count, fields, all_hashes[task])
            plane = 0
            if all_flags is not None:
                flag_first_method(count, all_flags[task], (rows[0],))
                if _partition_positions(all_flags[task], count, positions):
                    _gather_columns(words[0, first_varying_row:], positions, count, words[1, first_varying_row:])
                    _gather_columns(rows[0], positions, count, rows[1])
                    plane = 1
            for attempt in scalar_range(MAX_ATTEMPT_COUNT):
                is_in_place = count == _CHUNK_SIZE and plane == 0
                values = output[start:] if is_in_place else all_values[task]
                key0, key1, index = words[plane, _KEY0], words[plane, _KEY1], words[plane, _INDEX]
                compute_elements(count, values, (fields, key0, key1, attempt << ATTEMPT_SHIFT, index, rows[plane]))
                for i in scalar_range(np.uint64(0 if is_in_place else count)):
                    output[np.uint64(start) + words[plane, _OFFSET, i]] = values[i]
                count = _list_rejected(values, count, positions) if has_rejections else 0
                if count == 0:
                    break
                _gather_columns(words[plane, first_varying_row:], positions, count, words[1, first_varying_row:])
                _gather_columns(rows[plane], positions, count, rows[1])
                plane = 1
            for i in scalar_range(count):
                output[start + words[1, _OFFSET, i]] = invalid_bits

    # The name identifies the cache entry.
    sample_chunks.__name__ = "_".join([sampler.name, *(dtype.name for dtype in (*dtypes, sampler.dtype))])
    return kernel(sample_chunks)


def _flatten_operand(x: Any, shape: tuple[int, ...]) -> tuple[Any, int]:
    """A vector and a `repeat_count` for `_expand_operand`. Only broadcast axes between two others are copied."""
    varying_axes = [axis for axis, length in enumerate(x.shape) if length > 1]
    if not varying_axes:
        return x, math.prod(shape)
    first, stop = varying_axes[0], varying_axes[-1] + 1
    return jnp.broadcast_to(x, x.shape[:first] + shape[first:stop] + x.shape[stop:]), math.prod(shape[stop:])


def get_unsupported_reason(context: LoweringContext, *operands: Any, shape: tuple[int, ...], **_: Any) -> str | None:
    return None if 1 <= math.prod(shape) <= 1 << 32 else "it supports from 1 to 2**32 samples per key"


def compute_outputs(
    context: LoweringContext, key: Any, *params: Any, shape: tuple[int, ...], sampler: Sampler
) -> Outputs:
    output_shape, size_per_key = context.batch_shape + shape, math.prod(shape)
    key_words = [_flatten_operand(key[..., i], context.batch_shape) for i in range(2)]
    vectors, repeat_counts = zip(*(_flatten_operand(x, output_shape) for x in params))
    min_task_size = _MIN_REJECTION_SAMPLES_PER_TASK if sampler.methods else _MIN_DIRECT_SAMPLES_PER_TASK
    task_count = get_task_count(math.prod(output_shape), min_task_size)
    shares_hashes = sampler.compute_from_field is not None and size_per_key >= _MIN_SHARED_FIELDS_PER_KEY
    (values,) = launch_kernel(
        _create_kernel(sampler, tuple(x.dtype for x in params), shares_hashes),
        task_count,
        jnp.stack([words.ravel() for words, _ in key_words]),
        key_words[0][1] * size_per_key,
        size_per_key,
        tuple(view_as_flat(view_as_unsigned(x)) for x in vectors),
        repeat_counts,
        allocate_scratch((task_count, 3, _WORD_COUNT, _CHUNK_SIZE), np.uint32),
        allocate_scratch((task_count, 2, len(params), _CHUNK_SIZE), f"u{params[0].dtype.itemsize}"),
        allocate_scratch((task_count, _CHUNK_SIZE), f"u{sampler.dtype.itemsize}"),
        allocate_scratch((task_count, _CHUNK_SIZE), np.uint16),
        allocate_scratch((task_count, _MAX_HASH_COUNT), np.uint64) if shares_hashes else None,
        allocate_scratch((task_count, _CHUNK_SIZE), np.uint8) if len(sampler.methods) > 1 else None,
        view_as_flat(view_as_unsigned(allocate_output(output_shape, sampler.dtype))),
    )
    return {"values": values}
