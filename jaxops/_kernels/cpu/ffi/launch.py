"""Launching a kernel: a Numba function `kernel(task, task_count, *arguments)`, run once per task on all cores."""

import concurrent.futures
import contextlib
import ctypes
import functools
import hashlib
import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

import jax
import numba
import numpy as np
from numba import types

from jaxops._core.cpu_count import THREAD_COUNT
from jaxops._core.kernel_loading import KernelUnavailableError, run_before_execution
from jaxops._kernels.cpu import simd
from jaxops._kernels.cpu.ffi import handler
from jaxops._kernels.cpu.ffi.buffers import Buffer, as_buffer
from jaxops._kernels.cpu.ffi.cache import compile_cached, get_source_digest
from jaxops._kernels.cpu.ffi.native import ARGUMENT_WORD_COUNT, inline_function

_compilation_lock = threading.Lock()
_eager_thread_pool = concurrent.futures.ThreadPoolExecutor(THREAD_COUNT, "jaxops")


def get_task_count(work: int, min_task_work: int, max_count: int = 4 * THREAD_COUNT) -> int:
    """A task count that gives each task at least `min_task_work`. Waking a thread costs about 30 µs."""
    task_count = max(1, min(work // min_task_work, max_count))
    return task_count - task_count % THREAD_COUNT if task_count > THREAD_COUNT else task_count


@inline_function
def get_task_range(task: int, task_count: int, item_count: int) -> tuple[int, int]:
    """The start and stop of a task's contiguous range of `item_count` items."""
    return item_count * task // task_count, item_count * (task + 1) // task_count


def kernel(function: Callable[..., None]) -> Any:
    """Mark a function as a kernel. It is compiled for each combination of dtypes and ranks, and cached on disk."""
    return function


def launch_kernel(kernel: Any, task_count: int, *arguments: Any) -> list[Any]:
    """Run `kernel(task, task_count, *arguments)` for every task, and return its output and aliased arrays in order.

    Arguments are arrays (read only, C order), `Buffer`s, Python ints, None, or tuples of these. Numba prunes a branch
    on `argument is None` at compile time. Tracers add an FFI call to the program, and NumPy arrays run immediately.
    """
    words = [task_count]
    buffers: dict[int, Buffer] = {}  # by the index of the word that holds the address
    kinds = _pack_arguments(arguments, words, buffers)
    assert len(words) <= ARGUMENT_WORD_COUNT

    with _compilation_lock:
        kernel_id, address = _load_kernel(kernel, kinds)
    if any(isinstance(buffer.operand, jax.Array) for buffer in buffers.values()):
        run_before_execution(functools.partial(_register_kernel, kernel_id, address))
        arrays = _emit_ffi_call(_register_target(kernel), kernel_id, words, buffers)
    else:
        arrays = _run_eagerly(_wait_for_address(address), words, buffers)
    writable_buffers = (buffer for buffer in buffers.values() if buffer.is_writable)
    return [array for array, buffer in zip(arrays, writable_buffers) if buffer.is_returned]


def select_branch(condition: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    """`lax.cond` that compiles nothing when the kernel runs on NumPy arrays."""
    if isinstance(condition, jax.Array):
        return jax.lax.cond(condition, if_true, if_false)
    return if_true() if condition else if_false()


def _pack_arguments(arguments: tuple[Any, ...], words: list[int], buffers: dict[int, Buffer]) -> tuple[Any, ...]:
    """Append `arguments` to `words` and `buffers` in Numba's calling convention, and return the kind of each.

    A kind is None, "int", an array's (dtype, rank), or ("tuple", kinds). Constructing Numba's own types would take
    longer than a short kernel runs.
    """
    kinds: list[Any] = []
    for argument in arguments:
        if argument is None or isinstance(argument, int):
            kinds.append(None if argument is None else "int")
            words.append(int(argument or 0))
        elif type(argument) is tuple:  # a `Buffer` is a subclass of tuple
            kinds.append(("tuple", _pack_arguments(argument, words, buffers)))
        else:
            buffer = as_buffer(argument)
            shape, itemsize = (math.prod(buffer.shape),) if buffer.is_flat else buffer.shape, buffer.dtype.itemsize
            kinds.append((f"u{itemsize}" if buffer.is_unsigned else buffer.dtype.str, len(shape)))
            # Numba passes an array as: meminfo, Python parent, size, item size, address, shape, strides.
            buffers[len(words) + 4] = buffer
            strides = (itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
            words += [0, 0, math.prod(shape), itemsize, 0, *shape, *strides]
    return tuple(kinds)


def _to_numba_type(kind: Any) -> Any:
    if kind is None or kind == "int":
        return types.none if kind is None else types.int64
    if kind[0] == "tuple":
        return types.BaseTuple.from_types([_to_numba_type(item) for item in kind[1]])
    return types.Array(numba.from_dtype(np.dtype(kind[0])), kind[1], "C")


@functools.cache
def _load_kernel(kernel: Any, kinds: tuple[Any, ...]) -> tuple[int, Future[int]]:
    """The kernel's id and address. An error is stored in the future, so a failed compilation is not repeated."""
    try:
        # A serialized executable holds the id, and must not reach a kernel that expects other buffers.
        identity = kernel.__module__, kernel.__name__, kinds, get_source_digest(), simd.VECTOR_BYTES
        kernel_id = int.from_bytes(hashlib.sha256(repr(identity).encode()).digest()[:7]) + 1
        return kernel_id, compile_cached(kernel, types.none(*map(_to_numba_type, ("int", "int", *kinds))))
    except Exception as error:
        failure = Future[int]()
        failure.set_exception(error)
        return 0, failure


def _wait_for_address(address: Future[int]) -> int:
    if error := address.exception():
        raise KernelUnavailableError from error
    return address.result()


def _register_kernel(kernel_id: int, address: Future[int]) -> None:
    handler.register_kernel(kernel_id, _wait_for_address(address))


@functools.cache
def _register_target(kernel: Any) -> str:
    """Each kernel has its own name for the one handler, so that profiles tell them apart."""
    name = f"jaxops_{kernel.__module__.rpartition('.')[2]}_{kernel.__name__.lstrip('_')}"
    try:
        capsule = jax.ffi.pycapsule(ctypes.CFUNCTYPE(None)(handler.handler_address))
        jax.ffi.register_ffi_target(name, capsule, platform="cpu")
    except Exception as error:
        raise KernelUnavailableError from error
    return name


def _emit_ffi_call(target: str, kernel_id: int, words: list[int], buffers: dict[int, Buffer]) -> Sequence[jax.Array]:
    operands = [word for word, buffer in buffers.items() if buffer.operand is not None]
    results = [word for word, buffer in buffers.items() if buffer.is_writable]
    task_count = words[0]
    attribute = [kernel_id, task_count, min(task_count, THREAD_COUNT), len(words), len(buffers), *words]
    for word, buffer in buffers.items():
        buffer_index = operands.index(word) if word in operands else len(operands) + results.index(word)
        # Scratch is sized for the worst case and mostly untouched, so huge pages would only add the cost of zeroing.
        is_new_output = buffer.is_returned and buffer.operand is None
        attribute += [word, buffer_index, is_new_output * math.prod(buffer.shape) * buffer.dtype.itemsize]
    # Kernels may use 64-bit buffers while x64 is off. That is safe in a lowering, which no autodiff follows.
    with jax.enable_x64(True):
        return jax.ffi.ffi_call(
            target,
            [jax.ShapeDtypeStruct(buffers[word].shape, buffers[word].dtype) for word in results],
            input_output_aliases={operands.index(word): i for i, word in enumerate(results) if word in operands},
        )(*(buffers[word].operand for word in operands), call=np.array(attribute, np.int64))


def _run_eagerly(address: int, words: list[int], buffers: dict[int, Buffer]) -> list[np.ndarray]:
    arrays = {
        word: np.empty(b.shape, b.dtype) if b.operand is None else np.require(b.operand, requirements=["C", "A"])
        for word, b in buffers.items()
    }
    function = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * (3 + len(words)))(address)
    pending_tasks = iter(range(words[0]))

    def run_pending_tasks() -> bool:
        """Returns whether a task failed."""
        # Reading the addresses here keeps the arrays alive for a thread that outlives a KeyboardInterrupt.
        arguments = [arrays[i].ctypes.data if i in arrays else word for i, word in enumerate(words)]
        result, exception = ctypes.c_int64(), ctypes.c_int64()
        status_pointers = ctypes.addressof(result), ctypes.addressof(exception)
        return any(function(*status_pointers, task, *arguments) for task in pending_tasks)

    # As in the handler, this thread runs tasks too, and never waits for a worker that has not started.
    futures = []
    with contextlib.suppress(RuntimeError):  # the pool accepts no work once the main thread has ended
        futures = [_eager_thread_pool.submit(run_pending_tasks) for _ in range(min(words[0], THREAD_COUNT) - 1)]
    if any([run_pending_tasks(), *(not future.cancel() and future.result() for future in futures)]):
        raise RuntimeError("jaxops: a CPU kernel failed. To use no kernels, run in `with jaxops.portable():`.")
    return [arrays[word] for word, buffer in buffers.items() if buffer.is_writable]
