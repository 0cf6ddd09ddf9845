"""Compensated summation, for sums that have no wider dtype to accumulate in."""

import math
from typing import Any

from jaxops._kernels.cpu import simd
from jaxops._kernels.cpu.ffi import inline_function


@inline_function
def add_with_error(total: Any, value: Any) -> Any:
    """The sum and its rounding error. That is exact if `total` is the larger, and else within an ulp of `value`."""
    result = total + value
    return result, value - (result - total)


@inline_function
def zero_unless_finite(error: Any) -> Any:
    """Once a sum is infinite its error is NaN, which must not reach the result."""
    return error if error - error == 0 else type(error)(0)


@inline_function
def add_compensated(total: Any, error: Any, value: Any) -> Any:
    """One step of Kahan's summation: the new total, and the error to pass to the next step."""
    total, error = add_with_error(total, value + error)
    return total, zero_unless_finite(error)


@inline_function
def accumulate_vector(totals: Any, index: int, error_offset: int, vector: Any) -> Any:
    """`add_compensated` for the vector of totals at `index`, whose errors are stored `error_offset` further on."""
    total, error = add_with_error(
        simd.load_vector(totals, index), vector + simd.load_vector(totals, index + error_offset)
    )
    simd.store_vector(totals, index, total)
    simd.store_vector(totals, index + error_offset, simd.select_lanes(simd.absolute(error) < math.inf, error, 0))
    return total


@inline_function
def fill_zeros(array: Any, start: int, length: int) -> None:
    for index in range(start, start + length, simd.count_lanes(array)):
        simd.store_vector(array, index, simd.broadcast_scalar(array, 0))
