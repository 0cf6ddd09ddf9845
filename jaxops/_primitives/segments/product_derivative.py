"""The derivative of a segment's product with respect to each factor: the product of the other factors."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxops._primitives.exponents import scale_by_power_of_two, split_exponent
from jaxops._primitives.indexing import invert_gather
from jaxops._primitives.ordering.sort import sort_p

_MAX_EXPONENT = 1 << 29  # the sum of two does not wrap

# `(ids, data, reduction)` to the reduction over each row's own segment.
Reducer = Callable[[jax.Array, jax.Array, str], jax.Array]


class _ScaledFloat(NamedTuple):
    """`mantissa * 2**exponent`. The exponent follows `magnitude`, in which 0, inf and NaN count as 1."""

    mantissa: jax.Array
    magnitude: jax.Array
    exponent: jax.Array


def _normalize_exponent(mantissa: jax.Array, magnitude: jax.Array, exponent: Any) -> _ScaledFloat:
    magnitude, shift = split_exponent(lax.stop_gradient(magnitude))
    return _ScaledFloat(
        scale_by_power_of_two(mantissa, -shift), magnitude, jnp.clip(exponent + shift, -_MAX_EXPONENT, _MAX_EXPONENT)
    )


def _multiply_scaled(a: _ScaledFloat, b: _ScaledFloat) -> _ScaledFloat:
    return _normalize_exponent(a.mantissa * b.mantissa, a.magnitude * b.magnitude, a.exponent + b.exponent)


def _multiply_predecessors(ids: jax.Array, factors: _ScaledFloat, direction: int) -> _ScaledFloat:
    """The product of the rows before each row in its run of equal `ids`, or after it if `direction` is -1."""
    n = ids.shape[0]
    index = lax.iota(np.int32, n)

    def shift_rows(x: _ScaledFloat, distance: Any) -> _ScaledFloat:
        source = index - direction * distance
        same_segment = (source >= 0) & (source < n) & (jnp.roll(ids, direction * distance) == ids)
        shifted = (jnp.roll(field, direction * distance, 0) for field in x)
        return _ScaledFloat(*(jnp.where(same_segment[:, None], *pair) for pair in zip(shifted, (1, 1, 0))))

    def extend_window(x: _ScaledFloat, distance: jax.Array) -> tuple[_ScaledFloat, None]:
        return _multiply_scaled(x, shift_rows(x, distance)), None

    distances = 1 << np.arange((n - 1).bit_length() if isinstance(n, int) else 31, dtype=np.int32)
    return lax.scan(jax.checkpoint(extend_window), shift_rows(factors, 1), distances)[0]


def _multiply_others_without_division(ids: jax.Array, data: jax.Array) -> jax.Array:
    """Right for any factors, and so are its derivatives of every order."""
    ids, order = sort_p(ids, output_names=["values", "indices"], descending=False)
    data = data[order]
    factors = _normalize_exponent(data, jnp.where((data == 0) | ~jnp.isfinite(data), 1, jnp.abs(data)), 0)
    product = _multiply_scaled(*(_multiply_predecessors(ids, factors, direction) for direction in (1, -1)))
    return invert_gather(scale_by_power_of_two(product.mantissa, product.exponent), order)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def multiply_other_factors(reduce_by_row: Reducer, ids: jax.Array, data: jax.Array) -> jax.Array:
    """For each row of `data` (n, width), the product of the other rows with the same entry of `ids` (n,)."""
    is_zero = data == 0
    nonzero = jnp.where(is_zero, 1, data)

    def divide_product() -> jax.Array:
        other_zero_count = reduce_by_row(ids, is_zero.astype(np.int32), "add") - is_zero.astype(np.int32)
        return jnp.where(other_zero_count > 0, 0, reduce_by_row(ids, nonzero, "multiply") / nonzero)

    # If the exponents' magnitudes have a small sum, no partial product leaves the range of normal numbers.
    exponent_bound = reduce_by_row(ids, jnp.abs(jnp.log2(jnp.abs(nonzero))), "add")
    is_in_range = jnp.all(exponent_bound < -jnp.finfo(data.dtype).minexp - 2)
    return lax.cond(is_in_range, divide_product, lambda: _multiply_others_without_division(ids, data))


@multiply_other_factors.defjvp
def _differentiate_other_factors(reduce_by_row: Reducer, primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    ids, data = primals
    return jax.jvp(functools.partial(_multiply_others_without_division, ids), (data,), (tangents[1],))
