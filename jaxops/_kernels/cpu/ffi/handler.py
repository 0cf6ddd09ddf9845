"""The XLA FFI handler that runs every kernel. It is compiled by Numba, and does not take the GIL.

A call has one attribute, an int64 array: the fields of `HEADER`, the kernel's arguments as 64-bit words, and a triple
(word index, buffer index, bytes that will be written) for each word that holds a buffer's address. Buffer indices
count the operands and then the results.

The calling thread runs tasks along with the pool. It waits only for tasks that are already running, never for one in
the pool's queue, so a busy pool cannot cause a deadlock.
"""

import ctypes
import mmap
import threading

import numba
import numpy as np
from llvmlite import binding

from jaxops._kernels.cpu.compiler.loops import scalar_range
from jaxops._kernels.cpu.ffi import abi
from jaxops._kernels.cpu.ffi.cache import compile_cached
from jaxops._kernels.cpu.ffi.header import get_verified_api_version, read_header
from jaxops._kernels.cpu.ffi.native import (
    ARGUMENT_WORD_COUNT,
    call_c_function,
    call_kernel,
    fetch_add,
    get_symbol_address,
    view_struct,
    view_words,
)

HEADER = np.dtype(
    [(name, np.int64) for name in ("kernel_id", "task_count", "thread_count", "word_count", "buffer_count")]
)

# One allocation, shared by the threads of a call. A pool thread may start after the call has returned.
_JOB = np.dtype(
    [
        *(
            (name, np.int64)
            for name in ("function", "task_count", "next_task", "finished_count", "failed", "references")
        ),
        ("schedule", abi.ThreadPool_Schedule_Args),
        ("error", abi.Error_Create_Args),
        ("destroy", abi.Error_Destroy_Args),
        ("words", np.int64, ARGUMENT_WORD_COUNT),
    ]
)
_JOB_BYTES = _JOB.itemsize
_NEXT_TASK, _FINISHED_COUNT, _REFERENCE_COUNT, _SCHEDULE, _ERROR, _DESTROY, _WORDS = (
    _JOB.fields[name][1]  # type: ignore[index]
    for name in ("next_task", "finished_count", "references", "schedule", "error", "destroy", "words")
)
_HEADER_BYTES = HEADER.itemsize
_SCHEDULE_BYTES = abi.ThreadPool_Schedule_Args.itemsize
_ERROR_BYTES = abi.Error_Create_Args.itemsize
_DESTROY_BYTES = abi.Error_Destroy_Args.itemsize

# Page faults in a new buffer can cost more than the kernel. NumPy gives the same `madvise` hint for its arrays.
_HUGE_PAGE = 1 << 21
_ADVISE_HUGE_PAGES = getattr(mmap, "MADV_HUGEPAGE", mmap.MADV_NORMAL)

# Pairs of (kernel id, address), probed linearly. Programs hold ids, so that JAX's persistent cache can store them.
_SLOT_COUNT = 1 << 13
_kernel_table = np.zeros((_SLOT_COUNT, 2), np.int64)
_table_lock = threading.Lock()
_failure_message = ctypes.create_string_buffer(
    b"jaxops: a CPU kernel failed, or is not loaded in this process. Before running a deserialized executable, lower "
    b"its function with the same jaxops and CPU vector width. To use no kernels, trace in `with jaxops.portable():`."
)
# The handler reads the version from memory, so that its cached code serves every jaxlib with the same layouts.
_api_version = np.array(get_verified_api_version(read_header()), np.int64)
binding.add_symbol("jaxops_api_version", _api_version.ctypes.data)
binding.add_symbol("jaxops_kernel_table", _kernel_table.ctypes.data)
binding.add_symbol("jaxops_failure", ctypes.addressof(_failure_message))


def register_kernel(kernel_id: int, address: int) -> None:
    """Make a compiled kernel callable by its id, which is positive."""
    slot = kernel_id % _SLOT_COUNT
    with _table_lock:
        while _kernel_table[slot, 0] not in (0, kernel_id):
            slot = (slot + 1) % _SLOT_COUNT
        _kernel_table[slot, 1] = address
        _kernel_table[slot, 0] = kernel_id


