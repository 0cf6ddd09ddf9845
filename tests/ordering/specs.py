"""Specs of sort, argsort, lexsort, partition, argpartition and top_k."""

import functools

import jax
import numpy as np

import jaxops
import jaxops.numpy
from jaxops.paddle import run_op
from jaxops.testing import Case, Derivatives, Satisfies
from tests.arrays import ALL_DTYPES, sample_edge_cases, sample_equidistant, sample_integers, sample_normal
from tests.project_spec import ProjectSpec
from tests.ranking import compute_ranks
from tests.sampling import (
    SAMPLED_DTYPES,
    SAMPLED_REALS,
    make_axis_sampler,
)


def argsort(a, axis=-1, *, stable=True, descending=False, dtype=None):
    ranks = compute_ranks(a)
    return np.argsort(-ranks if descending else ranks, axis, stable=True).astype(dtype or np.int64)


def sort(a, axis=-1, **options):
    return np.take_along_axis(a.ravel() if axis is None else a, argsort(a, axis, **options), axis or 0)


def lexsort(keys, axis=-1):
    return np.lexsort([compute_ranks(key) for key in keys], axis)


def top_k(a, k, /, *, axis=-1, mode="largest"):
    indices = np.take(argsort(a, axis, descending=mode == "largest"), np.arange(k), axis)
    return np.take_along_axis(a, indices, axis), indices.astype(np.int32)


def assert_partitioned(result, a, kth, axis=-1):
    assert (result.dtype, result.shape) == (a.dtype, a.shape)
    raw_dtype = f"V{a.dtype.itemsize}"
    np.testing.assert_array_equal(np.sort(result.copy().view(raw_dtype), axis), np.sort(a.copy().view(raw_dtype), axis))
    ranks = np.moveaxis(compute_ranks(result), axis, -1)
    pivot = ranks[..., [kth]]
    assert (ranks[..., :kth] <= pivot).all()
    assert (ranks[..., kth:] >= pivot).all()


def assert_partition_indices(result, a, kth, axis=-1):
    assert result.dtype == np.int32
    assert (np.sort(np.moveaxis(result, axis, -1)) == np.arange(a.shape[axis])).all()
    assert_partitioned(np.take_along_axis(a, result, axis), a, kth, axis)


