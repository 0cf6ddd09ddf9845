"""Time programs written for stock JAX before and after jaxops.install(), after comparing their results."""

import argparse
import json
import pathlib
from collections.abc import Sequence

from benchmarks.programs import epidemic, idioms, libraries, report
from benchmarks.programs.measurement import CompiledProgram, compile_program
from benchmarks.programs.profiling import profile_ops
from benchmarks.support.environment import describe_environment

PROGRAMS = [*libraries.PROGRAMS, *idioms.PROGRAMS, *epidemic.PROGRAMS]
_PROFILE_OP_COUNT = 6
_NAME_WIDTH = max(len(program.name) for program in PROGRAMS)


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.programs", description=__doc__)
    add = parser.add_argument
    add("--match", nargs="+", action="extend", metavar="TEXT", help="only programs whose name contains one of these")
    add("--scale", type=float, default=1, help="multiply each program's batch size or length by this")
    add("--seed", type=int, default=0, help="the seed of the input data (default 0)")
    add("--seconds", type=float, default=1, help="time for each variant of a program (default 1)")
    add(
        "--profile",
        nargs="?",
        const="installed",
        choices=["stock", "installed", "portable"],
        help="list the slowest XLA ops of this variant (default installed)",
    )
    add("--json", type=pathlib.Path, metavar="PATH", help="also write the results to this file")
    return parser


def _print_row(cells: Sequence[str]) -> None:
    aligned_cells = (cell.rjust(max(len(column), 7)) for cell, column in zip(cells[1:], report.ROW_COLUMNS[1:]))
    print(cells[0].ljust(_NAME_WIDTH), *aligned_cells, sep="  ", flush=True)


def _print_profile(compiled: CompiledProgram, variant: str) -> None:
    op_times = profile_ops(compiled.executables[variant], compiled.arguments)
    total_seconds = sum(seconds for _, seconds in op_times)
    for description, seconds in op_times[:_PROFILE_OP_COUNT]:
        print(f"    {seconds / total_seconds:4.0%} {1000 * seconds:7.2f} ms  {description}", flush=True)


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 1 if any results differed. A missed target is reported, and is not an error."""
    parser = _build_parser()
    options = parser.parse_args(arguments)
    if options.scale <= 0 or options.seed < 0 or options.seconds < 0:
        parser.error(
            f"--scale is {options.scale}, --seed {options.seed} and --seconds {options.seconds}. "
            "--scale must be positive, and the others at least 0."
        )
    if options.json and not options.json.parent.is_dir():
        parser.error(f"cannot write {options.json}: there is no directory {options.json.parent}.")
    programs = [program for program in PROGRAMS if any(text in program.name for text in options.match or [""])]
    if not programs:
        parser.error(f"no program matches {options.match}. The names are: {'; '.join(p.name for p in PROGRAMS)}.")

    library_names = {program.library for program in PROGRAMS if program.library}
    environment = describe_environment({"jaxops", "jax", "jaxlib", "numba", *library_names})
    print(", ".join(f"{name} {value}" for name, value in environment.items()))
    skipped_names = [program.name for program in programs if not program.is_available]
    if skipped_names:
        print(f"Skipped, for lack of a library in the extra `programs`: {'; '.join(skipped_names)}.")
    print("\nRatio: time of stock JAX / time after install(). Compile: stock / installed.")
    _print_row(report.ROW_COLUMNS)
    results, mismatches = [], {}
    for program in filter(lambda program: program.is_available, programs):
        compiled = compile_program(program, seed=options.seed, scale=options.scale)
        try:
            compiled.verify_results()
        except AssertionError as mismatch:
            mismatches[program.name] = str(mismatch)
            print(f"{program.name}: not timed: {mismatch}", flush=True)
            continue
        times = {"seconds": compiled.measure_times(options.seconds), "compile_seconds": compiled.compile_seconds}
        results.append({"name": program.name, "kind": program.kind, **times})
        _print_row(report.format_result(results[-1]))
        if options.profile:
            _print_profile(compiled, options.profile)

    print()
    for cells in report.MEAN_COLUMNS, *report.format_kind_means(results):
        print("{:7}  {:>8}  {:>14}  {:>12}  {:>7}  {:20}  {}".format(*cells))
    if options.json:
        document = {
            "environment": environment,
            "options": {name: value for name, value in vars(options).items() if name != "json"},
            "programs": results,
            "skipped": skipped_names,
            "mismatches": mismatches,
        }
        options.json.write_text(json.dumps(document, indent=1) + "\n")
    return 1 if mismatches else 0
