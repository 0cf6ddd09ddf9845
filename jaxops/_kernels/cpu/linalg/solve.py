"""Linear systems with the batch in the vector lanes, factored and solved while the tile is in cache."""

from typing import Any

from jaxops._core.implementation import LoweringContext, Outputs
from jaxops._kernels.cpu.linalg.column_folding import ColumnFolding
from jaxops._kernels.cpu.linalg.elimination import factor_tile, swap_rows
from jaxops._kernels.cpu.linalg.predicates import (
    get_unprofitable_tile_reason,
    get_unsupported_tile_reason,
)
from jaxops._kernels.cpu.linalg.slots import (
    make_view,
)
from jaxops._kernels.cpu.linalg.tiles import count_matrices, launch_tiled, tile_kernel
from jaxops._kernels.cpu.linalg.triangular_solve import substitute_tile

MAX_ORDER = 96


def get_unsupported_reason(context: LoweringContext, a: Any, b: Any, *factorization: Any, **_: Any) -> str | None:
    return get_unsupported_tile_reason(a.dtype, a.shape[-1], ColumnFolding(context, a, b).column_count)


def get_unprofitable_reason(context: LoweringContext, a: Any, b: Any, *factorization: Any, **_: Any) -> str | None:
    folding = ColumnFolding(context, a, b)
    return get_unprofitable_tile_reason(folding.context, [a], a.shape[-1], MAX_ORDER, folding.column_count)


def compute_outputs(context: LoweringContext, a: Any, b: Any, *factorization: Any, transposed: bool) -> Outputs:
    folding = ColumnFolding(context, a, b)
    n, column_count = a.shape[-1], folding.column_count
    arguments = n, column_count, transposed, bool(factorization), count_matrices(context, a) == 1
    [solution] = launch_tiled(
        _solve_systems,
        folding.context,
        *arguments,
        region_sizes=[n * n, n, n * column_count],
        operands=[*(factorization or (a, None)), folding.fold_batch(b)],
        output_regions=[2],
    )
    return {"solution": folding.unfold_batch(solution)}


@tile_kernel
def _solve_systems(
    tile: Any,
    start: int,
    is_first_tile: bool,
    origins: Any,
    n: int,
    column_count: int,
    transposed: int,
    is_factored: int,
    is_shared: int,
) -> None:
    a_origin, pivots_origin, x_origin = origins
    if not is_factored and (is_first_tile or not is_shared):
        factor_tile(tile, make_view(a_origin, n, 0), n, pivots_origin)
    factor, x = make_view(a_origin, n, transposed), make_view(x_origin, column_count, 0)
    if not transposed:
        for j in range(n):
            swap_rows(tile, x, n, column_count, j, pivots_origin)
    substitute_tile(tile, factor, x, n, column_count, True, transposed == 0)
    substitute_tile(tile, factor, x, n, column_count, False, transposed != 0)
    if transposed:
        for j in range(n - 1, -1, -1):
            swap_rows(tile, x, n, column_count, j, pivots_origin)
