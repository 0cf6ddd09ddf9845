"""Reads Paddle 2's `.pdmodel` programs."""

from collections import ChainMap
from collections.abc import Iterable
from dataclasses import replace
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
from jaxops.paddle.readers.pdmodel_schema import ATTRIBUTE_FIELDS, get_program_class

_FEED, _FETCH = "feed", "fetch"  # the operator types that declare inputs and outputs
_DENSE_TENSOR = 7
_KIND_NAMES = {8: "selected rows", 13: "tensor array", 25: "string", 26: "strings", 30: "sparse COO", 31: "sparse CSR"}
_PADDLE_3_VERSION = 3_000_000
# Attributes that give an operator of an older file the semantics with which it was saved.
_PADDLE_2_ATTRIBUTES = {
    "strided_slice": {"minus_one_is_before_start": True},
    "nearest_interp_v2": {"scale_in_float32": True},
    "bilinear_interp_v2": {"scale_in_float32": True},
}
# Prefixes of the operator types that returned shape (1,) instead of () before Paddle had 0-d tensors.
_SCALAR_RESULT_PREFIXES = ("reduce_", "arg_m", "slice", "strided_slice", "squeeze2", "matmul")


def read_pdmodel(data: bytes) -> Graph:
    message = get_program_class()()
    from google.protobuf.message import DecodeError

    try:
        message.ParseFromString(data)
    except DecodeError:
        raise ValueError("it is not valid protobuf; is the file truncated?") from None
    if not message.blocks:
        raise ValueError("it has no blocks; is the file empty?")
    return _Reader(message).read_graph()


class _Reader:
    def __init__(self, message: Any) -> None:
        self.version = message.version.number
        self.unread_blocks = dict(enumerate(message.blocks))
        self.variables = {v.name.decode(): v for block in message.blocks for v in block.variables}
        self.unsupported_features: set[str] = set()
        self.assigned_in_any_block: set[str] = set()

    def read_graph(self) -> Graph:
        parameters = [n for n, v in self.variables.items() if v.persistable and v.type.kind == _DENSE_TENSOR]
        ops = self.read_ops(0, ChainMap(dict.fromkeys(parameters)), depth=0)
        outputs = tuple(name for op in _sort_by_column(ops, _FETCH) for name in op.reads)
        if not outputs:
            self.unsupported_features.add(NO_OUTPUTS)
        return Graph(
            inputs=self.read_variables(name for op in _sort_by_column(ops, _FEED) for name in op.writes),
            outputs=outputs,
            parameters=self.read_variables(parameters),
            frozen=frozenset(),
            body=Block((), tuple(op for op in ops if op.type not in (_FEED, _FETCH)), outputs),
            unsupported_features=tuple(sorted(self.unsupported_features)),
        )

    def read_variables(self, names: Iterable[str]) -> tuple[Variable, ...]:
        """The inputs or parameters whose types are supported. The others are recorded as unsupported."""
        variables = []
        for name in names:
            if name not in self.variables:
                raise ValueError(f"the input {name!r} is not declared")
            tensor = self.variables[name].type.dense.tensor
            if self.variables[name].type.kind != _DENSE_TENSOR:
                self.record_variable_kind(name)
            elif not is_known_dtype(tensor.dtype):
                self.unsupported_features.add(f"the dtype {tensor.dtype} for {name!r}")
            else:
                variables.append(Variable(name, parse_dtype(tensor.dtype), tuple(tensor.dims)))
        return tuple(variables)

    def record_variable_kind(self, name: str) -> None:
        kind = self.variables[name].type.kind
        self.unsupported_features.add(f"the variable kind {_KIND_NAMES.get(kind, kind)} for {name!r}")

    def read_ops(self, index: Any, outer_written: ChainMap[str, None], depth: int) -> tuple[Op, ...]:
        if depth > MAX_NESTING:
            self.unsupported_features.add(EXCESSIVE_NESTING)
            return ()
        if not isinstance(index, int) or index not in self.unread_blocks:
            raise ValueError(f"block {index} is missing, or is used twice")
        written, ops = outer_written.new_child(), []
        for message in self.unread_blocks.pop(index).ops:
            op = Op(
                message.type.decode(),
                _read_slots(message.inputs),
                _read_slots(message.outputs),
                self.read_attrs(message),
            )
            convert_op, required_flag = _CONTROL_FLOW_CONVERTERS.get(op.type, (None, None))
            if convert_op and (required_flag is None or op.attrs.get(required_flag)):
                op = convert_op(op, self.read_ops(op.attrs.get("sub_block"), written, depth + 1), written)
            elif indices := [child for child in _get_block_indices(message) if child in self.unread_blocks]:
                self.unsupported_features.add(f"the control flow operator {op.type}")
                op = replace(
                    op, blocks=tuple(Block((), self.read_ops(child, written, depth + 1), ()) for child in indices)
                )
            elif self.version < _PADDLE_3_VERSION:
                op = replace(op, attrs={**op.attrs, **_PADDLE_2_ATTRIBUTES.get(op.type, {})})
            if op.type != _FEED:
                self.record_uninitialized_reads(name for name in op.reads if name not in written)
            ops += [op, *self.restore_vectors(op)]
            written.update(dict.fromkeys(op.writes))
            self.assigned_in_any_block.update(op.writes)
        return tuple(ops)

    def record_uninitialized_reads(self, names: Iterable[str]) -> None:
        """Record the reads that are valid in Paddle. `Graph` reports any other as corruption."""
        for name in names:
            if name in self.variables and self.variables[name].type.kind != _DENSE_TENSOR:
                self.record_variable_kind(name)
            elif name in self.assigned_in_any_block:
                self.unsupported_features.add(f"control flow where {name!r} is first assigned in a nested block")

    def read_attrs(self, message: Any) -> dict[str, Any]:
        attrs = {}
        for attribute in message.attrs:
            name = attribute.name.decode()
            try:
                attrs[name] = _read_attribute_value(attribute)
            except NotImplementedError as error:
                self.unsupported_features.add(f"{error} for attribute {name!r} of {message.type.decode()}")
        return attrs

    def restore_vectors(self, op: Op) -> list[Op]:
        """The reshapes for results that the file declares with shape (1,), but that the mapper may return as 0-d."""
        if not op.type.startswith(_SCALAR_RESULT_PREFIXES):
            return []
        names = [name for name in op.outputs.get("Out", ()) if name in self.variables]
        vectors = [name for name in names if list(self.variables[name].type.dense.tensor.dims) == [1]]
        return [Op("reshape", {"X": (name,)}, {"Out": (name,)}, {"shape": [-1]}) for name in vectors]


