"""The benchmark's results, as tables and as JSON."""

import statistics
from collections.abc import Sequence
from typing import Any

from rich import box
from rich.table import Table

from benchmarks.support.formatting import format_number, format_targets
from benchmarks.support.measurement import Measurement
from benchmarks.support.peers import INSTALLED_PEERS, LIBRARY_NAMES


def compute_geometric_means(measurements: Sequence[Measurement]) -> dict[str, dict[str, float]]:
    """For each family and for "all", over the rows that are jitted and not memory-bound."""
    included = [m for m in measurements if not m.is_memory_bound and not m.row.varies_shape]
    groups = {m.family: [other for other in included if other.family == m.family] for m in included} | {"all": included}
    return {
        family: {
            "row_count": len(group),
            "against_fastest_peer": statistics.geometric_mean(m.compute_ratio(m.fastest_peer) for m in group),
            "against_stock_jax": statistics.geometric_mean(m.compute_ratio("jax") for m in group),
            "portable_against_stock_jax": statistics.geometric_mean(m.compute_ratio("jax", "portable") for m in group),
            "min_against_fastest_peer": min(m.compute_ratio(m.fastest_peer) for m in group),
        }
        for family, group in groups.items()
        if group
    }


def to_json(measurement: Measurement) -> dict[str, Any]:
    return {
        "family": measurement.family,
        "op": measurement.row.op,
        "name": measurement.row.name,
        "seconds": measurement.seconds,
        "call_counts": measurement.call_counts,
        "first_call_seconds": measurement.first_call_seconds,
        "kernels": measurement.kernels,
        "temporary_bytes": measurement.temporary_bytes,
        "fastest_peer": measurement.fastest_peer,
        "ratio": measurement.compute_ratio(measurement.fastest_peer),
        "target": measurement.row.target,
        "stock_target": measurement.row.stock_target,
        "is_memory_bound": measurement.is_memory_bound,
        "meets_target": measurement.meets_target,
    }


def build_rows_table(measurements: Sequence[Measurement]) -> Table:
    peers = ["jax", *INSTALLED_PEERS]
    time_columns = ["jaxops", "Portable", *map(LIBRARY_NAMES.get, peers), "Copy", "First call"]
    title = "Median milliseconds. Ratio: time of the fastest peer / time of jaxops"
    table = _create_table(title, ["Workload", *time_columns, "Ratio", "Target", "Met"])
    for measurement, successor in zip(measurements, [*measurements[1:], None]):
        times = [measurement.seconds.get(name) for name in ("jaxops", "portable", *peers, "copy")]
        times.append(measurement.first_call_seconds)
        success_label = "memory-bound" if measurement.is_memory_bound else "yes"
        table.add_row(
            measurement.row.title,
            *("" if seconds is None else format_number(1000 * seconds) for seconds in times),
            format_number(measurement.compute_ratio(measurement.fastest_peer)),
            format_targets(measurement.row.target, measurement.row.stock_target),
            f"[green]{success_label}" if measurement.meets_target else "[red]no",
            end_section=successor is not None and successor.family != measurement.family,
        )
    return table


def build_means_table(measurements: Sequence[Measurement]) -> Table:
    columns = ["Family", "Rows", "To the fastest peer", "To stock JAX", "Portable to stock JAX", "Minimum ratio"]
    table = _create_table("Geometric means of ratios, excluding memory-bound and eager rows", columns)
    for family, means in compute_geometric_means(measurements).items():
        table.add_row(family, *map(format_number, means.values()))
    return table


def _create_table(title: str, columns: Sequence[str]) -> Table:
    table = Table(title=title, box=box.SIMPLE_HEAD, title_justify="left", pad_edge=False, collapse_padding=True)
    for column in columns:
        table.add_column(column, justify="left" if column == columns[0] else "right")
    return table
