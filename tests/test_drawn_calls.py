"""Every op on the calls that `benchmarks.corners` samples: kernels against plain JAX, and against the reference."""

import os

import jax
import pytest

import jaxops
from jaxops.testing import CHECKS, OpSpec, assert_same
from tests.sampled_calls import STYLES, sample_call
from tests.specs import SPECS


@pytest.mark.slow
@pytest.mark.parametrize("spec", [spec for spec in SPECS if not spec.sampled_fn], ids=lambda spec: spec.name)
@pytest.mark.parametrize("seed", range(int(os.environ.get("JAXOPS_FUZZ_SEEDS", "1"))))
def test_sampled_call_matches_portable_and_reference(spec, seed):
    call = sample_call(spec, seed, STYLES, 300, 200_000)
    # Sums are longer here than in the specs' cases, and a float32 argument also limits a float64 result.
    has_float32 = any(x.dtype == "float32" for x in call.arrays)
    rounding_tolerance = {"float32": 2e-4, "float64": 2e-4 if has_float32 else 1e-10}
    tolerance = spec.tolerance and rounding_tolerance
    print(call)
    with jax.enable_x64(call.case.x64):
        function = call.transform_op(call.op)
        actual, expected = (
            (variant if call.is_eager else jax.jit(variant))(*call.arrays)
            for variant in (function, jaxops.portable()(function))
        )
        assert_same(actual, expected, rounding_tolerance if call.style == "grad" else tolerance)
    if not spec.is_rounding_sensitive:
        CHECKS["values"](OpSpec(spec.fn, spec.reference, [call.case.eager_only()], tolerance=tolerance))
