"""The outputs of the `distinct` primitive from the runs of a sorted row, for JAX and NumPy arrays."""

from typing import Any

import numpy as np

from jaxops._core.key_encoding import get_namespace, is_nan, to_keys
from jaxops._core.padding import take_rows
from jaxops._primitives.indexing import invert_gather
from jaxops._primitives.ordering.sort import sort_p
from jaxops._primitives.scans import count_prefixes
from jaxops._primitives.search.compact import compact_mask

OUTPUT_NAMES = ("values", "indices", "inverse", "counts", "count")


def describe_runs(is_run_start: Any, size: int | None) -> dict[str, Any]:
    """The start `indices` and lengths (`counts`) of the first `size` runs, and the total `count` of runs."""
    xp = get_namespace(is_run_start)
    starts, count = compact_mask(is_run_start, None if size is None else size + 1)
    next_starts = xp.concatenate([starts[1:], starts[:1]])
    ends = xp.where(xp.arange(1, len(starts) + 1, dtype=np.int32) < count, next_starts, np.int32(len(is_run_start)))
    return {"indices": starts[:size], "counts": (ends - starts)[:size], "count": count}


def mark_run_starts(differs_from_previous: Any, length: int) -> Any:
    """The mask of run starts among `length` elements. `differs_from_previous` covers all but the first of them."""
    xp = get_namespace(differs_from_previous)
    return xp.concatenate([xp.ones(min(length, 1), bool), differs_from_previous])


def deduplicate_by_sort(x: Any, output_names: tuple[str, ...], size: int, equal_nan: bool) -> dict[str, Any]:
    """Exactly the outputs in `output_names`, for one row."""
    needs_order = "indices" in output_names or "inverse" in output_names
    sort_names = ("values", "indices") if needs_order else ("values",)
    sort_outputs = sort_p.compute_outputs(x, output_names=sort_names, descending=False)
    keys = to_keys(sort_outputs["values"])
    differs = keys[1:] != keys[:-1]
    is_run_start = mark_run_starts(differs if equal_nan else differs | is_nan(sort_outputs["values"][1:]), len(x))
    outputs = describe_runs(is_run_start, size)
    run_starts = outputs.pop("indices")
    outputs |= {name: take_rows(row, run_starts) for name, row in sort_outputs.items()}
    if "inverse" in output_names:
        outputs["inverse"] = invert_gather(count_prefixes(is_run_start) - 1, sort_outputs["indices"])
    return {name: outputs[name] for name in output_names}
