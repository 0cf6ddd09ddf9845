"""A program whose time goes to rejection samplers, which `install()` does not replace."""

from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks.programs.data import sample_key
from benchmarks.programs.program import Kind, Program, Workload
from benchmarks.support.row import SizeSampler

_DAY_COUNT = 60


def build_epidemic_model(rng: np.random.Generator, sizes: SizeSampler) -> Workload:
    """A stochastic SEIR model of many regions, with gamma noise on transmission and Poisson reporting."""

    def simulate_regions(key, populations, transmission_rates, *, random: ModuleType):
        def simulate_day(state, day_key):
            susceptible, exposed, infectious = state
            keys = jax.random.split(day_key, 5)
            noise = random.gamma(keys[0], 8.0, populations.shape) / 8
            infection_probability = -jnp.expm1(-transmission_rates * noise * infectious / populations)
            infections = random.binomial(keys[1], susceptible, infection_probability)
            onsets = random.binomial(keys[2], exposed, 0.3)
            recoveries = random.binomial(keys[3], infectious, 0.2)
            reports = random.poisson(keys[4], 0.4 * onsets + 0.1)
            state = susceptible - infections, exposed + infections - onsets, infectious + onsets - recoveries
            return state, reports

        initial_cases = jnp.ceil(populations / 500)
        state = populations - initial_cases, jnp.zeros_like(populations), initial_cases
        (susceptible, _, _), reports = lax.scan(simulate_day, state, jax.random.split(key, _DAY_COUNT))
        # The streams differ, so only averages over the regions can be compared.
        return jnp.mean(susceptible / populations), jnp.mean(jnp.cumsum(reports, axis=0) / populations, axis=1)

    region_count = sizes.sample_count(4000)
    populations = np.round(10 ** rng.uniform(3, 6, region_count))
    return simulate_regions, (sample_key(rng), populations, rng.uniform(0.3, 0.7, region_count))


PROGRAMS = [Program("stochastic epidemic model", Kind.SAMPLERS, build_epidemic_model, tolerance=0.05)]
