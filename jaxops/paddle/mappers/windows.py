"""Window validation and padding, shared by convolutions, pooling and resizing."""

from typing import Literal

from jax import lax

from jaxops.paddle.attributes import Ints
from jaxops.paddle.values import Tensor

PaddingAlgorithm = Literal["EXPLICIT", "SAME", "VALID"]
Padding = list[tuple[int, int]]


def require_image(x: Tensor, **pairs: Ints) -> None:
    if x.ndim != 4:
        raise ValueError(f"the input must have rank 4, but has rank {x.ndim}")
    for name, pair in pairs.items():
        if len(pair) != 2 or min(pair) < 1:
            raise ValueError(f"`{name}` must be two positive integers, but is {list(pair)}")


def resolve_padding(algorithm: PaddingAlgorithm, paddings: Ints, sizes: Ints, window: Ints, strides: Ints) -> Padding:
    """The padding before and after each spatial axis."""
    if algorithm != "EXPLICIT":
        return list(lax.padtype_to_pads(sizes, window, strides, algorithm))
    if len(paddings) == 2:
        return [(amount, amount) for amount in paddings]
    if len(paddings) == 4:
        return [(paddings[0], paddings[1]), (paddings[2], paddings[3])]
    raise ValueError(f"`paddings` must be [height, width] or [top, bottom, left, right], but is {list(paddings)}")
