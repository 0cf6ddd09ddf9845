"""CPU kernels as implementations. Their modules import Numba, so each is loaded when it is first considered."""

import contextvars
import functools
import importlib
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any

from jaxops._core.implementation import Implementation, LoweringContext, Outputs

_KERNEL_PACKAGE = "jaxops._kernels.cpu"

_reported_causes: set[tuple[type, str]] = set()
_deferred_steps: contextvars.ContextVar[list[Callable[[], None]] | None] = contextvars.ContextVar(
    "jaxops_deferred_steps", default=None
)


class KernelUnavailableError(Exception):
    """A kernel did not compile, or XLA rejected its handler. `__cause__` is the original error."""


def run_before_execution(step: Callable[[], None]) -> None:
    """Run `step` when the current implementation has been traced, or immediately outside of one.

    A step that waits for a kernel's code thus overlaps with the translation of the implementation's later kernels, and
    its `KernelUnavailableError` still selects the next implementation.
    """
    if (steps := _deferred_steps.get()) is None:
        step()
    else:
        steps.append(step)


def report_kernel_failure(error: BaseException) -> str:
    """The reason for `explain`. It is also a warning, the first time that this cause occurs."""
    while isinstance(error, KernelUnavailableError) and error.__cause__:
        error = error.__cause__
    reason = f"a kernel did not load: {type(error).__name__}: {' '.join(str(error).split()):.400}"
    if (cause := (type(error), str(error).partition("\n")[0])) not in _reported_causes:
        _reported_causes.add(cause)
        warnings.warn(f"jaxops: running a slower portable implementation, because {reason}", RuntimeWarning, 2)
    return reason


@functools.cache
def _import_module(name: str) -> ModuleType | str:
    """The module, or the reason that it is not available."""
    try:
        return importlib.import_module(name)
    except Exception as error:
        # A directory named `numba` on the path, such as a cache, imports as an empty package with no file.
        missing_name = error.name if isinstance(error, ImportError) and error.path is None else None
        if missing_name in ("numba", "llvmlite"):
            return "Numba is not installed; it comes with jaxops[cpu]"
        if missing_name and _KERNEL_PACKAGE.startswith(missing_name):
            return "this installation has no kernels"
        return report_kernel_failure(error)


def define_cpu_kernel(
    name: str, module_name: str, *, accepts_numpy: bool = False, min_traced_size: int | None = None
) -> Implementation:
    """The implementation `name` in the module `module_name` below `_kernels.cpu`.

    The module defines `compute_outputs`, and those of the two predicates of `Implementation` that it needs.
    """

    def load_module() -> Any:
        # Python would repeat a failing import of `ffi` for every kernel.
        ffi = _import_module(f"{_KERNEL_PACKAGE}.ffi")
        return ffi if isinstance(ffi, str) else _import_module(f"{_KERNEL_PACKAGE}.{module_name}")

    def call_predicate(predicate_name: str, *arguments: Any, **params: Any) -> str | None:
        if isinstance(module := load_module(), str):
            return module
        return getattr(module, predicate_name)(*arguments, **params) if hasattr(module, predicate_name) else None

    def get_unsupported_reason(context: LoweringContext, *operands: Any, **params: Any) -> str | None:
        if context.is_exported:
            return "a kernel cannot be exported"
        if context.is_partitioned:
            return "a kernel would gather its operands from all devices; use shard_map to run it on each"
        if not all(x.size for x in operands):
            return "an operand is empty"
        return call_predicate("get_unsupported_reason", context, *operands, **params)

    def compute_outputs(context: LoweringContext, *operands: Any, **params: Any) -> Outputs:
        steps: list[Callable[[], None]] = []
        token = _deferred_steps.set(steps)
        try:
            outputs = load_module().compute_outputs(context, *operands, **params)
        finally:
            _deferred_steps.reset(token)
        for step in steps:
            step()
        return outputs

    get_unprofitable_reason = functools.partial(call_predicate, "get_unprofitable_reason")
    return Implementation(
        name,
        compute_outputs,
        ("cpu",),
        get_unsupported_reason,
        get_unprofitable_reason,
        accepts_numpy,
        is_kernel=True,
        min_traced_size=min_traced_size,
    )
