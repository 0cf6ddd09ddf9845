"""The matrix exponential and its first two derivatives, with the batch in the vector lanes.

`_primitives.linalg.scaling_and_squaring` describes the algorithm. Each lane has its own number of squarings.
"""

from typing import Any

import numpy as np

from jaxops._core.implementation import LoweringContext, Outputs
from jaxops._kernels.cpu import simd
from jaxops._kernels.cpu.compiler.loops import scalar_range
from jaxops._kernels.cpu.ffi import inline_function, jit_function
from jaxops._kernels.cpu.linalg.jets import encode_order, get_order, multiply_jets
from jaxops._kernels.cpu.linalg.predicates import get_unsupported_tile_reason
from jaxops._kernels.cpu.linalg.slots import View, get_slot, load_slot, make_view, store_slot
from jaxops._kernels.cpu.linalg.tiles import launch_tiled, tile_kernel
from jaxops._primitives.linalg.scaling_and_squaring import (
    INNER,
    LEFT,
    MAX_SCALED_NORMS,
    MAX_UNREFINED_NORM,
    NORM_SCALE,
    REMAINDER,
    RIGHT,
)

MAX_DIRECTION_COUNT = 2
MAX_ORDER = 64
MIN_BATCH_SIZE = 8

_JET_COUNT = 4
_MAX_SINGLE_NORM, _MAX_DOUBLE_NORM = (MAX_SCALED_NORMS[bits] * NORM_SCALE for bits in (32, 64))
_MIN_SINGLE, _MIN_DOUBLE = (float(np.finfo(dtype).tiny) for dtype in (np.float32, np.float64))


def get_unsupported_reason(context: LoweringContext, a: Any, *directions: Any, transposed: bool) -> str | None:
    if len(directions) > MAX_DIRECTION_COUNT:
        return f"the order of the derivative exceeds {MAX_DIRECTION_COUNT}"
    return get_unsupported_tile_reason(a.dtype, a.shape[-1])


def get_unprofitable_reason(context: LoweringContext, a: Any, *directions: Any, transposed: bool) -> str | None:
    if a.shape[-1] > MAX_ORDER:
        return f"the matrices have more than {MAX_ORDER} rows"
    return f"there are fewer than {MIN_BATCH_SIZE} matrices" if context.batch_size < MIN_BATCH_SIZE else None


def compute_outputs(context: LoweringContext, a: Any, *directions: Any, transposed: bool) -> Outputs:
    n, component_count = a.shape[-1], 1 << len(directions)
    operands = [a, *directions, *[None] * (MAX_DIRECTION_COUNT - len(directions))]
    # The regions hold the operands, the result and the jets.
    sizes = [*(0 if x is None else n * n for x in operands), n * n, _JET_COUNT * component_count * n * n]
    [result] = launch_tiled(
        _exponentiate_matrices,
        context,
        encode_order(n),
        component_count,
        transposed,
        region_sizes=sizes,
        operands=operands,
        output_regions=[len(operands)],
    )
    return {"exponential": result.reshape(*context.batch_shape, n, n)}


@inline_function
def _get_maximum(x: Any, y: Any) -> Any:
    """`x`, if either is NaN."""
    return simd.select_lanes(y > x, y, x)


@jit_function
def _compute_norm_bound(tile: Any, a: View, lane: int, order: Any, weights: int, sums: int) -> Any:
    """The bound that selects the scaling, times `NORM_SCALE`, or NaN. `weights` and `sums` are n scratch vectors."""
    n = get_order(order)
    step, zero = simd.count_lanes(tile), simd.broadcast_scalar(tile, 0)
    tiny = zero + (_MIN_SINGLE if tile.itemsize == 4 else _MIN_DOUBLE)
    norm, refined_norm = zero, zero + 1
    for i in range(n):
        simd.store_vector(tile, weights + i * step, zero + 1)
    for iteration in scalar_range(4):
        growth, total = tiny, zero
        for i in range(n):
            row_sum = zero
            for j in range(n):
                magnitude = simd.absolute(load_slot(tile, get_slot(a, i, j), lane)) * NORM_SCALE
                row_sum += magnitude * simd.load_vector(tile, weights + j * step)
            simd.store_vector(tile, sums + i * step, row_sum)
            growth, total = _get_maximum(growth, row_sum), total + row_sum * 0
        if iteration == 0:
            norm = growth + total
            if not simd.pack_mask(norm > MAX_UNREFINED_NORM * NORM_SCALE):
                return norm
        refined_norm *= simd.sqrt(simd.sqrt(growth))
        for i in range(n):
            weight = _get_maximum(simd.load_vector(tile, sums + i * step) / growth, tiny)
            simd.store_vector(tile, weights + i * step, weight)
    is_refined = norm > MAX_UNREFINED_NORM * NORM_SCALE
    return simd.select_lanes(is_refined, _get_maximum(refined_norm, zero + MAX_UNREFINED_NORM * NORM_SCALE), norm)


@jit_function
def _pack_matrix(
    tile: Any, target: int, source: View, lane: int, order: Any, first_factor: Any, second_factor: Any
) -> None:
    n = get_order(order)
    for i in range(n):
        for j in range(n):
            element = load_slot(tile, get_slot(source, i, j), lane)
            simd.store_vector(tile, target, element * first_factor * second_factor)
            target += simd.count_lanes(tile)


