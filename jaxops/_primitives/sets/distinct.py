"""The distinct elements of a row, in ascending order.

`count` is their number. `values`, `indices` (of the first occurrences) and `counts` describe the first `size` of them,
and are arbitrary past `count`; NumPy outputs may end there. `inverse` is each element's rank, which may exceed `size`.
"""

from typing import Any

import numpy as np

from jaxops._core.implementation import LoweringContext, Outputs, define_numpy_implementation, define_reference
from jaxops._core.kernel_loading import define_cpu_kernel
from jaxops._core.primitive import OutputTypes, Primitive, map_over_batch
from jaxops._primitives.indexing import define_gather_jvp
from jaxops._primitives.sets.distinct_sharded import SHARDED
from jaxops._primitives.sets.distinct_sort import deduplicate_by_sort
from jaxops._primitives.sets.distinct_table import FULL_TABLE, RANGE_TABLE, REPLICATED_TABLE


def _get_output_types(x: Any, *, size: int, equal_nan: bool) -> OutputTypes:
    return {
        "values": ((size,), x.dtype),
        "indices": ((size,), np.int32),
        "inverse": (x.shape[-1:], np.int32),
        "counts": ((size,), np.int32),
        "count": ((), np.int32),
    }


def _sort_each_row(context: LoweringContext, x: Any, *, size: int, equal_nan: bool) -> Outputs:
    return map_over_batch(context, lambda row: deduplicate_by_sort(row, context.output_names, size, equal_nan), x)


def _sort_with_numpy(context: LoweringContext, x: np.ndarray, *, size: int, equal_nan: bool) -> Outputs:
    return deduplicate_by_sort(x, context.output_names, size, equal_nan)


distinct_p = Primitive(
    "distinct",
    1,
    _get_output_types,
    [
        define_cpu_kernel("cpu:distinct", "sets.distinct", accepts_numpy=True),
        define_numpy_implementation(_sort_with_numpy),
        SHARDED,
        REPLICATED_TABLE,
        FULL_TABLE,
        RANGE_TABLE,
        define_reference(_sort_each_row),
    ],
)
define_gather_jvp(distinct_p)
