"""What a program compiled for a GPU does, counted from its optimised HLO. docs/gpu.md defines each count."""

import collections
import dataclasses
import math
import re
from typing import Self

from benchmarks.gpu.hlo import ENTRY_NAME, ArrayType, Computation, Instruction, parse_module

# A GPU reads and writes memory in sectors of this size, so a shorter contiguous access costs as much.
SECTOR_BYTES = 32
# XLA's bitonic sort handles this many elements of a row in one launch, in shared memory.
SORT_TILE_LENGTH = 4096

_FREE_OPCODES = {"parameter", "constant", "bitcast", "tuple", "get-tuple-element", "opt-barrier", "after-all"}
_PARTIAL_READ_OPCODES = {"slice", "dynamic-slice", "gather"}
_UPDATE_OPCODES = {"scatter", "dynamic-update-slice"}


@dataclasses.dataclass(frozen=True)
class Counts:
    """Totals over one execution. A loop whose trip count depends on the data counts as one iteration."""

    launch_count: int = 0
    byte_count: int = 0
    single_pass_byte_count: int = 0
    """`byte_count`, if each sort read its operands and wrote its results only once."""
    conditional_count: int = 0
    dynamic_loop_count: int = 0
    comparison_sort_count: int = 0
    library_calls: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)

    @property
    def synchronization_count(self) -> int:
        """Conditionals and loops whose predicate the host has to wait for."""
        return self.conditional_count + self.dynamic_loop_count

    def __add__(self, other: Self) -> Self:
        return type(self)(**{name: value + getattr(other, name) for name, value in vars(self).items()})

    def repeat(self, count: int) -> Self:
        totals = {name: value * count for name, value in vars(self).items() if name != "library_calls"}
        calls = collections.Counter({name: value * count for name, value in self.library_calls.items()})
        return type(self)(**totals, library_calls=calls)


def _sum_bytes(arrays: list[ArrayType]) -> int:
    return sum(array.byte_count for array in arrays)


