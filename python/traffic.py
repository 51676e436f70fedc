"""Counts a job's requests to the S3 server, stage by stage: with one process a stage, and with one a task."""

import argparse
import json
import os
import subprocess
import uuid
from collections import Counter
from pathlib import Path
from typing import Any

import lance
import numpy as np
import pyarrow as pa

from servers import Server, s3_server

REMAP = Path(__file__).parent.parent / "bin" / "remap"
COLUMNS = ["key", "a", "b", "c", "d"]


def remap(server: Server, *args: str) -> Any:
    before = os.times()
    report = json.loads(subprocess.check_output([REMAP, *args, "--threads=1", "--json"], env=os.environ | server.env))
    report["storage"]["seconds"] = sum(os.times()[2:4]) - sum(before[2:4])
    return report


def make_table(server: Server, rows: int, fragments: int) -> str:
    """Five columns of random 64-bit integers, 5% deleted, and a BTREE."""
    url = server.url(f"{uuid.uuid4().hex}.lance")
    rng = np.random.default_rng(1)
    table = pa.table({name: rng.integers(1 << 62, size=rows) for name in COLUMNS})
    dataset = lance.write_dataset(table, url, max_rows_per_file=rows // fragments, storage_options=server.options)
    dataset.delete("a % 20 = 0")
    dataset.create_scalar_index("b", "BTREE")
    return url


def measure(server: Server, url: str, flags: list[str], apart: bool) -> None:
    planned = remap(server, "job", "plan", url, *flags)
    (job,) = planned["jobs"]
    size = sum(group["bytes"] for group in job["groups"])
    reports = {"plan": [planned]}
    for stage, tasks in Counter(task["stage"] for task in job["tasks"]).items():
        shards = tasks if apart else 1
        work = ["job", "work", url, f"--stage={stage}"]
        reports[f"{tasks} {stage}"] = [remap(server, *work, f"--shard={shard}/{shards}") for shard in range(shards)]
    reports["commit"] = [remap(server, "job", "commit", url)]
    reports["all"] = [report for some in reports.values() for report in some]
    print(f"\n{' '.join(flags)} on {size / 1e6:.0f} MB\n{'':12} processes  requests  read/table  written/table  CPU s")
    for name, some in reports.items():
        total = sum((Counter(report["storage"]) for report in some), Counter[str]())
        read = total["bytes_read"] / size
        written = total["bytes_written"] / size
        print(
            f"{name:12} {len(some):9} {total['requests']:9} {read:11.3f} {written:14.3f} {total['seconds']:6.1f}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=16_000_000)
    parser.add_argument("--fragments", type=int, default=16)
    parser.add_argument("--destinations", type=int, default=16)
    parser.add_argument("--task-sizes", nargs="+", default=["256MiB", "32MiB"])
    parser.add_argument("--compact", action="store_true")
    args = parser.parse_args()
    flags = [f"--fragments=0-{args.fragments - 1}"] if args.compact else ["--by=key"]
    flags.append(f"--target-rows={args.rows // args.destinations}")
    for turn, size in enumerate(args.task_sizes):
        with s3_server() as server:
            url = make_table(server, args.rows, args.fragments)
            measure(server, url, [*flags, f"--task-size={size}"], apart=turn > 0)


if __name__ == "__main__":
    main()
