"""`split` and `strided_slice`: bounds, traced starts and gradients."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxops

bounds = st.none() | st.integers(-9, 9) | st.sampled_from([-(2**63), 2**31 - 1, 2**70])
nonzero_strides = st.integers(-4, 4).filter(bool) | st.sampled_from([-100, 2**40])


@given(st.lists(st.tuples(st.integers(0, 8), bounds, bounds, nonzero_strides), min_size=1, max_size=3))
def test_strided_slice_and_its_gradient_are_pythons_slice(axis_slices):
    shape, starts, ends, strides = zip(*axis_slices)
    x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    index = tuple(map(slice, starts, ends, strides))

    @jax.jit
    def compute_value_and_gradient(x):
        y, pullback = jax.vjp(lambda x: jaxops.strided_slice(x, range(-x.ndim, 0), starts, ends, strides), x)
        return y, *pullback(y)

    y, gradient = compute_value_and_gradient(x)
    expected = np.zeros_like(x)
    expected[index] = x[index]
    np.testing.assert_array_equal(y, x[index], strict=True)
    np.testing.assert_array_equal(gradient, expected, strict=True)


def test_special_values_in_a_cotangent_do_not_affect_other_elements():
    _, pullback = jax.vjp(lambda x: jaxops.strided_slice(x, [0], [1], [None], [2]), jnp.zeros(7, "float32"))
    (gradient,) = pullback(np.array([np.inf, np.nan, -0.0], np.float32))
    assert np.asarray(gradient).tobytes() == np.array([0, np.inf, 0, np.nan, 0, -0.0, 0], np.float32).tobytes()


@pytest.mark.parametrize(
    ("stride", "first_indices"),
    [(2, {0: 0, 3: 3, 9: 5, -7: 3, -1: 5, -99: 0}), (-2, {9: 9, 6: 6, 1: 4, -2: 8, 99: 9, -99: 4})],
)
def test_a_traced_window_is_shifted_into_bounds(stride, first_indices):
    slice_batch = jax.vmap(lambda start: jaxops.strided_slice(np.arange(10), [0], [start], None, [stride], sizes=[3]))
    expected = [[first + i * stride for i in range(3)] for first in first_indices.values()]
    assert slice_batch(np.array(list(first_indices), np.int8)).tolist() == expected


@pytest.mark.parametrize("strides", [(1, -2), (-9, 5), (2**40, -7)])
def test_traced_windows_on_two_axes(strides):
    x, sizes = np.arange(20 * 3 * 30).reshape(20, 3, 30), (1 if strides[0] > 99 else 3, 2)
    starts = np.array([[25, 9], [-3, -8]], np.int32)
    slice_batch = jax.vmap(lambda starts: jaxops.strided_slice(x, [2, 0], starts, None, strides, sizes=sizes))
    expected = [x[row :: strides[1], :, column :: strides[0]][: sizes[1], :, : sizes[0]] for column, row in starts]
    np.testing.assert_array_equal(slice_batch(starts), expected)


@pytest.mark.parametrize(("stride", "expected"), [(9, [[2, 11], [0, 9]]), (-9, [[11, 2], [9, 0]])])
def test_a_window_with_a_long_stride_is_shifted_into_bounds(stride, expected):
    slice_batch = jax.vmap(lambda start: jaxops.strided_slice(np.arange(12), [0], [start], None, [stride], sizes=[2]))
    assert slice_batch(np.array([99, -99])).tolist() == expected


@pytest.mark.parametrize("strides", [(1, 1), (1, 1000)])
def test_the_gradient_of_many_small_windows_needs_little_memory(strides):
    def compute_loss(x, starts):
        slice_batch = jax.vmap(lambda start: jaxops.strided_slice(x, [0, 1], start, None, strides, sizes=[3, 3]))
        return (slice_batch(starts) ** 2).sum()

    program = jax.jit(jax.grad(compute_loss)).lower(np.zeros((10, 5000), np.float32), np.zeros((1000, 2), np.int32))
    assert program.compile().memory_analysis().temp_size_in_bytes < 2**20


@pytest.mark.parametrize("start", [2**70, jnp.uint32(2**32 - 9)])
def test_a_huge_start_does_not_wrap(start):
    assert jaxops.strided_slice(np.arange(10), [0], [start], None, [1], sizes=[2]).tolist() == [8, 9]


@pytest.mark.parametrize(("sections", "sizes"), [([5, 4, 0, 4], [5, 4, 0, 4]), (np.array([13, -1]), [13, 0])])
def test_split_allows_empty_sections(sections, sizes):
    results = jaxops.split(list(range(13)), sections, np.int64(-1))
    assert [len(result) for result in results] == sizes
    assert np.concatenate(results).tolist() == list(range(13))


def test_a_symbolic_axis_can_be_sliced_and_exported_with_its_gradient():
    def compute_loss(x):
        return (jaxops.strided_slice(x, [0, 1], [None, 1], [None, 6], [-1, 2]) ** 2).sum()

    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 7"), np.float32)
    x = np.arange(21, dtype=np.float32).reshape(3, 7)
    gradient = jax.export.export(jax.jit(jax.grad(compute_loss)))(spec).call(x)
    np.testing.assert_array_equal(gradient, 2 * x * (np.arange(7) % 2))


@pytest.mark.live
def test_values_and_gradients_equal_paddles():
    paddle = pytest.importorskip("paddle")
    x = np.random.default_rng(0).normal(size=(12, 14)).astype(np.float32)

    def compute_loss(library, x):
        results = library.split(library.strided_slice(x, [0, 1], [1, -2], [11, -10], [2, -2]), [1, -1, 2], 0)
        return sum((result ** (i + 1)).sum() for i, result in enumerate(results))

    tensor = paddle.to_tensor(x, stop_gradient=False)
    expected = compute_loss(paddle, tensor)
    expected.backward()
    value, gradient = jax.value_and_grad(lambda x: compute_loss(jaxops, x))(x)
    np.testing.assert_allclose(value, expected.item(), rtol=1e-5)
    np.testing.assert_allclose(gradient, tensor.grad.numpy(), rtol=1e-5)
