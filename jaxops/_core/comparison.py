"""Comparing arrays of two dtypes exactly, where JAX's promotion would wrap or round one of them."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxops._core.arguments import as_array, canonicalize_dtype, get_accumulator_dtype
from jaxops._core.key_encoding import get_key_encoding, get_namespace, is_float, to_keys, to_orderable, view_as_bits


def as_comparison_operands(op: str, names: tuple[str, str], reference: Any, values: Any) -> tuple[Any, Any]:
    """Two arguments as arrays. A Python or weakly typed float is rounded to the other's dtype."""
    is_weak = [type(x) is float or (getattr(x, "weak_type", False) and is_float(x.dtype)) for x in (reference, values)]
    reference, values = as_array(op, names[0], reference), as_array(op, names[1], values)
    if is_float(reference.dtype) and is_float(values.dtype) and is_weak[0] != is_weak[1]:
        dtype = values.dtype if is_weak[0] else reference.dtype
        return reference.astype(dtype), values.astype(dtype)
    return reference, values


def promote_dtypes(a: Any, b: Any) -> np.dtype:
    with jax.numpy_dtype_promotion("standard"):
        return canonicalize_dtype(jnp.promote_types(a.dtype, b.dtype))


def _can_represent(wide: np.dtype, narrow: np.dtype) -> bool:
    if narrow.kind not in "iu":
        return True
    if wide.kind in "iu":
        return np.can_cast(narrow, wide)
    return jnp.finfo(wide).nmant + 1 >= 8 * narrow.itemsize


def _make_complex(real: Any, imaginary: Any) -> Any:
    if get_namespace(real, imaginary) is jnp:
        return jax.lax.complex(real, imaginary)
    return np.stack([real, imaginary], -1).view(f"c{2 * real.itemsize}")[..., 0]


def _widen_exactly(x: Any, dtype: np.dtype) -> Any:
    """`x.astype(dtype)` that keeps denormals, which XLA flushes to zero as it converts to double precision."""
    if not isinstance(x, jax.Array) or not jnp.issubdtype(x.dtype, jnp.inexact) or x.dtype == dtype:
        return x.astype(dtype, copy=False)
    if dtype.kind == "c":
        return _make_complex(*(_widen_exactly(part, np.finfo(dtype).dtype) for part in (x.real, x.imag)))
    if dtype != np.float64:
        return x.astype(dtype)
    info, bits, encoding = jnp.finfo(x.dtype), view_as_bits(x), get_key_encoding(x.dtype)
    magnitude = bits & encoding.magnitude
    denormal = magnitude.astype(dtype) * float(info.smallest_subnormal)
    is_denormal = (magnitude > 0) & (magnitude < 1 << info.nmant)
    return jnp.where(is_denormal, jnp.where(bits > encoding.magnitude, -denormal, denormal), x.astype(dtype))


def convert_to_common_dtype(reference: Any, values: Any) -> tuple[Any, Any, Any]:
    """Both arrays in a dtype that represents `reference` exactly, and the sign of each value's conversion residual.

    The signs are None if the conversion is exact. No representable value lies between a value and its conversion.
    """
    reference, values = to_orderable(reference), to_orderable(values)
    dtype, xp = promote_dtypes(reference, values), get_namespace(reference, values)
    if is_float(dtype) and not (is_float(reference.dtype) and is_float(values.dtype)):
        dtype = get_accumulator_dtype(dtype)
    if _can_represent(dtype, reference.dtype) and _can_represent(dtype, values.dtype):
        return _widen_exactly(reference, dtype), _widen_exactly(values, dtype), None

    if reference.dtype.kind == "c":
        _, real, residual_signs = convert_to_common_dtype(reference.real, values)
        # A real part that was rounded down lies after every value with the rounded one, whatever its imaginary part.
        imaginary = xp.where(residual_signs == 0, 0, xp.where(residual_signs > 0, np.inf, -np.inf)).astype(real.dtype)
        return reference, _make_complex(real, imaginary), residual_signs
    if values.dtype.kind == "c":
        reference, real, residual_signs = convert_to_common_dtype(
            reference, xp.where(xp.isnan(values), np.nan, values.real)
        )
        keys, zero = to_keys(values.imag), get_key_encoding(values.imag.dtype).bias
        return reference, real, xp.where(residual_signs == 0, _encode_sign(keys > zero, keys < zero), residual_signs)
    if is_float(reference.dtype):
        reference, converted = _widen_exactly(reference, dtype), values.astype(dtype)
        return reference, converted, -_truncate_to_integers(converted, values.dtype, values)[1]
    if is_float(values.dtype):
        return reference, *_truncate_to_integers(_widen_exactly(values, dtype), reference.dtype)
    target, source = np.iinfo(reference.dtype), np.iinfo(values.dtype)
    low, high = values.dtype.type(max(target.min, source.min)), values.dtype.type(min(target.max, source.max))
    return reference, xp.clip(values, low, high).astype(reference.dtype), _encode_sign(values > high, values < low)


def _encode_sign(above: Any, below: Any) -> Any:
    return above.astype(np.int8) - below.astype(np.int8)


def _truncate_to_integers(floats: Any, dtype: np.dtype, integers: Any = None) -> tuple[Any, Any]:
    """Truncated `floats`, and the sign of their difference from the truncation, or from `integers` if given."""
    xp, limits = get_namespace(floats), np.iinfo(dtype)
    too_high, too_low = ~(floats < float(limits.max + 1)), floats < float(limits.min)
    truncated = xp.where(too_high | too_low, 0, floats).astype(dtype)
    truncated = xp.where(too_high, dtype.type(limits.max), xp.where(too_low, dtype.type(limits.min), truncated))
    left, right = (
        (to_keys(floats), to_keys(truncated.astype(floats.dtype))) if integers is None else (truncated, integers)
    )
    return truncated, _encode_sign(too_high | (left > right), ~too_high & (left < right))
