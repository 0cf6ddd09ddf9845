"""`install()` at its default thresholds: its entry points, where it applies, and what it leaves alone."""

import concurrent.futures
import contextlib
import importlib
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend.core import primitives
from jax.interpreters import mlir

import jaxops
from jaxops._install.installation import OVERRIDES
from jaxops.testing import assert_same
from tests.arrays import sample_integers, sample_normal
from tests.install.helpers import compute_both_results, list_replaced_primitives, use_installation
from tests.processes import copy_package, run_script

ROWS = sample_normal((16, 8192))
FACTORS = sample_normal((256, 4, 4))
MATRICES = FACTORS @ FACTORS.mT + np.eye(4, dtype=np.float32)
IMAGES, FILTERS = sample_normal((2, 16, 16, 16)), sample_normal((3, 3, 1, 16))
private_mlir = importlib.import_module("jax._src.interpreters.mlir")
KERNEL_CALL = "custom_call @jaxops_"


def compute_convolution_loss(x, filters):
    layouts = ("NHWC", "HWIO", "NHWC")
    return (lax.conv_general_dilated(x, filters, (1, 1), "SAME", None, None, layouts, x.shape[-1]) ** 2).sum()


def compute_log_density(covariances):
    points = jnp.ones((len(covariances), 4))
    return jax.vmap(jax.scipy.stats.multivariate_normal.logpdf)(points, 0 * points, covariances).sum()


# Ordinary JAX code, the primitives that it must have replaced, and its arguments.
PROGRAMS = {
    "array method": (lambda x: x.argsort(), ["sort"], ROWS),
    "lexsort": (lambda x: jnp.lexsort((x[0], x[1].round())), ["sort"], ROWS),
    "median": (lambda x: jnp.median(x, axis=1), ["sort"], ROWS),
    "sort gradient": (jax.grad(lambda x: (jnp.sort(x, axis=0) * x).sum()), ["sort"], ROWS),
    "top_k": (lambda x: lax.top_k(x, 5), ["top_k"], ROWS),
    "cumsum in scan": (lambda x: lax.scan(lambda c, _: (c.cumsum(1) / 90, c[0]), x, length=3), ["cumsum"], ROWS),
    "log density gradient": (jax.grad(compute_log_density), ["cholesky", "triangular_solve", "dot_general"], MATRICES),
    "solve": (jnp.linalg.solve, ["lu", "triangular_solve"], MATRICES, FACTORS),
    "matrix_rank and norm": (lambda a: (jnp.linalg.matrix_rank(a), jnp.linalg.norm(a, 2, (1, 2))), ["svd"], MATRICES),
    "eigenvalue gradient": (jax.grad(lambda a: jnp.log(jnp.linalg.eigvalsh(a)).sum()), ["eigh"], MATRICES),
    "qr": (jnp.linalg.qr, ["qr"], MATRICES),
    "remat": (jax.grad(jax.checkpoint(compute_convolution_loss), (0, 1)), ["conv_general_dilated"], IMAGES, FILTERS),
    "bincount": (lambda x: jnp.bincount(x, length=99), ["scatter-add"], sample_integers(200_000, 0, 99)),
    "permutation": (lambda key: jax.random.permutation(key, 5001), ["random_bits", "sort"], np.uint32([0, 7])),
    "raw key": (lambda key: jax.random.uniform(jax.random.split(key)[0], (9,)), ["threefry2x32"], np.uint32([0, 7])),
}


def lower_to_text(function, *arrays):
    return jax.jit(function).lower(*arrays).as_text()


def copy_rule_table():
    return private_mlir._lowerings | private_mlir._platform_specific_lowerings["cpu"]


@pytest.mark.parametrize("name", PROGRAMS)
def test_program_keeps_its_result(name):
    function, replaced, *arrays = PROGRAMS[name]
    assert_same(*compute_both_results(function, *arrays, replaced=replaced), 1e-4)


@pytest.mark.parametrize("name", PROGRAMS)
def test_portable_program_keeps_its_result_and_has_no_kernel(name):
    function, _, *arrays = PROGRAMS[name]
    with jaxops.portable():
        assert_same(*compute_both_results(function, *arrays, replaced=[]), 1e-4)
        with use_installation():
            assert KERNEL_CALL not in lower_to_text(function, *arrays)


def test_programs_cover_every_override():
    assert {name for _, names, *_ in PROGRAMS.values() for name in names} == {x.primitive.name for x in OVERRIDES}


def test_portable_holds_inside_jit_and_in_derivatives():
    def compute_loss(x, is_portable):
        with jaxops.portable() if is_portable else contextlib.nullcontext():
            return (jnp.sort(x).cumsum(1) ** 2).sum()

    with use_installation():
        assert KERNEL_CALL in lower_to_text(jax.grad(lambda x: compute_loss(x, False)), ROWS)
        assert KERNEL_CALL not in lower_to_text(jax.grad(lambda x: compute_loss(x, True)), ROWS)


