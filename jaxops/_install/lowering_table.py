"""JAX's private table of lowering rules. No public function returns a registered rule."""

import contextlib
import dataclasses
import functools
import importlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
from jax.extend.core import Primitive


class LoweringTableError(RuntimeError):
    """This version of JAX stores its lowering rules in an unknown way."""


@contextlib.contextmanager
def wrap_cpu_rules(wrappers: Mapping[Primitive, Callable[..., Any]]) -> Iterator[None]:
    """Replace the rule that each primitive has on CPU by `wrapper(rule, ctx, *values, **params)`.

    A rule for all platforms stays one, so that a program for several platforms gains no branch.
    """
    replacements = []
    try:
        mlir = importlib.import_module("jax._src.interpreters.mlir")
        cpu_table = mlir._platform_specific_lowerings["cpu"]
        for primitive, wrapper in wrappers.items():
            table = cpu_table if primitive in cpu_table else mlir._lowerings
            entry = table[primitive]
            wrapped_entry = dataclasses.replace(entry, rule=functools.partial(wrapper, entry.rule))
            replacements.append((table, primitive, entry, wrapped_entry))
    except (ImportError, AttributeError, LookupError, TypeError) as error:
        raise LoweringTableError(
            f"install: cannot read the lowering rules of JAX {jax.__version__} ({error!r}), so nothing was changed. "
            "Upgrade jaxops, or use `import jaxops.numpy as jnp`, which does not depend on them."
        ) from error
    for table, primitive, _, wrapped_entry in replacements:
        table[primitive] = wrapped_entry
    try:
        yield
    finally:
        for table, primitive, entry, wrapped_entry in replacements:
            if table[primitive] is wrapped_entry:  # otherwise another library has registered a rule since
                table[primitive] = entry
