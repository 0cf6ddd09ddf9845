"""`force_implementation`, on a primitive whose implementations each scale the operand by a different factor."""

import dataclasses
import math

import jax
import numpy as np
import pytest

import jaxops
from jaxops._core.dispatch import MIN_KERNEL_SIZE
from jaxops._core.implementation import define_jax_implementation, define_numpy_implementation, define_reference
from jaxops._core.op import jit_op
from jaxops._core.primitive import Primitive

REFERENCE, NUMPY, KERNEL, OTHER_PLATFORM, UNPROFITABLE, UNSUPPORTED = range(1, 7)
SMALL, LARGE = np.ones(3, np.float32), np.ones(MIN_KERNEL_SIZE, np.float32)


def make_scaler(factor):
    return lambda context, x: {"y": factor * x}


def get_constant_reason(context, x):
    return "a constant reason"


scale_p = Primitive(
    "scale",
    1,
    lambda x: {"y": (x.shape, x.dtype)},
    [
        dataclasses.replace(define_jax_implementation("mock_kernel", make_scaler(KERNEL)), is_kernel=True),
        define_jax_implementation("other_platform", make_scaler(OTHER_PLATFORM), platforms=("other",)),
        define_jax_implementation(
            "unprofitable", make_scaler(UNPROFITABLE), get_unprofitable_reason=get_constant_reason
        ),
        define_jax_implementation("unsupported", make_scaler(UNSUPPORTED), get_unsupported_reason=get_constant_reason),
        define_numpy_implementation(make_scaler(NUMPY)),
        define_reference(make_scaler(REFERENCE)),
    ],
)


def apply_scale(x):
    return scale_p(x, output_names=["y"])[0]


scale_p.define_jvp(lambda names, primals, tangents: ({"y": apply_scale(*primals)}, {"y": apply_scale(*tangents)}))
scale_p.define_transpose(lambda cotangent, x: [apply_scale(cotangent)])
scale = jit_op()(apply_scale)
scale_with_numpy_path = jit_op(numpy_call_limit=math.inf)(apply_scale)


def get_factor(result):
    return int(np.asarray(result)[0])


def test_an_unknown_name_is_rejected_with_the_valid_names():
    message = r"force_implementation: .*`name` 'cpu:missing'.*cpu:sort"
    with pytest.raises(ValueError, match=message), jaxops.force_implementation("cpu:missing"):
        pass


@pytest.mark.parametrize(
    ("name", "x", "expected"),
    [
        ("portable", LARGE, REFERENCE),
        ("portable:mock_kernel", SMALL, KERNEL),
        ("portable:other_platform", LARGE, OTHER_PLATFORM),
        ("portable:unprofitable", LARGE, UNPROFITABLE),
        ("portable:unsupported", LARGE, KERNEL),
        ("cpu:sort", LARGE, KERNEL),
        ("numpy", SMALL, REFERENCE),
    ],
    ids=[
        "reference",
        "below minimum size",
        "other platform",
        "unprofitable",
        "unsupported",
        "other primitive",
        "numpy",
    ],
)
def test_selection(call_op, name, x, expected):
    with jaxops.force_implementation(name):
        assert get_factor(call_op(scale, x)) == expected


def test_explain_reports_why_a_forced_implementation_is_rejected():
    with jaxops.force_implementation("portable:unsupported"):
        (choice,) = jaxops.explain(scale, LARGE)
    assert choice.rejections == (("portable:unsupported", "a constant reason"),)


def test_outside_jit_the_name_is_part_of_the_cache_key():
    jitted = jax.jit(scale)
    assert get_factor(jitted(SMALL)) == REFERENCE
    with jaxops.force_implementation("portable:unprofitable"):
        assert get_factor(jitted(SMALL)) == UNPROFITABLE
    assert get_factor(jitted(SMALL)) == REFERENCE


def test_inside_jit_only_the_enclosed_calls_are_forced():
    def scale_twice(x):
        with jaxops.force_implementation("portable:unprofitable"):
            forced = scale(x)
        return forced, scale(x)

    assert list(map(get_factor, jax.jit(scale_twice)(SMALL))) == [UNPROFITABLE, REFERENCE]


def test_the_innermost_name_applies_and_an_exception_restores_the_outer_one():
    with jaxops.force_implementation("portable:unprofitable"):
        with pytest.raises(KeyError), jaxops.force_implementation("portable:other_platform"):
            assert get_factor(scale(SMALL)) == OTHER_PLATFORM
            raise KeyError
        assert get_factor(scale(SMALL)) == UNPROFITABLE


@pytest.mark.parametrize(
    ("name", "expected"), [("portable:mock_kernel", REFERENCE), ("portable:unprofitable", UNPROFITABLE)]
)
def test_portable_excludes_only_a_forced_kernel_in_either_nesting_order(name, expected):
    with jaxops.portable(), jaxops.force_implementation(name):
        assert get_factor(scale(LARGE)) == expected
    with jaxops.force_implementation(name), jaxops.portable():
        assert get_factor(scale(LARGE)) == expected


@pytest.mark.parametrize("is_inside_grad", [False, True])
def test_derivative_rules_use_the_forced_implementation(call_op, is_inside_grad):
    def compute_loss(x):
        return scale(x).sum()

    force = jaxops.force_implementation("portable:unprofitable")
    compute_gradient = jax.grad(force(compute_loss)) if is_inside_grad else force(jax.grad(compute_loss))
    assert get_factor(call_op(compute_gradient, SMALL)) == UNPROFITABLE


@pytest.mark.parametrize(
    ("name", "expected"), [("numpy", NUMPY), ("portable", REFERENCE), ("portable:unprofitable", UNPROFITABLE)]
)
def test_an_eager_call_leaves_the_numpy_path_for_a_forced_jax_implementation(name, expected):
    assert get_factor(scale_with_numpy_path(SMALL)) == NUMPY
    with jaxops.force_implementation(name):
        assert get_factor(scale_with_numpy_path(SMALL)) == expected


def test_forcing_numpy_ignores_the_call_limit():
    scale_with_call_limit = jit_op(numpy_call_limit=1)(apply_scale)
    with jaxops.force_implementation("numpy"):
        assert [get_factor(scale_with_call_limit(SMALL)) for _ in range(3)] == [NUMPY] * 3
