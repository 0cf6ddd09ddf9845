"""Products of small matrices, with the batch in the vector lanes."""

from typing import Any

from jaxops._core.implementation import LoweringContext, Outputs
from jaxops._kernels.cpu import simd
from jaxops._kernels.cpu.linalg.predicates import (
    get_unprofitable_tile_reason,
    get_unsupported_tile_reason,
)
from jaxops._kernels.cpu.linalg.slots import (
    NO_DIVISOR,
    fill_slots,
    make_view,
    subtract_products,
    view_row,
)
from jaxops._kernels.cpu.linalg.tiles import launch_tiled, tile_kernel
from jaxops._primitives.linalg.matrix_product import get_product_dimensions

MAX_ORDER = 32
# XLA fuses an outer product with the mask or the sum that follows it.
MIN_TERM_COUNT = 2
# The limit on the size of an operand's broadcast copy, relative to the operands and the product together.
MAX_COPY_RATIO = 2


def get_unsupported_reason(
    context: LoweringContext, a: Any, b: Any, *, transposed: tuple[bool, bool], scale: int
) -> str | None:
    row_count, term_count, column_count = get_product_dimensions(a, b, transposed)
    total_size = a.size + b.size + context.batch_size * row_count * column_count
    for operand, core_size in ((a, row_count * term_count), (b, term_count * column_count)):
        if operand.size > core_size and context.batch_size * core_size > MAX_COPY_RATIO * total_size:
            return "broadcasting an operand would take too much memory"
    return get_unsupported_tile_reason(a.dtype, max(row_count, term_count), column_count)


def get_unprofitable_reason(
    context: LoweringContext, a: Any, b: Any, *, transposed: tuple[bool, bool], scale: int
) -> str | None:
    row_count, term_count, column_count = get_product_dimensions(a, b, transposed)
    if term_count < MIN_TERM_COUNT:
        return "it is an outer product"
    return get_unprofitable_tile_reason(context, [a, b], max(row_count, term_count), MAX_ORDER, column_count)


def compute_outputs(context: LoweringContext, a: Any, b: Any, *, transposed: tuple[bool, bool], scale: int) -> Outputs:
    row_count, term_count, column_count = dimensions = get_product_dimensions(a, b, transposed)
    sizes = [row_count * term_count, term_count * column_count, row_count * column_count]
    [product] = launch_tiled(
        _multiply_matrices,
        context,
        dimensions,
        transposed,
        scale,
        region_sizes=sizes,
        operands=[a, b],
        output_regions=[2],
    )
    return {"product": product.reshape(*context.batch_shape, row_count, column_count)}


@tile_kernel
def _multiply_matrices(
    tile: Any, start: int, is_first_tile: bool, origins: Any, dimensions: Any, transposed: Any, scale: int
) -> None:
    (row_count, term_count, column_count), (a_origin, b_origin, product_origin) = dimensions, origins
    a = make_view(a_origin, row_count if transposed[0] else term_count, transposed[0])
    b = make_view(b_origin, term_count if transposed[1] else column_count, transposed[1])
    product, size, width = make_view(product_origin, column_count, 0), row_count * column_count, tile.shape[1]
    fill_slots(tile, product_origin, size, 1, 0)
    for i in range(row_count):
        subtract_products(tile, view_row(product, i, 0), view_row(a, i, 0), b, column_count, term_count, NO_DIVISOR)
    if scale != -1:
        for offset in range(product_origin * width, (product_origin + size) * width, simd.count_lanes(tile)):
            simd.store_vector(tile, offset, simd.load_vector(tile, offset) * -scale)
