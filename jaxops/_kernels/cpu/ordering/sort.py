"""Sort: a network for short rows, one sort for each row that fits in cache, and buckets for longer ones."""

import functools
from typing import Any

import numpy as np

from jaxops._core.implementation import LoweringContext, Outputs
from jaxops._core.key_encoding import encode_bits, get_key_dtype, is_float, is_lossy
from jaxops._kernels.cpu.ffi import (
    THREAD_COUNT,
    alias_input,
    allocate_output,
    allocate_scratch,
    get_task_count,
    get_task_range,
    jit_function,
    kernel,
    launch_kernel,
    view_as_flat,
    view_as_unsigned,
)
from jaxops._kernels.cpu.key_encoding import decode_array, encode_array, read_encoding, to_encoding_array
from jaxops._kernels.cpu.ordering import sort_network
from jaxops._kernels.cpu.ordering.sort_buckets import sort_long_rows
from jaxops._kernels.cpu.ordering.sort_counting import sort_by_counting
from jaxops._kernels.cpu.ordering.sort_span import MAX_TRUNCATED_KEY_LENGTH, get_scratch_length, sort_span

_MAX_CACHED_ROW_LENGTH = 1 << 15
_MAX_SERIAL_ROW_LENGTH = 1 << 14  # applies where buckets would use idle threads or skip work
_MAX_RANK_COUNT = 32  # with more ranks, all buckets are sorted


@kernel
def _sort_rows(
    task: int, task_count: int, x: Any, encoding_array: Any, scratch: Any, scratch_order: Any, scratch_words: Any,
    values: Any, indices: Any,
) -> None:  # fmt: skip
    encoding, keys, scratch_keys = read_encoding(encoding_array), scratch[task, 0], scratch[task, 1]
    first_row, stop_row = get_task_range(task, task_count, len(x))
    for row in range(first_row, stop_row):
        encode_array(x[row], keys, encoding)
        if indices is None:
            sort_span(keys, scratch_keys, None, None, scratch_words[task])
        else:
            order = indices[row]
            for i in range(len(order)):
                order[i] = i
            sort_span(keys, scratch_keys, order, scratch_order[task], scratch_words[task])
        if values is not None:
            decode_array(keys, values[row], encoding)


def _sort_cached_rows(x: Any, encoding_array: np.ndarray, output_names: tuple[str, ...]) -> dict[str, Any]:
    row_count, row_length = x.shape
    task_count = min(row_count, get_task_count(x.size, 1 << 13))
    values = view_as_unsigned(allocate_output(x.shape, x.dtype)) if "values" in output_names else None
    scratch_order, indices = (
        (allocate_scratch((task_count, row_length), np.int32), allocate_output(x.shape, np.int32))
        if "indices" in output_names
        else (None, None)
    )
    scratch = (
        allocate_scratch((task_count, 2, row_length), get_key_dtype(x.dtype)),
        scratch_order,
        allocate_scratch((task_count, get_scratch_length(row_length)), np.uint32),
    )
    results = launch_kernel(_sort_rows, task_count, view_as_unsigned(x), encoding_array, *scratch, values, indices)
    return dict(zip((name for name in ("values", "indices") if name in output_names), results))


@jit_function
def _has_lossy_keys(x: np.ndarray, encoding: Any) -> bool:
    has_lossy_keys = False
    for i in range(len(x)):
        has_lossy_keys |= is_lossy(x[i], encoding)
    return has_lossy_keys


@kernel
def _restore_zeros_and_nans(
    task: int, task_count: int, x: Any, row_length: int, encoding_array: Any, values: Any
) -> None:
    """Keys lose the sign of zero and the payload of NaN. Copy those elements from `x`, in their original order."""
    encoding = read_encoding(encoding_array)
    zero_key, nan_key = encoding.bias ^ encoding.order_mask, encoding.max_key ^ encoding.order_mask
    first_row, stop_row = get_task_range(task, task_count, len(x) // row_length)
    if not _has_lossy_keys(x[first_row * row_length : stop_row * row_length], encoding):
        return
    for start in range(first_row * row_length, stop_row * row_length, row_length):
        row = x[start : start + row_length]
        if not _has_lossy_keys(row, encoding):
            continue
        next_zero = next_nan = start
        for i in range(row_length):
            key = encode_bits(row[i], encoding)
            next_zero += key < zero_key
            next_nan += key < nan_key
        for i in range(row_length):
            magnitude = row[i] & encoding.magnitude
            if magnitude == 0:
                values[next_zero] = row[i]
                next_zero += 1
            elif magnitude > encoding.infinity:
                values[next_nan] = row[i]
                next_nan += 1


def get_unprofitable_reason(context: LoweringContext, x: Any, *, descending: bool) -> str | None:
    return "the rows have one element" if x.shape[-1] == 1 else None


def _sort_by_shape(rows: Any, encoding_array: np.ndarray, output_names: tuple[str, ...], ranks: Any) -> dict[str, Any]:
    """Choose the algorithm by the shape of `rows`. Zeros and NaNs in the values are decoded from their keys."""
    if sort_network.is_applicable(rows, output_names):
        return sort_network.sort_short_rows(rows, encoding_array, output_names)
    (row_count, row_length), is_values_only = rows.shape, output_names == ("values",)
    max_length = _MAX_CACHED_ROW_LENGTH if is_values_only and rows.dtype.itemsize <= 4 else MAX_TRUNCATED_KEY_LENGTH
    if row_count < THREAD_COUNT or ranks is not None:
        max_length = min(max_length, _MAX_SERIAL_ROW_LENGTH)
    if row_length <= max_length:
        return _sort_cached_rows(rows, encoding_array, output_names)
    sort_by_buckets = functools.partial(sort_long_rows, rows, encoding_array, output_names, ranks)
    if row_count == 1 and is_values_only and ranks is None:
        return {"values": sort_by_counting(rows, encoding_array, lambda: sort_by_buckets()["values"])}
    return sort_by_buckets()


def compute_outputs(context: LoweringContext, x: Any, *, descending: bool, ranks: Any = None) -> Outputs:
    """With `ranks`, a matrix of indices for each row, the outputs are valid only at those indices."""
    row_length = x.shape[-1]
    rows, encoding_array = x.reshape(-1, row_length), to_encoding_array(x.dtype, descending)
    if ranks is not None and ranks.shape[-1] > _MAX_RANK_COUNT:
        ranks = None
    outputs = _sort_by_shape(rows, encoding_array, context.output_names, ranks)
    if "values" in context.output_names and is_float(x.dtype):
        task_count = min(len(rows), get_task_count(x.size, 1 << 18))
        bits, values = (view_as_flat(view_as_unsigned(array)) for array in (rows, alias_input(outputs["values"])))
        (outputs["values"],) = launch_kernel(
            _restore_zeros_and_nans, task_count, bits, row_length, encoding_array, values
        )
    return {name: outputs[name].reshape(x.shape) for name in context.output_names}
