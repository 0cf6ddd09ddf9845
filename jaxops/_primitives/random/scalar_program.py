"""Programs that compute one element, written in JAX on scalars, and their evaluation on whole arrays.

A program is traced once. `evaluate_on_arrays` applies its jaxpr to arrays, and a CPU kernel translates the same jaxpr
to vector instructions. Its control flow is `compute_where`, and `lax.fori_loop` with constant bounds. On arrays, a loop
is unrolled if its `unroll` is set.
"""

import abc
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.extend.core
import jax.numpy as jnp
import numpy as np
from jax import lax

# The arithmetic of loop counters, which is constant once a loop is unrolled.
_NUMPY_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "convert_element_type": np.asarray,
}


def compute_where[T](condition: jax.Array, compute: Callable[[], T], default: T) -> T:
    """`compute()` if `condition`, and otherwise `default`. A kernel skips it if no lane of a vector needs it."""
    return lax.cond(condition, compute, lambda: default)


@functools.cache
def trace_program(function: Callable[..., Any], dtypes: tuple[np.dtype, ...]) -> Any:
    """The jaxpr of a function of scalars. It does not depend on the caller's mesh or x64 setting."""
    has_64_bits = any(dtype.itemsize == 8 for dtype in dtypes)
    with jax.enable_x64(has_64_bits), jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())):
        return jax.make_jaxpr(function)(*(jax.ShapeDtypeStruct((), dtype) for dtype in dtypes))


class Evaluator(abc.ABC):
    """An interpreter of programs. A subclass defines what a value is."""

    def evaluate_program(self, jaxpr: Any, *arguments: Any) -> list[Any]:
        values = dict(zip(jaxpr.invars, arguments, strict=True))

        def read_value(atom: Any) -> Any:
            is_literal = isinstance(atom, jax.extend.core.Literal)
            return self.convert_constant(np.asarray(atom.val, atom.aval.dtype)) if is_literal else values[atom]

        for equation in jaxpr.eqns:
            values.update(zip(equation.outvars, self._evaluate_equation(equation, *map(read_value, equation.invars))))
        return list(map(read_value, jaxpr.outvars))

    def _evaluate_equation(self, equation: Any, *operands: Any) -> Sequence[Any]:
        params = equation.params
        match equation.primitive.name:
            case "jit" | "custom_jvp_call":
                return self.evaluate_program(params.get("jaxpr") or params["call_jaxpr"], *operands)
            case "cond":
                default, compute = (
                    functools.partial(self.evaluate_program, branch, *operands[1:]) for branch in params["branches"]
                )
                return self.apply_condition(operands[0], compute, default())
            case "scan":
                constant_count = len(operands) - len(equation.outvars)
                step = functools.partial(self.evaluate_program, params["jaxpr"], *operands[:constant_count])
                return self.apply_loop(params["length"], params["unroll"] != 1, step, operands[constant_count:])
        return [self.apply_primitive(equation, *operands)]

    @abc.abstractmethod
    def convert_constant(self, constant: np.ndarray) -> Any: ...

    @abc.abstractmethod
    def apply_primitive(self, equation: Any, *operands: Any) -> Any: ...

    @abc.abstractmethod
    def apply_condition(self, index: Any, compute: Callable[[], list[Any]], defaults: list[Any]) -> Sequence[Any]:
        """`compute()` for the elements whose int32 `index` is 1, and `defaults` for those where it is 0."""

    @abc.abstractmethod
    def apply_loop(
        self, length: int, is_unrolled: bool, step: Callable[..., list[Any]], state: Sequence[Any]
    ) -> Sequence[Any]: ...


def evaluate_on_arrays(
    function: Callable[..., Any], *arrays: jax.Array, is_strict: bool = True, loop_counter: jax.Array | None = None
) -> jax.Array:
    """A program with one result, applied to arrays of one rank above 0. XLA fuses it into one loop.

    XLA contracts `a * b + c` and rewrites quotients, differently in each fusion. With `is_strict`, every operation is
    rounded as written: a -0.0 that XLA cannot see is added to each product, which `fma(a, b, -0.0)` does at no cost.
    That zero depends on `loop_counter`, so that XLA does not hoist intermediate arrays out of a loop and store them.
    """
    shape = lax.broadcast_shapes(*(x.shape for x in arrays))
    evaluator = _ArrayEvaluator(shape, is_strict, loop_counter)
    jaxpr = trace_program(function, tuple(x.dtype for x in arrays))
    return evaluator.evaluate_program(jaxpr, *map(evaluator.prevent_rewrites, arrays))[0]


class _ArrayEvaluator(Evaluator):
    def __init__(self, shape: tuple[int, ...], is_strict: bool, loop_counter: jax.Array | None) -> None:
        self._shape, self._is_strict, self._loop_counter = shape, is_strict, loop_counter
        # Each distinct broadcast is emitted once, which shortens the lowered program.
        self._broadcasts: dict[Any, jax.Array] = {}

    def prevent_rewrites(self, x: Any) -> Any:
        if not self._is_strict or not x.ndim or x.dtype.kind != "f":  # XLA folds scalars, which are constants
            return x
        if (key := (x.dtype, x.shape)) not in self._broadcasts:
            zero, _ = lax.optimization_barrier((np.array(-0.0, x.dtype), self._loop_counter))
            self._broadcasts[key] = jnp.broadcast_to(zero, x.shape)
        return lax.add(x, self._broadcasts[key])

    def convert_constant(self, constant: np.ndarray) -> np.ndarray:
        return constant

    def apply_primitive(self, equation: Any, *operands: Any) -> Any:
        name = equation.primitive.name
        if name in _NUMPY_FUNCTIONS and all(isinstance(x, np.ndarray) for x in operands):
            with np.errstate(all="ignore"):
                return np.asarray(_NUMPY_FUNCTIONS[name](*operands), equation.outvars[0].aval.dtype)
        operands = self._broadcast_operands(*operands)
        result = lax.add(*operands) if name == "add_any" else equation.primitive.bind(*operands, **equation.params)
        return self.prevent_rewrites(result) if name in ("mul", "div", "sqrt") else result

    def _broadcast_operands(self, *operands: Any) -> tuple[Any, ...]:
        shape = lax.broadcast_shapes(*(x.shape for x in operands))

        def broadcast_operand(x: Any) -> jax.Array:
            if not isinstance(x, np.ndarray):
                return jnp.broadcast_to(x, shape)
            if (key := (x.dtype, shape, x.tobytes())) not in self._broadcasts:
                self._broadcasts[key] = jnp.broadcast_to(x, shape)
            return self._broadcasts[key]

        return tuple(x if x.shape == shape else broadcast_operand(x) for x in operands)

    def apply_condition(self, index: Any, compute: Callable[[], list[Any]], defaults: list[Any]) -> list[Any]:
        condition = lax.ne(index, np.int32(0))
        return [lax.select(*self._broadcast_operands(condition, *pair)) for pair in zip(compute(), defaults)]

    def apply_loop(
        self, length: int, is_unrolled: bool, step: Callable[..., list[Any]], state: Sequence[Any]
    ) -> Sequence[Any]:
        if not is_unrolled:
            outer_broadcasts = dict(self._broadcasts)  # those in the body are not valid after it
            state = lax.fori_loop(0, length, lambda _, x: step(*x), [jnp.broadcast_to(x, self._shape) for x in state])
            self._broadcasts = outer_broadcasts
            return state
        for _ in range(length):
            state = step(*state)
        return state
