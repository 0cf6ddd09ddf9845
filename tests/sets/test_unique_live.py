"""unique, unique_consecutive and mode against installed PyTorch and Paddle."""

import importlib
import warnings

import jax
import numpy as np
import pytest

import jaxops
from jaxops.testing import assert_same
from tests.arrays import sample_integers

pytestmark = pytest.mark.live

SHAPES = [(2, 3), (5, 3), (3, 3), (2, 3, 4)]
TORCH_DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"]
PADDLE_DTYPES = ["int32", "int64", "float32", "float64"]


@pytest.fixture(autouse=True)
def enable_x64():
    """PyTorch and Paddle return int64 indices and counts."""
    with jax.enable_x64(True):
        yield


def import_peer(name):
    with warnings.catch_warnings(action="ignore"):
        return importlib.import_module(name)


def call_torch(op, x, **options):
    torch = import_peer("torch")
    if x.dtype.name != "bfloat16":
        results = getattr(torch, op)(torch.from_numpy(x), **options)
    else:
        results = getattr(torch, op)(torch.from_numpy(x.astype(np.float32)).bfloat16(), **options)
    return jax.tree.map(
        lambda tensor: tensor.float().numpy().astype(x.dtype) if tensor.dtype == torch.bfloat16 else tensor.numpy(),
        results if isinstance(results, torch.Tensor) else tuple(results),
    )


def call_paddle(op, x, **options):
    paddle = import_peer("paddle")
    return [tensor.numpy() for tensor in getattr(paddle, op)(paddle.to_tensor(x), **options)]


@pytest.mark.parametrize("dtype", TORCH_DTYPES)
@pytest.mark.parametrize("shape", SHAPES)
def test_unique_equals_torch(shape, dtype):
    x = sample_integers(shape, -3, 4, dtype)
    assert_same(jaxops.unique(x), call_torch("unique", x))
    values, inverse = expected = call_torch("unique", x, return_inverse=True)
    assert_same(jaxops.unique(x, return_inverse=True), expected)
    assert_same(jaxops.unique(x, return_inverse=True, size=values.size), (values, inverse))


def test_unique_keeps_nans_distinct_as_torch_does():
    x = np.float32([1, np.nan, 1, np.nan, 0])
    assert_same(jaxops.unique(x, return_counts=True, equal_nan=False), call_torch("unique", x, return_counts=True))


@pytest.mark.parametrize("op", ["unique", "unique_consecutive"])
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_inverse_and_counts_equal_torch(op, axis):
    x, flags = sample_integers((40, 3) if axis == 0 else (3, 40), 0, 2), dict(return_inverse=True, return_counts=True)
    assert_same(getattr(jaxops, op)(x, axis=axis, **flags), call_torch(op, x, dim=axis, **flags))


def test_unique_consecutive_keeps_nans_distinct_as_torch_does():
    x = np.float32([1, 1, np.nan, np.nan, 0, -0.0])
    assert_same(
        jaxops.unique_consecutive(x, return_counts=True), call_torch("unique_consecutive", x, return_counts=True)
    )


@pytest.mark.parametrize("dtype", PADDLE_DTYPES)
@pytest.mark.parametrize("op", ["unique", "unique_consecutive"])
def test_flat_results_equal_paddle(op, dtype):
    x = sample_integers(60, -3, 4, dtype)
    flags = dict(return_inverse=True, return_counts=True, **({"return_index": True} if op == "unique" else {}))
    assert_same(getattr(jaxops, op)(x, **flags), call_paddle(op, x, **flags))


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_mode_equals_torch_and_paddle(axis, dtype):
    # Both peers return an index where jaxops returns a count. All three select the smallest of tied values.
    x = sample_integers((9, 11), 0, 4, dtype)
    values, counts = jaxops.mode(x, axis, keepdims=True)
    assert_same(values, call_torch("mode", x, dim=axis, keepdim=True)[0])
    assert_same(values, call_paddle("mode", x, axis=axis, keepdim=True)[0])
    assert_same(counts, (x == np.asarray(values)).sum(axis, keepdims=True))
