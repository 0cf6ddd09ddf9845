"""Outputs whose length depends on the data, in NumPy or JAX: reading that length, and padding to a static one."""

from typing import Any

import jax.extend.core
import numpy as np

from jaxops._core.key_encoding import get_namespace


def as_concrete_length(op: str, length: Any, argument: str = "size") -> int:
    """A length that was computed from the data, as a Python int."""
    message = (
        f"{op}: the shape of the result depends on the data. Under `jit`, `vmap` or `scan`, pass a static `{argument}`."
    )
    return jax.extend.core.concrete_or_error(int, length, message)


def resize_with_padding(op: str, x: Any, count: Any, size: int | None, fill: Any) -> Any:
    """The first `count` entries of `x`: exactly those if `size` is None, else padded or truncated to `size`."""
    if size is None:
        return x[: as_concrete_length(op, count)]
    xp = get_namespace(x, count)
    x = x[:size]
    if x.shape[0] != size:
        x = xp.concatenate([x, xp.zeros((size - x.shape[0], *x.shape[1:]), x.dtype)])
    is_valid = xp.arange(size, dtype=np.int32).reshape(size, *[1] * (x.ndim - 1)) < count
    return xp.where(is_valid, x, xp.asarray(fill).astype(x.dtype))


def take_rows(x: Any, indices: Any) -> Any:
    """`x[indices]`, with arbitrary entries where an index is out of bounds."""
    xp = get_namespace(x, indices)
    if x.shape[0] == 0:
        return xp.zeros((*indices.shape, *x.shape[1:]), x.dtype)
    return xp.take(x, indices, axis=0, mode="clip")
