"""A parser for the text of an optimised HLO module."""

import dataclasses
import math
import re
from typing import NamedTuple

_INSTRUCTION = re.compile(r"\s+(ROOT )?%(\S+) = (.*?) ([a-z][\w-]*)\((.*?)\)(?:, (.*))?$")
_COMPUTATION = re.compile(r"(ENTRY )?%(\S+) \(.*\{$")


class ArrayType(NamedTuple):
    dtype: str
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def item_bytes(self) -> int:
        bit_count = re.match(r"[a-z]+(\d*)", self.dtype)[1]  # "pred" has none
        return max(int(bit_count or 8) // 8, 1)

    @property
    def byte_count(self) -> int:
        return self.size * self.item_bytes


@dataclasses.dataclass(eq=False)
class Instruction:
    opcode: str
    outputs: list[ArrayType]
    """The leaves of its type."""
    operands: list["Instruction"]
    attributes: str
    users: list["Instruction"] = dataclasses.field(default_factory=list)

    def find_attribute(self, pattern: str) -> str | None:
        """The first group of `pattern`, if the attributes match it."""
        match = re.search(pattern, self.attributes)
        return match and match[1]


@dataclasses.dataclass
class Computation:
    instructions: list[Instruction] = dataclasses.field(default_factory=list)
    parameters: dict[int, Instruction] = dataclasses.field(default_factory=dict)
    root: Instruction | None = None


ENTRY_NAME = "ENTRY"


def parse_module(text: str) -> dict[str, Computation]:
    """The computations by name. The entry computation has the name `ENTRY_NAME`."""
    computations: dict[str, Computation] = {}
    for line in text.splitlines():
        if header := _COMPUTATION.match(line):
            computation, by_name = Computation(), {}
            computations[ENTRY_NAME if header[1] else header[2]] = computation
        elif computations and line.startswith(" "):
            if not (match := _INSTRUCTION.match(line)):
                raise ValueError(f"parse_module: cannot parse the instruction {line!r:.300}")
            is_root, name, types, opcode, arguments, attributes = match.groups("")
            outputs = [
                ArrayType(dtype, tuple(map(int, re.findall(r"\d+", lengths))))
                for dtype, lengths in re.findall(r"(\w+)\[([\d,]*)\]", types)
            ]
            operands = [by_name[operand] for operand in re.findall(r"%([\w.-]+)", arguments)]
            by_name[name] = instruction = Instruction(opcode, outputs, operands, attributes)
            computation.instructions.append(instruction)
            for operand in dict.fromkeys(operands):
                operand.users.append(instruction)
            if opcode == "parameter":
                computation.parameters[int(arguments)] = instruction
            if is_root:
                computation.root = instruction
    return computations
