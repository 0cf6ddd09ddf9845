"""Specs of searchsorted, digitize, and the ops that select by a condition."""

import numpy as np

import jaxops
import jaxops.numpy
from jaxops.testing import Case, Derivatives
from tests.arrays import pad_or_truncate, sample_edge_cases, sample_integers, sample_normal
from tests.cost.probes import LARGE_VECTOR, SMALL_VECTOR, Probe, make_shared_operand_probe
from tests.ordering.specs import argsort, sort
from tests.project_spec import ProjectSpec
from tests.ranking import compute_joint_ranks
from tests.sampling import (
    SAMPLED_NUMBERS,
    SAMPLED_REALS,
    sample_sized_vector_case,
)


def searchsorted(a, v, side="left", sorter=None, method="scan"):
    a, v = compute_joint_ranks(a, v) if a.dtype == v.dtype else (a, v)
    return np.searchsorted(a, v, side, sorter).astype(np.int32)


def digitize(x, bins, right=False):
    return np.digitize(*compute_joint_ranks(x, bins), right).astype(np.int32)


def nonzero(a, *, size=None, fill_value=None):
    fill_values = fill_value if isinstance(fill_value, tuple) else [fill_value or 0] * a.ndim
    return tuple(pad_or_truncate(indices, size, fill) for indices, fill in zip(np.nonzero(a != 0), fill_values))


def flatnonzero(a, **padding):
    return nonzero(a.ravel(), **padding)[0]


def argwhere(a, **padding):
    return np.stack(nonzero(np.atleast_1d(a), **padding), 1)[:, : a.ndim]


def extract(condition, arr, **padding):
    return compress(condition.ravel() != 0, arr, **padding)


def compress(condition, a, axis=None, *, size=None, fill_value=0):
    selected = np.moveaxis(np.compress(condition, a, axis), axis or 0, 0)
    return np.moveaxis(pad_or_truncate(selected, size, fill_value), 0, axis or 0)


def sample_table_and_queries(sampler):
    """A sorted vector and queries of the same dtype. One of them has `element_count` elements."""
    lengths = sampler.element_count, sampler.sample_count(sampler.element_count)
    table, queries = np.split(sampler.sample_array(SAMPLED_REALS, sum(lengths)), [sampler.choose(*lengths)])
    return table[np.argsort(table.astype(np.float64))], queries


def sample_nonzero_case(sampler):
    x = sampler.sample_array(("bool", "bool", *SAMPLED_NUMBERS))
    return Case(x, **sampler.sample_size_option(sampler.element_count))


def sample_compress_case(sampler):
    x = sampler.sample_array(SAMPLED_NUMBERS)
    return Case(sampler.sample_values(len(x), "bool"), x, axis=0, **sampler.sample_size_option(len(x)))


def sample_extract_case(sampler):
    x = sampler.sample_array(SAMPLED_NUMBERS)
    return Case(sampler.sample_values(x.shape, "bool"), x, **sampler.sample_size_option(x.size))


TABLE, X = np.sort(sample_normal(9)), sample_normal((2, 5), seed=1)
UNSORTED = sample_edge_cases(30)
MASK = sample_integers((3, 4), 0, 2, "bool")

