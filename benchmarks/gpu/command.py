"""Test jaxops on the GPU, then time it beside stock JAX, PyTorch and CuPy, within a fixed time.

Each result is printed and appended to OUTPUT_DIRECTORY/results.jsonl as it arrives. Without a GPU, all of it runs on
the CPU, as a rehearsal.
"""

import argparse
import collections
import contextlib
import json
import os
import pathlib
import statistics
import time
from collections.abc import Sequence
from typing import Any

from benchmarks.gpu.scheduler import Job, Scheduler
from benchmarks.support.formatting import format_number

# Each phase's share of the time. Time that a phase leaves is divided among the later ones.
#   tests: values and gradients against the CPU
#   rows: the benchmark
#   alternatives: each row with each other implementation of its primitives forced
#   implementations: each implementation against its primitive's reference, both on the GPU
PHASE_SHARES = {"tests": 5, "rows": 9, "alternatives": 5, "implementations": 1}
_PEER_NAMES = ("jax", "torch", "cupy", "numpy", "paddle")

Record = dict[str, Any]


def _parse_arguments(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    add = parser.add_argument
    add("output_directory", type=pathlib.Path, metavar="OUTPUT_DIRECTORY")
    add("--op", nargs="+", metavar="NAME", help="only these ops; a family's name selects its benchmark rows")
    add("--phase", nargs="+", choices=PHASE_SHARES, default=PHASE_SHARES, help="only these phases")
    add("--seconds", type=float, default=525, help="time limit of the whole run (default 525)")
    add("--timeout", type=float, default=60, help="time limit of one test or row (default 60)")
    add("--scale", type=float, default=8, help="multiply the sizes of all but the largest rows by this (default 8)")
    add("--workers", type=int, default=12, help="number of processes (default 12)")
    options = parser.parse_args(arguments)
    for name in ("seconds", "timeout", "scale", "workers"):
        if getattr(options, name) <= 0:
            parser.error(f"--{name} is {getattr(options, name)}. It must be positive.")
    if "alternatives" in options.phase and "rows" not in options.phase:
        parser.error("the phase 'alternatives' repeats the rows that the phase 'rows' has timed. Select both.")
    return options


def _get_ratios(record: Record) -> dict[str, float]:
    """Each peer's time over jaxops' time."""
    seconds = record.get("seconds", {})
    return {name: seconds[name] / seconds["jaxops"] for name in _PEER_NAMES if name in seconds}


def _has_failed(record: Record) -> bool:
    """An error in PyTorch or CuPy only removes that peer from the row."""
    return "error" in record or any(name == "jax" or name not in _PEER_NAMES for name in record.get("errors", ()))


def _format_record(record: Record) -> str:
    details = [f"{name} {format_number(1e6 * seconds)} us" for name, seconds in record.get("seconds", {}).items()]
    if ratios := _get_ratios(record):
        details.append(f"ratio {format_number(min(ratios.values()))}")
    details += [f"{name} failed" for name in record.get("errors", ())]
    if "error" in record:
        details.append(" ".join(record["error"].split())[-240:])
    return (
        f"{'FAIL' if _has_failed(record) else 'ok':4} {record['title']:.160}{': ' * bool(details)}{', '.join(details)}"
    )


def summarize_records(records: Sequence[Record], unfinished_counts: dict[str, int]) -> str:
    lines = [f"FAIL {record['title']:.160}" for record in records if _has_failed(record)]
    ratios_by_title = {record["title"]: ratios for record in records if (ratios := _get_ratios(record))}
    stock_ratios = {title: ratios["jax"] for title, ratios in ratios_by_title.items() if "jax" in ratios}
    lines += [f"Behind stock JAX: {title}: {ratio:.2f}" for title, ratio in stock_ratios.items() if ratio < 1]
    if stock_ratios:
        peer_mean = statistics.geometric_mean(min(ratios.values()) for ratios in ratios_by_title.values())
        stock_mean = statistics.geometric_mean(stock_ratios.values())
        lines.append(f"Geometric means: {peer_mean:.2f} to the fastest peer, {stock_mean:.2f} to stock JAX")
    for phase, unfinished_count in unfinished_counts.items():
        failures = [_has_failed(record) for record in records if record["phase"] == phase]
        lines.append(f"{phase}: {failures.count(False)} passed, {sum(failures)} failed, {unfinished_count} not run")
    return "\n".join(lines)


def _list_alternative_jobs(job: Job, record: Record) -> list[Job]:
    return [
        Job(f"{job.title}, forcing {name}", job.function, job.arguments | {"forced_name": name})
        for name in record.get("alternatives", ())
    ]


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 1 if a test or a row failed. A job that the time limit excludes is reported, and is not an error."""
    options, start_time = _parse_arguments(arguments), time.monotonic()
    deadline = start_time + options.seconds
    options.output_directory.mkdir(parents=True, exist_ok=True)
    os.environ.pop("JAX_PLATFORMS", None)  # the tests need the CPU backend too
    phases = [phase for phase in PHASE_SHARES if phase in options.phase]
    records: list[Record] = []
    with (
        contextlib.closing(Scheduler(options.workers)) as scheduler,
        (options.output_directory / "results.jsonl").open("w", buffering=1) as results_file,
    ):
        # Every worker lists the jobs, so that all of them import the libraries concurrently.
        listing = Job("list", "benchmarks.gpu.jobs:list_jobs", {"op_names": options.op, "scale": options.scale})
        listings = collections.deque([listing] * options.workers)
        results = [result for _, result in scheduler.run_jobs(listings, deadline, deadline, options.seconds / 3)]
        if not (plan := next((result for result in results if "error" not in result), None)):
            raise SystemExit(f"No worker started. {results[0]['error'] if results else 'Increase --seconds.'}")
        if not plan["tests"] and not plan["rows"]:
            raise SystemExit(
                f"--op is {options.op}, which selects no test and no row. See `python -m benchmarks --list`."
            )
        print(json.dumps(plan["environment"]), flush=True)
        print(json.dumps(plan["environment"]), file=results_file)
        queues = {phase: collections.deque(plan.get(phase, ())) for phase in PHASE_SHARES}
        # The second pass gives any remaining time to the jobs that the first pass did not reach.
        for index, phase in enumerate(phases * 2):
            later_phases = phases[index % len(phases) :]
            share = PHASE_SHARES[phase] / sum(map(PHASE_SHARES.get, later_phases)) if index < len(phases) else 1
            start_deadline = time.monotonic() + share * (deadline - time.monotonic())
            for job, result in scheduler.run_jobs(queues[phase], start_deadline, deadline, options.timeout):
                records.append(record := {"phase": phase, "title": job.title, **result})
                queues["alternatives"] += _list_alternative_jobs(job, record)
                print(json.dumps(record), file=results_file)
                print(f"{time.monotonic() - start_time:3.0f} s {_format_record(record)}", flush=True)
    summary = summarize_records(records, {phase: len(queues[phase]) for phase in phases})
    (options.output_directory / "summary.txt").write_text(summary + "\n")
    print(summary, flush=True)
    return int(any(map(_has_failed, records)))
