"""Extending and merging indexes with little memory, and with few open files."""

from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
import pytest

from support import remap, start

INDEXES = {"id": "BTREE", "value": "BTREE", "kind": "BITMAP"}


def rows(first, count):
    ids = np.arange(first, first + count)
    random = np.random.default_rng(first)
    columns = {"key": random.permutation(ids), "value": random.integers(0, 50_000, count), "kind": ids % 10}
    return pa.table({"id": ids} | columns)


def make(path, new_rows, rows_per_fragment, **options):
    ds = lance.write_dataset(rows(0, 1000), path, **options)
    for column, kind in INDEXES.items():
        ds.create_scalar_index(column, kind)
    return lance.write_dataset(rows(1000, new_rows), path, mode="append", max_rows_per_file=rows_per_fragment)


def check(path):
    ds = lance.dataset(path)
    for column in INDEXES:
        stats = ds.stats.index_stats(f"{column}_idx")
        assert (stats["num_indices"], stats["num_unindexed_rows"]) == (1, 0)
    for condition in ["id > 900 AND id < 3000", "value < 300", "kind = 3"]:
        indexed, scanned = (ds.to_table(["id"], condition, use_scalar_index=use) for use in (True, False))
        assert indexed.sort_by("id") == scanned.sort_by("id")
    assert remap("verify", path, "--deep")["ok"]


@pytest.mark.parametrize("command", [["indexes"], ["recluster", "--by", "key"]], ids=["merge", "recluster"])
def test_a_merge_may_have_more_segments_than_open_files(path, command):
    segments = 40
    for fragment in make(path, 100 * segments, 100).get_fragments()[1:]:
        remap("indexes", path, "--extend", "--fragments", fragment.fragment_id)
    assert lance.dataset(path).stats.index_stats("id_idx")["num_indices"] > segments
    few_files = ["sh", "-c", 'ulimit -n 64 && exec "$@"', "sh"]
    limited = start(command[0], path, *command[1:], "--threads", "16", under=few_files)
    _, errors = limited.communicate()
    assert limited.returncode == 0, errors
    check(path)


@pytest.mark.parametrize("stable", [False, True])
@pytest.mark.parametrize("order", [[], ["--keep-order"]], ids=["sort", "partition"])
def test_a_task_builds_several_segments_of_entries_that_do_not_fit(path, stable, order):
    make(path, 400_000, 150_000, enable_stable_row_ids=stable).delete("id % 7 = 0")
    remap("job", "plan", path, "--by", "key", *order, "--target-rows", "100k", "--memory", "128MiB")
    (plan,) = Path(path).glob("_remap/jobs/*/plan.json")
    assert plan.read_text().count('"task"') > len(INDEXES)
    remap("job", "work", path, "--memory", "128MiB")
    remap("job", "commit", path)
    check(path)
