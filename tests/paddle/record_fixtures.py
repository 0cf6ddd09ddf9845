"""Records the results of an installed Paddle, for the tests that run without it.

Run `python tests/paddle/record_fixtures.py` after changing `paddle_cases.py`, `paddle_programs.py` or
`paddle_save_options.py`.
"""

import functools
import json
import lzma
import shutil
from pathlib import Path

import numpy as np
from paddle_builders import rewrite_pdmodel
from paddle_cases import CALLS
from paddle_oracle import count_outputs, run_in_paddle
from paddle_programs import PROGRAMS, save_program
from paddle_save_options import save_models

FIXTURES = Path(__file__).parent / "fixtures"
_RESULTS_FILE = FIXTURES / "results.json.xz"


@functools.cache
def load_results():
    """Paddle's results: outputs by type under "calls", inputs and outputs under "programs", outputs under "models"."""
    return json.loads(lzma.decompress(_RESULTS_FILE.read_bytes()), object_hook=_decode_array)


def _decode_array(entry):
    return np.array(entry["data"], entry["dtype"]).reshape(entry["shape"]) if "data" in entry else entry


def _encode_array(array):
    return {"dtype": array.dtype.name, "shape": array.shape, "data": array.ravel().tolist()}


def _drop_call_stacks(program):
    """Call stacks contain local file paths."""
    for attribute in (attribute for block in program.blocks for op in block.ops for attribute in op.attrs):
        if attribute.name == b"op_callstack":
            attribute.ClearField("strings")


def main():
    shutil.rmtree(FIXTURES, ignore_errors=True)
    FIXTURES.mkdir()
    programs = {name: save_program(name, FIXTURES / name) for name in PROGRAMS}
    models = save_models(FIXTURES / "models")
    for pickle in FIXTURES.rglob("*.info"):
        pickle.unlink()
    for file in FIXTURES.rglob("*.pdmodel"):
        rewrite_pdmodel(file, file, _drop_call_stacks)
    calls = {
        op_type: [
            run_in_paddle(call.paddle_type or op_type, call.inputs, call.attrs, count_outputs(op_type, call))
            for call in calls
        ]
        for op_type, calls in CALLS.items()
    }
    results = {"calls": calls, "programs": programs, "models": models}
    _RESULTS_FILE.write_bytes(lzma.compress(json.dumps(results, default=_encode_array).encode()))


if __name__ == "__main__":
    main()
