"""Stock writers between our plan and our commit, after it, and at the same time."""

import multiprocessing
from datetime import timedelta

import lance
import pytest
from lance.optimize import Compaction

from cores import all_cores
from support import (
    ADDING,
    CONFLICTING,
    HARMLESS,
    Recluster,
    apply,
    check_indexes,
    content,
    files,
    make_table,
    remap,
    rows,
)

NAMES = ["btree", "inverted", "ivf_flat"]


@pytest.mark.parametrize("change", HARMLESS)
def test_we_land_after(path, change):
    ds = make_table(path, NAMES)
    job = Recluster(ds, [0, 1, 2])
    HARMLESS[change](ds)
    want = content(path)
    assert job.publish()["removed_fragments"][0] == 0
    assert content(path).equals(want)
    check_indexes(path, NAMES, whole=change not in ADDING)


@pytest.mark.parametrize("change", CONFLICTING)
def test_we_conflict_with(path, change):
    ds = make_table(path)
    job = Recluster(ds, [0, 1, 2])
    CONFLICTING[change](ds)
    before = files(path)
    job.publish(code=3)
    assert files(path) == before


@pytest.mark.parametrize(
    "change,code", [("delete", 0), ("append", 0), ("upsert", 0), ("new_column", 3), ("compaction", 3)]
)
def test_across_versions_that_were_cleaned_up(path, change, code):
    ds = make_table(path)
    ds.tags.create("planned", ds.version)
    job = Recluster(ds)
    (HARMLESS | CONFLICTING)[change](ds)
    ds.update_config({"a": "b"})
    ds.cleanup_old_versions(timedelta(0), error_if_tagged_old_versions=False)
    assert len(ds.versions()) == 2
    want = content(path)
    job.publish(code=code)
    assert content(path).equals(want)
    check_indexes(path, ["btree"], whole=False)


@pytest.mark.parametrize("change", ["append", "delete", "new_index", "update", "config"])
def test_a_stock_writer_that_started_earlier_lands_after_us(path, tmp_path, change):
    stale = make_table(path)
    twin = make_table(str(tmp_path / "twin.lance"))
    Recluster(stale).publish()
    for ds in [stale, twin]:
        (HARMLESS | CONFLICTING)[change](ds)
    assert content(path).equals(content(twin.uri))
    check_indexes(path, ["btree", *["bitmap"] * (change == "new_index")], whole=False)


def test_a_stock_compaction_that_started_earlier_sees_our_rewrite(path):
    stale = make_table(path)
    plan = Compaction.plan(stale, {})
    results = [task.execute(stale) for task in plan.tasks]
    Recluster(stale).publish()
    want = content(path)
    with pytest.raises(Exception, match="(?i)conflict|tagged|fragment reuse"):
        Compaction.commit(stale, results)
    assert content(path).equals(want)


ROUNDS = 6


def stock_writer(path, worker):
    for turn in range(ROUNDS):
        ds = lance.dataset(path)
        if worker % 2:
            ds.insert(rows(10_000 + 1000 * worker + 10 * turn, 10))
        else:
            ds.delete(
                f"id = {9 * (10 * worker + turn) + 600}", conflict_retries=200, retry_timeout=timedelta(minutes=5)
            )


def our_writer(path, worker):
    for turn in range(ROUNDS - 1):
        update = {"config": {"update_entries": [{"key": f"w{worker}.{turn}", "value": "1"}]}}
        apply(lance.dataset(path), {"config_update": update})
        if turn == 2:
            Recluster(lance.dataset(path), [worker]).publish()


def test_eight_processes_lose_no_commit(path):
    ds = make_table(path, deletions=False)
    spawn = multiprocessing.get_context("spawn")
    workers = [spawn.Process(target=target, args=(path, i)) for i in range(4) for target in [stock_writer, our_writer]]
    with all_cores():
        for worker in workers:
            worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0] * 8

    after = lance.dataset(path)
    appended = {10_000 + 1000 * w + i for w in [1, 3] for i in range(10 * ROUNDS)}
    deleted = {9 * (10 * w + turn) + 600 for w in [0, 2] for turn in range(ROUNDS)}
    assert after.version == ds.version + 8 * ROUNDS
    assert content(path)["id"].to_pylist() == sorted((set(range(2000)) | appended) - deleted)
    assert sum(key.startswith("w") for key in after.config()) == 4 * (ROUNDS - 1)
    assert len(remap("inspect", path)["history"]) == 4
    check_indexes(path, ["btree"], whole=False)
