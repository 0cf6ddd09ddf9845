"""Seeded inputs and array helpers for specs and tests."""

import jax
import jax.numpy as jnp
import numpy as np

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
ALL_DTYPES = ["bool", *INTEGERS, *FLOATS, "complex64", "complex128"]


def sample_normal(shape, dtype="float32", seed=0):
    real, imaginary = np.random.default_rng(seed).standard_normal((2, *np.atleast_1d(shape).astype(int)))
    return np.asarray(real + 1j * imaginary if jnp.issubdtype(dtype, jnp.complexfloating) else real).astype(dtype)


def sample_equidistant(shape, seed=0):
    """Shuffled, evenly spaced values. In a long row of normal samples, a finite difference would reorder neighbours."""
    return np.random.default_rng(seed).permutation(np.prod(shape)).reshape(shape).astype(np.float32) / 64 - 5


def sample_integers(shape, low, high, dtype="int32", seed=0):
    return np.asarray(np.random.default_rng(seed).integers(low, high, shape)).astype(dtype)


def list_special_values(dtype):
    """The values of `dtype` that are edge cases for an ordering."""
    dtype = jnp.dtype(dtype)
    if dtype == np.bool_:
        return np.array([False, True])
    if jnp.issubdtype(dtype, jnp.integer):
        low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
        return np.array([low, low + 1, 0, 1, high // 2, high // 2 + 1, high - 1, high, *([-1] if low else [])], dtype)
    if jnp.issubdtype(dtype, jnp.complexfloating):
        parts = [0.0, 1.0, -1.0, np.inf]
        return np.array(
            [*(complex(a, b) for a in parts for b in parts), complex(np.nan, 1), complex(-1, np.nan)], dtype
        )
    limits = jnp.finfo(dtype)
    positive = np.array([0, limits.smallest_subnormal, limits.tiny, 1, limits.max, np.inf, np.nan], dtype)
    return np.concatenate([positive, np.negative(positive)])


def sample_edge_cases(shape, dtype="float32", seed=0):
    """Special values, with many ties, mixed with values from the full range of `dtype`."""
    rng, dtype = np.random.default_rng(seed), jnp.dtype(dtype)
    special_values = rng.choice(list_special_values(dtype), shape)
    if dtype == np.bool_:
        return special_values
    if jnp.issubdtype(dtype, jnp.integer):
        ordinary_values = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
    else:
        ordinary_values = sample_normal(shape, dtype, seed)
    return np.where(rng.random(shape) < 0.6, special_values, ordinary_values)


def insert_nans(x, fraction=0.2, seed=0):
    return np.where(np.random.default_rng(seed).random(x.shape) < fraction, np.array(np.nan, x.dtype), x)


def pad_or_truncate(x, size, fill_value):
    """`x` with axis 0 of length `size`, or unchanged if `size` is None."""
    if size is None or size <= len(x):
        return x[:size]
    padding = np.broadcast_to(np.asarray(fill_value).astype(x.dtype), (size - len(x), *x.shape[1:]))
    return np.concatenate([x, padding])


def upcast_inexact(x):
    """Floats as float64, complex values as complex128, and other dtypes unchanged."""
    if not jnp.issubdtype(x.dtype, jnp.inexact):
        return x
    return x.astype(np.complex128 if np.iscomplexobj(x) else np.float64)


def find_float_indices(arrays):
    """The indices of the real floating-point arrays in `arrays`."""
    return [index for index, x in enumerate(arrays) if jax.dtypes.issubdtype(x.dtype, jnp.floating)]
