"""Histograms in one or more dimensions."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxops._core.arguments import (
    MAX_AXIS_LENGTH,
    as_array,
    check_real,
    check_vector,
    get_accumulator_dtype,
    to_inexact_dtype,
)
from jaxops._core.concrete import copy_to_host, is_traced
from jaxops._core.key_encoding import is_float, to_orderable
from jaxops._core.op import jit_op
from jaxops._core.sharding import apply_out_sharding
from jaxops._ops.segments.bin_arguments import validate_bins, validate_weights
from jaxops._ops.segments.bin_edges import (
    Bins,
    assign_bins,
    is_ascending,
    make_automatic_bins,
    make_explicit_bins,
    make_range_bins,
    round_directed,
)
from jaxops._ops.segments.counting import accumulate_bins
from jaxops._ops.statistics_common import get_value_dtype


def _sum_integer_weights(ids: jax.Array, weights: jax.Array, length: int, dtype: np.dtype) -> jax.Array:
    """Sums of integer weights, which neither wrap nor round before their conversion to the float `dtype`."""
    weights = to_orderable(weights)
    integer_dtype = np.dtype(f"i{max(weights.dtype.itemsize, 4)}")
    modulus = 2.0 ** (8 * integer_dtype.itemsize)
    wrapped_sums = accumulate_bins(ids, weights.astype(integer_dtype), length).astype(dtype)
    if isinstance(weights.size, int) and weights.size << (8 * weights.dtype.itemsize) < modulus / 2:
        return wrapped_sums
    # A float sum is accurate enough to count how often the integer sum wrapped.
    return wrapped_sums + modulus * jnp.round(
        (accumulate_bins(ids, weights.astype(dtype), length) - wrapped_sums) / modulus
    )


def _sum_weights(
    ids: jax.Array, weights: jax.Array | None, length: int, count_dtype: np.dtype, compute_dtype: np.dtype
) -> jax.Array:
    """Integer counts, or sums of `weights` in a float dtype of at least 32 bits."""
    if weights is None:
        return accumulate_bins(ids, None, length)
    if jnp.issubdtype(weights.dtype, jnp.inexact):
        return accumulate_bins(ids, weights.astype(get_accumulator_dtype(count_dtype)), length)
    return _sum_integer_weights(ids, weights, length, compute_dtype)


def _make_bins(
    values: jax.Array, edges: Any, limits: jax.Array | None, bin_count: int | None, edge_dtype: np.dtype
) -> tuple[Bins, Any]:
    """The bins that the fields of a `BinArguments` describe, and whether they are valid."""
    compute_dtype = get_accumulator_dtype(edge_dtype)
    if isinstance(edges, Bins):
        return edges, True
    if bin_count is None:
        return make_explicit_bins(edges, compute_dtype), is_ascending(edges)
    if limits is None:
        bins = make_automatic_bins(values, bin_count, compute_dtype)
    else:
        bins = make_range_bins(values.dtype, limits, bin_count, compute_dtype)
    return bins, jnp.isfinite(bins.edges[0]) & jnp.isfinite(bins.edges[-1]) & (limits is None or is_ascending(limits))


def _round_edges(edges: jax.Array, is_valid: Any, bin_count: int | None, dtype: np.dtype) -> jax.Array:
    """The edges to return, in the float `dtype`."""
    if bin_count is not None and dtype.itemsize == 2:
        # Rounded in these directions, the edges divide half-precision values as the exact ones do.
        edges = round_directed(edges, dtype, jnp.ones(len(edges), np.int8).at[-1].set(-1))
        edges = edges.at[-1].set(jnp.where(edges[-2] > edges[-1], *edges[-2:]))
    return jnp.where(is_valid, edges.astype(dtype), np.nan)


def _normalize_counts(counts: jax.Array, widths: Sequence[Any], compute_dtype: np.dtype) -> jax.Array:
    """The density, given the bin widths of each axis."""
    counts = counts.astype(jnp.promote_types(counts.dtype, compute_dtype))
    density = counts / counts.sum()
    for axis, axis_widths in enumerate(widths):
        density /= jnp.reshape(axis_widths, (-1, *[1] * (counts.ndim - 1 - axis)))
    return density


@jit_op()
def _compute_histogram(
    a: jax.Array,
    edges: jax.Array | Bins | None,
    limits: jax.Array | None,
    weights: jax.Array | None,
    *,
    bin_count: int | None,
    density: bool,
    jax_dtypes: bool,
) -> tuple[jax.Array, jax.Array]:
    count_dtype = to_inexact_dtype(a.dtype if weights is None else jnp.result_type(a, weights))
    edge_dtype, values = get_value_dtype(a, weights), to_orderable(a).ravel()
    compute_dtype = get_accumulator_dtype(edge_dtype)
    bins, is_valid = _make_bins(values, edges, limits, bin_count, edge_dtype)
    if isinstance(edges, jax.Array) and is_float(edges.dtype) and not jax_dtypes:
        edge_dtype = jnp.promote_types(edge_dtype, bins.edges.dtype)

    counts = _sum_weights(assign_bins(values, bins), weights, len(bins.edges), count_dtype, compute_dtype)[1:]
    if density:
        counts = _normalize_counts(counts, [bins.widths], compute_dtype)
    if weights is not None or density or jax_dtypes:
        counts = jnp.where(is_valid, counts.astype(count_dtype), np.nan)
    else:
        counts = jnp.where(is_valid, counts, 0)
    return counts, _round_edges(bins.edges, is_valid, bin_count, edge_dtype)


def _is_rounded(integers: Any, dtype: np.dtype) -> bool:
    """Whether converting concrete, ascending `integers` to the float `dtype` changes any of them."""
    integers = copy_to_host(integers)
    if max(-int(integers[0]), int(integers[-1])) <= 2 ** jnp.finfo(dtype).nmant:
        return False
    with np.errstate(over="ignore"):
        return integers.astype(dtype).astype(np.float64).tolist() != integers.tolist()


def run_histogram(
    a: Any, bins: Any, range: Any, weights: Any, density: Any, out_sharding: Any, *, jax_dtypes: bool
) -> tuple[jax.Array, jax.Array]:
    """`histogram`, with counts and edges in the float dtype that JAX gives them if `jax_dtypes`."""
    a = as_array("histogram", "a", a)
    check_real("histogram", "a", a)
    edges, limits, bin_count = validate_bins("histogram", a, bins, range, weights)
    weights = validate_weights("histogram", weights, a)
    options = {"bin_count": bin_count, "density": bool(density), "jax_dtypes": jax_dtypes}
    counts, result_edges = _compute_histogram(a, edges, limits, weights, **options)
    has_integer_edges = isinstance(edges, (jax.Array, np.ndarray)) and edges.dtype.kind in "iu" and not is_traced(edges)
    if has_integer_edges and not jax_dtypes and _is_rounded(edges, result_edges.dtype):
        result_edges = jnp.asarray(edges)
    return apply_out_sharding(counts, out_sharding), result_edges


def histogram(
    a: ArrayLike,
    bins: ArrayLike | str = 10,
    range: Sequence[ArrayLike] | None = None,
    weights: ArrayLike | None = None,
    density: bool | None = None,
    out_sharding: Any = None,
) -> tuple[jax.Array, jax.Array]:
    """Counts of all values in equal bins over `range`, or between given edges, and those edges.

    A bin includes its lower edge, and the last its upper one too. Counts are integers unless they are weighted or a
    density. Values are compared exactly with the given edges or `range`, whatever the dtypes. The edges are returned as
    floats, except for concrete integer edges that this would round. Edges that descend or are NaN, and a reversed or
    infinite `range`, raise `ValueError` if they are concrete, and give NaN edges if they are traced.

    >>> jaxops.histogram(jnp.array([0.0, 1.0, 3.0, 4.0, 4.0]), bins=2)
    (Array([2, 3], dtype=int32), Array([0., 2., 4.], dtype=float32))
    """
    return run_histogram(a, bins, range, weights, density, out_sharding, jax_dtypes=False)


@jit_op()
def _compute_histogramdd(
    sample: jax.Array | tuple[jax.Array, ...],
    edges: tuple[Any, ...],
    limits: tuple[Any, ...],
    weights: jax.Array | None,
    *,
    op: str,
    bin_counts: tuple[int | None, ...],
    density: bool,
) -> tuple[jax.Array, list[jax.Array]]:
    """`sample` is a matrix of shape (N, D), or its D columns, whose dtypes may differ."""
    columns = sample if isinstance(sample, tuple) else jnp.unstack(sample, axis=1)
    count_dtype = to_inexact_dtype(jnp.result_type(*columns, *([] if weights is None else [weights])))
    edge_dtype = get_value_dtype(columns[0].astype(jnp.result_type(*columns)), weights)
    compute_dtype = get_accumulator_dtype(edge_dtype)

    shape, widths, result_edges = [], [], []
    ids, is_inside, are_all_valid = jnp.int32(0), jnp.bool(True), jnp.bool(True)
    for column, axis_edges, axis_limits, bin_count in zip(map(to_orderable, columns), edges, limits, bin_counts):
        bins, is_valid = _make_bins(column, axis_edges, axis_limits, bin_count, edge_dtype)
        shape.append(length := len(bins.edges) - 1)
        widths.append(bins.widths)
        result_edges.append(_round_edges(bins.edges, is_valid, bin_count, edge_dtype))
        axis_ids = assign_bins(column, bins) - 1
        ids, is_inside = ids * length + axis_ids, is_inside & (axis_ids >= 0) & (axis_ids < length)
        are_all_valid &= is_valid
    if math.prod(shape) > MAX_AXIS_LENGTH:
        raise ValueError(f"{op}: `bins` defines {tuple(shape)} bins, more than {MAX_AXIS_LENGTH}. Use fewer.")

    counts = _sum_weights(jnp.where(is_inside, ids, -1), weights, math.prod(shape), count_dtype, compute_dtype)
    counts = _normalize_counts(counts.reshape(shape), widths, compute_dtype) if density else counts.reshape(shape)
    if weights is None and not density:
        return jnp.where(are_all_valid, counts, 0), result_edges
    return jnp.where(are_all_valid, counts.astype(count_dtype), np.nan), result_edges


def _has_entries(argument: Any) -> bool:
    return isinstance(argument, (list, tuple, range)) or np.ndim(argument) > 0


def _run_histogramdd(
    op: str, sample: Any, columns: Sequence[Any], bins: Any, range: Any, weights: Any, density: Any
) -> tuple[jax.Array, list[jax.Array]]:
    """`columns` have the dtype and the shape of each coordinate in `sample`."""
    bins = bins if _has_entries(bins) else [bins] * len(columns)
    ranges = [None] * len(columns) if range is None else range
    for name, argument in (("bins", bins), ("range", ranges)):
        if not _has_entries(argument) or len(argument) != len(columns):
            raise ValueError(
                f"{op}: `{name}` must have one entry for each of the {len(columns)} dimensions, got {argument!r:.80}."
            )
    edges, limits, bin_counts = zip(*(validate_bins(op, *axis, None) for axis in zip(columns, bins, ranges)))
    weights = validate_weights(op, weights, columns[0])
    return _compute_histogramdd(sample, edges, limits, weights, op=op, bin_counts=bin_counts, density=bool(density))


def histogramdd(
    sample: ArrayLike, bins: Any = 10, range: Any = None, weights: ArrayLike | None = None, density: bool | None = None
) -> tuple[jax.Array, list[jax.Array]]:
    """`jaxops.histogram` of the points in `sample`, of shape `(N, D)`, and the edges of each of the D dimensions.

    `bins` is one count, or a count or edges for each dimension. `range` has a pair or None for each.
    """
    points = as_array("histogramdd", "sample", sample)
    check_real("histogramdd", "sample", points)
    if points.ndim != 2 or points.shape[1] == 0:
        raise ValueError(
            f"histogramdd: `sample` must have shape (N, D) with D > 0, got {points.shape}. Pass one row for each point."
        )
    columns = [jax.ShapeDtypeStruct(points.shape[:1], points.dtype)] * points.shape[1]
    return _run_histogramdd("histogramdd", points, columns, bins, range, weights, density)


def histogram2d(
    x: ArrayLike,
    y: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    weights: ArrayLike | None = None,
    density: bool | None = None,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """`histogramdd` of the points `(x, y)`, as `(counts, x_edges, y_edges)`. More than two `bins` are shared edges."""
    op = "histogram2d"
    columns = as_array(op, "x", x), as_array(op, "y", y)
    for name, column in zip("xy", columns):
        check_vector(op, name, column)
        check_real(op, name, column)
    if columns[0].shape != columns[1].shape:
        raise ValueError(f"{op}: `x` has shape {columns[0].shape}, but `y` has {columns[1].shape}. Pass equal lengths.")
    bins = [bins, bins] if _has_entries(bins) and len(bins) > 2 else bins
    counts, (x_edges, y_edges) = _run_histogramdd(op, columns, columns, bins, range, weights, density)
    return counts, x_edges, y_edges
