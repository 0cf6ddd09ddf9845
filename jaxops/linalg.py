"""Linear algebra that is fast on large batches of small matrices."""

from jaxops._ops.linalg.cholesky import cho_factor, cholesky
from jaxops._ops.linalg.decompositions import EighResult, QRResult, SVDResult, eigh, eigvalsh, qr, svd, svdvals
from jaxops._ops.linalg.exponential import expm
from jaxops._ops.linalg.least_squares import lstsq, pinv
from jaxops._ops.linalg.lu import SlogdetResult, det, inv, slogdet, solve
from jaxops._ops.linalg.lu_factor import lu_factor, lu_solve
from jaxops._ops.linalg.matrix_functions import map_eigenvalues
from jaxops._ops.linalg.polar import polar
from jaxops._ops.linalg.triangular_solve import cho_solve, solve_triangular

__all__ = [
    "EighResult",
    "QRResult",
    "SVDResult",
    "SlogdetResult",
    "cho_factor",
    "cho_solve",
    "cholesky",
    "det",
    "eigh",
    "eigvalsh",
    "expm",
    "inv",
    "lstsq",
    "lu_factor",
    "lu_solve",
    "map_eigenvalues",
    "pinv",
    "polar",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
]
