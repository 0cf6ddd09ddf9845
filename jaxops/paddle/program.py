"""A loaded model: its parameters, and a pure function that applies it."""

import math
import os
import textwrap
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxops.paddle import interpreter, readers
from jaxops.paddle.dtypes import is_inexact
from jaxops.paddle.graph import Graph, Variable
from jaxops.paddle.registry import add_error_context, as_tensor, get_traits
from jaxops.paddle.values import as_array, is_constant, to_device


class Program:
    """A saved Paddle model as a JAX function, as returned by `load`.

    `program.apply(program.params, *inputs)` runs it, and `str(program)` lists its inputs, outputs, parameter count and
    operators. A program can be pickled.

    Attributes:
        params: A dict of the floating-point parameters, with Paddle's names and shapes. Integer buffers are constants
            of the program.
        trainable: The names in `params` that training updates. It excludes batch norm's running statistics and the
            parameters that the file marks as frozen.
        inputs: The input names, in the order in which `apply` takes them.
        outputs: The output names, in the order in which `apply` returns them.
        path: The path of the program file.
    """

    def __init__(self, path: Path, graph: Graph, weights: Mapping[str, np.ndarray]) -> None:
        # These attributes are the pickled state, so their names must not change.
        self.path = path
        self.graph = graph
        self.inputs = tuple(variable.name for variable in graph.inputs)
        self.outputs = graph.outputs
        self.params: dict[str, jax.Array] = jax.device_put(
            {name: weight for name, weight in weights.items() if is_inexact(weight.dtype)}
        )
        # Integer buffers are constants of the program, so that `params` can be differentiated as a whole.
        self._constants = {name: weight for name, weight in weights.items() if not is_inexact(weight.dtype)}
        statistics = {
            name
            for op in graph.body.iterate_ops()
            for slot in get_traits(op.type).statistics_slots
            for name in op.inputs.get(slot, ())
        }
        self.trainable = tuple(name for name in self.params if name not in graph.frozen and name not in statistics)

    def apply(
        self, params: Mapping[str, Any], /, *inputs: Any, key: jax.Array | None = None, **named_inputs: Any
    ) -> Any:
        """Run the model. This is a pure function, so it works under `jit`, `vmap`, `grad`, `jvp` and `jax.export`.

        `params` must contain every name in `program.params`; to replace some, pass `program.params | changes`. Inputs
        are passed by position or by name, in Paddle's axis order, and must have the saved dtype, rank and static
        dimensions. `key` is the PRNG key for random operators.

        Returns one array, or a tuple in the order of `outputs`. Raises `TypeError` for a missing or unknown input or a
        wrong dtype, and `ValueError` for a missing parameter or a wrong shape.
        """
        with add_error_context(str(self.path)):
            scope = {**self._constants, **self._bind_params(params), **self._bind_inputs(inputs, named_inputs)}
            results = as_array(interpreter.run_block(self.graph.body, scope, (), key))
            for name, result in zip(self.outputs, results, strict=True):
                if result is None:
                    raise ValueError(f"output {name!r} has no value: the operator that declares it returned none")
        return results[0] if len(results) == 1 else tuple(results)

    def __repr__(self) -> str:
        return f"<jaxops.paddle.Program {str(self.path)!r}>"

    def __str__(self) -> str:
        counts = Counter(op.type for op in self.graph.body.iterate_ops())
        element_count = sum(math.prod(variable.shape) for variable in self.graph.parameters)
        trainable_count = sum(self.params[name].size for name in self.trainable)
        rows = {
            "inputs": ", ".join(f"{variable.name}: {variable.type}" for variable in self.graph.inputs) or "none",
            "outputs": ", ".join(self.outputs),
            "parameters": f"{element_count:,} in {len(self.graph.parameters)} arrays ({trainable_count:,} trainable)",
            "operators": f"{counts.total()}: " + ", ".join(f"{name}({count})" for name, count in counts.most_common()),
        }
        lines = [
            textwrap.fill(text, 100, initial_indent=f"  {label:<12}", subsequent_indent=" " * 14)
            for label, text in rows.items()
        ]
        return "\n".join([f"Paddle program {self.path}", *lines])

    def _bind_params(self, params: Mapping[str, Any]) -> dict[str, Any]:
        if not isinstance(params, Mapping):
            raise TypeError(
                f"apply takes the parameters first, as in apply(program.params, x), but `params` is a {type(params)}"
            )
        bound = {}
        for variable in self.graph.parameters:
            if variable.name in self._constants:
                continue
            if variable.name not in params:
                raise ValueError(f"params lacks {variable.name!r}; to replace some, pass program.params | changes")
            with add_error_context(f"parameter {variable.name!r}"):
                bound[variable.name] = _validate_value(variable, params[variable.name])
        return bound

    def _bind_inputs(self, positional: tuple[Any, ...], named: Mapping[str, Any]) -> dict[str, Any]:
        expected = f"the inputs are {', '.join(map(repr, self.inputs)) or 'none'}"
        if len(positional) > len(self.inputs):
            raise TypeError(f"got {len(positional)} inputs, but {expected}")
        arguments = dict(zip(self.inputs, positional, strict=False))
        for name in named:
            if name not in self.inputs:
                raise TypeError(f"there is no input {name!r}; {expected}")
            if name in arguments:
                raise TypeError(f"input {name!r} is given both by position and by name")
        arguments.update(named)
        bound = {}
        for variable in self.graph.inputs:
            if variable.name not in arguments:
                raise TypeError(f"input {variable.name!r} is missing; {expected}")
            with add_error_context(f"input {variable.name!r}"):
                bound[variable.name] = _validate_value(variable, arguments[variable.name])
        return bound


