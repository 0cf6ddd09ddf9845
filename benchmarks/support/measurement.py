"""Verifying and timing one row."""

import dataclasses
import functools
import itertools
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxops
from benchmarks.support.peers import INSTALLED_PEERS, bind_peer_inputs, to_numpy
from benchmarks.support.row import Row
from jaxops.testing import Case, time_in_turns
from jaxops.testing.comparison import assert_close, is_inexact

# An op is memory-bound if it takes at most this many times as long as a jitted copy of the same bytes.
MAX_MEMORY_BOUND_RATIO = 1.3
_NON_PEER_NAMES = ("jaxops", "portable", "copy")


@dataclasses.dataclass(frozen=True)
class Measurement:
    """The results of one row. `seconds` (medians) and `call_counts` have a key for each implementation."""

    family: str
    row: Row
    seconds: dict[str, float]
    call_counts: dict[str, int]
    first_call_seconds: float
    kernels: list[str]
    temporary_bytes: int | None

    @property
    def fastest_peer(self) -> str:
        return min((name for name in self.seconds if name not in _NON_PEER_NAMES), key=self.seconds.__getitem__)

    def compute_ratio(self, numerator: str, denominator: str = "jaxops") -> float:
        """The ratio of two implementations' times."""
        return self.seconds[numerator] / self.seconds[denominator]

    @property
    def is_memory_bound(self) -> bool:
        return "copy" in self.seconds and self.compute_ratio("jaxops", "copy") <= MAX_MEMORY_BOUND_RATIO

    @property
    def meets_target(self) -> bool:
        row = self.row
        if row.max_temporary_bytes is not None and (self.temporary_bytes or 0) > row.max_temporary_bytes:
            return False
        targets = [(self.fastest_peer, row.target), ("jax", row.stock_target)]
        outcomes = [self.compute_ratio(peer) >= target for peer, target in targets if target is not None]
        return self.is_memory_bound or (bool(outcomes) and all(outcomes))


