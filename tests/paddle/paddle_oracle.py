"""Runs one operator in an installed Paddle."""

from contextlib import contextmanager

import jax
import numpy as np

from jaxops import paddle as mapper
from jaxops.paddle.registry import MAPPERS

# Paddle leaves these unset, as it does the saved statistics of a batch norm that uses its running ones.
_NOT_COMPARED = {"XShape", "Mask"}


def run_mapped(op_type, call, inputs):
    """The mapper's outputs that are comparable with Paddle's. Slots that `inputs` omits stay constant."""
    outputs = mapper.run_op(op_type, {**call.inputs, **inputs}, call.attrs)
    uses_running_statistics = call.attrs.get("use_global_stats") or (
        call.attrs.get("is_test") and not call.attrs.get("trainable_statistics")
    )
    excluded_slots = _NOT_COMPARED | ({"SavedMean", "SavedVariance"} if uses_running_statistics else set())
    return {slot: arrays for slot, arrays in outputs.items() if slot not in excluded_slots}


def get_data_slots(op_type, call):
    """The inputs that may be traced, as opposed to those that override attributes."""
    return {slot: arrays for slot, arrays in call.inputs.items() if slot in MAPPERS[op_type].inputs}


def count_outputs(op_type, call):
    with jax.enable_x64(True):
        return {slot: len(arrays) for slot, arrays in run_mapped(op_type, call, {}).items()}


@contextmanager
def use_legacy_program():
    """Build a new static program in Paddle 2's IR."""
    import paddle

    with paddle.pir_utils.OldIrGuard():
        paddle.enable_static()
        try:
            with paddle.static.program_guard(paddle.static.Program(), paddle.static.Program()):
                yield
        finally:
            paddle.disable_static()


def run_in_paddle(op_type, inputs, attrs, counts, cotangents=None, wrt=()):
    """The outputs named in `counts`; or, given cotangents for some of them, the gradients of the slots in `wrt`."""
    import paddle

    feed = {}

    def declare_input(array, differentiable=False):
        name = f"input{len(feed)}"
        feed[name] = np.array(array)
        variable = paddle.static.data(name, array.shape, array.dtype.name)
        variable.stop_gradient = not differentiable
        return variable

    with use_legacy_program():
        variables = {slot: [declare_input(x, slot in wrt) for x in arrays] for slot, arrays in inputs.items()}
        outputs = append_op(op_type, variables, attrs, counts)
        if cotangents is None:
            fetch = {slot: outputs[slot] for slot in counts}
        else:
            targets = [y for slot in cotangents for y in outputs[slot]]
            cotangent_variables = [declare_input(c) for arrays in cotangents.values() for c in arrays]
            for target, cotangent_variable in zip(targets, cotangent_variables):
                target.desc.set_shape(cotangent_variable.shape)  # unknown so far, where it comes from a tensor
            gradients = iter(
                paddle.static.gradients(targets, [x for slot in wrt for x in variables[slot]], cotangent_variables)
            )
            fetch = {slot: [next(gradients) for _ in variables[slot]] for slot in wrt}
        fetch_list = [variable for slot in fetch.values() for variable in slot]
        results = iter(paddle.static.Executor("cpu").run(feed=feed, fetch_list=fetch_list))
    return {slot: [next(results) for _ in names] for slot, names in fetch.items()}


def append_op(op_type, inputs, attrs=None, counts=None):
    """Add an operator to the current program in Paddle 2's IR, and return its output variables by slot."""
    from paddle.base import framework, layer_helper

    helper = layer_helper.LayerHelper(op_type)
    slots = [output.name for output in framework.OpProtoHolder.instance().get_op_proto(op_type).outputs]
    dtype = next((variables[0].dtype for variables in inputs.values()), "float32")
    outputs = {
        slot: [
            helper.create_variable_for_type_inference("uint8" if slot in ("DropoutState", "Reserve") else dtype)
            for _ in range((counts or {}).get(slot, 1))
        ]
        for slot in slots
    }
    if op_type == "batch_norm":  # it updates its running statistics in place
        outputs |= {"MeanOut": inputs["Mean"], "VarianceOut": inputs["Variance"]}
    helper.append_op(type=op_type, inputs=inputs, outputs=outputs, attrs=dict(attrs or {}))
    return outputs
