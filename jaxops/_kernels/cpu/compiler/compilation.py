"""Compiling one function: the calling thread translates it to LLVM IR, and another generates its code."""

import contextlib
import gc
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

from numba.core.compiler_lock import global_compiler_lock

from jaxops._kernels.cpu.compiler.backend import ObjectFiles

_SWITCH_INTERVAL_SECONDS = 20e-6


@contextlib.contextmanager
def _tune_interpreter() -> Iterator[None]:
    """Pause the garbage collector and shorten the GIL's switch interval.

    Translation allocates many objects that stay alive, and each full collection traverses all of JAX's too. A backend
    thread waits one switch interval, by default 5 ms, after each of its hundreds of calls into LLVM.
    """
    was_collecting, switch_interval = gc.isenabled(), sys.getswitchinterval()
    gc.disable()
    sys.setswitchinterval(_SWITCH_INTERVAL_SECONDS)
    try:
        yield
    finally:
        sys.setswitchinterval(switch_interval)
        if was_collecting:
            gc.enable()


def compile_function(function: Callable[..., Any], signature: Any, is_c_function: bool) -> Future[ObjectFiles]:
    """Raises the errors of translation. Those of code generation are in the future."""
    with global_compiler_lock, _tune_interpreter():
        # A process that finds all of its kernels in the cache does not need these modules of Numba.
        from jaxops._kernels.cpu.compiler.target import translate_function

        return translate_function(function, signature, is_c_function).start_compilation()
