"""`jaxops._core.key_encoding` inside kernels, which receive data as bits and its `KeyEncoding` as an array."""

from typing import Any

import numpy as np
from numba import types
from numba.cpython.unsafe.numbers import leading_zeros
from numba.extending import overload

from jaxops._core.key_encoding import KeyEncoding, decode_key, encode_bits, get_key_encoding, is_lossy, select_where
from jaxops._kernels.cpu import simd
from jaxops._kernels.cpu.compiler.loops import scalar_range
from jaxops._kernels.cpu.ffi import disable_inlining, inline_function, jit_function

for _shared in (encode_bits, decode_key, is_lossy):
    inline_function(_shared)


@overload(select_where, jit_options={"forceinline": True})
def _overload_select_where(condition, a, b):  # type: ignore[no-untyped-def]  # Numba requires equal signatures
    if isinstance(condition, types.Boolean):
        return lambda condition, a, b: a if condition else b
    return lambda condition, a, b: simd.select_lanes(condition, a, b)


def to_encoding_array(dtype: np.dtype, descending: bool = False) -> np.ndarray:
    return np.array(get_key_encoding(dtype, descending))


@inline_function
def read_encoding(encoding: np.ndarray) -> KeyEncoding:
    return KeyEncoding(encoding[0], encoding[1], encoding[2], encoding[3], encoding[4])


@inline_function
def is_ambiguous(bits: Any, encoding: KeyEncoding) -> bool:
    """Whether other bits may have the same key, as a float's zeros and NaNs do."""
    return ((bits & encoding.magnitude) == 0) | ((bits & encoding.magnitude) > encoding.infinity)


@inline_function
def get_bit_length(value: Any) -> int:
    return 64 - np.int64(leading_zeros(np.uint64(value)))


@jit_function
def encode_array(bits: np.ndarray, keys: np.ndarray, encoding: KeyEncoding) -> None:
    disable_inlining()
    aligned_length = len(bits) - len(bits) % simd.count_lanes(bits)
    for i in range(0, aligned_length, simd.count_lanes(bits)):
        simd.store_vector(keys, i, encode_bits(simd.load_vector(bits, i), encoding))
    for i in scalar_range(aligned_length, len(bits)):
        keys[i] = encode_bits(bits[i], encoding)


@jit_function
def decode_array(keys: np.ndarray, bits: np.ndarray, encoding: KeyEncoding) -> None:
    aligned_length = len(keys) - len(keys) % simd.count_lanes(keys)
    for i in range(0, aligned_length, simd.count_lanes(keys)):
        simd.store_vector(bits, i, decode_key(simd.load_vector(keys, i), encoding))
    for i in scalar_range(aligned_length, len(keys)):
        bits[i] = decode_key(keys[i], encoding)


@inline_function
def get_bin_index(key: Any, min_key: Any, max_key: Any, shift: Any) -> Any:
    """The bin of a key, or a vector of them, in a table that spans a range. Keys outside it fall in the end bins."""
    return (select_where(key < min_key, min_key, select_where(key > max_key, max_key, key)) - min_key) >> np.uint64(
        shift
    )
