"""`remap indexes` beside stock Lance's remap and its rebuild.

pylance has no call that only remaps. Stock's remap is therefore what compaction with its index
remap costs beyond the same compaction with defer_index_remap. remap starts from the deferred
one, and its cost is that of the whole process, commit included.
"""

import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa

import harness
from harness import MIB, SCALAR_INDEXES, SEARCH_INDEXES, Bench, Cost, best_of, clone, index_bytes, require, stock

OURS = "remap indexes"


def compact(table: Path, defer: bool) -> None:
    done = lance.dataset(table).optimize.compact_files(defer_index_remap=defer, materialize_deletions_threshold=0)
    require(done.fragments_removed > 0, "compaction moved nothing")


def deferred(table: Path) -> Path:
    moved = clone(table, f"{table.name}-deferred")
    stock(compact, moved, True)
    return moved


def reclustered(table: Path) -> Path:
    moved = clone(table, f"{table.name}-reclustered")
    harness.remap(
        "recluster", moved, "--by", "key", "--defer", "--target-rows", lance.dataset(table).count_rows() // 16
    )
    return moved


# A compaction keeps the rows in order. A row map is the harder history to translate through.
HISTORIES = {"compaction": deferred, "row map": reclustered}


def carry(moved: Path, *options: str) -> Cost:
    return harness.remap("indexes", clone(moved, f"{moved.name}-carried"), *options)


def check(moved: Path, indexes: Mapping[str, str]) -> dict[str, float]:
    """Checks what carry left, and returns the size of each new segment over that of the old."""
    carried = moved.with_name(f"{moved.name}-carried")
    harness.check_indexes(carried, indexes)
    require(json.loads(harness.run("remap", "verify", carried, "--deep", "--json")[1])["ok"], "verify found faults")
    before, after = ({path.name for path in (table / "_indices").iterdir()} for table in (moved, carried))
    current = [d for d in lance.dataset(carried).describe_indices() if d.name in indexes]
    require(all(str(s.uuid) in after - before for d in current for s in d.segments), "a segment was not rewritten")
    old, new = index_bytes(moved), index_bytes(carried)
    return {f"{kind} on {column}": new[column] / old[column] for column, kind in indexes.items()}


def against_stock(bench: Bench, table: Path, moved: Path, indexes: Mapping[str, str]) -> dict[str, Cost]:
    eager, lazy = "stock compaction with remap", "stock compaction, remap deferred"
    sides: harness.Sides = {
        eager: lambda: stock(compact, clone(table, "stock"), False),
        lazy: lambda: stock(compact, clone(table, "stock"), True),
        OURS: partial(carry, moved),
    }
    costs = best_of(bench.turns, sides)
    costs["stock remap"] = costs[eager].beyond(costs[lazy])
    bench.report.at_least(f"{table.name}: CPU of stock's remap / ours", costs["stock remap"].cpu / costs[OURS].cpu, 10)
    for index, ratio in check(moved, indexes).items():
        bench.report.at_most(f"{table.name}: new / old size of {index}", ratio, 1.1)
    return costs


def against_rebuild(bench: Bench, moved: Path, indexes: Mapping[str, str], target: float) -> dict[str, Cost]:
    kinds = " and ".join(dict.fromkeys(indexes.values()))
    rebuild, ours = f"stock rebuild of {kinds}", f"{OURS} of {kinds}"
    sides: harness.Sides = {
        rebuild: lambda: stock(harness.build_indexes, clone(moved, "stock"), indexes),
        ours: partial(carry, moved),
    }
    costs = best_of(bench.turns, sides)
    check(moved, indexes)
    bench.report.at_least(f"CPU of rebuilding {kinds} / ours", costs[rebuild].cpu / costs[ours].cpu, target)
    return costs


def scalar(bench: Bench) -> None:
    rows = bench.rows(2_000_000)
    table = harness.scalar_table(bench.folder / "scalar", rows)
    moved = deferred(table)
    costs = against_stock(bench, table, moved, SCALAR_INDEXES) | against_rebuild(bench, moved, SCALAR_INDEXES, 5)
    bench.report.costs(f"{rows:,} rows, two BTREEs and a BITMAP", costs)


