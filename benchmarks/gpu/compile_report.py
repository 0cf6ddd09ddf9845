"""Compile every op, its gradient and the Paddle test models for an H100, beside stock JAX. No GPU is needed.

Prints counts, which are not times. Fails on a compile error, on a host synchronisation or a comparison sort that stock
JAX does not have, and on more than 1.25 times its bytes.
"""

# ruff: noqa: E402

import argparse
import collections
import contextlib
import functools
import math
import os
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax

# The CUDA backend would need a GPU. This precedes the specs, whose import starts the backends.
jax.config.update("jax_platforms", "cpu")

from benchmarks.gpu import calls
from benchmarks.gpu.compiler import compile_for_gpu
from benchmarks.gpu.criteria import Comparison, find_failures
from benchmarks.gpu.exemptions import EXEMPTIONS
from benchmarks.gpu.scheduler import Job, Scheduler
from benchmarks.gpu.tables import format_table, summarize_ratios
from tests.specs import SPECS, SPECS_BY_NAME
from tests.test_public_ops import NAMESPACES, list_public_ops

_TIMEOUT_SECONDS = 600


def compare_call(call: calls.Call, *, is_thorough: bool = False) -> Comparison:
    """Code generation takes most of the time, so it runs only for a primary call, or with `is_thorough`."""
    compile_function = functools.partial(compile_for_gpu, generates_code=is_thorough or call.is_primary)
    with jax.enable_x64(call.x64):
        try:
            program = compile_function(call.function, call.arrays)
        except Exception as error:
            return Comparison(call.op, call.title, None, error=f"{type(error).__name__}: {error}")
        stock_program = None
        with contextlib.suppress(TypeError, NotImplementedError):  # stock JAX lacks some dtypes and derivatives
            if call.stock_function:
                stock_program = compile_function(call.stock_function, call.arrays)
    return Comparison(call.op, call.title, program, stock_program)


def compare_group(kind: str, key: Any, is_thorough: bool, acquire_device: Callable[[], bool]) -> dict[str, Any]:
    """A job that compares the calls of one op, model or benchmark row."""
    generate_calls = {
        "op": lambda name: calls.generate_op_calls(SPECS_BY_NAME[name]),
        "model": calls.generate_model_calls,
        "row": calls.generate_row_calls,
    }[kind]
    comparisons = [compare_call(call, is_thorough=is_thorough) for call in generate_calls(key)]
    jax.clear_caches()
    return {"comparisons": comparisons}


def find_uncovered_ops(comparisons: Iterable[Comparison]) -> list[str]:
    """The public ops of which no call was compared with stock JAX."""
    op_names = {name for namespace in NAMESPACES for name in list_public_ops(namespace)}
    return sorted(op_names - {comparison.op for comparison in comparisons if comparison.stock_program})


def _list_groups(lists_rows: bool) -> list[tuple[str, str, Any]]:
    """The name that `--op` matches, and the `kind` and `key` for `compare_group`."""
    if lists_rows:
        return [(row.op, "row", index) for index, row in enumerate(calls.list_benchmark_rows())]
    models = [(path.name, "model", path) for path in calls.list_model_paths()]
    return [(spec.name, "op", spec.name) for spec in SPECS] + models


def _parse_arguments(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu.compile_report", description=__doc__)
    add = parser.add_argument
    add("--op", nargs="+", metavar="NAME", help="only these ops or model files")
    add("--rows", action="store_true", help="report on the benchmark's rows instead, and fail only on a compile error")
    add("--by-call", action="store_true", help="print one line for each call, not for each op")
    add("--thorough", action="store_true", help="generate code for every call, not only the float32 one")
    add("--workers", type=int, default=os.process_cpu_count(), help="number of processes (default: one for each core)")
    options = parser.parse_args(arguments)
    op_names = {name for name, _, _ in _list_groups(options.rows)}
    if unknown_names := set(options.op or ()) - op_names:
        parser.error(f"--op has {', '.join(sorted(unknown_names))}. Choose from {', '.join(sorted(op_names))}.")
    if options.workers <= 0:
        parser.error(f"--workers is {options.workers}. It must be positive.")
    return options


def _list_jobs(options: argparse.Namespace) -> list[Job]:
    function = "benchmarks.gpu.compile_report:compare_group"
    return [
        Job(name, function, {"kind": kind, "key": key, "is_thorough": options.thorough})
        for name, kind, key in _list_groups(options.rows)
        if not options.op or name in options.op
    ]


def _run_jobs(jobs: Sequence[Job], worker_count: int) -> list[Comparison]:
    """In worker processes, because an internal error of the compiler aborts its process."""
    results, start_time = {}, time.monotonic()
    with contextlib.closing(Scheduler(worker_count)) as scheduler:
        for job, result in scheduler.run_jobs(collections.deque(jobs), math.inf, math.inf, _TIMEOUT_SECONDS):
            failure = [Comparison(job.title, job.title, None, error=result.get("error", ""))]
            results[jobs.index(job)] = result.get("comparisons", failure)
            print(f"{time.monotonic() - start_time:3.0f} s {job.title}", file=sys.stderr, flush=True)
    return [comparison for _, comparisons in sorted(results.items()) for comparison in comparisons]


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parse_arguments(arguments)
    comparisons = _run_jobs(_list_jobs(options), options.workers)
    print(format_table(comparisons, by_call=options.by_call), summarize_ratios(comparisons), sep="\n\n")
    checked = [x for x in comparisons if not x.program] if options.rows else comparisons
    messages, used_exemptions = find_failures(checked, EXEMPTIONS)
    if not options.op and not options.rows:
        messages += [f"{name}: no call is compared. Give it a spec." for name in find_uncovered_ops(comparisons)]
        messages += [
            f"Remove the unused exemption {x.title_pattern!r}." for x in EXEMPTIONS if x not in used_exemptions
        ]
    for message in messages:
        print(f"FAIL {message}")
    return int(bool(messages))


if __name__ == "__main__":
    sys.exit(main())
