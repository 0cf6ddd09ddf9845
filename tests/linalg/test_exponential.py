"""The accuracy of `expm` and its derivatives, in each implementation."""

import decimal
import functools

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np
import pytest
import scipy.linalg

import jaxops
from jaxops.linalg import expm
from jaxops.testing import assert_same
from tests.arrays import sample_normal

BATCH_SIZE, ORDER = 8, 3


@pytest.fixture(params=["cpu:exponential", "portable:unrolled", "portable"])
def implementation(request):
    if request.param.startswith("cpu"):
        pytest.importorskip("numba")
    with jaxops.force_implementation(request.param):
        yield


def compute_exact_exponential(a):
    """A Taylor series and plain squarings, with 120 decimal digits."""
    with decimal.localcontext(prec=120):
        squaring_count = 30 + max(0, int(np.frexp(np.abs(a).max())[1]))
        x = np.vectorize(decimal.Decimal)(a.astype(np.float64)) / 2**squaring_count
        result = term = np.eye(a.shape[-1], dtype=object)
        for k in range(1, 9):
            term = term @ x / k
            result = result + term
        for _ in range(squaring_count):
            result = result @ result
    return result.astype(np.float64)


def compute_exact_derivative(a, direction):
    n = a.shape[-1]
    return compute_exact_exponential(np.block([[a, direction], [0 * a, a]]))[..., :n, n:]


@jax.jit
def compute_derivative(a, direction):
    return jax.jvp(expm, (a,), (direction,))[1]


def measure_error(actual, expected):
    """The mean over the batch of the normwise relative error."""
    return np.mean(np.abs(np.asarray(actual) - expected).max((-2, -1)) / np.abs(expected).max((-2, -1)))


@functools.cache
def sample_families(dtype):
    """By name, a batch of matrices and their exact exponentials."""
    x, y = sample_normal((2, BATCH_SIZE, ORDER, ORDER), "float64")
    identity, rotations = np.eye(ORDER), np.linalg.qr(y)[0]
    rates, scales = 10 ** (1 + x) * (1 - identity), np.geomspace(1, 1e12, ORDER)
    families = {
        **{f"scale {scale}": scale * x for scale in (1e-30, 1e-3, 0.2, 1, 10)},
        "skew-symmetric": 100 * (x - x.mT),
        "decaying": x / 100 - 50 * identity,
        "growing": x / 100 + 30 * identity,
        "rate matrix": rates - identity * rates.sum(-1, keepdims=True),
        "triangular, non-normal": 1e4 * np.triu(x, 1) + identity * y,
        "dense, non-normal": rotations @ (10 * np.triu(x, 1) + identity * x) @ rotations.mT,
        "nearly nilpotent": 100 * rotations[..., :1] * rotations[..., None, :, 1] + x / 10,
        "badly scaled": x * scales / scales[:, None],
    }
    return {name: (a.astype(dtype), compute_exact_exponential(a.astype(dtype))) for name, a in families.items()}


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_errors_are_within_a_small_multiple_of_scipys(implementation, dtype):
    with jax.enable_x64(dtype == "float64"):
        for name, (a, expected) in sample_families(dtype).items():
            max_error = 3 * measure_error(scipy.linalg.expm(a), expected) + 2 * np.finfo(dtype).eps
            assert measure_error(expm(a), expected) < max_error, name


@pytest.mark.slow
def test_derivatives_are_as_accurate_as_values(implementation):
    direction = sample_normal((BATCH_SIZE, ORDER, ORDER), seed=1)
    for name, (a, expected) in sample_families("float32").items():
        max_error = 5 * measure_error(scipy.linalg.expm(a), expected) + 1e-6
        assert measure_error(compute_derivative(a, direction), compute_exact_derivative(a, direction)) < max_error, name


EXTREME_MATRICES = np.float32(
    [
        *([[-rate, 1], [0, -1]] for rate in (1e6, 1e12, 1e30)),
        *([[1, coupling], [0, -1]] for coupling in (1e8, 1e30)),
        *([[1, scale], [1 / scale, -1]] for scale in (1e10, 1e25)),
        [[-1e6, 1e6], [1e-2, -1e-2]],
        [[-60, 0], [1e-3, 1e-4]],
        [[1e-30, -2e-30], [3e-30, 0]],
        [[-3e38, -3e38], [0, -3e38]],
        [[0, 3e38], [0, 0]],
        [[0, 0], [0, 0]],
    ]
)


