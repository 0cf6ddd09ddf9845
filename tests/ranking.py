"""The ordering that all ops share, in NumPy, for the references."""

import jax.numpy as jnp
import numpy as np


def is_nan(x):
    return np.isnan(x) if jnp.issubdtype(x.dtype, jnp.inexact) else np.zeros(x.shape, bool)


def compute_ranks(x):
    """Dense ranks. All NaNs rank last, -0.0 equals 0.0, and complex values order by real, then imaginary part."""
    x = np.asarray(x)
    # NumPy does not order bfloat16 itself.
    x = x.astype(np.float32) if x.dtype == jnp.bfloat16 else x
    nan_mask = is_nan(x)
    unique_values, inverse = np.unique(x[~nan_mask], return_inverse=True)
    ranks = np.full(x.shape, unique_values.size, np.int64)
    ranks[~nan_mask] = inverse
    return ranks


def compute_joint_ranks(*arrays):
    """Ranks that are comparable across several arrays of the same dtype."""
    joint_ranks = compute_ranks(np.concatenate([np.ravel(x) for x in arrays]))
    chunks = np.split(joint_ranks, np.cumsum([np.size(x) for x in arrays])[:-1])
    return [chunk.reshape(np.shape(x)) for chunk, x in zip(chunks, arrays)]
