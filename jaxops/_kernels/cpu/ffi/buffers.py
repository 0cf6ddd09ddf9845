"""The array arguments of a kernel. XLA allocates all of them, so that kernels allocate nothing."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jax.typing import DTypeLike


class Buffer(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype
    operand: Any = None
    is_writable: bool = False
    is_returned: bool = False
    is_unsigned: bool = False
    is_flat: bool = False


def as_buffer(array: Any) -> Buffer:
    return array if isinstance(array, Buffer) else Buffer(array.shape, array.dtype, array)


def allocate_output(shape: int | Sequence[int], dtype: DTypeLike) -> Buffer:
    """An output, uninitialised until the kernel writes it."""
    shape = tuple(shape) if isinstance(shape, Sequence) else (shape,)
    return Buffer(shape, np.dtype(dtype), is_writable=True, is_returned=True)


def allocate_scratch(shape: int | Sequence[int], dtype: DTypeLike) -> Buffer:
    """Uninitialised temporary memory."""
    return allocate_output(shape, dtype)._replace(is_returned=False)


def alias_input(array: Any) -> Buffer:
    """An operand that the kernel updates in place, and that is returned among the outputs."""
    return allocate_output(array.shape, array.dtype)._replace(operand=array)


def view_as_unsigned(array: Any) -> Buffer:
    """An operand or output that the kernel receives as unsigned integers of the same width, with no copy."""
    return as_buffer(array)._replace(is_unsigned=True)


def view_as_flat(array: Any) -> Buffer:
    """An operand or output that the kernel receives as a vector. XLA may copy for a `ravel` next to an FFI call."""
    return as_buffer(array)._replace(is_flat=True)
