"""Permutations, and samples from a population."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxops._core.arguments import as_array, as_static_size, canonicalize_axis, check_length, get_index_dtype
from jaxops._core.op import jit_op
from jaxops._core.sharding import apply_out_sharding, get_explicit_sharding
from jaxops._ops.random.arguments import can_broadcast, canonicalize_shape, check_key, to_key_words
from jaxops._ops.random.distribution_arguments import convert_logits, convert_real_array, convert_weights
from jaxops._primitives.random.shuffle import shuffle_range
from jaxops._primitives.random.threefry import generate_words
from jaxops._primitives.random.uniform_integers import sample_integers
from jaxops._primitives.random.weighted_sample import sample_indices


def permutation(
    key: ArrayLike, x: int | ArrayLike, axis: int = 0, independent: bool = False, *, out_sharding: Any = None
) -> jax.Array:
    """Shuffle an array, or the integers below n.

    The order depends on the key and the length alone. It is not that of `jax.random.permutation`.

    Args:
        key: a typed or raw key.
        x: an array to shuffle, or a static integer n for `arange(n)`.
        axis: the axis along which to shuffle.
        independent: shuffle each vector along `axis` separately. By default all get the same permutation.
        out_sharding: the sharding of the result, on a mesh with explicit axes.

    Returns:
        An array of the shape and dtype of `x`, and differentiable in it; or n indices.

    Example:
        >>> import jax, jaxops.random
        >>> jaxops.random.permutation(jax.random.key(0), 6).tolist()
        [2, 0, 5, 4, 3, 1]
    """
    check_key("permutation", key)
    array, n, axis = _parse_population("permutation", "x", x, axis)
    return _permute_axis(key, array, n=n, axis=axis, independent=bool(independent), out_sharding=out_sharding)


def choice(
    key: ArrayLike,
    a: int | ArrayLike,
    shape: Sequence[int] = (),
    replace: bool = True,
    p: ArrayLike | None = None,
    axis: int = 0,
    mode: str | None = None,
) -> jax.Array:
    """Sample from the slices of an array, or from the integers below n.

    Without weights, k samples cost k whatever n is; without replacement they are the first k of `permutation`. The
    values are not those of `jax.random.choice`.

    An entry of weight 0 is never sampled. A sample may therefore be impossible: if the weights are all 0 or contain a
    negative number or NaN, or once the positive ones are exhausted. Concrete weights then raise `ValueError`. With
    traced weights, such a sample is the index n, or `jax.numpy.take`'s fill value (NaN for floats).

    Args:
        key: a typed or raw key.
        a: an array, or a static integer n for `arange(n)`.
        shape: the shape of the samples.
        replace: whether an entry may be sampled again.
        p: a weight for each entry; they need not sum to 1. Infinite weights are sampled first, with equal probability.
        axis: the axis of `a` to sample along.
        mode: accepted as in JAX, with no effect: samples always have high precision.

    Returns:
        `a` with `axis` replaced by `shape`, and differentiable in it; or indices of `shape`.

    Example:
        >>> import jax, jaxops.random
        >>> jaxops.random.choice(jax.random.key(0), 3, (8,), p=[1, 0, 3]).tolist()
        [2, 0, 2, 2, 2, 2, 2, 2]
    """
    check_key("choice", key)
    shape = canonicalize_shape("choice", shape)
    # JAX accepts an integral float as the population size, and then ignores `axis`.
    if isinstance(a, (int, float, np.integer, np.floating)) and a % 1 == 0:
        a, axis = int(a), 0
    array, n, axis = _parse_population("choice", "a", a, axis)
    count = math.prod(shape)
    _check_sample_count("choice", "a", n, count, replace, mode)
    required_count = 0 if 0 in shape else 1 if replace else count
    weights, is_logits = (None, False) if p is None else convert_weights(p, n, required_count)
    return _sample_population(
        key, array, weights, n=n, shape=shape, replace=bool(replace), axis=axis, is_logits=is_logits
    )


def categorical(
    key: ArrayLike,
    logits: ArrayLike,
    axis: int = -1,
    shape: Sequence[int] | None = None,
    replace: bool = True,
    mode: str | None = None,
    *,
    out_sharding: Any = None,
) -> jax.Array:
    """Sample classes with the probabilities `softmax(logits, axis)`.

    Many samples from one distribution cost one table and a search each. Half-precision logits are widened first. The
    values are not those of `jax.random.categorical`.

    A class at -inf is never sampled, and classes at +inf are sampled first, with equal probability. A sample is
    impossible if its distribution contains NaN or only -inf, or once its other classes are exhausted. Concrete logits
    then raise `ValueError`. With traced logits, such a sample is the number of classes.

    Args:
        key: a typed or raw key.
        logits: log-probabilities, up to a constant. The axes other than `axis` are a batch of distributions.
        axis: the axis of the classes.
        shape: the shape of the result, to which the batch broadcasts; by default the batch shape.
        replace: if False, the samples along the axes of `shape` before the batch axes are distinct.
        mode: accepted as in JAX, with no effect: samples always have high precision.
        out_sharding: the sharding of the result, on a mesh with explicit axes.

    Example:
        >>> import jax, jax.numpy as jnp, jaxops.random
        >>> logits = jnp.array([[0.0, -jnp.inf, 0.0], [-jnp.inf, 5.0, -jnp.inf]])
        >>> jaxops.random.categorical(jax.random.key(0), logits, shape=(3, 2)).tolist()
        [[0, 1], [2, 1], [2, 1]]
    """
    check_key("categorical", key)
    array, original = convert_real_array("categorical", "logits", logits)
    axis = canonicalize_axis("categorical", axis, array.ndim)
    batch_shape = array.shape[:axis] + array.shape[axis + 1 :]
    shape = batch_shape if shape is None else canonicalize_shape("categorical", shape)
    if not can_broadcast(batch_shape, shape):
        raise ValueError(
            f"categorical: the batch shape of `logits`, {batch_shape}, does not broadcast to `shape`, {shape}. "
            "Put the sample axes before the batch axes."
        )
    count = math.prod(shape[: len(shape) - len(batch_shape)])
    _check_sample_count("categorical", "logits", array.shape[axis], count, replace, mode)
    array = convert_logits(array, original, axis, 0 if 0 in shape else 1 if replace else count)
    return _sample_classes(key, array, axis=axis, shape=shape, replace=bool(replace), out_sharding=out_sharding)


def _parse_population(op: str, name: str, x: Any, axis: Any) -> tuple[Any, int, int]:
    """The array to sample from, or None for a range; the number of entries; and their axis."""
    array = None if isinstance(x, int) else as_array(op, name, x)
    if array is None or not array.ndim:
        return None, as_static_size(op, name, x), canonicalize_axis(op, axis, 1)
    axis = canonicalize_axis(op, axis, array.ndim)
    check_length(op, array.shape[axis])
    return array, array.shape[axis], axis


def _check_sample_count(op: str, name: str, n: int, count: int, replace: bool, mode: str | None) -> None:
    check_length(op, n)
    if mode not in (None, "low", "high", "highest"):
        raise ValueError(
            f"{op}: `mode` must be None, 'low', 'high' or 'highest', got {mode!r}. Omit it: it has no effect."
        )
    if n == 0 and count != 0:
        raise ValueError(f"{op}: `{name}` has 0 entries, so there is nothing to draw from. Pass at least one.")
    if not replace and count > n:
        raise ValueError(
            f"{op}: cannot draw {count} of {n} entries of `{name}` without replacement. "
            "Pass a smaller `shape`, or replace=True."
        )


@jit_op(handles_sharding=True)
def _permute_axis(key: jax.Array, x: Any, *, n: int, axis: int, independent: bool, out_sharding: Any) -> jax.Array:
    words = to_key_words(key)
    if x is None:
        return apply_out_sharding(shuffle_range(words, n, n, get_index_dtype()), out_sharding)
    if not independent or x.ndim == 1:
        return apply_out_sharding(
            _take_slices(x, shuffle_range(words, n, n, np.int32), axis, mode="promise_in_bounds"), out_sharding
        )
    vector_keys = jnp.stack(generate_words(words, x.shape[:axis] + x.shape[axis + 1 :], stream=1), -1)
    indices = jnp.moveaxis(shuffle_range(vector_keys, n, n, np.int32), -1, axis)
    indices = apply_out_sharding(indices, get_explicit_sharding(x))
    return apply_out_sharding(jnp.take_along_axis(x, indices, axis, mode="promise_in_bounds"), out_sharding)


def _take_slices(x: jax.Array, indices: jax.Array, axis: int, mode: str) -> jax.Array:
    sharding, options = jax.typeof(x).sharding, {}
    if sharding.spec[axis]:  # JAX does not infer the sharding of a gather along a sharded axis
        keeps_axis = indices.shape == x.shape[axis : axis + 1]
        index_spec = sharding.spec[axis : axis + 1] if keeps_axis else (None,) * indices.ndim
        spec = jax.P(*sharding.spec[:axis], *index_spec, *sharding.spec[axis + 1 :])
        options = {"out_sharding": sharding.update(spec=spec)}
    return jnp.asarray(x).at[(slice(None),) * axis + (indices,)].get(mode=mode, wrap_negative_indices=False, **options)


@jit_op(handles_sharding=True)
def _sample_population(
    key: jax.Array, a: Any, p: Any, *, n: int, shape: tuple[int, ...], replace: bool, axis: int, is_logits: bool
) -> jax.Array:
    words, count = to_key_words(key), math.prod(shape)
    dtype = get_index_dtype() if a is None else np.dtype(np.int32)
    if count == 0:
        indices = jnp.zeros(shape, dtype)
    elif p is None and replace:
        indices = sample_integers(words, jnp.int32(0), jnp.int32(n - 1), shape, dtype, is_wide=False)
    elif p is None:
        indices = shuffle_range(words, n, count, dtype).reshape(shape)
    else:
        indices = sample_indices(words, p, shape, replace, is_logits).astype(dtype)
    return indices if a is None else _take_slices(a, indices, axis, mode="promise_in_bounds" if p is None else "fill")


@jit_op(handles_sharding=True)
def _sample_classes(
    key: jax.Array, logits: jax.Array, *, axis: int, shape: tuple[int, ...], replace: bool, out_sharding: Any
) -> jax.Array:
    if 0 in shape:
        return apply_out_sharding(jnp.zeros(shape, get_index_dtype()), out_sharding)
    indices = sample_indices(to_key_words(key), jnp.moveaxis(logits, axis, -1), shape, replace, is_logits=True)
    return apply_out_sharding(indices.astype(get_index_dtype()), out_sharding)
