"""Specs of median, quantile, percentile, their `nan` variants, and mode."""

import functools
import warnings

import jax.numpy as jnp
import jax.scipy.stats
import numpy as np

import jaxops
from jaxops.testing import Case, Derivatives
from tests.arrays import insert_nans, sample_edge_cases, sample_integers, sample_normal
from tests.cost.probes import LARGE_VECTOR, SMALL_VECTOR, make_shared_operand_probe
from tests.project_spec import ProjectSpec
from tests.ranking import compute_ranks
from tests.sampling import (
    SAMPLED_REALS,
    make_axis_sampler,
)


def make_float64_reference(statistic):
    """NumPy's `statistic`, computed in float64 and returned in the dtype that `jax.numpy` gives."""

    @functools.wraps(statistic)
    def compute_reference(a, *q, **options):
        dtype = a.dtype if jnp.issubdtype(a.dtype, jnp.floating) else np.float64 if a.itemsize == 8 else np.float32
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # NumPy warns on an all-NaN row.
            return statistic(a.astype(np.float64), *(np.asarray(x, np.float64) for x in q), **options).astype(dtype)

    return compute_reference


def mode(a, axis=-1, keepdims=False):
    def find_first_mode(row):
        counts = np.bincount(row)
        return np.argmax(row == counts.argmax()), counts.max()

    index, count = np.split(np.apply_along_axis(find_first_mode, axis, compute_ranks(a)), 2, axis)
    results = np.take_along_axis(a, index, axis), count
    return results if keepdims else tuple(x.squeeze(axis) for x in results)


def sample_quantiles(sampler, axis_length):
    return sampler.choose(0.9, np.linspace(0, 1, sampler.sample_count(200), dtype=np.float32))


sample_quantile_case = make_axis_sampler(SAMPLED_REALS, sample_quantiles)

QUANTILE_PROBES = [make_shared_operand_probe(Case(LARGE_VECTOR, SMALL_VECTOR), mapped_index=1)]
X = sample_normal((3, 8))
X_WITH_NANS = insert_nans(sample_normal((4, 9)), 0.3)
X_WITH_NANS[1] = np.nan
Q = np.float32([0.1, 0.55, 0.9])
METHODS = ["lower", "higher", "midpoint", "nearest"]

SPECS = [
    ProjectSpec(
        jaxops.median,
        make_float64_reference(np.median),
        [Case(X, axis=1)],
        [
            Case(sample_normal((3, 4, 5)), axis=(0, 2), keepdims=True),
            Case(np.vstack([X_WITH_NANS, sample_normal((1, 9))]), axis=-1),
            Case(sample_normal(())),
            Case(sample_normal(140_000)).reaches("cpu:select"),
            Case(sample_normal((301, 5)), axis=1),
            Case(sample_integers((3000, 3), -3, 3), axis=0),
        ],
        dtypes=["bool", "uint8", "bfloat16", "float64"],
        derivatives=Derivatives(),
        errors=[
            Case(X, axis=2).raises(ValueError, "axis 2"),
            Case(sample_normal(3, "complex64")).raises(ValueError, "complex"),
        ],
        sample_case=make_axis_sampler(SAMPLED_REALS),
    ),
    ProjectSpec(
        jaxops.quantile,
        make_float64_reference(np.quantile),
        [Case(X, Q, axis=1)],
        [
            *(Case(X, np.float32([0, 0.3, 0.8, 1]), method=method) for method in METHODS),
            Case(X, 0.25, axis=0, keepdims=True),
            Case(sample_normal((2, 5000)), np.linspace(0, 1, 17, dtype=np.float32), axis=1).reaches("cpu:select"),
            Case(X, Q, axis=1, method="inverted_cdf", weights=sample_integers(X.shape, 1, 9, "float32")),
        ],
        derivatives=Derivatives(wrt=(0, 1)),
        errors=[Case(X, 0.5, method="cubic").raises(ValueError, "cubic"), Case(X, Q[None]).raises(ValueError, "q")],
        sample_case=sample_quantile_case,
        cost_probes=QUANTILE_PROBES,
    ),
    ProjectSpec(
        jaxops.percentile,
        make_float64_reference(np.percentile),
        [Case(X, 30)],
        [Case(X, 100 * Q, axis=0)],
        derivatives=Derivatives(),
        sample_case=sample_quantile_case,
        cost_probes=QUANTILE_PROBES,
    ),
    ProjectSpec(
        jaxops.nanmedian,
        make_float64_reference(np.nanmedian),
        [Case(X_WITH_NANS, axis=1)],
        [Case(insert_nans(sample_normal((3, 2000))), axis=1, keepdims=True), Case(sample_integers(6, 0, 9))],
        derivatives=Derivatives(),
        sample_case=make_axis_sampler(SAMPLED_REALS),
    ),
    ProjectSpec(
        jaxops.nanquantile,
        make_float64_reference(np.nanquantile),
        [Case(X_WITH_NANS, Q, axis=1)],
        [Case(insert_nans(sample_normal(3000)), Q, method="higher"), Case(sample_normal((4, 1)), Q, axis=1)],
        derivatives=Derivatives(),
        sample_case=sample_quantile_case,
        cost_probes=QUANTILE_PROBES,
    ),
    ProjectSpec(
        jaxops.nanpercentile,
        make_float64_reference(np.nanpercentile),
        [Case(X_WITH_NANS, 30)],
        derivatives=Derivatives(),
        sample_case=sample_quantile_case,
        cost_probes=QUANTILE_PROBES,
    ),
    ProjectSpec(
        jaxops.mode,
        mode,
        [Case(sample_integers((4, 9), -2, 3, "float32"))],
        [
            Case(sample_edge_cases((40, 3), "int8"), axis=0, keepdims=True),
            Case(np.float32([[np.nan, 1, -np.nan, 2], [3, 2, 1, 4]])),
            Case(sample_integers((5, 400), 0, 50)).reaches("cpu:sort"),
        ],
        dtypes=["bool", "float64"],
        errors=[Case(sample_normal((2, 0))).raises(ValueError, "no values")],
        tolerance=0,
        sample_case=make_axis_sampler(SAMPLED_REALS),
        jax_counterpart=jax.scipy.stats.mode,
    ),
]
