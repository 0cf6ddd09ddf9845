"""The key range of a vector, which determines whether a table indexed by key is small enough."""

from typing import Any

import numpy as np

from jaxops._core.key_encoding import encode_bits, get_key_dtype, get_namespace
from jaxops._kernels.cpu.ffi import (
    allocate_output,
    get_task_count,
    get_task_range,
    kernel,
    launch_kernel,
    view_as_unsigned,
)
from jaxops._kernels.cpu.key_encoding import read_encoding, to_encoding_array


@kernel
def _find_extremes(task: int, task_count: int, x: Any, encoding_array: Any, min_keys: Any, max_keys: Any) -> None:
    encoding, key_type = read_encoding(encoding_array), x.dtype.type
    start, stop = get_task_range(task, task_count, len(x))
    chunk = x[start:stop]
    min_key = max_key = key_type(encode_bits(chunk[0], encoding))
    for i in range(len(chunk)):
        key = key_type(encode_bits(chunk[i], encoding))
        min_key, max_key = min(min_key, key), max(max_key, key)
    min_keys[task], max_keys[task] = min_key, max_key


def find_key_range(x: Any) -> Any:
    """The array `[min_key, max_key]` of a nonempty vector."""
    task_count, encoding_array = get_task_count(x.size, 1 << 18), to_encoding_array(x.dtype)
    outputs = (allocate_output(task_count, get_key_dtype(x.dtype)) for _ in range(2))
    min_keys, max_keys = launch_kernel(_find_extremes, task_count, view_as_unsigned(x), encoding_array, *outputs)
    return get_namespace(x).stack([min_keys.min(), max_keys.max()])


def is_within_capacity(key_range: Any, capacity: int) -> Any:
    """Whether `key_range` contains at most `capacity` keys."""
    return key_range[1] - key_range[0] <= key_range.dtype.type(min(capacity - 1, np.iinfo(key_range.dtype).max))
