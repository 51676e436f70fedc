"""Compares the memory that --dry-run estimates with the peak that the same job then reaches.

The estimate should be an upper bound, and within about a factor of two.
"""

import json
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa

from harness import MIB, Bench, clone, main, run, scalar_table, search_table

BUDGETS = ["128MiB", "1GiB", "8GiB"]


def compare(bench: Bench, title: str, table: Path, *flags: object, command: str = "recluster") -> None:
    print(f"\n{title:<58}{'estimate MiB':>14}{'peak MiB':>10}")
    for budget in BUDGETS:
        options = [*flags, "--memory", budget]
        report = json.loads(run("remap", command, table, *options, "--dry-run", "--json")[1])
        estimate = report.get("job", report)["memory_estimate"]["peak_bytes"]
        peak = max(run("remap", command, clone(table, "copy"), *options)[0].peak for _ in range(bench.turns))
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


def indexes(bench: Bench) -> None:
    rows = bench.rows(5_000_000)
    table = scalar_table(bench.folder / "table", rows)
    run("remap", "recluster", table, "--by", "key", "--target-rows", rows // 5, "--defer")
    compare(bench, "three indexes, brought up to date", table, command="indexes")


def numbers(table: Path, rows: int, columns: int) -> Path:
    rng = np.random.default_rng(0)
    values = {f"c{i}": rng.integers(0, 1 << 15, rows, dtype="i2") for i in range(columns)}
    lance.write_dataset(pa.table(values), table, max_rows_per_file=rows // 2)
    return table


def metadata(bench: Bench) -> None:
    """Here the descriptions of columns and fragments take more than the rows."""
    wide = numbers(bench.folder / "wide", 1500, 5000)
    compare(bench, "5,000 columns", wide, "--by", "c0", "--target-rows", 700)
    table = numbers(bench.folder / "table", 12_000, 150)
    compare(bench, "150 columns, 1,500 destinations", table, "--by", "c0", "--target-rows", 8)


def least(bench: Bench) -> None:
    """A small budget is exceeded by what any process holds, as docs/limits.md says."""
    rows = bench.rows(2_000_000)
    table = scalar_table(bench.folder / "table", rows)
    print(f"\nremap --version peaks at {run('remap', '--version')[0].peak / MIB:.0f} MiB")
    for budget in [16, 64, 128]:
        options = ["--by", "key", "--target-rows", rows // 50, "--memory", f"{budget}MiB"]
        peak = max(run("remap", "recluster", clone(table, "copy"), *options)[0].peak for _ in range(bench.turns))
        bench.report.at_most(f"--memory {budget}MiB: peak in MiB", peak / MIB, min(budget + 72, 160))


if __name__ == "__main__":
    main(__doc__, [small, narrow, vectors, btree, indexes, metadata, least])
