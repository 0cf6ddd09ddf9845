"""Activations. At non-differentiable points they have Paddle's derivative, which can differ from JAX's."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxops.paddle.function_mapper import register_mapper
from jaxops.paddle.layout import DataFormat, call_elementwise
from jaxops.paddle.values import Tensor, upcast_half

register_mapper("relu", layout=call_elementwise)(lambda x: jax.nn.relu(x))
register_mapper("sigmoid", layout=call_elementwise)(lambda x: jax.nn.sigmoid(x))


@register_mapper("relu6", layout=call_elementwise)
def relu6(x: Tensor, *, threshold: float = 6.0) -> Tensor:
    return _clip_activation(x, threshold)


@register_mapper("leaky_relu", layout=call_elementwise)
def leaky_relu(x: Tensor, *, alpha: float = 0.02) -> Tensor:
    return jnp.where(x < 0, alpha * x, x)


@register_mapper("hard_sigmoid", layout=call_elementwise)
def hard_sigmoid(x: Tensor, *, slope: float = 0.2, offset: float = 0.5) -> Tensor:
    return _clip_activation(x * slope + offset, 1.0)


@register_mapper("hard_swish", layout=call_elementwise)
def hard_swish(x: Tensor, *, threshold: float = 6.0, scale: float = 6.0, offset: float = 3.0) -> Tensor:
    upcast = upcast_half(x)  # the product overflows float16 before it is scaled down
    return (upcast * _clip_activation(upcast + offset, threshold) * (1 / scale)).astype(jnp.result_type(x, 1.0))


@register_mapper("swish silu", layout=call_elementwise)
def swish(x: Tensor, *, beta: float = 1.0) -> Tensor:
    return x * jax.nn.sigmoid(beta * x)


@register_mapper("gelu", layout=call_elementwise)
def gelu(x: Tensor, *, approximate: bool = False) -> Tensor:
    if approximate:
        return jax.nn.gelu(x, approximate=True)
    return 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5))


@register_mapper("softmax")
def softmax(x: Tensor, *, axis: int = -1, data_format: DataFormat = "AnyLayout") -> Tensor:
    del data_format  # a hint for oneDNN
    return _normalize_along_axis(jax.nn.softmax, x, axis)


@register_mapper("log_softmax")
def log_softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    return _normalize_along_axis(jax.nn.log_softmax, x, axis)


def _normalize_along_axis(normalize: Any, x: Tensor, axis: int) -> Tensor:
    return normalize(jnp.atleast_1d(upcast_half(x)), axis=axis).astype(x.dtype).reshape(x.shape)


@jax.custom_jvp
def _clip_activation(x: Tensor, upper_bound: float) -> Tensor:
    """Clip to [0, `upper_bound`], with a zero derivative at both bounds."""
    return jnp.clip(x, 0, upper_bound)


_clip_activation.defjvps(lambda tangent, _, x, upper_bound: jnp.where((x > 0) & (x < upper_bound), tangent, 0), None)
