"""All of `jax.numpy.linalg`, with jaxops' op wherever there is one."""

# ruff: noqa: F401, F403
# mypy: disable-error-code="assignment, no-redef"

from jax.numpy.linalg import *

from jaxops._ops.linalg.decompositions import qr, svd, svdvals
from jaxops._ops.linalg.least_squares import lstsq, pinv
from jaxops._ops.linalg.lu import det, inv, slogdet, solve
from jaxops._ops.linalg.numpy_conventions import cholesky, eigh, eigvalsh, matrix_power
