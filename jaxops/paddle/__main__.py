"""`python -m jaxops.paddle MODEL` describes a saved model, and reports whether it will run."""

import argparse
import sys
from collections.abc import Sequence

import jax

from jaxops.paddle import readers
from jaxops.paddle.graph import Variable
from jaxops.paddle.program import Program, get_unsupported_reasons


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m jaxops.paddle",
        description="Describe a saved Paddle model, and report whether it will run.",
        epilog="Exit status: 0 if it will run, 1 if it will not, 2 if it cannot be read.",
    )
    parser.add_argument("model", help="the model's prefix, its directory, or its .pdmodel or .json file")
    parser.add_argument("--size", type=int, default=64, help="size of each dynamic dimension after the first (64)")
    arguments = parser.parse_args(argv)
    if arguments.size < 1:
        parser.error(f"--size must be at least 1, not {arguments.size}")
    try:
        program_file, graph, weights = readers.read_model(arguments.model)
    except (OSError, ValueError, ImportError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    program = Program(program_file, graph, weights)
    # With an unsupported feature, the inputs and parameters are incomplete.
    print(f"Paddle program {program_file}" if graph.unsupported_features else program)
    if reasons := get_unsupported_reasons(program_file, graph):
        print("It will not run:", *reasons, sep="\n  ")
        return 1
    return _trace_program(program, arguments.size)


def _trace_program(program: Program, size: int) -> int:
    inputs = [_make_input_spec(variable, size) for variable in program.graph.inputs]
    input_types = _format_types(program.inputs, inputs) or "no inputs"
    try:
        outputs = jax.eval_shape(program.apply, program.params, *inputs, key=jax.random.key(0))
    except (ValueError, TypeError) as error:
        print(f"Every operator is supported, but it will not run under jit with {input_types} (see --size):\n  {error}")
        return 1
    print(f"It will run: {input_types} -> {_format_types(program.outputs, jax.tree.leaves(outputs))}")
    return 0


def _make_input_spec(variable: Variable, size: int) -> jax.ShapeDtypeStruct:
    shape = [saved_size if saved_size >= 0 else size if axis else 1 for axis, saved_size in enumerate(variable.shape)]
    return jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(variable.dtype))


def _format_types(names: Sequence[str], tensors: Sequence[jax.ShapeDtypeStruct]) -> str:
    return ", ".join(f"{name}: {x.dtype}{list(x.shape)}" for name, x in zip(names, tensors, strict=True))


if __name__ == "__main__":
    sys.exit(main())
