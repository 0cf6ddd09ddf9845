"""Single operators without Paddle: comparisons with its recorded results, and behaviour that has no recorded result."""

import base64
import gzip
import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from paddle_builders import jit_unoptimized
from paddle_cases import CALLS, as_f32, as_i32, as_i64, sample_normal
from paddle_oracle import get_data_slots, run_mapped
from record_fixtures import load_results

from jaxops import paddle
from jaxops.paddle.registry import MAPPERS
from jaxops.paddle.values import ChannelsLast, as_array
from jaxops.testing import assert_same, count_compilations

CINN_CASES = Path(__file__).parents[3] / "shared" / "paddle" / "op-cases.jsonl.gz"
CINN_TYPES = """
abs acos acosh add arg_max arg_min argsort asin asinh assign assign_value atan atan2 atanh batch_norm batch_norm_grad
bitwise_and bitwise_not bitwise_or bitwise_xor cast ceil cholesky clip concat conv2d conv2d_grad cos cosh cumsum
depthwise_conv2d dropout elementwise_add elementwise_add_grad elementwise_div elementwise_floordiv elementwise_max
elementwise_min elementwise_mod elementwise_mul elementwise_pow elementwise_sub equal erf exp expand expand_v2 feed
fetch fill_any_like fill_constant flip floor gather gather_nd gaussian_random gelu grad_add greater_equal greater_than
isfinite_v2 isinf_v2 isnan_v2 layer_norm less_equal less_than log log10 log1p log2 logical_and logical_not logical_or
logical_xor lookup_table lookup_table_v2 matmul matmul_v2 mul norm not_equal one_hot one_hot_v2 pool2d pool2d_grad pow
randint reciprocal reduce_all reduce_any reduce_max reduce_mean reduce_min reduce_prod reduce_sum relu relu6 relu_grad
reshape reshape2 reshape2_grad reshape_grad reverse roll round rsqrt scale scatter shape sigmoid sign sin sinh slice
softmax split sqrt squeeze2 stack strided_slice sum take_along_axis tan tanh tile top_k transpose transpose2
triangular_solve trunc uniform_random unsqueeze2 where
"""
TOLERANCE = {"float32": 1e-5, "float64": 1e-7, "float16": 1e-3}
KEY = jax.random.key(0)


def run_operator(op_type, attrs=None, key=None, **inputs):
    return paddle.run_op(op_type, inputs, attrs, key)


def test_every_type_is_mapped_and_has_a_reference():
    assert len(CINN_TYPES.split()) == 133
    assert set(CINN_TYPES.split()) <= set(paddle.supported_ops())
    tested_separately = {
        "feed",
        "fetch",
        "one_hot",
        "select_input",
        "shape64",
        "uniform_random",
        "gaussian_random",
        "randint",
        *("depthwise_conv2d_bias", "linear_v2", "nansum", "std", "var"),  # only in Paddle 3's programs
    }
    assert {name for name in paddle.supported_ops() if not name.endswith("_grad")} - tested_separately == set(CALLS)


@pytest.mark.parametrize("op_type", CALLS)
def test_outputs_match_paddle(op_type):
    calls = CALLS[op_type]

    def run_all(all_inputs):
        return [run_mapped(op_type, call, inputs) for call, inputs in zip(calls, all_inputs)]

    with jax.enable_x64(True):
        all_inputs = [get_data_slots(op_type, call) for call in calls]
        outputs = jit_unoptimized(run_all)(all_inputs) if MAPPERS[op_type].traceable else run_all(all_inputs)
        assert_same(outputs, load_results()["calls"][op_type], TOLERANCE)


def test_folded_constants_match_paddle():
    for op_type in [name for name in CALLS if MAPPERS[name].foldable]:
        for call, expected in zip(CALLS[op_type], load_results()["calls"][op_type], strict=True):
            outputs = MAPPERS[op_type](call.inputs, call.attrs, None, fold=True)
            assert all(type(x) is np.ndarray for slot in expected for x in outputs[slot]), op_type
            with jax.enable_x64(True):
                assert_same({slot: outputs[slot] for slot in expected}, expected, TOLERANCE)


