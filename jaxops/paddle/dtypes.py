"""Paddle's three representations of a dtype: a code, a name, and a type tag in JSON programs."""

from typing import Any

import jax.numpy as jnp
import numpy as np

_DTYPE_IDENTIFIERS = (
    (0, "bool", "bool"),
    (1, "int16", "i16"),
    (2, "int32", "i32"),
    (3, "int64", "i64"),
    (4, "float16", "f16"),
    (5, "float32", "f32"),
    (6, "float64", "f64"),
    (20, "uint8", "ui8"),
    (21, "int8", "i8"),
    (22, "bfloat16", "bf16"),
    (23, "complex64", "c64"),
    (24, "complex128", "c128"),
)
_DTYPES: dict[int | str, np.dtype] = {
    identifier: jnp.dtype(name) for code, name, tag in _DTYPE_IDENTIFIERS for identifier in (code, name, f"0.t_{tag}")
}
UNSET_DTYPES = (-1, 17, "Undefined(ALL_DTYPE)", "undefined")

INT32, INT64, FLOAT32, FLOAT64 = (np.dtype(name) for name in ("int32", "int64", "float32", "float64"))


def parse_dtype(identifier: Any) -> np.dtype:
    """The dtype for a Paddle code, name or tag, or for a NumPy or JAX scalar type."""
    if isinstance(identifier, np.dtype | type):
        identifier = jnp.dtype(identifier).name
    if not isinstance(identifier, int | np.integer | str) or identifier not in _DTYPES:
        supported = ", ".join(f"{name} ({code})" for code, name, _ in _DTYPE_IDENTIFIERS)
        raise ValueError(f"unknown dtype {identifier!r}; use one of {supported}")
    return _DTYPES[identifier]  # type: ignore[index]


def is_known_dtype(identifier: int | str) -> bool:
    return identifier in _DTYPES


def is_inexact(dtype: Any) -> bool:
    return bool(jnp.issubdtype(dtype, jnp.inexact))
