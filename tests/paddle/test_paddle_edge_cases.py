"""Mappers at their boundaries: rounded sizes, empty windows, long sums, invalid attributes and forward mode."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from paddle_builders import jit_unoptimized, make_op, make_result, write_json
from paddle_cases import CALLS, as_f32, as_i32, as_i64
from paddle_oracle import run_mapped

from jaxops import paddle
from jaxops.paddle.registry import MAPPERS

FLOAT32_MIN = np.finfo(np.float32).min
EMPTY_WINDOW_ATTRS = {"ksize": [2, 2], "strides": [2, 2], "paddings": [1, 1], "ceil_mode": True}


def run_first_output(op_type, attrs=None, **inputs):
    return next(iter(paddle.run_op(op_type, inputs, attrs, jax.random.key(0)).values()))[0]


@pytest.mark.parametrize("method", ["nearest", "bilinear"])
def test_scaled_size_is_computed_in_float64(method):
    attrs = {"interp_method": method, "scale": [0.7]}
    x = jax.ShapeDtypeStruct((1, 1, 90, 90), np.float32)
    assert jax.eval_shape(lambda x: run_first_output(f"{method}_interp_v2", attrs, X=x), x).shape == (1, 1, 62, 62)


def test_bilinear_weights_are_not_rounded_to_integers():
    x = np.uint8([0, 100]).reshape(1, 1, 1, 2)
    assert run_first_output("bilinear_interp_v2", {"out_h": 1, "out_w": 3}, X=x).ravel().tolist() == [0, 50, 100]


def test_range_length_is_computed_in_its_dtype():
    np.testing.assert_allclose(
        run_first_output("range", Start=as_f32(1), End=as_f32(1.3), Step=as_f32(0.1)), [1, 1.1, 1.2], 1e-6
    )
    with jax.enable_x64(True):
        assert run_first_output("range", Start=as_i64(0), End=as_i64(2**60 + 1), Step=as_i64(2**60)).tolist() == [
            0,
            2**60,
        ]


@pytest.mark.parametrize(
    ("dtype", "expected"), [("float16", -65504), ("float32", FLOAT32_MIN), ("float64", FLOAT32_MIN)]
)
def test_maximum_of_an_empty_window(dtype, expected):
    x = np.arange(25, dtype=dtype).reshape(1, 1, 5, 5)
    with jax.enable_x64(True):
        maxima = run_first_output("pool2d", {"pooling_type": "max", **EMPTY_WINDOW_ATTRS}, X=x)[0, 0]
    assert maxima.dtype == dtype
    assert maxima[-2:].tolist() == [[20, 22, 24, expected], [expected] * 4]


@pytest.mark.parametrize(
    "attrs",
    [
        {"ksize": [2, 2]},
        {"ksize": [6, 6]},
        {"ksize": [4, 4], "adaptive": True},
        {"ksize": [1, 1], "global_pooling": True},
    ],
)
def test_maximum_of_negative_infinities(attrs):
    x = np.full((1, 1, 6, 6), -np.inf, np.float32)
    assert (np.asarray(run_first_output("pool2d", {"pooling_type": "max", **attrs}, X=x)) == FLOAT32_MIN).all()


@pytest.mark.parametrize(
    ("attrs", "expected_row"),
    [
        ({"pooling_type": "max"}, [1, 1, 0, 1, 0]),
        ({"pooling_type": "avg"}, [1, 0.5, 0.5, 0.5, 0.5]),
        ({"pooling_type": "avg", "exclusive": False}, [0.25] * 5),
    ],
)
def test_empty_windows_contribute_no_gradient(attrs, expected_row):
    inputs = {"X": np.ones((1, 1, 5, 5), np.float32), "Out@GRAD": np.ones((1, 1, 4, 4), np.float32)}
    gradient = jit_unoptimized(lambda inputs: run_first_output("pool2d_grad", attrs | EMPTY_WINDOW_ATTRS, **inputs))(
        inputs
    )
    assert gradient[0, 0, 0].tolist() == expected_row and np.isfinite(gradient).all()


def test_first_tied_maximum_of_an_adaptive_window_gets_the_gradient():
    inputs = {"X": as_f32([0, 1, 1], [1, 1, 1])[None, None], "Out@GRAD": as_f32(1, 2).reshape(1, 1, 1, 2)}
    attrs = {"pooling_type": "max", "ksize": [1, 2], "adaptive": True}
    gradient = jit_unoptimized(lambda inputs: run_first_output("pool2d_grad", attrs, **inputs))(inputs)
    assert gradient[0, 0].tolist() == [[0, 3, 0], [0, 0, 0]]


@pytest.mark.parametrize(
    "attrs", [{"ksize": [1, 200_000]}, {"ksize": [1, 150_001], "strides": [1, 7]}, {"ksize": [1, 2], "adaptive": True}]
)
def test_average_of_a_long_window(attrs):
    x = np.full((1, 1, 1, 200_004), 0.1, np.float32)
    np.testing.assert_allclose(run_first_output("pool2d", {"pooling_type": "avg", **attrs}, X=x), 0.1, rtol=2e-6)


def test_half_precision_sums_accumulate_in_float32():
    ones = np.ones((600, 1), jnp.bfloat16)
    assert run_first_output("sum", X=[np.full(1, 256, jnp.bfloat16), *ones[:4]]).item() == 260
    scattered = run_first_output("scatter", {"overwrite": False}, X=ones[:2], Ids=np.full(600, -1), Updates=ones)
    assert scattered.ravel().tolist() == [1, 600]
    assert run_first_output("cumsum", {"axis": 0}, X=ones)[-1].item() == 600
    gradients = paddle.run_op("elementwise_add_grad", {"X": ones, "Y": ones[0], "Out@GRAD": ones})
    assert (gradients["Y@GRAD"][0].dtype, gradients["Y@GRAD"][0].item()) == (jnp.bfloat16, 600)
    assert run_first_output("hard_swish", X=np.float16([20_000])).item() == 20_000


def test_accumulating_scatter_exports_with_a_symbolic_row_count():
    def scatter_rows(x):
        return run_first_output("scatter", {"overwrite": False}, X=x, Ids=as_i32(0, 0, -1), Updates=as_f32(1, 2, 4))

    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows"), np.float32)
    assert jax.export.export(jax.jit(scatter_rows))(spec).call(as_f32(9, 9, 9)).tolist() == [3, 9, 4]


def test_sum_of_a_long_constant():
    inputs = {"X": [np.full((500_000, 2), 0.1, np.float32)]}
    np.testing.assert_allclose(MAPPERS["reduce_sum"](inputs, {"dim": [0]}, None, fold=True)["Out"][0], 50_000, 1e-6)


def test_constants_keep_64_bits_through_a_mapper_written_for_jax(tmp_path):
    ops = [
        make_op("1.full", [], [2], shape=[1], value=0.7, dtype="float64"),
        make_op("1.tile", [2], [3], repeat_times=[1]),
        make_op("1.scale", [3], [4], scale=90.0),
        make_op("1.cast", [4], [make_result(5, "i64")], dtype="int64"),
    ]
    assert jax.jit(paddle.load(write_json(tmp_path, *ops, outputs=[5])).apply)({}, jnp.ones(2)).tolist() == [62]


@pytest.mark.parametrize("fold", [False, True])
def test_cast_out_of_range_saturates_for_constants_and_data(fold):
    inputs = {"X": [as_f32(np.nan, np.inf, -np.inf, 300, -1.5, 7.9)]}
    for dtype, expected in (("uint8", [0, 255, 0, 255, 0, 7]), ("int32", [0, 2**31 - 1, -(2**31), 300, -1, 7])):
        (actual,) = MAPPERS["cast"](inputs, {"out_dtype": dtype}, None, fold=fold)["Out"]
        assert (actual.dtype, actual.tolist()) == (dtype, expected)


def test_uniform_with_reversed_bounds():
    samples = np.asarray(run_first_output("uniform_random", {"shape": [200], "min": 2.0, "max": 1.0}))
    assert 1 <= samples.min() < 1.1 and 1.9 < samples.max() <= 2


IMAGE, MATRIX, VECTOR = np.ones((1, 2, 3, 3), np.float32), np.ones((2, 2), np.float32), as_f32(1, 1)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attrs", "message"),
    [
        ("bilinear_interp_v2", {"X": IMAGE}, {"scale": [2.0], "align_mode": 2}, "align_mode must be 0 or 1"),
        ("bilinear_interp_v2", {"X": IMAGE}, {"scale": [np.inf]}, "scale must be one or two positive finite"),
        ("range", {"Start": as_f32(0), "End": as_f32(np.inf), "Step": as_f32(1)}, {}, "must be finite"),
        (
            "range",
            {"Start": as_f32(0), "End": as_f32(2), "Step": as_f32(0.5)},
            {"dtype": "int32"},
            "must not be 0 in int32",
        ),
        ("fill_any_like", {"X": as_i32(1)}, {"value": 2.0**40}, "out of range for int32"),
        ("mul", {"X": MATRIX, "Y": MATRIX[:1]}, {"x_num_col_dims": 5}, "x_num_col_dims must be .* but is 5"),
        ("scatter", {"X": MATRIX, "Ids": as_i32(0, 1), "Updates": MATRIX[:1]}, {}, "do not fit 2 rows"),
        ("slice", {"Input": MATRIX}, {"axes": [0], "starts": [0], "ends": [2], "decrease_axis": [0]}, "length 1"),
        ("select_input", {"X": [VECTOR, VECTOR], "Mask": jnp.array([2])}, {}, "Mask must be in"),
        ("batch_norm", {"X": IMAGE, "Mean": VECTOR, "Variance": as_f32(1)}, {}, r"Variance of shape \(1,\)"),
        ("rnn", CALLS["rnn"][2].inputs, CALLS["rnn"][2].attrs | {"dropout_prob": 1.5}, "dropout_prob must be in"),
    ],
)
def test_invalid_attributes_raise(op_type, inputs, attrs, message):
    with pytest.raises(ValueError, match=f"{op_type}: .*{message}"):
        run_first_output(op_type, attrs, **inputs)


@pytest.mark.slow
@pytest.mark.parametrize("op_type", [name for name, calls in CALLS.items() if any(call.wrt for call in calls)])
def test_forward_mode_agrees_with_reverse_mode(op_type):
    calls = [call for call in CALLS[op_type] if call.wrt]
    rng = np.random.default_rng(0)

    def sample_like(tree):
        return jax.tree.map(lambda x: rng.standard_normal(x.shape).astype(x.dtype), tree)

    def compute_inner_product(left, right):
        products = jax.tree.map(lambda x, y: (x * y).sum().astype(np.float64), left, right)
        return sum(jax.tree.leaves(products))

    def compute_both_products(call, primals):
        def apply_mapper(inputs):
            outputs = jax.tree.leaves(run_mapped(op_type, call, inputs))
            return [output for output in outputs if jnp.issubdtype(output.dtype, jnp.floating)]

        tangents_in = sample_like(primals)
        outputs, tangents_out = jax.jvp(apply_mapper, (primals,), (tangents_in,))
        cotangents = sample_like(outputs)
        (gradients,) = jax.vjp(apply_mapper, primals)[1](cotangents)
        return compute_inner_product(tangents_out, cotangents), compute_inner_product(gradients, tangents_in)

    with jax.enable_x64(True):
        all_primals = [{slot: call.inputs[slot] for slot in call.wrt} for call in calls]
        products = jit_unoptimized(lambda primals: list(map(compute_both_products, calls, primals)))(all_primals)
    np.testing.assert_allclose(*np.transpose(products), rtol=1e-4, atol=1e-4, equal_nan=False)
