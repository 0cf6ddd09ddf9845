"""Inputs that several programs use."""

import jax
import numpy as np

# An object in the plane: the state is its position and velocity, and its position is observed.
TRANSITION = np.kron([[1, 1], [0, 1]], np.eye(2)).astype(np.float32)
EMISSION = np.eye(2, 4, dtype=np.float32)


def sample_key(rng: np.random.Generator) -> jax.Array:
    return jax.random.key(rng.integers(2**31))


def sample_weights(rng: np.random.Generator, *shape: int) -> np.ndarray:
    """Matrices in the last two axes that preserve the variance of their input."""
    return rng.normal(0, shape[-2] ** -0.5, shape)


def sample_tracks(rng: np.random.Generator, series_count: int, step_count: int) -> np.ndarray:
    """Noisy positions, of shape (series_count, step_count, 2), of objects whose velocity is a random walk."""
    shape = series_count, step_count, 2
    return rng.normal(0, 0.1, shape).cumsum(axis=1).cumsum(axis=1) + rng.normal(0, 0.5, shape)
