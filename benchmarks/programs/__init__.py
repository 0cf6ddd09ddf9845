"""Whole programs written for stock JAX, timed before and after `jaxops.install()`.

The programs are in `libraries.py`, `idioms.py` and `epidemic.py`, none of which imports jaxops.
"""
