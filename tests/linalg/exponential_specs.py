"""The spec of the matrix exponential."""

import numpy as np
import scipy.linalg

from jaxops import linalg
from jaxops.testing import Case, Derivatives
from tests.arrays import sample_normal
from tests.linalg.matrices import sample_general, to_double_precision
from tests.linalg.specs import NON_SQUARE_ERRORS, TOLERANCE, sample_matrix_case
from tests.project_spec import ProjectSpec


def expm(a, *, upper_triangular=False):
    if not a.size:
        return a
    return scipy.linalg.expm(to_double_precision(np.triu(a) if upper_triangular else a)).astype(a.dtype)


SPECS = [
    ProjectSpec(
        linalg.expm,
        expm,
        cases=[
            Case(sample_general((43,), 5)).reaches("cpu:exponential"),
            Case(sample_general((), 2, "complex64"), upper_triangular=True),
        ],
        more_cases=[
            Case(sample_general((2, 70), 3)).reaches("cpu:exponential"),
            Case(sample_general((), 33)).avoids("cpu:exponential"),
            Case(sample_normal((5, 1, 1))),
            Case(np.zeros((0, 3, 3), "float32")),
            Case(np.zeros((2, 0, 0), "float32")),
        ],
        dtypes=["bfloat16"],
        derivatives=Derivatives(order=2),
        errors=[
            *NON_SQUARE_ERRORS,
            Case(np.eye(2, dtype="float32"), max_squarings=-1).raises(ValueError, "`max_squarings`"),
            Case(np.eye(2, dtype="float32"), upper_triangular="U").raises(TypeError, "must be True or False"),
        ],
        tolerance=TOLERANCE,
        sample_case=sample_matrix_case,
        shares_loop_bound=True,
    ),
]
