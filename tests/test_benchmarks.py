"""The benchmark command, at a small scale. It imports the peers, so these tests are marked `live`."""

import json
import pathlib
import subprocess
import sys

import pytest

pytestmark = pytest.mark.live

INCORRECT_SORT_SCRIPT = """
import runpy, sys, jaxops
sys.modules["torch"] = sys.modules["paddle"] = None
jaxops.sort = lambda x, axis: x
runpy.run_module("benchmarks", run_name="__main__")
"""


def run_benchmark(program, *options, tmp_path):
    results_path = tmp_path / "results.json"
    common_options = ["--quick", "--scale", "0.01", "--seconds", "0.01", "--json", results_path]
    command = [sys.executable, *program, *common_options, *options]
    process = subprocess.run(command, cwd=pathlib.Path(__file__).parents[1], capture_output=True, text=True)
    assert results_path.exists(), process.stderr
    return process, json.loads(results_path.read_text())


def test_every_implementation_is_timed_and_the_ratio_is_to_the_fastest_peer(tmp_path):
    process, results = run_benchmark(
        ["-m", "benchmarks"], "--op", "argsort", "--match", "nearly", "--fresh", "1", tmp_path=tmp_path
    )
    assert process.returncode == 0
    (row,) = results["rows"]
    seconds = row["seconds"]
    assert seconds.keys() == {"jaxops", "portable", "copy", "jax", "numpy", "torch", "paddle"}
    assert row["ratio"] == min(seconds[peer] for peer in ("jax", "numpy", "torch", "paddle")) / seconds["jaxops"]
    assert row["name"] in process.stdout


def test_a_wrong_result_is_not_timed_and_missing_peers_are_named(tmp_path):
    process, results = run_benchmark(
        ["-c", INCORRECT_SORT_SCRIPT], "--op", "sort", "--match", "organ pipe", tmp_path=tmp_path
    )
    assert process.returncode == 1
    assert results["rows"] == []
    assert "jax differs from jaxops" in process.stdout
    assert "skipped: PyTorch, Paddle" in process.stdout
