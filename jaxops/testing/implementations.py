"""The check that forces each implementation by name and compares it with the primitives' references."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

import jaxops
from jaxops.testing.comparison import assert_close, assert_same, is_key
from jaxops.testing.derivatives import find_differentiable_arrays, get_allowed_error, make_derivative_call
from jaxops.testing.programs import copy_to_host
from jaxops.testing.spec import Case, OpSpec

_REFERENCE_NAME, _NUMPY_NAME = "portable", "numpy"


class _Configuration(NamedTuple):
    """A way to call a function with the implementation `name` forced."""

    name: str
    is_eager: bool = False
    is_portable: bool = False

    @contextlib.contextmanager
    def set_dispatch_options(self) -> Iterator[None]:
        with (
            jaxops.force_implementation(self.name),
            jaxops.portable() if self.is_portable else contextlib.nullcontext(),
        ):
            yield


class _Call:
    """The op or its derivatives, with their arguments. Choices and results are cached by configuration."""

    def __init__(self, function: Callable[..., Any], arguments: Sequence[Any], is_traceable: bool) -> None:
        self.function, self.arguments, self.is_traceable = function, arguments, is_traceable
        self._choices: dict[_Configuration, Sequence[Any]] = {}
        self._results: dict[_Configuration, Any] = {}

    def compute_result(self, configuration: _Configuration) -> Any:
        if configuration not in self._results:
            function = jax.jit(self.function) if self.is_traceable and not configuration.is_eager else self.function
            with configuration.set_dispatch_options():
                self._results[configuration] = copy_to_host(function(*self.arguments))
        return self._results[configuration]

    def list_choices(self, configuration: _Configuration) -> Sequence[Any]:
        def call_function(*arguments: Any) -> Any:
            result = self.function(*arguments)
            # `explain` executes a function that it cannot trace. Keeping the result saves compiling it again.
            if not self.is_traceable and not any(isinstance(y, jax.core.Tracer) for y in jax.tree.leaves(result)):
                self._results[configuration] = copy_to_host(result)
            return result

        if configuration not in self._choices:
            with configuration.set_dispatch_options(), _add_error_context(configuration):
                if configuration.is_eager:
                    # `explain` traces its arguments. Closed-over arrays stay concrete, as they are in an eager call.
                    self._choices[configuration] = jaxops.explain(lambda: call_function(*self.arguments))
                else:
                    self._choices[configuration] = jaxops.explain(call_function, *self.arguments)
        return self._choices[configuration]


_REFERENCE = _Configuration(_REFERENCE_NAME)


def _find_configurations(call: _Call, includes_eager: bool) -> list[_Configuration]:
    """The configurations that select an implementation other than a reference.

    Configurations with equal choices are the same program, so only the first is returned.
    """
    list_choices = call.list_choices

    def is_selected(configuration: _Configuration) -> bool:
        return any(choice.implementation == configuration.name for choice in list_choices(configuration))

    def list_candidates(choices: Sequence[Any]) -> set[str]:
        return {name for choice in choices for name in choice.candidates}

    # An implementation may call other primitives, so each forced name can reveal more names.
    names = list_candidates(list_choices(_REFERENCE))
    visited_names, configurations = {_REFERENCE_NAME, _NUMPY_NAME}, []
    while names - visited_names:
        visited_names.add(name := min(names - visited_names))
        configuration = _Configuration(name)
        choices = list_choices(configuration)
        names |= list_candidates(choices)
        if name not in list_candidates(choices) and any(choice.is_kernel for choice in choices):
            # A kernel has replaced the implementation that calls this name's primitive.
            configuration = configuration._replace(is_portable=True)
        configurations.append(configuration)
    numpy_configuration = _Configuration(_NUMPY_NAME, is_eager=True)
    if includes_eager and _NUMPY_NAME in names and is_selected(numpy_configuration):
        configurations.append(numpy_configuration)
        if call.is_traceable:
            # A kernel has a second entry point for NumPy arrays, which a traced call does not use.
            eager_names = list_candidates(list_choices(numpy_configuration))
            choices = [choice for x in configurations for choice in list_choices(x)]
            kernel_names = {choice.implementation for choice in choices if choice.is_kernel}
            configurations += [_Configuration(name, is_eager=True) for name in sorted(eager_names & kernel_names)]
    by_program: dict[Any, _Configuration] = {}
    for configuration in filter(is_selected, configurations):
        selections = tuple((x.primitive, x.operands, x.implementation) for x in list_choices(configuration))
        by_program.setdefault((configuration.is_eager, selections), configuration)
    return list(by_program.values())


def _has_derivatives(spec: OpSpec, case: Case) -> bool:
    if spec.derivatives is None or "derivatives" in case.skipped or case not in spec.cases:
        return False
    return bool(find_differentiable_arrays(case, spec.derivatives))


def _make_op_call(spec: OpSpec, case: Case) -> _Call:
    return _Call(case.bind(spec.fn), copy_to_host(case.arrays), case.traceable)


def _make_derivative_call(spec: OpSpec, case: Case, op_call: _Call, *, is_executed: bool) -> _Call:
    """Choices depend only on the types of the op's result, so a call that is only lowered gets zeros for it."""
    if is_executed or not case.traceable:
        result = op_call.compute_result(_REFERENCE)
    else:
        result_types = jax.eval_shape(op_call.function, *op_call.arguments)
        result = jax.tree.map(lambda y: y if is_key(y) else np.zeros(y.shape, y.dtype), result_types)
    return _Call(*make_derivative_call(spec, case, result), case.traceable)


