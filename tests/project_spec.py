"""The spec of one of jaxops' own ops: an `OpSpec`, plus what the timing sweep and the cost sweep need."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np

import jaxops.numpy
from jaxops.testing import Case, OpSpec
from tests.cost.probes import Probe
from tests.sampling import Sampler

Function = Callable[..., Any]

# In lookup order.
JAX_MODULES = (jnp, jnp.linalg, jax.scipy.linalg, jax.random, jax.lax, jax.ops)
_LOOK_UP_BY_NAME: Any = object()


def find_counterpart(name: str, modules: Sequence[ModuleType] = JAX_MODULES) -> Function | None:
    """The function `name` in the first of `modules` that has one."""
    return next((getattr(module, name) for module in modules if hasattr(module, name)), None)


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class ProjectSpec(OpSpec):
    """`python -m benchmarks.corners`, tests/cost/ and tests/test_drawn_calls.py run every op from these fields.

    Each function below takes the arguments that `sample_case` returns.

    Args:
        sample_case: returns a call of about `sampler.element_count` elements.
        jax_counterpart: the same work in stock JAX. By default, the function of the op's name in `JAX_MODULES`.
        numpy_counterpart: the same work in NumPy, or None. By default, the function of the op's name, if any.
        paddle_fn: the op called through the Paddle mapper, or None.
        sampled_fn: replaces `fn` in sampled calls, for an op whose cost arises only when its result is used.
        cost_probes: calls for the cost sweep that `sample_case` produces seldom or never.
        sampled_probe_slice: the sampled calls that the cost sweep compiles, for an op where each takes many seconds.
        is_rounding_sensitive: rounding changes a discrete result in large calls, so `reference` does not apply there.
        shares_loop_bound: the devices of a partitioned program agree on an iteration count, by a scalar all-reduce.
    """

    sample_case: Callable[[Sampler], Case]
    jax_counterpart: Function | None = _LOOK_UP_BY_NAME
    numpy_counterpart: Function | None = _LOOK_UP_BY_NAME
    paddle_fn: Function | None = None
    sampled_fn: Function | None = None
    cost_probes: Sequence[Probe] = ()
    sampled_probe_slice: slice = dataclasses.field(default_factory=lambda: slice(None))
    is_rounding_sensitive: bool = False
    shares_loop_bound: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        for field, modules in (("jax_counterpart", JAX_MODULES), ("numpy_counterpart", (np, np.linalg))):
            if getattr(self, field) is _LOOK_UP_BY_NAME:
                object.__setattr__(self, field, find_counterpart(self.name, modules))

    @functools.cached_property
    def entry_points(self) -> dict[str, Function]:
        """The function that runs a sampled call, by the name of each namespace that offers the op."""
        functions = {"jaxops": self.sampled_fn or self.fn}
        numpy_function = find_counterpart(self.name, (jaxops.numpy, jaxops.numpy.linalg))
        # `jaxops.numpy` also re-exports JAX's own functions.
        if numpy_function and numpy_function.__module__.startswith("jaxops"):
            functions["jaxops.numpy"] = numpy_function
        if self.paddle_fn:
            functions["jaxops.paddle"] = self.paddle_fn
        return functions
