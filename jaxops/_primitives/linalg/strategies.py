"""The JAX implementations that several linear algebra primitives have in common.

A primitive is a sequence of *stages*: factorization, row permutation, substitution, matrix product. It is written once,
as a function `(strategy, context, *operands, **params)`, and each implementation binds one `Strategy`.

JAX's routines process one matrix at a time. An *unrolled* stage is elementwise arithmetic on whole batches instead. Its
compile time grows steeply with the order of the matrices, so each stage has its own `OrderLimits`.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp

from jaxops._core.implementation import (
    Implementation,
    LoweringContext,
    Outputs,
    Predicate,
    accept_operands,
    define_jax_implementation,
)

# For fewer matrices, JAX's routines take less time to run than unrolled code takes to compile.
MIN_UNROLLED_BATCH_SIZE = 32
# From this batch size on a CPU, the large orders amortize their compile time of a second or two.
MIN_LARGE_BATCH_SIZE = 1024
# Up to this order, the row loop is faster than the all-gather that JAX's routine needs.
MAX_ROW_LOOP_ORDER = 64


class OrderLimits(NamedTuple):
    """The maximum order at which a stage is unrolled: by "portable:unrolled", "portable:unrolled_large" and
    "portable:fused".
    """

    real: int
    complex: int
    large_real: int = 0
    large_complex: int = 0
    fused_real: int = 0

    def get_max_order(self, dtype: Any, includes_large: bool) -> int:
        is_complex = jnp.issubdtype(dtype, jnp.complexfloating)
        small, large = (self.complex, self.large_complex) if is_complex else (self.real, self.large_real)
        return max(small, large) if includes_large else small


class Strategy(NamedTuple):
    """How the stages of a primitive are computed. By default all use JAX's routines."""

    unrolls: bool = False
    """Unroll each stage whose order is within its limit."""
    unrolls_large: bool = False
    """Apply the large limits."""
    uses_row_loop: bool = False
    """A substitution that is not unrolled is a loop over rows."""
    fuses: bool = False
    """Apply the limits for a GPU, and pass the elements from stage to stage, so that XLA makes one kernel of them."""
    avoids_transposes: bool = False
    """A substitution by JAX's routine solves the transposed problem, whose operands are already column-major."""
    avoids_sorts: bool = False
    """A permutation is inverted by a scatter."""

    def should_unroll(self, order: Any, dtype: Any, limits: OrderLimits) -> bool:
        max_order = limits.get_max_order(dtype, self.unrolls_large)
        if self.fuses and not jnp.issubdtype(dtype, jnp.complexfloating):
            max_order = max(max_order, limits.fused_real)
        return self.unrolls and isinstance(order, int) and 1 <= order <= max_order


JAX_ROUTINES = Strategy()
UNROLLED = Strategy(unrolls=True)
UNROLLED_LARGE = Strategy(unrolls=True, unrolls_large=True)
FUSED = Strategy(unrolls=True, fuses=True)

StrategyFunction = Callable[..., Outputs]
# Maps `(context, *operands, **params)` to the order of the matrices, and the limits of each stage that will run.
StageFunction = Callable[..., tuple[Any, Sequence[OrderLimits]]]


def define_unrolled(compute_outputs: StrategyFunction, describe_stages: StageFunction) -> Implementation:
    """The implementation "portable:unrolled", for any platform."""

    def get_unsupported_reason(context: LoweringContext, *operands: Any, **params: Any) -> str | None:
        order, stages = describe_stages(context, *operands, **params)
        if any(UNROLLED.should_unroll(order, operands[0].dtype, limits) for limits in stages):
            return None
        return f"no stage is unrolled at order {order}"

    def get_unprofitable_reason(context: LoweringContext, *operands: Any, **params: Any) -> str | None:
        if context.is_exported or context.batch_size >= MIN_UNROLLED_BATCH_SIZE:
            return None
        return f"there are fewer than {MIN_UNROLLED_BATCH_SIZE} matrices"

    return define_jax_implementation(
        "unrolled",
        functools.partial(_compute_unrolled, compute_outputs, UNROLLED),
        get_unsupported_reason=get_unsupported_reason,
        get_unprofitable_reason=get_unprofitable_reason,
    )


