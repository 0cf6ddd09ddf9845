"""Time jaxops against stock JAX and the other libraries on the default device, after comparing their results."""

import argparse
import contextlib
import json
import pathlib
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import jax
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from benchmarks.rows import list_rows
from benchmarks.support import report
from benchmarks.support.environment import describe_environment
from benchmarks.support.gpu_targets import apply_gpu_targets
from benchmarks.support.measurement import Measurement, PreparedRow
from benchmarks.support.peers import IS_GPU, MISSING_PEERS
from benchmarks.support.row import Row, SizeSampler


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--op", nargs="+", action="extend", metavar="NAME", help="only these ops, or these families of ops")
    add("--match", nargs="+", action="extend", metavar="TEXT", help="only rows whose title contains one of these")
    add("--quick", action="store_true", help="omit the largest rows")
    add("--sweep", action="store_true", help="add cholesky at every n from 2 to 64")
    add("--fresh", type=int, metavar="SEED", help="sample new shapes near the nominal ones")
    add("--scale", type=float, default=1, help="multiply the numbers of elements and rows by this")
    add("--seconds", type=float, default=0.15, help="time for each implementation of a row (default 0.15)")
    add("--ahead", type=int, default=1, metavar="N", help="compile and verify N rows concurrently, then time each")
    add("--json", type=pathlib.Path, metavar="PATH", help="also write the results to this file")
    add("--list", action="store_true", help="print the rows and exit")
    return parser


def _select_rows(parser: argparse.ArgumentParser, options: argparse.Namespace) -> list[tuple[str, Row]]:
    rows = list_rows(SizeSampler(options.fresh, options.scale))
    names = {name for family, row in rows for name in (family, row.op)}
    if unknown_names := set(options.op or ()) - names:
        parser.error(f"no rows for {', '.join(sorted(unknown_names))}. Choose from {', '.join(sorted(names))}.")
    is_tier_enabled = {"default": True, "large": not options.quick, "sweep": options.sweep}
    selected = [
        (family, apply_gpu_targets(family, row) if IS_GPU else row)
        for family, row in rows
        if is_tier_enabled[row.tier]
        and (not options.op or family in options.op or row.op in options.op)
        and (not options.match or any(text in row.title for text in options.match))
    ]
    if not selected:
        parser.error("no row matches all of the filters. Use --list to see the rows.")
    return selected


def _measure_rows(rows: Sequence[tuple[str, Row]], seconds: float, mismatches: dict[str, str]) -> Iterator[Measurement]:
    @contextlib.contextmanager
    def record_errors(row: Row) -> Iterator[None]:
        try:
            yield
        except AssertionError as mismatch:
            mismatches[row.title] = str(mismatch)
        except Exception as error:
            error.add_note(f"In the row: {row.title}")
            raise

    def prepare_row(family: str, row: Row) -> PreparedRow | None:
        with record_errors(row):
            prepared_row = PreparedRow(family, row)
            if len(rows) > 1:
                prepared_row.verify_results()
            return prepared_row

    with ThreadPoolExecutor(len(rows)) as pool:
        prepared_rows = list(pool.map(prepare_row, *zip(*rows)))
    for prepared_row in filter(None, prepared_rows):
        with record_errors(prepared_row.row):
            yield prepared_row.measure_times(seconds)


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 1 if any results differed. A missed target is reported, and is not an error."""
    parser = _build_parser()
    options = parser.parse_args(arguments)
    if options.scale <= 0 or options.ahead <= 0 or options.seconds < 0:
        parser.error(
            f"--scale is {options.scale}, --ahead {options.ahead} and --seconds {options.seconds}. "
            "The first two must be positive, and --seconds at least 0."
        )
    if options.json and not options.json.parent.is_dir():
        parser.error(f"cannot write {options.json}: there is no directory {options.json.parent}.")
    rows = _select_rows(parser, options)
    console = Console(width=None if sys.stdout.isatty() else 180, highlight=False)
    if options.list:
        console.print(*(f"{family}: {row.title}" for family, row in rows), sep="\n")
        return 0

    environment = describe_environment()
    console.print(", ".join(f"{name} {value}" for name, value in environment.items()))
    if MISSING_PEERS:
        console.print(f"Not installed, and skipped: {', '.join(MISSING_PEERS)}.")
    measurements, mismatches = [], {}
    # Refreshed only between rows: a background thread would disturb the timings.
    columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), auto_refresh=False, transient=True) as progress:
        task = progress.add_task("", total=len(rows))
        for start in range(0, len(rows), options.ahead):
            progress.update(task, description=f"{rows[start][1].title:60.60}", completed=start, refresh=True)
            measurements += _measure_rows(rows[start : start + options.ahead], options.seconds, mismatches)
            # Otherwise the time of a row's first call would omit tracing that an earlier row has cached.
            jax.clear_caches()

    console.print(report.build_rows_table(measurements), report.build_means_table(measurements))
    console.print(f"Targets met: {sum(m.meets_target for m in measurements)} of {len(rows)}.")
    for title, reason in mismatches.items():
        console.print(f"Not timed: {title}: {reason}", style="red", markup=False)
    if options.json:
        results = {
            "environment": environment,
            "options": {name: value for name, value in vars(options).items() if name not in ("json", "list")},
            "missing_peers": MISSING_PEERS,
            "rows": [report.to_json(m) for m in measurements],
            "geometric_means": report.compute_geometric_means(measurements),
            "mismatches": mismatches,
        }
        options.json.write_text(json.dumps(results, indent=1) + "\n")
    return 1 if mismatches else 0
