"""Matrix products, factorisations and linear solves."""

import math

import jax.numpy as jnp

import jaxops.linalg
from jaxops.paddle.function_mapper import register_mapper
from jaxops.paddle.values import Tensor, cast_to


@register_mapper("matmul_v2", "X Y")
def matmul(x: Tensor, y: Tensor, *, trans_x: bool = False, trans_y: bool = False) -> Tensor:
    return jnp.matmul(x.mT if trans_x and x.ndim > 1 else x, y.mT if trans_y and y.ndim > 1 else y)


@register_mapper("matmul", "X Y")
def scaled_matmul(
    x: Tensor,
    y: Tensor,
    *,
    transpose_X: bool = False,
    transpose_Y: bool = False,
    alpha: float = 1.0,
) -> Tensor:
    product = matmul(x, y, trans_x=transpose_X, trans_y=transpose_Y)
    return product if alpha == 1 else product * cast_to(alpha, product.dtype)


@register_mapper("linear_v2", "Input Weight Bias")
def linear_v2(x: Tensor, weight: Tensor, bias: Tensor, *, transpose_weight: bool = False) -> Tensor:
    """A biased `nn.Linear`, as Paddle's CUDA builds save it."""
    return matmul(x, weight, trans_y=transpose_weight) + bias


@register_mapper("mul", "X Y")
def flattened_matmul(x: Tensor, y: Tensor, *, x_num_col_dims: int = 1, y_num_col_dims: int = 1) -> Tensor:
    for name, count, rank in (("x_num_col_dims", x_num_col_dims, x.ndim), ("y_num_col_dims", y_num_col_dims, y.ndim)):
        if not 1 <= count < rank:
            raise ValueError(f"{name} must be at least 1 and less than the operand's rank {rank}, but is {count}")
    rows, columns = x.shape[:x_num_col_dims], y.shape[y_num_col_dims:]
    left = x.reshape(math.prod(rows), math.prod(x.shape[x_num_col_dims:]))
    right = y.reshape(math.prod(y.shape[:y_num_col_dims]), math.prod(columns))
    return (left @ right).reshape(rows + columns)


@register_mapper("cholesky")
def cholesky(x: Tensor, *, upper: bool = False) -> Tensor:
    return jaxops.linalg.cholesky(x, upper=upper)


@register_mapper("triangular_solve", "X Y")
def triangular_solve(
    x: Tensor, y: Tensor, *, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> Tensor:
    # `y` is always a batch of matrices. Equal ranks prevent it from being interpreted as a batch of vectors.
    ndim = max(x.ndim, y.ndim)
    x, y = (jnp.expand_dims(matrix, range(ndim - matrix.ndim)) for matrix in (x, y))
    return jaxops.linalg.solve_triangular(x, y, lower=not upper, trans=int(transpose), unit_diagonal=unitriangular)