def sample_lexsort_case(sampler):
    key_count = sampler.sample_count(6)
    return Case([sampler.sample_array(SAMPLED_REALS, sampler.element_count // key_count) for _ in range(key_count)])


sample_partition_case = make_axis_sampler(SAMPLED_REALS, lambda sampler, length: sampler.sample_count(length) - 1)

X = sample_normal((3, 7))
AXIS_ERROR = "axis 2 is out of bounds"
SORT_SIZE_CASES = [
    Case(sample_edge_cases(1023)).avoids("cpu:sort"),
    Case(sample_edge_cases(1024)).reaches("cpu:sort"),
    Case(sample_edge_cases((301, 5))).reaches("cpu:sort"),
    Case(sample_edge_cases((37, 300)), descending=True).reaches("cpu:sort"),
    Case(sample_edge_cases((3001, 3)), axis=0).reaches("cpu:sort"),
    Case(sample_edge_cases(140_001)).reaches("cpu:sort"),
]
EDGE_SHAPE_CASES = [
    Case(sample_normal((2, 0))),
    Case(sample_normal((0, 3))),
    Case(sample_normal((4, 1))),
    Case(sample_edge_cases((4, 5)), axis=None),
]

SPECS = [
    ProjectSpec(
        jaxops.sort,
        sort,
        [Case(X, axis=0, descending=True), Case(sample_equidistant((9, 120))).reaches("cpu:sort")],
        [
            *SORT_SIZE_CASES,
            *EDGE_SHAPE_CASES,
            *(Case(sample_edge_cases((3, 400), dtype), descending=i % 2 == 1) for i, dtype in enumerate(ALL_DTYPES)),
        ],
        derivatives=Derivatives(),
        errors=[Case(X, axis=2).raises(ValueError, AXIS_ERROR), Case(X, axis=0.5).raises(TypeError, "axis")],
        tolerance=0,
        sample_case=make_axis_sampler(SAMPLED_DTYPES),
    ),
    ProjectSpec(
        jaxops.argsort,
        argsort,
        [Case(sample_edge_cases((3, 7)), axis=0)],
        [
            *SORT_SIZE_CASES,
            *EDGE_SHAPE_CASES,
            Case(X, dtype="int16"),
            *(
                Case(sample_edge_cases((3, 400), dtype), descending=i % 2 == 0)
                for i, dtype in enumerate(["bool", "int8", "bfloat16", "int32", "uint64", "float64", "complex64"])
            ),
        ],
        errors=[Case(X, axis=2).raises(ValueError, AXIS_ERROR)],
        sample_case=make_axis_sampler(SAMPLED_DTYPES),
        numpy_counterpart=functools.partial(np.argsort, kind="stable"),
        paddle_fn=lambda x, axis: run_op("argsort", {"X": x}, {"axis": axis})["Indices"],
    ),
    ProjectSpec(
        jaxops.lexsort,
        lexsort,
        [Case([sample_edge_cases((2, 9)), sample_integers((2, 9), -1, 2, "int8")])],
        [
            Case(sample_integers((3, 6, 2), 0, 2), axis=0),
            Case(
                [sample_edge_cases(1500), sample_edge_cases(1500, "int32", 1), sample_edge_cases(1500, "bool", 2)]
            ).reaches("cpu:sort"),
            Case([sample_edge_cases(20, "complex64"), sample_integers(20, 0, 2, "int64")]),
            Case([sample_normal(0), sample_normal(0)]),
        ],
        errors=[Case([X, X[0]]).raises(ValueError, "shape"), Case([]).raises(TypeError, "key")],
        sample_case=sample_lexsort_case,
    ),
    ProjectSpec(
        jaxops.partition,
        Satisfies(assert_partitioned),
        [Case(X, 2)],
        [
            Case(sample_edge_cases((9, 2), "int32"), -2, axis=0),
            Case(sample_edge_cases((2, 2000)), 700),
            Case(sample_edge_cases(1500, "uint8"), 0),
            Case(sample_edge_cases(30, "float16"), 29),
        ],
        derivatives=Derivatives(),
        errors=[Case(X, 7).raises(ValueError, "7"), Case(X, 1, axis=2).raises(ValueError, AXIS_ERROR)],
        tolerance=0,
        sample_case=sample_partition_case,
    ),
    ProjectSpec(
        jaxops.argpartition,
        Satisfies(assert_partition_indices),
        [Case(sample_edge_cases((3, 7)), 2)],
        [Case(sample_edge_cases((9, 2), "int32"), -2, axis=0), Case(sample_edge_cases((2, 2000)), 700)],
        errors=[Case(X, -8).raises(ValueError, "-8")],
        sample_case=sample_partition_case,
    ),
    ProjectSpec(
        jaxops.top_k,
        top_k,
        [Case(X, 3), Case(sample_equidistant((2000, 2)), 5, axis=0, mode="smallest")],
        [
            Case(X, 0),
            Case(sample_edge_cases((3, 7)), 7),
            Case(sample_normal((0, 5)), 2),
            Case(sample_edge_cases(1023), 4).avoids("cpu:top_k"),
            Case(sample_edge_cases((3, 30_000)), 1).reaches("cpu:top_k"),
            Case(sample_edge_cases((3, 30_000)), 50, mode="smallest").reaches("cpu:top_k"),
            Case(np.arange(140_000, dtype=np.float32), 1000),
            Case(sample_edge_cases((200, 10)), 2),
            *(
                Case(sample_edge_cases((2, 3000), dtype), 9)
                for dtype in ["bool", "int8", "bfloat16", "uint32", "int64", "float64"]
            ),
        ],
        derivatives=Derivatives(),
        errors=[
            Case(X, 8).raises(ValueError, "8"),
            Case(X, -1).raises(ValueError, "-1"),
            Case(X, 1, mode="biggest").raises(ValueError, "biggest"),
        ],
        tolerance=0,
        sample_case=make_axis_sampler(SAMPLED_REALS, lambda sampler, length: sampler.sample_count(length)),
        jax_counterpart=jax.lax.top_k,
        paddle_fn=lambda x, k, axis: run_op("top_k_v2", {"X": x}, {"k": k, "axis": axis}),
    ),
    ProjectSpec(
        jaxops.numpy.sort_complex,
        lambda a: sort(a).astype(np.complex128 if a.dtype in (np.float64, np.int64) else np.complex64),
        [Case(sample_normal((3, 5)))],
        [Case(sample_normal(3000)).reaches("cpu:sort"), Case(sample_edge_cases(40, "complex64"))],
        dtypes=["int8", "bfloat16", "float64"],
        derivatives=Derivatives(),
        errors=[Case(sample_normal(())).raises(ValueError, "sort_complex: axis -1")],
        tolerance=0,
        sample_case=lambda sampler: Case(sampler.sample_array(("float32", "float64", "int32", "complex64"))),
    ),
]
