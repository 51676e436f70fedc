"""Compares the memory that --dry-run estimates with the peak that the same job then reaches.

The estimate should be an upper bound, and within about a factor of two.
"""

import json
from pathlib import Path

from harness import MIB, Bench, clone, main, run, scalar_table, search_table

BUDGETS = ["128MiB", "1GiB", "8GiB"]


def compare(bench: Bench, title: str, table: Path, *flags: object) -> None:
    print(f"\n{title:<58}{'estimate MiB':>14}{'peak MiB':>10}")
    for budget in BUDGETS:
        options = [*flags, "--memory", budget]
        report = json.loads(run("remap", "recluster", table, *options, "--dry-run", "--json")[1])
        estimate = report["job"]["memory_estimate"]["peak_bytes"]
        peak = max(run("remap", "recluster", clone(table, "copy"), *options)[0].peak for _ in range(bench.turns))
        print(f"  --memory {budget:<47}{estimate / MIB:14.0f}{peak / MIB:10.0f}", flush=True)
        bench.report.at_least(f"{title}, {budget}: estimate over peak", estimate / peak, 1)
        bench.report.at_most(f"{title}, {budget}: estimate over peak", estimate / peak, 2.5)


def small(bench: Bench) -> None:
    compare(bench, "20,000 rows, three indexes", scalar_table(bench.folder / "table", 20_000), "--by", "key")


def narrow(bench: Bench) -> None:
    rows = bench.rows(5_000_000)
    table = scalar_table(bench.folder / "table", rows, indexes={})
    compare(bench, "narrow rows, compacted", table, "--target-rows", rows // 5)
    compare(bench, "narrow rows, 5 destinations", table, "--by", "key", "--target-rows", rows // 5)
    compare(bench, "narrow rows, 500 destinations", table, "--by", "key", "--target-rows", rows // 525)


def vectors(bench: Bench) -> None:
    rows = bench.rows(400_000)
    table = search_table(bench.folder / "table", rows, indexes={})
    compare(bench, "vectors and texts, 8 destinations", table, "--by", "key", "--target-rows", rows // 8)


def btree(bench: Bench) -> None:
    rows = bench.rows(5_000_000)
    table = scalar_table(bench.folder / "table", rows, indexes={"key": "BTREE"})
    compare(bench, "narrow rows with a BTREE", table, "--by", "key", "--target-rows", rows // 5)


if __name__ == "__main__":
    main(__doc__, [small, narrow, vectors, btree])
