"""The compile report as Markdown."""

import collections
import statistics
from collections.abc import Callable, Iterable, Sequence

from benchmarks.gpu.compiler import Program
from benchmarks.gpu.criteria import Comparison
from benchmarks.support.formatting import format_number

# Ratios are clipped to this before they are averaged, so that a few very large ones do not decide the mean.
MAX_AVERAGED_RATIO = 10


def _list_comparable(comparisons: Iterable[Comparison]) -> list[Comparison]:
    return [x for x in comparisons if x.program and x.stock_program]


def _list_byte_ratios(comparisons: Iterable[Comparison], field: str = "byte_count") -> list[float]:
    """Stock JAX's bytes over jaxops', in the calls where both are known."""
    pairs = [(x.stock_program.counts, x.program.counts) for x in comparisons if x.has_known_bytes]
    return [max(getattr(stock, field), 1) / max(getattr(counts, field), 1) for stock, counts in pairs]


def _average_ratios(ratios: Iterable[float]) -> float:
    return statistics.geometric_mean(min(ratio, MAX_AVERAGED_RATIO) for ratio in ratios)


def _group_by_op(comparisons: Iterable[Comparison]) -> dict[str, list[Comparison]]:
    groups = collections.defaultdict(list)
    for comparison in comparisons:
        groups[comparison.op].append(comparison)
    return groups


def _format_row(title: str, comparisons: Sequence[Comparison]) -> str:
    """Means over the calls, each as "jaxops / stock JAX"."""
    included = _list_comparable(comparisons) or [x for x in comparisons if x.program]
    sides = [[x.program for x in included], [x.stock_program for x in included if x.stock_program]]

    def format_pair(get_value: Callable[[Program], float | None], unit: float = 1) -> str:
        values = [[x for x in map(get_value, programs) if x is not None] for programs in sides]
        return " / ".join(format_number(statistics.mean(x) / unit) if x else "-" for x in values)

    ratios = _list_byte_ratios(comparisons)
    cells = [
        title,
        format_pair(lambda program: program.counts.launch_count),
        format_pair(lambda program: program.counts.byte_count, 1e6),
        format_pair(lambda program: program.temporary_bytes, 1e6),
        format_pair(lambda program: program.counts.synchronization_count),
        format_pair(lambda program: program.counts.comparison_sort_count),
        format_pair(lambda program: program.counts.library_calls.total()),
        *([format_number(_average_ratios(ratios)), format_number(min(ratios))] if ratios else ["-", "-"]),
    ]
    return f"| {' | '.join(cells)} |"


def format_table(comparisons: Sequence[Comparison], *, by_call: bool) -> str:
    """One row for each op, or for each call."""
    columns = (
        "Launches",
        "MB moved",
        "MB temporary",
        "Host waits",
        "Comparison sorts",
        "Library calls",
        "Ratio",
        "Least",
    )
    lines = [f"| {'Call' if by_call else 'Op (calls)'} | {' | '.join(columns)} |", "|---|" + "--:|" * len(columns)]
    for op, group in _group_by_op(comparisons).items():
        lines += [_format_row(x.title, [x]) for x in group] if by_call else [_format_row(f"{op} ({len(group)})", group)]
    return "\n".join(lines)


def summarize_ratios(comparisons: Sequence[Comparison]) -> str:
    """Each op has the same weight, however many calls it has."""
    if not (ratios := _list_byte_ratios(comparisons)):
        return "No call is comparable with stock JAX."

    def average_over_ops(field: str) -> float:
        groups = [_list_byte_ratios(group, field) for group in _group_by_op(comparisons).values()]
        return _average_ratios(map(_average_ratios, filter(None, groups)))

    mean, single_pass_mean = map(average_over_ops, ("byte_count", "single_pass_byte_count"))
    return (
        f"{len(comparisons)} calls, of which {len(ratios)} have comparable bytes. Stock JAX moves "
        f"{mean:.2f} times jaxops' bytes, or {single_pass_mean:.2f} "
        f"times if a sort counts as one pass. jaxops moves over 5% more in {sum(x < 1 / 1.05 for x in ratios)} calls."
    )
