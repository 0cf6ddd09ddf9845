"""The targets on a GPU. Every row must also be at least as fast as stock JAX."""

import dataclasses
import re

from benchmarks.support.row import Row

_PARITY_OPS = ("sort", "argsort", "randint_like", "cumsum", "nonzero", "split", "strided_slice")


def _get_gpu_target(family: str, row: Row) -> float | None:
    if row.op == "unique" and re.search("float16|dense", row.name):
        return 4
    if family == "linalg":
        order = int(row.name.rsplit(" ", 1)[1].replace(",", ""))
        return 4 if order <= 16 else 1.5 if order <= 64 else None
    if row.op in ("top_k", "median", "quantile") or (row.op == "sort" and " x " in row.name):
        return 2
    return 1 if row.op in _PARITY_OPS else None


def apply_gpu_targets(family: str, row: Row) -> Row:
    target, stock_target = _get_gpu_target(family, row), row.stock_target if row.varies_shape else 1
    return dataclasses.replace(row, target=target, stock_target=stock_target, max_temporary_bytes=None)