def test_channels_last_operands_give_the_same_results():
    """One mapper for each layout rule, and one without any."""
    types = "elementwise_sub where concat split reshape2 transpose2 batch_norm reduce_sum shape".split()  # noqa: SIM905

    def to_channels_last(x):
        return ChannelsLast(jnp.moveaxis(x, 1, -1), x.ndim - 2) if x.ndim > 2 else x

    def run_all():
        return [
            [
                {slot: as_array(outputs[slot]) for slot in expected}
                for call, expected in zip(CALLS[name], load_results()["calls"][name])
                for outputs in [
                    MAPPERS[name](jax.tree.map(to_channels_last, call.inputs), call.attrs, None, fold=False)
                ]
            ]
            for name in types
        ]

    with jax.enable_x64(True):
        assert_same(jit_unoptimized(run_all)(), [load_results()["calls"][name] for name in types], TOLERANCE)


@pytest.mark.skipif(not CINN_CASES.exists(), reason=f"the recorded CINN cases are not at {CINN_CASES}")
def test_recorded_cinn_cases():
    def decode_array(entry):
        if "data" not in entry:
            return entry
        return np.frombuffer(base64.b64decode(entry["data"]), entry["dtype"]).reshape(entry["shape"])

    with gzip.open(CINN_CASES) as lines:
        cases = [json.loads(line, object_hook=decode_array) for line in lines]
    assert len(cases) == 124

    def run_all(all_inputs):
        return [paddle.run_op(case["op"], inputs, case["attrs"]) for case, inputs in zip(cases, all_inputs)]

    with jax.enable_x64(True):
        results = jit_unoptimized(run_all)([case["inputs"] for case in cases])
    for case, outputs in zip(cases, results):
        for slot, arrays in case["outputs"].items():
            for actual, expected in zip(outputs[slot], arrays, strict=True):
                description = f"{case['op']} {case['attrs']} {slot}"
                assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), description
                if case["op"] == "triangular_solve":
                    # Ill-conditioned: even the exact solution differs from Paddle's small entries by 20 times rtol.
                    assert (abs(actual - expected) <= case["rtol"] * abs(expected).max()).all(), description
                elif not case.get("random"):
                    exact = expected.dtype.kind != "f"
                    np.testing.assert_allclose(actual, expected, case["rtol"] * (not exact), 1e-6, err_msg=description)


def test_random_operators_have_paddles_distributions():
    def sample_operators(key):
        shape = {"shape": [100, 100]}
        return (
            run_operator("uniform_random", {**shape, "min": 2.0, "max": 4.0}, key)["Out"][0],
            run_operator("gaussian_random", {**shape, "mean": 1.0, "std": 3.0}, key)["Out"][0],
            run_operator("randint", {**shape, "low": -1, "high": 3}, key)["Out"][0],
            run_operator("uniform_random", {"shape": [3, 3], "diag_num": 3, "diag_step": 3, "diag_val": 7.0}, key)[
                "Out"
            ][0],
        )

    uniform, gaussian, integers, diagonal = map(np.asarray, jit_unoptimized(sample_operators)(KEY))
    assert 2 <= uniform.min() < 2.01 and 3.99 < uniform.max() < 4 and abs(uniform.mean() - 3) < 0.03
    assert abs(gaussian.mean() - 1) < 0.1 and abs(gaussian.std() - 3) < 0.1
    np.testing.assert_allclose(np.bincount(integers.ravel() + 1), [2500] * 4, rtol=0.08)
    np.testing.assert_array_equal(diagonal == 7, np.eye(3))


def test_samples_depend_on_key_and_seed():
    def sample_values(seed, key):
        return tuple(run_operator("uniform_random", {"shape": [3], "seed": seed}, key)["Out"][0].tolist())

    assert sample_values(5, None) == sample_values(5, None)
    assert (
        len(
            {
                sample_values(5, None),
                sample_values(6, None),
                sample_values(5, jax.random.key(1)),
                sample_values(0, jax.random.key(1)),
            }
        )
        == 4
    )


@pytest.mark.parametrize(("mode", "expected_scale"), [("downgrade_in_infer", 1), ("upscale_in_train", 1 / 0.75)])
def test_dropout_in_training(mode, expected_scale):
    outputs = run_operator("dropout", {"dropout_prob": 0.25, "dropout_implementation": mode}, KEY, X=jnp.ones(4000))
    mask = np.asarray(outputs["Mask"][0])
    assert mask.dtype == np.uint8 and abs(mask.mean() - 0.75) < 0.03
    np.testing.assert_allclose(outputs["Out"][0], mask * expected_scale, rtol=1e-6)


