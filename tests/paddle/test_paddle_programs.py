"""Saved programs without Paddle: results, transformations, control flow and the command line."""

import pickle
import re
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from paddle_builders import jit_unoptimized, make_op, make_region, make_result, rewrite_pdmodel, write_json
from paddle_programs import PROGRAMS
from record_fixtures import FIXTURES, load_results

import jaxops
from jaxops import paddle
from jaxops.paddle.__main__ import main
from jaxops.paddle.readers.json_signatures import SIGNATURES
from jaxops.paddle.readers.pdmodel_schema import get_program_class
from jaxops.paddle.registry import MAPPERS
from jaxops.testing import assert_same


def load_example(name):
    return paddle.load(FIXTURES / name), *load_results()["programs"][name]


@pytest.mark.parametrize("name", PROGRAMS)
def test_outputs_match_paddle(name):
    program, inputs, expected = load_example(name)
    # Integers stay constant, which lets `unique` run under jit.
    apply = jit_unoptimized(lambda params, x: program.apply(params, x, *inputs[1:], key=jax.random.key(0)))
    outputs = apply(program.params, inputs[0])
    assert isinstance(outputs, tuple) == (len(expected) > 1)
    assert_same(jax.tree.leaves(outputs), expected, {"float32": 1e-4})


def test_every_json_signature_is_in_a_program_that_paddle_saved():
    names = {name for file in FIXTURES.glob("*.json") for name in re.findall(r'"#":"1\.(\w+)"', file.read_text())}
    gpu_only = {"depthwise_conv2d_bias"}  # a CPU build cannot save it
    assert set(SIGNATURES) - names - {name.removesuffix("_") for name in names} == gpu_only


def test_branches_and_loops_on_traced_data():
    program, (x, _), _ = load_example("control_flow")
    apply = jit_unoptimized(program.apply)
    for sign in (1, -1):
        y = sign * x * 3 if (sign * x).sum() > 0 else sign * x[::-1] * 2
        assert_same(apply({}, sign * x, 5), 3 * y[0] + 2 * y[1], 1e-5)
    assert not apply({}, x, 0).any()


def test_paddle_2_branches_and_loops_on_traced_data():
    program, (x, _), _ = load_example("legacy")
    apply, gain = jit_unoptimized(program.apply), np.asarray(program.params["gain"])
    assert_same(apply(program.params, x, 3), x * gain + 3 * gain, 1e-5)
    assert_same(apply(program.params, x, 1), x[::-1] * 2 + gain, 1e-5)


def test_a_loop_of_known_length_has_a_gradient_and_a_long_one_is_not_unrolled():
    program, (x, _), _ = load_example("legacy")
    gradient = jit_unoptimized(jax.grad(lambda params: program.apply(params, x, 3).sum()))(program.params)
    assert_same(gradient["gain"], x.sum((0, 1)) + 3 * 6, 1e-5)
    assert "while" in str(jax.make_jaxpr(lambda params: program.apply(params, x, 10**6))(program.params))


@pytest.mark.parametrize(("version", "rows"), [(2_006_002, 2), (3_003_001, 0)])
def test_slice_end_of_minus_one_depends_on_the_version(version, rows, tmp_path):
    def patch_program(message):
        message.version.number = version
        (reversal,) = [op for block in message.blocks for op in block.ops if op.type == b"strided_slice"]
        next(attribute for attribute in reversal.attrs if attribute.name == b"ends").ints[:] = [-1]

    (tmp_path / "old.pdiparams").write_bytes((FIXTURES / "legacy.pdiparams").read_bytes())
    program = paddle.load(rewrite_pdmodel(FIXTURES / "legacy.pdmodel", tmp_path / "old.pdmodel", patch_program))
    x = load_results()["programs"]["legacy"][0][0]
    assert_same(program.apply(program.params, x, 0), (x[::-1] * 2)[:rows], 1e-6)


def test_activations_stay_channels_last():
    program, (images,), _ = load_example("vision")
    with jaxops.portable():
        text = jax.jit(program.apply).lower(program.params, images).as_text()
    # Back to Paddle's order once before the head is flattened, and once for the second output.
    assert len([line for line in text.splitlines() if "transpose" in line and "dims = [0, 3, 1, 2]" in line]) == 2


def test_vmap_and_forward_mode():
    program, (images,), (expected, _) = load_example("vision")

    def compute_logits(image):
        return program.apply(program.params, image[None])[0][0]

    actual, tangent = jit_unoptimized(lambda x: jax.jvp(jax.vmap(compute_logits), (x,), (jnp.ones_like(x),)))(images)
    gradient = jit_unoptimized(jax.grad(lambda x: jax.vmap(compute_logits)(x).sum()))(images)
    assert_same(actual, expected, 1e-4)
    np.testing.assert_allclose(tangent.sum(), gradient.sum(), rtol=1e-3)


