"""unique and isin. Under `jit`, the `size` of unique is the exact number of distinct values.

Paddle is omitted: its unique takes minutes on these rows.
"""

from collections.abc import Callable, Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np

import jaxops
from benchmarks.support.peers import torch
from benchmarks.support.row import M, Row, SizeSampler, Tier, format_shape

ID_SAMPLERS: dict[str, Callable[[np.random.Generator, int], np.ndarray]] = {
    "dense": lambda rng, n: rng.integers(0, 50_000, n, np.int32),
    "skewed": lambda rng, n: (rng.zipf(1.2, n) % 10_000_000).astype(np.int32),
    "sparse": lambda rng, n: rng.choice(rng.integers(-(2**31), 2**31, n // 10 + 1, np.int32), n),
}


def _append_unique_count(x: np.ndarray) -> tuple[np.ndarray, int]:
    return x, np.unique(x).size


def _make_values_row(
    name: str, sample_values: Callable[[np.random.Generator], np.ndarray], peers: dict, **options: Any
) -> Row:
    implementations = {
        "jaxops": lambda x, size: jaxops.unique(x, size=size),
        "jax": lambda x, size: jnp.unique(x, size=size),
        "numpy": lambda x, size: np.unique(x),
    }
    return Row("unique", name, lambda rng: _append_unique_count(sample_values(rng)), implementations | peers, **options)


def _make_ids_row(n: int, distribution: str, tier: Tier = "default") -> Row:
    flags: dict[str, Any] = {"return_inverse": True, "return_counts": True}
    implementations = {
        "jaxops": lambda x, size: jaxops.unique(x, size=size, **flags),
        "jax": lambda x, size: jnp.unique(x, size=size, **flags),
        "numpy": lambda x, size: np.unique(x, **flags),
        "torch": lambda x, size: torch.unique(x, **flags),
    }
    name = f"inverse and counts, {format_shape(n)} {distribution} ids"
    return Row(
        "unique",
        name,
        lambda rng: _append_unique_count(ID_SAMPLERS[distribution](rng, n)),
        implementations,
        target=5,
        tier=tier,
    )


def _make_isin_row(n: int, member_count: int, distribution: str) -> Row:
    def make_inputs(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        ids = ID_SAMPLERS[distribution](rng, n + member_count)
        return ids[:n], ids[n:]

    implementations = {
        "jaxops": jaxops.isin,
        # JAX's default compares every pair, which is fastest only for a few members.
        "jax": lambda x, members: jnp.isin(x, members, method="auto" if members.size < 100 else "binary_search"),
        "numpy": np.isin,
        "torch": lambda x, members: torch.isin(x, members),
    }
    return Row(
        "isin",
        f"{format_shape(n)} in {format_shape(member_count)} {distribution} ids",
        make_inputs,
        implementations,
        target=3,
    )


def generate_rows(sizes: SizeSampler) -> Iterator[Row]:
    shape = (sizes.sample_count(208), 3136, 19, 5)
    yield _make_values_row(
        f"{format_shape(*shape)} float16",
        lambda rng: (20 * rng.random(shape, np.float32) - 10).astype(np.float16),
        {"torch": lambda x, size: torch.unique(x)},
        target=20,
        max_temporary_bytes=64 * M,
        tier="large",
    )
    for distribution in ID_SAMPLERS:
        yield _make_ids_row(sizes.sample_count(M), distribution)
    yield _make_ids_row(sizes.sample_count(10 * M), "dense", "large")
    yield _make_ids_row(sizes.sample_count(10 * M), "sparse", "large")
    n = sizes.sample_count(M)
    yield _make_values_row(
        f"{format_shape(n)} distinct floats",
        lambda rng: rng.permutation(n).astype(np.float32) / 7,
        {"torch": lambda x, size: torch.unique(x)},
        target=1.5,
    )
    length = sizes.sample_count(10_000)
    yield Row(
        "unique",
        f"eager, a new length near {format_shape(length)} on each call",
        lambda rng: [ID_SAMPLERS["dense"](rng, length)],
        {"jaxops": jaxops.unique, "jax": jnp.unique},
        stock_target=10,
        varies_shape=True,
    )
    yield _make_isin_row(sizes.sample_count(M), sizes.sample_count(10_000), "dense")
    yield _make_isin_row(sizes.sample_count(M), sizes.sample_count(100_000), "sparse")
    yield _make_isin_row(sizes.sample_count(M), sizes.sample_in_range(20, 5, 60), "sparse")
