"""Checks and conversions of the dtype, shape, parameters and sharding of the samplers."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding

from jaxops._core.arguments import as_array, canonicalize_dtype, check_choice
from jaxops._core.concrete import evaluate_concrete, find_concrete_extremes, is_traced
from jaxops._core.op import jit_op
from jaxops._core.sharding import apply_out_sharding, call_with_auto_axes
from jaxops._ops.random.arguments import can_broadcast, canonicalize_shape, to_key_words


class Domain(NamedTuple):
    """The valid values of a parameter, which are an interval."""

    contains: Callable[[float], bool]
    description: str
    remedy: str = "Clip or mask such values"


NON_NEGATIVE = Domain(lambda x: 0 <= x < math.inf, "finite and at least 0")
POSITIVE = Domain(lambda x: 0 < x < math.inf, "finite and positive")
PROBABILITY = Domain(lambda x: 0 <= x <= 1, "in [0, 1]")


def check_method(op: str, method: Any) -> None:
    """JAX's approximate methods are slower than the exact ones here, so both names select those."""
    check_choice(op, "method", method, ("exact", "approximate"))


def convert_float_dtype(op: str, dtype: Any) -> np.dtype:
    dtype = canonicalize_dtype(float if dtype is None else dtype)
    if not jnp.issubdtype(dtype, jnp.floating):
        raise ValueError(f"{op}: `dtype` must be a real floating type, got {dtype}. Convert the result with astype.")
    return dtype


def convert_count_dtype(op: str, dtype: Any, default: type) -> np.dtype:
    dtype = canonicalize_dtype(default if dtype is None else dtype)
    if not jnp.issubdtype(dtype, jnp.integer) and not jnp.issubdtype(dtype, jnp.floating):
        raise ValueError(f"{op}: `dtype` must be an integer or real floating type, got {dtype}. Pass one of those.")
    return dtype


def get_working_dtype(*dtypes: np.dtype) -> np.dtype:
    """The float dtype in which a sampler computes: float64 if any of `dtypes` has 64 bits."""
    return np.dtype(np.float64 if any(dtype.itemsize == 8 for dtype in dtypes) else np.float32)


def convert_parameter(op: str, name: str, x: Any) -> Any:
    """A real array. Concrete integers beyond the default integer type become floats, as all parameters finally do."""
    if not isinstance(x, jax.Array) and not hasattr(x, "__jax_array__") and not is_traced(x):
        if jax.export.is_symbolic_dim(x):
            return jnp.asarray(x)
        x = np.asarray(float(x) if type(x) is int and abs(x) >= 1 << 63 else x)
        if x.dtype.kind in "iu" and x.size and max(-int(x.min()), int(x.max())) > np.iinfo(canonicalize_dtype(int)).max:
            x = x.astype(np.float64)
    array = as_array(op, name, x)
    if array.dtype.kind == "c":
        raise TypeError(f"{op}: `{name}` must be real, got {array.dtype}. Take the real part or the magnitude.")
    return array


def check_domain(op: str, name: str, x: Any, domain: Domain, dtype: np.dtype) -> None:
    """Raise if `x` is concrete and, once rounded to `dtype`, has a value outside `domain`."""
    for value in find_concrete_extremes(x):
        with np.errstate(over="ignore"):
            rounded = value if dtype.kind != "f" else float(dtype.type(value))
        if not domain.contains(rounded):
            rounding = f", which is {rounded} in {dtype}" if domain.contains(value) else ""
            raise ValueError(f"{op}: `{name}` must be {domain.description}, got {value}{rounding}. {domain.remedy}.")


def check_positive_rows(op: str, name: str, x: Any) -> None:
    """Raise if a concrete, non-negative `x` has only zeros along its last axis."""
    if 0 in find_concrete_extremes(x) and not evaluate_concrete(lambda x: (x > 0).any(-1).all(), x):
        raise ValueError(f"{op}: `{name}` has a row of zeros. Each row needs a positive value.")


def resolve_shape(op: str, shape: Any, **param_shapes: tuple[int, ...]) -> tuple[Any, ...]:
    """`shape`, to which each parameter must broadcast, or by default the parameters' common shape."""
    if shape is None:
        try:
            return jnp.broadcast_shapes(*param_shapes.values())
        except ValueError:
            shapes = " and ".join(f"`{name}` has shape {x}" for name, x in param_shapes.items())
            raise ValueError(f"{op}: {shapes}, which do not broadcast together. Reshape one of them.") from None
    shape = canonicalize_shape(op, shape)
    for name, param_shape in param_shapes.items():
        if not can_broadcast(param_shape, shape):
            raise ValueError(
                f"{op}: `{name}` of shape {param_shape} does not broadcast to `shape` {shape}. "
                "Pass a `shape` that ends in the parameter's, or reshape the parameter."
            )
    return shape


@jit_op(handles_sharding=True)
def call_sampler(
    key: jax.Array,
    *params: jax.Array,
    body: Callable[..., jax.Array],
    shape: tuple[int, ...],
    dtype: np.dtype,
    out_sharding: Any = None,
    options: tuple[Any, ...] = (),
) -> jax.Array:
    """`body(key words, *params, shape, dtype, *options)`, sharded by `out_sharding` or else like the parameters."""
    arrays = to_key_words(key), *params

    def compute_values(*arrays: jax.Array) -> jax.Array:
        return body(*arrays, shape, dtype, *options)

    if out_sharding is None:
        return call_with_auto_axes(compute_values, arrays, ())
    # With explicit axes, every intermediate array would be replicated.
    mesh = (
        out_sharding.mesh.abstract_mesh if isinstance(out_sharding, NamedSharding) else jax.sharding.get_abstract_mesh()
    )
    if not mesh.explicit_axes:
        return apply_out_sharding(compute_values(*arrays), out_sharding)
    with jax.sharding.use_abstract_mesh(mesh):
        return jax.sharding.auto_axes(compute_values, axes=mesh.explicit_axes, out_sharding=out_sharding)(*arrays)
