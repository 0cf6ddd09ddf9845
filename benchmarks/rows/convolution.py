"""Depthwise and dense convolution, channels last, which is also PyTorch's fastest layout."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

import jaxops.nn
from benchmarks.support.peers import IS_GPU, add_gradient, torch
from benchmarks.support.row import Row, SizeSampler, format_shape, sample_data

# On a GPU, every library multiplies in TensorFloat-32 by default.
_TOLERANCE = 1e-2 if IS_GPU else 1e-3


def _make_depthwise_row(batch: int, image_size: int, channels: int, window: int, stride: int, gradient: bool) -> Row:
    padding_length = window // 2
    padding, strides = [(padding_length, padding_length)] * 2, (stride, stride)

    def run_jax(x: jax.Array, kernel: jax.Array) -> jax.Array:
        layout = ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(x, kernel, strides, padding, None, None, layout, channels)

    def run_torch(x: Any, kernel: Any) -> Any:
        y = torch.conv2d(
            x.permute(0, 3, 1, 2), kernel.permute(3, 2, 0, 1), None, stride, padding_length, groups=channels
        )
        return y.permute(0, 2, 3, 1)

    implementations: dict[str, Callable[..., Any]] = {
        "jaxops": lambda x, kernel: jaxops.nn.depthwise_conv(x, kernel, strides=strides, padding=padding),
        "jax": run_jax,
        "torch": run_torch,
    }

    def make_inputs(rng: np.random.Generator) -> list[np.ndarray]:
        output_size = -(-image_size // stride)
        cotangent_shapes = [(batch, output_size, output_size, channels)] if gradient else []
        shapes = [*cotangent_shapes, (batch, image_size, image_size, channels), (window, window, 1, channels)]
        return [sample_data(rng, shape) for shape in shapes]

    shape = format_shape(batch, image_size, image_size, channels)
    return Row(
        "depthwise_conv",
        f"{'gradient, ' * gradient}{shape}, window {window}, stride {stride}",
        make_inputs,
        {name: add_gradient(name, fn) for name, fn in implementations.items()} if gradient else implementations,
        target=1,
        stock_target=20 if gradient else 50,
        tolerance=_TOLERANCE,
    )


def _make_dense_row(image_size: int, channels: int, window: int) -> Row:
    shapes = (1, image_size, image_size, channels), (channels, channels, window, window)
    implementations = {
        "jaxops": jaxops.nn.conv2d,
        "jax": lambda x, w: jax.lax.conv_general_dilated(x, w, (1, 1), "SAME", None, None, ("NHWC", "OIHW", "NHWC")),
        "torch": lambda x, w: torch.conv2d(x.permute(0, 3, 1, 2), w, padding=window // 2).permute(0, 2, 3, 1),
    }
    name = f"{format_shape(*shapes[0])}, window {window}"
    return Row(
        "conv2d",
        name,
        lambda rng: [sample_data(rng, shape) for shape in shapes],
        implementations,
        target=1,
        tolerance=_TOLERANCE,
    )


def generate_rows(sizes: SizeSampler) -> Iterator[Row]:
    for gradient in (False, True):
        yield _make_depthwise_row(
            sizes.sample_count(4),
            sizes.sample_in_range(56, 40, 72),
            8 * sizes.sample_in_range(16, 8, 24),
            3,
            1,
            gradient,
        )
        yield _make_depthwise_row(
            sizes.sample_count(4),
            sizes.sample_in_range(112, 80, 128),
            8 * sizes.sample_in_range(4, 3, 8),
            3,
            2,
            gradient,
        )
        yield _make_depthwise_row(
            sizes.sample_count(8),
            sizes.sample_in_range(14, 10, 28),
            8 * sizes.sample_in_range(60, 24, 80),
            5,
            1,
            gradient,
        )
    yield _make_dense_row(sizes.sample_in_range(56, 40, 72), 16 * sizes.sample_in_range(4, 2, 6), 3)
    yield _make_dense_row(sizes.sample_in_range(7, 7, 14), 16 * sizes.sample_in_range(32, 16, 32), 3)
