"""Dense convolution."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jaxops._core.arguments import as_array, get_accumulator_dtype, to_inexact_dtype
from jaxops._core.op import jit_op
from jaxops._ops.convolution.arguments import Padding, make_geometry, normalize_options
from jaxops._primitives.convolution.dense import convolve_dense
from jaxops._primitives.convolution.dense_forward import Precision
from jaxops._primitives.convolution.geometry import get_output_lengths


def _resolve_precision(precision: lax.PrecisionLike) -> Precision:
    """`precision` as `lax.conv_general_dilated` resolves it under the current `jax.default_matmul_precision`."""
    convolve = functools.partial(lax.conv_general_dilated, window_strides=(), padding=(), precision=precision)
    try:
        jaxpr = jax.make_jaxpr(lambda x: convolve(x, x))(jax.ShapeDtypeStruct((1, 1), np.float32))
    except ValueError as error:
        raise ValueError(
            f"conv2d: `precision` must be None, a `lax.Precision`, a name such as 'highest', or a pair of those, got "
            f"{precision!r}."
        ) from error
    resolved = jaxpr.eqns[-1].params["precision"]
    # XLA's convolution takes no dot algorithm, so JAX lowers one as the default precision.
    return resolved if type(resolved) is tuple else (lax.Precision.DEFAULT, lax.Precision.DEFAULT)


@jit_op()
def _compute_conv2d(
    x: jax.Array,
    filters: jax.Array,
    *,
    strides: tuple[int, ...],
    dilation: tuple[int, ...],
    padding: Padding,
    precision: lax.PrecisionLike,
) -> jax.Array:
    resolved_precision = _resolve_precision(precision)
    geometry = make_geometry(x.shape[-3:-1], filters.shape[2:], strides, dilation, padding)
    dtype = to_inexact_dtype(jnp.result_type(x, filters))
    shape = (*x.shape[:-3], *get_output_lengths(geometry), len(filters))
    if 0 in (*shape, *x.shape):
        return jnp.zeros(shape, dtype)
    filters = jnp.expand_dims(filters, range(x.ndim - 3))
    x, filters = (operand.astype(get_accumulator_dtype(dtype)) for operand in (x, filters))
    return convolve_dense(x, filters, geometry, resolved_precision, dtype).astype(dtype)


def conv2d(
    x: ArrayLike,
    filters: ArrayLike,
    *,
    strides: int | Sequence[int] = 1,
    padding: str | int | Sequence[int | Sequence[int]] = "SAME",
    dilation: int | Sequence[int] = 1,
    precision: lax.PrecisionLike = None,
) -> jax.Array:
    """Convolve images (..., height, width, channels) with filters in the layout of PyTorch and Paddle.

    `filters` is (outputs, channels, height, width), a layout that XLA's CPU convolution transposes on every call. The
    options and dtypes are as in `depthwise_conv`. Forward and reverse mode work.

    `precision` is as in `lax.conv_general_dilated`, and applies to the derivatives too. None follows
    `jax.default_matmul_precision`. On CPU, products always have the full precision of their dtype.

    >>> jaxops.nn.conv2d(jnp.ones((4, 4, 3)), jnp.ones((8, 3, 3, 3)), strides=2)[..., 0]
    Array([[27., 18.],
           [18., 12.]], dtype=float32)
    """
    x, filters = as_array("conv2d", "x", x), as_array("conv2d", "filters", filters)
    if x.ndim < 3 or filters.ndim != 4 or filters.shape[1] != x.shape[-1] or 0 in filters.shape[2:]:
        raise ValueError(
            "conv2d: `x` must have shape (..., height, width, channels) and `filters` (outputs, channels, height, "
            f"width), with at least one tap, got {x.shape} and {filters.shape}. For Flax's layout, pass "
            "kernel.transpose(3, 2, 0, 1)."
        )
    precision = tuple(precision) if isinstance(precision, list) else precision
    options = normalize_options("conv2d", strides, dilation, padding, 2)
    return _compute_conv2d(x, filters, precision=precision, **options)
