"""A replacement for the CPU lowering of one of JAX's primitives, and the decision to use it."""

import contextvars
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
from jax.extend.core import Primitive

from jaxops._core.dispatch import dispatch_options, format_operands, is_installed, restore_portable_scope
from jaxops._core.implementation import REFERENCE_NAME, Implementation, Predicate, accept_operands
from jaxops._core.lowering import count_auto_devices, is_lowering_implementation, lower_implementation

NO_KERNEL = "only a kernel would be faster, and none applies"


class Decision(NamedTuple):
    """What `install()` does with one use of one of JAX's primitives."""

    primitive: str
    operands: str
    reason: str | None
    """Why JAX's own rule runs after `install()` too, or None."""
    is_replaced: bool


recorded_decisions: contextvars.ContextVar[list[Decision] | None] = contextvars.ContextVar("decisions", default=None)


@dataclasses.dataclass(frozen=True)
class Override:
    """Each callable takes the operands and the parameters of `primitive`.

    Attributes:
        primitive: JAX's primitive.
        compute_outputs: returns a sequence of the primitive's outputs, computed with jaxops' primitives.
        get_unsupported_reason: why that would not give JAX's result, or None.
        get_unprofitable_reason: why that is not clearly faster, or None. `force_implementation` skips this.
    """

    primitive: Primitive
    compute_outputs: Callable[..., Sequence[jax.Array]]
    get_unsupported_reason: Predicate = accept_operands
    get_unprofitable_reason: Predicate = accept_operands

    def lower_primitive(self, stock_rule: Callable[..., Any], ctx: Any, *values: Any, **params: Any) -> Any:
        decisions = recorded_decisions.get()
        if is_lowering_implementation.get() or not (is_installed.value or decisions is not None):
            return stock_rule(ctx, *values, **params)
        with restore_portable_scope(ctx.jaxpr_eqn_ctx):
            reason = _get_program_reason(ctx) or self._get_operand_reason(ctx.avals_in, params)
            is_replaced = is_installed.value and reason is None
            if decisions is not None:
                decisions.append(Decision(self.primitive.name, format_operands(ctx.avals_in), reason, is_replaced))
            if is_replaced:
                return lower_implementation(functools.partial(self._compute_unfused, **params), ctx, *values)
        return stock_rule(ctx, *values, **params)

    def _compute_unfused(self, *operands: jax.Array, **params: Any) -> list[jax.Array]:
        """JAX's rule is one unit to XLA. Fused with its consumers, a replacement could be computed many times."""
        return [jax.lax.optimization_barrier(x) for x in self.compute_outputs(*operands, **params)]

    def _get_operand_reason(self, operands: Sequence[Any], params: dict[str, Any]) -> str | None:
        reason = self.get_unsupported_reason(*operands, **params)
        if reason or dispatch_options.value.forced_name:
            return reason
        return self.get_unprofitable_reason(*operands, **params)


def _get_program_reason(ctx: Any) -> str | None:
    module = ctx.module_context
    lengths = [length for aval in (*ctx.avals_in, *ctx.avals_out) for length in aval.shape]
    if module.lowering_parameters.for_export or not all(isinstance(length, int) for length in lengths):
        return "the program is exported"
    if tuple(module.platforms) != ("cpu",):
        return "the program is lowered for another platform than CPU"
    if count_auto_devices(module.axis_context) > 1:
        return "the program is partitioned; use shard_map to replace it on each device"
    if 0 in lengths:
        return "an array is empty"
    return "an array has 2**31 elements or more" if any(x.size >> 31 for x in (*ctx.avals_in, *ctx.avals_out)) else None


def get_small_size_reason(size: int, min_size: int, noun: str = "elements") -> str | None:
    return f"there are fewer than {min_size} {noun}" if size < min_size else None


def get_reference_reason(implementation: Implementation) -> str | None:
    """For a primitive whose reference implementation binds the very primitive of JAX that would be replaced."""
    return "jaxops has no faster implementation for these operands" if implementation.name == REFERENCE_NAME else None


def count_matrices(x: Any) -> int:
    return math.prod(x.shape[:-2])
