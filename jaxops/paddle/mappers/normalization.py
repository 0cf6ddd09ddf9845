"""Batch, layer and L2 normalisation. Half precision is normalised in float32."""

import jax.numpy as jnp
from jax import lax

from jaxops.paddle.attributes import Scalar
from jaxops.paddle.function_mapper import register_mapper
from jaxops.paddle.layout import call_channels_last
from jaxops.paddle.values import Tensor, cast_to, normalize_axis, upcast_half


@register_mapper(
    "batch_norm",
    "X Scale? Bias? Mean Variance",
    "Y MeanOut VarianceOut SavedMean SavedVariance",
    layout=call_channels_last,
    momentum="MomentumTensor",
)
def batch_norm(
    x: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor,
    running_variance: Tensor,
    *,
    is_test: bool = False,
    use_global_stats: bool = False,
    trainable_statistics: bool = False,
    momentum: Scalar = 0.9,
    epsilon: float = 1e-5,
) -> tuple[Tensor, ...]:
    for slot, vector in (("Mean", running_mean), ("Variance", running_variance), ("Scale", scale), ("Bias", bias)):
        if vector is not None and vector.shape != x.shape[-1:]:
            raise ValueError(f"{slot} of shape {vector.shape} must have one element per channel, {x.shape[-1:]}")
    # As in Paddle, running statistics get no gradient, so an optimiser does not update them.
    running_statistics = lax.stop_gradient((running_mean, running_variance))
    upcast = upcast_half(x)
    uses_running_statistics = use_global_stats or (is_test and not trainable_statistics)
    if uses_running_statistics:
        mean, variance = running_statistics
    else:
        axes = tuple(range(x.ndim - 1))
        mean, variance = upcast.mean(axes), upcast.var(axes)
        batch_statistics = lax.stop_gradient((mean, variance))
        running_statistics = tuple(
            cast_to(old * momentum + new * (1 - momentum), old.dtype)
            for old, new in zip(running_statistics, batch_statistics, strict=True)
        )
    inverse_deviation = lax.rsqrt(upcast_half(variance) + epsilon)
    gain = inverse_deviation if scale is None else inverse_deviation * scale
    offset = 0 if bias is None else bias
    if uses_running_statistics:
        # The barrier prevents XLA from fusing the square root into the loop over pixels.
        gain, offset = lax.optimization_barrier((gain, offset - mean * gain))
        y = upcast * gain + offset
    else:
        y = (upcast - mean) * gain + offset
    return y.astype(x.dtype), *running_statistics, mean, inverse_deviation


@register_mapper("layer_norm", "X Scale? Bias?", "Y Mean Variance")
def layer_norm(
    x: Tensor, scale: Tensor | None, bias: Tensor | None, *, epsilon: float = 1e-5, begin_norm_axis: int = 1
) -> tuple[Tensor, ...]:
    first_axis = normalize_axis(begin_norm_axis, x.ndim)
    axes, upcast = tuple(range(first_axis, x.ndim)), upcast_half(x)
    mean = upcast.mean(axes, keepdims=True)
    variance = jnp.square(upcast - mean).mean(axes, keepdims=True)
    y = (upcast - mean) * lax.rsqrt(variance + epsilon)
    if scale is not None:
        y = y * scale.reshape(x.shape[first_axis:])
    if bias is not None:
        y = y + bias.reshape(x.shape[first_axis:])
    return y.astype(x.dtype), mean.squeeze(axes), variance.squeeze(axes)


@register_mapper("norm", "X", "Out Norm")
def l2_normalize(x: Tensor, *, axis: int, epsilon: float = 1e-10) -> tuple[Tensor, Tensor]:
    upcast = upcast_half(x)
    norm = jnp.sqrt(jnp.square(upcast).sum(axis, keepdims=True) + epsilon)
    return (upcast / norm).astype(x.dtype), norm.astype(x.dtype)
