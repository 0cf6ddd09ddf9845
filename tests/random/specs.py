"""Specs of `jaxops.random`. The references of the uniform ops compute the same streams with Python integers."""

import dataclasses
import functools
import math

import jax
import jax.extend.random
import jax.numpy as jnp
import numpy as np

import jaxops
import jaxops.random
from jaxops.testing import Case, Derivatives, Satisfies
from tests.arrays import sample_normal
from tests.cost.probes import LARGE_VECTOR, make_shared_operand_probe
from tests.project_spec import ProjectSpec
from tests.sampling import (
    SAMPLED_FLOATS,
    SAMPLED_INTEGERS,
    SAMPLED_REALS,
)

KEY = jax.random.key(11)
WORD_MASK = 2**32 - 1


def generate_words(key, count, stream=0):
    """Pairs of 32-bit words from JAX's own Threefry, as Python integers."""
    key = key if isinstance(key, np.ndarray) else jax.random.key_data(key)
    counters = np.concatenate([np.full(count, stream << 30, np.uint32), np.arange(count, dtype=np.uint32)])
    return np.asarray(jax.extend.random.threefry_2x32(key, counters)).astype(object).reshape(2, count)


def randint(key, shape, minval, maxval, dtype=None):
    low, high = (np.broadcast_to(np.asarray(bound).astype(object), shape).ravel() for bound in (minval, maxval))
    (a, b), (c, d) = (generate_words(key, math.prod(shape), stream) for stream in (0, 1))
    fraction = (a << 96 | b << 64) + np.where(high - low > 2**32, c << 32 | d, 0)
    values = low + ((high - low) * fraction >> 128)
    return values.astype(np.uint64 if dtype == "uint64" else np.int64).astype(dtype or np.int64).reshape(shape)


def randint_like(key, x, low=0, high=None, dtype=None):
    return randint(key, x.shape, *((0, low) if high is None else (low, high)), dtype or x.dtype)


