"""Arithmetic, comparisons, logic and casts."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxops.paddle.attributes import DType, Scalar
from jaxops.paddle.dtypes import FLOAT64, is_inexact
from jaxops.paddle.function_mapper import register_mapper
from jaxops.paddle.layout import call_elementwise, call_elementwise_from_axis
from jaxops.paddle.values import Tensor, cast_to, get_namespace, is_constant, is_traced, to_device, upcast_half


def _wrap_numpy_function(name: str) -> Callable[..., Tensor]:
    return lambda *operands: getattr(get_namespace(*operands), name)(*operands)


_UNARY_FUNCTIONS = {
    **{name: name for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan")},
    **{name: name for name in ("asinh", "acosh", "atanh", "exp", "log", "log2", "log10", "log1p", "sqrt")},
    **{name: name for name in ("square", "reciprocal", "floor", "ceil", "trunc", "sign", "logical_not")},
    **{f"{name}_v2": name for name in ("isfinite", "isinf", "isnan")},
    "bitwise_not": "invert",
}
_BINARY_FUNCTIONS = {
    **{f"{kind}_{name}": f"{kind}_{name}" for kind in ("logical", "bitwise") for name in ("and", "or", "xor")},
    **{name: name for name in ("equal", "not_equal", "less_equal", "greater_equal")},
    "less_than": "less",
    "greater_than": "greater",
    "elementwise_add add grad_add": "add",
    "elementwise_sub": "subtract",
    "elementwise_mul": "multiply",
    "elementwise_floordiv": "floor_divide",
    "elementwise_mod": "remainder",
    "elementwise_max": "maximum",
    "elementwise_min": "minimum",
}
for _op_types, _name in _UNARY_FUNCTIONS.items():
    register_mapper(_op_types, layout=call_elementwise, foldable=True)(_wrap_numpy_function(_name))
for _op_types, _name in _BINARY_FUNCTIONS.items():
    register_mapper(_op_types, "X Y", layout=call_elementwise_from_axis, foldable=True)(_wrap_numpy_function(_name))

register_mapper("erf", layout=call_elementwise)(lambda x: lax.erf(x))
register_mapper("rsqrt", layout=call_elementwise)(lambda x: lax.rsqrt(x))
register_mapper("assign feed fetch", layout=call_elementwise, foldable=True)(lambda x: x)
register_mapper("where", "Condition X Y", layout=call_elementwise, foldable=True)(_wrap_numpy_function("where"))


@register_mapper("sum", "X*", foldable=True)
def add_tensors(terms: list[Tensor]) -> Tensor:
    return cast_to(_add_pairwise([upcast_half(term) for term in terms]), terms[0].dtype)


def _add_pairwise(terms: list[Tensor]) -> Tensor:
    middle = (len(terms) + 1) // 2
    return terms[0] if len(terms) == 1 else _add_pairwise(terms[:middle]) + _add_pairwise(terms[middle:])


@register_mapper("abs", layout=call_elementwise, foldable=True)
def absolute(x: Tensor) -> Tensor:
    xp = get_namespace(x)
    magnitude = xp.abs(x)
    return xp.where(x == 0, xp.zeros_like(magnitude), magnitude)  # Paddle's derivative at 0 is 0; JAX's is 1


@register_mapper("round", layout=call_elementwise, foldable=True)
def round_(x: Tensor, *, decimals: int = 0) -> Tensor:
    return get_namespace(x).round(x, decimals)


@register_mapper("elementwise_div", "X Y", layout=call_elementwise_from_axis, foldable=True)
def divide(x: Tensor, y: Tensor) -> Tensor:
    if is_inexact(x.dtype) or is_inexact(y.dtype):
        return x / y
    return (x - get_namespace(x, y).fmod(x, y)) // y  # integers round towards zero


@register_mapper("elementwise_pow", "X Y", layout=call_elementwise_from_axis)
def elementwise_power(x: Tensor, y: Tensor) -> Tensor:
    return jnp.power(x, y)


@register_mapper("pow", layout=call_elementwise, factor="FactorTensor")
def power(x: Tensor, *, factor: Scalar = 1.0) -> Tensor:
    if isinstance(factor, int | float) and factor % 1 == 0 and abs(factor) <= 64:
        return lax.integer_pow(x, int(factor))
    return jnp.power(x, to_device(cast_to(factor, x.dtype)))


@register_mapper("atan2", "X1 X2", layout=call_elementwise)
def atan2(x: Tensor, y: Tensor) -> Tensor:
    return jnp.arctan2(*(operand if is_inexact(operand.dtype) else cast_to(operand, FLOAT64) for operand in (x, y)))


@register_mapper("scale", layout=call_elementwise, foldable=True, scale="ScaleTensor", bias="BiasTensor")
def scale_and_shift(x: Tensor, *, scale: Scalar = 1.0, bias: Scalar = 0.0, bias_after_scale: bool = True) -> Tensor:
    upcast = upcast_half(x)
    scale, bias = cast_to(scale, upcast.dtype), cast_to(bias, upcast.dtype)
    return cast_to(upcast * scale + bias if bias_after_scale else (upcast + bias) * scale, x.dtype)


@register_mapper("increment", layout=call_elementwise, foldable=True)
def increment(x: Tensor, *, step: float = 1.0) -> Tensor:
    return x + cast_to(step, x.dtype)


@register_mapper("cast", layout=call_elementwise, foldable=True)
def cast(x: Tensor, *, out_dtype: DType) -> Tensor:
    if is_constant(x) and jnp.issubdtype(x.dtype, jnp.floating) and jnp.issubdtype(out_dtype, jnp.integer):
        # NumPy's result out of range is undefined. Saturate, as XLA does for data.
        limits, upcast = np.iinfo(out_dtype), x.astype(FLOAT64)
        in_range = np.where((upcast > limits.min) & (upcast < limits.max), upcast, 0).astype(out_dtype)
        return np.where(upcast >= limits.max, limits.max, np.where(upcast <= limits.min, limits.min, in_range))
    return cast_to(x, out_dtype)


@register_mapper("clip", layout=call_elementwise, min="Min", max="Max")
def clip(x: Tensor, *, min: Scalar, max: Scalar) -> Tensor:
    if not isinstance(min, jax.Array) and not isinstance(max, jax.Array) and min > max:
        raise ValueError(f"`min` must not exceed `max`, but they are {min} and {max}")
    low, high = _cast_bound(min, x.dtype), _cast_bound(max, x.dtype)
    return jnp.where(x < low, low, jnp.where(x > high, high, x))


def _cast_bound(value: Scalar, dtype: np.dtype) -> Tensor:
    """Convert a bound to `dtype`, with saturation: Paddle saves an omitted bound as the extreme of a wider type."""
    if isinstance(value, jax.Array):
        return lax.stop_gradient(value.astype(dtype))
    if not is_inexact(dtype):
        value = min(max(value, np.iinfo(dtype).min), np.iinfo(dtype).max)
    with np.errstate(over="ignore"):
        return cast_to(value, dtype)


@register_mapper("select_input", "X* Mask", foldable=True, traceable=False)
def select_input(branch_outputs: list[Tensor], mask: Tensor) -> Tensor:
    """Select among the outputs of Paddle 2's conditional blocks. The output of a block that did not run is None."""
    computed = [output for output in branch_outputs if output is not None]
    if not is_traced(mask) and not 0 <= mask.item() < len(branch_outputs):
        raise ValueError(f"Mask must be in [0, {len(branch_outputs)}), but is {mask.item()}")
    if len(computed) == 1:
        return computed[0]
    return get_namespace(*computed, mask).stack(branch_outputs)[mask.reshape(())]
