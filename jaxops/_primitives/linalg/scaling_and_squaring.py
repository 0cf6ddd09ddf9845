"""The matrix exponential and its derivatives in plain JAX, and the constants that the CPU kernel shares.

exp(A) is a Taylor polynomial of A / 2^s, squared s times. Each matrix has its own s, and no system is solved.

An iterate X is stored as X - C, where the diagonal *shift* C starts as the identity. So an element near 1 keeps its
difference from 1, and a large s costs no accuracy. Where the diagonal of X falls below 1/2, the shift becomes 0, so
that an element which decays keeps its relative accuracy too.

A *jet* is a list of 2^k arrays for k directions: component m is the mixed derivative along those whose bits m has.
"""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

Jet = list[jax.Array]

# By the bits of a real number: the norm up to which the polynomial's backward error is below the unit roundoff.
MAX_SCALED_NORMS = {32: 0.58, 64: 0.0499}
# Scaling by a norm above this may flush elements that matter, so a tighter bound is computed from |A|^4.
MAX_UNREFINED_NORM = 2.0**16
# Norms are computed at this scale, at which a row's sum cannot overflow.
NORM_SCALE = 2.0**-20

# The Taylor polynomial of degree 8 in three products (Bader, Blanes and Casas, 2019). With B = A A,
# P = B (INNER . (A, B)) and exp(A) - I = (LEFT . (A, B, P)) (RIGHT . (A, B, P)) + REMAINDER . (A, B, P).
_ROOT = math.sqrt(177)
_RIGHT_CONSTANT = (29 * _ROOT - 271) / 210
INNER = ((1 + _ROOT) / 132, (1 + _ROOT) / 528)
LEFT = (0.0, 2 / 3, 1.0)
RIGHT = (11 * (_ROOT - 1) / 840, 11 * (_ROOT - 9) / 3360, (89 - _ROOT) / 2240)
REMAINDER = (1.0, 0.5, _RIGHT_CONSTANT)

# The norm of A A may save this many of the squarings that the norm of A requires. More would
# truncate a derivative's terms A E A, which A A does not bound.
_MAX_SAVED_SQUARINGS = 3


class Layout(NamedTuple):
    """The axes of the matrices. If a batch axis follows them, products and reductions are unrolled."""

    row_axis: int
    column_axis: int

    @property
    def is_unrolled(self) -> bool:
        return self.column_axis != -1

    def transpose_matrices(self, x: jax.Array) -> jax.Array:
        return x.swapaxes(*self)

    def make_identity_mask(self, x: jax.Array) -> jax.Array:
        mask = jnp.eye(x.shape[self.row_axis], dtype=bool)
        return mask[..., None] if self.is_unrolled else mask

    def reduce_axis(self, function: Any, x: jax.Array, axis: int) -> jax.Array:
        """Reduce with a ufunc, and keep the axis."""
        if self.is_unrolled:
            return functools.reduce(function, jnp.split(x, x.shape[axis], axis))
        return function.reduce(x, axis, keepdims=True)

    def compute_max_row_sum(self, x: jax.Array) -> jax.Array:
        return self.reduce_axis(jnp.maximum, self.reduce_axis(jnp.add, x, self.column_axis), self.row_axis)

    def multiply_matrices(self, x: jax.Array, y: jax.Array) -> jax.Array:
        if self.is_unrolled:
            return functools.reduce(
                operator.add, (x[..., k, None, :] * y[..., None, k, :, :] for k in range(x.shape[-2]))
            )
        return jnp.matmul(x, y, precision="highest")

    def multiply_jets(self, x: Jet, y: Jet) -> Jet:
        """The product rule."""
        return [
            functools.reduce(operator.add, (self.multiply_matrices(x[i], y[m - i]) for i in range(m + 1) if i & m == i))
            for m in range(len(x))
        ]

    def materialize_arrays(self, arrays: Any) -> Any:
        """XLA would repeat unrolled arithmetic for each element that reads it."""
        return lax.optimization_barrier(arrays) if self.is_unrolled else arrays


BATCH_FIRST, BATCH_LAST = Layout(-2, -1), Layout(-3, -2)


def compute_exponential(layout: Layout, a: jax.Array, directions: Sequence[jax.Array]) -> jax.Array:
    """exp(`a`), differentiated once along each of `directions`."""
    squaring_count, scaled = _scale_matrices(layout, a)
    # The directions are not scaled, which could flush them. Each squaring halves their derivatives instead.
    jet = [scaled]
    for direction in directions:
        jet += [direction, *(jnp.zeros_like(x + direction) for x in jet[1:])]
    square = layout.materialize_arrays(layout.multiply_jets(jet, jet))
    if not layout.is_unrolled:
        squaring_count, jet, square = _reduce_scaling(layout, squaring_count, jet, square)
    return _square_repeatedly(layout, _evaluate_polynomial(layout, jet, square), squaring_count)


def _count_squarings(norm: jax.Array) -> jax.Array:
    """The number of halvings that bring `norm` within the polynomial's range; negative if it can be doubled."""
    return jnp.ceil(jnp.log2(norm / MAX_SCALED_NORMS[jnp.finfo(norm.dtype).bits]))


