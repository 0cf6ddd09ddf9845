"""Models for Paddle to save with the options that change the file layout, and with features that are unsupported."""

from functools import partial

import numpy as np
from paddle_oracle import append_op, use_legacy_program

INPUT = np.linspace(-1, 1, 8, dtype="float32").reshape(1, 2, 4)


def save_static_model(paddle, prefix, **options):
    """Has a dropout state and a persistable variable in its weights. Returns the output for `INPUT`."""
    paddle.enable_static()
    try:
        with paddle.static.program_guard(paddle.static.Program(), paddle.static.Program()):
            x = paddle.static.data("input", INPUT.shape)
            initializer = paddle.nn.initializer.Constant(2.0)
            offset = paddle.pir.core.create_persistable_value("float32", [1], name="offset", initializer=initializer)
            y = paddle.nn.GRU(4, 2)(x)[0] + offset
            executor = paddle.static.Executor("cpu")
            executor.run(paddle.static.default_startup_program())
            paddle.static.save_inference_model(prefix, [x], [y], executor, **options)
            return executor.run(feed={"input": INPUT}, fetch_list=[y])[0]
    finally:
        paddle.disable_static()


def save_layer(paddle, prefix, unused_width=3, **options):
    """Has a second method and unused parameters. Returns the output for `INPUT`."""
    to_static = paddle.jit.to_static(input_spec=[paddle.static.InputSpec(INPUT.shape)], full_graph=True)

    class Net(paddle.nn.Layer):
        def __init__(self):
            super().__init__()
            self.unused, self.encoder, self.head = (paddle.nn.Linear(4, width) for width in (unused_width, 2, 2))

        @to_static
        def forward(self, x):
            return self.head(x)

        @to_static
        def encode(self, x):
            return self.encoder(x)

    layer = Net()
    paddle.jit.save(layer, prefix, **options)
    return layer(paddle.to_tensor(INPUT)).numpy()


def save_json_tensor_array(paddle, prefix):
    def forward(x):
        rows = []
        for index in range(paddle.shape(x)[0]):
            rows.append(paddle.nn.functional.softsign(x[index]))
        return paddle.stack(rows)

    spec = paddle.static.InputSpec([None, 2])
    paddle.jit.save(paddle.jit.to_static(forward, input_spec=[spec], full_graph=True), prefix)


def save_float8_input(paddle, prefix):
    def forward(x):
        return paddle.nn.functional.mish(x.astype("float32"))

    spec = paddle.static.InputSpec([2], "float8_e4m3fn", "input")
    paddle.jit.save(paddle.jit.to_static(forward, input_spec=[spec], full_graph=True), prefix)


def save_pdmodel_tensor_array(paddle, prefix):
    with use_legacy_program():
        x, array = paddle.static.data("input", [2]), paddle.tensor.create_array("float32")
        index = paddle.tensor.array_length(array)
        y = paddle.tensor.array_read(paddle.tensor.array_write(x, index, array), index)
        paddle.static.save_inference_model(prefix, [x], [y], paddle.static.Executor("cpu"))


def save_pdmodel_pylayer(paddle, prefix):
    with use_legacy_program():
        x = paddle.static.data("input", [2])
        y = paddle.static.nn.static_pylayer(lambda x: append_op("softsign", {"X": [x]})["Out"][0], [x])
        paddle.static.save_inference_model(prefix, [x], [y], paddle.static.Executor("cpu"))


SUPPORTED_MODELS = {
    "persistable_data": save_static_model,
    "not_trainable": partial(save_static_model, trainable=False),
    "separate_parameters": partial(save_static_model, separate_parameters=True, trainable=False),
    "combine_params": partial(save_layer, combine_params=True),
}
UNSUPPORTED_MODELS = {
    "ambiguous_combine_params": partial(save_layer, unused_width=2, combine_params=True),
    "json_tensor_array": save_json_tensor_array,
    "float8_input": save_float8_input,
    "pdmodel_tensor_array": save_pdmodel_tensor_array,
    "pdmodel_pylayer": save_pdmodel_pylayer,
}


def save_models(directory):
    """Save each model as `<directory>/<name>/model`. Returns Paddle's outputs for the supported ones."""
    import paddle

    outputs = {}
    for name, save_model in (SUPPORTED_MODELS | UNSUPPORTED_MODELS).items():
        paddle.seed(0)
        with paddle.utils.unique_name.guard():
            outputs[name] = save_model(paddle, str(directory / name / "model"))
    return {name: outputs[name] for name in SUPPORTED_MODELS}
