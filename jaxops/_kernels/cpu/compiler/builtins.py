"""Short LLVM IR for the operations that make up most of a kernel: indexing, slicing, `range`, `len`, `min` and `max`.

Numba's implementations have the same semantics, but copy each struct through the stack and branch on each slice bound.
Building that IR in Python and simplifying it in LLVM takes most of a kernel's compile time.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cpython import builtins, slicing
from numba.np import arrayobj

Emitter = Callable[[Any, Any, Any, Sequence[Any]], Any]

_I64 = ir.IntType(64)
_ZERO, _ONE = _I64(0), _I64(1)
_RANGE_TYPES = types.range_state64_type, types.unsigned_range_state64_type
_RANGE_ITERATOR_TYPES = types.range_iter64_type, types.unsigned_range_iter64_type


def is_scalar_min_max(function: Any, argument_types: Sequence[Any]) -> bool:
    """Numba compiles a function for each such call, and `find_emitter` has an emitter."""
    is_scalar = all(isinstance(x, types.Number | types.Boolean) for x in argument_types)
    return function in (min, max) and len(argument_types) > 1 and is_scalar


def find_emitter(function: Any, signature: Any) -> Emitter | None:
    """The `emit(context, builder, signature, arguments)` for a call, or None where Numba's own applies."""
    first_type = signature.args[0] if signature.args else None
    if isinstance(first_type, types.Array):
        if function is len:
            return _emit_length
        if function in (operator.getitem, operator.setitem):
            index_types = _as_tuple(signature.args[1])
            if len(index_types) == first_type.ndim and all(isinstance(x, types.Integer) for x in index_types):
                return _emit_load if function is operator.getitem else _emit_store
            if function is operator.getitem and all(map(_is_integer_or_unit_slice, index_types)):
                return _emit_view
    if is_scalar_min_max(function, signature.args):
        return functools.partial(_emit_min_max, operator.lt if function is min else operator.gt)
    if function is slice and len(signature.args) == 2:
        return _emit_slice
    if function is range and signature.return_type in _RANGE_TYPES:
        return _emit_range
    if function == "getiter" and first_type in _RANGE_TYPES:
        return _emit_range_iterator
    if function == "iternext" and first_type in _RANGE_ITERATOR_TYPES:
        return _emit_range_next
    return None


def _as_tuple(index_type: Any) -> tuple[Any, ...]:
    return tuple(index_type) if isinstance(index_type, types.BaseTuple) else (index_type,)


def _is_integer_or_unit_slice(index_type: Any) -> bool:
    return isinstance(index_type, types.Integer) or (
        isinstance(index_type, types.SliceType) and not index_type.has_step
    )


def _get_fields(context: Any, builder: Any, struct_type: Any, struct: Any, *names: str) -> list[Any]:
    model = context.data_model_manager[struct_type]
    return [model.get(builder, struct, name) for name in names]


def _make_struct(context: Any, builder: Any, struct_type: Any, **fields: Any) -> Any:
    """A struct in which the fields that are not given are zero."""
    model = context.data_model_manager[struct_type]
    struct = model.get_value_type()(None)
    for name, value in fields.items():
        struct = model.set(builder, struct, value, name)
    return struct


def _get_axis_values(context: Any, builder: Any, array_type: Any, array: Any, name: str) -> list[Any]:
    """The elements of an array's "shape" or "strides"."""
    field_index = context.data_model_manager[array_type].get_field_position(name)
    return [builder.extract_value(array, [field_index, axis]) for axis in range(array_type.ndim)]


def _emit_length(context: Any, builder: Any, signature: Any, arguments: Sequence[Any]) -> Any:
    return _get_axis_values(context, builder, signature.args[0], arguments[0], "shape")[0]


def _clamp_bound(builder: Any, bound: Any, length: Any) -> Any:
    bound = slicing.fix_index(builder, bound, length)
    bound = builder.select(builder.icmp_signed("<", bound, _ZERO), _ZERO, bound)
    return builder.select(builder.icmp_signed("<", bound, length), bound, length)


