"""Every op on views, byte-swapped arrays and lists, and under JAX's debugging options."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxops.testing import assert_same
from jaxops.testing.comparison import is_inexact, is_key
from tests.specs import SPECS
from tests.variants import pair_with_variants

OPS = [spec for spec in SPECS if spec.name != "key"]  # its seed is passed to JAX unchanged
EACH_OP = pytest.mark.parametrize("spec", OPS, ids=lambda spec: spec.name)


def to_strided_view(x):
    """A read-only non-contiguous view, in reversed Fortran order."""
    view = np.flip(np.repeat(np.flip(x).T[..., None], 2, -1)[..., 0].T) if x.ndim else x.view()
    view.flags.writeable = False
    return view


def swap_byte_order(x):
    return x.astype(x.dtype.newbyteorder()) if x.dtype.kind in "iufc" else x


def as_list(x):
    return x.tolist() if x.size and x.dtype in (bool, np.int32, np.float32) else x


@EACH_OP
@pytest.mark.parametrize("convert_array", [to_strided_view, swap_byte_order, as_list])
def test_array_likes_and_numpy_integers(spec, convert_array):
    def convert_leaf(leaf):
        return convert_array(leaf) if isinstance(leaf, np.ndarray) else np.int64(leaf) if type(leaf) is int else leaf

    case = spec.cases[0]
    args, kwargs = jax.tree.map(convert_leaf, (case.args, case.kwargs))
    with jax.enable_x64(case.x64):
        assert_same(spec.fn(*args, **kwargs), case.call(spec.fn), spec.tolerance)


def is_finite(tree):
    arrays = [x for x in jax.tree.leaves(tree) if not is_key(x) and is_inexact(x)]
    return all(np.isfinite(x).all() for x in arrays)


@pytest.mark.slow
@pytest.mark.parametrize(("spec", "disable_jit"), pair_with_variants(OPS, [False, True]))
def test_finite_input_does_not_trigger_debug_nans(spec, disable_jit):
    for case in spec.cases:
        function = case.bind(spec.fn)
        with jax.enable_x64(case.x64):
            if not is_finite(case.arrays) or not is_finite(expected := function(*case.arrays)):
                continue
            with jax.debug_nans(True), jax.disable_jit(disable_jit):
                assert_same(function(*case.arrays), expected, spec.tolerance)
                if spec.derivatives and case.traceable and "derivatives" not in case.skipped:
                    assert is_finite(compute_gradients(function, case.arrays))


def compute_gradients(function, arrays):
    """Runs eagerly, so that `debug_nans` also checks the residuals of the forward pass."""

    def sum_outputs(*arrays):
        return sum(x.real.sum(dtype=float) for x in jax.tree.leaves(function(*arrays)) if is_inexact(x))

    inexact_indices = [i for i, x in enumerate(arrays) if not is_key(x) and is_inexact(x)]
    if not inexact_indices:
        return []
    return jax.grad(lambda *arrays: jnp.asarray(sum_outputs(*arrays), float), inexact_indices)(*arrays)


@pytest.mark.slow
@EACH_OP
def test_with_jit_disabled(spec):
    case = spec.cases[0]
    with jax.enable_x64(case.x64):
        expected = case.call(spec.fn)
        with jax.disable_jit():
            assert_same(case.call(spec.fn), expected, spec.tolerance)
