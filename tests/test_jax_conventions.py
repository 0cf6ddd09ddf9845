"""Each op against its JAX counterpart: arguments, weak types, derivatives and the debugging options."""

import inspect

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np
import pytest

import jaxops
import jaxops.numpy
import jaxops.scipy
from jaxops.testing import assert_same
from tests.arrays import sample_normal
from tests.project_spec import JAX_MODULES, find_counterpart

SIGNATURE_PAIRS = {
    f"{module.__name__}.{name}": (op, find_counterpart(name, jax_modules))
    for module, jax_modules in {
        jaxops: JAX_MODULES,
        jaxops.linalg: JAX_MODULES,
        jaxops.random: JAX_MODULES,
        jaxops.numpy: (jnp,),
        jaxops.numpy.linalg: (jnp.linalg,),
        jaxops.scipy.linalg: (jax.scipy.linalg,),
    }.items()
    for name, op in vars(module).items()
    if inspect.isfunction(op) and op.__module__.startswith("jaxops") and not name.startswith("_")
    if find_counterpart(name, jax_modules) and op is not jaxops.split  # its sections are sizes, not indices
}
SIGNATURE_PAIRS["top_k as in lax"] = jaxops.top_k, jax.lax.top_k
for _name in ("segment_mean", "segment_softmax"):
    SIGNATURE_PAIRS[_name] = getattr(jaxops, _name), jax.ops.segment_sum
# docs/differences.md gives the reason for each.
OTHER_DEFAULTS = {(jaxops.cholesky, "symmetrize_input"), (jaxops.linalg.solve_triangular, "lower")}
OTHER_DEFAULTS.add((jaxops.linalg.expm, "max_squarings"))


def test_counterparts_are_found_in_every_module():
    names = {"jaxops.sort", "jaxops.segment_sum", "jaxops.linalg.cho_solve", "jaxops.random.key", "jaxops.numpy.sort"}
    assert names | {"jaxops.numpy.linalg.cholesky", "jaxops.scipy.linalg.solve"} <= SIGNATURE_PAIRS.keys()


@pytest.mark.parametrize("name", SIGNATURE_PAIRS)
def test_signature_accepts_every_call_of_the_counterpart(name):
    op, counterpart = SIGNATURE_PAIRS[name]
    unmatched = dict(inspect.signature(op).parameters)
    parameters = list(unmatched.values())
    for index, expected in enumerate(inspect.signature(counterpart).parameters.values()):
        actual = unmatched.pop(expected.name if expected.kind == expected.KEYWORD_ONLY else parameters[index].name)
        assert actual.kind in (expected.kind, actual.POSITIONAL_OR_KEYWORD)
        assert actual.name == expected.name or expected.kind == expected.POSITIONAL_ONLY
        assert actual.default == expected.default or (op, actual.name) in OTHER_DEFAULTS
    assert all(parameter.default is not parameter.empty for parameter in unmatched.values())


def test_top_k_takes_k_by_keyword():
    assert_same(jaxops.top_k(np.float32([1, 3, 2]), k=1), (np.float32([3]), np.int32([1])))


MASK = np.array([True, False, True, True, False, True])
CALLS_ON_VECTORS = {
    "sort": lambda xp, x: xp.sort(x, descending=True),
    "argsort": lambda xp, x: xp.argsort(x),
    "partition": lambda xp, x: xp.partition(x, 2)[2],
    "top_k": lambda xp, x: xp.top_k(x, 3),
    "median": lambda xp, x: xp.median(x),
    "cumsum": lambda xp, x: xp.cumsum(x),
    "unique": lambda xp, x: xp.unique(x, return_counts=True),
    "unique with a size": lambda xp, x: xp.unique(x, size=6),
    "unique_all": lambda xp, x: xp.unique_all(x, size=2),
    "union1d": lambda xp, x: xp.union1d(x, x[:2]),
    "union1d with a size": lambda xp, x: xp.union1d(x, x[:2], size=2),
    "intersect1d": lambda xp, x: xp.intersect1d(x, x[:4]),
    "setdiff1d": lambda xp, x: xp.setdiff1d(x, x[:1], size=2),
    "compress": lambda xp, x: xp.compress(MASK, x),
    "searchsorted": lambda xp, x: xp.searchsorted(x, x),
    "bincount": lambda xp, x: xp.bincount(np.arange(6), x),
    "histogram": lambda xp, x: xp.histogram(x, 2, weights=x),
    "histogram2d": lambda xp, x: xp.histogram2d(x, x[::-1], 2, weights=x),
    "histogramdd": lambda xp, x: xp.histogramdd(x.reshape(3, 2), 2, density=True),
    "setxor1d": lambda xp, x: xp.setxor1d(x[:1], x[3:4]),
    "setxor1d with a size": lambda xp, x: xp.setxor1d(x[:3], x[3:], size=2),
    "setxor1d of unique values": lambda xp, x: xp.setxor1d(x[:2], x[3:4], True, size=4, fill_value=0),
    "compress with a size": lambda xp, x: xp.compress(MASK, x, size=5),
    "extract": lambda xp, x: xp.extract(MASK, x),
    "extract with a size": lambda xp, x: xp.extract(MASK, x, size=5),
    "place": lambda xp, x: xp.place(x, MASK, x[:3], inplace=False),
    "where": lambda xp, x: xp.where(MASK, x, 0),
    "cumulative_sum": lambda xp, x: xp.cumulative_sum(x, include_initial=True),
    "nancumsum": lambda xp, x: xp.nancumsum(x),
    "sort_complex": lambda xp, x: xp.sort_complex(x).real,
}
CALLS_ON_MATRICES = {
    "cholesky": lambda module, a: module.cholesky(a),
    "det": lambda module, a: module.det(a),
    "slogdet": lambda module, a: module.slogdet(a),
    "solve": lambda module, a: module.solve(a, a),
}


