"""A Paddle program as plain data. Both file formats are read into this representation, with Paddle 2's names.

A pickled `Program` contains these classes, so their module, names and fields must not change, and a new field needs a
default.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

MAX_NESTING = 32
MAX_RANK = 32
EXCESSIVE_NESTING = f"nesting of blocks deeper than the limit of {MAX_NESTING}"
NO_OUTPUTS = "a program with no outputs (save it with paddle.jit.save or paddle.static.save_inference_model)"
ABSENT = ""  # the variable name of an optional operand that is omitted
IF, WHILE = "if", "while"  # the `Op.type` of the control flow operators, which have blocks and no mapper

Names = tuple[str, ...]


@dataclass(frozen=True)
class Variable:
    """An input or a parameter. A dimension of -1 is dynamic."""

    name: str
    dtype: np.dtype
    shape: tuple[int, ...]

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or self.name == ABSENT:
            raise ValueError(f"a variable has the invalid name {self.name!r}")
        if len(self.shape) > MAX_RANK or not all(type(size) is int and -1 <= size < 2**63 for size in self.shape):
            raise ValueError(f"{self.name!r} has the invalid shape {list(self.shape[: MAX_RANK + 1])}")

    @property
    def type(self) -> str:
        return f"{self.dtype.name}[{', '.join('?' if size < 0 else str(size) for size in self.shape)}]"


@dataclass(frozen=True)
class Reference:
    """An attribute whose value is read from the variables in `names`."""

    names: Names


@dataclass(frozen=True)
class Op:
    """One operator. Only `if` and `while` have blocks; both read slots Cond and X and write slot Out."""

    type: str
    inputs: Mapping[str, Names]
    outputs: Mapping[str, Names]
    attrs: Mapping[str, Any]
    blocks: tuple["Block", ...] = ()

    @property
    def reads(self) -> list[str]:
        references = [value.names for value in self.attrs.values() if isinstance(value, Reference)]
        return [name for names in (*self.inputs.values(), *references) for name in names if name != ABSENT]

    @property
    def writes(self) -> list[str]:
        return [name for names in self.outputs.values() for name in names]


@dataclass(frozen=True)
class Block:
    """A sequence of operators. They can read the enclosing block's variables; their writes are local to the block."""

    arguments: Names
    ops: tuple[Op, ...]
    results: Names

    def iterate_ops(self) -> Iterator[Op]:
        for op in self.ops:
            yield op
            for block in op.blocks:
                yield from block.iterate_ops()


@dataclass(frozen=True)
class Graph:
    inputs: tuple[Variable, ...]
    outputs: Names  # the public names of `body.results`
    parameters: tuple[Variable, ...]
    frozen: frozenset[str]  # parameters that the file marks as not trainable
    body: Block
    # Valid features of the file that this class cannot represent. If there are any, `body` only lists the operators.
    unsupported_features: tuple[str, ...] = ()
    # A file saved with `trainable=False` omits which variables are persistable, so only the weights file shows
    # whether it stores these RNN dropout states, or some of `inputs`. None for a file that has the information.
    unmarked_states: tuple[Variable, ...] | None = None

    def __post_init__(self) -> None:
        variable_names = [variable.name for variable in (*self.inputs, *self.parameters)]
        if len(set(variable_names)) < len(variable_names):
            duplicates = [name for name, count in Counter(variable_names).items() if count > 1]
            raise ValueError(f"several inputs or parameters have the name {duplicates[0]!r}")
        if not self.unsupported_features:
            _check_block(self.body, (set(variable_names),))

    def move_to_parameters(self, inputs: Sequence[Variable]) -> "Graph":
        """Return a copy of the graph in which `inputs` are frozen parameters."""
        names = {variable.name for variable in inputs}
        remaining = tuple(variable for variable in self.inputs if variable.name not in names)
        return replace(self, inputs=remaining, parameters=(*self.parameters, *inputs), frozen=self.frozen | names)


def _check_block(block: Block, outer_scopes: tuple[set[str], ...]) -> None:
    scopes = (*outer_scopes, {ABSENT, *block.arguments})

    def check_defined(consumer: str, names: Any) -> None:
        for name in names:
            if not any(name in scope for scope in scopes):
                raise ValueError(f"{consumer} reads {name!r}, which no earlier operator writes")

    for op in block.ops:
        check_defined(f"operator {op.type}", op.reads)
        if op.blocks or op.type in (IF, WHILE):
            _check_control_flow(op)
        for nested_block in op.blocks:
            _check_block(nested_block, scopes)
        scopes[-1].update(op.writes)
    check_defined("an output", block.results)


def _check_control_flow(op: Op) -> None:
    carry_count = len(op.writes)
    signatures = [(len(block.arguments), len(block.results)) for block in op.blocks]
    expected = {IF: (0, [(0, carry_count)] * 2), WHILE: (carry_count, [(carry_count, carry_count + 1)])}
    if op.type in expected and (
        len(op.inputs.get("Cond", ())) != 1 or (len(op.inputs.get("X", ())), signatures) != expected[op.type]
    ):
        raise ValueError(f"the blocks of an operator {op.type} do not match its operands and results")
