"""Reads `.pdiparams`: one record per parameter, in the order of their sorted names."""

import math
from collections.abc import Iterable

import numpy as np

from jaxops.paddle.dtypes import parse_dtype
from jaxops.paddle.graph import MAX_RANK, Variable

_MAX_VARINT_LENGTH = 10
_DTYPE_FIELD, _DIMS_FIELD = 0x08, 0x10  # protobuf tags of the descriptor's two varint fields


class _Cursor:
    """Reads a buffer sequentially. It returns views, so a size from the file never causes an allocation."""

    def __init__(self, data: bytes | memoryview) -> None:
        self.remaining = memoryview(data)

    def read_bytes(self, count: int) -> memoryview:
        if count > len(self.remaining):
            raise ValueError(f"it needs {count:,} bytes where {len(self.remaining):,} are left; is the file cut short?")
        view, self.remaining = self.remaining[:count], self.remaining[count:]
        return view

    def read_unsigned(self, byte_count: int) -> int:
        return int.from_bytes(self.read_bytes(byte_count), "little")

    def read_varint(self) -> int:
        value = 0
        for byte_index in range(_MAX_VARINT_LENGTH):
            byte = self.read_unsigned(1)
            value |= (byte & 0x7F) << (7 * byte_index)
            if byte < 0x80:
                return value
        raise ValueError(f"its descriptor has a varint of more than {_MAX_VARINT_LENGTH} bytes")


def read_weights(data: bytes, parameters: Iterable[Variable]) -> dict[str, np.ndarray]:
    cursor, weights = _Cursor(data), {}
    for parameter in sorted(parameters, key=lambda variable: variable.name):
        try:
            stored = _read_header(cursor, parameter.name)
            if stored != parameter:
                raise ValueError(
                    f"it is {stored.type} here and {parameter.type} in the program; is it another model's file?"
                )
            weights[parameter.name] = _read_data(cursor, stored)
        except ValueError as error:
            raise ValueError(f"parameter {parameter.name!r}: {error}") from None
    if cursor.remaining:
        raise ValueError(f"{len(cursor.remaining):,} bytes are left after the last one; is it another model's file?")
    return weights


def read_records(data: bytes) -> list[np.ndarray]:
    """Every record, for a file that may store more variables than the program's parameters."""
    cursor, records = _Cursor(data), []
    while cursor.remaining:
        records.append(_read_data(cursor, _read_header(cursor, "record")))
    return records


def _read_header(cursor: _Cursor, name: str) -> Variable:
    _skip_version(cursor)
    for _ in range(cursor.read_unsigned(8)):  # levels of detail
        cursor.read_bytes(cursor.read_unsigned(8))
    _skip_version(cursor)
    return _read_descriptor(_Cursor(cursor.read_bytes(cursor.read_unsigned(4))), name)


def _read_data(cursor: _Cursor, stored: Variable) -> np.ndarray:
    data = cursor.read_bytes(math.prod(stored.shape) * stored.dtype.itemsize)
    return np.frombuffer(data, stored.dtype).reshape(stored.shape)


def _skip_version(cursor: _Cursor) -> None:
    if version := cursor.read_unsigned(4):
        raise ValueError(
            f"its record has version {version}, not 0; pickled checkpoints and Git LFS pointers are not weights files"
        )


def _read_descriptor(cursor: _Cursor, name: str) -> Variable:
    """Parse the descriptor's two varint fields directly, so that JSON models need no protobuf library."""
    fields: dict[int, list[int]] = {_DTYPE_FIELD: [], _DIMS_FIELD: []}
    while cursor.remaining:
        values = fields.get(cursor.read_varint())
        if values is None or len(values) > MAX_RANK:
            raise ValueError(f"its descriptor has an unknown field or more than {MAX_RANK} dimensions")
        values.append(cursor.read_varint())
    if len(fields[_DTYPE_FIELD]) != 1:
        raise ValueError("its descriptor has no dtype")
    return Variable(name, parse_dtype(fields[_DTYPE_FIELD][0]), tuple(fields[_DIMS_FIELD]))
