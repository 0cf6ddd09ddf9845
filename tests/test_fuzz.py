"""Seeded Hypothesis tests against the specs' NumPy references.

The quick run fixes a shape and dtype for each op, so that it compiles once and its examples vary only in values.
`--hypothesis-profile long` also samples shapes and dtypes.
"""

import hypothesis
import hypothesis.extra.numpy as hnp
import hypothesis.strategies as st
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxops.testing import Case, Satisfies, assert_same
from tests.arrays import ALL_DTYPES, list_special_values, sample_edge_cases
from tests.ordering.specs import sort
from tests.specs import SPECS

SPECS_BY_NAME = {spec.name: spec for spec in SPECS}
REAL_DTYPES = [dtype for dtype in ALL_DTYPES if not dtype.startswith("complex")]
ANY_SHAPE = st.one_of(hnp.array_shapes(max_dims=3, max_side=9), st.tuples(st.integers(1, 40), st.integers(1, 5000)))


@st.composite
def sample_array(draw, shape, dtype):
    """A few values from Hypothesis, repeated among seeded edge cases, in random or sorted order."""
    dtype, seed = jnp.dtype(dtype), draw(st.integers(0, 2**32))
    values = st.sampled_from(list(list_special_values(dtype)))
    if dtype.kind in "biu" or dtype in (np.float32, np.float64):
        values |= hnp.from_dtype(dtype)
    rng = np.random.default_rng(seed)
    repeated = rng.choice(np.array(draw(st.lists(values, min_size=1, max_size=6)), dtype), shape)
    x = np.where(
        rng.random(shape) < draw(st.sampled_from([1, 0.5, 0.01])), repeated, sample_edge_cases(shape, dtype, seed)
    )
    order = draw(st.sampled_from(["random", "ascending", "descending"]))
    return x if order == "random" else sort(x, None, descending=order == "descending").reshape(shape)


def to_small_integers(x):
    """Small integers in float32, whose sums are exact, that keep the ties and the NaNs of `x`."""
    with np.errstate(all="ignore"):
        return np.clip(x.astype(np.float64) * 8, -99, 99).round().astype(np.float32) + 0


def to_segment_ids(x):
    return np.nan_to_num(to_small_integers(x)).astype(np.int32).ravel()


# For each op: its call on two sampled arrays, then the shapes and dtypes of the quick run.
CALLS = {
    "sort": (lambda x, y: Case(x), [((5, 9), "float32"), ((130, 12), "float32"), ((2, 2500), "int32")]),
    "argsort": (lambda x, y: Case(x, descending=True), [((5, 9), "float16"), ((2, 2500), "float32")]),
    "lexsort": (lambda x, y: Case([x, y]), [((1500,), "float32")]),
    "partition": (lambda x, y: Case(x, x.shape[-1] // 3), [((2, 2500), "float32")]),
    "top_k": (lambda x, y: Case(x, min(x.shape[-1], 7)), [((5, 9), "int32"), ((2, 5000), "float32")]),
    "median": (lambda x, y: Case(np.nan_to_num(to_small_integers(x)), axis=-1), [((2, 2500), "float32")]),
    "nanquantile": (lambda x, y: Case(to_small_integers(x), 0.25, axis=-1), [((2, 2500), "float32")]),
    "unique_padded": (lambda x, y: Case(x, x.size), [((20,), "float32"), ((3000,), "int32"), ((3000,), "float16")]),
    "unique_consecutive_padded": (lambda x, y: Case(x), [((1500,), "float32")]),
    "isin": (lambda x, y: Case(x, y), [((1500,), "float32")]),
    "searchsorted": (lambda x, y: Case(sort(x, None), y, "right"), [((1500,), "float32")]),
    "nonzero": (lambda x, y: Case(x, size=x.size), [((30, 50), "float32")]),
    "bincount": (lambda x, y: Case(to_segment_ids(x), length=50), [((1500,), "float32")]),
    "histogram": (lambda x, y: Case(to_small_integers(x), 16, (-16, 16)), [((1500,), "float32")]),
    "cumsum": (lambda x, y: Case(to_small_integers(x), -1), [((2, 2500), "float32")]),
    "segment_max": (lambda x, y: Case(to_small_integers(x).ravel(), to_segment_ids(y), 20), [((1500,), "float32")]),
}
# These compile nothing, so every run samples their shapes and dtypes.
EAGER_CALLS = {
    "unique": lambda x, y: Case(x, True, True, True, axis=(None, 0, -1)[x.size % 3], equal_nan=x.size % 2 == 0),
    "unique_consecutive": lambda x, y: Case(x, True, True),
    "union1d": lambda x, y: Case(x, y),
    "intersect1d": lambda x, y: Case(x, y, return_indices=True),
    "setdiff1d": lambda x, y: Case(x, y),
    "flatnonzero": lambda x, y: Case(x),
}


def compare_with_reference(op, make_case, data, shape, dtype):
    spec = SPECS_BY_NAME[op]
    case = make_case(data.draw(sample_array(shape, dtype)), data.draw(sample_array(shape, dtype)))
    with jax.enable_x64(case.x64):
        result = case.call(spec.fn)
        # Sampled NaNs may be signalling, which NumPy warns of.
        with np.errstate(invalid="ignore"):
            if isinstance(spec.reference, Satisfies):
                spec.reference.check(np.asarray(result), *case.args, **case.kwargs)
            else:
                assert_same(result, case.call(spec.reference), spec.tolerance)


@pytest.mark.parametrize("op", CALLS)
@hypothesis.given(data=st.data())
def test_compiled_op(op, data):
    make_case, quick_types = CALLS[op]
    is_long = hypothesis.settings.get_current_profile_name() == "long"
    array_types = st.tuples(ANY_SHAPE, st.sampled_from(REAL_DTYPES)) if is_long else st.sampled_from(quick_types)
    compare_with_reference(op, make_case, data, *data.draw(array_types))


@pytest.mark.parametrize("op", EAGER_CALLS)
@hypothesis.given(data=st.data(), shape=hnp.array_shapes(max_dims=3, max_side=9), dtype=st.sampled_from(ALL_DTYPES))
def test_eager_op(op, data, shape, dtype):
    compare_with_reference(op, EAGER_CALLS[op], data, shape, dtype)
