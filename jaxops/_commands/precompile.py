"""`python -m jaxops --precompile`: fill the kernel cache, so that no later process waits for a kernel to compile.

A kernel is compiled for dtypes and ranks, not for lengths. The shapes here only select each op's algorithms.
"""

import functools
import importlib.util
import itertools
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import ShapeDtypeStruct

import jaxops
import jaxops.linalg
import jaxops.nn
import jaxops.random

_LENGTH = 1 << 20
_DTYPES_BY_X64 = {False: ("float32", "int32"), True: ("float32", "int32", "float64", "int64")}


class _Call(NamedTuple):
    function: Callable[..., Any]
    operands: tuple[Any, ...]


def _make_call(op: Callable[..., Any], *operands: Any, **options: Any) -> _Call:
    return _Call(functools.partial(op, **options), operands)


def _add_gradient(call: _Call) -> _Call:
    """The call, with its gradient for every floating-point operand."""
    indices = [i for i, x in enumerate(call.operands) if jnp.issubdtype(x.dtype, jnp.floating)]

    def compute_loss(*operands: Any) -> Any:
        return sum(jnp.square(x).sum() for x in jax.tree.leaves(call.function(*operands)) if x.dtype.kind == "f")

    return _Call(jax.value_and_grad(compute_loss, indices), call.operands)


def _generate_differentiable_calls(dtype: np.dtype) -> Iterator[_Call]:
    def make_array(*shape: int) -> Any:
        return ShapeDtypeStruct(shape, dtype)

    for x in (make_array(_LENGTH), make_array(1024, 2048), make_array(4096, 16)):
        yield _make_call(jaxops.sort, x)
        yield _make_call(jaxops.median, x, axis=-1)
        yield _make_call(jaxops.top_k, x, k=8)
        yield _make_call(jaxops.cumsum, x, axis=-1)
        yield _make_call(jaxops.cumsum, x, axis=0)
    for x, id_dtype in itertools.product((make_array(_LENGTH), make_array(_LENGTH, 16)), (np.int32, int)):
        ids = ShapeDtypeStruct((_LENGTH,), jax.dtypes.canonicalize_dtype(id_dtype))
        for reduce in (jaxops.segment_sum, jaxops.segment_max, jaxops.segment_mean):
            yield _make_call(reduce, x, ids, num_segments=1000)
    if dtype.kind != "f":
        return
    matrices, columns = make_array(1024, 12, 12), make_array(1024, 12, 2)
    for op in (jaxops.linalg.cholesky, jaxops.linalg.inv, jaxops.linalg.det, jaxops.linalg.slogdet):
        yield _make_call(op, matrices)
    for name in ("eigh", "svd", "qr"):
        yield _make_call(getattr(jaxops.linalg, name), matrices)
    for order in (2, 3, 4, 12):  # each of the smallest orders has its own kernel
        yield _make_call(jaxops.linalg.expm, make_array(1024, order, order))
    yield _make_call(jaxops.linalg.solve, matrices, columns)
    yield _make_call(jaxops.linalg.solve_triangular, matrices, columns, lower=True)
    yield _make_call(lambda a, b: jaxops.linalg.cho_solve((a, True), b), matrices, columns)
    images = make_array(4, 56, 56, 64)
    yield _make_call(jaxops.nn.conv2d, images, make_array(64, 64, 3, 3))
    for window_length in (3, 13):
        yield _make_call(jaxops.nn.depthwise_conv, images, make_array(window_length, window_length, 1, 64))


def _generate_sampler_calls(dtype: np.dtype) -> Iterator[_Call]:
    random, x, key = jaxops.random, ShapeDtypeStruct((_LENGTH // 8, 8), dtype), jax.eval_shape(jax.random.key, 0)
    for op in (random.gamma, random.loggamma, random.chisquare, random.t, random.dirichlet):
        yield _add_gradient(_make_call(op, key, x, dtype=dtype))
    yield _add_gradient(_make_call(random.beta, key, x, x, dtype=dtype))
    yield _make_call(random.binomial, key, x, x, dtype=dtype)
    yield _make_call(random.poisson, key, x)
    yield _make_call(random.bernoulli, key, x)
    yield _make_call(jax.vmap(random.bernoulli, (None, 0)), key, x)  # few samples for each key
    yield _make_call(random.uniform, key, shape=x.shape, dtype=dtype)
    yield _make_call(random.normal, key, shape=x.shape, dtype=dtype)


def _generate_calls(dtype: np.dtype) -> Iterator[_Call]:
    for call in _generate_differentiable_calls(dtype):
        yield call
        if dtype.kind == "f":
            yield _add_gradient(call)

    x, key = ShapeDtypeStruct((_LENGTH,), dtype), jax.eval_shape(jax.random.key, 0)
    for shape in ((_LENGTH,), (1024, 2048), (4096, 16)):
        yield _make_call(jaxops.argsort, ShapeDtypeStruct(shape, dtype))
    for length, flags in itertools.product((_LENGTH, 4096), itertools.product((False, True), repeat=3)):
        options = dict(zip(("return_index", "return_inverse", "return_counts"), flags))
        yield _make_call(jaxops.unique, ShapeDtypeStruct((length,), dtype), size=length, **options)
    yield _make_call(jaxops.isin, x, ShapeDtypeStruct((4096,), dtype))
    yield _make_call(jaxops.searchsorted, x, x)
    yield _make_call(jaxops.flatnonzero, x, size=_LENGTH)
    yield _make_call(jaxops.histogram, x)
    yield _make_call(jaxops.randint_like, key, x, high=100)
    if dtype.kind == "f":
        yield from _generate_sampler_calls(dtype)
        for sample_count in (100, _LENGTH):
            yield _make_call(
                jaxops.random.categorical, key, ShapeDtypeStruct((64, 100), dtype), shape=(sample_count, 64)
            )
    else:
        yield _make_call(jaxops.bincount, x, length=1000)
        yield _make_call(jaxops.random.permutation, key, x)


def list_lowering_steps() -> list[Callable[[], None]]:
    """Functions that each lower one call for the CPU, which compiles its kernels."""

    def lower_call(call: _Call, x64: bool) -> None:
        with jax.enable_x64(x64), jax.default_device(jax.local_devices(backend="cpu")[0]):
            jax.jit(call.function).lower(*call.operands)

    steps: list[Callable[[], None]] = []
    for x64, dtypes in _DTYPES_BY_X64.items():
        with jax.enable_x64(x64):
            steps += [
                functools.partial(lower_call, x, x64) for dtype in dtypes for x in _generate_calls(np.dtype(dtype))
            ]
    return steps


def precompile_kernels() -> None:
    """Compile and cache every kernel for the usual dtypes. Exits with a message if that is not possible."""
    if missing_names := [name for name in ("numba", "tqdm") if importlib.util.find_spec(name) is None]:
        sys.exit(f"jaxops: --precompile needs {' and '.join(missing_names)}. Install jaxops[cpu].")
    from tqdm import tqdm

    from jaxops._kernels.cpu.ffi.cache import entry_paths

    # A kernel that does not compile is otherwise only a warning.
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        for lower_call in tqdm(list_lowering_steps(), "Compiling kernels", unit="call"):
            lower_call()
            if None in entry_paths:
                sys.exit(
                    "jaxops: --precompile could not write to the kernel cache. "
                    "Set NUMBA_CACHE_DIR to a writable directory with free space, here and at run time."
                )
    paths = [path for path in entry_paths if path]
    print(f"{len(paths)} kernels are cached below {os.path.commonpath(paths)}")
