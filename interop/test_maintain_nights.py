"""What maintain does with whatever other writers have done to a table since its last run."""

import gzip
import json
import os
import shutil
import time
import uuid
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
import pytest

from maintained import (
    BY_KEY,
    age_last_look,
    append,
    assert_clustered,
    assert_idle,
    assert_sound,
    create,
    depth,
    has_history,
    kinds,
    last_look,
    live,
    maintain,
    narrow,
    notes_file,
    segments,
    sizes,
    unsorted_rows,
    written_since,
)
from support import content, files, remap
from views import View


def maintained_table(path, *flags, **options):
    create(path, **options)
    remap("maintain", path, *BY_KEY, *flags)
    return lance.dataset(path)


@pytest.mark.parametrize("stable", [False, True])
def test_nights_of_appends_deletes_and_upserts_keep_the_promises(path, stable):
    maintained_table(path, "--max-depth", 3, enable_stable_row_ids=stable)
    for night, count in enumerate([100, 2, 300, 30, 100, 100, 3, 200], start=1):
        ds = append(path, narrow(1000 * night, count))
        if night % 3 == 0:
            ds.delete(f"id % 29 = {night}")
            changed = narrow(7000, 20).set_column(0, "id", pa.array(range(night, 600, 30)))
            ds.merge_insert("id").when_matched_update_all().when_not_matched_insert_all().execute(changed)
        want, before = content(path), sizes(path)
        report = remap("maintain", path)

        ds, covering = lance.dataset(path), segments(path)
        assert unsorted_rows(path) == 0 and depth(path) <= report["depth"] <= 3
        assert all(set().union(*parts) >= live(path) for parts in covering.values())
        assert report["segments"] == max(map(len, covering.values())) <= 4
        assert report["deleted_rows"] == sum(f.num_deletions for f in ds.get_fragments())
        assert report["bytes_written"] == pytest.approx(written_since(path, before), rel=0.1)
        assert report["live_rows"] == want.num_rows and report["unindexed_rows"] == 0 and report["within_policy"]
        assert_idle(path)
    assert_sound(path, want)


def test_one_new_row_rewrites_no_old_one(path):
    maintained_table(path)
    before = live(path)
    append(path, narrow(600, 1))
    maintain(path)
    assert live(path) > before


def test_fragments_that_arrive_in_order_are_only_indexed(path):
    create(path)
    remap("maintain", path, "--by", "id", "--target-rows", 200)
    append(path, narrow(600, 200))
    assert kinds(maintain(path)) == ["cover"] and live(path) == {0, 1, 2, 3}


@pytest.mark.parametrize("key", [["--by", "id"], []], ids=["sorted", "compacted"])
def test_deleted_rows_go_once_they_are_above_a_tenth(path, key):
    create(path)
    remap("maintain", path, *key, "--target-rows", 200)
    lance.dataset(path).delete("id < 20")
    assert assert_idle(path)["deleted_rows"] == 20
    lance.dataset(path).delete("id = 20")
    maintain(path)
    assert live(path) > {1, 2} and sum(f.physical_rows for f in lance.dataset(path).get_fragments()) == 579


DEFERRED = {
    "stock": lambda ds: ds.optimize.compact_files(target_rows_per_fragment=400, defer_index_remap=True),
    "remap": lambda ds: remap("recluster", ds.uri, "--by", "num", "--defer"),
}


@pytest.mark.parametrize("mover", DEFERRED)
def test_deferred_moves_are_caught_up_and_trimmed(path, mover):
    DEFERRED[mover](maintained_table(path))
    assert has_history(path)
    append(path, narrow(600, 100))
    assert "catch_up" in kinds(maintain(path))
    assert not has_history(path)
    assert_clustered(path)


def test_views_are_refreshed(path):
    maintained_table(path)
    view = View(path, "cat", "count(*),sum(id)")
    view.create()
    append(path, narrow(600, 100))
    maintain(path)
    view.check(scanned=0)
    lance.dataset(path).delete("id = 3")
    assert kinds(maintain(path)) == ["views"]
    view.check(scanned=0)
    view.check_targets()


def test_a_view_with_a_missing_target_is_reported_and_left_to_a_refresh(path, tmp_path):
    maintained_table(path)
    target = tmp_path / "target.lance"
    remap("view", "create", path, "counts", "--group-by", "cat", "--agg", "count(*)", "--target", target)
    target.rename(tmp_path / "unmounted")
    report = assert_idle(path)
    assert not report["within_policy"] and 'view "counts" is not refreshed' in str(report["reasons"])
    assert not target.exists()
    remap("view", "refresh", path, "counts")
    assert assert_idle(path)["within_policy"]


def age_files(path):
    long_ago = time.time() - 30 * 86400
    for entry in Path(path).rglob("*"):
        os.utime(entry, (long_ago, long_ago))


