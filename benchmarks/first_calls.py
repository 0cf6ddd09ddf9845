"""Time the first call of each op in a new process, with an empty and a filled kernel cache, beside stock JAX.

A call includes importing Numba, tracing, compiling and running. It excludes importing JAX and jaxops.
"""

import argparse
import concurrent.futures
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxops
from benchmarks.rows import list_rows
from benchmarks.support.row import M, Row, SizeSampler, sample_data
from jaxops.testing import Case

MAX_FIRST_CALL_SECONDS = 2.5


def _list_first_call_rows() -> dict[str, tuple[str, Row]]:
    """By title, the family and row of each op's first benchmark row and first gradient row, and of two more calls."""
    rows: dict[tuple[str, bool], tuple[str, Row]] = {}
    for family, row in list_rows(SizeSampler()):
        if row.tier == "default":
            rows.setdefault((row.op, "gradient" in row.name), (family, row))

    def make_ids(rng: np.random.Generator) -> list[np.ndarray]:
        return [sample_data(rng, [M], dtype="int32")]

    padded = {"jaxops": jaxops.unique_padded, "jax": lambda x: jnp.unique_all(x, size=x.size)}
    eager = {"jaxops": jaxops.unique_all, "jax": jnp.unique_all}
    additional_rows = [
        ("sets", Row("unique_padded", "1M random int32", make_ids, padded)),
        ("sets", Row("unique_all", "eager, 1M random int32", make_ids, eager, varies_shape=True)),
    ]
    pairs = sorted([*rows.values(), *additional_rows], key=lambda pair: pair[0])
    return {row.title: (family, row) for family, row in pairs}


def _time_first_call(title: str, library: str) -> float:
    _, row = _list_first_call_rows()[title]
    case = Case(*row.make_inputs(np.random.default_rng(0)))
    with jax.enable_x64(case.x64):
        function: Callable[..., Any] = case.bind(row.implementations[library])
        arrays = jax.block_until_ready(jax.device_put(case.arrays))
        start_time = time.perf_counter()
        jax.block_until_ready((function if row.varies_shape else jax.jit(function))(*arrays))
        return time.perf_counter() - start_time


def _time_in_new_process(title: str, library: str) -> float:
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_time_first_call, title, library).result()


def main() -> None:
    rows = _list_first_call_rows()
    op_names = sorted({row.op for _, row in rows.values()})
    parser = argparse.ArgumentParser(prog="python -m benchmarks.first_calls", description=__doc__)
    parser.add_argument("--op", nargs="+", choices=op_names, default=op_names, metavar="NAME", help="only these ops")
    selected_names = parser.parse_args().op

    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    print(f"| Family | Call | Empty cache (s) | Filled cache (s) | Stock JAX (s) | Within {MAX_FIRST_CALL_SECONDS} s |")
    print("|---|---|--:|--:|--:|---|")
    for title, (family, row) in rows.items():
        if row.op in selected_names:
            with tempfile.TemporaryDirectory() as cache_directory:
                os.environ["NUMBA_CACHE_DIR"] = cache_directory
                empty, filled, stock = (_time_in_new_process(title, name) for name in ("jaxops", "jaxops", "jax"))
            verdict = "yes" if empty <= MAX_FIRST_CALL_SECONDS else "**no**"
            print(f"| {family} | {title} | {empty:.2f} | {filled:.2f} | {stock:.2f} | {verdict} |", flush=True)


if __name__ == "__main__":
    main()
