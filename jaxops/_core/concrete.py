"""Reading concrete arguments, which may be JAX arrays on any device or constants inside `jit`."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxops._core.promotion import use_standard_promotion


def is_on_host(x: Any) -> bool:
    """Whether NumPy can read `x` without a transfer from an accelerator or another process."""
    if isinstance(x, jax.core.Tracer):
        return False
    return not isinstance(x, jax.Array) or (x.is_fully_addressable and next(iter(x.devices())).platform == "cpu")


def is_traced(argument: Any) -> bool:
    """Whether an array, or any element of a list, is a tracer."""
    leaves = jax.tree.leaves(argument) if isinstance(argument, (list, tuple)) else (argument,)
    return any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)


def copy_to_host(x: Any) -> np.ndarray:
    """A concrete argument as a NumPy array. Unlike `as_array`, this keeps float64 with x64 off."""
    return np.asarray(x if is_on_host(x) else jax.device_get(x))


def evaluate_concrete(function: Callable[[Any], Any], x: Any) -> Any:
    """`function(x)` in NumPy for a concrete array, also inside `jit`. An accelerator transfers only the result."""
    if is_on_host(x):
        with np.errstate(invalid="ignore"):
            return function(np.asarray(x))
    with jax.ensure_compile_time_eval(), use_standard_promotion():
        return jax.device_get(function(x))


def find_concrete_extremes(x: Any) -> tuple[Any, ...]:
    """The minimum and maximum of a real array as Python numbers, or nothing if it is empty or traced."""
    if is_traced(x) or not x.size:
        return ()
    return tuple(extreme.item() for extreme in evaluate_concrete(lambda x: (x.min(), x.max()), x))