def _as_while(op: Op, ops: tuple[Op, ...], written: ChainMap[str, None]) -> Op:
    """Paddle 2's loops assign to outer variables; those become the carried values."""
    condition = op.inputs.get("Condition", ())
    carried = tuple(name for name in _get_assigned_names(ops) if name in written)
    block = Block(carried, ops, condition + carried)
    return Op(WHILE, {"Cond": condition, "X": carried}, {"Out": carried}, {}, (block,))


def _as_if(op: Op, ops: tuple[Op, ...], written: ChainMap[str, None]) -> Op:
    """A conditional block becomes an `if` whose false branch leaves the variables unchanged."""
    declared = set(op.outputs.get("Out", ()))
    results = tuple(name for name in _get_assigned_names(ops) if name in declared or name in written)
    unchanged = tuple(name if name in written else ABSENT for name in results)
    blocks = Block((), ops, results), Block((), (), unchanged)
    return Op(IF, {"Cond": op.inputs.get("Cond", ())}, {"Out": results}, {}, blocks)


# For each supported control flow operator: its converter, and the attribute that must be true, if any.
_CONTROL_FLOW_CONVERTERS = {
    "while": (_as_while, None),
    "conditional_block": (_as_if, "is_scalar_condition"),
    "conditional_block_infer": (_as_if, "is_scalar_condition"),
}


def _get_block_indices(message: Any) -> list[int]:
    """The distinct blocks that an operator's attributes refer to."""
    indices = {attribute.block for attribute in message.attrs if attribute.HasField("block")}
    return sorted(indices.union(*(attribute.blocks for attribute in message.attrs)))


def _get_assigned_names(ops: Iterable[Op]) -> list[str]:
    return sorted({name for op in ops for name in op.writes})


def _sort_by_column(ops: Iterable[Op], op_type: str) -> list[Op]:
    matching_ops = [op for op in ops if op.type == op_type]
    if not all(isinstance(op.attrs.get("col"), int) for op in matching_ops):
        raise ValueError(f"a {op_type} operator has no integer attribute `col`")
    return sorted(matching_ops, key=lambda op: op.attrs["col"])


def _read_slots(messages: Iterable[Any]) -> dict[str, Names]:
    return {slot.name.decode(): tuple(name.decode() for name in slot.variables) for slot in messages}


def _read_attribute_value(attribute: Any) -> Any:
    if not 0 <= attribute.kind < len(ATTRIBUTE_FIELDS):
        raise NotImplementedError(f"the unknown kind {attribute.kind}")
    field, _, field_type = ATTRIBUTE_FIELDS[attribute.kind]
    repeated = field_type.endswith("*")
    items = list(getattr(attribute, field)) if repeated else [getattr(attribute, field)]
    if field_type.startswith("bytes"):
        items = [item.decode(errors="replace") for item in items]  # call stacks contain paths in any encoding
    elif field_type.startswith("Scalar"):
        items = [_read_scalar_value(item) for item in items]
    if field in ("var", "vars"):
        return Reference(tuple(items))
    return items if repeated else items[0]


def _read_scalar_value(scalar: Any) -> Any:
    values = {1: scalar.bool, 2: scalar.long, 3: scalar.real, 4: complex(scalar.complex.real, scalar.complex.imag)}
    if scalar.kind not in values:
        raise NotImplementedError(f"the unknown scalar kind {scalar.kind}")
    return values[scalar.kind]
