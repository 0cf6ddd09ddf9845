"""Makes a mapper from a function whose positional parameters are input slots and whose keywords are attributes."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import jax
import numpy as np

from jaxops.paddle.attributes import Scalar, convert_attribute, is_ignorable
from jaxops.paddle.dtypes import FLOAT64, INT64
from jaxops.paddle.graph import Reference
from jaxops.paddle.layout import Function, call_in_paddle_order
from jaxops.paddle.registry import MAPPERS, Attrs, Slots
from jaxops.paddle.values import ChannelsLast, broadcast_to, is_constant, to_device, to_paddle_order


def register_mapper[F: Callable[..., Any]](
    op_types: str,
    inputs: str = "X",
    outputs: str = "Out",
    *,
    layout: Function = call_in_paddle_order,
    foldable: bool = False,
    traceable: bool = True,
    **tensor_attrs: str,
) -> Callable[[F], F]:
    """Register a function as the mapper of one or more operator types.

    Args:
        op_types: the operator types, separated by spaces, as are the slot names in the other arguments.
        inputs: one slot per positional parameter. `Name?` is optional, and `Name*` is a list.
        outputs: one slot per returned value. `XShape` is computed here, so the function does not return it.
        layout: the rule from `layout.py` that determines the axis order in which the function receives its operands.
        foldable: whether the function accepts NumPy constants, and returns NumPy arrays for them.
        traceable: False if the function needs the concrete values of its operands.
        tensor_attrs: for an attribute, the input slots that override it, highest priority first.
    """

    def decorate_function(function: F) -> F:
        for op_type in op_types.split():
            MAPPERS[op_type] = FunctionMapper(function, inputs, outputs, layout, foldable, traceable, tensor_attrs)
        return function

    return decorate_function


class FunctionMapper:
    def __init__(
        self, function: Function, inputs: str, outputs: str, layout: Function, foldable: bool, traceable: bool,
        tensor_attrs: dict[str, str],
    ) -> None:  # fmt: skip
        self.function, self.layout, self.foldable, self.traceable = function, layout, foldable, traceable
        self.inputs = {slot.rstrip("?*"): slot[-1] for slot in inputs.split()}
        self.outputs = outputs.split()
        self.tensor_attrs = {name: slots.split() for name, slots in tensor_attrs.items()}
        self.attributes = {
            name: parameter
            for source_function in (layout, function)
            for name, parameter in inspect.signature(source_function).parameters.items()
            if parameter.kind is parameter.KEYWORD_ONLY
        }
        self.uses_key = self.attributes.pop("key", None) is not None
        # A `Scalar`, such as a learning rate, can change on every call, and each new value would recompile.
        self.varying_attrs = {name for name, parameter in self.attributes.items() if parameter.annotation is Scalar}

    def should_compile(self, inputs: Slots, attrs: Attrs) -> bool:
        operands_only = bool(inputs) and inputs.keys() <= self.inputs.keys()
        return self.traceable and not self.uses_key and operands_only and self.varying_attrs.isdisjoint(attrs)

    def get_validation_errors(self, inputs: Mapping[str, Sequence[Any]], attrs: Attrs) -> list[str]:
        errors = []
        slots = [*self.inputs, *(slot for overrides in self.tensor_attrs.values() for slot in overrides)]
        for slot, tensors in inputs.items():
            if tensors and slot not in slots:
                errors.append(f"input slot {slot!r} is not supported (its slots are {', '.join(slots) or 'none'})")
        for slot, suffix in self.inputs.items():
            count = len(inputs.get(slot, ()))
            if count == 0 and suffix != "?":
                errors.append(f"input slot {slot!r} is missing")
            elif count > 1 and suffix != "*":
                errors.append(f"input slot {slot!r} takes one tensor, but has {count}")
        for name, parameter in self.attributes.items():
            if parameter.default is parameter.empty and self._get_attribute(name, inputs, attrs) is None:
                errors.append(f"attribute {name!r} is missing")
        return errors + [error for name, value in attrs.items() if (error := self._get_attribute_error(name, value))]

    def __call__(self, inputs: Slots, attrs: Attrs, key: jax.Array | None, *, fold: bool) -> Slots:
        # Paddle's dtype and rank promotion apply regardless of the caller's JAX configuration.
        with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
            return self._call_function(inputs, attrs, key, fold)

    def _call_function(self, inputs: Slots, attrs: Attrs, key: jax.Array | None, fold: bool) -> Slots:
        operands = [
            inputs[slot] if suffix == "*" else (inputs.get(slot) or [None])[0] for slot, suffix in self.inputs.items()
        ]
        keywords = {}
        for name, parameter in self.attributes.items():
            if (raw_value := self._get_attribute(name, inputs, attrs)) is not None:
                keywords[name] = convert_attribute(name, to_paddle_order(raw_value), parameter.annotation)
        keywords = {name: value for name, value in keywords.items() if value is not None}
        if self.uses_key:
            keywords["key"] = key

        has_data = any(isinstance(leaf, jax.Array | ChannelsLast) for leaf in jax.tree.leaves((operands, keywords)))
        if has_data or not fold or self.uses_key:
            results = self.layout(self.function, *map(to_device, operands), **keywords)
        elif self.foldable:
            with np.errstate(all="ignore"):
                results = self.layout(self.function, *operands, **keywords)
        else:
            has_64_bits = any(leaf.dtype in (INT64, FLOAT64) for leaf in jax.tree.leaves(operands))
            with jax.ensure_compile_time_eval(), jax.enable_x64(True) if has_64_bits else nullcontext():
                results = self.layout(self.function, *map(to_device, operands), **keywords)
                results = jax.tree.map(lambda result: np.asarray(to_paddle_order(result)), results)
        return self._assign_output_slots(results, operands)

    def _get_attribute(self, name: str, inputs: Mapping[str, Sequence[Any]], attrs: Attrs) -> Any:
        return next((inputs[slot] for slot in self.tensor_attrs.get(name, ()) if inputs.get(slot)), attrs.get(name))

    def _get_attribute_error(self, name: str, value: Any) -> str | None:
        if name not in self.attributes:
            if is_ignorable(name, value):
                return None
            attribute_names = ", ".join(self.attributes) or "none"
            return f"attribute {name}={value!r:.60} is not supported (its attributes are {attribute_names})"
        try:
            if value is not None and not isinstance(value, Reference):
                convert_attribute(name, value, self.attributes[name].annotation)
        except ValueError as error:
            return str(error)
        return None

    def _assign_output_slots(self, results: Any, operands: list[Any]) -> Slots:
        results = results if isinstance(results, tuple) else (results,)
        if "XShape" in self.outputs:
            results += (broadcast_to(np.float32(0), (0, *operands[0].shape)),)
        return {
            slot: [np.asarray(x) if is_constant(x) else x for x in (result if isinstance(result, list) else [result])]
            for slot, result in zip(self.outputs, results, strict=False)
            if result is not None
        }