def _make_power_of_two(exponent: jax.Array, dtype: Any) -> jax.Array:
    """Exact, unlike `jnp.exp2`, for an exponent in the normal range."""
    info = jnp.finfo(dtype)
    bits = (exponent.astype(f"int{info.bits}") + (info.maxexp - 1)) << info.nmant
    return lax.bitcast_convert_type(bits, info.dtype)


def _scale_matrices(layout: Layout, a: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The number s of squarings, and `a` / 2^s. A matrix that is not finite gets 0 and NaN."""
    tiny = jnp.finfo(a.dtype).tiny
    magnitudes = jnp.abs(a * NORM_SCALE)
    # Power iteration: the product of the growth factors is the norm of |A|^4.
    weighted, growth_factors = magnitudes, []
    for _ in range(4):
        row_sums = layout.materialize_arrays(layout.reduce_axis(jnp.add, weighted, layout.column_axis))
        growth_factors.append(jnp.maximum(layout.reduce_axis(jnp.maximum, row_sums, layout.row_axis), tiny))
        weighted = magnitudes * layout.transpose_matrices(jnp.maximum(row_sums / growth_factors[-1], tiny))
    norm = growth_factors[0]
    refined_norm = math.prod(jnp.sqrt(jnp.sqrt(x)) for x in growth_factors)
    bound = jnp.maximum(refined_norm, jnp.minimum(norm, MAX_UNREFINED_NORM * NORM_SCALE))
    is_finite = jnp.isfinite(norm)
    count = jnp.where(is_finite, jnp.maximum(_count_squarings(bound) - math.log2(NORM_SCALE), 0), 0).astype(jnp.int32)
    # 2^-s may be denormal, so it is applied as two factors.
    first = jnp.where(is_finite, _make_power_of_two(-(count // 2), a.dtype), jnp.nan)
    count, first, second = layout.materialize_arrays((count, first, _make_power_of_two(count // 2 - count, a.dtype)))
    return count, layout.materialize_arrays(a * first * second)


def _reduce_scaling(layout: Layout, squaring_count: jax.Array, jet: Jet, square: Jet) -> tuple[jax.Array, Jet, Jet]:
    """Undo the part of the scaling that the norm of A A shows to be unnecessary, as it does for a large dense A."""
    excess = jnp.nan_to_num(-_count_squarings(jnp.sqrt(layout.compute_max_row_sum(jnp.abs(square[0])))))
    saved_count = jnp.clip(excess, 0, jnp.minimum(squaring_count, _MAX_SAVED_SQUARINGS)).astype(jnp.int32)
    factor = _make_power_of_two(saved_count, jet[0].dtype)
    square = [x * factor ** max(2 - m.bit_count(), 0) for m, x in enumerate(square)]
    return squaring_count - saved_count, [jet[0] * factor, *jet[1:]], square


def _evaluate_polynomial(layout: Layout, jet: Jet, square: Jet) -> Jet:
    """The Taylor polynomial without its constant term."""

    def combine_jets(coefficients: Sequence[float], *jets: Jet) -> Jet:
        return [functools.reduce(operator.add, (c * x for c, x in zip(coefficients, xs) if c)) for xs in zip(*jets)]

    quartic = layout.materialize_arrays(layout.multiply_jets(square, combine_jets(INNER, jet, square)))
    left, right, remainder = (combine_jets(c, jet, square, quartic) for c in (LEFT, RIGHT, REMAINDER))
    return list(map(operator.add, layout.multiply_jets(*layout.materialize_arrays((left, right))), remainder))


def _square_repeatedly(layout: Layout, jet: Jet, squaring_count: jax.Array) -> jax.Array:
    """The last component of (I + `jet`)^(2^s)."""
    is_diagonal, real_dtype = layout.make_identity_mask(jet[0]), jnp.finfo(jet[0].dtype).dtype

    def square_once(index: jax.Array, state: tuple[Jet, jax.Array]) -> tuple[Jet, jax.Array]:
        jet, shift = state
        is_active = index < squaring_count
        diagonal = layout.reduce_axis(jnp.add, jnp.where(is_diagonal, jet[0].real, 0), layout.column_axis)
        new_shift = layout.materialize_arrays(jnp.where(is_active & (diagonal < -0.5), 0, shift))
        jet = layout.materialize_arrays([jet[0] + jnp.where(is_diagonal, shift - new_shift, 0), *jet[1:]])
        shift_sums = new_shift + layout.transpose_matrices(new_shift)
        return [
            jnp.where(is_active, (product + shift_sums * x) * 0.5 ** m.bit_count(), x)
            for m, (x, product) in enumerate(zip(jet, layout.multiply_jets(jet, jet)))
        ], new_shift

    shift = jnp.ones_like(lax.slice_in_dim(jet[0], 0, 1, axis=layout.column_axis), real_dtype)
    jet, shift = lax.fori_loop(jnp.int32(0), squaring_count.max(initial=0), square_once, (jet, shift))
    return jet[-1] if len(jet) > 1 else jet[0] + jnp.where(is_diagonal, shift, 0)
