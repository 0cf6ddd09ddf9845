"""The benchmark of whole programs: each program's results under `install()`, the comparison and the command."""

import dataclasses
import json
import pathlib
import subprocess
import sys

import jax
import numpy as np
import pytest

from benchmarks.programs import command, measurement
from benchmarks.programs.profiling import sum_self_times
from benchmarks.programs.program import Kind, Program
from benchmarks.programs.report import format_kind_means

SORT_PROGRAM = Program("sort", Kind.COVERED, lambda rng, sizes: (jax.numpy.sort, (rng.normal(size=5000),)))


def get_marks(program):
    """Only the programs of a library that the `test` extra lacks are `live`."""
    if program.library in (None, "flax"):
        return [pytest.mark.slow]
    # dynamax has invalid escape sequences, which warn when it is imported without cached bytecode.
    return [pytest.mark.live, pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::SyntaxWarning")]


@pytest.mark.parametrize("program", [pytest.param(p, id=p.name, marks=get_marks(p)) for p in command.PROGRAMS])
def test_program_has_the_results_of_stock_jax(program):
    if not program.is_available:
        pytest.skip(f"{program.library} is not installed")
    # The programs use JAX's default promotion rules, as their users' programs do.
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        measurement.compile_program(program, scale=0.25).verify_results()


def test_only_the_installed_variant_calls_a_kernel():
    executables = measurement.compile_program(SORT_PROGRAM).executables
    kernel_call = 'custom_call_target="jaxops_'
    assert [variant for variant in executables if kernel_call in executables[variant].as_text()] == ["installed"]


@pytest.mark.parametrize(
    ("dtype", "error", "max_mismatch_fraction", "is_accepted"),
    [
        ("float32", 1e-5, 0, True),
        ("float32", 1e-3, 0, False),
        ("float32", np.nan, 0, False),
        ("int32", 1, 0, False),
        ("int32", 1, 0.02, True),
        ("int32", 1, 0.01, False),
    ],
)
def test_comparison_applies_the_limits_of_the_program(dtype, error, max_mismatch_fraction, is_accepted):
    program = dataclasses.replace(SORT_PROGRAM, max_mismatch_fraction=max_mismatch_fraction)
    actual, expected = np.ones((2, 100), dtype)
    actual[:2] += error
    if is_accepted:
        measurement.compare_results(program, [actual], [expected], "installed")
    else:
        with pytest.raises(AssertionError, match=r"installed differs .* 2 of 100 elements of result\[0\]"):
            measurement.compare_results(program, [actual], [expected], "installed")


def test_self_times_exclude_later_ops():
    intervals = [(0, 10, "loop"), (1, 3, "body"), (4, 7, "async"), (5, 8, "body"), (12, 13, "copy")]
    assert sum_self_times(intervals) == {"loop": 4, "body": 5, "async": 1, "copy": 1}


@pytest.mark.parametrize(
    ("kind", "ratios", "expected"),
    [("covered", (4, 16), "yes"), ("covered", (2, 12), "no"), ("other", (1, 1), "yes"), ("other", (0.9, 2), "no")],
)
def test_targets_apply_to_the_geometric_mean_and_the_minimum(kind, ratios, expected):
    results = [{"kind": kind, "seconds": {"stock": ratio, "installed": 1, "portable": 1}} for ratio in ratios]
    (cells,) = format_kind_means(results)
    assert cells[-1] == expected


def test_a_wrong_result_is_not_timed_and_a_missing_library_is_named(monkeypatch, capsys):
    offsets = iter(range(3))
    inconsistent_program = Program("inconsistent", Kind.OTHER, lambda *_: (lambda x: x + next(offsets), (1,)))
    unavailable_program = dataclasses.replace(SORT_PROGRAM, name="unavailable", library="absent_library")
    monkeypatch.setattr(command, "PROGRAMS", [inconsistent_program, unavailable_program])
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert command.main([]) == 1
    output = capsys.readouterr().out
    assert "inconsistent: not timed: installed differs" in output
    assert "extra `programs`: unavailable." in output


@pytest.mark.live
def test_command_profiles_and_its_results_are_published(tmp_path):
    def run_module(*arguments):
        checkout = pathlib.Path(__file__).parents[1]
        return subprocess.check_output([sys.executable, "-m", *arguments], cwd=checkout, text=True)

    results_path = tmp_path / "results.json"
    options = "--match", "ranking", "--scale", "0.05", "--seconds", "0.01", "--profile", "stock", "--json", results_path
    assert "ms  sort (f32[100,500], s32[100,500])" in run_module("benchmarks.programs", *options)
    (result,) = json.loads(results_path.read_text())["programs"]
    run_module("benchmarks.publish", results_path, "--output-directory", tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"results.json", "programs.md", "programs.png"}
    ratio = result["seconds"]["stock"] / result["seconds"]["installed"]
    assert f"| covered | 1 | {ratio:.2f} |" in (tmp_path / "programs.md").read_text()
