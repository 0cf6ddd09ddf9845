"""Outputs and gradients of each operator against an installed Paddle."""

import jax
import numpy as np
import pytest
from paddle_cases import CALLS
from paddle_oracle import count_outputs, get_data_slots, run_in_paddle, run_mapped

from jaxops import paddle as mapper
from jaxops.paddle.registry import MAPPERS
from jaxops.testing import Case, Derivatives, OpSpec, assert_same, check_op

pytestmark = [pytest.mark.live, pytest.mark.filterwarnings("ignore")]


def list_calls(predicate=lambda call: True):
    return [
        pytest.param(op_type, call, id=f"{op_type}-{index}")
        for op_type, calls in CALLS.items()
        for index, call in enumerate(calls)
        if predicate(call)
    ]


def make_spec(op_type, call, output=None):
    counts = {slot: n for slot, n in count_outputs(op_type, call).items() if output in (None, slot)}

    def run_mapper(**inputs):
        outputs = run_mapped(op_type, call, inputs)
        return {slot: outputs[slot] for slot in counts}

    def run_reference(**inputs):
        return run_in_paddle(call.paddle_type or op_type, call.inputs | inputs, call.attrs, counts)

    def compute_paddle_vjp(cotangents, **inputs):
        defined_cotangents = {slot: arrays for slot, arrays in cotangents.items() if arrays[0] is not None}
        actual = run_in_paddle(
            call.paddle_type or op_type, call.inputs | inputs, call.attrs, counts, defined_cotangents, call.wrt
        )
        return [actual[slot] for slot in call.wrt]

    case = Case(**get_data_slots(op_type, call)).in_x64()
    derivatives = (
        Derivatives(call.wrt, ("reverse",), vjp=None if call.uses_finite_differences else compute_paddle_vjp)
        if call.wrt
        else None
    )
    cases = [case if MAPPERS[op_type].traceable else case.eager_only()]
    # Attributes are float32 in Paddle, which limits how well double precision can agree.
    tolerance = {"float32": 1e-5, "float64": 1e-7, "float16": 1e-3}
    return OpSpec(run_mapper, run_reference, cases, derivatives=derivatives, tolerance=tolerance, name=op_type)


@pytest.mark.parametrize(("op_type", "call"), list_calls())
def test_outputs(op_type, call):
    assert check_op(make_spec(op_type, call), ["values"]) == {"values": "passed"}


@pytest.mark.parametrize(("op_type", "call"), list_calls(lambda call: call.wrt))
def test_gradients(op_type, call):
    assert check_op(make_spec(op_type, call, call.output), ["derivatives"]) == {"derivatives": "passed"}


@pytest.mark.parametrize("op_type", [name for name in mapper.supported_ops() if name.endswith("_grad")])
def test_backward_operators(op_type):
    forward = op_type.removesuffix("_grad")
    output = {"batch_norm": "Y", "conv2d": "Output"}.get(forward, "Out")
    for call in CALLS[forward]:
        if not call.wrt or call.uses_finite_differences or call.paddle_type:
            continue
        (result,) = run_in_paddle(forward, call.inputs, call.attrs, {output: 1})[output]
        cotangent = np.random.default_rng(0).standard_normal(result.shape).astype(result.dtype)
        expected = run_in_paddle(forward, call.inputs, call.attrs, {output: 1}, {output: [cotangent]}, call.wrt)
        with jax.enable_x64(True):
            actual = mapper.run_op(op_type, {**call.inputs, f"{output}@GRAD": [cotangent]}, call.attrs)
            assert_same(actual, {f"{slot}@GRAD": arrays for slot, arrays in expected.items()}, {"float64": 1e-7})
