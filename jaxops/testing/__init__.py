"""Checks of any op's outputs, transformations and derivatives against a reference. Requires `jaxops[testing]`."""

from jaxops.testing.checks import CHECKS, check_op, checks_for
from jaxops.testing.comparison import assert_same
from jaxops.testing.programs import collectives, count_compilations
from jaxops.testing.spec import Case, Derivatives, OpSpec, Satisfies, hermitian
from jaxops.testing.timing import Timing, time_in_turns

__all__ = [
    "CHECKS",
    "Case",
    "Derivatives",
    "OpSpec",
    "Satisfies",
    "Timing",
    "assert_same",
    "check_op",
    "checks_for",
    "collectives",
    "count_compilations",
    "hermitian",
    "time_in_turns",
]
