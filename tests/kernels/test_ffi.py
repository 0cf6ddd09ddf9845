"""The FFI handler: its structs against the installed header, its use of XLA's API, and kernels that raise."""

import ctypes
import re

import jax
import numpy as np
import pytest

from jaxops._kernels.cpu.ffi import abi, allocate_output, handler, kernel, launch_kernel
from jaxops._kernels.cpu.ffi.header import get_verified_api_version, read_header

HEADER = read_header()


def allocate_struct(dtype):
    struct = np.zeros(1, dtype)
    return struct, struct.ctypes.data


def call_handler(frame_address):
    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(handler.handler_address)(frame_address)


def test_handler_declares_the_version_of_the_installed_header():
    (metadata, metadata_address), (extension, extension_address), (frame, frame_address) = map(
        allocate_struct, (abi.Metadata, abi.Metadata_Extension, abi.CallFrame)
    )
    extension["extension_base"]["type"], extension["metadata"] = abi.EXTENSION_METADATA, metadata_address
    frame["extension_start"] = extension_address
    assert call_handler(frame_address) == 0
    for part in ("major", "minor"):
        assert f"#define XLA_FFI_API_{part.upper()} {metadata['api_version'][f'{part}_version'][0]}\n" in HEADER


def test_later_header_with_the_same_layouts_is_accepted():
    later = re.sub(r"API_MINOR \d+", "API_MINOR 42", HEADER).replace("* future;", "* future; void* appended;")
    assert get_verified_api_version(later) == (0, 42)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("XLA_FFI_Args args;", "void* inserted; XLA_FFI_Args args;", "CallFrame.args"),
        ("_XLA_FFI_API_STRUCT_FIELD(XLA_FFI_State_Get);", "", "ThreadPool_Schedule"),
        ("INTERNAL = 13", "INTERNAL = 14", "INTERNAL"),
        ("struct XLA_FFI_Buffer {", "struct XLA_FFI_Tensor {", "XLA_FFI_Buffer"),
    ],
)
def test_header_with_other_layouts_is_rejected(old, new, message):
    with pytest.raises(RuntimeError, match=message):
        get_verified_api_version(HEADER.replace(old, new))


def test_handler_destroys_the_error_of_a_missing_thread_pool():
    destroyed, callback_type = [], ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)
    error_offset = abi.Error_Destroy_Args.fields["error"][1]

    def destroy_error(arguments):
        destroyed.append(ctypes.c_int64.from_address(arguments + error_offset).value)
        return 0

    callbacks = {
        "XLA_FFI_ThreadPool_Schedule": callback_type(lambda arguments: 1234),
        "XLA_FFI_Error_Create": callback_type(lambda arguments: 5678),
        "XLA_FFI_Error_Destroy": callback_type(destroy_error),
    }
    (api, api_address), (header, header_address), (array, array_address), (frame, frame_address) = map(
        allocate_struct, (abi.Api, handler.HEADER, abi.Array, abi.CallFrame)
    )
    for name, callback in callbacks.items():
        api[name] = ctypes.cast(callback, ctypes.c_void_p).value
    header["kernel_id"], header["task_count"], header["thread_count"], array["data"] = 1, 4, 4, header_address
    attributes = np.array([array_address])
    frame["api"], frame["attrs"]["attrs"] = api_address, attributes.ctypes.data
    assert call_handler(frame_address) == 5678  # no kernel has the id 1, and XLA owns that error
    assert destroyed == [1234]


@kernel
def write_doubles(task, task_count, x, y):
    if x[task] < 0:
        raise ValueError("negative")
    y[task] = 2 * x[task]


def compute_doubles(x):
    return launch_kernel(write_doubles, len(x), x, allocate_output(x.shape, x.dtype))[0]


@pytest.mark.parametrize("run", [compute_doubles, jax.jit(compute_doubles)], ids=["host", "xla"])
def test_a_kernel_that_raises_becomes_an_error(run):
    x = np.arange(100, dtype=np.int32)
    with jax.default_device(jax.devices("cpu")[0]):
        np.testing.assert_array_equal(run(x), 2 * x)
        with pytest.raises(Exception, match="a CPU kernel failed"):
            np.asarray(run(x - 1))
        np.testing.assert_array_equal(run(x), 2 * x)
