"""The ops whose `jax.numpy` counterparts document a convention that jaxops' own do not follow."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxops._core.arguments import as_array
from jaxops._ops.ordering import sorting
from jaxops._ops.ordering.quantiles import NANPERCENTILE, NANQUANTILE, Axes, compute_order_statistic
from jaxops._ops.segments.counting import run_bincount
from jaxops._ops.segments.histograms import run_histogram

_NANQUANTILE = NANQUANTILE._replace(drops_q_axis_if_empty=True)
_NANPERCENTILE = NANPERCENTILE._replace(drops_q_axis_if_empty=True)


def bincount(
    x: ArrayLike,
    weights: ArrayLike | None = None,
    minlength: int = 0,
    *,
    length: int | None = None,
    out_sharding: Any = None,
) -> jax.Array:
    """`jaxops.bincount`, except that negative values count in bin 0."""
    return run_bincount(x, weights, minlength, length, out_sharding, clip=True)


def histogram(
    a: ArrayLike,
    bins: ArrayLike | str = 10,
    range: Sequence[ArrayLike] | None = None,
    weights: ArrayLike | None = None,
    density: bool | None = None,
    out_sharding: Any = None,
) -> tuple[jax.Array, jax.Array]:
    """`jaxops.histogram`, except that the counts and the returned edges are rounded to the values' float dtype."""
    return run_histogram(a, bins, range, weights, density, out_sharding, jax_dtypes=True)


def nanquantile(
    a: ArrayLike, q: ArrayLike, axis: Axes = None, out: None = None, overwrite_input: bool = False,
    method: str = "linear", keepdims: bool = False, *, weights: ArrayLike | None = None, out_sharding: Any = None,
) -> jax.Array:  # fmt: skip
    """`jaxops.nanquantile`, except that a vector `q` adds no axis if the reduced axes are empty."""
    return compute_order_statistic(
        _NANQUANTILE, a, q, axis, out, overwrite_input, method, keepdims, weights, out_sharding
    )


def nanpercentile(
    a: ArrayLike, q: ArrayLike, axis: Axes = None, out: None = None, overwrite_input: bool = False,
    method: str = "linear", keepdims: bool = False, *, weights: ArrayLike | None = None, out_sharding: Any = None,
) -> jax.Array:  # fmt: skip
    """`jaxops.nanpercentile`, except that a vector `q` adds no axis if the reduced axes are empty."""
    return compute_order_statistic(
        _NANPERCENTILE, a, q, axis, out, overwrite_input, method, keepdims, weights, out_sharding
    )


def sort(
    a: ArrayLike, axis: int | None = -1, *, kind: None = None, order: None = None, stable: bool = True,
    descending: bool = False,
) -> jax.Array:  # fmt: skip
    """`jaxops.sort`, except that the tangents of ties in descending order are those of the reversed ascending sort."""
    array = as_array("sort", "a", a)
    sort_array = functools.partial(sorting.sort, axis=axis, kind=kind, order=order)
    if not descending or not isinstance(array, jax.core.Tracer):
        return sort_array(array, descending=descending)
    sort_descending = jax.custom_jvp(lambda x: sort_array(x, descending=True))
    sort_descending.defjvp(
        lambda primals, tangents: jax.jvp(lambda x: jnp.flip(sort_array(x), axis), primals, tangents)
    )
    return sort_descending(array)
