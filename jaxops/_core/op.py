"""How the body of an op runs: under one cached `jit`, or eagerly on NumPy arrays."""

import functools
import inspect
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxops._core.concrete import is_on_host
from jaxops._core.dispatch import allows_numpy_operands, dispatch_options
from jaxops._core.implementation import NUMPY_NAME
from jaxops._core.promotion import use_standard_promotion
from jaxops._core.sharding import call_with_auto_axes

OpBody = Callable[..., Any]


def jit_op(*, handles_sharding: bool = False, numpy_call_limit: float = 0) -> Callable[[OpBody], OpBody]:
    """Decorate the body of an op, whose positional arguments are arrays and whose keyword arguments are static.

    Args:
        handles_sharding: the body propagates explicit mesh axes itself. Otherwise it runs with auto axes, and each
            output axis is sharded like the corresponding operand axis.
        numpy_call_limit: for a body that also runs on NumPy arrays, how many eager calls with the same shapes and
            dtypes do so, which compiles nothing. `math.inf` suits an output shape that depends on the data, for
            which the option `size` is None.
    """

    def decorate_body(body: OpBody) -> OpBody:
        jitted_body = _jit_body(body, handles_sharding)
        return _add_numpy_path(body, jitted_body, numpy_call_limit) if numpy_call_limit else jitted_body

    return decorate_body


def _jit_body(body: OpBody, handles_sharding: bool) -> OpBody:
    static_names = [name for name, p in inspect.signature(body).parameters.items() if p.kind is p.KEYWORD_ONLY]

    @functools.wraps(body)
    def trace_body(*arrays: Any, **options: Any) -> Any:
        if jax.config.values["jax_disable_jit"]:
            # An op stays one unit, as a primitive does. Otherwise `debug_nans` would stop at values that it discards.
            with jax.disable_jit(False):
                return jitted_body(*arrays, **options)
        arrays = jax.tree.map(jnp.asarray, arrays)  # `debug_nans` reruns this function on the caller's NumPy arrays
        with use_standard_promotion():
            if handles_sharding:
                return body(*arrays, **options)
            return call_with_auto_axes(functools.partial(body, **options), arrays, options.get("axis"))

    jitted_body = jax.jit(trace_body, static_argnames=static_names)
    return jitted_body


def _add_numpy_path(body: OpBody, jitted_body: OpBody, call_limit: float) -> OpBody:
    get_call_counter = functools.lru_cache(256)(lambda *array_types: itertools.count())

    def is_below_call_limit(arrays: tuple[Any, ...]) -> bool:
        if call_limit == math.inf or dispatch_options.value.forced_name == NUMPY_NAME:
            return True
        return next(get_call_counter(*((x.shape, x.dtype) for x in arrays))) < call_limit

    def call_body(*arrays: Any, **options: Any) -> Any:
        if not is_below_call_limit(arrays):
            return jitted_body(*arrays, **options)
        jax_arrays = [x for x in arrays if isinstance(x, jax.Array)]
        if all(map(is_on_host, jax_arrays)) and allows_numpy_operands():
            with np.errstate(all="ignore"):
                outputs = body(*(x if x is None else np.asarray(x) for x in arrays), **options)
            shardings = [x.sharding for x in jax_arrays if x.committed and len(x.devices()) == 1]
            return jax.device_put(outputs, shardings[0] if shardings else None)
        if options.get("size", 0) is not None:
            return jitted_body(*arrays, **options)
        with use_standard_promotion():
            return body(*jax.tree.map(jnp.asarray, arrays), **options)

    return call_body