def generate_permutation(key, n, count):
    if n <= 64:
        high, low = generate_words(key, n)
        return np.argsort(np.argsort(high << 32 | low))[:count]

    def rotate_index(index, line_index, length, round_key):
        mixed = (line_index * 0x9E3779B1 + round_key) & WORD_MASK
        mixed = (mixed ^ mixed >> 15) * 0x85EBCA6B & WORD_MASK
        return (index + ((mixed >> 16) * length >> 16)) % length

    width = next(2**bits for bits in range(17) if 4**bits >= n)
    row, column = np.arange(count).astype(object) // width, np.arange(count).astype(object) % width
    for row_key, column_key in generate_words(key, 12 if n <= 4096 else 6).T:
        column = rotate_index(column, row, np.minimum(width, n - row * width), row_key)
        row = rotate_index(row, column, -((column - n) // width), column_key)
    return (row * width + column).astype(np.int64)


def permutation(key, x, axis=0, independent=False):
    x = np.arange(x) if isinstance(x, int) else x
    n = x.shape[axis]
    if not independent or x.ndim == 1:
        return x.take(generate_permutation(key, n, n), axis)
    rows = np.moveaxis(x, axis, -1)
    keys = generate_words(key, x.size // n, stream=1).T.astype(np.uint32)
    shuffled = [row[generate_permutation(row_key, n, n)] for row, row_key in zip(rows.reshape(-1, n), keys)]
    return np.moveaxis(np.reshape(shuffled, rows.shape), -1, axis)


def sample_weighted(key, weights, shape, replace):
    """Sample from float64 `weights` (..., n). The op agrees unless a uniform is within rounding of a CDF boundary."""
    n, batch_shape = weights.shape[-1], shape[len(shape) + 1 - weights.ndim :]
    noise_shape = shape if replace else (*batch_shape, n)
    high, low = generate_words(key, math.prod(noise_shape))
    uniform = ((high << 32 | low) / 2**64).astype(float).reshape(noise_shape)
    if replace:
        return (weights.cumsum(-1) <= uniform[..., None] * weights.sum(-1, keepdims=True)).sum(-1)
    top_indices = np.argsort(weights / np.log1p(-uniform))[..., : math.prod(shape) // math.prod(batch_shape)]
    return np.moveaxis(top_indices, -1, 0).reshape(shape)


def choice(key, a, shape=(), replace=True, p=None, axis=0):
    n = a if isinstance(a, int) else a.shape[axis]
    if p is not None:
        indices = sample_weighted(key, np.asarray(p, float), shape, replace)
    else:
        indices = (
            randint(key, shape, 0, n) if replace else generate_permutation(key, n, math.prod(shape)).reshape(shape)
        )
    return indices if isinstance(a, int) else a.take(indices, axis)


def categorical(key, logits, axis=-1, shape=None, replace=True):
    weights = np.exp(np.moveaxis(logits, axis, -1).astype(float))
    return sample_weighted(key, weights, weights.shape[:-1] if shape is None else shape, replace)


def has_stock_key_data(result, seed):
    key_data = result if isinstance(result, np.ndarray) else jax.random.key_data(result)
    return np.array_equal(key_data, jax.random.key_data(jax.random.key(seed)))


def sample_from_seed(make_key, seeds, distribution, shape):
    """Run `jax.random`'s `distribution` on `make_key(seeds[0])`: the type of the key determines its cost."""
    return getattr(jax.random, distribution)(make_key(seeds[0]), shape)


def sample_key_case(sampler):
    return Case(np.int32([7]), sampler.choose("uniform", "normal", "bits"), sampler.sample_shape())


def sample_randint_case(sampler):
    key, shape, maxval = sampler.sample_key(), sampler.sample_shape(), sampler.sample_count(100, 2)
    return Case(key, shape, 0, maxval, jnp.dtype(sampler.choose(*SAMPLED_INTEGERS)).type)


def sample_randint_like_case(sampler):
    return Case(sampler.sample_key(), sampler.sample_array(SAMPLED_REALS), 0, sampler.sample_count(100, 2))


def sample_permutation_case(sampler):
    key, x = sampler.sample_key(), sampler.choose(sampler.element_count, sampler.sample_array(SAMPLED_REALS))
    return Case(key, x, independent=sampler.choose(False, False, True))


def sample_choice_case(sampler):
    population_size = sampler.element_count
    weights = sampler.data_rng.random(population_size, np.float32)
    key, shape, replace = sampler.sample_key(), (sampler.sample_count(population_size),), sampler.choose(True, False)
    return Case(key, population_size, shape, replace, sampler.choose(None, weights / weights.sum()))


def sample_categorical_case(sampler):
    sample_shape = sampler.choose((), (sampler.sample_count(min(sampler.element_count // 4, 100)),))
    logit_count = sampler.element_count // np.prod(sample_shape, dtype=int)
    logits_shape = dataclasses.replace(sampler, element_count=logit_count).sample_shape()
    logits = sampler.sample_values(logits_shape, sampler.choose(*SAMPLED_FLOATS))
    return Case(sampler.sample_key(), logits, shape=(*sample_shape, *logits.shape[:-1]))


TEMPLATE = np.zeros((10, 12), np.float32)
WEIGHTS = np.array([3, 0, 1, 0.25, 0, 8, 2], np.float32)
LOWER_BOUNDS = np.array([-(2**31), -7, 0], np.int32)

SPECS = [
    ProjectSpec(
        jaxops.random.key,
        Satisfies(has_stock_key_data),
        cases=[Case(np.array(-5, np.int32))],
        more_cases=[Case(7)],
        sample_case=sample_key_case,
        sampled_fn=functools.partial(sample_from_seed, jaxops.random.key),
        jax_counterpart=functools.partial(sample_from_seed, jax.random.key),
    ),
    ProjectSpec(
        jaxops.random.randint,
        randint,
        cases=[
            Case(KEY, (4, 3), LOWER_BOUNDS, 2**31, "int32"),
            Case(KEY, (3, 6001), -5, 10**9).reaches("cpu:uniform_integers"),
        ],
        more_cases=[
            Case(KEY, (4000,), -5, 10**9).avoids("cpu:uniform_integers"),
            Case(KEY, (2**14,), 0, 2**32, "uint32").reaches("cpu:uniform_integers"),
            Case(KEY, (2**14,), -(2**40), 9 - 2**40).in_x64().reaches("cpu:uniform_integers"),
            Case(KEY, (50,), 0, 256, "uint8"),
            Case(KEY, (50,), 0, 2**64, "uint64").in_x64(),
            Case(KEY, (9, 3), np.array([-(2**63), -9, 2**62]), np.array([2**63 - 1, 9, 2**62 + 2**33])),
            Case(np.array([1, 2], np.uint32), (), 0, 1000),
            Case(KEY, (0, 3), 0, 5),
        ],
        errors=[
            Case(KEY, (2,), 3, [4, 3]).raises(ValueError, "is empty"),
            Case(KEY, (2,), 0, 2**40, "int64").raises(ValueError, "jax_enable_x64"),
            Case(KEY, (2,), -1, 5, "uint32").raises(ValueError, "from 0 to 4294967295"),
            Case(KEY, (2,), LOWER_BOUNDS, 5).raises(ValueError, "does not broadcast"),
            Case(KEY, (2,), 0, 2.5).raises(TypeError, "must be integers"),
            Case(KEY, (2,), 0, 5, "complex64").raises(TypeError, "real floating"),
            Case(KEY, (-2,), 0, 5).raises(ValueError, "shape"),
            Case(0, (2,), 0, 5).raises(TypeError, "must be a key"),
            Case(jax.random.split(KEY), (2,), 0, 5).raises(ValueError, "jax.vmap"),
        ],
        tolerance=0,
        sample_case=sample_randint_case,
    ),
    ProjectSpec(
        jaxops.random.randint_like,
        randint_like,
        cases=[Case(KEY, TEMPLATE, -100, 100)],
        more_cases=[
            Case(KEY, TEMPLATE, 7, dtype="uint16"),
            Case(KEY, TEMPLATE, -2048, 2049, "float16"),
            Case(KEY, np.zeros(2**14, np.float32), -100, 100).reaches("cpu:uniform_integers"),
            Case(KEY, np.zeros(2**14, bool), -10, 10).reaches("cpu:uniform_integers"),
        ],
        errors=[
            Case(KEY, TEMPLATE, 5, 5).raises(ValueError, "is empty"),
            Case(KEY, TEMPLATE, high=-5).raises(ValueError, "is empty"),
            Case(KEY, TEMPLATE, low=-5).raises(ValueError, "is empty"),
            Case(KEY, TEMPLATE, 0, 4096, "float16").raises(ValueError, "from -2048 to 2048"),
            Case(KEY, TEMPLATE, 257, 300, "bfloat16").raises(ValueError, "from -256 to 256"),
            Case(KEY, TEMPLATE, 0, 300, "int8").raises(ValueError, "from -128 to 127"),
        ],
        tolerance=0,
        sample_case=sample_randint_like_case,
        jax_counterpart=lambda key, x, low, high: jax.random.randint(key, x.shape, low, high).astype(x.dtype),
    ),
    ProjectSpec(
        jaxops.random.permutation,
        permutation,
        cases=[
            Case(KEY, sample_normal((3, 10)), axis=-1),
            Case(KEY, sample_normal((70, 20)), independent=True).reaches("cpu:shuffle"),
        ],
        more_cases=[
            *(Case(KEY, n).avoids("cpu:shuffle") for n in (0, 1, 64, 65)),
            *(Case(KEY, n).reaches("cpu:shuffle") for n in (4096, 4097, 40_001)),
        ],
        dtypes=["bool", "complex64"],
        derivatives=Derivatives(wrt=(1,)),
        errors=[
            Case(KEY, -1).raises(ValueError, "must lie in"),
            Case(KEY, 2**31).raises(ValueError, "must lie in"),
            Case(KEY, 2.5).raises(TypeError, "must be an integer"),
            Case(KEY, TEMPLATE, axis=2).raises(ValueError, "out of bounds"),
        ],
        tolerance=0,
        sample_case=sample_permutation_case,
    ),
    ProjectSpec(
        jaxops.random.choice,
        choice,
        cases=[Case(KEY, sample_normal((2, 7)), (5, 8), p=WEIGHTS, axis=1), Case(KEY, 7, (2, 2), False, WEIGHTS)],
        more_cases=[
            Case(KEY, sample_normal((5, 2))),
            Case(KEY, 1000, (3, 4)),
            Case(KEY, 20, (6,), replace=False),
            Case(KEY, 2**31 - 1, (40, 50), replace=False).reaches("cpu:shuffle"),
            Case(KEY, 3, (9,), p=[1, 0, 3]),
            Case(KEY, 0, (0,)),
            Case(KEY, 7, (3, 1001), p=WEIGHTS).reaches("cpu:inverse_cdf"),
        ],
        derivatives=Derivatives(wrt=(1,)),
        errors=[
            Case(KEY, 3, (4,), replace=False).raises(ValueError, "cannot draw 4 of 3"),
            Case(KEY, 0, (1,)).raises(ValueError, "nothing to draw from"),
            Case(KEY, 3, p=WEIGHTS).raises(ValueError, "one weight for each entry"),
            Case(KEY, 2, p=[-1, 2]).raises(ValueError, "0 or more"),
            Case(KEY, 2, p=[np.nan, 2]).raises(ValueError, "0 or more"),
            Case(KEY, 2, p=[0, 0]).raises(ValueError, "positive weights"),
            Case(KEY, 3, (2,), False, [0, 1, 0]).raises(ValueError, "need 2 positive weights"),
            Case(KEY, 3, mode="fast").raises(ValueError, "`mode`"),
        ],
        tolerance=0,
        sample_case=sample_choice_case,
        cost_probes=[make_shared_operand_probe(Case(KEY, len(LARGE_VECTOR), (), True, LARGE_VECTOR), mapped_index=0)],
        is_rounding_sensitive=True,
    ),
    ProjectSpec(
        jaxops.random.categorical,
        categorical,
        cases=[
            Case(KEY, sample_normal((3, 1, 9)), shape=(5, 3, 4)),
            Case(KEY, sample_normal((9, 4)), 0, (2, 3, 4), replace=False),
        ],
        more_cases=[
            Case(KEY, sample_normal(9)),
            Case(KEY, sample_normal((2, 50, 3)), axis=1),
            Case(KEY, sample_normal((0, 4))),
            Case(KEY, sample_normal((3, 1, 9)), shape=(200, 3, 2)).reaches("cpu:inverse_cdf"),
            Case(KEY, sample_normal((40, 30))).reaches("cpu:inverse_cdf"),
            Case(KEY, sample_normal((2, 700))).avoids("cpu:inverse_cdf"),
        ],
        dtypes=["int32", "bfloat16", "float64"],
        errors=[
            Case(KEY, sample_normal((3, 9)), shape=(3, 5)).raises(ValueError, "does not broadcast"),
            Case(KEY, sample_normal(3), shape=(4,), replace=False).raises(ValueError, "cannot draw 4 of 3"),
            Case(KEY, sample_normal((3, 0))).raises(ValueError, "nothing to draw from"),
            Case(KEY, np.ones(3, np.complex64)).raises(TypeError, "must be real"),
        ],
        tolerance=0,
        sample_case=sample_categorical_case,
        is_rounding_sensitive=True,
    ),
]
