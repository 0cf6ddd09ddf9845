"""The calls that the cost sweep compiles: an op, its argument shapes, and a stack of JAX transformations."""

import dataclasses
import functools
import zlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxops.testing import Case
from tests.arrays import find_float_indices
from tests.sampling import Sampler

if TYPE_CHECKING:
    from tests.project_spec import ProjectSpec

# Pairs of (elements in one call, length of the mapped axis).
UNMAPPED_SIZE, LARGE_CALL_SIZE, LARGE_BATCH_SIZE = (1 << 20, 1), (1 << 17, 512), (96, 1 << 16)


@dataclasses.dataclass(frozen=True)
class Probe:
    """`transforms` apply innermost first. Each is "grad", or the indices of the arrays that one `vmap` maps."""

    case: Case
    transforms: tuple[str | tuple[int, ...], ...] = ()
    mapped_length: int = 1
    shares_operand: bool = False
    """The op must not repeat the unmapped arrays along the mapped axis, even if stock JAX does."""

    def __str__(self) -> str:
        names = [t if t == "grad" else f"vmap of {self.mapped_length} over {list(t)}" for t in self.transforms]
        return ", then ".join([str(self.case), *names])

    def get_shapes(self) -> list[jax.ShapeDtypeStruct]:
        mapped = [index for transform in self.transforms if transform != "grad" for index in transform]
        return [
            jax.ShapeDtypeStruct((self.mapped_length,) * mapped.count(index) + x.shape, x.dtype)
            for index, x in enumerate(self.case.arrays)
        ]

    def count_broadcast_bytes(self) -> int:
        """The size of the unmapped arrays, if they were repeated along the mapped axis."""
        unmapped = [x for x, shape in zip(self.case.arrays, self.get_shapes()) if x.shape == shape.shape]
        return self.mapped_length * sum(x.nbytes for x in unmapped)

    def transform_op(self, op: Callable[..., Any]) -> Callable[..., Any]:
        """`op` as a function of arrays with the shapes of `get_shapes`."""
        function, arrays = self.case.bind(op), self.case.arrays
        for transform in self.transforms:
            if transform == "grad":
                function = jax.grad(functools.partial(_sum_squares, function), find_float_indices(arrays))
            else:
                function = jax.vmap(function, [0 if index in transform else None for index in range(len(arrays))])
        return function


def _sum_squares(function: Callable[..., Any], *arrays: Any) -> Any:
    results = jax.tree.leaves(function(*arrays))
    return sum((jnp.square(results[index]).sum(dtype=float) for index in find_float_indices(results)), 0.0)


def make_placeholder(*shape: int, dtype: str = "float32") -> np.ndarray:
    """An array that occupies no memory."""
    return np.broadcast_to(np.zeros((), dtype), shape)


LARGE_VECTOR, SMALL_VECTOR = make_placeholder(100_000), make_placeholder(2)


def make_shared_operand_probe(case: Case, mapped_index: int) -> Probe:
    """A long `vmap` over the small array at `mapped_index`. The other arrays must be processed only once."""
    return Probe(case, ((mapped_index,),), 10_000, shares_operand=True)


class _ExtremeSampler(Sampler):
    """Prefers the ends of each range of counts, and selects the first of a list of dtypes in half of its samples."""

    def sample_count(self, maximum: float, minimum: int = 1) -> int:
        return self.choose(minimum, round(max(maximum, minimum)), super().sample_count(maximum, minimum))

    def choose(self, *choices: Any) -> Any:
        is_dtype = isinstance(choices[0], str) and choices[0] in ("float32", "int32")
        return super().choose(choices[0], super().choose(*choices)) if is_dtype else super().choose(*choices)


def sample_probes(spec: "ProjectSpec", seed: int) -> Iterator[Probe]:
    """An unmapped call, all arrays mapped over a long axis, each array mapped alone, and a gradient."""
    rng = np.random.default_rng([seed, zlib.crc32(spec.name.encode())])

    def sample_case(element_count: int) -> Case:
        return spec.sample_case(_ExtremeSampler(rng, np.random.default_rng(0), element_count, is_traced=True))

    yield Probe(sample_case(UNMAPPED_SIZE[0]))
    case = sample_case(LARGE_BATCH_SIZE[0])
    yield Probe(case, (tuple(range(len(case.arrays))),), LARGE_BATCH_SIZE[1])
    case = sample_case(LARGE_CALL_SIZE[0])
    for index in range(len(case.arrays)):
        yield Probe(case, ((index,),), LARGE_CALL_SIZE[1])
    if spec.derivatives:
        element_count, mapped_length = (LARGE_CALL_SIZE, LARGE_BATCH_SIZE)[rng.integers(2)]
        cases = (sample_case(element_count) for _ in range(20))
        if (case := next((case for case in cases if find_float_indices(case.arrays)), None)) is None:
            return  # the sampled calls of `uniform` have only a key
        mapped_indices = (int(rng.integers(len(case.arrays))),)
        yield Probe(case, (("grad", mapped_indices), (mapped_indices, "grad"))[rng.integers(2)], mapped_length)
