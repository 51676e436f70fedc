"""Reclusters of a table that is being written to, and what stable row ids add to its manifest.

upserts: 8 reclusters of 2M rows, while stock Lance makes 2.6 one-row merge_insert calls a second.
lineage: the manifest and the transaction of a recluster of 20M rows with stable row ids.
"""

import itertools
import multiprocessing
import subprocess
import time
from datetime import timedelta
from multiprocessing.synchronize import Event
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa

from harness import BIN, Bench, build_table, check_indexes, clone, main, remap, require, scalar_rows

UPSERTS_PER_SECOND = 2.6
RECLUSTERS = 8
INDEXES = {"key": "BTREE", "category": "BITMAP"}


def upserted_id(turn: int, rows: int) -> int:
    return turn * 1_000_003 % rows


def upsert_until(table: Path, rows: int, started: Event, stop: Event, log: Path) -> None:
    """Turn N gives a row the price -N. The log gets the number of turns, and their seconds."""
    begin = time.monotonic()
    for turn in itertools.count(1):
        row = pa.table(scalar_rows(upserted_id(turn, rows), 1))
        row = row.set_column(row.schema.get_field_index("price"), "price", pa.array([-float(turn)]))
        upsert = lance.dataset(table).merge_insert("id").when_matched_update_all().when_not_matched_insert_all()
        upsert.conflict_retries(100).retry_timeout(timedelta(minutes=5)).execute(row)
        started.set()
        if stop.wait(max(begin + turn / UPSERTS_PER_SECOND - time.monotonic(), 0)):
            log.write_text(f"{turn} {time.monotonic() - begin}")
            return


def upserts(bench: Bench) -> None:
    rows, log = bench.rows(2_000_000), bench.folder / "upserts.txt"
    table = build_table(bench.folder / "upserts.lance", scalar_rows, rows, 8, INDEXES)
    expected = set(lance.dataset(table).to_table(["id"])["id"].to_numpy().tolist())
    spawn = multiprocessing.get_context("spawn")
    started, stop = spawn.Event(), spawn.Event()
    writer = spawn.Process(target=upsert_until, args=(table, rows, started, stop, log))
    writer.start()
    landed = 0
    try:
        require(started.wait(120), "the writer did not start")
        for key in itertools.islice(itertools.cycle(["key", "name"]), RECLUSTERS):
            before, begin = lance.dataset(table).version, time.monotonic()
            command = [str(BIN / "remap"), "recluster", str(table), "--by", key, "--target-rows", str(rows // 8)]
            done = subprocess.run(command, capture_output=True, text=True)
            require(done.returncode in (0, 3), done.stderr)
            landed += done.returncode == 0
            seconds, versions = time.monotonic() - begin, lance.dataset(table).version - before
            print(f"  by {key}: exit code {done.returncode} after {seconds:.1f} s and {versions} versions", flush=True)
    finally:
        stop.set()
        writer.join()
    require(writer.exitcode == 0, "the writer failed")
    turns, seconds = map(float, log.read_text().split())
    print(f"  {turns:.0f} upserts, {turns / seconds:.2f} a second")

    prices = {upserted_id(turn, rows): -float(turn) for turn in range(1, int(turns) + 1)}
    ds = lance.dataset(table)
    changed = ds.to_table(["id", "price"], filter="price < 0").to_pydict()
    require(dict(zip(changed["id"], changed["price"], strict=True)) == prices, "an upsert was lost")
    ids = np.sort(ds.to_table(["id"])["id"].to_numpy())
    require(ids.tolist() == sorted(expected | prices.keys()), "a row is missing, or is there twice")
    ds.optimize.optimize_indices()
    check_indexes(table, INDEXES)
    bench.report.at_least(f"reclusters of {RECLUSTERS} that land at their first try", landed, RECLUSTERS)


def newest_bytes(folder: Path, pattern: str) -> int:
    return max(folder.glob(pattern), key=lambda file: file.stat().st_mtime_ns).stat().st_size


def print_sizes(what: str, table: Path) -> int:
    manifest = newest_bytes(table / "_versions", "*.manifest")
    transaction = newest_bytes(table / "_transactions", "*.txn")
    spilled = sum(file.stat().st_size for file in (table / "data").glob("*-00000000-*"))
    print(f"  {what:<44}{manifest:>14,}{transaction:>14,}{spilled:>14,}", flush=True)
    return manifest


def lineage(bench: Bench) -> None:
    rows, table = bench.rows(20_000_000), bench.folder / "lineage.lance"
    keys = pa.table({"key": np.random.default_rng(0).integers(0, 1 << 30, rows, dtype="i4")})
    lance.write_dataset(keys, table, max_rows_per_file=rows // 20, enable_stable_row_ids=True)
    print(f"\n{'bytes':<46}{'manifest':>14}{'transaction':>14}{'lineage files':>14}")
    print_sizes("before", table)
    for what, limit in [("all lineage in the manifest", 1 << 40), ("--spill-row-ids", None)]:
        copy = clone(table, "copy.lance")
        if limit:
            lance.dataset(copy).update_config({"lance.row_lineage.inline_max_bytes": str(limit)})
        remap("recluster", copy, "--by", "key", "--target-rows", rows // 20, "--spill-row-ids")
        manifest = print_sizes(what, copy)
        moved = lance.dataset(copy).get_fragments()[7].to_table(with_row_id=True)
        require(keys["key"].take(moved["_rowid"]).equals(moved["key"]), "rows have other ids than before")
    bench.report.at_most("manifest after --spill-row-ids, KiB", manifest / 1024, 16)


if __name__ == "__main__":
    main(__doc__, [upserts, lineage])
