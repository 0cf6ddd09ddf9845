"""A chi-square test of samples against a SciPy distribution, with narrow bins in both tails."""

import numpy as np
import scipy.stats

# Several hundred seeded tests use this level, so that a correct change of stream is unlikely to fail any.
SIGNIFICANCE = 1e-5
_MIN_EXPECTED_COUNT = 10
_TAIL_PROBABILITIES = np.geomspace(1e-7, 1e-2, 11)
_PROBABILITIES = np.concatenate([_TAIL_PROBABILITIES, np.linspace(0.02, 0.98, 49), 1 - _TAIL_PROBABILITIES[::-1]])


def _list_edges(distribution, dtype):
    """Values of `dtype` near the quantiles, and for each the largest real number that is rounded to it."""
    is_discrete = hasattr(distribution, "pmf")
    with np.errstate(all="ignore"):
        if is_discrete and distribution.var() > 1e4:  # SciPy's own quantiles are slow or fail here
            quantiles = np.round(distribution.mean() + distribution.std() * scipy.stats.norm.ppf(_PROBABILITIES))
        else:
            quantiles = distribution.ppf(_PROBABILITIES)
        if dtype.kind != "f":
            edges = np.unique(np.minimum(quantiles, np.iinfo(dtype).max - 3).astype(dtype))
            return edges, edges
        edges = np.unique(quantiles.astype(dtype))
        # Denormals are flushed, and float64 cannot represent the midpoints between its own values.
        is_usable = np.isfinite(edges) & (is_discrete | (np.abs(edges) > 100 * np.finfo(dtype).tiny))
        if distribution.support()[1] == 1 and not is_discrete:
            is_usable &= edges < 1 - 1e-12
        edges = edges[is_usable]
        return edges, edges + (np.nextafter(edges, np.inf) - edges.astype(float)) / 2


def compute_p_value(samples, distribution):
    """The p-value of the hypothesis that `samples` are variates of `distribution`, rounded to their dtype."""
    samples = np.sort(np.asarray(samples), axis=None)
    assert not np.isnan(samples[-1])
    edges, real_edges = _list_edges(distribution, samples.dtype)
    actual, expected = [0], [0.0]
    for edge, count in zip(edges, distribution.cdf(real_edges) * samples.size):
        if min(count - expected[-1], samples.size - count) >= _MIN_EXPECTED_COUNT:
            actual.append(np.searchsorted(samples, edge, "right"))
            expected.append(count)
    assert len(actual) > 1, "the distribution has one bin"
    return scipy.stats.chisquare(np.diff([*actual, samples.size]), np.diff([*expected, samples.size])).pvalue


def compute_independence_p_value(x, y):
    """The p-value of the hypothesis that the octiles of `x` and `y` are independent."""
    octiles = (np.searchsorted(np.quantile(z, np.arange(1, 8) / 8), z) for z in map(np.ravel, (x, y)))
    return scipy.stats.chi2_contingency(scipy.stats.contingency.crosstab(*octiles).count).pvalue
