"""The check of an op's derivatives, along random directions."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxops.testing.comparison import Tolerance, assert_close, get_dtype_tolerance, is_inexact, widen_to_double
from jaxops.testing.programs import copy_to_host, make_case_function
from jaxops.testing.spec import Case, Derivatives, OpSpec, Satisfies

Arrays = list[Any]

_DIRECTION_COUNT = 3
_FIRST_ORDER_STEP, _SECOND_ORDER_STEP = 1e-6, 1e-4


def find_differentiable_arrays(case: Case, derivatives: Derivatives) -> dict[int, int | str]:
    """Map the index in `case.arrays` of each differentiable array to its argument's entry in `wrt`."""
    arguments: list[tuple[int | str, Any]] = [*enumerate(case.args), *sorted(case.kwargs.items())]
    named_arrays = [(name, x) for name, value in arguments for x in Case(value).arrays]
    return {i: name for i, (name, x) in enumerate(named_arrays) if name in derivatives.wrt and is_inexact(x)}


def check_derivatives(spec: OpSpec, case: Case) -> None:
    """Derivatives in each mode agree with the reference's own, or with its finite differences."""
    assert spec.derivatives is not None
    if not isinstance(spec.reference, Satisfies):
        _compare_derivatives(spec, spec.derivatives, case, case.bind(spec.reference))
        return
    # `Satisfies` has no values to difference, so the op itself is differenced, in double precision.
    with jax.enable_x64(True):
        case = case.with_arrays(_widen_inexact_arrays(case.arrays))
        _compare_derivatives(spec, spec.derivatives, case, make_case_function(spec.fn, case))


def _sample_seeds(derivatives: Derivatives, case: Case, result: Any) -> tuple[Arrays, Arrays, list[Arrays]]:
    """For each inexact output, where it is finite and a random cotangent; and random directions for the inputs."""
    rng, arguments = np.random.default_rng(0), find_differentiable_arrays(case, derivatives)
    outputs = _list_inexact_leaves(result)
    # Where the result is not finite (padding, an empty segment's maximum) there is no derivative to compare.
    finite_masks = [np.isfinite(widen_to_double(y)) for y in outputs]
    cotangents = [np.asarray(_sample_noise(rng, y) * mask, y.dtype) for y, mask in zip(outputs, finite_masks)]

    def sample_direction(index: int) -> np.ndarray:
        x = case.arrays[index]
        return np.asarray(derivatives.perturb.get(arguments[index], np.asarray)(_sample_noise(rng, x)), x.dtype)

    return finite_masks, cotangents, [list(map(sample_direction, arguments)) for _ in range(_DIRECTION_COUNT)]


def make_derivative_call(spec: OpSpec, case: Case, result: Any) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """A function that computes each of the spec's derivatives along random directions, and its arguments.

    `result` is the op's result for the case. The tangents of its non-finite elements are set to zero.
    """
    assert spec.derivatives is not None
    finite_masks, cotangents, directions = _sample_seeds(spec.derivatives, case, result)
    indices = list(find_differentiable_arrays(case, spec.derivatives))
    differentiate = _make_differentiator(case.bind(spec.fn), indices, spec.derivatives)

    def compute_derivatives(masks: Arrays, *arguments: Arrays) -> dict[str, Arrays]:
        by_mode = differentiate(*arguments)
        # Without reverse mode, the second derivative has the shapes of the outputs too.
        for mode in by_mode.keys() & ({"forward"} if "reverse" in by_mode else {"forward", "second"}):
            by_mode[mode] = [jnp.where(mask, t, jnp.zeros_like(t)) for t, mask in zip(by_mode[mode], masks)]
        return by_mode

    return compute_derivatives, (finite_masks, case.arrays, directions[0], cotangents)


