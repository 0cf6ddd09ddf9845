"""Slices with static or traced bounds."""

import jaxops
from jaxops.paddle.attributes import Indices, Ints
from jaxops.paddle.function_mapper import register_mapper
from jaxops.paddle.values import Tensor, is_constant, is_traced, normalize_axis

_BOUND_SLOTS = {"starts": "StartsTensor StartsTensorList", "ends": "EndsTensor EndsTensorList"}
_END_BEFORE_FIRST_INDEX = -(2**31) + 1


@register_mapper("slice", "Input", foldable=True, starts=_BOUND_SLOTS["starts"], ends=_BOUND_SLOTS["ends"])
def slice_(x: Tensor, *, axes: Ints, starts: Indices = (), ends: Indices = (), decrease_axis: Ints = ()) -> Tensor:
    return strided_slice(x, axes=axes, starts=starts, ends=ends, strides=(1,) * len(axes), decrease_axis=decrease_axis)


@register_mapper(
    "strided_slice",
    "Input",
    foldable=True,
    starts=_BOUND_SLOTS["starts"],
    ends=_BOUND_SLOTS["ends"],
    strides="StridesTensor StridesTensorList",
)
def strided_slice(
    x: Tensor,
    *,
    axes: Ints,
    starts: Indices = (),
    ends: Indices = (),
    strides: Ints = (),
    decrease_axis: Ints = (),
    minus_one_is_before_start: bool = False,
) -> Tensor:
    """`minus_one_is_before_start` is set by the reader for Paddle 2, which saves `x[::-1]` with an end of -1."""
    axes = tuple(normalize_axis(axis, x.ndim) for axis in axes)
    squeezed_axes = tuple(normalize_axis(axis, x.ndim) for axis in decrease_axis)
    if not len(set(axes)) == len(axes) == len(starts) == len(ends) == len(strides):
        raise ValueError(
            f"`axes` must be distinct, with one entry each in `starts`, `ends` and `strides`, but `axes` is "
            f"{list(axes)} and the others have {len(starts)}, {len(ends)} and {len(strides)} entries"
        )
    for axis, start, end, stride in zip(axes, starts, ends, strides, strict=True):
        if axis in squeezed_axes and is_traced(start):  # x[i] has length 1 for any i
            x = jaxops.strided_slice(x, [axis], [start], None, [1], sizes=[1])
        elif is_traced(start) or (is_traced(end) and axis not in squeezed_axes):
            raise ValueError(
                f"the length of axis {axis} depends on traced data, but XLA needs static shapes; "
                "call without jit, or pass `starts` and `ends` as constants"
            )
        elif axis in squeezed_axes:
            if not -x.shape[axis] <= start < x.shape[axis]:
                raise ValueError(f"index {start} in `starts` is out of range for axis {axis} of shape {x.shape}")
            if (
                isinstance(end, int)
                and isinstance(length := x.shape[axis], int)
                and range(length)[start:end:stride][1:]
            ):
                raise ValueError(f"`decrease_axis` {axis} needs a slice of length 1, but it is {start}:{end}:{stride}")
            x = _slice_axis(x, axis, start % x.shape[axis], start % x.shape[axis] + 1, 1)
        else:
            includes_first = minus_one_is_before_start and end == -1 and stride < 0
            x = _slice_axis(x, axis, start, _END_BEFORE_FIRST_INDEX if includes_first else end, stride)
    return x.squeeze(squeezed_axes)


def _slice_axis(x: Tensor, axis: int, start: int, end: int, stride: int) -> Tensor:
    if is_constant(x):
        return x[(slice(None),) * axis + (slice(start, end, stride),)]
    return jaxops.strided_slice(x, [axis], [start], [end], [stride])
