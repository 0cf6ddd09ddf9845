"""Checks the declarations in `abi` against the FFI header that the installed jaxlib was built with."""

import os
import pathlib
import re
import sys

import jax
import numpy as np

from jaxops._kernels.cpu.ffi import abi


def read_header() -> str:
    """`c_api.h` without its comments."""
    return re.sub(r"//.*", "", pathlib.Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text())


def _find_group(pattern: str, header: str) -> str:
    if match := re.search(pattern, header, re.DOTALL):
        return match[1]
    raise RuntimeError(f"XLA's FFI header has no match for {pattern!r}")


def _compute_layout(name: str, header: str) -> tuple[int, dict[str, int]]:
    """The size of a struct and the offset of each field, by the C rules of a 64-bit platform."""
    body = _find_group(rf"struct {name} {{(.*?)}}", header)
    offsets, end = {}, 0
    for declaration in re.sub(r"_XLA_FFI_API_STRUCT_FIELD\((\w+)\)", r"void* \1", body).split(";")[:-1]:
        field_type, field = declaration.split()[-2:]
        if f"struct {field_type} {{" in header:
            size, alignment = _compute_layout(field_type, header)[0], 8
        else:
            size = alignment = 8 if field_type.endswith("*") or field_type in ("size_t", "int64_t", "uint64_t") else 4
        offsets[field] = end + -end % alignment
        end = offsets[field] + size
    return end + -end % 8, offsets


def get_verified_api_version(header: str) -> tuple[int, int]:
    """The header's major and minor version. Raises unless it lays out every field and constant as `abi` does."""
    if sys.maxsize < 2**32 or sys.byteorder != "little" or os.name != "posix":
        raise RuntimeError("the kernels need a 64-bit, little-endian POSIX system")
    for name, struct in vars(abi).items():
        if isinstance(struct, np.dtype) and struct.fields:
            offsets = _compute_layout(f"XLA_FFI_{name}", header)[1]
            for field, (_, offset, *_) in struct.fields.items():
                if field != "unused" and offsets.get(field) != offset:
                    raise RuntimeError(f"XLA's FFI header has {name}.{field} at {offsets.get(field)}, not {offset}")
    for name, value in abi.ENUM_VALUES.items():
        if (declared := int(_find_group(rf"XLA_FFI_{name} = (\d+)", header))) != value:
            raise RuntimeError(f"XLA's FFI header gives {name} the value {declared}, not {value}")
    major, minor = (int(_find_group(rf"#define XLA_FFI_API_{part} (\d+)", header)) for part in ("MAJOR", "MINOR"))
    return major, minor
