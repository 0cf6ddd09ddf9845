"""The values of a program's variables during tracing.

A NumPy array is a constant: it keeps 64-bit dtypes and stays concrete under `jit`, so it can be used as a shape.
A JAX array is data. `ChannelsLast` is data that is stored in a different axis order from Paddle's.
"""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxops.paddle.dtypes import is_inexact

Tensor = Any  # a NumPy or JAX array; foldable mappers accept both

MAX_CONSTANT_SIZE = 4096  # elements; XLA broadcasts larger constants, which keeps the compiled program small


@dataclass(frozen=True)
class ChannelsLast:
    """Paddle's (batch, *channels, *spatial) tensor, stored as (batch, *spatial, *channels)."""

    stored: jax.Array
    spatial_rank: int

    @property
    def ndim(self) -> int:
        return self.stored.ndim

    @property
    def stored_axes(self) -> list[int]:
        """The axis of `stored` for each of Paddle's axes."""
        return [0, *range(1 + self.spatial_rank, self.ndim), *range(1, 1 + self.spatial_rank)]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.stored.shape[axis] for axis in self.stored_axes)


def to_paddle_order(value: Any) -> Any:
    if isinstance(value, list):
        return [to_paddle_order(item) for item in value]
    return value.stored.transpose(value.stored_axes) if isinstance(value, ChannelsLast) else value


def to_stored_order(value: Any, rank: int, spatial_rank: int) -> jax.Array:
    """Add leading axes to `value` up to `rank`, and transpose it to the axis order of `ChannelsLast.stored`."""
    if isinstance(value, ChannelsLast) and (value.ndim, value.spatial_rank) == (rank, spatial_rank):
        return value.stored
    array = to_paddle_order(value)
    array = array.reshape((1,) * (rank - array.ndim) + array.shape)
    return jnp.transpose(array, [0, *range(rank - spatial_rank, rank), *range(1, rank - spatial_rank)])


def is_constant(value: Any) -> bool:
    return isinstance(value, (np.ndarray, np.generic))


def is_traced(value: Any) -> bool:
    return isinstance(value.stored if isinstance(value, ChannelsLast) else value, jax.core.Tracer)


def get_namespace(*tensors: Tensor) -> Any:
    """NumPy if all `tensors` are constants, otherwise `jax.numpy`."""
    return np if all(map(is_constant, tensors)) else jnp


def to_device(value: Any) -> Any:
    """Convert a constant, or each constant in a list, to a JAX array. Other values are returned unchanged."""
    if isinstance(value, list):
        return [to_device(item) for item in value]
    if not is_constant(value):
        return value
    if value.dtype == object:  # a shape with symbolic dimensions, under jax.export
        return jnp.asarray(np.asarray(value).tolist())
    return jnp.asarray(narrow_constant(value))


def narrow_constant(value: Tensor) -> Tensor:
    """Convert a constant to its canonical JAX dtype, and raise if an integer would wrap. Data is returned unchanged."""
    if not is_constant(value) or value.dtype == (dtype := jax.dtypes.canonicalize_dtype(value.dtype)):
        return value
    with np.errstate(over="ignore"):
        narrowed_value = value.astype(dtype)
    if not is_inexact(dtype) and np.any(narrowed_value != value):
        raise ValueError(
            f"the {value.dtype} value {np.extract(narrowed_value != value, value)[0]} does not fit in {dtype}; "
            'enable 64-bit dtypes with jax.config.update("jax_enable_x64", True)'
        )
    return narrowed_value


def as_array(value: Any) -> Any:
    """Convert to a JAX array in Paddle's axis order, which is the form that user code receives."""
    return to_device(to_paddle_order(value))


def cast_to(value: Any, dtype: np.dtype) -> Tensor:
    """Convert a number or a tensor to `dtype`. Constants keep 64-bit dtypes; data gets the canonical JAX dtype."""
    if isinstance(value, jax.Array):
        return value.astype(jax.dtypes.canonicalize_dtype(dtype))
    constant = np.asarray(value)
    return constant if constant.dtype == object else constant.astype(dtype)


def upcast_half(x: Tensor) -> Tensor:
    """Convert half precision to float32, for accumulation."""
    return x.astype(np.float32) if is_inexact(x.dtype) and x.dtype.itemsize < 4 else x


def broadcast_to(value: Tensor, shape: tuple[int, ...]) -> Tensor:
    if is_constant(value) and all(isinstance(size, int) for size in shape) and math.prod(shape) <= MAX_CONSTANT_SIZE:
        return np.broadcast_to(value, shape)
    return jnp.broadcast_to(to_device(value), shape)


def normalize_axis(axis: int, rank: int) -> int:
    """Convert `axis` to a non-negative index. Paddle accepts 0 and -1 for a 0-d tensor."""
    axis_count = max(rank, 1)
    if not -axis_count <= axis < axis_count:
        raise ValueError(
            f"axis {axis} is out of range for a tensor of rank {rank}; use {-axis_count} to {axis_count - 1}"
        )
    return axis % axis_count
