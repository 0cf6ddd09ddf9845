"""The tables that are keyed by operator type, and the public functions that list and extend the mappers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from jaxops.paddle.values import as_array

Slots = dict[str, list[Any]]
Attrs = Mapping[str, Any]


class Mapper(Protocol):
    """Computes the output slots of an operator from its input slots and attributes."""

    @property
    def uses_key(self) -> bool:
        """Whether the operator can consume a PRNG key."""

    def get_validation_errors(self, inputs: Mapping[str, Sequence[Any]], attrs: Attrs) -> list[str]:
        """One message for each invalid or unsupported slot or attribute. It does not read the tensors."""

    def should_compile(self, inputs: Slots, attrs: Attrs) -> bool:
        """Whether all `inputs` can be traced, and later calls are likely to have the same `attrs`."""

    def __call__(self, inputs: Slots, attrs: Attrs, key: jax.Array | None, *, fold: bool) -> Slots:
        """Compute the outputs. `fold` enables constant folding: constant inputs may then give constant outputs."""


@dataclass(frozen=True)
class OperatorTraits:
    """Properties of an operator type. They still apply after `register` has replaced its mapper."""

    statistics_slots: tuple[str, ...] = ()  # the input slots of running statistics, which are not trainable
    accepts_unset_operands: bool = False  # whether it may read the outputs of a conditional block that did not run


MAPPERS: dict[str, Mapper] = {}
_TRAITS = {
    "batch_norm": OperatorTraits(statistics_slots=("Mean", "Variance")),
    "select_input": OperatorTraits(accepts_unset_operands=True),
}


def get_traits(op_type: str) -> OperatorTraits:
    return _TRAITS.get(op_type, OperatorTraits())


@dataclass(frozen=True)
class _UserMapper:
    function: Callable[..., Any]
    uses_key: bool

    def get_validation_errors(self, inputs: Mapping[str, Sequence[Any]], attrs: Attrs) -> list[str]:
        return []

    def should_compile(self, inputs: Slots, attrs: Attrs) -> bool:
        return False

    def __call__(self, inputs: Slots, attrs: Attrs, key: jax.Array | None, *, fold: bool) -> Slots:
        arrays = {slot: as_array(tensors) for slot, tensors in inputs.items()}
        outputs = self.function(arrays, dict(attrs), *([key] if self.uses_key else []))
        if not isinstance(outputs, Mapping):
            raise TypeError(f"a mapper must return a dict such as {{'Out': [y]}}, not {type(outputs).__name__}")
        return {slot: as_slot(tensors) for slot, tensors in outputs.items()}


def register[F: Callable[..., Any]](op_type: str, *, random: bool = False) -> Callable[[F], F]:
    """Return a decorator that registers a function as the mapper of `op_type`, replacing any existing mapper.

    The function is called as `mapper(inputs, attrs)` and returns the outputs. Inputs and outputs are dicts from slot
    name to a list of arrays. With `random=True` it is called as `mapper(inputs, attrs, key)`, where `key` is None if
    the caller passed none. Register a mapper before calling `load`.

    A `.json` program has no slot names, so a new type receives all of its operands in slot `X` (None for an omitted
    one) and returns all of its results in slot `Out`.

    ```python
    @jaxops.paddle.register("softsign")
    def softsign(inputs, attrs):
        (x,) = inputs["X"]
        return {"Out": [x / (1 + abs(x))]}
    ```
    """
    if not isinstance(op_type, str):
        raise TypeError(f'register: `op_type` must be a string, as in @register("softsign"), but is {op_type!r}')

    def decorate_function(function: F) -> F:
        MAPPERS[op_type] = _UserMapper(function, random)
        return function

    return decorate_function


def supported_ops() -> list[str]:
    """Return the sorted operator types that have a mapper, including those added with `register`.

    These are the types that `run_op` accepts, under their Paddle 2 names.

    >>> "conv2d" in jaxops.paddle.supported_ops()
    True
    """
    return sorted(MAPPERS)


@contextmanager
def add_error_context(context: str) -> Iterator[None]:
    """Prefix `context`, such as an operator or input name, to the message of an error about invalid arguments."""
    try:
        yield
    except (ValueError, TypeError, IndexError, ArithmeticError) as error:
        error_type = TypeError if isinstance(error, TypeError) else ValueError
        raise error_type(f"{context}: {str(error).removeprefix(f'{context}: ')}") from error


def as_slot(tensors: Any) -> list[Any]:
    """Convert a slot's value to a list of arrays. One array, or one flat list of numbers, becomes a list of one."""
    is_list = isinstance(tensors, list | tuple) and not any(type(item) in (bool, int, float) for item in tensors)
    return [as_tensor(tensor) for tensor in (tensors if is_list else [tensors])]


def as_tensor(value: Any) -> Any:
    """Convert `value` to a JAX array if it contains any, and otherwise to a NumPy array."""
    if isinstance(value, jax.Array):
        return value
    if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(value)):
        return jnp.asarray(value)
    array = np.asarray(value)
    if not (jnp.issubdtype(array.dtype, jnp.number) or array.dtype == bool):
        raise TypeError(f"expected an array of numbers, but got {value!r:.60}")
    return array
