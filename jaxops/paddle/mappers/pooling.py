"""Pooling, on channels-last input."""

import itertools
import math
from functools import reduce
from typing import Literal

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxops.paddle.attributes import Ints
from jaxops.paddle.function_mapper import register_mapper
from jaxops.paddle.layout import call_channels_last
from jaxops.paddle.mappers.windows import Padding, PaddingAlgorithm, require_image, resolve_padding
from jaxops.paddle.values import Tensor, upcast_half

_MAX_SHIFT_COUNT = 25  # windows up to this size run as shifted slices, which XLA vectorises over the channels
_MAX_SEQUENTIAL_TERMS = 64  # `reduce_window` adds a window's terms in sequence, so its error grows with their count


@register_mapper("pool2d", layout=call_channels_last)
def pool2d(
    x: Tensor,
    *,
    pooling_type: Literal["max", "avg"],
    ksize: Ints,
    strides: Ints = (1, 1),
    paddings: Ints = (0, 0),
    padding_algorithm: PaddingAlgorithm = "EXPLICIT",
    global_pooling: bool = False,
    adaptive: bool = False,
    ceil_mode: bool = False,
    exclusive: bool = True,
) -> Tensor:
    if global_pooling:
        ksize, adaptive = (1, 1), True
    require_image(x, ksize=ksize, strides=strides)
    if adaptive:
        pooled = _reduce_adaptive_windows(x, ksize, pooling_type)
        return _clip_to_initial_maximum(pooled) if pooling_type == "max" else pooled
    sizes = x.shape[1:3]
    declared_padding = resolve_padding(padding_algorithm, paddings, sizes, ksize, strides)
    padding, divisors = [], []
    for size, window, stride, (before, after) in zip(sizes, ksize, strides, declared_padding, strict=True):
        max_start = size + before + after - window + (stride - 1) * ceil_mode
        if max_start <= -stride:
            raise ValueError(
                f"`ksize` {list(ksize)} does not fit in an input of height and width {sizes}; "
                "reduce `ksize` or increase `paddings`"
            )
        starts = np.arange(max(max_start, 0) // stride + 1) * stride - before
        padding.append((before, int(starts[-1]) + window - size))
        # Unless `exclusive`, Paddle's divisor includes `before` elements of padding on both sides.
        low, high = (0, size) if exclusive else (-before, size + before)
        divisors.append(np.minimum(starts + window, high) - np.maximum(starts, low))
    if pooling_type == "max":
        return _clip_to_initial_maximum(_reduce_windows(x, ksize, strides, padding, "max"))
    sums = _reduce_windows(upcast_half(x), ksize, strides, padding, "avg")
    areas = np.outer(*divisors)[:, :, None].astype(sums.dtype)
    return (sums / areas).astype(x.dtype)


def _clip_to_initial_maximum(maxima: Tensor) -> Tensor:
    """Paddle initialises each maximum to the lowest finite float32, which is thus the result for an empty window."""
    initial = max(float(jnp.finfo(dtype).min) for dtype in (maxima.dtype, np.float32))
    return jnp.where(maxima < initial, initial, maxima)


def _reduce_windows(x: Tensor, window: Ints, strides: Ints, padding: Padding, pooling_type: str) -> Tensor:
    """Each window's maximum or sum. Of tied maxima the first gets the gradient, as in Paddle."""
    identity = np.array(-np.inf if pooling_type == "max" else 0, x.dtype)
    padded = lax.pad(x, identity, [(0, 0, 0), *((before, after, 0) for before, after in padding), (0, 0, 0)])
    if pooling_type == "avg" and math.prod(window) > _MAX_SEQUENTIAL_TERMS:
        for axis, length, stride in zip((1, 2), window, strides, strict=True):
            padded = _sum_windows_pairwise(padded, axis, length, stride)
        return padded
    if math.prod(window) > _MAX_SHIFT_COUNT:
        combine = lax.max if pooling_type == "max" else lax.add
        return lax.reduce_window(padded, identity, combine, (1, *window, 1), (1, *strides, 1), "VALID")
    # Without the barrier, XLA would compute the input again for every shift.
    padded = lax.optimization_barrier(padded)
    batch, height, width, channels = padded.shape
    shifted = [
        lax.slice(
            padded,
            (0, row, column, 0),
            (batch, height - window[0] + row + 1, width - window[1] + column + 1, channels),
            (1, *strides, 1),
        )
        for row, column in itertools.product(*map(range, window))
    ]
    return reduce(_select_first_maximum if pooling_type == "max" else lax.add, shifted)


def _sum_windows_pairwise(x: Tensor, axis: int, window: int, stride: int) -> Tensor:
    """Sum the windows along one axis, from the sums of chunks of length `stride` and of runs of 2, 4, ... chunks."""
    output_count = (x.shape[axis] - window) // stride + 1
    if output_count == 1:
        return lax.slice_in_dim(x, 0, window, axis=axis).sum(axis, keepdims=True)
    chunks_per_window, remainder = divmod(window, stride)
    chunk_count = output_count + chunks_per_window
    padding = [(0, chunk_count * stride - size if index == axis else 0, 0) for index, size in enumerate(x.shape)]
    chunks = lax.pad(x, np.zeros((), x.dtype), padding)
    chunks = chunks.reshape(*x.shape[:axis], chunk_count, stride, *x.shape[axis + 1 :])
    last_chunks = lax.slice_in_dim(chunks, chunks_per_window, None, axis=axis)
    sums = lax.slice_in_dim(last_chunks, 0, remainder, axis=axis + 1).sum(axis + 1)
    runs = chunks.sum(axis + 1)
    for bit in range(chunks_per_window.bit_length()):
        run_length = 1 << bit
        if bit:
            half = run_length // 2
            runs = lax.slice_in_dim(runs, 0, -half, axis=axis) + lax.slice_in_dim(runs, half, None, axis=axis)
            # Without the barrier, XLA would compute each level again for both of its uses.
            runs = lax.optimization_barrier(runs)
        if chunks_per_window & run_length:
            offset = chunks_per_window % run_length
            sums += lax.slice_in_dim(runs, offset, offset + output_count, axis=axis)
    return sums


def _select_first_maximum(maximum: Tensor, other: Tensor) -> Tensor:
    return jnp.where((other > maximum) | jnp.isnan(other), other, maximum)


def _take_first_maximum(x: Tensor, axis: int) -> Tensor:
    return jnp.take_along_axis(x, jnp.argmax(x, axis, keepdims=True), axis).squeeze(axis)


def _reduce_adaptive_windows(x: Tensor, output_sizes: Ints, pooling_type: str) -> Tensor:
    sizes = x.shape[1:3]
    if pooling_type == "avg" and output_sizes == (1, 1):
        return upcast_half(x).mean((1, 2), keepdims=True).astype(x.dtype)
    if all(size % count == 0 for size, count in zip(sizes, output_sizes, strict=True)):
        window = tuple(size // count for size, count in zip(sizes, output_sizes, strict=True))
        if pooling_type == "max":
            return _reduce_windows(x, window, window, [(0, 0), (0, 0)], pooling_type)
        sums = _reduce_windows(upcast_half(x), window, window, [(0, 0), (0, 0)], pooling_type)
        return (sums / math.prod(window)).astype(x.dtype)
    pooled = upcast_half(x)
    # Reducing the width first finds the first maximum in row-major order.
    for axis, size, count in zip((2, 1), sizes[::-1], output_sizes[::-1], strict=True):
        bins = [
            lax.slice_in_dim(pooled, i * size // count, -((i + 1) * -size // count), axis=axis) for i in range(count)
        ]
        reduce_bin = _take_first_maximum if pooling_type == "max" else jnp.mean
        pooled = jnp.stack([reduce_bin(values, axis) for values in bins], axis)
    return pooled.astype(x.dtype)
