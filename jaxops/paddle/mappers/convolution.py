"""Convolutions, on channels-last input. Filters keep Paddle's axis order."""

import jax.numpy as jnp
from jax import lax

import jaxops.nn
from jaxops.paddle.attributes import Ints
from jaxops.paddle.function_mapper import register_mapper
from jaxops.paddle.layout import call_channels_last
from jaxops.paddle.mappers.windows import Padding, PaddingAlgorithm, require_image, resolve_padding
from jaxops.paddle.values import Tensor

_DIMENSION_NUMBERS = ("NHWC", "OIHW", "NHWC")


@register_mapper("conv2d depthwise_conv2d", "Input Filter", "Output", layout=call_channels_last)
def conv2d(
    x: Tensor,
    filters: Tensor,
    *,
    strides: Ints = (1, 1),
    paddings: Ints = (0, 0),
    padding_algorithm: PaddingAlgorithm = "EXPLICIT",
    dilations: Ints = (1, 1),
    groups: int = 1,
) -> Tensor:
    require_image(x, strides=strides, dilations=dilations)
    if filters.ndim != 4 or x.shape[3] != filters.shape[1] * groups:
        raise ValueError(
            f"filters of shape {filters.shape} with `groups`={groups} do not fit {x.shape[3]} input channels; "
            "`Filter` must have shape (output channels, input channels / groups, height, width)"
        )
    padding, dilations = _resolve_geometry(x, filters, strides, paddings, padding_algorithm, dilations)
    if groups == 1:
        return jaxops.nn.conv2d(x, filters, strides=strides, padding=padding, dilation=dilations)
    if filters.shape[1] == 1:
        kernel = filters.transpose(2, 3, 1, 0)
        return jaxops.nn.depthwise_conv(x, kernel, strides=strides, padding=padding, dilation=dilations)
    return lax.conv_general_dilated(x, filters, strides, padding, None, dilations, _DIMENSION_NUMBERS, groups)


@register_mapper("depthwise_conv2d_bias", "Input Filter Bias?", "Output", layout=call_channels_last)
def depthwise_conv2d_bias(
    x: Tensor,
    filters: Tensor,
    bias: Tensor | None,
    *,
    strides: Ints = (1, 1),
    paddings: Ints = (0, 0),
    padding_algorithm: PaddingAlgorithm = "EXPLICIT",
    dilations: Ints = (1, 1),
    groups: int = 1,
) -> Tensor:
    """A depthwise `nn.Conv2D`, as CUDA builds save it under `FLAGS_use_accuracy_compatible_kernel`."""
    y = conv2d(
        x, filters, strides=strides, paddings=paddings, padding_algorithm=padding_algorithm, dilations=dilations,
        groups=groups,
    )  # fmt: skip
    return y if bias is None else y + bias


@register_mapper("conv2d_transpose depthwise_conv2d_transpose", "Input Filter", "Output", layout=call_channels_last)
def conv2d_transpose(
    x: Tensor,
    filters: Tensor,
    *,
    strides: Ints = (1, 1),
    paddings: Ints = (0, 0),
    padding_algorithm: PaddingAlgorithm = "EXPLICIT",
    dilations: Ints = (1, 1),
    groups: int = 1,
    output_padding: Ints = (),
    output_size: Ints = (),
) -> Tensor:
    require_image(x, strides=strides, dilations=dilations)
    if filters.ndim != 4 or x.shape[3] != filters.shape[0] or groups < 1 or x.shape[3] % groups:
        raise ValueError(
            f"filters of shape {filters.shape} with `groups`={groups} do not fit {x.shape[3]} input channels; `Filter` "
            "must have shape (input channels, output channels / groups, height, width), "
            "and `groups` must divide the input channels"
        )
    cropping, dilations = _resolve_geometry(x, filters, strides, paddings, padding_algorithm, dilations)
    window = filters.shape[2:]
    padding = []
    for axis, (before, after) in enumerate(cropping):
        kernel_span = dilations[axis] * (window[axis] - 1)
        base_size = (x.shape[1 + axis] - 1) * strides[axis] + kernel_span + 1 - before - after
        extra_size = output_size[axis] - base_size if output_size else (output_padding or (0, 0))[axis]
        if not 0 <= extra_size < max(strides[axis], dilations[axis]):
            raise ValueError(
                f"`output_size` or `output_padding` adds {extra_size} to an output size of {base_size}; it must add "
                f"at least 0 and less than the stride or dilation, {max(strides[axis], dilations[axis])}"
            )
        padding.append((kernel_span - before, kernel_span - after + extra_size))

    full_padding = [(length - 1, length - 1) for length in window]
    if groups == 1 and window == strides and dilations == (1, 1) and padding == full_padding:
        return _expand_pixels_to_tiles(x, filters)
    grouped = filters.reshape(groups, -1, *filters.shape[1:]).swapaxes(1, 2)
    flipped = jnp.flip(grouped.reshape(-1, *grouped.shape[2:]), (2, 3))
    return lax.conv_general_dilated(x, flipped, (1, 1), padding, strides, dilations, _DIMENSION_NUMBERS, groups)


def _resolve_geometry(
    x: Tensor, filters: Tensor, strides: Ints, paddings: Ints, algorithm: PaddingAlgorithm, dilations: Ints
) -> tuple[Padding, Ints]:
    """The padding and the dilation. Paddle ignores `dilations` under SAME padding."""
    padding = resolve_padding(algorithm, paddings, x.shape[1:3], filters.shape[2:], strides)
    return padding, (1, 1) if algorithm == "SAME" else dilations


def _expand_pixels_to_tiles(x: Tensor, filters: Tensor) -> Tensor:
    """A transposed convolution whose window equals its stride: a matrix product maps each input pixel to one tile."""
    batch, height, width, _ = x.shape
    input_channels, output_channels, tile_height, tile_width = filters.shape
    tiles = jaxops.nn.conv2d(x, filters.transpose(2, 3, 1, 0).reshape(-1, input_channels, 1, 1))
    tiles = tiles.reshape(batch, height, width, tile_height, tile_width * output_channels).swapaxes(2, 3)
    return tiles.reshape(batch, height * tile_height, width * tile_width, output_channels)