def get_types(results):
    return [(x.dtype, x.weak_type) for x in jax.tree.leaves(results)]


@pytest.mark.parametrize("scalar", [1, 1.0])
@pytest.mark.parametrize("name", CALLS_ON_VECTORS)
def test_weak_types_match_jax(name, scalar):
    x = jnp.full(6, scalar)
    with jax.numpy_dtype_promotion("standard"):
        assert get_types(CALLS_ON_VECTORS[name](jaxops.numpy, x)) == get_types(CALLS_ON_VECTORS[name](jnp, x))


@pytest.mark.parametrize("name", CALLS_ON_MATRICES)
def test_weak_types_of_linalg_match_jax(name):
    a, call = jnp.full((2, 2), 1.0), CALLS_ON_MATRICES[name]
    assert (
        get_types(call(jaxops.linalg, a)) == get_types(call(jaxops.numpy.linalg, a)) == get_types(call(jnp.linalg, a))
    )


def test_weak_types_of_triangular_solves_match_jax():
    a = jnp.full((2, 2), 1.0)
    for b in (a, jnp.ones(2)):
        with jax.numpy_dtype_promotion("standard"):
            actual, expected = (
                (module.solve_triangular(a, b, lower=True), module.cho_solve((a, True), b))
                for module in (jaxops.linalg, jax.scipy.linalg)
            )
        assert get_types(actual) == get_types(expected)


def test_weak_result_takes_the_dtype_of_the_other_operand():
    weak, ones = jnp.full(3, 1.0), jnp.ones(3, "bfloat16")
    results = jaxops.numpy.sort(weak), jaxops.mode(weak)[0], jaxops.unique_padded(weak).values
    assert all((result * ones).dtype == jnp.bfloat16 for result in (*results, jaxops.unique_consecutive(weak)))
    assert not jaxops.union1d(weak, jnp.ones(3)).weak_type
    assert jax.grad(lambda x: jaxops.sort(x)[0])(weak).tolist() == [1, 0, 0]


# Without a `size`, JAX's set ops make their input concrete, which drops its tangent.
NO_DERIVATIVE_IN_JAX = {"argsort", "searchsorted", "unique", "union1d", "intersect1d", "setxor1d"}


@pytest.mark.parametrize("name", sorted(CALLS_ON_VECTORS.keys() - NO_DERIVATIVE_IN_JAX))
def test_derivatives_match_jax(name):
    def compute_derivatives(xp):
        def get_floats(x):
            return [y for y in jax.tree.leaves(CALLS_ON_VECTORS[name](xp, x)) if y.dtype.kind == "f"]

        x = jnp.array([2.0, -1, 2, 5, -1, 0])  # with ties
        tangents = jax.jvp(get_floats, (x,), (jnp.asarray(sample_normal(6)),))[1]
        return tangents, jax.vjp(get_floats, x)[1](tangents)

    with jax.numpy_dtype_promotion("standard"):
        assert_same(compute_derivatives(jaxops.numpy), compute_derivatives(jnp), 1e-5)


def test_median_under_debug_nans_with_jit_disabled():
    with jax.debug_nans(True), jax.disable_jit():
        assert jaxops.median(jnp.array([4.0, 1.0, 6.0])) == 4


@pytest.mark.parametrize("disable_jit", [False, True])
def test_debugging_options_stop_at_an_invalid_result(disable_jit):
    with jax.disable_jit(disable_jit):
        with jax.debug_nans(True), pytest.raises(FloatingPointError, match=r"nan.*cholesky"):
            jaxops.cholesky(-np.eye(2, dtype=np.float32))
        with jax.debug_infs(True), pytest.raises(FloatingPointError, match=r"inf.*prefix_sum"):
            jaxops.cumsum(np.float32([3e38, 3e38]))
