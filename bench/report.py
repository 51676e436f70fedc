"""Turns the output of `make bench-peers` into Markdown tables and a chart.

Usage: report.py RESULTS CHART.svg [PAGE.md]

The tables are printed, and replace the page's tables that start with the same cell.
"""

import math
import re
import sys
from pathlib import Path
from typing import NamedTuple

Metrics = dict[str, float]


class Result(NamedTuple):
    size: str
    workload: str
    work: str
    all_cores: bool
    metrics: Metrics


class Row(NamedTuple):
    title: str
    work: str
    target: float | None
    all_cores: bool = False
    sides: tuple[str, str] = ("upstream-ns", "remap-ns")

    def ratios(self, results: list[Result]) -> dict[tuple[str, str], float]:
        return {
            (r.size, r.workload): r.metrics[self.sides[0]] / r.metrics[self.sides[1]]
            for r in results
            if (r.work, r.all_cores) == (self.work, self.all_cores)
        }


ONE_CORE = [
    Row("sweep", "sweep", 6),
    Row("sweep, upstream's file", "sweep-upstream-map", 3),
    Row("sweep, compact file", "sweep-compact-map", 3),
    Row("write", "write", 3),
    Row("full-block rank", "rank", 2),
    Row("lookup, fresh open", "lookup-fresh", 3),
    Row("lookup, cached block", "lookup-cached", 3),
    Row("batch of 1k", "batch-1k", 5),
    Row("batch of 1M", "batch-1M", 5),
    Row("batch of all", "batch-all", 5),
]
STORES = Row("sweep ÷ store loop", "sweep", 0.6, sides=("store-ns", "remap-ns"))
SCALING = ("remap-alone-ns", "remap-ns")
ALL_CORES = [
    *(row._replace(all_cores=True, target=None) for row in ONE_CORE if re.match("sweep$|write|batch", row.work)),
    Row("sweep ÷ one core", "sweep", 1.8, True, SCALING),
    Row("store loop ÷ one core", "sweep", None, True, ("store-alone-ns", "store-ns")),
    Row("batch of all ÷ one core", "batch-all", 1.8, True, SCALING),
]
ADDRESSES = 100_000_000
COMMANDS = [
    ("`.u64`: remap ÷ `cp`", "u64", "at most 5", "remap-ns", "cp-ns"),
    ("`.u64`: remap ÷ `cp` and `sync`", "u64", "", "remap-ns", "cp-sync-ns"),
    ("Parquet: script ÷ remap", "parquet", "at least 3", "script-ns", "remap-ns"),
    ("Parquet: memory, script ÷ remap", "parquet", "at least 4", "script-MiB", "remap-MiB"),
]


def parse(text: str) -> list[Result]:
    """Go appends the number of cores to a name, unless it is one. Of repeated runs, the best turns count."""
    line = re.compile(r"^Benchmark\w+/(\S+)/(\S+)/(\S+?)(-\d+)?\s+\d+\s+(.+)$", re.MULTILINE)
    found: dict[tuple[str, str, str, bool], Metrics] = {}
    for size, workload, work, cores, rest in line.findall(text):
        metrics = found.setdefault((size, workload, work, bool(cores)), {})
        for value, unit in re.findall(r"(\S+) (\S+)", rest):
            best = min if unit.endswith("-ns") else max
            metrics[unit] = best(float(value), metrics.get(unit, float(value)))
    return [Result(*key, metrics) for key, metrics in found.items()]


def number(ratio: float) -> str:
    return f"{ratio:.{2 if ratio < 2 else 1 if ratio < 10 else 0}f}"


def markdown(head: list[str], lines: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(line)} |\n" for line in [head, ["---", *["--:"] * (len(head) - 1)], *lines])


def table(title: str, rows: list[Row], results: list[Result]) -> str:
    sizes = list(dict.fromkeys(r.size for r in results))
    workloads = list(dict.fromkeys(r.workload for r in results))
    lines = []
    for row in rows:
        ratios = row.ratios(results)
        shown = {key: f"**{number(r)}**" if r < (row.target or 0) else number(r) for key, r in ratios.items()}
        cells = [" / ".join(shown.get((size, workload), "-") for size in sizes) for workload in workloads]
        if ratios:
            lines.append([row.title, str(row.target or ""), *cells])
    return markdown([title, "target", *workloads], lines)


def commands(results: list[Result]) -> str:
    lines = []
    for title, work, target, over, under in COMMANDS:
        pairs = [(r.metrics[over], r.metrics[under]) for r in results if r.work == work]
        unit, scale = ("s", ADDRESSES / 1e9) if over.endswith("-ns") else (over.split("-")[1], 1)
        cells = [f"{number(a / b)} ({number(a * scale)} ÷ {number(b * scale)} {unit})" for a, b in pairs]
        lines.append([title, target, *cells])
    return markdown(["command", "target", *(f"{r.size} rows" for r in results if r.work == "u64")], lines)


def chart(results: list[Result]) -> str:
    """One mark for each workload and size, on a logarithmic axis."""
    left, right, top, step = 170, 740, 58, 28
    bottom = top + step * len(ONE_CORE)

    def x(ratio: float) -> float:
        return round(left + (right - left) * math.log2(2 * ratio) / 8, 1)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="760" height="{bottom + 28}" font-family="sans-serif"'
        ' font-size="13"><rect width="100%" height="100%" fill="white"/>',
        '<text x="10" y="20" font-weight="bold">Speed as a multiple of upstream\'s, on one core</text>',
        '<text x="10" y="40" fill="#555">A mark for each workload: hollow at 2M rows, filled at 50M.'
        " The bar is the target, and red marks miss it.</text>",
    ]
    for tick in (0.5, 1, 2, 4, 8, 16, 32, 64, 128):
        parts.append(f'<path d="M{x(tick)} {top}V{bottom}" stroke="{"#777" if tick == 1 else "#e4e4e4"}"/>')
        parts.append(f'<text x="{x(tick)}" y="{bottom + 18}" text-anchor="middle">{tick}x</text>')
    for i, row in enumerate(ONE_CORE):
        y, target = top + step * i + step // 2, row.target or 1
        parts.append(f'<text x="10" y="{y + 4}">{row.title}</text>')
        parts.append(f'<path d="M{x(target)} {y - 11}v22" stroke="black" stroke-width="2"/>')
        for (size, workload), ratio in row.ratios(results).items():
            colour, small = "#c0392b" if ratio < target else "#1f6fb2", size == results[0].size
            parts.append(
                f'<circle cx="{x(ratio)}" cy="{y - 4 if small else y + 4}" r="3.5" stroke="{colour}"'
                f' fill="{"none" if small else colour}"><title>{workload}, {size}: {number(ratio)}x</title></circle>'
            )
    return "\n".join([*parts, "</svg>\n"])


def main(source: str, chart_path: str, page_path: str | None = None) -> None:
    results = parse(Path(source).read_text())
    Path(chart_path).write_text(chart(results))
    tables = [table("one core", [*ONE_CORE, STORES], results), table("all cores", ALL_CORES, results)]
    for text in [*tables, commands(results)]:
        print(text)
        if page_path:
            page, start = Path(page_path), re.escape(text[: text.index(" | ")])
            page.write_text(re.sub(rf"^{start} \|.*\n(\|.*\n)*", text, page.read_text(), flags=re.MULTILINE))


if __name__ == "__main__":
    main(*sys.argv[1:])