def test_every_element_is_accurate_at_extreme_scales(implementation):
    expected = [compute_exact_exponential(a) for a in EXTREME_MATRICES]
    np.testing.assert_allclose(expm(EXTREME_MATRICES), expected, rtol=2e-5)


@pytest.mark.slow
def test_a_small_direction_is_not_flushed_by_a_large_norm(implementation):
    a, direction = np.float32([[-1e30, 1], [0, -1]]), np.float32([[0, 0], [0, 1e-20]])
    np.testing.assert_allclose(compute_derivative(a, direction)[1, 1], 1e-20 / np.e, rtol=1e-5)


@pytest.mark.slow
def test_a_matrix_does_not_depend_on_its_neighbours(implementation):
    a = sample_normal((BATCH_SIZE, ORDER, ORDER))
    mixed = a.copy()
    mixed[0] = -1e30 * np.eye(ORDER)
    mixed[2, 0, 1], mixed[4, 2, 2], mixed[6, 1, 0] = np.nan, -np.inf, np.inf
    for function in (expm, lambda x: compute_derivative(x, a)):
        actual = np.asarray(function(mixed))
        np.testing.assert_array_equal(actual[1::2], np.asarray(function(a))[1::2])
        assert np.isnan(actual[2::2]).all() and not actual[0].any()


def test_scalars_that_are_not_finite():
    assert np.isnan(expm(np.float32([np.nan, np.inf, -np.inf]).reshape(3, 1, 1))).all()


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_an_explicit_max_squarings_gives_nan_where_jax_does(dtype):
    a = (np.geomspace(10, 100, 30)[:, None, None] * np.array([[0, 1], [-0.1, -0.5]])).astype(dtype)
    with jax.enable_x64(dtype == "float64"):
        actual, derivative = jax.jvp(functools.partial(expm, max_squarings=2), (a,), (a,))
        with jax.numpy_dtype_promotion("standard"):
            expected = np.asarray(jax.scipy.linalg.expm(a, max_squarings=2))
    assert 0 < np.isnan(expected).mean() < 1
    np.testing.assert_allclose(actual, expected, atol=1e-3)
    np.testing.assert_array_equal(np.isnan(derivative), np.isnan(expected))


@pytest.mark.slow
def test_third_derivatives_in_reverse_mode():
    a = sample_normal((3, 3)) / 2
    third_derivative = jax.grad(jax.grad(jax.grad(lambda t: expm(t * a)[0, 1])))
    assert_same(jax.jit(third_derivative)(1.0), (a @ a @ a @ scipy.linalg.expm(a))[0, 1], 1e-4)


@pytest.mark.slow
def test_a_jacobian_shares_its_matrix(implementation):
    a, basis = sample_normal((3, 3)), np.eye(9, dtype="float32").reshape(9, 3, 3)
    expected = np.float32(compute_exact_derivative(np.broadcast_to(a, basis.shape), basis))
    assert_same(jax.jit(jax.jacrev(expm))(a), np.moveaxis(expected, 0, -1).reshape(3, 3, 3, 3), 1e-5)


@pytest.mark.slow
def test_gradient_through_a_scan():
    def compute_loss(a):
        return jax.lax.scan(lambda x, t: (expm(t * a) @ x, None), jnp.eye(3), jnp.float32([0.25, 0.75]))[0].sum()

    a = sample_normal((3, 3))
    expected = compute_exact_derivative(a.T, np.ones_like(a))
    assert_same(jax.jit(jax.grad(compute_loss))(a), np.float32(expected), 1e-5)


@pytest.mark.slow
def test_blocks_cover_a_batch_that_they_do_not_divide():
    a = sample_normal((40_001, 2, 2))
    with jaxops.force_implementation("portable:blocks"):
        actual = expm(a)
    with jaxops.force_implementation("portable"):
        assert_same(actual, expm(a), 1e-5)


def test_lists_of_integers():
    assert_same(expm([[0, 2], [0, 0]]), np.float32([[1, 2], [0, 1]]), 1e-6)
