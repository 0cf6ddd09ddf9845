"""Checks and conversions of the weights of `choice` and the logits of `categorical`."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxops._core.arguments import as_array, get_accumulator_dtype
from jaxops._core.concrete import is_on_host
from jaxops._core.key_encoding import is_nonzero

# Logit differences beyond this are compressed, so that float32 preserves their order.
_MAX_LINEAR_DIFFERENCE = 2.0**100


def convert_weights(p: Any, n: int, required_count: int) -> tuple[Any, bool]:
    """The weights, and False; or, for float64 weights beyond the range of float32, their logits and True.

    Concrete weights must allow `required_count` distinct samples.
    """
    weights, original = convert_real_array("choice", "p", p)
    if weights.shape != (n,):
        raise ValueError(
            f"choice: `p` must have one weight for each entry, in shape ({n},), got {weights.shape}. "
            f"Pass a vector of length {n}."
        )
    if not required_count or isinstance(weights, jax.core.Tracer):
        return weights, False
    with _read_values(weights if original is None else original) as values:
        if not (min_value := values.min()) >= 0:
            raise ValueError(f"choice: weights in `p` must be 0 or more, got {min_value}. For logits, use categorical.")
        positive_count = n if min_value > 0 else int(is_nonzero(values).sum())
    if positive_count < required_count:
        raise ValueError(
            f"choice: the samples need {required_count} positive weights, but `p` has {positive_count}. "
            "Add positive weights, or take fewer samples."
        )
    if original is None or not (_has_overflowed(original, weights) or _has_underflowed(original, weights, min_value)):
        return weights, False
    with np.errstate(divide="ignore"):
        return _narrow_logits(np.log(original), 0, weights.dtype), True


def convert_logits(logits: Any, original: np.ndarray | None, axis: int, required_count: int) -> Any:
    """The logits to sample from. If concrete, each distribution must allow `required_count` distinct samples."""
    if not required_count or isinstance(logits, jax.core.Tracer):
        return logits
    if original is not None and _has_overflowed(original, logits):
        logits = _narrow_logits(original, axis, logits.dtype)
    with _read_values(logits) as values:
        min_value = float(values.min())
        if np.isnan(min_value):
            raise ValueError("categorical: `logits` holds NaN. Use -inf for a class that must not be sampled.")
        if min_value == -np.inf and (class_count := int((values > -np.inf).sum(axis).min())) < required_count:
            raise ValueError(
                f"categorical: the samples need {required_count} logits above -inf in each distribution, but one in "
                f"`logits` has {class_count}. Mask fewer classes, or take fewer samples."
            )
    return logits


def convert_real_array(op: str, name: str, x: Any) -> tuple[Any, np.ndarray | None]:
    """`x` in JAX's dtype, and the original floats if that dtype is narrower."""
    if isinstance(x, (list, tuple)) and not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(x)):
        x = np.asarray(x)
    array = as_array(op, name, x)
    if array.dtype.kind == "c":
        raise TypeError(f"{op}: `{name}` must be real, got {array.dtype}. Take the real part or the magnitude.")
    is_narrowed = isinstance(x, np.ndarray) and x.dtype.kind == "f" and x.dtype.itemsize > array.dtype.itemsize
    return array, np.asarray(x) if is_narrowed else None


@contextlib.contextmanager
def _read_values(x: Any) -> Iterator[Any]:
    """A concrete array to reduce: in NumPy, which compiles nothing, unless that would copy it from its device."""
    if is_on_host(x):
        yield np.asarray(x, get_accumulator_dtype(x.dtype))
    else:
        with jax.ensure_compile_time_eval():
            yield x


def _has_overflowed(original: np.ndarray, narrowed: np.ndarray) -> bool:
    return bool(np.isfinite(original[np.isinf(narrowed)]).any())


def _has_underflowed(original: np.ndarray, narrowed: np.ndarray, min_value: float) -> bool:
    tiny = float(jnp.finfo(narrowed.dtype).tiny)
    return min_value < tiny and bool(((original > 0) & (original < tiny)).any())


def _narrow_logits(logits: np.ndarray, axis: int, dtype: np.dtype) -> np.ndarray:
    """Equivalent logits in `dtype`, of which the same ones are infinite."""
    is_finite = np.isfinite(logits)
    max_logit = logits.max(axis, keepdims=True, where=is_finite, initial=np.finfo(logits.dtype).min)
    with np.errstate(all="ignore"):
        half_distance = max_logit / 2 - logits / 2  # the full distance can overflow
        compressed = _MAX_LINEAR_DIFFERENCE * (1 + np.log(half_distance / (_MAX_LINEAR_DIFFERENCE / 2)))
        distance = np.where(half_distance > _MAX_LINEAR_DIFFERENCE / 2, compressed, 2 * half_distance)
    return np.where(is_finite, -distance, logits).astype(dtype)
