"""The jobs of `python -m benchmarks.gpu`. Each runs in a worker process."""

import benchmarks.gpu.compatibility  # noqa: F401

# isort: split
import contextlib
import functools
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax

import jaxops
from benchmarks.gpu.scheduler import Job
from benchmarks.rows import list_rows
from benchmarks.support.environment import describe_environment
from benchmarks.support.measurement import PreparedRow
from benchmarks.support.peers import MISSING_PEERS, release_peer_memory
from benchmarks.support.row import Row, SizeSampler
from jaxops.testing import time_in_turns
from tests.device_checks import DEVICE_CHECKS
from tests.specs import SPECS, SPECS_BY_NAME

_SECONDS_PER_IMPLEMENTATION = 0.03
_MAX_REPEATED_CALL_SECONDS = 0.2


@functools.cache
def _list_scaled_rows(scale: float) -> list[tuple[str, Row]]:
    """Rows of the tier "large" already fill a GPU, so they never grow."""
    pairs = zip(list_rows(SizeSampler(scale=scale)), list_rows(SizeSampler(scale=min(scale, 1))))
    return [unscaled if scaled[1].tier == "large" else scaled for scaled, unscaled in pairs]


def _interleave_groups(groups: Sequence[Sequence[Job]]) -> list[Job]:
    """The first job of every group, then the second, and so on, so that a run that ends early covers every group."""
    ranked_jobs = [pair for group in groups for pair in enumerate(group)]
    return [job for _, job in sorted(ranked_jobs, key=lambda pair: pair[0])]


def list_jobs(op_names: Sequence[str] | None, scale: float, acquire_device: Callable[[], bool]) -> dict[str, Any]:
    """The environment, and the jobs of each phase for the ops or families in `op_names`."""
    specs = [spec for spec in SPECS if not op_names or spec.name in op_names]

    def list_check_jobs(*check_names: str) -> list[Job]:
        groups = [
            [
                Job(f"{name} of {spec.name}{case}", f"{__name__}:run_check", {"key": (name, spec.name, index)})
                for index, case in enumerate(spec.all_cases)
                for name in check_names
                if DEVICE_CHECKS[name].is_applicable(spec, case)
            ]
            for spec in specs
        ]
        return _interleave_groups(groups)

    row_jobs: dict[str, list[Job]] = {}
    for index, (family, row) in enumerate(_list_scaled_rows(scale)):
        if row.tier != "sweep" and not row.varies_shape and (not op_names or {family, row.op} & set(op_names)):
            job = Job(row.title, f"{__name__}:measure_row", {"index": index, "scale": scale})
            row_jobs.setdefault(row.op, []).append(job)
    return {
        "environment": describe_environment() | {"missing_peers": MISSING_PEERS},
        "tests": list_check_jobs("values", "gradients"),
        "rows": _interleave_groups(list(row_jobs.values())),
        "implementations": list_check_jobs("implementations"),
    }


@contextlib.contextmanager
def _isolate_job() -> Iterator[None]:
    """No CPU kernel is compiled, and the workers that share the device get its memory back."""
    try:
        with jaxops.portable():
            yield
    finally:
        jax.clear_caches()
        release_peer_memory()


def run_check(key: tuple[str, str, int], acquire_device: Callable[[], bool]) -> dict[str, Any]:
    check_name, op_name, case_index = key
    spec = SPECS_BY_NAME[op_name]
    DEVICE_CHECKS[check_name].run(spec, spec.all_cases[case_index])
    return {}


@_isolate_job()
def measure_row(
    index: int, scale: float, acquire_device: Callable[[], bool], forced_name: str | None = None
) -> dict[str, Any]:
    """Time jaxops beside its peers or, given `forced_name`, beside itself with that implementation forced.

    An implementation that fails or gives another result than jaxops is listed in "errors", and is not timed.
    """
    family, row = _list_scaled_rows(scale)[index]
    prepared_row = PreparedRow(family, row, forced_name)
    calls, errors = {}, {}
    with jax.enable_x64(prepared_row.case.x64):
        for name, call in prepared_row.calls.items():
            try:
                if name != "portable" or forced_name:  # unless forced, it is the same program as "jaxops"
                    prepared_row.check_result(name, call())
                    calls[name] = call
            except Exception:
                if name == "jaxops":
                    raise
                errors[name] = traceback.format_exc()
        selections = _list_selections(prepared_row, forced_name)
        alternatives = [] if forced_name else _list_alternatives(prepared_row)
        is_exclusive = acquire_device()
        timings = time_in_turns(calls, seconds=_SECONDS_PER_IMPLEMENTATION, too_slow=_MAX_REPEATED_CALL_SECONDS)
    return {
        "family": family,
        "seconds": {name: timing.median for name, timing in timings.items()},
        "errors": errors,
        "is_exclusive": is_exclusive,
        "compile_seconds": prepared_row.compile_seconds,
        "selections": selections,
        "alternatives": alternatives,
    }


def _explain_row(prepared_row: PreparedRow, forced_name: str | None) -> Sequence[Any]:
    case = prepared_row.case
    with jaxops.force_implementation(forced_name) if forced_name else contextlib.nullcontext():
        return jaxops.explain(case.bind(prepared_row.row.implementations["jaxops"]), *case.arrays)


def _list_selections(prepared_row: PreparedRow, forced_name: str | None) -> list[str]:
    return sorted({f"{x.primitive}: {x.implementation}" for x in _explain_row(prepared_row, forced_name)})


def _list_alternatives(prepared_row: PreparedRow) -> list[str]:
    """The other implementations in JAX that the row's primitives have, whatever their platform."""
    names = {name for x in _explain_row(prepared_row, None) for name in x.candidates if name != x.implementation}
    return sorted(name for name in names if name.startswith("portable") and name != "portable:sharded")
