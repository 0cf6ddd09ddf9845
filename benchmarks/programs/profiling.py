"""The time of each XLA op in one call of an executable, from `jax.profiler`."""

import collections
import math
import pathlib
import re
import tempfile
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any

import jax

_INSTRUCTION = re.compile(r"^\s*(?:ROOT )?%(?P<name>\S+) = (?P<type>.*?) [a-z-]+\((?P<rest>.*)$", re.M)


def profile_ops(executable: jax.stages.Compiled, arguments: Sequence[Any]) -> list[tuple[str, float]]:
    """The description and seconds of each op, slowest first."""
    descriptions = _describe_instructions(executable.as_text())
    start_events, end_times = {}, {}
    # The iterator of an event's `stats` is of a type that issues a DeprecationWarning when it is created.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        for event in _record_events(executable, arguments):
            stats = dict(event.stats)
            # An asynchronous op ends in another event, whose consumer id `_c` is the first one's producer id `_p`.
            if event.name in descriptions:
                start_events[stats["_p"]] = event
            elif event.name.startswith("end: "):
                end_times[stats["_c"]] = event.start_ns
    intervals = [
        (event.start_ns, end_times.get(event_id, event.end_ns), descriptions[event.name])
        for event_id, event in start_events.items()
    ]
    return [(description, nanoseconds / 1e9) for description, nanoseconds in sum_self_times(intervals).most_common()]


def sum_self_times(intervals: Sequence[tuple[float, float, str]]) -> collections.Counter[str]:
    """Attribute each instant to the label of the last started of the `(start, end, label)` that contain it.

    A loop contains the ops of its body, and XLA may record the end of an asynchronous op after it has run the next one.
    """
    self_times, open_intervals, current_time = collections.Counter[str](), [], -math.inf
    for start, end, label in [*sorted(intervals), (math.inf, math.inf, "")]:
        while open_intervals and current_time < start:
            open_end, open_label = open_intervals[-1]
            next_time = max(current_time, min(open_end, start))
            self_times[open_label] += next_time - current_time
            current_time = next_time
            if open_end <= start:
                open_intervals.pop()
        open_intervals.append((end, label))
        current_time = start
    return self_times


def _record_events(executable: jax.stages.Compiled, arguments: Sequence[Any]) -> list[jax.profiler.ProfileEvent]:
    with tempfile.TemporaryDirectory() as trace_directory:
        with jax.profiler.trace(trace_directory):
            jax.block_until_ready(executable(*arguments))
        (path,) = pathlib.Path(trace_directory).rglob("*.xplane.pb")
        profile = jax.profiler.ProfileData.from_file(str(path))
    return [event for plane in profile.planes for line in plane.lines for event in line.events]


def _describe_instructions(hlo_text: str) -> dict[str, str]:
    """By instruction name: its call target or its name without a number, its type, and the JAX op that it came from."""
    descriptions = {}
    for instruction in _INSTRUCTION.finditer(hlo_text):
        attributes = dict(re.findall(r'(custom_call_target|op_name)="([^"]*)"', instruction["rest"]))
        label = attributes.get("custom_call_target", instruction["name"].partition(".")[0])
        result_type = textwrap.shorten(re.sub(r"\{[^}]*\}", "", instruction["type"]), 50, placeholder=" ...)")
        source = "/".join(attributes.get("op_name", "").split("/")[-2:])
        descriptions[instruction["name"]] = f"{label} {result_type} {source}".rstrip()
    return descriptions
