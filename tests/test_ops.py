"""Every spec against every check that applies to it. Select with `-k cholesky` or `-k "sort and vmap"`."""

import jax
import pytest

from jaxops.testing import CHECKS, checks_for
from tests.random.sampler_specs import SPECS as SAMPLER_SPECS
from tests.random.specs import KEY_BITS_SPEC
from tests.specs import SPECS

# This check compiles each case once for each implementation.
MARKS = {"implementations": pytest.mark.slow}


# One op's checks run together, because they share its compiled programs.
@pytest.mark.parametrize(
    ("spec", "check"),
    [
        pytest.param(spec, check, id=f"{spec.name}-{check}", marks=MARKS.get(check, ()))
        for spec in (*SPECS, KEY_BITS_SPEC)
        for check in checks_for(spec)
    ],
)
def test_op(spec, check):
    # "implementations" runs each of its many programs once. A sampler's bits depend on what LLVM contracts.
    if check != "implementations" or spec in SAMPLER_SPECS:
        CHECKS[check](spec)
        return
    jax.config.update("jax_disable_most_optimizations", True)
    try:
        CHECKS[check](spec)
    finally:
        jax.config.update("jax_disable_most_optimizations", False)
        jax.clear_caches()
