"""Timing several implementations of the same work against each other."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax

from jaxops.testing.programs import count_compilations

_ROUND_COUNT = 3


class Timing(NamedTuple):
    """Seconds for the median call and for the first one, and the number of calls in the median."""

    median: float
    first_call: float
    calls: int


def time_in_turns(
    functions: Mapping[str, Callable[[], Any]],
    *,
    seconds: float = 0.3,
    too_slow: float = 3.0,
    check: Callable[[str, Any], None] | None = None,
) -> dict[str, Timing]:
    """Time each function in interleaved rounds, so that a change in the machine's load affects all equally.

    In each round a function is called repeatedly, starting when the process is idle. So it does not compete with
    threads that another library leaves spinning, and its own thread pool is warm for all but the first of those calls.

    Args:
        functions: functions of no arguments, by name. A call includes waiting for the JAX arrays in its result.
        seconds: the approximate time to spend on each function. One with longer calls runs in fewer rounds.
        too_slow: a function whose first call takes more seconds than this, and compiles nothing, is timed by that
            call alone. Compile such a function ahead of time, or it is called again.
        check: called with each function's name and first result, before the first round.
    """
    first_call_times, samples = {}, {name: list[float]() for name in functions}
    for name, call in functions.items():
        _wait_until_idle()
        with count_compilations() as programs:
            first_call_times[name], result = _time_call(call)
        if first_call_times[name] > too_slow and not programs:
            samples[name].append(first_call_times[name])
        if check:
            check(name, result)
        del result
    for round_number in range(1, _ROUND_COUNT + 1):
        for name, call in functions.items():
            if sum(samples[name]) > 3 * seconds:
                continue
            _wait_until_idle()
            samples[name].append(_time_call(call)[0])
            while sum(samples[name]) < seconds * round_number / _ROUND_COUNT:
                samples[name].append(_time_call(call)[0])
    return {
        name: Timing(statistics.median(times), first_call_times[name], len(times)) for name, times in samples.items()
    }


def _time_call(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = jax.block_until_ready(call())
    return time.perf_counter() - start, result


def _wait_until_idle(timeout: float = 0.5, interval: float = 0.005) -> None:
    deadline = time.perf_counter() + timeout
    while time.perf_counter() < deadline:
        start_cpu_time = time.process_time()
        time.sleep(interval)
        if time.process_time() - start_cpu_time < interval / 4:
            return
