"""Vector and full-text segments that a job cuts into parts. The judge is the same job with whole segments."""

import shutil
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
import pytest
from lance.file import LanceFileReader

import test_inverted as text
import test_vectors as vector
from support import Recluster, remap, start, stock_cleanup

SHARDS = 2


def run_job(path, *options):
    """Does each stage in shards that run side by side, and returns the number of index tasks."""
    (job,) = remap("job", "plan", path, *options)["jobs"]
    for stage in dict.fromkeys(task["stage"] for task in job["tasks"]):
        shards = [start("job", "work", path, "--stage", stage, "--shard", f"{i}/{SHARDS}") for i in range(SHARDS)]
        errors = [shard.communicate()[1] for shard in shards]
        assert [shard.returncode for shard in shards] == [0] * SHARDS, errors
    assert remap("job", "commit", path)["status"] == "committed"
    return sum(task["name"].startswith("index-") for task in job["tasks"])


def split_and_whole(path):
    """Moves the rows with the table's index in parts, and returns a copy in which it was rewritten whole."""
    options = ["--by", "key", "--target-rows", 100_000]
    if len(vector.segments(path)) > 1:
        # A recluster would keep the segments apart. This move mixes their rows, so they have to be merged.
        Recluster(lance.dataset(path)).publish()
        options = ["--indexes"]
    whole = shutil.copytree(path, path.parent / "whole")
    assert run_job(whole, *options) == 1
    assert run_job(path, *options, "--task-size", "1MiB") >= 3
    stock_cleanup(path, delete_unverified=True)
    assert remap("verify", path, "--deep")["ok"]
    (segment,) = vector.segments(path)
    assert {file.parent for file in Path(path, "_indices").glob("*/*")} == {segment}
    return whole


# The vectors are long, since a task takes at least 1 MiB.
@pytest.mark.parametrize(
    ("kind", "dim", "version", "merged"),
    [
        ("IVF_FLAT", 512, "2.2", False),
        ("IVF_SQ", 2048, "2.1", False),
        ("IVF_PQ", 1024, "2.0", True),
        ("IVF_RQ", 2048, "2.2", True),
        ("IVF_HNSW_FLAT", 512, "2.2", False),
        ("IVF_HNSW_SQ", 2048, "2.0", False),
        ("IVF_HNSW_PQ", 2048, "2.1", False),
    ],
)
def test_vector_searches_do_not_depend_on_the_parts(tmp_path, kind, dim, version, merged):
    path, queries = tmp_path / "t", vector.vectors(9, 5, dim=dim)
    centroids = np.zeros((6, dim), "f4")
    centroids[:, 0] = [-0.4, 100, -0.2, 0, 0.2, 0.4]
    options = {"num_partitions": 6, "ivf_centroids": centroids}
    if kind.endswith("PQ"):
        options["pq_codebook"] = vector.vectors(1, 256, dim=dim).reshape(4, 256, -1)
    if kind == "IVF_RQ":
        options["num_bits"] = 8
    vector.make(path, kind, vector.rows(0, 1200, dim=dim), version, **options)

    def append(first, n, merge):
        ds = lance.write_dataset(vector.rows(first, n, dim=dim), path, mode="append")
        ds.optimize.optimize_indices(num_indices_to_merge=merge)

    if merged:
        append(2000, 300, merge=0)
    # The first partition loses all its vectors, the second never had one, and the last two lose none.
    data = lance.dataset(path).to_table()
    ids, place = data["id"].to_numpy(), data["vec"].combine_chunks().flatten().to_numpy()[::dim]
    dead = ids[(place < -0.29) | ((place < 0.09) & (ids % 3 == 0))]
    lance.dataset(path).delete(f"id IN ({','.join(map(str, dead))})")

    whole = split_and_whole(path)

    assert vector.distances(path, queries[0]) == vector.distances(whole, queries[0])
    for query in queries:
        got, want = (vector.search(lance.dataset(table), query)["_distance"].to_pylist() for table in (path, whole))
        assert got == want and len(got) == vector.K
    append(3000, 100, merge=1)
    lance.dataset(path).optimize.compact_files()
    assert len(vector.distances(path, queries[0])) == len(ids) - len(dead) + 100


def wordy_rows(first, n):
    """Each text has so many tokens of its own that 600 of them make about 1 MiB of index."""
    data, rng = text.rows(first, n), np.random.default_rng(first)
    texts = [words and f"{words} {rng.bytes(40 * 18).hex(' ', 18)}" for words in data["text"].to_pylist()]
    return data.select(["id", "key"]).append_column("text", pa.array(texts))


@pytest.mark.parametrize("merged", [False, True])
def test_full_text_searches_do_not_depend_on_the_parts(tmp_path, merged):
    if merged:
        table = text.Table(tmp_path, data=wordy_rows(0, 600), with_position=True)
        for first in (600, 1200):
            ds = lance.write_dataset(wordy_rows(first, 600), table.path, mode="append")
            ds.optimize.optimize_indices(num_indices_to_merge=0)
    else:
        table = text.Table(tmp_path, data=wordy_rows(0, 1800), with_position=True, memory_limit=4, num_workers=1)
    table.queries = table.queries[:2] + table.queries[-1:]
    # The first partition loses all its documents, which leaves a gap in the ids of the new ones.
    first = LanceFileReader(str(table.files("_docs")[0])).read_all().to_table()
    table.ds.delete(f"_rowaddr IN ({','.join(map(str, first['_rowid'].to_pylist()))}) OR id < 1200 AND id % 2 = 0")

    whole = split_and_whole(table.path)

    numbers = [int(file.name.split("_")[1]) for file in table.files("_docs")]
    assert max(numbers) >= len(numbers)
    for query in table.queries:
        assert text.search(table.ds, query) == text.search(lance.dataset(whole), query)
    table.check()
    ds = lance.write_dataset(wordy_rows(1800, 100), table.path, mode="append")
    ds.optimize.optimize_indices(num_indices_to_merge=9)
    table.ds.delete("id % 3 = 0")
    table.ds.optimize.compact_files()
    table.check()
