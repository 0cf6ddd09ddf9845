"""Specs of the samplers. Most cases have enough elements for a kernel, which compiles faster than XLA's program."""

import jax
import numpy as np
from scipy import stats

from jaxops import random
from jaxops.testing import Case, Derivatives
from tests.project_spec import ProjectSpec
from tests.random import sampler_references as references

KEY = jax.random.key(11)
SHAPES = np.float32(np.resize([0.3, 1, 2.5, 40], 1027))
PROBABILITIES = np.float32(np.resize([0.125, 0.5, 0.875], 1027))
WEIGHTS = np.float32([2, 0.5, 5])


def compute_gamma_cotangent(cotangent, key, a):
    quantiles, step = stats.gamma.cdf(references.gamma(key, a).astype(float), a.astype(float)), 1e-5 * a.astype(float)
    return (cotangent * (stats.gamma.ppf(quantiles, a + step) - stats.gamma.ppf(quantiles, a - step)) / (2 * step),)


def compute_uniform_cotangents(cotangent, key, shape, dtype, *bounds):
    return jax.vjp(lambda *bounds: jax.random.uniform(key, shape, dtype, *bounds), *bounds)[1](cotangent)


def make_case_sampler(*bounds, has_categories=False):
    """A `sample_case` with scalar or per-element parameters, each uniform within its `bounds`."""

    def sample_case(sampler):
        category_counts = (sampler.choose(3, 40),) if has_categories else ()
        shape = (max(sampler.element_count // category_counts[0], 1),) if has_categories else sampler.sample_shape()
        shapes = [sampler.choose((), shape) for _ in bounds]
        if has_categories:
            shapes[-1] += category_counts
        params = (np.asarray(sampler.data_rng.uniform(*x, size), np.float32) for x, size in zip(bounds, shapes))
        return Case(sampler.sample_key(), *params, shape=shape)

    return sample_case


def define_spec(name, params, sample_case, errors, kernel=None, **options):
    case = Case(KEY, *params).reaches(f"cpu:{kernel or name}")
    return ProjectSpec(
        getattr(random, name),
        getattr(references, name, getattr(jax.random, name)),
        # The slow `implementations` check makes the same comparison as `kernels`, which compiles for seconds.
        cases=[case if name in ("gamma", "bernoulli", "uniform", "normal") else case.skipping("kernels")],
        errors=[*errors, Case(0, *params).raises(TypeError, "must be a key")],
        sample_case=sample_case,
        numpy_counterpart=None,
        sampled_probe_slice=slice(1, None, 3) if name == "gamma" else slice(1, 2),  # the long `vmap`, and the gradient
        is_rounding_sensitive=True,
        **options,
    )


def list_shape_errors(name):
    return [Case(KEY, value).raises(ValueError, f"`{name}` must be finite") for value in (-1, [1, np.nan], np.inf)]


sample_shape_case = make_case_sampler((0.1, 20))

SPECS = [
    define_spec(
        "gamma",
        [SHAPES],
        sample_shape_case,
        [
            *list_shape_errors("a"),
            Case(KEY, 1e300).raises(ValueError, "must be finite"),
            Case(KEY, 1j).raises(TypeError, "must be real"),
            Case(KEY, SHAPES, (3,)).raises(ValueError, "does not broadcast"),
            Case(KEY, 1.0, dtype="int32").raises(ValueError, "real floating"),
            Case(KEY, 1.0, method="fast").raises(ValueError, "`method`"),
        ],
        derivatives=Derivatives(wrt=(1,), vjp=compute_gamma_cotangent),
    ),
    define_spec("loggamma", [SHAPES], sample_shape_case, list_shape_errors("a"), kernel="gamma"),
    define_spec("chisquare", [SHAPES], sample_shape_case, list_shape_errors("df"), kernel="gamma"),
    define_spec("t", [SHAPES + 1], sample_shape_case, [Case(KEY, 0).raises(ValueError, "finite and positive")]),
    define_spec(
        "beta",
        [SHAPES, PROBABILITIES * 3],
        make_case_sampler((0.1, 20), (0.1, 20)),
        [
            Case(KEY, 1, -1).raises(ValueError, "`b` must be finite"),
            Case(KEY, [0, 1], [0, 2]).raises(ValueError, "both 0"),
            Case(KEY, SHAPES, WEIGHTS).raises(ValueError, "do not broadcast"),
        ],
    ),
    define_spec(
        "dirichlet",
        [SHAPES.reshape(-1, 13)],
        make_case_sampler((0.1, 20), has_categories=True),
        [
            Case(KEY, [1, -1]).raises(ValueError, "`alpha` must be finite"),
            Case(KEY, [[0, 1], [0, 0]]).raises(ValueError, "row of zeros"),
            Case(KEY, 1.0).raises(ValueError, "axis of categories"),
        ],
        kernel="normalize_gammas",
    ),
    define_spec(
        "poisson",
        [SHAPES * 3],
        make_case_sampler((0, 50)),
        [
            Case(KEY, -1).raises(ValueError, "`lam` must be at least 0"),
            Case(KEY, 3e9).raises(ValueError, "jax_enable_x64"),
            Case(KEY, 1.0, dtype=bool).raises(ValueError, "integer or real floating"),
        ],
        tolerance=0,
    ),
    define_spec(
        "binomial",
        [np.ceil(SHAPES * 20), PROBABILITIES],
        make_case_sampler((0, 100), (0, 1)),
        [
            Case(KEY, -1, 0.5).raises(ValueError, "`n` must be finite"),
            Case(KEY, 3, [0.5, 1.5]).raises(ValueError, "`p` must be in"),
            Case(KEY, 3, 0.5, dtype="int32").raises(ValueError, "real floating"),
        ],
        tolerance=0,
    ),
    define_spec(
        "multinomial",
        [np.ceil(SHAPES * 20), np.tile(WEIGHTS, (len(SHAPES), 1))],
        make_case_sampler((0, 100), (0, 1), has_categories=True),
        [
            Case(KEY, 300, WEIGHTS, dtype="int8").raises(ValueError, "at most 127"),
            Case(KEY, 3, [2, -1]).raises(ValueError, "`p` must be finite"),
            Case(KEY, 3, [0, 0]).raises(ValueError, "row of zeros"),
            Case(KEY, 3, 0.5).raises(ValueError, "axis of categories"),
        ],
        kernel="binomial",
        tolerance=0,
    ),
    define_spec(
        "bernoulli",
        [PROBABILITIES],
        make_case_sampler((0, 1)),
        [
            Case(KEY, 1.5).raises(ValueError, "`p` must be in"),
            Case(KEY, 1).raises(TypeError, "floating dtype"),
            Case(KEY, mode="highest").raises(ValueError, "`mode`"),
        ],
        tolerance=0,
    ),
    define_spec(
        "uniform",
        [(1027,), None, -SHAPES, PROBABILITIES],
        make_case_sampler(),
        [Case(KEY, (3,), None, SHAPES).raises(ValueError, "does not broadcast")],
        derivatives=Derivatives(wrt=(3, 4), vjp=compute_uniform_cotangents),
        tolerance=0,
    ),
    define_spec("normal", [(1027,)], make_case_sampler(), [Case(KEY, mode="fast").raises(ValueError, "`mode`")]),
]
