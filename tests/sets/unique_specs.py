"""Specs of unique and its variants."""

import itertools

import jax.numpy as jnp
import numpy as np

import jaxops
from jaxops.testing import Case, Derivatives
from tests.arrays import ALL_DTYPES, pad_or_truncate, sample_edge_cases, sample_integers, sample_normal
from tests.project_spec import ProjectSpec
from tests.ranking import compute_ranks, is_nan
from tests.sampling import (
    SAMPLED_DTYPES,
    SAMPLED_REALS,
    sample_sized_vector_case,
)


def _rank_items(x, axis):
    """The items to compare, stacked along axis 0; a row of ranks for each; and whether each contains a NaN."""
    items = x.ravel() if axis is None else np.moveaxis(x, axis, 0)
    rows = items.reshape(len(items), int(np.prod(items.shape[1:])))
    return items, compute_ranks(rows), is_nan(rows).any(axis=1)


def _group_equal_items(x, axis, equal_nan, order="sorted"):
    """The items, and the first indices, inverse and counts of the distinct ones."""
    items, ranks, has_nan = _rank_items(x, axis)
    nan_ids = np.where(has_nan & (not equal_nan), np.arange(len(items)), 0)
    # `np.unique` is much faster on a vector than on rows.
    is_vector = ranks.shape[1] == 1
    keys = ranks[:, 0] * len(items) + nan_ids if is_vector else np.column_stack([ranks, nan_ids])
    _, first_indices, inverse, counts = np.unique(keys, True, True, True, axis=None if is_vector else 0)
    if order == "first":
        permutation = np.argsort(first_indices)
        first_indices, counts = first_indices[permutation], counts[permutation]
        inverse = np.argsort(permutation)[inverse]
    return items, first_indices, inverse.reshape(x.shape if axis is None else -1), counts


def _group_runs(x, axis):
    """As `_group_equal_items`, for runs of equal consecutive items."""
    items, ranks, has_nan = _rank_items(x, axis)
    is_run_start = np.ones(len(items), bool)
    is_run_start[1:] = (ranks[1:] != ranks[:-1]).any(axis=1) | has_nan[1:]
    first_indices, inverse = np.flatnonzero(is_run_start), np.cumsum(is_run_start) - 1
    counts = np.diff(first_indices, append=len(items))
    return items, first_indices, inverse.reshape(x.shape if axis is None else -1), counts


def _as_jax_numpy(groups, return_flags, axis, size, fill_value):
    items, first_indices, inverse, counts = groups
    fill_value = items[first_indices[:1]] if fill_value is None else fill_value
    values = np.moveaxis(pad_or_truncate(items[first_indices], size, fill_value), 0, axis or 0)
    indices = pad_or_truncate(first_indices, size, first_indices[0] if len(first_indices) else 0)
    optional_outputs = list(itertools.compress((indices, inverse, pad_or_truncate(counts, size, 0)), return_flags))
    return (values, *optional_outputs) if optional_outputs else values


def _as_padded(groups, axis, size, fill_value):
    items, first_indices, inverse, counts = groups
    size = len(items) if size is None else size
    if fill_value is None:
        is_inexact = jnp.issubdtype(items.dtype, jnp.inexact)
        fill_value = np.nan if is_inexact else True if items.dtype == np.bool_ else np.iinfo(items.dtype).max
    values = np.moveaxis(pad_or_truncate(items[first_indices], size, fill_value), 0, axis or 0)
    indices = pad_or_truncate(first_indices, size, len(items))
    return values, indices, inverse, pad_or_truncate(counts, size, 0), np.int64(len(first_indices))


def unique(
    ar,
    return_index=False,
    return_inverse=False,
    return_counts=False,
    axis=None,
    *,
    equal_nan=True,
    size=None,
    fill_value=None,
    sorted=True,
):
    return_flags = (return_index, return_inverse, return_counts)
    return _as_jax_numpy(_group_equal_items(ar, axis, equal_nan), return_flags, axis, size, fill_value)


