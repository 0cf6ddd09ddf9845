"""The kernel cache never runs stale, mismatched or damaged code, and a kernel that does not load is only slower."""

import os
import subprocess
import sys
import sysconfig
import venv
import zipfile

import pytest

from tests.processes import copy_package, run_script

# `cumsum` of integers has the kernel that is quickest to compile among those that use vectors.
PRELUDE = """
    import warnings
    import jax, numpy as np, jaxops
    warnings.simplefilter("always")
    x = np.arange(5003, dtype=np.int32)

    def is_correct():
        return np.array_equal(jaxops.cumsum(x), np.cumsum(x))

    def check_cumsum(implementation="cpu:prefix_sum"):
        assert is_correct()
        (choice,) = jaxops.explain(jaxops.cumsum, x)
        assert choice.implementation == implementation, choice
        return choice
"""
CHECK_WITHOUT_COMPILING = """
    import numba.core.event
    with numba.core.event.install_recorder("numba:compile") as recorder:
        check_cumsum()
    assert not recorder.buffer
"""
VECTOR_ADDITION = "builder.fadd if floating else builder.add"


def replace_in_file(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


def list_entries(directory):
    entries = sorted(directory.rglob("*.nbc"))
    assert entries
    return entries


def build_wheel(package, version):
    path, metadata = package.parent / f"jaxops-{version}-py3-none-any.whl", f"jaxops-{version}.dist-info"
    with zipfile.ZipFile(path, "w") as wheel:
        for source in package.rglob("*.py"):
            wheel.write(source, source.relative_to(package.parent))
        wheel.writestr(f"{metadata}/METADATA", f"Metadata-Version: 2.1\nName: jaxops\nVersion: {version}\n")
        wheel.writestr(f"{metadata}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{metadata}/RECORD", "")
    return path


@pytest.mark.slow
@pytest.mark.parametrize("cache_directory", [None, "shared cache"])
def test_pip_upgrade_that_changes_only_simd(tmp_path, cache_directory):
    package = copy_package(tmp_path / "source")
    fixed_wheel = build_wheel(package, "2")
    replace_in_file(package / "_kernels/cpu/simd.py", VECTOR_ADDITION, VECTOR_ADDITION.replace(".add", ".xor"))
    faulty_wheel = build_wheel(package, "1")
    venv.create(tmp_path / "venv")
    (packages_directory,) = tmp_path.glob("venv/lib/python*/site-packages")
    (packages_directory / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    python = tmp_path / "venv/bin/python"
    environment = {"PYTHONPATH": None, "NUMBA_CACHE_DIR": cache_directory and tmp_path / cache_directory}

    for wheel, script in ((faulty_wheel, "assert not is_correct()"), (fixed_wheel, "check_cumsum()")):
        subprocess.run(
            [sys.executable, "-m", "pip", "--python", python, "install", "-qU", "--no-index", wheel], check=True
        )
        run_script(PRELUDE, script, python=python, cwd=tmp_path, environment=environment)
        list_entries(tmp_path / (cache_directory or "venv"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "source", ["_core/key_encoding.py", "_primitives/random/threefry.py", "_kernels/cpu/ffi/native.py"]
)
def test_every_source_that_kernels_compile_is_in_the_key(tmp_path, source):
    package, script = (
        copy_package(tmp_path),
        "from jaxops._kernels.cpu.ffi import cache; print(cache.get_source_digest())",
    )
    options = {"cwd": tmp_path, "environment": {"NUMBA_CACHE_DIR": tmp_path / "cache"}}
    before = run_script(script, **options).stdout
    with open(package / source, "a") as file:
        file.write("\nCONSTANT = 1\n")
    assert run_script(script, **options).stdout != before


@pytest.mark.slow
def test_upgrade_under_a_running_process_leaves_no_stale_entry(tmp_path):
    simd = copy_package(tmp_path) / "_kernels/cpu/simd.py"
    fixed_source = simd.read_text()
    replace_in_file(simd, VECTOR_ADDITION, VECTOR_ADDITION.replace(".add", ".xor"))
    options = {"cwd": tmp_path, "environment": {"NUMBA_CACHE_DIR": tmp_path / "cache"}}
    upgrade = f"import pathlib, jaxops._kernels.cpu.simd; pathlib.Path({str(simd)!r}).write_text({fixed_source!r})"
    run_script(PRELUDE, upgrade, "assert not is_correct()", **options)
    run_script(PRELUDE, "check_cumsum()", **options)


@pytest.mark.slow
def test_cache_shared_by_hosts_of_two_vector_widths(tmp_path):
    environment = {"NUMBA_CACHE_DIR": tmp_path, "NUMBA_CPU_NAME": "generic"}
    for vector_bytes, is_cached in ((64, False), (32, False), (64, True)):
        mock_host = f"""
            from llvmlite import binding
            features = binding.get_host_cpu_features()
            features["avx512f"] = {vector_bytes == 64}
            binding.get_host_cpu_features = lambda: features
        """
        check_matrices = f"""
            a = np.broadcast_to(np.float32([[4, 2], [2, 5]]), (1000, 2, 2))
            assert (jaxops.cholesky(a) == np.float32([[[2, 0], [1, 2]]])).all()
            assert jaxops._kernels.cpu.simd.VECTOR_BYTES == {vector_bytes}
        """
        check = CHECK_WITHOUT_COMPILING if is_cached else "check_cumsum()"
        run_script(mock_host, PRELUDE, check, check_matrices, environment=environment)


def test_damaged_entries_are_recompiled(tmp_path):
    environment = {"NUMBA_CACHE_DIR": tmp_path}
    run_script(PRELUDE, "check_cumsum()", environment=environment)
    entries = list_entries(tmp_path)
    first_entry = entries[0].read_bytes()
    corruptions = [
        lambda data: data[: len(data) // 2],
        lambda data: b"",
        lambda data: data[:999] + bytes([data[999] ^ 1]) + data[1000:],
        lambda data: first_entry,
    ]
    for entry, corrupt in zip(entries, corruptions, strict=True):
        entry.write_bytes(corrupt(entry.read_bytes()))
    assert not run_script(PRELUDE, "check_cumsum()", environment=environment).stderr
    run_script(PRELUDE, CHECK_WITHOUT_COMPILING, environment=environment)


@pytest.mark.slow
def test_full_disk_costs_only_the_caching(tmp_path):
    limit_file_size = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    environment = {"NUMBA_CACHE_DIR": tmp_path, "PYTHONDONTWRITEBYTECODE": 1}
    assert not run_script(PRELUDE, limit_file_size, "check_cumsum()", environment=environment).stderr
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


@pytest.mark.slow
def test_no_writable_cache_directory(tmp_path):
    # A file with the name of each cache directory stops root as well.
    for module in copy_package(tmp_path).rglob("__init__.py"):
        (module.parent / "__pycache__").touch()
    environment = {"NUMBA_CACHE_DIR": None, "XDG_CACHE_HOME": None, "HOME": os.devnull}
    assert not run_script(PRELUDE, "check_cumsum()", cwd=tmp_path, environment=environment).stderr


# The eager `unique` of a long array runs its kernels on NumPy arrays, and `argsort` does under XLA.
CHECK_FALLBACK = """
    ids = np.arange(200_000, dtype=np.int32) % 1000
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        reason = check_cumsum("portable:blocks").rejections[0][1]
        assert np.array_equal(jaxops.unique(ids), np.arange(1000))
        assert np.array_equal(jaxops.argsort(ids), np.argsort(ids, kind="stable"))
    print(reason, *(warning.message for warning in caught), sep="\\n")
"""
FAILURES = {
    "No space left for LLVM": """
        import numba.core.dispatcher
        import jaxops._kernels.cpu.ffi
        def fail(*arguments):
            raise RuntimeError("No space left for LLVM")
        numba.core.dispatcher.Dispatcher.compile = jaxops._kernels.cpu.ffi.cache._read_entry = fail
    """,
    "Error on the backend thread": """
        from jaxops._kernels.cpu.ffi import cache
        def fail(*arguments):
            raise RuntimeError("Error on the backend thread")
        cache.code_generator.compile_object, cache._read_entry = fail, lambda *arguments: None
    """,
    "XLA FFI handler registration": """
        import sys, tempfile, pathlib
        header = pathlib.Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text()
        directory = tempfile.TemporaryDirectory()
        jax.ffi.include_dir = lambda: directory.name
        pathlib.Path(directory.name, "xla/ffi/api").mkdir(parents=True)
        pathlib.Path(directory.name, "xla/ffi/api/c_api.h").write_text(header.replace("API_MAJOR 0", "API_MAJOR 99"))
    """,
    "incompatible Numba": """
        import sys
        class Finder:
            def find_spec(name, *arguments):
                if name == "numba":
                    raise ImportError("incompatible Numba")
        sys.meta_path.insert(0, Finder)
    """,
}


@pytest.mark.parametrize("cause", FAILURES)
def test_kernel_failure_runs_the_next_implementation_with_one_warning(cause):
    reason, warning = run_script(PRELUDE, FAILURES[cause], CHECK_FALLBACK).stdout.splitlines()
    assert cause in reason and cause in warning


@pytest.mark.slow
def test_kernel_with_a_typing_error_leaves_the_others_running(tmp_path):
    replace_in_file(copy_package(tmp_path) / "_kernels/cpu/simd.py", "def accumulate_lanes(", "def renamed(")
    script = """
        assert "accumulate_lanes" in check_cumsum("portable:blocks").rejections[0][1]
        assert [choice.implementation for choice in jaxops.explain(jaxops.bincount, x)] == ["cpu:segment"]
    """
    process = run_script(PRELUDE, script, cwd=tmp_path, environment={"NUMBA_CACHE_DIR": tmp_path / "cache"})
    assert process.stderr.count("RuntimeWarning") == 1


@pytest.mark.parametrize("module", ["None", "type(sys)('numba')"], ids=["absent", "empty directory"])
def test_missing_numba_is_silent(module):
    process = run_script(f"import sys; sys.modules['numba'] = {module}", PRELUDE, CHECK_FALLBACK)
    assert process.stdout.splitlines() == ["Numba is not installed; it comes with jaxops[cpu]"] and not process.stderr


@pytest.mark.slow
def test_serialized_executables_in_a_new_process(tmp_path):
    imports = """
        import pathlib, pickle, pytest
        from jax.experimental.serialize_executable import deserialize_and_load, serialize
        def load_executable(name):
            return deserialize_and_load(*pickle.loads(pathlib.Path(name).read_bytes()))
    """
    save = """
        for name, function in (("kernels", jaxops.cumsum), ("portable", jaxops.portable()(jaxops.cumsum))):
            pathlib.Path(name).write_bytes(pickle.dumps(serialize(jax.jit(function).lower(x).compile())))
    """
    load = """
        import sys
        assert np.array_equal(load_executable("portable")(x), np.cumsum(x)) and "numba" not in sys.modules
        with pytest.raises(Exception, match="No FFI handler registered"):
            load_executable("kernels")(x)
        jax.jit(jaxops.cumsum).lower(jax.ShapeDtypeStruct(x.shape, x.dtype))
        assert np.array_equal(load_executable("kernels")(x), np.cumsum(x))
    """
    load_after_upgrade = """
        jax.jit(jaxops.cumsum).lower(x)
        with pytest.raises(Exception, match="with the same jaxops"):
            load_executable("kernels")(x).block_until_ready()
    """
    package = copy_package(tmp_path)
    options = {"cwd": tmp_path, "environment": {"NUMBA_CACHE_DIR": tmp_path / "cache"}}
    run_script(PRELUDE, imports, save, **options)
    run_script(PRELUDE, imports, load, **options)
    replace_in_file(package / "_kernels/cpu/simd.py", VECTOR_ADDITION, VECTOR_ADDITION.replace(".add", ".xor"))
    run_script(PRELUDE, imports, load_after_upgrade, **options)