def test_compiled_function_follows_install_and_uninstall():
    # JAX compares denormals as zeros, so the result shows which rule ran.
    denormals = np.arange(5000, 0, -1, dtype=np.uint32).view(np.float32)
    for argsort in (jax.jit(jnp.argsort), jnp.argsort):
        assert argsort(denormals)[0] == 0
        with use_installation():
            assert argsort(denormals)[0] == 4999
        assert argsort(denormals)[0] == 0


def test_install_is_idempotent_and_uninstall_restores_the_table():
    table = copy_rule_table()
    jaxops.uninstall()
    jaxops.explain(jnp.sort, ROWS)
    assert copy_rule_table() == table
    with use_installation():
        installed_table = copy_rule_table()
        jaxops.install()
        jaxops.explain(jnp.sort, ROWS)
        assert copy_rule_table() == installed_table != table
    assert copy_rule_table() == table


def test_uninstall_keeps_a_rule_that_was_registered_later(monkeypatch):
    monkeypatch.setattr(private_mlir, "_lowerings", dict(private_mlir._lowerings))
    with use_installation():
        mlir.register_lowering(primitives.cumsum_p, lambda ctx, x, **_: [x])
        entry = copy_rule_table()[primitives.cumsum_p]
    assert copy_rule_table()[primitives.cumsum_p] is entry


def test_unreadable_table_raises_and_changes_nothing(monkeypatch):
    table, text = copy_rule_table(), lower_to_text(jnp.sort, ROWS)
    with monkeypatch.context() as patch:
        patch.setattr(private_mlir, "_lowerings", {})
        with pytest.raises(RuntimeError, match=r"cannot read the lowering rules of JAX .* nothing was changed"):
            jaxops.install()
    assert (copy_rule_table(), lower_to_text(jnp.sort, ROWS)) == (table, text)


def test_threads_lower_concurrently():
    def sort_rows(index):
        scope = jaxops.portable() if index % 2 else contextlib.nullcontext()
        with scope:
            lowered = jax.jit(jnp.sort).lower(ROWS[: index + 1])
        assert (KERNEL_CALL in lowered.as_text()) == (index % 2 == 0)
        assert_same(lowered.compile()(ROWS[: index + 1]), np.sort(ROWS[: index + 1]))

    with use_installation(), concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(sort_rows, range(8)))


@pytest.mark.parametrize("axis_type", [jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit])
def test_shard_map_is_replaced_and_a_partitioned_program_is_not(axis_type):
    def sort_and_perturb(x):
        return jnp.sort(x) + jax.random.uniform(jax.random.key(0), (1, x.shape[1]))

    with jax.set_mesh(jax.make_mesh((8,), ("rows",), (axis_type,))):
        rows = jax.device_put(ROWS, jax.P("rows"))
        mapped = jax.shard_map(sort_and_perturb, in_specs=jax.P("rows"), out_specs=jax.P("rows"))
        assert_same(*compute_both_results(mapped, rows, replaced=["sort", "random_bits"]))
        text = lower_to_text(sort_and_perturb, rows)
        with use_installation():
            assert lower_to_text(sort_and_perturb, rows) == text


@pytest.mark.parametrize("name", PROGRAMS)
def test_program_on_a_mesh_of_one_device(name):
    function, replaced, *arrays = PROGRAMS[name]
    with jax.set_mesh(jax.make_mesh((1,), ("rows",))):
        assert_same(*compute_both_results(function, *jax.device_put(arrays, jax.P()), replaced=replaced), 1e-4)


@pytest.mark.parametrize("platforms", [("cpu",), ("cuda",), ("cpu", "tpu")])
def test_exported_program_is_unchanged(platforms):
    def export_program():
        function = jax.jit(lambda x: jnp.sort(x).cumsum(1) + jax.random.uniform(jax.random.key(0), x.shape))
        module = jax.export.export(function, platforms=platforms)(ROWS).mlir_module()
        return [line.partition("loc(")[0] for line in module.splitlines() if not line.startswith("#loc")]

    expected = export_program()
    with use_installation():
        assert export_program() == expected


