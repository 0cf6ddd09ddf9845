"""All of `jax.random`, with ops that are fast, unbiased, and the same on every platform and sharding."""

# ruff: noqa: F401, F403
# mypy: disable-error-code="assignment"

from jax.random import *

from jaxops._ops.random.counts import bernoulli, binomial, multinomial, poisson
from jaxops._ops.random.gamma_family import beta, chisquare, dirichlet, gamma, loggamma, t
from jaxops._ops.random.integers import randint, randint_like
from jaxops._ops.random.prng_keys import _generate_bits, key  # pickled keys refer to `_generate_bits`
from jaxops._ops.random.sampling import categorical, choice, permutation
from jaxops._ops.random.stock_samplers import ball, f, generalized_normal
from jaxops._ops.random.stock_streams import normal, uniform

__all__ = [name for name in dir() if not name.startswith("_")]
