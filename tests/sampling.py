"""Seeded shapes, data and options, from which a spec's `sample_case` builds a call of a given size."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxops.testing import Case

# A repeated dtype is sampled more often.
SAMPLED_FLOATS = ("float32", "float32", "float64", "float16", "bfloat16")
SAMPLED_INTEGERS = ("int32", "int32", "int64", "uint32", "int16", "uint8")
SAMPLED_REALS = SAMPLED_FLOATS + SAMPLED_INTEGERS
SAMPLED_NUMBERS = (*SAMPLED_REALS, "complex64")
SAMPLED_DTYPES = (*SAMPLED_NUMBERS, "bool")


@dataclasses.dataclass
class Sampler:
    """The source of randomness for one call.

    Attributes:
        option_rng: decides everything static. Calls with equal states of it share one compiled program.
        data_rng: decides the values in the arrays.
        element_count: the approximate size of the call.
        is_traced: the call runs under a JAX transformation, so its output shapes must be static.
    """

    option_rng: np.random.Generator
    data_rng: np.random.Generator
    element_count: int
    is_traced: bool

    def choose(self, *choices: Any) -> Any:
        return choices[self.option_rng.integers(len(choices))]

    def sample_count(self, maximum: float, minimum: int = 1) -> int:
        """A log-uniform integer in [`minimum`, `maximum`]."""
        return round(minimum * (max(maximum, minimum) / minimum) ** self.option_rng.random())

    def sample_shape(self) -> tuple[int, ...]:
        """The shape of a vector or a matrix of about `element_count` elements."""
        width = self.sample_count(self.element_count)
        return self.choose((self.element_count,), (self.element_count // width, width))

    def sample_values(self, shape: Any, dtype: str, distinct_count: int | None = None) -> np.ndarray:
        """Arbitrary values of `dtype`, of which at most `distinct_count` are distinct."""
        if distinct_count is not None:
            dense_values = np.arange(distinct_count).astype(np.int64 if "int" in dtype else np.float32)
            with np.errstate(over="ignore"):
                population = self.choose(
                    dense_values.astype(jnp.dtype(dtype)), self.sample_values(distinct_count, dtype)
                )
            return population[self.data_rng.integers(distinct_count, size=shape)]
        if dtype == "bool":
            return self.data_rng.random(shape) < self.choose(0.01, 0.5)
        if "int" in dtype:
            return self.data_rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
        real = self.data_rng.standard_normal(shape, np.float64 if dtype == "float64" else np.float32)
        return (real + 1j * np.flip(real) if "complex" in dtype else real).astype(jnp.dtype(dtype))

    def sample_array(self, dtypes: tuple[str, ...], shape: Any = None) -> np.ndarray:
        """An array of one of `dtypes`, with or without duplicates. By default `shape` is sampled too."""
        shape, dtype = shape or self.sample_shape(), self.choose(*dtypes)
        return self.sample_values(shape, dtype, self.choose(None, self.sample_count(self.element_count)))

    def sample_size_option(self, maximum: int) -> dict[str, int]:
        """The keyword argument `size`, which a traced call requires and an eager call may have."""
        has_size = self.is_traced or self.choose(False, False, True)
        return {"size": self.choose(maximum, self.sample_count(maximum))} if has_size else {}

    def sample_key(self) -> jax.Array:
        return jax.random.key(self.data_rng.integers(1 << 30))


def make_axis_sampler(
    dtypes: tuple[str, ...], sample_argument: Callable[[Sampler, int], Any] | None = None
) -> Callable[[Sampler], Case]:
    """A `sample_case` for `op(x, axis=axis)`, or `op(x, sample_argument(sampler, x.shape[axis]), axis=axis)`."""

    def sample_case(sampler: Sampler) -> Case:
        x, axis = sampler.sample_array(dtypes), sampler.choose(-1, -1, 0)
        arguments = [sample_argument(sampler, x.shape[axis])] if sample_argument else []
        return Case(x, *arguments, axis=axis)

    return sample_case


def sample_sized_vector_case(sampler: Sampler) -> Case:
    """A `sample_case` for `op(vector, size=size)`, where the output length depends on the data."""
    length = sampler.element_count
    return Case(sampler.sample_array(SAMPLED_DTYPES, length), **sampler.sample_size_option(length))
