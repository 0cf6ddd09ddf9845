"""The strides, dilations and padding of a convolution. A *tap* is one spatial index of a filter."""

import math
from typing import Any, NamedTuple, Self

import jax


class AxisGeometry(NamedTuple):
    """The geometry of a convolution along one spatial axis.

    The input is dilated with `input_dilation - 1` zeros between its elements. Tap t of output i reads that at index
    `i * stride + t * dilation - padding_before`, or zero if the index is out of bounds.
    """

    input_length: int
    output_length: int
    tap_count: int
    stride: int
    dilation: int
    padding_before: int
    input_dilation: int = 1

    @property
    def dilated_extent(self) -> int:
        """The length of the filter after dilation."""
        return (self.tap_count - 1) * self.dilation + 1

    @property
    def padded_length(self) -> int:
        return (self.output_length - 1) * self.stride + self.dilated_extent

    @property
    def padding_after(self) -> int:
        """The padding that ends the input at the last index read. A negative count crops."""
        return self.padded_length - self.padding_before - (self.input_length - 1) * self.input_dilation - 1

    def remove_padding(self) -> Self:
        """The geometry for an input that is already padded and dilated."""
        return self._replace(input_length=self.padded_length, padding_before=0, input_dilation=1)

    def swap_taps_and_outputs(self) -> Self:
        """The geometry of the filter gradient, which is a convolution with the cotangent as its filters."""
        return self._replace(
            output_length=self.tap_count, tap_count=self.output_length, stride=self.dilation, dilation=self.stride
        )

    def swap_inputs_and_outputs(self) -> Self:
        """The geometry of the input gradient, which is a convolution of the cotangent with the reversed filters."""
        return self._replace(
            input_length=self.output_length,
            output_length=self.input_length,
            stride=self.input_dilation,
            input_dilation=self.stride,
            padding_before=self.dilated_extent - 1 - self.padding_before,
        )


Geometry = tuple[AxisGeometry, ...]  # the height axis, then the width axis


def transpose_geometry(geometry: Geometry) -> Geometry:
    return tuple(axis.swap_inputs_and_outputs() for axis in geometry)


def get_output_lengths(geometry: Geometry) -> tuple[int, ...]:
    return tuple(axis.output_length for axis in geometry)


def get_tap_counts(geometry: Geometry) -> tuple[int, ...]:
    return tuple(axis.tap_count for axis in geometry)


def count_output_pixels(geometry: Geometry) -> int:
    return math.prod(get_output_lengths(geometry))


def count_taps(geometry: Geometry) -> int:
    return math.prod(get_tap_counts(geometry))


def is_static(*lengths: Any) -> bool:
    return not any(map(jax.export.is_symbolic_dim, lengths))
