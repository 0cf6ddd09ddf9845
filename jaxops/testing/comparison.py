"""Strict comparison of two results."""

__lazy_modules__ = ["chex"]  # `time_in_turns` must work without chex.

from collections.abc import Mapping
from typing import Any

import chex  # type: ignore[import-untyped]
import jax
import jax.numpy as jnp
import numpy as np

Tolerance = float | Mapping[str, float]


def is_key(x: Any) -> bool:
    return jnp.issubdtype(x.dtype, jax.dtypes.prng_key)


def is_inexact(x: Any) -> bool:
    return jnp.issubdtype(x.dtype, jnp.inexact)


def widen_to_double(x: Any) -> np.ndarray:
    """A floating-point array in double precision."""
    with np.errstate(invalid="ignore"):
        return np.asarray(x).astype(np.complex128 if jnp.iscomplexobj(x) else np.float64)


def get_dtype_tolerance(dtype: np.dtype, tolerance: Tolerance) -> float:
    """The relative error allowed in `dtype`."""
    if isinstance(tolerance, Mapping):
        return tolerance.get(dtype.name, get_dtype_tolerance(dtype, tolerance.get("float32", 1e-5)))
    precision = jnp.finfo(dtype)
    if tolerance and precision.bits != 32:
        return max(tolerance**2 if precision.bits == 64 else tolerance, 4 * float(precision.eps))
    return tolerance


def assert_same(actual: Any, expected: Any, tolerance: Tolerance = 0) -> None:
    """Assert that two trees of arrays have the same structure, shapes, dtypes and values.

    Lists, tuples and named tuples count as one kind of node. While x64 is off, 64-bit arrays in `expected` are
    narrowed. Integers are always compared exactly, and a NaN equals any other NaN.

    Args:
        tolerance: 0 requires equal bits, so that 0.0 is not -0.0. Otherwise it is the error allowed in float32,
            relative to an element's magnitude plus its array's mean magnitude. Double precision gets its square,
            and half precision at least four times its epsilon. A mapping gives a tolerance for each dtype name.
    """
    actual, expected = _normalize_tree(actual), jax.tree.map(_canonicalize_dtype, _normalize_tree(expected))
    chex.assert_trees_all_equal_structs(actual, expected)
    for (path, actual_leaf), expected_leaf in zip(jax.tree.leaves_with_path(actual), jax.tree.leaves(expected)):
        label = f"result{jax.tree_util.keystr(path)}"
        if (actual_leaf.dtype, actual_leaf.shape) != (expected_leaf.dtype, expected_leaf.shape):
            actual_type, expected_type = (f"{x.dtype}{list(x.shape)}" for x in (actual_leaf, expected_leaf))
            raise AssertionError(f"{label} is {actual_type}, not {expected_type}")
        if not is_inexact(actual_leaf):
            np.testing.assert_array_equal(actual_leaf, expected_leaf, err_msg=label)
        else:
            assert_close(actual_leaf, expected_leaf, get_dtype_tolerance(actual_leaf.dtype, tolerance), label)


def assert_close(actual: Any, expected: Any, allowed_error: float, label: str) -> None:
    """Compare floating-point values but not dtypes, with the relative error `allowed_error`."""
    actual, expected = widen_to_double(actual), widen_to_double(expected)
    if allowed_error:
        magnitudes = np.abs(expected[np.isfinite(expected)])
        mean_magnitude = np.sum(magnitudes / max(magnitudes.size, 1)) or 1.0
        np.testing.assert_allclose(
            actual, expected, rtol=allowed_error, atol=allowed_error * mean_magnitude, err_msg=label
        )
        return
    for get_part in (np.real, np.imag) if np.iscomplexobj(actual) else (np.real,):
        actual_part, expected_part = get_part(actual), get_part(expected)
        np.testing.assert_array_equal(actual_part, expected_part, err_msg=label)
        is_zero = expected_part == 0
        np.testing.assert_array_equal(
            np.signbit(actual_part[is_zero]), np.signbit(expected_part[is_zero]), f"{label}: signs of zeros"
        )


def _normalize_tree(tree: Any) -> Any:
    if isinstance(tree, (tuple, list)):
        return tuple(map(_normalize_tree, tree))
    if isinstance(tree, Mapping):
        return {name: _normalize_tree(value) for name, value in tree.items()}
    if isinstance(tree, jax.Array) and is_key(tree):
        tree = jax.random.key_data(tree)
    return jax.tree.map(np.asarray, tree)


def _canonicalize_dtype(x: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return x.astype(jax.dtypes.canonicalize_dtype(x.dtype), copy=False)
