"""Builds small program files that Paddle would not save, and compiles test functions without optimisation."""

import json

import jax

from jaxops.paddle.readers.pdmodel_schema import get_program_class


def jit_unoptimized(function):
    return jax.jit(function, compiler_options={"xla_backend_optimization_level": 0})


def make_result(value_id, dtype="f32", shape=(2,)):
    return {"%": value_id, "TT": {"#": "0.t_dtensor", "D": [{"#": f"0.t_{dtype}"}, list(shape)]}}


def make_op(name, operands=(), results=(), regions=(), /, **attrs):
    return {
        "#": name,
        "I": [{"%": operand} for operand in operands],
        "O": [make_result(item) if isinstance(item, int) else item for item in results],
        "A": [{"N": key, "AT": {"#": "", "D": value}} for key, value in attrs.items()],
        "regions": list(regions),
    }


def make_region(*ops, arguments=()):
    return {"blocks": [{"args": [{"#": item, "TT": make_result(item)["TT"]} for item in arguments], "ops": list(ops)}]}


def write_json(directory, *ops, outputs):
    """A program whose input `x`, of type float32[2], has the value id 1."""
    fetches = [make_op("1.fetch", [value], [], name=f"out{col}", col=col) for col, value in enumerate(outputs)]
    top_region = make_region(make_op("1.data", [], [1], name="x"), *ops, *fetches)
    path = directory / "model.json"
    path.write_text(json.dumps({"base_code": {"version": 4}, "program": {"regions": [top_region]}}))
    return path


def rewrite_pdmodel(source, target, edit):
    message = get_program_class().FromString(source.read_bytes())
    edit(message)
    target.write_bytes(message.SerializeToString())
    return target
