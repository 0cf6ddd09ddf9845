"""The report of the implementations that a function selects."""

import contextlib
import uuid
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxops._core.dispatch import Choice, recorded_choices
from jaxops._install.installation import hold_overrides
from jaxops._install.lowering_table import LoweringTableError
from jaxops._install.override import Decision, recorded_decisions

# Part of every `jit` cache key. A new value makes eager calls lower again, which is when choices are recorded.
_cache_generation = jax.make_user_context(None)


def _format_choice(choice: Choice) -> str:
    reasons = "; ".join(f"{reason} ({name})" for name, reason in choice.rejections)
    return f"{choice.primitive}({choice.operands}): {choice.implementation}" + (reasons and f", because {reasons}")


def _format_decision(decision: Decision) -> str:
    outcome = "replaced" if decision.is_replaced else "install() would replace it"
    outcome = f"JAX's own rule, because {decision.reason}" if decision.reason else outcome
    return f"lax.{decision.primitive}({decision.operands}): {outcome}"


class Explanation(tuple[Choice, ...]):
    """The choices made for a function, one for each distinct use of one of jaxops' primitives."""

    jax_primitives: tuple[Decision, ...] = ()
    """The decision for each distinct use of one of JAX's own primitives that `install()` covers."""

    def __repr__(self) -> str:
        lines = (*map(_format_choice, self), *map(_format_decision, self.jax_primitives))
        return "\n".join(lines) or "no jaxops primitives: plain JAX throughout"


def explain(fn: Callable[..., Any], *args: Any, **kwargs: Any) -> Explanation:
    """Report which implementation each primitive gets in `fn(*args, **kwargs)`, and why earlier ones were rejected.

    It also lists those of JAX's own primitives that `install()` covers: whether each is replaced, would be, or keeps
    JAX's rule, and why.

    Arrays among the arguments are traced, and everything else is static. `fn` is lowered and not run, unless it
    needs concrete values, as an op does whose output shape depends on the data.

    >>> jaxops.explain(jaxops.cumsum, jnp.ones(5000))
    prefix_sum(float32[5000, 1]): cpu:prefix_sum
    >>> jaxops.explain(jnp.linalg.cholesky, jnp.ones((5000, 3, 3)))
    lax.cholesky(float32[5000, 3, 3]): install() would replace it
    """
    leaves, tree = jax.tree.flatten((args, kwargs))
    arrays = {i: x for i, x in enumerate(leaves) if isinstance(x, (jax.Array, np.ndarray, jax.ShapeDtypeStruct))}

    def call_function(arrays: dict[int, Any]) -> Any:
        args, kwargs = jax.tree.unflatten(tree, [arrays.get(i, leaf) for i, leaf in enumerate(leaves)])
        return fn(*args, **kwargs)

    choices: list[Choice] = []
    decisions: list[Decision] = []
    with contextlib.ExitStack() as stack:
        stack.callback(recorded_choices.reset, recorded_choices.set(choices))
        stack.callback(recorded_decisions.reset, recorded_decisions.set(decisions))
        with contextlib.suppress(LoweringTableError):  # jaxops' own primitives do not depend on the table
            stack.enter_context(hold_overrides())
        try:
            jax.jit(call_function).lower(arrays)
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):
            with _cache_generation(uuid.uuid4()):
                call_function(arrays)
    explanation = Explanation(dict.fromkeys(choices))
    explanation.jax_primitives = tuple(dict.fromkeys(decisions))
    return explanation
