"""sort, stable argsort, lexsort, top_k, median and quantile."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxops
from benchmarks.support.peers import cupy, paddle, torch
from benchmarks.support.row import M, Row, SizeSampler, Tier, format_shape, sample_data


def _make_row(
    op: str,
    shape: tuple[int, ...],
    axis: int,
    distribution: str,
    dtype: str,
    implementations: dict,
    prefix: str = "",
    **options: Any,
) -> Row:
    name = f"{prefix}{format_shape(*shape)} {distribution} {dtype}{' along axis 0' if axis == 0 else ''}"
    return Row(op, name, lambda rng: [sample_data(rng, shape, distribution, dtype)], implementations, **options)


def _make_sort_row(
    *shape: int, axis: int = -1, distribution: str = "random", dtype: str = "float32", tier: Tier = "default"
) -> Row:
    implementations = {
        "jaxops": lambda x: jaxops.sort(x, axis),
        "jax": lambda x: jnp.sort(x, axis),
        "numpy": lambda x: np.sort(x, axis),
        "torch": lambda x: torch.sort(x, axis).values,
        "paddle": lambda x: paddle.sort(x, axis),
    }
    if tier == "large":
        del implementations["paddle"]  # Paddle is much slower than NumPy, and would take seconds here.
    return _make_row(
        "sort", shape, axis, distribution, dtype, implementations, target=2 if shape[axis] <= 32 else 1.5, tier=tier
    )


def _make_argsort_row(*shape: int, axis: int = -1, distribution: str = "random", dtype: str = "float32") -> Row:
    implementations = {
        "jaxops": lambda x: jaxops.argsort(x, axis),
        "jax": lambda x: jnp.argsort(x, axis),
        "numpy": lambda x: np.argsort(x, axis, kind="stable"),
        "torch": lambda x: torch.argsort(x, dim=axis, stable=True),
        "paddle": lambda x: paddle.argsort(x, axis, stable=True),
    }
    return _make_row(
        "argsort", shape, axis, distribution, dtype, implementations, target=8 if dtype.startswith("float") else 1.5
    )


def _make_lexsort_row(n: int, dtype: str) -> Row:
    return Row(
        "lexsort",
        f"2 keys of {format_shape(n)} {dtype}",
        lambda rng: [[sample_data(rng, [n], "random", dtype), sample_data(rng, [n], "few-valued", dtype)]],
        {
            "jaxops": jaxops.lexsort,
            "jax": jnp.lexsort,
            "numpy": np.lexsort,
            "cupy": lambda keys: np.lexsort(np.stack(keys)),
        },
        target=8 if dtype.startswith("float") else 1.5,
    )


def _make_top_k_row(row_count: int, length: int, k: int, distribution: str) -> Row:
    def run_numpy(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        indices = np.argpartition(x, -k)[:, -k:]
        indices = np.take_along_axis(indices, np.argsort(-np.take_along_axis(x, indices, -1)), -1)
        return np.take_along_axis(x, indices, -1), indices

    def gather_top_values(result: list[np.ndarray], x: np.ndarray) -> list[np.ndarray]:
        """Libraries break ties differently, so the indices are compared by the values that they select."""
        return [result[0], np.take_along_axis(x, result[1], -1)]

    implementations = {
        "jaxops": lambda x: jaxops.top_k(x, k),
        "jax": lambda x: jax.lax.top_k(x, k),
        "numpy": run_numpy,
        "torch": lambda x: torch.topk(x, k),
        "paddle": lambda x: paddle.topk(x, k),
    }
    options: dict[str, Any] = {"target": 2.5, "summarize_result": gather_top_values}
    return _make_row("top_k", (row_count, length), -1, distribution, "float32", implementations, f"{k} of ", **options)


def _make_median_row(*shape: int, axis: int = -1, distribution: str = "random") -> Row:
    # At an odd length PyTorch's median, which never averages, does the same work as the others.
    shape = tuple(n | 1 if i == axis % len(shape) else n for i, n in enumerate(shape))
    implementations = {
        "jaxops": lambda x: jaxops.median(x, axis),
        "jax": lambda x: jnp.median(x, axis),
        "numpy": lambda x: np.median(x, axis),
        "torch": lambda x: torch.median(x) if x.ndim == 1 else torch.median(x, axis).values,
    }
    return _make_row("median", shape, axis, distribution, "float32", implementations, target=4, tolerance=1e-6)


def _make_quantile_row(*shape: int) -> Row:
    q = np.array([0.05, 0.25, 0.5, 0.75, 0.95], np.float32)
    implementations = {
        "jaxops": lambda x: jaxops.quantile(x, q, -1),
        "jax": lambda x: jnp.quantile(x, q, -1),
        "numpy": lambda x: np.quantile(x, q, -1),
        "torch": lambda x: torch.quantile(x, torch.from_numpy(q).to(x.device), -1),
        "cupy": lambda x: cupy.quantile(x, cupy.asarray(q), -1),
    }
    if shape[-1] > 16 * M:
        del implementations["torch"]  # PyTorch rejects rows of this length.
    return _make_row("quantile", shape, -1, "random", "float32", implementations, "5 of ", target=4, tolerance=1e-4)


def generate_rows(sizes: SizeSampler) -> Iterator[Row]:
    def sample_row_shape(nominal: int, low: int, high: int) -> tuple[int, int]:
        length = sizes.sample_in_range(nominal, low, high)
        return sizes.sample_count(M // length), length

    yield _make_sort_row(sizes.sample_count(100_000))
    for distribution in ("random", "nearly sorted", "few-valued", "organ pipe"):
        yield _make_sort_row(sizes.sample_count(M), distribution=distribution)
    yield _make_sort_row(sizes.sample_count(M), dtype="int32")
    yield _make_sort_row(sizes.sample_count(30 * M), tier="large")
    for length_range in [(4, 4, 8), (32, 9, 32), (256, 33, 400), (1000, 401, 1000)]:
        yield _make_sort_row(*sample_row_shape(*length_range))
    yield _make_sort_row(*sample_row_shape(1000, 401, 1000), axis=0)

    yield _make_argsort_row(sizes.sample_count(M))
    yield _make_argsort_row(sizes.sample_count(M), distribution="nearly sorted")
    yield _make_argsort_row(sizes.sample_count(M), dtype="int32")
    yield _make_argsort_row(sizes.sample_count(M), dtype="int32", distribution="few-valued")
    yield _make_argsort_row(*sample_row_shape(16, 4, 32))
    yield _make_argsort_row(*sample_row_shape(256, 33, 1000))
    yield _make_argsort_row(*sample_row_shape(1000, 401, 1000), axis=0)
    yield _make_lexsort_row(sizes.sample_count(M // 2), "float32")
    yield _make_lexsort_row(sizes.sample_count(M // 2), "int32")

    for row_count, length_range, k_range, distribution in [
        (64, (32_768, 30_000, 60_000), (1, 1, 4), "random"),
        (64, (32_768, 30_000, 60_000), (50, 5, 100), "random"),
        (16, (250_000, 100_000, 250_000), (1000, 300, 1000), "random"),
        (16, (128_000, 60_000, 250_000), (50, 5, 100), "nearly sorted"),
    ]:
        shape = sizes.sample_count(row_count), sizes.sample_in_range(*length_range)
        yield _make_top_k_row(*shape, sizes.sample_in_range(*k_range), distribution)

    yield _make_median_row(sizes.sample_count(M))
    yield _make_median_row(sizes.sample_count(M), distribution="organ pipe")
    yield _make_median_row(*sample_row_shape(9, 4, 32))
    yield _make_median_row(*sample_row_shape(1000, 401, 1000), axis=0)
    yield _make_quantile_row(sizes.sample_count(M))
    yield _make_quantile_row(*sample_row_shape(1000, 100, 1000))