def _compare_derivatives(spec: OpSpec, derivatives: Derivatives, case: Case, reference: Callable[..., Any]) -> None:
    indices = list(find_differentiable_arrays(case, derivatives))
    primals = [case.arrays[i] for i in indices]
    result = copy_to_host(make_case_function(spec.fn, case)(*case.arrays))
    outputs = _list_inexact_leaves(result)
    finite_masks, cotangents, directions = _sample_seeds(derivatives, case, result)
    differentiate = _make_differentiator(case.bind(spec.fn), indices, derivatives)
    actual = (jax.jit(differentiate) if case.traceable else differentiate)(case.arrays, directions[0], cotangents)
    allowed_error = max(get_allowed_error(x.dtype, spec.tolerance) for x in (*primals, *outputs))

    def compute_difference(step: float, *tangents: Arrays, point: Arrays | None = None) -> Arrays:
        """The reference's central difference at `point`, nested once for each of `tangents`."""
        point = point or _widen_inexact_arrays(case.arrays)
        if not tangents:
            with jax.enable_x64(True):
                values = jax.tree.leaves(reference(*point))
            return [widen_to_double(y) for y, output in zip(values, jax.tree.leaves(result)) if is_inexact(output)]
        perturbed = (
            [point[i] + sign * step * widen_to_double(t) for i, t in zip(indices, tangents[0])] for sign in (1, -1)
        )
        upper, lower = (
            compute_difference(step, *tangents[1:], point=_replace_arrays(point, indices, x)) for x in perturbed
        )
        with np.errstate(invalid="ignore"):
            return [np.where(mask, (a - b) / (2 * step), 0) for a, b, mask in zip(upper, lower, finite_masks)]

    tangents_out = [np.where(mask, widen_to_double(t), 0) for t, mask in zip(actual.get("forward", ()), finite_masks)]
    if derivatives.vjp:
        gradients = _compute_reference_gradients(derivatives, case, result, cotangents)
        known_gradients = {i: gradient for i, gradient in enumerate(gradients) if gradient is not None}
        if not known_gradients:
            raise AssertionError("`Derivatives.vjp` returned no gradient to compare with")
        for i, expected in known_gradients.items() if "reverse" in actual else ():
            assert_close(actual["reverse"][i], np.reshape(expected, primals[i].shape), allowed_error, f"gradient {i}")
        if "forward" in actual and len(known_gradients) == len(gradients):
            _assert_adjoint((tangents_out, cotangents), (gradients, directions[0]), allowed_error, "forward mode")
    else:
        differences = [compute_difference(_FIRST_ORDER_STEP, direction) for direction in directions]
        for tangent, expected in zip(tangents_out, differences[0]):
            assert_close(tangent, expected, allowed_error, "forward mode")
        for direction, difference in zip(directions, differences) if "reverse" in actual else ():
            _assert_adjoint((actual["reverse"], direction), (difference, cotangents), allowed_error, "reverse mode")
    if derivatives.order == 2:
        # With reverse mode this is a Hessian-vector product; without, the second derivative along one direction.
        direction, weights = (directions[1], directions[1]) if "reverse" in actual else (directions[0], cotangents)
        difference = compute_difference(_SECOND_ORDER_STEP, directions[0], direction)
        allowed_error = max(allowed_error, 1e-4)
        _assert_adjoint((actual["second"], weights), (difference, cotangents), allowed_error, "second order", 1e-2)


