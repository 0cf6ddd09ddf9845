"""Derivatives of the decompositions and of the ops on them, above all at repeated values."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from jax.sharding import AxisType
from jax.test_util import check_grads

import jaxops.numpy
from jaxops import linalg
from jaxops.testing import assert_same, collectives
from tests.arrays import sample_normal
from tests.linalg.spectra import sample_separated

WEIGHTS = sample_normal((3, 3))
IDENTITY = np.eye(3, dtype=np.float32)


def compute_gradient(function, a, weights=WEIGHTS):
    return jax.jit(jax.grad(lambda a: (function(a) * weights).sum()))(a)


def test_gradient_of_the_rotation_at_the_identity():
    assert_same(compute_gradient(lambda a: linalg.polar(a)[0], IDENTITY), (WEIGHTS - WEIGHTS.T) / 2, 1e-6)


def test_gradient_of_the_square_root_at_a_multiple_of_the_identity():
    gradient = compute_gradient(functools.partial(linalg.map_eigenvalues, jnp.sqrt), 4 * IDENTITY)
    assert_same(gradient, (WEIGHTS + WEIGHTS.T) / 8, 1e-6)


@pytest.mark.parametrize(
    "function", [lambda a: linalg.eigh(a)[1], lambda a: linalg.svd(a)[0], lambda a: linalg.polar(0 * a)[0]]
)
def test_a_derivative_that_does_not_exist_is_not_finite(function):
    assert not np.isfinite(compute_gradient(function, IDENTITY)).all()


def test_values_are_differentiable_where_their_vectors_are_not():
    assert_same(compute_gradient(lambda a: linalg.eigh(a)[0].sum() + linalg.svd(a)[1].sum(), IDENTITY, 1), 2 * IDENTITY)


def test_the_numpy_namespace_keeps_jaxs_gradient_of_one_triangle():
    def combine_outputs(module, a):
        values, vectors = module.eigh(a, symmetrize_input=False)
        return vectors**2 * values[None] + module.eigvalsh(a, symmetrize_input=False)[None]

    a = sample_separated((), 3, 3, is_hermitian=True)
    gradients = (compute_gradient(functools.partial(combine_outputs, m), a) for m in (jaxops.numpy.linalg, jnp.linalg))
    assert_same(*gradients, 1e-4)


def differentiate_pair(function, first, second):
    """The divided difference of `function` that `map_eigenvalues` uses, for each pair of eigenvalues."""
    a = np.stack([first, second], -1).astype("float32")[..., None] * np.eye(2, dtype="float32")
    gradient = jax.jit(jax.grad(lambda a: 2 * linalg.map_eigenvalues(function, a)[:, 0, 1].sum()))(a)
    return gradient[:, 0, 1], a[:, 0, 0].astype("float64"), a[:, 1, 1].astype("float64")


@pytest.mark.parametrize(
    ("function", "center", "compute_expected"),
    [
        (jnp.sqrt, 1e-10, lambda x, y: 1 / (np.sqrt(x) + np.sqrt(y))),
        (jnp.reciprocal, 1e6, lambda x, y: -1 / (x * y)),
        (lambda w: jnp.log(1 + w), 1e-6, lambda x, y: 2 / (2 + x + y)),
        (lambda w: w * w - 2 * w + 5, 3, lambda x, y: x + y - 2),
    ],
)
def test_derivatives_are_accurate_at_every_gap(function, center, compute_expected):
    gaps = np.append(0, np.geomspace(1e-7, 10, 60))
    actual, x, y = differentiate_pair(function, np.full_like(gaps, center), center * (1 + gaps))
    np.testing.assert_allclose(actual, compute_expected(x, y), rtol=2e-5)


@pytest.mark.parametrize(("function", "degree", "expected"), [(jax.nn.relu, 1, 0.9), (jnp.sign, 0, 0.2)])
def test_a_kink_or_a_jump_between_close_eigenvalues_is_not_smoothed(function, degree, expected):
    scales = np.geomspace(1e-12, 1, 13)
    actual, *_ = differentiate_pair(function, -scales, 9 * scales)
    np.testing.assert_allclose(actual, expected * scales ** (degree - 1), rtol=1e-6)


def test_a_function_that_couples_the_eigenvalues_has_a_first_derivative_only():
    normalize = functools.partial(linalg.map_eigenvalues, lambda w: w / w.sum(-1, keepdims=True))
    expected = compute_gradient(lambda a: (a + a.T) / (2 * jnp.trace(a)), IDENTITY)
    assert_same(compute_gradient(normalize, IDENTITY), expected, 1e-5)
    hessian_product = jax.jit(lambda a: jax.jvp(lambda a: compute_gradient(normalize, a), (a,), (WEIGHTS,))[1])
    assert np.isnan(hessian_product(IDENTITY)).all()


def test_a_third_derivative_of_map_eigenvalues_raises():
    def compute_element(t):
        return linalg.map_eigenvalues(jnp.exp, t * WEIGHTS)[0, 1]

    with pytest.raises(NotImplementedError, match="above the second order"):
        jax.eval_shape(jax.jacfwd(jax.jacfwd(jax.jacfwd(compute_element))), 1.0)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((IDENTITY, jnp.exp), TypeError, "must be callable"),
        ((jnp.sum, IDENTITY), ValueError, r"shape \(3,\), got \(\)"),
    ],
)
def test_map_eigenvalues_rejects_a_wrong_function(arguments, error, message):
    with pytest.raises(error, match=message):
        linalg.map_eigenvalues(*arguments)


def test_map_eigenvalues_differentiates_a_mapped_closure():
    def compute_loss(t):
        return (linalg.map_eigenvalues(lambda w: jnp.exp(t * w), WEIGHTS) * WEIGHTS).sum()

    symmetric, times = (WEIGHTS + WEIGHTS.T) / 2, np.float32([0, 0.5])
    expected = np.float32([(symmetric @ scipy.linalg.expm(t * symmetric) * WEIGHTS).sum() for t in times])
    assert_same(jax.jit(jax.vmap(jax.grad(compute_loss)))(times), expected, 1e-5)


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_gradients_of_singular_vectors_do_not_overflow(scale):
    a, get_vectors = sample_separated((), 3, 3), lambda a: linalg.svd(a)[0]
    assert_same(compute_gradient(get_vectors, a * np.float32(scale)) * scale, compute_gradient(get_vectors, a), 1e-4)


def test_the_kernel_gives_the_gradient_of_qr_for_one_cotangent_or_many(run_batched):
    def compute_jacobians(module, a):
        return jax.vmap(jax.jacrev(module.qr))(a), jax.grad(lambda a: module.qr(a, "r").sum())(a)

    a = sample_separated((2,), 3, 2)
    assert_same(run_batched(functools.partial(compute_jacobians, linalg), a), compute_jacobians(jnp.linalg, a), 1e-4)


def raise_to_power(a, exponent):
    return linalg.map_eigenvalues(lambda w: w**exponent, a)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (linalg.eigh, [sample_separated((), 3, 3, "complex128", is_hermitian=True)]),
        (linalg.svd, [sample_separated((), 4, 2, "complex128")]),
        (functools.partial(linalg.qr, mode="complete"), [sample_separated((), 4, 2, "float64")]),
        (linalg.pinv, [np.eye(2, 3, dtype="complex128")]),
        (lambda a, b: linalg.lstsq(a, b)[:2], [np.eye(3, 2), sample_normal(3, "float64")]),
        (linalg.polar, [np.eye(3)]),
        (linalg.polar, [np.eye(2, 3, dtype="complex128")]),
        (raise_to_power, [np.diag([2, 2, 3 + 0j]), np.float64(0.7)]),
        (functools.partial(linalg.map_eigenvalues, lambda w: jax.lax.complex(jnp.cos(w), jnp.sin(w))), [np.eye(2)]),
    ],
    ids=["eigh", "svd", "qr", "pinv", "lstsq", "polar", "wide_polar", "power", "complex_function"],
)
def test_second_derivatives_in_every_order_of_modes(function, arguments):
    # `check_grads` mixes real and complex operands itself.
    with jax.enable_x64(True), jax.numpy_dtype_promotion("standard"):
        check_grads(jax.jit(function), arguments, 2, eps=1e-5, atol=1e-5, rtol=1e-5)


def compute_all_gradients(a):
    def compute_loss(a):
        results = [op(a) for op in (linalg.eigh, linalg.svd, linalg.qr, linalg.pinv, linalg.polar)]
        results += [linalg.lstsq(a, a[..., 0] ** 2)[0], linalg.map_eigenvalues(jnp.exp, a)]
        return sum(jnp.sin(x).sum() for x in jax.tree.leaves(results))

    return jax.grad(compute_loss)(a)


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "n"), [("automatic", 2), ("explicit", 5), ("manual", 5)])
def test_a_sharded_batch_stays_sharded(mode, n):
    a = sample_separated((256,), n, n, is_hermitian=True)
    expected = jax.device_get(jax.jit(compute_all_gradients)(a))
    axis_type = AxisType.Auto if mode == "automatic" else AxisType.Explicit
    with jax.set_mesh(jax.make_mesh((2,), ("batch",), (axis_type,), devices=jax.devices("cpu"))):
        a, program = jax.device_put(a, jax.P("batch")), compute_all_gradients
        program = jax.shard_map(program, out_specs=jax.P("batch")) if mode == "manual" else program
        program = jax.jit(program).lower(a).compile()
        assert not collectives(program)
        actual = program(a)
    assert actual.sharding.shard_shape(actual.shape)[0] == 128
    assert_same(actual, expected, 1e-3)
