"""Files saved with non-default options load, and valid files with unsupported features are reported as such."""

import json
import shutil

import numpy as np
import pytest
from paddle_builders import jit_unoptimized, make_op, make_region, make_result, rewrite_pdmodel, write_json
from paddle_save_options import INPUT, SUPPORTED_MODELS
from record_fixtures import FIXTURES, load_results

from jaxops import paddle
from jaxops.paddle.__main__ import main
from jaxops.testing import assert_same

MODELS = FIXTURES / "models"


def assert_unsupported(path, capsys, *expected_fragments):
    with pytest.raises(ValueError, match="cannot run") as error:
        paddle.load(path)
    assert main([str(path)]) == 1
    for message in (str(error.value), capsys.readouterr().out):
        assert "readable" not in message
        assert [fragment for fragment in expected_fragments if fragment not in message] == []


@pytest.mark.parametrize("name", SUPPORTED_MODELS)
def test_save_options(name):
    program = paddle.load(MODELS / name / "model")
    assert len(program.inputs) == 1 and "offset" not in program.trainable
    assert_same(jit_unoptimized(program.apply)(program.params, INPUT), load_results()["models"][name], 1e-5)


def test_not_trainable_file_whose_weights_omit_the_dropout_state(tmp_path):
    document = json.loads((FIXTURES / "recurrent.json").read_bytes())
    document["base_code"]["trainable"] = False
    for entry in document["program"]["regions"][0]["blocks"][0]["ops"]:
        entry.pop("OA", None)
    (tmp_path / "model.json").write_text(json.dumps(document))
    shutil.copy(FIXTURES / "recurrent.pdiparams", tmp_path / "model.pdiparams")
    assert_same(paddle.load(tmp_path).params, paddle.load(FIXTURES / "recurrent").params)


@pytest.mark.parametrize("name", ["not_trainable", "combine_params"])
def test_weights_of_another_model_are_rejected(name, tmp_path):
    shutil.copytree(MODELS / name, tmp_path, dirs_exist_ok=True)
    shutil.copy(FIXTURES / "recurrent.pdiparams", tmp_path / "model.pdiparams")
    with pytest.raises(ValueError, match=r"does not hold the parameters .* another model's file"):
        paddle.load(tmp_path / "model")


def test_separate_parameters_load_by_a_prefix_with_a_dot():
    assert paddle.load(MODELS / "separate_parameters" / "net v1.0").path.name == "__model__.json"


def test_missing_file_of_a_separate_parameter(tmp_path):
    shutil.copytree(MODELS / "separate_parameters", tmp_path, dirs_exist_ok=True)
    next(tmp_path.glob("*.w_0")).unlink()
    with pytest.raises(FileNotFoundError, match=r"no file for the parameter 'gru_cell_\d+\.w_0'"):
        paddle.load(tmp_path)


def test_depthwise_convolution_with_a_bias_operand(tmp_path):
    ops = [
        make_op("1.full_int_array", [], [2], value=[1, 2, 1, 1], dtype="int64"),
        make_op("1.reshape", [1, 2], [3]),
        make_op("1.full", [], [4], shape=[2, 1, 1, 1], value=3.0, dtype="float32"),
        make_op("1.depthwise_conv2d_bias", [3, 4, 1], [5], groups=2, data_format="NCHW"),
        make_op("1.depthwise_conv2d_bias", [3, 4, 0], [6], groups=2, data_format="NCHW"),
    ]
    outputs = paddle.load(write_json(tmp_path, *ops, outputs=[5, 6])).apply({}, [1, 2])
    np.testing.assert_array_equal(outputs, np.reshape([4, 8, 3, 6], (2, 1, 2, 1, 1)))


@pytest.mark.parametrize(
    ("name", "expected_fragments"),
    [
        ("json_tensor_array", ["array_length, array_to_tensor, array_write, create_array, softsign", "in place"]),
        ("float8_input", ["operators mish", "the dtype f8e4m3fn for 'input'"]),
        ("pdmodel_tensor_array", ["lod_array_length, read_from_array, write_to_array", "kind tensor array"]),
        ("pdmodel_pylayer", ["operators pylayer, softsign", "control flow operator pylayer"]),
        ("ambiguous_combine_params", ["combine_params=True"]),
    ],
)
def test_unsupported_features_that_paddle_saved(name, expected_fragments, capsys):
    assert_unsupported(MODELS / name / "model", capsys, *expected_fragments)


