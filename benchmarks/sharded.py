"""Memory and communication per device, for ops along a sharded axis: `python -m benchmarks.sharded`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxops
from jaxops.testing import collectives

ELEMENT_COUNT = 1 << 22
DEVICE_COUNTS = (1, 2, 4, 8)
# Each takes the library, floats and integer ids.
WORKLOADS: dict[str, Callable[[Any, jax.Array, jax.Array], Any]] = {
    "unique, size 1000": lambda library, x, ids: library.unique(ids, return_counts=True, size=1000),
    "top_k, 100": lambda library, x, ids: (jaxops if library is jaxops else jax.lax).top_k(x, 100),
    "median": lambda library, x, ids: library.median(x),
    "bincount, 1000": lambda library, x, ids: library.bincount(ids, length=1000),
    "histogram, 100": lambda library, x, ids: library.histogram(x, 100),
    "cumsum": lambda library, x, ids: library.cumsum(x),
    "segment_sum, 1000": lambda library, x, ids: (jaxops if library is jaxops else jax.ops).segment_sum(x, ids, 1000),
    "sort": lambda library, x, ids: library.sort(x),
    "argsort": lambda library, x, ids: library.argsort(x),
}


def format_cost(workload: Callable[..., Any], library: Any, device_count: int) -> str:
    devices = jax.devices()[:device_count]
    mesh = jax.make_mesh((device_count,), ("d",), axis_types=(jax.sharding.AxisType.Auto,), devices=devices)
    sharding = jax.NamedSharding(mesh, jax.P("d"))
    inputs = [jax.ShapeDtypeStruct((ELEMENT_COUNT,), dtype, sharding=sharding) for dtype in (np.float32, np.int32)]
    program = jax.jit(lambda x, ids: workload(library, x, ids)).lower(*inputs).compile()
    memory = program.memory_analysis()
    allocated_bytes = memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes
    return f"{allocated_bytes / 2**20:.1f} / {sum(size for _, size in collectives(program)) / 2**10:,.1f}"


def main() -> None:
    jax.config.update("jax_num_cpu_devices", max(DEVICE_COUNTS))
    print(f"{ELEMENT_COUNT:,} elements. Each cell: MB allocated / KB received in collectives, for one device.\n")
    print("| Op |", *(f"{count} |" for count in DEVICE_COUNTS), f"Stock JAX, {DEVICE_COUNTS[-1]} |")
    print("|---|" + "--:|" * (len(DEVICE_COUNTS) + 1))
    for name, workload in WORKLOADS.items():
        cells = [
            *(format_cost(workload, jaxops, count) for count in DEVICE_COUNTS),
            format_cost(workload, jnp, DEVICE_COUNTS[-1]),
        ]
        print(f"| {name} |", *(f"{cell} |" for cell in cells), flush=True)


if __name__ == "__main__":
    main()
