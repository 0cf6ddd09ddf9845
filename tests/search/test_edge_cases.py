"""Edge cases that other libraries get wrong in search ops, with literal expected values."""

import jax
import numpy as np
import pytest

import jaxops
import jaxops.numpy
from jaxops.testing import assert_same

DENORMALS = np.float32([1e-45, -1e-45, 0])
i32 = np.int32


def test_nonzero_finds_denormals(call_op):
    assert_same(call_op(jaxops.nonzero, DENORMALS, size=3, fill_value=-1), [i32([0, 1, -1])])
    assert_same(jaxops.nonzero(DENORMALS), [i32([0, 1])])


@pytest.mark.parametrize("direction", [1, -1])
def test_digitize_few_values_with_many_edges(direction):
    edges, x = np.arange(5000, dtype=np.float32)[::direction], np.float32([-1, 7, 7.5, 9000])
    assert jaxops.digitize(x, edges).tolist() == np.digitize(x, edges).tolist()


@pytest.mark.parametrize(
    "program",
    [
        pytest.param(lambda xp, x: xp.where(x > 0, size=9), id="where"),
        pytest.param(lambda xp, x: xp.nonzero(x, size=x.size), id="nonzero"),
        pytest.param(lambda xp, x: xp.argwhere(x.T, size=3), id="argwhere"),
        pytest.param(lambda xp, x: xp.extract(x > 0, x, size=2), id="extract"),
    ],
)
def test_symbolic_lengths(program):
    x, shape = np.float32([[0, 2], [-1, 3], [4, 0]]), jax.export.symbolic_shape("n, 2")
    exported = jax.export.export(jax.jit(lambda x: program(jaxops.numpy, x)))(jax.ShapeDtypeStruct(shape, x.dtype))
    assert_same(exported.call(x), program(jax.numpy, x))
