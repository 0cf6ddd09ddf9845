"""Gathering each id's row from a table."""

from typing import Any

import numpy as np

from jaxops._core.implementation import LoweringContext, Outputs
from jaxops._kernels.cpu.ffi import (
    allocate_output,
    get_task_count,
    get_task_range,
    kernel,
    launch_kernel,
    view_as_flat,
    view_as_unsigned,
)


@kernel
def _gather_rows(task: int, task_count: int, ids: Any, table: Any, width: int, rows: Any) -> None:
    start, stop = get_task_range(task, task_count, len(ids))
    chunk_ids, target, segment_count = ids[start:stop], rows[start * width :], np.uint64(len(table) // width)
    if width == 1:
        for i in range(len(chunk_ids)):
            segment = np.uint64(np.int64(chunk_ids[i]))
            target[i] = table[segment] if segment < segment_count else rows.dtype.type(0)
        return
    for i in range(len(chunk_ids)):
        in_range, row = np.uint64(np.int64(chunk_ids[i])) < segment_count, target[i * width :]
        source_row = table[np.int64(chunk_ids[i]) * width if in_range else 0 :]
        for j in range(width):
            row[j] = source_row[j] if in_range else rows.dtype.type(0)


def get_unsupported_reason(context: LoweringContext, ids: Any, table: Any) -> str | None:
    if context.batch_size > 1:
        return "there is a batch"
    return f"the table is {table.dtype}" if table.dtype.itemsize > 8 else None


def compute_outputs(context: LoweringContext, ids: Any, table: Any) -> Outputs:
    width = table.shape[-1]
    result = view_as_flat(view_as_unsigned(allocate_output((*ids.shape, width), table.dtype)))
    task_count = get_task_count(ids.size * width, 1 << 16)
    operands = view_as_flat(ids), view_as_flat(view_as_unsigned(table))
    return {"rows": launch_kernel(_gather_rows, task_count, *operands, width, result)[0]}
