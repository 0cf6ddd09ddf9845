"""The compile report counts known programs correctly, and each of its criteria can fail."""

import dataclasses
import importlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxops
from benchmarks.gpu.calls import DTYPE_CLASSES, Call, generate_op_calls
from benchmarks.gpu.compiler import compile_for_gpu
from benchmarks.gpu.criteria import Exemption, find_failures, find_violations
from tests.specs import SPECS_BY_NAME

pytestmark = pytest.mark.live

LENGTH = 1 << 20
VECTOR, VECTOR_BYTES = jax.ShapeDtypeStruct((LENGTH,), np.int32), 4 * LENGTH


@pytest.fixture(scope="module", autouse=True)
def report():
    pytest.importorskip("jax_cuda13_plugin")
    return importlib.import_module("benchmarks.gpu.compile_report")


def count_program(function, *arrays):
    return compile_for_gpu(function, arrays or [VECTOR], generates_code=False).counts


def make_call(function, stock_function=jnp.sort):
    return Call("sort", "sort(int32[1M])", function, stock_function, [VECTOR])


@pytest.mark.parametrize(
    ("function", "expected_vector_count"),
    [
        (lambda x: 2 * x + 1, 2),
        (lambda x: 2 * lax.optimization_barrier(x + 1), 4),
        (lambda x: x[: LENGTH // 4] + 1, 0.5),
        (lambda x: x[::2] + 1, 1.5),  # every sector is read
        (lambda x: x[x[:16]], 0),
        (lambda x: jnp.zeros(16, x.dtype).at[x].add(1), 1),
        (jnp.sort, 1 + 4 * 2),  # a histogram, and a pass for each byte
    ],
)
def test_bytes_of_known_programs(function, expected_vector_count):
    assert count_program(function).byte_count / VECTOR_BYTES == pytest.approx(expected_vector_count, abs=0.01)


def test_a_loop_of_known_length_counts_each_iteration():
    def count_loop(trip_count):
        return count_program(lambda x: lax.fori_loop(0, trip_count, lambda _, x: x * x + 1, x))

    assert count_loop(50).byte_count - count_loop(40).byte_count == pytest.approx(20 * VECTOR_BYTES, rel=0.01)
    assert count_loop(50).synchronization_count == 0


def test_stopping_before_code_generation_changes_no_count():
    def find_distinct(x):
        return jnp.unique(x, size=100, return_counts=True)

    program = compile_for_gpu(find_distinct, [VECTOR])
    assert program.counts == count_program(find_distinct)
    assert program.temporary_bytes >= VECTOR_BYTES


def sort_conditionally(x):
    return lax.cond(x[0] > 0, jnp.sort, jnp.negative, x)


def shift_until_zero(x):
    return lax.while_loop(lambda x: x[0] != 0, lambda x: x >> 1, x)


def sort_short_rows(x):
    return jnp.sort(x.reshape(-1, 64))


def sort_and_copy(x):
    return 2 * lax.optimization_barrier(jnp.sort(x + 1))


def call_cpu_library(x):
    return lax.linalg.schur(x[:16].reshape(4, 4).astype(np.float32))


@pytest.mark.parametrize(
    ("function", "expected_criteria"),
    [
        (jaxops.sort, []),
        (call_cpu_library, ["compilation"]),
        (sort_conditionally, ["synchronization"]),
        (shift_until_zero, ["synchronization"]),
        (sort_short_rows, ["comparison sort"]),
        (sort_and_copy, ["bytes"]),
    ],
)
def test_each_criterion_can_fail(report, function, expected_criteria):
    assert [x.criterion for x in find_violations(report.compare_call(make_call(function)))] == expected_criteria


def test_an_exemption_covers_only_its_calls_its_criterion_and_its_excess(report):
    comparison, exemption = report.compare_call(make_call(sort_and_copy)), Exemption(r"sort\(int32", "bytes", 1.5, "")
    assert find_failures([comparison], [exemption]) == ([], {exemption})
    for change in ({"title_pattern": r"sort\(float"}, {"criterion": "synchronization"}, {"max_excess": 1.3}):
        (message,), used_exemptions = find_failures([comparison], [exemption._replace(**change)])
        assert "times stock JAX's bytes" in message and not used_exemptions


def test_a_public_op_without_a_compared_call_fails(report):
    comparison = report.compare_call(make_call(jaxops.sort))
    assert "sort" not in report.find_uncovered_ops([comparison])
    assert "argsort" in report.find_uncovered_ops([comparison])
    assert "sort" in report.find_uncovered_ops([dataclasses.replace(comparison, stock_program=None)])


def test_an_op_is_sampled_in_every_dtype_class_with_its_gradients():
    classes = {name: class_name for class_name, names in DTYPE_CLASSES.items() for name in names}
    calls = [
        (x.title.startswith("gradient"), classes[x.arrays[0].dtype.name])
        for x in generate_op_calls(SPECS_BY_NAME["sort"])
    ]
    gradients = [(True, name) for name in ("float32", "half", "64-bit", "complex")]
    assert calls == [(False, name) for name in DTYPE_CLASSES] + gradients
