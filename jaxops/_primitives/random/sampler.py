"""A sampler: scalar programs that compute an element from the key, its flat index and its own parameters."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxops._primitives.random.random_words import RandomSource
from jaxops._primitives.random.scalar_program import compute_where

# Every method accepts over 2/3 of its attempts, so an element exhausts these with a probability below 1e-30.
MAX_ATTEMPT_COUNT = 64
# The bits of a rejected attempt: a NaN that no operation generates, or -2.
REJECTED = -2
WORD_DTYPES = (np.dtype(np.uint32),) * len(RandomSource._fields)


class Method(NamedTuple):
    """A rejection method for part of a parameter range. Both functions are scalar programs.

    Attributes:
        is_applicable: maps the parameters to whether they are valid and in this part.
        attempt_sample: maps a `RandomSource` and the parameters to a value and whether it is accepted.
        allows_compaction: False where listing the rejected elements does not repay its run time or compile time.
    """

    is_applicable: Callable[..., jax.Array]
    attempt_sample: Callable[..., tuple[jax.Array, Any]]
    allows_compaction: bool = True

    def encode_attempt(self, *scalars: jax.Array) -> jax.Array:
        """The bits of the value as a signed integer, or `REJECTED`."""
        value, is_accepted = self.attempt_sample(*split_source(scalars))
        return jnp.where(is_accepted, lax.bitcast_convert_type(value, _get_bits_dtype(value.dtype)), REJECTED)


@dataclasses.dataclass(frozen=True, eq=False)
class Sampler:
    """A distribution with its static options. A cached function must create it, because it is compared by identity.

    Attributes:
        name: identifies the compiled kernel, together with the dtypes.
        dtype: that of the values.
        methods: rejection methods for disjoint parts of the parameter range. Other parameters give NaN, or -1.
        compute_value: instead of `methods`, a scalar program from a `RandomSource` and the parameters to the value.
        compute_from_field: likewise, with the result of `generate_field` before the parameters. A kernel computes
            that with one hash for several elements.
        is_strict: no multiplication is contracted with an addition, so all implementations on a CPU give equal bits.
            It must be true for `methods`.
    """

    name: str
    dtype: np.dtype
    methods: tuple[Method, ...] = ()
    compute_value: Callable[..., jax.Array] | None = None
    compute_from_field: Callable[..., jax.Array] | None = None
    is_strict: bool = True

    def __repr__(self) -> str:
        return self.name

    @property
    def invalid_bits(self) -> np.ndarray:
        return np.array(np.nan if self.dtype.kind == "f" else -1).astype(self.dtype).view(_get_bits_dtype(self.dtype))

    def compute_element(self, *scalars: jax.Array) -> jax.Array:
        """The value, or the result of `encode_attempt`, for the words of a `RandomSource` and the parameters."""
        source, *params = split_source(scalars)
        if self.compute_value:
            return self.compute_value(source, *params)
        if self.compute_from_field:
            return self.compute_from_field(source, source.generate_field(), *params)
        bits = jnp.asarray(self.invalid_bits)
        for method in self.methods:
            is_applicable = method.is_applicable(*params)
            bits = compute_where(is_applicable, functools.partial(method.encode_attempt, *scalars), bits)
        return bits


def split_source(scalars: Sequence[jax.Array]) -> tuple[Any, ...]:
    return RandomSource(*scalars[: len(WORD_DTYPES)]), *scalars[len(WORD_DTYPES) :]


def _get_bits_dtype(dtype: np.dtype) -> np.dtype:
    return np.dtype(f"i{dtype.itemsize}")
