"""Every function of `jaxops.random` accepts every key that `jaxops.random.key` returns."""

import inspect

import jax
import jax.extend.core
import numpy as np
import pytest

import jaxops
from jaxops.testing import Case, assert_same

SHAPE, PROBABILITIES = (5,), np.float32([0.25, 0.25, 0.5])
# The arguments after the key. There is one case for each method that generates bits differently.
CASES = {
    "ball": [Case(3)],
    "bernoulli": [Case(0.5, SHAPE, mode=mode) for mode in ("low", "high")],
    "beta": [Case(2.0, 3.0, SHAPE, method=method) for method in ("exact", "approximate")],
    "binomial": [Case(50.0, PROBABILITIES)],
    "bits": [Case(SHAPE, num_streams=count) for count in (None, 2, 4)],
    "categorical": [Case(PROBABILITIES)],
    "chisquare": [Case(3.0, SHAPE)],
    "choice": [Case(3, SHAPE, p=PROBABILITIES)],
    "clone": [Case()],
    "dirichlet": [Case(PROBABILITIES)],
    "double_sided_maxwell": [Case(0.0, 1.0, SHAPE)],
    "f": [Case(3.0, 4.0, SHAPE)],
    "fold_in": [Case(3)],
    "generalized_normal": [Case(1.5, SHAPE)],
    "geometric": [Case(PROBABILITIES)],
    "gumbel": [Case(SHAPE, mode=mode) for mode in ("low", "high", "highest")],
    "lognormal": [Case(1.0, SHAPE)],
    "multinomial": [Case(9.0, PROBABILITIES)],
    "multivariate_normal": [Case(PROBABILITIES, np.diag(PROBABILITIES))],
    "normal": [Case(SHAPE, mode=mode) for mode in ("low", "high")],
    "orthogonal": [Case(3)],
    "permutation": [Case(9)],
    "poisson": [Case(np.float32([3, 300]), method=method) for method in ("exact", "approximate")],
    "randint": [Case(SHAPE, 0, 9)],
    "randint_like": [Case(PROBABILITIES, 9)],
    "split": [Case(3)],
    "triangular": [Case(0.0, 1.0, 3.0, SHAPE)],
    "truncated_normal": [Case(-1.0, 2.0, SHAPE, mode=mode) for mode in ("low", "high")],
    "weibull_min": [Case(1.0, 2.0, SHAPE)],
    **{name: [Case(2.0, SHAPE, method=m) for m in ("exact", "approximate")] for name in ("gamma", "loggamma")},
    **{name: [Case(2.0, SHAPE)] for name in ("pareto", "rayleigh", "t", "wald")},
    **{n: [Case(SHAPE)] for n in ("cauchy", "exponential", "laplace", "logistic", "maxwell", "rademacher", "uniform")},
}
OTHER_GENERATORS = ["rbg", "unsafe_rbg", "threefry4x32", "philox2x32", "philox4x32"]


def call_sampler(name, key):
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        results = [getattr(jaxops.random, name)(key, *case.args, **case.kwargs) for case in CASES[name]]
    return jax.tree.map(lambda x: jax.random.key_data(x) if x.dtype == key.dtype else x, results)


def test_every_function_of_a_key_has_a_case():
    functions = {name: value for name, value in vars(jaxops.random).items() if inspect.isfunction(value)}
    assert {name for name, f in functions.items() if "key" in inspect.signature(f).parameters} == CASES.keys()


@pytest.mark.parametrize("impl", [None, *(pytest.param(impl, marks=pytest.mark.slow) for impl in OTHER_GENERATORS)])
@pytest.mark.parametrize("name", CASES)
def test_every_generator_is_accepted(name, impl):
    # Lowering calls the key's generator, which tracing alone does not.
    lowered = jax.jit(lambda key: call_sampler(name, key)).lower(jaxops.random.key(1, impl=impl))
    assert len(lowered.out_info) == len(CASES[name])


@pytest.mark.parametrize("name", CASES)
def test_no_sampler_passes_the_fused_key_to_the_sequential_gamma_loop(name):
    def list_gamma_key_dtypes(jaxpr):
        dtypes = [eqn.invars[0].aval.dtype for eqn in jaxpr.eqns if eqn.primitive is jax.random.random_gamma_p]
        return dtypes + [dtype for inner in jax.extend.core.subjaxprs(jaxpr) for dtype in list_gamma_key_dtypes(inner)]

    key = jaxops.random.key(1)
    dtypes = list_gamma_key_dtypes(jax.make_jaxpr(lambda key: call_sampler(name, key))(key).jaxpr)
    assert key.dtype not in dtypes
    assert bool(dtypes) == hasattr(getattr(jaxops.random, name), "__wrapped__")


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_the_fused_key_gives_the_values_of_the_stock_key(name):
    assert_same(call_sampler(name, jaxops.random.key(1)), call_sampler(name, jax.random.key(1)), 1e-5)


@pytest.mark.parametrize("impl", OTHER_GENERATORS)
def test_poisson_samples_depend_on_a_key_of_another_generator(impl):
    first, second = (jaxops.random.poisson(jaxops.random.key(seed, impl=impl), [30.0] * 1024) for seed in (0, 1))
    assert first.tolist() != second.tolist()
    assert abs(np.mean(np.asarray(first)) - 30) < 1  # 5.8 standard errors
