"""The functions that `jaxops.numpy` and `jaxops.scipy.linalg` compose from jaxops' ops."""

import functools
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any

import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np

import jaxops.numpy
import jaxops.scipy.linalg
from benchmarks.support.row import M, Row, SizeSampler, format_shape, sample_data

InputSampler = Callable[[np.random.Generator], Sequence[Any]]
SCIPY_MODULES = jaxops.scipy.linalg, jax.scipy.linalg


def _make_row(
    op: str,
    name: str,
    make_inputs: InputSampler,
    program: Callable[..., Any],
    numpy_program: Callable[..., Any] | None = None,
    modules: tuple[ModuleType, ModuleType] = (jaxops.numpy, jnp),
    stock_target: float = 2,
    tolerance: float = 0,
) -> Row:
    """`program` takes a module and the inputs. NumPy runs it too, unless it has its own `numpy_program`."""
    implementations = {
        "jaxops": functools.partial(program, modules[0]),
        "jax": functools.partial(program, modules[1]),
        "numpy": numpy_program or functools.partial(program, np),
        "cupy": None,
    }
    return Row(op, name, make_inputs, implementations, stock_target=stock_target, tolerance=tolerance)


def _place_in_copy(mask: np.ndarray, x: np.ndarray, size: int) -> np.ndarray:
    result = x.copy()
    np.place(result, mask, x[0])
    return result


def _generate_selection_rows(row_count: int) -> Iterator[Row]:
    def sample_mask(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, int]:
        x = sample_data(rng, (row_count, 1000))
        return x > 0, x, int((x > 0).sum())

    name = f"{format_shape(row_count, 1000)}, 50% true"
    yield _make_row(
        "where",
        name,
        sample_mask,
        lambda xp, mask, x, size: xp.where(mask, size=size),
        lambda mask, x, size: np.where(mask),
    )
    yield _make_row(
        "argwhere",
        name,
        sample_mask,
        lambda xp, mask, x, size: xp.argwhere(mask, size=size),
        lambda mask, x, size: np.argwhere(mask),
    )
    yield _make_row(
        "extract",
        name,
        sample_mask,
        lambda xp, mask, x, size: xp.extract(mask, x, size=size),
        lambda mask, x, size: np.extract(mask, x),
    )
    yield _make_row(
        "place", name, sample_mask, lambda xp, mask, x, size: xp.place(x, mask, x[0], inplace=False), _place_in_copy
    )


def _generate_vector_rows(n: int) -> Iterator[Row]:
    def sample_terms(rng: np.random.Generator) -> list[np.ndarray]:
        return [rng.integers(-3, 4, n).astype(np.float32)]  # their sums are exact in any order

    def sample_sets(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, int]:
        a, b = rng.integers(0, n, (2, n), np.int32)
        return a, b, np.setxor1d(a, b).size

    def sample_points(rng: np.random.Generator) -> list[np.ndarray]:
        return [sample_data(rng, (n, 3))]

    name, limits = format_shape(n), (-4, 4)  # float32 represents every edge, so all libraries agree on the bins
    yield _make_row("cumulative_sum", name, sample_terms, lambda xp, x: xp.cumulative_sum(x, include_initial=True))
    yield _make_row("nancumsum", name, sample_terms, lambda xp, x: xp.nancumsum(x))
    yield _make_row("sort_complex", name, lambda rng: [sample_data(rng, [n])], lambda xp, x: xp.sort_complex(x))
    yield _make_row(
        "setxor1d",
        f"two sets of {name}",
        sample_sets,
        lambda xp, a, b, size: xp.setxor1d(a, b, size=size),
        lambda a, b, size: np.setxor1d(a, b),
    )
    yield _make_row(
        "histogram2d",
        f"{name} into 64 x 64",
        lambda rng: list(sample_data(rng, (2, n))),
        lambda xp, x, y: xp.histogram2d(x, y, 64, [limits] * 2)[0],
    )
    yield _make_row(
        "histogramdd", f"{name} into 16 x 16 x 16", sample_points, lambda xp, x: xp.histogramdd(x, 16, [limits] * 3)[0]
    )


def _generate_matrix_rows(batch_size: int, n: int) -> Iterator[Row]:
    def sample_system(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        a = sample_data(rng, (batch_size, n, n))
        return a @ a.mT / n + np.eye(n, dtype=np.float32), sample_data(rng, (batch_size, n, 1))

    name = f"{format_shape(batch_size)} of {n} x {n}"
    make_row = functools.partial(_make_row, stock_target=4, tolerance=1e-3)
    yield make_row(
        "cho_factor",
        name,
        sample_system,
        lambda linalg, a, b: linalg.cho_factor(a)[0],
        lambda a, b: np.linalg.cholesky(a, upper=True),
        SCIPY_MODULES,
    )
    yield make_row(
        "solve",
        f"positive definite, {name}",
        sample_system,
        lambda linalg, a, b: linalg.solve(a, b, assume_a="pos"),
        np.linalg.solve,
        SCIPY_MODULES,
    )
    yield make_row("matrix_power", f"power -2, {name}", sample_system, lambda xp, a, b: xp.linalg.matrix_power(a, -2))


def generate_rows(sizes: SizeSampler) -> Iterator[Row]:
    yield from _generate_selection_rows(sizes.sample_count(1000))
    yield from _generate_vector_rows(sizes.sample_count(M))
    yield from _generate_matrix_rows(sizes.sample_count(100_000), sizes.sample_in_range(4, 3, 6))
