"""Views through a table's life, beside stock writers."""

import contextlib
import itertools
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path
from unittest import mock

import lance
import pyarrow as pa
import pytest
from lance.commit import CommitConflictError

from cores import all_cores
from support import ROOT, Recluster, files, remap, run
from views import View, assert_same, events


@pytest.fixture
def view(path, tmp_path):
    """Four fragments with deletions, and a view with two targets."""
    lance.write_dataset(events(0, 2000), path, max_rows_per_file=500).delete("id % 9 = 2 AND id >= 500")
    view = View(path, targets=[tmp_path / "first.lance", tmp_path / "second.lance"])
    view.create()
    return view


def recluster(path, *extra, code=0):
    return remap("recluster", path, "--by", "region", "--target-rows", 400, *extra, code=code)


def stock_cleanup(path):
    lance.dataset(path).cleanup_old_versions(timedelta(0), delete_unverified=True)


def tidy(path, *extra):
    return remap("cleanup", path, "--delete", "--older-than", "0s", *extra)["targets"]


def test_stock_writers_leave_the_answer_exact(view, path):
    view.check()
    writers = [
        (1, lambda ds: ds.insert(events(2000, 300))),
        (1, lambda ds: ds.delete("id < 100")),
        (0, lambda ds: ds.delete("id >= 500 AND id < 1000")),
        (2, lambda ds: ds.update({"clicks": "7"}, where="id = 1201")),
        (1, lambda ds: ds.optimize.compact_files()),
        (1, lambda ds: ds.merge_insert("id").when_matched_update_all().execute(pa.table({"id": [105], "x": [9e9]}))),
        (None, lambda ds: ds.add_columns({"twice": "id * 2"})),
        (1, lambda ds: lance.write_dataset(events(0, 50).select([6, 5, 4, 3, 2, 1, 0]), path, mode="overwrite")),
        (0, lambda ds: ds.delete("true")),
    ]
    refreshed = []
    for lag, write in writers:
        write(lance.dataset(path))
        scanned = view.check(scanned=None)["scanned_fragments"]
        assert view.status()["lag"]["fragments"] == scanned and (scanned >= lag if lag else lag is None or not scanned)
        refreshed.append(view.run("refresh")["version"])
        assert view.status()["lag"] == {"fragments": 0, "rows": 0}
    view.check_targets()
    for version in [2, *refreshed]:
        view.check(version=version)
    view.check(version=1, scanned=3)
    view.check_targets(version=refreshed[3])


@pytest.mark.parametrize("keys", ["", "region"])
def test_an_empty_table(path, keys):
    lance.write_dataset(events(0, 5).slice(0, 0), path)
    view = View(path, keys)
    view.create()
    assert view.check()["groups"] == (0 if keys else 1)
    view.check_targets()
    lance.dataset(path).insert(events(0, 100))
    view.check(scanned=1)


def test_shipping_twice_changes_nothing(view, tmp_path):
    before = files(tmp_path)
    assert view.create()["status"] == view.run("refresh")["status"] == "nothing_to_do"
    assert files(tmp_path) == before


def test_dry_runs_write_nothing(view, path, tmp_path):
    lance.dataset(path).insert(events(2000, 10))
    rewrite, before = Recluster(lance.dataset(path)), files(tmp_path)
    assert View(path, "name", name="other").create("--dry-run")["status"] == "dry_run"
    assert view.run("refresh", "--dry-run")["status"] == view.run("drop", "--dry-run")["status"] == "dry_run"
    assert rewrite.publish_eagerly("--dry-run")["status"] == "dry_run"
    assert files(tmp_path) == before


SPILLED = ["--target-rows", 100, "--memory", "8MiB"]


@pytest.mark.parametrize("options", [[], ["--defer"], SPILLED, [*SPILLED, "--keep-order"], ["--target-rows", 100_000]])
def test_a_recluster_ships(view, path, options):
    lance.dataset(path).insert(events(2000, 300))
    lance.dataset(path).create_scalar_index("key", "BTREE")
    totals = View(path, "", "count(*)", name="totals")
    totals.create()
    acknowledged = [shipment["rows"] for shipment in recluster(path, *options)["shipments"] if shipment["view"] == "v"]
    # A sort cuts at exact counts of rows, so each cut may give one more group a second row of state.
    cuts = 0 if {"--defer", "--keep-order"} & set(options) else len(lance.dataset(path).get_fragments()) - 1
    assert acknowledged == [view.check()["state_rows"]] * 2 and acknowledged[0] <= 30 + cuts
    view.check_targets()
    totals.check()
    for target in view.status()["targets"]:
        assert target["watermark"] == target["version"] == lance.dataset(target["location"]).version


def test_what_happens_while_a_job_runs(view, path, tmp_path):
    remap("job", "plan", path, "--by", "region", "--target-rows", 400)
    remap("job", "work", path)
    handoff = next(Path(path).glob("_remap/jobs/*/state/*.arrows"))
    state = pa.ipc.open_stream(handoff.read_bytes()).read_all()
    assert sum(state["count_rows"].to_pylist()) == lance.dataset(path).count_rows()
    late = View(path, "name,region", name="late")
    late.create()
    view.targets.append(str(tmp_path / "third.lance"))
    view.create()
    lance.dataset(path).delete("id % 4 = 0 OR region < 5")
    lance.dataset(path).insert(events(2000, 10))
    assert remap("job", "commit", path)["folded_deletions"] > 500
    for each in view, late:
        assert each.check(scanned=1)["scanned_rows"] == 10