def find_checked_implementations(spec: OpSpec, case: Case) -> set[tuple[str, str]]:
    """The (primitive, implementation) pairs that `check_implementations` runs. A traceable case is only lowered."""
    op_call = _make_op_call(spec, case)
    calls = (
        [op_call, _make_derivative_call(spec, case, op_call, is_executed=False)]
        if _has_derivatives(spec, case)
        else [op_call]
    )
    return {
        (choice.primitive, choice.implementation)
        for call in calls
        for configuration in (_REFERENCE, *_find_configurations(call, includes_eager=call is op_call))
        for choice in call.list_choices(configuration)
    }


@contextlib.contextmanager
def _add_error_context(configuration: _Configuration) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        details = (
            ", in an eager call" * configuration.is_eager + ", under jaxops.portable()" * configuration.is_portable
        )
        error.add_note(f"With the implementation {configuration.name!r} forced{details}")
        raise


def check_implementations(spec: OpSpec, case: Case) -> None:
    """Every implementation that supports the case gives the reference's values and, in `cases`, its derivatives."""
    op_call = _make_op_call(spec, case)
    for configuration in _find_configurations(op_call, includes_eager=True):
        expected = op_call.compute_result(_REFERENCE)
        with _add_error_context(configuration):
            assert_same(op_call.compute_result(configuration), expected, spec.tolerance)
    if not _has_derivatives(spec, case):
        return
    derivative_call = _make_derivative_call(spec, case, op_call, is_executed=False)
    if not (configurations := _find_configurations(derivative_call, includes_eager=False)):
        return
    if case.traceable:
        derivative_call = _make_derivative_call(spec, case, op_call, is_executed=True)
    expected_leaves = jax.tree.leaves(derivative_call.compute_result(_REFERENCE))
    for configuration in configurations:
        with _add_error_context(configuration):
            actual_leaves = jax.tree.leaves_with_path(derivative_call.compute_result(configuration))
            for (path, actual), expected in zip(actual_leaves, expected_leaves, strict=True):
                label = f"derivative{jax.tree_util.keystr(path)}"
                assert_close(actual, expected, get_allowed_error(actual.dtype, spec.tolerance), label)
