"""`remap indexes --extend` beside stock Lance's `optimize_indices(num_indices_to_merge=0)`, for scalar indexes.

Each table has one index over a few rows, and a million rows that it does not cover. Our cost is that of the whole
process, commit included. Stock's is that of the call alone.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lance
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from lance.indices import IndexConfig

import harness
from harness import Bench, best_of, clone, numbered, require, stock

OURS, STOCK = "remap indexes --extend", "stock optimize_indices"
INDEXED_ROWS, FRAGMENTS = 1000, 4

Values = Callable[[np.random.Generator, int], pa.Array]


def integers(rng: np.random.Generator, n: int) -> pa.Array:
    return pa.array(rng.integers(0, 1 << 40, n))


def prices(rng: np.random.Generator, n: int) -> pa.Array:
    return pa.array(rng.random(n) * 100, mask=rng.random(n) < 0.1)


def names(rng: np.random.Generator, n: int) -> pa.Array:
    return numbered("user-", rng.integers(0, 10**9, n), 9)


def categories(rng: np.random.Generator, n: int) -> pa.Array:
    return numbered("category-", rng.integers(0, 100, n))


def tags(rng: np.random.Generator, n: int) -> pa.Array:
    offsets = np.concatenate([[0], rng.integers(0, 6, n).cumsum()]).astype("i4")
    return pa.ListArray.from_arrays(offsets, numbered("tag-", rng.integers(0, 1000, offsets[-1])))


def documents(rng: np.random.Generator, n: int) -> pa.Array:
    size = integers(rng, n).cast(pa.string())
    parts = ['{"kind": "', categories(rng, n), '", "size": ', size, ', "user": "', names(rng, n), '"}']
    return pc.binary_join_element_wise(*parts, "").cast(pa.json_())


@dataclass(frozen=True)
class Case:
    title: str
    kind: Any
    values: Values
    # A filter that the index serves, in which {} is some row's value.
    condition: str = "c = {!r}"


def optimize(table: Path) -> None:
    lance.dataset(table).optimize.optimize_indices(num_indices_to_merge=0)


def write_table(table: Path, case: Case, rows: int) -> None:
    rng = np.random.default_rng(0)
    ds = lance.write_dataset(pa.table({"c": case.values(rng, INDEXED_ROWS)}), table)
    ds.create_scalar_index("c", case.kind, name="c")
    added = pa.table({"c": case.values(rng, rows)})
    lance.write_dataset(added, table, mode="append", max_rows_per_file=-(-rows // FRAGMENTS))


def check(table: Path, case: Case) -> None:
    ds = lance.dataset(table)
    (index,) = (d for d in ds.describe_indices() if d.name == "c")
    covered = set().union(*(segment.fragment_ids for segment in index.segments))
    require(covered == {f.fragment_id for f in ds.get_fragments()}, "rows are left unindexed")
    condition = case.condition.format(ds.take([ds.count_rows() * 2 // 3])["c"][0].as_py())
    indexed, scanned = (ds.scanner([], condition, with_row_id=True, use_scalar_index=use) for use in (True, False))
    found, wanted = (np.sort(scanner.to_table()["_rowid"].to_numpy()) for scanner in (indexed, scanned))
    require("@c" in indexed.explain_plan(), "the index is not in the query plan")
    require(len(wanted) and np.array_equal(found, wanted), "the index answers differently from a scan")
    require(json.loads(harness.run("remap", "verify", table, "--deep", "--json")[1])["ok"], "verify found faults")


def against_stock(bench: Bench, *cases: Case) -> None:
    for number, case in enumerate(cases):
        compare(bench, bench.folder / f"table{number}", case)


def compare(bench: Bench, table: Path, case: Case) -> None:
    rows = bench.rows(1_000_000)
    write_table(table, case, rows)
    sides: harness.Sides = {
        STOCK: lambda: stock(optimize, clone(table, "stock")),
        OURS: lambda: harness.remap("indexes", clone(table, "ours"), "--extend"),
    }
    costs = best_of(bench.turns, sides)
    check(table.with_name("ours"), case)
    bench.report.costs(f"{rows:,} new rows, {case.title}", costs)
    bench.report.at_least(f"{case.title}: CPU of stock's / ours", costs[STOCK].cpu / costs[OURS].cpu, 3)


def btree(bench: Bench) -> None:
    against_stock(
        bench,
        Case("BTREE of integers", "BTREE", integers),
        Case("BTREE of floats with nulls", "BTREE", prices, "c < 1"),
        Case("BTREE of strings", "BTREE", names),
    )


def bitmap(bench: Bench) -> None:
    against_stock(
        bench,
        Case("BITMAP of 100 strings", "BITMAP", categories),
        Case("BITMAP of distinct integers", "BITMAP", integers),
    )


def label_list(bench: Bench) -> None:
    against_stock(bench, Case("LABEL_LIST of 1,000 strings", "LABEL_LIST", tags, "array_has_any(c, ['tag-7'])"))


def zonemap(bench: Bench) -> None:
    against_stock(
        bench,
        Case("ZONEMAP of integers", "ZONEMAP", integers),
        Case("ZONEMAP of floats with nulls", "ZONEMAP", prices, "c < 1"),
        Case("ZONEMAP of strings, no seeds", IndexConfig("zonemap", {"use_seeds": False}), names),
        # By default stock works out the zones of strings when it appends them, and here only collects those.
        Case("ZONEMAP of strings, with seeds", "ZONEMAP", names),
    )


def bloomfilter(bench: Bench) -> None:
    against_stock(
        bench,
        Case("BLOOMFILTER of integers", "BLOOMFILTER", integers),
        Case("BLOOMFILTER of strings", "BLOOMFILTER", names),
    )


def json_path(bench: Bench) -> None:
    def over(target: str, path: str) -> IndexConfig:
        return IndexConfig("json", {"target_index_type": target, "path": path})

    against_stock(
        bench,
        Case("JSON over a BTREE", over("btree", "size"), documents, "json_get_int(c, 'size') < 10000000000"),
        Case("JSON over a BITMAP", over("bitmap", "kind"), documents, "json_get_string(c, 'kind') = 'category-7'"),
    )


def one_common_key(rng: np.random.Generator, n: int) -> pa.Array:
    return pa.array(np.where(rng.random(n) < 0.99, 7, rng.integers(0, 1 << 40, n)))


def long_keys_first(rng: np.random.Generator, n: int) -> pa.Array:
    long = pc.binary_join_element_wise(names(rng, n // 25), "x" * 2000, "")
    return pa.concat_arrays([long, names(rng, n - len(long)).cast(long.type)])


def memory(bench: Bench) -> None:
    """A small budget may be exceeded by 72 MiB, half of which the program takes before it does anything."""
    budget = 64
    for rows, case in [
        (8_000_000, Case("BITMAP with one key in 99% of the rows", "BITMAP", one_common_key)),
        (1_000_000, Case("BITMAP of long keys, and then short ones", "BITMAP", long_keys_first)),
    ]:
        table = bench.folder / case.values.__name__
        write_table(table, case, bench.rows(rows))
        options = ["--extend", "--memory", f"{budget}MiB"]
        peak = max(harness.remap("indexes", clone(table, "ours"), *options).peak for _ in range(bench.turns))
        check(table.with_name("ours"), case)
        bench.report.at_most(f"{case.title}: peak in MiB", peak / harness.MIB, budget + 72)


if __name__ == "__main__":
    harness.main(__doc__, [btree, bitmap, label_list, zonemap, bloomfilter, json_path, memory])
