"""Each override against JAX's own rule, over its parameters, dtypes and special values.

Forcing an implementation makes an override apply at any size, so the arrays stay small.
"""

import contextlib
import functools

import hypothesis
import hypothesis.extra.numpy as hnp
import hypothesis.strategies as st
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend.core import primitives

import jaxops
from jaxops.testing import assert_same
from tests.arrays import ALL_DTYPES, FLOATS, INTEGERS, list_special_values, sample_integers, sample_normal
from tests.install.helpers import compute_both_results
from tests.linalg.spectra import sample_separated
from tests.test_fuzz import sample_array

pytestmark = pytest.mark.slow

SHAPES = st.one_of(hnp.array_shapes(max_dims=3, max_side=9), st.tuples(st.integers(1, 5), st.integers(1, 3000)))
BATCH_SHAPES = hnp.array_shapes(min_dims=0, max_dims=2, max_side=7)
MATRIX_DTYPES = st.sampled_from(["float32", "float64", "complex64", "complex128"])
SEEDS = st.integers(0, 1000)


@pytest.fixture(autouse=True)
def _enable_x64():
    with jax.enable_x64(True):
        yield


def compare_forced(data, names, primitive, function, *arrays):
    """Both results of `function`, with one of the implementations `names` forced."""
    name = data.draw(st.sampled_from([*names, "portable"]))
    scope = contextlib.nullcontext() if name.startswith("cpu:") else jaxops.portable()
    with jaxops.force_implementation(name), scope:
        return compute_both_results(function, *arrays, replaced=[primitive])


def remove_denormals(x):
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return x
    with np.errstate(invalid="ignore"):
        return np.where((np.abs(x) < jnp.finfo(x.dtype).tiny) & (x != 0), np.ones_like(x), x)


def insert_special_value(data, matrices):
    """Put a special value into the first matrix, or not."""
    value = data.draw(st.sampled_from([None, 0, np.nan, np.inf, -np.inf]))
    if value is not None:
        index = (data.draw(st.integers(0, length - 1)) for length in matrices.shape[-2:])
        matrices[(0,) * (matrices.ndim - 2) + tuple(index)] = value
    return matrices


