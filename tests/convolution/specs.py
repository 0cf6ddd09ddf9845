"""Specs of conv2d and depthwise_conv."""

import functools

import jax
import numpy as np

import jaxops.nn
from jaxops.paddle import run_op
from jaxops.testing import Case, Derivatives
from tests.arrays import sample_normal
from tests.cost.probes import Probe, make_placeholder, make_shared_operand_probe
from tests.project_spec import ProjectSpec
from tests.sampling import (
    SAMPLED_FLOATS,
)


def depthwise_conv(x, kernel, strides=1, padding="SAME", dilation=1):
    rank, dtype = kernel.ndim - 2, x.dtype if x.dtype.kind not in "biu" else np.float32
    axes = range(x.ndim - rank - 1, x.ndim - 1)
    strides, dilation = np.broadcast_to(strides, rank), np.broadcast_to(dilation, rank)
    dilated_extents = (np.array(kernel.shape[:rank]) - 1) * dilation + 1
    if isinstance(padding, str):
        padding = jax.lax.padtype_to_pads(x.shape[axes[0] : -1], dilated_extents, strides, padding)
    x, kernel = (a.astype(np.complex128 if x.dtype.kind == "c" else np.float64) for a in (x, kernel))
    x = np.repeat(x, kernel.shape[-1] // x.shape[-1], -1)
    x = np.pad(x, [(0, 0)] * axes[0] + np.broadcast_to(padding, (rank, 2)).tolist() + [(0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(x, dilated_extents, tuple(axes))
    windows = windows[..., *(slice(None, None, step) for step in (*strides, 1, *dilation))]
    return (windows * np.moveaxis(kernel[..., 0, :], -1, 0)).sum(tuple(range(-rank, 0))).astype(dtype)


def conv2d(x, filters, **options):
    """Each output is the sum over the channels of a depthwise convolution."""
    dtype = x.dtype if x.dtype.kind not in "biu" else np.float32
    upcast_x = x.astype(np.complex128 if x.dtype.kind == "c" else np.float64)
    kernels = filters.transpose(0, 2, 3, 1)[:, :, :, None]
    outputs = [depthwise_conv(upcast_x, kernel, **options).sum(-1) for kernel in kernels]
    return np.stack(outputs, -1).astype(dtype)


def get_filter_shape(layout, window, input_channels, output_channels):
    """`layout` is "OIHW" for conv2d and "HWIO" for depthwise_conv."""
    return (output_channels, input_channels, *window) if layout == "OIHW" else (*window, 1, output_channels)


def sample_convolution_case(layout, sampler):
    element_count, dtype = min(sampler.element_count, 2_000_000), sampler.choose(*SAMPLED_FLOATS)
    channels = sampler.sample_count(min(element_count, 256))
    batch_size = sampler.sample_count(min(element_count // channels, 16))
    image_size = round((element_count // channels // batch_size) ** 0.5)
    window = (sampler.choose(1, 3, 3, 5),) * 2
    output_channels = sampler.sample_count(128) if layout == "OIHW" else channels
    x = sampler.sample_values((batch_size, image_size, image_size, channels), dtype)
    filters = sampler.sample_values(get_filter_shape(layout, window, channels, output_channels), dtype)
    return Case(x, filters, strides=sampler.choose(1, 1, 2))


def run_stock_convolution(layout, x, filters, strides=1, padding="SAME", dilation=1):
    group_count, layouts = x.shape[-1] // filters.shape[layout.index("I")], ("NHWC", layout, "NHWC")
    return jax.lax.conv_general_dilated(
        x, filters, (strides,) * 2, padding, None, (dilation,) * 2, layouts, group_count
    )


def run_paddle_conv2d(x, filters, strides):
    attributes = {"strides": [strides] * 2, "padding_algorithm": "SAME", "data_format": "NHWC"}
    return run_op("conv2d", {"Input": x, "Filter": filters}, attributes)


def list_cost_probes(layout):
    def make_case(image_shape, window, output_channels, options):
        filter_shape = get_filter_shape(layout, window, image_shape[-1], output_channels)
        return Case(make_placeholder(*image_shape), make_placeholder(*filter_shape), **options)

    wide_padding = {"strides": 500, "dilation": 500, "padding": ((2000, 2000),) * 2}
    geometries = [  # image shape, window, output channels, options, transforms
        ((1, 1, 160_000, 8), (1, 511), 8, {}, ()),
        ((1, 160_000, 1, 16), (4095, 1), 16, {}, ("grad",)),
        ((32, 128, 128, 32), (7, 7), 32, {}, ((1,),)),
        ((1, 1, 160_000, 1), (1, 400), 64, {"strides": 160}, ("grad",)),
        ((4, 64, 64, 32), (7, 7), 32, {}, ((0, 1), "grad")),
        ((1, 256, 256, 32), (3, 3), 32, {"strides": 16}, ((1,), "grad")),
        ((1, 32, 32, 32), (5, 5), 32, {"strides": 4}, ((0,), "grad", (1,))),
        ((2, 32, 32, 32), (5, 5), 32, {}, ("grad", (0,))),
        ((2, 8, 8, 32), (3, 3), 32, wide_padding, ("grad",)),
        ((2, 64, 64, 32), (5, 5), 32, {"dilation": 300}, ("grad",)),
        ((50_000, 2, 2, 16), (13, 13), 16, {}, ("grad",)),
        ((4, 224, 224, 3), (16, 16), 768, {"strides": 16}, ("grad",)),
        ((4, 224, 224, 32), (3, 3), 512, {"strides": 8}, ("grad",)),
    ]
    return [
        make_shared_operand_probe(make_case((1, 128, 128, 16), (3, 3), 16, {"strides": 16}), mapped_index=1),
        *(Probe(make_case(*geometry), transforms, 32) for *geometry, transforms in geometries),
    ]


IMAGES, KERNEL = sample_normal((2, 9, 11, 10)), sample_normal((3, 3, 1, 10))

SPECS = [
    ProjectSpec(
        jaxops.nn.conv2d,
        conv2d,
        cases=[
            Case(IMAGES, sample_normal((35, 10, 3, 2)), strides=(2, 1)).reaches("cpu:convolution"),
            Case(sample_normal((6, 7, 2)), sample_normal((3, 2, 2, 3)), padding=[(3, 0), (1, 2)], dilation=2).avoids(
                "cpu:convolution"
            ),
            Case(sample_normal((2, 5, 5, 2)), sample_normal((3, 2, 2, 2))).astype("bfloat16").skipping("vmap"),
        ],
        more_cases=[
            Case(IMAGES, sample_normal((48, 10, 3, 3)), dilation=(1, 2), padding="VALID").reaches("cpu:convolution"),
            Case(sample_normal((3, 1, 5, 70)), sample_normal((96, 70, 1, 1)), strides=2).reaches("cpu:convolution"),
            Case(sample_normal((120, 120, 3)), sample_normal((32, 3, 7, 7)), strides=2, padding=3).reaches(
                "cpu:convolution"
            ),
            Case(sample_normal((3, 3, 10)), sample_normal((40, 10, 3, 3)), padding="VALID").avoids("cpu:convolution"),
            Case(sample_normal((0, 5, 5, 10)), sample_normal((4, 10, 3, 3))),
        ],
        dtypes=["int32", "bfloat16", "float64", "complex64"],
        derivatives=Derivatives(wrt=(0, 1), order=2),
        errors=[
            Case(IMAGES, sample_normal((3, 3, 10, 4))).raises(ValueError, "Flax's layout"),
            Case(IMAGES, sample_normal((4, 10, 3, 3)), strides=0).raises(ValueError, "at least 1"),
            Case(IMAGES, sample_normal((4, 10, 3, 3)), precision="best").raises(
                ValueError, "`precision` must be .* 'best'"
            ),
        ],
        sample_case=functools.partial(sample_convolution_case, "OIHW"),
        jax_counterpart=functools.partial(run_stock_convolution, "OIHW"),
        paddle_fn=run_paddle_conv2d,
        cost_probes=list_cost_probes("OIHW"),
    ),
    ProjectSpec(
        jaxops.nn.depthwise_conv,
        depthwise_conv,
        cases=[
            Case(sample_normal((2, 7, 9, 18)), sample_normal((3, 3, 1, 18)), strides=(2, 1)).reaches("cpu:depthwise"),
            Case(sample_normal((20, 3)), sample_normal((4, 1, 6)), padding=[(3, 0)], dilation=2).avoids(
                "cpu:depthwise"
            ),
            Case(sample_normal((2, 5, 5, 3)), sample_normal((2, 2, 1, 3))).astype("bfloat16").skipping("vmap"),
        ],
        more_cases=[
            Case(sample_normal((2, 3, 50, 16)), sample_normal((5, 1, 16)), strides=3, padding="VALID").reaches(
                "cpu:depthwise"
            ),
            Case(sample_normal((30, 30, 3)), sample_normal((2, 3, 1, 3)), padding=1).avoids("cpu:depthwise"),
            Case(sample_normal((9, 9, 16)), sample_normal((1, 1, 1, 16)), strides=2).avoids("cpu:depthwise"),
            Case(sample_normal((0, 5, 5, 10)), KERNEL),
        ],
        dtypes=["int32", "float16", "bfloat16", "float64", "complex64"],
        derivatives=Derivatives(wrt=(0, 1), order=2),
        errors=[
            Case(IMAGES, sample_normal((10, 1, 3, 3))).raises(ValueError, "PyTorch's or Paddle's layout"),
            Case(IMAGES, sample_normal((3, 3, 1, 15))).raises(ValueError, "multiple of the input's 10 channels"),
            Case(sample_normal((9, 10)), KERNEL).raises(ValueError, "2 spatial axes"),
            Case(IMAGES, KERNEL, strides=0).raises(ValueError, "at least 1"),
            Case(IMAGES, KERNEL, dilation=(1, 1, 1)).raises(ValueError, "2 entries"),
            Case(IMAGES, KERNEL, padding="REFLECT").raises(ValueError, "must be one of"),
        ],
        sample_case=functools.partial(sample_convolution_case, "HWIO"),
        jax_counterpart=functools.partial(run_stock_convolution, "HWIO"),
        cost_probes=list_cost_probes("HWIO"),
    ),
]
