"""Explicit mesh axes. Ops are written without sharding types, and the types of their outputs are inferred here."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.sharding import PartitionSpec


def call_with_auto_axes(function: Callable[..., Any], arrays: Sequence[Any], axis: Any) -> Any:
    """`function(*arrays)`, where each output axis is sharded like the corresponding operand axis.

    `axis` names the axes that the function reduces, which an output of another rank does not have.
    """
    sharded = [t for t in map(jax.typeof, jax.tree.leaves(arrays)) if any(t.sharding.spec)]
    if not sharded:
        return function(*arrays)
    mesh = sharded[0].sharding.mesh
    reduced_axes = axis if isinstance(axis, tuple) else (axis,)

    def infer_sharding(result: Any) -> Any:
        specs = (_infer_output_spec(result.shape, operand, reduced_axes) for operand in sharded)
        return sharded[0].sharding.update(spec=next((spec for spec in specs if any(spec)), PartitionSpec()))

    with jax.sharding.use_abstract_mesh(mesh):
        unsharded = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type), arrays)
        shardings = jax.tree.map(infer_sharding, jax.eval_shape(function, *unsharded))
        return jax.sharding.auto_axes(function, axes=mesh.explicit_axes, out_sharding=shardings)(*arrays)


def _infer_output_spec(shape: tuple[int, ...], operand: Any, reduced_axes: tuple[Any, ...]) -> PartitionSpec:
    axes = list(zip(operand.shape, operand.sharding.spec))
    if len(shape) != len(axes):
        axes = [pair for i, pair in enumerate(axes) if i not in reduced_axes and reduced_axes != (None,)]
        axes = [(None, None)] * (len(shape) - len(axes)) + axes
    return PartitionSpec(
        *(name if length == operand_length else None for length, (operand_length, name) in zip(shape, axes))
    )


def apply_out_sharding(x: jax.Array, out_sharding: Any) -> jax.Array:
    """Apply the `out_sharding` argument of a JAX counterpart."""
    return x if out_sharding is None else jax.sharding.reshard(x, out_sharding)
