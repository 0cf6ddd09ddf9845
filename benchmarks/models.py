"""Time Paddle models through jaxops.paddle against Paddle Inference with oneDNN: `python -m benchmarks.models`."""

import argparse
import functools
import statistics
import tempfile
import time
from pathlib import Path

import jax
import numpy as np

import jaxops.paddle
from benchmarks.support.paddle_models import MODEL_NAMES, get_model
from jaxops.testing import time_in_turns

OCR_TARGET, MEAN_TARGET, MIN_TARGET = 1.5, 1.2, 0.8


def measure_model(name: str, model_directory: Path) -> float:
    """Print a model's row of the table, and return its ratio."""
    model = get_model(name, model_directory)
    start_time = time.perf_counter()
    program = jaxops.paddle.load(model.path)
    load_end_time = time.perf_counter()
    arguments = jax.device_put((program.params, model.input))
    compiled = jax.jit(program.apply).lower(*arguments).compile()
    compile_end_time = time.perf_counter()

    calls = {
        "jaxops": functools.partial(compiled, *arguments),
        "paddle": functools.partial(model.create_predictor(), model.input),
    }
    for actual, expected in zip(jax.tree.leaves(calls["jaxops"]()), calls["paddle"](), strict=True):
        tolerance = 1e-3 * max(1, np.abs(expected).max())
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, err_msg=name)
    jaxops_ms, paddle_ms = (1000 * timing.median for timing in time_in_turns(calls, seconds=0.6).values())
    shape, ratio = " x ".join(map(str, model.input.shape)), paddle_ms / jaxops_ms
    times = f"{load_end_time - start_time:.2f} | {compile_end_time - load_end_time:.1f}"
    print(f"| {name} | {shape} | {jaxops_ms:.1f} | {paddle_ms:.1f} | {ratio:.2f} | {times} |", flush=True)
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.models", description=__doc__)
    parser.add_argument(
        "--model", nargs="+", choices=MODEL_NAMES, default=MODEL_NAMES, metavar="NAME", help=", ".join(MODEL_NAMES)
    )
    names = parser.parse_args().model
    print("| Model | Input | jaxops, ms | Paddle, ms | Ratio | Load, s | Compile, s |\n|---|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as model_directory:
        ratios = {name: measure_model(name, Path(model_directory)) for name in names}
    print(f"\nThe target for PP-OCR is {OCR_TARGET}.")
    if other_ratios := [ratio for name, ratio in ratios.items() if not name.startswith("ppocr")]:
        mean = f"geometric mean {statistics.geometric_mean(other_ratios):.2f} (target {MEAN_TARGET})"
        print(f"Other models: {mean}, minimum {min(other_ratios):.2f} (target {MIN_TARGET}).")


if __name__ == "__main__":
    main()
