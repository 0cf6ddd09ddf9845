"""All of `jax.scipy.linalg`, with jaxops' op wherever there is one."""

# ruff: noqa: F401, F403
# mypy: disable-error-code="assignment, no-redef"

from jax.scipy.linalg import *

from jaxops._ops.linalg.cholesky import cho_factor
from jaxops._ops.linalg.exponential import expm
from jaxops._ops.linalg.lu_factor import lu_factor
from jaxops._ops.linalg.polar import polar
from jaxops._ops.linalg.scipy_conventions import cho_solve, cholesky, det, inv, lu_solve, solve, solve_triangular
from jaxops._ops.linalg.scipy_decompositions import eigh, qr, svd
