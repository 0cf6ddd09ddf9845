"""Substitution with the batch in the vector lanes. The two of a Cholesky solve share one pass over memory."""

from typing import Any

from jaxops._core.implementation import LoweringContext, Outputs
from jaxops._kernels.cpu.ffi import jit_function
from jaxops._kernels.cpu.linalg.column_folding import ColumnFolding
from jaxops._kernels.cpu.linalg.predicates import (
    MAX_NARROW_COLUMN_COUNT,
    get_unprofitable_tile_reason,
    get_unsupported_tile_reason,
)
from jaxops._kernels.cpu.linalg.slots import (
    NO_DIVISOR,
    View,
    get_slot,
    make_view,
    subtract_products,
    view_row,
)
from jaxops._kernels.cpu.linalg.tiles import launch_tiled, tile_kernel
from jaxops._primitives.linalg.triangular_solve import get_column_type

MAX_ORDER = 80
MAX_NARROW_ORDER = 256
# On a large batch of tiny systems with one column each, unrolled code is faster: it needs no transposes.
MAX_UNROLLED_ORDERS = {"float32": 3, "float64": 2}
MIN_UNROLLED_BATCH_SIZE_PER_SUBSTITUTION = 1 << 16


def get_unsupported_reason(context: LoweringContext, a: Any, b: Any, *, by_rows: bool, **_: Any) -> str | None:
    if by_rows and a.shape[:-2] != context.batch_shape:
        return "the matrices broadcast, and the right-hand sides are rows"
    folding = ColumnFolding(context, a, get_column_type(b, by_rows))
    return get_unsupported_tile_reason(a.dtype, a.shape[-1], folding.column_count)


def get_unprofitable_reason(
    context: LoweringContext, a: Any, b: Any, *, adjoints: tuple[bool, ...], by_rows: bool, **_: Any
) -> str | None:
    b = get_column_type(b, by_rows)
    is_tiny = a.shape[-1] <= MAX_UNROLLED_ORDERS[a.dtype.name] and b.shape[-1] == 1
    is_large_batch = context.batch_size >= MIN_UNROLLED_BATCH_SIZE_PER_SUBSTITUTION * len(adjoints)
    if is_tiny and is_large_batch and a.shape[:-2] == context.batch_shape:
        return "unrolled code is faster"
    folding = ColumnFolding(context, a, b)
    max_order = MAX_NARROW_ORDER if folding.column_count <= MAX_NARROW_COLUMN_COUNT else MAX_ORDER
    return get_unprofitable_tile_reason(folding.context, [a], a.shape[-1], max_order, folding.column_count)


def compute_outputs(
    context: LoweringContext,
    a: Any,
    b: Any,
    *,
    lower: bool,
    adjoints: tuple[bool, ...],
    unit_diagonal: bool,
    by_rows: bool,
) -> Outputs:
    folding, n = ColumnFolding(context, a, b), a.shape[-1]
    column_count = b.shape[-2] if by_rows else folding.column_count
    # A bit mask, because each length of a tuple would be compiled separately.
    transpose_mask = sum(adjoint << index for index, adjoint in enumerate(adjoints))
    arguments = n, column_count, lower, unit_diagonal, len(adjoints), transpose_mask, by_rows
    [solution] = launch_tiled(
        _solve_systems,
        folding.context,
        *arguments,
        region_sizes=[n * n, n * column_count],
        operands=[a, folding.fold_batch(b)],
        output_regions=[1],
    )
    return {"solution": folding.unfold_batch(solution)}


@jit_function
def substitute_tile(tile: Any, a: View, x: View, n: int, column_count: int, lower: bool, unit_diagonal: bool) -> None:
    """Solve in place for `x`."""
    if not lower:  # with both axes reversed, an upper triangle is a lower one
        a = get_slot(a, n - 1, n - 1), -a[1], -a[2]
        x = get_slot(x, n - 1, 0), -x[1], x[2]
    for i in range(n):
        divisor = NO_DIVISOR if unit_diagonal else get_slot(a, i, i)
        subtract_products(tile, view_row(x, i, 0), view_row(a, i, 0), x, column_count, i, divisor)


@tile_kernel
def _solve_systems(
    tile: Any,
    start: int,
    is_first_tile: bool,
    origins: Any,
    n: int,
    column_count: int,
    lower: int,
    unit_diagonal: int,
    substitution_count: int,
    transpose_mask: int,
    by_rows: int,
) -> None:
    x = make_view(origins[1], n if by_rows else column_count, by_rows)
    for index in range(substitution_count):
        transposed = transpose_mask >> index & 1
        a = make_view(origins[0], n, transposed)
        substitute_tile(tile, a, x, n, column_count, lower != transposed, unit_diagonal != 0)
