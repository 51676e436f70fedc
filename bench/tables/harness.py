"""What the table benchmarks share: measuring processes, building tables, and reporting against targets.

Memory and I/O are read from /proc, so this needs Linux.
"""

import argparse
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

import lance
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

BIN = Path(__file__).resolve().parents[2] / "bin"
MIB = 1 << 20


@dataclass(frozen=True)
class Cost:
    """Seconds of CPU (user and system) and of wall time, and bytes: peak resident, read and written."""

    cpu: float
    wall: float
    peak: int
    read: int
    written: int
    # The part of cpu that the kernel took, where that was measured.
    kernel: float = 0

    def beyond(self, other: "Cost") -> "Cost":
        """What this takes more than another. Peaks do not subtract, so it keeps its own."""
        read, written = self.read - other.read, self.written - other.written
        return Cost(self.cpu - other.cpu, self.wall - other.wall, self.peak, read, written, self.kernel - other.kernel)


# A child's peak starts at that of its parent, so a bare interpreter stands between it and this large process.
LAUNCHER = """
import json, os, sys, time
def io(): return [int(line.split()[1]) for line in open("/proc/self/io")][:2]
before, start = io(), time.perf_counter()
_, status, used = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
wall, moved = time.perf_counter() - start, [b - a for a, b in zip(before, io())]
print("\\n" + json.dumps([used.ru_utime + used.ru_stime, wall, used.ru_maxrss * 1024, *moved, used.ru_stime]))
sys.exit(os.waitstatus_to_exitcode(status))
"""


