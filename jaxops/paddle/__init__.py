"""Paddle operators and saved Paddle models as JAX functions. Paddle itself is never imported."""

from jaxops.paddle import mappers as _mappers  # noqa: F401  (registers the built-in mappers)
from jaxops.paddle.program import Program, load
from jaxops.paddle.registry import register, supported_ops
from jaxops.paddle.single_op import run_op

__all__ = ["Program", "load", "register", "run_op", "supported_ops"]
