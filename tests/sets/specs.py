"""Specs of isin, union1d, intersect1d, setdiff1d and setxor1d. As in NumPy, a NaN is a member of no set."""

import numpy as np

import jaxops
import jaxops.numpy
from jaxops.testing import Case, Derivatives
from tests.arrays import pad_or_truncate, sample_edge_cases, sample_integers, sample_normal
from tests.cost.probes import LARGE_VECTOR, SMALL_VECTOR, Probe, make_shared_operand_probe
from tests.ordering.specs import sort
from tests.project_spec import ProjectSpec
from tests.ranking import compute_joint_ranks, is_nan
from tests.sampling import (
    SAMPLED_NUMBERS,
)
from tests.sets.unique_specs import unique

# Stock JAX compares every pair of elements, which limits the size of the second sampled set.
MAX_PAIR_COUNT = 1e8


def isin(element, test_elements, assume_unique=False, invert=False, method="auto"):
    if element.dtype != test_elements.dtype:
        return np.isin(element, test_elements, invert=invert)
    return (np.isin(*compute_joint_ranks(element, test_elements)) & ~is_nan(element)) != invert


def union1d(ar1, ar2, **padding):
    return unique(np.concatenate([ar1.ravel(), ar2.ravel()]), **padding)


def intersect1d(ar1, ar2, assume_unique=False, return_indices=False, *, size=None, fill_value=None):
    _, indices1, indices2 = np.intersect1d(*compute_joint_ranks(ar1, ar2), return_indices=True)
    is_number = ~is_nan(ar1.ravel()[indices1])
    indices1, indices2 = indices1[is_number], indices2[is_number]
    values = ar1.ravel()[indices1]
    values = pad_or_truncate(values, size, next(iter(values), 0) if fill_value is None else fill_value)
    if not return_indices:
        return values
    return values, pad_or_truncate(indices1, size, ar1.size), pad_or_truncate(indices2, size, ar2.size)


def setdiff1d(ar1, ar2, assume_unique=False, *, size=None, fill_value=None):
    values = ar1.ravel() if assume_unique else unique(ar1)
    return pad_or_truncate(values[isin(values, ar2, invert=True)], size, fill_value or 0)


def setxor1d(ar1, ar2, assume_unique=False, *, size=None, fill_value=None):
    values = sort(np.concatenate([setdiff1d(ar1, ar2), setdiff1d(ar2, ar1)]))
    return pad_or_truncate(values, size, next(iter(values), 0) if fill_value is None else fill_value)


def sample_two_sets(sampler):
    first_length = sampler.element_count
    second_length = sampler.sample_count(min(first_length, MAX_PAIR_COUNT / first_length))
    return np.split(sampler.sample_array(SAMPLED_NUMBERS, first_length + second_length), [first_length])


def sample_set_operation_case(sampler):
    return Case(*sample_two_sets(sampler), **sampler.sample_size_option(sampler.element_count))


A, B = sample_integers((2, 6), 0, 12), sample_integers(7, 3, 15, seed=1)
DISTINCT = np.int32([7, 2, 9, 4]), np.int32([4, 8, 7])
EAGER_CASES = [
    Case(*pair).eager_only()
    for pair in [
        (A, B),
        (A[:0], B),
        (A, B[:0]),
        *(
            (sample_edge_cases(40, dtype), sample_edge_cases(9, dtype, 1))
            for dtype in ["bool", "int8", "uint64", "bfloat16", "float32"]
        ),
    ]
]

