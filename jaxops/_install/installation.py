"""Turning the overrides on and off."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from jaxops._core.dispatch import is_installed
from jaxops._install import convolution, decompositions, linalg, matrix_product, ordering, random, scans, segments
from jaxops._install.lowering_table import wrap_cpu_rules

OVERRIDES = tuple(
    override
    for family in (ordering, scans, segments, linalg, decompositions, matrix_product, random, convolution)
    for override in family.OVERRIDES
)

_lock = threading.RLock()
_reference_count = 0
_wrapped_rules = contextlib.ExitStack()
_installation = contextlib.ExitStack()


@contextlib.contextmanager
def hold_overrides() -> Iterator[None]:
    """Keep the overrides in JAX's table. While `is_installed` is false they only report to `explain`."""
    global _reference_count
    with _lock:
        if not _reference_count:
            _wrapped_rules.enter_context(wrap_cpu_rules({x.primitive: x.lower_primitive for x in OVERRIDES}))
        _reference_count += 1
    try:
        yield
    finally:
        with _lock:
            _reference_count -= 1
            if not _reference_count:
                _wrapped_rules.close()


def install() -> None:
    """Run JAX's own primitives on jaxops' implementations where those are faster, in every library and thread.

    It changes speed and not meaning: see [the manual](install.md). A second call does nothing. Functions that were
    compiled before the call compile again, so call it at the start of a program.

    Raises:
        RuntimeError: the lowering rules of this version of JAX cannot be read. Then nothing has changed.

    Example:
        >>> jaxops.install()
        >>> jaxops.explain(jnp.cumsum, jnp.ones(500_000))
        prefix_sum(float32[500000, 1]): cpu:prefix_sum
        lax.cumsum(float32[500000]): replaced
        >>> jaxops.uninstall()
    """
    with _lock:
        if not is_installed.value:
            _installation.enter_context(hold_overrides())
            is_installed.set_global(True)


def uninstall() -> None:
    """Restore JAX's own rules. Without a preceding `install()` it does nothing."""
    with _lock:
        is_installed.set_global(False)
        _installation.close()


def load_ipython_extension(shell: Any) -> None:
    """`%load_ext jaxops` calls `install()`."""
    install()


def unload_ipython_extension(shell: Any) -> None:
    """`%unload_ext jaxops` calls `uninstall()`."""
    uninstall()
