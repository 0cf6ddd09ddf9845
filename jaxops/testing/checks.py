"""The checks of a spec."""

__lazy_modules__ = ["chex"]  # `time_in_turns` must work without chex.

import dataclasses
import importlib.util
import re
import types
import unittest
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import chex  # type: ignore[import-untyped]
import jax
import jax.numpy as jnp
import numpy as np

import jaxops
from jaxops.testing.comparison import assert_same, is_inexact, is_key
from jaxops.testing.derivatives import check_derivatives, find_differentiable_arrays
from jaxops.testing.implementations import check_implementations
from jaxops.testing.programs import compile_case, copy_to_host, count_compilations, make_case_function
from jaxops.testing.spec import Case, OpSpec, Satisfies


def check_values(spec: OpSpec, case: Case) -> None:
    """Structure, shapes, dtypes and values are the reference's."""
    _assert_matches_reference(spec, case, make_case_function(spec.fn, case)(*case.arrays))


def check_variants(spec: OpSpec, case: Case) -> None:
    """An eager call, on NumPy arrays and on JAX arrays, gives what `jit` gives."""
    expected = make_case_function(spec.fn, case)(*case.arrays)

    def compare_variant(self: Any) -> None:
        result = self.variant(case.bind(spec.fn))(*case.arrays)
        assert_same(result, expected, spec.tolerance)

    for variant in chex.variants(compare_variant, with_device=True, without_jit=True):
        variant(types.SimpleNamespace())


def check_single_trace(spec: OpSpec, case: Case) -> None:
    """A second eager call, on other values of the same shapes, is not traced and compiled again."""
    fn = case.bind(spec.fn)
    first, second = jax.device_put((case.arrays, _make_other_arrays(case)))
    fn(*first)
    with count_compilations() as programs:
        fn(*second)
    if programs:
        raise AssertionError(f"a second call compiled {programs}. Wrap the op in one `jit`, created once.")


def check_vmap(spec: OpSpec, case: Case) -> None:
    """`vmap` gives what a loop gives: over all arrays, and in the first case also over the first and last alone."""
    arrays, other_arrays = case.arrays, _make_other_arrays(case)
    all_indices = range(len(arrays))
    single_indices = [all_indices[:1], all_indices[-1:]] if case is spec.cases[0] and len(arrays) > 1 else []
    for mapped_indices in (all_indices, *single_indices):
        batch_axis = 0 if mapped_indices is all_indices else -1
        in_axes = [batch_axis % (x.ndim + 1) if i in mapped_indices else None for i, x in enumerate(arrays)]
        batch = [
            x if axis is None else _stack_arrays([x, y], axis) for x, y, axis in zip(arrays, other_arrays, in_axes)
        ]
        second_arrays = [x if axis is None else y for x, y, axis in zip(arrays, other_arrays, in_axes)]
        results = (compile_case(spec.fn, case)(*xs) for xs in (arrays, second_arrays))
        expected = jax.tree.map(lambda *ys: _stack_arrays(ys, 0), *results)
        assert_same(jax.jit(jax.vmap(case.bind(spec.fn), in_axes))(*batch), expected, spec.tolerance)


def check_kernels(spec: OpSpec, case: Case) -> None:
    """The kernels that a case names are selected or not, and the op agrees with itself under `jaxops.portable()`."""
    fn = case.bind(spec.fn)
    expectations = {name: must_run for name, must_run in case.kernels.items() if name.startswith(jax.default_backend())}
    if expectations.keys() != case.kernels.keys():
        raise unittest.SkipTest(f"{', '.join(case.kernels)} cannot run on {jax.default_backend()}")
    if any(name.startswith("cpu") for name in expectations) and not importlib.util.find_spec("numba"):
        raise unittest.SkipTest("the CPU kernels need Numba, from the extra jaxops[cpu]")
    explanation = jaxops.explain(fn, *case.arrays)
    kernel_names = {choice.implementation for choice in explanation if choice.is_kernel}
    for name, must_run in expectations.items():
        if (name in kernel_names) != must_run:
            raise AssertionError(f"{name} {'did not run' if must_run else 'ran'}:\n{explanation}")
    if not kernel_names:
        return
    with jaxops.portable():
        if any(choice.is_kernel for choice in jaxops.explain(fn, *case.arrays)):
            raise AssertionError("a kernel ran inside `with jaxops.portable()`")
        expected = (jax.jit(fn) if case.traceable else fn)(*case.arrays)
    assert_same(make_case_function(spec.fn, case)(*case.arrays), expected, spec.tolerance)


def check_lowering(spec: OpSpec, case: Case) -> None:
    """The op exports for CPU, CUDA and TPU, as a self-contained program."""
    # `export` rejects every custom call that JAX does not guarantee, which includes kernels and callbacks.
    jax.export.export(jax.jit(case.bind(spec.fn)), platforms=("cpu", "cuda", "tpu"))(*case.arrays)


