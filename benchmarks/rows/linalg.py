"""Batches of about 8 MB of small matrices, called directly, under `vmap` and with gradients."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np

import jaxops.linalg
from benchmarks.support.peers import add_gradient, paddle, torch
from benchmarks.support.row import M, Row, SizeSampler, Tier, format_shape, sample_data

IMPLEMENTATIONS: dict[str, dict[str, Callable[..., Any]]] = {
    "cholesky": {
        "jaxops": jaxops.linalg.cholesky,
        "jax": jnp.linalg.cholesky,
        "numpy": np.linalg.cholesky,
        "torch": lambda a: torch.linalg.cholesky_ex(a).L,
        "paddle": lambda a: paddle.linalg.cholesky(a),
    },
    "solve_triangular": {
        "jaxops": lambda a, b: jaxops.linalg.solve_triangular(a, b, lower=True),
        "jax": lambda a, b: jax.scipy.linalg.solve_triangular(a, b, lower=True),
        "torch": lambda a, b: torch.linalg.solve_triangular(a, b, upper=False),
        "paddle": lambda a, b: paddle.linalg.triangular_solve(a, b, upper=False),
    },
    "cho_solve": {
        "jaxops": lambda a, b: jaxops.linalg.cho_solve((a, True), b),
        "jax": lambda a, b: jax.scipy.linalg.cho_solve((a, True), b),
        "torch": lambda a, b: torch.cholesky_solve(b, a),
    },
    "solve": {
        "jaxops": jaxops.linalg.solve,
        "jax": jnp.linalg.solve,
        "numpy": np.linalg.solve,
        "torch": lambda a, b: torch.linalg.solve_ex(a, b).result,
        "paddle": lambda a, b: paddle.linalg.solve(a, b),
    },
    "inv": {
        "jaxops": jaxops.linalg.inv,
        "jax": jnp.linalg.inv,
        "numpy": np.linalg.inv,
        "torch": lambda a: torch.linalg.inv_ex(a).inverse,
        "paddle": lambda a: paddle.linalg.inv(a),
    },
    "det": {
        "jaxops": jaxops.linalg.det,
        "jax": jnp.linalg.det,
        "numpy": np.linalg.det,
        "torch": lambda a: torch.linalg.det(a),
        "paddle": lambda a: paddle.linalg.det(a),
    },
    "slogdet": {
        "jaxops": lambda a: jaxops.linalg.slogdet(a)[1],
        "jax": lambda a: jnp.linalg.slogdet(a)[1],
        "numpy": lambda a: np.linalg.slogdet(a)[1],
        "torch": lambda a: torch.linalg.slogdet(a)[1],
    },
}
TRIANGULAR_OPS = ("solve_triangular", "cho_solve")


def _sample_operands(rng: np.random.Generator, op: str, batch_size: int, n: int) -> list[np.ndarray]:
    """Well-conditioned matrices. For LU the rows are shuffled, so that the pivots differ between matrices."""
    a = np.eye(n, dtype=np.float32) + sample_data(rng, (batch_size, n, n)) / np.float32(8 * np.sqrt(n))
    if op == "cholesky":
        return [(a + a.mT) / 2]
    a = np.tril(a) if op in TRIANGULAR_OPS else np.take_along_axis(a, rng.random((batch_size, n, 1)).argsort(1), 1)
    return [a, sample_data(rng, (batch_size, n, 1))] if "solve" in op else [a]


def _get_target(op: str, n: int, gradient: bool) -> float:
    targets_by_max_order = {4: 6, 16: 3, 32: 2}
    if op == "cholesky":
        targets_by_max_order = {4: 6, 32: 4} if gradient else {4: 8, 32: 3, 64: 2}
    return next((target for max_order, target in targets_by_max_order.items() if n <= max_order), 1)


def _make_row(op: str, batch_size: int, n: int, transform: str = "", tier: Tier = "default") -> Row:
    implementations, gradient = dict(IMPLEMENTATIONS[op]), transform == "gradient"
    if op == "cholesky" and not gradient:
        # JAX then reads one triangle, as the other libraries do. A symmetric gradient needs `symmetrize_input`.
        implementations["jax"] = lambda a: jnp.linalg.cholesky(a, symmetrize_input=False)
    if transform == "vmap":
        implementations |= {name: jax.vmap(implementations[name]) for name in ("jaxops", "jax")}
    if gradient:
        implementations = {name: add_gradient(name, fn) for name, fn in implementations.items() if name != "numpy"}

    def make_inputs(rng: np.random.Generator) -> list[np.ndarray]:
        operands = _sample_operands(rng, op, batch_size, n)
        if not gradient:
            return operands
        return [sample_data(rng, (batch_size,) if "det" in op else operands[-1].shape), *operands]

    def mask_upper_gradient(result: list[np.ndarray], *inputs: np.ndarray) -> list[np.ndarray]:
        """Libraries differ in the gradient of the unused triangle."""
        return [result[0], np.tril(result[1]), result[2]]

    return Row(
        op,
        f"{transform}{', ' if transform else ''}{format_shape(batch_size)} of {n} x {n}",
        make_inputs,
        implementations,
        target=_get_target(op, n, gradient),
        tolerance=1e-3,
        summarize_result=mask_upper_gradient if gradient and op in TRIANGULAR_OPS else None,
        tier=tier,
    )


def generate_rows(sizes: SizeSampler) -> Iterator[Row]:
    def sample_batch(nominal: int, low: int, high: int) -> tuple[int, int]:
        """The batch size and the matrix order."""
        n = sizes.sample_in_range(nominal, low, high)
        return sizes.sample_count(2 * M // n**2), n

    # Each range is (nominal, low, high).
    tiny, small, medium, large = (3, 2, 4), (8, 5, 16), (32, 17, 32), (64, 33, 64)
    for order_range in [(2, 2, 2), (3, 3, 3), (4, 4, 4), (8, 5, 11), (16, 12, 20), (32, 21, 32), large, (128, 65, 200)]:
        yield _make_row("cholesky", *sample_batch(*order_range))
    for n in range(2, 65):
        yield _make_row("cholesky", *sample_batch(n, n, n), tier="sweep")
    yield _make_row("cholesky", 1, sizes.sample_in_range(1000, 500, 1500))
    yield _make_row("cholesky", *sample_batch(6, 5, 8), "vmap")
    for order_range in (tiny, small, medium):
        yield _make_row("cholesky", *sample_batch(*order_range), "gradient")
    for op in [op for op in IMPLEMENTATIONS if op != "cholesky"]:
        for order_range in ((4, 2, 4), (12, 5, 16), medium):
            yield _make_row(op, *sample_batch(*order_range))
        yield _make_row(op, *sample_batch(*small), "gradient")
    yield _make_row("solve", *sample_batch(*tiny), "vmap")
    yield _make_row("solve", *sample_batch(*tiny), "gradient")
    yield _make_row("solve", *sample_batch(*large))
    yield _make_row("inv", 1, sizes.sample_in_range(500, 300, 800))