def unique_padded(x, size=None, *, axis=None, equal_nan=True, fill_value=None, order="sorted"):
    if size is None and axis is None and not jnp.issubdtype(x.dtype, jnp.inexact):
        size = min(x.size, 2 if x.dtype == np.bool_ else 256**x.itemsize)
    return _as_padded(_group_equal_items(x, axis, equal_nan, order), axis, size, fill_value)


def unique_consecutive(x, return_inverse=False, return_counts=False, axis=None, *, size=None, fill_value=None):
    return _as_jax_numpy(_group_runs(x, axis), (False, return_inverse, return_counts), axis, size, fill_value)


def unique_consecutive_padded(x, size=None, *, axis=None, fill_value=None):
    return _as_padded(_group_runs(x, axis), axis, size, fill_value)


def make_array_api_reference(**return_flags):
    """The array API's variants treat NaNs as distinct."""
    return lambda x, **options: unique(x, equal_nan=False, **return_flags, **options)


def sample_unique_case(sampler):
    length = sampler.element_count
    width = sampler.choose(0, 0, 0, sampler.sample_count(4, 2))
    if width:
        x, axis = sampler.sample_array(SAMPLED_REALS, (length // width, width)), 0
    else:
        x, axis = sampler.sample_array(SAMPLED_DTYPES, length), None
    return_flags = [sampler.choose(True, False) for _ in range(3)]
    return Case(x, *return_flags, axis=axis, **sampler.sample_size_option(len(x)))


def sample_padded_case(sampler):
    length = sampler.element_count
    return Case(sampler.sample_array(SAMPLED_DTYPES, length), size=sampler.sample_count(length))


def _mark_run_starts(x):
    return jnp.concatenate([jnp.ones(1, bool), x[1:] != x[:-1]])


def run_stock_consecutive(x, size=None):
    return jnp.compress(_mark_run_starts(x), x, size=size)


def run_stock_consecutive_padded(x, size):
    is_run_start = _mark_run_starts(x)
    offsets = jnp.flatnonzero(is_run_start, size=size + 1, fill_value=len(x))
    return jnp.take(x, offsets[:-1]), offsets[:-1], jnp.cumsum(is_run_start) - 1, jnp.diff(offsets), is_run_start.sum()


ALL_OUTPUTS = dict(return_index=True, return_inverse=True, return_counts=True)
X = sample_normal((2, 5))
IDS = sample_integers((3, 4), -2, 4)
ROWS = sample_edge_cases((4, 2, 2))[sample_integers(12, 0, 4)]
RUNS = np.repeat(sample_edge_cases(12), sample_integers(12, 1, 4))
SPARSE_IDS = sample_edge_cases(300, "int32")[sample_integers(140_000, 0, 300)]
DISTRIBUTIONS = {
    "narrow dtype": sample_edge_cases(70_000, "float16"),
    "dense range": sample_integers(140_000, -500, 4000),
    "few sparse ids": SPARSE_IDS,
    "all distinct": np.random.default_rng(0).permutation(140_000).astype(np.float32),
}

SPECS = [
    ProjectSpec(
        jaxops.unique,
        unique,
        [Case(X, size=12, fill_value=-7, **ALL_OUTPUTS), Case(X, **ALL_OUTPUTS).eager_only()],
        [
            *(
                Case(sample_edge_cases(shape, dtype), return_inverse=inverse).eager_only()
                for shape in [(2, 3), (5, 3), (3, 3), (2, 3, 4)]
                for dtype in ALL_DTYPES
                for inverse in (False, True)
            ),
            *(
                Case(x, **ALL_OUTPUTS).eager_only()
                for x in (*DISTRIBUTIONS.values(), sample_normal(()), sample_normal(0), sample_normal((2, 0)))
            ),
            *(Case(x).eager_only() for x in DISTRIBUTIONS.values()),
            Case(sample_edge_cases(50), equal_nan=False, **ALL_OUTPUTS).eager_only(),
            Case(ROWS, axis=0, **ALL_OUTPUTS).eager_only(),
            Case(ROWS, axis=-2, equal_nan=False, **ALL_OUTPUTS).eager_only(),
            Case(IDS, sorted=False).eager_only(),
            Case(IDS, size=9, **ALL_OUTPUTS),
            Case(IDS, size=2, **ALL_OUTPUTS),
            Case(ROWS, axis=0, size=6, **ALL_OUTPUTS),
            Case(sample_normal(0), size=2, fill_value=1),
            Case(sample_normal(()), size=2, **ALL_OUTPUTS),
            Case(DISTRIBUTIONS["narrow dtype"], size=9000, fill_value=0),
        ],
        derivatives=Derivatives(),
        errors=[
            Case(X, axis=2, size=2).raises(ValueError, "axis 2"),
            Case(X, size=-1).raises(ValueError, "size"),
            Case(X, size=2.5).raises(TypeError, "size"),
            Case(sample_normal(0), size=2).raises(ValueError, "fill_value"),
        ],
        tolerance=0,
        sample_case=sample_unique_case,
    ),
    ProjectSpec(
        jaxops.unique_padded,
        unique_padded,
        [Case(X, 12), Case(sample_integers(2000, 0, 90), 100, order="first")],
        [
            *(Case(x, x.size).reaches("cpu:distinct") for x in DISTRIBUTIONS.values()),
            *(
                Case(sample_edge_cases(1100, dtype))
                for dtype in ["bool", "int8", "uint16", "bfloat16", "int64", "complex64"]
            ),
            Case(sample_edge_cases(1023, "uint32")).avoids("cpu:distinct"),
            Case(sample_edge_cases(1100), equal_nan=False),
            Case(sample_edge_cases(40, "float64"), equal_nan=False, order="first"),
            Case(SPARSE_IDS[:5000], 20),
            Case(ROWS, axis=0, order="first", fill_value=0),
            Case(sample_integers((3, 30), 0, 2), axis=1),
            Case(sample_normal(0)),
            Case(sample_normal(0), 2),
            Case(sample_normal(())),
        ],
        derivatives=Derivatives(),
        errors=[Case(X, order="last").raises(ValueError, "last"), Case(X, -1).raises(ValueError, "size")],
        tolerance=0,
        sample_case=sample_padded_case,
        jax_counterpart=lambda x, size: jnp.unique(x, True, True, True, size=size),
    ),
    *(
        ProjectSpec(
            fn,
            make_array_api_reference(**return_flags),
            [Case(IDS, size=9, fill_value=-9)],
            [Case(sample_edge_cases((5, 6))).eager_only()],
            tolerance=0,
            sample_case=sample_sized_vector_case,
        )
        for fn, return_flags in [
            (jaxops.unique_values, {}),
            (jaxops.unique_counts, dict(return_counts=True)),
            (jaxops.unique_inverse, dict(return_inverse=True)),
            (jaxops.unique_all, ALL_OUTPUTS),
        ]
    ),
    ProjectSpec(
        jaxops.unique_consecutive,
        unique_consecutive,
        [Case(X, True, True, size=12, fill_value=0)],
        [
            *(
                Case(x, True, True).eager_only()
                for x in (RUNS, sample_integers((4, 5), 0, 2), sample_normal(0), sample_normal(()))
            ),
            Case(sample_integers((2, 30), 0, 2), True, True, axis=1).eager_only(),
            Case(RUNS, return_counts=True, size=4),
        ],
        derivatives=Derivatives(),
        errors=[Case(X, axis=2, size=2).raises(ValueError, "axis 2")],
        tolerance=0,
        sample_case=sample_sized_vector_case,
        jax_counterpart=run_stock_consecutive,
    ),
    ProjectSpec(
        jaxops.unique_consecutive_padded,
        unique_consecutive_padded,
        [Case(RUNS)],
        [Case(sample_integers(5000, 0, 2, "int8")), Case(ROWS, 5, axis=0, fill_value=3), Case(sample_normal(0), 2)],
        tolerance=0,
        sample_case=sample_padded_case,
        jax_counterpart=run_stock_consecutive_padded,
    ),
]
