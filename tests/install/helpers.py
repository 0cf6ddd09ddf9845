"""Running a function with JAX's rules and with jaxops'."""

import contextlib

import jax

import jaxops


@contextlib.contextmanager
def use_installation():
    jaxops.install()
    try:
        yield
    finally:
        jaxops.uninstall()


def list_replaced_primitives(function, *arrays):
    return sorted({x.primitive for x in jaxops.explain(function, *arrays).jax_primitives if x.is_replaced})


def compute_both_results(function, *arrays, replaced):
    """The results after and before `install()`. It must replace the primitives named in `replaced`."""
    expected = jax.jit(function)(*arrays)
    with use_installation():
        assert set(list_replaced_primitives(function, *arrays)) >= set(replaced)
        return jax.jit(function)(*arrays), expected
