"""What keeps maintain from some of its work: a budget, other processes, and rows that may not move."""

import json
import re
import signal
import time
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
import pytest

from maintained import (
    BY_KEY,
    NAMES,
    append,
    assert_clustered,
    assert_idle,
    assert_sound,
    create,
    depth,
    kinds,
    live,
    maintain,
    narrow,
    segments,
    sizes,
    unsorted_rows,
    wide,
    written_since,
)
from support import LANCE, add_index, content, lineage, remap, rows, run, start

BUDGET = 400 << 10


def converge(path, *flags, budget=BUDGET, names=NAMES):
    """Runs until nothing is due, and returns how often. No run may write more than the budget."""
    want = content(path)
    for runs in range(1, 31):
        before = sizes(path)
        report = remap("maintain", path, *flags)
        assert written_since(path, before) <= budget, (runs, report)
        if not report["due"]:
            assert_sound(path, want, names)
            assert_idle(path)
            return runs
        assert report["status"] == "committed" and report["reasons"], report
        flags = []
    raise AssertionError(f"work is still due: {report}")


def test_runs_within_a_budget_reach_a_key_and_then_another(path):
    create(path, wide(0, 1000), per_file=100)
    assert converge(path, "--by", "key", "--max-depth", 2, "--budget", BUDGET) >= 3
    assert_clustered(path, most=2)
    assert converge(path, "--by", "num") >= 3
    assert_clustered(path, "num", most=2)
    assert maintain(path, "--by", "id", "--budget", "none")["policy"]["budget"] == 0
    assert_clustered(path, "id", most=1)


def test_runs_within_a_budget_compact_a_table(path):
    create(path, wide(0, 1000), per_file=10)
    assert converge(path, "--budget", BUDGET) >= 3
    assert len(live(path)) < 50


