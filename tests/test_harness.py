"""The harness accepts correct ops, and each check fails for an op with the corresponding fault."""

import dataclasses
import functools
import importlib.util
import math
import pathlib
import re
import subprocess
import sys
import time
import unittest

import jax
import jax.extend.core
import jax.numpy as jnp
import numpy as np
import pytest
from jax.interpreters import mlir

import jaxops
from jaxops._core.implementation import define_jax_implementation, define_numpy_implementation, define_reference
from jaxops._core.op import jit_op
from jaxops._core.primitive import Primitive
from jaxops.testing import (
    CHECKS,
    Case,
    Derivatives,
    OpSpec,
    Satisfies,
    assert_same,
    check_op,
    count_compilations,
    hermitian,
    time_in_turns,
)

X = np.array([[0.5, -1.25, 2.0], [3.0, 0.75, -0.25]], np.float32)


def cube(x):
    return x**3


CUBE = OpSpec(cube, cube, [Case(X)], derivatives=Derivatives())


def make_cube_with_jvp(get_derivative):
    fn = jax.custom_jvp(cube)
    fn.defjvp(lambda primals, tangents: (cube(*primals), get_derivative(*primals) * tangents[0]))
    return fn


def make_cube_with_vjp(get_derivative):
    fn = jax.custom_vjp(cube)
    fn.defvjp(lambda x: (cube(x), x), lambda x, cotangent: (get_derivative(x) * cotangent,))
    return fn


def make_cube_with_wrong_batching():
    fn = jax.custom_batching.custom_vmap(cube)
    fn.def_vmap(lambda size, batched, x: (cube(x)[::-1], True))
    return fn


def make_cpu_only_cube():
    primitive = jax.extend.core.Primitive("cube")
    primitive.def_abstract_eval(lambda x: x)
    mlir.register_lowering(primitive, mlir.lower_fun(cube, multiple_results=False), platform="cpu")
    return primitive.bind


def reject_concrete(x):
    if not isinstance(x, jax.core.Tracer):
        raise ValueError("bad input")
    return x


def compute_cube_vjp(cotangent, x):
    return (3 * x**2 * cotangent,)


REVERSE, FORWARD = Derivatives(modes=("reverse",)), Derivatives(modes=("forward",))
ERROR_CASES = [Case(X).raises(ValueError, "bad input")]
FAULTS = {
    "value": ("values", "Not equal", dict(fn=lambda x: cube(x) * 1.001)),
    "shape": ("values", r"float32\[1, 2, 3\]", dict(fn=lambda x: cube(x)[None])),
    "dtype": ("values", "is float16", dict(fn=lambda x: cube(x).astype("float16"))),
    "structure": ("values", "tree structs", dict(fn=lambda x: (cube(x),))),
    "one dtype": ("values", "not int8", dict(fn=lambda x: cube(x.astype("float32")), dtypes=["int8"])),
    "with x64": ("values", "is float64", dict(fn=lambda x: cube(x).astype(float))),
    "false property": ("values", "satisfy", dict(reference=Satisfies(lambda y, x: y > 0))),
    "eager": ("variants", "Not equal", dict(fn=lambda x: cube(x) + int(isinstance(x, jax.core.Tracer)))),
    "retraced": ("single_trace", "second call", dict(fn=lambda x: jax.jit(lambda y: cube(y))(x))),
    "batching": ("vmap", "Not equal", dict(fn=make_cube_with_wrong_batching())),
    "jvp": ("derivatives", "forward", dict(fn=make_cube_with_jvp(lambda x: 3.01 * x**2), derivatives=FORWARD)),
    "vjp": ("derivatives", "reverse", dict(fn=make_cube_with_vjp(lambda x: 3.01 * x**2), derivatives=REVERSE)),
    "nan gradient": ("derivatives", "reverse", dict(fn=make_cube_with_vjp(lambda x: x * np.nan), derivatives=REVERSE)),
    "second order": (
        "derivatives",
        "second order",
        dict(fn=make_cube_with_jvp(lambda x: 3 * x * jax.lax.stop_gradient(x)), derivatives=Derivatives(order=2)),
    ),
    "against an explicit vjp": (
        "derivatives",
        "gradient 0",
        dict(fn=make_cube_with_jvp(lambda x: 2 * x**2), derivatives=Derivatives(vjp=compute_cube_vjp)),
    ),
    "forward against an explicit vjp": (
        "derivatives",
        "forward",
        dict(
            fn=make_cube_with_jvp(lambda x: 2 * x**2), derivatives=Derivatives(modes=("forward",), vjp=compute_cube_vjp)
        ),
    ),
    "no error": ("errors", "eagerly, no ValueError", dict(errors=ERROR_CASES)),
    "no error under jit": ("errors", "under jit, no ValueError", dict(fn=reject_concrete, errors=ERROR_CASES)),
    "message": ("errors", "does not match", dict(fn=reject_concrete, errors=[Case(X).raises(ValueError, "axis")])),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_op_fails(fault):
    check, message, changes = FAULTS[fault]
    with pytest.raises(AssertionError, match=message) as failure:
        check_op(dataclasses.replace(CUBE, **changes), [check])
    assert f"In the {check} check of cube(" in failure.value.__notes__[-1]


@pytest.mark.parametrize(
    ("fn", "message"),
    [(make_cpu_only_cube(), "not found for platform"), (lambda x: jax.pure_callback(cube, x, x), "callback")],
)
def test_an_op_that_does_not_export_fails(fn, message):
    with pytest.raises((NotImplementedError, ValueError), match=f"(?i){message}"):
        CHECKS["lowering"](dataclasses.replace(CUBE, fn=fn))


def test_a_correct_op_passes_every_check():
    def compute_scaled_power(parts, *, scale, power=2):
        if power < 0:
            raise ValueError("power must not be negative")
        return {"sum": (parts[0] + parts[1]) ** power * scale, "positive": parts[0] > 0}

    spec = OpSpec(
        compute_scaled_power,
        compute_scaled_power,
        [Case([X, 2 * X], scale=X[:1], power=3)],
        dtypes=["bfloat16", "int32", "float64"],
        derivatives=Derivatives(wrt=(0, "scale"), order=2),
        errors=[Case([X, X], scale=X, power=-1).raises(ValueError, "negative")],
    )
    assert check_op(spec) == dict.fromkeys(CHECKS, "passed")


def test_the_manuals_example_runs():
    manual = (pathlib.Path(__file__).parents[1] / "docs" / "testing.md").read_text()
    names = {}
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], names)
    assert check_op(names["spec"], ["values"]) == {"values": "passed"}


