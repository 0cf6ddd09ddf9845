"""The loop of every linear algebra kernel: gather a tile of matrices, compute, and scatter the outputs.

A tile is a task's scratch memory, laid out as `slots` describes. It is divided into *regions*, one for each matrix or
vector that the computation uses. A kernel is a function of one tile, decorated with `tile_kernel`.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp

from jaxops._core.implementation import LoweringContext
from jaxops._kernels.cpu import simd
from jaxops._kernels.cpu.ffi import (
    allocate_output,
    allocate_scratch,
    get_task_count,
    get_task_range,
    jit_function,
    kernel,
    launch_kernel,
)
from jaxops._kernels.cpu.linalg.slots import disable_unrolling

# A tile is wider than one vector only while it fits in the L1 cache.
MAX_WIDE_TILE_BYTES = 24 << 10
MAX_VECTOR_COUNT = 16
MIN_ELEMENTS_PER_TASK = 1 << 15


def tile_kernel(function: Callable[..., None]) -> Any:
    """Make a kernel for `launch_tiled` from `function(tile, start, is_first_tile, origins, *arguments)`.

    `start` is the batch index of the tile's first matrix, and `origins` holds the first slot of each region. A task
    reuses its tile, so unless `is_first_tile`, the regions that were not gathered hold what the last call left there.
    """
    compute_tile = jit_function(function)

    def process_tiles(
        task: int,
        task_count: int,
        tiles: Any,
        batch_size: int,
        origins: Any,
        operands: Any,
        is_invariant: Any,
        outputs: Any,
        output_origins: Any,
        arguments: Any,
    ) -> None:
        tile, width = tiles[task], tiles.shape[2]
        start_tile, stop_tile = get_task_range(task, task_count, (batch_size + width - 1) // width)
        stop = min(stop_tile * width, batch_size)
        for tile_index in range(start_tile, stop_tile):
            start, is_first_tile = tile_index * width, tile_index == start_tile
            for i in range(len(operands)):
                if len(operands[i]) and (is_first_tile or not is_invariant[i]):
                    _gather_matrices(tile, origins[i], operands[i], start)
            compute_tile(tile, start, is_first_tile, origins, *arguments)
            for i in range(len(outputs)):
                if len(outputs[i]):
                    _scatter_matrices(tile, output_origins[i], outputs[i], start, stop)

    # These identify a kernel in the disk cache and in profiles. `functools.wraps` would also replace the signature.
    for attribute in ("__module__", "__name__", "__qualname__"):
        setattr(process_tiles, attribute, getattr(function, attribute))
    return kernel(process_tiles)


def launch_tiled(
    tile_kernel: Any,
    context: LoweringContext,
    *arguments: Any,
    region_sizes: Sequence[int],
    operands: Sequence[Any],
    output_regions: Sequence[int | None],
) -> list[Any]:
    """Run a `tile_kernel` over the batch.

    Args:
        tile_kernel: the kernel.
        context: gives the batch shape.
        *arguments: passed to the kernel's function, as by `launch_kernel`.
        region_sizes: the number of elements that each region holds for one matrix.
        operands: arrays of one dtype, gathered into the first regions. Any but the first may be None. One that the
            whole batch shares is gathered once per task, unless its region is an output.
        output_regions: for each output, the index of the region to scatter, or None to leave the output empty.

    Returns:
        The outputs, each of shape (batch size, region size), and then the outputs among `arguments`.
    """
    dtype, batch_size = operands[0].dtype, context.batch_size
    width = get_tile_width(context, dtype, region_sizes)
    *origins, slot_count = itertools.accumulate(_pad_region_sizes(dtype, region_sizes), initial=0)
    task_count = min(get_task_count(batch_size * sum(region_sizes), MIN_ELEMENTS_PER_TASK), -(-batch_size // width))
    operands = tuple(jnp.zeros((0, 1), dtype) if x is None else _flatten_operand(context, x) for x in operands)
    output_shapes = [(0, 1) if region is None else (batch_size, region_sizes[region]) for region in output_regions]
    return launch_kernel(
        tile_kernel,
        task_count,
        allocate_scratch((task_count, slot_count, width), dtype),
        batch_size,
        tuple(origins),
        operands,
        tuple(len(x) == 1 and region not in output_regions for region, x in enumerate(operands)),
        tuple(allocate_output(shape, dtype) for shape in output_shapes),
        tuple(origins[region or 0] for region in output_regions),
        arguments,
    )


def get_tile_width(context: LoweringContext, dtype: Any, region_sizes: Sequence[int]) -> int:
    """The number of matrices in a tile."""
    lane_count = simd.get_lane_count(dtype)
    bytes_per_vector = sum(_pad_region_sizes(dtype, region_sizes)) * simd.VECTOR_BYTES
    vector_count = min(MAX_WIDE_TILE_BYTES // bytes_per_vector, MAX_VECTOR_COUNT, context.batch_size // lane_count)
    return lane_count * max(1, vector_count - vector_count % 4)


def count_matrices(context: LoweringContext, operand: Any) -> int:
    """The batch size of `operand` before broadcasting."""
    return math.prod(operand.shape[: len(context.batch_shape)])


def _pad_region_sizes(dtype: Any, region_sizes: Sequence[int]) -> list[int]:
    # A transpose writes as many slots as a vector has lanes, however short the region.
    return [max(size, simd.get_lane_count(dtype)) for size in region_sizes]


def _flatten_operand(context: LoweringContext, operand: Any) -> Any:
    """One row for each matrix of the batch, or a single row if the whole batch shares it."""
    if count_matrices(context, operand) == 1:
        return operand.reshape(1, -1)
    core_shape = operand.shape[len(context.batch_shape) :]
    return jnp.broadcast_to(operand, (*context.batch_shape, *core_shape)).reshape(context.batch_size, -1)


@jit_function
def _gather_matrices(tile: Any, origin: int, source: Any, start: int) -> None:
    """Transpose the rows of `source` from `start` on into a region. Lanes past its end repeat its last row."""
    disable_unrolling()
    row_count, size = source.shape
    lane_count, width = simd.count_lanes(tile), tile.shape[1]
    max_column = max(size - lane_count, 0)
    for lane in range(0, width, lane_count):
        offset = (start + lane) * size
        if offset + (lane_count - 1) * size + max_column + lane_count <= row_count * size:
            for chunk_start in range(0, size, lane_count):
                column = min(chunk_start, max_column)
                simd.transpose_tile(source, offset + column, size, tile, (origin + column) * width + lane, width)
        else:
            for i in range(size * lane_count):
                column, index = i // lane_count, lane + i % lane_count
                tile[origin + column, index] = source[min(start + index, row_count - 1), column]


@jit_function
def _scatter_matrices(tile: Any, origin: int, target: Any, start: int, stop: int) -> None:
    """Transpose a region into the rows of `target` from `start` on. No row from `stop` on is written."""
    disable_unrolling()
    size = target.shape[1]
    lane_count, width = simd.count_lanes(tile), tile.shape[1]
    max_column = max(size - lane_count, 0)
    for lane in range(0, width, lane_count):
        offset = (start + lane) * size
        # A row shorter than a vector overwrites the rows after it, which are written later.
        if offset + (lane_count - 1) * size + max_column + lane_count <= stop * size:
            for chunk_start in range(0, size, lane_count):
                column = min(chunk_start, max_column)
                simd.transpose_tile(tile, (origin + column) * width + lane, width, target, offset + column, size)
        else:
            for i in range(size * lane_count):
                column, index = i // lane_count, lane + i % lane_count
                if start + index < stop:
                    target[start + index, column] = tile[origin + column, index]
