"""The spec of an op: its reference, test cases, derivatives and errors."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxops.testing.comparison import Tolerance, is_key


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, (np.ndarray, jax.Array))


class Case:
    """The arguments of one call. Arrays, at any depth, are traced; everything else is static.

    A case runs with x64 on if it holds a 64-bit array, and otherwise with x64 off. Each method returns a new case.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.args, self.kwargs = args, kwargs
        self.x64 = any(not is_key(x) and _requires_x64(x.dtype) for x in self.arrays)
        self.traceable = True
        self.kernels: Mapping[str, bool] = {}
        self.skipped: tuple[str, ...] = ()
        self.other_case: Case | None = None
        self.error: tuple[type[Exception], str] | None = None

    def reaches(self, *kernels: str) -> Self:
        """Require that these kernels, named as by `jaxops.explain` ("cpu:sort"), run."""
        return self._replace(kernels={**self.kernels, **dict.fromkeys(kernels, True)})

    def avoids(self, *kernels: str) -> Self:
        """Require that these kernels do not run."""
        return self._replace(kernels={**self.kernels, **dict.fromkeys(kernels, False)})

    def raises(self, error: type[Exception], match: str) -> Self:
        """For `OpSpec.errors`: the error's type, and a regular expression that its message must match."""
        return self._replace(error=(error, match))

    def eager_only(self) -> Self:
        """Never trace the arrays: the result's shape, or the error, depends on their values."""
        return self._replace(traceable=False)

    def in_x64(self, on: bool = True) -> Self:
        """Run with x64 on or off, whatever the arrays' dtypes."""
        return self._replace(x64=on)

    def skipping(self, *checks: str) -> Self:
        """Exclude the case from these checks, such as "derivatives" at a non-differentiable point."""
        return self._replace(skipped=(*self.skipped, *checks))

    def beside(self, *args: Any, **kwargs: Any) -> Self:
        """Set the second element of the `vmap` batch, where the default (flipped, floats halved) is not valid."""
        return self._replace(other_case=Case(*args, **kwargs))

    def astype(self, dtype: DTypeLike) -> Self:
        """Cast the first array that is not a PRNG key, and every other array of the same dtype."""
        source_dtype, dtype = next(x.dtype for x in self.arrays if not is_key(x)), jnp.dtype(dtype)
        cast_case = self.with_arrays([_cast_array(x, dtype) if x.dtype == source_dtype else x for x in self.arrays])
        return cast_case._replace(
            x64=Case(cast_case.arrays).x64, other_case=self.other_case and self.other_case.astype(dtype)
        )

    @property
    def arrays(self) -> list[Any]:
        """The traced arguments, flattened."""
        return [leaf for leaf in jax.tree.leaves((self.args, self.kwargs)) if _is_array(leaf)]

    def with_arrays(self, arrays: Sequence[Any]) -> Self:
        """The same call on other arrays, given in the order of `arrays`."""
        replacements = iter(arrays)
        args, kwargs = jax.tree.map(
            lambda leaf: next(replacements) if _is_array(leaf) else leaf, (self.args, self.kwargs)
        )
        return self._replace(args=args, kwargs=kwargs)

    def call(self, fn: Callable[..., Any]) -> Any:
        return fn(*self.args, **self.kwargs)

    def bind(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        """`fn` as a function of `*arrays` alone, ready for a JAX transformation."""
        return lambda *arrays: self.with_arrays(arrays).call(fn)

    def _replace(self, **changes: Any) -> Self:
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed

    def __repr__(self) -> str:
        def format_argument(value: Any) -> str:
            described = jax.tree.map(lambda x: f"{x.dtype}{list(x.shape)}" if _is_array(x) else x, value)
            return str(described).replace("'", "")

        keywords = (f"{name}={format_argument(value)}" for name, value in self.kwargs.items())
        return f"({', '.join([*map(format_argument, self.args), *keywords])})"


def _requires_x64(dtype: np.dtype) -> bool:
    return dtype.name in ("int64", "uint64", "float64", "complex128")


def _cast_array(x: Any, dtype: np.dtype) -> np.ndarray:
    x = np.asarray(x)
    if not jnp.issubdtype(dtype, jnp.complexfloating):
        x = x.real
    # Through int64, so that negative floats wrap into unsigned types in the same way on every machine.
    return (x.astype(np.int64) if jnp.issubdtype(dtype, jnp.integer) else x).astype(dtype)


@dataclasses.dataclass(frozen=True)
class Satisfies:
    """A reference for an op with many valid results. `check(result, *args, **kwargs)` asserts, on NumPy arrays."""

    check: Callable[..., object]


def hermitian(direction: np.ndarray) -> np.ndarray:
    """A `Derivatives.perturb` for an argument that represents a symmetric or Hermitian matrix."""
    return (direction + np.swapaxes(direction, -1, -2).conj()) / 2


@dataclasses.dataclass(frozen=True)
class Derivatives:
    """Which derivatives an op has. They are compared with finite differences of the reference, in float64.

    Args:
        wrt: indices or keywords of the differentiable arguments. Those that a case lacks, and arrays that are
            not floating-point, are ignored.
        modes: `("reverse",)` for an op with a `custom_vjp`.
        order: 2 also checks a Hessian-vector product.
        perturb: by index or keyword, a linear map from a random direction to a valid tangent of the argument.
        vjp: `(cotangent, *args, **kwargs)` to a tuple with the gradient of each argument in `wrt`, which replaces
            first-order finite differences. The cotangent has the structure of the result, with None for
            arrays that are not floating-point. A gradient of None is not compared.
    """

    wrt: Sequence[int | str] = (0,)
    modes: Sequence[Literal["forward", "reverse"]] = ("forward", "reverse")
    order: Literal[1, 2] = 1
    perturb: Mapping[int | str, Callable[[np.ndarray], np.ndarray]] = dataclasses.field(default_factory=dict)
    vjp: Callable[..., Sequence[Any]] | None = None

    def __post_init__(self) -> None:
        if not self.modes or not set(self.modes) <= {"forward", "reverse"}:
            raise ValueError(f"Derivatives: `modes` is {self.modes!r}. Pass a tuple of 'forward', 'reverse' or both.")


@dataclasses.dataclass(frozen=True, eq=False)
class OpSpec:
    """An op, its reference and the calls to check.

    Args:
        fn: the op.
        reference: the same function on NumPy arrays, or a `Satisfies`. With x64 off its 64-bit results are narrowed.
        cases: calls that go through every check.
        more_cases: calls that go through "values", "kernels" and "implementations" only, without derivatives.
        dtypes: the first case goes through those three checks again in each of these (`Case.astype`).
        derivatives: None for an op that has none.
        errors: calls that must fail, each marked with `Case.raises`.
        tolerance: as in `assert_same`; 0 requires equal bits.
        name: for messages and test names; by default `fn`'s own.
    """

    fn: Callable[..., Any]
    reference: Callable[..., Any] | Satisfies
    cases: Sequence[Case]
    more_cases: Sequence[Case] = ()
    dtypes: Sequence[DTypeLike] = ()
    derivatives: Derivatives | None = None
    errors: Sequence[Case] = ()
    tolerance: Tolerance = 1e-5
    name: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", self.name or getattr(self.fn, "__name__", "op"))
        if not self.cases:
            raise ValueError(f"OpSpec: `cases` of {self.name} is empty. Pass a list of at least one case.")
        for field in ("cases", "more_cases"):
            if wrong_types := [type(case).__name__ for case in getattr(self, field) if not isinstance(case, Case)]:
                raise ValueError(
                    f"OpSpec: `{field}` of {self.name} has an element of type {wrong_types[0]}. Write Case(x, ...)."
                )
        for case in self.errors:
            if not case.error:
                raise ValueError(
                    f"OpSpec: the case {case} in `errors` of {self.name} has no error. Add .raises(ValueError, 'text')."
                )

    @functools.cached_property
    def all_cases(self) -> tuple[Case, ...]:
        """`cases`, `more_cases`, and the first case in each of `dtypes` and with x64 on."""
        first = self.cases[0]
        # A kernel may not support every dtype, so the first case's `reaches` and `avoids` are not inherited.
        variations = [first.astype(dtype)._replace(kernels={}) for dtype in self.dtypes]
        variations = [case for case in variations if repr(case) != repr(first)]
        if not any(case.x64 for case in (first, *variations)):
            variations.append(first.in_x64())
        return (*self.cases, *self.more_cases, *variations)
