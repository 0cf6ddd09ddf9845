"""The streams of docs/random.md in NumPy and SciPy, in float64 and with the textbook formulas."""

import math

import jax
import jax.extend.random
import numpy as np
from scipy import stats


def generate_words(key, indices, counter_high=0):
    """The 64-bit outputs of JAX's own Threefry."""
    key = key if isinstance(key, np.ndarray) else jax.random.key_data(key)
    counters = np.concatenate([np.full(len(indices), counter_high), indices]).astype(np.uint32)
    high, low = np.asarray(jax.extend.random.threefry_2x32(key, counters)).astype(np.uint64).reshape(2, -1)
    return high << 32 | low


def _repeat_attempts(attempt_samples, key, params, shape, dtype):
    """`attempt_samples(generate_pair, width, *params)` returns values, and where they are accepted."""
    shape = np.broadcast_shapes(*map(np.shape, params)) if shape is None else shape
    width = 64 if np.dtype(dtype).itemsize == 8 else 32
    params = [np.broadcast_to(np.asarray(x).astype(f"float{width}"), shape).ravel().astype(float) for x in params]
    samples = np.full(math.prod(shape), np.nan)
    for attempt in range(64):

        def generate_pair(index, attempt=attempt):
            slots = [index] if width == 32 else [2 * index, 2 * index + 1]
            words = [generate_words(key, np.arange(math.prod(shape)), (8 * attempt + slot) << 20) for slot in slots]
            return (words[0] >> 32, words[0] & 0xFFFFFFFF) if width == 32 else words

        if np.isnan(samples).any():
            with np.errstate(all="ignore"):
                values, is_accepted = attempt_samples(generate_pair, width, *params)
            samples = np.where(np.isnan(samples) & is_accepted, values, samples)
    return samples.reshape(shape).astype(dtype)


def _to_uniform(bits, width):
    return (bits + 0.5) / 2.0**width


def _to_normals(radius_bits, angle_bits, width):
    radius = np.sqrt(-2 * np.log(_to_uniform(radius_bits, width)))
    angle = np.pi / 4 * _to_uniform(angle_bits >> 3, width - 3)
    first, second = np.where(angle_bits & 4, [np.cos(angle), np.sin(angle)], [np.sin(angle), np.cos(angle)])
    return radius * np.where(angle_bits & 2, -first, first), radius * np.where(angle_bits & 1, -second, second)


def _propose_log_gamma(a, normal, boost_uniform):
    d = np.where(a < 1, a + 1, a) - 1 / 3
    cube = (1 + normal / np.sqrt(9 * d)) ** 3
    log_acceptance = normal**2 / 2 + d * (1 - cube + np.log(cube))
    return np.log(d * cube) + np.where(a < 1, np.log(boost_uniform) / a, 0), log_acceptance


def _attempt_loggamma(generate_pair, width, a):
    uniform, boost_uniform = (_to_uniform(bits, width) for bits in generate_pair(1))
    log_gamma, log_acceptance = _propose_log_gamma(a, _to_normals(*generate_pair(0), width)[0], boost_uniform)
    return np.where(a == 1, np.log(-np.log(uniform)), log_gamma), (a == 1) | (np.log(uniform) < log_acceptance)


def _attempt_gamma(generate_pair, width, a):
    log_gamma, is_accepted = _attempt_loggamma(generate_pair, width, a)
    return np.exp(log_gamma), is_accepted


def _attempt_t(generate_pair, width, df):
    x, is_accepted = _attempt_gamma(generate_pair, width, df / 2)
    return _to_normals(*generate_pair(0), width)[1] * np.sqrt(df / 2 / x), is_accepted


def _attempt_beta(generate_pair, width, *shapes):
    uniform, *boost_uniforms = (_to_uniform(bits, width) for bits in (*generate_pair(1), generate_pair(2)[0]))
    first, second = map(_propose_log_gamma, shapes, _to_normals(*generate_pair(0), width), boost_uniforms)
    return 1 / (1 + np.exp(second[0] - first[0])), np.log(uniform) < first[1] + second[1]


