"""Segment reductions as one XLA scatter, which combines each segment's rows in sequence."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxops._core.key_encoding import is_float

COMBINERS: dict[str, Callable[..., Any]] = {
    "add": jnp.add,
    "multiply": jnp.multiply,
    "max": jnp.maximum,
    "min": jnp.minimum,
}
_REDUCERS: dict[str, Callable[..., Any]] = {"add": jnp.sum, "multiply": jnp.prod, "max": jnp.max, "min": jnp.min}


def get_identity(reduction: str, dtype: np.dtype) -> np.ndarray:
    """The result for an empty segment."""
    if reduction in ("add", "multiply"):
        return np.array(reduction == "multiply", dtype)
    if dtype.kind == "b":
        return np.array(reduction == "min")
    limits = (-np.inf, np.inf) if is_float(dtype) or dtype.kind == "c" else (jnp.iinfo(dtype).min, jnp.iinfo(dtype).max)
    return np.array(limits[reduction == "min"], dtype)


def is_in_range(ids: jax.Array, segment_count: int) -> jax.Array:
    if segment_count == 0:
        return jnp.zeros_like(ids, bool)
    return (ids >= 0) & (ids <= ids.dtype.type(min(segment_count - 1, np.iinfo(ids.dtype).max)))


def convert_ids(ids: jax.Array, segment_count: int) -> jax.Array:
    """`ids` as int32. JAX's indexing would wrap a 64-bit id into range, and overflow on the bounds of a narrow one."""
    if ids.dtype.itemsize < 8:
        return ids.astype(np.int32)
    return jnp.where(is_in_range(ids, segment_count), ids.astype(np.int32), -1)


def scatter_into(table: jax.Array, ids: jax.Array, data: jax.Array, reduction: str = "add") -> jax.Array:
    """Combine `data` (n,) or (n, width) with the rows of `table` at int32 `ids` (n,). Other ids are dropped."""
    return getattr(table.at[ids], reduction)(data, mode="drop", wrap_negative_indices=False)


def scatter_rows(ids: jax.Array, data: jax.Array, segment_count: int, reduction: str = "add") -> jax.Array:
    """Reduce the rows of `data` by `ids`."""
    identities = jnp.full((segment_count, *data.shape[1:]), get_identity(reduction, data.dtype))
    return scatter_into(identities, ids, data, reduction)


def scatter_counts(ids: jax.Array, segment_count: int) -> jax.Array:
    return scatter_rows(ids, jnp.ones_like(ids), segment_count)


# Replicas of a table have at most this many rows in total for each row of the data, which bounds their traffic.
_MAX_REPLICATED_FRACTION = 1 / 128
_MAX_REPLICA_COUNT = 256


def _get_replica_count(row_count: Any, segment_count: int) -> int:
    """A power of two."""
    if not isinstance(row_count, int):
        return 1
    max_count = min(int(_MAX_REPLICATED_FRACTION * row_count / max(segment_count, 1)), _MAX_REPLICA_COUNT)
    return 1 << max(max_count.bit_length() - 1, 0)


def scatter_into_replicas(ids: jax.Array, data: jax.Array, segment_count: int, reduction: str = "add") -> jax.Array:
    """`scatter_rows` for a GPU, which serialises atomic updates of one address. Adjacent rows update other replicas."""
    replica_count = _get_replica_count(ids.shape[0], segment_count)
    if replica_count == 1:
        return scatter_rows(ids, data, segment_count, reduction)
    offsets = (lax.iota(np.int32, len(ids)) & (replica_count - 1)) * segment_count
    ids = jnp.where(is_in_range(ids, segment_count), offsets + ids, -1)
    replicas = scatter_rows(ids, data, replica_count * segment_count, reduction)
    replicas = replicas.reshape(replica_count, segment_count, *data.shape[1:])
    return _REDUCERS[reduction](replicas, axis=0).astype(data.dtype)