def _locate_index(context: Any, builder: Any, signature: Any, arguments: Sequence[Any]) -> tuple[Any, dict[int, Any]]:
    """The address of the first element of `array[index]`, and the length of each axis that remains, by axis."""
    (array_type, index_type, *_), (array, index, *_) = signature.args, arguments
    indices = cgutils.unpack_tuple(builder, index) if isinstance(index_type, types.BaseTuple) else [index]
    shape = _get_axis_values(context, builder, array_type, array, "shape")
    starts, lengths = [_ZERO] * len(shape), dict(enumerate(shape))
    for axis, (item_type, item) in enumerate(zip(_as_tuple(index_type), indices)):
        if isinstance(item_type, types.SliceType):
            bounds = _get_fields(context, builder, item_type, item, "start", "stop")
            starts[axis], stop = (_clamp_bound(builder, bound, shape[axis]) for bound in bounds)
            length = builder.sub(stop, starts[axis])
            lengths[axis] = builder.select(builder.icmp_signed(">", length, _ZERO), length, _ZERO)
        else:
            starts[axis] = arrayobj.fix_integer_index(context, builder, item_type, item, lengths.pop(axis))
            if context.enable_boundscheck:
                cgutils.do_boundscheck(context, builder, starts[axis], shape[axis], axis)
    (data,) = _get_fields(context, builder, array_type, array, "data")
    if array_type.layout == "C" and len(shape) == 1:
        return builder.gep(data, starts), lengths
    strides = _get_axis_values(context, builder, array_type, array, "strides") if array_type.layout == "A" else None
    return cgutils.get_item_pointer2(context, builder, data, shape, strides, array_type.layout, starts), lengths


def _emit_load(context: Any, builder: Any, signature: Any, arguments: Sequence[Any]) -> Any:
    pointer, _ = _locate_index(context, builder, signature, arguments)
    return arrayobj.load_item(context, builder, signature.args[0], pointer)


def _emit_store(context: Any, builder: Any, signature: Any, arguments: Sequence[Any]) -> None:
    array_type, _, value_type = signature.args
    pointer, _ = _locate_index(context, builder, signature, arguments)
    value = context.cast(builder, arguments[2], value_type, array_type.dtype)
    arrayobj.store_item(context, builder, array_type, value, pointer)


def _emit_view(context: Any, builder: Any, signature: Any, arguments: Sequence[Any]) -> Any:
    data, lengths = _locate_index(context, builder, signature, arguments)
    strides = _get_axis_values(context, builder, signature.args[0], arguments[0], "strides")
    return _make_struct(
        context,
        builder,
        signature.return_type,
        nitems=functools.reduce(lambda a, b: builder.mul(a, b, flags=["nsw"]), lengths.values()),
        itemsize=_get_fields(context, builder, signature.args[0], arguments[0], "itemsize")[0],
        data=data,
        shape=cgutils.pack_array(builder, list(lengths.values())),
        strides=cgutils.pack_array(builder, [strides[axis] for axis in lengths]),
    )


def _emit_slice(context: Any, builder: Any, signature: Any, arguments: Sequence[Any]) -> Any:
    start, stop = (
        default if bound_type == types.none else bound
        for bound, bound_type, default in zip(arguments, signature.args, (_ZERO, _I64(types.int64.maxval)))
    )
    return _make_struct(context, builder, signature.return_type, start=start, stop=stop, step=_ONE)


def _emit_min_max(comparison: Any, context: Any, builder: Any, signature: Any, arguments: Sequence[Any]) -> Any:
    return builtins.do_minmax(context, builder, signature.args, arguments, comparison)


def _emit_range(context: Any, builder: Any, signature: Any, arguments: Sequence[Any]) -> Any:
    start, stop, step, *_ = (_ZERO, *arguments, _ONE) if len(arguments) == 1 else (*arguments, _ONE)
    if len(arguments) == 3:
        cgutils.guard_null(context, builder, step, (ValueError, "range() arg 3 must not be zero"))
    return _make_struct(context, builder, signature.return_type, start=start, stop=stop, step=step)


def _emit_range_iterator(context: Any, builder: Any, signature: Any, arguments: Sequence[Any]) -> Any:
    """The field `count` counts the iterations up to `stop`, which is not positive for an empty range."""
    start, stop, step = _get_fields(context, builder, signature.args[0], arguments[0], "start", "stop", "step")
    rounding = builder.sub(step, builder.select(builder.icmp_signed(">", step, _ZERO), _ONE, _I64(-1)))
    length = builder.sdiv(builder.add(builder.sub(stop, start), rounding), step)
    value_pointer, count_pointer = (cgutils.alloca_once_value(builder, value) for value in (start, _ZERO))
    return _make_struct(
        context, builder, signature.return_type, iter=value_pointer, stop=length, step=step, count=count_pointer
    )


def _emit_range_next(context: Any, builder: Any, signature: Any, arguments: Sequence[Any]) -> Any:
    fields = _get_fields(context, builder, signature.args[0], arguments[0], "iter", "stop", "step", "count")
    value_pointer, length, step, count_pointer = fields
    value, count = builder.load(value_pointer), builder.load(count_pointer)
    is_valid = builder.icmp_signed("<", count, length)
    with builder.if_then(is_valid):
        builder.store(builder.add(value, step, flags=["nsw"]), value_pointer)
        builder.store(builder.add(count, _ONE, flags=["nsw"]), count_pointer)
    return _make_struct(context, builder, signature.return_type, first=value, second=is_valid)
