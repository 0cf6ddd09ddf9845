"""One program of the benchmark, and the kinds of program."""

import dataclasses
import enum
import importlib.util
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.support.row import SizeSampler

# A function to jit, and its arguments.
Workload = tuple[Callable[..., Any], tuple[Any, ...]]


class Kind(enum.StrEnum):
    """Where a program spends most of its time under stock JAX, as `--profile stock` shows."""

    # Sorting, top_k, scans, small linear algebra and decompositions, depthwise convolution, random bits, scatter.
    COVERED = "covered"
    OTHER = "other"
    # The function has the keyword parameter `random`, which is `jax.random` or `jaxops.random`.
    SAMPLERS = "samplers"


MIN_COVERED_MEAN_RATIO = 6
MIN_RATIO = 0.95
MIN_SAMPLER_RATIO = 15


@dataclasses.dataclass(frozen=True)
class Program:
    """A program that uses only JAX and unmodified libraries.

    Args:
        name: the title of its row, for `--match`.
        kind: selects the target.
        build_workload: maps a random generator and the source of sizes to the workload.
        library: the package that it imports, if any other than JAX.
        tolerance: the error allowed in a float, relative to its magnitude plus its array's mean magnitude. Integers
            must be equal.
        max_mismatch_fraction: the fraction of each result's elements that may differ by any amount. It is only for
            results that are discontinuous in a rounded intermediate value.
    """

    name: str
    kind: Kind
    build_workload: Callable[[np.random.Generator, SizeSampler], Workload]
    library: str | None = None
    tolerance: float = 1e-4
    max_mismatch_fraction: float = 0

    @property
    def is_available(self) -> bool:
        return self.library is None or importlib.util.find_spec(self.library) is not None