def test_rnn_applies_dropout_between_layers_only_in_training():
    call, expected = CALLS["rnn"][2], load_results()["calls"]["rnn"][2]["State"][0]
    attrs = {**call.attrs, "dropout_prob": 0.5}

    def compute_final_state(is_test):
        return paddle.run_op("rnn", call.inputs, attrs | {"is_test": is_test}, KEY)["State"][0]

    inference_state, training_state = jit_unoptimized(lambda: (compute_final_state(True), compute_final_state(False)))()
    assert_same((inference_state, training_state[0]), (expected, expected[0]), 1e-5)
    assert not np.allclose(training_state[1], expected[1], atol=1e-3)


def test_backward_operators_take_the_slots_that_paddle_passes():
    x, cotangent = as_f32([-1, 2], [3, -4]), as_f32([1, 2], [3, 4])
    cotangent_inputs = {"Out@GRAD": [cotangent]}
    assert run_operator("relu_grad", Out=[np.maximum(x, 0)], **cotangent_inputs)["X@GRAD"][0].tolist() == [
        [0, 2],
        [3, 0],
    ]
    xshape = run_operator("reshape2", {"shape": [2, 2]}, X=[x.ravel()])["XShape"]
    assert run_operator("reshape2_grad", XShape=xshape, **cotangent_inputs)["X@GRAD"][0].tolist() == [1, 2, 3, 4]
    assert run_operator("elementwise_add_grad", {"axis": 0}, X=[x], Y=[as_f32(0, 0)], **cotangent_inputs)["Y@GRAD"][
        0
    ].tolist() == [3, 7]
    saved = {"SavedMean": [x.mean(0)], "SavedVariance": [1 / x.std(0)], "Y@GRAD": [cotangent]}
    actual = jit_unoptimized(
        lambda: run_operator("batch_norm_grad", X=[x], Scale=[as_f32(1, 1)], Bias=[as_f32(0, 0)], **saved)
    )()
    np.testing.assert_allclose([actual["Scale@GRAD"][0], actual["Bias@GRAD"][0]], [[2, -2], [4, 6]], rtol=1e-5)


def test_attributes_that_paddle_3_no_longer_reads():
    x = as_f32(-4, -1, 1, 4)
    assert run_operator("relu6", {"threshold": 2.0}, X=x)["Out"][0].tolist() == [0, 0, 1, 2]
    assert run_operator("hard_swish", {"threshold": 4.0, "scale": 2.0, "offset": 2.0}, X=x)["Out"][0].tolist() == [
        0,
        -0.5,
        1.5,
        8,
    ]
    np.testing.assert_allclose(run_operator("swish", {"beta": 2.0}, X=x)["Out"][0], x / (1 + np.exp(-2 * x)), rtol=1e-6)
    assert run_operator("one_hot", {"depth": 2}, X=as_i64([1], [0]))["Out"][0].tolist() == [[0, 1], [1, 0]]
    assert (
        run_operator("feed", {"col": 0}, X=x)["Out"][0].tolist()
        == run_operator("fetch", X=x)["Out"][0].tolist()
        == x.tolist()
    )


def test_eager_operator_compiles_once_and_a_new_scalar_does_not_recompile():
    x = jnp.ones((3, 7))
    paddle.run_op("scale", {"X": [x]}, {"scale": 2.0})
    with count_compilations() as programs:
        assert list(paddle.run_op("top_k_v2", {"X": [x]}, {"k": 2})) == ["Out", "Indices"]
        assert paddle.run_op("top_k_v2", {"X": [x]}, {"k": 2})["Out"][0].shape == (3, 2)
        assert paddle.run_op("scale", {"X": [x]}, {"scale": 3.0})["Out"][0].tolist() == [[3] * 7] * 3
    assert len(programs) == 1


