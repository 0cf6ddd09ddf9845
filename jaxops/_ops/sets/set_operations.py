"""Set operations."""

import math
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxops._core.arguments import (
    as_array,
    as_optional_size,
    check_choice,
    check_length,
    convert_fill_value,
    get_index_dtype,
)
from jaxops._core.comparison import as_comparison_operands, convert_to_common_dtype, promote_dtypes
from jaxops._core.concrete import find_concrete_extremes, is_on_host
from jaxops._core.key_encoding import get_namespace, to_orderable
from jaxops._core.op import jit_op
from jaxops._core.padding import resize_with_padding, take_rows
from jaxops._core.promotion import match_weak_type
from jaxops._ops.sets.unique import deduplicate_sorted, get_last_value, unique
from jaxops._primitives.ordering.lexicographic import rank_rows
from jaxops._primitives.ordering.sort import sort_p
from jaxops._primitives.search.compact import compact_mask
from jaxops._primitives.search.insertion import find_insertion_points
from jaxops._primitives.sets.member import is_member

# NumPy compiles nothing for a new shape, but a compiled call is over ten times cheaper on small arrays.
_ISIN_NUMPY_CALL_LIMIT = 8


def _test_membership(x: Any, members: Any) -> Any:
    members, values, residual_signs = convert_to_common_dtype(members.ravel(), x.ravel())
    mask = is_member(values, members)
    return (mask if residual_signs is None else mask & (residual_signs == 0)).reshape(x.shape)


@jit_op(numpy_call_limit=_ISIN_NUMPY_CALL_LIMIT)
def _compute_isin(x: Any, members: Any, *, invert: bool) -> Any:
    mask = _test_membership(x, members)
    return ~mask if invert else mask


def isin(
    element: ArrayLike,
    test_elements: ArrayLike,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    method: str = "auto",
) -> jax.Array:
    """Whether each element is in `test_elements`. NaN is in no set, and two dtypes are compared exactly.

    `assume_unique` and `method` have no effect: the algorithm is chosen from the data, and is never quadratic.

    >>> jaxops.isin(jnp.array([1, 2, 3]), jnp.array([3, 1]))
    Array([ True, False,  True], dtype=bool)
    """
    check_choice("isin", "method", method, ("auto", "compare_all", "binary_search", "sort"))
    members, x = as_comparison_operands("isin", ("test_elements", "element"), test_elements, element)
    check_length("isin", members.size)
    return _compute_isin(x, members, invert=bool(invert))


def union1d(
    ar1: ArrayLike, ar2: ArrayLike, *, size: int | None = None, fill_value: ArrayLike | None = None
) -> jax.Array:
    """The sorted distinct values that are in either array. `size` and `fill_value` are as in `unique`.

    >>> jaxops.union1d(jnp.array([3, 1]), jnp.array([2, 3]))
    Array([1, 2, 3], dtype=int32)
    """
    arrays = as_comparison_operands("union1d", ("ar1", "ar2"), ar1, ar2)
    dtype = promote_dtypes(*arrays)
    if not all(map(is_on_host, arrays)):
        concatenated = jax.numpy.concatenate([x.ravel().astype(dtype) for x in arrays])
    else:
        # Integers use NumPy's wider promotion first, so that `as_array` rejects a value that would wrap.
        wide_dtype = np.promote_types(*(x.dtype for x in arrays)) if dtype.kind in "iu" else dtype
        concatenated = as_array(
            "union1d", "ar1", np.concatenate([np.asarray(x).ravel().astype(wide_dtype) for x in arrays])
        )
    values = unique(concatenated.astype(dtype, copy=False), size=size, fill_value=fill_value)
    return match_weak_type(values, ar1, ar2)


def _deduplicate_vector(op: str, x: Any, output_names: tuple[str, ...]) -> tuple[dict[str, Any], Any]:
    """The outputs of the `distinct` primitive, and the mask of valid entries. NumPy outputs have no padding."""
    xp, outputs = get_namespace(x), deduplicate_sorted(x, (*output_names, "count"), len(x), equal_nan=True)
    count = outputs.pop("count")
    outputs["values"] = outputs["values"].astype(x.dtype, copy=False)
    if xp is np:
        return {name: resize_with_padding(op, output, count, None, None) for name, output in outputs.items()}, True
    return outputs, xp.arange(len(x), dtype=np.int32) < count


def _get_first_or_zero(values: Any, count: Any) -> Any:
    return get_namespace(values).where(count > 0, values[:1], np.zeros((), values.dtype))


def _argsort_vector(x: Any) -> Any:
    sort_keys = rank_rows(x) if x.dtype.kind == "c" else to_orderable(x)
    return sort_p(sort_keys, output_names=["indices"], descending=False)[0]


def _sort_vector(x: Any) -> Any:
    if x.dtype.kind == "c":
        return take_rows(x, _argsort_vector(x))
    return sort_p(to_orderable(x), output_names=["values"], descending=False)[0].astype(x.dtype)


@jit_op(numpy_call_limit=math.inf)
def _compute_intersection(a: Any, b: Any, fill: Any, *, size: int | None, return_indices: bool) -> Any:
    a, b, op = a.ravel(), b.ravel(), "intersect1d"
    distinct, is_valid = _deduplicate_vector(op, a, ("values", "indices") if return_indices else ("values",))
    selected_indices, count = compact_mask(_test_membership(distinct["values"], b) & is_valid, size)
    selected_indices = resize_with_padding(op, selected_indices, count, size, 0)
    common_values = take_rows(distinct["values"], selected_indices)
    fill = _get_first_or_zero(common_values, count) if fill is None else fill
    values = resize_with_padding(op, common_values.astype(promote_dtypes(a, b)), count, size, fill)
    if not return_indices:
        return (values,)
    order = _argsort_vector(b)
    b_indices = take_rows(order, find_insertion_points(take_rows(b, order), common_values, right=False))
    a_indices = take_rows(distinct["indices"], selected_indices)
    return values, *(
        resize_with_padding(op, indices, count, size, len(operand)).astype(get_index_dtype())
        for indices, operand in ((a_indices, a), (b_indices, b))
    )


