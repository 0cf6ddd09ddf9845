"""Uniform integers in one range for each key."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxops._core.implementation import LoweringContext, Outputs
from jaxops._kernels.cpu import wide_simd as wide
from jaxops._kernels.cpu.ffi import (
    allocate_output,
    allocate_scratch,
    get_task_count,
    get_task_range,
    inline_function,
    kernel,
    launch_kernel,
)
from jaxops._primitives.random.threefry import hash_threefry

_MIN_SAMPLES_PER_KEY = 1 << 14
_SAMPLES_PER_TASK = 1 << 15
# The words of one chunk stay in the L1 cache between the two loops.
_CHUNK_SIZE = 1024

_hash_threefry = inline_function(hash_threefry)


@kernel
def _sample_integers(
    task: int, task_count: int, keys: Any, min_value: Any, spans: Any, words: Any, values: Any
) -> None:
    row_count, size = values.shape
    chunk_count = (size + _CHUNK_SIZE - 1) // _CHUNK_SIZE
    first, last = get_task_range(task, task_count, row_count * chunk_count)
    for chunk in range(first, last):
        row, start = chunk // chunk_count, chunk % chunk_count * _CHUNK_SIZE
        count = min(_CHUNK_SIZE, size - start)
        key0, key1 = np.int64(keys[row, 0]), np.int64(keys[row, 1])
        for i in range(0, count, wide.LANE_COUNT):
            counters = wide.make_lane_indices() + (start + i)
            high, low = _hash_threefry(key0, key1, counters & 0, counters)
            wide.store_vector(words, 2 * task * _CHUNK_SIZE + i, high)
            wide.store_vector(words, (2 * task + 1) * _CHUNK_SIZE + i, low)
        base, span, word_bits = min_value[row], np.uint64(spans[row]), np.uint64(32)
        for j in range(np.uint64(count)):  # an unsigned index lets LLVM vectorise the loop
            high, low = np.uint64(words[task, 0, j]), np.uint64(words[task, 1, j])
            offset = (high * span + ((low * span) >> word_bits)) >> word_bits if span else high  # 0 means 2**32
            values[row, np.uint64(start) + j] = min_value.dtype.type(base + np.int64(offset))


def get_unsupported_reason(
    context: LoweringContext,
    key: Any,
    min_value: Any,
    max_value: Any,
    *,
    shape: tuple[int, ...],
    dtype: Any,
    is_wide: bool,
) -> str | None:
    if is_wide or any(math.prod(bound.shape[len(context.batch_shape) :]) > 1 for bound in (min_value, max_value)):
        return "it supports one range per key, of at most 2**32 values"
    if dtype.kind not in "biu" and dtype not in (np.float32, np.float64):
        return f"it does not write {dtype}"
    return None if 1 <= math.prod(shape) <= 1 << 32 else "it supports from 1 to 2**32 samples per key"


def get_unprofitable_reason(
    context: LoweringContext, *operands: Any, shape: tuple[int, ...], **params: Any
) -> str | None:
    if math.prod(shape) < _MIN_SAMPLES_PER_KEY:
        return f"there are fewer than {_MIN_SAMPLES_PER_KEY} samples per key"
    return None


def compute_outputs(
    context: LoweringContext,
    key: Any,
    min_value: Any,
    max_value: Any,
    *,
    shape: tuple[int, ...],
    dtype: Any,
    is_wide: bool,
) -> Outputs:
    keys = jnp.broadcast_to(key, (*context.batch_shape, 2)).reshape(-1, 2)
    min_value, max_value = (
        jnp.broadcast_to(x, context.batch_shape + x.shape[len(context.batch_shape) :]).ravel()
        for x in (min_value, max_value)
    )
    size = math.prod(shape)
    task_count = get_task_count(context.batch_size * size, _SAMPLES_PER_TASK)
    buffers = (
        allocate_scratch((task_count, 2, _CHUNK_SIZE), np.uint32),
        allocate_output((context.batch_size, size), dtype),
    )
    (values,) = launch_kernel(
        _sample_integers, task_count, keys, min_value, (max_value - min_value).astype(np.uint32) + 1, *buffers
    )
    return {"values": values.reshape(*context.batch_shape, *shape)}