def test_a_random_op_passes():
    def scale_randomly(key, x):
        return x * jax.random.uniform(key, x.shape, x.dtype)

    is_bounded = Satisfies(lambda y, key, x: np.abs(y) <= np.abs(x))
    spec = OpSpec(scale_randomly, is_bounded, [Case(jax.random.key(0), X)], derivatives=Derivatives(wrt=(1,)))
    checks = ["values", "vmap", "derivatives"]
    assert check_op(spec, checks) == dict.fromkeys(checks, "passed")


@pytest.mark.parametrize(
    "changes",
    [
        dict(fn=make_cube_with_vjp(lambda x: 3 * x**2), derivatives=Derivatives(modes=("reverse",), order=2)),
        dict(derivatives=Derivatives(modes=("forward",), order=2)),
        dict(derivatives=Derivatives(vjp=compute_cube_vjp)),
        dict(cases=[Case((X + 1j * X[::-1]).astype(np.complex64))], derivatives=Derivatives(order=2)),
    ],
    ids=["reverse only", "forward only", "explicit vjp", "complex"],
)
def test_correct_derivatives_pass(changes):
    assert check_op(dataclasses.replace(CUBE, **changes), ["derivatives"]) == {"derivatives": "passed"}


def test_a_symmetric_argument_needs_symmetric_perturbations():
    # JAX averages the triangles and NumPy reads the lower one, so they agree on symmetric matrices only.
    spec = OpSpec(jnp.linalg.cholesky, np.linalg.cholesky, [Case(X @ X.T)], derivatives=Derivatives())
    with pytest.raises(AssertionError, match="forward mode"):
        CHECKS["derivatives"](spec)
    CHECKS["derivatives"](dataclasses.replace(spec, derivatives=Derivatives(perturb={0: hermitian})))


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        (np.float32([0.0]), np.float32([-0.0])),
        (np.float32([1e-45]), np.float32([0])),
        (np.float32(1), np.float32([1, 1])),
        (np.int32([1]), np.uint32([1])),
        (np.float32([np.nan]), np.float32([np.inf])),
        (np.complex64([complex(np.nan, 1)]), np.complex64([complex(np.nan, 2)])),
        ({"a": X}, {"b": X}),
    ],
)
def test_assert_same_distinguishes(actual, expected):
    assert_same(actual, actual)
    with pytest.raises(AssertionError):
        assert_same(actual, expected)