def load(path: str | os.PathLike[str]) -> Program:
    """Load a saved Paddle inference model as a `Program`.

    `path` is the model's prefix, its directory, or its `.json` or `.pdmodel` file. The weights are read from the
    `.pdiparams` file with the same prefix. Nothing in the files is unpickled or executed.

    Raises `FileNotFoundError` for a missing file, and `ValueError` for a corrupt file or for a model with unsupported
    operators or features, all of which the message lists. A `.pdmodel` file needs the extra `jaxops[paddle]`, and
    raises `ImportError` without it.
    """
    program_file, graph, weights = readers.read_model(path)
    if reasons := get_unsupported_reasons(program_file, graph):
        raise ValueError("\n  ".join([f"{program_file} cannot run:", *reasons]))
    return Program(program_file, graph, weights)


def get_unsupported_reasons(program_file: Path, graph: Graph) -> list[str]:
    """One message for the missing operators, and one for each unsupported attribute or feature of the file."""
    features = [f"{program_file.name} uses {feature}, which is not supported" for feature in graph.unsupported_features]
    return interpreter.get_validation_errors(graph.body) + features


def _validate_value(variable: Variable, value: Any) -> Any:
    """Check `value` against the type of `variable`. Host integers stay constants, so they can be used as shapes."""
    tensor = as_tensor(value)
    # Python numbers have no dtype, so they take the variable's.
    if not hasattr(value, "dtype") and np.can_cast(tensor.dtype, variable.dtype, "same_kind"):
        tensor = as_tensor(np.asarray(value, variable.dtype) if is_constant(tensor) else tensor)
    if jax.dtypes.canonicalize_dtype(tensor.dtype) != jax.dtypes.canonicalize_dtype(variable.dtype):
        raise TypeError(f"expected {variable.type}, but got dtype {tensor.dtype}; convert it with astype")
    if tensor.ndim != len(variable.shape):
        raise ValueError(f"expected {variable.type} of rank {len(variable.shape)}, but got shape {tensor.shape}")
    if any(size not in (-1, actual) for size, actual in zip(variable.shape, tensor.shape, strict=True)):
        raise ValueError(f"expected {variable.type}, but got shape {tensor.shape}")
    return to_device(tensor) if is_inexact(tensor.dtype) else tensor
