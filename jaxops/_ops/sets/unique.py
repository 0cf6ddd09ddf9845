"""Distinct values and runs of equal values."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxops._core.arguments import (
    as_optional_size,
    check_choice,
    convert_array_and_axis,
    convert_fill_value,
    get_axis_length,
    get_index_dtype,
)
from jaxops._core.key_encoding import get_namespace, is_float, is_nan, to_key_columns, to_orderable
from jaxops._core.op import jit_op
from jaxops._core.padding import resize_with_padding, take_rows
from jaxops._core.promotion import match_weak_type
from jaxops._primitives.indexing import invert_gather
from jaxops._primitives.ordering.lexicographic import rank_rows
from jaxops._primitives.ordering.sort import sort_p
from jaxops._primitives.scans import count_prefixes
from jaxops._primitives.sets.distinct import distinct_p
from jaxops._primitives.sets.distinct_sort import OUTPUT_NAMES, describe_runs, mark_run_starts


class Unique(NamedTuple):
    """Distinct values, padded to a static size.

    - `values`: padded with the dtype's maximum, or NaN.
    - `indices`: the index of each value's first occurrence; padded with the number of elements.
    - `inverse`: each element's index in `values`, which is out of bounds if its value exceeded the size.
    - `counts`: padded with 0. The property `mask` is true where they are not.
    - `count`: the true number of values. The property `overflowed` is true if it exceeds the size.

    The maximum of a narrow dtype can be a valid index. To update the rows of a table, replace the padding by an index
    that is out of bounds:

    >>> table, u = jnp.zeros(256), jaxops.unique_padded(jnp.array([3, 1, 1], "uint8"))
    >>> rows = jnp.where(u.mask, u.values.astype(int), len(table))
    >>> jnp.flatnonzero(table.at[rows].set(1))
    Array([1, 3], dtype=int32)
    """

    values: jax.Array
    indices: jax.Array
    inverse: jax.Array
    counts: jax.Array
    count: jax.Array  # type: ignore[assignment]  # shadows tuple.count

    @property
    def mask(self) -> jax.Array:
        """Which entries are values and not padding."""
        return self.counts > 0

    @property
    def overflowed(self) -> jax.Array:
        """Whether values were dropped because their number exceeds the size."""
        return self.count > self.counts.shape[-1]


class UniqueAllResult(NamedTuple):
    values: jax.Array
    indices: jax.Array
    inverse_indices: jax.Array
    counts: jax.Array


class UniqueCountsResult(NamedTuple):
    values: jax.Array
    counts: jax.Array


class UniqueInverseResult(NamedTuple):
    values: jax.Array
    inverse_indices: jax.Array


def _get_max_distinct_count(x: Any, axis: int | None, equal_nan: bool) -> int:
    length = get_axis_length(x, axis)
    if length == 0 or not (equal_nan or x.dtype.kind in "biu"):
        return length
    bits_per_slice = (1 if x.dtype == bool else 8 * x.dtype.itemsize) * (x.size // length)
    return min(length, 1 << min(bits_per_slice, 32))


def deduplicate_sorted(rows: Any, output_names: Any, size: int, equal_nan: bool) -> dict[str, Any]:
    """The outputs of the `distinct` primitive for slices of any shape and dtype along the first axis."""
    if rows.ndim == 1 and rows.dtype.kind != "c":
        return distinct_p.compute_outputs(to_orderable(rows), output_names=output_names, size=size, equal_nan=equal_nan)
    outputs = distinct_p.compute_outputs(
        rank_rows(rows, equal_nan), output_names=(*output_names, "indices"), size=size, equal_nan=True
    )
    return outputs | {"values": take_rows(rows, outputs["indices"])}


def _deduplicate_by_first_occurrence(rows: Any, capacity: int, equal_nan: bool) -> dict[str, Any]:
    xp, outputs = get_namespace(rows), deduplicate_sorted(rows, OUTPUT_NAMES, capacity, equal_nan)
    size = None if xp is np else capacity
    first_indices = resize_with_padding("unique", outputs["indices"], outputs["count"], size, len(rows))
    (order,) = sort_p(first_indices, output_names=["indices"], descending=False)
    outputs |= {name: take_rows(outputs[name], order) for name in ("values", "indices", "counts")}
    ranks = invert_gather(xp.arange(len(order), dtype=np.int32), order)
    return outputs | {"inverse": take_rows(ranks, outputs["inverse"])}


def _deduplicate_consecutive(rows: Any, size: int | None) -> dict[str, Any]:
    differs = is_nan(rows[1:])
    for keys in to_key_columns(rows):
        differs |= keys[1:] != keys[:-1]
    is_run_start = mark_run_starts(differs.any(axis=tuple(range(1, rows.ndim))), len(rows))
    outputs = describe_runs(is_run_start, size)
    return outputs | {"values": take_rows(rows, outputs["indices"]), "inverse": count_prefixes(is_run_start) - 1}


@jit_op(numpy_call_limit=math.inf)
def _compute_unique(
    x: Any,
    fill: Any,
    *,
    op: str,
    output_names: tuple[str, ...],
    size: int | None,
    axis: int | None,
    equal_nan: bool,
    order: str,
) -> list[Any]:
    """Without `fill`, `values` is padded with its first entry. So is `indices`, unless `count` is requested."""
    xp, capacity = get_namespace(x), _get_max_distinct_count(x, axis, equal_nan)
    rows = x.ravel() if axis is None else xp.moveaxis(x, axis, 0)
    slice_shape = rows.shape[1:]
    if math.prod(slice_shape) == 1:  # scalars need no lexicographic ranking
        rows = rows.ravel()
    if order == "consecutive":
        outputs = _deduplicate_consecutive(rows, size)
    elif order == "first":
        outputs = _deduplicate_by_first_occurrence(rows, capacity, equal_nan)
    else:
        capacity = capacity if size is None else min(capacity, max(size, 1))
        outputs = deduplicate_sorted(rows, (*output_names, "count"), capacity, equal_nan)

    def finalize_output(name: str) -> Any:
        output = outputs[name]
        if name == "values":
            output = output.reshape(len(output), *slice_shape).astype(x.dtype, copy=False)
            output = resize_with_padding(op, output, outputs["count"], size, output[:1] if fill is None else fill)
            return xp.moveaxis(output, 0, axis or 0)
        if name == "inverse":
            output = output.reshape(x.shape if axis is None else len(rows))
        elif name != "count":
            padding = 0 if name == "counts" else len(rows) if "count" in output_names or not len(rows) else output[0]
            output = resize_with_padding(op, output, outputs["count"], size, padding)
        return xp.asarray(output).astype(get_index_dtype(), copy=False)

    return [finalize_output(name) for name in output_names]


def _run_unique(
    op: str,
    x: Any,
    axis: Any,
    size: Any,
    fill_value: Any,
    equal_nan: bool,
    order: str,
    name: str = "x",
    /,
    **is_requested: bool,
) -> Any:
    """Validate the arguments, and return the values alone or in a tuple with the requested outputs."""
    x, axis = convert_array_and_axis(op, name, x, axis)
    size, fill = as_optional_size(op, size), convert_fill_value(op, fill_value, x.dtype)
    if size and fill is None and get_axis_length(x, axis) == 0:
        raise ValueError(
            f"{op}: `size` is {size}, but the array of shape {x.shape} has no value to pad with. Pass a `fill_value`."
        )
    output_names = ("values", *(name for name, flag in is_requested.items() if flag))
    values, *outputs = _compute_unique(
        x, fill, op=op, output_names=output_names, size=size, axis=axis, equal_nan=bool(equal_nan), order=order
    )
    return (match_weak_type(values, x), *outputs) if outputs else match_weak_type(values, x)


def get_last_value(dtype: np.dtype) -> np.ndarray:
    """The value of `dtype` that sorts last."""
    is_inexact = is_float(dtype) or dtype.kind == "c"
    return np.array(np.nan if is_inexact else True if dtype == np.bool_ else jnp.iinfo(dtype).max, dtype)


def _run_unique_padded(op: str, x: Any, axis: Any, size: Any, fill_value: Any, equal_nan: bool, order: str) -> Unique:
    x, axis = convert_array_and_axis(op, "x", x, axis)
    if size is None:
        size = get_axis_length(x, axis) if order == "consecutive" else _get_max_distinct_count(x, axis, equal_nan)
    if fill_value is None:
        fill_value = get_last_value(x.dtype)
    size, fill = as_optional_size(op, size), convert_fill_value(op, fill_value, x.dtype)
    values, *outputs = _compute_unique(
        x, fill, op=op, output_names=OUTPUT_NAMES, size=size, axis=axis, equal_nan=bool(equal_nan), order=order
    )
    return Unique(match_weak_type(values, x), *outputs)


def unique(
    ar: ArrayLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    size: int | None = None,
    fill_value: ArrayLike | None = None,
    sorted: bool = True,
) -> Any:
    """The distinct values in sorted order, or the distinct slices along `axis`.

    On request it also returns the index of each first occurrence, the inverse (in the input's shape, or along `axis`),
    and the counts. All NaNs are equal, or with `equal_nan=False` all are distinct. `sorted` has no effect.
    Values are differentiable through their first occurrence.

    Under `jit` the result needs a static `size`, and is padded with `fill_value` or else the smallest value.
    `unique_padded` also returns the number of distinct values.

    >>> jaxops.unique(jnp.array([3, 1, 3, 2]), return_counts=True)
    (Array([1, 2, 3], dtype=int32), Array([1, 1, 2], dtype=int32))
    """
    is_requested = {"indices": return_index, "inverse": return_inverse, "counts": return_counts}
    return _run_unique("unique", ar, axis, size, fill_value, equal_nan, "sorted", "ar", **is_requested)


def unique_padded(
    x: ArrayLike,
    size: int | None = None,
    *,
    axis: int | None = None,
    equal_nan: bool = True,
    fill_value: ArrayLike | None = None,
    order: str = "sorted",
) -> Unique:
    """`unique` for `jit`: a `Unique` of static size, whose padding is marked as such and gets no gradient.

    `size` defaults to the maximum number of distinct values for the shape and dtype. `order="first"` orders the values
    by first occurrence. Fields that the program does not use are not computed.

    >>> result = jax.jit(jaxops.unique_padded)(jnp.array([3, 1, 1]))
    >>> result.counts, result.count
    (Array([2, 1, 0], dtype=int32), Array(2, dtype=int32))
    """
    check_choice("unique_padded", "order", order, ("sorted", "first"))
    return _run_unique_padded("unique_padded", x, axis, size, fill_value, equal_nan, order)


def unique_values(x: ArrayLike, /, *, size: int | None = None, fill_value: ArrayLike | None = None) -> jax.Array:
    """The array API's form of `unique`, in which all NaNs are distinct.

    >>> jaxops.unique_values(jnp.array([2, 1, 2]))
    Array([1, 2], dtype=int32)
    """
    return _run_unique("unique_values", x, None, size, fill_value, False, "sorted")


def unique_counts(
    x: ArrayLike, /, *, size: int | None = None, fill_value: ArrayLike | None = None
) -> UniqueCountsResult:
    """`unique_values` with `counts`.

    >>> jaxops.unique_counts(jnp.array([2, 1, 2])).counts
    Array([1, 2], dtype=int32)
    """
    return UniqueCountsResult(*_run_unique("unique_counts", x, None, size, fill_value, False, "sorted", counts=True))


def unique_inverse(
    x: ArrayLike, /, *, size: int | None = None, fill_value: ArrayLike | None = None
) -> UniqueInverseResult:
    """`unique_values` with `inverse_indices`.

    >>> jaxops.unique_inverse(jnp.array([2, 1, 2])).inverse_indices
    Array([1, 0, 1], dtype=int32)
    """
    return UniqueInverseResult(*_run_unique("unique_inverse", x, None, size, fill_value, False, "sorted", inverse=True))


def unique_all(x: ArrayLike, /, *, size: int | None = None, fill_value: ArrayLike | None = None) -> UniqueAllResult:
    """`unique_values` with first-occurrence `indices`, `inverse_indices` and `counts`.

    >>> jaxops.unique_all(jnp.array([2, 1, 2])).indices
    Array([1, 0], dtype=int32)
    """
    is_requested = {"indices": True, "inverse": True, "counts": True}
    return UniqueAllResult(*_run_unique("unique_all", x, None, size, fill_value, False, "sorted", **is_requested))


def unique_consecutive(
    x: ArrayLike,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    size: int | None = None,
    fill_value: ArrayLike | None = None,
) -> Any:
    """The first value of each run of equal values, or of equal slices along `axis`. As in PyTorch, NaNs are unequal.

    >>> jaxops.unique_consecutive(jnp.array([1, 1, 2, 1]), return_counts=True)
    (Array([1, 2, 1], dtype=int32), Array([2, 1, 1], dtype=int32))
    """
    is_requested = {"inverse": return_inverse, "counts": return_counts}
    return _run_unique("unique_consecutive", x, axis, size, fill_value, False, "consecutive", **is_requested)


def unique_consecutive_padded(
    x: ArrayLike, size: int | None = None, *, axis: int | None = None, fill_value: ArrayLike | None = None
) -> Unique:
    """`unique_consecutive` for `jit`, padded as `unique_padded` is.

    >>> jaxops.unique_consecutive_padded(jnp.array([1, 1, 2, 1])).indices
    Array([0, 2, 3, 4], dtype=int32)
    """
    return _run_unique_padded("unique_consecutive_padded", x, axis, size, fill_value, False, "consecutive")
