"""Jacobi's methods for `eigh` and `svd` of tiny real matrices, as elementwise arithmetic on whole batches.

A *sweep* rotates every pair of columns once. A pair that has converged gets the identity, so further sweeps leave a
converged matrix unchanged, and no result depends on the rest of the batch. Matrices are lists of columns.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxops._core.implementation import Implementation, LoweringContext, Outputs, define_jax_implementation
from jaxops._primitives.exponents import scale_by_power_of_two
from jaxops._primitives.linalg.householder import compute_dot, factor_columns, get_max_magnitude, scale_vector
from jaxops._primitives.linalg.small_matrices import Elements, stack_elements, unstack_elements
from jaxops._primitives.linalg.spectra import PIVOT_FRACTION, WORKING_EXPONENT, get_working_exponent
from jaxops._primitives.linalg.unrolled_decompositions import (
    Separator,
    fuse_stages,
    get_unprofitable_unrolling_reason,
    get_unsupported_unrolling_reason,
    map_aligned_batch,
)

# By the order of the matrices: two more than any of a million hard float32 matrices took. float64 gets two more again.
MAX_SWEEP_COUNTS = {1: 0, 2: 5, 3: 7, 4: 8}
# Rounding can keep a pair just above the tolerance. Within this factor of it, a matrix still counts as converged.
TOLERANCE_MARGIN = 4
# Above this order each sweep is its own kernel: as one, those of a 3 x 3 SVD take 40 s to compile.
MAX_LOOPLESS_ORDER = 2

# Maps the state, a pair of indices and a tolerance factor to a mask of the matrices in which that pair is coupled.
CouplingTest = Callable[[Any, int, int, float], jax.Array]


class Schedule(NamedTuple):
    """How the sweeps are arranged for XLA."""

    stops_early: bool = False
    is_fused: bool = False
    """There is no barrier between stages, so that a GPU runs a whole sweep in one kernel."""

    @property
    def separate(self) -> Separator:
        return fuse_stages if self.is_fused else lax.optimization_barrier


def define_jacobi_implementations(decompose: Callable[..., Outputs]) -> list[Implementation]:
    """The implementations that call `decompose(schedule, a, **params)`."""

    def run_until_converged(context: LoweringContext, a: jax.Array, **params: Any) -> Outputs:
        return map_aligned_batch(context, functools.partial(decompose, Schedule(stops_early=True), **params), a)

    def get_early_stop_reason(context: LoweringContext, a: Any, **_: Any) -> str | None:
        if context.is_partitioned:
            return "testing for convergence would be a collective"
        return get_unprofitable_unrolling_reason(context, a)

    return [
        define_jax_implementation(
            "jacobi",
            run_until_converged,
            platforms=("cpu",),
            get_unsupported_reason=get_unsupported_unrolling_reason,
            get_unprofitable_reason=get_early_stop_reason,
        ),
        # On an accelerator, testing for convergence would wait for the host.
        define_jax_implementation(
            "jacobi_fused",
            lambda context, a, **params: decompose(Schedule(is_fused=True), a, **params),
            platforms=("gpu",),
            get_unsupported_reason=get_unsupported_unrolling_reason,
            get_unprofitable_reason=get_unprofitable_unrolling_reason,
        ),
        define_jax_implementation(
            "jacobi_all_sweeps",
            lambda context, a, **params: decompose(Schedule(), a, **params),
            get_unsupported_reason=get_unsupported_unrolling_reason,
            get_unprofitable_reason=get_unprofitable_unrolling_reason,
        ),
    ]


def _run_sweeps(
    schedule: Schedule, rotate_pair: Callable[[Any, int, int], Any], is_coupled: CouplingTest, state: Any, n: int
) -> tuple[Any, jax.Array]:
    """The final state, and a mask of the matrices that have converged."""
    pairs, leaf = list(itertools.combinations(range(n), 2)), jax.tree.leaves(state)[0]
    sweep_count = MAX_SWEEP_COUNTS[n] + (2 if leaf.dtype == np.float64 else 0)

    def run_sweep(state: Any) -> Any:
        for pair in pairs:
            state = schedule.separate(rotate_pair(state, *pair))
        return state

    def find_coupled(state: Any, tolerance_factor: float) -> jax.Array:
        masks = (is_coupled(state, *pair, tolerance_factor) for pair in pairs)
        return functools.reduce(jnp.logical_or, masks, jnp.zeros_like(leaf, bool))

    def should_continue(carry: tuple[jax.Array, Any]) -> jax.Array:
        is_within_bound = carry[0] < sweep_count
        return is_within_bound & find_coupled(carry[1], 1).any() if schedule.stops_early else is_within_bound

    if schedule.is_fused and n <= MAX_LOOPLESS_ORDER:
        for _ in range(sweep_count):
            state = run_sweep(state)
    else:
        _, state = lax.while_loop(
            should_continue, lambda carry: (carry[0] + 1, run_sweep(carry[1])), (jnp.int32(0), state)
        )
    return state, ~find_coupled(state, TOLERANCE_MARGIN)


def _compute_tangent(first: jax.Array, second: jax.Array, coupling: jax.Array, is_coupled: jax.Array) -> jax.Array:
    """The tangent of the smaller angle that diagonalizes the symmetric 2 x 2 matrix with these elements."""
    ratio = 0.5 * (second - first) / jnp.where(is_coupled, coupling, 1)
    root = jnp.sqrt(1 + ratio * ratio)
    return jnp.where(is_coupled, 1, jnp.zeros_like(ratio)) / (ratio + jnp.where(ratio < 0, -root, root))


def _rotate_vectors(x: Sequence[Any], y: Sequence[Any], tangent: jax.Array) -> tuple[list[Any], list[Any]]:
    # Rutishauser's form. With a rounded cosine, the many small rotations would each lengthen the vectors.
    secant = jnp.sqrt(1 + tangent * tangent)
    sine, half_tangent = tangent / secant, tangent / (1 + secant)
    return (
        [p - sine * (q + half_tangent * p) for p, q in zip(x, y)],
        [q + sine * (p - half_tangent * q) for p, q in zip(x, y)],
    )


def _get_noise_floor(dtype: Any) -> float:
    """Elements of a normalized matrix below this count as zero."""
    return 2.0**WORKING_EXPONENT * float(jnp.finfo(dtype).eps) ** 1.5


def _normalize_elements(
    separate: Separator, elements: Sequence[jax.Array]
) -> tuple[list[jax.Array], jax.Array, jax.Array]:
    """The elements of matrices in the working range, the exponent that undoes that, and a mask of the finite ones."""
    is_finite = functools.reduce(jnp.logical_and, map(jnp.isfinite, elements))
    exponent, is_finite = separate((get_working_exponent(get_max_magnitude(elements)), is_finite))
    return [jnp.where(is_finite, scale_by_power_of_two(x, exponent), 0) for x in elements], -exponent, is_finite


def _make_identity(n: int, template: jax.Array) -> Elements:
    return [[jnp.full_like(template, i == j) for i in range(n)] for j in range(n)]


def _sort_columns(
    separate: Separator, keys: Sequence[jax.Array], columns: Elements
) -> tuple[list[jax.Array], Elements]:
    """Both, in the stable ascending order of `keys`."""
    items = [[key, *column] for key, column in zip(keys, columns)]
    for stop in range(len(items) - 1, 0, -1):
        for i in range(stop):
            is_inverted, pairs = items[i][0] > items[i + 1][0], list(zip(items[i], items[i + 1]))
            items[i] = [jnp.where(is_inverted, y, x) for x, y in pairs]
            items[i + 1] = [jnp.where(is_inverted, x, y) for x, y in pairs]
    items = separate(items)
    return [item[0] for item in items], [item[1:] for item in items]


def _compute_sign(vector: Sequence[jax.Array], status: jax.Array) -> jax.Array:
    """The factor that gives `vector` a positive pivot, or NaN with `status`."""
    threshold = PIVOT_FRACTION * get_max_magnitude(vector)
    pivot = functools.reduce(lambda later, x: jnp.where(jnp.abs(x) >= threshold, x, later), reversed(vector))
    return jnp.where(pivot < 0, status - 1, status + 1)


def _apply_signs(columns: Elements, signs: Sequence[jax.Array]) -> Elements:
    """The sign of a zero depends on the number of sweeps, so all zeros become positive."""
    return [[jnp.where(x * sign == 0, 0, x * sign) for x in column] for column, sign in zip(columns, signs)]


def _finish_outputs(schedule: Schedule, *outputs: Any) -> Any:
    """A GPU computes the elements of all outputs in one kernel only if no concatenation is fused with them."""
    return lax.optimization_barrier(outputs) if schedule.is_fused else outputs


def run_two_sided_jacobi(schedule: Schedule, matrices: jax.Array, *, lower: bool, symmetrize: bool) -> Outputs:
    """The outputs of `eigh`."""
    rows, n, dtype = unstack_elements(matrices), matrices.shape[-1], matrices.dtype
    indices = list(itertools.combinations_with_replacement(range(n), 2))
    elements, exponent, is_finite = _normalize_elements(
        schedule.separate,
        [
            0.5 * rows[i][j] + 0.5 * rows[j][i] if symmetrize and i != j else rows[j][i] if lower else rows[i][j]
            for i, j in indices
        ],
    )

    def is_coupled(state: Any, p: int, q: int, tolerance_factor: float) -> jax.Array:
        a, tolerance = state[0], tolerance_factor * float(jnp.finfo(dtype).eps) / 4
        return jnp.abs(a[p, q]) > tolerance * (jnp.abs(a[p, p]) + jnp.abs(a[q, q])) + _get_noise_floor(dtype)

    def rotate_pair(state: Any, p: int, q: int) -> Any:
        a, vectors = dict(state[0]), list(state[1])
        tangent = _compute_tangent(a[p, p], a[q, q], a[p, q], is_coupled(state, p, q, 1))
        change = tangent * a[p, q]
        a[p, p], a[q, q], a[p, q] = a[p, p] - change, a[q, q] + change, jnp.where(tangent == 0, a[p, q], 0)
        keys = [[(min(i, j), max(i, j)) for i in range(n) if i not in (p, q)] for j in (p, q)]
        first, second = ([a[key] for key in column_keys] for column_keys in keys)
        for column_keys, column in zip(keys, _rotate_vectors(first, second, tangent)):
            a.update(zip(column_keys, column))
        vectors[p], vectors[q] = _rotate_vectors(vectors[p], vectors[q], tangent)
        return a, vectors

    state = dict(zip(indices, elements)), _make_identity(n, elements[0])
    (a, vectors), has_converged = _run_sweeps(schedule, rotate_pair, is_coupled, state, n)
    status = jnp.where(is_finite & has_converged, jnp.zeros((), dtype), jnp.nan)
    values, vectors = _sort_columns(schedule.separate, [a[i, i] for i in range(n)], vectors)
    signs = schedule.separate([_compute_sign(vector, status) for vector in vectors])
    values = [scale_by_power_of_two(x, exponent) + status for x in values]
    values, vectors = _finish_outputs(schedule, values, _apply_signs(vectors, signs))
    return {"values": jnp.stack(values, -1), "vectors": stack_elements(vectors, transposed=True)}


def run_one_sided_jacobi(schedule: Schedule, matrices: jax.Array) -> Outputs:
    """The outputs of `svd`. Rotations make the longer vectors orthogonal, and QR normalizes them, at any rank."""
    is_wide, dtype = matrices.shape[-2] < matrices.shape[-1], matrices.dtype
    k, length = sorted(matrices.shape[-2:])
    columns = unstack_elements(matrices) if is_wide else list(zip(*unstack_elements(matrices)))
    elements, exponent, is_finite = _normalize_elements(schedule.separate, [x for column in columns for x in column])

    def compute_gram_elements(state: Any, p: int, q: int) -> list[jax.Array]:
        return [compute_dot(state[0][i], state[0][j]) for i, j in ((p, p), (q, q), (p, q))]

    def is_coupled(state: Any, p: int, q: int, tolerance_factor: float) -> jax.Array:
        first, second, coupling = compute_gram_elements(state, p, q)
        # The squares are scaled down, since the fourth powers of the working range overflow.
        unit, tolerance = 2.0**-24, tolerance_factor * 1.5 * float(jnp.finfo(dtype).eps)
        is_oblique = (coupling * (unit / tolerance)) ** 2 > (first * unit) * (second * unit)
        return is_oblique & (jnp.minimum(first, second) > (tolerance_factor * _get_noise_floor(dtype)) ** 2)

    def rotate_pair(state: Any, p: int, q: int) -> Any:
        first, second, coupling = compute_gram_elements(state, p, q)
        tangent = _compute_tangent(first, second, coupling, is_coupled(state, p, q, 1))
        rotated = tuple(map(list, state))
        for vectors in rotated:
            vectors[p], vectors[q] = _rotate_vectors(vectors[p], vectors[q], tangent)
        return rotated

    state = [elements[j * length : (j + 1) * length] for j in range(k)], _make_identity(k, elements[0])
    (columns, short), has_converged = _run_sweeps(schedule, rotate_pair, is_coupled, state, k)
    status = jnp.where(is_finite & has_converged, jnp.zeros((), dtype), jnp.nan)
    keys = [-jnp.sqrt(compute_dot(scaled, scaled)) * scale for scaled, scale in map(scale_vector, columns)]
    # QR reads the sign of a zero, which depends on the number of sweeps.
    stacked = [[jnp.where(x == 0, 0, x) for x in column] + vector for column, vector in zip(columns, short)]
    keys, stacked = _sort_columns(schedule.separate, schedule.separate(keys), stacked)
    q, r = factor_columns([column[:length] for column in stacked], k, schedule.separate)
    long = [[jnp.where(r[j][j] < 0, -x, x) for x in q[j]] for j in range(k)]
    short = [column[length:] for column in stacked]
    u, v = (short, long) if is_wide else (long, short)
    signs = schedule.separate([_compute_sign(vector, status) for vector in v])
    values = [scale_by_power_of_two(-key, exponent) + status for key in keys]
    values, u, v = _finish_outputs(schedule, values, _apply_signs(u, signs), _apply_signs(v, signs))
    return {"values": jnp.stack(values, -1), "u": stack_elements(u, transposed=True), "vh": stack_elements(v)}
