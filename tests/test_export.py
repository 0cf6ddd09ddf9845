"""Every op and its gradient, exported for three platforms with a symbolic batch, and run without jaxops."""

import json
import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxops
from jaxops._core.cpu_count import THREAD_COUNT
from jaxops.testing import Case, assert_same
from jaxops.testing.comparison import is_key
from tests.specs import SPECS

LOADER = """
import json, pathlib, sys
import jax, numpy as np

directory = pathlib.Path(sys.argv[1])
for name, x64 in json.loads((directory / "index.json").read_text()).items():
    with jax.enable_x64(x64):
        exported = jax.export.deserialize(bytearray((directory / name).read_bytes()))
        np.savez(directory / f"{name}.out", *exported.call(*np.load(directory / f"{name}.in.npz").values()))
assert "jaxops" not in sys.modules
"""


def unwrap_key(x):
    return jax.random.key_data(x) if is_key(x) else x


def make_batched_function(spec, case):
    """The op on a batch of plain arrays, with keys as their data. It returns the results and then the gradients."""

    @jax.vmap
    def compute_results(*arrays):
        arrays = [
            jax.random.wrap_key_data(x) if is_key(case_array) else x for x, case_array in zip(arrays, case.arrays)
        ]
        return [unwrap_key(y) for y in jax.tree.leaves(case.bind(spec.fn)(*arrays))]

    def compute_loss(*arrays):
        return sum(jnp.nansum(jnp.real(y).astype(np.float32)) for y in compute_results(*arrays))

    def compute_results_and_gradients(*arrays):
        float_indices = tuple(i for i, x in enumerate(arrays) if jnp.issubdtype(x.dtype, jnp.floating))
        return [
            *compute_results(*arrays),
            *(jax.grad(compute_loss, float_indices)(*arrays) if spec.derivatives and float_indices else ()),
        ]

    return jax.jit(compute_results_and_gradients)


