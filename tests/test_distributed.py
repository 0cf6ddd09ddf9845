"""Two processes on loopback under `jax.distributed`, each with its own half of the input."""

import os
import socket
import subprocess
import sys

import jax
import numpy as np
import pytest

import jaxops


@pytest.mark.slow
def test_two_processes():
    with socket.socket() as free_port_socket:
        free_port_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free_port_socket.getsockname()[1]}"
    environment = {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    workers = [subprocess.Popen([sys.executable, "-m", __name__, address, str(i)], env=environment) for i in range(2)]
    try:
        assert [worker.wait(timeout=300) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()


def compute_summaries(ids):
    x = ids.astype(np.float32)
    samples = jaxops.randint_like(jax.random.key(0), ids, 1000)
    reductions = jaxops.cumsum(ids).max(), samples.sum(), jaxops.sort(ids)[5], jaxops.segment_sum(x, ids, 50)
    return jaxops.unique(ids, return_counts=True, size=50), jaxops.top_k(x, 5), jaxops.median(x), reductions


def run_worker(address, process_index):
    jax.distributed.initialize(address, 2, process_index, coordinator_bind_address=address)
    ids = np.random.default_rng(0).integers(0, 50, 4096, np.int32)
    mesh = jax.make_mesh((4,), ("d",), axis_types=(jax.sharding.AxisType.Auto,))
    sharded = jax.make_array_from_callback(ids.shape, jax.NamedSharding(mesh, jax.P("d")), ids.__getitem__)
    results = jax.jit(compute_summaries, out_shardings=jax.NamedSharding(mesh, jax.P()))(sharded)
    jax.tree.map(np.testing.assert_array_equal, results, jax.jit(compute_summaries)(ids))


if __name__ == "__main__":
    run_worker(sys.argv[1], int(sys.argv[2]))
