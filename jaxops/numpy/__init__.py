"""All of `jax.numpy`, with jaxops' ops replacing their JAX counterparts: `import jaxops.numpy as jnp`."""

# ruff: noqa: F401, F403
# mypy: disable-error-code="assignment, no-redef"

import importlib as _importlib

import jax.numpy as _jax_numpy
from jax.numpy import *

from jaxops._ops.numpy_conventions import bincount, histogram, nanpercentile, nanquantile, sort
from jaxops._ops.ordering.quantiles import median, nanmedian, percentile, quantile
from jaxops._ops.ordering.sorting import argpartition, argsort, lexsort, partition, sort_complex, top_k
from jaxops._ops.scans import cumsum, cumulative_sum, nancumsum, place
from jaxops._ops.search import argwhere, compress, digitize, extract, flatnonzero, nonzero, searchsorted, where
from jaxops._ops.segments.histograms import histogram2d, histogramdd
from jaxops._ops.sets.set_operations import intersect1d, isin, setdiff1d, setxor1d, union1d
from jaxops._ops.sets.unique import unique, unique_all, unique_counts, unique_inverse, unique_values

# The star import binds JAX's submodules, which `from jaxops.numpy import fft, linalg` would not replace.
fft = _importlib.import_module("jaxops.numpy.fft")
linalg = _importlib.import_module("jaxops.numpy.linalg")


def __getattr__(name: str) -> object:
    """Names that the star import omits: private ones, and those that JAX has deprecated."""
    return getattr(_jax_numpy, name)
