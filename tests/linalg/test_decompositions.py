"""The accuracy, the signs and the isolation of `eigh`, `svd` and `qr`, in each implementation."""

import functools

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np
import pytest

import jaxops
import jaxops.scipy
from jaxops import linalg
from jaxops.testing import assert_same
from tests.arrays import sample_normal
from tests.linalg.matrices import sample_positive_definite
from tests.linalg.spectra import measure_errors, sample_hard_matrices, sample_separated

COUNT_PER_KIND = 101


def decompose(module, op, a):
    """`(left, values, right)`, as `measure_errors` takes them."""
    if op == "eigh":
        values, vectors = module.eigh(a)
        return vectors, values, vectors.mT
    if op == "svd":
        return tuple(module.svd(a, full_matrices=False))
    q, r = module.qr(a)
    return q, None, r


@functools.cache
def compile_decomposition(op, implementation):
    if implementation.startswith("cpu"):
        pytest.importorskip("numba")
    return jax.jit(jaxops.force_implementation(implementation)(functools.partial(decompose, linalg, op)))


def list_configurations():
    for op in ("eigh", "svd", "qr"):
        unrolled_names = ("unrolled_aligned", "unrolled") if op == "qr" else ("jacobi", "jacobi_all_sweeps")
        kernel, (early, fixed) = f"cpu:{op}", (f"portable:{name}" for name in unrolled_names)
        quick = [(kernel, 3, 3, "float32"), (kernel, 11, 11, "float32"), ("portable", 3, 3, "float32")]
        slow = [(kernel, 2, 2, "float64"), (kernel, 18, 18, "float64"), (early, 3, 3, "float32")]
        slow += [(fixed, 4, 4, "float32"), (fixed, 2, 2, "float64")]
        slow += [("portable:fused" if op == "qr" else "portable:jacobi_fused", 2, 2, "float32")]
        if op != "eigh":
            slow += [(kernel, 70, 3, "float32"), (kernel, 4, 9, "float64"), (early, 2, 5, "float32")]
        yield from ((op, *row) for row in quick)
        yield from (pytest.param((op, *row), marks=pytest.mark.slow) for row in slow)


@pytest.fixture(params=list(list_configurations()), ids=str)
def configuration(request):
    """The op's name, its compiled implementation, and a batch that holds every kind of hard matrix."""
    op, implementation, m, n, dtype = request.param
    kinds = sample_hard_matrices(COUNT_PER_KIND, m, n, dtype, is_symmetric=op == "eigh")
    with jax.enable_x64(dtype == "float64"):
        yield op, compile_decomposition(op, implementation), np.concatenate(list(kinds.values()))


def test_errors_are_within_a_small_multiple_of_lapacks(configuration):
    op, run_decomposition, a = configuration
    actual, expected = jax.device_get((run_decomposition(a), decompose(jnp.linalg, op, a)))
    for start in range(0, len(a), COUNT_PER_KIND):
        get_kind = functools.partial(jax.tree.map, lambda x, start=start: x[start : start + COUNT_PER_KIND])
        errors, lapack_errors = (measure_errors(*get_kind((a, *factors))) for factors in (actual, expected))
        assert (errors <= 4 * np.maximum(lapack_errors, 2)).all(), f"kind {start // COUNT_PER_KIND}"
    if op == "qr":
        assert not np.tril(actual[2], -1).any()
    else:
        values = actual[1] if op == "eigh" else np.pad(actual[1][:, ::-1], [(0, 0), (1, 0)])
        assert (np.diff(values) >= 0).all()


def test_a_matrix_does_not_depend_on_its_neighbours(request, configuration):
    _, run_decomposition, a = configuration
    if request.node.callspec.params["configuration"][1].endswith(("all_sweeps", "unrolled", "fused")):
        a = a[len(a) % 128 :]  # these are for accelerators, so they do not avoid a CPU's scalar remainder loops
    expected, order = jax.device_get(run_decomposition(a)), np.random.default_rng(0).permutation(len(a))
    shuffled, is_invalid = a[order], np.arange(len(a)) % 7 == 0
    shuffled[is_invalid, -1, -1] = np.resize([np.nan, np.inf, -np.inf], is_invalid.sum())
    actual = jax.device_get(run_decomposition(shuffled))
    assert_same(
        *(jax.tree.map(lambda x: x[~is_invalid], y) for y in (actual, jax.tree.map(lambda x: x[order], expected)))
    )
    left, values, right = jax.tree.map(lambda x: np.isnan(x[is_invalid]), actual)
    assert left.all()
    assert (right == np.triu(np.ones_like(right))).all() if values is None else values.all() and right.all()


