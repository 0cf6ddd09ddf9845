"""Whole models against Paddle Inference, with x64 off."""

import jax
import numpy as np
import optax
import pytest

from benchmarks.support.paddle_models import MODEL_NAMES, get_model, render_text_images
from jaxops import paddle as mapper
from jaxops.testing import assert_same

pytestmark = [pytest.mark.live, pytest.mark.filterwarnings("ignore")]


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


def assert_equals_paddle(model, x):
    program = mapper.load(model.path)
    outputs = jax.tree.leaves(jax.jit(program.apply)(program.params, x))
    expected = model.create_predictor()(x)
    assert len(outputs) == len(expected)
    for output, expected_output in zip(outputs, expected):
        assert output.shape == expected_output.shape
        assert np.ptp(expected_output) > 1e-2, "the expected output is nearly constant"
        np.testing.assert_allclose(output, expected_output, rtol=0, atol=1e-4 * max(1, np.abs(expected_output).max()))


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_model_equals_paddle_inference(name, model_directory):
    model = get_model(name, model_directory)
    assert_equals_paddle(model, model.input)


@pytest.mark.parametrize(
    ("name", "shape"), [("ppocr_det", (2, 3, 96, 352)), ("ppocr_rec", (1, 3, 48, 411)), ("ppocr_cls", (3, 3, 41, 150))]
)
def test_ocr_at_other_sizes(name, shape, model_directory):
    assert_equals_paddle(get_model(name, model_directory), render_text_images(shape))


def test_parameter_gradients_match_paddle(tmp_path):
    import paddle

    paddle.seed(0)
    layer = paddle.vision.models.shufflenet_v2_x0_25(num_classes=5)
    x = np.random.default_rng(0).standard_normal((2, 3, 32, 32), np.float32)
    for _ in range(3):  # moves batch norm's statistics off their initial values
        layer(paddle.to_tensor(x))
    layer.eval()
    layer(paddle.to_tensor(x)).square().sum().backward()
    expected = {p.name: p.grad.numpy() for p in layer.parameters() if not p.stop_gradient}
    paddle.jit.save(layer, str(tmp_path / "net"), input_spec=[paddle.static.InputSpec([None, 3, 32, 32])])

    program = mapper.load(tmp_path / "net")
    gradients = jax.jit(jax.grad(lambda params: (program.apply(params, x) ** 2).sum()))(program.params)
    assert_same({name: gradients[name] for name in program.trainable}, expected, 1e-3)


def test_fine_tuning_the_direction_classifier(model_directory):
    program, x = mapper.load(get_model("ppocr_cls", model_directory).path), render_text_images((2, 3, 48, 96))
    optimizer = optax.adam(1e-3)

    @jax.jit
    def train_step(params, state):
        # The text is upright, and the model is trained to classify it as upside down.
        loss, gradients = jax.value_and_grad(lambda p: -jax.numpy.log(program.apply(p, x)[:, 1]).mean())(params)
        with jax.numpy_dtype_promotion("standard"):  # Adam raises a float to an integer power
            updates, state = optimizer.update(gradients, state)
        return optax.apply_updates(params, updates), state, loss

    params, state, losses = program.params, optimizer.init(program.params), []
    for _ in range(10):
        params, state, loss = train_step(params, state)
        losses.append(float(loss))
    assert losses[0] > 1 > 0.1 > losses[-1]
