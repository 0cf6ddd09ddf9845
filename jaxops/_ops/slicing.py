"""`split` and `strided_slice`."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jaxops._core.arguments import as_array, as_static_int, as_static_size, canonicalize_axis, get_index_dtype
from jaxops._core.op import jit_op
from jaxops._core.sharding import get_explicit_sharding

_MAX_WINDOW_RATIO = 4


def split(x: ArrayLike, num_or_sections: int | Sequence[int], axis: int = 0) -> list[jax.Array]:
    """Split an array into sections along an axis.

    Args:
        x: an array with at least one axis.
        num_or_sections: a number of equal sections, which must divide the axis; or the size of each. Sizes may be
            0, and one may be -1 for the remainder. They are not the split indices that `numpy.split` takes.
        axis: the axis to split; negative counts from the end.

    Returns:
        The sections in order, each with the shape of `x` except along `axis`.

    Example:
        >>> import jax.numpy as jnp, jaxops
        >>> [section.tolist() for section in jaxops.split(jnp.arange(6), [1, -1, 2])]
        [[0], [1, 2, 3], [4, 5]]
    """
    array = as_array("split", "x", x)
    axis = canonicalize_axis("split", axis, array.ndim)
    length = array.shape[axis]
    if isinstance(num_or_sections, (list, tuple)) or np.ndim(num_or_sections):
        sections = [as_static_int("split", "num_or_sections", size) for size in _as_list(num_or_sections)]
        return _split_axis(array, sizes=_resolve_section_sizes(sections, axis, length), axis=axis)
    count = as_static_int("split", "num_or_sections", num_or_sections)
    if count < 1:
        raise ValueError(f"split: `num_or_sections` must be at least 1, got {count}. For sizes, pass a list.")
    if length % count:
        raise ValueError(
            f"split: {count} equal sections (`num_or_sections`) do not divide axis {axis}, which has length {length}. "
            "Pass a list of sizes, with -1 for the rest."
        )
    return _split_axis(array, sizes=(length // count,) * count, axis=axis)


def _resolve_section_sizes(sections: list[int], axis: int, length: int) -> tuple[int, ...]:
    if not sections or min(sections) < -1 or sections.count(-1) > 1:
        raise ValueError(
            f"split: `num_or_sections` must be one or more sizes, of which only one may be -1, got {sections}. "
            "Make the other sizes 0 or more."
        )
    total = sum(size for size in sections if size != -1)
    if total > length if -1 in sections else total != length:
        raise ValueError(
            f"split: sections {sections} in `num_or_sections` add up to {total}, but axis {axis} has length {length}. "
            "Sections are sizes, not cut points; use -1 for the rest."
        )
    return tuple(length - total if size == -1 else size for size in sections)


@jit_op(handles_sharding=True)
def _split_axis(x: jax.Array, *, sizes: tuple[int, ...], axis: int) -> list[jax.Array]:
    return list(lax.split(x, sizes, axis))


def strided_slice(
    x: ArrayLike,
    axes: Sequence[int],
    starts: Sequence[ArrayLike | None] | ArrayLike,
    ends: Sequence[int | None] | None,
    strides: Sequence[int],
    *,
    sizes: Sequence[int] | None = None,
) -> jax.Array:
    """Take Python's `start:end:stride` on each named axis, and all of the other axes.

    Args:
        x: the array to slice.
        axes: distinct axes; negative ones count from the end.
        starts: the first index on each axis. Negative counts from the end, and None is as in Python. Starts may be
            traced when `sizes` is given.
        ends: the index at which to stop on each axis, by the same rules; None when `sizes` is given.
        strides: a step other than 0 for each axis; negative reverses the order.
        sizes: the number of elements to take from each axis, instead of `ends`. As in `lax.dynamic_slice`, a window
            that would be out of bounds is shifted into bounds.

    Returns:
        An array of the rank and dtype of `x`. Its derivatives are exact, in both modes.

    Example:
        >>> import jax, jax.numpy as jnp, jaxops
        >>> x = jnp.arange(12).reshape(2, 6)
        >>> jaxops.strided_slice(x, [1], [-1], [0], [-2]).tolist()
        [[5, 3, 1], [11, 9, 7]]
        >>> jax.jit(lambda start: jaxops.strided_slice(x, [1], [start], None, [2], sizes=[2]))(1).tolist()
        [[1, 3], [7, 9]]
    """
    op = "strided_slice"
    array = as_array(op, "x", x)
    if (ends is None) == (sizes is None):
        raise ValueError(f"{op}: pass either `ends` or `sizes`, and None for the other; got {ends=} and {sizes=}.")
    arguments = {"axes": axes, "starts": starts, "strides": strides}
    arguments.update({"ends": ends} if ends is not None else {"sizes": sizes})  # type: ignore[dict-item]
    axes, starts, strides, extents = _to_per_axis_lists(arguments)
    axes = tuple(canonicalize_axis(op, axis, array.ndim) for axis in axes)
    if len(set(axes)) < len(axes):
        raise ValueError(
            f"{op}: `axes` names an axis twice, in {arguments['axes']}. Call it twice to slice an axis twice."
        )
    strides = tuple(as_static_int(op, "strides", stride) for stride in strides)
    if 0 in strides:
        raise ValueError(
            f"{op}: an entry of `strides` must not be 0, got {list(strides)}. Use 1 to take every element."
        )

    if sizes is None:
        if any(isinstance(start, jax.core.Tracer) for start in starts):
            raise TypeError(
                f"{op}: traced `starts` with {ends=} leave the shape unknown. Pass ends=None and static `sizes`."
            )
        bounds = tuple(
            (_as_static_bound("starts", start), _as_static_bound("ends", end), stride)
            for start, end, stride in zip(starts, extents, strides)
        )
        return _slice_statically(array, axes=axes, bounds=bounds)

    sizes = tuple(as_static_size(op, "sizes", size) for size in extents)
    for axis, size, stride in zip(axes, sizes, strides):
        if _compute_span(size, stride) > array.shape[axis]:
            raise ValueError(
                f"{op}: {size} elements at stride {stride} span {_compute_span(size, stride)}, but axis {axis} has "
                f"length {array.shape[axis]}. Pass smaller `sizes` or `strides`."
            )
    return _slice_dynamically(
        array, list(map(_canonicalize_start, starts, strides)), axes=axes, sizes=sizes, strides=strides
    )


def _as_list(values: Any) -> list[Any]:
    is_concrete = isinstance(values, (np.ndarray, jax.Array)) and not isinstance(values, jax.core.Tracer)
    return values.tolist() if is_concrete else list(values)


def _to_per_axis_lists(arguments: dict[str, Any]) -> list[list[Any]]:
    for name, values in arguments.items():
        if not isinstance(values, Sequence) and getattr(values, "ndim", None) != 1:
            raise TypeError(
                f"strided_slice: `{name}` must be a list with one entry for each axis, got {values!r}. "
                "Wrap a single value in a list."
            )
    lists = [_as_list(values) for values in arguments.values()]
    if len(set(map(len, lists))) > 1:
        lengths = ", ".join(f"{len(values)} in `{name}`" for name, values in zip(arguments, lists))
        raise ValueError(
            f"strided_slice: the lists must have equal lengths, got {lengths}. Pass one entry for each axis."
        )
    return lists


def _as_static_bound(name: str, bound: Any) -> int | None:
    return None if bound is None else as_static_int("strided_slice", name, bound)


def _canonicalize_start(start: Any, stride: int) -> Any:
    if start is None:
        return 0 if stride > 0 else -1
    if not isinstance(start, jax.Array):
        limits = np.iinfo(get_index_dtype())
        return min(max(as_static_int("strided_slice", "starts", start), limits.min), limits.max)
    if start.ndim or not jnp.issubdtype(start.dtype, jnp.integer):
        raise TypeError(
            f"strided_slice: each of `starts` must be one integer, got {start.dtype}{list(start.shape)}. "
            "Pass integer scalars."
        )
    return start


def _compute_span(size: int, stride: int) -> int:
    return size and (size - 1) * abs(stride) + 1


@jit_op(handles_sharding=True)
def _slice_statically(x: jax.Array, *, axes: tuple[int, ...], bounds: tuple[tuple[Any, Any, int], ...]) -> jax.Array:
    windows, reversed_axes = {}, []
    for axis, bound in sorted(zip(axes, bounds)):
        if jax.export.is_symbolic_dim(x.shape[axis]):
            x = x[(slice(None),) * axis + (slice(*bound),)]
            continue
        indices = range(x.shape[axis])[slice(*bound)]
        if indices.step < 0:
            indices = indices[::-1]
            reversed_axes.append(axis)
        windows[axis] = (indices[0], indices[-1] + 1, indices.step if len(indices) > 1 else 1) if indices else (0, 0, 1)
    # One strided axis at a time, in order: XLA runs the transpose of several at once up to 5 times slower.
    deferred_axes = [axis for axis, window in windows.items() if window[2] > 1][1:]
    for sliced_axes in filter(None, (windows.keys() - deferred_axes, *({axis} for axis in deferred_axes))):
        x = lax.slice(x, *zip(*(windows[i] if i in sliced_axes else (0, n, 1) for i, n in enumerate(x.shape))))
    return lax.rev(x, reversed_axes)


@jit_op(handles_sharding=True)
def _slice_dynamically(
    x: jax.Array, starts: list[jax.Array], *, axes: tuple[int, ...], sizes: tuple[int, ...], strides: tuple[int, ...]
) -> jax.Array:
    spans = tuple(map(_compute_span, sizes, strides))
    offsets = [
        _compute_window_offset(start, x.shape[axis], span, stride)
        for axis, start, span, stride in zip(axes, starts, spans, strides)
    ]
    # Under `vmap` each start has its own copy of the window, which must not be much larger than the result.
    if math.prod(spans) > _MAX_WINDOW_RATIO * math.prod(sizes):
        steps = (
            jnp.arange(size, dtype=get_index_dtype()) * (abs(stride) if size > 1 else 1)
            for size, stride in zip(sizes, strides)
        )
        indices = jnp.ix_(*(offset + step for offset, step in zip(offsets, steps)))
        x = _gather_axes(x, indices, axes=axes)
        return lax.rev(x, sorted(axis for axis, stride in zip(axes, strides) if stride < 0))
    start_indices, shape = [jnp.zeros((), get_index_dtype())] * x.ndim, list(x.shape)
    for axis, offset, span in zip(axes, offsets, spans):
        start_indices[axis], shape[axis] = offset, span
    x = lax.dynamic_slice(x, start_indices, shape, allow_negative_indices=False)
    return _slice_statically(x, axes=axes, bounds=tuple((None, None, stride) for stride in strides))


def _compute_window_offset(start: jax.Array, length: int, span: int, stride: int) -> jax.Array:
    """The minimum index of a window after it is shifted into bounds."""
    max_start = np.array(min(jnp.iinfo(start.dtype).max, jnp.iinfo(get_index_dtype()).max), start.dtype)
    start = jnp.minimum(start, max_start).astype(get_index_dtype())  # a large unsigned start must not wrap
    start = jnp.clip(jnp.where(start < 0, start + length, start), 0, length)
    return jnp.clip(start if stride > 0 else start - span + 1, 0, length - span)


def _gather_axes(x: jax.Array, indices: tuple[jax.Array, ...], axes: tuple[int, ...]) -> jax.Array:
    """Index each of `axes` with its array of an open mesh of indices."""
    leading = jnp.moveaxis(x, axes, range(len(axes)))
    gathered = leading.at[indices].get(
        mode="promise_in_bounds", wrap_negative_indices=False, out_sharding=get_explicit_sharding(leading)
    )
    return jnp.moveaxis(gathered, range(len(axes)), axes)
