"""Derivative transformations that several test modules use."""

import jax


def make_gradient(function):
    """The gradient of the sum of `function`'s output."""
    return jax.grad(lambda a: function(a).sum())
