"""`remap recluster` of about 1 GB in an S3 bucket, beside the same table on the local file system.

The servers, SeaweedFS and MinIO, are on loopback, so they take their CPU from the cores that remap
runs on, as a real service would not. The target is for 20 ms added to each request. The run with no
delay shows how much of the difference is the server's work, and how much is waiting.
"""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import lance
import pyarrow as pa
import pyarrow.fs

import harness
import recluster
from harness import MIB, Bench, Cost, best_of
from servers import Server, minio_server, s3_server

DELAY = 0.020
SERVERS = {"SeaweedFS": s3_server, "MinIO": minio_server}
LOCAL, NEAR, FAR = "local file system", "S3, no delay", f"S3, {DELAY * 1000:g} ms added to each request"


@contextmanager
def delayed(server: Server) -> Iterator[str]:
    command = [
        sys.executable,
        str(Path(__file__).with_name("relay.py")),
        str(urlsplit(server.endpoint).port),
        str(DELAY),
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as relay:
        assert relay.stdout
        yield f"http://127.0.0.1:{relay.stdout.readline().strip()}"


def cpu_of(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


class InBucket:
    """Reclusters the version that was uploaded each time, through an endpoint."""

    def __init__(self, server: Server, url: str, version: int, endpoint: str) -> None:
        self.server, self.url, self.version, self.endpoint = server, url, version, endpoint
        self.server_cpu = float("inf")
        self.traffic: dict[str, int] = {}

    def __call__(self) -> Cost:
        if lance.dataset(self.url).version != self.version:
            harness.remap("restore", self.url, "--version", self.version)
        os.sync()
        before = cpu_of(self.server.pid)
        options = ["--by", "key", "--json", "--storage-option", f"endpoint={self.endpoint}"]
        cost, printed = harness.run("remap", "recluster", self.url, *options)
        self.server_cpu = min(self.server_cpu, cpu_of(self.server.pid) - before)
        self.traffic = json.loads(printed)["storage"]
        return cost


def compare(
    bench: Bench, name: str, rows: int, make: Callable[[int, int], pa.RecordBatch], indexes: Mapping[str, str]
) -> None:
    table = harness.build_table(bench.folder / name, make, bench.rows(rows), 20, indexes)
    for kind in SERVERS:
        compare_on(kind, bench, table, indexes)


def compare_on(kind: str, bench: Bench, table: Path, indexes: Mapping[str, str]) -> None:
    name, version, local = table.name, lance.dataset(table).version, recluster.Ours(table)
    with SERVERS[kind]() as server, delayed(server) as far:
        os.environ.update(server.env)
        bucket = pyarrow.fs.S3FileSystem(endpoint_override=server.endpoint, region=server.options["aws_region"])
        pyarrow.fs.copy_files(table, f"{server.bucket}/{name}", destination_filesystem=bucket)
        url = server.url(name)
        sides = {NEAR: InBucket(server, url, version, server.endpoint), FAR: InBucket(server, url, version, far)}
        costs = best_of(bench.turns, {LOCAL: local, **sides})
        ours, theirs = (lance.dataset(where).to_table(columns=["id", "key"]) for where in (url, local.table))
        harness.require(ours.equals(theirs), "the rows in the bucket differ from the local ones")
        harness.check_indexes(url, indexes)  # type: ignore[arg-type]
    local.check(indexes)
    sizes = recluster.data_bytes(table) / MIB, sum(harness.index_bytes(table).values()) / MIB
    bench.report.costs(f"{name} on {kind}: {sizes[0]:.0f} MiB of data, {sizes[1]:.0f} MiB of indexes", costs)
    for side, run in sides.items():
        requests, read, written = (run.traffic[count] for count in ("requests", "bytes_read", "bytes_written"))
        print(f"  {side}: {requests} requests, {read / MIB:.0f} MiB read, {written / MIB:.0f} MiB written,", end="")
        print(f" {run.server_cpu:.1f} s of the server's CPU")
    print(f"  with the delay / without it: {costs[FAR].wall / costs[NEAR].wall:.2f}")
    bench.report.at_most(f"{name}: {kind} with the delay / local", costs[FAR].wall / costs[LOCAL].wall, 2)


def scalar(bench: Bench) -> None:
    compare(bench, "scalar", 20_000_000, harness.scalar_rows, harness.SCALAR_INDEXES)


def vector(bench: Bench) -> None:
    compare(bench, "vector", 2_000_000, recluster.vector_rows, recluster.VECTOR_INDEXES)


if __name__ == "__main__":
    harness.main(__doc__, [scalar, vector])
