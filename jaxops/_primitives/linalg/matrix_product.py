"""An integer `scale` times the product of two matrices, each `transposed` or not, in full precision.

The derivative rules of the other linear algebra primitives are written in terms of it.
"""

import functools
import math
import operator
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import ad

from jaxops._core.implementation import LoweringContext, Outputs, define_reference
from jaxops._core.kernel_loading import define_cpu_kernel
from jaxops._core.primitive import OutputTypes, Primitive
from jaxops._primitives.linalg.small_matrices import add_tangents, transpose_if
from jaxops._primitives.linalg.strategies import JAX_ROUTINES, OrderLimits, Strategy, define_unrolled

# The order of a product is the number of terms in each of its elements.
PRODUCT_LIMITS = OrderLimits(real=8, complex=8)

# A long sum of products is split into at least MIN_CHUNK_COUNT chunks, each of at least MIN_CHUNK_LENGTH terms.
MIN_CHUNK_LENGTH = 64
MIN_CHUNK_COUNT = 16

# The cotangent of a matrix that is broadcast this many times is one long contraction, and not a sum of products.
MIN_CONTRACTED_COUNT = 16
# So is one whose separate products would be more than this many times the size of their operands.
MAX_PRODUCT_RATIO = 4


def multiply_matrices(
    a: jax.Array, b: jax.Array, *, transposed: tuple[bool, bool] = (False, False), scale: int = 1
) -> jax.Array:
    """Bind the primitive, for operands of one rank and dtype."""
    return matrix_product_p(a, b, output_names=["product"], transposed=transposed, scale=scale)[0]


def get_product_dimensions(a: Any, b: Any, transposed: tuple[bool, bool]) -> tuple[int, int, int]:
    """The product's row count, the number of terms in each of its elements, and its column count."""
    row_count, term_count = a.shape[:-3:-1] if transposed[0] else a.shape[-2:]
    return row_count, term_count, b.shape[-2 if transposed[1] else -1]


def compute_product(strategy: Strategy, a: jax.Array, b: jax.Array) -> jax.Array:
    """`a @ b`, as a stage of an implementation."""
    term_count = a.shape[-1]
    if term_count == 1 or strategy.should_unroll(term_count, a.dtype, PRODUCT_LIMITS):
        return functools.reduce(operator.add, (a[..., :, k, None] * b[..., None, k, :] for k in range(term_count)))
    return _multiply_in_chunks(a, b)


def _multiply_in_chunks(a: jax.Array, b: jax.Array) -> jax.Array:
    """`a @ b`. XLA's product adds its terms in sequence, so a long sum is split into chunks that `jnp.sum` adds."""
    *_, row_count, term_count = a.shape
    column_count = b.shape[-1]
    if not all(isinstance(length, int) for length in (row_count, term_count, column_count)):
        return jnp.matmul(a, b, precision="highest")
    # With chunks this long, their products are smaller than the operands.
    max_chunk_count = term_count // max(MIN_CHUNK_LENGTH, min(row_count, column_count))
    if max_chunk_count < MIN_CHUNK_COUNT:
        return jnp.matmul(a, b, precision="highest")
    chunk_count = 1 << (max_chunk_count.bit_length() - 1)  # a power of two is divisible by the usual device counts
    chunk_length = term_count // chunk_count
    stop = chunk_count * chunk_length

    def split_terms(x: jax.Array) -> jax.Array:
        return x[..., :stop, :].reshape(*x.shape[:-2], chunk_count, chunk_length, x.shape[-1])

    total = jnp.matmul(split_terms(a.mT).mT, split_terms(b), precision="highest").sum(-3)
    return total if stop == term_count else total + _multiply_in_chunks(a[..., stop:], b[..., stop:, :])


def _get_output_types(a: Any, b: Any, *, transposed: tuple[bool, bool], scale: int) -> OutputTypes:
    row_count, _, column_count = get_product_dimensions(a, b, transposed)
    return {"product": ((row_count, column_count), a.dtype)}


def _describe_stages(
    context: LoweringContext, a: Any, b: Any, *, transposed: tuple[bool, bool], scale: int
) -> tuple[Any, list[OrderLimits]]:
    return get_product_dimensions(a, b, transposed)[1], [PRODUCT_LIMITS]


