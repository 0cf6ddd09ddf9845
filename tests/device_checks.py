"""Checks of one case on the default device, for tests/test_accelerator.py and `python -m benchmarks.gpu`."""

import contextlib
import inspect
from collections.abc import Callable
from typing import NamedTuple

import jax

import jaxops
from jaxops.testing import Case, OpSpec, assert_same
from jaxops.testing.comparison import assert_close
from jaxops.testing.derivatives import find_differentiable_arrays, get_allowed_error, make_derivative_call
from jaxops.testing.implementations import check_implementations
from jaxops.testing.programs import copy_to_host


class DeviceCheck(NamedTuple):
    run: Callable[[OpSpec, Case], None]
    is_applicable: Callable[[OpSpec, Case], bool]


@contextlib.contextmanager
def _configure_case(spec, case):
    """Default precision, except for an op with a `precision` parameter, whose default on a GPU is TensorFloat-32."""
    precision = "highest" if "precision" in inspect.signature(spec.fn).parameters else None
    with jax.enable_x64(case.x64), jax.default_matmul_precision(precision), jaxops.portable():
        yield


def _run_on_device(device, case, function, arguments):
    with jax.default_device(device):
        return copy_to_host((jax.jit(function) if case.traceable else function)(*jax.device_put(arguments, device)))


def _run_on_both_devices(case, function, arguments):
    return [_run_on_device(x, case, function, arguments) for x in (jax.devices()[0], jax.devices("cpu")[0])]


def check_values(spec, case):
    with _configure_case(spec, case):
        assert_same(*_run_on_both_devices(case, case.bind(spec.fn), case.arrays), spec.tolerance)


def check_gradients(spec, case):
    with _configure_case(spec, case):
        result = _run_on_device(jax.devices("cpu")[0], case, case.bind(spec.fn), case.arrays)
        actual, expected = _run_on_both_devices(case, *make_derivative_call(spec, case, result))
        for (path, x), y in zip(jax.tree.leaves_with_path(actual), jax.tree.leaves(expected), strict=True):
            assert_close(x, y, get_allowed_error(x.dtype, spec.tolerance), f"derivative{jax.tree_util.keystr(path)}")


def _check_forced_implementations(spec, case):
    with _configure_case(spec, case):
        check_implementations(spec, case)


def _has_gradients(spec, case):
    is_excluded = not spec.derivatives or case not in spec.cases or "derivatives" in case.skipped
    return not is_excluded and bool(find_differentiable_arrays(case, spec.derivatives))


DEVICE_CHECKS = {
    "values": DeviceCheck(check_values, lambda spec, case: "values" not in case.skipped),
    "gradients": DeviceCheck(check_gradients, _has_gradients),
    "implementations": DeviceCheck(
        _check_forced_implementations, lambda spec, case: case.traceable and "implementations" not in case.skipped
    ),
}