@pytest.mark.parametrize("how", ["publish", "publish_eagerly"])
def test_publish_ships(view, path, how):
    lance.dataset(path).create_scalar_index("key", "BTREE")
    rewrite = Recluster(lance.dataset(path))
    lance.dataset(path).delete("id % 10 = 3")
    getattr(rewrite, how)()
    view.check()
    view.check_targets()


def test_apply_ships(view, path, tmp_path):
    rewrite, plan = Recluster(lance.dataset(path)), tmp_path / "plan.pb"
    remap("coverage", path, "--map", rewrite.map, "--new-fragments", rewrite.fragments, "-o", plan)
    assert len(remap("apply", path, plan)["shipments"]) == 2
    view.check()


def test_a_restore_keeps_the_views_of_today(view, path):
    created, other = lance.dataset(path).version, View(path, "name", name="other")
    recluster(path)
    other.create()
    remap("restore", path, "--version", created - 1)
    for each in view, other:
        each.check()
    view.run("drop")
    shutil.rmtree(Path(path, "_remap/views"))
    assert "no state was shipped" in run("remap", "restore", path, "--version", created + 1).stderr
    assert [listed["name"] for listed in remap("view", "list", path)["views"]] == ["other"]


def test_a_rewrite_that_changes_the_answer_is_stopped(view, path):
    """One value is too little for the sample of rows that publish compares."""
    ds = lance.dataset(path)
    rewrite, rows = Recluster(ds, label_of=lambda key: key * 0, destinations=1), ds.to_table()
    width = rows["width"].to_pylist()
    width[777] += 1
    wrong = rows.set_column(5, "width", pa.array(width, pa.int16()))
    rewrite.metadata = [lance.LanceFragment.create(path, wrong, data_storage_version=ds.data_storage_version).to_json()]
    rewrite.save()
    error = rewrite.publish_eagerly(code=1)["error"]
    assert "would change the answer: sum_width" in error and f"region = {rows['region'][777]}" in error
    assert lance.dataset(path).version == ds.version


def test_a_target_goes_away_and_comes_back(view, path, tmp_path):
    first, version = Path(view.targets[0]), lance.dataset(path).version
    first.rename(tmp_path / "away")
    view.check()
    assert view.status()["targets"][0]["error"]
    assert str(first) in recluster(path, code=1)["error"]
    assert lance.dataset(path).version == version and not first.exists()
    (tmp_path / "away").rename(first)
    assert recluster(path)["resumed_tasks"] > 0
    view.check_targets()
    shutil.rmtree(first)
    assert [shipment["added"] > 0 for shipment in view.run("refresh")["shipments"]] == [True, False]
    view.check_targets()


TAMPERING = {
    "compaction": (0, lambda ds: (ds.optimize.compact_files(), stock_cleanup(ds.uri))),
    "index": (0, lambda ds: ds.create_scalar_index("region", "BTREE")),
    "doubled rows": (0, lambda ds: ds.insert(ds.to_table())),
    "doubled and compacted": (5, lambda ds: (ds.insert(ds.to_table()), ds.optimize.compact_files())),
    "deleted rows": (5, lambda ds: ds.delete("region = 3")),
    "changed rows": (5, lambda ds: ds.update({"sum_width": "0"})),
    "lost files": (5, lambda ds: shutil.rmtree(Path(ds.uri, "data"))),
    "restore": (1, lambda ds: ds.checkout_version(2).restore()),
}


@pytest.mark.parametrize("name", TAMPERING)
def test_what_stock_lance_does_to_a_target(path, name):
    lance.write_dataset(events(0, 2000), path, max_rows_per_file=500)
    view = View(path)
    target = view.create()["shipments"][0]["target"]
    lance.dataset(path).insert(events(2000, 300))
    view.run("refresh")
    scanned, tamper = TAMPERING[name]
    tamper(lance.dataset(target))
    view.check(scanned=scanned)
    view.run("refresh")
    view.check()
    view.check_targets()


def test_cleanup_keeps_a_target_small(view, path):
    for first in range(2000, 2300, 100):
        lance.dataset(path).insert(events(first, 100))
        view.run("refresh")
    before = lance.dataset(path).version
    pinned = remap("pin", "add", path, "--ttl", "1h")
    recluster(path)
    target = Path(view.targets[0])
    listed, untouched = remap("cleanup", path, "--older-than", "0s")["targets"][0], files(target)
    assert (listed["merged_files"], listed["orphan_rows"]) == (5, 0) and files(target) == untouched
    lance.dataset(path).cleanup_old_versions(timedelta(0), error_if_tagged_old_versions=False)
    assert tidy(path)[0]["orphan_rows"] == 0 and len(files(target / "data")) == len(files(target / "_versions")) == 1
    view.check_targets(version=before)
    remap("pin", "release", path, pinned["id"])
    stock_cleanup(path)
    assert tidy(path)[0]["orphan_states"] == 7
    assert lance.dataset(target).count_rows() == view.check()["state_rows"] < 30
    view.check_targets()
    assert tidy(path)[0]["files"] == 0