@pytest.mark.slow
def test_exported_ops_run_without_jaxops(tmp_path):
    (batch,), index, expected = jax.export.symbolic_shape("batch"), {}, {}
    for spec_index, spec in enumerate(SPECS):
        case, name = next(case for case in spec.cases if case.traceable), f"{spec_index}-{spec.name}"
        with jax.enable_x64(case.x64):
            arrays = [np.stack([unwrap_key(x)] * 3) for x in case.arrays]
            function = make_batched_function(spec, case)
            shapes = [jax.ShapeDtypeStruct((batch, *x.shape[1:]), x.dtype) for x in arrays]
            (tmp_path / name).write_bytes(
                jax.export.export(function, platforms=["cpu", "cuda", "tpu"])(*shapes).serialize()
            )
            np.savez(tmp_path / f"{name}.in", *arrays)
            index[name], expected[name] = case.x64, (spec, jax.device_get(function(*arrays)))
    (tmp_path / "index.json").write_text(json.dumps(index))
    subprocess.run([sys.executable, "-I", "-c", LOADER, tmp_path], check=True, timeout=900)
    for name, (spec, results) in expected.items():
        with np.load(tmp_path / f"{name}.out.npz") as loaded:
            assert_same(list(loaded.values()), results, tolerance=spec.tolerance or 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("spec", SPECS, ids=lambda spec: spec.name)
def test_tpu_programs_have_no_64_bit_arithmetic(spec):
    case = next(case for case in spec.cases if case.traceable and not case.x64)
    module = jax.export.export(jax.jit(case.bind(spec.fn)), platforms=["tpu"])(*case.arrays).mlir_module()
    # Attributes such as paddings are 64-bit in any program. Values have their types after the last colon of a line.
    type_annotations = [line.rpartition(" : ")[2] for line in module.splitlines() if "stablehlo." in line]
    assert not [types for types in type_annotations if re.search(r"tensor<(\d+x)*(u?i|f)64>\)? loc", types)]


# A prime above every threshold of cpu_vectorization.py, so that it is a multiple of no thread count.
ODD_LENGTH = 100_003
KEY, ODD_FLOATS, ODD_INTEGERS = jax.random.key(0), np.ones(ODD_LENGTH, np.float32), np.ones(ODD_LENGTH, np.int32)
# Calls that `resize_case` cannot derive, because a static argument or a second array sets the length.
ODD_LENGTH_CALLS = {
    "randint": (jaxops.random.randint, Case(KEY, (ODD_LENGTH,), 0, 1000)),
    "randint_like": (jaxops.randint_like, Case(KEY, ODD_INTEGERS, 1000)),
    "permutation": (jaxops.random.permutation, Case(KEY, ODD_LENGTH)),
    "choice": (jaxops.random.choice, Case(KEY, 50, (ODD_LENGTH,))),
    "choice with p": (jaxops.random.choice, Case(KEY, 50, (ODD_LENGTH,), p=ODD_FLOATS[:50])),
    "choice without replacement": (jaxops.random.choice, Case(KEY, ODD_LENGTH, (50,), False, ODD_FLOATS)),
    "categorical": (jaxops.random.categorical, Case(KEY, ODD_FLOATS[:50], shape=(ODD_LENGTH,))),
    "histogram": (jaxops.histogram, Case(ODD_FLOATS, 10)),
    "searchsorted": (jaxops.searchsorted, Case(ODD_FLOATS[:1000], ODD_FLOATS)),
    **{f"isin among {n}": (jaxops.isin, Case(ODD_INTEGERS, ODD_INTEGERS[:n])) for n in (20, 1000)},
}


def has_opaque_predicate(module_text):
    """The predicate squares a scalar uint32, and a conditional then selects a branch by it."""
    return "stablehlo.case" in module_text and bool(re.search(r"multiply (%\w+), \1 : tensor<ui32>", module_text))


def resize_case(spec):
    """The op on vectors of `ODD_LENGTH`, or under a `vmap` of that length if the op rejects vectors."""
    case = next(case for case in spec.cases if case.traceable and not case.x64)
    function = case.bind(spec.fn)
    vectors = [jax.ShapeDtypeStruct((ODD_LENGTH,) if x.ndim else (), x.dtype) for x in case.arrays]
    try:
        jax.eval_shape(function, *vectors)
    except (ValueError, TypeError):
        return jax.vmap(function), [jax.ShapeDtypeStruct((ODD_LENGTH, *x.shape), x.dtype) for x in case.arrays]
    return function, vectors


def assert_no_opaque_predicate(function, arrays):
    jitted = jax.jit(function)
    for platform in ("cuda", "tpu"):
        assert not has_opaque_predicate(jitted.trace(*arrays).lower(lowering_platforms=(platform,)).as_text()), platform
    assert not has_opaque_predicate(jax.export.export(jitted, platforms=["cpu", "cuda", "tpu"])(*arrays).mlir_module())


@pytest.mark.skipif(THREAD_COUNT == 1, reason="one thread needs no padding")
def test_the_opaque_predicate_is_detected_in_a_cpu_program():
    op, case = ODD_LENGTH_CALLS["randint"]
    with jaxops.portable():
        lowered = jax.jit(case.bind(op)).trace(*case.arrays).lower(lowering_platforms=("cpu",))
    assert has_opaque_predicate(lowered.as_text())


@pytest.mark.parametrize("name", ODD_LENGTH_CALLS)
def test_vectorized_ops_have_no_opaque_predicate_on_accelerators(name):
    op, case = ODD_LENGTH_CALLS[name]
    assert_no_opaque_predicate(case.bind(op), case.arrays)


@pytest.mark.slow
@pytest.mark.parametrize("spec", SPECS, ids=lambda spec: spec.name)
def test_no_op_has_an_opaque_predicate_on_accelerators(spec):
    assert_no_opaque_predicate(*resize_case(spec))
