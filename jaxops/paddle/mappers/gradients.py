"""The `_grad` operator types, each as `jax.vjp` of its forward mapper."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from jaxops.paddle.registry import MAPPERS, Attrs, Slots
from jaxops.paddle.values import as_array, upcast_half

Restore = Callable[[Slots, Attrs], tuple[Slots, Attrs]]


@dataclass(frozen=True)
class _GradientMapper:
    forward_type: str
    differentiable_slots: tuple[str, ...]  # the forward input slots that get a gradient
    output_slot: str = "Out"
    unused_slots: tuple[str, ...] = ()  # slots that Paddle's backward kernel reads, but the forward mapper does not
    substitute_slot: str | None = None  # the slot that Paddle passes instead of X
    # The required forward slots that the backward operator may omit, given its attributes.
    get_omitted_slots: Callable[[Attrs], tuple[str, ...]] = lambda attrs: ()
    # Reconstructs the forward inputs and attributes that the backward operator does not receive.
    restore: Restore = lambda inputs, attrs: (inputs, attrs)
    uses_key: bool = False

    def get_validation_errors(self, inputs: Mapping[str, Sequence[Any]], attrs: Attrs) -> list[str]:
        forward_inputs = self._select_forward_inputs(inputs)
        if self.substitute_slot and inputs.get(self.substitute_slot):
            forward_inputs["X"] = inputs[self.substitute_slot]
        forward_inputs |= dict.fromkeys(self.get_omitted_slots(attrs), (None,))
        cotangent_slot = f"{self.output_slot}@GRAD"
        errors = [] if inputs.get(cotangent_slot) else [f"input slot {cotangent_slot!r} is missing"]
        return errors + MAPPERS[self.forward_type].get_validation_errors(forward_inputs, attrs)

    def should_compile(self, inputs: Slots, attrs: Attrs) -> bool:
        return False  # the forward mapper may be replaced at any time

    def __call__(self, inputs: Slots, attrs: Attrs, key: jax.Array | None, *, fold: bool) -> Slots:
        inputs, attrs = self.restore({slot: tensors for slot, tensors in inputs.items() if tensors}, attrs)
        forward_inputs = self._select_forward_inputs(inputs)

        def run_forward(variables: Slots) -> list[jax.Array]:
            return list(
                as_array(
                    MAPPERS[self.forward_type](forward_inputs | variables, attrs, None, fold=False)[self.output_slot]
                )
            )

        # A backward pass sums over broadcast axes and windows, so half precision runs in float32.
        variables = {slot: as_array(inputs[slot]) for slot in self.differentiable_slots if slot in inputs}
        _, vjp_function = jax.vjp(run_forward, jax.tree.map(upcast_half, variables))
        (gradients,) = vjp_function(jax.tree.map(upcast_half, as_array(inputs[f"{self.output_slot}@GRAD"])))
        gradients = jax.tree.map(lambda gradient, variable: gradient.astype(variable.dtype), gradients, variables)
        return {f"{slot}@GRAD": tensors for slot, tensors in gradients.items()}

    def _select_forward_inputs(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        backward_only = (self.output_slot, f"{self.output_slot}@GRAD", *self.unused_slots)
        return {slot: tensors for slot, tensors in inputs.items() if slot not in backward_only}


def _restore_relu(inputs: Slots, attrs: Attrs) -> tuple[Slots, Attrs]:
    """The output is positive exactly where the input was."""
    return {"X": inputs.get("Out", []), **inputs}, attrs


def _restore_reshape(inputs: Slots, attrs: Attrs) -> tuple[Slots, Attrs]:
    """A reshape is linear, so its gradient depends only on the shape of the input."""
    (cotangent,) = as_array(inputs["Out@GRAD"])
    shape = inputs["XShape"][0].shape[1:] if "XShape" in inputs else inputs["X"][0].shape
    return {"X": [jnp.zeros(shape, cotangent.dtype)], "Out@GRAD": [cotangent]}, {"shape": cotangent.shape}


def _uses_running_statistics(attrs: Attrs) -> bool:
    return bool(attrs.get("use_global_stats") or attrs.get("is_test"))


def _get_omitted_statistics(attrs: Attrs) -> tuple[str, ...]:
    return () if _uses_running_statistics(attrs) else ("Mean", "Variance")


def _restore_batch_norm(inputs: Slots, attrs: Attrs) -> tuple[Slots, Attrs]:
    """In training the running statistics are not passed, and do not affect the output."""
    attrs = {**attrs, "use_global_stats": _uses_running_statistics(attrs)}
    x = inputs["X"][0]
    channels_last = attrs.get("data_layout", attrs.get("data_format", "NCHW")).endswith("C")
    unused = [jnp.ones(x.shape[-1 if channels_last else 1], jnp.float32)]
    return {"Mean": unused, "Variance": unused, **inputs}, attrs


_SAVED_STATISTICS = ("SavedMean", "SavedVariance", "ReserveSpace", "MeanOut", "VarianceOut")
MAPPERS.update(
    batch_norm_grad=_GradientMapper(
        "batch_norm",
        ("X", "Scale", "Bias"),
        "Y",
        _SAVED_STATISTICS,
        get_omitted_slots=_get_omitted_statistics,
        restore=_restore_batch_norm,
    ),
    conv2d_grad=_GradientMapper("conv2d", ("Input", "Filter"), "Output"),
    elementwise_add_grad=_GradientMapper("elementwise_add", ("X", "Y")),
    pool2d_grad=_GradientMapper("pool2d", ("X",)),
    relu_grad=_GradientMapper("relu", ("X",), substitute_slot="Out", restore=_restore_relu),
    reshape_grad=_GradientMapper("reshape", ("X",), restore=_restore_reshape),
    reshape2_grad=_GradientMapper(
        "reshape2", ("X",), unused_slots=("XShape",), substitute_slot="XShape", restore=_restore_reshape
    ),
)
