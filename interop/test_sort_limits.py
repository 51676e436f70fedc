"""Sorts of tables that are unusual in their location, their keys or their number of groups."""

from pathlib import Path

import lance
import numpy as np
import pyarrow as pa

from support import remap, start


def test_a_table_named_by_a_file_url_sorts_through_scratch_files(path):
    path = Path(path, "with space")
    keys = np.random.default_rng(0).permutation(1_000_000)
    lance.write_dataset(pa.table({"key": keys}), path)
    remap("recluster", path.as_uri(), "--by", "key", "--memory", "16MiB")
    assert np.array_equal(lance.dataset(path).to_table()["key"], np.sort(keys))


def test_texts_may_be_null_or_empty_for_the_first_batches_of_a_page(path):
    keys = np.random.default_rng(0).permutation(1_200_000)
    texts = pa.array(np.where(keys < 200_000, "", "a"), mask=keys < 70_000)
    data = pa.table({"key": keys, "text": texts})
    lance.write_dataset(data, path)
    remap("recluster", path, "--by", "key")
    assert lance.dataset(path).to_table().equals(data.sort_by("key"))


def test_keys_too_long_for_their_bounds_are_sorted_once(path):
    keys = ["p" * 100_000 + f"{i:03}" for i in np.random.default_rng(0).permutation(100)]
    lance.write_dataset(pa.table({"key": keys}), path)
    command = ["recluster", path, "--by", "key", "--target-rows", "2", "--memory", "16MiB"]
    assert remap(*command)["status"] == "committed"
    assert lance.dataset(path).to_table()["key"].to_pylist() == sorted(keys)
    assert remap(*command)["status"] == "nothing_to_do"


def test_a_sort_may_have_more_groups_than_open_files(path):
    groups, rows = 140, 10
    keys = np.arange(2 * groups * rows)
    ds = lance.write_dataset(pa.table({"key": keys}), path, max_rows_per_file=rows, max_rows_per_group=rows)
    ds.create_scalar_index("key", "BTREE")
    ds.delete(f"key % {2 * rows} < 2")
    command = ["recluster", path, "--by", "key", "--target-rows", str(rows), "--threads", "2"]
    assert len(remap(*command, "--dry-run")["job"]["groups"]) == groups
    limited = start(*command, under=["sh", "-c", 'ulimit -n 128 && exec "$@"', "sh"])
    _, errors = limited.communicate()
    assert limited.returncode == 0, errors
    found = lance.dataset(path).to_table(filter="key >= 0")["key"].to_pylist()
    assert sorted(found) == keys[keys % (2 * rows) >= 2].tolist()
    assert remap("verify", path, "--deep")["ok"]


def test_a_task_writes_no_more_destinations_than_it_may_open(path):
    keys = np.random.default_rng(0).permutation(12_000)
    lance.write_dataset(pa.table({"key": keys}), path)
    few_files = ["sh", "-c", 'ulimit -n 64 && exec "$@"', "sh"]
    limited = start("recluster", path, "--by", "key", "--target-rows", "100", under=few_files)
    _, errors = limited.communicate()
    assert limited.returncode == 0, errors
    assert np.array_equal(lance.dataset(path).to_table()["key"], np.sort(keys))
