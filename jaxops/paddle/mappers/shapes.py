"""Operators that rearrange, repeat and concatenate tensors."""

import math

import jax.numpy as jnp

import jaxops
from jaxops.paddle import layout
from jaxops.paddle.attributes import Indices, Ints
from jaxops.paddle.function_mapper import register_mapper
from jaxops.paddle.values import Tensor, broadcast_to, get_namespace, normalize_axis


@register_mapper("reshape", layout=layout.call_reshape, foldable=True, shape="ShapeTensor Shape")
@register_mapper("reshape2", "X", "Out XShape", layout=layout.call_reshape, foldable=True, shape="ShapeTensor Shape")
def reshape(x: Tensor, *, shape: Ints = ()) -> Tensor:
    # A 0 copies the input's dimension, unless the input is empty and has none there.
    is_copied = [size == 0 and (x.size != 0 or axis < x.ndim) for axis, size in enumerate(shape)]
    if any(is_copied[x.ndim :]):
        raise ValueError(
            f"`shape` {list(shape)} has a 0 beyond the rank of the input, whose shape is {x.shape}; "
            "a 0 copies the input's size on that axis, so pass the size instead"
        )
    return x.reshape([x.shape[axis] if is_copied[axis] else size for axis, size in enumerate(shape)])


@register_mapper("flatten_contiguous_range", "X", "Out XShape", foldable=True)
def flatten(x: Tensor, *, start_axis: int = 1, stop_axis: int = 1) -> Tensor:
    first, last = normalize_axis(start_axis, x.ndim), normalize_axis(stop_axis, x.ndim)
    if first > last:
        raise ValueError(f"`start_axis` must not come after `stop_axis`, but they are {start_axis} and {stop_axis}")
    return x.reshape(*x.shape[:first], math.prod(x.shape[first : last + 1]), *x.shape[last + 1 :])


@register_mapper("squeeze2", "X", "Out XShape", foldable=True)
def squeeze(x: Tensor, *, axes: Ints = ()) -> Tensor:
    squeezed_axes = [normalize_axis(axis, x.ndim) for axis in axes] or range(x.ndim)
    return x.reshape([size for axis, size in enumerate(x.shape) if size != 1 or axis not in squeezed_axes])


@register_mapper("unsqueeze2", "X", "Out XShape", foldable=True, axes="AxesTensorList AxesTensor")
def unsqueeze(x: Tensor, *, axes: Ints = ()) -> Tensor:
    shape = list(x.shape)
    for axis in axes:  # each index refers to the shape after the previous insertions
        shape.insert(normalize_axis(axis, len(shape) + 1), 1)
    return x.reshape(shape)


@register_mapper("transpose", layout=layout.call_transpose, foldable=True)
@register_mapper("transpose2", "X", "Out XShape", layout=layout.call_transpose, foldable=True)
def transpose(x: Tensor, *, axis: Ints, data_format: layout.DataFormat = "AnyLayout") -> Tensor:
    del data_format  # a hint for oneDNN
    return x.transpose(axis)


@register_mapper("concat", "X*", layout=layout.call_along_axis, foldable=True, axis="AxisTensor")
def concat(tensors: list[Tensor], *, axis: int = 0) -> Tensor:
    return get_namespace(*tensors).concatenate(tensors, axis)


@register_mapper("stack", "X*", "Y", foldable=True)
def stack(tensors: list[Tensor], *, axis: int = 0) -> Tensor:
    return get_namespace(*tensors).stack(tensors, axis)


@register_mapper("split", layout=layout.call_along_axis, axis="AxisTensor", sections="SectionsTensorList")
def split(x: Tensor, *, sections: Ints = (), num: int = 0, axis: int = 0) -> list[Tensor]:
    return list(jaxops.split(x, num or sections, axis))


@register_mapper("expand_v2", foldable=True, shape="Shape expand_shapes_tensor")
def expand(x: Tensor, *, shape: Ints = ()) -> Tensor:
    new_axis_count = len(shape) - x.ndim
    if new_axis_count < 0 or -1 in shape[:new_axis_count]:
        raise ValueError(
            f"cannot expand shape {x.shape} to `shape` {list(shape)}; `shape` needs an entry for each input axis, "
            "and a new axis cannot have size -1"
        )
    return broadcast_to(
        x, tuple(x.shape[axis - new_axis_count] if size == -1 else size for axis, size in enumerate(shape))
    )


@register_mapper("tile", repeat_times="RepeatTimes repeat_times_tensor")
def tile(x: Tensor, *, repeat_times: Ints = ()) -> Tensor:
    return jnp.tile(x, repeat_times)


@register_mapper("expand", expand_times="ExpandTimes expand_times_tensor")
def expand_by_tiling(x: Tensor, *, expand_times: Ints = ()) -> Tensor:
    if len(expand_times) != x.ndim:
        raise ValueError(f"`expand_times` {list(expand_times)} must have one entry per axis of shape {x.shape}")
    return jnp.tile(x, expand_times)


@register_mapper("flip reverse", foldable=True)
def flip(x: Tensor, *, axis: Ints) -> Tensor:
    return get_namespace(x).flip(x, axis) if x.ndim else x


@register_mapper("roll", shifts="ShiftsTensor")
def roll(x: Tensor, *, shifts: Indices = (), axis: Ints = ()) -> Tensor:
    if len(shifts) != max(len(axis), 1):
        raise ValueError(f"`shifts` must have one entry per axis, but has {len(shifts)} for `axis` {list(axis)}")
    return jnp.roll(x, shifts, axis) if axis else jnp.roll(x, shifts[0])