def define_unrolled_large(compute_outputs: StrategyFunction, describe_stages: StageFunction) -> Implementation:
    """The implementation "portable:unrolled_large", for the orders between a stage's two limits, on a CPU."""

    def get_unsupported_reason(context: LoweringContext, *operands: Any, **params: Any) -> str | None:
        order, stages = describe_stages(context, *operands, **params)
        for limits in stages:
            arguments = order, operands[0].dtype, limits
            if UNROLLED_LARGE.should_unroll(*arguments) and not UNROLLED.should_unroll(*arguments):
                return None
        return f"order {order} is outside its range"

    def get_unprofitable_reason(context: LoweringContext, *operands: Any, **params: Any) -> str | None:
        if context.is_exported:
            return "the program is exported"
        if context.batch_size < MIN_LARGE_BATCH_SIZE:
            return f"there are fewer than {MIN_LARGE_BATCH_SIZE} matrices"
        return None

    return define_jax_implementation(
        "unrolled_large",
        functools.partial(_compute_unrolled, compute_outputs, UNROLLED_LARGE),
        platforms=("cpu",),
        get_unsupported_reason=get_unsupported_reason,
        get_unprofitable_reason=get_unprofitable_reason,
    )


def define_fused(
    compute_outputs: StrategyFunction, describe_stages: StageFunction, get_size_reason: Predicate = accept_operands
) -> Implementation:
    """The implementation "portable:fused", in which a GPU thread processes one matrix.

    `get_size_reason` rejects operands within the order limits for which the kernel would take too long to compile.
    """

    def get_unsupported_reason(context: LoweringContext, *operands: Any, **params: Any) -> str | None:
        order, stages = describe_stages(context, *operands, **params)
        if all(FUSED.should_unroll(order, operands[0].dtype, limits) for limits in stages):
            return get_size_reason(context, *operands, **params)
        return f"not every stage is unrolled at order {order}"

    def get_unprofitable_reason(context: LoweringContext, *operands: Any, **params: Any) -> str | None:
        if isinstance(context.batch_size, int) and context.batch_size >= MIN_LARGE_BATCH_SIZE:
            return None
        return f"there may be fewer than {MIN_LARGE_BATCH_SIZE} matrices"

    return define_jax_implementation(
        "fused",
        functools.partial(compute_outputs, FUSED),
        platforms=("gpu",),
        get_unsupported_reason=get_unsupported_reason,
        get_unprofitable_reason=get_unprofitable_reason,
    )


def define_row_major(compute_outputs: StrategyFunction) -> Implementation:
    """The implementation "portable:row_major": JAX's routines, without the transposes that cuBLAS would need."""
    strategy = Strategy(avoids_transposes=True, avoids_sorts=True)
    return define_jax_implementation("row_major", functools.partial(compute_outputs, strategy), platforms=("gpu",))


def define_row_loop(compute_outputs: StrategyFunction) -> Implementation:
    """The implementation "portable:row_loop", for a first operand that broadcasts over a partitioned batch."""
    return define_jax_implementation(
        "row_loop",
        functools.partial(compute_outputs, Strategy(uses_row_loop=True)),
        get_unsupported_reason=_get_row_loop_unsupported_reason,
        get_unprofitable_reason=_get_row_loop_unprofitable_reason,
    )


def _compute_unrolled(
    compute_outputs: StrategyFunction, strategy: Strategy, context: LoweringContext, a: Any, *rest: Any, **params: Any
) -> Outputs:
    # A substitution above its order limit must still avoid the all-gather.
    reason = _get_row_loop_unsupported_reason(context, a) or _get_row_loop_unprofitable_reason(context, a)
    return compute_outputs(strategy._replace(uses_row_loop=reason is None), context, a, *rest, **params)


def _get_row_loop_unsupported_reason(context: LoweringContext, a: Any, *_: Any, **params: Any) -> str | None:
    order = a.shape[-1]
    return None if isinstance(order, int) and order >= 1 else f"the order is {order}"


def _get_row_loop_unprofitable_reason(context: LoweringContext, a: Any, *_: Any, **params: Any) -> str | None:
    if not context.is_partitioned:
        return "the program is not partitioned"
    if a.shape[:-2] == context.batch_shape:
        return "the matrices do not broadcast"
    return f"the order exceeds {MAX_ROW_LOOP_ORDER}" if a.shape[-1] > MAX_ROW_LOOP_ORDER else None
