"""Stable row ids and row versions in data files."""

import json
from pathlib import Path

import lance
import pytest
from lance.optimize import Compaction

from support import (
    HARMLESS,
    LANCE,
    Recluster,
    check_indexes,
    content,
    lineage,
    make_table,
    outside_versions,
    remap,
    rows,
    run,
    start,
    stock_cleanup,
)

NAMES = ["btree", "inverted"]
BY_KEY = ["--by", "key", "--target-rows", 400]
SPILL, LIMIT = "lance.row_lineage.spill", "lance.row_lineage.inline_max_bytes"
IDS, CREATED, UPDATED = -3, -4, -5
FORMATS = ["2.0", "2.1", "2.2"]
# Lance before 14 can neither write nor open such tables.
__test__ = LANCE >= 14


def stable_table(path, config, version="2.2"):
    """Its rows were created and updated in several versions."""
    ds = make_table(path, NAMES, enable_stable_row_ids=True, data_storage_version=version)
    ds.insert(rows(2000, 200))
    ds.update({"zone": "7"}, where="id % 10 = 3")
    ds.optimize.optimize_indices()
    if config:
        ds.update_config(config)
    return lance.dataset(path)


def spilled(path):
    files = (file for fragment in lance.dataset(path).get_fragments() for file in fragment.data_files())
    return {field for file in files for field in file.fields if field <= IDS}


def lineage_files(path):
    return set(Path(path, "data").glob("*-00000000-*"))


@pytest.mark.parametrize("version", FORMATS)
def test_stock_lance_works_on_with_spilled_lineage(path, version):
    stable_table(path, {SPILL: "true", LIMIT: "0"}, version)
    want, want_lineage = content(path), lineage(path)
    assert "shuts out Lance before 14" in run("remap", "recluster", path, *BY_KEY).stderr
    assert spilled(path) == {IDS, CREATED, UPDATED}
    assert remap("recluster", path, *BY_KEY)["status"] == "nothing_to_do"
    # The second job reads what the first one wrote.
    remap("recluster", path, "--by", "num", "--target-rows", 400)
    assert remap("recluster", path, "--target-rows", 400)["status"] == "nothing_to_do"
    stock_cleanup(path)
    remap("cleanup", path)
    assert content(path).equals(want) and lineage(path).equals(want_lineage)
    check_indexes(path, NAMES)
    ds = lance.dataset(path)
    ds.update({"zone": "9"}, where="id = 44")
    ds.optimize.compact_files()
    kept = ["id", "_rowid", "_row_created_at_version"]
    assert lineage(path).select(kept).equals(want_lineage.select(kept))


@pytest.mark.parametrize("version", FORMATS)
def test_lineage_that_stock_lance_spilled_is_carried(path, version):
    ds = stable_table(path, {SPILL: "true", LIMIT: "0"}, version)
    ds.optimize.compact_files()  # beside the table's columns
    ds.update({"zone": "8"}, where="id % 10 = 4")  # in a file of its own
    assert spilled(path) == {IDS, CREATED, UPDATED}
    ds.delete_config_keys([SPILL])
    want, want_lineage = content(path), lineage(path)
    remap("recluster", path, *BY_KEY)
    assert spilled(path) == set() and not remap("inspect", path)["reader_flags"] & 1 << 11
    assert content(path).equals(want) and lineage(path).equals(want_lineage)
    check_indexes(path, NAMES, whole=False)


@pytest.mark.parametrize(
    "config,want",
    [({LIMIT: "0"}, set()), ({SPILL: "true"}, set()), ({SPILL: "TRUE", LIMIT: "100"}, {IDS})],
)
def test_only_sequences_above_the_limit_leave_the_manifest(path, config, want):
    make_table(path, enable_stable_row_ids=True).update_config(config)
    before = lineage(path)
    remap("recluster", path, *BY_KEY)
    assert spilled(path) == want and lineage(path).equals(before)


def test_a_limit_that_is_no_number_is_named(path):
    make_table(path, enable_stable_row_ids=True).update_config({SPILL: "true", LIMIT: "1k"})
    assert f'{LIMIT} is "1k"' in run("remap", "recluster", path, *BY_KEY, code=1).stderr


def test_a_job_writes_its_lineage_files_once(path):
    stable_table(path, {LIMIT: "0"})
    lance.dataset(path).create_scalar_index("zone", "ZONEMAP", name="zonemap")  # it makes an index task
    before = outside_versions(path)

    def work():
        assert "Lance before 14" in run("remap", "job", "plan", path, *BY_KEY, "--spill-row-ids").stderr
        for stage in ["label", "write"]:
            remap("job", "work", path, "--stage", stage)
        assert remap("job", "commit", path, "--dry-run")["status"] == "dry_run" and not lineage_files(path)
        attempts = [start("job", "work", path) for _ in range(2)]
        assert [(attempt.communicate()[1], attempt.returncode) for attempt in attempts] == [("", 0)] * 2
        assert lineage_files(path) and SPILL not in lance.dataset(path).config()

    work()
    remap("job", "abort", path)
    assert outside_versions(path) == before

    work()
    written = lineage_files(path)
    HARMLESS["upsert"](lance.dataset(path))
    want, want_lineage = content(path), lineage(path)
    remap("cleanup", path)
    remap("job", "commit", path)
    assert lineage_files(path) == written and lance.dataset(path).config()[SPILL] == "true"
    assert content(path).equals(want) and lineage(path).equals(want_lineage)
    check_indexes(path, NAMES, whole=False)


def test_opting_out_during_a_job_is_a_conflict(path):
    ds = stable_table(path, {SPILL: "true", LIMIT: "0"})
    remap("job", "plan", path, *BY_KEY)
    remap("job", "work", path)
    ds.delete_config_keys([SPILL])
    assert SPILL in run("remap", "job", "commit", path, code=3).stderr
    assert spilled(path) == set()


def test_publish_follows_the_config(path):
    ds = stable_table(path, {SPILL: "true", LIMIT: "0"})
    want, want_lineage = content(path), lineage(path)
    job, rival = Recluster(ds), Recluster(ds)
    job.publish_eagerly("--dry-run")
    assert not lineage_files(path)
    job.publish_eagerly()
    assert job.publish_eagerly()["status"] == "already_committed"
    rival.publish_eagerly(code=3)
    assert spilled(path) == {IDS, CREATED, UPDATED} and len(lineage_files(path)) == 3
    Recluster(lance.dataset(path), label_of=lambda key: key % 2, destinations=2).publish_eagerly()
    assert content(path).equals(want) and lineage(path).equals(want_lineage)
    check_indexes(path, NAMES)


def test_publish_takes_ids_that_the_engine_spilled(path):
    ds = stable_table(path, {SPILL: "true", LIMIT: "0"})
    want_lineage = lineage(path)
    job = Recluster(ds, label_of=lambda key: key * 0, destinations=1)
    (task,) = Compaction.plan(ds, {}).tasks
    job.metadata = [fragment.to_json() for fragment in task.execute(ds).new_fragments]
    assert "inline" not in json.dumps(job.metadata).lower()
    job.save()
    job.publish_eagerly()
    assert lineage(path).equals(want_lineage) and not lineage_files(path)
