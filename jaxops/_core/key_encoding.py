"""The ordering of all ops: values map to unsigned integer keys, and only keys are compared.

All NaNs share the last key, -0.0 and 0.0 share one, and denormals keep theirs, which a float comparison on XLA's
threads would flush. `encode_bits` and `decode_key` use only operators, so JAX, NumPy and the kernels all run them.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np


class KeyEncoding(NamedTuple):
    """The constants that turn the bits of one dtype into keys."""

    magnitude: Any
    """Every bit but a float's sign."""
    bias: Any
    """The key of zero."""
    infinity: Any
    """Magnitudes above this are NaNs."""
    max_key: Any
    order_mask: Any
    """All ones for descending order."""


def get_namespace(*arrays: Any) -> Any:
    """`numpy` for encoding that runs on the host, `jax.numpy` otherwise."""
    for x in arrays:
        if isinstance(x, jax.Array):
            return jnp
    return np


def select_where(condition: Any, a: Any, b: Any) -> Any:
    return get_namespace(condition).where(condition, a, b)


def encode_bits(bits: Any, encoding: KeyEncoding) -> Any:
    magnitude = bits & encoding.magnitude
    key = select_where(bits > encoding.magnitude, encoding.bias - magnitude, bits ^ encoding.bias)
    return select_where(magnitude > encoding.infinity, encoding.max_key, key) ^ encoding.order_mask


def decode_key(key: Any, encoding: KeyEncoding) -> Any:
    """The inverse of `encode_bits`, up to the sign of zero and the payload of a NaN."""
    key = key ^ encoding.order_mask
    return select_where(
        key < (encoding.max_key ^ encoding.magnitude), (encoding.bias - key) | encoding.bias, key ^ encoding.bias
    )


def is_lossy(bits: Any, encoding: KeyEncoding) -> Any:
    """Whether the bits of a float cannot be recovered from its key."""
    return (bits == encoding.bias) | ((bits & encoding.magnitude) > encoding.infinity)


def is_float(dtype: Any) -> bool:
    return jnp.issubdtype(dtype, jnp.floating)


@functools.cache
def get_key_dtype(dtype: Any) -> np.dtype:
    return np.dtype(f"u{np.dtype(dtype).itemsize}")


@functools.cache
def get_key_encoding(dtype: np.dtype, descending: bool = False) -> KeyEncoding:
    unsigned = get_key_dtype(dtype)
    max_key = np.iinfo(unsigned).max
    sign = max_key // 2 + 1
    if is_float(dtype):
        fields = (sign - 1, sign, int(np.array(np.inf, dtype).view(unsigned)))
    else:
        fields = (max_key, sign if dtype.kind == "i" else 0, max_key)
    return KeyEncoding(*map(unsigned.type, (*fields, max_key, max_key if descending else 0)))


def view_as_bits(x: Any) -> Any:
    return x.astype(np.uint8) if x.dtype == bool else x.view(get_key_dtype(x.dtype))


def to_keys(x: Any, descending: bool = False) -> Any:
    encoding = get_key_encoding(x.dtype, descending)
    return (
        encode_bits(view_as_bits(x), encoding)
        if is_float(x.dtype)
        else view_as_bits(x) ^ (encoding.bias ^ encoding.order_mask)
    )


def from_keys(keys: Any, dtype: np.dtype, descending: bool = False) -> Any:
    bits = decode_key(keys, get_key_encoding(dtype, descending))
    return bits.astype(bool) if dtype == np.bool_ else bits.view(dtype)


def to_orderable(x: Any) -> Any:
    """`x` in a dtype that has keys. Floats of 8 bits and fewer, and integers of fewer, widen without loss."""
    if x.dtype.kind in "biuc" or x.dtype.itemsize > 1:
        return x
    return x.astype(jnp.bfloat16 if is_float(x.dtype) else np.int8)


def to_key_columns(x: Any, descending: bool = False) -> list[Any]:
    """Keys in order of significance: one array for real values, two for complex ones, whose NaNs all come last."""
    if x.dtype.kind != "c":
        return [to_keys(to_orderable(x), descending)]
    xp = get_namespace(x)
    return [to_keys(xp.where(xp.isnan(x), np.nan, part), descending) for part in (x.real, x.imag)]


def is_nonzero(x: Any) -> Any:
    if x.dtype.kind == "c":
        return is_nonzero(x.real) | is_nonzero(x.imag)
    if x.dtype == bool:
        return x
    x = to_orderable(x)
    # LLVM would turn a test of the magnitude's bits into a float comparison, which flushes denormals.
    return to_keys(x) != get_key_encoding(x.dtype).bias if is_float(x.dtype) and isinstance(x, jax.Array) else x != 0


def is_nan(x: Any) -> Any:
    """`isnan` that takes every dtype, in NumPy too."""
    return x != x
