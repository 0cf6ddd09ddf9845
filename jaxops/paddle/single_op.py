"""Runs a single operator, without a program."""

import functools
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any

import jax

from jaxops.paddle.registry import MAPPERS, Attrs, Mapper, Slots, add_error_context, as_slot
from jaxops.paddle.values import as_array, narrow_constant


def run_op(
    op_type: str, inputs: Mapping[str, Any], attrs: Attrs | None = None, key: jax.Array | None = None
) -> dict[str, list[jax.Array]]:
    """Run one Paddle operator. Types, slots and attributes have their Paddle 2 names.

    `inputs` and the result are dicts from slot name to a list of arrays. Attributes that `attrs` omits have Paddle's
    defaults, and a dtype is Paddle's code or a name such as `"float32"`. `key` is the PRNG key for random operators.
    Raises `ValueError` for an unsupported type, slot, attribute or attribute value.

    >>> outputs = jaxops.paddle.run_op("split", {"X": [jnp.arange(6)]}, {"sections": [2, -1]})
    >>> [section.tolist() for section in outputs["Out"]]
    [[0, 1], [2, 3, 4, 5]]
    """
    if op_type not in MAPPERS:
        similar = get_close_matches(str(op_type), MAPPERS)
        hint = f"Did you mean {' or '.join(similar)}?" if similar else "See supported_ops(), or add it with register."
        raise ValueError(f"run_op: there is no mapper for the operator {op_type!r}. {hint}")
    if not isinstance(inputs, Mapping):
        raise TypeError(f"{op_type}: `inputs` must be a dict such as {{'X': [x]}}, not {type(inputs).__name__}")
    mapper, attrs = MAPPERS[op_type], attrs or {}
    with add_error_context(op_type):
        slots = {slot: as_slot(tensors) for slot, tensors in inputs.items()}
        if mapper.should_compile(slots, attrs) and all(
            type(x) in (bool, int, float, str) for x in jax.tree.leaves(attrs)
        ):
            arrays = {slot: list(map(narrow_constant, tensors)) for slot, tensors in slots.items()}
            return dict(_run_compiled(mapper, _StaticAttrs(repr(attrs), attrs), arrays))
        return _run_mapper(mapper, slots, attrs, key)


def _run_mapper(mapper: Mapper, slots: Slots, attrs: Attrs, key: jax.Array | None) -> Slots:
    if errors := mapper.get_validation_errors(slots, attrs):
        raise ValueError("; ".join(errors))
    return {slot: as_array(tensors) for slot, tensors in mapper(slots, attrs, key, fold=False).items()}


@dataclass(frozen=True)
class _StaticAttrs:
    """Attributes as a static argument of `jit`. Comparing their `repr` distinguishes 1 from True, and 0.0 from -0.0."""

    representation: str
    attrs: Attrs = field(compare=False)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _run_compiled(mapper: Mapper, static_attrs: _StaticAttrs, slots: Slots) -> Slots:
    return OrderedDict(_run_mapper(mapper, slots, static_attrs.attrs, None))  # `jit` would sort the slots of a dict