def _attempt_count(generate_pair, width, distribution, p):
    (first_bits, second_bits), precision = generate_pair(0), {32: 24, 64: 53}[width]
    uniform = ((first_bits >> (width - precision)) + _to_uniform(second_bits, width)) / 2.0**precision
    uniform /= 1 - 2.0 ** (7 - precision)
    mean, deviation, cell = distribution.mean(), distribution.std(), first_bits >> (width - 12)
    b = 1.15 + 2.53 * deviation
    start, stop = (
        ((0.0496 * b + 0.02 * p - 0.1746) / np.maximum(0.5 - abs(u), 2**-13) + b) * u
        for u in (cell / 4096 - 0.5, (cell + 1) / 4096 - 0.5)
    )
    position = _to_uniform(first_bits & ((1 << (width - 12)) - 1), width - 12)
    count = np.floor(mean + 0.5 + start + position * (stop - start))
    n = distribution.support()[1]
    mass = distribution.pmf(count) * np.where(np.isfinite(n), (n + 1) / np.sqrt(n * (n + 2)), 1)
    is_accepted = _to_uniform(second_bits, width) * (1.135 + 0.68 / deviation) <= mass * 4096 * (stop - start)
    return np.where(mean < 10, distribution.ppf(uniform), count), np.where(mean < 10, uniform < 1, is_accepted)


def _attempt_poisson(generate_pair, width, rate):
    return _attempt_count(generate_pair, width, stats.poisson(rate), 0)


def _attempt_binomial(generate_pair, width, n, p):
    count, is_accepted = _attempt_count(
        generate_pair, width, stats.binom(n, np.minimum(p, 1 - p)), np.minimum(p, 1 - p)
    )
    return np.where(p <= 0.5, count, n - count), is_accepted


def _define_reference(attempt_samples, default_type=float):
    def sample_reference(key, *params, shape=None, dtype=None):
        return _repeat_attempts(
            attempt_samples, key, params, shape, jax.dtypes.canonicalize_dtype(dtype or default_type)
        )

    return sample_reference


gamma, loggamma, t, beta, binomial = map(
    _define_reference, (_attempt_gamma, _attempt_loggamma, _attempt_t, _attempt_beta, _attempt_binomial)
)
poisson = _define_reference(_attempt_poisson, int)


def chisquare(key, df, **options):
    return 2 * gamma(key, np.asarray(df) / 2, **options)


def dirichlet(key, alpha, shape=None):
    x = gamma(key, alpha, shape=None if shape is None else (*shape, alpha.shape[-1]))
    return x / x.sum(-1, keepdims=True)


def _split_trials(key, stream, n, weights):
    counts, words = [], generate_words(key, np.arange(weights.shape[-1] - 1), stream << 30)
    for index, word in enumerate(words):
        weight, remaining_weight = weights[..., index], weights[..., index + 1 :].sum(-1)
        p = np.minimum(weight, remaining_weight) / np.maximum(weight + remaining_weight, 1e-30)
        count = binomial(np.uint32([word >> 32, word & 0xFFFFFFFF]), n, p)
        counts.append(np.where(weight <= remaining_weight, count, n - count))
        n = n - counts[-1]
    return np.stack([*counts, n], -1)


def multinomial(key, n, p, shape=None):
    shape, category_count = p.shape[:-1] if shape is None else shape, p.shape[-1]
    n = np.broadcast_to(n, shape).astype(jax.dtypes.canonicalize_dtype(float))
    if category_count <= 32:
        return _split_trials(key, 1, n, p)
    group_size = math.ceil(math.sqrt(category_count))
    padded = np.pad(p, [(0, 0)] * (p.ndim - 1) + [(0, -category_count % group_size)])
    groups = padded.reshape(*p.shape[:-1], -1, group_size)
    counts = _split_trials(key, 2, _split_trials(key, 1, n, groups.sum(-1)), groups)
    return counts.reshape(*shape, -1)[..., :category_count]


def bernoulli(key, p, shape=None):
    shape = np.shape(p) if shape is None else shape
    indices = np.arange(math.prod(shape), dtype=np.uint64)
    fields = generate_words(key, indices // 4) >> (16 * (indices % 4)) & 0xFFFF
    words = generate_words(key, indices, 1 << 20)
    fractions = fields << 48 | (words >> 40) << 24 | (words & 0xFFFFFFFF) >> 8
    return np.asarray(fractions.astype(object).reshape(shape) + 1 <= np.asarray(p, float) * 2.0**64, bool)
