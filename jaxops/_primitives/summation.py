"""Sums of many arrays or products, with the rounding error of `jnp.sum` and without storing all their terms."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

# XLA's own sums add this many terms in sequence at each level of their tree.
MAX_SEQUENTIAL_TERM_COUNT = 32
_MAX_DOT_LENGTH = 256


def add_compensated(total: jax.Array, error: jax.Array, term: jax.Array) -> tuple[jax.Array, jax.Array]:
    """One step of Kahan's summation: the new total, and the error to pass to the next step."""
    term += error
    new_total = total + term
    error = lax.stop_gradient(term - (new_total - total))
    return new_total, jnp.where(jnp.isfinite(error), error, 0)


def sum_in_loop(compute_term: Callable[[Any], jax.Array], term_count: int) -> jax.Array:
    """The sum of `compute_term(index)` over `range(term_count)`, with Kahan's compensation if it is long."""
    if term_count == 1:
        return compute_term(0)
    compute_term = jax.jit(compute_term)  # traced once, for its type and for the loop
    zeros = jnp.zeros_like(jax.eval_shape(compute_term, 0))
    if term_count <= MAX_SEQUENTIAL_TERM_COUNT:
        return lax.fori_loop(0, term_count, lambda index, total: total + compute_term(index), zeros)

    return lax.fori_loop(
        0, term_count, lambda i, sums: add_compensated(sums[0], sums[1], compute_term(i)), (zeros, zeros)
    )[0]


def split_axis(x: jax.Array, axis: int, group_length: int) -> jax.Array:
    """Replace `axis` by (groups, `group_length`), with zeros at the end of the last group."""
    axis %= x.ndim
    group_count = (x.shape[axis] + group_length - 1) // group_length
    margins = [(0, (group_count * group_length - x.shape[axis]) * (i == axis)) for i in range(x.ndim)]
    x = jnp.pad(x, margins)
    return x.reshape(*x.shape[:axis], group_count, group_length, *x.shape[axis + 1 :])


def choose_group_length(length: int, max_length: int) -> int:
    """A group length for `split_axis`, by preference one that needs no padding."""
    if jax.export.is_symbolic_dim(length):
        return max_length
    divisors = (divisor for divisor in range(max_length, max_length // 3, -1) if length % divisor == 0)
    return length if length <= max_length else next(divisors, math.ceil(length / math.ceil(length / max_length)))


def choose_dot_length(length: int, *free_lengths: int) -> int:
    """How many terms of a matrix product to leave to one `dot`, whose error grows with their number on CPU.

    The partial products are then no larger than a few times the operands, whose other axes have `free_lengths`.
    """
    static_lengths = [free for free in free_lengths if not jax.export.is_symbolic_dim(free)]
    return choose_group_length(length, max(_MAX_DOT_LENGTH, min(static_lengths, default=0) // 2))