def test_out_of_range_index_gives_nan():
    table = as_f32([1, 2], [3, 4])
    np.testing.assert_array_equal(run_operator("gather", X=table, Index=as_i32(1, 2))["Out"][0], [[3, 4], [np.nan] * 2])
    np.testing.assert_array_equal(
        run_operator("lookup_table_v2", W=table, Ids=as_i32(-1, 0))["Out"][0], [[np.nan] * 2, [1, 2]]
    )
    assert np.isnan(run_operator("one_hot_v2", {"depth": 2}, X=as_i32(2))["Out"][0]).all()
    assert not run_operator("one_hot_v2", {"depth": 2, "allow_out_of_range": True}, X=as_i32(2))["Out"][0].any()


def test_half_precision_accumulates_in_float32():
    ones = jnp.ones((1, 1, 40, 40), jnp.bfloat16)
    pooled = jit_unoptimized(lambda x: run_operator("pool2d", {"pooling_type": "avg", "ksize": [40, 40]}, X=x))(ones)[
        "Out"
    ][0]
    total = run_operator("reduce_sum", {"reduce_all": True}, X=ones)["Out"][0]
    assert (pooled.dtype, total.dtype, pooled.item(), total.item()) == (jnp.bfloat16, jnp.bfloat16, 1, 1600)


def test_64_bit_bounds_work_with_x64_off():
    bounds = {"StartsTensor": as_i64(1), "EndsTensor": as_i64(2**63 - 1)}
    assert run_operator("slice", {"axes": [0]}, Input=[[1, 2, 3]], **bounds)["Out"][0].tolist() == [2, 3]
    assert run_operator("clip", {"min": 2.0, "max": 2.0**63}, X=as_i64(1, 3))["Out"][0].tolist() == [2, 3]


X = sample_normal(2, 3, 4, 4)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attrs", "message"),
    [
        ("rellu", {"X": X}, {}, "no mapper for the operator 'rellu'. Did you mean relu"),
        ("relu", {"x": X}, {}, "relu: input slot 'x' is not supported .*; input slot 'X' is missing"),
        ("relu", {"X": [X, X]}, {}, "slot 'X' takes one tensor, but has 2"),
        ("softmax", {"X": X}, {"axes": 1}, "attribute axes=1 is not supported .*axis"),
        ("softmax", {"X": X}, {"axis": 1.5}, "attribute 'axis' must be a whole number"),
        ("conv2d", {"Input": X, "Filter": X}, {"fuse_relu": True}, "fuse_relu=True is not supported"),
        ("conv2d", {"Input": X, "Filter": X, "ResidualData": X}, {}, "slot 'ResidualData' is not supported"),
        ("conv2d", {"Input": X, "Filter": X[:, :2]}, {}, "conv2d: filters of shape .* do not fit 3 input channels"),
        ("pool2d", {"X": X}, {"pooling_type": "lp", "ksize": [2, 2]}, "is 'lp'; supported are 'max', 'avg'"),
        ("pool2d", {"X": X}, {"pooling_type": "max"}, "attribute 'ksize' is missing"),
        ("pool2d", {"X": X}, {"pooling_type": "max", "ksize": [9, 9]}, "does not fit"),
        ("cast", {"X": X}, {"out_dtype": 99}, "unknown dtype 99"),
        ("split", {"X": X}, {"sections": [1, 1], "axis": 1}, "^split: sections"),
        ("elementwise_add", {"X": X, "Y": as_f32(1, 2, 3)}, {"axis": 4}, "cannot be lined up from axis 4"),
        ("slice", {"Input": X}, {"axes": [0], "starts": [2], "ends": [3], "decrease_axis": [0]}, "out of range"),
        ("gaussian_random", {}, {"shape": [2]}, "gaussian_random: .* pass key="),
        ("abs", {"X": as_i64(2**40)}, {}, "jax_enable_x64"),
    ],
)
def test_invalid_calls_raise(op_type, inputs, attrs, message):
    with pytest.raises(ValueError, match=message):
        paddle.run_op(op_type, inputs, attrs)


@pytest.mark.parametrize(
    ("op_type", "call"),
    [
        ("unique", lambda n: run_operator("unique", X=n)),
        ("reshape2", lambda n: run_operator("reshape2", X=X, Shape=n)),
        ("slice", lambda n: run_operator("slice", {"axes": [0], "starts": [0]}, Input=X, EndsTensor=n)),
    ],
)
def test_a_shape_that_depends_on_data_names_the_operator(op_type, call):
    with pytest.raises(ValueError, match=f"{op_type}: .*depends on traced data"):
        jax.jit(call)(as_i32(96))
