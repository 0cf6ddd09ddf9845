"""Settings and fixtures for the whole suite."""

import hypothesis
import jax
import pytest

from jaxops.testing import Case

# Seeded for reproducibility. Compilation dominates an example's time, so there is no deadline.
hypothesis.settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.register_profile("long", hypothesis.settings.get_profile("quick"), max_examples=2000)
hypothesis.settings.load_profile("quick")


@pytest.fixture(params=["eager", "jit"])
def call_op(request):
    """Calls an op eagerly, or under `jit` with its arrays traced."""

    def call_in_mode(op, *args, **kwargs):
        case = Case(*args, **kwargs)
        return jax.jit(case.bind(op))(*case.arrays) if request.param == "jit" else case.call(op)

    return call_in_mode
