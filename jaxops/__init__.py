"""The array ops that JAX is slow at, gets wrong or lacks."""

from jaxops import linalg, nn, random
from jaxops._core.dispatch import force_implementation, portable
from jaxops._install.explain import explain
from jaxops._install.installation import (
    install,
    load_ipython_extension,  # noqa: F401
    uninstall,
    unload_ipython_extension,  # noqa: F401
)
from jaxops._ops.ordering.mode import mode
from jaxops._ops.ordering.quantiles import median, nanmedian, nanpercentile, nanquantile, percentile, quantile
from jaxops._ops.ordering.sorting import argpartition, argsort, lexsort, partition, sort, top_k
from jaxops._ops.scans import cumsum
from jaxops._ops.search import argwhere, compress, digitize, flatnonzero, nonzero, searchsorted
from jaxops._ops.segments.counting import bincount
from jaxops._ops.segments.histograms import histogram
from jaxops._ops.segments.reductions import (
    segment_max,
    segment_mean,
    segment_min,
    segment_prod,
    segment_softmax,
    segment_sum,
)
from jaxops._ops.sets.set_operations import intersect1d, isin, setdiff1d, union1d
from jaxops._ops.sets.unique import (
    Unique,
    unique,
    unique_all,
    unique_consecutive,
    unique_consecutive_padded,
    unique_counts,
    unique_inverse,
    unique_padded,
    unique_values,
)
from jaxops._ops.slicing import split, strided_slice
from jaxops.linalg import cholesky
from jaxops.random import randint_like

__all__ = [
    "Unique",
    "argpartition",
    "argsort",
    "argwhere",
    "bincount",
    "cholesky",
    "compress",
    "cumsum",
    "digitize",
    "explain",
    "flatnonzero",
    "force_implementation",
    "histogram",
    "install",
    "intersect1d",
    "isin",
    "lexsort",
    "linalg",
    "median",
    "mode",
    "nanmedian",
    "nanpercentile",
    "nanquantile",
    "nn",
    "nonzero",
    "partition",
    "percentile",
    "portable",
    "quantile",
    "randint_like",
    "random",
    "searchsorted",
    "segment_max",
    "segment_mean",
    "segment_min",
    "segment_prod",
    "segment_softmax",
    "segment_sum",
    "setdiff1d",
    "sort",
    "split",
    "strided_slice",
    "top_k",
    "uninstall",
    "union1d",
    "unique",
    "unique_all",
    "unique_consecutive",
    "unique_consecutive_padded",
    "unique_counts",
    "unique_inverse",
    "unique_padded",
    "unique_values",
]