def _count_window_bytes(array: ArrayType, window: tuple[int, ...], element_count: int) -> int:
    """The bytes of the sectors that `element_count` elements of `array` touch, in boxes of the shape `window`."""
    run_length = 1
    for window_length, length in zip(reversed(window), reversed(array.shape)):
        run_length *= window_length
        if window_length != length:
            break
    run_bytes = max(run_length * array.item_bytes, SECTOR_BYTES)
    return min(element_count // max(run_length, 1) * run_bytes, array.byte_count)


def _count_accessed_bytes(access: Instruction) -> int:
    """The bytes of its first operand that a slice, a gather or an update touches."""
    array = access.operands[0].outputs[0]
    if access.opcode == "scatter":  # XLA has normalised the updates to one index axis and a window
        updates = access.operands[-1].outputs[0]
        return _count_window_bytes(array, updates.shape[1:] or (1,), updates.size)
    elements = (access.operands[1] if access.opcode == "dynamic-update-slice" else access).outputs[0]
    window = elements.shape
    if access.opcode == "gather":
        window = tuple(map(int, re.findall(r"\d+", access.find_attribute(r"slice_sizes=\{(.*?)\}"))))
    elif access.opcode == "slice" and (stride := access.find_attribute(r"slice=\{.*?:\d+:(\d+)\]\}")):
        return min(elements.size * min(int(stride) * array.item_bytes, SECTOR_BYTES), array.byte_count)
    return _count_window_bytes(array, window, elements.size)


def _get_fused_computation(fusion: Instruction, computations: dict[str, Computation]) -> Computation:
    return computations[fusion.find_attribute(r"calls=%([\w.-]+)")]


def _find_read_fractions(fused: Computation, computations: dict[str, Computation]) -> list[float]:
    """The fraction of each parameter that a fused computation reads."""
    fractions: dict[Instruction, float] = {}

    def find_used_fraction(value: Instruction, user: Instruction) -> float:
        if user.opcode == "fusion":
            nested_fractions = _find_read_fractions(_get_fused_computation(user, computations), computations)
            return sum(fraction for fraction, x in zip(nested_fractions, user.operands) if x is value)
        if user.opcode in _PARTIAL_READ_OPCODES | _UPDATE_OPCODES and user.operands[0] is value:
            is_overwritten = user.opcode == "dynamic-update-slice"
            return 0 if is_overwritten else _count_accessed_bytes(user) / max(_sum_bytes(value.outputs), 1)
        return fractions[user] if user.opcode == "pad" or user.outputs[0].size == value.outputs[0].size else 1

    for value in reversed(fused.instructions):
        fractions[value] = min(sum(find_used_fraction(value, user) for user in value.users), 1) if value.users else 1
    return [fractions[parameter] for _, parameter in sorted(fused.parameters.items())]


def _count_written_bytes(output: Instruction, computations: dict[str, Computation]) -> int:
    if output.opcode == "fusion":
        return _count_written_bytes(_get_fused_computation(output, computations).root, computations)
    if output.opcode in ("tuple", "bitcast"):
        return sum(_count_written_bytes(x, computations) for x in output.operands)
    if output.opcode in _UPDATE_OPCODES:  # in place
        return len(output.outputs) * _count_accessed_bytes(output)
    return _sum_bytes(output.outputs)


def _count_bitonic_passes(sort: Instruction) -> int:
    """Each merge of two runs takes a launch for each stride beyond a tile, and one for the strides within a tile."""
    length = sort.outputs[0].shape[int(sort.find_attribute(r"dimensions=\{(\d+)\}"))]
    merge_count = math.ceil(math.log2(max(length / SORT_TILE_LENGTH, 1)))
    return 1 + merge_count * (merge_count + 3) // 2


def _count_library_call(call: Instruction) -> Counts:
    name = call.find_attribute(r'custom_call_target="(.*?)"').removeprefix("xla.gpu.ext.").strip("_")
    inputs = [array for operand in call.operands for array in operand.outputs]
    # XLA appends a call's scratch buffer to its results.
    has_scratch = len(call.outputs) > 1 and call.outputs[-1].dtype in ("u8", "s8") and not name.endswith("_ffi")
    byte_count = _sum_bytes(inputs) + _sum_bytes(call.outputs[: -1 if has_scratch else None])
    # A radix sort reads its keys for a histogram, and then moves all operands once for each byte of a key.
    total = _sum_bytes(inputs[:1]) + inputs[0].item_bytes * byte_count if name.startswith("cub_sort") else byte_count
    return Counts(1, total, byte_count, library_calls=collections.Counter([name]))


def _count_kernel(kernel: Instruction, computations: dict[str, Computation]) -> Counts:
    root, fractions = kernel, [1.0] * len(kernel.operands)
    if kernel.opcode == "fusion":
        fused = _get_fused_computation(kernel, computations)
        root, fractions = fused.root, _find_read_fractions(fused, computations)
    read_bytes = sum(fraction * _sum_bytes(x.outputs) for fraction, x in zip(fractions, kernel.operands))
    byte_count = round(read_bytes) + _count_written_bytes(kernel, computations)
    if root.opcode != "sort":
        return Counts(1, byte_count, byte_count)
    pass_count = _count_bitonic_passes(root)
    total = byte_count + (pass_count - 1) * 2 * _sum_bytes(root.outputs)
    return Counts(pass_count, total, byte_count, comparison_sort_count=1)


def count_instruction(instruction: Instruction, computations: dict[str, Computation]) -> Counts:
    def count_called(attribute_name: str) -> list[Counts]:
        names = re.findall(r"%([\w.-]+)", instruction.find_attribute(rf"\b{attribute_name}=(\{{.*?\}}|\S+)") or "")
        return [_count_computation(name, computations) for name in names]

    if instruction.opcode in _FREE_OPCODES or instruction.opcode.endswith("-done"):
        return Counts()
    if instruction.opcode == "while":
        (body,) = count_called("body")
        if trip_count := instruction.find_attribute(r'"known_trip_count":\{"n":"(\d+)"'):
            return body.repeat(int(trip_count))
        return body + count_called("condition")[0] + Counts(dynamic_loop_count=1)
    if instruction.opcode == "conditional":
        branches = count_called("branch_computations") + count_called(r"true_computation")
        branches += count_called("false_computation")
        return max(branches, key=lambda counts: counts.byte_count) + Counts(conditional_count=1)
    if instruction.opcode in ("call", "async-start"):
        return count_called("(?:to_apply|calls)")[0]
    if instruction.opcode == "custom-call":
        return _count_library_call(instruction)
    return _count_kernel(instruction, computations)


def _count_computation(name: str, computations: dict[str, Computation]) -> Counts:
    return sum((count_instruction(x, computations) for x in computations[name].instructions), Counts())


def count_module(text: str) -> Counts:
    """The counts of the HLO module `text`. Of a conditional's branches, the one that moves the most bytes counts."""
    return _count_computation(ENTRY_NAME, parse_module(text))
