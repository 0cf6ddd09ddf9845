"""Lets jaxops run on Python 3.12 and JAX 0.11, which GPU images still ship. Import this module before jaxops."""

import os
import sys

if sys.version_info < (3, 13):  # noqa: UP036
    os.process_cpu_count = lambda: len(os.sched_getaffinity(0))

import benchmarks.support.variables  # noqa: F401

# isort: split
import jax
from jax.interpreters import partial_eval

import jaxops  # noqa: F401

if jax.__version_info__ < (0, 12):
    for primitive, rule in partial_eval.dce_rules.items():
        if rule.__module__.startswith("jaxops"):
            partial_eval.dce_rules[primitive] = lambda is_used, eqn, rule=rule: rule(is_used, None, eqn)
