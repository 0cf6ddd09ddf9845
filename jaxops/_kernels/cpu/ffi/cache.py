"""The disk cache of compiled kernels.

Numba's own cache is keyed by a function's source file alone, trusts damaged entries, and updates an index that
concurrent processes can leave pointing at another signature's code. Here an entry is one file, replaced atomically:
a checksum of its key and payload, and then the payload.
"""

import contextlib
import functools
import hashlib
import inspect
import pathlib
import pickle
import sys
import uuid
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import caching

from jaxops import _core
from jaxops._kernels.cpu import simd
from jaxops._kernels.cpu.compiler.backend import code_generator, run_in_background
from jaxops._kernels.cpu.compiler.compilation import compile_function

# Kernels compile functions and constants from each of these.
_SOURCE_PACKAGES = ("_core", "_primitives", "_kernels")
_PACKAGE_DIRECTORY = pathlib.Path(_core.__file__).parents[1]
_CHECKSUM_BYTES = hashlib.sha256().digest_size

entry_paths: list[pathlib.Path | None] = []
"""The entry of each function that this process has loaded, or None for one that it could not store."""


def _list_sources() -> list[pathlib.Path]:
    return sorted(path for package in _SOURCE_PACKAGES for path in (_PACKAGE_DIRECTORY / package).rglob("*.py"))


@functools.cache
def get_source_digest() -> str:
    """A hash of all sources that can end up in a kernel. It does not depend on the installation's path."""
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in _list_sources())).hexdigest()


def _has_changed_since_import() -> bool:
    """After an upgrade under a running process, the files no longer describe the modules in memory."""
    return any(path.stat().st_ctime > _core.IMPORT_TIME for path in _list_sources())


def _list_cache_directories(function: Callable[..., Any]) -> list[pathlib.Path]:
    locators = [caching.InTreeCacheLocator, caching.UserWideCacheLocator]
    if numba.config.CACHE_DIR:
        locators = [caching.UserProvidedCacheLocator]
    return [pathlib.Path(locator(function, inspect.getfile(function)).get_cache_path()) for locator in locators]


def _locate_entry(function: Callable[..., Any], signature: Any) -> tuple[list[pathlib.Path], bytes]:
    """The paths at which an entry may be, and its key. A new version overwrites the entry, and another CPU does not."""
    config, processor = numba.config, code_generator.processor
    target = signature, processor, simd.VECTOR_BYTES, sys.version_info[:2], config.BOUNDSCHECK, config.OPT
    name = f"{function.__module__}.{function.__name__}-{hashlib.sha256(repr(target).encode()).hexdigest()[:24]}.nbc"
    versions = numba.__version__, llvmlite.__version__, np.__version__
    key = repr((name, versions, get_source_digest())).encode() + pathlib.Path(inspect.getfile(function)).read_bytes()
    return [directory / name for directory in _list_cache_directories(function)], key


def _read_entry(paths: list[pathlib.Path], key: bytes) -> bytes | None:
    for path in paths:
        with contextlib.suppress(OSError):
            entry = path.read_bytes()
            if entry[:_CHECKSUM_BYTES] == hashlib.sha256(key + entry[_CHECKSUM_BYTES:]).digest():
                entry_paths.append(path)
                return entry[_CHECKSUM_BYTES:]
    return None


def _write_entry(paths: list[pathlib.Path], key: bytes, payload: bytes) -> pathlib.Path | None:
    for path in paths:
        temporary = path.with_suffix(f".{uuid.uuid4().hex}.tmp")
        with contextlib.suppress(OSError):
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                temporary.write_bytes(hashlib.sha256(key + payload).digest() + payload)
                temporary.replace(path)
                return path
            finally:
                temporary.unlink(missing_ok=True)
    return None


def compile_cached(function: Callable[..., Any], signature: Any, *, is_c_function: bool = False) -> Future[int]:
    """The address of `function` for `signature`, loaded from the cache or else compiled and stored."""
    paths: list[pathlib.Path] = []
    key = b""
    with contextlib.suppress(OSError):  # without readable sources there is no key
        if not _has_changed_since_import():
            paths, key = _locate_entry(function, signature)
    if payload := _read_entry(paths, key):
        address = Future[int]()
        address.set_result(code_generator.load_objects(pickle.loads(payload)))
        return address
    object_files = compile_function(function, signature, is_c_function)

    def store_and_load() -> int:
        entry_paths.append(_write_entry(paths, key, pickle.dumps(object_files.result())))
        return code_generator.load_objects(object_files.result())

    return run_in_background(store_and_load)
