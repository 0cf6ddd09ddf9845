"""Devices for the sharding tests, strict promotion, and the names that doctests use without importing."""

import gc

import jax
import jax.numpy as jnp
import pytest

import jaxops

jax.config.update("jax_num_cpu_devices", 8)
jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_numpy_rank_promotion", "raise")
# The suite spends much of its time in tracing and lowering, which these two settings shorten.
jax.config.update("jax_traceback_in_locations_limit", 0)
gc.set_threshold(200_000)


@pytest.fixture(autouse=True, scope="session")
def _add_doctest_names(doctest_namespace):
    doctest_namespace.update(jax=jax, jnp=jnp, jaxops=jaxops)
