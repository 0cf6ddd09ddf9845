"""The selection of an implementation, and the two context managers that steer it."""

import contextlib
import contextvars
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
from jax.experimental.xla_metadata import set_xla_metadata

from jaxops._core.implementation import Implementation, LoweringContext, Outputs
from jaxops._core.kernel_loading import KernelUnavailableError, report_kernel_failure

# Below this many elements no kernel gains enough to pay for importing Numba.
MIN_KERNEL_SIZE = 1024
# Below this many elements NumPy finishes before the kernels' threads have started.
MIN_EAGER_KERNEL_SIZE = 1 << 17


class DispatchOptions(NamedTuple):
    is_portable: bool = False
    forced_name: str | None = None


class Choice(NamedTuple):
    """The implementation that one use of a primitive gets."""

    primitive: str
    operands: str
    implementation: str
    is_kernel: bool
    rejections: tuple[tuple[str, str], ...]
    """The name of each earlier implementation for this platform, and why it was not selected."""
    candidates: tuple[str, ...]
    """The names of all of the primitive's implementations."""


# Part of every `jit` cache key. Primitives record it when they are bound: by lowering, the `with` has ended.
dispatch_options = jax.make_user_context(DispatchOptions())
# Set globally by `install()`. It is in the cache keys too, so functions that were already compiled lower again.
is_installed = jax.make_user_context(False)
recorded_choices: contextvars.ContextVar[list[Choice] | None] = contextvars.ContextVar("jaxops_choices", default=None)
_implementations_by_name: dict[str, list[Implementation]] = {}


_PORTABLE_METADATA = "jaxops_portable"


@contextlib.contextmanager
def portable() -> Iterator[None]:
    """Run jaxops as plain XLA, with no kernel. Holds inside and outside `jit`."""
    # JAX's own primitives do not record `dispatch_options`, but they do record XLA metadata.
    metadata = {_PORTABLE_METADATA: True} if is_installed.value else {}
    with dispatch_options(dispatch_options.value._replace(is_portable=True)), set_xla_metadata(**metadata):
        yield


def restore_portable_scope(equation_context: Any) -> contextlib.AbstractContextManager[None]:
    """`portable()`, if one of JAX's own primitives was bound inside it."""
    was_portable = _PORTABLE_METADATA in (getattr(equation_context, "xla_metadata", None) or ())
    return portable() if was_portable else contextlib.nullcontext()


@contextlib.contextmanager
def force_implementation(name: str) -> Iterator[None]:
    """Select the implementation `name`, as `explain` reports it, wherever it supports the operands.

    It is selected whatever its platform and speed, so this is for tests and measurements. "portable" is the reference
    of every primitive. Primitives that have no implementation of this name select as usual.

    >>> with jaxops.force_implementation("portable"):
    ...     jaxops.explain(jaxops.sort, jnp.ones(5000))
    sort(float32[5000]): portable
    """
    if name not in _implementations_by_name:
        names = ", ".join(sorted(_implementations_by_name))
        raise ValueError(f"force_implementation: no implementation has the `name` {name!r}. Use one of {names}.")
    with dispatch_options(dispatch_options.value._replace(forced_name=name)):
        yield


def register_implementations(implementations: Sequence[Implementation]) -> None:
    for implementation in implementations:
        _implementations_by_name.setdefault(implementation.name, []).append(implementation)


def allows_numpy_operands() -> bool:
    """False while an implementation is forced that only XLA can run."""
    name = dispatch_options.value.forced_name
    return name is None or any(implementation.accepts_numpy for implementation in _implementations_by_name[name])


def _get_rejection_reason(
    implementation: Implementation, is_forced: bool, context: LoweringContext, operands: Sequence[Any], params: Any
) -> str | None:
    if implementation.is_kernel:
        if dispatch_options.value.is_portable:
            return "jaxops.portable() is on"
        min_size = MIN_EAGER_KERNEL_SIZE if context.is_eager else implementation.min_traced_size or MIN_KERNEL_SIZE
        if not is_forced and not context.is_exported and context.max_array_size < min_size:
            return f"the arrays have fewer than {min_size} elements"
    reason = implementation.get_unsupported_reason(context, *operands, **params)
    return reason if reason or is_forced else implementation.get_unprofitable_reason(context, *operands, **params)


def _order_candidates(
    implementations: Sequence[Implementation], context: LoweringContext
) -> list[tuple[Implementation, bool]]:
    """The implementations to try, each with whether it is forced."""
    usable = [x for x in implementations if (x.accepts_numpy if context.is_eager else x.accepts_tracers)]
    forced = [x for x in usable if x.name == dispatch_options.value.forced_name]
    others = [x for x in usable if x not in forced and context.platform in (x.platforms or (context.platform,))]
    return [(x, x in forced) for x in forced + others]


def format_operands(operands: Sequence[Any]) -> str:
    return ", ".join(f"{x.dtype}{list(x.shape)}" for x in operands)


def select_implementation(
    implementations: Sequence[Implementation], context: LoweringContext, operands: Sequence[Any], params: dict[str, Any]
) -> Implementation:
    """The implementation that `run_first_applicable` tries first. `operands` may be abstract."""
    candidates = _order_candidates(implementations, context)
    return next(x for x, is_forced in candidates if not _get_rejection_reason(x, is_forced, context, operands, params))


def run_first_applicable(
    primitive_name: str,
    implementations: Sequence[Implementation],
    context: LoweringContext,
    operands: Sequence[Any],
    params: dict[str, Any],
) -> Outputs:
    """Compute a primitive's outputs with the first implementation that gives no reason against it."""
    choices = recorded_choices.get()
    rejections: list[tuple[str, str]] = []
    choice_count = len(choices or ())
    for implementation, is_forced in _order_candidates(implementations, context):
        if (reason := _get_rejection_reason(implementation, is_forced, context, operands, params)) is None:
            if choices is not None:
                names = tuple(x.name for x in implementations)
                selection = implementation.name, implementation.is_kernel, tuple(rejections)
                choices.append(Choice(primitive_name, format_operands(operands), *selection, names))
            try:
                return implementation.compute_outputs(context, *operands, **params)
            except KernelUnavailableError as error:
                del (choices or [])[choice_count:]
                reason = report_kernel_failure(error)
        rejections.append((implementation.name, reason))
    raise AssertionError(f"{primitive_name}: the last implementation must accept all operands, but gave {rejections}")
