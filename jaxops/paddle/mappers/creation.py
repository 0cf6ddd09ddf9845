"""Operators that create tensors from attributes and shapes. Small results are constants."""

import math

import jax
import numpy as np

from jaxops.paddle.attributes import DType, Ints, Numbers, OptionalDType, Scalar, StaticTensor
from jaxops.paddle.dtypes import FLOAT32, INT32, INT64, is_inexact
from jaxops.paddle.function_mapper import register_mapper
from jaxops.paddle.values import Tensor, broadcast_to, cast_to, upcast_half


@register_mapper("fill_constant", "ValueTensor?", foldable=True, shape="ShapeTensor ShapeTensorList")
def fill_constant(
    tensor: Tensor | None, *, shape: Ints = (), value: Scalar = 0.0, str_value: str = "", dtype: DType = FLOAT32
) -> Tensor:
    if tensor is not None:
        value = tensor.reshape(())
    elif str_value:  # exact, whereas the float attribute `value` is rounded
        value = int(str_value) if str_value.lstrip("-").isdigit() else float(str_value)
    return broadcast_to(cast_to(value, dtype), shape)


@register_mapper("fill_constant_batch_size_like", "Input", foldable=True)
def fill_constant_batch_size_like(
    x: Tensor,
    *,
    shape: Ints,
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    value: Scalar = 0.0,
    str_value: str = "",
    dtype: DType = FLOAT32,
) -> Tensor:
    sizes = list(shape)
    sizes[output_dim_idx] = x.shape[input_dim_idx]
    return fill_constant(None, shape=tuple(sizes), value=value, str_value=str_value, dtype=dtype)


@register_mapper("fill_any_like", foldable=True)
def fill_any_like(x: Tensor, *, value: Scalar = 0.0, dtype: OptionalDType = None) -> Tensor:
    dtype = x.dtype if dtype is None else dtype
    if dtype.kind in "iu" and isinstance(value, int | float):
        limits = np.iinfo(dtype)
        if not float(limits.min) <= value <= float(limits.max):
            raise ValueError(f"`value` {value} is out of range for {dtype}; use {limits.min} to {limits.max}")
        value = min(int(value), limits.max)  # a file stores the largest int64 as the next larger float64
    return broadcast_to(cast_to(value, dtype), x.shape)


@register_mapper("assign_value", "", foldable=True, values="ValuesTensor")
def assign_value(
    *,
    shape: Ints,
    dtype: DType,
    values: Numbers = (),
    bool_values: Numbers = (),
    int32_values: Numbers = (),
    int64_values: Numbers = (),
    fp32_values: Numbers = (),
    fp64_values: Numbers = (),
) -> Tensor:
    elements = values or bool_values or int32_values or int64_values or fp32_values or fp64_values
    return cast_to(elements, dtype).reshape(shape)


@register_mapper("range", "", foldable=True, start="Start", end="End", step="Step")
def arange(*, start: StaticTensor, end: StaticTensor, step: StaticTensor, dtype: OptionalDType = None) -> Tensor:
    dtype = start.dtype if dtype is None else dtype
    operands = np.array([start, end, step])
    if is_inexact(operands.dtype) and not np.isfinite(operands).all():
        raise ValueError(f"`start`, `end` and `step` must be finite, but are {operands.tolist()}")
    # Paddle converts all three to the result's dtype before it computes the length.
    first, limit, increment = (
        cast_to(operand, upcast_half(np.zeros((), dtype)).dtype) for operand in (start, end, step)
    )
    if increment == 0:
        raise ValueError(f"`step` must not be 0 in {dtype}, but is {step}")
    if not is_inexact(dtype):
        length = len(range(int(first), int(limit), int(increment)))  # exact, where `np.arange` divides in float64
        return first + increment * np.arange(length, dtype=dtype)
    length = max(math.ceil((limit - first) / increment), 0)
    return cast_to(float(first) + float(increment) * np.arange(length), dtype)


@register_mapper("shape", "Input", foldable=True)
def shape32(x: Tensor) -> Tensor:
    return _get_shape_tensor(x, INT32)


@register_mapper("shape64", "Input", foldable=True)
def shape64(x: Tensor) -> Tensor:
    return _get_shape_tensor(x, INT64)


def _get_shape_tensor(x: Tensor, dtype: np.dtype) -> Tensor:
    return np.array(x.shape, object if any(map(jax.export.is_symbolic_dim, x.shape)) else dtype)
