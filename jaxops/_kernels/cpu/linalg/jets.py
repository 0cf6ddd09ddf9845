"""Square matrices with their derivatives, packed for one vector of a tile's lanes.

A *packed* matrix is n * n consecutive vectors in row-major order, given by its offset in the flattened tile. A *jet* is
2^k consecutive packed matrices: component m is the mixed derivative along the directions whose bits m has.
"""

from typing import Any

from jaxops._kernels.cpu import simd
from jaxops._kernels.cpu.compiler.loops import scalar_range
from jaxops._kernels.cpu.ffi import disable_inlining, inline_function, jit_function

MAX_CONSTANT_ORDER = 4


def encode_order(n: int) -> tuple[int, ...]:
    """A kernel is compiled for each length of a tuple, so a small order becomes a constant and its loops unroll."""
    return (n,) * (n if n <= MAX_CONSTANT_ORDER else 1)


@inline_function
def get_order(order: Any) -> int:
    """The inverse of `encode_order`."""
    return len(order) if len(order) > 1 else order[0]


@inline_function
def _load_four(tile: Any, row: int, columns: Any) -> Any:
    return (
        simd.load_vector(tile, row + columns[0]),
        simd.load_vector(tile, row + columns[1]),
        simd.load_vector(tile, row + columns[2]),
        simd.load_vector(tile, row + columns[3]),
    )


@inline_function
def _store_four(tile: Any, row: int, columns: Any, vectors: Any) -> None:
    simd.store_vector(tile, row + columns[0], vectors[0])
    simd.store_vector(tile, row + columns[1], vectors[1])
    simd.store_vector(tile, row + columns[2], vectors[2])
    simd.store_vector(tile, row + columns[3], vectors[3])


@inline_function
def _add_multiples(sums: Any, factor: Any, y: Any) -> Any:
    return sums[0] + factor * y[0], sums[1] + factor * y[1], sums[2] + factor * y[2], sums[3] + factor * y[3]


@inline_function
def _multiply_block(tile: Any, z: int, x: int, y: int, n: int, i: int, j: int, accumulates: bool) -> None:
    """The 2 x 4 sums from (i, j) on, which stay in registers. A block at the edge repeats the last row or column."""
    step, zero = simd.count_lanes(tile), simd.broadcast_scalar(tile, 0)
    columns = j * step, min(j + 1, n - 1) * step, min(j + 2, n - 1) * step, min(j + 3, n - 1) * step
    upper_row, lower_row = i * n * step, min(i + 1, n - 1) * n * step
    upper = lower = zero, zero, zero, zero
    if accumulates:
        upper, lower = _load_four(tile, z + upper_row, columns), _load_four(tile, z + lower_row, columns)
    for k in range(n):
        terms = _load_four(tile, y + k * n * step, columns)
        upper = _add_multiples(upper, simd.load_vector(tile, x + upper_row + k * step), terms)
        lower = _add_multiples(lower, simd.load_vector(tile, x + lower_row + k * step), terms)
    _store_four(tile, z + upper_row, columns, upper)
    _store_four(tile, z + lower_row, columns, lower)


@jit_function
def multiply_jets(tile: Any, z: int, x: int, y: int, order: Any, component_count: int, accumulates: int) -> None:
    """`z = x @ y` by the product rule, or `z += x @ y`."""
    disable_inlining()
    n = get_order(order)
    size = n * n * simd.count_lanes(tile)
    for m in scalar_range(component_count):
        for part in scalar_range(m + 1):
            if part & m != part:
                continue
            z_part, x_part, y_part, adds = (
                z + m * size,
                x + part * size,
                y + (m - part) * size,
                (accumulates | part) != 0,
            )
            if len(order) > 1:  # constant indices let LLVM drop the repeated rows and columns
                _multiply_block(tile, z_part, x_part, y_part, n, 0, 0, adds)
                if n > 2:
                    _multiply_block(tile, z_part, x_part, y_part, n, 2, 0, adds)
                continue
            for j in scalar_range(0, n, 4):
                for i in scalar_range(0, n, 2):
                    _multiply_block(tile, z_part, x_part, y_part, n, i, j, adds)