@pytest.mark.parametrize("name", ["recurrent", "vision"])
def test_export_with_a_symbolic_batch(name):
    program, (x,), expected = load_example(name)
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, ...", like=x.shape), np.float32)
    exported = jax.export.export(jax.jit(program.apply), platforms=["cpu", "cuda", "tpu"])(program.params, spec)
    assert_same(jax.export.deserialize(exported.serialize()).call(program.params, x), expected, 1e-4)


def test_fine_tuning_with_optax():
    program, (images,), _ = load_example("vision")
    optimizer, labels = optax.adam(0.02), np.array([0, 1])

    @jit_unoptimized
    def train_step(params, state):
        def compute_loss(params):
            return optax.softmax_cross_entropy_with_integer_labels(program.apply(params, images)[0], labels).mean()

        value, gradients = jax.value_and_grad(compute_loss)(params)
        with jax.numpy_dtype_promotion("standard"):  # Adam raises a float to an integer power
            updates, state = optimizer.update(gradients, state)
        return optax.apply_updates(params, updates), state, value

    params, state, first = train_step(program.params, optimizer.init(program.params))
    for _ in range(30):
        params, state, last = train_step(params, state)
    assert last < first / 10
    statistics = {"batch_norm2d_0.w_1", "batch_norm2d_0.w_2"}
    assert set(program.params) - set(program.trainable) == statistics | {"conv2d_transpose_0.b_0"}
    assert all(np.array_equal(params[name], program.params[name]) for name in statistics)
    assert not np.array_equal(params["batch_norm2d_0.w_0"], program.params["batch_norm2d_0.w_0"])


def test_each_random_operator_gets_a_different_key(tmp_path):
    shape = make_op("1.full_int_array", [], [2], value=[2], dtype="int64")
    random_ops = [make_op("1.gaussian", [2], [value], dtype="float32") for value in (3, 4)]
    program = paddle.load(write_json(tmp_path, shape, *random_ops, outputs=[3, 4]))
    first, second = program.apply({}, [0, 0], key=jax.random.key(0))
    assert not np.array_equal(first, second)
    with pytest.raises(ValueError, match=r"operator gaussian_random .* pass key="):
        program.apply({}, [0, 0])


def test_constants_fold_through_any_operator(tmp_path):
    """The mapper of `tile` is not foldable, but its result for constants can still be used as a shape."""
    ones = make_op("1.full_int_array", [], [2], value=[1], dtype="int64")
    twice = make_op("1.full_int_array", [], [3], value=[2], dtype="int64")
    ops = ones, twice, make_op("1.tile", [2, 3], [4]), make_op("1.tile", [1, 4], [5])
    assert jax.jit(paddle.load(write_json(tmp_path, *ops, outputs=[5])).apply)({}, jnp.ones(2)).shape == (1, 2)


def test_one_error_lists_everything_unsupported_and_register_adds_mappers(tmp_path, monkeypatch):
    ops = (
        make_op("1.softsign", [1], [2]),
        make_op("1.lerp", [1, 2], [3], weight=0.5),
        make_op("1.softmax", [3], [4], scale=2),
    )
    with pytest.raises(ValueError, match=r"(?s)model.json cannot run.*lerp, softsign.*softmax: attribute scale=2"):
        paddle.load(write_json(tmp_path, *ops, outputs=[4]))

    for name in ("softsign", "lerp"):
        monkeypatch.setitem(MAPPERS, name, None)  # so that the entries are removed afterwards
    paddle.register("softsign")(lambda inputs, attrs: {"Out": [inputs["X"][0] / (1 + abs(inputs["X"][0]))]})
    paddle.register("lerp")(lambda inputs, attrs: {"Out": [attrs["weight"] * sum(inputs["X"])]})
    assert paddle.load(write_json(tmp_path, *ops[:2], outputs=[3])).apply({}, x=[1, -3]).tolist() == [0.75, -1.875]
    assert paddle.run_op("softsign", {"X": [np.float32(3)]})["Out"][0] == 0.75


def test_in_place_operator_overwrites_only_operands_of_its_own_block(tmp_path):
    program = paddle.load(write_json(tmp_path, make_op("1.increment_", [1], [2], value=2.0), outputs=[1]))
    assert program.apply({}, [1, 2]).tolist() == [3, 4]
    branch = make_region(make_op("1.relu_", [1], [3]), make_op("2.yield"))
    ops = make_op("1.any", [1], [make_result(2, "bool", ())]), make_op("1.if", [2], [], [branch, make_region()])
    with pytest.raises(ValueError, match="relu_ writes in place to a value from outside its block"):
        paddle.load(write_json(tmp_path, *ops, outputs=[1]))


