"""Reads Paddle 3's `.json` programs."""

import json
from typing import Any

from jaxops.paddle.dtypes import is_known_dtype, parse_dtype
from jaxops.paddle.graph import (
    ABSENT,
    EXCESSIVE_NESTING,
    IF,
    MAX_NESTING,
    NO_OUTPUTS,
    WHILE,
    Block,
    Graph,
    Names,
    Op,
    Reference,
    Variable,
)
from jaxops.paddle.readers.json_signatures import SIGNATURES

MAX_FORMAT_VERSION = 4
_MAX_LIST_OPERAND_COUNT = 64  # a long list that is repeated as an operand would expand to far more than the file's size
_YIELD = "2.yield"
# The operand that an in-place operator overwrites, if it is not operand 0. None means that it overwrites none.
_OVERWRITTEN_OPERAND_INDICES = {"1.assign_out_": 1, "1.batch_norm_": None, "1.share_data_": None}
_STRUCTURE_ERRORS = (LookupError, TypeError, AttributeError)
_EMPTY_BLOCK: Any = {"args": [], "ops": []}
_NON_FINITE = {"INF": float("inf"), "-INF": float("-inf"), "NaN": float("nan")}


def read_json_program(data: bytes) -> Graph:
    try:
        document = json.loads(data)
        if not isinstance(document, dict) or "base_code" not in document:
            raise ValueError("it is JSON, but has no 'base_code'; pass the file that paddle.jit.save wrote")
        version = document["base_code"]["version"]
        if type(version) is not int or version < 1:
            raise ValueError(f"its format has the invalid version {version!r:.60}")
        return _read_document(document) if version <= MAX_FORMAT_VERSION else _read_newer_document(document, version)
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not valid JSON ({error}); is the file truncated?") from None
    except RecursionError:
        raise ValueError("its JSON nests too deeply") from None
    except _STRUCTURE_ERRORS as error:
        raise ValueError(f"an entry is missing or has the wrong type ({type(error).__name__}: {error})") from error


def _read_document(document: Any, *unsupported_features: str) -> Graph:
    reader = _Reader(unsupported_features, marks_persistable=document["base_code"].get("trainable", True))
    return reader.read_graph(document["program"]["regions"][0]["blocks"][0])


def _read_newer_document(document: Any, version: int) -> Graph:
    """Read a newer format far enough to list its operators. An unexpected structure is not reported as corruption."""
    feature = f"format version {version} (the newest known is {MAX_FORMAT_VERSION})"
    try:
        return _read_document(document, feature)
    except (ValueError, *_STRUCTURE_ERRORS):
        return Graph((), (), (), frozenset(), Block((), (), ()), (feature,))


