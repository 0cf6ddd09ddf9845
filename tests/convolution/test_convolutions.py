"""Both convolutions under transformations, at extreme shapes, and in long sums."""

import contextlib
import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import AxisType, NamedSharding

import jaxops
from jaxops.nn import conv2d, depthwise_conv
from tests.arrays import sample_normal
from tests.convolution.helpers import assert_all_close, compute_value_and_gradients, get_filter_shape
from tests.specs import SPECS_BY_NAME

each_op = pytest.mark.parametrize("op", [conv2d, depthwise_conv])
each_mode = pytest.mark.parametrize("mode", [contextlib.nullcontext, jaxops.portable])


def get_stock_op(op):
    return jax.default_matmul_precision("highest")(SPECS_BY_NAME[op.__name__].jax_counterpart)


def assert_equal_to_stock(op, transform, x, filters):
    expected = jax.jit(transform(get_stock_op(op)))(x, filters)
    assert_all_close(jax.jit(transform(op))(x, filters), expected)
    with jaxops.portable():
        assert_all_close(jax.jit(transform(op))(x, filters), expected)


GEOMETRIES = {  # image shape, taps, output channels, options
    "long_filter": ((1, 2, 9000, 8), (1, 301), 8, {"padding": ((0, 0), (400, 3))}),
    "many_terms": ((1, 9, 10, 200), (7, 7), 200, {"padding": "VALID"}),
    "tall_image": ((1, 1103, 3, 9), (3, 2), 18, {}),
    "wide_padding": ((2, 8, 9, 16), (3, 3), 16, {"strides": 50, "dilation": 49, "padding": ((200, 230),) * 2}),
    "common_divisor": ((2, 30, 75, 10), (3, 5), 20, {"strides": 6, "dilation": 4}),
    "filter_larger_than_image": ((67, 2, 2, 8), (13, 11), 8, {}),
    "large_multiplier": ((2, 24, 25, 8), (3, 3), 48, {"strides": 4}),
    "large_multiplier_of_few_channels": ((2, 24, 25, 2), (3, 3), 48, {"strides": 4}),
    "pointwise": ((3, 25, 25, 8), (1, 1), 16, {"strides": 2, "padding": ((1, -2), (0, 3))}),
}


@pytest.mark.slow
@each_op
@pytest.mark.parametrize("name", GEOMETRIES)
def test_values_and_gradients_at_extreme_shapes(op, name):
    shape, taps, feature_count, options = GEOMETRIES[name]
    x, filters = sample_normal(shape), sample_normal(get_filter_shape(op, taps, shape[-1], feature_count), seed=1)

    def add_gradients(f):
        return functools.partial(compute_value_and_gradients, functools.partial(f, **options))

    assert_equal_to_stock(op, add_gradients, x, filters)


@pytest.mark.slow
@each_op
@pytest.mark.parametrize("in_axes", [(0, None), (None, 0), (0, 0)])
def test_derivatives_under_vmap(op, in_axes):
    shapes = (2, 20, 21, 8), get_filter_shape(op, (3, 2), 8, 16)
    x, filters = (sample_normal(shape if axis is None else (5, *shape), seed=1) for shape, axis in zip(shapes, in_axes))

    def make_derivative_function(f):
        f = functools.partial(f, strides=2)
        outer = functools.partial(compute_value_and_gradients, jax.vmap(f, in_axes))
        inner = functools.partial(compute_value_and_gradients, f)

        def compute_derivatives(x, filters):
            results, pullback = jax.vjp(lambda *args: (*outer(*args), *jax.vmap(inner, in_axes)(*args)), x, filters)
            return *results, *pullback(results)

        return compute_derivatives

    assert_equal_to_stock(op, make_derivative_function, x, filters)


LONG_SUMS = {  # image shape, taps, output channels
    "taps": ((1, 1, 100_007, 8), (1, 100_000), 16),
    "taps_for_the_dense_kernel": ((1, 1, 4007, 8), (1, 4000), 16),
    "square_of_taps": ((1, 200, 200, 8), (199, 199), 8),
    "rows": ((1, 300_000, 2, 8), (2, 2), 8),
    "columns": ((1, 2, 300_000, 8), (2, 2), 8),
    "pixels": ((2, 500, 500, 2), (2, 2), 2),
    "images": ((200_000, 2, 2, 8), (2, 2), 8),
    "channels": ((1, 2, 2, 1_000_000), (1, 1), 2),
    "channels_of_one_pixel": ((1, 1, 1, 8000), (1, 1), 2),
    "few_outputs": ((1, 9, 9, 64), (7, 7), 64),
}


