"""When a call compiled for a GPU fails against stock JAX, and the exemptions, each with its cause."""

import dataclasses
import re
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from benchmarks.gpu.compiler import Program

MAX_BYTE_RATIO = 1.25
# An H100 moves this much in less time than a launch takes.
SLACK_BYTES = 1 << 20

Criterion = Literal["compilation", "synchronization", "comparison sort", "bytes"]


@dataclasses.dataclass(frozen=True)
class Comparison:
    """`program` is None after a compile error, and `stock_program` if stock JAX has no such call."""

    op: str
    title: str
    program: Program | None
    stock_program: Program | None = None
    error: str = ""

    @property
    def has_known_bytes(self) -> bool:
        """Both programs exist, and neither has a loop whose trip count depends on the data."""
        return all(x and not x.counts.dynamic_loop_count for x in (self.program, self.stock_program))


class Violation(NamedTuple):
    criterion: Criterion
    excess: float
    """The count minus stock JAX's, or for "bytes" the ratio to it."""
    message: str


class Exemption(NamedTuple):
    """Allows a violation of `criterion` up to `max_excess`, in the calls whose titles match `title_pattern`."""

    title_pattern: str
    criterion: Criterion
    max_excess: float
    cause: str

    def covers(self, comparison: Comparison, violation: Violation) -> bool:
        is_within_limit = violation.criterion == self.criterion and violation.excess <= self.max_excess
        return is_within_limit and bool(re.match(self.title_pattern, comparison.title))


def find_violations(comparison: Comparison) -> list[Violation]:
    if comparison.program is None:
        return [Violation("compilation", 1, f"does not compile: {comparison.error}")]
    if comparison.stock_program is None:
        return []
    counts, stock = comparison.program.counts, comparison.stock_program.counts
    pairs: dict[Criterion, tuple[int, int]] = {
        "synchronization": (counts.synchronization_count, stock.synchronization_count),
        "comparison sort": (counts.comparison_sort_count, stock.comparison_sort_count),
    }
    violations = [
        Violation(name, count - stock_count, f"{name} count is {count}, and {stock_count} in stock JAX")
        for name, (count, stock_count) in pairs.items()
        if count > stock_count
    ]
    if comparison.has_known_bytes and counts.byte_count > MAX_BYTE_RATIO * stock.byte_count + SLACK_BYTES:
        ratio = counts.byte_count / max(stock.byte_count, 1)
        violations.append(Violation("bytes", ratio, f"moves {ratio:.2f} times stock JAX's bytes"))
    return violations


def find_failures(
    comparisons: Iterable[Comparison], exemptions: Sequence[Exemption]
) -> tuple[list[str], set[Exemption]]:
    """A message for each violation that no exemption covers, and the exemptions that cover one."""
    messages, used_exemptions = [], set()
    for comparison in comparisons:
        for violation in find_violations(comparison):
            covering = {exemption for exemption in exemptions if exemption.covers(comparison, violation)}
            used_exemptions |= covering
            messages += [] if covering else [f"{comparison.title}: {violation.message}"]
    return messages, used_exemptions
