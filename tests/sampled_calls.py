"""A seeded call of an op: its arguments, its entry point, and the JAX transformation that it runs under."""

import dataclasses
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxops.testing import Case
from tests.arrays import find_float_indices
from tests.project_spec import ProjectSpec
from tests.sampling import Sampler

STYLES = ("eager", "eager on NumPy arrays", "jit", "vmap", "grad", "scan")
_SCAN_LENGTH = 4
# Sampling a case for each element of a long mapped axis would be too slow, so this many are repeated.
_MAX_DISTINCT_CASE_COUNT = 64
_MIN_ELEMENT_COUNT = 10


@dataclasses.dataclass(frozen=True)
class SampledCall:
    """`arrays` replace those of `case`. Those at `mapped_indices` have an extra leading axis for `vmap` or `scan`."""

    spec: ProjectSpec
    entry_point: str
    style: str
    case: Case
    arrays: list[Any]
    mapped_indices: Sequence[int]

    def __str__(self) -> str:
        indices = list(self.mapped_indices)
        mapping = f" of {len(self.arrays[indices[0]])} over {indices}" if indices else ""
        return f"{self.style}{mapping}: {self.entry_point}.{self.spec.name}{self.case}".replace("<class numpy.", "<")

    @property
    def op(self) -> Callable[..., Any]:
        return self.spec.entry_points[self.entry_point]

    @property
    def is_eager(self) -> bool:
        return "eager" in self.style

    def transform_op(self, op: Callable[..., Any]) -> Callable[..., Any]:
        """`op` under the transformation of `style`, as a function of `arrays`. It is not jitted."""
        function = self.case.bind(op)

        def compute_loss(*arrays: Any) -> Any:
            results = jax.tree.leaves(function(*arrays))
            return sum((jnp.square(results[i]).sum(dtype=float) for i in find_float_indices(results)), 0.0), results

        def run_scan(*arrays: Any) -> Any:
            def run_iteration(carry: None, slices: dict[int, Any]) -> Any:
                return carry, function(*(slices.get(i, x) for i, x in enumerate(arrays)))

            return jax.lax.scan(run_iteration, None, {i: arrays[i] for i in self.mapped_indices})[1]

        if self.style == "vmap":
            return jax.vmap(function, [0 if i in self.mapped_indices else None for i in range(len(self.arrays))])
        if self.style == "grad":
            return jax.grad(compute_loss, find_float_indices(self.arrays), has_aux=True)
        return run_scan if self.style == "scan" else function


def sample_call(spec: ProjectSpec, seed: int, styles: Sequence[str], min_size: int, max_size: int) -> SampledCall:
    """A call of between `min_size` and `max_size` elements. Equal arguments give the same call."""
    entropy = [seed, zlib.crc32(spec.name.encode())]
    sampler = Sampler(np.random.default_rng(entropy), np.random.default_rng(entropy), 0, is_traced=False)
    style, total_size = sampler.choose(*styles), sampler.sample_count(max_size, min_size)
    entry_point = sampler.choose("jaxops", *spec.entry_points)  # the main namespace has twice the weight
    mapped_length = {"vmap": sampler.sample_count(total_size / _MIN_ELEMENT_COUNT, 2), "scan": _SCAN_LENGTH}.get(
        style, 1
    )
    element_count, is_traced = max(total_size // mapped_length, _MIN_ELEMENT_COUNT), "eager" not in style
    cases = [
        spec.sample_case(Sampler(np.random.default_rng([*entropy, 1]), sampler.data_rng, element_count, is_traced))
        for _ in range(min(mapped_length, _MAX_DISTINCT_CASE_COUNT))
    ]
    arrays = cases[0].arrays
    if style == "grad" and not find_float_indices(arrays):
        style = "jit"
    indices = range(len(arrays))
    mapped_indices = sampler.choose(indices, indices[:1], indices[-1:]) if mapped_length > 1 else ()
    for index in mapped_indices:
        slices = [case.arrays[index] for case in cases]
        array_module = jnp if isinstance(slices[0], jax.Array) else np
        arrays[index] = array_module.stack(slices)[np.arange(mapped_length) % len(slices)]
    return SampledCall(spec, entry_point, style, cases[0], arrays, mapped_indices)
