"""Dirichlet variates from the scaled logs of gamma variates, for rows that are too short for XLA to vectorise."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxops._core.implementation import LoweringContext, Outputs
from jaxops._kernels.cpu.compiler.loops import scalar_range
from jaxops._kernels.cpu.ffi import (
    alias_input,
    allocate_scratch,
    get_task_count,
    get_task_range,
    kernel,
    launch_kernel,
    view_as_flat,
)
from jaxops._kernels.cpu.random.vector_loop import define_vector_loop
from jaxops._primitives.random.dirichlet import MAX_SEQUENTIAL_LENGTH
from jaxops._primitives.random.scalar_math import compute_exp

_CHUNK_SIZE = 1024
_MIN_ELEMENTS_PER_TASK = 1 << 14


@functools.cache
def _create_kernel(dtype: np.dtype) -> Callable[..., None]:
    exponentiate_elements = define_vector_loop(compute_exp, (dtype,))

    def normalize_rows(task: int, task_count: int, row_length: int, scales: Any, scratch: Any, values: Any) -> None:
        weights, totals, length = scratch[task, 0], scratch[task, 1], np.uint64(row_length)
        first_row, last_row = get_task_range(task, task_count, len(values) // row_length)
        scale_start = np.uint64(first_row * row_length % len(scales))
        for row in scalar_range(first_row, last_row, _CHUNK_SIZE // row_length):
            count = min(_CHUNK_SIZE // row_length, last_row - row) * row_length
            chunk = values[row * row_length :]
            for start in scalar_range(np.uint64(0), np.uint64(count), length):
                max_log = chunk[start]
                for i in scalar_range(start + np.uint64(1), start + length):
                    max_log = max(max_log, chunk[i])
                for i in scalar_range(start, start + length):
                    weights[i] = chunk[i] - max_log
            exponentiate_elements(count, weights, (weights,))
            for start in scalar_range(np.uint64(0), np.uint64(count), length):
                total = values.dtype.type(0)
                for i in scalar_range(length):
                    weights[start + i] *= scales[scale_start + i]
                    total += weights[start + i]
                for i in scalar_range(start, start + length):
                    totals[i] = total
                scale_start = scale_start + length if scale_start + length < np.uint64(len(scales)) else np.uint64(0)
            for i in range(np.uint64(count)):
                chunk[i] = weights[i] / totals[i]

    return kernel(normalize_rows)


def get_unsupported_reason(context: LoweringContext, scaled_logs: Any, scales: Any) -> str | None:
    is_short = scaled_logs.shape[-1] <= MAX_SEQUENTIAL_LENGTH
    return None if is_short else f"it supports at most {MAX_SEQUENTIAL_LENGTH} categories"


def compute_outputs(context: LoweringContext, scaled_logs: Any, scales: Any) -> Outputs:
    shape = (*context.batch_shape, scaled_logs.shape[-1])
    # The kernel repeats `scales` over leading axes.
    first_axis = next((axis for axis, length in enumerate(scales.shape) if length > 1), len(shape) - 1)
    task_count = get_task_count(math.prod(shape), _MIN_ELEMENTS_PER_TASK)
    (values,) = launch_kernel(
        _create_kernel(scales.dtype),
        task_count,
        shape[-1],
        view_as_flat(jnp.broadcast_to(scales, scales.shape[:first_axis] + shape[first_axis:])),
        allocate_scratch((task_count, 2, _CHUNK_SIZE), scales.dtype),
        view_as_flat(alias_input(jnp.broadcast_to(scaled_logs, shape))),
    )
    return {"values": values}