@pytest.mark.parametrize(
    ("entry", "expected_fragment"),
    [
        (make_op("1.data", [], [{"%": 3, "TT": {"#": "1.t_sparse_coo_tensor"}}], name="y"), "kind sparse_coo_tensor"),
        (make_op("1.data", [], [make_result(3, "ui16")], name="y"), "dtype ui16"),
        (make_op("1.add", [1, 1, 1], [3]), "add with more operands"),
        (make_op("1.pylayer", [1], [3], [make_region(make_op("1.mish", [1], [4])), {"blocks": []}]), "mish, pylayer"),
        (make_op("1.barrier_"), "barrier"),
    ],
)
def test_unsupported_json_entries(entry, expected_fragment, tmp_path, capsys):
    path = write_json(tmp_path, entry, make_op("1.softsign", [1], [2]), outputs=[2])
    assert_unsupported(path, capsys, expected_fragment, "softsign")


def test_newer_format_without_outputs(tmp_path, capsys):
    path = write_json(tmp_path, make_op("1.softsign", [1], [2]), outputs=[])
    path.write_text(path.read_text().replace('"version": 4', '"version": 5'))
    assert_unsupported(path, capsys, "format version 5", "no outputs", "softsign")
    path.write_text('{"base_code": {"version": 5}, "graph": []}')
    assert_unsupported(path, capsys, "format version 5")


def test_unsupported_pdmodel_dtype_and_attribute_kind(tmp_path, capsys):
    def patch_program(message):
        next(
            variable for variable in message.blocks[0].variables if variable.name == b"gain"
        ).type.dense.tensor.dtype = 32
        entry = message.blocks[-1].ops[0]
        entry.type = b"softsign"
        entry.attrs.add(name=b"policy", kind=40)

    path = rewrite_pdmodel(FIXTURES / "legacy.pdmodel", tmp_path / "model.pdmodel", patch_program)
    assert_unsupported(path, capsys, "dtype 32 for 'gain'", "kind 40 for attribute 'policy'", "operators softsign")


def test_undefined_value_is_reported_before_a_missing_mapper(tmp_path):
    path = write_json(tmp_path, make_op("1.softsign", [7], [2]), outputs=[2])
    with pytest.raises(ValueError, match=r"not a readable Paddle program: .* reads value 7"):
        paddle.load(path)
    assert main([str(path)]) == 2


@pytest.mark.parametrize(("version", "expected_width"), [(2_006_002, 63), (3_003_001, 62)])
def test_precision_of_a_scale_depends_on_the_version(version, expected_width, tmp_path):
    def patch_program(message):
        message.version.number = version
        del message.blocks[1:]
        block = message.blocks[0]
        del block.variables[:], block.ops[:]
        variable = block.variables.add(name=b"x")
        variable.type.kind, variable.type.dense.tensor.dtype = 7, 5
        variable.type.dense.tensor.dims.extend([1, 1, 1, 90])
        feed, resize, fetch = (block.ops.add(type=name) for name in (b"feed", b"bilinear_interp_v2", b"fetch"))
        for writer, reader, name in ((feed, resize, b"x"), (resize, fetch, b"y")):
            writer.outputs.add(name=b"Out", variables=[name])
            reader.inputs.add(name=b"X", variables=[name])
        resize.attrs.add(name=b"scale", kind=4, floats=[1, 0.7])
        for entry in (feed, fetch):
            entry.attrs.add(name=b"col", kind=0, int=0)

    program = paddle.load(rewrite_pdmodel(FIXTURES / "legacy.pdmodel", tmp_path / "model.pdmodel", patch_program))
    assert program.apply({}, np.zeros((1, 1, 1, 90), np.float32)).shape == (1, 1, 1, expected_width)
