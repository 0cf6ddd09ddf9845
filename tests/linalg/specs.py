"""Specs of the linear algebra ops."""

import functools

import jax.scipy.linalg
import numpy as np
import scipy.linalg

import jaxops.numpy
import jaxops.scipy
from jaxops import linalg
from jaxops.paddle import run_op
from jaxops.testing import Case, Derivatives, hermitian
from tests.arrays import sample_normal
from tests.cost.probes import make_placeholder, make_shared_operand_probe
from tests.linalg import matrices
from tests.linalg.matrices import sample_general, sample_positive_definite
from tests.project_spec import ProjectSpec

SAMPLED_MATRIX_DTYPES = ("float32", "float32", "float32", "float64", "complex64")


def sample_matrices(sampler):
    """Hermitian and diagonally dominant, so they are positive definite and their triangles are well conditioned."""
    order = sampler.sample_count(min(sampler.element_count**0.5, 300))
    batch_shape = sampler.choose((), *[(sampler.element_count // order**2,)] * 5)
    a = sampler.sample_values((*batch_shape, order, order), sampler.choose(*SAMPLED_MATRIX_DTYPES))
    return (a + a.conj().mT) / (8 * order) + 2 * np.eye(order, dtype=a.dtype)


def sample_system(sampler):
    a = sample_matrices(sampler)
    column_count = sampler.choose(1, sampler.sample_count(2 * a.shape[-1]))
    return a, sampler.sample_values((*a.shape[:-1], column_count), a.dtype.name)


def sample_matrix_case(sampler):
    return Case(sample_matrices(sampler))


def sample_cho_solve_case(sampler):
    factor, b = sample_system(sampler)
    return Case((factor, True), b)


def solve_positive_definite(a, b, lower=False):
    triangle = np.tril(a, -1) if lower else np.triu(a, 1)
    return matrices.solve(np.tril(np.triu(a)) + triangle + triangle.conj().mT, b)


def sample_dominant(batch_shape, n):
    """Each column has one dominant element, so a finite difference does not change the pivots."""
    return np.roll(4 * np.eye(n, dtype="float32"), 2, 0) + sample_normal((*batch_shape, n, n)) / 4


def lu_factor(a):
    if not a.size:
        return a, np.zeros((*a.shape[:-2], min(a.shape[-2:])), np.int32)
    factor, pivots = scipy.linalg.lu_factor(matrices.to_double_precision(a))
    return factor.astype(a.dtype), pivots.astype(np.int32)


def lu_solve(factor, pivots, b, trans=0):
    n = factor.shape[-1]
    a = (np.tril(matrices.to_double_precision(factor), -1) + np.eye(n)) @ np.triu(factor)
    pivots = np.broadcast_to(pivots, a.shape[:-1])
    for index in np.ndindex(a.shape[:-2]):
        for i in reversed(range(n)):
            a[index][[i, pivots[index][i]]] = a[index][[pivots[index][i], i]]
    return matrices.solve([a, a.mT, a.mT.conj()][trans], b).astype(factor.dtype)


def make_lu_solve_case(a, b, **options):
    """Flipping pivots, as the default second element of a `vmap` batch does, would make them invalid."""
    return Case(*lu_factor(a), b, **options).beside(*lu_factor(a[..., ::-1, :]), b / 2, **options)


def sample_lu_solve_case(sampler):
    a, b = sample_system(sampler)
    # SciPy loops over a batch in Python, so a long batch repeats its first matrices.
    factor, pivots = lu_factor(a.reshape(-1, *a.shape[-2:])[:1024, ::-1])
    return Case(np.resize(factor, a.shape), np.resize(pivots, a.shape[:-1]), b, trans=sampler.choose(0, 1))


def matrix_power(a, n):
    return np.linalg.matrix_power(matrices.to_double_precision(a), n).astype(a.dtype)


# The two triangles differ, so reading the wrong one changes the result.
ASYMMETRIC = np.tril(sample_positive_definite((3,), 3)) + np.triu(sample_positive_definite((3,), 3), 1) / 2
NON_SQUARE_ERRORS = [
    Case(sample_normal((2, 3))).raises(ValueError, r"square matrices.*\(2, 3\)"),
    Case(sample_normal(3)).raises(ValueError, "square matrices"),
]
SWAPS = np.int32([2, 1, 2])
SECOND_ORDER = Derivatives(order=2)
SECOND_ORDER_IN_BOTH_OPERANDS = Derivatives(wrt=(0, 1), order=2)
TOLERANCE = 2e-5
LARGE_MATRIX, COLUMN = make_placeholder(200, 200), make_placeholder(200, 1)

SPECS = [
    ProjectSpec(
        linalg.cholesky,
        matrices.cholesky,
        cases=[
            Case(sample_positive_definite((53,), 5)).reaches("cpu:cholesky"),
            Case(sample_positive_definite((2,), 3, "complex64"), upper=True, return_info=True),
            Case(sample_positive_definite((2,), 7)),  # an order that only `unrolled_large` unrolls
        ],
        more_cases=[
            Case(sample_positive_definite((), 3)).avoids("cpu:cholesky"),
            Case(sample_positive_definite((), 5, "float64"), upper=True),
            Case(ASYMMETRIC),
            Case(np.stack([ASYMMETRIC, 2 * ASYMMETRIC]), upper=True),
            Case(sample_positive_definite((32,), 70), upper=True, return_info=True).reaches("cpu:cholesky"),
            Case(sample_positive_definite((16,), 65)).avoids("cpu:cholesky"),
            Case(np.zeros((0, 3, 3), "float32"), return_info=True),
            Case(np.zeros((2, 0, 0), "float32"), return_info=True),
        ],
        dtypes=["bfloat16", "float64"],
        derivatives=Derivatives(order=2, perturb={0: hermitian}),
        errors=[*NON_SQUARE_ERRORS, Case(ASYMMETRIC, upper="L").raises(TypeError, "`upper` must be True or False")],
        tolerance=TOLERANCE,
        sample_case=sample_matrix_case,
        paddle_fn=lambda a: run_op("cholesky", {"X": a}, {}),
    ),
    ProjectSpec(
        linalg.solve_triangular,
        matrices.solve_triangular,
        cases=[
            Case(sample_positive_definite((70,), 4), sample_normal((70, 4, 2)), lower=False).reaches(
                "cpu:triangular_solve"
            ),
            Case(
                sample_general((), 3, "complex64"),
                sample_normal((17, 3, 1), "complex64"),
                lower=True,
                trans=1,
                unit_diagonal=True,
            ),
        ],
        more_cases=[
            Case(sample_positive_definite((16,), 48), sample_normal(48), lower=True, trans=2).reaches(
                "cpu:triangular_solve"
            ),
            Case(sample_positive_definite((32,), 90), sample_normal(90), lower=True).reaches("cpu:triangular_solve"),
            Case(sample_positive_definite((16,), 65), sample_normal(65), lower=True).avoids("cpu:triangular_solve"),
            Case(sample_positive_definite((), 2), np.zeros((2, 0), "float32"), lower=True),
            Case(sample_positive_definite((2,), 9), sample_normal((2, 9, 1)), lower=True),
        ],
        dtypes=["float64"],
        derivatives=SECOND_ORDER_IN_BOTH_OPERANDS,
        errors=[
            Case(ASYMMETRIC, sample_normal(3)).raises(TypeError, "lower"),
            Case(ASYMMETRIC, sample_normal(3), lower=True, trans=3).raises(ValueError, "`trans` must be"),
            Case(ASYMMETRIC, sample_normal((3, 3)), lower=True).raises(ValueError, "could hold vectors or matrices"),
            Case(ASYMMETRIC, sample_normal(4), lower=True).raises(ValueError, r"need `b` of shape \(3,\)"),
        ],
        tolerance=TOLERANCE,
        sample_case=lambda sampler: Case(*sample_system(sampler), lower=sampler.choose(True, False)),
        paddle_fn=lambda a, b, lower: run_op("triangular_solve", {"X": a, "Y": b}, {"upper": not lower}),
        cost_probes=[make_shared_operand_probe(Case(LARGE_MATRIX, COLUMN, lower=True), mapped_index=1)],
    ),
    ProjectSpec(
        linalg.cho_solve,
        matrices.cho_solve,
        cases=[Case((sample_positive_definite((70,), 4), True), sample_normal(4)).reaches("cpu:triangular_solve")],
        more_cases=[
            Case((sample_positive_definite((2, 1), 3, "complex64"), False), sample_normal((4, 3, 2), "complex64"))
        ],
        derivatives=SECOND_ORDER_IN_BOTH_OPERANDS,
        errors=[Case(ASYMMETRIC, sample_normal(3)).raises(TypeError, r"a pair \(factor, lower\)")],
        tolerance=TOLERANCE,
        sample_case=sample_cho_solve_case,
        cost_probes=[make_shared_operand_probe(Case((LARGE_MATRIX, True), COLUMN), mapped_index=1)],
    ),
    ProjectSpec(
        linalg.solve,
        matrices.solve,
        cases=[Case(sample_general((50,), 5), sample_normal((50, 5, 2))).reaches("cpu:solve")],
        more_cases=[
            Case(sample_general((), 9), sample_normal((70, 9, 2))).reaches("cpu:solve"),
            Case(sample_general((3, 1), 9), sample_normal((40, 9, 1))).avoids("cpu:solve"),
            Case(sample_general((30, 1), 6), sample_normal((3, 6, 2))).reaches("cpu:solve"),
            Case(sample_general((0,), 2), sample_normal(2)),
        ],
        dtypes=["float16", "float64"],
        derivatives=SECOND_ORDER_IN_BOTH_OPERANDS,
        errors=[
            Case(sample_general((5,), 3), sample_normal((5, 3))).raises(ValueError, r"pass b\[..., None\]"),
            Case(sample_general((5,), 3), sample_normal((4, 3, 1))).raises(ValueError, "batch axes must broadcast"),
        ],
        tolerance=TOLERANCE,
        sample_case=lambda sampler: Case(*sample_system(sampler)),
        cost_probes=[make_shared_operand_probe(Case(LARGE_MATRIX, COLUMN), mapped_index=1)],
    ),
    ProjectSpec(
        linalg.inv,
        matrices.inv,
        cases=[Case(sample_general((5, 10), 5)).reaches("cpu:lu")],
        more_cases=[Case(np.zeros((2, 0, 0), "float32"))],
        dtypes=["float64"],
        derivatives=SECOND_ORDER,
        errors=NON_SQUARE_ERRORS,
        tolerance=TOLERANCE,
        sample_case=sample_matrix_case,
    ),
    ProjectSpec(
        linalg.det,
        matrices.det,
        cases=[Case(sample_general((50,), 5)).reaches("cpu:lu")],
        more_cases=[
            *(Case(sample_general((400,), n)).avoids("cpu:lu") for n in (1, 2, 3)),
            *(Case(sample_general((400,), 2, dtype)).avoids("cpu:lu") for dtype in ("float64", "complex64")),
            Case(sample_general((9,), 64)).reaches("cpu:lu"),
            Case(sample_general((16,), 65)).avoids("cpu:lu"),
            Case(np.zeros((2, 0, 0), "float32")),
        ],
        derivatives=SECOND_ORDER,
        errors=NON_SQUARE_ERRORS,
        tolerance=TOLERANCE,
        sample_case=sample_matrix_case,
    ),
    ProjectSpec(
        linalg.slogdet,
        matrices.slogdet,
        cases=[Case(sample_general((2,), 3, "complex64") * 2)],
        more_cases=[
            Case(sample_general((300,), 2, "float64") * 2).reaches("cpu:lu"),
            Case(sample_general((), 3) * 2, method="qr"),
        ],
        derivatives=SECOND_ORDER,
        errors=[*NON_SQUARE_ERRORS, Case(ASYMMETRIC, method="svd").raises(ValueError, "`method` must be")],
        tolerance=TOLERANCE,
        sample_case=sample_matrix_case,
    ),
    ProjectSpec(
        lambda a, **options: linalg.cho_factor(a, **options)[0],
        lambda a, lower=False: matrices.cholesky(a, upper=not lower),
        name="cho_factor",
        cases=[Case(sample_positive_definite((53,), 5)).reaches("cpu:cholesky"), Case(ASYMMETRIC, lower=True)],
        more_cases=[Case(ASYMMETRIC), Case(np.zeros((2, 0, 0), "float32"))],
        dtypes=["bfloat16", "complex64"],
        derivatives=SECOND_ORDER,
        errors=[*NON_SQUARE_ERRORS, Case(ASYMMETRIC, lower="L").raises(TypeError, "cho_factor: `lower` must be")],
        tolerance=TOLERANCE,
        sample_case=lambda sampler: Case(sample_matrices(sampler), lower=sampler.choose(True, False)),
        jax_counterpart=lambda a, lower: jax.scipy.linalg.cho_factor(a, lower)[0],
    ),
    ProjectSpec(
        linalg.lu_factor,
        lu_factor,
        cases=[Case(sample_dominant((50,), 5)).reaches("cpu:lu")],
        more_cases=[
            *(Case(sample_normal(shape)) for shape in [(2, 5, 3), (3, 5), (40, 1, 1)]),
            *(Case(np.zeros(shape, "float32")) for shape in [(0, 3, 3), (2, 0, 0)]),
            Case(sample_general((40,), 3, "complex64")),
        ],
        dtypes=["bfloat16"],
        derivatives=SECOND_ORDER,
        errors=[Case(sample_normal(3)).raises(ValueError, r"must hold matrices.*\(3,\)")],
        tolerance=TOLERANCE,
        sample_case=lambda sampler: Case(sample_matrices(sampler)[..., ::-1, :]),
    ),
    ProjectSpec(
        lambda factor, pivots, b, **options: linalg.lu_solve((factor, pivots), b, **options),
        lu_solve,
        name="lu_solve",
        cases=[
            make_lu_solve_case(sample_general((50,), 5), sample_normal((50, 5, 2))).reaches("cpu:solve"),
            make_lu_solve_case(sample_general((), 3, "complex64"), sample_normal((2, 3, 1), "complex64"), trans=2),
        ],
        more_cases=[
            make_lu_solve_case(sample_general((20,), 9), sample_normal(9), trans=1).reaches("cpu:solve"),
            Case(ASYMMETRIC, SWAPS, sample_normal((4, 1, 3, 2))),
            Case(np.zeros((2, 0, 0), "float32"), np.zeros((2, 0), "int32"), np.zeros((2, 0, 3), "float32")),
        ],
        dtypes=["float16"],
        derivatives=Derivatives(wrt=(0, 2), order=2),
        errors=[
            Case(ASYMMETRIC, SWAPS[:2], sample_normal(3)).raises(ValueError, r"got \(3, 3, 3\) and \(2,\)"),
            Case(ASYMMETRIC, np.float32(SWAPS), sample_normal(3)).raises(TypeError, "must hold integers"),
            Case(ASYMMETRIC, SWAPS + 1, sample_normal(3)).eager_only().raises(ValueError, "Subtract 1"),
            Case(ASYMMETRIC, SWAPS, sample_normal(3), trans=3).raises(ValueError, "`trans` must be"),
            Case(ASYMMETRIC, SWAPS, sample_normal((3, 3))).raises(ValueError, "could hold vectors or matrices"),
        ],
        tolerance=TOLERANCE,
        sample_case=sample_lu_solve_case,
        jax_counterpart=lambda factor, pivots, b, trans=0: jax.scipy.linalg.lu_solve((factor, pivots), b, trans),
        cost_probes=[
            make_shared_operand_probe(Case(LARGE_MATRIX, np.arange(200, dtype="int32"), COLUMN), mapped_index=2)
        ],
    ),
    ProjectSpec(
        functools.partial(jaxops.scipy.linalg.solve, assume_a="pos"),
        solve_positive_definite,
        name="solve_positive_definite",
        cases=[
            Case(sample_positive_definite((50,), 5), sample_normal((50, 5, 2))).reaches("cpu:cholesky"),
            Case(sample_positive_definite((2,), 3, "complex64"), sample_normal(3, "complex64"), lower=True),
        ],
        more_cases=[Case(ASYMMETRIC, sample_normal((4, 1, 3, 2)), lower=lower) for lower in (False, True)],
        dtypes=["float16"],
        derivatives=Derivatives(wrt=(0, 1), order=2, perturb={0: hermitian}),
        errors=[Case(ASYMMETRIC, sample_normal(3), assume_a="banded").raises(ValueError, "`assume_a` must be")],
        tolerance=TOLERANCE,
        sample_case=lambda sampler: Case(*sample_system(sampler)),
        jax_counterpart=functools.partial(jax.scipy.linalg.solve, assume_a="pos"),
        cost_probes=[make_shared_operand_probe(Case(LARGE_MATRIX, COLUMN), mapped_index=1)],
    ),
    ProjectSpec(
        jaxops.numpy.linalg.matrix_power,
        matrix_power,
        cases=[Case(sample_general((50,), 5), -2).reaches("cpu:lu")],
        more_cases=[Case(ASYMMETRIC, n) for n in (-1, 0, 3)],
        derivatives=Derivatives(),
        errors=[Case(sample_normal((2, 3)), -1).raises(TypeError, "must be square")],
        tolerance=TOLERANCE,
        sample_case=lambda sampler: Case(sample_matrices(sampler), -2),
    ),
]
