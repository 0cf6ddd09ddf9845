"""Fixtures of the linear algebra tests."""

import jax
import numpy as np
import pytest

import jaxops

# A function binds several primitives, each with its own kernel, so no single forced name selects them all.
COPY_COUNTS = {"small_batch": 1, "unrolled": 32, "kernel": 1031}


@pytest.fixture(params=COPY_COUNTS)
def run_batched(request):
    """Apply a function to a small batch, repeated often enough to select one kind of implementation."""
    if request.param == "kernel":
        pytest.importorskip("numba")

    def run_function(function, *batches):
        batch_size = len(batches[0])
        batches = [np.concatenate([np.asarray(x, "float32")] * COPY_COUNTS[request.param]) for x in batches]
        if request.param == "kernel":
            assert any(choice.is_kernel for choice in jaxops.explain(function, *batches))
            outputs = jax.jit(function)(*batches)
        else:
            with jaxops.portable():
                outputs = jax.jit(function)(*batches)
        return jax.tree.map(lambda y: np.asarray(y)[-batch_size:], outputs)

    return run_function