def intersect1d(
    ar1: ArrayLike,
    ar2: ArrayLike,
    assume_unique: bool = False,
    return_indices: bool = False,
    *,
    size: int | None = None,
    fill_value: ArrayLike | None = None,
) -> Any:
    """The sorted distinct values that are in both arrays, and on request their first indices in each.

    With a `size`, values are padded with `fill_value` or else the smallest, and indices with the array's length.

    >>> jaxops.intersect1d(jnp.array([3, 1, 2]), jnp.array([2, 3, 5]))
    Array([2, 3], dtype=int32)
    """
    a, b = as_comparison_operands("intersect1d", ("ar1", "ar2"), ar1, ar2)
    check_length("intersect1d", max(a.size, b.size))
    fill = convert_fill_value("intersect1d", fill_value, promote_dtypes(a, b))
    values, *indices = _compute_intersection(
        a, b, fill, size=as_optional_size("intersect1d", size), return_indices=bool(return_indices)
    )
    values = match_weak_type(values, ar1, ar2)
    return (values, *indices) if return_indices else values


def _mark_difference(op: str, a: Any, b: Any, assume_unique: bool) -> tuple[Any, Any]:
    """The distinct values of `a`, and the mask of those that are neither padding nor in `b`."""
    a = a.ravel()
    distinct, is_valid = ({"values": a}, True) if assume_unique else _deduplicate_vector(op, a, ("values",))
    return distinct["values"], ~_test_membership(distinct["values"], b) & is_valid


@jit_op(numpy_call_limit=math.inf)
def _compute_difference(a: Any, b: Any, fill: Any, *, size: int | None, assume_unique: bool) -> Any:
    op = "setdiff1d"
    candidates, mask = _mark_difference(op, a, b, assume_unique)
    selected_indices, count = compact_mask(mask, size)
    values = take_rows(candidates, resize_with_padding(op, selected_indices, count, size, 0))
    return resize_with_padding(op, values, count, size, fill)


def setdiff1d(
    ar1: ArrayLike,
    ar2: ArrayLike,
    assume_unique: bool = False,
    *,
    size: int | None = None,
    fill_value: ArrayLike | None = None,
) -> jax.Array:
    """The sorted distinct values of `ar1` that are not in `ar2`. With `assume_unique` they keep their order.

    With a `size`, the result is padded with `fill_value`, or else with 0 as `jax.numpy`'s is.

    >>> jaxops.setdiff1d(jnp.array([3, 1, 2, 1]), jnp.array([2]))
    Array([1, 3], dtype=int32)
    """
    a, b = as_comparison_operands("setdiff1d", ("ar1", "ar2"), ar1, ar2)
    check_length("setdiff1d", max(a.size, b.size))
    fill = convert_fill_value("setdiff1d", 0 if fill_value is None else fill_value, a.dtype)
    size = as_optional_size("setdiff1d", size)
    values = _compute_difference(a, b, fill, size=size, assume_unique=bool(assume_unique))
    return match_weak_type(values, ar1)


@jit_op(numpy_call_limit=math.inf)
def _compute_symmetric_difference(a: Any, b: Any, fill: Any, *, size: int | None, assume_unique: bool) -> Any:
    xp, op, dtype = get_namespace(a, b), "setxor1d", promote_dtypes(a, b)
    operands, masks = zip(_mark_difference(op, a, b, assume_unique), _mark_difference(op, b, a, assume_unique))
    candidates = xp.concatenate([x.astype(dtype) for x in operands])
    indices, count = compact_mask(xp.concatenate(masks), None)
    capacity = None if xp is np else len(candidates)
    values = take_rows(candidates, resize_with_padding(op, indices, count, capacity, 0))
    values = _sort_vector(resize_with_padding(op, values, count, capacity, get_last_value(dtype)))
    values = resize_with_padding(op, values, count, size, 0)
    return resize_with_padding(op, values, count, size, _get_first_or_zero(values, count) if fill is None else fill)


def setxor1d(
    ar1: ArrayLike,
    ar2: ArrayLike,
    assume_unique: bool = False,
    *,
    size: int | None = None,
    fill_value: ArrayLike | None = None,
) -> jax.Array:
    """The sorted distinct values that are in exactly one of the arrays. Two dtypes are compared exactly.

    With a `size`, the result is padded with `fill_value` or else its smallest value.
    """
    op = "setxor1d"
    a, b = as_comparison_operands(op, ("ar1", "ar2"), ar1, ar2)
    check_length(op, a.size + b.size)
    dtype = promote_dtypes(a, b)
    for name, x in (("ar1", a), ("ar2", b)):
        if dtype.kind == "i" and x.dtype == np.uint32:  # `as_array` rejects a value that would wrap with x64 off
            as_array(op, name, np.array(find_concrete_extremes(x), np.int64))
    fill, size = convert_fill_value(op, fill_value, dtype), as_optional_size(op, size)
    values = _compute_symmetric_difference(a, b, fill, size=size, assume_unique=bool(assume_unique))
    is_weak_in_jax = size is None or (assume_unique and type(fill_value) in (int, float, complex))
    return match_weak_type(values, ar1, ar2) if is_weak_in_jax else values
