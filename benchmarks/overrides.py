"""Time each primitive that jaxops.install() covers against JAX's own rule, on random shapes, dtypes and parameters."""

import argparse
import contextlib
import functools
import math
import statistics
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxops
from benchmarks.programs.measurement import compile_program
from benchmarks.programs.program import MIN_RATIO, Kind, Program, Workload
from benchmarks.support.formatting import format_number

VARIANTS = ("installed", "portable")


def sample_length(rng: np.random.Generator, low: float, high: float) -> int:
    return round(math.exp(rng.uniform(math.log(low), math.log(max(low, high)))))


def sample_array(rng: np.random.Generator) -> tuple[np.ndarray, int]:
    """An array of 2,000 to 1,000,000 elements, and one of its axes."""
    size = sample_length(rng, 2e3, 1e6)
    length = sample_length(rng, 2, size)
    width = sample_length(rng, 2, min(size / length, 200)) if rng.random() < 0.3 else None
    shape = (max(size // length // (width or 1), 1), length, *filter(None, [width]))
    return rng.normal(0, 50, shape).astype(rng.choice(["float32", "float32", "int32"])), 1


def sample_matrices(rng: np.random.Generator) -> np.ndarray:
    order = sample_length(rng, 1, 100)
    a = rng.normal(size=(sample_length(rng, 32, 5e5 / order**2), order, order))
    return a @ a.mT / order + 3 * np.eye(order)


def sample_sort(rng: np.random.Generator) -> Workload:
    (x, axis), operand_count = sample_array(rng), rng.integers(1, 4)
    sort = functools.partial(lax.sort, dimension=axis, num_keys=int(rng.integers(operand_count)) + 1)
    return sort, ([rng.permuted(x, axis=axis) for _ in range(operand_count)],)


def sample_top_k(rng: np.random.Generator) -> Workload:
    x, axis = sample_array(rng)
    return functools.partial(lax.top_k, k=sample_length(rng, 1, min(x.shape[axis], 500)), axis=axis), (x,)


def sample_cumsum(rng: np.random.Generator) -> Workload:
    x, axis = sample_array(rng)
    return functools.partial(lax.cumsum, axis=axis, reverse=rng.random() < 0.5), (x,)


def sample_triangular_solve(rng: np.random.Generator) -> Workload:
    a, flags = sample_matrices(rng), {name: rng.random() < 0.5 for name in ("left_side", "lower", "transpose_a")}
    b = a[..., : rng.choice([1, a.shape[-1], sample_length(rng, 1, a.shape[-1])])]
    return functools.partial(lax.linalg.triangular_solve, **flags), (a, b if flags["left_side"] else b.mT)


def sample_dot_general(rng: np.random.Generator) -> Workload:
    lengths = dict(zip("nijk", (sample_length(rng, 16, 2e4), *rng.integers(2, 9, 3))))
    layouts = rng.choice(["nik", "nki"]), rng.choice(["nkj", "njk"])
    operands = tuple(rng.normal(size=[lengths[name] for name in layout]) for layout in layouts)
    return functools.partial(jnp.einsum, ",".join(layouts) + "->nij"), operands


def sample_convolution(rng: np.random.Generator) -> Workload:
    channel_count, side, tap_count = sample_length(rng, 2, 200), sample_length(rng, 8, 48), sample_length(rng, 1, 7)
    layout, strides = rng.choice(["NHWC", "NCHW"]), (int(rng.integers(1, 3)),) * 2
    lengths = {"N": sample_length(rng, 1, 4), "C": channel_count}
    x = rng.normal(size=[lengths.get(name, side) for name in layout])
    filters = rng.normal(size=(tap_count, tap_count, 1, channel_count * rng.choice([1, 1, 2, 8])))

    def convolve_images(x: jax.Array, filters: jax.Array) -> jax.Array:
        return lax.conv_general_dilated(
            x, filters, strides, "SAME", None, None, (layout, "HWIO", layout), channel_count
        )

    gradient = jax.grad(lambda *operands: (convolve_images(*operands) ** 2).sum(), (0, 1))
    return gradient if rng.random() < 0.5 else convolve_images, (x, filters)


def sample_scatter_add(rng: np.random.Generator) -> Workload:
    count = sample_length(rng, 1e5, 3e6)
    table = np.zeros(sample_length(rng, 2, count / 8), rng.choice(["float32", "int32"]))
    arguments = table, rng.integers(len(table), size=count), rng.integers(5, size=count).astype(table.dtype)
    return lambda table, ids, updates: table.at[ids].add(updates), arguments


def sample_decomposition(rng: np.random.Generator, name: str) -> Workload:
    """Signs differ between implementations, so the results of `eigh` and `svd` are those that do not have one."""
    a = sample_matrices(rng)
    a = (
        a
        if name == "eigh"
        else rng.choice([np.asarray, np.matrix_transpose])(a[..., : sample_length(rng, 1, a.shape[-1])])
    )
    functions = {
        "eigh": jnp.linalg.eigvalsh,
        "svd": rng.choice([jnp.linalg.svdvals, jnp.linalg.pinv]),
        "qr": jnp.linalg.qr,
    }
    return functions[name], (a,)


def sample_threefry(rng: np.random.Generator) -> Workload:
    key_count = sample_length(rng, 2, 1e5) if rng.random() < 0.5 else 1
    length, sample = sample_length(rng, 1, 1e6 / key_count), rng.choice([jax.random.uniform, jax.random.normal])
    keys = jax.random.split(jax.random.key(0), key_count)
    return jax.vmap(lambda key: sample(jax.random.split(key)[1], (length,))), (keys,)


SAMPLERS: dict[str, Callable[[np.random.Generator], Workload]] = {
    "sort": sample_sort,
    "top_k": sample_top_k,
    "cumsum": sample_cumsum,
    "cholesky": lambda rng: (lax.linalg.cholesky, (sample_matrices(rng),)),
    "triangular_solve": sample_triangular_solve,
    "lu": lambda rng: (lax.linalg.lu, (sample_matrices(rng),)),
    **{name: functools.partial(sample_decomposition, name=name) for name in ("eigh", "svd", "qr")},
    "dot_general": sample_dot_general,
    "conv_general_dilated": sample_convolution,
    "scatter_add": sample_scatter_add,
    "threefry": sample_threefry,
}


def is_replaced(call: Workload, variant: str) -> bool:
    with jaxops.portable() if variant == "portable" else contextlib.nullcontext():
        return any(decision.reason is None for decision in jaxops.explain(call[0], *call[1]).jax_primitives)


def measure_ratios(name: str, call: Workload, seconds: float) -> dict[str, float]:
    """Stock JAX's time over each variant's, for the variants that replace the primitive."""
    if not (variants := [variant for variant in VARIANTS if is_replaced(call, variant)]):
        return {}
    compiled = compile_program(Program(name, Kind.COVERED, lambda rng, sizes: call, tolerance=1e-3))
    compiled.verify_results()
    times = compiled.measure_times(seconds)
    return {variant: times["stock"] / times[variant] for variant in variants}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.overrides", description=__doc__)
    parser.add_argument("--primitive", nargs="+", choices=SAMPLERS, default=list(SAMPLERS))
    parser.add_argument("--count", type=int, default=20, help="calls for each primitive (default 20)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=0.04, help="time for each variant of a call (default 0.04)")
    options = parser.parse_args()
    print("| Primitive | Replaced calls | Mean | Minimum | Base install: calls | Mean | Minimum |")
    for name in options.primitive:
        rng, ratios = np.random.default_rng(options.seed), {variant: [] for variant in VARIANTS}
        for _ in range(options.count):
            call = SAMPLERS[name](rng)
            for variant, ratio in measure_ratios(name, call, options.seconds).items():
                ratios[variant].append(ratio)
                if ratio < MIN_RATIO:
                    types = [str(jax.typeof(x)) for x in jax.tree.leaves(call[1])]
                    print(f"slow: {name} {variant} {ratio:.2f}", *types, getattr(call[0], "keywords", ""), flush=True)
        cells = [name]
        for values in ratios.values():
            statistic_cells = (format_number(f(values)) if values else "" for f in (statistics.geometric_mean, min))
            cells += [str(len(values)), *statistic_cells]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
