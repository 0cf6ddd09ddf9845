"""Specs of split and strided_slice."""

import jax.numpy as jnp
import numpy as np

import jaxops
from jaxops.paddle import run_op
from jaxops.testing import Case, Derivatives
from tests.project_spec import ProjectSpec
from tests.sampling import (
    SAMPLED_DTYPES,
)


def make_iota(*shape, dtype=np.float32):
    return np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype)


def split(x, sections, axis=0):
    if isinstance(sections, int):
        return np.split(x, sections, axis)
    sizes = [x.shape[axis] - sum(sections) - 1 if size == -1 else size for size in sections]
    return np.split(x, np.cumsum(sizes)[:-1], axis)


def strided_slice(x, axes, starts, ends, strides, sizes=None):
    for i, axis in enumerate(axes):
        end = None if sizes else ends[i]
        x = x.take(np.arange(x.shape[axis])[starts[i] : end : strides[i]][: sizes and sizes[i]], axis)
    return x


def sample_split_case(sampler):
    x, axis = sampler.sample_array(SAMPLED_DTYPES), sampler.choose(0, -1)
    offsets = np.sort(sampler.option_rng.integers(x.shape[axis], size=sampler.sample_count(8)))
    return Case(x, np.diff([0, *offsets, x.shape[axis]]).tolist(), axis)


def sample_strided_slice_case(sampler):
    x = sampler.sample_array(SAMPLED_DTYPES)
    strides = [sampler.choose(1, 2, 3, -1, -2, 17) for _ in x.shape]
    starts, ends = zip(*((0, n) if stride > 0 else (n - 1, -n - 1) for n, stride in zip(x.shape, strides)))
    return Case(x, list(range(x.ndim)), starts, ends, strides)


def run_paddle_strided_slice(x, axes, starts, ends, strides):
    return run_op("strided_slice", {"Input": x}, {"axes": axes, "starts": starts, "ends": ends, "strides": strides})


X = make_iota(32, 64)

SPECS = [
    ProjectSpec(
        jaxops.split,
        split,
        cases=[Case(X, [4, 4, -1, 8]), Case(X, 4, axis=-1)],
        more_cases=[
            Case(X, 8),
            Case(X, [3, 5, 16, 2, 6]),
            Case(X.astype(np.int32), [4, 4, 16, 8]),
            Case(make_iota(0, 3), 2),
        ],
        dtypes=["bool", "int32", "bfloat16", "complex64"],
        derivatives=Derivatives(),
        errors=[
            Case(X, 0).raises(ValueError, "at least 1"),
            Case(X, -1).raises(ValueError, "at least 1"),
            Case(X, 5).raises(ValueError, "do not divide"),
            Case(X, [-1, 4, -1]).raises(ValueError, "only one may be -1"),
            Case(X, [34, -2]).raises(ValueError, "only one may be -1"),
            Case(X, [3, 5]).raises(ValueError, "add up to 8.*not cut points"),
            Case(X, [40, -1]).raises(ValueError, "add up to 40"),
            Case(X, 2.0).raises(TypeError, "must be an integer"),
            Case(X, 2, axis=2).raises(ValueError, "out of bounds"),
            Case(make_iota(), 1).raises(ValueError, "0 dimensions"),
        ],
        tolerance=0,
        sample_case=sample_split_case,
        jax_counterpart=lambda x, sections, axis: jnp.split(x, np.cumsum(sections[:-1]).tolist(), axis),
        numpy_counterpart=None,  # `np.split` returns views, which is not the same work.
        paddle_fn=lambda x, sections, axis: run_op("split", {"X": x}, {"sections": sections, "axis": axis}),
    ),
    ProjectSpec(
        jaxops.strided_slice,
        strided_slice,
        cases=[
            Case(make_iota(12, 14), [0, 1], [1, -2], [6, -10], [2, -2]),
            Case(make_iota(9, 11), [-1, 0], np.array([-2, 1], np.int32), None, [-3, 2], sizes=[3, 4]),
        ],
        more_cases=[
            Case(make_iota(10), [0], [2], [5], [1]),
            Case(make_iota(10, 12), [0, 1], [1, 2], [6, 10], [1, 2]),
            Case(make_iota(2, 10, 5), [0, 1, 2], [1, 2, 3], [6, 10, 5], [1, 2, 1]),
            Case(make_iota(2, 15, 10, dtype=np.int32), [0, 1, 2], [1, 10, 3], [6, 2, 5], [1, -2, 1]),
            Case(make_iota(120), [0], [-1], [-120], [-4]),
            Case(make_iota(0, 4), [0, 1], [0, 3], [5, 1], [2, 1]),
            Case(make_iota(), [], [], [], []),
        ],
        dtypes=["bool", "uint8", "bfloat16", "complex64"],
        derivatives=Derivatives(order=2),
        errors=[
            Case(X, [0], [0], [4], [0]).raises(ValueError, "must not be 0"),
            Case(X, [0, -2], [0, 0], [4, 4], [1, 1]).raises(ValueError, "twice"),
            Case(X, [0, 1], [0], [4, 4], [1, 1]).raises(ValueError, "equal lengths"),
            Case(X, 0, 0, 4, 1).raises(TypeError, "must be a list"),
            Case(X, [0], [0], None, [1]).raises(ValueError, "either `ends` or `sizes`"),
            Case(X, [0], [0], [4], [1], sizes=[4]).raises(ValueError, "either `ends` or `sizes`"),
            Case(X, [0], [0], None, [8], sizes=[5]).raises(ValueError, "span 33"),
            Case(X, [0], np.zeros(1, np.float32), None, [1], sizes=[5]).raises(TypeError, "integer"),
        ],
        tolerance=0,
        sample_case=sample_strided_slice_case,
        jax_counterpart=lambda x, axes, *bounds: jnp.asarray(x)[tuple(map(slice, *bounds))],
        paddle_fn=run_paddle_strided_slice,
    ),
]