def test_tolerance_follows_the_dtype_and_integers_are_exact():
    assert_same(np.float32([1 + 1e-6]), np.float32([1]), 1e-5)
    with jax.enable_x64(True):
        assert_same(np.float64([1 + 1e-6]), np.float64([1]), {"float64": 1e-5})
        with pytest.raises(AssertionError):
            assert_same(np.float64([1 + 1e-6]), np.float64([1]), 1e-5)
    with pytest.raises(AssertionError):
        assert_same(np.int32([10**8 + 1]), np.int32([10**8]), 1e-5)


@pytest.mark.parametrize(
    ("make_invalid_call", "message"),
    [
        (lambda: OpSpec(cube, cube, []), "at least one case"),
        (lambda: OpSpec(cube, cube, [X]), "Case"),
        (lambda: OpSpec(cube, cube, [Case(X)], errors=[Case(X)]), "raises"),
        (lambda: Derivatives(modes="reverse"), "modes"),
        (lambda: check_op(CUBE, ["gradients"]), "no check named 'gradients'"),
        (lambda: check_op(OpSpec(cube, cube, [Case(X).skipping("grad")])), "no check named 'grad'"),
        (lambda: check_op(dataclasses.replace(CUBE, derivatives=Derivatives(wrt=(1,)))), "floating-point"),
    ],
)
def test_an_invalid_spec_is_rejected(make_invalid_call, message):
    with pytest.raises(ValueError, match=message):
        make_invalid_call()


def test_a_kernel_of_another_platform_is_skipped_with_the_reason():
    spec = dataclasses.replace(CUBE, cases=[Case(X).reaches("other:sort")])
    with pytest.raises(unittest.SkipTest, match="other:sort cannot run"):
        CHECKS["kernels"](spec)


@pytest.mark.skipif(
    jax.default_backend() != "cpu" or not importlib.util.find_spec("numba"), reason="needs the CPU kernels"
)
class TestKernelFaults:
    ROW = np.random.default_rng(0).standard_normal(5000, np.float32)

    def test_a_kernel_that_does_not_run(self):
        with pytest.raises(AssertionError, match="cpu:sort did not run"):
            CHECKS["kernels"](OpSpec(jaxops.sort, np.sort, [Case(X).reaches("cpu:sort")]))

    def test_a_kernel_that_should_not_run(self):
        with pytest.raises(AssertionError, match="cpu:sort ran"):
            CHECKS["kernels"](OpSpec(jaxops.sort, np.sort, [Case(self.ROW).avoids("cpu:sort")]))

    def test_a_kernel_that_disagrees_with_the_portable_implementation(self):
        def sort_inconsistently(x):
            uses_kernel = any(choice.is_kernel for choice in jaxops.explain(jaxops.sort, self.ROW))
            return jaxops.sort(x, descending=uses_kernel)

        with pytest.raises(AssertionError, match="Not equal"):
            CHECKS["kernels"](OpSpec(sort_inconsistently, np.sort, [Case(self.ROW)]))


def define_elementwise_primitive(name, function, *implementations):
    reference = define_reference(lambda context, x: {"y": function(x)})
    return Primitive(name, 2, lambda x: {"y": (x.shape, x.dtype)}, [*implementations, reference])


def apply_primitive(primitive, x):
    return primitive(x, output_names=["y"])[0]


def define_unselected(algorithm, function, **options):
    """An implementation that runs only when it is forced."""
    return define_jax_implementation(algorithm, lambda context, x: {"y": function(x)}, platforms=("other",), **options)


def make_cube_spec(implementations=(), derivative_implementations=()):
    """The spec of an op with one primitive for its value, and one that appears only in its JVP rule."""
    cube_p = define_elementwise_primitive("cube", cube, *implementations)
    derivative_p = define_elementwise_primitive("cube_derivative", lambda x: 3 * x**2, *derivative_implementations)
    cube_p.define_jvp(
        lambda output_names, primals, tangents: (
            {"y": apply_primitive(cube_p, *primals)},
            {"y": apply_primitive(derivative_p, *primals) * tangents[0]},
        )
    )

    def compute_cube(x):
        return apply_primitive(cube_p, x)

    has_numpy_path = any(implementation.accepts_numpy for implementation in implementations)
    jitted = jit_op(numpy_call_limit=math.inf if has_numpy_path else 0)(compute_cube)
    return dataclasses.replace(CUBE, fn=jitted, cases=[Case(X)])


