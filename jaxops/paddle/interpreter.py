"""Runs the blocks of a program, which under `jit` traces them into one XLA computation."""

import itertools
from collections import ChainMap
from collections.abc import Iterable, MutableMapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxops.paddle.graph import ABSENT, IF, WHILE, Block, Op, Reference
from jaxops.paddle.registry import MAPPERS, add_error_context, get_traits
from jaxops.paddle.values import as_array, is_traced, to_paddle_order

Scope = MutableMapping[str, Any]
Key = jax.Array | None

# Unrolled iterations keep counters concrete and support reverse mode, but each one adds to the compile time.
MAX_UNROLLED_ITERATIONS = 128


def get_validation_errors(block: Block) -> list[str]:
    """One message for each reason why `block` cannot run that can be determined without its inputs."""
    ops = [op for op in block.iterate_ops() if op.type not in _CONTROL_FLOW_HANDLERS]
    errors = sorted({f"{op.type}: {error}" for op in ops if op.type in MAPPERS for error in _get_op_errors(op)})
    if unmapped := sorted({op.type for op in ops if op.type not in MAPPERS}):
        errors.insert(0, f"no mapper for the operators {', '.join(unmapped)} (add them with jaxops.paddle.register)")
    return errors


def run_block(block: Block, outer_scope: Scope, arguments: Iterable[Any], key: Key) -> list[Any]:
    scope = ChainMap({ABSENT: None, **dict(zip(block.arguments, arguments, strict=True))}, outer_scope)
    for op_index, op in enumerate(block.ops):
        with add_error_context(f"operator {op.type} (writing {', '.join(op.writes[:1]) or 'nothing'})"):
            if op.type in _CONTROL_FLOW_HANDLERS:
                outputs = {"Out": _CONTROL_FLOW_HANDLERS[op.type](op, scope, _fold_in(key, op_index))}
            else:
                outputs = _run_mapper(op, scope, _fold_in(key, op_index) if MAPPERS[op.type].uses_key else None)
            for slot, names in op.outputs.items():
                # Workspaces such as ReserveSpace are declared, but never computed or read.
                tensors = outputs.get(slot, [None] * len(names))
                if names and len(tensors) != len(names):
                    raise ValueError(
                        f"returned {len(tensors)} tensors in slot `{slot}`, but the program expects {len(names)}"
                    )
                scope.update(zip(names, tensors, strict=False))
    return [scope[name] for name in block.results]


def _get_op_errors(op: Op) -> list[str]:
    if op.blocks:
        return ["nested blocks are not supported"]
    return MAPPERS[op.type].get_validation_errors(op.inputs, op.attrs)


def _run_mapper(op: Op, scope: Scope, key: Key) -> dict[str, list[Any]]:
    unset_names = [name for name in op.reads if scope[name] is None]
    if unset_names and not get_traits(op.type).accepts_unset_operands:
        raise ValueError(f"reads {unset_names[0]!r}, but the operator that declares it returned no value for it")
    inputs = {slot: [scope[name] for name in names] for slot, names in op.inputs.items()}
    attrs = {
        name: [to_paddle_order(scope[source]) for source in value.names] if isinstance(value, Reference) else value
        for name, value in op.attrs.items()
    }
    return MAPPERS[op.type](inputs, attrs, key, fold=True)


def _run_if(op: Op, scope: Scope, key: Key) -> list[Any]:
    condition = _to_predicate(scope[op.inputs["Cond"][0]])
    true_block, false_block = op.blocks
    if not is_traced(condition):
        return run_block(true_block if condition else false_block, scope, (), key)

    # `jit` caches the trace, so the block is traced once for both `result_types` and `lax.cond`.
    run_true_block = jax.jit(lambda: as_array(run_block(true_block, scope, (), key)))
    result_types = run_true_block.eval_shape()

    def run_false_block() -> list[Any]:
        # Paddle 2's conditional blocks have no else branch. The variables that they leave unset are never selected.
        results = as_array(run_block(false_block, scope, (), key))
        return [
            jnp.zeros(result_type.shape, result_type.dtype) if x is None else x
            for x, result_type in zip(results, result_types, strict=True)
        ]

    return list(lax.cond(condition, run_true_block, run_false_block))


def _run_while(op: Op, scope: Scope, key: Key) -> list[Any]:
    def run_iteration(index: Any, carry: Sequence[Any]) -> tuple[Any, list[Any]]:
        condition, *results = run_block(op.blocks[0], scope, carry, _fold_in(key, index))
        return _to_predicate(condition), results

    condition, carry = _to_predicate(scope[op.inputs["Cond"][0]]), [scope[name] for name in op.inputs.get("X", ())]
    for index in itertools.count():
        if not is_traced(condition) and not condition:
            return carry
        if is_traced(condition) or (index >= MAX_UNROLLED_ITERATIONS and any(map(is_traced, carry))):
            break
        condition, carry = run_iteration(index, carry)

    def run_traced_iteration(state: tuple[Any, Any, list[Any]]) -> tuple[Any, Any, list[Any]]:
        index, _, carry = state
        condition, results = run_iteration(index, carry)
        return index + 1, as_array(condition), as_array(results)

    initial_state = index, as_array(condition), as_array(carry)
    return lax.while_loop(lambda state: state[1], run_traced_iteration, initial_state)[2]


def _to_predicate(condition: Any) -> Any:
    return to_paddle_order(condition).reshape(()).astype(bool)


def _fold_in(key: Key, index: Any) -> Key:
    return None if key is None else jax.random.fold_in(key, index)


_CONTROL_FLOW_HANDLERS = {IF: _run_if, WHILE: _run_while}
