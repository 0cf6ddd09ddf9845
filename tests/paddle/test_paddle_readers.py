"""Finding model files, and rejecting corrupt ones."""

import copy
import json
import os
import pickle
import random
import shutil
import time
import tracemalloc

import pytest
from paddle_builders import make_op, make_region, make_result, rewrite_pdmodel, write_json
from record_fixtures import FIXTURES

from jaxops import paddle
from jaxops.paddle.graph import MAX_NESTING


@pytest.fixture
def model_directory(tmp_path):
    """A directory that contains the small vision model as `net v1.0`."""
    model_directory = tmp_path / "my models [é]"
    model_directory.mkdir()
    for suffix in (".json", ".pdiparams"):
        shutil.copy(FIXTURES / f"vision{suffix}", model_directory / f"net v1.0{suffix}")
    return model_directory


def test_every_form_of_model_path(model_directory):
    (model_directory / "config.json").write_text("{}")
    for path in (
        model_directory,
        f"{model_directory}/",
        model_directory / "net v1.0",
        model_directory / "net v1.0.json",
        f"{model_directory}/net v1.0.pdiparams",
    ):
        assert paddle.load(path).path == model_directory / "net v1.0.json"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_reformatted_json_in_other_encodings(model_directory, encoding):
    path = model_directory / "net v1.0.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()), indent=1), encoding, newline="\r\n")
    assert paddle.load(path).graph == paddle.load(FIXTURES / "vision").graph


def test_missing_and_ambiguous_files(model_directory):
    with pytest.raises(FileNotFoundError, match=r"no Paddle model at .*other"):
        paddle.load(model_directory / "other")
    with pytest.raises(FileNotFoundError, match=r"holds no \.pdmodel or \.json"):
        paddle.load(model_directory.parent)
    with pytest.raises(ValueError, match=r"several programs .*vision\.json"):
        paddle.load(FIXTURES)
    (model_directory / "net.pdparams").touch()
    with pytest.raises(ValueError, match=r"net\.pdparams is not a .* paddle\.jit\.save"):
        paddle.load(model_directory / "net.pdparams")
    (model_directory / "net v1.0.pdiparams").unlink()
    with pytest.raises(FileNotFoundError, match=r"net v1\.0\.pdiparams is missing"):
        paddle.load(model_directory)


@pytest.mark.parametrize(
    ("suffix", "corrupt", "message"),
    [
        (".json", lambda data: data[:-40], "is not a readable Paddle program: it is not valid JSON"),
        (".json", lambda data: b'{"layers": 3}', "has no 'base_code'"),
        (".json", lambda data: b"[" * 200_000, "nests too deeply"),
        (".json", lambda data: data.replace(b'"version":4', b'"version":5'), "version 5"),
        (".pdiparams", lambda data: data[:-1], "does not hold the parameters .* cut short"),
        (".pdiparams", lambda data: data + data, "bytes are left after the last one"),
        (".pdiparams", lambda data: (FIXTURES / "recurrent.pdiparams").read_bytes(), r"is float32\[8\] here"),
        (".pdiparams", lambda data: data[:4] + b"\xff" * 16 + data[20:], "it needs 18,446,744,073,709,551,615 bytes"),
        (".pdiparams", lambda data: pickle.dumps({"weight": [1.0]}), "pickled checkpoints"),
    ],
)
def test_error_names_the_corrupt_file(model_directory, suffix, corrupt, message):
    path = model_directory / f"net v1.0{suffix}"
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(ValueError, match=rf"net v1\.0\{suffix} .*{message}"):
        paddle.load(model_directory)


def test_corrupt_pdmodel(tmp_path):
    source, target = FIXTURES / "legacy.pdmodel", tmp_path / "model.pdmodel"
    for length, message in ((0, "it has no blocks"), (100, "it is not valid protobuf")):
        target.write_bytes(source.read_bytes()[:length])
        with pytest.raises(ValueError, match=rf"model\.pdmodel is not a readable Paddle program: {message}"):
            paddle.load(target)

    def make_block_cycle(message):
        for attribute in (attribute for entry in message.blocks[0].ops for attribute in entry.attrs):
            attribute.block = 0

    with pytest.raises(ValueError, match="block 0 is missing, or is used twice"):
        paddle.load(rewrite_pdmodel(source, target, make_block_cycle))


def test_nesting_limit(tmp_path):
    def make_nested_region(depth):
        inner = [make_op("1.if", [2], [], [make_nested_region(depth - 1), make_region()])] if depth > 1 else []
        return make_region(*inner)

    def load_nested(depth):
        ops = (
            make_op("1.any", [1], [make_result(2, "bool", ())]),
            make_op("1.if", [2], [], [make_nested_region(depth), make_region()]),
        )
        return paddle.load(write_json(tmp_path, *ops, outputs=[1]))

    assert load_nested(MAX_NESTING).apply({}, [1, 2]).tolist() == [1, 2]
    with pytest.raises(ValueError, match=f"deeper than the limit of {MAX_NESTING}"):
        load_nested(MAX_NESTING + 1)


def mutate_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice((1, 1, 2, 8))):
        start = rng.randrange(len(data) + 1)
        source = rng.randrange(len(data) + 1)
        replacements = rng.randbytes(1), rng.randbytes(1), b"\xff" * 8 + b"\x7f", b"\0", b"", data[source : source + 30]
        replacement = rng.choice(replacements)
        data[start : start + rng.choice((len(replacement), len(replacement), len(replacement), 0, 40))] = replacement
    return bytes(data)


def mutate_json(data, rng):
    """Byte mutations rarely get past the JSON parser, so this replaces or deletes one node of the tree."""
    document, locations = json.loads(data), []
    pending = [document]
    while pending:
        node = pending.pop()
        keys = node.keys() if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
        locations += [(node, key) for key in keys]
        pending += [node[key] for key in keys]
    (node, key), (source_node, source_key) = rng.choice(locations), rng.choice(locations)
    replacements = [
        None,
        -1,
        0,
        2**62,
        10**400,
        float("inf"),
        "",
        "1.while",
        [],
        {},
        [[]],
        copy.deepcopy(source_node[source_key]),
    ]
    if rng.random() < 0.15:
        del node[key]
    else:
        node[key] = rng.choice(replacements)
    return json.dumps(document).encode()


@pytest.mark.parametrize(
    ("file", "mutate"),
    [
        ("legacy.pdmodel", mutate_bytes),
        ("recurrent.pdiparams", mutate_bytes),
        ("recurrent.json", mutate_json),
        ("control_flow.json", mutate_json),
    ],
)
def test_fuzzed_files_load_or_raise_value_error(file, mutate, tmp_path):
    """Set JAXOPS_FUZZ_RUNS for a longer run."""
    path, original = tmp_path / file, (FIXTURES / file).read_bytes()
    for sibling in FIXTURES.glob(f"{path.stem}.*"):
        shutil.copy(sibling, tmp_path)
    paddle.load(path)
    rejected_count = 0
    for seed in range(int(os.environ.get("JAXOPS_FUZZ_RUNS", 60))):
        path.write_bytes(mutate(original, random.Random(seed)))
        start = time.process_time()
        tracemalloc.start()
        try:
            str(paddle.load(path))
        except ValueError as error:
            assert path.stem in str(error), f"seed {seed}"
            rejected_count += 1
        finally:
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        assert peak < 20e6 and time.process_time() - start < 2, f"seed {seed}"
    assert rejected_count > 10