X = np.zeros((2, 3, 4), np.float32)


@pytest.mark.parametrize(
    ("inputs", "named", "error", "message"),
    [
        ((X,), {}, TypeError, "input 'input1' is missing"),
        ((X, 1, 1), {}, TypeError, "got 3 inputs, but the inputs are 'input0', 'input1'"),
        ((X,), {"steps": 1}, TypeError, "no input 'steps'; the inputs are"),
        ((X, 1), {"input0": X}, TypeError, "'input0' is given both"),
        ((X[0], 1), {}, ValueError, r"input 'input0': expected float32\[\?, 3, 4\] of rank 3"),
        ((X.mT, 1), {}, ValueError, r"input 'input0': .* got shape \(2, 4, 3\)"),
        ((X.astype(np.uint8), 1), {}, TypeError, "input 'input0': .* got dtype uint8"),
        ((X, 1.5), {}, TypeError, r"input 'input1': expected int64\[\]"),
        (("cat.png", 1), {}, TypeError, "input 'input0': expected an array of numbers"),
    ],
)
def test_invalid_inputs_raise(inputs, named, error, message):
    program = paddle.load(FIXTURES / "legacy")
    with pytest.raises(error, match=message):
        program.apply(program.params, *inputs, **named)


def test_invalid_params_raise():
    program = paddle.load(FIXTURES / "legacy")
    with pytest.raises(TypeError, match="takes the parameters first"):
        program.apply(X, 1)
    with pytest.raises(ValueError, match="params lacks 'gain'"):
        program.apply({}, X, 1)
    with pytest.raises(ValueError, match=r"parameter 'gain': expected float32\[4\]"):
        program.apply({"gain": X[0, :, 0]}, X, 1)


def test_lists_and_float64_inputs_are_accepted():
    program, (x, steps), (expected,) = load_example("legacy")
    assert_same(program.apply(program.params, input1=int(steps), input0=x.tolist()), expected, 1e-6)
    assert_same(program.apply(program.params, x.astype(np.float64), steps), expected, 1e-6)


@pytest.mark.parametrize("name", ["legacy", "control_flow"])
def test_programs_pickled_by_version_0_1_0_load(name):
    """The file is `pickle.dumps({name: paddle.load(name), ...})`, run with jaxops 0.1.0 in the fixtures directory."""
    stored_program = pickle.loads(Path(__file__).with_name("programs-0.1.0.pickle").read_bytes())[name]
    program, inputs, (expected,) = load_example(name)
    params = program.params  # recording the fixtures again changes their random values
    assert stored_program.params.keys() == params.keys()
    for restored in (stored_program, pickle.loads(pickle.dumps(program))):
        assert str(restored).splitlines()[1:] == str(program).splitlines()[1:]
        assert_same(restored.apply(params, *inputs), expected, 1e-5)


def test_running_statistics_are_not_trainable_with_a_replaced_mapper(monkeypatch):
    monkeypatch.setitem(MAPPERS, "batch_norm", None)  # so that the built-in mapper is restored afterwards
    paddle.register("batch_norm")(lambda inputs, attrs: {"Y": inputs["X"]})
    program = paddle.load(FIXTURES / "vision")
    assert {"batch_norm2d_0.w_1", "batch_norm2d_0.w_2"} <= set(program.params) - set(program.trainable)


def test_command_line(tmp_path, capsys):
    assert main([str(FIXTURES / "recurrent.json"), "--size", "5"]) == 0
    stdout = capsys.readouterr().out
    assert stdout.startswith(str(paddle.load(FIXTURES / "recurrent")))
    for expected_fragment in (
        "input0: float32[?, 3, 4]",
        "128 in 8 arrays",
        "rnn(1)",
        "It will run",
        "float32[1, 3, 4]",
    ):
        assert expected_fragment in stdout

    assert main([str(write_json(tmp_path, make_op("1.softsign", [1], [2]), outputs=[2]))]) == 1
    assert "It will not run:\n  no mapper for the operators softsign" in capsys.readouterr().out
    assert main([str(write_json(tmp_path, make_op("1.unique", [1], [2]), outputs=[2]))]) == 1
    assert "not run under jit with x: float32[2]" in capsys.readouterr().out
    assert main([str(tmp_path / "absent")]) == 2
    assert "error: no Paddle model at" in capsys.readouterr().err


def test_only_pdmodel_files_need_protobuf(monkeypatch):
    for module in ("paddle", "google.protobuf"):
        monkeypatch.setitem(sys.modules, module, None)
    get_program_class.cache_clear()
    assert paddle.load(FIXTURES / "vision").inputs == ("input0",)
    with pytest.raises(ImportError, match=r"needs protobuf: .*jaxops\[paddle\]"):
        paddle.load(FIXTURES / "legacy")
