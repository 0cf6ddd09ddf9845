"""Membership in a cache-resident set, by cuckoo hashing: a key is in one of two slots, so lookups are branchless."""

from typing import Any

import numpy as np

from jaxops._core.key_encoding import get_key_dtype
from jaxops._kernels.cpu.ffi import (
    allocate_output,
    get_task_count,
    get_task_range,
    inline_function,
    kernel,
    launch_kernel,
    view_as_unsigned,
)

MAX_HASHED_MEMBER_COUNT = 1 << 14  # a hash has 17 bits
_SLOTS_PER_MEMBER = 4
_MAX_EVICTION_COUNT = 64
# Construction retries with the next multiplier when an insertion exceeds the eviction limit.
_MULTIPLIERS = np.random.default_rng(0).integers(2**64, size=16, dtype=np.uint64) | np.uint64(1)


@inline_function
def _hash_key(key: Any, multiplier: Any, bit_count: int) -> tuple[Any, Any]:
    """The two slots of `key` in a table of `2**bit_count` slots."""
    wide_key, mask = np.uint64(key), np.uint64((1 << bit_count) - 1)
    product = (wide_key ^ (wide_key >> np.uint64(32))) * multiplier
    return (product >> np.uint64(47)) & mask, (product >> np.uint64(30)) & mask


@kernel
def _build_table(task: int, task_count: int, members: Any, bit_count: int, table: Any, multiplier_index: Any) -> None:
    """The first member marks empty slots and fills an extra last slot. `multiplier_index` is -1 on failure."""
    sentinel = members[0]
    for attempt in range(len(_MULTIPLIERS)):
        multiplier_index[0], multiplier = attempt, _MULTIPLIERS[attempt]
        for i in range(len(table)):
            table[i] = sentinel
        for i in range(len(members)):
            key = members[i]
            slot, alternate_slot = _hash_key(key, multiplier, bit_count)
            if table[slot] == key or table[alternate_slot] == key:
                continue
            for _ in range(_MAX_EVICTION_COUNT):
                if key == sentinel:
                    break
                key, table[slot] = table[slot], key
                first_slot, second_slot = _hash_key(key, multiplier, bit_count)
                slot = second_slot if slot == first_slot else first_slot
            if key != sentinel:
                multiplier_index[0] = -1
                break
        if multiplier_index[0] >= 0:
            return


@kernel
def _look_up_keys(
    task: int, task_count: int, x: Any, bit_count: int, table: Any, multiplier_index: Any, is_member: Any
) -> None:
    start, stop = get_task_range(task, task_count, len(x))
    keys, flags = x[start:stop], is_member[start:stop]
    multiplier, sentinel = _MULTIPLIERS[multiplier_index[0]], table[len(table) - 1]
    for i in range(len(keys)):
        key = keys[i]
        slot, alternate_slot = _hash_key(key, multiplier, bit_count)
        flags[i] = (table[slot] == key) | (table[alternate_slot] == key) | (key == sentinel)


def try_hashing(x: Any, members: Any) -> tuple[Any, Any]:
    """Whether every member was inserted, and a function that computes the result in that case."""
    bit_count = max(_SLOTS_PER_MEMBER * members.size, 64).bit_length()
    buffers = allocate_output((1 << bit_count) + 1, get_key_dtype(x.dtype)), allocate_output(1, np.int32)
    table, multiplier_index = launch_kernel(_build_table, 1, view_as_unsigned(members), bit_count, *buffers)

    def look_up_queries() -> Any:
        inputs = view_as_unsigned(x), bit_count, table, multiplier_index
        output = view_as_unsigned(allocate_output(x.size, bool))
        return launch_kernel(_look_up_keys, get_task_count(x.size, 1 << 15), *inputs, output)[0]

    return multiplier_index[0] >= 0, look_up_queries
