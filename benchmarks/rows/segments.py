"""bincount, histogram and the segment reductions."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxops
from benchmarks.support.peers import paddle, torch
from benchmarks.support.row import M, Row, SizeSampler, format_shape, sample_data


def _make_bincount_row(n: int, bin_count: int, weighted: bool) -> Row:
    implementations = {
        "jaxops": lambda x, weights: jaxops.bincount(x, weights, length=bin_count),
        "jax": lambda x, weights: jnp.bincount(x, weights, length=bin_count),
        "numpy": lambda x, weights: np.bincount(x, weights, bin_count),
        "torch": lambda x, weights: torch.bincount(x, weights, bin_count),
        "paddle": lambda x, weights: paddle.bincount(x, weights, bin_count),
    }
    return Row(
        "bincount",
        f"{format_shape(n)} into {format_shape(bin_count)}{', weighted' if weighted else ''}",
        lambda rng: [rng.integers(0, bin_count, n, np.int32), sample_data(rng, [n]) if weighted else None],
        implementations,
        target=1.5,
        tolerance=1e-4,
    )


def _make_histogram_row(n: int, bin_count: int) -> Row:
    implementations = {
        "jaxops": lambda x: jaxops.histogram(x, bin_count, (-4, 4))[0],
        "jax": lambda x: jnp.histogram(x, bin_count, (-4, 4))[0],
        "numpy": lambda x: np.histogram(x, bin_count, (-4, 4))[0],
        "torch": lambda x: torch.histc(x, bin_count, -4, 4),
    }
    return Row(
        "histogram",
        f"{format_shape(n)} into {format_shape(bin_count)}",
        lambda rng: [sample_data(rng, [n])],
        implementations,
        target=1.5,
        # Libraries round the edges differently, which moves a few values to the next bin.
        tolerance=1e-4,
        summarize_result=lambda result, x: [np.cumsum(result[0], dtype=np.float64)],
    )


def _run_stock_mean(x: jax.Array, ids: jax.Array, segment_count: int) -> jax.Array:
    counts = jnp.maximum(jnp.bincount(ids, length=segment_count), 1)
    return jax.ops.segment_sum(x, ids, segment_count) / counts.reshape(-1, *[1] * (x.ndim - 1))


def _run_stock_softmax(x: jax.Array, ids: jax.Array, segment_count: int) -> jax.Array:
    weights = jnp.exp(x - jax.ops.segment_max(x, ids, segment_count)[ids])
    return weights / jax.ops.segment_sum(weights, ids, segment_count)[ids]


def _make_numpy_reduction(ufunc: np.ufunc, identity: float) -> Any:
    def reduce_segments(x: np.ndarray, ids: np.ndarray, segment_count: int) -> np.ndarray:
        result = np.full_like(x, identity, shape=(segment_count, *x.shape[1:]))
        ufunc.at(result, ids, x)
        return result

    return reduce_segments


def _make_torch_reduction(reduction: str, identity: float) -> Any:
    def reduce_segments(x: Any, ids: Any, segment_count: int) -> Any:
        result = x.new_full((segment_count, *x.shape[1:]), identity)
        if reduction == "sum":
            return result.index_add_(0, ids, x)
        indices = ids.long().view(-1, *[1] * (x.ndim - 1)).expand_as(x)
        return result.scatter_reduce_(0, indices, x, reduction, include_self=reduction != "mean")

    return reduce_segments


def _run_torch_softmax(x: Any, ids: Any, segment_count: int) -> Any:
    weights = (x - _make_torch_reduction("amax", -np.inf)(x, ids, segment_count).index_select(0, ids)).exp_()
    return weights.div_(_make_torch_reduction("sum", 0)(weights, ids, segment_count).index_select(0, ids))


PEER_IMPLEMENTATIONS = {
    "segment_sum": {
        "jax": jax.ops.segment_sum,
        "numpy": _make_numpy_reduction(np.add, 0),
        "torch": _make_torch_reduction("sum", 0),
    },
    "segment_max": {
        "jax": jax.ops.segment_max,
        "numpy": _make_numpy_reduction(np.maximum, -np.inf),
        "torch": _make_torch_reduction("amax", -np.inf),
    },
    "segment_prod": {
        "jax": jax.ops.segment_prod,
        "numpy": _make_numpy_reduction(np.multiply, 1),
        "torch": _make_torch_reduction("prod", 1),
        "cupy": None,
    },
    "segment_mean": {"jax": _run_stock_mean, "torch": _make_torch_reduction("mean", 0)},
    "segment_softmax": {"jax": _run_stock_softmax, "torch": _run_torch_softmax},
}


def _make_segment_row(op: str, segment_count: int, *shape: int, is_sorted: bool = False) -> Row:
    def make_inputs(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, int]:
        ids = rng.integers(0, segment_count, shape[0], np.int32)
        # Near 1, so that products neither underflow nor overflow.
        return 1 + sample_data(rng, shape) / 16, np.sort(ids) if is_sorted else ids, segment_count

    name = f"{format_shape(*shape)} into {format_shape(segment_count)}{', sorted ids' if is_sorted else ''}"
    return Row(
        op, name, make_inputs, {"jaxops": getattr(jaxops, op), **PEER_IMPLEMENTATIONS[op]}, target=1.5, tolerance=1e-4
    )


def generate_counting_rows(sizes: SizeSampler) -> Iterator[Row]:
    yield _make_bincount_row(sizes.sample_count(4 * M), sizes.sample_in_range(1000, 100, 5000), weighted=False)
    yield _make_bincount_row(sizes.sample_count(4 * M), sizes.sample_count(100_000), weighted=True)
    yield _make_histogram_row(sizes.sample_count(4 * M), sizes.sample_in_range(256, 20, 1000))


def generate_reduction_rows(sizes: SizeSampler) -> Iterator[Row]:
    for op in PEER_IMPLEMENTATIONS:
        yield _make_segment_row(op, sizes.sample_count(10_000), sizes.sample_count(M))
    yield _make_segment_row("segment_sum", sizes.sample_count(10_000), sizes.sample_count(M), is_sorted=True)
    yield _make_segment_row(
        "segment_sum", sizes.sample_count(5000), sizes.sample_count(100_000), sizes.sample_in_range(64, 16, 128)
    )
