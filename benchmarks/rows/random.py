"""Random numbers. Streams differ between libraries, so their ranges are asserted and their statistics compared."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

import jaxops.random
from benchmarks.support.peers import TORCH_DEVICE, cupy, paddle, torch
from benchmarks.support.row import M, Row, SizeSampler, Tier, format_shape, sample_data

_generator = np.random.default_rng(0)


def _make_row(
    op: str,
    name: str,
    sample_count: int,
    make_inputs: Callable,
    implementations: dict,
    check_samples: Callable,
    **options: Any,
) -> Row:
    """`check_samples(result, *inputs)` asserts the invariants, and maps the samples to values near 1 to average."""

    def summarize_result(result: list[np.ndarray], key: jax.Array, *arguments: Any) -> list[Any]:
        return [result[0].shape, 1 + np.mean(check_samples(result[0], *arguments), dtype=np.float64)]

    def make_inputs_with_key(rng: np.random.Generator) -> list[Any]:
        return [jax.random.key(0), *make_inputs(rng)]

    return Row(
        op,
        name,
        make_inputs_with_key,
        implementations,
        tolerance=3 / np.sqrt(sample_count),
        summarize_result=summarize_result,
        **options,
    )


def _make_range_check(n: int, distinct: bool = False) -> Callable[..., np.ndarray]:
    def check_samples(result: np.ndarray, *inputs: Any) -> np.ndarray:
        assert 0 <= result.min() <= result.max() < n, "a sample is out of range"
        assert not distinct or np.bincount(result).max() == 1, "a sample is repeated"
        return result / np.float32(n)

    return check_samples


def _make_randint_like_row(n: int, high: int, dtype: str, tier: Tier = "default") -> Row:
    implementations = {
        "jaxops": lambda key, x: jaxops.random.randint_like(key, x, 0, high),
        "jax": lambda key, x: jax.random.randint(key, x.shape, 0, high).astype(x.dtype),
        "numpy": lambda key, x: _generator.integers(0, high, x.shape, np.int32).astype(x.dtype, copy=False),
        "torch": lambda key, x: torch.randint_like(x, 0, high),
        "paddle": lambda key, x: paddle.randint_like(x, 0, high),
        "cupy": lambda key, x: cupy.random.randint(0, high, x.shape, np.int32).astype(x.dtype, copy=False),
    }
    name, make_inputs = f"{format_shape(n)} {dtype} below {high:,}", lambda rng: [np.zeros(n, dtype)]
    return _make_row(
        "randint_like", name, n, make_inputs, implementations, _make_range_check(high), target=3, tier=tier
    )


def _make_key_row(op: str, n: int, tier: Tier = "default") -> Row:
    sample, is_uniform = getattr(jax.random, op), op == "uniform"
    implementations = {
        "jaxops": lambda key, jaxops_key: sample(jaxops_key, (n,)),
        "jax": lambda key, jaxops_key: sample(key, (n,)),
        "numpy": lambda *keys: (_generator.random if is_uniform else _generator.standard_normal)(n, np.float32),
        "torch": lambda *keys: (torch.rand if is_uniform else torch.randn)(n, device=TORCH_DEVICE),
        "cupy": lambda *keys: (cupy.random.rand if is_uniform else cupy.random.randn)(n, dtype=np.float32),
        "paddle": lambda *keys: (paddle.rand if is_uniform else paddle.randn)([n]),
    }
    name, make_inputs = f"{format_shape(n)} with jaxops.random.key", lambda rng: [jaxops.random.key(0)]
    return _make_row(
        op, name, n, make_inputs, implementations, lambda x, key: np.abs(x), target=1.5, stock_target=4, tier=tier
    )


def _make_permutation_row(n: int, tier: Tier = "default") -> Row:
    implementations = {
        "jaxops": lambda key: jaxops.random.permutation(key, n),
        "jax": lambda key: jax.random.permutation(key, n),
        "numpy": lambda key: _generator.permutation(n),
        "torch": lambda key: torch.randperm(n, dtype=torch.int32, device=TORCH_DEVICE),
        "cupy": lambda key: cupy.random.permutation(n),
        "paddle": lambda key: paddle.randperm(n, "int32"),
    }

    def compute_differences(result: np.ndarray) -> np.ndarray:
        return np.abs(np.diff(_make_range_check(n, distinct=True)(result)))

    return _make_row(
        "permutation", format_shape(n), n, lambda rng: [], implementations, compute_differences, target=1.5, tier=tier
    )


def _make_choice_row(k: int, n: int, *, replace: bool, weighted: bool) -> Row:
    def make_inputs(rng: np.random.Generator) -> list[np.ndarray | None]:
        weights = np.linspace(1, 9, n)
        return [(weights / weights.sum()).astype(np.float32) if weighted else None]

    implementations = {
        "jaxops": lambda key, p: jaxops.random.choice(key, n, (k,), replace, p),
        "jax": lambda key, p: jax.random.choice(key, n, (k,), replace, p),
        "numpy": lambda key, p: _generator.choice(n, k, replace, p),
        "torch": lambda key, p: (
            torch.multinomial(p, k, replace) if weighted else torch.randperm(n, device=TORCH_DEVICE)[:k]
        ),
        "cupy": (lambda key, p: cupy.random.choice(n, k, replace, p)) if replace or not weighted else None,
    }
    if weighted and n > 16 * M:
        del implementations["torch"]  # PyTorch rejects this many weights.
    name = f"{format_shape(k)} of {format_shape(n)}{', weighted' * weighted}"
    name += ", with replacement" if replace else ", without replacement"
    check_samples = _make_range_check(n, distinct=not replace)
    return _make_row("choice", name, k, make_inputs, implementations, check_samples, target=2 if k > 1000 else 1)


def _make_categorical_row(batch_size: int, class_count: int, sample_count: int) -> Row:
    shape = (sample_count, batch_size)
    implementations = {
        "jaxops": lambda key, logits: jaxops.random.categorical(key, logits, shape=shape),
        "jax": lambda key, logits: jax.random.categorical(key, logits, shape=shape),
        "torch": lambda key, logits: torch.multinomial(logits.softmax(-1), sample_count, replacement=True).T,
    }

    def make_inputs(rng: np.random.Generator) -> list[np.ndarray]:
        return [sample_data(rng, (batch_size, class_count)) + np.linspace(0, 3, class_count, dtype=np.float32)]

    name = f"{format_shape(sample_count)} from each of {format_shape(batch_size, class_count)}"
    return _make_row(
        "categorical",
        name,
        sample_count * batch_size,
        make_inputs,
        implementations,
        _make_range_check(class_count),
        target=2 if sample_count > 1 else 1,
    )


def generate_rows(sizes: SizeSampler) -> Iterator[Row]:
    yield _make_randint_like_row(sizes.sample_count(M), sizes.sample_in_range(100, 10, 10_000), "float32")
    yield _make_randint_like_row(
        sizes.sample_count(4 * M), sizes.sample_in_range(1_000_000, 10_000, 10_000_000), "int32"
    )
    yield _make_randint_like_row(sizes.sample_count(64 * M), 1000, "int32", "large")
    for op in ("uniform", "normal"):
        yield _make_key_row(op, sizes.sample_count(4 * M))
    yield _make_key_row("normal", sizes.sample_count(64 * M), "large")
    yield _make_permutation_row(sizes.sample_in_range(1000, 1000, 3000))
    yield _make_permutation_row(sizes.sample_count(M))
    yield _make_permutation_row(sizes.sample_count(10 * M), "large")
    yield _make_choice_row(sizes.sample_count(M), sizes.sample_count(10_000), replace=True, weighted=True)
    yield _make_choice_row(sizes.sample_count(100_000), sizes.sample_count(M), replace=False, weighted=False)
    yield _make_choice_row(sizes.sample_count(100), sizes.sample_count(M), replace=False, weighted=False)
    yield _make_choice_row(sizes.sample_count(10_000), sizes.sample_count(M), replace=False, weighted=True)
    yield _make_categorical_row(1, sizes.sample_in_range(1000, 300, 1000), sizes.sample_count(50_000))
    yield _make_categorical_row(sizes.sample_count(64), sizes.sample_in_range(32_768, 30_000, 60_000), 1)


# For each sampler: its parameters' values in scalar rows, and their ranges in per-element rows.
_SAMPLER_PARAMETERS = {
    "gamma": ([(2.5,), (0.3,)], [(0.1, 100)]),
    "loggamma": ([(0.3,)], [(0.01, 10)]),
    "chisquare": ([(7,)], [(1, 100)]),
    "t": ([(5,)], [(5, 100)]),
    "beta": ([(2, 3), (0.5, 0.5)], [(0.1, 100), (0.1, 100)]),
    "poisson": ([(3,), (1000,)], [(0.5, 500)]),
    "binomial": ([(10, 0.3), (1000, 0.3)], [(5, 5000), (0.02, 0.9)]),
    "bernoulli": ([(0.3,)], [(0.01, 1)]),
}
_NUMPY_SAMPLERS: dict[str, Callable[..., np.ndarray]] = {
    "gamma": lambda n, a: _generator.standard_gamma(a, n, np.float32),
    "loggamma": lambda n, a: (
        np.log(_generator.standard_gamma(a + 1, n, np.float32)) - _generator.standard_exponential(n, np.float32) / a
    ),
    "chisquare": lambda n, df: 2 * _generator.standard_gamma(df / 2, n, np.float32),
    "t": lambda n, df: _generator.standard_t(df, n),
    "beta": lambda n, a, b: _generator.beta(a, b, n),
    "dirichlet": lambda n, alpha: _generator.dirichlet(alpha, n),
    "poisson": lambda n, rate: _generator.poisson(rate, n),
    "binomial": lambda n, trials, p: _generator.binomial(trials.astype(np.int64), p, n),
    "multinomial": lambda n, trials, p: _generator.multinomial(int(trials), p / p.sum(dtype=float), n),
    "bernoulli": lambda n, p: _generator.random(n, np.float32) < p,
    "uniform": lambda n: _generator.random(n, np.float32),
    "normal": lambda n: _generator.standard_normal(n, np.float32),
}
_TORCH_SAMPLERS: dict[str, Callable[..., Any]] = {
    "gamma": lambda n, a: torch._standard_gamma(a.expand(n)),
    "chisquare": lambda n, df: 2 * torch._standard_gamma((df / 2).expand(n)),
    "t": lambda n, df: torch.distributions.StudentT(df.expand(n), validate_args=False).sample(),
    "beta": lambda n, a, b: torch.distributions.Beta(a.expand(n), b.expand(n), validate_args=False).sample(),
    "dirichlet": lambda n, alpha: torch._sample_dirichlet(alpha.expand(n, -1)),
    "poisson": lambda n, rate: torch.poisson(rate.expand(n)),
    "binomial": lambda n, trials, p: torch.binomial(trials.expand(n), p.expand(n)),
    "bernoulli": lambda n, p: torch.empty(n, dtype=torch.bool, device=TORCH_DEVICE).bernoulli_(
        p if p.ndim else p.item()
    ),
    "uniform": lambda n: torch.rand(n, device=TORCH_DEVICE),
    "normal": lambda n: torch.randn(n, device=TORCH_DEVICE),
}
_MODULES = {"jaxops": jaxops.random, "jax": jax.random}


def _normalize_magnitudes(samples: np.ndarray, *inputs: Any) -> np.ndarray:
    assert np.isfinite(samples).all(), "a sample is not finite"
    magnitudes = np.abs(samples.astype(np.float32))
    return magnitudes / (1 + magnitudes)


def _sample_parameters(op: str, rng: np.random.Generator, n: int) -> list[np.ndarray]:
    params = [np.exp(rng.uniform(*np.log(bounds), n)).astype(np.float32) for bounds in _SAMPLER_PARAMETERS[op][1]]
    return [np.floor(params[0]), params[1]] if op == "binomial" else params


def _make_sampler_row(op: str, n: int, params: Sequence[Any] | None, tier: Tier = "default") -> Row:
    """`params` is None for per-element parameters."""
    implementations: dict[str, Any] = {
        name: lambda key, *x, module=module: getattr(module, op)(key, *x, shape=(n,))
        for name, module in _MODULES.items()
    }
    implementations |= {"numpy": lambda key, *x: _NUMPY_SAMPLERS[op](n, *x), "cupy": None}
    if op in _TORCH_SAMPLERS:
        implementations["torch"] = lambda key, *x: _TORCH_SAMPLERS[op](n, *x)

    def make_inputs(rng: np.random.Generator) -> list[np.ndarray]:
        return _sample_parameters(op, rng, n) if params is None else [np.array(x, np.float32) for x in params]

    descriptions = [f"{len(x)} categories" if np.ndim(x) else f"{x:g}" for x in params or ()]
    name = ", ".join([format_shape(n), *(["per-element parameters"] if params is None else descriptions)])
    target = 2 if op in ("uniform", "normal") else 4
    return _make_row(op, name, n, make_inputs, implementations, _normalize_magnitudes, target=target, tier=tier)


def _make_transformed_row(op: str, name: str, n: int, transform: Callable[..., Any], stock_target: float) -> Row:
    """`transform(sample, key, *params)` gives `n` values for `n` of each parameter."""
    implementations = {x: functools.partial(transform, getattr(module, op)) for x, module in _MODULES.items()}
    make_inputs = functools.partial(_sample_parameters, op, n=n)
    return _make_row(op, name, n, make_inputs, implementations, _normalize_magnitudes, stock_target=stock_target)


def _differentiate_samples(sample: Callable[..., Any], key: jax.Array, a: jax.Array, *params: jax.Array) -> jax.Array:
    return jax.grad(lambda a: sample(key, a, *params).sum())(a)


def _map_over_keys(sample: Callable[..., Any], key: jax.Array, *params: jax.Array) -> jax.Array:
    return jax.vmap(sample)(jax.random.split(key, len(params[0])), *params)


def _scan_over_keys(sample: Callable[..., Any], key: jax.Array, *params: jax.Array) -> jax.Array:
    steps = jax.random.split(key, len(params[0]) // 4), *(x.reshape(-1, 4) for x in params)
    return jax.lax.map(lambda step: sample(*step), steps)


def generate_sampler_rows(sizes: SizeSampler) -> Iterator[Row]:
    for op in ("uniform", "normal"):
        yield _make_sampler_row(op, sizes.sample_count(3 * M) | 1, ())
        yield _make_sampler_row(op, sizes.sample_count(100_000) | 1, ())
        yield _make_sampler_row(op, sizes.sample_count(30 * M) | 1, (), "large")
    for op, (scalar_rows, _) in _SAMPLER_PARAMETERS.items():
        for params in scalar_rows:
            yield _make_sampler_row(op, sizes.sample_count(M), params)
        yield _make_sampler_row(op, sizes.sample_count(100_000), None)
    yield _make_sampler_row("gamma", sizes.sample_count(30 * M), (2.5,), "large")
    yield _make_sampler_row("bernoulli", sizes.sample_count(30 * M), None, "large")
    yield _make_sampler_row("dirichlet", sizes.sample_count(100_000), (np.linspace(0.5, 5, 10),))
    yield _make_sampler_row("multinomial", sizes.sample_count(100_000), (100, np.linspace(1, 3, 8)))
    for op in ("gamma", "beta"):
        n = sizes.sample_count(100_000)
        yield _make_transformed_row(op, f"gradient, {format_shape(n)}", n, _differentiate_samples, 5)
    for op in ("gamma", "poisson", "binomial"):
        n = 4 * sizes.sample_count(500)
        yield _make_transformed_row(op, f"vmap over {format_shape(n)} keys", n, _map_over_keys, 1)
        yield _make_transformed_row(op, f"scan of {format_shape(n // 4, 4)}", n, _scan_over_keys, 1)