def test_signs_of_structured_matrices_do_not_depend_on_the_implementation(configuration):
    """The vectors of a second-difference matrix have elements of equal magnitude and opposite sign."""
    op, run_decomposition, a = configuration
    m, n = a.shape[-2:]
    matrix = 2 * np.eye(m, n) - np.eye(m, n, 1) - np.eye(m, n, -1)
    a = (matrix * np.linspace(1, 3, len(a))[:, None, None]).astype(a.dtype)
    assert_same(run_decomposition(a), compile_decomposition(op, "portable")(a), 1e-3)


@pytest.mark.parametrize("implementation", ["cpu:qr", "portable:unrolled", "portable"])
def test_qr_has_lapacks_signs_at_zeros_and_scales_each_column(implementation):
    a = np.float32([[[0, 1], [2, 0]], [[-0.0, 1], [2, 0]], [[-3, 1], [0, -2]], [[0, 0], [0, 0]], [[0, 1], [0, 1]]])
    q, _, r = compile_decomposition("qr", implementation)(a)
    assert_same((q, r), jnp.linalg.qr(a), 1e-6)
    scales, a = np.float32([1e-30, 1e30]), sample_normal((5, 2, 2))
    q, _, r = compile_decomposition("qr", implementation)(a * scales)
    assert_same((q, r / scales[None, None]), np.linalg.qr(a), 1e-5)


@pytest.mark.parametrize("implementation", ["cpu:svd", "portable:jacobi", "portable"])
def test_exact_singular_values_are_exact(implementation):
    a = np.float32(
        [[[1e-20, 0], [0, -1]], [[0, 3], [0, 0]], [[3, 0], [4, 0]], [[0, 0], [0, 0]], [[3e38, 0], [0, 1e30]]]
    )
    expected = np.float32([[1, 1e-20], [3, 0], [5, 0], [0, 0], [3e38, 1e30]])
    np.testing.assert_allclose(compile_decomposition("svd", implementation)(a)[1], expected, rtol=3e-7)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("eigh", {}),
        *(("eigh", {"b": sample_positive_definite((2,), 4), "type": problem_type}) for problem_type in (1, 2, 3)),
        ("svd", {"full_matrices": False}),
        ("svd", {"compute_uv": False}),
        *(("qr", {"mode": mode, "pivoting": mode != "economic"}) for mode in ("full", "economic", "r")),
        ("qr", {"mode": "r"}),
    ],
)
def test_scipy_signatures_give_jaxs_results_up_to_signs(name, options):
    a = sample_separated((2,), 4 if name == "eigh" else 6, 4)
    actual, expected = (getattr(module, name)(a, **options) for module in (jaxops.scipy.linalg, jax.scipy.linalg))
    assert type(actual) is type(expected)
    assert_same(*((actual, expected) if name == "qr" else jax.tree.map(np.abs, (actual, expected))), 1e-4)


def test_numpy_residuals_are_empty_unless_the_system_is_overdetermined_and_of_full_rank():
    for a in (sample_normal((4, 2)), np.ones((4, 2), "float32"), sample_normal((2, 2))):
        b = sample_normal(len(a), seed=1)
        assert_same(linalg.lstsq(a, b, numpy_resid=True)[1], np.linalg.lstsq(a, b, 1e-5)[1], 1e-5)
    with pytest.raises(TypeError, match="Omit it under `jit`"):
        jax.jit(functools.partial(linalg.lstsq, numpy_resid=True))(np.ones((4, 2)), np.ones(4))


def test_compositions_isolate_a_matrix_that_is_not_finite(run_batched):
    a = sample_separated((3,), 2, 2)
    a[1, 0, 1] = np.inf

    def apply_ops(a):
        return linalg.pinv(a), linalg.lstsq(a, a[..., 0])[0], linalg.polar(a), linalg.map_eigenvalues(jnp.sign, a)

    for result in jax.tree.leaves(run_batched(apply_ops, a)):
        assert np.isnan(result[1]).all()
        assert np.isfinite(result[::2]).all()