def test_a_budget_holds_for_rows_that_grow_when_they_are_sorted(path):
    """Runs of equal values take next to no room, until a sort takes them apart."""
    count, budget = 200_000, 1 << 20
    rng = np.random.default_rng(0)
    runs = {f"run{i}": np.repeat(rng.integers(1 << 62, size=count // 500), 500) for i in range(8)}
    data = pa.table({"id": np.arange(count), "key": rng.integers(1 << 20, size=count), **runs})
    create(path, data, indexes=[], per_file=10_000)
    before = sum(sizes(path).values())
    converge(path, "--by", "key", "--max-depth", 2, "--budget", budget, budget=budget, names=[])
    ds = lance.dataset(path)
    assert sum(file.file_size_bytes for f in ds.get_fragments() for file in f.data_files()) > 1.5 * before
    assert all((np.diff(f.to_table()["key"]) >= 0).all() for f in ds.get_fragments())


def test_a_fragment_above_the_budget_is_named_with_a_budget_that_moves_it(path):
    create(path, wide(0, 600), per_file=500)
    report = remap("maintain", path, "--by", "key", "--budget", BUDGET)
    assert 0 in live(path) and unsorted_rows(path) == 500 and report["due"] and not report["within_policy"]
    again = remap("maintain", path)
    assert again["status"] == "incomplete" and again["version"] == report["version"]
    enough = int(re.search(r"--budget of (\d+)KiB", str(again["reasons"]))[1]) << 10
    converge(path, "--budget", enough, budget=enough)
    assert_clustered(path)


def job_folders(path):
    return list(Path(path, "_remap", "jobs").glob("*/done/*.json"))


def stop_within_a_move(path, prepare, *flags):
    """Returns a run that is stopped after a task of its first move, and before the commit of that move."""
    for attempt in range(10):
        table = f"{path}.{attempt}"
        prepare(table)
        before = live(table)
        process = start("maintain", table, *flags, "--json")
        while process.poll() is None and not job_folders(table):
            time.sleep(0.0002)
        process.send_signal(signal.SIGSTOP)
        time.sleep(0.02)
        if process.poll() is None and live(table) == before:
            return table, process
        process.kill()
        process.communicate()
    raise AssertionError("the move was committed each time before the signal came")


def two_pieces(path):
    """Fragment 0 needs a sort, and fragment 2 has many deleted rows."""
    data = narrow(0, 600)
    create(path, data.take([*range(199, -1, -1), *range(200, 600)])).delete("id >= 550")


BY_ID = ["--by", "id", "--target-rows", 200]


def test_a_conflict_costs_only_its_piece(path):
    path, process = stop_within_a_move(path, two_pieces, *BY_ID)
    try:
        update = lance.dataset(path).merge_insert("id").when_matched_update_all().write_mode("rewrite_columns")
        update.execute(pa.table({"id": [7], "key": [1000]}))
        want = content(path)
    finally:
        process.send_signal(signal.SIGCONT)
    out, errors = process.communicate()
    assert process.returncode == 0, errors
    moves = [(step["fragments"], step["status"]) for step in json.loads(out)["steps"] if step["kind"] == "sort"]
    assert moves == [([0], "conflict"), ([0], "committed"), ([2], "committed")]
    assert_sound(path, want)
    assert_clustered(path, "id")
    assert_idle(path)


def test_a_killed_run_is_resumed(path):
    path, process = stop_within_a_move(path, two_pieces, *BY_ID, "--lease", "300ms")
    process.kill()
    process.communicate()
    report = maintain(path)
    assert report["steps"][0]["why"] == "an earlier run began to move them"
    assert remap("job", "status", path)["jobs"] == []
    assert_clustered(path, "id")


def test_two_runs_at_once_do_the_work_once(path):
    create(path)
    want = content(path)
    processes = [start("maintain", path, *BY_KEY, "--lease", "3s", "--json") for _ in range(3)]
    reports = [json.loads(process.communicate()[0]) for process in processes]
    assert [process.returncode for process in processes] == [0] * 3
    assert sorted(kind for report in reports for kind in kinds(report)) == ["policy", "sort"]
    assert len(list(Path(path, "data").iterdir())) == 6
    assert_sound(path, want)
    assert_idle(path)


def test_rows_that_a_text_index_lacks_stay_apart_and_the_report_says_why(path):
    names = [*NAMES, "inverted"]
    create(path, narrow(0, 600, "text"), names)
    maintain(path, *BY_KEY, "--max-depth", 1, names=names)
    append(path, narrow(600, 100, "text"))
    report = maintain(path, names=names, whole=False)
    assert unsorted_rows(path) == 0 and depth(path) == report["depth"] == 2 and report["unindexed_rows"] == 100
    assert all(set().union(*segments(path)[name]) >= live(path) for name in NAMES)
    printed = run("remap", "maintain", path).stdout
    assert "nothing to do" in printed and '"inverted" lacks 100 rows' in printed and "cannot go below 2" in printed
    lance.dataset(path).optimize.optimize_indices(num_indices_to_merge=9)
    assert maintain(path, names=names)["within_policy"]
    assert_clustered(path, most=1)


def test_the_rows_of_a_pin_stay_apart_until_it_is_released(path):
    create(path)
    remap("maintain", path, *BY_KEY, "--max-depth", 1)
    pin = remap("pin", "add", path, "--ttl", "1h")
    append(path, narrow(600, 100))
    maintain(path)
    assert unsorted_rows(path) == 0 and depth(path) == 2
    assert "pinned version" in str(assert_idle(path)["reasons"])
    remap("pin", "release", path, pin["id"])
    assert maintain(path)["within_policy"]
    assert_clustered(path, most=1)


def test_rows_stay_in_their_bases_and_the_report_says_so(path, tmp_path):
    create(path, initial_bases=[lance.DatasetBasePath(str(tmp_path / "hot"), "hot")], target_bases=["hot"])
    append(path, narrow(600, 100))
    maintain(path, *BY_KEY, "--max-depth", 1)
    assert unsorted_rows(path) == 0 and depth(path) == 2
    fragments = lance.dataset(path).get_fragments()
    assert sum(f.physical_rows for f in fragments if f.data_files()[0].base_id is None) == 100
    assert "2 data bases" in str(assert_idle(path)["reasons"])


def test_a_refused_step_does_not_stop_the_others(path):
    create(path, indexes=[], data=narrow(0, 600, "gram"))
    add_index(lance.dataset(path), "fm")
    add_index(lance.dataset(path), "btree")
    append(path, narrow(600, 200, "gram").sort_by("key"))
    want = content(path)
    report = remap("maintain", path, *BY_KEY, code=4)
    refused = [step for step in report["steps"] if step["status"] == "refused"]
    assert refused and "--withdraw" in refused[0]["error"] and report["due"] and live(path) >= {0, 1, 2}
    assert set().union(*segments(path)["btree"]) >= live(path)
    assert_sound(path, want, ["btree", "fm"], whole=False)
    remap("maintain", path, "--withdraw", "fm")
    assert_clustered(path)
    assert_sound(path, want, ["btree"])


@pytest.mark.parametrize("flags", [[], ["--spill-row-ids"]][: 1 + (LANCE >= 14)])
def test_stable_row_ids_and_versions_stay(path, flags):
    create(path, enable_stable_row_ids=True).update({"num": "111"}, where="id % 10 = 3")
    want = lineage(path)
    maintain(path, *BY_KEY, *flags)
    assert lineage(path).equals(want)
    assert_clustered(path, most=1)


def test_row_ids_too_many_for_the_manifest_keep_a_table_unsorted_until_they_may_spill(path):
    count = 5_000_000
    keys = pa.table({"key": -np.arange(count, dtype="i4")})
    lance.write_dataset(keys, path, enable_stable_row_ids=True)
    assert "--spill-row-ids" in str(remap("maintain", path, "--by", "key")["reasons"])
    assert not assert_idle(path)["within_policy"]
    assert max(file.stat().st_size for file in Path(path, "_versions").iterdir()) < 1 << 20
    if LANCE >= 14:
        assert remap("maintain", path, "--spill-row-ids")["within_policy"]
        found = lance.dataset(path).to_table(with_row_id=True)
        assert np.array_equal(found["key"], np.arange(1 - count, 1))
        assert np.array_equal(found["_rowid"], -found["key"].to_numpy())
        assert_idle(path)


def test_a_move_whose_graph_is_above_the_budget_is_named(path):
    """A graph is rewritten whole, so the move writes more than the share of its rows."""
    create(path, wide(0, 2000, width=300).append_column("vec", rows(0, 2000)["vec"]), ["ivf_hnsw_sq"], per_file=500)
    remap("maintain", path, "--by", "id", "--target-rows", 500)
    lance.dataset(path).delete("id < 60")
    needed = remap("maintain", path, "--dry-run")["bytes_written"]
    report = remap("maintain", path, "--budget", int(0.85 * needed))
    assert live(path) == {0, 1, 2, 3} and report["due"]
    assert "moving fragments 0 writes about" in str(report["reasons"])
    assert "sort" in kinds(maintain(path, "--budget", "none", names=["ivf_hnsw_sq"]))


def test_a_budget_holds_for_merges_of_segments(path):
    rng = np.random.default_rng(0)
    count, budget = 40_000, 300_000
    data = pa.table({"id": np.arange(count), "key": rng.integers(10**6, size=count), "x": rng.random(count)})
    create(path, data, indexes=[], per_file=2500).create_scalar_index("x", "BTREE")
    before = sizes(path)
    converge(path, "--by", "key", "--budget", budget, budget=budget, names=[])
    assert written_since(path, before) < 4 * sum(before.values())
    assert_clustered(path)
    assert len(lance.dataset(path).describe_indices()[0].segments) <= 5


def test_a_planned_job_above_the_budget_is_left_to_its_workers(path):
    create(path, wide(0, 1000), per_file=100)
    remap("maintain", path, "--by", "id", "--target-rows", 100)
    append(path, wide(1000, 1000).sort_by("key"))
    job = remap("job", "plan", path, "--maintain")["jobs"][0]["id"]
    remap("job", "work", path)
    report = remap("maintain", path, "--budget", BUDGET)
    assert report["due"] and any(job in reason for reason in report["reasons"])
    assert remap("job", "commit", path)["status"] == "committed"
    assert_clustered(path, "id")


def test_jobs_within_a_budget_reach_the_policy_too(path):
    create(path, wide(0, 1000), per_file=100, indexes=[])
    remap("maintain", path, "--by", "id", "--target-rows", 100, "--max-depth", 1, "--budget", BUDGET)
    append(path, wide(0, 200))
    append(path, wide(500, 200))
    append(path, wide(0, 1000).take(list(range(999, 0, -5))))
    for _ in range(12):
        if not remap("job", "plan", path, "--maintain")["jobs"]:
            break
        remap("job", "work", path)
        remap("job", "commit", path)
    assert_clustered(path, "id", most=1)


def test_nothing_waits_for_an_index_that_was_dropped(path):
    create(path, wide(0, 600), indexes=["btree"])
    remap("recluster", path, "--by", "id", "--defer", "--target-rows", 300)
    assert "index files" in str(remap("maintain", path, "--budget", "1KiB", "--target-rows", 300)["reasons"])
    lance.dataset(path).drop_index("btree")
    assert remap("maintain", path, "--budget", "none")["within_policy"]
