"""Compiling and inspecting programs. Compilation dominates a check's time, so checks share one program per case."""

import contextlib
import functools
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from jaxops.testing.comparison import is_key
from jaxops.testing.spec import Case


@functools.lru_cache(maxsize=64)
def compile_case(fn: Callable[..., Any], case: Case) -> jax.stages.Compiled:
    """`fn` compiled for the case's arrays."""
    return jax.jit(case.bind(fn)).lower(*case.arrays).compile()


def make_case_function(fn: Callable[..., Any], case: Case) -> Callable[..., Any]:
    """`fn` as a function of arrays like the case's: compiled if the case can be traced."""
    return compile_case(fn, case) if case.traceable else case.bind(fn)


def copy_to_host(tree: Any) -> Any:
    """JAX arrays as NumPy arrays. PRNG keys have no such form, and stay as they are."""
    return jax.tree.map(lambda x: np.asarray(x) if isinstance(x, jax.Array) and not is_key(x) else x, tree)


@contextlib.contextmanager
def count_compilations() -> Iterator[list[str]]:
    """Yield a list that collects the name of every program that JAX lowers for compilation inside the `with`."""
    programs: list[str] = []

    def record_event(event: str, duration_secs: float, **details: str | int) -> None:
        if event == "/jax/core/compile/jaxpr_to_mlir_module_duration":
            programs.append(str(details.get("fun_name")))

    jax.monitoring.register_event_duration_secs_listener(record_event)
    try:
        yield programs
    finally:
        jax.monitoring.unregister_event_duration_listener(record_event)


def collectives(program: jax.stages.Compiled) -> list[tuple[str, int]]:
    """Each collective in a compiled program, with its result bytes on one device. One in a loop is listed once."""
    name_pattern = "all-gather|all-to-all|all-reduce|collective-permute|reduce-scatter"
    matches = re.findall(rf"= (.*?) ({name_pattern})(?:-start)?\(", program.as_text() or "")

    def count_bytes(bits: str, lengths: str) -> int:
        return int(bits or 8) // 8 * math.prod(map(int, re.findall(r"\d+", lengths)))

    array_pattern = r"[a-z]+(\d*)\[([\d,]*)\]"
    return [(name, sum(count_bytes(*array) for array in re.findall(array_pattern, types))) for types, name in matches]
