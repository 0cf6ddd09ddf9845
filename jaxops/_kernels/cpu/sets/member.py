"""The `member` kernel: a bitmap for a small key range, hashing for a small set, and otherwise a search."""

import functools
import math
from typing import Any

import numpy as np

from jaxops._core.implementation import LoweringContext, Outputs
from jaxops._core.key_encoding import get_key_dtype
from jaxops._kernels.cpu.ffi import (
    allocate_output,
    allocate_scratch,
    get_task_count,
    get_task_range,
    kernel,
    launch_kernel,
    select_branch,
    view_as_unsigned,
)
from jaxops._kernels.cpu.key_encoding import encode_array, read_encoding, to_encoding_array
from jaxops._kernels.cpu.sets.key_range import find_key_range, is_within_capacity
from jaxops._kernels.cpu.sets.member_hash import MAX_HASHED_MEMBER_COUNT, try_hashing
from jaxops._primitives.sets.member import (
    MAX_NUMPY_SCANNED_QUERY_COUNT,
    MAX_UNROLLED_MEMBER_COUNT,
    find_by_bits,
    search_integers,
)

_TILE_LENGTH = 1024
_MAX_SCANNED_QUERY_COUNT = 16
_BITS_PER_ELEMENT = 64
_MIN_QUERIES_PER_HASHED_MEMBER = 8


@kernel
def _build_bitmap(
    task: int, task_count: int, members: Any, encoding_array: Any, key_range: Any, scratch_keys: Any, bitmap: Any
) -> None:
    min_key, keys = key_range[0], scratch_keys[task]
    for word in range(np.int64(key_range[1] - min_key) // 32 + 2):
        bitmap[word] = 0
    for tile_start in range(0, len(members), _TILE_LENGTH):
        tile = members[tile_start : tile_start + _TILE_LENGTH]
        encode_array(tile, keys, read_encoding(encoding_array))
        for i in range(len(tile)):
            bit = np.uint64(keys[i] - min_key)
            bitmap[bit >> np.uint64(5)] |= np.uint64(1) << (bit & np.uint64(31))


@kernel
def _look_up_bits(
    task: int, task_count: int, x: Any, encoding_array: Any, key_range: Any, scratch_keys: Any, bitmap: Any,
    is_member: Any,
) -> None:  # fmt: skip
    min_key, keys = np.uint64(key_range[0]), scratch_keys[task]
    sentinel_bit = np.uint64(key_range[1] - min_key) + np.uint64(1)  # never set; out-of-range keys are clamped to it
    start, stop = get_task_range(task, task_count, len(x))
    for tile_start in range(start, stop, _TILE_LENGTH):
        flags = is_member[tile_start : min(tile_start + _TILE_LENGTH, stop)]
        encode_array(x[tile_start : tile_start + len(flags)], keys, read_encoding(encoding_array))
        for i in range(len(flags)):
            bit = min(np.uint64(keys[i]) - min_key, sentinel_bit)
            flags[i] = (bitmap[bit >> np.uint64(5)] >> (bit & np.uint64(31))) & np.uint64(1)


def _try_bitmap(x: Any, members: Any, bit_count: int) -> tuple[Any, Any]:
    """Whether the set's key range fits in `bit_count` bits, and a function that computes the result in that case."""
    key_range, task_count = find_key_range(members), get_task_count(x.size, 1 << 15)

    def look_up_queries() -> Any:
        scratch_keys = allocate_scratch((task_count, _TILE_LENGTH), get_key_dtype(x.dtype))
        arguments = to_encoding_array(x.dtype), key_range, scratch_keys
        (bitmap,) = launch_kernel(
            _build_bitmap, 1, view_as_unsigned(members), *arguments, allocate_output(bit_count // 32 + 2, np.uint32)
        )
        output = view_as_unsigned(allocate_output(x.size, bool))
        return launch_kernel(_look_up_bits, task_count, view_as_unsigned(x), *arguments, bitmap, output)[0]

    return is_within_capacity(key_range, bit_count), look_up_queries


def _find_integers(x: Any, members: Any) -> Any:
    queries, members = x.view(members.dtype).ravel(), members.ravel()
    is_small_set = members.size <= min(MAX_HASHED_MEMBER_COUNT, x.size // _MIN_QUERIES_PER_HASHED_MEMBER)

    def run_hash_or_search() -> Any:
        run_search = functools.partial(search_integers, queries, members)
        return select_branch(*try_hashing(queries, members), run_search) if is_small_set else run_search()

    bit_count = (1 if is_small_set else _BITS_PER_ELEMENT) * (x.size + members.size)
    return select_branch(*_try_bitmap(queries, members, bit_count), run_hash_or_search).reshape(x.shape)


def get_unsupported_reason(context: LoweringContext, x: Any, members: Any) -> str | None:
    if math.prod(members.shape[:-1]) > 1:
        return "the set is batched"
    return "the values are complex" if x.dtype.kind == "c" else None


def get_unprofitable_reason(context: LoweringContext, x: Any, members: Any) -> str | None:
    max_scanned_count = MAX_NUMPY_SCANNED_QUERY_COUNT if context.is_eager else _MAX_SCANNED_QUERY_COUNT
    if x.size <= max_scanned_count:
        return f"a linear scan is faster for up to {max_scanned_count} queries"
    if members.size <= MAX_UNROLLED_MEMBER_COUNT and not context.is_eager:
        return f"unrolled comparisons are faster for up to {MAX_UNROLLED_MEMBER_COUNT} members"
    return None


def compute_outputs(context: LoweringContext, x: Any, members: Any) -> Outputs:
    return {"is_member": find_by_bits(_find_integers, x, members)}