def _make_differentiator(
    fn: Callable[..., Any], indices: Sequence[int], derivatives: Derivatives
) -> Callable[..., dict]:
    """One function for all of the derivatives, so that they are compiled once."""

    def compute_derivatives(arrays: Arrays, direction: Arrays, cotangents: Arrays) -> dict[str, Arrays]:
        def call_op(primals: Arrays) -> Arrays:
            return _list_inexact_leaves(fn(*_replace_arrays(arrays, indices, primals)))

        def make_jvp(f: Callable[[Arrays], Arrays]) -> Callable[[Arrays], Arrays]:
            return lambda primals: jax.jvp(f, (primals,), (direction,))[1]

        def make_vjp(f: Callable[[Arrays], Arrays], seed: Arrays) -> Callable[[Arrays], Arrays]:
            return lambda primals: jax.vjp(f, primals)[1](seed)[0]

        by_mode = {"forward": make_jvp(call_op), "reverse": make_vjp(call_op, cotangents)}
        functions: dict[str, Callable[[Arrays], Arrays]] = {mode: by_mode[mode] for mode in derivatives.modes}
        if derivatives.order == 2:
            inner = functions.get("reverse", by_mode["forward"])
            functions["second"] = make_jvp(inner) if "forward" in functions else make_vjp(inner, direction)
        return {name: f([arrays[i] for i in indices]) for name, f in functions.items()}

    return compute_derivatives


def _compute_reference_gradients(derivatives: Derivatives, case: Case, result: Any, cotangents: Arrays) -> Arrays:
    """The result of `derivatives.vjp`, in the order of `find_differentiable_arrays`."""
    assert derivatives.vjp is not None
    remaining_cotangents = iter(cotangents)
    cotangent = jax.tree.map(lambda y: next(remaining_cotangents) if is_inexact(y) else None, result)
    by_argument = dict(zip(derivatives.wrt, derivatives.vjp(cotangent, *case.args, **case.kwargs), strict=True))
    gradients = []
    for name in dict.fromkeys(find_differentiable_arrays(case, derivatives).values()):
        argument = case.args[name] if isinstance(name, int) else case.kwargs[name]
        leaves, tree = jax.tree.leaves(argument), cast(Any, jax.tree.structure(argument))
        leaf_gradients = [None] * len(leaves) if by_argument[name] is None else tree.flatten_up_to(by_argument[name])
        gradients += [g for g, leaf in zip(leaf_gradients, leaves) if any(map(is_inexact, Case(leaf).arrays))]
    return gradients


def _assert_adjoint(
    actual: tuple[Arrays, Arrays],
    expected: tuple[Arrays, Arrays],
    allowed_error: float,
    label: str,
    min_scale: float = 1e-3,
) -> None:
    """Assert that two inner products agree. `min_scale` keeps rounding noise from failing a derivative of zero."""
    actual_terms, expected_terms = (
        np.concatenate(
            [np.zeros(0), *((widen_to_double(a) * widen_to_double(b)).real.ravel() for a, b in zip(*pair, strict=True))]
        )
        for pair in (actual, expected)
    )
    scale = max(float(np.linalg.norm(actual_terms)), float(np.linalg.norm(expected_terms)), min_scale)
    if not abs(actual_terms.sum() - expected_terms.sum()) <= allowed_error * scale < np.inf:
        raise AssertionError(
            f"{label}: along a random direction the derivative is {actual_terms.sum()}, not {expected_terms.sum()}"
        )


def get_allowed_error(dtype: np.dtype, tolerance: Tolerance) -> float:
    # Derivatives lose a digit more than values do, and differences in float64 are accurate to about six.
    return min(max(10 * get_dtype_tolerance(dtype, tolerance or 1e-5), 1e-6), 0.1)


def _sample_noise(rng: np.random.Generator, template: Any) -> np.ndarray:
    real = np.asarray(rng.standard_normal(template.shape))
    return real + 1j * rng.standard_normal(template.shape) if jnp.iscomplexobj(template) else real


def _list_inexact_leaves(tree: Any) -> Arrays:
    return [y for y in jax.tree.leaves(tree) if is_inexact(y)]


def _widen_inexact_arrays(arrays: Arrays) -> Arrays:
    return [widen_to_double(x) if is_inexact(x) else x for x in arrays]


def _replace_arrays(arrays: Arrays, indices: Sequence[int], values: Arrays) -> Arrays:
    replacements = dict(zip(indices, values))
    return [replacements.get(i, x) for i, x in enumerate(arrays)]
