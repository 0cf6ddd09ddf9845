"""Layout rules, which keep activations channels-last between operators.

A rule wraps the call of a mapper function. It passes plain arrays, in their stored axis order if that gives the same
result, and wraps the results in `ChannelsLast`. Its keyword-only parameters are attributes, like a mapper function's.
"""

from collections.abc import Callable
from typing import Any, Literal

import jax

from jaxops.paddle.values import ChannelsLast, normalize_axis, to_paddle_order, to_stored_order

Function = Callable[..., Any]
DataFormat = Literal["NCHW", "NHWC", "AnyLayout", "NC", "NCL", "NLC", "NCDHW", "NDHWC"]


def call_in_paddle_order(function: Function, *operands: Any, **attrs: Any) -> Any:
    """The default rule: `function` receives its operands in Paddle's axis order."""
    return function(*map(to_paddle_order, operands), **attrs)


def call_channels_last(
    function: Function,
    x: Any,
    *other_operands: Any,
    data_format: DataFormat = "NCHW",
    data_layout: DataFormat = "NCHW",
    **attrs: Any,
) -> Any:
    """For a `function` whose first operand and first result are channels-last."""
    if x.ndim < 3 or data_format.endswith("C") or data_layout.endswith("C"):
        return call_in_paddle_order(function, x, *other_operands, **attrs)
    spatial_rank = x.ndim - 2
    results = call_in_paddle_order(function, to_stored_order(x, x.ndim, spatial_rank), *other_operands, **attrs)
    if isinstance(results, tuple):
        return ChannelsLast(results[0], spatial_rank), *results[1:]
    return ChannelsLast(results, spatial_rank)


def call_elementwise(function: Function, *operands: Any, **attrs: Any) -> Any:
    """For an elementwise `function` with NumPy's broadcasting."""
    rank = max(operand.ndim for operand in operands if operand is not None)
    template = next((x for x in operands if isinstance(x, ChannelsLast) and x.ndim == rank), None)
    if template is None:
        return call_in_paddle_order(function, *operands, **attrs)
    stored = [None if x is None else to_stored_order(x, rank, template.spatial_rank) for x in operands]
    return _wrap_like(template, function(*stored, **attrs))


def call_elementwise_from_axis(function: Function, x: Any, y: Any, *, axis: int = -1, **attrs: Any) -> Any:
    """For an elementwise `function` with Paddle's broadcasting, which aligns the operand of lower rank at `axis`."""
    rank = max(x.ndim, y.ndim)

    def align_operand(operand: Any) -> Any:
        if axis == -1 or operand.ndim in (0, rank):
            return operand
        shape = operand.shape
        while axis + len(shape) > rank and shape[-1:] == (1,):
            shape = shape[:-1]
        if axis < 0 or axis + len(shape) > rank:
            raise ValueError(
                f"shapes {x.shape} and {y.shape} cannot be lined up from axis {axis}; `axis` must be -1, or the index "
                "in the longer shape at which the shorter one starts"
            )
        return to_paddle_order(operand).reshape(shape + (1,) * (rank - axis - len(shape)))

    return call_elementwise(function, align_operand(x), align_operand(y), **attrs)


def call_along_axis(function: Function, x: Any, *, axis: int = 0, **attrs: Any) -> Any:
    """For a `function` that splits a tensor, or concatenates a list of tensors, along `axis`."""
    tensors = x if isinstance(x, list) else [x]
    template = next((tensor for tensor in tensors if isinstance(tensor, ChannelsLast)), None)
    if template is None or any(tensor.ndim != template.ndim for tensor in tensors):
        return call_in_paddle_order(function, x, axis=axis, **attrs)
    stored = jax.tree.map(lambda tensor: to_stored_order(tensor, template.ndim, template.spatial_rank), x)
    stored_axis = template.stored_axes[normalize_axis(axis, template.ndim)]
    return _wrap_like(template, function(stored, axis=stored_axis, **attrs))


def call_reshape(function: Function, x: Any, **attrs: Any) -> Any:
    """A reshape that only regroups channels, as in a channel shuffle, is applied to the stored array."""
    result = call_in_paddle_order(function, x, **attrs)
    if isinstance(x, ChannelsLast) and result.ndim > x.spatial_rank + 1:
        batch, spatial = x.shape[:1], x.shape[-x.spatial_rank :]
        if result.shape[:1] == batch and result.shape[-x.spatial_rank :] == spatial:
            return _wrap_like(x, x.stored.reshape(batch + spatial + result.shape[1 : -x.spatial_rank]))
    return result


def call_transpose(function: Function, x: Any, *, axis: Any, **attrs: Any) -> Any:
    """A transpose that only reorders groups of channels is applied to the stored array."""
    if isinstance(x, ChannelsLast) and sorted(axis) == list(range(x.ndim)):
        permutation = [x.stored_axes[source] for source in axis]
        leading_axes = [permutation[0], *permutation[-x.spatial_rank :]]
        if leading_axes == list(range(1 + x.spatial_rank)):
            return _wrap_like(x, function(x.stored, axis=(*leading_axes, *permutation[1 : -x.spatial_rank]), **attrs))
        return function(x.stored, axis=tuple(permutation), **attrs)
    return call_in_paddle_order(function, x, axis=axis, **attrs)


def _wrap_like(template: ChannelsLast, results: Any) -> Any:
    return jax.tree.map(lambda stored: ChannelsLast(stored, template.spatial_rank), results)
