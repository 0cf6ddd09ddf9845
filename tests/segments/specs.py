"""Specs of the segment reductions."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

import jaxops
from jaxops.testing import Case, Derivatives
from tests.arrays import insert_nans, sample_edge_cases, sample_integers, sample_normal, upcast_inexact
from tests.project_spec import ProjectSpec
from tests.sampling import (
    SAMPLED_FLOATS,
    SAMPLED_REALS,
)


def make_segment_reference(reduce_rows):
    def compute_reference(data, segment_ids, num_segments=None, **hints):
        segments = range(segment_ids.max() + 1 if num_segments is None else num_segments)
        return np.stack([reduce_rows(upcast_inexact(data)[segment_ids == i]) for i in segments]).astype(data.dtype)

    return compute_reference


def _get_limits(x):
    return (-np.inf, np.inf) if x.dtype.kind == "f" else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)


def segment_softmax(data, segment_ids, num_segments):
    result = np.zeros(data.shape)
    for in_segment in (segment_ids == i for i in range(num_segments)):
        rows = upcast_inexact(data)[in_segment]
        weights = np.exp(rows - rows.max(axis=0, initial=-np.inf))
        result[in_segment] = weights / weights.sum(axis=0)
    return result.astype(data.dtype)


def sample_segment_case(sampler, dtypes):
    row_shape = sampler.choose((), (sampler.sample_count(min(sampler.element_count, 256)),))
    row_count = sampler.element_count // np.prod(row_shape, dtype=int)
    segment_count = sampler.sample_count(row_count)
    segment_ids = sampler.data_rng.integers(segment_count, size=row_count, dtype=np.int32)
    segment_ids = sampler.choose(np.sort, np.asarray)(segment_ids)
    return Case(sampler.sample_values((row_count, *row_shape), sampler.choose(*dtypes)), segment_ids, segment_count)


def run_stock_mean(data, segment_ids, num_segments):
    counts = jnp.maximum(jnp.bincount(segment_ids, length=num_segments), 1).astype(data.dtype)
    return (jax.ops.segment_sum(data, segment_ids, num_segments).T / counts).T


def run_stock_softmax(data, segment_ids, num_segments):
    maxima = jax.ops.segment_max(jax.lax.stop_gradient(data), segment_ids, num_segments)
    weights = jnp.exp(data - maxima[segment_ids])
    return weights / jax.ops.segment_sum(weights, segment_ids, num_segments)[segment_ids]


X = sample_normal((8, 2))
# Segment 2 is empty; -1 and 7 are dropped.
IDS = np.int32([3, 0, -1, 0, 1, 7, 3, 0])
MANY_IDS = sample_integers(3000, -3, 43)


def make_segment_spec(fn, reference, more_cases, dtypes, sampled_dtypes=SAMPLED_REALS, **fields):
    return ProjectSpec(
        fn,
        reference,
        [Case(X, IDS, 4)],
        [
            Case(1 + sample_normal((3000, 9)) / 8, MANY_IDS, 40).reaches("cpu:segment"),
            Case(X[:0], IDS[:0], 2),
            *more_cases,
        ],
        dtypes,
        Derivatives(),
        errors=[
            Case(X, IDS[:3], 4).raises(ValueError, "segment_ids"),
            Case(X, X[:, 0], 4).raises(TypeError, "integer"),
        ],
        sample_case=functools.partial(sample_segment_case, dtypes=sampled_dtypes),
        **fields,
    )


SPECS = [
    make_segment_spec(
        jaxops.segment_sum,
        make_segment_reference(lambda rows: rows.sum(axis=0)),
        [
            Case(X, IDS).eager_only(),
            Case(X, np.sort(IDS), 4, indices_are_sorted=True),
            Case(sample_normal(140_000), sample_integers(140_000, -1, 101), 100),
            Case(sample_edge_cases(3000, "int32"), MANY_IDS.astype(np.uint8), 40),
        ],
        ["bfloat16", "float64", "complex64"],
    ),
    make_segment_spec(
        jaxops.segment_mean,
        make_segment_reference(lambda rows: rows.sum(axis=0) / max(len(rows), 1)),
        [],
        ["float16"],
        sampled_dtypes=SAMPLED_FLOATS,
        jax_counterpart=run_stock_mean,
    ),
    make_segment_spec(
        jaxops.segment_max,
        make_segment_reference(lambda rows: rows.max(axis=0, initial=_get_limits(rows)[0])),
        [Case(insert_nans(sample_normal(3000), 0.01), MANY_IDS, 40)],
        ["int8"],
    ),
    make_segment_spec(
        jaxops.segment_min,
        make_segment_reference(lambda rows: rows.min(axis=0, initial=_get_limits(rows)[1])),
        [Case(sample_edge_cases(3000, "uint32"), MANY_IDS, 45)],
        [],
    ),
    make_segment_spec(jaxops.segment_prod, make_segment_reference(lambda rows: rows.prod(axis=0)), [], ["int32"]),
    make_segment_spec(
        jaxops.segment_softmax,
        segment_softmax,
        [Case(X + 1000, IDS, 4)],
        ["bfloat16"],
        sampled_dtypes=SAMPLED_FLOATS,
        jax_counterpart=run_stock_softmax,
    ),
]
