"""The structs of XLA's `xla/ffi/api/c_api.h` that the handler touches, each up to the last field that it uses."""

import numpy as np

EXTENSION_METADATA = 1
ERROR_INTERNAL = 13
ENUM_VALUES = {"Extension_Metadata": EXTENSION_METADATA, "Error_Code_INTERNAL": ERROR_INTERNAL}

_WORD = np.int64  # pointers and sizes alike
_ENUM = np.int32


def _define_struct(*fields: tuple[str, object]) -> np.dtype:
    return np.dtype(list(fields), align=True)


def _define_extensible_struct(*fields: tuple[str, object]) -> np.dtype:
    return _define_struct(("struct_size", _WORD), ("extension_start", _WORD), *fields)


def _define_words(*names: str) -> list[tuple[str, object]]:
    return [(name, _WORD) for name in names]


Api_Version = _define_extensible_struct(("major_version", _ENUM), ("minor_version", _ENUM))
Metadata = _define_struct(("struct_size", _WORD), ("api_version", Api_Version), ("traits", np.uint32))
InternalExtension = _define_struct(("struct_size", _WORD), ("type", _ENUM), ("next", _WORD))
Metadata_Extension = _define_struct(("extension_base", InternalExtension), ("metadata", _WORD))
Buffer = _define_extensible_struct(("dtype", _ENUM), ("data", _WORD))
Array = _define_struct(("dtype", _ENUM), *_define_words("size", "data"))
Args = _define_extensible_struct(*_define_words("size", "types", "args"))
Rets = _define_extensible_struct(*_define_words("size", "types", "rets"))
Attrs = _define_extensible_struct(*_define_words("size", "types", "names", "attrs"))
CallFrame = _define_extensible_struct(
    *_define_words("api", "ctx"), ("stage", _ENUM), ("args", Args), ("rets", Rets), ("attrs", Attrs)
)
Error_Create_Args = _define_extensible_struct(("message", _WORD), ("errc", _ENUM))
Error_Destroy_Args = _define_extensible_struct(("error", _WORD))
ThreadPool_Schedule_Args = _define_extensible_struct(*_define_words("ctx", "task", "data"))
Api = _define_extensible_struct(
    ("api_version", Api_Version),
    *_define_words("internal_api", "XLA_FFI_Error_Create", "XLA_FFI_Error_GetDetails", "XLA_FFI_Error_Destroy"),
    ("unused", np.dtype((_WORD, 8))),
    *_define_words("XLA_FFI_ThreadPool_Schedule"),
)
