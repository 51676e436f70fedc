"""What remap deletes, and what it takes stock cleanup to delete."""

import shutil
from pathlib import Path

import lance
import pytest

from support import LANCE, ROOT, content, files, remap, stock_cleanup
from views import events


def test_stock_cleanup_deletes_what_the_model_in_the_go_tests_does(path):
    fixture = ROOT / "testdata/stock_cleanup"
    # The files are new, as the model's are: Lance takes one of 7 days that no version names.
    shutil.copytree(fixture / "table.lance", path, copy_function=shutil.copy)
    before = files(path)
    lance.dataset(path).update_config({"rival": "1"})
    stock_cleanup(path)
    deleted = sorted(str(file.relative_to(path)) for file in before if not file.exists())
    modelled = (fixture / "deleted.txt").read_text().split()
    if LANCE == 13:  # it spares the row map and one data file, so the model is the stricter test
        assert set(deleted) < set(modelled) and len(modelled) - len(deleted) <= 2
    else:
        assert deleted == modelled


def cleanup(path):
    return remap("cleanup", path, "--delete", "--older-than", "0s")["files"]


def worked_job(path):
    """Returns the id of a job that lacks only its commit, and whose leases have run out."""
    job = remap("job", "plan", path, "--by", "region", "--target-rows", 100)["jobs"][0]["id"]
    remap("job", "work", path)
    shutil.rmtree(Path(path, "_remap/leases"))
    return job


def table_in(base, path, is_root=False):
    bases = [lance.DatasetBasePath(str(base), name="data", is_dataset_root=is_root)]
    lance.write_dataset(events(0, 300), path, max_rows_per_file=100, initial_bases=bases, target_bases=["data"])


@pytest.mark.parametrize("is_root", [False, True])
@pytest.mark.parametrize("command", ["abort", "cleanup", "commit"])
def test_dead_files_of_a_job_leave_its_base(path, tmp_path, is_root, command):
    base = tmp_path / "base"
    table_in(base, path, is_root)
    want, old = content(path), set(files(base))
    worked_job(path)
    new = set(files(base)) - old
    written = min(new)
    lost = shutil.copy(written, written.with_name("0" * 24 + written.name[24:]))
    if command == "cleanup":
        assert {str(file) for file in new | {lost}} <= {file["path"] for file in cleanup(path)}
    else:
        remap("job", command, path)
    assert set(files(base)) == (old | new if command == "commit" else old)
    assert cleanup(path) == [] and content(path).equals(want)


def test_tables_that_share_a_base_keep_their_files(path, tmp_path):
    base, other = tmp_path / "base", tmp_path / "other.lance"
    table_in(base, path)
    table_in(base, other)
    want, job = content(path), worked_job(path)
    copies = [shutil.copytree(path, tmp_path / f"copy{i}.lance") for i in range(2)]
    remap("job", "commit", path)
    before = files(base)
    remap("job", "abort", other, job)
    remap("job", "abort", copies[0])
    cleanup(copies[1])
    cleanup(other)
    assert files(base) == before and content(path).equals(want)
