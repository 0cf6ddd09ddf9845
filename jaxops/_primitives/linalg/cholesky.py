"""The Cholesky factor of each matrix, from one triangle or, with `symmetrize`, from the mean of both.

`info` is 0, or the order of the first leading minor that is not positive; then the factor's triangle is all NaN.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxops._core.implementation import LoweringContext, Outputs, define_jax_implementation, define_reference
from jaxops._core.kernel_loading import define_cpu_kernel
from jaxops._core.primitive import OutputTypes, Primitive
from jaxops._primitives.linalg.cholesky_tangent import compute_cholesky_tangent
from jaxops._primitives.linalg.small_matrices import (
    compute_hermitian_part,
    extract_diagonal,
    extract_triangle,
    stack_elements,
    transpose_if,
    unstack_elements,
)
from jaxops._primitives.linalg.strategies import (
    OrderLimits,
    Strategy,
    define_fused,
    define_unrolled,
    define_unrolled_large,
)

CHOLESKY_LIMITS = OrderLimits(real=6, complex=6, large_real=16, large_complex=10, fused_real=8)


@jax.custom_jvp
def restrict_tangent_to_lower(a: jax.Array) -> jax.Array:
    """The identity, with a tangent whose Hermitian part has the lower triangle of `a`'s tangent."""
    return a


@restrict_tangent_to_lower.defjvp
def _compute_restricted_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    (a,), (da,) = primals, tangents
    tangent_out = extract_triangle(da, lower=True) + extract_triangle(da, lower=True, diagonal=False)
    return restrict_tangent_to_lower(a), tangent_out


def _get_output_types(a: Any, *, upper: bool, symmetrize: bool) -> OutputTypes:
    return {"factor": (a.shape[-2:], a.dtype), "info": ((), jnp.int32)}


def _describe_stages(context: LoweringContext, a: Any, **_: Any) -> tuple[Any, list[OrderLimits]]:
    return a.shape[-1], [CHOLESKY_LIMITS]


def _prepare_lower_triangle(a: jax.Array, upper: bool, symmetrize: bool) -> jax.Array:
    # The upper factor of a matrix is the transpose of the lower factor of its transpose, also when complex.
    return transpose_if(compute_hermitian_part(a) if symmetrize else a, upper)


def _factor_unrolled(
    strategy: Strategy, context: LoweringContext, matrices: jax.Array, *, upper: bool, symmetrize: bool
) -> Outputs:
    a = unstack_elements(_prepare_lower_triangle(matrices, upper, symmetrize))
    n, dtype = len(a), matrices.dtype
    positive_count: Any = jnp.int32(0)
    for j in range(n):
        for i in range(j, n):
            for k in range(j):
                a[i][j] -= a[i][k] * a[j][k].conj()
        pivot = a[j][j].real
        root = jnp.sqrt(jnp.where(pivot > 0, pivot, jnp.nan))
        positive_count += root > 0
        a[j][j] = root.astype(dtype)
        for i in range(j + 1, n):
            a[i][j] /= root
    has_failed = jnp.isnan(root)  # a NaN propagates to every later pivot
    zero = jnp.zeros((), dtype)
    factor = [[jnp.where(has_failed, jnp.nan, a[i][j]) if j <= i else zero for j in range(n)] for i in range(n)]
    return {"factor": stack_elements(factor, transposed=upper), "info": jnp.where(has_failed, positive_count + 1, 0)}


def _factor_with_jax_routine(
    context: LoweringContext, a: jax.Array, *, upper: bool, symmetrize: bool, always_bisects: bool = False
) -> Outputs:
    a = _prepare_lower_triangle(a, upper, symmetrize)
    factor = lax.linalg.cholesky(a, symmetrize_input=False)
    has_failed = _detect_failure(factor)
    factor = transpose_if(extract_triangle(jnp.where(has_failed[..., None, None], jnp.nan, factor), lower=True), upper)
    if "info" not in context.output_names:
        return {"factor": factor}

    def compute_info() -> jax.Array:
        return jnp.where(has_failed, _find_first_nonpositive_minor(a), 0)

    if always_bisects:
        return {"factor": factor, "info": compute_info()}
    info = lax.cond(has_failed.any(), compute_info, lambda: jnp.zeros(context.batch_shape, jnp.int32))
    return {"factor": factor, "info": info}


def _get_unconditional_unprofitable_reason(context: LoweringContext, a: Any, **_: Any) -> str | None:
    # Testing whether any matrix failed would be a collective.
    if "info" not in context.output_names:
        return "`info` is not used"
    return None if context.is_partitioned else "the program is not partitioned"


def _detect_failure(factor: jax.Array) -> jax.Array:
    return ~(extract_diagonal(factor).real > 0).all(-1)


def _find_first_nonpositive_minor(a: jax.Array) -> jax.Array:
    """JAX's routine drops LAPACK's status, so bisect, factoring leading minors padded with the identity."""
    n = a.shape[-1]
    index = jnp.arange(n, dtype=jnp.int32)
    min_minor_order = jnp.maximum(index[:, None], index) + 1

    def bisect_once(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        valid_order, stride = state
        minor = jnp.where(min_minor_order <= (valid_order + stride)[..., None, None], a, jnp.eye(n, dtype=a.dtype))
        has_failed = _detect_failure(lax.linalg.cholesky(minor, symmetrize_input=False))
        return jnp.where(has_failed, valid_order, valid_order + stride), stride // 2

    max_stride = 1 << (31 - lax.clz(jnp.maximum(jnp.int32(n), 1)))
    initial_state = jnp.zeros(a.shape[:-2], jnp.int32), max_stride
    valid_order, _ = lax.while_loop(lambda state: state[1] > 0, bisect_once, initial_state)
    return valid_order + 1


def _compute_jvp(
    output_names: Any, primals: Any, tangents: Any, *, upper: bool, symmetrize: bool
) -> tuple[Outputs, Outputs]:
    names = sorted({"factor", *output_names})
    outputs = cholesky_p.compute_outputs(*primals, output_names=names, upper=upper, symmetrize=symmetrize)
    return outputs, {"factor": compute_cholesky_tangent(outputs["factor"], *tangents, upper=upper, adjoint=False)}


cholesky_p = Primitive(
    "cholesky",
    2,
    _get_output_types,
    [
        define_cpu_kernel("cpu:cholesky", "linalg.cholesky"),
        define_unrolled_large(_factor_unrolled, _describe_stages),
        define_fused(_factor_unrolled, _describe_stages),
        define_unrolled(_factor_unrolled, _describe_stages),
        define_jax_implementation(
            "unconditional_info",
            functools.partial(_factor_with_jax_routine, always_bisects=True),
            get_unprofitable_reason=_get_unconditional_unprofitable_reason,
        ),
        define_reference(_factor_with_jax_routine),
    ],
)
cholesky_p.define_jvp(_compute_jvp)
