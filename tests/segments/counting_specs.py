"""Specs of bincount and the histograms."""

import numpy as np

import jaxops
import jaxops.numpy
from jaxops.testing import Case, Derivatives
from tests.arrays import insert_nans, sample_integers, sample_normal
from tests.project_spec import ProjectSpec
from tests.sampling import (
    SAMPLED_FLOATS,
    SAMPLED_REALS,
)


def bincount(x, weights=None, minlength=0, *, length=None):
    x = x.astype(np.int64)
    length = max(minlength, x.max(initial=-1) + 1) if length is None else length
    in_range = (x >= 0) & (x < length)
    if weights is None:
        return np.bincount(x[in_range], minlength=length)
    dtype = weights.sum().dtype if weights.dtype.kind in "biu" else weights.dtype
    return np.bincount(x[in_range], weights[in_range].astype(np.float64), length).astype(dtype)


def histogram(a, bins=10, range=None, weights=None, density=None):
    dtype = np.float32 if a.dtype.kind in "iu" else a.dtype
    counts, edges = np.histogram(a.astype(np.float64), bins, range, density, weights)
    return counts.astype(dtype) if density or weights is not None else counts, edges.astype(dtype)


def histogramdd(sample, bins=10, range=None, weights=None, density=None):
    dtype = np.float32 if sample.dtype.kind in "iu" else sample.dtype
    counts, edges = np.histogramdd(sample.astype(np.float64), bins, range, density, weights)
    return counts.astype(dtype if density or weights is not None else int), [x.astype(dtype) for x in edges]


def histogram2d(x, y, bins=10, range=None, weights=None, density=None):
    counts, edges = histogramdd(np.stack([x, y], 1), [bins] * 2 if np.size(bins) > 2 else bins, range, weights, density)
    return counts, *edges


