"""The conditions that all tile kernels share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxops._core.cpu_count import THREAD_COUNT
from jaxops._core.implementation import LoweringContext
from jaxops._kernels.cpu.linalg.tiles import count_matrices

# A tile holds a full vector of matrices however small the batch is.
MAX_MATRIX_SIZE = 1 << 20

MIN_BATCH_SIZE = 8
# A tile of larger matrices exceeds the L2 cache, and is profitable only with all lanes and threads in use.
MAX_CACHED_ORDER = 64
MIN_UNCACHED_BATCH_SIZE = 32
# Beyond these, LAPACK and XLA have long enough rows to vectorise along.
MAX_COLUMN_COUNT = 64
MAX_NARROW_COLUMN_COUNT = 4
MAX_SHARED_ORDER = 16
# Matrices that broadcast over only some batch axes are copied, at most this many times each.
MAX_COPY_COUNT = 8
# A tile of larger matrices, with their factors, exceeds the L2 cache.
MAX_DECOMPOSED_BYTES = 16 << 10
# Up to this many elements in a matrix, one thread with a tile is as fast as LAPACK on many.
MAX_SERIAL_SIZE = 256


def get_unsupported_tile_reason(dtype: Any, order: int, column_count: int = 1) -> str | None:
    if dtype not in (np.float32, np.float64):
        return f"the matrices are {dtype}"
    if order * max(order, column_count) > MAX_MATRIX_SIZE:
        return "a tile would take too much memory"
    return None


def get_unprofitable_tile_reason(
    context: LoweringContext, matrices: Sequence[Any], order: int, max_order: int, column_count: int = 1
) -> str | None:
    """For a kernel that is profitable up to `max_order`. `matrices` are the operands that may broadcast."""
    if order == 1:
        return "the matrices are scalars"
    if order > max_order or column_count > MAX_COLUMN_COUNT:
        return f"the matrices have more than {max_order} rows or {MAX_COLUMN_COUNT} columns"
    if order > MAX_CACHED_ORDER:
        min_batch_size = MIN_UNCACHED_BATCH_SIZE
    else:
        min_batch_size = MIN_BATCH_SIZE * (1 if column_count <= MAX_NARROW_COLUMN_COUNT else 2)
    if context.batch_size < min_batch_size:
        return f"there are fewer than {min_batch_size} matrices"
    for count in (count_matrices(context, x) for x in matrices):
        if context.batch_size > MAX_COPY_COUNT * count and (count > 1 or order > MAX_SHARED_ORDER):
            return f"a matrix is broadcast more than {MAX_COPY_COUNT} times"
    return None


def get_unprofitable_decomposition_reason(context: LoweringContext, dtype: Any, m: int, n: int) -> str | None:
    """For the kernels of `eigh`, `svd` and `qr`, on m x n matrices."""
    if m * n * dtype.itemsize > MAX_DECOMPOSED_BYTES:
        return f"a matrix takes more than {MAX_DECOMPOSED_BYTES} bytes"
    # LAPACK gives each thread its own matrices, while a tile takes a vector of them.
    min_batch_size = MIN_BATCH_SIZE * (1 if m * n <= MAX_SERIAL_SIZE else max(1, THREAD_COUNT // 2))
    return f"there are fewer than {min_batch_size} matrices" if context.batch_size < min_batch_size else None
