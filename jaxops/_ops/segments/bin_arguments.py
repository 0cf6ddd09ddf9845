"""Validation of the `bins`, `range` and `weights` of the counting ops."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxops._core.arguments import (
    as_array,
    as_optional_array,
    as_static_size,
    check_length,
    check_real,
    check_vector,
    is_x64_enabled,
)
from jaxops._core.concrete import copy_to_host, evaluate_concrete, is_traced
from jaxops._core.key_encoding import is_float
from jaxops._ops.segments.bin_edges import is_ascending, make_float64_bins

_MAX_FLOAT32_EDGE = 1 << 23  # float32 has no fractional values of this magnitude or more


class BinArguments(NamedTuple):
    """The bins of one axis: either `edges`, or `bin_count` equal bins between `limits` or else the values' extremes."""

    edges: Any
    """A vector, `Bins` that were computed on the host, or None."""
    limits: Any
    bin_count: int | None


def validate_weights(op: str, weights: Any, x: Any) -> Any:
    check_length(op, x.size)
    weights = as_optional_array(op, "weights", weights)
    if weights is not None and weights.shape != x.shape:
        raise ValueError(
            f"{op}: `weights` has shape {weights.shape}, but the values have {x.shape}. Pass one weight per value."
        )
    return weights


def _get_float64_edges(a: Any, argument: Any) -> np.ndarray | None:
    """A concrete `bins` or `range` in float64, if float32 could move an integer of `a` to another bin."""
    if a.dtype.kind not in "iu" or a.dtype.itemsize != 4 or isinstance(argument, jax.Array) or is_traced(argument):
        return None
    edges = np.asarray(argument)
    if edges.dtype != np.float64 or not np.any(np.isfinite(edges) & (np.abs(edges) >= _MAX_FLOAT32_EDGE)):
        return None
    return edges


def _validate_range(op: str, a: Any, range: Any) -> Any:
    limits = as_array(op, "range", range)
    check_real(op, "range", limits)
    if limits.shape != (2,) or not (
        is_traced(limits) or -math.inf < (pair := copy_to_host(limits).tolist())[0] <= pair[1] < math.inf
    ):
        raise ValueError(f"{op}: `range` must be a finite pair (low, high) with low <= high, got {range!r}.")
    if limits.dtype == np.float64 and is_float(a.dtype) and a.dtype.itemsize < 8:
        # A Python float stands for its nearest value in the precision of `a`, whether or not x64 is on.
        limits = limits.astype(np.float32) if all(jax.typeof(x).weak_type for x in jax.tree.leaves(range)) else limits
    return limits


def _check_edges(op: str, edges: Any) -> None:
    check_vector(op, "bins", edges)
    check_real(op, "bins", edges)
    if not is_traced(edges) and not evaluate_concrete(is_ascending, edges):
        raise ValueError(f"{op}: the edges in `bins` must ascend and not be NaN, got {edges!r:.200}. Sort them.")


@functools.lru_cache
def _estimate_bin_count(estimator: str, size: int) -> int:
    values = jax.ShapeDtypeStruct((size,), np.float32)
    return jax.eval_shape(lambda x: jnp.histogram_bin_edges(x, estimator), values).size - 1


def _parse_bins(op: str, a: Any, bins: Any, weights: Any) -> tuple[Any, int | None]:
    """`bins` as either a vector of edges or a bin count. The other is None."""
    if isinstance(bins, str):
        if weights is not None:
            raise TypeError(f"{op}: `bins` {bins!r} does not support `weights`. Pass a bin count or the edges.")
        return None, _estimate_bin_count(bins, a.size)
    edges = as_array(op, "bins", bins)
    bin_count = None if edges.ndim else as_static_size(op, "bins", bins)
    if bin_count == 0 or not edges.size:
        raise ValueError(f"{op}: `bins` is {bins!r}, which defines no bins. Pass a positive count or bin edges.")
    return (edges, None) if bin_count is None else (None, bin_count)


def validate_bins(op: str, a: Any, bins: Any, range: Any, weights: Any) -> BinArguments:
    """The bins for the values `a`, of which only the dtype and the size are read."""
    edges, bin_count = _parse_bins(op, a, bins, weights)
    limits = None if range is None else _validate_range(op, a, range)
    if bin_count is None:
        float64_edges = _get_float64_edges(a, bins)
        _check_edges(op, edges if float64_edges is None else float64_edges)
    elif range is not None and (float64_edges := _get_float64_edges(a, range)) is not None:
        low, high = float64_edges + np.array([-0.5, 0.5]) * (float64_edges[0] == float64_edges[1])
        _check_edges(op, float64_edges := np.linspace(low, high, bin_count + 1))
    else:
        float64_edges = None
    if float64_edges is not None and not is_x64_enabled():
        return BinArguments(make_float64_bins(float64_edges, a.dtype), limits, None)
    return BinArguments(edges, limits, bin_count)
