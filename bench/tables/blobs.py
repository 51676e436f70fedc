"""Sorting 4 GB of blobs, beside stock compaction, which only joins the fragments.

inline: blobs of 20 KB. packed: 200 KB. dedicated: 8 MB. huge: one value of 3 GiB under --memory 256MiB, in a sidecar,
which is linked, and in a data file of format 2.1, from which it is copied. Writing that one takes stock Lance 10 GiB.
"""

import hashlib
import shutil
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Literal

import lance
import numpy as np
import pyarrow as pa

from harness import MIB, Bench, Cost, best_of, clone, main, remap, require, stock

TOTAL_BYTES = 4_000_000_000
FRAGMENTS = 20
BATCH_BYTES = 50_000_000
SCHEMA = pa.schema([("id", pa.int64()), ("key", pa.int64()), lance.blob_field("blob")])
Version = Literal["2.1", "2.2"]


def payload(row: int, size: int) -> bytes:
    return np.random.default_rng(row).bytes(size)


def batches(rows: int, size: int) -> Iterator[pa.RecordBatch]:
    keys = np.random.default_rng(0).permutation(rows)
    step = max(BATCH_BYTES // size, 1)
    for first in range(0, rows, step):
        ids = np.arange(first, min(first + step, rows))
        blobs = lance.blob_array([payload(row, size) for row in ids.tolist()])
        yield pa.record_batch([ids, keys[ids], blobs], schema=SCHEMA)


def compact(table: Path) -> None:
    lance.dataset(table).optimize.compact_files()


def clean_up(table: Path) -> lance.LanceDataset:
    lance.dataset(table).cleanup_old_versions(timedelta(0), delete_unverified=True)
    return lance.dataset(table)


def check(table: Path, rows: int, size: int) -> None:
    """Compares some of the payloads, once the old versions are gone."""
    ds = clean_up(table)
    found = ds.to_table(["id", "key"])
    require(found["key"].to_pylist() == list(range(rows)), "the rows are not sorted")
    positions = list(range(0, rows, rows // 20 + 1))
    for position, blob in zip(positions, ds.take_blobs("blob", indices=positions), strict=True):
        require(blob and blob.read() == payload(found["id"][position].as_py(), size), "a blob differs")


def measure(bench: Bench, size: int, most: float) -> None:
    rows = max(int(TOTAL_BYTES * bench.scale) // size, 4)
    table = bench.folder / "blobs.lance"
    reader = pa.RecordBatchReader.from_batches(SCHEMA, batches(rows, size))
    lance.write_dataset(reader, table, max_rows_per_file=-(-rows // FRAGMENTS), data_storage_version="2.2")

    def ours() -> Cost:
        copy = clone(table, "copy.lance")
        cost = remap("recluster", copy, "--by", "key")
        check(copy, rows, size)
        return cost

    sides = {"stock compaction": lambda: stock(compact, clone(table, "copy.lance")), "remap, sorting": ours}
    costs = best_of(bench.turns, sides)
    bench.report.costs(f"{rows:,} blobs of {size:,} bytes", costs)
    share = costs["remap, sorting"].wall / costs["stock compaction"].wall
    bench.report.at_most(f"blobs of {size:,} bytes: wall time, as a share of stock's", share, most)


def inline(bench: Bench) -> None:
    measure(bench, 20_000, 1)


def packed(bench: Bench) -> None:
    measure(bench, 200_000, 1)


def dedicated(bench: Bench) -> None:
    measure(bench, 8_000_000, 0.1)


def write_huge(table: Path, version: Version, size: int) -> None:
    values = [payload(0, size), b"small"]
    if version == "2.2":
        field, blobs = SCHEMA.field("blob"), lance.blob_array(values)
    else:
        field = pa.field("blob", pa.large_binary(), metadata={"lance-encoding:blob": "true"})
        blobs = pa.array(values, pa.large_binary())
    del values
    lance.write_dataset(pa.table({"key": [1, 0]}).append_column(field, blobs), table, data_storage_version=version)


def digest(table: Path, position: int) -> bytes:
    [blob] = lance.dataset(table).take_blobs("blob", indices=[position])
    hashed = hashlib.sha1()
    while blob and (piece := blob.read(64 * MIB)):
        hashed.update(piece)
    return hashed.digest()


def huge(bench: Bench) -> None:
    size = int(3072 * MIB * bench.scale)
    versions: list[Version] = ["2.2", "2.1"]
    for version in versions:
        table = bench.folder / "huge.lance"
        stock(write_huge, table, version, size)
        want = digest(table, 0)
        cost = remap("recluster", table, "--by", "key", "--memory", "256MiB")
        clean_up(table)
        require(digest(table, 1) == want, "the blob differs")
        bench.report.costs(f"a value of {size:,} bytes in format {version}", {"remap": cost})
        bench.report.at_most(f"one large value in format {version}: peak MiB", cost.peak / MIB, 256)
        shutil.rmtree(table)


if __name__ == "__main__":
    main(__doc__, [inline, packed, dedicated, huge])