@pytest.mark.slow
@each_mode
@pytest.mark.parametrize(
    ("op", "name"),
    [(op, name) for name in LONG_SUMS for op in (conv2d, depthwise_conv) if op is conv2d or "channels" not in name],
)
def test_rounding_error_does_not_grow_with_the_term_count(op, name, mode):
    shape, taps, feature_count = LONG_SUMS[name]
    x, filters = jnp.full(shape, 0.1, np.float32), jnp.ones(get_filter_shape(op, taps, shape[-1], feature_count))
    with mode():
        y, pullback = jax.vjp(lambda filters: op(x, filters, padding="VALID"), filters)
        (gradient,) = pullback(jnp.ones_like(y))
    for actual, term_count in ((y, filters.size // feature_count), (gradient, y.size // feature_count)):
        np.testing.assert_allclose(actual, term_count * float(np.float32(0.1)), rtol=5e-6)


@each_op
@each_mode
def test_an_infinity_propagates_through_a_long_sum(op, mode):
    x = np.ones((1, 1, 6000, 8), np.float32)
    x[..., 0, :] = np.inf
    filters = jnp.ones(get_filter_shape(op, (1, 4000), 8, 8))
    with mode():
        y, pullback = jax.vjp(lambda filters: op(x, filters, padding="VALID"), filters)
        (gradient,) = pullback(jnp.ones_like(y))
    assert set(np.unique(y).tolist()) == {filters.size // 8, np.inf}
    assert set(np.unique(gradient).tolist()) == {2001, np.inf}


@pytest.mark.parametrize(("op", "primitive_name"), [(conv2d, "convolution"), (depthwise_conv, "depthwise")])
def test_derivatives_run_on_the_kernels(op, primitive_name):
    x, filters = sample_normal((2, 20, 21, 32)), sample_normal(get_filter_shape(op, (3, 3), 32, 32))
    choices = jaxops.explain(functools.partial(compute_value_and_gradients, op), x, filters)
    # That primitive only sums the results of `depthwise_gradient`.
    names = {choice.implementation for choice in choices if choice.primitive != "depthwise_summed_gradient"}
    assert names == {f"cpu:{primitive_name}", f"cpu:{primitive_name}_gradient"}


def list_precisions(function, taps):
    """The precisions of all products in `function` and its derivatives, on each platform and with batched filters."""

    def compute_derivatives(x, filters):
        batched = compute_value_and_gradients(jax.vmap(function, (None, 0)), x, filters[None].repeat(2, 0))
        return compute_value_and_gradients(function, x, filters), batched

    shapes = [jax.ShapeDtypeStruct(shape, np.float32) for shape in ((2, 20, 20, 4), (6, 4, taps, taps))]
    module = jax.export.export(jax.jit(compute_derivatives), platforms=("cpu", "cuda", "tpu"))(*shapes).mlir_module()
    products = [line for line in module.splitlines() if re.search(r"stablehlo\.(convolution|dot_general)", line)]
    return {tuple(re.findall(r"DEFAULT|HIGHEST|HIGH", line)) for line in products}


@pytest.mark.parametrize(
    ("precision", "default", "taps", "expected"),
    [
        (None, None, 3, ()),
        ("highest", None, 3, ("HIGHEST", "HIGHEST")),
        (None, "float32", 1, ("HIGHEST", "HIGHEST")),
        ([lax.Precision.HIGH] * 2, "highest", 1, ("HIGH", "HIGH")),
    ],
)
def test_precision_reaches_every_product(precision, default, taps, expected):
    function = jax.default_matmul_precision(default)(functools.partial(conv2d, precision=precision))
    assert list_precisions(function, taps) == {expected}


@pytest.mark.slow
@each_op
@pytest.mark.parametrize(
    "shapes", [("3, b, 9, 9, 2", "..."), ("3, 2, h+8, w+8, 2", "..."), ("m, 2, 9, 9, 2", "m, ...")]
)
@pytest.mark.parametrize("maps_images", [True, False])
def test_gradients_export_with_symbolic_shapes(op, shapes, maps_images):
    x, filters = sample_normal((3, 2, 9, 9, 2)), sample_normal((3, *get_filter_shape(op, (3, 3), 2, 12)), seed=1)

    def jit_gradient(f):
        def compute_loss(x, filters):
            mapped = jax.vmap(functools.partial(f, strides=3, padding=((1, 1),) * 2), (0 if maps_images else None, 0))
            return (mapped(x if maps_images else x[0], filters) ** 2).sum()

        return jax.jit(jax.grad(compute_loss, (0, 1)))

    specs = jax.export.symbolic_args_specs((x, filters), shapes)
    exported = jax.export.export(jit_gradient(op), platforms=("cpu", "tpu"))(*specs)
    assert_all_close(exported.call(x, filters), jit_gradient(get_stock_op(op))(x, filters))


@pytest.mark.slow
@each_op
@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize(("side", "taps"), [(12, 3), (2, 5)])
def test_gradients_over_a_sharded_batch(op, axis_type, side, taps):
    x, filters = sample_normal((48, side, side, 8)), sample_normal(get_filter_shape(op, (taps, taps), 8, 8), seed=1)

    def make_gradient_function(f):
        return jax.grad(lambda x, filters: (f(x, filters) ** 2).sum(), (0, 1))

    expected = make_gradient_function(get_stock_op(op))(x, filters)
    mesh = jax.make_mesh((4,), ("images",), axis_types=(axis_type,), devices=jax.devices("cpu"))
    specs = jax.P("images"), jax.P()
    sharded = jax.device_put(x, NamedSharding(mesh, specs[0]))
    with jax.set_mesh(mesh):
        program = jax.jit(make_gradient_function(op)).lower(sharded, filters).compile()
        assert not re.search("all-gather|all-to-all|collective-permute", program.as_text())
        assert_all_close(program(sharded, filters), expected)
        assert_all_close(
            jax.jit(jax.shard_map(make_gradient_function(op), in_specs=specs, out_specs=specs))(sharded, filters),
            expected,
        )