def test_the_litter_of_an_abandoned_job_goes_once_it_is_old(path):
    maintained_table(path)
    before = set(sizes(path))
    remap("job", "plan", path, "--by", "num", "--lease", "1ns")
    remap("job", "work", path, "--lease", "1ns")
    litter = set(sizes(path)) - before
    assert_idle(path)
    assert litter and all(file.exists() for file in litter)
    age_files(path)
    assert kinds(maintain(path)) == ["cleanup"]
    assert set(sizes(path)) == before and remap("job", "status", path)["jobs"] == []


def looks_for_litter(path, days=1):
    """Whether a run with new rows to sort does, that many days after the last run."""
    age_last_look(path, days)
    before = last_look(path)
    append(path, narrow(1000 * lance.dataset(path).version, 50))
    remap("maintain", path)
    return last_look(path) != before


def stray_file(path):
    """One that nothing points to."""
    file = notes_file(path).with_name(".tmp-remap-stray.part")
    file.touch()
    return file


def test_without_a_sign_of_litter_a_run_looks_for_it_once_a_week(path):
    maintained_table(path)
    stray = stray_file(path)
    age_files(path)
    assert [looks_for_litter(path) for _ in range(8)] == [False] * 6 + [True, False]
    assert not stray.exists()


def test_the_maps_of_a_removed_version_go_on_the_next_night(path):
    maintained_table(path)
    maps = files(Path(path, "_remap", "maps"))
    remap("trim", path, "--older-than", "0s")
    age_files(path)
    lance.dataset(path).tags.create("kept", 1)  # the oldest version is then still the same
    lance.dataset(path).cleanup_old_versions(retain_versions=1, error_if_tagged_old_versions=False)
    assert not looks_for_litter(path, days=0.5)
    assert maps and all(file.exists() for file in maps)
    assert looks_for_litter(path, days=0.5)
    assert not any(file.exists() for file in maps)
    assert not looks_for_litter(path)


def test_the_lease_of_a_dead_process_goes_on_the_next_night(path):
    maintained_table(path)
    lease = Path(path, "_remap", "leases", f"commit.{uuid.uuid4()}.json")
    lease.write_text(json.dumps({"format": 1, "expires": "2020-01-01T00:00:00Z"}))
    age_files(path)
    assert looks_for_litter(path) and not lease.exists()
    assert not looks_for_litter(path)


def test_an_expired_pin_goes_on_the_next_night_though_nothing_else_commits(path):
    maintained_table(path)
    assert not looks_for_litter(path)
    remap("pin", "add", path, "--ttl", "1s")
    time.sleep(1)
    assert kinds(remap("maintain", path)) == ["cleanup"]
    assert lance.dataset(path).tags.list() == {}


def test_a_file_that_was_too_young_is_looked_at_again_on_the_next_night(path):
    maintained_table(path)
    stray = stray_file(path)
    assert looks_for_litter(path, days=7) and stray.exists()
    age_files(path)
    assert looks_for_litter(path) and not stray.exists()
    assert not looks_for_litter(path)


def test_a_step_that_failed_leads_to_a_look_on_the_next_night(path):
    maintained_table(path)
    ds = append(path, narrow(600, 50))
    ds.merge(pa.table({"id": range(650), "nulls": pa.array([[None]] * 650, pa.list_(pa.null(), 1))}), "id")
    remap("maintain", path, code=4)
    lance.dataset(path).drop_columns(["nulls"])
    assert looks_for_litter(path)
    assert not looks_for_litter(path)


def test_the_targets_of_views_are_tidied_each_night(path):
    maintained_table(path)
    View(path, "cat", "count(*)").create()
    assert looks_for_litter(path) and looks_for_litter(path)


def test_with_nothing_due_no_data_is_read_and_no_file_changes(path):
    create(path)
    remap("maintain", path, "--by", "key", "--target-rows", 20)
    append(path, narrow(600, 20).sort_by("key"))
    append(path, narrow(700, 400))
    remap("maintain", path)
    lance.dataset(path).delete("id = 5")
    for folder in ["data", "_indices", "_deletions"]:
        shutil.rmtree(Path(path, folder))
    before = {file: file.stat().st_mtime_ns for file in files(path)}
    assert assert_idle(path)["within_policy"]
    assert {file: file.stat().st_mtime_ns for file in files(path)} == before


DAMAGES = {
    "missing": Path.unlink,
    "cut short": lambda file: file.write_bytes(file.read_bytes()[:-9]),
    "newer": lambda file: file.write_bytes(gzip.compress(json.dumps({"format": 99}).encode())),
}


def test_lost_notes_are_made_anew_and_cost_no_rewrite(path):
    maintained_table(path)
    append(path, narrow(600, 100))
    want = remap("maintain", path)["depth"]
    for name, damage in DAMAGES.items():
        damage(notes_file(path))
        report = assert_idle(path)
        assert report["depth"] == want == depth(path) and bool(report["warnings"]) == (name != "missing")
        assert assert_idle(path)["warnings"] == []


def update_keys_in_place(ds):
    update = ds.merge_insert("id").when_matched_update_all().write_mode("rewrite_columns")
    update.execute(pa.table({"id": [5, 300, 650], "key": [100, 0, 50]}))


