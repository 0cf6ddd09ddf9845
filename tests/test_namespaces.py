"""The drop-in namespaces run programs written for their JAX modules."""

import importlib
import pathlib
import pickle
import re

import jax
import jax.numpy
import jax.scipy.linalg
import numpy as np
import pytest

import jaxops.numpy
import jaxops.scipy
from jaxops.testing import Case, assert_same
from tests.arrays import sample_integers, sample_normal
from tests.processes import run_script

NAMESPACES = ["numpy", "numpy.linalg", "numpy.fft", "scipy.linalg", "random"]
EACH_NAMESPACE = pytest.mark.parametrize("namespace", NAMESPACES)


def import_modules(namespace):
    return importlib.import_module(f"jaxops.{namespace}"), importlib.import_module(f"jax.{namespace}")


def list_public_names(module):
    return [name for name in dir(module) if not name.startswith("_")]


def find_replacements(namespace):
    """Each replaced name, with jaxops' function and JAX's."""
    module, jax_module = import_modules(namespace)
    pairs = {name: (getattr(module, name), getattr(jax_module, name)) for name in list_public_names(jax_module)}
    return {name: pair for name, pair in pairs.items() if callable(pair[1]) and pair[0] is not pair[1]}


@pytest.mark.parametrize("namespace", [*NAMESPACES, "scipy"])
def test_every_public_name_is_present(namespace):
    module, jax_module = import_modules(namespace)
    star_imported = {}
    exec(f"from jaxops.{namespace} import *", star_imported)
    for name in list_public_names(jax_module):
        assert name in dir(module)
        assert star_imported[name] is getattr(module, name)
    assert not hasattr(module, "no_such_name")


@EACH_NAMESPACE
def test_no_other_name_is_public(namespace):
    module, jax_module = import_modules(namespace)
    assert set(list_public_names(module)) - set(list_public_names(jax_module)) <= {"randint_like"}


def test_import_forms_in_a_new_process():
    run_script("""
        import sys
        import jaxops
        assert "jax.scipy.linalg" not in sys.modules

        import jaxops.scipy as jsp
        assert jsp.linalg.cho_factor is jaxops.linalg.cho_factor
        import jaxops.numpy.fft
        from jaxops import random
        from jaxops.numpy import fft, linalg
        from jaxops.numpy.fft import rfft
        from jaxops.scipy import linalg as scipy_linalg
        assert (fft, linalg) == (sys.modules["jaxops.numpy.fft"], sys.modules["jaxops.numpy.linalg"])
        assert not {"scipy", "numba"} & sys.modules.keys()

        import jax
        jax.config.update("jax_num_cpu_devices", 3)  # raises if a backend has started
        from jaxops.scipy import optimize, special
        assert (special, optimize, jsp.stats) == (jax.scipy.special, jax.scipy.optimize, jax.scipy.stats)
        assert (rfft, random.gumbel, scipy_linalg) == (jax.numpy.fft.rfft, jax.random.gumbel, jsp.linalg)
    """)


@EACH_NAMESPACE
def test_replacements_can_be_pickled(namespace):
    for function, _ in find_replacements(namespace).values():
        assert pickle.loads(pickle.dumps(function)) is function


@pytest.mark.parametrize(
    ("namespace", "op_module"), [("numpy", jaxops), ("numpy.linalg", jaxops.linalg), ("scipy.linalg", jaxops.linalg)]
)
def test_every_op_with_a_jax_counterpart_replaces_it(namespace, op_module):
    jax_module = import_modules(namespace)[1]
    # `split` has another meaning in jaxops, and JAX's own is as fast as a copy.
    shared_names = {name for name in op_module.__all__ if callable(getattr(jax_module, name, None))} - {"split"}
    assert shared_names and shared_names <= find_replacements(namespace).keys()


@EACH_NAMESPACE
def test_the_docs_list_the_replaced_names(namespace):
    page = (pathlib.Path(__file__).parents[1] / "docs" / "differences.md").read_text(encoding="utf-8")
    (cell,) = re.findall(rf"^\| `jaxops\.{re.escape(namespace)}` \|(.*)\|$", page, re.MULTILINE)
    assert sorted(re.findall(r"`(\w+)`", cell)) == sorted(find_replacements(namespace))