def assert_same_matrices(actual, expected, tolerance):
    """A matrix is non-finite where JAX's is. Which of its elements are depends on the order of operations."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    is_finite = np.isfinite(expected).all((-2, -1))
    np.testing.assert_array_equal(np.isfinite(actual).all((-2, -1)), is_finite)
    assert_same(actual[is_finite], expected[is_finite], tolerance)


@hypothesis.given(st.data(), SHAPES, st.lists(st.sampled_from(ALL_DTYPES), min_size=1, max_size=4), st.booleans())
def test_sort(data, shape, dtypes, is_stable):
    operands = [remove_denormals(data.draw(sample_array(shape, dtype))) for dtype in dtypes]
    is_stable |= any(jnp.issubdtype(dtype, jnp.inexact) for dtype in dtypes)  # the order of equal zeros would differ
    key_count = data.draw(st.integers(1, len(dtypes))) if is_stable else len(dtypes)
    options = {"dimension": data.draw(st.integers(0, len(shape) - 1)), "is_stable": is_stable, "num_keys": key_count}
    sort = functools.partial(lax.sort, **options)
    assert_same(*compare_forced(data, ["cpu:sort", "portable:packed_index"], "sort", sort, operands))


@hypothesis.given(st.data(), SHAPES, st.sampled_from(["bool", *INTEGERS, *FLOATS]))
def test_top_k(data, shape, dtype):
    axis = data.draw(st.integers(0, len(shape) - 1))
    select = functools.partial(lax.top_k, k=data.draw(st.integers(1, shape[axis])), axis=axis)
    names = ["cpu:top_k", "portable:float32_group_maxima", "portable:float32_top_k"]
    assert_same(*compare_forced(data, names, "top_k", select, remove_denormals(data.draw(sample_array(shape, dtype)))))


@pytest.mark.parametrize("dtype", FLOATS)
def test_top_k_keeps_the_total_order(dtype):
    x = np.tile(remove_denormals(list_special_values(dtype)), 3)
    with jaxops.force_implementation("cpu:top_k"):
        assert_same(*compute_both_results(lambda x: lax.top_k(x, len(x) - 1), x, replaced=["top_k"]))


@hypothesis.given(st.data(), SHAPES, st.sampled_from(ALL_DTYPES[1:]), st.booleans(), SEEDS)
def test_cumsum(data, shape, dtype, reverse, seed):
    if dtype in INTEGERS:
        x = data.draw(sample_array(shape, dtype))
    else:  # sparse small integers, whose sums are exact in half precision too
        x = (sample_integers(shape, -20, 21, seed=seed) // 20 % 3 - 1) * (sample_integers(shape, 0, 9, seed=1) == 0)
        x = insert_special_value(data, x.astype(dtype)[None])[0]
    accumulate = functools.partial(lax.cumsum, axis=data.draw(st.integers(0, len(shape) - 1)), reverse=reverse)
    assert_same(
        *compare_forced(data, ["cpu:prefix_sum", "portable:row_loop", "portable:blocks"], "cumsum", accumulate, x), 1e-6
    )


@hypothesis.given(st.data(), BATCH_SHAPES, st.integers(1, 7), MATRIX_DTYPES, st.booleans(), SEEDS)
def test_cholesky(data, batch_shape, order, dtype, symmetrize, seed):
    a = sample_normal((*batch_shape, order, order), dtype, seed)
    a = insert_special_value(data, a @ a.mT.conj() + np.eye(order, dtype=dtype) + np.triu(a, 1) / 100)
    factor = functools.partial(lax.linalg.cholesky, symmetrize_input=symmetrize)
    assert_same_matrices(*compare_forced(data, ["cpu:cholesky", "portable:unrolled"], "cholesky", factor, a), 1e-4)


@hypothesis.given(st.data(), BATCH_SHAPES, st.integers(1, 9), st.integers(1, 6), MATRIX_DTYPES, SEEDS)
def test_triangular_solve(data, batch_shape, order, column_count, dtype, seed):
    flags = ("left_side", "lower", "transpose_a", "conjugate_a", "unit_diagonal")
    options = {flag: data.draw(st.booleans()) for flag in flags}
    a = sample_normal((*batch_shape, order, order), dtype, seed) / 4 + 2 * np.eye(order, dtype=dtype)
    core_shape = (order, column_count) if options["left_side"] else (column_count, order)
    b = sample_normal((*batch_shape, *core_shape), dtype, seed + 1)
    solve, names = (
        functools.partial(lax.linalg.triangular_solve, **options),
        ["cpu:triangular_solve", "portable:unrolled"],
    )
    insert_special_value(data, data.draw(st.sampled_from([a, b])) if dtype in FLOATS else b)
    assert_same_matrices(*compare_forced(data, names, "triangular_solve", solve, a, b), 1e-4)


@hypothesis.given(st.data(), BATCH_SHAPES, st.integers(1, 12), st.sampled_from(["float32", "float64"]), SEEDS)
def test_lu(data, batch_shape, order, dtype, seed):
    a = sample_normal((*batch_shape, order, order), dtype, seed)
    a[..., data.draw(st.integers(0, order - 1))] *= data.draw(st.sampled_from([1, 0]))  # singular
    actual, expected = compare_forced(
        data, ["cpu:lu", "portable:unrolled"], "lu", lax.linalg.lu, insert_special_value(data, a)
    )
    assert_same_matrices(actual[0], expected[0], 1e-3)
    is_finite = np.isfinite(a).all((-2, -1))
    assert_same(*([np.asarray(x)[is_finite] for x in outputs[1:]] for outputs in (actual, expected)))


def draw_separated_matrices(data, is_hermitian=False):
    """Without the smallest shapes, whose unrolled implementations take long to compile."""
    m, dtype = data.draw(st.integers(5, 8)), data.draw(st.sampled_from(["float32", "float64"]))
    n = m if is_hermitian else data.draw(st.integers(5, 8))
    return sample_separated(data.draw(BATCH_SHAPES), m, n, dtype, is_hermitian=is_hermitian)


@hypothesis.settings(max_examples=hypothesis.settings().max_examples // 2)
@hypothesis.given(st.data(), st.booleans(), st.booleans())
def test_eigh(data, lower, symmetrize):
    a = draw_separated_matrices(data, is_hermitian=True)
    decompose = functools.partial(lax.linalg.eigh, lower=lower, symmetrize_input=symmetrize)
    a = a + (np.triu if lower else np.tril)(a, 1 if lower else -1) / 50
    (vectors, values), expected = compare_forced(data, ["cpu:eigh"], "eigh", decompose, a)
    assert_same((vectors * np.sign((vectors * expected[0]).sum(-2, keepdims=True)), values), expected, 1e-4)


@hypothesis.settings(max_examples=hypothesis.settings().max_examples // 2)
@hypothesis.given(st.data(), st.booleans(), st.booleans())
def test_svd(data, full_matrices, compute_uv):
    def compute_invariants(a):
        result = lax.linalg.svd(a, full_matrices=full_matrices, compute_uv=compute_uv)
        if not compute_uv:
            return result
        u, values, vh = result
        k = values.shape[-1]
        return values, (u[..., :k] * values[..., None, :]) @ vh[..., :k, :], u @ u.mT, vh.mT @ vh

    assert_same(*compare_forced(data, ["cpu:svd"], "svd", compute_invariants, draw_separated_matrices(data)), 1e-4)


@hypothesis.settings(max_examples=hypothesis.settings().max_examples // 2)
@hypothesis.given(st.data(), st.booleans())
def test_qr(data, full_matrices):
    factor = functools.partial(lax.linalg.qr, full_matrices=full_matrices)
    assert_same(*compare_forced(data, ["cpu:qr"], "qr", factor, draw_separated_matrices(data)), 1e-4)


@hypothesis.given(st.data(), hnp.array_shapes(max_dims=2), st.sampled_from(["float32", "float64"]), SEEDS)
def test_dot_general(data, batch_shape, dtype, seed):
    row_count, term_count, column_count = (data.draw(st.integers(1, 9)) for _ in range(3))
    a = insert_special_value(data, sample_normal((*batch_shape, row_count, term_count), dtype, seed))
    b = sample_normal((*batch_shape, column_count, term_count), dtype, seed + 1)
    batch_axes = tuple(range(len(batch_shape)))
    axes = [len(batch_shape) + data.draw(st.integers(0, 1)) for _ in range(2)]
    multiply = functools.partial(
        lax.dot_general,
        dimension_numbers=(((axes[0],), (axes[1],)), (batch_axes, batch_axes)),
        precision=data.draw(st.sampled_from([None, "highest", "default"])),
        preferred_element_type=data.draw(st.sampled_from([None, dtype])),
    )
    operands = np.moveaxis(a, -1, axes[0]), np.moveaxis(b, -1, axes[1])
    names = ["cpu:matrix_product", "portable:unrolled"]
    assert_same(*compare_forced(data, names, "dot_general", multiply, *operands), 1e-5)


@hypothesis.given(st.data(), st.sampled_from(["HW", "W"]), st.sampled_from(FLOATS), st.integers(1, 3), SEEDS)
def test_depthwise_convolution_and_its_transposes(data, spatial_names, dtype, multiplier, seed):
    def draw_for_each_axis(strategy):
        return [data.draw(strategy) for _ in spatial_names]

    def sample_operand(layout, lengths):
        shape = [lengths[name] if name in lengths else data.draw(st.integers(*lengths[None])) for name in layout]
        return sample_integers(shape, -1, 2, seed=seed).astype(dtype)  # exact sums, in half precision too

    layouts = tuple("".join(data.draw(st.permutations(names + spatial_names))) for names in ("NC", "IO", "NC"))
    channel_count = data.draw(st.sampled_from([2, 3, 8, 17]))
    x = sample_operand(layouts[0], {"N": data.draw(st.integers(1, 3)), "C": channel_count, None: (9, 12)})
    filters = sample_operand(layouts[1], {"I": 1, "O": channel_count * multiplier, None: (1, 4)})
    convolve = functools.partial(
        lax.conv_general_dilated,
        window_strides=draw_for_each_axis(st.integers(1, 3)),
        padding=draw_for_each_axis(st.tuples(st.integers(-1, 4), st.integers(-1, 4))),
        lhs_dilation=draw_for_each_axis(st.integers(1, 2)),
        rhs_dilation=draw_for_each_axis(st.integers(1, 2)),
        dimension_numbers=layouts,
        feature_group_count=channel_count,
    )

    def convolve_and_transpose(x, filters):
        y, transpose = jax.vjp(convolve, x, filters)
        return y, transpose(jnp.sign(y))

    names = ["cpu:depthwise", "cpu:depthwise_gradient", "portable:row_loop"]
    assert_same(*compare_forced(data, names, "conv_general_dilated", convolve_and_transpose, x, filters), 1e-6)
    with jaxops.force_implementation("portable"):
        decisions = jaxops.explain(convolve_and_transpose, x, filters).jax_primitives
    assert [decision for decision in decisions if decision.reason] == []


@hypothesis.given(st.data(), SHAPES, st.sampled_from([*INTEGERS, "float32", "float64"]), st.sampled_from(INTEGERS))
def test_scatter_add(data, shape, dtype, index_dtype):
    length, trailing_shape = data.draw(st.integers(1, 300)), data.draw(st.sampled_from([(), (1,)]))
    indices = sample_integers((*shape, 1), -20, length + 20, index_dtype)
    operand = sample_integers((length, *trailing_shape), -5, 5, dtype)
    updates = insert_special_value(data, sample_normal((1, *shape)))[0] if dtype in FLOATS else indices[..., 0]
    scatter = functools.partial(
        lax.scatter_add,
        dimension_numbers=lax.ScatterDimensionNumbers((len(shape),) * len(trailing_shape), (0,), (0,)),
        mode=data.draw(st.sampled_from(["drop", "clip"])),
    )
    updates = updates.astype(dtype).reshape(shape + trailing_shape)
    assert_same(*compare_forced(data, ["cpu:segment"], "scatter-add", scatter, operand, indices, updates), 1e-4)


@hypothesis.given(st.data(), SHAPES, BATCH_SHAPES, st.sampled_from([8, 16, 32, 64]), st.booleans(), SEEDS)
def test_random_bits(data, shape, batch_shape, bit_width, is_partitionable, seed):
    def sample_bits(keys):
        def sample_with_key(key):
            return jax.random.bits(jax.random.fold_in(jax.random.split(key, 3)[2], 7), shape, f"uint{bit_width}")

        return functools.reduce(lambda function, _: jax.vmap(function), batch_shape, sample_with_key)(keys)

    keys = jax.random.split(jax.random.key(seed), batch_shape)
    with jax.threefry_partitionable(is_partitionable):
        primitive = "random_bits" if is_partitionable else "threefry2x32"
        assert_same(*compare_forced(data, ["portable:padded"], primitive, sample_bits, keys))


@hypothesis.given(st.data(), hnp.array_shapes(max_dims=3), st.booleans())
def test_threefry(data, shape, enables_x64):
    key_shape = data.draw(st.sampled_from([(), shape, (1,) * len(shape)]))
    operands = [data.draw(hnp.arrays(np.uint32, x)) for x in (key_shape, key_shape, shape, shape)]
    with jax.enable_x64(enables_x64):
        assert_same(*compare_forced(data, [], "threefry2x32", primitives.threefry2x32_p.bind, *operands))
