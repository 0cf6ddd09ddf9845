"""Householder reflectors `I - tau v v^T` on a tile, with LAPACK's conventions: `v[0]` is 1 and is not stored."""

from typing import Any

from jaxops._kernels.cpu import simd
from jaxops._kernels.cpu.ffi import jit_function
from jaxops._kernels.cpu.linalg.scaling import get_max_magnitude, get_scale
from jaxops._kernels.cpu.linalg.slots import View, disable_unrolling, get_slot, load_slot, store_slot

# Sums are accumulated in blocks of this many terms, so that their error does not grow with a column's length.
BLOCK_LENGTH = 16


@jit_function
def make_reflector(tile: Any, x: View, length: int, tau_slot: int) -> None:
    """Replace the first column of `x` with its image `(beta, 0, ...)` under a reflector, and `v` in place of zeros."""
    disable_unrolling()
    width = tile.shape[1]
    stride = x[1] * width
    for lane in range(0, width, simd.count_lanes(tile)):
        start = x[0] * width + lane
        stop, zero = start + length * stride, simd.broadcast_scalar(tile, 0)
        alpha, tail_magnitude, offset = simd.load_vector(tile, start), zero, start + stride
        while offset != stop:
            tail_magnitude = get_max_magnitude(tail_magnitude, simd.load_vector(tile, offset))
            offset += stride
        scale = get_scale(get_max_magnitude(tail_magnitude, alpha))
        inverse, total, offset = 1 / scale, zero, start
        while offset != stop:
            block_total, block_stop = zero, min(offset + BLOCK_LENGTH * stride, stop)
            while offset != block_stop:
                element = simd.load_vector(tile, offset) * inverse
                block_total += element * element
                offset += stride
            total += block_total
        beta = simd.copy_sign(simd.sqrt(total), alpha) * -1
        pivot, is_identity = alpha * inverse - beta, tail_magnitude == 0
        store_slot(tile, tau_slot, lane, simd.select_lanes(is_identity, 0, pivot / beta * -1))
        simd.store_vector(tile, start, simd.select_lanes(is_identity, alpha, beta * scale))
        pivot, offset = simd.select_lanes(is_identity, 1, pivot), start + stride
        while offset != stop:
            simd.store_vector(tile, offset, simd.load_vector(tile, offset) * inverse / pivot)
            offset += stride


@jit_function
def apply_reflector(tile: Any, v: View, length: int, tau_slot: int, c: View, column_count: int) -> None:
    """Reflect the columns of `c`, two at a time. The first column of `v` holds the reflector."""
    disable_unrolling()
    width = tile.shape[1]
    v_stride, c_stride = v[1] * width, c[1] * width
    for j in range(0, column_count, 2):
        distance = min(column_count - j - 1, 1) * c[2] * width
        for lane in range(0, width, simd.count_lanes(tile)):
            v_start, c_start = v[0] * width + lane + v_stride, get_slot(c, 0, j) * width + lane
            v_stop = v_start + (length - 1) * v_stride
            x, y = simd.load_vector(tile, c_start), simd.load_vector(tile, c_start + distance)
            x_total, y_total, v_offset, offset = x, y, v_start, c_start + c_stride
            while v_offset != v_stop:
                x_block = y_block = simd.broadcast_scalar(tile, 0)
                block_stop = min(v_offset + BLOCK_LENGTH * v_stride, v_stop)
                while v_offset != block_stop:
                    element = simd.load_vector(tile, v_offset)
                    x_block += element * simd.load_vector(tile, offset)
                    y_block += element * simd.load_vector(tile, offset + distance)
                    v_offset, offset = v_offset + v_stride, offset + c_stride
                x_total, y_total = x_total + x_block, y_total + y_block
            tau = load_slot(tile, tau_slot, lane)
            x_total, y_total = x_total * tau, y_total * tau
            simd.store_vector(tile, c_start, x - x_total)
            simd.store_vector(tile, c_start + distance, y - y_total)
            v_offset, offset = v_start, c_start + c_stride
            while v_offset != v_stop:
                element = simd.load_vector(tile, v_offset)
                x, y = simd.load_vector(tile, offset), simd.load_vector(tile, offset + distance)
                simd.store_vector(tile, offset, x - element * x_total)
                simd.store_vector(tile, offset + distance, y - element * y_total)
                v_offset, offset = v_offset + v_stride, offset + c_stride
