"""On a GPU or TPU, every op gives the values and derivatives that it gives on the CPU, in every implementation."""

import jax
import pytest

from tests.device_checks import DEVICE_CHECKS
from tests.specs import SPECS


@pytest.mark.skipif(jax.default_backend() == "cpu", reason="there is no GPU or TPU")
@pytest.mark.parametrize("check_name", DEVICE_CHECKS)
@pytest.mark.parametrize("spec", SPECS, ids=lambda spec: spec.name)
def test_op_on_the_accelerator(spec, check_name):
    check = DEVICE_CHECKS[check_name]
    for case in spec.all_cases:
        if check.is_applicable(spec, case):
            check.run(spec, case)