SPECS = [
    ProjectSpec(
        jaxops.isin,
        isin,
        [Case(A, B)],
        [
            Case(A, B[:0]),
            Case(sample_normal(()), sample_normal(3), invert=True),
            Case(sample_edge_cases(40, "uint8"), sample_edge_cases(40, "int8"), method="sort"),
            Case(A.astype(np.float32) / 2, B),
            Case(sample_edge_cases(3000), sample_edge_cases(2, seed=1)).avoids("cpu:member"),
            Case(sample_edge_cases(40_001), sample_edge_cases(40_001)[-5:]).avoids("cpu:member"),
            Case(np.float32([0.0, -0.0, np.nan, 1]), np.float32([np.nan, 1])),
            Case(sample_edge_cases(3000), sample_edge_cases(200, seed=1)).reaches("cpu:member"),
            Case(sample_edge_cases(140_001, "int64"), sample_edge_cases(16_000, "int64")).reaches("cpu:member"),
            *(
                Case(np.float32([0.0, -0.0, np.nan, 1]), np.float32(members))
                for members in ([0.0], [-0.0], [np.nan], [])
            ),
            Case(sample_edge_cases(3000), sample_edge_cases(2000, seed=1), invert=True).reaches("cpu:member"),
            Case(sample_integers(3000, -50, 900), sample_integers(500, 0, 800, seed=1)).reaches("cpu:member"),
            Case(sample_edge_cases(3000, "int64"), sample_edge_cases(200, "int64", 1)),
            Case(sample_edge_cases(40, "complex64"), sample_edge_cases(9, "complex64", 1)),
        ],
        sample_case=lambda sampler: Case(*sample_two_sets(sampler)),
        cost_probes=[
            make_shared_operand_probe(Case(SMALL_VECTOR, LARGE_VECTOR), mapped_index=0),
            Probe(Case(LARGE_VECTOR, SMALL_VECTOR), ((1,),), 1000),
        ],
    ),
    ProjectSpec(
        jaxops.union1d,
        union1d,
        [Case(sample_normal(4), sample_normal(3, seed=1), size=9, fill_value=0)],
        [*EAGER_CASES, Case(A, B, size=19), Case(A, B, size=3)],
        derivatives=Derivatives(wrt=(0, 1)),
        tolerance=0,
        sample_case=sample_set_operation_case,
    ),
    ProjectSpec(
        jaxops.intersect1d,
        intersect1d,
        [Case(A, B, return_indices=True, size=7, fill_value=-1)],
        [
            *EAGER_CASES,
            Case(A, B, return_indices=True).eager_only(),
            Case(*DISTINCT, True, True).eager_only(),
            Case(A, B, size=7),
            Case(sample_edge_cases(1500), sample_edge_cases(1200, seed=1), size=20, fill_value=5),
        ],
        tolerance=0,
        sample_case=sample_set_operation_case,
    ),
    ProjectSpec(
        jaxops.setdiff1d,
        setdiff1d,
        [Case(A, B, size=12, fill_value=-1)],
        [
            *EAGER_CASES,
            Case(*DISTINCT, True).eager_only(),
            Case(*DISTINCT, True, size=3),
            Case(sample_edge_cases(40), sample_edge_cases(9), size=40),
        ],
        tolerance=0,
        sample_case=sample_set_operation_case,
        cost_probes=[make_shared_operand_probe(Case(SMALL_VECTOR, LARGE_VECTOR, size=2), mapped_index=0)],
    ),
    ProjectSpec(
        jaxops.numpy.setxor1d,
        setxor1d,
        [Case(sample_normal(4), sample_normal(3, seed=1), size=9, fill_value=0)],
        [
            *EAGER_CASES,
            Case(*DISTINCT, True).eager_only(),
            # setxor1d uses four primitives, so forcing each of their implementations on every case takes minutes.
            *(
                case.skipping("implementations")
                for case in [
                    Case(*DISTINCT, True, size=3),
                    Case(A, B, size=0),
                    Case(A, B, size=30),
                    Case(A, A, size=2),
                    Case(A[:0], B[:0], size=2),
                    Case(sample_edge_cases(40, "complex64"), sample_edge_cases(9, "complex64", 1), size=49),
                ]
            ),
            Case(sample_edge_cases(1500), sample_edge_cases(1200, seed=1), size=2000, fill_value=5),
        ],
        derivatives=Derivatives(wrt=(0, 1)),
        errors=[Case(A, B, size=-1).raises(ValueError, "setxor1d: `size`")],
        tolerance=0,
        sample_case=sample_set_operation_case,
    ),
]
