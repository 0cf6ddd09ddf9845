"""Kernels under threads, worker processes, interrupts and unusual installations."""

import concurrent.futures
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time

import jax
import numpy as np
import pytest

import jaxops
from tests.processes import copy_package, run_script

X = np.random.default_rng(0).normal(size=200_000).astype(np.float32)

PRELUDE = """
import jax, numpy as np, jaxops
x = np.random.default_rng(0).normal(size=200_000).astype(np.float32)
def check_sort(implementation="cpu:sort"):
    assert np.array_equal(jaxops.sort(x), np.sort(x))
    (choice,) = [c for c in jaxops.explain(jaxops.sort, x) if c.primitive == "sort"]
    assert choice.implementation.startswith(implementation), choice
    return choice
"""


def run_with_prelude(script, setup="", **options):
    run_script(setup, PRELUDE, script, **options)


def test_sixteen_threads_beside_one_that_holds_the_gil():
    stop = threading.Event()

    def hold_gil():
        while not stop.is_set():
            sum(range(10_000))

    def check_sort_and_unique(seed):
        x = np.roll(X, seed)[: 140_000 + seed % 2]
        return np.array_equal(jaxops.sort(x), np.sort(x)) and np.array_equal(jaxops.unique(x), np.unique(x))

    assert check_sort_and_unique(0) and check_sort_and_unique(
        1
    )  # compiling in Python would be slow while the GIL is contended
    with concurrent.futures.ThreadPoolExecutor(17) as pool:
        pool.submit(hold_gil)
        try:
            assert all(pool.map(check_sort_and_unique, range(48)))
        finally:
            stop.set()


def test_donated_input():
    operand = jax.numpy.array(X)
    np.testing.assert_array_equal(jax.jit(jaxops.sort, donate_argnums=0)(operand), np.sort(X))
    assert operand.is_deleted()


def test_explain_gives_the_reason_for_rejecting_a_kernel():
    assert "fewer than 1024" in repr(jaxops.explain(jaxops.sort, X[:10]))
    assert "portable() is on" in repr(jaxops.explain(jaxops.portable()(jaxops.sort), X))
    assert repr(jaxops.explain(jaxops.unique, X)) == "distinct(float32[200000]): cpu:distinct"


def test_explain_reports_eager_calls_that_are_already_compiled():
    ids = np.arange(5000, dtype=np.int32)
    jaxops.bincount(ids)
    for _ in range(2):
        assert repr(jaxops.explain(jaxops.bincount, ids)) == "segment(int32[5000]): cpu:segment"


def test_explain_reports_small_eager_calls_on_the_host():
    assert jaxops.explain(jaxops.unique, X[:10])[0][:3] == ("distinct", "float32[10]", "numpy")
    assert jaxops.explain(lambda x: jaxops.sort(x[x > 0]), X)[0].implementation == "cpu:sort"


def test_import_loads_no_optional_dependency():
    run_with_prelude("""
        import sys
        heavy = sys.modules.keys() & {"numba", "chex", "paddle", "jaxops.paddle", "jax.experimental.pallas"}
        assert not heavy, heavy
        jax.config.update("jax_num_cpu_devices", 3)  # raises once a backend has started
    """)


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity masks")
def test_one_core():
    run_with_prelude("check_sort()", "import os; os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})")


@pytest.mark.slow
def test_exit_with_work_in_flight():
    run_with_prelude("check_sort(); pending = [jaxops.sort(x) for _ in range(50)]")


@pytest.mark.slow
def test_a_thread_that_outlives_the_main_one():
    run_with_prelude("""
        import os, threading
        def run_after_main_thread():
            threading.main_thread().join()
            try:
                assert np.array_equal(jaxops.unique(x), np.unique(x))
                check_sort()
            except BaseException:
                os._exit(1)
        jaxops.unique(x), check_sort()
        threading.Thread(target=run_after_main_thread).start()
    """)


@pytest.mark.slow
def test_without_the_kernel_package(tmp_path):
    copy_package(tmp_path, "_kernels")
    run_with_prelude("check_sort('portable')", cwd=tmp_path)


@pytest.mark.slow
def test_multiprocessing_workers():
    run_with_prelude("""
        import multiprocessing
        check_sort()
        with multiprocessing.get_context("spawn").Pool(2) as pool:
            assert all(np.array_equal(y, np.sort(x)) for y in pool.map(jaxops.sort, [x] * 4))
    """)


@pytest.mark.slow
def test_the_persistent_compilation_cache(tmp_path):
    settings = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    run_with_prelude("check_sort()", environment=settings)
    entries = set(tmp_path.iterdir())
    run_with_prelude("check_sort()", environment=settings)
    assert entries and set(tmp_path.iterdir()) == entries


@pytest.mark.slow
def test_ctrl_c():
    script = PRELUDE + textwrap.dedent("""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        check_sort(), jaxops.unique(x)
        try:
            print(flush=True)
            while True:
                jaxops.sort(x).block_until_ready(), jaxops.unique(x)
        except KeyboardInterrupt:
            check_sort()
    """)
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            time.sleep(0.3)
            process.send_signal(signal.SIGINT)
            assert process.wait(timeout=120) == 0
        finally:
            process.kill()


@pytest.mark.slow
def test_memory_is_constant_over_100_000_calls():
    run_with_prelude("""
        import resource
        operand = jax.numpy.asarray(x[:2048].reshape(2, -1).repeat(8, 0))
        find_maxima = jax.jit(lambda x: jaxops.top_k(x, 1))
        def measure_peak_memory(calls):
            for _ in range(calls):
                jax.block_until_ready(find_maxima(operand))
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        before = measure_peak_memory(5_000)
        assert measure_peak_memory(100_000) < 1.02 * before
    """)


@pytest.mark.parametrize("op", ["sort", "argsort", "median", "mode", "unique_padded", "flatnonzero", "histogram"])
def test_lengths_past_int32_are_rejected_while_tracing(op):
    with pytest.raises(ValueError, match="longer than"):
        jax.eval_shape(getattr(jaxops, op), jax.ShapeDtypeStruct((2**31,), np.int8))