def run(program: str, *args: object) -> tuple[Cost, str]:
    """Measures a program of bin/ from start to exit, and also returns what it printed."""
    command = [str(BIN / program), *map(str, args)]
    done = subprocess.run([sys.executable, "-I", "-S", "-c", LAUNCHER, *command], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")
    printed, _, cost = done.stdout.rstrip().rpartition("\n")
    return Cost(*json.loads(cost)), printed


def remap(*args: object) -> Cost:
    return run("remap", *args)[0]


def _so_far() -> Cost:
    lines = (Path("/proc/self/status").read_text() + Path("/proc/self/io").read_text()).splitlines()
    fields = dict(line.split(":", 1) for line in lines)
    peak = 1024 * int(fields["VmHWM"].split()[0])
    return Cost(time.process_time(), time.perf_counter(), peak, int(fields["rchar"]), int(fields["wchar"]))


def measured_here(work: Callable[..., object], *args: object) -> Cost:
    """Measures a function in this process, whose peak it therefore has."""
    before = _so_far()
    work(*args)
    return _so_far().beyond(before)


def stock(work: Callable[..., object], *args: object) -> Cost:
    """Measures a top-level function in a new process. Starting Python and importing pylance count only in the peak."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(measured_here, work, *args).result()


Sides = Mapping[str, Callable[[], Cost]]


def best_of(turns: int, sides: Sides) -> dict[str, Cost]:
    """Runs the sides by turns, so that they meet the same noise. Each gets its least times and its highest bytes."""
    costs: dict[str, list[Cost]] = {name: [] for name in sides}
    for _ in range(turns):
        for name, side in sides.items():
            costs[name].append(side())
    best = {}
    for name, taken in costs.items():
        cpu, wall, peak, read, written, kernel = zip(*map(astuple, taken), strict=True)
        best[name] = Cost(min(cpu), min(wall), max(peak), max(read), max(written), min(kernel))
    return best


def clone(table: Path, name: str) -> Path:
    """Makes or replaces a copy beside a table. Lance never changes a file, so links will do."""
    copy = table.with_name(name)
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(table, copy, copy_function=os.link)
    return copy


def folder_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def index_bytes(table: Path) -> dict[str, int]:
    """The size of each index's current segments."""
    return {
        index.name: sum(folder_bytes(table / "_indices" / str(segment.uuid)) for segment in index.segments)
        for index in lance.dataset(table).describe_indices()
        if not index.name.startswith("__")
    }


def numbered(prefix: str, numbers: Any, digits: int = 1) -> pa.Array:
    return pc.binary_join_element_wise(prefix, pc.utf8_lpad(pa.array(numbers).cast(pa.string()), digits, "0"), "")


def scalar_rows(first: int, n: int) -> pa.RecordBatch:
    """The indexed columns are in random order, which is the hard case for a remap."""
    rng = np.random.default_rng(first)
    return pa.record_batch(
        {
            "id": np.arange(first, first + n),
            "key": rng.integers(0, 1 << 40, n),
            "name": numbered("user-", rng.integers(0, 10**9, n), 9),
            "category": numbered("category-", rng.integers(0, 100, n)),
            "price": pa.array(rng.random(n) * 100, mask=rng.random(n) < 0.1),
        }
    )


DIMENSIONS = 128


def search_rows(first: int, n: int) -> pa.RecordBatch:
    """Texts of 20 words from 50,000 with Zipf's frequencies, and vectors around 1,000 centres."""
    rng, words = np.random.default_rng(first), 20
    ranks = (50_000 ** rng.random(n * words)).astype("i8")
    texts = pa.ListArray.from_arrays(np.arange(n + 1, dtype="i4") * words, numbered("w", ranks))
    centres = np.random.default_rng(0).standard_normal((1000, DIMENSIONS), dtype="f4")
    vectors = centres[rng.integers(0, len(centres), n)] + rng.standard_normal((n, DIMENSIONS), dtype="f4") / 2
    return pa.record_batch(
        {
            "id": np.arange(first, first + n),
            "key": rng.integers(0, 1 << 40, n),
            "text": pc.binary_join(texts, " "),
            "vector": pa.FixedSizeListArray.from_arrays(vectors.ravel(), DIMENSIONS),
        }
    )


# Each index has the name of its column.
SCALAR_INDEXES = {"key": "BTREE", "name": "BTREE", "category": "BITMAP"}
SEARCH_INDEXES = {"text": "INVERTED", "vector": "IVF_PQ"}


def build_indexes(table: Path, indexes: Mapping[str, str], partitions: int | None = None) -> None:
    ds = lance.dataset(table)
    kind: Any
    for column, kind in indexes.items():
        if kind == "IVF_PQ":
            partitions = partitions or min(max(ds.count_rows() // 4096, 1), 256)
            ds.create_index(column, kind, name=column, replace=True, num_partitions=partitions, num_sub_vectors=16)
        else:
            ds.create_scalar_index(column, kind, name=column, replace=True)


def all_fragments(table: Path) -> list[str]:
    """The flag that names each fragment, with which a compaction drops even a few deleted rows."""
    return ["--fragments", ",".join(str(f.fragment_id) for f in lance.dataset(table).get_fragments())]


def build_table(
    table: Path, make: Callable[[int, int], pa.RecordBatch], rows: int, fragments: int, indexes: Mapping[str, str]
) -> Path:
    """Writes and indexes a table, and then deletes 5% of its rows, spread evenly."""
    size = -(-rows // fragments)
    batches = (make(first, min(size, rows - first)) for first in range(0, rows, size))
    lance.write_dataset(pa.RecordBatchReader.from_batches(make(0, 1).schema, batches), table, max_rows_per_file=size)
    stock(build_indexes, table, indexes)
    lance.dataset(table).delete("key % 20 = 7")
    return table


def scalar_table(table: Path, rows: int, fragments: int = 20, indexes: Mapping[str, str] = SCALAR_INDEXES) -> Path:
    return build_table(table, scalar_rows, rows, fragments, indexes)


def search_table(table: Path, rows: int, fragments: int = 20, indexes: Mapping[str, str] = SEARCH_INDEXES) -> Path:
    return build_table(table, search_rows, rows, fragments, indexes)


def require(holds: object, what: str) -> None:
    if not holds:
        raise RuntimeError(f"wrong result: {what}")


def check_indexes(table: Path, indexes: Mapping[str, str]) -> None:
    """Fails unless each index covers the table, is in the query plan, and answers as a scan does."""
    ds = lance.dataset(table)
    covered = {d.name: set().union(*(s.fragment_ids for s in d.segments)) for d in ds.describe_indices()}
    row = ds.take([ds.count_rows() * 2 // 3]).to_pylist()[0]
    for column, kind in indexes.items():
        require(covered[column] >= {f.fragment_id for f in ds.get_fragments()}, f"{column} lost coverage")
        query: dict[str, Any]
        scan: dict[str, Any]
        if kind == "IVF_PQ":
            nearest = {"column": column, "q": row[column], "k": 5}
            query, marker = {"nearest": nearest | {"nprobes": 32, "refine_factor": 400}}, f"name={column}"
            scan = {"nearest": nearest | {"use_index": False}}
        elif kind == "INVERTED":
            word = max(row[column].split(), key=len)
            query, marker = {"full_text_query": word}, "MatchQuery"
            scan = {"filter": f"concat(' ', {column}, ' ') LIKE '% {word} %'"}
        else:
            near = f"BETWEEN {row[column]} AND {row[column] + (1 << 30)}" if column == "key" else f"= {row[column]!r}"
            query, marker = {"filter": f"{column} {near}"}, f"@{column}"
            scan = query | {"use_scalar_index": False}
        indexed, scanned = (ds.scanner(["id"], disable_scoring_autoprojection=True, **how) for how in (query, scan))
        found, wanted = (np.sort(scanner.to_table()["id"].to_numpy()) for scanner in (indexed, scanned))
        require(marker in indexed.explain_plan(), f"{column} is not in the query plan")
        require(row["id"] in wanted and np.array_equal(found, wanted), f"{column} answers differently from a scan")


class Report:
    """Prints costs as they come, and the targets at the end."""

    def __init__(self) -> None:
        self.targets: list[tuple[str, float, str, bool]] = []

    def costs(self, title: str, costs: Mapping[str, Cost]) -> None:
        print(f"\n{title:<58}{'CPU s':>9}{'wall s':>9}{'peak MiB':>10}")
        for name, cost in costs.items():
            print(f"  {name:<56}{cost.cpu:9.3f}{cost.wall:9.3f}{cost.peak / MIB:10.0f}", flush=True)

    def at_least(self, what: str, measured: float, target: float) -> None:
        self.targets.append((what, measured, f">= {target:g}", measured >= target))

    def at_most(self, what: str, measured: float, target: float) -> None:
        self.targets.append((what, measured, f"<= {target:g}", measured <= target))

    def finish(self) -> bool:
        print(f"\n{'':<72}{'measured':>9}{'target':>9}")
        for what, measured, target, met in self.targets:
            print(f"{what:<72}{measured:9.2f}{target:>9}  {'met' if met else 'MISSED'}")
        return all(met for *_, met in self.targets)


@dataclass(frozen=True)
class Bench:
    """What a part of a benchmark works with. Its folder is deleted after it."""

    folder: Path
    report: Report
    scale: float
    turns: int

    def rows(self, full: int) -> int:
        return max(int(full * self.scale), 2000)


@contextmanager
def scratch(parent: Path | None) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="remap-bench-", dir=parent) as folder:
        yield Path(folder)


def main(about: str | None, parts: Sequence[Callable[[Bench], None]]) -> None:
    """A wrong result always fails. A missed target fails at full scale, which is what the targets are for."""
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=about, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=by_name, default=list(by_name), help="the parts to run")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every row count (default 1)")
    parser.add_argument("--turns", type=int, default=3, help="runs of each side, of which the best counts (default 3)")
    parser.add_argument("--dir", type=Path, help="where the tables go (default: the system's temporary folder)")
    options, report = parser.parse_args(), Report()
    print(f"pylance {lance.__version__}, {os.cpu_count()} cores, scale {options.scale:g}, best of {options.turns}")
    for name in options.only:
        with scratch(options.dir) as folder:
            by_name[name](Bench(folder, report, options.scale, options.turns))
    if not report.finish() and options.scale == 1:
        sys.exit(1)
