"""`lax.scatter_add` of many scalars into few: `segment_sum`, `bincount` and `histogram`. XLA runs it on one thread."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import ShapedArray
from jax.extend.core import primitives

from jaxops._install.override import NO_KERNEL, Override, get_small_size_reason
from jaxops._primitives.segments.reduction import reduce_segments, segment_p

_MIN_UPDATE_COUNT = 1 << 17
# With fewer, adding the sums to the operand costs what the second thread gains.
_MIN_UPDATES_PER_SEGMENT = 16
# With fewer, each addition waits for the previous one to the same element, in a kernel too.
_MIN_SEGMENT_COUNT = 64


def _add_updates(operand: jax.Array, indices: jax.Array, updates: jax.Array, *, mode: Any, **_: Any) -> list[jax.Array]:
    ids = indices.ravel()
    if mode == lax.GatherScatterMode.CLIP:
        ids = jnp.clip(ids, 0, ids.dtype.type(min(len(operand) - 1, np.iinfo(ids.dtype).max)))
    return [operand + reduce_segments(ids, updates.reshape(-1, 1), len(operand)).reshape(operand.shape)]


def _get_unsupported_reason(operand: Any, indices: Any, updates: Any, **params: Any) -> str | None:
    by_rows = lax.ScatterDimensionNumbers(tuple(range(indices.ndim - 1, updates.ndim)), (0,), (0,))
    if params["dimension_numbers"] != by_rows or operand.size != operand.shape[0]:
        return "it does not add scalars to a vector"
    is_supported = operand.dtype.kind in "iu" or operand.dtype in (np.float32, np.float64)
    return None if is_supported and indices.dtype.kind in "iu" else f"the data is {operand.dtype}"


def _get_unprofitable_reason(operand: Any, indices: Any, updates: Any, **_: Any) -> str | None:
    min_count = max(_MIN_UPDATE_COUNT, _MIN_UPDATES_PER_SEGMENT * operand.size)
    if reason := get_small_size_reason(updates.size, min_count, "updates"):
        return reason
    if reason := get_small_size_reason(operand.size, _MIN_SEGMENT_COUNT):
        return reason
    ids, rows = ShapedArray((updates.size,), indices.dtype), ShapedArray((updates.size, 1), updates.dtype)
    params = {"segment_count": operand.size, "reduction": "add"}
    return None if segment_p.select_for_cpu(ids, rows, output_names=["reduced"], **params).is_kernel else NO_KERNEL


OVERRIDES = (Override(primitives.scatter_add_p, _add_updates, _get_unsupported_reason, _get_unprofitable_reason),)
