"""cumsum."""

from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np

import jaxops
from benchmarks.support.peers import paddle, torch
from benchmarks.support.row import M, Row, SizeSampler, Tier, format_shape


def _make_cumsum_row(*shape: int, axis: int = -1, dtype: str = "float32", tier: Tier = "default") -> Row:
    implementations = {
        "jaxops": lambda x: jaxops.cumsum(x, axis),
        "jax": lambda x: jnp.cumsum(x, axis),
        "numpy": lambda x: np.cumsum(x, axis, x.dtype),
        "torch": lambda x: torch.cumsum(x, axis, dtype=x.dtype),
        "paddle": lambda x: paddle.cumsum(x, axis, x.dtype),
    }
    name = f"{format_shape(*shape)} {dtype}{' along axis 0' if axis == 0 else ''}"
    # Sums of small integers are exact in any order.
    return Row("cumsum", name, lambda rng: [rng.integers(-3, 4, shape).astype(dtype)], implementations, 1.5, tier=tier)


def generate_rows(sizes: SizeSampler) -> Iterator[Row]:
    yield _make_cumsum_row(sizes.sample_count(M))
    yield _make_cumsum_row(sizes.sample_count(30 * M), dtype="int32", tier="large")
    yield _make_cumsum_row(sizes.sample_count(65_536), sizes.sample_in_range(16, 4, 32))
    yield _make_cumsum_row(sizes.sample_count(2048), sizes.sample_in_range(1000, 200, 2000), axis=0)
