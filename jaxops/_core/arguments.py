"""Validation and conversion of the arguments of public ops."""

import operator
from typing import Any

import jax
import jax.extend.core
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxops._core.concrete import find_concrete_extremes

MAX_AXIS_LENGTH = np.iinfo(np.int32).max

# Keyed by whether x64 is on. Canonicalising the dtype of a NumPy array would take a third of a small eager call.
_CANONICAL_DTYPES = {False: set(map(np.dtype, "?bBhHiIefF")), True: set(map(np.dtype, "?bBhHiIqQefdFD"))}


def is_x64_enabled() -> bool:
    return jax.enable_x64.value


def as_array(op: str, name: str, x: Any) -> Any:
    """`x` as a JAX array, or as a NumPy array of the dtype that JAX would give it. Nothing is compiled."""
    if isinstance(x, jax.Array) or (type(x) is np.ndarray and x.dtype in _CANONICAL_DTYPES[is_x64_enabled()]):
        return x
    if hasattr(x, "__jax_array__"):
        return x.__jax_array__()
    if isinstance(x, (list, tuple)) and any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(x)):
        return jnp.asarray(x)
    array = np.asarray(x)
    if array.dtype.kind in "OSUMm":
        raise TypeError(f"{op}: `{name}` must be an array of numbers, got {x!r:.80}. Convert it to a numeric array.")
    dtype = canonicalize_dtype(array.dtype)
    if array.dtype.kind in "iu" and dtype.itemsize < array.dtype.itemsize and array.size:
        limits = np.iinfo(dtype)
        for extreme in (int(array.min()), int(array.max())):
            if not limits.min <= extreme <= limits.max:
                raise ValueError(
                    f"{op}: the value {extreme} in `{name}` does not fit {dtype}, and 64-bit types are off. "
                    'Turn them on with jax.config.update("jax_enable_x64", True).'
                )
    with np.errstate(over="ignore"):
        return array.astype(dtype, copy=False)


def canonicalize_dtype(dtype: DTypeLike) -> np.dtype:
    """The dtype that JAX uses for `dtype`: 64 bits narrow to 32 while x64 is off."""
    canonical = np.dtype(jax.dtypes.canonicalize_dtype(dtype))
    return canonical if canonical.isnative else canonicalize_dtype(canonical.newbyteorder())


def get_index_dtype() -> np.dtype:
    """The dtype of the indices and counts that `jax.numpy` returns."""
    return canonicalize_dtype(np.int64)


def get_accumulator_dtype(dtype: DTypeLike) -> np.dtype:
    """The dtype in which sums of `dtype` are formed: float32 for the narrower floats."""
    dtype = np.dtype(dtype)
    return np.dtype(np.float32) if jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize < 4 else dtype


def to_inexact_dtype(dtype: DTypeLike) -> np.dtype:
    """The dtype in which `jax.numpy` averages values of `dtype`."""
    dtype = np.dtype(dtype)
    return dtype if jnp.issubdtype(dtype, jnp.inexact) else np.dtype(np.float64 if dtype.itemsize == 8 else np.float32)


def as_static_int(op: str, name: str, value: Any) -> int:
    """An argument that determines a shape, as a Python int."""
    if isinstance(value, jax.core.Tracer):
        message = f"{op}: `{name}` determines the shape of the result. Pass a Python int, or mark it static in `jit`."
        value = jax.extend.core.concrete_or_error(None, value, message)
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{op}: `{name}` must be an integer, got {value!r}.") from None


def as_static_size(op: str, name: str, value: Any) -> int:
    """A static length, which must not be negative."""
    size = as_static_int(op, name, value)
    if not 0 <= size <= MAX_AXIS_LENGTH:
        raise ValueError(f"{op}: `{name}` must lie in [0, {MAX_AXIS_LENGTH}], got {size}.")
    return size


def as_optional_size(op: str, size: Any) -> int | None:
    return None if size is None else as_static_size(op, "size", size)


def as_optional_array(op: str, name: str, x: Any) -> Any:
    return None if x is None else as_array(op, name, x)


def convert_fill_value(op: str, fill_value: Any, dtype: np.dtype) -> Any:
    """A `fill_value` in the dtype of the array that it pads, or None. As in JAX, -1 is an unsigned dtype's maximum."""
    if fill_value is None:
        return None
    fill = np.asarray(fill_value) if np.isscalar(fill_value) else as_array(op, "fill_value", fill_value)
    if dtype.kind in "iu" and fill.dtype != dtype and fill.dtype.kind != "c":
        limits = np.iinfo(dtype)
        for value in find_concrete_extremes(fill) if fill.dtype != object else (fill_value,):
            if not -(1 << (limits.bits - 1)) <= value <= limits.max or value != int(value):
                remedy = "a wider dtype" if is_x64_enabled() else "a wider dtype (64 bits need jax_enable_x64)"
                raise ValueError(f"{op}: `fill_value` {value} does not fit {dtype}. Use another value, or {remedy}.")
    with np.errstate(all="ignore"):
        return fill if isinstance(fill, jax.Array) else fill.astype(dtype)


def canonicalize_axis(op: str, axis: Any, ndim: int) -> int:
    """`axis` as a non-negative index."""
    axis = as_static_int(op, "axis", axis)
    if not -ndim <= axis < ndim:
        remedy = f"Use an axis from {-ndim} to {ndim - 1}." if ndim else "Give it an axis first, with x[None]."
        raise ValueError(f"{op}: axis {axis} is out of bounds for an array of {ndim} dimensions. {remedy}")
    return axis % ndim


def check_length(op: str, length: Any) -> None:
    """Reject an axis whose indices do not fit the int32 that primitives use."""
    if isinstance(length, int) and length > MAX_AXIS_LENGTH:
        raise ValueError(f"{op}: an axis of {length} elements is longer than {MAX_AXIS_LENGTH}. Process it in chunks.")


def get_axis_length(x: Any, axis: int | None) -> Any:
    """The length of an axis, where None means the flattened array."""
    return x.size if axis is None else x.shape[axis]


def convert_array_and_axis(op: str, name: str, x: Any, axis: Any) -> tuple[Any, int | None]:
    """The arguments of an op that indexes along one axis, or along all elements if `axis` is None."""
    x = as_array(op, name, x)
    axis = None if axis is None else canonicalize_axis(op, axis, x.ndim)
    check_length(op, get_axis_length(x, axis))
    return x, axis


def check_choice(op: str, name: str, value: Any, choices: tuple[Any, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{op}: `{name}` must be one of {', '.join(map(repr, choices))}, got {value!r}.")


def check_unused(op: str, error: type[Exception], **arguments: Any) -> None:
    """Reject NumPy arguments that `jax.numpy` lists and does not support, with the error type that it uses."""
    for name, value in arguments.items():
        if value is not None and value is not False:
            raise error(f"{op}: `{name}` is not supported, got {value!r:.40}. Omit it.")


def check_real(op: str, name: str, x: Any) -> None:
    if x.dtype.kind == "c":
        raise ValueError(f"{op}: complex `{name}` ({x.dtype}) is not supported. Pass its real part or its magnitude.")


def check_vector(op: str, name: str, x: Any) -> None:
    if x.ndim != 1:
        raise ValueError(f"{op}: `{name}` must be 1-dimensional, got shape {x.shape}. Flatten it, or use `jax.vmap`.")
