"""Sample calls of every op from its spec, and list those that are slower than stock JAX."""

import argparse
import functools
import math
import statistics
import warnings
from collections.abc import Callable
from typing import Any

import jax

import jaxops
from jaxops.testing import time_in_turns
from tests.sampled_calls import STYLES, SampledCall, sample_call
from tests.specs import SPECS_BY_NAME

# A call is slow if it exceeds both of these relative to stock JAX.
MAX_TIME_RATIO = 1.25
MAX_EXTRA_SECONDS = 10e-6
_JAXOPS_VARIANTS = ("jaxops", "portable")
_UNSUPPORTED_CALL_ERRORS = (TypeError, ValueError, NotImplementedError)


def _prepare_call(call: SampledCall, op: Callable[..., Any]) -> Callable[[], Any]:
    """`op` bound to the arguments of `call`, and compiled unless the call is eager."""
    arrays = call.arrays if "NumPy" in call.style else jax.device_put(call.arrays)
    if call.is_eager:
        case = call.case.with_arrays(arrays)
        return functools.partial(op, *case.args, **case.kwargs)
    return functools.partial(jax.jit(call.transform_op(op)).lower(*arrays).compile(), *arrays)


def _prepare_peers(call: SampledCall) -> dict[str, Callable[[], Any]]:
    """Stock JAX and, for a call under plain `jit`, NumPy. A peer that rejects the call is omitted."""
    peers = {}
    try:
        run_jax = _prepare_call(call, call.spec.jax_counterpart)
        if call.is_eager:
            run_jax()
        peers["jax"] = run_jax
        if call.spec.numpy_counterpart and call.style == "jit":
            options = {name: value for name, value in call.case.kwargs.items() if name not in ("size", "length")}
            run_numpy = functools.partial(call.spec.numpy_counterpart, *call.case.args, **options)
            run_numpy()
            peers["numpy"] = run_numpy
    except _UNSUPPORTED_CALL_ERRORS:
        pass
    return peers


def time_call(call: SampledCall, seconds: float) -> dict[str, float]:
    """The median seconds of "jaxops", of "portable" if the call runs a kernel, and of the peers."""
    with jax.enable_x64(call.case.x64), warnings.catch_warnings(action="ignore"):
        functions = {"jaxops": _prepare_call(call, call.op)}
        if any(choice.is_kernel for choice in jaxops.explain(call.transform_op(call.op), *call.arrays)):
            functions["portable"] = _prepare_call(call, jaxops.portable()(call.op))
        timings = time_in_turns(functions | _prepare_peers(call), seconds=seconds, too_slow=0.3)
    return {name: timing.median for name, timing in timings.items()}


def is_slow(seconds: float, stock_seconds: float) -> bool:
    return seconds > MAX_TIME_RATIO * stock_seconds and seconds > stock_seconds + MAX_EXTRA_SECONDS


def _has_slow_variant(medians: dict[str, float]) -> bool:
    return any(is_slow(medians.get(name, 0), medians.get("jax", math.inf)) for name in _JAXOPS_VARIANTS)


def _print_summary(all_medians: list[dict[str, float]]) -> None:
    comparable = [medians for medians in all_medians if "jax" in medians]
    if not comparable:
        print("Stock JAX rejected every call.")
        return
    for name in _JAXOPS_VARIANTS:
        pairs = [(medians.get(name, medians["jaxops"]), medians["jax"]) for medians in comparable]
        slow_count = sum(is_slow(*pair) for pair in pairs)
        speedup = statistics.geometric_mean(stock_seconds / seconds for seconds, stock_seconds in pairs)
        print(f"{name}: {slow_count} of {len(pairs)} slow; {speedup:.2f} times stock JAX's speed")


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.corners", description=__doc__)
    add = parser.add_argument
    add("--op", nargs="+", choices=SPECS_BY_NAME, default=list(SPECS_BY_NAME), metavar="NAME", help="only these ops")
    add("--style", nargs="+", choices=STYLES, default=STYLES, help="only these call styles")
    add("--elements", nargs=2, type=int, default=(10, 3_000_000), metavar=("MIN", "MAX"), help="(10 3000000)")
    add("--seed", type=int, default=0, help="seed of the first round; equal options repeat the same calls (0)")
    add("--rounds", type=int, default=5, help="number of calls of each op (5)")
    return parser.parse_args()


def main() -> None:
    options = _parse_arguments()
    all_medians = []
    for seed in range(options.seed, options.seed + options.rounds):
        for op_name in options.op:
            call = sample_call(SPECS_BY_NAME[op_name], seed, options.style, *options.elements)
            medians = time_call(call, 0.015)
            if _has_slow_variant(medians):  # usually noise in so short a measurement
                medians = time_call(call, 0.15)
            times = ", ".join(f"{name} {1e6 * median:,.0f}" for name, median in medians.items())
            print(f"{'SLOW' if _has_slow_variant(medians) else 'ok':4} seed {seed} {call}: {times} µs", flush=True)
            all_medians.append(medians)
        jax.clear_caches()
    _print_summary(all_medians)


if __name__ == "__main__":
    main()
