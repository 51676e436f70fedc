"""Memory and processor time of `remap recluster` on rows of very different sizes, beside stock compaction.

Each part is one shape of column, in each file format. It is compacted, and reclustered into a few
destinations and into so many that the rows are spilled. The column decodes to about 600 MiB, and
is compacted again at twice that, to show that the time is linear in the bytes.
"""

import shutil
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import lance
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import harness
from harness import MIB, Bench, Cost, best_of, clone, require, stock

MEMORY_MIB = 256
LARGE_ROWS = 600
SMALL_ROWS = 400_000
VERSIONS = ["2.0", "2.1", "2.2"]

# A shape yields the values of each batch, given how many rows are large.
Shape = Callable[[int], Iterator[pa.Array]]


def in_fifties(large: int) -> list[range]:
    return [range(first, min(first + 50, large)) for first in range(0, large, 50)]


def noise(seed: int) -> bytes:
    return np.random.default_rng(seed).bytes(MIB)


def prose(seed: int) -> str:
    return f"{seed:015} " * (MIB // 16)


def nulls_then_noise(large: int) -> Iterator[pa.Array]:
    yield pa.nulls(SMALL_ROWS, pa.large_binary())
    for rows in in_fifties(large):
        yield pa.array(map(noise, rows), pa.large_binary())


def prose_among_words(large: int) -> Iterator[pa.Array]:
    for rows in in_fifties(large):
        values = [f"word {rows.start} {i}" for i in range(SMALL_ROWS * len(rows) // LARGE_ROWS)]
        for row, at in zip(rows, np.random.default_rng(rows.start).permutation(len(values)), strict=False):
            values[at] = prose(row)
        yield pa.array(values)


def prose_in_one_page(large: int) -> Iterator[pa.Array]:
    yield pa.array(["short"] * 5000 + [prose(row) for row in range(large)], pa.large_string())


def one_value_among_nulls(large: int) -> Iterator[pa.Array]:
    for rows in in_fifties(large):
        yield pa.array([prose(0), *[None] * (SMALL_ROWS // LARGE_ROWS)] * len(rows), pa.string())


def large_dictionary(large: int) -> Iterator[pa.Array]:
    entries = pa.array(["short", *map(prose, range(min(large, 200)))])
    keys = np.concatenate([np.zeros(5000, "i4"), 1 + np.arange(large, dtype="i4") % (len(entries) - 1)])
    yield pa.DictionaryArray.from_arrays(keys, entries)


def empty_then_long_lists(large: int) -> Iterator[pa.Array]:
    def lists(rows: int, length: int) -> pa.Array:
        runs = np.arange(rows * length) // 1000
        items = pa.StructArray.from_arrays([runs, runs.astype("f8")], ["a", "b"])
        return pa.ListArray.from_arrays(np.arange(rows + 1, dtype="i4") * length, items)

    yield lists(SMALL_ROWS, 0)
    for rows in in_fifties(large):
        yield lists(len(rows), MIB // 16)


def write(table: Path, shape: Shape, large: int, version: Any, hints: Mapping[str, str]) -> None:
    """Adds a random key, and deletes a row so that a compaction of named fragments has something to do."""
    schema = pa.schema([("key", pa.int64()), pa.field("value", next(shape(2)).type, metadata=hints)])
    rng = np.random.default_rng(0)
    batches = (pa.record_batch([rng.integers(0, 1 << 40, len(v)), v], schema=schema) for v in shape(large))
    ds = lance.write_dataset(pa.RecordBatchReader.from_batches(schema, batches), table, data_storage_version=version)
    ds.delete(f"key = {ds.take([0], ['key'])['key'][0]}")


def compact(table: Path) -> None:
    done = lance.dataset(table).optimize.compact_files(materialize_deletions_threshold=0)
    require(done.fragments_removed > 0, "compaction moved nothing")


def key_sum(table: Path) -> int:
    return int(pc.sum(lance.dataset(table).to_table(["key"])["key"]).as_py())


def recluster(table: Path, *args: object) -> Cost:
    copy = clone(table, "ours")
    cost = harness.remap("recluster", copy, "--memory", f"{MEMORY_MIB}MiB", *args)
    require(lance.dataset(copy).version > lance.dataset(table).version, "the job moved nothing")
    require(key_sum(copy) == key_sum(table), "the keys differ")
    shutil.rmtree(copy)
    return cost


def compaction_of(table: Path) -> partial[Cost]:
    return partial(recluster, table, *harness.all_fragments(table))


def stock_compaction(table: Path) -> Cost:
    copy = clone(table, "stock")
    cost = stock(compact, copy)
    shutil.rmtree(copy)
    return cost


def measure(bench: Bench, shape: Shape, hints: Mapping[str, str]) -> None:
    large, table = max(int(LARGE_ROWS * bench.scale), 4), bench.folder / "table"
    for version in VERSIONS:
        title = f"{shape.__name__}, format {version}"
        stock(write, table, shape, large, version, hints)
        by_key, rows = partial(recluster, table, "--by", "key", "--target-rows"), lance.dataset(table).count_rows()
        sides = {
            "compaction": compaction_of(table),
            "8 destinations": partial(by_key, rows // 8 + 1),
            "100 destinations": partial(by_key, rows // 100 + 1),
            "300 destinations, spilled": partial(by_key, rows // 300 + 1),
        }
        # Stock is measured in its default format alone. In 2.0 its compaction of the dictionary writes over 60 GB.
        theirs = {}
        if version == VERSIONS[-1]:
            theirs = best_of(bench.turns, {"stock compaction": partial(stock_compaction, table)})
        ours = best_of(bench.turns, sides)
        shutil.rmtree(table)
        stock(write, table, shape, 2 * large, version, hints)
        ours |= best_of(bench.turns, {"compaction of twice the bytes": compaction_of(table)})
        shutil.rmtree(table)

        bench.report.costs(title, theirs | ours)
        peak = max(cost.peak for cost in ours.values())
        bench.report.at_most(f"{title}: highest peak / --memory", peak / (MEMORY_MIB * MIB), 1.25)
        growth = ours["compaction of twice the bytes"].cpu / ours["compaction"].cpu
        bench.report.at_most(f"{title}: CPU at twice the bytes", growth, 2.5)


def nulls_first(bench: Bench) -> None:
    measure(bench, nulls_then_noise, {})


def scattered(bench: Bench) -> None:
    measure(bench, prose_among_words, {})


def compressed(bench: Bench) -> None:
    measure(bench, prose_in_one_page, {"lance-encoding:compression": "zstd"})


def constant(bench: Bench) -> None:
    measure(bench, one_value_among_nulls, {})


def dictionary(bench: Bench) -> None:
    measure(bench, large_dictionary, {})


def lists(bench: Bench) -> None:
    measure(bench, empty_then_long_lists, {})


if __name__ == "__main__":
    harness.main(__doc__, [nulls_first, scattered, compressed, constant, dictionary, lists])
