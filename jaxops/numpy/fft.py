"""All of `jax.numpy.fft`."""

from jax.numpy.fft import *  # noqa: F403
