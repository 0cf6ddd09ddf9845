"""searchsorted and nonzero."""

from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np

import jaxops
from benchmarks.support.peers import paddle, torch
from benchmarks.support.row import M, Row, SizeSampler, format_shape, sample_data


def _make_searchsorted_row(query_count: int, length: int, distribution: str = "random") -> Row:
    implementations = {
        "jaxops": jaxops.searchsorted,
        "jax": jnp.searchsorted,
        "numpy": np.searchsorted,
        "torch": lambda a, v: torch.searchsorted(a, v, out_int32=True),
        "paddle": lambda a, v: paddle.searchsorted(a, v, out_int32=True),
    }
    name = f"{format_shape(query_count)} {distribution} in {format_shape(length)}"
    return Row(
        "searchsorted",
        name,
        lambda rng: [np.sort(sample_data(rng, [length])), sample_data(rng, [query_count], distribution)],
        implementations,
        target=3,
    )


def _make_nonzero_row(true_fraction: float, *shape: int) -> Row:
    def make_inputs(rng: np.random.Generator) -> tuple[np.ndarray, int]:
        mask = rng.random(shape, np.float32) < true_fraction
        return mask, int(mask.sum())

    implementations = {
        "jaxops": lambda mask, size: jaxops.nonzero(mask, size=size),
        "jax": lambda mask, size: jnp.nonzero(mask, size=size),
        "numpy": lambda mask, size: np.nonzero(mask),
        "torch": lambda mask, size: torch.nonzero(mask, as_tuple=True),
    }
    return Row(
        "nonzero", f"{format_shape(*shape)} bool, {true_fraction:.0%} true", make_inputs, implementations, target=1.5
    )


def generate_rows(sizes: SizeSampler) -> Iterator[Row]:
    yield _make_searchsorted_row(sizes.sample_count(M), sizes.sample_count(M))
    yield _make_searchsorted_row(sizes.sample_count(M), sizes.sample_in_range(1000, 100, 5000))
    yield _make_searchsorted_row(sizes.sample_count(M), sizes.sample_count(M), "nearly sorted")
    yield _make_nonzero_row(0.5, sizes.sample_count(M))
    yield _make_nonzero_row(0.01, sizes.sample_count(8 * M))
    yield _make_nonzero_row(0.2, sizes.sample_count(1024), sizes.sample_in_range(1024, 500, 2000))
