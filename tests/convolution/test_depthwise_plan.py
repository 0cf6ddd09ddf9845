"""The index tables that the depthwise kernels use without bounds checks."""

import itertools

import numpy as np
import pytest

from jaxops._ops.convolution.arguments import make_axis_geometry

plan = pytest.importorskip("jaxops._kernels.cpu.convolution.depthwise_plan")


def list_expected_reads(axis):
    """(output, tap, input) for each product of the convolution along one axis."""
    for output, tap in itertools.product(range(axis.output_length), range(axis.tap_count)):
        index, remainder = divmod(output * axis.stride + tap * axis.dilation - axis.padding_before, axis.input_dilation)
        if remainder == 0 and 0 <= index < axis.input_length:
            yield output, tap, index


@pytest.mark.parametrize("overlap", [False, True])
def test_the_tables_list_every_product_and_no_other(overlap):
    generator = np.random.default_rng(0)
    for _ in range(400):
        length, taps, stride, dilation, *padding = generator.integers(
            (1, 1, 1, 1, -3, -3), (70, 9, 7, 7, 30, 30)
        ).tolist()
        forward = make_axis_geometry(length, taps, stride, dilation, tuple(padding))
        for axis in (forward, forward.swap_inputs_and_outputs()) if forward.output_length else ():
            rows, tiles, masks, strides = (table.tolist() for table in plan.make_plan((axis, axis), overlap))
            tap_stride, input_stride, _, _, stride, input_dilation = strides
            row_reads = [
                (output, tap + i * tap_stride, index + i * input_stride)
                for output, (tap, tap_count, index) in enumerate(rows)
                for i in range(tap_count)
            ]
            mask_by_column = dict(enumerate(masks, -(plan.TILE_LENGTH - 1) * stride))
            column_reads = [
                (output + k * input_dilation, tap + i * tap_stride, index + i * input_stride + k * stride)
                for tap, tap_count, index, output, output_mask in tiles
                for i, k in itertools.product(range(tap_count), range(plan.TILE_LENGTH))
                if (mask_by_column[index + i * input_stride] & output_mask) >> k & 1
            ]
            expected = list(list_expected_reads(axis))
            assert row_reads == expected
            assert sorted(set(column_reads) if overlap else column_reads) == expected
