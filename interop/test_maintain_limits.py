"""What keeps maintain from some of its work: other processes, and rows that may not move."""

import json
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
    unsorted_rows,
)
from support import LANCE, add_index, content, lineage, remap, run, start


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
