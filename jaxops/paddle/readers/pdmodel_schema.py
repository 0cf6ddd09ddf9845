"""The part of Paddle 2's protobuf schema that a saved program needs."""

import functools
from typing import Any

# Indexed by an attribute's kind: the name, number and type of the field that stores its value.
ATTRIBUTE_FIELDS = (
    ("int", 3, "int32"),
    ("float", 4, "float"),
    ("string", 5, "bytes"),
    ("ints", 6, "int32*"),
    ("floats", 7, "float*"),
    ("strings", 8, "bytes*"),
    ("bool", 10, "bool"),
    ("bools", 11, "bool*"),
    ("block", 12, "int32"),
    ("long", 13, "int64"),
    ("blocks", 14, "int32*"),
    ("longs", 15, "int64*"),
    ("float64s", 16, "double*"),
    ("var", 17, "bytes"),
    ("vars", 18, "bytes*"),
    ("float64", 19, "double"),
    ("scalar", 20, "Scalar"),
    ("scalars", 21, "Scalar*"),
)
_MESSAGES = {
    "Program": (("blocks", 1, "Block*"), ("version", 4, "Version")),
    "Version": (("number", 1, "int64"),),
    "Block": (("variables", 3, "Variable*"), ("ops", 4, "Op*")),
    "Variable": (("name", 1, "bytes"), ("type", 2, "Type"), ("persistable", 3, "bool")),
    "Type": (("kind", 1, "int32"), ("dense", 3, "Dense")),
    "Dense": (("tensor", 1, "Tensor"),),
    "Tensor": (("dtype", 1, "int32"), ("dims", 2, "int64*")),
    "Op": (("inputs", 1, "Slot*"), ("outputs", 2, "Slot*"), ("type", 3, "bytes"), ("attrs", 4, "Attribute*")),
    "Slot": (("name", 1, "bytes"), ("variables", 2, "bytes*")),
    "Attribute": (("name", 1, "bytes"), ("kind", 2, "int32"), *ATTRIBUTE_FIELDS),
    "Scalar": (
        ("kind", 1, "int32"),
        ("bool", 2, "bool"),
        ("long", 3, "int64"),
        ("real", 4, "double"),
        ("complex", 5, "Complex"),
    ),
    "Complex": (("real", 1, "double"), ("imag", 2, "double")),
}


@functools.cache
def get_program_class() -> Any:
    """The message class of a program. A trailing `*` in the tables marks a repeated field."""
    try:
        from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
    except ImportError as error:
        raise ImportError('reading .pdmodel files needs protobuf: pip install "jaxops[paddle]"') from error

    file = descriptor_pb2.FileDescriptorProto(name="pdmodel.proto", package="pdmodel", syntax="proto2")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for name, number, field_type in fields:
            field, kind = message.field.add(name=name, number=number), field_type.rstrip("*")
            field.label = field.LABEL_REPEATED if field_type.endswith("*") else field.LABEL_OPTIONAL
            if kind in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".pdmodel.{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("pdmodel.Program"))