SPECS = [
    ProjectSpec(
        jaxops.searchsorted,
        searchsorted,
        [Case(TABLE, X).beside(TABLE + 1, -X)],
        [
            Case(TABLE[:0], X),
            Case(TABLE, sample_normal(()), method="compare_all"),
            Case(TABLE, sample_integers(5, -2, 2)),
            Case(np.int32([-5, -1, 0, 7]), np.uint32([0, 2**32 - 1])),
            Case(UNSORTED, sample_edge_cases(20, seed=1), "right", argsort(UNSORTED).astype(np.int32)),
            Case(sort(sample_edge_cases(140_000)), sample_edge_cases(70_000, seed=1)).reaches("cpu:search"),
            Case(sort(sample_edge_cases(3000)), sample_edge_cases(20, seed=1)).avoids("cpu:search"),
            Case(sort(sample_edge_cases(5)), sample_edge_cases(3000, seed=1), "right"),
            *(
                Case(sort(sample_edge_cases(700, dtype)), sample_edge_cases(1500, dtype, 1), side)
                for dtype, side in [("int8", "left"), ("bfloat16", "right"), ("uint64", "right"), ("complex64", "left")]
            ),
        ],
        errors=[Case(TABLE, X, "middle").raises(ValueError, "middle"), Case(X, X).raises(ValueError, "dimension|1-d")],
        sample_case=lambda sampler: Case(*sample_table_and_queries(sampler)),
        cost_probes=[
            make_shared_operand_probe(Case(LARGE_VECTOR, SMALL_VECTOR), mapped_index=1),
            Probe(Case(LARGE_VECTOR, SMALL_VECTOR), ((0,),), 1000),
        ],
    ),
    ProjectSpec(
        jaxops.digitize,
        digitize,
        [Case(X, TABLE)],
        [
            Case(sample_integers(20, 0, 9), np.int32([1, 3, 3, 7]), right=True),
            *(Case(sample_integers(20, 0, 9), np.int32([7, 3, 3, 1]), right=right) for right in (False, True)),
            Case(sample_edge_cases(2000), np.float32([-np.inf, -1, 0, 1e-45, 1])),
            Case(X, TABLE[:0]),
            *(Case(np.float32([-1, 7, 7.5]), np.arange(60, dtype=np.int32)[::step]) for step in (1, -1)),
        ],
        errors=[Case(X, X).raises(ValueError, "bins")],
        sample_case=lambda sampler: Case(*sample_table_and_queries(sampler)[::-1]),
        cost_probes=[make_shared_operand_probe(Case(SMALL_VECTOR, LARGE_VECTOR), mapped_index=0)],
    ),
    ProjectSpec(
        jaxops.nonzero,
        nonzero,
        [Case(MASK, size=10, fill_value=(-1, 9)), Case(MASK).eager_only()],
        [
            *(
                Case(sample_edge_cases((3, 4, 5), dtype)).eager_only()
                for dtype in ["int8", "bfloat16", "float32", "complex64"]
            ),
            Case(sample_normal((2, 0))).eager_only(),
            Case(sample_normal((2, 0)), size=2),
            Case(MASK, size=2),
            Case(sample_edge_cases(30, "complex64"), size=30),
            Case(sample_edge_cases((30, 7, 9)), size=1890),
            Case(sample_integers(140_001, 0, 2, "bool"), size=75_000, fill_value=-1).reaches("cpu:compact"),
            Case(sample_integers(140_001, 0, 2, "bool"), size=2000),
        ],
        errors=[
            Case(sample_normal(()), size=1).raises(ValueError, "0-?d|dimension"),
            Case(MASK, size=-1).raises(ValueError, "size"),
        ],
        sample_case=sample_nonzero_case,
    ),
    ProjectSpec(
        jaxops.flatnonzero,
        flatnonzero,
        [Case(MASK, size=10, fill_value=-1)],
        [Case(sample_edge_cases((5, 6))).eager_only(), Case(sample_normal(())).eager_only()],
        sample_case=sample_sized_vector_case,
    ),
    ProjectSpec(
        jaxops.compress,
        compress,
        [Case(np.array([True, False, True, True, False]), X, 1, size=4, fill_value=9)],
        [
            Case(MASK.ravel()[:10], X).eager_only(),
            Case(np.int32([0, 2]), sample_edge_cases((3, 2), "int8"), axis=0).eager_only(),
            Case(np.array([True, True, False]), X, axis=0).eager_only(),
            Case(sample_integers(3000, 0, 2, "bool"), sample_edge_cases(3000), size=1000),
        ],
        derivatives=Derivatives(wrt=(1,)),
        errors=[
            Case(MASK, X, size=1).raises(ValueError, "condition"),
            Case(np.ones(3, bool), X, axis=0).eager_only().raises(ValueError, "condition"),
        ],
        tolerance=0,
        sample_case=sample_compress_case,
    ),
    ProjectSpec(
        jaxops.argwhere,
        argwhere,
        [Case(MASK, size=10, fill_value=(-1, 9)), Case(MASK).eager_only()],
        [
            Case(sample_edge_cases((3, 4, 5))).eager_only(),
            *(Case(np.float32(scalar)).eager_only() for scalar in (0, 1)),
            Case(sample_normal(()), size=2),
            Case(sample_normal((2, 0))).eager_only(),
            Case(sample_normal((2, 0)), size=2),
            Case(sample_integers((301, 7), 0, 2, "bool"), size=1500, fill_value=-1).reaches("cpu:compact"),
        ],
        errors=[
            Case(MASK, size=-1).raises(ValueError, "argwhere: `size`"),
            Case(MASK, size=1, fill_value=(1, 2, 3)).raises(ValueError, "tuple of 2 scalars"),
        ],
        sample_case=sample_nonzero_case,
    ),
    ProjectSpec(
        jaxops.numpy.where,
        nonzero,
        [Case(MASK, size=10, fill_value=(-1, 9))],
        [
            Case(sample_edge_cases((5, 6))).eager_only(),
            Case(sample_integers(3000, 0, 2, "bool"), size=1000).reaches("cpu:compact"),
        ],
        errors=[
            Case(sample_normal(()), size=1).raises(ValueError, "where: a 0-d"),
            Case(MASK, MASK, MASK, size=1).raises(ValueError, "three-term"),
        ],
        sample_case=sample_nonzero_case,
    ),
    ProjectSpec(
        jaxops.numpy.extract,
        extract,
        [Case(MASK, sample_normal((4, 3)), size=9, fill_value=9)],
        [
            Case(sample_edge_cases((2, 5)), X).eager_only(),
            Case(MASK[0], X).eager_only(),
            Case(sample_normal(()), sample_normal(()), size=1),
            Case(sample_integers((30, 100), 0, 2, "bool"), sample_edge_cases(3000), size=1000).reaches("cpu:compact"),
        ],
        derivatives=Derivatives(wrt=(1,)),
        errors=[Case(np.ones((3, 4), bool), X).eager_only().raises(ValueError, "extract: `condition` has length 12")],
        tolerance=0,
        sample_case=sample_extract_case,
    ),
]
