"""What `remap maintain` costs when nothing is due, on a table of many fragments."""

import json
import os
from pathlib import Path
from typing import Any

import lance
import numpy as np
import pyarrow as pa
import pyarrow.fs

import harness
from harness import Bench, Cost, require
from servers import s3_server

FRAGMENT_ROWS, RUNS, DIMENSIONS = 100, 4, 16
INDEXES = {"key": "BTREE", "vector": "IVF_PQ"}


def build(bench: Bench) -> tuple[Path, str]:
    """Sorted runs that each span all keys, and have a segment of each index. Also returns a title."""
    table, size = bench.folder / "idle.lance", bench.rows(10_000 * FRAGMENT_ROWS) // RUNS
    for run in range(RUNS):
        rng = np.random.default_rng(run)
        vectors = pa.FixedSizeListArray.from_arrays(rng.standard_normal(size * DIMENSIONS, dtype="f4"), DIMENSIONS)
        keys = np.sort(rng.integers(0, 1 << 40, size))
        rows = pa.table({"id": run * size + np.arange(size), "key": keys, "vector": vectors})
        ds = lance.write_dataset(rows, table, mode="append" if run else "create", max_rows_per_file=FRAGMENT_ROWS)
        if run:
            ds.optimize.optimize_indices(num_indices_to_merge=0)
        else:
            harness.build_indexes(table, INDEXES, partitions=16)
    first = maintain(table, "--by", "key", "--target-rows", FRAGMENT_ROWS)[1]
    require(first["segments_by_index"] == dict.fromkeys(INDEXES, RUNS), "the indexes lack a segment for each run")
    return table, f"{first['fragments']:,} fragments"


def maintain(table: Path | str, *flags: object) -> tuple[Cost, Any]:
    cost, printed = harness.run("remap", "maintain", table, "--json", *flags)
    return cost, json.loads(printed)


def idle_runs(bench: Bench, table: Path | str) -> dict[str, list[tuple[Cost, Any]]]:
    """Each turn has a run on a table that has not changed, and the first run after a delete of one row."""
    runs: dict[str, list[tuple[Cost, Any]]] = {"nothing due": [], "after a delete": []}
    for turn in range(bench.turns):
        runs["nothing due"].append(maintain(table))
        ds = lance.dataset(table)
        ds.delete(f"id = {turn}")
        runs["after a delete"].append(maintain(table))
        require(lance.dataset(table).version == ds.version, "a run with nothing due has committed")
    for taken in runs.values():
        require(all(report["status"] == "nothing_to_do" for _, report in taken), "a run has found work")
    return runs


def idle(bench: Bench) -> None:
    table, title = build(bench)
    costs = {}
    for name, taken in idle_runs(bench, table).items():
        costs[name] = min((cost for cost, _ in taken), key=lambda cost: cost.wall)
        bench.report.at_most(f"{title}, {name}: wall seconds", costs[name].wall, 1)
    costs["remap cleanup --delete"] = harness.remap("cleanup", table, "--delete")
    bench.report.costs(title, costs)
    harness.check_indexes(table, INDEXES)


def idle_in_bucket(bench: Bench) -> None:
    table, title = build(bench)
    with s3_server() as server:
        os.environ.update(server.env)
        bucket = pyarrow.fs.S3FileSystem(endpoint_override=server.endpoint, region=server.options["aws_region"])
        pyarrow.fs.copy_files(table, f"{server.bucket}/{table.name}", destination_filesystem=bucket)
        for name, taken in idle_runs(bench, server.url(table.name)).items():
            requests = max(report["storage"]["requests"] for _, report in taken)
            bench.report.at_most(f"{title} in a bucket, {name}: requests", requests, 30)
