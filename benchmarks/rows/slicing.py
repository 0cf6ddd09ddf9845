"""split and strided_slice, and their gradients. Peers that would return a view are made to copy."""

from collections.abc import Callable, Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np

import jaxops
from benchmarks.support.peers import add_gradient, paddle, torch
from benchmarks.support.row import Row, SizeSampler, format_shape, sample_data


def _generate_value_and_gradient_rows(
    op: str, name: str, shape: tuple[int, int], implementations: dict
) -> Iterator[Row]:
    yield Row(op, f"{format_shape(*shape)}, {name}", lambda rng: [sample_data(rng, shape)], implementations)

    def make_inputs(rng: np.random.Generator) -> list[Any]:
        x = sample_data(rng, shape)
        return [implementations["numpy"](x), x]

    gradients = {
        name: add_gradient(name, fn, returns_value=False) for name, fn in implementations.items() if name != "numpy"
    }
    yield Row(op, f"gradient, {format_shape(*shape)}, {name}", make_inputs, gradients)


def _generate_split_rows(shape: tuple[int, int], axis: int) -> Iterator[Row]:
    offsets = [shape[axis] * eighths // 8 for eighths in (1, 2, 6)]
    sections = np.diff([0, *offsets, shape[axis]]).tolist()
    implementations: dict[str, Callable[..., Any]] = {
        "jaxops": lambda x: jaxops.split(x, sections, axis),
        "jax": lambda x: jnp.split(x, offsets, axis),
        "numpy": lambda x: [section.copy() for section in np.split(x, offsets, axis)],
        "torch": lambda x: torch.split_with_sizes_copy(x, sections, axis),
    }
    return _generate_value_and_gradient_rows("split", f"4 sections of axis {axis}", shape, implementations)


def _generate_strided_slice_rows(shape: tuple[int, int], strides: list[int]) -> Iterator[Row]:
    starts = [1 if stride > 0 else n - 1 for n, stride in zip(shape, strides)]
    ends = [n if stride > 0 else 0 for n, stride in zip(shape, strides)]
    index = tuple(map(slice, starts, ends, strides))
    implementations: dict[str, Callable[..., Any]] = {
        "jaxops": lambda x: jaxops.strided_slice(x, [0, 1], starts, ends, strides),
        "jax": lambda x: x[index],
        "numpy": lambda x: x[index].copy(),
    }
    if min(strides) > 0:
        implementations["torch"] = lambda x: x[index].contiguous()
        implementations["paddle"] = lambda x: paddle.strided_slice(x, [0, 1], starts, ends, strides).contiguous()
    return _generate_value_and_gradient_rows(
        "strided_slice", f"strides {strides[0]} and {strides[1]}", shape, implementations
    )


def generate_rows(sizes: SizeSampler) -> Iterator[Row]:
    def sample_shape() -> tuple[int, int]:
        return max(sizes.sample_count(2048), 8), sizes.sample_in_range(2048, 1500, 3000)

    yield from _generate_split_rows(sample_shape(), 0)
    yield from _generate_split_rows(sample_shape(), 1)
    yield from _generate_strided_slice_rows(sample_shape(), [1, 2])
    yield from _generate_strided_slice_rows(sample_shape(), [2, -3])