def _compute_outputs(
    strategy: Strategy, context: LoweringContext, a: Any, b: Any, *, transposed: tuple[bool, bool], scale: int
) -> Outputs:
    product = compute_product(strategy, transpose_if(a, transposed[0]), transpose_if(b, transposed[1]))
    return {"product": scale * product}


def _compute_jvp(output_names: Any, primals: Any, tangents: Any, **params: Any) -> tuple[Outputs, Outputs]:
    (a, b), (da, db) = primals, tangents
    tangent_out = add_tangents(
        None if da is None else multiply_matrices(da, b, **params),
        None if db is None else multiply_matrices(a, db, **params),
    )
    return {"product": multiply_matrices(a, b, **params)}, {"product": tangent_out}


def _compute_transpose(cotangent: jax.Array, a: Any, b: Any, *, transposed: tuple[bool, bool], scale: int) -> list[Any]:
    transpose_a, transpose_b = transposed
    if ad.is_undefined_primal(a):
        left = (b, transpose_b) if transpose_a else (cotangent, False)
        right = (cotangent, True) if transpose_a else (b, not transpose_b)
        return [_compute_cotangent(a.aval, left, right, scale), None]
    left = (cotangent, True) if transpose_b else (a, not transpose_a)
    right = (a, transpose_a) if transpose_b else (cotangent, False)
    return [None, _compute_cotangent(b.aval, left, right, scale)]


def _compute_cotangent(
    operand: Any, left: tuple[jax.Array, bool], right: tuple[jax.Array, bool], scale: int
) -> jax.Array:
    """The cotangent of `operand`, as the product of two pairs (matrices, transposed)."""
    (a, transpose_a), (b, transpose_b) = left, right
    batch_shape = jnp.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    summed_axes = [axis for axis, length in enumerate(batch_shape) if operand.shape[axis] != length]
    summed_count = math.prod(batch_shape[axis] for axis in summed_axes)
    row_count, term_count, column_count = get_product_dimensions(a, b, (transpose_a, transpose_b))
    if isinstance(summed_count, int) and (
        summed_count <= 1
        or (summed_count < MIN_CONTRACTED_COUNT and _is_small_product(row_count, term_count, column_count))
    ):
        return multiply_matrices(a, b, transposed=(transpose_a, transpose_b), scale=scale)

    def fold_into_terms(x: jax.Array) -> jax.Array:
        shape = [1 if axis in summed_axes else length for axis, length in enumerate(x.shape[:-2])]
        x = jnp.moveaxis(x, summed_axes, range(-len(summed_axes) - 2, -2))
        return x.reshape(*shape, summed_count * term_count, x.shape[-1])

    def multiply_folded(a: jax.Array, b: jax.Array) -> jax.Array:
        a = fold_into_terms(transpose_if(a, not transpose_a)).mT
        return scale * _multiply_in_chunks(a, fold_into_terms(transpose_if(b, transpose_b)))

    # `operand` has no mesh if it was passed as a NumPy array, even where the batch is sharded.
    meshes = (x.sharding.mesh for x in (operand, jax.typeof(a), jax.typeof(b)))
    mesh = next((mesh for mesh in meshes if mesh.explicit_axes), None)
    if mesh is None:
        return multiply_folded(a, b)
    sharding = jax.NamedSharding(mesh, operand.sharding.spec)
    with jax.sharding.use_abstract_mesh(mesh):
        return jax.sharding.auto_axes(multiply_folded, axes=mesh.explicit_axes, out_sharding=sharding)(a, b)


def _is_small_product(row_count: Any, term_count: Any, column_count: Any) -> bool:
    """Whether a product is within `MAX_PRODUCT_RATIO` of the size of its operands."""
    excess = row_count * column_count - MAX_PRODUCT_RATIO * term_count * (row_count + column_count)
    return isinstance(excess, int) and excess <= 0


matrix_product_p = Primitive(
    "matrix_product",
    2,
    _get_output_types,
    [
        define_cpu_kernel("cpu:matrix_product", "linalg.matrix_product"),
        define_unrolled(_compute_outputs, _describe_stages),
        define_reference(functools.partial(_compute_outputs, JAX_ROUTINES)),
    ],
)
matrix_product_p.define_jvp(_compute_jvp)
matrix_product_p.define_transpose(_compute_transpose)
