"""The derivative rules of primitives that have one output and are linear in each of their two operands."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import ad

from jaxops._core.primitive import Primitive

TransposeRule = Callable[..., jax.Array]


def call_bilinear(primitive: Primitive, a: jax.Array, b: jax.Array, **params: Any) -> jax.Array:
    return primitive(a, b, output_names=["result"], **params)[0]


def define_bilinear_rules(
    primitive: Primitive, transpose_first: TransposeRule, transpose_second: TransposeRule
) -> None:
    """Each rule takes `(cotangent, other operand, shape, **params)` and returns a cotangent of that `shape`."""

    def compute_jvp(output_names: Any, primals: Any, tangents: Any, **params: Any) -> Any:
        (a, b), (a_tangent, b_tangent) = primals, tangents
        pairs = [(p, q) for p, q in ((a_tangent, b), (a, b_tangent)) if p is not None and q is not None]
        terms = [call_bilinear(primitive, *pair, **params) for pair in pairs]
        return {"result": call_bilinear(primitive, a, b, **params)}, {"result": functools.reduce(jnp.add, terms)}

    def compute_transpose(cotangent: jax.Array, a: Any, b: Any, **params: Any) -> list[jax.Array | None]:
        if ad.is_undefined_primal(a):
            return [_apply_transpose(transpose_first, cotangent, b, a.aval, params), None]
        return [None, _apply_transpose(transpose_second, cotangent, a, b.aval, params)]

    primitive.define_jvp(compute_jvp)
    primitive.define_transpose(compute_transpose)


def _apply_transpose(rule: TransposeRule, cotangent: jax.Array, other: jax.Array, aval: Any, params: Any) -> jax.Array:
    """The rules merge batch axes, which explicit sharding types forbid, so they run with auto mesh axes."""
    function = functools.partial(rule, shape=aval.shape, **params)
    shardings = [x.sharding for x in (jax.typeof(cotangent), jax.typeof(other), aval) if any(x.sharding.spec)]
    if not shardings:
        return function(cotangent, other)
    mesh, sharding = shardings[0].mesh, shardings[0].update(spec=aval.sharding.spec)
    with jax.sharding.use_abstract_mesh(mesh):
        return jax.sharding.auto_axes(function, axes=mesh.explicit_axes, out_sharding=sharding)(cotangent, other)


def find_broadcast_axes(x: jax.Array, batch_shape: tuple[int, ...]) -> list[int]:
    """The batch axes of `x` along which an operand with `batch_shape` was broadcast."""
    return [axis for axis, length in enumerate(batch_shape) if length == 1 and x.shape[axis] != 1]


def merge_axes(x: jax.Array, axes: list[int], destination: int) -> jax.Array:
    """Remove `axes`, and insert their product as one axis at the negative index `destination` of the result."""
    stop = x.ndim + destination + 1
    return jax.lax.collapse(jnp.moveaxis(x, axes, range(stop - len(axes), stop)), stop - len(axes), stop)
