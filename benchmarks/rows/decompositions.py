"""The decompositions, the ops on them and `expm`, on batches of about 4 MB and on one large matrix."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np
import scipy.linalg

import jaxops.linalg
from benchmarks.support.peers import add_gradient, torch
from benchmarks.support.row import M, Row, SizeSampler, format_shape, sample_data

TARGETS_BY_MAX_ORDER = {4: 20, 8: 8, 16: 4, 32: 2}
GRADIENT_TARGETS_BY_MAX_ORDER = {4: 10, 8: 5, 16: 3, 32: 2}


def _compose_polar(svd: Callable[..., Any], a: Any) -> tuple[Any, Any]:
    u, values, vh = svd(a)
    return u @ vh, vh.mT * values[..., None, :] @ vh


def _solve_with_jax(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.vectorize(lambda a, b: jnp.linalg.lstsq(a, b)[0], signature="(m,n),(m,k)->(n,k)")(a, b)


def _look_up_functions(name: str) -> dict[str, Callable[..., Any]]:
    functions = {library: getattr(module, name) for library, module in (("jaxops", jaxops.linalg), ("jax", jnp.linalg))}
    return functions | {"numpy": getattr(np.linalg, name), "torch": lambda a: getattr(torch.linalg, name)(a)}


IMPLEMENTATIONS: dict[str, dict[str, Any]] = {
    **{name: _look_up_functions(name) for name in ("eigh", "svd", "qr", "pinv")},
    # PyTorch's default driver, which also handles any rank, pivots a QR factorization.
    "lstsq": {
        "jaxops": lambda a, b: jaxops.linalg.lstsq(a, b)[0],
        "jax": _solve_with_jax,
        "torch": lambda a, b: torch.linalg.lstsq(a, b).solution,
    },
    # JAX's default method is slower, and has no reverse mode.
    "polar": {
        "jaxops": jaxops.linalg.polar,
        "jax": functools.partial(jax.scipy.linalg.polar, method="svd"),
        "torch": lambda a: _compose_polar(torch.linalg.svd, a),
    },
    "expm": {
        "jaxops": jaxops.linalg.expm,
        "jax": jax.scipy.linalg.expm,
        "numpy": scipy.linalg.expm,
        "torch": lambda a: torch.linalg.matrix_exp(a),
        "cupy": None,
    },
}
# One array that depends on all of an op's factors, and not on the signs of their vectors.
COMBINATIONS: dict[str, Callable[..., Any]] = {
    "eigh": lambda values, vectors: vectors * vectors * values[..., None, :],
    "svd": lambda u, values, vh: u * vh.mT * values[..., None, :],
    "qr": lambda q, r: q + r,
    "polar": lambda u, p: u + p,
}
RECONSTRUCTIONS: dict[str, Callable[..., Any]] = {
    "eigh": lambda result, a: [result[0], result[1] * result[0][..., None, :] @ result[1].mT],
    "svd": lambda result, a: [result[1], result[0] * result[1][..., None, :] @ result[2]],
    "qr": lambda result, a: [result[0] @ result[1]],
}


def _sample_operands(rng: np.random.Generator, op: str, shape: tuple[int, ...], is_gradient: bool) -> list[np.ndarray]:
    """Normal matrices or, where their conditioning would make the results differ, random bases with spaced values."""
    a, n = sample_data(rng, shape), shape[-1]
    if op == "expm":
        return [a / np.float32(np.sqrt(n))]
    if is_gradient or op not in RECONSTRUCTIONS:
        u, v = np.linalg.qr(a).Q, np.linalg.qr(sample_data(rng, shape)).Q
        values = (np.arange(1, n + 1) + rng.uniform(-0.3, 0.3, (*shape[:-2], 1, n))) / n + 0.1
        a = (u * values @ (u if op == "eigh" else v).mT).astype(np.float32)
    if op == "eigh":
        a = (a + a.mT) / 2
    return [a, sample_data(rng, (*shape[:-1], 1))] if op == "lstsq" else [a]


def _make_row(op: str, batch_size: int, n: int, transform: str = "") -> Row:
    implementations, is_gradient = dict(IMPLEMENTATIONS[op]), transform == "gradient"
    if transform == "vmap":
        implementations |= {name: jax.vmap(implementations[name]) for name in ("jaxops", "jax")}
    if is_gradient:

        def combine_factors(function: Callable[..., Any], a: Any) -> Any:
            return COMBINATIONS[op](*function(a))

        implementations = {
            name: add_gradient(name, functools.partial(combine_factors, function) if op in COMBINATIONS else function)
            for name, function in implementations.items()
            if name not in ("numpy", "cupy")
        }

    def make_inputs(rng: np.random.Generator) -> list[np.ndarray]:
        operands = _sample_operands(rng, op, (batch_size, n, n), is_gradient)
        return [sample_data(rng, operands[-1].shape), *operands] if is_gradient else operands

    def symmetrize_gradient(result: list[np.ndarray], *inputs: np.ndarray) -> list[np.ndarray]:
        """PyTorch's gradient of `eigh` also has an antisymmetric part."""
        return [result[0], result[1] + result[1].mT]

    targets = GRADIENT_TARGETS_BY_MAX_ORDER if is_gradient else TARGETS_BY_MAX_ORDER
    return Row(
        op,
        f"{transform}{', ' if transform else ''}{format_shape(batch_size)} of {n} x {n}",
        make_inputs,
        implementations,
        target=next((target for max_order, target in targets.items() if n <= max_order), 1),
        tolerance=2e-3,
        summarize_result=(symmetrize_gradient if op == "eigh" else None) if is_gradient else RECONSTRUCTIONS.get(op),
    )


def generate_rows(sizes: SizeSampler) -> Iterator[Row]:
    def make_row(op: str, order_range: tuple[int, int, int], transform: str = "") -> Row:
        n = sizes.sample_in_range(*order_range)
        return _make_row(op, sizes.sample_count(M // n**2), n, transform)

    # Each range is (nominal, low, high).
    tiny, small, medium, large = (3, 2, 4), (8, 5, 8), (16, 9, 16), (32, 17, 32)
    for op in IMPLEMENTATIONS:
        for transform in ("", "gradient"):
            yield from (make_row(op, order_range, transform) for order_range in (tiny, small, medium, large))
    for op in ("eigh", "svd", "qr", "expm"):
        yield make_row(op, tiny, "vmap")
        yield _make_row(op, 1, sizes.sample_in_range(300, 200, 500))
