"""Lowering an implementation, which is a traceable function, in place of a primitive."""

import contextvars
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.core import ShapedArray
from jax.interpreters import mlir
from jax.sharding import AxisType

from jaxops._core.promotion import use_standard_promotion

# Implementations bind JAX's own primitives, and expect JAX's own rules for them after `install()` too.
is_lowering_implementation = contextvars.ContextVar("is_lowering_implementation", default=False)


def lower_implementation(function: Callable[..., Sequence[jax.Array]], ctx: Any, *values: Any) -> Any:
    # Implementations have no sharding types, so the partitioner shards their intermediates.
    mesh = jax.sharding.get_abstract_mesh()
    if mesh.explicit_axes:
        mesh = mesh.update_axis_types(dict.fromkeys(mesh.explicit_axes, AxisType.Auto))
    token = is_lowering_implementation.set(True)
    try:
        with jax.sharding.use_abstract_mesh(mesh), use_standard_promotion():
            unsharded_avals = [ShapedArray(x.shape, x.dtype) for x in ctx.avals_in]
            return mlir.lower_fun(function)(ctx.replace(avals_in=unsharded_avals), *values)
    finally:
        is_lowering_implementation.reset(token)


def count_auto_devices(axis_context: Any) -> int:
    """The number of devices over which XLA may partition an operand."""
    if isinstance(axis_context, mlir.SPMDAxisContext):
        return math.prod(size for name, size in axis_context.mesh.shape.items() if name not in axis_context.manual_axes)
    return axis_context.num_devices
