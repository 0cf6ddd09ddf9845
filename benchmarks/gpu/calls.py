"""The calls that the compile report covers: every op and its gradient in each dtype class, and the Paddle models."""

import dataclasses
import functools
import pathlib
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.support.row import Row, SizeSampler
from jaxops import paddle
from jaxops.testing import Case
from jaxops.testing.comparison import is_inexact
from tests.cost.probes import make_placeholder
from tests.project_spec import ProjectSpec
from tests.sampling import Sampler

ELEMENT_COUNT = 1 << 22
DTYPE_CLASSES = {
    "float32": ("float32",),
    "half": ("bfloat16", "float16"),
    "integer": ("int32", "uint32"),
    "narrow": ("int16", "uint8", "int8", "bool"),
    "64-bit": ("float64", "int64"),
    "complex": ("complex64",),
}
_DTYPE_NAMES = {name for names in DTYPE_CLASSES.values() for name in names}
_MAX_SAMPLE_COUNT = 10
# Code that is unrolled over such a count, usually the order of a matrix, takes seconds to compile.
_SLOW_COUNTS = range(3, 13)


@dataclasses.dataclass(frozen=True)
class Call:
    """`function` and `stock_function` take arrays of the types of `arrays`. A model has no `stock_function`."""

    op: str
    title: str
    function: Callable[..., Any]
    stock_function: Callable[..., Any] | None
    arrays: Sequence[Any]
    x64: bool = False
    is_primary: bool = True
    """True for an op's float32 call without a gradient, and for a model."""


@dataclasses.dataclass
class _DtypeClassSampler(Sampler):
    """Selects one of `dtypes` wherever a spec offers it, and generates no data."""

    dtypes: Sequence[str]
    avoids_slow_counts: bool
    has_selected_dtype: bool = False

    def sample_count(self, maximum: float, minimum: int = 1) -> int:
        count = super().sample_count(maximum, minimum)
        return max(2, minimum) if self.avoids_slow_counts and count in _SLOW_COUNTS else count

    def choose(self, *choices: Any) -> Any:
        if all(isinstance(choice, str) for choice in choices) and _DTYPE_NAMES.intersection(choices):
            members = [choice for choice in choices if choice in self.dtypes]
            self.has_selected_dtype |= bool(members)
            return super().choose(*members or choices[:1])
        return super().choose(*choices)

    def sample_values(self, shape: Any, dtype: str, distinct_count: int | None = None) -> np.ndarray:
        return make_placeholder(*np.atleast_1d(shape), dtype=jnp.dtype(dtype))


def _is_primary(class_name: str, is_gradient: bool) -> bool:
    return class_name == "float32" and not is_gradient


def _sample_case(spec: ProjectSpec, class_name: str, is_gradient: bool) -> Case | None:
    """None if the op has no such call. An op that offers no choice of dtype has the class "float32" only."""
    rng = np.random.default_rng(zlib.crc32(f"{spec.name} {class_name} {is_gradient}".encode()))
    for _ in range(_MAX_SAMPLE_COUNT):
        options = DTYPE_CLASSES[class_name], not _is_primary(class_name, is_gradient)
        sampler = _DtypeClassSampler(rng, np.random.default_rng(0), ELEMENT_COUNT, True, *options)
        case = spec.sample_case(sampler)
        is_in_class = sampler.has_selected_dtype or class_name == "float32"
        has_class_floats = any(is_inexact(x) and x.dtype.name in sampler.dtypes for x in case.arrays)
        if is_in_class and (has_class_floats or not is_gradient):
            return case.in_x64() if class_name == "64-bit" else case
    return None


def _bind_case(case: Case, op: Callable[..., Any], is_gradient: bool) -> Callable[..., Any]:
    """`op` as a function of the case's arrays, or the gradient of its squared results in all floating-point arrays."""
    function = case.bind(op)

    def compute_loss(*arrays: Any) -> Any:
        results = filter(is_inexact, jax.tree.leaves(function(*arrays)))
        return sum(((y * y.conj()).real.sum(dtype=float) for y in results), 0.0)

    return jax.grad(compute_loss, [i for i, x in enumerate(case.arrays) if is_inexact(x)]) if is_gradient else function


def generate_op_calls(spec: ProjectSpec) -> Iterator[Call]:
    for is_gradient in (False, True) if spec.derivatives else (False,):
        for class_name in DTYPE_CLASSES:
            if is_gradient and class_name in ("integer", "narrow"):
                continue
            if case := _sample_case(spec, class_name, is_gradient):
                function = _bind_case(case, spec.entry_points["jaxops"], is_gradient)
                stock_function = spec.jax_counterpart and _bind_case(case, spec.jax_counterpart, is_gradient)
                title = f"{'gradient of ' * is_gradient}{spec.name}{case}".replace("<class numpy.", "<")
                is_primary = _is_primary(class_name, is_gradient)
                yield Call(spec.name, title, function, stock_function, case.arrays, case.x64, is_primary)


def list_model_paths() -> list[pathlib.Path]:
    """The programs that Paddle saved for the tests."""
    directory = pathlib.Path(__file__).parents[2] / "tests" / "paddle" / "fixtures"
    return sorted([*directory.glob("*.json"), *directory.glob("*.pdmodel")])


def generate_model_calls(path: pathlib.Path) -> Iterator[Call]:
    """A model has the dtypes that it was saved with. Its inputs after the first stay constant, as in the tests."""
    sys.path.append(str(path.parents[1]))
    from record_fixtures import load_results

    program, (x, *constants) = paddle.load(path), load_results()["programs"][path.stem][0]
    case = Case(program.params, x, jax.random.key(0))

    def apply_model(params: Any, x: Any, key: Any) -> Any:
        return program.apply(params, x, *constants, key=key)

    for is_gradient in (False, True) if program.trainable else (False,):
        function = _bind_case(case, apply_model, is_gradient)
        yield Call("Paddle models", f"{'gradient of ' * is_gradient}{path.name}", function, None, case.arrays)


@functools.cache
def list_benchmark_rows() -> list[Row]:
    from benchmarks.rows import list_rows  # imports the peers

    return [row for _, row in list_rows(SizeSampler()) if row.tier != "sweep" and not row.varies_shape]


def generate_row_calls(index: int) -> Iterator[Call]:
    row = list_benchmark_rows()[index]
    case = Case(*row.make_inputs(np.random.default_rng(0)))
    functions = (case.bind(row.implementations[name]) for name in ("jaxops", "jax"))
    yield Call(row.op, row.title, *functions, case.arrays, case.x64)
