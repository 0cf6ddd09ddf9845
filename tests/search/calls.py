"""Call modes shared by the tests of the search and set ops."""

import jax
import numpy as np
import pytest

EAGER_AND_JIT = pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
CONCRETE_ARRAY_TYPES = pytest.mark.parametrize("convert", [np.asarray, jax.device_put], ids=["numpy", "jax"])


def assert_raises_eagerly_and_under_jit(call, convert, message):
    """`call(convert)` raises `ValueError`, where the arrays from `convert` stay concrete under `jit`."""

    def convert_constant(x):
        with jax.ensure_compile_time_eval():
            return convert(x)

    for transform in (lambda f: f, jax.jit):
        with pytest.raises(ValueError, match=message):
            transform(lambda: call(convert_constant))()
