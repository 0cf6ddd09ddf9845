"""Reads a `.pdiparams` file that stores more variables than its program declares. Records have no names."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from jaxops.paddle.graph import Graph, Variable
from jaxops.paddle.readers.weights import read_records, read_weights

_AMBIGUOUS_RECORDS = "combine_params=True with unused parameters that match used ones in shape (save it without)"


def read_unmarked_weights(data: bytes, graph: Graph) -> tuple[Graph, dict[str, np.ndarray]]:
    """Read the weights of a program saved with `trainable=False`.

    An extra record is an RNN's dropout state, or a persistable variable. Paddle declares those as its first inputs.
    """
    extra_count = len(read_records(data)) - len(graph.parameters)
    for states in (graph.unmarked_states or (), ()):
        if 0 <= (input_count := extra_count - len(states)) <= len(graph.inputs):
            candidate = graph.move_to_parameters(graph.inputs[:input_count])
            with suppress(ValueError):
                weights = read_weights(data, (*candidate.parameters, *states))
                return candidate, {parameter.name: weights[parameter.name] for parameter in candidate.parameters}
    return graph, read_weights(data, graph.parameters)  # raises, and names the first mismatch


def read_combined_weights(data: bytes, graph: Graph, methods: Iterable[Graph]) -> tuple[Graph, dict[str, np.ndarray]]:
    """Read weights saved with `combine_params=True`, which include those of the other `methods`, and unused ones."""
    records = read_records(data)
    parameters_by_name = {parameter.name: parameter for source in (*methods, graph) for parameter in source.parameters}
    parameters = [parameters_by_name[name] for name in sorted(parameters_by_name)]
    # The assignment of records is unique exactly if the earliest and the latest one agree.
    earliest = _match_records(parameters, records, range(len(records)))
    latest = _match_records(parameters[::-1], records, reversed(range(len(records))))
    names = sorted(parameter.name for parameter in graph.parameters)
    if any(earliest[name] != latest[name] for name in names):
        return replace(graph, unsupported_features=(_AMBIGUOUS_RECORDS,)), {}
    return graph, {name: records[earliest[name]] for name in names}


def _match_records(parameters: Sequence[Variable], records: list[np.ndarray], indices: Iterable[int]) -> dict[str, int]:
    """For each parameter in order, the next of `indices` whose record has its dtype and shape."""
    remaining, matches = iter(indices), {}
    for parameter in parameters:
        for index in remaining:
            if (records[index].dtype, records[index].shape) == (parameter.dtype, parameter.shape):
                matches[parameter.name] = index
                break
        else:
            raise ValueError(f"no record matches {parameter.name!r}, {parameter.type}; is it another model's file?")
    return matches
