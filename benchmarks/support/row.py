"""One row of the benchmark, and the sizes and data from which rows are built."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

M = 1 << 20
Tier = Literal["default", "large", "sweep"]


@dataclasses.dataclass(frozen=True)
class Row:
    """One workload, with each library's implementation of it.

    Args:
        op: the name of the jaxops function, for `--op`.
        name: distinguishes the row from the op's other rows.
        make_inputs: maps a random generator to the arguments. Each library receives the arrays in its own type.
        implementations: "jaxops" and "jax", which are jitted, and any of "numpy", "torch", "paddle" and "cupy".
            "cupy" defaults to the entry "numpy"; None omits it.
        target: the minimum ratio to the fastest peer. With no target of either kind, the op must be memory-bound.
        stock_target: the minimum ratio to stock JAX.
        tolerance: the maximum relative difference between results.
        summarize_result: maps `(result arrays, *arguments)` to the values to compare, where valid results differ.
        max_temporary_bytes: the limit on the temporary buffers of jaxops' program.
        varies_shape: nothing is jitted, and the first argument is one element shorter on each call.
        tier: `--quick` omits "large" rows, and "sweep" rows run only with `--sweep`.
    """

    op: str
    name: str
    make_inputs: Callable[[np.random.Generator], Sequence[Any]]
    implementations: Mapping[str, Any]
    target: float | None = None
    stock_target: float | None = None
    tolerance: float = 0
    summarize_result: Callable[..., Sequence[Any]] | None = None
    max_temporary_bytes: int | None = None
    varies_shape: bool = False
    tier: Tier = "default"

    @property
    def title(self) -> str:
        return f"{self.op}, {self.name}"


class SizeSampler:
    """Returns the nominal sizes or, given a `seed`, random sizes near them, which no kernel has been tuned for."""

    def __init__(self, seed: int | None = None, scale: float = 1) -> None:
        self._rng, self._scale = None if seed is None else np.random.default_rng(seed), scale

    def sample_count(self, nominal: int) -> int:
        """A number of elements, rows or matrices, multiplied by `scale`."""
        factor = 1 if self._rng is None else 2 ** self._rng.uniform(-0.5, 0.5)
        return max(2, round(nominal * factor * self._scale))

    def sample_in_range(self, nominal: int, low: int, high: int) -> int:
        """A size in [`low`, `high`], the range for which a target is stated. It is never scaled."""
        return nominal if self._rng is None else int(self._rng.integers(low, high + 1))


def format_shape(*shape: int) -> str:
    return " x ".join(f"{n // M}M" if n % M == 0 else f"{n:,}" for n in shape)


def sample_data(
    rng: np.random.Generator, shape: Sequence[int], distribution: str = "random", dtype: str = "float32"
) -> np.ndarray:
    """`distribution` is "random", "nearly sorted", "few-valued" or "organ pipe" (a worst case for simple pivots)."""
    size = int(np.prod(shape))
    x: np.ndarray
    x = rng.standard_normal(size, np.float32) if dtype.startswith("float") else rng.integers(-(2**31), 2**31, size)
    if distribution == "few-valued":
        x = x[rng.integers(0, min(size, 16), size)]
    elif distribution == "nearly sorted":
        x.sort()
        shuffled_indices = rng.choice(size, size // 100, replace=False)
        x[shuffled_indices] = x[rng.permutation(shuffled_indices)]
    elif distribution == "organ pipe":
        x.sort()
        x = np.concatenate([x[::2], x[1::2][::-1]])
    elif distribution != "random":
        raise ValueError(
            f"sample_data: `distribution` is {distribution!r}. "
            "Use 'random', 'nearly sorted', 'few-valued' or 'organ pipe'."
        )
    return x.astype(dtype, copy=False).reshape(shape)
