"""Temporaries, lowering memory and program size stay within a small multiple of stock JAX's, for every op."""

import concurrent.futures
import functools
import multiprocessing
import os
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxops
from jaxops.testing import Case
from tests.cost.measurement import find_excess_costs, limit_resources, restart_timeout
from tests.cost.probes import LARGE_VECTOR, SMALL_VECTOR, Probe, sample_probes
from tests.specs import SPECS, SPECS_BY_NAME
from tests.test_public_ops import NAMESPACES, list_public_ops

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the probes need Linux's RLIMIT_AS and /proc")


@pytest.fixture(scope="module")
def run_in_child():
    """Calls share one child process with limited memory, which is replaced if a call terminates it."""

    @functools.cache
    def get_executor():
        context = multiprocessing.get_context("spawn")
        return concurrent.futures.ProcessPoolExecutor(1, context, initializer=limit_resources)

    def run_function(function, *args):
        try:
            get_executor().submit(restart_timeout).result()
            return get_executor().submit(function, *args).result()
        except concurrent.futures.BrokenExecutor:
            get_executor.cache_clear()
            raise

    yield run_function
    get_executor().shutdown()


def find_op_excess_costs(op_name, seed):
    """Takes the op's name, because a spec cannot be pickled for the child process."""
    spec = SPECS_BY_NAME[op_name]
    probes = [*list(sample_probes(spec, seed))[spec.sampled_probe_slice], *(spec.cost_probes if seed == 0 else ())]
    try:
        return find_excess_costs(spec.entry_points["jaxops"], spec.jax_counterpart, probes)
    finally:
        jax.clear_caches()


@pytest.mark.slow
@pytest.mark.parametrize("op_name", sorted(SPECS_BY_NAME))
@pytest.mark.parametrize("seed", range(int(os.environ.get("JAXOPS_FUZZ_SEEDS", "1"))))
def test_cost_is_a_small_multiple_of_stock_jax(run_in_child, op_name, seed):
    messages = run_in_child(find_op_excess_costs, op_name, seed)
    assert not messages, "\n".join(messages)


def test_every_public_op_is_in_the_sweep():
    op_names = {name for namespace in NAMESPACES for name in list_public_ops(namespace)}
    missing_names = op_names - {spec.name for spec in SPECS if spec.jax_counterpart}
    assert not missing_names, f"Add a ProjectSpec with a `jax_counterpart` for {sorted(missing_names)}."


def search_copied_table(table, queries):
    """Processes `table` for each mapped query, although `vmap` does not map it."""
    return jnp.searchsorted(jnp.sort(table + 0 * queries[0]), queries)


def search_after_large_allocation(table, queries):
    return jnp.searchsorted(table, queries) * int(np.ones(1 << 24)[0])


def search_with_unrolled_loop(table, queries):
    return jnp.searchsorted(functools.reduce(jnp.maximum, [table] * 5000), queries)


def search_wastefully_without_kernels(table, queries):
    uses_kernel = any(choice.is_kernel for choice in jaxops.explain(jaxops.sort, table))
    return jnp.searchsorted(jaxops.sort(table), queries) if uses_kernel else search_copied_table(table, queries)


def find_search_excess_costs(op, stock_op=jnp.searchsorted, shares_operand=False):
    probe = Probe(Case(LARGE_VECTOR, SMALL_VECTOR), ((1,),), 1000, shares_operand)
    return find_excess_costs(op, stock_op, [probe])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("op", "expected"),
    [
        (search_copied_table, "default: memory_bytes"),
        (search_after_large_allocation, "default: lowering_bytes"),
        (search_with_unrolled_loop, "default: program_bytes"),
        (search_wastefully_without_kernels, "portable: memory_bytes"),
    ],
)
def test_a_wasteful_op_fails_the_sweep(run_in_child, op, expected):
    (message,) = run_in_child(find_search_excess_costs, op)
    assert expected in message


@pytest.mark.slow
def test_a_repeated_operand_fails_the_sweep_even_if_stock_jax_repeats_it(run_in_child):
    (message,) = run_in_child(find_search_excess_costs, search_copied_table, search_copied_table, True)
    assert "an unmapped array is repeated" in message


@pytest.mark.slow
def test_a_probe_cannot_exhaust_memory(run_in_child):
    with pytest.raises(MemoryError):
        run_in_child(np.empty, 13 << 30, np.uint8)
