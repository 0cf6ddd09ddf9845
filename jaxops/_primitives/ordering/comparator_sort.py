"""XLA's comparison sort with the key encoding inside its comparator, so that no array of keys is written."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.extend.core
import numpy as np
from jax.core import ShapedArray
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir

from jaxops._core.implementation import LoweringContext, Outputs
from jaxops._core.key_encoding import to_key_columns
from jaxops._core.primitive import match_varying_axes
from jaxops._primitives.indexing import make_indices

# `lax.sort` has a fixed comparator. This primitive is bound only during lowering, so it needs no other rules.
_comparator_sort_p = jax.extend.core.Primitive("jaxops_comparator_sort")
_comparator_sort_p.multiple_results = True
_comparator_sort_p.def_abstract_eval(lambda *operands, **params: operands)


def _is_before(key_count: int, descending: bool, *elements: jax.Array) -> list[jax.Array]:
    """`elements` alternate between the two sides of the comparison, with one pair for each operand."""
    left_keys, right_keys = (
        [key for x in elements[side : 2 * key_count : 2] for key in to_key_columns(x, descending)] for side in (0, 1)
    )
    is_before = left_keys.pop() < right_keys.pop()
    for left, right in zip(reversed(left_keys), reversed(right_keys)):
        is_before = (left < right) | ((left == right) & is_before)
    return [is_before]


def _lower_sort(ctx: Any, *operands: Any, key_count: int, descending: bool, is_stable: bool) -> Sequence[Any]:
    dimension = ctx.avals_in[0].ndim - 1
    sort = stablehlo.SortOp([x.type for x in operands], operands, dimension=dimension, is_stable=is_stable)
    scalars = [ShapedArray((), x.dtype) for x in ctx.avals_in for _ in range(2)]
    block = sort.comparator.blocks.append(
        *(ir.RankedTensorType.get((), mlir.dtype_to_ir_type(x.dtype)) for x in scalars)
    )
    with ir.InsertionPoint(block):
        lower_comparator = mlir.lower_fun(functools.partial(_is_before, key_count, descending))
        scalar_ctx = ctx.replace(primitive=None, avals_in=scalars, avals_out=[ShapedArray((), np.bool_)])
        stablehlo.return_(lower_comparator(scalar_ctx, *block.arguments))
    return sort.results


mlir.register_lowering(_comparator_sort_p, _lower_sort, cacheable=False)


def sort_by_comparator(context: LoweringContext, *columns: jax.Array, descending: bool) -> Outputs:
    """The stable order by `columns`, most significant first: its `indices`, and the `values` of the first column."""
    sort = functools.partial(_comparator_sort_p.bind, key_count=len(columns), descending=descending)
    if len(columns) == 1 and columns[0].dtype.kind in "biu" and "indices" not in context.output_names:
        return {"values": sort(*columns, is_stable=False)[0]}  # equal integers are indistinguishable
    values, *_, indices = sort(*match_varying_axes([*columns, make_indices(columns[0])]), is_stable=True)
    return {"values": values, "indices": indices}