class PreparedRow:
    """A row's implementations, compiled and bound to their inputs.

    The first call of each raises AssertionError if its result differs from that of jaxops. Given `forced_name`, the
    only implementations are jaxops and, under that name, jaxops with that implementation forced.
    """

    def __init__(self, family: str, row: Row, forced_name: str | None = None) -> None:
        self.family, self.row, self.case = family, row, Case(*row.make_inputs(np.random.default_rng(0)))
        self.compile_seconds, self.temporary_bytes = 0.0, None
        self.check_result: Callable[[str, Any], None] | None = _make_result_checker(row, self.case)
        with jax.enable_x64(self.case.x64):
            if forced_name:
                self.calls = self._compile_forced_calls(forced_name)
            else:
                self.calls = self._make_eager_calls() if row.varies_shape else self._compile_calls()

    def _get_jax_functions(self) -> dict[str, Callable[..., Any]]:
        op = self.row.implementations["jaxops"]
        return {"jaxops": op, "portable": jaxops.portable()(op), "jax": self.row.implementations["jax"]}

    def _make_eager_calls(self) -> dict[str, Callable[[], Any]]:
        return {name: _bind_varying_shapes(fn, self.case) for name, fn in self._get_jax_functions().items()}

    def _compile_calls(self) -> dict[str, Callable[[], Any]]:
        functions, case, start_time = self._get_jax_functions(), self.case, time.perf_counter()
        program = _compile_function(functions["jaxops"], case)
        self.compile_seconds = time.perf_counter() - start_time
        self.temporary_bytes = getattr(program.memory_analysis(), "temp_size_in_bytes", None)
        programs = {
            "jaxops": program,
            "portable": _compile_function(functions["portable"], case) if self._list_kernels() else program,
            "jax": _compile_function(functions["jax"], case),
        }
        arrays = jax.device_put(case.arrays)
        calls = {name: functools.partial(compiled, *arrays) for name, compiled in programs.items()}
        # NumPy's functions dispatch to CuPy for CuPy's arrays.
        implementations = {"cupy": self.row.implementations.get("numpy"), **self.row.implementations}
        for peer in INSTALLED_PEERS:
            if fn := implementations.get(peer):
                calls[peer] = bind_peer_inputs(peer, case.bind(fn), case.arrays)
        # The copy reads and writes as many bytes in total as the op's arguments and results occupy.
        return calls | {"copy": _compile_copy(_count_bytes((case.arrays, program.out_info)) // 2)}

    def _compile_forced_calls(self, forced_name: str) -> dict[str, Callable[[], Any]]:
        op, arrays = self.row.implementations["jaxops"], jax.device_put(self.case.arrays)
        functions = {"jaxops": op, forced_name: jaxops.force_implementation(forced_name)(op)}
        return {name: functools.partial(_compile_function(fn, self.case), *arrays) for name, fn in functions.items()}

    def _list_kernels(self) -> list[str]:
        choices = jaxops.explain(self.case.bind(self.row.implementations["jaxops"]), *self.case.arrays)
        return sorted({choice.implementation for choice in choices if choice.is_kernel})

    def verify_results(self) -> None:
        """Make and check the first calls now. Otherwise `measure_times` does."""
        with jax.enable_x64(self.case.x64):
            for name, call in self.calls.items():
                self.check_result(name, call())
        self.check_result = None

    def measure_times(self, seconds: float) -> Measurement:
        with jax.enable_x64(self.case.x64):
            timings = time_in_turns(self.calls, seconds=seconds, too_slow=2, check=self.check_result)
            return Measurement(
                self.family,
                self.row,
                seconds={name: timing.median for name, timing in timings.items()},
                call_counts={name: timing.calls for name, timing in timings.items()},
                first_call_seconds=self.compile_seconds + timings["jaxops"].first_call,
                kernels=self._list_kernels(),
                temporary_bytes=self.temporary_bytes,
            )


def _compile_function(fn: Callable[..., Any], case: Case) -> jax.stages.Compiled:
    # Ahead of time, so that a very slow implementation can be timed by its first call alone.
    return jax.jit(case.bind(fn)).lower(*case.arrays).compile()


def _bind_varying_shapes(fn: Callable[..., Any], case: Case) -> Callable[[], Any]:
    """Each call passes a first argument that is one element shorter, down to half of its length."""
    x, *other_arguments = case.args
    lengths = itertools.cycle(range(len(x), len(x) // 2, -1))
    return lambda: fn(jax.device_put(x[: next(lengths)]), *other_arguments)


def _count_bytes(tree: Any) -> int:
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(tree))


def _compile_copy(byte_count: int) -> Callable[[], jax.Array]:
    source = jnp.array(np.ones(-(-byte_count // 4), np.uint32))
    return functools.partial(jax.jit(jnp.copy).lower(source).compile(), source)


def _make_result_checker(row: Row, case: Case) -> Callable[[str, Any], None]:
    """A function that compares each implementation's result with that of jaxops, which it must receive first."""
    expected_arrays: list[np.ndarray] = []

    def check_result(name: str, result: Any) -> None:
        if name == "copy":
            return
        arrays = to_numpy(result)
        if row.summarize_result:
            arrays = [np.asarray(x) for x in row.summarize_result(arrays, *case.args)]
        if name == "jaxops":
            expected_arrays.extend(arrays)
            return
        label = f"{name} differs from jaxops"
        shapes, expected_shapes = [x.shape for x in arrays], [x.shape for x in expected_arrays]
        if shapes != expected_shapes:
            raise AssertionError(f"{label}: shapes {shapes} and {expected_shapes}")
        for actual, expected in zip(arrays, expected_arrays):
            if row.tolerance and is_inexact(expected):
                assert_close(actual, expected, row.tolerance, label)
            elif not np.array_equal(actual, expected):
                raise AssertionError(f"{label} in {np.count_nonzero(actual != expected)} of {expected.size} elements")

    return check_result
