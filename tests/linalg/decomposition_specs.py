"""Specs of the decompositions, and of the ops that are built on them."""

import functools

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np
import scipy.linalg

import jaxops.scipy
from jaxops import linalg
from jaxops.testing import Case, Derivatives
from tests.arrays import sample_normal
from tests.cost.probes import make_placeholder, make_shared_operand_probe
from tests.linalg.matrices import sample_positive_definite, to_double_precision, transpose_conjugate
from tests.linalg.specs import NON_SQUARE_ERRORS, SAMPLED_MATRIX_DTYPES
from tests.linalg.spectra import compute_sign_factors, sample_separated
from tests.project_spec import ProjectSpec


def run_in_double_precision(reference):
    """Run `reference` on arrays of double precision, and give its floats the precision of the first one."""

    @functools.wraps(reference)
    def run_reference(a, *arguments, **options):
        arguments = (to_double_precision(x) if isinstance(x, np.ndarray) else x for x in arguments)
        dtypes = {"f": jnp.finfo(a.dtype).dtype, "c": a.dtype}
        result = reference(to_double_precision(a), *arguments, **options)
        return jax.tree.map(lambda x: x.astype(dtypes.get(x.dtype.kind, x.dtype)), result)

    return run_reference


def get_hermitian_part(a):
    return (a + transpose_conjugate(a)) / 2


@run_in_double_precision
def eigh(a, UPLO=None, symmetrize_input=True):
    values, vectors = np.linalg.eigh(get_hermitian_part(a) if symmetrize_input else a, UPLO or "L")
    return values, vectors * compute_sign_factors(vectors)


@run_in_double_precision
def svd(a, full_matrices=True, compute_uv=True, hermitian=False, subset_by_index=None):
    u, values, vh = np.linalg.svd(get_hermitian_part(a) if hermitian else a, full_matrices=False)
    signs, subset = compute_sign_factors(vh.mT), slice(*subset_by_index or [None])
    u, values, v = (x[..., subset] for x in (u * signs.conj(), values, vh.mT * signs))
    if full_matrices:
        u, v = (np.concatenate([x, np.linalg.qr(x, "complete").Q[..., x.shape[-1] :]], -1) for x in (u, v))
    return (u, values, v.mT) if compute_uv else values


@run_in_double_precision
def pinv(a, rtol=None, hermitian=False):
    return np.linalg.pinv(get_hermitian_part(a) if hermitian else a, rtol=1e-5 if rtol is None else rtol)


@run_in_double_precision
def lstsq(a, b, rcond=1e-5):
    columns, values = b[..., None] if b.ndim in (1, a.ndim - 1) else b, np.linalg.svdvals(a)
    x = np.linalg.pinv(a, rtol=rcond) @ columns
    residuals, rank = (np.abs(columns - a @ x) ** 2).sum(-2), (values > rcond * values[..., :1]).sum(-1)
    return x if columns is b else x[..., 0], residuals, np.asarray(rank), values


@run_in_double_precision
def polar(a, side="right"):
    u, values, vh = np.linalg.svd(a, full_matrices=False)
    basis = transpose_conjugate(vh) if side == "right" else u
    return u @ vh, basis * values[..., None, :] @ transpose_conjugate(basis)


@run_in_double_precision
def exponentiate_hermitian(a):
    values, vectors = np.linalg.eigh(get_hermitian_part(a))
    return vectors * np.exp(values)[..., None, :] @ transpose_conjugate(vectors)


def exponentiate_with_jax(a):
    values, vectors = jnp.linalg.eigh(a)
    return vectors * jnp.exp(values)[..., None, :] @ vectors.mT.conj()


def solve_with_jax(a, b):
    return jnp.vectorize(jnp.linalg.lstsq, signature="(m,n),(m,k)->(n,k),(k),(),(r)")(a, b)


@run_in_double_precision
def compute_generalized_eigenvalues(a, b, type=1):
    return scipy.linalg.eigh(*np.broadcast_arrays(get_hermitian_part(a), get_hermitian_part(b)), type=type)[0]


