"""Nearest and bilinear resizing, on channels-last input. Source coordinates are computed in NumPy, in float32."""

from collections.abc import Callable
from typing import Literal

import jax.numpy as jnp
import numpy as np

from jaxops.paddle.attributes import Floats, Ints
from jaxops.paddle.function_mapper import register_mapper
from jaxops.paddle.layout import call_channels_last
from jaxops.paddle.mappers.windows import require_image
from jaxops.paddle.values import Tensor

Resampler = Callable[[Tensor, int, int, np.float32, bool, int], Tensor]


def _resize_nearest(
    x: Tensor, axis: int, output_size: int, ratio: np.float32, align_corners: bool, align_mode: int
) -> Tensor:
    size = x.shape[axis]
    coordinates = ratio * np.arange(output_size, dtype=np.float32) + np.float32(0.5 * align_corners)
    source_indices = np.minimum(coordinates.astype(np.int32), size - 1)
    if output_size % size == 0 and np.array_equal(source_indices, np.arange(output_size) // (output_size // size)):
        # An integer scale factor is a broadcast, which fuses into its consumer where a gather would not.
        broadcast_shape = (*x.shape[: axis + 1], output_size // size, *x.shape[axis + 1 :])
        repeated = jnp.broadcast_to(jnp.expand_dims(x, axis + 1), broadcast_shape)
        return repeated.reshape(*x.shape[:axis], output_size, *x.shape[axis + 1 :])
    return jnp.take(x, source_indices, axis, mode="clip")


def _resize_linear(
    x: Tensor, axis: int, output_size: int, ratio: np.float32, align_corners: bool, align_mode: int
) -> Tensor:
    pixel_offset = 0.5 if align_mode == 0 and not align_corners else 0.0
    coordinates = np.maximum(ratio * (np.arange(output_size, dtype=np.float32) + pixel_offset) - pixel_offset, 0)
    lower_indices = coordinates.astype(np.int32)
    weights = (coordinates - lower_indices.astype(np.float32)).reshape(-1, *(1,) * (3 - axis))
    return (
        jnp.take(x, lower_indices, axis, mode="clip") * (1 - weights)
        + jnp.take(x, lower_indices + 1, axis, mode="clip") * weights
    )


_RESAMPLERS: dict[str, Resampler] = {"nearest": _resize_nearest, "bilinear": _resize_linear}


@register_mapper(
    "nearest_interp_v2 bilinear_interp_v2", layout=call_channels_last, size="SizeTensor OutSize", scale="Scale"
)
def resize(
    x: Tensor,
    *,
    interp_method: Literal["nearest", "bilinear"] = "bilinear",
    size: Ints = (),
    scale: Floats = (),
    out_d: int = 0,
    out_h: int = 0,
    out_w: int = 0,
    align_corners: bool = True,
    align_mode: int = 1,
    scale_in_float32: bool = False,
) -> Tensor:
    """`scale_in_float32` is set by the reader for Paddle 2, which multiplies a size by its scale in float32."""
    del out_d  # images have no depth
    require_image(x)
    if align_mode not in (0, 1):
        raise ValueError(f"align_mode must be 0 or 1, but is {align_mode}")
    sizes = x.shape[1:3]
    factors = () if size else scale * 2 if len(scale) == 1 else scale
    if factors:
        if len(factors) != 2 or not all(0 < factor < np.inf for factor in factors):
            raise ValueError(f"scale must be one or two positive finite numbers, but is {list(scale)}")
        scale_dtype = np.float32 if scale_in_float32 else np.float64
        size = tuple(
            int(scale_dtype(old_size) * scale_dtype(factor)) for old_size, factor in zip(sizes, factors, strict=True)
        )
    size = size or (out_h, out_w)
    require_image(x, size=size)
    if size == sizes:
        return x
    dtype = x.dtype
    if interp_method == "bilinear":
        x = x.astype(jnp.promote_types(dtype, np.float32))
    for axis, (old_size, new_size) in enumerate(zip(sizes, size, strict=True)):
        if new_size == 1:
            ratio = 0.0
        elif align_corners:
            ratio = (old_size - 1) / (new_size - 1)
        else:
            ratio = 1 / factors[axis] if factors else old_size / new_size
        x = _RESAMPLERS[interp_method](x, axis + 1, new_size, np.float32(ratio), align_corners, align_mode)
    return x.astype(dtype)
