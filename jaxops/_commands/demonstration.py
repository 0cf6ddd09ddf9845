"""`python -m jaxops`: five ops under `jit`, checked against NumPy and timed against NumPy and stock JAX."""

import concurrent.futures
import functools
import importlib.util
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxops
from jaxops.testing import time_in_turns

_ROW_FORMAT = "{:<44}{:>9}{:>11}{:>9}   {}"


class _Workload(NamedTuple):
    """Inputs, each library's function of them, and `check(actual, expected)` for jaxops' and NumPy's results."""

    title: str
    inputs: tuple[Any, ...]
    jaxops_function: Callable[..., Any]
    jax_function: Callable[..., Any]
    numpy_function: Callable[..., Any]
    check: Callable[[Any, Any], None] = np.testing.assert_array_equal


def _generate_workloads() -> Iterator[_Workload]:
    rng = np.random.default_rng(0)

    ids = rng.integers(0, 50_000, 2_000_000, np.int32)
    flags: dict[str, Any] = {"return_inverse": True, "return_counts": True}
    size = int(np.count_nonzero(np.bincount(ids)))
    yield _Workload(
        "unique, inverse and counts of 2,000,000 ids",
        (ids,),
        lambda x: jaxops.unique(x, size=size, **flags),
        lambda x: jnp.unique(x, size=size, **flags),
        lambda x: np.unique(x, **flags),
    )

    def assert_same_distribution(actual: np.ndarray, expected: np.ndarray) -> None:
        # Each of the 200 values has an expected count of 20,000, with a standard deviation of 140.
        np.testing.assert_allclose(np.bincount(actual + 100), np.bincount(expected + 100), rtol=0.06)

    yield _Workload(
        "randint_like, 4,000,000 in [-100, 100)",
        (jax.random.key(0), np.zeros(4_000_000, np.int32)),
        lambda key, x: jaxops.randint_like(key, x, -100, 100),
        lambda key, x: jax.random.randint(key, x.shape, -100, 100),
        lambda key, x: rng.integers(-100, 100, x.shape, np.int32),
        assert_same_distribution,
    )

    factors = rng.standard_normal((200_000, 3, 3), np.float32)
    yield _Workload(
        "cholesky, 200,000 matrices of 3 x 3",
        (factors @ factors.mT + np.eye(3, dtype=np.float32),),
        jaxops.cholesky,
        jnp.linalg.cholesky,
        np.linalg.cholesky,
        functools.partial(np.testing.assert_allclose, atol=1e-4),
    )

    matrix = rng.standard_normal((2048, 2048), np.float32)
    yield _Workload(
        "split, 2048 x 2048 into 4 sections",
        (matrix,),
        lambda x: jaxops.split(x, [256, 256, -1, 512]),
        lambda x: jnp.split(x, [256, 512, 1536]),
        lambda x: [section.copy() for section in np.split(x, [256, 512, 1536])],
    )
    yield _Workload(
        "strided_slice, [1::2, -1:0:-3] of the same",
        (matrix,),
        lambda x: jaxops.strided_slice(x, [0, 1], [1, -1], [2048, 0], [2, -3]),
        lambda x: x[1::2, -1:0:-3],
        lambda x: x[1::2, -1:0:-3].copy(),
    )


def _measure_workload(workload: _Workload) -> str:
    inputs = jax.device_put(workload.inputs)
    # Compiled ahead of time, so that a slow function can be timed by its first call alone.
    with concurrent.futures.ThreadPoolExecutor() as pool:
        run_jaxops, run_jax = pool.map(
            lambda function: jax.jit(function).lower(*inputs).compile(),
            (workload.jaxops_function, workload.jax_function),
        )
    results: dict[str, Any] = {}
    timings = time_in_turns(
        {
            "jaxops": lambda: run_jaxops(*inputs),
            "jax": lambda: run_jax(*inputs),
            "numpy": lambda: workload.numpy_function(*workload.inputs),
        },
        seconds=0.06,
        too_slow=0.2,
        check=results.__setitem__,
    )
    for actual, expected in zip(*(jax.tree.leaves(results[name]) for name in ("jaxops", "numpy")), strict=True):
        workload.check(np.asarray(actual), expected)
    implementations = dict.fromkeys(
        choice.implementation for choice in jaxops.explain(workload.jaxops_function, *inputs)
    )
    milliseconds = (f"{1000 * timing.median:.2f}" for timing in timings.values())
    return _ROW_FORMAT.format(workload.title, *milliseconds, ", ".join(implementations) or "plain JAX")


def run_demonstration() -> None:
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}, NumPy {np.__version__}. Median milliseconds:\n")
    print(_ROW_FORMAT.format("", "jaxops", "stock JAX", "NumPy", "implementation"))
    for workload in _generate_workloads():
        print(_measure_workload(workload), flush=True)
    print("\nEvery result agrees with NumPy's (for randint_like, in distribution).")
    if jax.devices()[0].platform == "cpu" and importlib.util.find_spec("numba") is None:
        print("These are the portable implementations. The extra jaxops[cpu] adds the faster CPU kernels.")
