"""Index searches: insertion points in a sorted array, and the indices at which a condition is true."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxops._core.arguments import (
    as_array,
    as_optional_array,
    as_optional_size,
    canonicalize_axis,
    check_choice,
    check_length,
    check_unused,
    check_vector,
    convert_fill_value,
    get_axis_length,
    get_index_dtype,
)
from jaxops._core.comparison import as_comparison_operands
from jaxops._core.concrete import find_concrete_extremes
from jaxops._core.key_encoding import get_namespace, is_nonzero
from jaxops._core.op import jit_op
from jaxops._core.padding import resize_with_padding, take_rows
from jaxops._core.promotion import match_weak_type
from jaxops._primitives.search.compact import compact_mask
from jaxops._primitives.search.insertion import digitize_p, find_insertion_points, is_increasing

_MAX_EDGES_PER_VALUE = 16
_METHODS = ("scan", "scan_unrolled", "sort", "compare_all")
FillValue = ArrayLike | tuple[ArrayLike, ...] | None


@jit_op()
def _compute_searchsorted(a: jax.Array, v: jax.Array, sorter: jax.Array | None, *, right: bool) -> jax.Array:
    return find_insertion_points(a if sorter is None else a[sorter.astype(np.int32)], v, right=right)


def _validate_sorter(sorter: Any, row: Any) -> Any:
    if (indices := as_optional_array("searchsorted", "sorter", sorter)) is None:
        return None
    if indices.dtype.kind not in "iu" and indices.size:
        raise TypeError(f"searchsorted: `sorter` must contain integers, got {indices.dtype}. Pass argsort(a).")
    if indices.shape != row.shape:
        raise ValueError(f"searchsorted: `sorter` has shape {indices.shape}, but `a` has {row.shape}. Pass argsort(a).")
    if not indices.size:
        return None
    for index in find_concrete_extremes(indices):
        if not -len(row) <= index < len(row):
            raise ValueError(f"searchsorted: `sorter` holds {index}, but `a` has length {len(row)}. Pass argsort(a).")
    return indices


def searchsorted(
    a: ArrayLike, v: ArrayLike, side: str = "left", sorter: ArrayLike | None = None, *, method: str = "scan"
) -> jax.Array:
    """The insertion indices of `v` in the sorted vector `a`: before equal values, or after with `side="right"`.

    The int32 result has the shape of `v`. Two dtypes are compared exactly, and `method` has no effect.

    >>> jaxops.searchsorted(jnp.array([1, 2, 2, 5]), jnp.array([2, 9]), side="right")
    Array([3, 4], dtype=int32)
    """
    check_choice("searchsorted", "side", side, ("left", "right"))
    check_choice("searchsorted", "method", method, _METHODS)
    row, values = as_comparison_operands("searchsorted", ("a", "v"), a, v)
    check_vector("searchsorted", "a", row)
    check_length("searchsorted", row.size)
    return _compute_searchsorted(row, values, _validate_sorter(sorter, row), right=side == "right")


@jit_op()
def _compute_digitize(x: jax.Array, bins: jax.Array, *, right: bool) -> jax.Array:
    if len(bins) == 0:
        return jnp.zeros(x.shape, np.int32)
    if isinstance(x.size, int) and _MAX_EDGES_PER_VALUE * x.size < len(bins):
        return digitize_p(bins, x.ravel(), output_names=["bins"], right=not right)[0].reshape(x.shape)
    increases = is_increasing(bins)
    indices = find_insertion_points(jnp.where(increases, bins, bins[::-1]), x, right=not right)
    return jnp.where(increases, indices, len(bins) - indices)


def digitize(x: ArrayLike, bins: ArrayLike, right: bool = False, *, method: str | None = None) -> jax.Array:
    """The bin of each value, for increasing or decreasing edges. With `right`, a bin includes its upper edge.

    >>> jaxops.digitize(jnp.array([0.5, 1.0, 7.0]), jnp.array([1.0, 2.0]))
    Array([0, 1, 2], dtype=int32)
    """
    check_choice("digitize", "method", method, (None, *_METHODS))
    edges, values = as_comparison_operands("digitize", ("bins", "x"), bins, x)
    check_vector("digitize", "bins", edges)
    check_length("digitize", edges.size)
    return _compute_digitize(values, edges, right=bool(right))


def _as_output_size(op: str, size: Any) -> Any:
    return size if jax.export.is_symbolic_dim(size) else as_optional_size(op, size)


def _find_coordinates(op: str, a: Any, fills: tuple[Any, ...], size: int | None) -> tuple[Any, ...]:
    """Flat indices for a single value in `fills`, or coordinates for one value per axis."""
    flat_indices, count = compact_mask(is_nonzero(a).ravel(), size)
    if size is None:
        flat_indices = resize_with_padding(op, flat_indices, count, None, None)
    coordinates = []
    for length in a.shape[: -len(fills) : -1]:
        flat_indices, coordinate = divmod(flat_indices, max(length, 1))
        coordinates.append(coordinate)
    return tuple(
        resize_with_padding(op, index.astype(get_index_dtype(), copy=False), count, size, fill)
        for index, fill in zip([flat_indices, *reversed(coordinates)], fills)
    )


@jit_op(numpy_call_limit=math.inf)
def _compute_nonzero(a: Any, *fills: Any, op: str, size: int | None) -> tuple[Any, ...]:
    return _find_coordinates(op, a, fills, size)


@jit_op(numpy_call_limit=math.inf)
def _compute_argwhere(a: Any, *fills: Any, size: int | None) -> Any:
    return get_namespace(a).stack(_find_coordinates("argwhere", a, fills, size), axis=1)[:, : a.ndim]


def _convert_index_fills(op: str, axis_count: int, fill_value: FillValue) -> list[Any]:
    fills = fill_value if isinstance(fill_value, tuple) else (0 if fill_value is None else fill_value,) * axis_count
    if len(fills) != axis_count or any(np.ndim(fill) for fill in fills):
        raise ValueError(
            f"{op}: `fill_value` must be a scalar, or a tuple of {axis_count} scalars, got {fill_value!r}."
        )
    return [convert_fill_value(op, fill, get_index_dtype()) for fill in fills]


def _find_nonzero(op: str, a: Any, axis_count: int, size: Any, fill_value: FillValue) -> tuple[jax.Array, ...]:
    check_length(op, a.size)
    if axis_count == 0:
        raise ValueError(f"{op}: a 0-d array has no coordinates. Use flatnonzero, or add an axis with x[None].")
    return _compute_nonzero(a, *_convert_index_fills(op, axis_count, fill_value), op=op, size=_as_output_size(op, size))


def nonzero(a: ArrayLike, *, size: int | None = None, fill_value: FillValue = None) -> tuple[jax.Array, ...]:
    """The coordinates of the nonzero elements, one vector for each axis. Denormals and NaNs are nonzero.

    Under `jit` the result needs a static `size`, and is padded with `fill_value` or else 0.

    >>> jaxops.nonzero(jnp.array([[0, 5], [7, 0]]))
    (Array([0, 1], dtype=int32), Array([1, 0], dtype=int32))
    """
    array = as_array("nonzero", "a", a)
    return _find_nonzero("nonzero", array, array.ndim, size, fill_value)


def flatnonzero(a: ArrayLike, *, size: int | None = None, fill_value: FillValue = None) -> jax.Array:
    """`nonzero` of the flattened array.

    >>> jaxops.flatnonzero(jnp.array([[0, 5], [7, 0]]), size=3, fill_value=-1)
    Array([ 1,  2, -1], dtype=int32)
    """
    return _find_nonzero("flatnonzero", as_array("flatnonzero", "a", a), 1, size, fill_value)[0]


def argwhere(a: ArrayLike, *, size: int | None = None, fill_value: FillValue = None) -> jax.Array:
    """`nonzero` as one array of shape `(count, a.ndim)`, with a row of coordinates for each nonzero element.

    >>> jaxops.argwhere(jnp.array([[0, 5], [7, 0]]), size=3, fill_value=-1)
    Array([[ 0,  1],
           [ 1,  0],
           [-1, -1]], dtype=int32)
    """
    array = as_array("argwhere", "a", a)
    check_length("argwhere", array.size)
    fills = _convert_index_fills("argwhere", max(array.ndim, 1), fill_value)
    return _compute_argwhere(array, *fills, size=_as_output_size("argwhere", size))


def where(
    condition: ArrayLike, x: Any = None, y: Any = None, /, *, size: int | None = None, fill_value: FillValue = None
) -> Any:
    """`jaxops.nonzero(condition)` without `x` and `y`, and otherwise `jax.numpy.where`."""
    if x is not None or y is not None:
        return jnp.where(condition, x, y, size=size, fill_value=fill_value)  # type: ignore[call-overload]
    array = as_array("where", "condition", condition)
    return _find_nonzero("where", array, array.ndim, size, fill_value)


@jit_op(numpy_call_limit=math.inf)
def _compute_compress(condition: Any, a: Any, fill: Any, *, op: str, axis: int | None, size: int | None) -> Any:
    xp, mask = get_namespace(a), is_nonzero(condition).ravel()
    rows = a.ravel() if axis is None else xp.moveaxis(a, axis, 0)
    indices, count = compact_mask(mask[: rows.shape[0]], size)
    if size is None:
        indices = resize_with_padding(op, indices, count, None, None)
    return xp.moveaxis(resize_with_padding(op, take_rows(rows, indices), count, size, fill), 0, axis or 0)


def _select_slices(op: str, mask: Any, array: Any, axis: int | None, size: Any, fill_value: Any) -> jax.Array:
    check_length(op, mask.size)
    length = get_axis_length(array, axis)
    is_concrete = not isinstance(mask, jax.core.Tracer) and isinstance(length, int)
    if is_concrete and mask.size > length and is_nonzero(np.asarray(mask).ravel()[length:]).any():
        raise ValueError(
            f"{op}: `condition` has length {mask.size} and is true past the axis length {length}. "
            f"Pass its first {length} elements."
        )
    fill = convert_fill_value(op, fill_value, array.dtype)
    slices = _compute_compress(mask, array, fill, op=op, axis=axis, size=_as_output_size(op, size))
    return match_weak_type(slices, array) if size is None else slices


def compress(
    condition: ArrayLike,
    a: ArrayLike,
    axis: int | None = None,
    *,
    size: int | None = None,
    fill_value: ArrayLike = 0,
    out: None = None,
) -> jax.Array:
    """The slices along `axis`, or the elements, where `condition` is true. Under `jit` it needs a static `size`.

    >>> jaxops.compress(jnp.array([True, False, True]), jnp.array([4, 5, 6]))
    Array([4, 6], dtype=int32)
    """
    check_unused("compress", NotImplementedError, out=out)
    mask, array = as_array("compress", "condition", condition), as_array("compress", "a", a)
    check_vector("compress", "condition", mask)
    axis = None if axis is None else canonicalize_axis("compress", axis, array.ndim)
    return _select_slices("compress", mask, array, axis, size, fill_value)


def extract(condition: ArrayLike, arr: ArrayLike, *, size: int | None = None, fill_value: ArrayLike = 0) -> jax.Array:
    """`jaxops.compress` of the flattened `condition` and `arr`."""
    mask, array = as_array("extract", "condition", condition), as_array("extract", "arr", arr)
    return _select_slices("extract", mask, array, None, size, fill_value)