class TestImplementationFaults:
    def assert_only_this_check_fails(self, spec, name, message):
        check_op(spec, ["values", "derivatives", "kernels"])
        with pytest.raises(AssertionError, match=message) as failure:
            CHECKS["implementations"](spec)
        assert f"With the implementation {name!r} forced" in failure.value.__notes__[0]

    def test_correct_implementations_pass(self):
        spec = make_cube_spec(
            [define_unselected("product", lambda x: x * x * x)], [define_unselected("sum", lambda x: (x + x + x) * x)]
        )
        assert check_op(spec, ["implementations"]) == {"implementations": "passed"}

    def test_a_wrong_value(self):
        spec = make_cube_spec([define_unselected("wrong_value", lambda x: 1.001 * cube(x))])
        self.assert_only_this_check_fails(spec, "portable:wrong_value", "result")

    def test_a_wrong_derivative(self):
        spec = make_cube_spec(derivative_implementations=[define_unselected("wrong_derivative", lambda x: 3.01 * x**2)])
        self.assert_only_this_check_fails(spec, "portable:wrong_derivative", "derivative")

    def test_a_wrong_derivative_of_an_untraceable_op(self):
        spec = make_cube_spec(derivative_implementations=[define_unselected("wrong_derivative", lambda x: 3.01 * x**2)])
        function, case = spec.fn, Case(X, np.array(1, np.int32)).eager_only()
        spec = dataclasses.replace(
            spec, fn=lambda x, n: function(x)[: int(n)], reference=lambda x, n: cube(x)[:n], cases=[case]
        )
        self.assert_only_this_check_fails(spec, "portable:wrong_derivative", "derivative")

    def test_a_wrong_numpy_implementation(self):
        spec = make_cube_spec([define_numpy_implementation(lambda context, x: {"y": 2 * cube(x)})])
        self.assert_only_this_check_fails(spec, "numpy", "result")

    def test_a_wrong_primitive_inside_an_implementation(self):
        square_p = define_elementwise_primitive("square", jnp.square, define_unselected("wrong_square", jnp.abs))
        outer = define_jax_implementation("square_first", lambda context, x: {"y": x * apply_primitive(square_p, x)})
        self.assert_only_this_check_fails(make_cube_spec([outer]), "portable:wrong_square", "result")

    def test_a_wrong_primitive_inside_a_reference_that_a_kernel_replaces(self):
        square_p = define_elementwise_primitive("square", jnp.square, define_unselected("wrong_square", jnp.abs))
        kernel = define_jax_implementation("mock_kernel", lambda context, x: {"y": cube(x)})
        cube_p = define_elementwise_primitive(
            "cube", lambda x: x * apply_primitive(square_p, x), dataclasses.replace(kernel, is_kernel=True)
        )
        spec = OpSpec(functools.partial(apply_primitive, cube_p), cube, [Case(np.tile(X, (20, 20)))])
        self.assert_only_this_check_fails(spec, "portable:wrong_square", "result")

    def test_an_unsupported_implementation_is_not_compiled(self):
        unsupported = define_unselected("unsupported", jnp.abs, get_unsupported_reason=lambda context, x: "never")
        spec = dataclasses.replace(make_cube_spec([unsupported]), derivatives=None)
        with count_compilations() as programs:
            CHECKS["implementations"](spec)
        # `explain` lowers a function of this name, and compiles nothing.
        assert all("call_function" in name for name in programs)


def test_rounds_are_interleaved_and_results_are_checked_first():
    log = []

    def log_and_sleep(name, seconds):
        log.append(name)
        time.sleep(seconds)
        return seconds

    durations = {"fast": 0.002, "medium": 0.004, "slow": 0.5}
    timings = time_in_turns(
        {name: functools.partial(log_and_sleep, name, seconds) for name, seconds in durations.items()},
        seconds=0.15,
        too_slow=0.45,
        check=lambda name, result: log.append((name, result)),
    )
    assert log[:6] == [entry for item in durations.items() for entry in (item[0], item)]
    assert "fast" in log[log.index("medium", 6) :]
    assert log.count("slow") == timings["slow"].calls == 1
    assert all(timings[name].median >= seconds for name, seconds in durations.items())


def test_importing_the_harness_does_not_need_chex():
    code = "import sys; sys.modules['chex'] = None; from jaxops.testing import time_in_turns"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
