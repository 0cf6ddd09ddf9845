"""Calling Numba kernels through XLA's FFI. Importing this package raises if the two are incompatible."""

from jaxops._core.cpu_count import THREAD_COUNT
from jaxops._kernels.cpu.ffi.buffers import (
    alias_input,
    allocate_output,
    allocate_scratch,
    view_as_flat,
    view_as_unsigned,
)
from jaxops._kernels.cpu.ffi.launch import get_task_count, get_task_range, kernel, launch_kernel, select_branch
from jaxops._kernels.cpu.ffi.native import disable_inlining, inline_function, jit_function
from jaxops._kernels.cpu.ffi.self_test import run_self_test

run_self_test()

__all__ = [
    "THREAD_COUNT",
    "alias_input",
    "allocate_output",
    "allocate_scratch",
    "disable_inlining",
    "get_task_count",
    "get_task_range",
    "inline_function",
    "jit_function",
    "kernel",
    "launch_kernel",
    "select_branch",
    "view_as_flat",
    "view_as_unsigned",
]
