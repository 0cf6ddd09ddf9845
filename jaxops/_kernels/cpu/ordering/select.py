"""Order statistics by the sort kernel, which on long rows sorts only the buckets that contain one of `ranks`."""

from typing import Any

import jax.numpy as jnp

from jaxops._core.implementation import LoweringContext, Outputs
from jaxops._kernels.cpu.ordering import sort
from jaxops._primitives.indexing import gather_last_axis


def get_unsupported_reason(context: LoweringContext, x: Any, ranks: Any) -> str | None:
    return None if x.shape[:-1] == context.batch_shape else "the rows broadcast over the batch"


def get_unprofitable_reason(context: LoweringContext, x: Any, ranks: Any) -> str | None:
    return sort.get_unprofitable_reason(context, x, descending=False)


def compute_outputs(context: LoweringContext, x: Any, ranks: Any) -> Outputs:
    row_ranks = jnp.broadcast_to(ranks, (*context.batch_shape, ranks.shape[-1])).reshape(context.batch_size, -1)
    sorted_outputs = sort.compute_outputs(context, x, descending=False, ranks=row_ranks)
    return {name: gather_last_axis(rows, ranks) for name, rows in sorted_outputs.items()}