def search(bench: Bench) -> None:
    rows = bench.rows(400_000)
    table = harness.search_table(bench.folder / "search", rows)
    costs = against_stock(bench, table, deferred(table), SEARCH_INDEXES)
    vectors = clone(table, "vectors")
    lance.dataset(vectors).drop_index("text")
    costs |= against_rebuild(bench, deferred(vectors), {"vector": "IVF_PQ"}, 100)
    bench.report.costs(f"{rows:,} rows, INVERTED and IVF_PQ", costs)


def growth(bench: Bench) -> None:
    rows = bench.rows(2_000_000)
    tables = [harness.scalar_table(bench.folder / f"times{n}", n * rows, n * 20) for n in (1, 10)]
    for history, move in HISTORIES.items():
        moved = {f"{n * rows:,} rows": move(table) for n, table in zip((1, 10), tables, strict=True)}
        costs = best_of(bench.turns, {name: partial(carry, table) for name, table in moved.items()})
        sizes = [ratio for table in moved.values() for ratio in check(table, SCALAR_INDEXES).values()]
        small, large = costs.values()
        bench.report.costs(f"Two BTREEs and a BITMAP, after a {history}", costs)
        bench.report.at_most(f"ten times the rows, {history}: growth of CPU time", large.cpu / small.cpu, 13)
        bench.report.at_most(f"ten times the rows, {history}: growth of wall time", large.wall / small.wall, 13)
        bench.report.at_most(f"both tables, {history}: highest new / old size", max(sizes), 1.1)


def key_rows(first: int, n: int) -> pa.RecordBatch:
    """The index is on a column that the reclustering does not order."""
    keys, values = np.random.default_rng(first).integers(0, 1 << 40, (2, n))
    return pa.record_batch({"id": np.arange(first, first + n), "key": keys, "value": values})


def memory(bench: Bench) -> None:
    rows, indexes = bench.rows(100_000_000), {"value": "BTREE"}
    table = harness.build_table(bench.folder / "large", key_rows, rows, 200, indexes)
    moved = {history: move(table) for history, move in HISTORIES.items()}
    costs = best_of(bench.turns, {name: partial(carry, t, "--memory", "256MiB") for name, t in moved.items()})
    bench.report.costs(f"{rows:,} rows, one BTREE, --memory 256MiB", costs)
    for history, cost in costs.items():
        (ratio,) = check(moved[history], indexes).values()
        bench.report.at_most(f"large BTREE, {history}: peak memory / --memory", cost.peak / (256 * MIB), 1.25)
        bench.report.at_most(f"large BTREE, {history}: new / old size", ratio, 1.1)


def rewrite_often(table: Path, times: int) -> None:
    for turn in range(times):
        lance.dataset(table).delete(f"id % 1000 = {turn}")
        compact(table, True)


def chain(bench: Bench) -> None:
    rows = bench.rows(2_000_000)
    moved = harness.scalar_table(bench.folder / "chain", rows)
    stock(rewrite_often, moved, 20)
    costs = best_of(bench.turns, {OURS: partial(carry, moved)})
    check(moved, SCALAR_INDEXES)
    bench.report.costs(f"{rows:,} rows after twenty deferred compactions", costs)
    cost, old, new = costs[OURS], *(sum(index_bytes(t).values()) for t in (moved, moved.with_name("chain-carried")))
    print(f"  read {cost.read:,} bytes for {old:,} of old index files, wrote {cost.written:,} for {new:,} of new ones")
    # The history, the manifests and each file's footer come on top of one pass.
    bench.report.at_most("twenty rewrites: bytes read / old index files", cost.read / old, 1.1)
    bench.report.at_most("twenty rewrites: bytes written / new index files", cost.written / new, 1.1)


if __name__ == "__main__":
    harness.main(__doc__, [scalar, search, growth, memory, chain])
