"""Rows stay in the data base that they were written to. Those of another table's files go to the root."""

from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
import pytest

from support import content, files, remap, run, stock_cleanup


def rows(first):
    ids = np.arange(first, first + 400)
    return pa.table({"id": ids, "k": ids * 7919 % 101})


def with_bases(tmp_path, is_dataset_root=False, **options):
    """Ids below 400 lie in the base hot, those up to 800 in cold, and the rest in the root."""
    path = str(tmp_path / "table.lance")
    bases = [lance.DatasetBasePath(str(tmp_path / name), name, is_dataset_root) for name in ["hot", "cold"]]
    lance.write_dataset(rows(0), path, max_rows_per_file=100, initial_bases=bases, target_bases=["hot"], **options)
    lance.write_dataset(rows(400), path, mode="append", max_rows_per_file=100, target_bases=["cold"])
    lance.write_dataset(rows(800), path, mode="append", max_rows_per_file=100)
    return path


def ids_by_base(path):
    found = {}
    for fragment in lance.dataset(path).get_fragments():
        found.setdefault(fragment.metadata.files[0].base_id, set()).update(fragment.to_table()["id"].to_pylist())
    return found


@pytest.mark.parametrize("is_dataset_root", [False, True])
@pytest.mark.parametrize(
    "key", [(), ("--by", "k", "--target-rows", 200), ("--by", "k", "--target-rows", 200, "--defer")]
)
def test_rows_stay_in_their_base(tmp_path, is_dataset_root, key):
    path = with_bases(tmp_path, is_dataset_root)
    ds = lance.dataset(path)
    ds.add_columns({"twice": "id * 2"})
    ds.create_scalar_index("id", "BTREE")
    ds.delete("id % 11 = 0")
    before, places = content(path), ids_by_base(path)
    assert len(places) == 3
    folders = [f"{path}/data"] + [f"{tmp_path}/{name}" + "/data" * is_dataset_root for name in ["hot", "cold"]]

    assert [group["folder"] for group in remap("recluster", path, *key, "--dry-run")["job"]["groups"]] == folders
    printed = run("remap", "recluster", path, *key, "--dry-run").stdout
    assert all(folder in printed for folder in folders)

    assert remap("recluster", path, *key)["status"] == "committed"
    remap("cleanup", path, "--delete", "--older-than", "0s")
    stock_cleanup(path)
    assert content(path) == before and ids_by_base(path) == places
    assert lance.dataset(path).count_rows("id >= 390 AND id < 810") == sum(i % 11 > 0 for i in range(390, 810))
    lance.dataset(path).validate()
    assert remap("verify", path, "--deep")["ok"]
    assert remap("recluster", path, *key)["status"] == "nothing_to_do"


def test_an_abort_takes_its_files_out_of_the_bases(tmp_path):
    path = with_bases(tmp_path)
    before = [files(tmp_path / name) for name in ["hot", "cold"]]
    remap("job", "plan", path, "--by", "k")
    remap("job", "work", path)
    assert [len(files(tmp_path / name)) for name in ["hot", "cold"]] == [5, 5]
    remap("job", "abort", path)
    assert [files(tmp_path / name) for name in ["hot", "cold"]] == before


def test_a_clone_writes_only_to_its_own_root(tmp_path):
    original = with_bases(tmp_path)
    clone = str(tmp_path / "clone.lance")
    lance.dataset(original).shallow_clone(clone, lance.dataset(original).version)
    elsewhere = [file for file in files(tmp_path) if Path(clone) not in file.parents]
    assert f"rows that lie in {tmp_path}/hot" in run("remap", "recluster", clone, "--by", "k", "--dry-run").stderr
    assert [group["folder"] for group in remap("recluster", clone, "--by", "k")["job"]["groups"]] == [f"{clone}/data"]
    assert [file for file in files(tmp_path) if Path(clone) not in file.parents] == elsewhere
    assert content(clone) == content(original) and list(ids_by_base(clone)) == [None]