def check_errors(spec: OpSpec, case: Case) -> None:
    """Invalid input raises the stated error, eagerly and while tracing."""
    assert case.error is not None
    error_type, pattern = case.error
    fn = case.bind(spec.fn)
    for mode, call in {"eagerly": fn, **({"under jit": jax.jit(fn).trace} if case.traceable else {})}.items():
        try:
            call(*case.arrays)
        except error_type as error:
            if not re.search(pattern, str(error)):
                raise AssertionError(f"{mode}, the message does not match {pattern!r}: {error}") from error
        else:
            raise AssertionError(f"{mode}, no {error_type.__name__} was raised")


@dataclasses.dataclass(frozen=True)
class Check:
    """A check of one case, with the rule for which of a spec's cases it runs on. Call it on a spec."""

    name: str
    check_case: Callable[[OpSpec, Case], None]
    select_cases: Callable[[OpSpec], Iterable[Case]]

    def list_cases(self, spec: OpSpec) -> list[Case]:
        return [case for case in self.select_cases(spec) if self.name not in case.skipped]

    def __call__(self, spec: OpSpec) -> None:
        skip_reason = None
        for case in self.list_cases(spec):
            try:
                with jax.enable_x64(case.x64):
                    self.check_case(spec, case)
            except unittest.SkipTest as reason:
                skip_reason = reason
            except Exception as error:
                error.add_note(f"In the {self.name} check of {spec.name}{case}, with x64 {'on' if case.x64 else 'off'}")
                raise
        if skip_reason:
            raise skip_reason


def _list_traceable_cases(spec: OpSpec) -> list[Case]:
    return [case for case in spec.cases if case.traceable]


def _list_differentiable_cases(spec: OpSpec) -> list[Case]:
    return [case for case in spec.cases if spec.derivatives and find_differentiable_arrays(case, spec.derivatives)]


CHECKS = {
    check.name: check
    for check in (
        Check("values", check_values, lambda spec: spec.all_cases),
        Check("variants", check_variants, lambda spec: spec.cases),
        Check("single_trace", check_single_trace, _list_traceable_cases),
        Check("vmap", check_vmap, lambda spec: [case for case in _list_traceable_cases(spec) if case.arrays]),
        Check("derivatives", check_derivatives, _list_differentiable_cases),
        Check("kernels", check_kernels, lambda spec: spec.all_cases),
        Check("implementations", check_implementations, lambda spec: spec.all_cases),
        Check("lowering", check_lowering, _list_traceable_cases),
        Check("errors", check_errors, lambda spec: spec.errors),
    )
}


def checks_for(spec: OpSpec) -> list[str]:
    """The names of the checks for which the spec has a case."""
    for case in (*spec.cases, *spec.more_cases):
        _look_up_checks(case.skipped)
    if spec.derivatives and not _list_differentiable_cases(spec):
        raise ValueError(
            f"{spec.name}: no case has a floating-point array in `wrt` {spec.derivatives.wrt}. Add one to `cases`."
        )
    return [name for name, check in CHECKS.items() if check.list_cases(spec)]


def check_op(spec: OpSpec, checks: Sequence[str] | None = None) -> dict[str, str]:
    """Run the named checks, or all that apply, and return "passed" or "skipped: <reason>" for each.

    The first failure is raised, with a note that names the check and the case.
    """
    outcomes = {}
    applicable = checks_for(spec)
    for check in _look_up_checks(applicable if checks is None else checks):
        try:
            check(spec)
            outcomes[check.name] = "passed" if check.name in applicable else "skipped: the spec has no case for it"
        except unittest.SkipTest as reason:
            outcomes[check.name] = f"skipped: {reason}"
    return outcomes


def _look_up_checks(names: Sequence[str]) -> list[Check]:
    if unknown := [name for name in names if name not in CHECKS]:
        raise ValueError(f"`checks`: there is no check named {unknown[0]!r}. Use one of {', '.join(CHECKS)}.")
    return [CHECKS[name] for name in names]


def _assert_matches_reference(spec: OpSpec, case: Case, result: Any) -> None:
    host_case = case.with_arrays(copy_to_host(case.arrays))
    if not isinstance(spec.reference, Satisfies):
        assert_same(result, host_case.call(spec.reference), spec.tolerance)
        return
    is_satisfied = spec.reference.check(copy_to_host(result), *host_case.args, **host_case.kwargs)
    if is_satisfied is not None and not np.all(np.asarray(is_satisfied)):
        raise AssertionError("the result does not satisfy the reference")


def _make_other_arrays(case: Case) -> list[Any]:
    """Other arrays of the same shapes. Flipping and halving keeps ranges, signs and positive definiteness."""
    if case.other_case:
        return case.other_case.arrays

    def make_other_array(x: Any) -> Any:
        if is_key(x):
            return jax.random.wrap_key_data(~jax.random.key_data(x), impl=jax.random.key_impl(x))
        flipped = np.flip(np.asarray(x))
        with np.errstate(invalid="ignore"):
            return np.array(flipped / 2 if is_inexact(x) else flipped, x.dtype)

    return [make_other_array(x) for x in case.arrays]


def _stack_arrays(arrays: Sequence[Any], axis: int) -> Any:
    return jnp.stack(arrays, axis) if is_key(arrays[0]) else np.stack(arrays, axis)
