"""The benchmark's rows, in one module for each family, one for the decompositions and one for the namespaces."""

from benchmarks.rows import (
    convolution,
    decompositions,
    linalg,
    namespaces,
    ordering,
    random,
    scans,
    search,
    segments,
    sets,
    slicing,
)
from benchmarks.support.row import Row, SizeSampler

# All generators sample sizes from one stream, in this order. Append new ones, so that `--fresh SEED` keeps its shapes.
_ROW_GENERATORS = (
    convolution.generate_rows,
    linalg.generate_rows,
    ordering.generate_rows,
    random.generate_rows,
    search.generate_rows,
    segments.generate_counting_rows,
    scans.generate_rows,
    segments.generate_reduction_rows,
    sets.generate_rows,
    slicing.generate_rows,
    namespaces.generate_rows,
    decompositions.generate_rows,
    random.generate_sampler_rows,
)


def list_rows(sizes: SizeSampler) -> list[tuple[str, Row]]:
    """Pairs of a family's name and a row, sorted by family."""
    rows = [(generate.__module__.rpartition(".")[2], row) for generate in _ROW_GENERATORS for row in generate(sizes)]
    return sorted(rows, key=lambda pair: pair[0])
