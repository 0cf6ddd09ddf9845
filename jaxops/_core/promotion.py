"""JAX's promotion rules at the boundary of an op."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
from jax.extend.core.primitives import convert_element_type_p


@contextlib.contextmanager
def use_standard_promotion() -> Iterator[None]:
    """Ops convert dtypes and broadcast on purpose, so a caller's strict promotion settings end where an op begins."""
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield


def match_weak_type(result: jax.Array, *operands: Any) -> jax.Array:
    """`result`, weakly typed if all of the operands that its values come from are."""
    if not all(type(x) in (int, float, complex) or getattr(x, "weak_type", False) for x in operands):
        return result
    return convert_element_type_p.bind(result, new_dtype=result.dtype, weak_type=True, sharding=None)
