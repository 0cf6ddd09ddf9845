"""jaxops inside the modules of two neural network libraries, trained with optax."""

import equinox
import jax
import jax.numpy as jnp
import optax
from flax import nnx

import jaxops
from tests.arrays import sample_normal

X = jnp.asarray(sample_normal((64, 16)))
TARGET = X @ jnp.asarray(sample_normal((16, 2)))[:, 0] / 4


def reduce_features(features):
    return jaxops.top_k(features, 8)[0].mean(-1) + jaxops.median(features, -1)


def assert_loss_decreases(compute_loss, parameters):
    optimizer = optax.adam(0.03)

    def train_step(carry, _):
        value, gradient = jax.value_and_grad(compute_loss)(carry[0])
        with jax.numpy_dtype_promotion("standard"):  # Adam raises a float to an integer power
            updates, state = optimizer.update(gradient, carry[1])
        return (optax.apply_updates(carry[0], updates), state), value

    losses = jax.lax.scan(train_step, (parameters, optimizer.init(parameters)), length=100)[1]
    assert losses[-1] < losses[0] / 20


def test_a_flax_nnx_module():
    class Model(nnx.Module):
        def __init__(self):
            self.linear = nnx.Linear(16, 32, rngs=nnx.Rngs(jaxops.random.key(0)))

        def __call__(self, x):
            return reduce_features(self.linear(x))

    graph, parameters = nnx.split(Model())
    assert_loss_decreases(lambda parameters: jnp.mean((nnx.merge(graph, parameters)(X) - TARGET) ** 2), parameters)


def test_an_equinox_module():
    class Model(equinox.Module):
        linear: equinox.nn.Linear

        def __call__(self, x):
            return reduce_features(self.linear(x))

    model = Model(equinox.nn.Linear(16, 32, key=jaxops.random.key(0)))
    assert_loss_decreases(lambda model: jnp.mean((jax.vmap(model)(X) - TARGET) ** 2), model)