def compact_across_runs(ds):
    ds.optimize.optimize_indices(num_indices_to_merge=9)
    ds.optimize.compact_files(target_rows_per_fragment=1000)


def restore_the_unsorted_rows(ds):
    stored = next(v["version"] for v in ds.versions() if "remap.policy" in ds.checkout_version(v["version"]).metadata)
    ds.checkout_version(stored).restore()


@pytest.mark.parametrize("change", [update_keys_in_place, compact_across_runs, restore_the_unsorted_rows])
def test_notes_do_not_hide_what_stock_lance_has_unsorted(path, change):
    maintained_table(path)
    append(path, narrow(600, 100))
    remap("maintain", path)
    change(lance.dataset(path))
    assert unsorted_rows(path) > 0
    maintain(path)
    assert_clustered(path)


def test_notes_on_a_fragment_do_not_hold_for_another_with_its_id(path):
    create(path, narrow(0, 200).sort_by("key"))
    remap("maintain", path, *BY_KEY)
    stale = notes_file(path).read_bytes()
    shutil.rmtree(path)
    create(path, narrow(0, 200))
    notes_file(path).parent.mkdir(parents=True)
    notes_file(path).write_bytes(stale)
    maintain(path, *BY_KEY)
    assert_clustered(path)


@pytest.mark.parametrize("flags", [[], ["--defer"], ["--fragments"]], ids=["plain", "defer", "fragments"])
def test_a_plain_recluster_keeps_the_order_of_the_policy(path, flags):
    create(path)
    remap("maintain", path, "--by", "key", "--target-rows", 100)
    append(path, narrow(600, 300))
    remap("maintain", path)
    want, before = content(path), live(path)
    if flags == ["--fragments"]:
        flags = [*flags, ",".join(map(str, sorted(before, reverse=True)[:-1]))]
    remap("recluster", path, "--target-rows", 1000, *flags)
    assert len(live(path)) < len(before)
    assert_clustered(path, most=2)
    maintain(path)
    assert content(path).equals(want)


def test_a_recluster_drops_deleted_rows_past_the_same_threshold(path):
    ds = maintained_table(path)
    ds.delete("id = 7")
    for flags in [[], ["--by", "key"]]:
        assert remap("recluster", path, *flags)["status"] == "nothing_to_do"
    ds.delete("id % 10 > 0")
    remap("recluster", path, "--by", "key")
    assert sum(f.physical_rows for f in lance.dataset(path).get_fragments()) == 60
    assert "will sort these rows back" in str(remap("recluster", path, "--by", "num")["warnings"])
    maintain(path, names=["bitmap"])
    assert_clustered(path)


def test_a_move_that_is_due_runs_as_job_tasks(path):
    maintained_table(path, "--max-depth", 1)
    append(path, narrow(600, 100))
    want = content(path)
    (job,) = remap("job", "plan", path, "--maintain")["jobs"]
    assert [again["id"] for again in remap("job", "plan", path, "--maintain")["jobs"]] == [job["id"]]
    for stage in ["label", "scatter", "write", "index", "join"]:
        remap("job", "work", path, "--stage", stage)
    assert remap("job", "commit", path)["status"] == "committed"
    assert_clustered(path, most=1)
    assert_sound(path, want)
    assert remap("job", "plan", path, "--maintain")["jobs"] == []
    assert_idle(path)


def test_an_empty_table_takes_a_policy_for_its_later_rows(path):
    lance.write_dataset(narrow(0, 1).slice(0, 0), path)
    assert kinds(maintain(path, "--by", "key,num", "--curve", "hilbert", names=[])) == ["policy"]
    append(path, narrow(0, 300))
    assert "sort" in kinds(maintain(path, names=[]))
    lance.dataset(path).delete("true")
    assert maintain(path, *BY_KEY, names=[])["fragments"] == 0


def dictionary(numbers):
    words = pa.array([f"w{number:04}" for number in numbers]).dictionary_encode()
    return words.cast(pa.dictionary(pa.int8(), pa.string()))


ODD_KEYS = {
    "null": lambda numbers: pa.nulls(len(numbers), pa.int64()),
    "hot": lambda numbers: pa.array(np.where(numbers % 10, 500, numbers)),
    "long": lambda numbers: pa.array(["p" * 5000 + f"{number:04}" for number in numbers]),
    "narrow dictionary": dictionary,
}


@pytest.mark.parametrize("kind", ODD_KEYS)
def test_odd_keys_are_sorted_once(path, kind):
    numbers = np.random.default_rng(0).permutation(1000)
    for some in np.split(numbers[:500], 5):
        append(path, pa.table({"id": some, "key": ODD_KEYS[kind](some)}))
        remap("maintain", path, *BY_KEY, "--max-depth", 2)
        assert_clustered(path, most=2)
        assert_idle(path)
    found = [row for f in lance.dataset(path).get_fragments() for row in f.to_table().to_pylist()]
    assert sorted(row["id"] for row in found) == sorted(numbers[:500])
    assert all(row["key"] == ODD_KEYS[kind](np.array([row["id"]]))[0].as_py() for row in found)
    assert remap("verify", path, "--deep")["ok"]