@jit_function
def _evaluate_polynomial(
    tile: Any, x: int, square: int, result: int, inner: int, order: Any, component_count: int
) -> None:
    """Write the polynomial without its constant term to the jet `result`, and overwrite the three others."""
    step = simd.count_lanes(tile)
    multiply_jets(tile, square, x, x, order, component_count, 0)
    for offset in scalar_range(0, square - x, step):
        first, second = simd.load_vector(tile, x + offset), simd.load_vector(tile, square + offset)
        simd.store_vector(tile, inner + offset, first * INNER[0] + second * INNER[1])
    multiply_jets(tile, result, square, inner, order, component_count, 0)
    for offset in scalar_range(0, square - x, step):
        first, second = simd.load_vector(tile, x + offset), simd.load_vector(tile, square + offset)
        quartic = simd.load_vector(tile, result + offset)
        simd.store_vector(tile, x + offset, second * LEFT[1] + quartic)
        simd.store_vector(tile, square + offset, first * RIGHT[0] + second * RIGHT[1] + quartic * RIGHT[2])
        simd.store_vector(tile, result + offset, quartic * REMAINDER[2] + second * REMAINDER[1] + first)
    multiply_jets(tile, result, x, square, order, component_count, 1)


@jit_function
def _square_jet(tile: Any, x: int, shift: int, product: int, order: Any, component_count: int, is_active: Any) -> None:
    """Square the jet `x` plus the diagonal `shift`, in the active lanes."""
    n = get_order(order)
    step = simd.count_lanes(tile)
    for i in range(n):
        offset = x + i * (n + 1) * step
        diagonal, old_shift = simd.load_vector(tile, offset), simd.load_vector(tile, shift + i * step)
        new_shift = simd.select_lanes(is_active & (diagonal < -0.5), 0, old_shift)
        simd.store_vector(tile, offset, diagonal + (old_shift - new_shift))
        simd.store_vector(tile, shift + i * step, new_shift)
    multiply_jets(tile, product, x, x, order, component_count, 0)
    offset = 0
    for m in scalar_range(component_count):
        factor = simd.broadcast_scalar(tile, (0.5 if m & 1 else 1.0) * (0.5 if m & 2 else 1.0))
        for i in range(n):
            row_shift = simd.load_vector(tile, shift + i * step)
            for j in range(n):
                element = simd.load_vector(tile, x + offset)
                shift_sum = row_shift + simd.load_vector(tile, shift + j * step)
                squared = (simd.load_vector(tile, product + offset) + shift_sum * element) * factor
                simd.store_vector(tile, x + offset, simd.select_lanes(is_active, squared, element))
                offset += step


@tile_kernel
def _exponentiate_matrices(
    tile: Any, start: int, is_first_tile: bool, origins: Any, order: Any, component_count: int, transposed: int
) -> None:
    n = get_order(order)
    step, zero, one = simd.count_lanes(tile), simd.broadcast_scalar(tile, 0), simd.broadcast_scalar(tile, 1)
    max_norm = zero + (_MAX_SINGLE_NORM if tile.itemsize == 4 else _MAX_DOUBLE_NORM)
    a, size = make_view(origins[0], n, transposed), n * n * step
    # Every vector of lanes uses the same four jets. `shift` is scratch until the polynomial has been evaluated.
    x, jet_size = origins[4] * tile.shape[1], component_count * size
    shift, result, scratch = x + jet_size, x + 2 * jet_size, x + 3 * jet_size
    for lane in scalar_range(0, tile.shape[1], step):
        bound = _compute_norm_bound(tile, a, lane, order, shift, scratch)
        # 2^-s may be denormal, so it is applied as two factors. A bound that is not NaN is finite, so the loops end.
        first_factor, second_factor, scaled_bound = one + bound * 0, one, bound
        while simd.pack_mask(scaled_bound > max_norm):
            is_active = scaled_bound > max_norm
            halved = simd.select_lanes(is_active, first_factor * 0.5, first_factor)
            first_factor, second_factor, scaled_bound = second_factor, halved, scaled_bound * 0.5
        _pack_matrix(tile, x, a, lane, order, first_factor, second_factor)
        for m in scalar_range(1, component_count):
            direction = make_view(origins[min(m, 2)], n, 0)
            _pack_matrix(tile, x + m * size, direction, lane, order, one, zero if m == 3 else one)  # mixed: zero
        _evaluate_polynomial(tile, x, shift, result, scratch, order, component_count)
        for i in range(n):
            simd.store_vector(tile, shift + i * step, one)
        while simd.pack_mask(bound > max_norm):
            _square_jet(tile, result, shift, scratch, order, component_count, bound > max_norm)
            bound *= 0.5
        for i in range(n if component_count == 1 else 0):
            offset = result + i * (n + 1) * step
            simd.store_vector(tile, offset, simd.load_vector(tile, offset) + simd.load_vector(tile, shift + i * step))
        last_component = result + jet_size - size
        for i in range(n * n):
            store_slot(tile, origins[3] + i, lane, simd.load_vector(tile, last_component + i * step))
