"""Turn the benchmark's JSON files into docs/figures.md and its chart: `python -m benchmarks.publish FILE ...`."""

import json
import pathlib
import statistics
import sys
from typing import Any

import matplotlib.pyplot as plt

from benchmarks.peers import LIBRARIES
from benchmarks.report import figure

DOCS = pathlib.Path(__file__).parents[1] / "docs"
Rows = list[dict[str, Any]]


def ratio(row: dict[str, Any], slower: str, faster: str = "ours") -> float:
    return row["seconds"][slower] / row["seconds"][faster]


def table(columns: list[str], lines: list[list[str]]) -> str:
    rule = ["---", *["--:"] * (len(columns) - 1)]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in (columns, rule, *lines))


def means(name: str, rows: Rows) -> list[str]:
    counted = [row for row in rows if not row["at_floor"] and "floor" in row["seconds"]] or rows
    ratios = [(row["ratio"], ratio(row, "jax"), ratio(row, "jax", "portable")) for row in counted]
    met = f"{sum(row['met'] for row in rows)} of {len(rows)}"
    return [name, *(figure(statistics.geometric_mean(column)) for column in zip(*ratios)), met]


def line(row: dict[str, Any]) -> list[str]:
    times = [figure(1000 * row["seconds"][name]) for name in ("ours", "portable", "jax", row["fastest_peer"])]
    times[-1] += f" {LIBRARIES[row['fastest_peer']]}"
    targets = [f"{row[key]:g}{suffix}" for key, suffix in (("target", ""), ("stock_target", " to JAX")) if row[key]]
    verdict = "floor" if row["at_floor"] else "yes" if row["met"] else "**no**"
    return [f"{row['op']}, {row['name']}", *times, figure(row["ratio"]), ", ".join(targets) or "floor", verdict]


def draw(families: dict[str, Rows]) -> None:
    _, axis = plt.subplots(figsize=(8, 4), layout="constrained")
    for height, rows in enumerate(families.values()):
        colours = ["tab:blue" if row["met"] else "tab:red" for row in rows]
        axis.scatter([row["ratio"] for row in rows], [height] * len(rows), c=colours, alpha=0.6)
    axis.axvline(1, color="black", linewidth=1)
    axis.set_yticks(range(len(families)), list(families))
    axis.set(xscale="log", xlabel="the fastest peer's time over ours (red: the row misses its target)")
    axis.xaxis.set_major_formatter("{x:g}")
    axis.invert_yaxis()
    plt.savefig(DOCS / "ratios.png", dpi=90)


def main(paths: list[str]) -> None:
    runs = [json.loads(pathlib.Path(path).read_text()) for path in paths]
    # A later file replaces an earlier one's rows of the same name.
    rows = list({(row["op"], row["name"]): row for run in runs for row in run["rows"]}.values())
    families = {
        name: [row for row in rows if row["family"] == name] for name in sorted({row["family"] for row in rows})
    }
    versions = ", ".join(f"{name} {value}" for name, value in runs[0]["environment"].items() if name != "system")
    columns = ["Work", "jaxops", "Portable", "Stock JAX", "Fastest peer", "Ratio", "Target", "Met"]
    summary = ["Family", "To the fastest peer", "To stock JAX", "Portable to stock JAX", "Targets met"]
    sections = [
        "# Figures\n\nWritten by `python -m benchmarks.publish`. [Performance](performance.md) has the method.\n",
        f"Measured with: {versions}.\n\n![Every row's ratio, by family](ratios.png)\n\n## Geometric means\n",
        table(summary, [means(*family) for family in (*families.items(), ("all", rows))]),
        *(f"## {name}, in milliseconds\n\n{table(columns, list(map(line, own)))}" for name, own in families.items()),
    ]
    (DOCS / "figures.md").write_text("\n".join(sections))
    draw(families)


if __name__ == "__main__":
    main(sys.argv[1:])