def _run_tasks(address: int) -> int:
    """Run a job's tasks until none is left, and then release a reference to it."""
    job = view_struct(address, _JOB)
    while True:
        task = fetch_add(address + _NEXT_TASK, 1)
        if task >= job.task_count:
            break
        if call_kernel(job.function, task, address + _WORDS):
            job.failed = 1
        fetch_add(address + _FINISHED_COUNT, 1)
    if fetch_add(address + _REFERENCE_COUNT, -1) == 1:
        call_c_function(get_symbol_address("free"), (address,))
    return 0


def _handle_call(frame_address: int) -> int:
    frame = view_struct(frame_address, abi.CallFrame)
    if frame.extension_start:
        extension = view_struct(frame.extension_start, abi.Metadata_Extension)
        if extension.extension_base.type == abi.EXTENSION_METADATA:
            metadata = view_struct(extension.metadata, abi.Metadata)
            version = view_words(get_symbol_address("jaxops_api_version"))
            metadata.api_version.major_version, metadata.api_version.minor_version = version[0], version[1]
            metadata.traits = 0
            return 0

    api = view_struct(frame.api, abi.Api)
    attribute = view_struct(view_words(frame.attrs.attrs)[0], abi.Array).data
    header, words = view_struct(attribute, HEADER), view_words(attribute + _HEADER_BYTES)
    address = call_c_function(get_symbol_address("calloc"), (1, _JOB_BYTES))
    job, arguments = view_struct(address, _JOB), view_words(address + _WORDS)

    for i in scalar_range(header.word_count):
        arguments[i] = words[i]
    for i in scalar_range(header.word_count, header.word_count + 3 * header.buffer_count, 3):
        buffer, size = words[i + 1], words[i + 2]
        result = buffer - frame.args.size
        entry = view_words(frame.args.args)[buffer] if result < 0 else view_words(frame.rets.rets)[result]
        data = arguments[words[i]] = view_struct(entry, abi.Buffer).data
        if size >= _HUGE_PAGE:  # the hint also covers the partial pages at both ends, or is rejected for them
            start = data & -_HUGE_PAGE
            call_c_function(
                get_symbol_address("madvise"),
                (start, (data + size - start + _HUGE_PAGE - 1) & -_HUGE_PAGE, _ADVISE_HUGE_PAGES),
            )

    kernel_table, slot = view_words(get_symbol_address("jaxops_kernel_table")), header.kernel_id % _SLOT_COUNT
    while kernel_table[2 * slot] != 0 and kernel_table[2 * slot] != header.kernel_id:
        slot = (slot + 1) % _SLOT_COUNT
    job.function = kernel_table[2 * slot + 1]
    job.failed = job.function == 0
    job.task_count = 0 if job.failed else header.task_count

    job.references = 2  # this thread has one to run tasks, and one to wait for the others
    job.schedule.struct_size = _SCHEDULE_BYTES
    job.schedule.ctx, job.schedule.task, job.schedule.data = frame.ctx, get_symbol_address("jaxops_run_tasks"), address
    for _ in scalar_range(header.thread_count - 1):
        fetch_add(address + _REFERENCE_COUNT, 1)
        schedule_error = call_c_function(api.XLA_FFI_ThreadPool_Schedule, (address + _SCHEDULE,))
        if schedule_error:  # there is no pool; the caller owns the error
            job.destroy.struct_size, job.destroy.error = _DESTROY_BYTES, schedule_error
            call_c_function(api.XLA_FFI_Error_Destroy, (address + _DESTROY,))
            fetch_add(address + _REFERENCE_COUNT, -1)
            break
    call_c_function(get_symbol_address("jaxops_run_tasks"), (address,))
    while fetch_add(address + _FINISHED_COUNT, 0) < job.task_count:
        call_c_function(get_symbol_address("sched_yield"), (0,))

    error = 0
    if job.failed:
        job.error.struct_size = _ERROR_BYTES
        job.error.message, job.error.errc = get_symbol_address("jaxops_failure"), abi.ERROR_INTERNAL
        error = call_c_function(api.XLA_FFI_Error_Create, (address + _ERROR,))
    call_c_function(get_symbol_address("jaxops_run_tasks"), (address,))
    return error


_C_SIGNATURE = numba.int64(numba.int64)
binding.add_symbol("jaxops_run_tasks", compile_cached(_run_tasks, _C_SIGNATURE, is_c_function=True).result())
handler_address = compile_cached(_handle_call, _C_SIGNATURE, is_c_function=True).result()
