"""Finds the files of a saved model, and reads them."""

import glob
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from jaxops.paddle.graph import Graph
from jaxops.paddle.readers.extra_records import read_combined_weights, read_unmarked_weights
from jaxops.paddle.readers.json_program import read_json_program
from jaxops.paddle.readers.pdmodel import read_pdmodel
from jaxops.paddle.readers.weights import read_weights

_READERS = {".json": read_json_program, ".pdmodel": read_pdmodel}  # in order of preference, for a model that has both
_WEIGHTS_SUFFIX = ".pdiparams"
# With `separate_parameters=True` the program has a fixed name, and each parameter is in a file named after it.
_SEPARATE_PROGRAM_NAME = "__model__.json"
_COMBINED_MARKER_SUFFIX = ".meta"  # written only with `combine_params=True`


def read_model(path: str | os.PathLike[str]) -> tuple[Path, Graph, dict[str, np.ndarray]]:
    """The program file, its program and its weights. A program with unsupported features gets no weights."""
    program_file = _find_program(Path(path).expanduser())
    graph = _read_program(program_file)
    if graph.unsupported_features:
        return program_file, graph, {}
    weights_file = program_file.with_suffix(_WEIGHTS_SUFFIX)
    if weights_file.is_file():
        return program_file, *_read_weights_file(weights_file, program_file, graph)
    if program_file.name == _SEPARATE_PROGRAM_NAME:
        return program_file, *_read_separate_files(program_file, graph)
    if graph.parameters:
        raise FileNotFoundError(f"{weights_file} is missing; it contains the parameters of {program_file.name}")
    return program_file, graph, {}


def _read_program(program_file: Path) -> Graph:
    with _add_file_context(program_file, "is not a readable Paddle program"):
        return _READERS[program_file.suffix.lower()](program_file.read_bytes())


def _read_weights_file(weights_file: Path, program_file: Path, graph: Graph) -> tuple[Graph, dict[str, np.ndarray]]:
    data = weights_file.read_bytes()
    is_combined = program_file.with_suffix(_COMBINED_MARKER_SUFFIX).is_file()
    # The other methods of a layer are saved as `<prefix>.<method>.json`.
    pattern = f"{glob.escape(program_file.stem)}.*{program_file.suffix}"
    method_files = program_file.parent.glob(pattern) if is_combined else ()
    methods = [_read_program(file) for file in method_files if file.with_suffix(_WEIGHTS_SUFFIX).is_file()]
    with _add_file_context(weights_file, f"does not hold the parameters of {program_file.name}"):
        if is_combined:
            return read_combined_weights(data, graph, methods)
        if graph.unmarked_states is not None:
            return read_unmarked_weights(data, graph)
        return graph, read_weights(data, graph.parameters)


def _read_separate_files(program_file: Path, graph: Graph) -> tuple[Graph, dict[str, np.ndarray]]:
    # Names are looked up in the directory's listing, so that none can refer to a file outside it.
    files = {file.name: file for file in program_file.parent.iterdir() if file.is_file()}
    if graph.unmarked_states is not None:
        graph = graph.move_to_parameters([variable for variable in graph.inputs if variable.name in files])
    weights: dict[str, np.ndarray] = {}
    for parameter in graph.parameters:
        if parameter.name not in files:
            raise FileNotFoundError(f"{program_file.parent} has no file for the parameter {parameter.name!r}")
        with _add_file_context(files[parameter.name], f"does not hold a parameter of {program_file.name}"):
            weights |= read_weights(files[parameter.name].read_bytes(), [parameter])
    return graph, weights


@contextmanager
def _add_file_context(file: Path, description: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{file} {description}: {error}") from error


def _find_program(path: Path) -> Path:
    if path.is_file() and path.suffix.lower() in _READERS:
        return path
    prefix = path.with_suffix("") if path.suffix == _WEIGHTS_SUFFIX else path
    for suffix in _READERS:
        if (file := Path(f"{prefix}{suffix}")).is_file():
            return file
    if path.is_dir():
        return _find_in_directory(path)
    if path.is_file() and path.suffix != _WEIGHTS_SUFFIX:
        raise ValueError(
            f"{path} is not a .pdmodel or .json program. If it is a training checkpoint, "
            "export the model with paddle.jit.save first."
        )
    if prefix == path and path.suffix not in _READERS and (file := path.parent / _SEPARATE_PROGRAM_NAME).is_file():
        return file
    searched_paths = (
        str(path) if path.suffix in _READERS else f"{prefix}.json, {prefix}.pdmodel or a directory of that name"
    )
    raise FileNotFoundError(f"no Paddle model at {path}: there is no {searched_paths}")


def _find_in_directory(directory: Path) -> Path:
    files = [file for suffix in _READERS for file in sorted(directory.glob(f"[!.]*{suffix}")) if file.is_file()]
    # A weights file with the same prefix distinguishes a program from a config.json.
    programs = [
        file for file in files if file.with_suffix(_WEIGHTS_SUFFIX).is_file() or file.name == _SEPARATE_PROGRAM_NAME
    ]
    programs = programs or files
    if not programs:
        raise FileNotFoundError(f"the directory {directory} holds no .pdmodel or .json program")
    if len({file.stem for file in programs}) > 1:
        raise ValueError(
            f"{directory} holds several programs ({', '.join(file.name for file in programs)}); pass one as `path`"
        )
    return programs[0]
