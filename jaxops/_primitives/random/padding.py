"""The predicates of the implementations that pad a vector, so that XLA's CPU threads divide it evenly."""

from typing import Any

from jaxops._core.implementation import LoweringContext
from jaxops._primitives import cpu_vectorization


def get_unsupported_reason(context: LoweringContext, *operands: Any, **params: Any) -> str | None:
    """For an implementation that calls `generate_padded`."""
    return "the keys are batched" if context.batch_shape else cpu_vectorization.get_unsupported_reason(context)


def get_unprofitable_reason(*shapes: tuple[int, ...]) -> str | None:
    return None if any(map(cpu_vectorization.get_padding_length, shapes)) else "no vector needs padding"
