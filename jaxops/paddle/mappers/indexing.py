"""Gathers and scatters. Where Paddle raises for an index out of range, a read gives NaN and a write is dropped."""

import jax
import jax.numpy as jnp

import jaxops
from jaxops.paddle.attributes import DType
from jaxops.paddle.dtypes import FLOAT32, is_inexact
from jaxops.paddle.function_mapper import register_mapper
from jaxops.paddle.values import Tensor, cast_to, upcast_half


@register_mapper("gather", "X Index", axis="Axis")
def gather(x: Tensor, index: Tensor, *, axis: int = 0) -> Tensor:
    return jnp.take(x, _squeeze_last_axis(index) if index.ndim == 2 else index, axis, mode="fill")


@register_mapper("gather_nd", "X Index")
def gather_nd(x: Tensor, index: Tensor) -> Tensor:
    if index.shape[-1] == 0:
        return jnp.broadcast_to(x, index.shape[:-1] + x.shape)
    return x.at[tuple(jnp.moveaxis(index, -1, 0))].get(mode="fill")


@register_mapper("take_along_axis", "Input Index", "Result")
def take_along_axis(x: Tensor, index: Tensor, *, Axis: int) -> Tensor:
    # The result has the index's shape: along the other axes Paddle slices `x` instead of broadcasting.
    slices = [slice(size) for size in index.shape]
    slices[Axis] = slice(None)
    return jnp.take_along_axis(x[tuple(slices)], index, Axis, mode="fill")


@register_mapper("scatter", "X Ids Updates")
def scatter(x: Tensor, ids: Tensor, updates: Tensor, *, overwrite: bool = True) -> Tensor:
    rows = ids.reshape(-1)
    updates = updates[None] if ids.ndim == 0 and updates.ndim < x.ndim else updates[: rows.size]
    if updates.shape != (rows.size, *x.shape[1:]):
        raise ValueError(
            f"`Updates` of shape {updates.shape} do not fit {rows.size} rows of `X` of shape {x.shape}; "
            f"pass shape {(rows.size, *x.shape[1:])}"
        )
    if not overwrite:
        return x.at[rows].set(0, mode="drop") + _sum_updates(updates, rows, x.shape[0]).astype(x.dtype)
    # Paddle keeps the last update of a row. XLA's order is unspecified, so earlier updates get an out-of-range index.
    update_indices = jnp.arange(rows.size)
    last_update_indices = jnp.zeros(x.shape[0], update_indices.dtype).at[rows].max(update_indices, mode="drop")
    return x.at[jnp.where(last_update_indices[rows] == update_indices, rows, x.shape[0])].set(updates, mode="drop")


def _sum_updates(updates: Tensor, rows: Tensor, row_count: int) -> Tensor:
    """Prefers `segment_sum`, because the error of XLA's scatter-add grows with the number of updates to a row."""
    if any(map(jax.export.is_symbolic_dim, (row_count, *updates.shape))):  # `segment_sum` needs concrete sizes
        upcast = upcast_half(updates)
        return jnp.zeros((row_count, *upcast.shape[1:]), upcast.dtype).at[rows].add(upcast, mode="drop")
    return jaxops.segment_sum(updates, jnp.where(rows < 0, rows + row_count, rows), row_count)


@register_mapper("lookup_table_v2", "W Ids")
def lookup_table_v2(table: Tensor, ids: Tensor, *, padding_idx: int = -1) -> Tensor:
    rows = table.at[ids].get(mode="fill", wrap_negative_indices=False)
    return rows if padding_idx == -1 else jnp.where((ids == padding_idx)[..., None], 0, rows)


@register_mapper("lookup_table", "W Ids")
def lookup_table(table: Tensor, ids: Tensor, *, padding_idx: int = -1) -> Tensor:
    return lookup_table_v2(table, _squeeze_last_axis(ids), padding_idx=padding_idx)


@register_mapper("one_hot_v2", depth="depth_tensor")
def one_hot_v2(x: Tensor, *, depth: int, dtype: DType = FLOAT32, allow_out_of_range: bool = False) -> Tensor:
    if depth < 1:
        raise ValueError(f"`depth` must be positive, but is {depth}")
    rows = cast_to(jax.nn.one_hot(x, depth, dtype=bool), dtype)
    if allow_out_of_range or not is_inexact(dtype):
        return rows
    return jnp.where(((x >= 0) & (x < depth))[..., None], rows, jnp.nan)


@register_mapper("one_hot", depth="depth_tensor")
def one_hot(x: Tensor, *, depth: int, dtype: DType = FLOAT32, allow_out_of_range: bool = False) -> Tensor:
    return one_hot_v2(_squeeze_last_axis(x), depth=depth, dtype=dtype, allow_out_of_range=allow_out_of_range)


def _squeeze_last_axis(index: Tensor) -> Tensor:
    if index.shape[-1:] != (1,):
        raise ValueError(f"the last axis of the indices must have length 1, but their shape is {index.shape}")
    return index[..., 0]
