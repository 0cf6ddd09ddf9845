"""The kernels' Numba target computes what Python does, and leaves the host program's Numba and interpreter alone."""

import gc
import itertools
import sys

import numba
import numpy as np
import pytest
from numba import types

from jaxops._core.kernel_loading import KernelUnavailableError
from jaxops._kernels.cpu.compiler.loops import scalar_range
from jaxops._kernels.cpu.compiler.target import translate_function
from jaxops._kernels.cpu.ffi import allocate_output, jit_function, kernel, launch_kernel
from tests.processes import run_script


def assert_matches_python(function, cases, *arguments, column_count):
    """`function` writes one row of results for each case."""
    cases = np.array(list(cases))
    expected = np.zeros((len(cases), column_count), np.int64)
    for task in range(len(cases)):
        function(task, len(cases), cases, *arguments, expected)
    (actual,) = launch_kernel(function, len(cases), cases, *arguments, allocate_output(expected.shape, np.int64))
    np.testing.assert_array_equal(actual, expected)


@jit_function
def hash_values(values):
    result = 0
    for value in values:
        result = (31 * result + value + 100) % 1_000_003
    return result


@jit_function
def hash_matrix(matrix):
    result = 1000 * matrix.size + 10 * matrix.shape[0] + matrix.shape[1]
    for i in range(len(matrix)):
        for j in scalar_range(matrix.shape[1]):
            result = (31 * result + matrix[i, j]) % 1_000_003
    return result


@kernel
def iterate_ranges(task, task_count, cases, results):
    start, stop, step = cases[task, 0], cases[task, 1], cases[task, 2]
    results[task, 0] = hash_values(range(stop))
    results[task, 1] = hash_values(range(start, stop))
    results[task, 2] = hash_values(range(start, stop, step))
    results[task, 3] = len(range(start, stop, step))


def test_ranges():
    cases = itertools.product(range(-4, 5), range(-4, 5), (-5, -2, -1, 1, 2, 3, 9))
    assert_matches_python(iterate_ranges, cases, column_count=4)


def test_range_with_a_zero_step_raises():
    with pytest.raises(RuntimeError, match="a CPU kernel failed"):
        launch_kernel(iterate_ranges, 1, np.array([[0, 5, 0]]), allocate_output((1, 4), np.int64))


@kernel
def slice_arrays(task, task_count, cases, x, results):
    start, stop, index = cases[task, 0], cases[task, 1], cases[task, 2]
    results[task, 0] = hash_matrix(x[index, start:stop])
    results[task, 1] = hash_matrix(x[start:, index, :stop])
    results[task, 2] = hash_matrix(x[:, start:stop][index])
    results[task, 3] = hash_matrix(x[start:stop:2, ::-1, index])
    results[task, 4] = x[index, index, -1] + x[:, 1][index][index]


def test_indexing_and_slicing():
    cases = itertools.product(range(-7, 8), range(-7, 8), (-3, -1, 0, 2))
    assert_matches_python(slice_arrays, cases, np.arange(60).reshape(3, 4, 5), column_count=5)


@kernel
def find_extremes(task, task_count, cases, results):
    a, b = cases[task, 0], cases[task, 1]
    results[task, 0], results[task, 1] = min(a, b, 1), max(np.int8(a), b)
    results[task, 2], results[task, 3] = 2 * max(a / 2, b), min((a, b))


def test_min_and_max():
    assert_matches_python(find_extremes, itertools.product(range(-2, 3), repeat=2), column_count=4)


def test_scalar_range_marks_only_its_own_loop():
    def fill_twice(x):
        for i in range(len(x)):
            x[i] = 1
        for i in scalar_range(len(x)):
            x[i] = 2

    with numba.core.compiler_lock.global_compiler_lock:
        library = translate_function(fill_twice, types.none(types.int64[::1]), is_c_function=False)
    assert library.get_llvm_str().count("!llvm.loop") == 1


call_undefined_function = types.ExternalFunction("jaxops_undefined_function", types.int64())


def test_undefined_symbol_is_an_error_and_not_an_abort():
    @kernel
    def write_undefined(task, task_count, y):
        y[0] = call_undefined_function()

    with pytest.raises(KernelUnavailableError) as caught:
        launch_kernel(write_undefined, 1, allocate_output(1, np.int64))
    assert "jaxops_undefined_function is undefined" in str(caught.value.__cause__)


def test_failed_translation_restores_the_interpreter_settings():
    @kernel
    def write_string(task, task_count, y):
        y[0] = "text"

    settings = gc.isenabled(), sys.getswitchinterval()
    with pytest.raises(KernelUnavailableError):
        launch_kernel(write_string, 1, allocate_output(1, np.int64))
    assert (gc.isenabled(), sys.getswitchinterval()) == settings


@pytest.mark.slow
def test_host_program_compiles_its_own_functions_between_kernels(tmp_path):
    script = """
        import jaxops, numba, numpy as np
        x = np.random.default_rng(0).integers(0, 99, 5000, np.int32)

        def check_own_function():
            def summarize(x):
                return np.sort(x[1:])[min(3, len(x))] + max(x[0], 7) + abs(x[2]) + np.zeros(3).sum() + len({1: "a"})
            assert numba.njit(summarize)(x) == summarize(x)

        assert np.array_equal(jaxops.cumsum(x), np.cumsum(x))
        check_own_function()
        assert np.array_equal(jaxops.argsort(x), np.argsort(x, kind="stable"))
        check_own_function()
    """
    assert not run_script(script, environment={"NUMBA_CACHE_DIR": tmp_path}).stderr
