"""An eager op whose result's shape depends on the data sees a new shape on nearly every call, and must not compile."""

import jax
import numpy as np
import pytest

import jaxops
import jaxops.numpy
from jaxops.testing import count_compilations
from tests.arrays import sample_integers

CALLS = {
    "unique": lambda x, y, rows: jaxops.unique(x, True, True, True),
    "unique along an axis": lambda x, y, rows: jaxops.unique(rows, True, True, True, axis=0),
    "unique_values": lambda x, y, rows: jaxops.unique_values(x),
    "unique_all": lambda x, y, rows: jaxops.unique_all(x),
    "unique_consecutive": lambda x, y, rows: jaxops.unique_consecutive(x, True, True),
    "nonzero": lambda x, y, rows: jaxops.nonzero(rows),
    "flatnonzero": lambda x, y, rows: jaxops.flatnonzero(rows),
    "compress": lambda x, y, rows: jaxops.compress(x, x),
    "isin": lambda x, y, rows: jaxops.isin(x, y),
    "union1d": lambda x, y, rows: jaxops.union1d(x, y),
    "intersect1d": lambda x, y, rows: jaxops.intersect1d(x, y, return_indices=True),
    "setdiff1d": lambda x, y, rows: jaxops.setdiff1d(x, y),
    "setxor1d": lambda x, y, rows: jaxops.numpy.setxor1d(x, y),
    "argwhere": lambda x, y, rows: jaxops.argwhere(rows),
    "where": lambda x, y, rows: jaxops.numpy.where(rows),
    "extract": lambda x, y, rows: jaxops.numpy.extract(rows, rows),
}


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="only arrays on the CPU take the NumPy path")
@pytest.mark.parametrize("convert_array", [np.asarray, jax.device_put], ids=["numpy", "jax"])
@pytest.mark.parametrize("length", [53, 140_003])
@pytest.mark.parametrize("op", CALLS)
def test_a_new_shape_compiles_nothing(op, length, convert_array):
    # Each test has its own length, so that none hits another's compilation cache entry.
    length += 2 * list(CALLS).index(op) + (convert_array is np.asarray)
    warmup_arrays, arrays = (
        [convert_array(sample_integers(shape, 0, 40, "float32")) for shape in (n, n // 2, (n, 2))]
        for n in (length + 50, length)
    )
    CALLS[op](*warmup_arrays)  # The first use of any kernel compiles the FFI self-test.
    with count_compilations() as programs:
        result = CALLS[op](*arrays)
    assert programs == []
    assert all(isinstance(x, jax.Array) for x in jax.tree.leaves(result))


def test_isin_compiles_once_for_a_repeated_shape():
    x, members = sample_integers(37, 0, 40), sample_integers(11, 0, 40, seed=1)
    with count_compilations() as programs:
        for _ in range(20):
            np.testing.assert_array_equal(jaxops.isin(x, members), np.isin(x, members))
    assert len(programs) == 1
