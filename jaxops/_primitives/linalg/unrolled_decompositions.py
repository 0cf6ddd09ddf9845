"""Where `eigh`, `svd` and `qr` are unrolled into elementwise arithmetic on whole batches."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxops._core.implementation import LoweringContext, Outputs
from jaxops._primitives import cpu_vectorization

# Compile time grows with the cube of the order.
MAX_ORDER = 4
MAX_ELEMENT_COUNT = 24
# For fewer matrices, starting the hundreds of fusions takes as long as LAPACK does.
MIN_BATCH_SIZE = 256
_VECTOR_LOOP_LENGTH = 128

# Applied to the arrays between two stages. On a CPU it is a barrier, since XLA would repeat a stage in every fusion
# that reads it. On a GPU it is `fuse_stages`, so that one thread keeps a matrix in its registers.
Separator = Callable[[Any], Any]


def fuse_stages(arrays: Any) -> Any:
    return arrays


def get_unsupported_unrolling_reason(context: LoweringContext, a: Any, **_: Any) -> str | None:
    if a.dtype not in (np.float32, np.float64):
        return f"the matrices are {a.dtype}"
    m, n = a.shape[-2:]
    if isinstance(m * n, int) and 1 <= min(m, n) <= MAX_ORDER and m * n <= MAX_ELEMENT_COUNT:
        return None
    return f"it takes up to {MAX_ORDER} rows or columns, and 1 to {MAX_ELEMENT_COUNT} elements"


def get_unprofitable_unrolling_reason(context: LoweringContext, a: Any, **_: Any) -> str | None:
    if not isinstance(context.batch_size, int) or context.batch_size >= MIN_BATCH_SIZE:
        return None
    return f"there are fewer than {MIN_BATCH_SIZE} matrices"


def map_aligned_batch(context: LoweringContext, function: Callable[[jax.Array], Outputs], a: jax.Array) -> Outputs:
    """`function(a)` for a CPU, on a flat batch that is padded to whole vectors on every thread.

    XLA's scalar remainder loops contract other products, so the last matrices of a batch would be rounded differently.
    """
    if cpu_vectorization.get_unsupported_reason(context):
        return function(a)
    size = context.batch_size
    padding = [(0, -size % math.lcm(_VECTOR_LOOP_LENGTH, cpu_vectorization.get_alignment(size))), (0, 0), (0, 0)]
    outputs = function(lax.optimization_barrier(jnp.pad(a.reshape(size, *a.shape[-2:]), padding)))
    return {name: x[:size].reshape(*context.batch_shape, *x.shape[1:]) for name, x in outputs.items()}
