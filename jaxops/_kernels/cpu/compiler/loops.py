"""`scalar_range`, and the loop metadata that implements it."""

from typing import Any

from llvmlite import ir as llvm_ir
from numba.core import ir
from numba.core.ir_utils import get_definition, guard


def scalar_range(*arguments: Any) -> range:
    """`range` for a loop that LLVM must neither unroll nor vectorise.

    Those two double LLVM's time, and gain nothing in a loop that is short, rarely run or short of registers.
    """
    return range(*arguments)


class _LoopIdentifier(llvm_ir.MDValue):
    """LLVM requires a loop's metadata to start with a reference to itself, which llvmlite's hash would follow."""

    __hash__, __eq__ = object.__hash__, object.__eq__


def is_scalar_loop(function_ir: Any, header: Any) -> bool:
    """Whether the loop with the block `header` iterates over a call of `scalar_range`."""
    for step in header.find_exprs("iternext"):
        iterator = guard(get_definition, function_ir, step.value)
        call: Any = guard(get_definition, function_ir, iterator.value) if _has_operation(iterator, "getiter") else None
        if _has_operation(call, "call"):
            callee = guard(get_definition, function_ir, call.func)
            return isinstance(callee, ir.Global) and callee.value is scalar_range
    return False


def _has_operation(definition: Any, operation: str) -> bool:
    return isinstance(definition, ir.Expr) and definition.op == operation


def mark_scalar_loop(module: Any, back_edges: list[Any]) -> None:
    """Attach the hints to the LLVM branches that repeat one loop."""
    hints = [["llvm.loop.unroll.disable"], ["llvm.loop.isvectorized", llvm_ir.IntType(32)(1)]]
    nodes = [module.add_metadata(hint) for hint in hints]
    identifier = _LoopIdentifier(module, nodes, name=str(len(module.metadata)))
    identifier.operands = (identifier, *nodes)
    for branch in back_edges:
        branch.set_metadata("llvm.loop", identifier)
