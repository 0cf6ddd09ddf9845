"""Insertion points for any two dtypes, and in a row that is sorted in either direction."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxops._core.comparison import convert_to_common_dtype
from jaxops._core.implementation import LoweringContext, Outputs, define_jax_implementation, define_reference
from jaxops._core.key_encoding import get_namespace, to_key_columns, to_keys
from jaxops._core.primitive import Primitive, map_over_batch
from jaxops._primitives.search.binary_search import search_sorted_row


def find_insertion_points(row: Any, values: Any, *, right: bool) -> Any:
    """`searchsorted` for any two dtypes, in the shape of `values`."""
    row, queries, residual_signs = convert_to_common_dtype(row, values.ravel())
    if residual_signs is None:
        return search_sorted_row(row, queries, right=right).reshape(values.shape)
    if row.dtype.kind == "c":
        left_indices, right_indices = (search_sorted_row(row, queries, right=side) for side in (False, True))
        is_right = residual_signs >= 0 if right else residual_signs > 0
        return get_namespace(row, queries).where(is_right, right_indices, left_indices).reshape(values.shape)
    # A rounded value lies between two keys. It searches as the lower key with `right`, and otherwise as the upper key.
    xp, keys = get_namespace(row, queries), to_keys(queries)
    is_adjusted, would_wrap = (residual_signs < 0, keys == 0) if right else (residual_signs > 0, ~keys == 0)
    indices = search_sorted_row(to_keys(row), keys - is_adjusted if right else keys + is_adjusted, right=right)
    return xp.where(is_adjusted & would_wrap, np.int32(0 if right else len(row)), indices).reshape(values.shape)


def is_increasing(edges: jax.Array) -> jax.Array:
    keys = to_key_columns(edges)[0]
    return keys[-1] >= keys[0]


def _search_either_direction(
    choose_branch: Callable[..., jax.Array], context: LoweringContext, edges: jax.Array, x: jax.Array, *, right: bool
) -> Outputs:
    def search_row(edges: jax.Array, x: jax.Array) -> jax.Array:
        return choose_branch(
            is_increasing(edges),
            lambda: find_insertion_points(edges, x, right=right),
            lambda: len(edges) - find_insertion_points(edges[::-1], x, right=right),
        )

    return {"bins": map_over_batch(context, search_row, edges, x)}


def _run_both_branches(predicate: jax.Array, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> jax.Array:
    return jnp.where(predicate, if_true(), if_false())


# The bin of each value among increasing or decreasing edges, for so few values that reversing the edges would dominate.
digitize_p = Primitive(
    "digitize",
    1,
    lambda edges, x, *, right: {"bins": (x.shape[-1:], np.int32)},
    [
        define_jax_implementation(
            "both_directions",
            functools.partial(_search_either_direction, _run_both_branches),
            platforms=("gpu",),  # a condition would synchronise with the host
        ),
        define_reference(functools.partial(_search_either_direction, lax.cond)),
    ],
)
digitize_p.define_zero_jvp()
