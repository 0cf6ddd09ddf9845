"""jaxops timed against stock JAX, NumPy, PyTorch and Paddle.

Entry points, each run with `python -m`: `benchmarks` (the rows in `rows/`, against their targets),
`benchmarks.programs` (whole programs, before and after `jaxops.install()`), `benchmarks.publish` (the results of those
two as docs/figures.md and docs/programs.md), `benchmarks.corners` (sampled calls of every op), `benchmarks.models`
(Paddle models) and `benchmarks.sharded` (memory and communication per device).
"""
