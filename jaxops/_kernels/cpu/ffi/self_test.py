"""A self-test of the FFI handler, run once at import."""

import concurrent.futures

import jax
import numpy as np

from jaxops._kernels.cpu.ffi.buffers import allocate_output
from jaxops._kernels.cpu.ffi.launch import kernel, launch_kernel


@kernel
def _add_offset(task: int, task_count: int, operand: np.ndarray, offset: int, output: np.ndarray) -> None:
    output[task] = operand[task, 1] + offset + task_count


def _launch_test_kernel() -> list[int]:
    operand = jax.device_put(np.arange(6, dtype=np.int32).reshape(3, 2), jax.local_devices(backend="cpu")[0])
    return jax.jit(lambda x: launch_kernel(_add_offset, 3, x, 10, allocate_output(3, np.int32))[0])(operand).tolist()


def run_self_test() -> None:
    """Raise unless a kernel receives its arguments from XLA and returns its output."""
    # The import happens inside a lowering. Another thread is outside that trace and its mesh.
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        output = pool.submit(_launch_test_kernel).result()
    if output != [14, 16, 18]:
        raise RuntimeError(f"the self-test returned {output}, not [14, 16, 18]: this JAX or Numba is incompatible")
