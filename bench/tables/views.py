"""A view beside DuckDB, on the shape of ClickBench's query 9 without its distinct count.

The table has only the four columns that the query reads, with ClickBench's types, so a recluster is as
cheap as it can be beside the view. Regions have Zipf's frequencies and come in random order. DuckDB reads
Parquet that it wrote itself, in a process that is already running. remap is timed from start to exit,
and both give their answer as CSV. `remap --version` shows how much of that is the start of the process.
"""

import json
import os
import time
from collections.abc import Iterator
from pathlib import Path

import duckdb
import lance
import numpy as np
import pyarrow as pa

import harness
from harness import Bench, Cost, best_of, clone, require

AGGREGATES = "sum(AdvEngineID),count(*),avg(ResolutionWidth)"
GROUPS, FRAGMENT_ROWS = 9040, 1 << 20
WIDTHS = np.array([1024, 1280, 1366, 1440, 1600, 1920, 2560], "i2")


def hits(rows: int) -> Iterator[pa.RecordBatch]:
    rng = np.random.default_rng(0)
    regions = rng.choice(131_070, GROUPS, replace=False).astype("i4")
    weights = 1 / np.arange(1, GROUPS + 1)
    urn = np.repeat(regions, np.ceil(weights / weights.sum() * FRAGMENT_ROWS).astype("i8"))
    for first in range(0, rows, FRAGMENT_ROWS):
        n = min(FRAGMENT_ROWS, rows - first)
        yield pa.record_batch(
            {
                "RegionID": urn[rng.integers(0, len(urn), n)],
                "AdvEngineID": rng.integers(1, 63, n, "i2") * (rng.integers(0, 160, n, "u1") == 0),
                "ResolutionWidth": WIDTHS[rng.integers(0, len(WIDTHS), n, "u1")],
                "UserID": rng.integers(0, 1 << 62, n),
            }
        )


def batches(rows: int) -> pa.RecordBatchReader:
    return pa.RecordBatchReader.from_batches(next(hits(1)).schema, hits(rows))


class Duck:
    def __init__(self, folder: Path, rows: int) -> None:
        self.db = duckdb.connect(config={"autoinstall_known_extensions": False})
        self.parquet, self.out = str(folder / "hits.parquet"), folder / "duckdb.csv"
        self.db.from_arrow(batches(rows)).write_parquet(self.parquet)

    def __call__(self) -> Cost:
        cpu, wall = time.process_time(), time.perf_counter()
        self.db.read_parquet(self.parquet).aggregate(f"RegionID,{AGGREGATES}", "RegionID").write_csv(str(self.out))
        return Cost(time.process_time() - cpu, time.perf_counter() - wall, 0, 0, 0)


class Query:
    def __init__(self, table: Path) -> None:
        self.arguments, self.printed = ("view", "query", table, "q9"), ""
        report = json.loads(harness.run("remap", *self.arguments, "--json")[1])
        require(report["scanned_fragments"] == 0, "the view lags")
        self.state_rows, self.groups = report["state_rows"], report["groups"]

    def __call__(self) -> Cost:
        cost, self.printed = harness.run("remap", *self.arguments, "--format", "csv")
        return cost

    def check(self, duck: Duck) -> None:
        answers = self.printed, duck.out.read_text()
        ours, theirs = (np.loadtxt(answer.splitlines(), delimiter=",", skiprows=1) for answer in answers)
        theirs = theirs[theirs[:, 0].argsort()]
        require(np.array_equal(ours[:, :3], theirs[:, :3]), "the sums or counts differ from DuckDB's")
        require(np.allclose(ours[:, 3], theirs[:, 3], rtol=1e-12, atol=0), "the averages differ from DuckDB's")


def recluster(table: Path, name: str) -> Cost:
    copy = clone(table, name)
    os.sync()
    return harness.remap("recluster", copy, "--by", "RegionID")


def query_9(bench: Bench) -> None:
    rows, plain = bench.rows(100_000_000), bench.folder / "plain"
    lance.write_dataset(batches(rows), plain, max_rows_per_file=FRAGMENT_ROWS)
    duck, viewed = Duck(bench.folder, rows), clone(plain, "viewed")
    create = harness.remap("view", "create", viewed, "q9", "--group-by", "RegionID", "--agg", AGGREGATES)
    without, with_view = "remap recluster", "remap recluster, with the view"
    moves = best_of(
        bench.turns, {without: lambda: recluster(plain, "moved"), with_view: lambda: recluster(viewed, "clustered")}
    )
    bench.report.costs(f"{rows:,} rows", {"remap view create": create, **moves})

    theirs = f"DuckDB {duckdb.__version__}, from Parquet"
    ours = {"clustered": Query(bench.folder / "clustered"), "in random order": Query(viewed)}
    named = {f"remap view query, {name}": query for name, query in ours.items()}
    costs = best_of(3 * bench.turns, {theirs: duck, **named, "remap --version": lambda: harness.remap("--version")})
    bench.report.costs(f"{ours['clustered'].groups:,} groups", costs)
    for name, query in named.items():
        query.check(duck)
        bench.report.at_least(f"DuckDB / {name}", costs[theirs].wall / costs[name].wall, 30)
    bench.report.at_most(
        "rows of state for a group, clustered", ours["clustered"].state_rows / ours["clustered"].groups, 1.1
    )
    bench.report.at_most("recluster with the view / without, wall", moves[with_view].wall / moves[without].wall, 1.1)
    bench.report.at_most("recluster with the view / without, CPU", moves[with_view].cpu / moves[without].cpu, 1.1)


if __name__ == "__main__":
    harness.main(__doc__, [query_9])
