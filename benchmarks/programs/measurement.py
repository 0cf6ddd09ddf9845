"""Compiling a program with and without jaxops, comparing its results and timing it."""

import contextlib
import dataclasses
import functools
import time
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

import jaxops
import jaxops.random
from benchmarks.programs.program import Kind, Program
from benchmarks.support.row import SizeSampler
from jaxops.testing import time_in_turns
from jaxops.testing.comparison import is_inexact


@contextlib.contextmanager
def _install_jaxops(*, is_portable: bool) -> Iterator[None]:
    jaxops.install()
    try:
        with jaxops.portable() if is_portable else contextlib.nullcontext():
            yield
    finally:
        jaxops.uninstall()


# "portable" is what the base install, which has no kernels, runs.
_VARIANTS = {
    "stock": contextlib.nullcontext,
    "installed": functools.partial(_install_jaxops, is_portable=False),
    "portable": functools.partial(_install_jaxops, is_portable=True),
}


@dataclasses.dataclass(frozen=True)
class CompiledProgram:
    """A program's arguments, and its executable and compile time in each variant."""

    program: Program
    arguments: tuple[Any, ...]
    executables: dict[str, jax.stages.Compiled]
    compile_seconds: dict[str, float]

    def run_variant(self, variant: str) -> Any:
        return self.executables[variant](*self.arguments)

    def verify_results(self) -> None:
        """Raises AssertionError if a result with jaxops differs from that of stock JAX."""
        expected = self.run_variant("stock")
        for variant in ("installed", "portable"):
            compare_results(self.program, self.run_variant(variant), expected, variant)

    def measure_times(self, seconds: float) -> dict[str, float]:
        """The median seconds of a call of each variant."""
        calls = {variant: functools.partial(self.run_variant, variant) for variant in self.executables}
        return {variant: timing.median for variant, timing in time_in_turns(calls, seconds=seconds).items()}


def compile_program(program: Program, *, seed: int = 0, scale: float = 1) -> CompiledProgram:
    function, arguments = program.build_workload(np.random.default_rng(seed), SizeSampler(scale=scale))
    arguments = jax.device_put(arguments)
    executables, compile_seconds = {}, {}
    for variant, enter_variant in _VARIANTS.items():
        # Otherwise a later variant's compile time would omit tracing.
        jax.clear_caches()
        if program.kind == Kind.SAMPLERS:
            function = functools.partial(function, random=jax.random if variant == "stock" else jaxops.random)
        with enter_variant():
            start_time = time.perf_counter()
            executables[variant] = jax.jit(function).lower(*arguments).compile()
            compile_seconds[variant] = time.perf_counter() - start_time
    return CompiledProgram(program, arguments, executables, compile_seconds)


def compare_results(program: Program, actual: Any, expected: Any, variant: str) -> None:
    """Raises AssertionError unless two trees of arrays agree within `program`'s limits. No NaN is accepted."""
    for (path, actual_leaf), expected_leaf in zip(
        jax.tree.leaves_with_path(jax.device_get(actual)), jax.tree.leaves(jax.device_get(expected)), strict=True
    ):
        if is_inexact(expected_leaf):
            magnitudes = np.abs(expected_leaf)
            is_match = np.abs(actual_leaf - expected_leaf) <= program.tolerance * (magnitudes + magnitudes.mean())
        else:
            is_match = actual_leaf == expected_leaf
        mismatch_count = np.count_nonzero(~is_match)
        if mismatch_count > program.max_mismatch_fraction * is_match.size:
            raise AssertionError(
                f"{variant} differs from stock JAX in {mismatch_count} of {is_match.size} elements of "
                f"result{jax.tree_util.keystr(path)}, with `tolerance` {program.tolerance:g} and "
                f"`max_mismatch_fraction` {program.max_mismatch_fraction:g}."
            )
