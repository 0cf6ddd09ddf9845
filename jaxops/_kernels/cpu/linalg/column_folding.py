"""Systems whose matrices broadcast over some batch axes: those axes become columns, so no matrix is copied."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp

from jaxops._core.implementation import LoweringContext


class ColumnFolding:
    """The batch (`context`) and `column_count` of the right-hand sides, once the broadcast axes of `a` are columns."""

    def __init__(self, context: LoweringContext, a: Any, b: Any) -> None:
        self._shape = (*context.batch_shape, *b.shape[-2:])
        # A single matrix stays in the tile, and its right-hand sides fill the vector lanes.
        batch_shape = context.batch_shape if math.prod(a.shape[:-2]) == 1 else a.shape[:-2]
        self._axes = [axis for axis, length in enumerate(batch_shape) if length != context.batch_shape[axis]]
        self.context = dataclasses.replace(context, batch_shape=batch_shape)
        self.column_count = b.shape[-1] * context.batch_size // self.context.batch_size

    def fold_batch(self, b: jax.Array) -> jax.Array:
        if not self._axes:
            return b
        b = jnp.moveaxis(jnp.broadcast_to(b, self._shape), self._axes, range(-len(self._axes), 0))
        return b.reshape(*self.context.batch_shape, self._shape[-2], self.column_count)

    def unfold_batch(self, x: jax.Array) -> jax.Array:
        axis_order = sorted(range(len(self._shape)), key=self._axes.__contains__)
        return jnp.moveaxis(
            x.reshape([self._shape[axis] for axis in axis_order]), range(-len(self._axes), 0), self._axes
        )