def test_renamed_dropped_and_retyped_columns(view, path):
    lance.dataset(path).alter_columns({"path": "region", "name": "area"})
    view.keys = "area"
    assert view.check()["columns"][0]["name"] == "area"
    view.run("refresh")
    view.keys = "region"
    view.check(version=2)
    stock_cleanup(path)
    view.keys = "area"
    view.check()
    assert view.create()["status"] == "nothing_to_do"
    lance.dataset(path).alter_columns({"path": "width", "data_type": pa.int64()})
    assert 'column "width" is of type int64' in view.run("query", code=1)["error"]
    lance.dataset(path).drop_columns(["clicks"])
    assert 'no column "clicks"' in view.run("query", code=1)["error"] and "clicks" in view.status()["error"]
    assert "no state was shipped" in run("remap", "recluster", path, "--by", "area").stderr
    assert view.run("drop")["kept_targets"] == view.targets


def test_a_new_column_with_a_dropped_ones_id_is_not_a_rename(path):
    ds = lance.write_dataset(events(0, 100), path)
    ds.add_columns({"old": "id * 2"})
    view = View(path, aggregates="sum(old)")
    view.create()
    ds = lance.dataset(path)
    ds.drop_columns(["old"])
    ds.add_columns({"new": "id * 3"})
    assert 'no column "old"' in view.run("query", code=1)["error"]
    ds.alter_columns({"path": "new", "name": "old"})
    view.check(scanned=1)


def test_a_dropped_view_comes_back_with_another_definition(path):
    lance.write_dataset(events(0, 100), path)
    view, other = View(path), View(path, "name")
    created = view.create()["version"]
    assert "another definition" in other.create(code=4)["error"]
    view.run("drop")
    assert not files(Path(path, "_remap/views")) and view.run("drop")["status"] == "nothing_to_do"
    view.check(version=created, scanned=1)
    other.create()
    other.check(version=created)


def test_copied_and_moved_tables(view, path, tmp_path):
    inside = View(path, name="inside")
    inside.create()
    inside.path = copy = shutil.copytree(path, tmp_path / "copy.lance")
    recluster(copy)
    stock_cleanup(copy)
    passed_over = {t["view"]: t.get("error", "") for t in tidy(copy)}
    assert not passed_over["inside"] and "belongs to" in passed_over["v"]
    inside.check_targets()
    view.check_targets()
    view.path = Path(path).rename(tmp_path / "moved.lance")
    recluster(view.path)
    assert not any("error" in target for target in tidy(view.path))
    view.check_targets()


def test_targets_that_hold_something_else_are_refused(view, path, tmp_path):
    other = lance.write_dataset(events(0, 10), tmp_path / "other.lance").uri
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/a.txt").touch()
    before = files(tmp_path)
    for table, name, target, code, why in [
        (path, "w", other, 4, "not the target of a view"),
        (path, "w", tmp_path / "notes", 4, "no Lance table"),
        (path, "w", view.targets[0], 4, "another definition"),
        (other, "v", view.targets[0], 4, "belongs to the view of"),
        (path, "w", Path(path, "data"), 2, "overlaps"),
        (path, "w", tmp_path / "new.lance", 2, "twice"),
    ]:
        assert why in View(table, name=name, targets=[tmp_path / "new.lance", target]).create(code=code)["error"]
    assert files(tmp_path) == before


def test_a_stream_of_stock_commits_does_not_starve_shipping(view, path):
    done, written = threading.Event(), threading.Event()

    def write():
        for i in itertools.takewhile(lambda _: not done.wait(0.05), itertools.count()):
            lance.dataset(path).insert(events(3000 + i, 1))
            with contextlib.suppress(CommitConflictError, OSError):  # it may lose to the recluster
                lance.dataset(path).delete(f"id = {i}")
            written.set()

    with all_cores(), ThreadPoolExecutor() as pool:
        writer = pool.submit(write)
        try:
            assert written.wait(60)
            view.run("refresh")
            report = recluster(path, "--fragments", "0-3")
        finally:
            done.set()
        writer.result()
    appended = lance.dataset(path, version=report["version"]).count_rows("id >= 3000")
    assert view.check(scanned=None, version=report["version"])["scanned_rows"] <= appended


def test_the_script_of_the_manual(path, tmp_path):
    lance.write_dataset(events(0, 100), tmp_path / "events.lance")
    view = View(tmp_path / "events.lance", name="by_region")
    view.create()
    script = (ROOT / "docs/views.md").read_text().split("```python\n")[1].split("```")[0]
    names = {}
    with contextlib.chdir(tmp_path), mock.patch.dict(os.environ, PATH=str(ROOT / "bin")):
        exec(script, names)
    assert_same(names["answer"].to_arrow_table(), view.expected(), 1)
