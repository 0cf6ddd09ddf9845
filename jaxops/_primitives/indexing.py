"""Gathers and index arrays along the last axis, shared by several families."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxops._core.implementation import LoweringContext
from jaxops._core.key_encoding import view_as_bits
from jaxops._core.primitive import Primitive


def gather_last_axis(x: jax.Array, indices: jax.Array) -> jax.Array:
    """Elements along the last axis, with arbitrary ones where an index is out of bounds."""
    if x.shape[-1] == 0:
        return jnp.zeros(indices.shape, x.dtype)
    return jnp.take_along_axis(x, indices, axis=-1, mode="clip", wrap_negative_indices=False)


def gather_bits(x: jax.Array, indices: jax.Array) -> jax.Array:
    """A gather with no derivative. XLA gathers floats from a sharded axis by adding, and loses -0.0 and denormals."""
    return gather_last_axis(view_as_bits(x), indices).view(x.dtype)


def make_indices(x: jax.Array) -> jax.Array:
    """Each element's index along the last axis."""
    return lax.broadcasted_iota(jnp.int32, x.shape, x.ndim - 1)


def invert_gather(x: Any, order: Any) -> Any:
    """The array `y` for which `y[order]` is `x`."""
    if isinstance(x, jax.Array):
        return jnp.zeros_like(x).at[order].set(x, unique_indices=True, mode="drop", wrap_negative_indices=False)
    result = np.empty_like(x)
    result[order] = x
    return result


def get_uneven_shards_reason(context: LoweringContext, x: Any, *operands: Any, **params: Any) -> str | None:
    """The predicate of an implementation that calls `split_into_shards` on its first operand."""
    shard_count = context.shard_count
    return None if x.shape[-1] % shard_count == 0 else f"the row length is not a multiple of {shard_count} shards"


def split_into_shards(x: jax.Array, shard_count: int) -> jax.Array:
    """Split the last axis in two, so that each of `shard_count` devices holds one row of the new axis."""
    return x.reshape(*x.shape[:-1], shard_count, x.shape[-1] // shard_count)


def define_gather_jvp(primitive: Primitive) -> None:
    """The JVP of a primitive whose `values` are the elements of its first operand at its `indices`."""

    def compute_jvp(output_names: Any, primals: Any, tangents: Any, **params: Any) -> Any:
        if tangents[0] is None or "values" not in output_names:
            return primitive.compute_outputs(*primals, output_names=output_names, **params), {}
        outputs = primitive.compute_outputs(*primals, output_names=(*output_names, "indices"), **params)
        return outputs, {"values": gather_last_axis(tangents[0], outputs["indices"])}

    primitive.define_jvp(compute_jvp)