class _Reader:
    def __init__(self, unsupported_features: tuple[str, ...], marks_persistable: bool) -> None:
        self.unsupported_features = set(unsupported_features)
        self.marks_persistable = marks_persistable
        self.unmarked_states: list[Variable] = []
        # The variable names for each value id. Lists are resolved here, so they never reach the interpreter.
        self.values: dict[int, Names] = {0: ()}
        self.inputs: list[Variable] = []
        self.parameters: list[Variable] = []
        self.frozen: set[str] = set()
        self.fetches: list[tuple[int, str, str]] = []  # column, public name, variable

    def read_graph(self, block_entry: Any) -> Graph:
        ops = self.read_block(block_entry, depth=0).ops
        self.fetches.sort()
        if not self.fetches:
            self.unsupported_features.add(NO_OUTPUTS)
        return Graph(
            inputs=tuple(self.inputs),
            outputs=tuple(name for _, name, _ in self.fetches),
            parameters=tuple(self.parameters),
            frozen=frozenset(self.frozen),
            body=Block((), ops, tuple(variable for _, _, variable in self.fetches)),
            unsupported_features=tuple(sorted(self.unsupported_features)),
            unmarked_states=None if self.marks_persistable else tuple(self.unmarked_states),
        )

    def read_block(self, block_entry: Any, depth: int) -> Block:
        if depth > MAX_NESTING:
            self.unsupported_features.add(EXCESSIVE_NESTING)
            return Block((), (), ())
        arguments = tuple(
            name for argument in block_entry["args"] for name in self.define_value(argument["#"], argument["TT"])
        )
        ops: list[Op] = []
        results: Names = ()
        local_names = set(arguments) if depth else None
        for entry in block_entry["ops"]:
            if entry["#"] == _YIELD:
                results = self.flatten_lists(self.get_operands(entry))
            elif entry["#"] in _DECLARATION_READERS:
                _DECLARATION_READERS[entry["#"]](self, entry)
            else:
                ops += [self.read_op(entry, depth), *self.assign_in_place(entry, local_names)]
                if local_names is not None:
                    local_names.update(name for result in entry["O"] for name in self.values[result["%"]])
        return Block(arguments, tuple(ops), results)

    def define_value(self, value_id: int, value_type: Any) -> Names:
        if value_id == 0:  # an absent result
            return ()
        if value_type["#"] == "0.t_vec":
            self.values[value_id] = tuple(f"%{value_id}.{index}" for index in range(len(value_type["D"])))
        else:
            self.values[value_id] = (f"%{value_id}",)
        return self.values[value_id]

    def get_operands(self, entry: Any) -> list[Names]:
        for operand in entry["I"]:
            if operand["%"] not in self.values:
                raise ValueError(f"operator {entry['#']} reads value {operand['%']}, which no earlier operator writes")
        return [self.values[operand["%"]] for operand in entry["I"]]

    def declare_parameter(self, entry: Any) -> None:
        name, result = entry["A"][3], entry["O"]
        # Only an RNN's dropout state is declared without being persistable. No mapper reads it.
        if self.marks_persistable:
            persistable, _, trainable = entry["OA"][:3]
        else:
            persistable, trainable = "dropout_state" not in name, True
            if not persistable:
                self.declare_variable(name, result, self.unmarked_states)
        if not persistable:
            self.values[result["%"]] = ()
            return
        self.declare_variable(name, result, self.parameters)
        if not trainable:
            self.frozen.add(name)

    def declare_variable(self, name: str, result: Any, variables: list[Variable]) -> None:
        """Append an input or a parameter to `variables`, unless its type is unsupported."""
        self.values[result["%"]] = (name,)
        if (kind := result["TT"]["#"]) != "0.t_dtensor":
            self.unsupported_features.add(f"the variable kind {kind.rpartition('.t_')[2]} for {name!r}")
            return
        element, shape = result["TT"]["D"][:2]
        if is_known_dtype(element["#"]):
            variables.append(Variable(name, parse_dtype(element["#"]), tuple(shape)))
        else:
            self.unsupported_features.add(f"the dtype {element['#'].rpartition('.t_')[2]} for {name!r}")

    def declare_input(self, entry: Any) -> None:
        self.declare_variable(_read_attributes(entry)["name"], entry["O"][0], self.inputs)

    def declare_data(self, entry: Any) -> None:
        """Declare an input or, in a static graph, a persistable variable that is not a parameter."""
        name = _read_attributes(entry)["name"]
        persistable = any(_read_attributes(entry, "OA").get("persistable", ()))
        self.declare_variable(name, entry["O"][0], self.parameters if persistable else self.inputs)
        if persistable:
            self.frozen.add(name)

    def declare_output(self, entry: Any) -> None:
        attrs = _read_attributes(entry)
        # Adding 0 raises TypeError for a column that is not a number.
        self.fetches.append((attrs["col"] + 0, str(attrs["name"]), self.get_operands(entry)[0][0]))

    def pack_list(self, entry: Any) -> None:
        self.values[entry["O"][0]["%"]] = tuple(names[0] for names in self.get_operands(entry))

    def unpack_list(self, entry: Any) -> None:
        for index, result in enumerate(entry["O"]):
            self.values[result["%"]] = (self.get_operands(entry)[0][index],)

    def index_list(self, entry: Any) -> None:
        self.values[entry["O"][0]["%"]] = (self.get_operands(entry)[0][_read_attributes(entry)["index"]],)

    def read_op(self, entry: Any, depth: int) -> Op:
        name = entry["#"].partition(".")[2]
        operands, attrs = self.get_operands(entry), _read_attributes(entry)
        regions = [region["blocks"] or [_EMPTY_BLOCK] for region in entry.get("regions", ())]
        blocks = tuple(self.read_block(block_entry, depth + 1) for region in regions for block_entry in region)
        results = [self.define_value(result["%"], result["TT"]) for result in entry["O"]]
        if name in (IF, WHILE):
            inputs = {"Cond": operands[0], "X": self.flatten_lists(operands[1:])}
            return Op(name, inputs, {"Out": self.flatten_lists(results)}, {}, blocks)
        # A trailing underscore marks the in-place form, whose result is the same.
        signature = SIGNATURES.get(name) or SIGNATURES.get(name := name.removesuffix("_"))
        if signature is None:
            inputs = {"X": self.flatten_lists([names or (ABSENT,) for names in operands])}
            return Op(name, inputs, {"Out": self.flatten_lists(results)}, attrs, blocks)

        slots, result_slots = signature.operands.split(), signature.results.split()
        if len(operands) > len(slots) or len(results) > len(result_slots):
            self.unsupported_features.add(f"an operator {name} with more operands or results than in Paddle 3.3")
        operands_by_slot = {slot: names for slot, names in zip(slots, operands, strict=False) if names and slot != "-"}
        attrs = {signature.renamed_attrs.get(attribute, attribute): value for attribute, value in attrs.items()}
        attrs |= signature.implied_attrs | {
            slot: Reference(names) for slot, names in operands_by_slot.items() if slot.islower()
        }
        slot_inputs = {slot: names for slot, names in operands_by_slot.items() if not slot.islower()}
        return Op(signature.type, slot_inputs, dict(zip(result_slots, results, strict=False)), attrs, blocks)

    def assign_in_place(self, entry: Any, local_names: set[str] | None) -> list[Op]:
        """Assign an in-place result to the operand that it overwrites. `local_names` is None in the top-level block."""
        operand_index = _OVERWRITTEN_OPERAND_INDICES.get(entry["#"], 0) if entry["#"].endswith("_") else None
        if operand_index is None or not (entry["I"] and entry["O"]):
            return []
        target = self.get_operands(entry)[operand_index]
        if local_names is not None and not local_names.issuperset(target):
            self.unsupported_features.add(
                f"control flow where {entry['#']} writes in place to a value from outside its block"
            )
        source = self.values[entry["O"][0]["%"]]
        return [Op("assign", {"X": (result,)}, {"Out": (name,)}, {}) for result, name in zip(source, target)]

    def flatten_lists(self, groups: list[Names]) -> Names:
        if any(len(names) > 1 for names in groups) and len(groups) > _MAX_LIST_OPERAND_COUNT:
            self.unsupported_features.add(f"an operator with a list among more than {_MAX_LIST_OPERAND_COUNT} operands")
            return ()
        return tuple(name for names in groups for name in names)


# The operators that only give names to values, and therefore produce no `Op`.
_DECLARATION_READERS = {
    "p": _Reader.declare_parameter,
    "1.data": _Reader.declare_data,
    "1.feed": _Reader.declare_input,
    "1.fetch": _Reader.declare_output,
    "0.combine": _Reader.pack_list,
    "0.split": _Reader.unpack_list,
    "0.slice": _Reader.index_list,
}


def _read_attributes(entry: Any, field: str = "A") -> dict[str, Any]:
    return {str(attribute["N"]): _read_attribute_value(attribute["AT"]) for attribute in entry.get(field, ())}


def _read_attribute_value(attribute: Any) -> Any:
    if "VD" in attribute:
        return _NON_FINITE[attribute["VD"]]
    value = attribute.get("D")
    if attribute["#"] == "0.a_array":
        return [_read_attribute_value(item) for item in value]
    if attribute["#"] in ("0.a_c64", "0.a_c128"):
        return complex(*value)
    if attribute["#"] == "1.a_scalar":  # a dtype, then the number
        return value[1] if len(value) == 2 else complex(*value[1:])
    return value