@pytest.mark.parametrize(
    ("function", "array", "reason"),
    [
        (jnp.sort, ROWS[0, :100], "fewer than 4096 elements"),
        (jnp.sort, ROWS[:0], "empty"),
        (lambda x: jnp.argsort(x, stable=False), ROWS, "unstable"),
        (lambda x: lax.top_k(x, 3, is_stable=False), ROWS, "unstable"),
        (jnp.linalg.cholesky, np.eye(300, dtype=np.float32), "fewer than 32 matrices"),
        (lax.linalg.lu, MATRICES[:, :3], "not square"),
        (lax.linalg.lu, MATRICES.astype(np.complex64), "complex pivots"),
        (lambda x: x @ x, MATRICES, "XLA is fast"),
        (lambda x: jnp.einsum("nki,nkj->nij", x, x), MATRICES.astype(np.int32), "not all float32"),
        (lambda x: x @ x.T, ROWS, "not batches of matrices"),
        (lambda x: lax.conv(x, x[..., :3, :3], (1, 1), "SAME"), IMAGES, "not a depthwise"),
        (lambda x: x.at[jnp.arange(16) // 2].add(x), ROWS, "does not add scalars"),
        (lambda x: jax.random.bits(jax.random.key(x, impl="rbg"), (5000,)), np.array(0), "not JAX's"),
    ],
)
def test_stock_rule_runs_unchanged(function, array, reason):
    text = lower_to_text(function, array)
    with use_installation():
        assert lower_to_text(function, array) == text
        assert reason in repr(jaxops.explain(function, array))


def test_explain_reports_each_outcome():
    def sort_and_factor(x, a):
        return jnp.sort(x), jnp.linalg.cholesky(a)

    rejection = "lax.cholesky(float32[4, 4]): JAX's own rule, because there are fewer than 32 matrices"
    explanation = jaxops.explain(sort_and_factor, ROWS, MATRICES[0])
    assert repr(explanation) == f"lax.sort(float32[16, 8192]): install() would replace it\n{rejection}"
    with use_installation():
        assert repr(jaxops.explain(sort_and_factor, ROWS, MATRICES[0])).splitlines() == [
            "sort(float32[16, 8192]): cpu:sort",
            "lax.sort(float32[16, 8192]): replaced",
            rejection,
        ]
        assert list_replaced_primitives(jnp.unique, ROWS) == ["sort"]  # this one runs eagerly


def test_implementations_of_ops_are_unchanged():
    with jaxops.force_implementation("portable"):
        text = lower_to_text(jaxops.argsort, ROWS)
        with use_installation():
            assert lower_to_text(jaxops.argsort, ROWS) == text


def test_script_runs_installed_with_its_arguments(tmp_path):
    directory = tmp_path / "with spaces"
    directory.mkdir()
    (directory / "sibling.py").write_text("import jax, jax.numpy as jnp")
    (directory / "script.py").write_text(
        "import sys\nfrom sibling import jax, jnp\n"
        f"print(__name__, sys.argv[1:], {KERNEL_CALL!r} in jax.jit(jnp.sort).lower(jnp.ones(9000)).as_text())\n"
        "sys.exit(3)"
    )
    command = [sys.executable, "-m", "jaxops", directory / "script.py", "--help", "--", "--precompile", "a b"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert (process.stdout, process.returncode) == ("__main__ ['--help', '--', '--precompile', 'a b'] True\n", 3)
    process = subprocess.run([*command[:3], "absent.py"], capture_output=True, text=True)
    assert process.returncode == 2 and "'absent.py' does not exist" in process.stderr


def test_import_changes_nothing_and_install_starts_no_backend():
    run_script("""
        import sys, jax
        from jax._src.interpreters import mlir
        table = mlir._lowerings | mlir._platform_specific_lowerings["cpu"]
        import jaxops
        assert table.items() <= (mlir._lowerings | mlir._platform_specific_lowerings["cpu"]).items()
        jaxops.install()
        jax.config.update("jax_num_cpu_devices", 3)  # raises once a backend has started
        assert "numba" not in sys.modules
    """)


def test_ipython_extension():
    with contextlib.ExitStack() as stack:
        stack.callback(jaxops.uninstall)
        jaxops.load_ipython_extension(None)
        assert list_replaced_primitives(jnp.sort, ROWS) == ["sort"]
        jaxops.unload_ipython_extension(None)
        assert list_replaced_primitives(jnp.sort, ROWS) == []


SORT_SCRIPT = """
    import jax, jax.numpy as jnp, numpy as np, jaxops
    jaxops.install()
    x = np.random.default_rng(0).standard_normal(9000, np.float32)
    assert (jax.jit(jnp.argsort)(x) == np.argsort(x, stable=True)).all()
    print(jaxops.explain(jnp.argsort, x)[0].implementation)
"""


@pytest.mark.slow
def test_installation_without_kernels(tmp_path):
    copy_package(tmp_path, "_kernels")
    assert run_script(SORT_SCRIPT, cwd=tmp_path).stdout == "portable:packed_index\n"


@pytest.mark.slow
def test_persistent_cache(tmp_path):
    environment = {
        "JAX_COMPILATION_CACHE_DIR": tmp_path,
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": 0,
        "JAX_LOG_COMPILES": 1,
    }
    first, second = (run_script(SORT_SCRIPT, environment=environment) for _ in range(2))
    hit = "Persistent compilation cache hit for 'jit_argsort'"
    assert hit not in first.stderr and hit in second.stderr and second.stdout == "cpu:sort\n"
    stock_script = "import jax, jax.numpy as jnp; jax.jit(jnp.argsort)(jnp.zeros(9000, 'float32')).block_until_ready()"
    assert hit not in run_script(stock_script, environment=environment).stderr