X, IDS = sample_normal((3, 4)), sample_integers(9, 0, 5, "int8")
SQUARE = np.float32([[4, 0], [2, 5]])
CALLS = {
    "sort": Case(X),
    "argsort": Case(X),
    "lexsort": Case(X),
    "partition": Case(X, 1),
    "argpartition": Case(X, 1),
    "median": Case(IDS),
    "quantile": Case(X.astype(np.float16), 0.5, axis=1),
    "nanpercentile": Case(X, X[0]),
    "unique": Case(IDS, True, True, True, size=3),
    "unique_all": Case(X, size=3),
    "isin": Case(X, IDS),
    "union1d": Case(X[0], IDS, size=3),
    "intersect1d": Case(IDS, X, return_indices=True, size=3),
    "setdiff1d": Case(IDS, X, size=3),
    "searchsorted": Case(X[0], IDS),
    "digitize": Case(IDS, X[0]),
    "nonzero": Case(X, size=3),
    "flatnonzero": Case(X, size=3),
    "compress": Case(IDS, X, size=3),
    "bincount": Case(IDS, length=3),
    "histogram": Case(IDS),
    "cumsum": Case(IDS > 0),
    "cumulative_sum": Case(IDS.astype(np.uint8), include_initial=True),
    "nancumsum": Case(IDS),
    "place": Case(IDS, IDS, IDS, inplace=False),
    "where": Case(X, size=3),
    "argwhere": Case(X, size=3),
    "extract": Case(IDS, X, size=3),
    "setxor1d": Case(IDS, X, size=3),
    "sort_complex": Case(IDS.astype(np.int32)),
    "histogram2d": Case(IDS, IDS.astype(np.float16), (2, 3), density=True),
    "histogramdd": Case(IDS.reshape(3, 3).astype(np.int32), [2, X[0], 3]),
}


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("name", CALLS)
def test_results_have_jaxs_shapes_and_dtypes(name, x64):
    case = CALLS[name]
    with jax.enable_x64(x64), jax.numpy_dtype_promotion("standard"):  # stock JAX promotes two dtypes implicitly
        actual, expected = (jax.eval_shape(case.bind(fn), *case.arrays) for fn in find_replacements("numpy")[name])
    actual_types, expected_types = ([(x.shape, x.dtype) for x in jax.tree.leaves(tree)] for tree in (actual, expected))
    assert actual_types == expected_types
    assert getattr(actual, "_fields", None) == getattr(expected, "_fields", None)


@pytest.mark.parametrize(
    "program",
    [
        pytest.param(lambda jnp: jnp.split(X, [1, 3], axis=1), id="split takes indices"),
        pytest.param(lambda jnp: jnp.linalg.cholesky(SQUARE), id="cholesky symmetrises"),
        pytest.param(
            lambda jnp: jnp.linalg.cholesky(SQUARE, symmetrize_input=False), id="cholesky without symmetrize_input"
        ),
        pytest.param(lambda jnp: jnp.bincount(np.int32([-1, 0, 5]), length=2), id="bincount clips"),
        pytest.param(lambda jnp: jnp.bincount(np.int32([-3, 0, 2])), id="bincount clips with no length"),
        pytest.param(lambda jnp: jnp.histogram(X, 3), id="histogram counts in floats"),
        pytest.param(lambda jnp: jnp.unique(np.int32([3, 1, 1]), True, True, True, size=4), id="unique pads with data"),
        pytest.param(lambda jnp: jnp.where(X > 0, X, 2.0), id="where selects"),
        pytest.param(lambda jnp: jnp.argwhere(np.float32(2)), id="argwhere of a scalar"),
        pytest.param(lambda jnp: jnp.setxor1d(np.int32([5, 2, 7]), np.int32([7, 3]), size=5), id="setxor1d pads"),
        pytest.param(lambda jnp: jnp.setxor1d(*np.float32([[np.nan, 1], [np.nan, 2]])), id="setxor1d keeps each NaN"),
        pytest.param(lambda jnp: jnp.histogram2d(X[0], X[1], np.float32([-1, 0, 2])), id="histogram2d shares edges"),
        pytest.param(lambda jnp: jnp.histogram2d(X[0], X[1], np.int32([2, 3])), id="histogram2d takes two counts"),
    ],
)
def test_jaxs_conventions_are_kept(program):
    assert_same(program(jaxops.numpy), program(jax.numpy), 1e-5)
