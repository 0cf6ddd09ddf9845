"""Specs of the prefix sums and of place."""

import numpy as np

import jaxops
import jaxops.numpy
from jaxops.paddle import run_op
from jaxops.testing import Case, Derivatives
from tests.arrays import insert_nans, sample_edge_cases, sample_integers, sample_normal, upcast_inexact
from tests.project_spec import ProjectSpec
from tests.sampling import SAMPLED_DTYPES, make_axis_sampler


def cumsum(a, axis=None, dtype=None):
    dtype = dtype or (np.int64 if a.dtype == np.bool_ else a.dtype)
    return np.cumsum(upcast_inexact(a.astype(dtype)), axis).astype(dtype)


def nancumsum(a, axis=None, dtype=None):
    return cumsum(np.where(a != a, np.zeros((), a.dtype), a), axis, dtype)


def cumulative_sum(x, axis=0, dtype=None, include_initial=False):
    sums = cumsum(x, axis, dtype or (x.sum().dtype if x.dtype.kind in "biu" else x.dtype))
    return np.insert(sums, 0, 0, axis) if include_initial else sums


def place(arr, mask, vals, inplace):
    result = arr.copy()
    np.place(result, mask != 0, vals.astype(arr.dtype))
    return result


def sample_place_case(sampler):
    x = sampler.sample_array(SAMPLED_DTYPES)
    vals = sampler.sample_values(sampler.sample_count(x.size), x.dtype.name)
    return Case(x, sampler.sample_values(x.shape, "bool"), vals, inplace=False)


X, MASK = sample_normal((8, 2)), sample_integers((8, 2), 0, 2, "bool")

SPECS = [
    ProjectSpec(
        jaxops.cumsum,
        cumsum,
        [Case(X, axis=0), Case(sample_normal((2, 1500)), axis=1)],
        [
            Case(X),
            Case(sample_normal((0, 3)), 0),
            Case(sample_normal(())),
            Case(sample_integers(300, 0, 100, "int8"), dtype="int32"),
            Case(sample_edge_cases(140_001, "int32")).reaches("cpu:prefix_sum"),
            Case(sample_edge_cases((2000, 2), "int32"), axis=1).avoids("cpu:prefix_sum"),
            Case(np.abs(sample_normal(140_001))),
            Case(sample_normal((300, 7)), 1),
            Case(sample_normal((300, 70)), 0),
            Case(np.ones(3000, "bfloat16")),
            Case(sample_edge_cases(3000, "bool")),
            Case(sample_edge_cases(3000, "uint64")),
        ],
        dtypes=["int8", "float16", "float64", "complex64"],
        derivatives=Derivatives(),
        errors=[Case(X, 2).raises(ValueError, "axis 2")],
        sample_case=make_axis_sampler(SAMPLED_DTYPES),
        paddle_fn=lambda x, axis: run_op("cumsum", {"X": x}, {"axis": axis}),
    ),
    ProjectSpec(
        jaxops.numpy.nancumsum,
        nancumsum,
        [Case(insert_nans(X), axis=0)],
        [
            Case(insert_nans(np.abs(sample_normal(3000)))).reaches("cpu:prefix_sum"),
            Case(np.float32([np.nan, 0, 2]), dtype="bool"),
            Case(MASK, 1),
        ],
        dtypes=["bfloat16", "complex64"],
        derivatives=Derivatives(),
        errors=[Case(X, 2).raises(ValueError, "nancumsum: axis 2")],
        sample_case=make_axis_sampler(SAMPLED_DTYPES),
    ),
    ProjectSpec(
        jaxops.numpy.cumulative_sum,
        cumulative_sum,
        [Case(X, axis=-1, include_initial=True)],
        [
            Case(sample_normal((0, 3)), axis=0, include_initial=True),
            Case(sample_integers(3000, 0, 256, "uint8")).reaches("cpu:prefix_sum"),
            Case(sample_integers(30, 0, 100, "int8"), dtype="int8"),
            Case(MASK, axis=0, dtype="bool", include_initial=True),
            Case(MASK, axis=0).in_x64(),
            Case(np.ones(3000, "bfloat16")),
        ],
        dtypes=["int8", "complex64"],
        derivatives=Derivatives(),
        errors=[Case(X).raises(ValueError, "`axis` is required"), Case(sample_normal(())).raises(ValueError, "0 dim")],
        sample_case=make_axis_sampler(SAMPLED_DTYPES),
    ),
    ProjectSpec(
        jaxops.numpy.place,
        place,
        [Case(X, MASK, sample_normal(3, seed=1), inplace=False)],
        [
            Case(X, sample_edge_cases(16), sample_integers((5, 6), 0, 9), inplace=False),
            Case(X[:0], MASK[:0], X, inplace=False),
            Case(sample_edge_cases(3000), sample_integers(3000, 0, 2), sample_edge_cases(70, seed=1), inplace=False),
        ],
        derivatives=Derivatives(wrt=(0, 2)),
        errors=[
            Case(X, MASK, X).raises(ValueError, "inplace=False"),
            Case(X, MASK[0], X, inplace=False).raises(ValueError, "`mask` has shape"),
            Case(X, MASK, X[:0], inplace=False).raises(ValueError, "`vals` is empty"),
        ],
        tolerance=0,
        sample_case=sample_place_case,
        numpy_counterpart=None,  # it returns nothing
    ),
]
