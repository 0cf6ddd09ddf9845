"""An implementation of a primitive, and the context in which one is selected."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

REFERENCE_NAME = "portable"
NUMPY_NAME = "numpy"

Outputs = Mapping[str, Any]
Predicate = Callable[..., str | None]


@dataclasses.dataclass(frozen=True)
class LoweringContext:
    """Where a primitive is about to run, and which of its outputs the program uses."""

    output_names: tuple[str, ...]
    platform: str
    """For dispatch alone. An implementation declares its platforms, and never tests this."""
    batch_shape: tuple[int, ...]
    device_count: int = 1
    """XLA may partition the operands over this many devices, along axes that are unknown at lowering."""
    is_exported: bool = False
    """The program must be self-contained, and any dimension may be symbolic."""
    is_eager: bool = False
    """The operands are NumPy arrays, and the implementation runs immediately."""
    max_array_size: Any = 0
    """The element count of the largest operand or output."""

    @property
    def batch_size(self) -> int:
        return math.prod(self.batch_shape)

    @property
    def is_partitioned(self) -> bool:
        return self.device_count > 1

    @property
    def shard_count(self) -> int:
        """The number of shards for a sharded implementation. At least 2, so that forcing one exercises its merge."""
        return max(self.device_count, 2)


def accept_operands(*arguments: Any, **params: Any) -> None:
    return None


@dataclasses.dataclass(frozen=True)
class Implementation:
    """One way to compute a primitive. Each callable takes `(context, *operands, **params)`.

    Attributes:
        name: what `explain` reports and `force_implementation` selects.
        compute_outputs: returns at least the outputs in `context.output_names`, by name.
        platforms: where it is selected: some of "cpu", "gpu" and "tpu", or None for all. It is correct on any.
        get_unsupported_reason: why it cannot compute these operands, or None. This holds when it is forced too.
        get_unprofitable_reason: why a later implementation is faster on supported operands, or None.
        accepts_numpy: it runs eagerly on unbatched NumPy arrays.
        accepts_tracers: it is traced into an XLA program.
        is_kernel: it runs code that XLA did not compile, so `portable()` excludes it.
        min_traced_size: replaces `MIN_KERNEL_SIZE` for a kernel that gains on smaller arrays.
    """

    name: str
    compute_outputs: Callable[..., Outputs]
    platforms: tuple[str, ...] | None = None
    get_unsupported_reason: Predicate = accept_operands
    get_unprofitable_reason: Predicate = accept_operands
    accepts_numpy: bool = False
    accepts_tracers: bool = True
    is_kernel: bool = False
    min_traced_size: int | None = None


def define_reference(compute_outputs: Callable[..., Outputs]) -> Implementation:
    """The last implementation of a primitive: plain JAX for any operands on any platform. It defines the result."""
    return Implementation(REFERENCE_NAME, compute_outputs)


def define_jax_implementation(
    algorithm: str,
    compute_outputs: Callable[..., Outputs],
    *,
    platforms: tuple[str, ...] | None = None,
    get_unsupported_reason: Predicate = accept_operands,
    get_unprofitable_reason: Predicate = accept_operands,
) -> Implementation:
    """Plain JAX that is faster than the reference on some platforms or shapes, named "portable:<algorithm>"."""
    name = f"{REFERENCE_NAME}:{algorithm}"
    return Implementation(name, compute_outputs, platforms, get_unsupported_reason, get_unprofitable_reason)


def define_numpy_implementation(compute_outputs: Callable[..., Outputs]) -> Implementation:
    """The implementation for eager calls on the host, which compiles nothing."""
    return Implementation(NUMPY_NAME, compute_outputs, accepts_numpy=True, accepts_tracers=False)


def get_unpartitioned_reason(context: LoweringContext, *operands: Any, **params: Any) -> str | None:
    return None if context.is_partitioned else "the program is not partitioned"


def define_sharded_implementation(
    compute_outputs: Callable[..., Outputs], get_unsupported_reason: Predicate = accept_operands
) -> Implementation:
    """Plain JAX for a partitioned program, in which the operands stay on their devices."""
    return Implementation(
        f"{REFERENCE_NAME}:sharded", compute_outputs, None, get_unsupported_reason, get_unpartitioned_reason
    )
