"""XLA's convolution, which GPUs and TPUs run for every primitive of this family, and its limits."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxops._core.implementation import Implementation, LoweringContext, Outputs, Predicate, define_jax_implementation
from jaxops._primitives.convolution.geometry import Geometry, is_static
from jaxops._primitives.convolution.windows import pad_images

ACCELERATOR_PLATFORMS = ("gpu", "tpu")
# On CPU the rounding error grows with the number of terms. XLA adds one term at a time for few output pixels and in
# the filter gradient, and adds partial sums otherwise.
MAX_CPU_SEQUENTIAL_TERM_COUNT = 256
MAX_CPU_TERM_COUNT = 1 << 13


def call_xla_convolution(x: jax.Array, filters: jax.Array, geometry: Geometry, **options: Any) -> jax.Array:
    """`lax.conv_general_dilated` of an `x` whose spatial axes are -3 and -2."""
    # JAX rejects symbolic padding.
    if not all(is_static(axis.padding_before, axis.padding_after) for axis in geometry):
        x, geometry = pad_images(x, geometry), tuple(axis.remove_padding() for axis in geometry)
    return lax.conv_general_dilated(
        x,
        filters,
        window_strides=[axis.stride for axis in geometry],
        padding=[(axis.padding_before, axis.padding_after) for axis in geometry],
        lhs_dilation=[axis.input_dilation for axis in geometry],
        rhs_dilation=[axis.dilation for axis in geometry],
        **options,
    )


def define_half_precision(compute_outputs: Callable[..., Outputs], get_unsupported_reason: Predicate) -> Implementation:
    """`compute_outputs` on operands of the `source_dtype` that they were widened from. XLA cancels both conversions."""

    def compute_narrowed(context: LoweringContext, *operands: Any, source_dtype: Any, **params: Any) -> Outputs:
        outputs = compute_outputs(context, *(x.astype(source_dtype) for x in operands), **params)
        return {"result": outputs["result"].astype(operands[0].dtype)}

    def get_reason(context: LoweringContext, *operands: Any, source_dtype: Any, **params: Any) -> str | None:
        if source_dtype not in (jnp.bfloat16, jnp.float16):
            return "the operands were not widened from half precision"
        return get_unsupported_reason(context, *operands, **params)

    return define_jax_implementation(
        "half_precision", compute_narrowed, platforms=("gpu",), get_unsupported_reason=get_reason
    )


def get_empty_operand_reason(context: LoweringContext, *operands: Any, **params: Any) -> str | None:
    return "an operand is empty" if any(0 in x.shape for x in operands) else None


def get_xla_unsupported_reason(context: LoweringContext, filter_batch_shape: Any, *operands: Any) -> str | None:
    """`vmap` of XLA's convolution merges the batch axes of its filters with the channels."""
    if (context.is_exported or context.is_partitioned) and any(length != 1 for length in filter_batch_shape):
        return "a batch of filters that may be symbolic or sharded cannot be merged with the channels"
    return get_empty_operand_reason(context, *operands)
