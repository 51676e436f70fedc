"""Replays a workload on one table for each way of maintaining it, and checks and measures each after every night."""

import shutil
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import product
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from lance.file import LanceFileReader

import harness
import sorting
from harness import Cost, require
from workloads import Night, Workload, nights_of

# A step maintains a table on the night of that number.
Step = Callable[[Path, int], Cost]
FOLDERS = ("data", "_indices", "_remap")
QUERIES = 8
# Lance's defaults for object storage and for a local disk.
BLOCK_SIZES = (sorting.BLOCK_SIZE, 4 << 10)


@dataclass
class Written:
    """What one step did on one night. Bytes are those of the files that appeared, by their folder in the table."""

    cost: Cost
    bytes: Counter[str]
    rows: int


@dataclass(frozen=True)
class Shape:
    depth: int
    unsorted_rows: int
    unindexed_rows: int
    segments: int


@dataclass
class Side:
    """One way to maintain a table, and what the replay found. Each list has an entry for each night that it ran."""

    name: str
    steps: Mapping[str, Step]
    first_night: int = 0
    # Without this, old versions are removed each night to save room, which would make looking for litter cheap.
    keeps_versions: bool = False

    written: dict[str, list[Written]] = field(default_factory=dict)
    shapes: list[Shape] = field(default_factory=list)
    # The mean bytes of a lookup, for each kind and block size.
    reads: dict[tuple[str, int], list[float]] = field(default_factory=dict)
    # What the appends and upserts wrote, and the size of the indexes at the end.
    loaded_rows: int = 0
    loaded_bytes: int = 0
    index_bytes: int = 0

    def all_written(self, *steps: str) -> list[Written]:
        return [written for step in steps or self.steps for written in self.written[step]]

    def bytes(self, *steps: str) -> Counter[str]:
        return sum((written.bytes for written in self.all_written(*steps)), Counter())

    def times_written(self) -> float:
        return sum(written.rows for written in self.all_written()) / self.loaded_rows

    def worst(self) -> Shape:
        return Shape(*(max(getattr(shape, name) for shape in self.shapes) for name in Shape.__annotations__))


def files_of(table: Path) -> dict[Path, tuple[int, int]]:
    """The size and time of each file, so that one that was replaced counts as written."""
    states = {path: path.stat() for path in table.rglob("*") if path.is_file()}
    return {path: (state.st_size, state.st_mtime_ns) for path, state in states.items()}


def watch(table: Path, work: Callable[..., Cost], *args: object) -> Written:
    before = files_of(table)
    written = Written(work(*args), Counter(), 0)
    for path, state in files_of(table).items():
        if before.get(path) == state:
            continue
        folder = path.relative_to(table).parts[0]
        written.bytes[folder if folder in FOLDERS else "other"] += state[0]
        if folder == "data":
            written.rows += LanceFileReader(str(path)).num_rows()
    return written


def shape_of(ds: lance.LanceDataset, keys: pa.ChunkedArray) -> Shape:
    """Takes the keys in the order of a scan. The depth is the most fragments that have one value strictly inside."""
    rows = {fragment.fragment_id: fragment.count_rows() for fragment in ds.get_fragments()}
    edges, unsorted, start = [], 0, 0
    for count in filter(None, rows.values()):
        own = keys.slice(start, count)
        start += count
        low, high = pc.min(own).as_py(), pc.max(own).as_py()
        if low < high:
            edges += [(low, 1), (high, -1)]
        if pc.any(pc.less(own[1:], own[:-1])).as_py():
            unsorted += count
    depth = np.cumsum([0, *(step for _, step in sorted(edges))]).max()
    indexes = [index.segments for index in ds.describe_indices() if not index.name.startswith("__")]
    covered = [set().union(*(segment.fragment_ids for segment in segments)) for segments in indexes]
    unindexed = max(sum(rows[fragment] for fragment in rows.keys() - ids) for ids in covered)
    return Shape(int(depth), unsorted, unindexed, max(map(len, indexes)))


@dataclass(frozen=True)
class Lookups:
    queries: list[dict[str, str]]
    answers: list[list[int]]


def lookups_of(night: Night, key: str, widths: Sequence[int]) -> dict[str, Lookups]:
    """Ranges of the key that each have so many rows, or more where keys repeat. A width of 1 looks up one key."""
    if not widths:
        return {}
    keys = night.rows[key]
    rng, order = np.random.default_rng(night.number), pc.sort_indices(keys)
    lookups = {}
    for width in widths:
        wanted = min(width, len(keys) // 2)
        queries, answers = [], []
        for start in rng.integers(0, len(keys) - wanted, QUERIES):
            low, high = (keys[order[at].as_py()].as_py() for at in (start, start + wanted - 1))
            queries.append({"filter": f"{key} BETWEEN {low!r} AND {high!r}"})
            matches = pc.and_(pc.greater_equal(keys, low), pc.less_equal(keys, high))
            answers.append(night.rows["id"].filter(matches).to_pylist())
        lookups["one key" if width == 1 else f"{width:,} rows"] = Lookups(queries, answers)
    return lookups


def spend_night(side: Side, table: Path, workload: Workload, night: Night, lookups: Mapping[str, Lookups]) -> None:
    loaded = watch(table, harness.measured_here, night.apply, table, workload.indexes)
    side.loaded_rows += loaded.rows
    side.loaded_bytes += loaded.bytes["data"]
    if night.number < side.first_night:
        return
    for name, step in side.steps.items():
        side.written.setdefault(name, []).append(watch(table, step, table, night.number))

    ds = lance.dataset(table)
    found = ds.to_table()
    night.check(found)
    harness.check_indexes(table, workload.indexes)
    side.shapes.append(shape_of(ds, found[workload.key]))
    for (kind, asked), block_size in product(lookups.items(), BLOCK_SIZES):
        read, _, answers = sorting.traffic(table, asked.queries, block_size)
        require(answers == asked.answers, f"{side.name} answers lookups of {kind} wrongly on night {night.number}")
        side.reads.setdefault((kind, block_size), []).append(read / QUERIES)
    if not side.keeps_versions:
        ds.cleanup_old_versions(timedelta(0))


def replay(folder: Path, workload: Workload, sides: Sequence[Side], widths: Sequence[int] = ()) -> None:
    """The sides take turns each night, so that they meet the same noise."""
    tables = [folder / f"side{number}.lance" for number in range(len(sides))]
    for night in nights_of(workload):
        lookups = lookups_of(night, workload.key, widths)
        for side, table in zip(sides, tables, strict=True):
            spend_night(side, table, workload, night, lookups)
    for side, table in zip(sides, tables, strict=True):
        side.index_bytes = sum(harness.index_bytes(table).values())
        shutil.rmtree(table)
