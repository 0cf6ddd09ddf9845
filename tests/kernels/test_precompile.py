"""`precompile_kernels` reaches every kernel, and leaves nothing to compile for usual calls."""

import ast
import os
import pathlib

import pytest

import jaxops
from tests.processes import run_script

KERNEL_DIRECTORY = pathlib.Path(jaxops.__file__).parent / "_kernels"
PRELUDE = "from jaxops._commands import precompile"
RUN_UNTIL_EXIT = """
    try:
        precompile.precompile_kernels()
    except SystemExit as error:
        print(error.code)
"""


def list_kernel_names():
    """`<module>.<function>` for each function under `@kernel`, or under a decorator such as `@tile_kernel`."""
    return {
        f"{path.stem}.{node.name}"
        for path in KERNEL_DIRECTORY.rglob("*.py")
        for node in ast.parse(path.read_text(encoding="utf-8")).body
        if isinstance(node, ast.FunctionDef) and any(ast.unparse(x).endswith("kernel") for x in node.decorator_list)
    }


@pytest.mark.slow
@pytest.mark.skipif(os.process_cpu_count() == 1, reason="some kernels only combine the results of several threads")
def test_every_kernel_is_reached():
    record_kernels = """
        from jaxops._kernels.cpu.ffi import launch
        def record_kernel(kernel, kinds):
            print(f"{kernel.__module__.rpartition('.')[2]}.{kernel.__name__}")
            return 1, None
        launch._load_kernel, launch._register_kernel = record_kernel, lambda *arguments: None
        precompile._DTYPES_BY_X64 = {False: precompile._DTYPES_BY_X64[False]}
        for lower_call in precompile.list_lowering_steps():
            lower_call()
    """
    reached_names = set(run_script(PRELUDE, record_kernels).stdout.split())
    # These modules create their kernels in a function, for each program and dtype.
    generated_names = {name for name in reached_names if name.startswith(("sampler.", "normalize_gammas."))}
    assert {"sampler.gamma_float32_float32", "normalize_gammas.normalize_rows"} <= generated_names
    assert reached_names - generated_names == list_kernel_names() - {"self_test._add_offset"}


@pytest.mark.slow
def test_process_after_precompiling_compiles_nothing(tmp_path):
    environment = {"NUMBA_CACHE_DIR": tmp_path}
    select_dtypes = "precompile._DTYPES_BY_X64 = {False: ['float32']}"
    process = run_script(PRELUDE, select_dtypes, "precompile.precompile_kernels()", environment=environment)
    assert str(tmp_path) in process.stdout and "100%" in process.stderr
    run_calls = """
        import jax, jaxops, numba.core.event, numpy as np
        x = np.random.default_rng(0).standard_normal(300_001, np.float32)
        matrices = np.tile(np.eye(7, dtype=np.float32), (500, 1, 1))
        with numba.core.event.install_recorder("numba:compile") as recorder:
            assert np.array_equal(jaxops.argsort(x), np.argsort(x, kind="stable"))
            assert np.array_equal(jaxops.unique(x), np.unique(x))
            assert jaxops.unique_padded(x).count == np.unique(x).size
            assert np.allclose(jax.grad(lambda a: jaxops.cholesky(a).sum())(matrices)[:, 0, 0], 0.5)
        assert not recorder.buffer
        assert jaxops.explain(jaxops.argsort, x)[0].is_kernel
    """
    assert not run_script(run_calls, environment=environment).stderr


def test_missing_numba_is_reported():
    process = run_script("import sys; sys.modules['numba'] = None", PRELUDE, RUN_UNTIL_EXIT)
    assert "needs numba. Install jaxops[cpu]" in process.stdout


@pytest.mark.slow
def test_unwritable_cache_is_reported(tmp_path):
    (tmp_path / "file").touch()
    process = run_script(PRELUDE, RUN_UNTIL_EXIT, environment={"NUMBA_CACHE_DIR": tmp_path / "file/cache"})
    assert "Set NUMBA_CACHE_DIR to a writable directory" in process.stdout