def sample_matrices(sampler, max_order=300, extra_row_counts=(0,)):
    """Near a diagonal matrix with separated values, so that rounding changes no sign."""
    n = sampler.sample_count(min(sampler.element_count**0.5, max_order))
    m = n + sampler.choose(*extra_row_counts)
    batch_shape = sampler.choose((), *[(max(sampler.element_count // (m * n), 1),)] * 5)
    a = sampler.sample_values((*batch_shape, m, n), sampler.choose(*SAMPLED_MATRIX_DTYPES))
    return a / (16 * m) + (np.eye(m, n) * np.linspace(2, 1, n)).astype(a.dtype)


def sample_rectangular_case(sampler, max_order=300, **options):
    return Case(
        sampler.choose(np.asarray, np.matrix_transpose)(sample_matrices(sampler, max_order, (0, 0, 1, 9))), **options
    )


def sample_lstsq_case(sampler):
    a = sample_matrices(sampler, extra_row_counts=(3, 30))
    return Case(a, sampler.sample_values((*a.shape[:-1], sampler.choose(1, 3)), a.dtype.name))


# The error of a vector grows with the order, since the gaps between values shrink.
MAX_VECTOR_ORDER = 12
SYMMETRIC, SQUARE = sample_separated((45,), 5, 5, is_hermitian=True), sample_separated((45,), 5, 5)
TALL, WIDE = sample_separated((37,), 7, 5), sample_separated((37,), 5, 6)
EMPTY_CASES = [Case(np.zeros(shape, "float32")) for shape in ((0, 5, 5), (2, 0, 0))]
EMPTY_RECTANGULAR_CASES = [Case(np.zeros(shape, "float32")) for shape in ((0, 5, 6), (2, 0, 3), (3, 0))]
VECTOR_ERRORS = [Case(sample_normal(3)).raises(ValueError, r"must hold matrices.*\(3,\)")]
RANK_ONE = np.float32([[1, 2], [2, 4], [0, 0]])
define_spec = functools.partial(ProjectSpec, tolerance=1e-4, derivatives=Derivatives(), dtypes=["float16", "float64"])

SPECS = [
    define_spec(
        linalg.eigh,
        eigh,
        cases=[
            Case(SYMMETRIC + np.triu(SQUARE) / 50).reaches("cpu:eigh"),
            Case(sample_separated((), 2, 2, "complex64"), UPLO="U", symmetrize_input=False),
        ],
        more_cases=[
            Case(sample_separated((301,), 2, 2), symmetrize_input=False).reaches("cpu:eigh"),
            Case(SYMMETRIC + np.tril(SQUARE, -1), "U", False).reaches("cpu:eigh"),
            Case(sample_normal((1030, 1, 1))).reaches("cpu:eigh"),
            *EMPTY_CASES,
        ],
        errors=[*NON_SQUARE_ERRORS, Case(SQUARE, "lower").raises(ValueError, "eigh: `UPLO` must be one of")],
        sample_case=lambda sampler: Case(sample_matrices(sampler, MAX_VECTOR_ORDER)),
    ),
    define_spec(
        linalg.eigvalsh,
        lambda a, **options: eigh(a, **options)[0],
        cases=[Case(SQUARE).reaches("cpu:eigh")],
        more_cases=[
            Case(sample_normal((9, 65, 65))).avoids("cpu:eigh"),
            Case(SQUARE, UPLO="U", symmetrize_input=False),
        ],
        dtypes=["bfloat16"],
        errors=NON_SQUARE_ERRORS,
        sample_case=lambda sampler: Case(sample_matrices(sampler)),
    ),
    define_spec(
        linalg.svd,
        svd,
        cases=[Case(TALL).reaches("cpu:svd", "cpu:qr"), Case(sample_separated((), 2, 3, "complex64"), False)],
        more_cases=[
            Case(WIDE, full_matrices=False, subset_by_index=(1, 3)).reaches("cpu:svd"),
            Case(sample_separated((301,), 2, 3), False).reaches("cpu:svd"),
            Case(SYMMETRIC * np.float32([1, -1, 1])[np.arange(45) % 3, None, None], hermitian=True).reaches("cpu:eigh"),
            Case(TALL, compute_uv=False),
            *EMPTY_RECTANGULAR_CASES,
        ],
        errors=[
            *VECTOR_ERRORS,
            Case(TALL, hermitian=True).raises(ValueError, "square matrices"),
            Case(TALL, subset_by_index=(0, 2)).raises(ValueError, "requires full_matrices=False"),
            Case(TALL, False, subset_by_index=(2, 6)).raises(ValueError, r"within \(0, 5\)"),
            Case(TALL, False, subset_by_index=2).raises(ValueError, "must be a pair"),
        ],
        sample_case=functools.partial(sample_rectangular_case, max_order=MAX_VECTOR_ORDER, full_matrices=False),
    ),
    define_spec(
        linalg.svdvals,
        run_in_double_precision(np.linalg.svdvals),
        cases=[Case(WIDE).reaches("cpu:svd")],
        dtypes=["complex64"],
        errors=VECTOR_ERRORS,
        sample_case=sample_rectangular_case,
    ),
    define_spec(
        linalg.qr,
        run_in_double_precision(np.linalg.qr),
        cases=[Case(TALL).reaches("cpu:qr"), Case(sample_separated((), 2, 3, "complex64"))],
        more_cases=[
            Case(sample_separated((301,), 3, 2), "complete").reaches("cpu:qr"),
            Case(WIDE, "r").reaches("cpu:qr"),
            Case(TALL, "raw"),
            *EMPTY_RECTANGULAR_CASES,
        ],
        errors=[*VECTOR_ERRORS, Case(TALL, "economic").raises(ValueError, "qr: `mode` must be one of")],
        sample_case=sample_rectangular_case,
    ),
    define_spec(
        linalg.pinv,
        pinv,
        cases=[Case(WIDE).reaches("cpu:svd")],
        more_cases=[
            Case(RANK_ONE),
            Case(TALL, np.resize(np.float32([0, 0.7]), 37)),
            Case(SYMMETRIC - 1.1 * np.eye(5, dtype="float32"), 0.2, True).reaches("cpu:eigh"),
            *EMPTY_RECTANGULAR_CASES,
        ],
        dtypes=["bfloat16", "complex64"],
        errors=[
            *VECTOR_ERRORS,
            Case(TALL, 0.1, rcond=0.1).raises(ValueError, "only one of `rtol` and `rcond`"),
            Case(TALL, np.ones(2, "float32")).raises(ValueError, r"`rtol` of shape \(2,\) does not broadcast"),
        ],
        sample_case=sample_rectangular_case,
    ),
    define_spec(
        linalg.lstsq,
        lstsq,
        cases=[Case(TALL, sample_normal((37, 7))).reaches("cpu:svd")],
        more_cases=[
            Case(RANK_ONE, sample_normal((4, 3, 2))),
            Case(WIDE, sample_normal(5), 0.7),
            Case(np.zeros((3, 0), "float32"), sample_normal(3)),
        ],
        dtypes=["float16", "complex64"],
        derivatives=Derivatives(wrt=(0, 1)),
        errors=[Case(TALL, sample_normal(5)).raises(ValueError, r"need `b` of shape \(7,\)")],
        sample_case=sample_lstsq_case,
        jax_counterpart=solve_with_jax,
        numpy_counterpart=None,
        cost_probes=[
            make_shared_operand_probe(Case(make_placeholder(200, 100), make_placeholder(200, 1)), mapped_index=1)
        ],
    ),
    define_spec(
        linalg.polar,
        polar,
        cases=[Case(TALL).reaches("cpu:svd")],
        more_cases=[Case(SQUARE, "left"), Case(WIDE), Case(WIDE, "left"), *EMPTY_RECTANGULAR_CASES],
        dtypes=["bfloat16", "complex64"],
        errors=[
            *VECTOR_ERRORS,
            Case(TALL, "top").raises(ValueError, "polar: `side` must be one of"),
            Case(TALL, method="newton").raises(ValueError, "polar: `method` must be one of"),
        ],
        sample_case=sample_rectangular_case,
        jax_counterpart=functools.partial(jax.scipy.linalg.polar, method="svd"),
    ),
    define_spec(
        functools.partial(linalg.map_eigenvalues, jnp.exp),
        exponentiate_hermitian,
        name="map_eigenvalues",
        cases=[Case(SQUARE).reaches("cpu:eigh")],
        more_cases=EMPTY_CASES,
        dtypes=["bfloat16", "complex64"],
        errors=NON_SQUARE_ERRORS,
        sample_case=lambda sampler: Case(sample_matrices(sampler)),
        jax_counterpart=exponentiate_with_jax,
    ),
    define_spec(
        functools.partial(jaxops.scipy.linalg.eigh, eigvals_only=True),
        compute_generalized_eigenvalues,
        name="generalized_eigh",
        cases=[Case(SQUARE, sample_positive_definite((), 5)).reaches("cpu:eigh")],
        more_cases=[Case(SQUARE[0], sample_positive_definite((2,), 5), type=2)],
        dtypes=["complex64"],
        derivatives=None,
        errors=[
            Case(SQUARE, SQUARE, type=4).raises(ValueError, "`type` must be one of"),
            Case(SQUARE, np.eye(3, dtype="float32")).raises(ValueError, "matrices of one size"),
        ],
        sample_case=lambda sampler: Case(a := sample_matrices(sampler), a @ transpose_conjugate(a)),
        jax_counterpart=functools.partial(jax.scipy.linalg.eigh, eigvals_only=True),
    ),
]
