"""Random operators. They have Paddle's distributions, but different random streams."""

import math
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np

import jaxops.random
from jaxops.paddle.attributes import DType, Ints, Scalar
from jaxops.paddle.dtypes import FLOAT32, INT64
from jaxops.paddle.function_mapper import register_mapper
from jaxops.paddle.layout import call_elementwise
from jaxops.paddle.values import Tensor, cast_to

Key = jax.Array | None


def derive_key(key: Key, seed: Tensor) -> jax.Array:
    """Fold the operator's `seed` into the caller's `key`. `key` may be None if `seed` is not 0."""
    if isinstance(seed, int):
        if key is None and seed == 0:
            raise ValueError("the operator is random, but `seed` is 0 and `key` is None; pass key=jax.random.key(0)")
        seed = np.uint32(seed % 2**32)
    return jax.random.fold_in(jax.random.key(0) if key is None else key, seed)


def check_dropout_probability(probability: Scalar) -> None:
    if not isinstance(probability, jax.Array) and not 0 <= probability <= 1:
        raise ValueError(f"dropout_prob must be in [0, 1], but is {probability}")


def sample_dropout_mask(key: jax.Array, probability: Scalar, shape: Ints) -> jax.Array:
    return jax.random.uniform(key, shape, np.float32) >= probability


@register_mapper("uniform_random", "", shape="ShapeTensor ShapeTensorList")
def uniform(
    *,
    key: Key,
    shape: Ints = (),
    min: Scalar = -1.0,
    max: Scalar = 1.0,
    seed: int = 0,
    dtype: DType = FLOAT32,
    diag_num: int = 0,
    diag_step: int = 0,
    diag_val: float = 1.0,
) -> Tensor:
    # Paddle takes the bounds in either order. JAX would return only `min` for reversed bounds.
    sample_dtype = _get_sample_dtype(dtype)
    bounds = jnp.asarray(min, sample_dtype), jnp.asarray(max, sample_dtype)
    low, high = jnp.minimum(*bounds), jnp.maximum(*bounds)
    samples = jax.random.uniform(derive_key(key, seed), (math.prod(shape),), sample_dtype, low, high)
    if diag_num > 0:
        last_index = (diag_num - 1) * (diag_step + 1)
        if diag_step < 0 or last_index >= samples.size:
            raise ValueError(
                f"`diag_num`={diag_num} with `diag_step`={diag_step} does not fit in `shape` {shape}; `diag_step` must "
                f"be non-negative, and the last index, {last_index}, must be less than {samples.size}"
            )
        samples = samples.at[: last_index + 1 : diag_step + 1].set(diag_val)
    return cast_to(samples.reshape(shape), dtype)


@register_mapper("gaussian_random", "", shape="ShapeTensor ShapeTensorList")
def gaussian(
    *, key: Key, shape: Ints = (), mean: float = 0.0, std: float = 1.0, seed: int = 0, dtype: DType = FLOAT32
) -> Tensor:
    return cast_to(mean + std * jax.random.normal(derive_key(key, seed), shape, _get_sample_dtype(dtype)), dtype)


@register_mapper("randint", "", shape="ShapeTensor ShapeTensorList")
def randint(*, key: Key, low: int, high: int, shape: Ints = (), seed: int = 0, dtype: DType = INT64) -> Tensor:
    return jaxops.random.randint(derive_key(key, seed), shape, low, high, jax.dtypes.canonicalize_dtype(dtype))


@register_mapper("dropout", "X", "Out Mask", layout=call_elementwise, seed_tensor="Seed")
def dropout(
    x: Tensor,
    *,
    key: Key,
    dropout_prob: Scalar = 0.5,
    is_test: bool = False,
    dropout_implementation: Literal["downgrade_in_infer", "upscale_in_train"] = "downgrade_in_infer",
    fix_seed: bool = False,
    seed: int = 0,
    seed_tensor: Scalar = None,
) -> Tensor:
    check_dropout_probability(dropout_prob)
    upscales, keep_probability = dropout_implementation == "upscale_in_train", cast_to(1 - dropout_prob, x.dtype)
    if is_test:
        return x if upscales else x * keep_probability
    if key is None and (fix_seed or seed_tensor is not None):
        key = jax.random.key(0)
    mask_key = derive_key(key, seed * fix_seed if seed_tensor is None else seed_tensor)
    mask = sample_dropout_mask(mask_key, dropout_prob, x.shape)
    scaled = x / jnp.where(keep_probability > 0, keep_probability, 1) if upscales else x
    return jnp.where(mask, scaled, 0), mask.astype(np.uint8)


def _get_sample_dtype(dtype: np.dtype) -> np.dtype:
    return jax.dtypes.canonicalize_dtype(dtype if dtype.itemsize > 4 else FLOAT32)
