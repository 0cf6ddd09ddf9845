"""The cost of compiling a probe, and the bound on it. No program is executed."""

import contextlib
import os
import pathlib
import resource
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax

import jaxops
from tests.cost.probes import Probe

MAX_ADDRESS_SPACE_BYTES = 12 << 30
MAX_CORE_COUNT = 2
TIMEOUT_CPU_SECONDS = 180


class Cost(NamedTuple):
    memory_bytes: int
    """Temporaries, plus arguments, large constants and results as a scale where stock JAX needs no temporaries."""
    lowering_bytes: int
    """The growth of the peak resident size while tracing and lowering."""
    program_bytes: int
    """The text of the lowered module."""


# Each measure may be `MAX_RATIO` times stock JAX's, plus a slack that does not depend on the op or the shapes.
MAX_RATIO = 4
SLACK = Cost(memory_bytes=4 << 20, lowering_bytes=16 << 20, program_bytes=256 << 10)


def limit_resources() -> None:
    """Call this in a child process, before JAX starts its backend: a faulty probe can exhaust memory."""
    hard_limit = resource.getrlimit(resource.RLIMIT_AS)[1]
    limit = (
        MAX_ADDRESS_SPACE_BYTES if hard_limit == resource.RLIM_INFINITY else min(MAX_ADDRESS_SPACE_BYTES, hard_limit)
    )
    resource.setrlimit(resource.RLIMIT_AS, (limit, hard_limit))
    # Each thread reserves address space, and kernels allocate scratch for each.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:MAX_CORE_COUNT])


def restart_timeout() -> None:
    """The child process is terminated if a compilation never finishes. XLA cannot be interrupted otherwise."""
    hard_limit = resource.getrlimit(resource.RLIMIT_CPU)[1]
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + TIMEOUT_CPU_SECONDS, hard_limit))


def _read_peak_resident_bytes() -> int:
    return int(pathlib.Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) << 10


def _lower_probe(probe: Probe, op: Callable[..., Any]) -> tuple[jax.stages.Lowered, int]:
    pathlib.Path("/proc/self/clear_refs").write_text("5")  # resets the peak to the current resident size
    initial_bytes = _read_peak_resident_bytes()
    lowered = jax.jit(probe.transform_op(op), keep_unused=True).lower(*probe.get_shapes())
    return lowered, max(_read_peak_resident_bytes() - initial_bytes, 0)


def measure_cost(probe: Probe, op: Callable[..., Any]) -> tuple[Cost, bool]:
    """The cost, and whether the program calls a kernel."""
    lowered, lowering_bytes = _lower_probe(probe, op)
    if lowering_bytes > SLACK.lowering_bytes:  # a first call also imports Numba and compiles kernels
        jax.clear_caches()
        lowered, lowering_bytes = _lower_probe(probe, op)
    memory, text = lowered.compile().memory_analysis(), lowered.as_text()
    memory_bytes = memory.temp_size_in_bytes + memory.argument_size_in_bytes + memory.output_size_in_bytes
    return Cost(memory_bytes, lowering_bytes, len(text)), "custom_call @jaxops_" in text


def find_excess_costs(op: Callable[..., Any], stock_op: Callable[..., Any], probes: Iterable[Probe]) -> list[str]:
    """One message for each measure over its bound, with kernels and without."""
    messages, compared_count = [], 0
    for probe in probes:
        print(probe, flush=True)  # identifies the probe if the process is terminated
        with jax.enable_x64(probe.case.x64):
            try:
                stock_cost, _ = measure_cost(probe, stock_op)
            except (TypeError, NotImplementedError):  # stock JAX lacks some dtypes and derivatives
                continue
            compared_count += 1
            for name, mode in (("default", contextlib.nullcontext), ("portable", jaxops.portable)):
                with mode():
                    cost, calls_kernel = measure_cost(probe, op)
                messages += [
                    f"{probe}, {name}: {measure} is {actual:,}, and {stock:,} in stock JAX"
                    for measure, actual, stock, slack in zip(Cost._fields, cost, stock_cost, SLACK)
                    if actual > MAX_RATIO * stock + slack
                ]
                if probe.shares_operand and cost.memory_bytes > probe.count_broadcast_bytes() // MAX_RATIO:
                    messages.append(f"{probe}, {name}: an unmapped array is repeated, in {cost.memory_bytes:,} bytes")
                if not calls_kernel:
                    break
    return messages if compared_count else ["stock JAX rejected every probe"]