def sample_histogramdd_case(sampler, dimension_count=None):
    dimension_count = dimension_count or sampler.choose(1, 2, 3)
    length = max(sampler.element_count // dimension_count, 1)
    sample = sampler.sample_array(SAMPLED_REALS, (length, dimension_count))
    bin_count = sampler.sample_count(min(length, 10_000) ** (1 / dimension_count))
    return Case(sample, bin_count, weights=sampler.choose(None, None, sampler.sample_values(length, "float32")))


def sample_histogram2d_case(sampler):
    case = sample_histogramdd_case(sampler, 2)
    return Case(*np.ascontiguousarray(case.args[0].T), case.args[1], **case.kwargs)


def sample_bincount_case(sampler):
    length = sampler.element_count
    bin_count = sampler.sample_count(length)
    weights = sampler.choose(None, sampler.sample_array(SAMPLED_FLOATS, length))
    options = {"length": bin_count} if sampler.sample_size_option(1) else {}
    return Case(sampler.data_rng.integers(bin_count, size=length, dtype=np.int32), weights, **options)


def sample_histogram_case(sampler):
    length = sampler.element_count
    x, bin_count = sampler.sample_array(SAMPLED_REALS, length), sampler.sample_count(min(length, 1000))
    return Case(x, bin_count, weights=sampler.choose(None, None, sampler.sample_values(length, "float32")))


IDS = sample_integers(20, -2, 8)
X = sample_normal((4, 6))
# Edges that float32 represents exactly, so that rounding moves no value to another bin.
EXACT_BINS = dict(bins=16, range=(-2, 2))
POINTS, EDGES = sample_normal((30, 3)), np.float32([-1, -0.25, 0, 2])

SPECS = [
    ProjectSpec(
        jaxops.bincount,
        bincount,
        [Case(IDS, sample_normal(20), length=6), Case(IDS, length=6)],
        [
            Case(IDS).eager_only(),
            Case(IDS, sample_normal(20), minlength=12).eager_only(),
            Case(IDS[:0], minlength=2).eager_only(),
            Case(IDS[:0], length=2),
            Case(IDS > 0, length=2),
            Case(sample_integers(2000, 0, 256, "uint8"), length=300),
            Case(np.int64([2**32 + 1, 1, -(2**32)]), length=3),
            Case(sample_integers(140_000, -5, 1005), length=1000).reaches("cpu:segment"),
            Case(sample_integers(3000, 0, 3), np.ones(3000, "bfloat16"), length=3),
            Case(sample_integers(3000, 0, 3), sample_integers(3000, 0, 256, "uint8"), length=3),
            Case(sample_integers(3000, -5, 50), sample_integers(3000, -9, 9), length=40),
        ],
        derivatives=Derivatives(wrt=(1,)),
        errors=[
            Case(sample_normal(3), length=2).raises(TypeError, "integer"),
            Case(IDS[None], length=2).raises(ValueError, "dimension|1-d"),
            Case(IDS, sample_normal(3), length=2).raises(ValueError, "weights"),
        ],
        sample_case=sample_bincount_case,
    ),
    ProjectSpec(
        jaxops.histogram,
        histogram,
        [Case(X, weights=sample_normal((4, 6), seed=1), **EXACT_BINS)],
        [
            Case(X),
            Case(X, np.float32([-1, -0.25, 0, 2]), density=True),
            Case(sample_integers(50, -3, 4), **EXACT_BINS),
            Case(np.ones(5, np.float32), 4),
            Case(sample_integers(50, -3, 4), np.int32([-2, 0, 3]), weights=sample_integers(50, -9, 9)),
            Case(sample_normal(0), **EXACT_BINS),
            Case(insert_nans(sample_normal(140_000)), **EXACT_BINS),
            Case(sample_integers(3000, -20, 20, "float32") / 8, **EXACT_BINS),
            Case(sample_normal(3000), np.sort(sample_normal(40, seed=1))),
        ],
        derivatives=Derivatives(wrt=("weights",)),
        errors=[Case(X, weights=X[0]).raises(ValueError, "weights"), Case(X, 0).raises(ValueError, "bins")],
        sample_case=sample_histogram_case,
        is_rounding_sensitive=True,
    ),
    ProjectSpec(
        jaxops.numpy.histogramdd,
        histogramdd,
        [Case(POINTS, (2, 4, 8), [(-2, 2)] * 3, weights=sample_normal(30, seed=1))],
        [
            Case(POINTS, 3),
            Case(POINTS, [EDGES, 2, 4], [None, None, (-1, 1)], density=True),
            Case(POINTS[:, :1], [EDGES], weights=sample_integers(30, 1, 9), density=True),
            Case(POINTS[:0], 2),
            Case(sample_integers((3000, 2), -3, 4), 4, [(-2, 2)] * 2).reaches("cpu:segment"),
            Case(insert_nans(sample_normal((3000, 2))), 16, [(-2, 2)] * 2),
            Case(np.zeros((3001, 2), "float16"), 1),
        ],
        derivatives=Derivatives(wrt=("weights",)),
        errors=[
            Case(POINTS[0]).raises(ValueError, r"shape \(N, D\)"),
            Case(POINTS, (2, 2)).raises(ValueError, "`bins` must have one entry for each of the 3"),
            Case(POINTS, 2, [(0, 1)]).raises(ValueError, "`range` must have one entry"),
            Case(POINTS, 2, [(0, 1), (1, 0), None]).raises(ValueError, "histogramdd: `range` must be a finite pair"),
            Case(POINTS, weights=POINTS).raises(ValueError, "`weights`"),
            Case(POINTS, 2000).raises(ValueError, "more than 2147483647"),
        ],
        sample_case=sample_histogramdd_case,
        is_rounding_sensitive=True,
    ),
    ProjectSpec(
        jaxops.numpy.histogram2d,
        histogram2d,
        [Case(*POINTS.T[:2], (2, 4), [(-2, 2)] * 2, weights=POINTS[:, 2])],
        [Case(*POINTS.T[:2]), Case(*POINTS.T[:2], EDGES, density=True), Case(*POINTS.T[:2], 4, [None, (0, 1)])],
        derivatives=Derivatives(wrt=("weights",)),
        errors=[
            Case(POINTS, POINTS).raises(ValueError, "`x` must be 1-dimensional"),
            Case(POINTS[0], POINTS[:, 0]).raises(ValueError, "equal lengths"),
        ],
        sample_case=sample_histogram2d_case,
        is_rounding_sensitive=True,
    ),
]
