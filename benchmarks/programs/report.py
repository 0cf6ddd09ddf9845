"""The results as Markdown table cells, for the command and for docs/programs.md."""

import statistics
from collections.abc import Sequence
from typing import Any

from benchmarks.programs.program import MIN_COVERED_MEAN_RATIO, MIN_RATIO, MIN_SAMPLER_RATIO, Kind
from benchmarks.support.formatting import format_number

# A program's entry in the JSON file: "name", "kind", and "seconds" and "compile_seconds" by variant.
Result = dict[str, Any]
ROW_COLUMNS = ["Program", "Kind", "Stock, ms", "Installed, ms", "Ratio", "Base install", "Compile, s"]
MEAN_COLUMNS = ["Kind", "Programs", "Geometric mean", "Base install", "Minimum", "Target", "Met"]


def compute_speedup(result: Result, variant: str = "installed") -> float:
    return result["seconds"]["stock"] / result["seconds"][variant]


def format_result(result: Result) -> list[str]:
    """The cells for `ROW_COLUMNS`."""
    times = [format_number(1000 * result["seconds"][variant]) for variant in ("stock", "installed")]
    ratios = [f"{compute_speedup(result, variant):.2f}" for variant in ("installed", "portable")]
    compile_times = " / ".join(f"{result['compile_seconds'][variant]:.1f}" for variant in ("stock", "installed"))
    return [result["name"], result["kind"], *times, *ratios, compile_times]


def format_kind_means(results: Sequence[Result]) -> list[list[str]]:
    """The cells for `MEAN_COLUMNS`, for each kind that has a result."""
    table_rows = []
    for kind in Kind:
        if group := [result for result in results if result["kind"] == kind]:
            ratios = [compute_speedup(result) for result in group]
            mean = statistics.geometric_mean(ratios)
            portable_mean = statistics.geometric_mean(compute_speedup(result, "portable") for result in group)
            min_ratio = MIN_SAMPLER_RATIO if kind == Kind.SAMPLERS else MIN_RATIO
            target, is_met = f"minimum {min_ratio}", min(ratios) >= min_ratio
            if kind == Kind.COVERED:
                target, is_met = f"mean {MIN_COVERED_MEAN_RATIO}, {target}", is_met and mean >= MIN_COVERED_MEAN_RATIO
            figures = [f"{ratio:.2f}" for ratio in (mean, portable_mean, min(ratios))]
            table_rows.append([kind.value, str(len(group)), *figures, target, "yes" if is_met else "no"])
    return table_rows
