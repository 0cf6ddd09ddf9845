"""XLA's GPU compiler, on a machine with no GPU. It needs the extra `gpu-compiler`, and `JAX_PLATFORMS=cpu`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
from jax.experimental import topologies

from benchmarks.gpu.counts import Counts, count_module

# An `xla.GpuTargetConfigProto`, in text format.
_H100_TARGET = """
gpu_device_info {
  name: "NVIDIA H100 80GB HBM3" cuda_compute_capability { major: 9 } core_count: 132
  threads_per_block_limit: 1024 threads_per_warp: 32 threads_per_core_limit: 2048 fpus_per_core: 128
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448 shared_memory_per_core: 233472
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  thread_dim_limit_x: 1024 thread_dim_limit_y: 1024 thread_dim_limit_z: 64
  registers_per_core_limit: 65536 registers_per_block_limit: 65536 clock_rate_ghz: 1.98
  memory_bandwidth: 3352320000000 l2_cache_size: 52428800 device_memory_size: 84942979072
  driver_version: "13.0.0" runtime_version: "13.0.0" cub_version: "3.1.2"
}
platform_name: "CUDA"
"""


class Program(NamedTuple):
    counts: Counts
    temporary_bytes: int | None
    """None if no code was generated."""


@functools.cache
def _get_sharding() -> jax.NamedSharding:
    jax.devices()  # loads the CUDA plugin
    topology = topologies.get_topology_desc(platform="cuda", target_config=_H100_TARGET, topology="1x1x1")
    return jax.NamedSharding(jax.sharding.Mesh(topology.devices, ("device",)), jax.P())


def lower_for_gpu(function: Callable[..., Any], arrays: Sequence[Any]) -> jax.stages.Lowered:
    """`function` lowered for one H100. Only the shapes and dtypes of `arrays` are used."""
    types = [jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=_get_sharding()) for x in arrays]
    return jax.jit(function, keep_unused=True).lower(*types)


def compile_for_gpu(function: Callable[..., Any], arrays: Sequence[Any], *, generates_code: bool = True) -> Program:
    """Without `generates_code` the compiler stops at the optimised HLO, which takes a fifth of the time."""
    lowered = lower_for_gpu(function, arrays)
    if not generates_code:
        text = lowered.compile(
            {"xla_gpu_experimental_early_exit": "EARLY_EXIT_POINT_AFTER_CONFIG_ASSIGNMENT"}
        ).as_text()
        return Program(count_module(text), None)
    compiled = lowered.compile()
    return Program(count_module(compiled.as_text()), compiled.memory_analysis().temp_size_in_bytes)
