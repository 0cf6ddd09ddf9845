"""The `strides`, `dilation` and `padding` arguments of the convolutions."""

from typing import Any

import jax
from jax import lax

from jaxops._core.arguments import as_static_int
from jaxops._primitives.convolution.geometry import AxisGeometry, Geometry

_PADDING_MODES = ("SAME", "SAME_LOWER", "VALID", "CAUSAL")

Padding = str | tuple[tuple[int, int], ...]


def _is_sequence(value: Any) -> bool:
    return isinstance(value, (list, tuple)) or getattr(value, "ndim", 0) > 0


def _broadcast_argument(op_name: str, name: str, value: Any, count: int) -> list[Any]:
    if not _is_sequence(value):
        return [value] * count
    if len(value) != count:
        raise ValueError(f"{op_name}: `{name}` must be one integer or have {count} entries, got {value!r}.")
    return list(value)


def _as_positive_ints(op_name: str, name: str, value: Any, rank: int) -> tuple[int, ...]:
    entries = tuple(as_static_int(op_name, name, entry) for entry in _broadcast_argument(op_name, name, value, rank))
    if min(entries) < 1:
        raise ValueError(f"{op_name}: `{name}` must be at least 1, got {value!r}.")
    return entries


def _normalize_padding(op_name: str, padding: Any, rank: int) -> Padding:
    if not isinstance(padding, str):
        entries = _broadcast_argument(op_name, "padding", padding, rank)
        pairs = (_broadcast_argument(op_name, "padding", entry, 2) for entry in entries)
        return tuple((as_static_int(op_name, "padding", a), as_static_int(op_name, "padding", b)) for a, b in pairs)
    if padding.upper() not in _PADDING_MODES:
        raise ValueError(f"{op_name}: `padding` must be one of {_PADDING_MODES} or counts of zeros, got {padding!r}.")
    return padding.upper()


def normalize_options(op_name: str, strides: Any, dilation: Any, padding: Any, rank: int) -> dict[str, Any]:
    """The validated arguments by name, each with `rank` entries unless it is a padding mode."""
    return {
        "strides": _as_positive_ints(op_name, "strides", strides, rank),
        "dilation": _as_positive_ints(op_name, "dilation", dilation, rank),
        "padding": _normalize_padding(op_name, padding, rank),
    }


def make_axis_geometry(
    length: int, tap_count: int, stride: int, dilation: int, padding: str | tuple[int, int]
) -> AxisGeometry:
    dilated_extent = (tap_count - 1) * dilation + 1
    if padding == "CAUSAL":
        padding = dilated_extent - 1, 0
    elif isinstance(padding, str):
        (padding,) = lax.padtype_to_pads([length], [dilated_extent], [stride], padding)
    output_length = jax.core.max_dim((length + sum(padding) - dilated_extent) // stride + 1, 0)
    return AxisGeometry(length, output_length, tap_count, stride, dilation, padding_before=padding[0])


def make_geometry(lengths: Any, tap_counts: Any, strides: Any, dilation: Any, padding: Padding) -> Geometry:
    """The geometry of a convolution over spatial axes with these `lengths`."""
    paddings = [padding] * len(lengths) if isinstance(padding, str) else padding
    return tuple(map(make_axis_geometry, lengths, tap_counts, strides, dilation, paddings))
