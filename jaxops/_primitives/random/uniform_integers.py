"""Uniform integers: `low + floor(span * U)`, where the binary fraction U has at least 32 bits more than the span."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxops._core.implementation import LoweringContext, Outputs, define_jax_implementation, define_reference
from jaxops._core.kernel_loading import define_cpu_kernel
from jaxops._core.primitive import OutputTypes, Primitive
from jaxops._primitives.cpu_vectorization import generate_padded
from jaxops._primitives.random import padding
from jaxops._primitives.random.threefry import generate_words, join_words, scale_fraction


def sample_integers(
    key: jax.Array, min_value: jax.Array, max_value: jax.Array, shape: tuple[int, ...], dtype: Any, is_wide: bool
) -> jax.Array:
    """Uniform integers of `shape`, converted to `dtype`.

    Args:
        key: two uint32 words.
        min_value: the inclusive lower bound: 32- or 64-bit integers that broadcast to `shape`.
        max_value: the inclusive upper bound, likewise. It is not less than `min_value`.
        is_wide: whether a range may contain more than 2**32 values. It costs time and changes no value.
    """
    bounds = (jnp.expand_dims(x, range(len(shape) - x.ndim)) for x in (min_value, max_value))
    params = {"shape": shape, "dtype": np.dtype(dtype), "is_wide": is_wide}
    return uniform_integers_p(key, *bounds, output_names=["values"], **params)[0]


def _scale_in_uint64(high: jax.Array, low: jax.Array, span: jax.Array) -> jax.Array:
    """`scale_fraction` of uint32 words, by two widening multiplications."""
    with jax.enable_x64(True):
        upper, lower = (word.astype(np.uint64) * span.astype(np.uint64) for word in (high, low))
        return jnp.where(span == 0, high, ((upper + (lower >> 32)) >> 32).astype(np.uint32))


def _compute_outputs(
    scale_words: Callable[..., jax.Array],
    context: LoweringContext,
    key: jax.Array,
    min_value: jax.Array,
    max_value: jax.Array,
    *,
    shape: tuple[int, ...],
    dtype: Any,
    is_wide: bool,
) -> Outputs:
    words = generate_words(key, shape)
    if is_wide:
        max_offset = (max_value - min_value).astype(np.uint64)
        extra_bits = jnp.where(max_offset >> 32 != 0, join_words(*generate_words(key, shape, stream=1)), 0)
        offsets = scale_fraction(join_words(*words), extra_bits, max_offset + 1)
    else:
        offsets = scale_words(*words, (max_value - min_value).astype(np.uint32) + 1)
    return {"values": (min_value + offsets.astype(min_value.dtype)).astype(dtype)}


def _compute_padded(
    context: LoweringContext, key: jax.Array, *bounds: jax.Array, shape: tuple[int, ...], **params: Any
) -> Outputs:
    def generate_values(padded_shape: tuple[int, ...]) -> jax.Array:
        return _compute_outputs(_scale_in_uint64, context, key, *bounds, shape=padded_shape, **params)["values"]

    return {"values": generate_padded(generate_values, shape, key[0])}


def _get_padded_unsupported_reason(context: LoweringContext, key: Any, *bounds: Any, **params: Any) -> str | None:
    if reason := padding.get_unsupported_reason(context):
        return reason
    return None if all(bound.size == 1 for bound in bounds) else "the bounds are not scalars"


def _get_output_types(*operands: Any, shape: tuple[int, ...], dtype: Any, is_wide: bool) -> OutputTypes:
    return {"values": (shape, dtype)}


uniform_integers_p = Primitive(
    "uniform_integers",
    1,
    _get_output_types,
    [
        define_cpu_kernel("cpu:uniform_integers", "random.uniform_integers"),
        define_jax_implementation(
            "padded",
            _compute_padded,
            platforms=("cpu",),
            get_unsupported_reason=_get_padded_unsupported_reason,
            get_unprofitable_reason=lambda *operands, shape, **_: padding.get_unprofitable_reason(shape),
        ),
        define_jax_implementation(
            "uint64", functools.partial(_compute_outputs, _scale_in_uint64), platforms=("cpu", "gpu")
        ),
        define_reference(functools.partial(_compute_outputs, scale_fraction)),
    ],
)
