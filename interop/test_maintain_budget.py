"""A budget bounds what a run of maintain rewrites, and the report names the work that no run has room for."""

import os
import re
import subprocess
from datetime import timedelta

import lance
import numpy as np
import pyarrow as pa
import pytest

from maintained import (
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
    segments,
    sizes,
    unsorted_rows,
    wide,
    written_since,
)
from support import content, remap, rows

BUDGET = 400 << 10


def converge(path, *flags, budget=BUDGET, names=NAMES):
    """Runs until nothing is due, and returns how often. No run may write more than the budget."""
    want = content(path)
    for runs in range(1, 31):
        before = sizes(path)
        report = remap("maintain", path, *flags)
        assert written_since(path, before) <= budget and report["bytes_rewritten"] <= budget, (runs, report)
        if not report["due"]:
            assert_sound(path, want, names)
            assert_idle(path)
            return runs
        assert report["steps"] and report["reasons"], report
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


def test_nights_within_a_budget_keep_all_keys_shallow(path):
    """Some merges take several nights, each of which brings rows over the whole range of the key."""
    rng = np.random.default_rng(0)
    for night in range(45):
        data = wide(200 * night, 200, width=300).set_column(1, "key", [rng.integers(10**6, size=200)])
        lance.write_dataset(data, path, mode="append" if night else "create")
        report = remap("maintain", path, "--by", "key", "--budget", BUDGET)
        assert report["depth"] <= 8 and 0 < report["bytes_rewritten"] <= BUDGET
    assert depth(path) == report["depth"]


def test_nightly_appends_do_not_hold_back_fragments_that_take_most_of_a_budget(path):
    rng = np.random.default_rng(0)

    def rows_from(first, count):
        ids = np.arange(first, first + count)
        return pa.table({"id": ids, "key": rng.permutation(ids), "x": rng.random(count)})

    create(path, rows_from(0, 400_000), indexes=[], per_file=100_000)
    budget = int(0.29 * sum(sizes(path).values()))
    for night in range(10):
        append(path, rows_from(400_000 + 10_000 * night, 10_000))
        assert remap("maintain", path, "--by", "key", "--budget", budget)["bytes_rewritten"] <= budget
    assert live(path).isdisjoint(range(4))


def test_runs_within_a_budget_compact_a_table(path):
    create(path, wide(0, 1000), per_file=10)
    assert converge(path, "--budget", BUDGET) >= 3
    assert len(live(path)) < 50


def test_a_budget_holds_for_rows_that_grow_when_they_are_sorted(path):
    budget = 1 << 20
    create(path, runs_of_values(200_000, 8, 500, keys=1 << 20), indexes=[], per_file=10_000)
    before = sum(sizes(path).values())
    converge(path, "--by", "key", "--max-depth", 2, "--budget", budget, budget=budget, names=[])
    ds = lance.dataset(path)
    assert sum(file.file_size_bytes for f in ds.get_fragments() for file in f.data_files()) > 1.5 * before
    assert all((np.diff(f.to_table()["key"]) >= 0).all() for f in ds.get_fragments())


def advised(report):
    return int(re.search(r"--budget of at least (\d+)KiB", str(report["reasons"]))[1]) << 10


def test_a_fragment_above_the_budget_is_named_with_a_budget_that_moves_it(path):
    create(path, wide(0, 600), per_file=500)
    report = remap("maintain", path, "--by", "key", "--budget", BUDGET)
    assert 0 in live(path) and unsorted_rows(path) == 500 and report["due"] and not report["within_policy"]
    again = remap("maintain", path)
    assert again["status"] == "incomplete" and again["version"] == report["version"]
    converge(path, "--budget", advised(again), budget=advised(again))
    assert_clustered(path)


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
    reasons = str(remap("maintain", path, "--budget", "1KiB", "--target-rows", 300)["reasons"])
    assert "index files" in reasons and "bringing the indexes up to date writes at least" in reasons
    lance.dataset(path).drop_index("btree")
    assert remap("maintain", path, "--budget", "none")["within_policy"]


def runs_of_values(count, columns, length, keys=1 << 8):
    """These take next to no room, until a sort takes them apart."""
    rng = np.random.default_rng(0)
    runs = {f"run{i}": np.repeat(rng.integers(1 << 62, size=count // length), length) for i in range(columns)}
    return pa.table({"id": np.arange(count), "key": rng.integers(keys, size=count), **runs})


def statuses(report, kind):
    return [step["status"] for step in report["steps"] if step["kind"] == kind]


def assert_stops(path, kind, budget, *flags):
    """The run's only step of that kind is given up, and leaves no file."""
    before = sizes(path)
    report = remap("maintain", path, *flags)
    assert statuses(report, kind) == ["stopped"] and report["due"] and report["bytes_written"] <= budget
    assert sizes(path) == before and remap("job", "status", path)["jobs"] == []


def test_a_fragment_that_outgrows_the_budget_is_tried_once(path):
    create(path, runs_of_values(100_000, 8, 200), indexes=[], per_file=100_000)
    budget = 2 * sum(sizes(path).values())
    assert_stops(path, "sort", budget, "--by", "key", "--budget", budget)
    again = remap("maintain", path)
    assert again["status"] == "incomplete" and not statuses(again, "sort")
    append(path, runs_of_values(100_000, 8, 200).set_column(0, "id", [np.arange(100_000, 200_000)]))
    assert not statuses(remap("maintain", path), "sort")
    assert advised(again) > 2 * budget
    converge(path, "--budget", 4 * budget, budget=4 * budget, names=[])
    assert_clustered(path)


def test_a_stopped_fragment_holds_back_no_rows_that_are_unlike_it_or_outlive_it(path):
    data = runs_of_values(100_000, 8, 200)
    create(path, data, indexes=[], per_file=100_000)
    budget = 4 * sum(sizes(path).values())
    assert_stops(path, "sort", budget, "--by", "key", "--budget", budget)
    append(path, runs_of_values(7000, 8, 1))
    assert statuses(remap("maintain", path), "sort") == ["committed"] and unsorted_rows(path) == 100_000
    lance.dataset(path).delete("true")
    append(path, data.sort_by("key").take(np.arange(100_000)[::-1]).select(["id", "key"]))
    assert statuses(remap("maintain", path), "sort") == ["committed"] and unsorted_rows(path) == 0


def test_what_was_stopped_is_tried_again_once_its_columns_are_dropped(path):
    create(path, runs_of_values(100_000, 8, 200), indexes=[], per_file=100_000)
    budget = 2 * sum(sizes(path).values())
    assert_stops(path, "sort", budget, "--by", "key", "--budget", budget)
    lance.dataset(path).drop_columns([f"run{i}" for i in range(8)])
    assert statuses(remap("maintain", path), "sort") == ["committed"]


def test_a_planned_job_that_outgrows_the_budget_is_tried_once_and_left_to_its_workers(path):
    data = runs_of_values(100_000, 8, 200)
    create(path, data.slice(0, 1), indexes=[])
    remap("maintain", path, "--by", "key", "--budget", 1 << 20)
    append(path, data)
    job = remap("job", "plan", path, "--maintain")["jobs"][0]["id"]
    for tried in [["stopped"], []]:
        report = remap("maintain", path)
        assert statuses(report, "sort") == tried and job in str(report["reasons"])
    remap("job", "work", path)
    assert remap("job", "commit", path)["status"] == "committed" and unsorted_rows(path) == 0


def test_a_piece_that_outgrows_the_budget_gives_way_to_smaller_ones(path):
    create(path, runs_of_values(400_000, 60, 250), indexes=[], per_file=20_000)
    budget = 3 * sum(sizes(path).values())
    assert_stops(path, "sort", budget, "--by", "key", "--budget", budget, "--max-depth", 64)
    converge(path, budget=budget, names=[])
    assert unsorted_rows(path) == 0


def test_a_budget_makes_no_fragment_smaller_than_its_bloom_filter(path):
    count, budget = 30_000, 250_000
    data = pa.table({"id": np.arange(count), "key": np.random.default_rng(0).integers(1 << 30, size=count)})
    create(path, data, indexes=[], per_file=3000).create_scalar_index("id", "BLOOMFILTER")
    converge(path, "--by", "key", "--budget", budget, budget=budget, names=[])
    assert_clustered(path)
    assert len(live(path)) <= 10


def test_fragments_that_no_run_can_merge_are_named(path):
    """Cutting them would not help, since their filters take the most."""
    data = pa.table({"id": np.arange(200), "key": np.arange(200) % 100})
    create(path, data, indexes=[], per_file=100).create_scalar_index("id", "BLOOMFILTER")
    report = remap("maintain", path, "--by", "key", "--max-depth", 1, "--budget", 50_000)
    assert report["due"] and "two at a time" in str(report["reasons"]) and live(path) == {0, 1}
    converge(path, "--budget", 100_000, budget=100_000, names=[])
    assert_clustered(path, most=1)


def in_segments(path, count):
    """Sorted fragments, each with a segment of its own. Returns the size of one."""
    data = pa.table({"id": np.arange(count * 5000), "x": np.random.default_rng(0).random(count * 5000)})
    create(path, data.slice(0, 5000), indexes=[], per_file=5000).create_scalar_index("x", "BTREE")
    for first in range(5000, len(data), 5000):
        append(path, data.slice(first, 5000)).optimize.optimize_indices(num_indices_to_merge=0)
    return sum(size for file, size in sizes(path).items() if "_indices" in file.parts) // count


def test_segments_that_no_run_can_merge_are_named(path):
    budget = in_segments(path, 4)
    report = remap("maintain", path, "--by", "id", "--target-rows", 5000, "--max-depth", 1, "--budget", budget)
    assert report["due"] and "merging more of them takes a larger budget" in str(report["reasons"])
    assert report["segments"] == 4 and report["bytes_written"] == 0
    converge(path, "--budget", 5 * budget, budget=5 * budget, names=[])
    assert len(segments(path)["x_idx"]) <= 2


@pytest.mark.parametrize("stable, room, merges", [(False, 0.7, 2), (True, 0.7, 2), (False, 2, 1)])
def test_small_indexes_get_the_share_of_a_large_one_that_needs_none(path, stable, room, merges):
    """The budget has room for the merge of one of them at a time, or of both."""
    rng = np.random.default_rng(0)
    texts = [rng.bytes(200) for _ in range(8000)]
    data = pa.table({"id": np.arange(8000), "x": rng.random(8000), "y": rng.random(8000), "text": texts})
    lance.write_dataset(data.slice(0, 2000), path, enable_stable_row_ids=stable)
    for column in ["x", "y"]:
        lance.dataset(path).create_scalar_index(column, "BTREE")
    for first in range(2000, 8000, 2000):
        append(path, data.slice(first, 2000)).optimize.optimize_indices(num_indices_to_merge=0)
    budget = int(room * sum(size for file, size in sizes(path).items() if "_indices" in file.parts))
    lance.dataset(path).create_scalar_index("text", "BTREE")
    remap("maintain", path, "--by", "id", "--target-rows", 2000)
    before = lance.dataset(path).version
    converge(path, "--max-depth", 1, "--budget", budget, budget=budget, names=[])
    commits = [lance.dataset(path, version) for version in range(before, lance.dataset(path).version + 1)]
    assert len({sum(len(index.segments) for index in ds.describe_indices()) for ds in commits}) == merges + 1
    assert all(len(own) <= 2 for own in segments(path).values())


def test_small_indexes_are_not_held_to_shares_that_merge_little(path):
    """Each share has room for three of an index's 16 segments, and the budget for all of them."""
    rng = np.random.default_rng(0)
    data = pa.table({"id": np.arange(16_000), "x": rng.random(16_000), "text": [rng.bytes(200) for _ in range(16_000)]})
    lance.write_dataset(data.slice(0, 1000), path).create_scalar_index("x", "BTREE")
    for first in range(1000, 16_000, 1000):
        append(path, data.slice(first, 1000)).optimize.optimize_indices(num_indices_to_merge=0)
    lance.dataset(path).create_scalar_index("text", "BTREE")
    budget = sum(size for file, size in sizes(path).items() if "_indices" in file.parts) // 3
    report = remap("maintain", path, "--by", "id", "--target-rows", 1000, "--max-depth", 1, "--budget", budget)
    assert not report["due"] and kinds(report).count("segments") == 1, report
    assert len(segments(path)["x_idx"]) <= 2 and report["bytes_rewritten"] <= budget


def test_two_segments_of_like_size_are_merged_when_three_do_not_fit(path):
    rng = np.random.default_rng(0)
    data = pa.table({"id": np.arange(20_600), "x": rng.random(20_600)})
    lance.write_dataset(data.slice(0, 5000), path).create_scalar_index("x", "BTREE")
    for first, count in [(5000, 5100), (10_100, 5200), (15_300, 5300)]:
        append(path, data.slice(first, count)).optimize.optimize_indices(num_indices_to_merge=0)
    budget = int(0.9 * sum(size for file, size in sizes(path).items() if "_indices" in file.parts))
    converge(path, "--by", "id", "--target-rows", 5300, "--max-depth", 1, "--budget", budget, budget=budget, names=[])
    assert len(segments(path)["x_idx"]) == 2


def test_nightly_appends_do_not_hold_back_a_merge_of_segments_that_takes_most_of_a_budget(path):
    def rows_from(first):
        ids = np.arange(first, first + 5000)
        return pa.table({"id": ids[::-1], "x": np.random.default_rng(first).random(5000)})

    size = in_segments(path, 1)
    for night in range(1, 5):
        append(path, rows_from(5000 * night))
        report = remap("maintain", path, "--by", "id", "--target-rows", 5000, "--max-depth", 1, "--budget", 5 * size)
        assert report["bytes_rewritten"] <= 5 * size and report["segments"] <= 4, night
        assert unsorted_rows(path, "id") <= 5000


def test_a_segment_that_is_rewritten_for_updated_rows_counts(path):
    data = pa.table({"id": np.arange(20_000), "x": np.random.default_rng(0).random(20_000), "y": np.zeros(20_000)})
    create(path, data, indexes=[], per_file=5000).create_scalar_index("x", "BTREE")
    size = sum(size for file, size in sizes(path).items() if "_indices" in file.parts)
    lance.dataset(path).create_scalar_index("id", "BTREE")
    remap("maintain", path, "--by", "id", "--target-rows", 5000)
    update = lance.dataset(path).merge_insert("id").when_matched_update_all().write_mode("rewrite_columns")
    update.execute(pa.table({"id": [7], "x": [2.0]}))
    append(path, data.slice(0, 5000).set_column(0, "id", [np.arange(20_000, 25_000)]))
    lance.dataset(path).cleanup_old_versions(timedelta(0), delete_unverified=True)
    # Lance 13 also writes the joined column again. Its index is the smaller one, and fits.
    is_id_updated = 0 not in set().union(*segments(path)["id_idx"])
    for added, rewrites in [(size, is_id_updated), (0, False)]:
        report = remap("maintain", path, "--budget", size // 2)
        assert report["due"] and report["unindexed_rows"] == 5000 and report["bytes_written"] <= added
        assert report["bytes_rewritten"] <= size // 2 and (report["bytes_rewritten"] > 0) == rewrites
        assert str(report["reasons"]).count('adding updated rows to index "x_idx" writes at least') == 1
    assert set().union(*segments(path)["x_idx"]) == live(path) - {0}
    assert set().union(*segments(path)["id_idx"]) == live(path)
    converge(path, "--budget", 2 * size, budget=2 * size, names=[])
    assert set().union(*segments(path)["x_idx"]) >= live(path)
    assert lance.dataset(path).to_table(filter="x > 1")["id"].to_pylist() == [7]


def stop_a_segment(path, budget, per_file):
    """The live entries of the second segment are estimated by the first, whose values take no room."""
    lean = pa.table({"id": np.arange(5000), "x": [""] * 5000})
    create(path, lean, indexes=[], per_file=per_file).create_scalar_index("x", "BTREE")
    rng = np.random.default_rng(0)
    data = pa.table({"id": np.arange(5000, 15_000), "x": [rng.bytes(30).hex() for _ in range(10_000)]})
    ds = lance.write_dataset(data, path, mode="append", max_rows_per_file=per_file)
    ds.optimize.optimize_indices(num_indices_to_merge=0)
    ds.delete("id >= 10000")
    assert_stops(path, "segments", budget, "--by", "id", "--target-rows", per_file, "--budget", budget)
    assert not statuses(remap("maintain", path), "segments")
    return lean


def test_a_stopped_segment_is_tried_again_once_most_of_its_rows_are_gone(path):
    stop_a_segment(path, 100_000, per_file=500)
    lance.dataset(path).delete("id >= 5500")
    assert statuses(remap("maintain", path), "segments") == ["committed"]
    assert_idle(path)


def test_a_segment_that_outgrows_the_budget_is_tried_once(path):
    budget = 100_000
    lean = stop_a_segment(path, budget, per_file=5000)
    for first in range(20_000, 50_000, 5000):
        append(path, lean.set_column(0, "id", [np.arange(first, first + 5000)]))
        assert "stopped" not in statuses(remap("maintain", path), "segments")
    assert len(segments(path)["x_idx"]) <= 6
    assert "committed" in statuses(remap("maintain", path, "--budget", 10 * budget), "segments")
    assert_idle(path)


def test_a_catch_up_of_unknown_size_is_tried_once(path):
    """Old releases of Lance left the sizes of index files out of the manifest."""
    script = f"""
import lance, numpy, pyarrow
data = pyarrow.table({{"id": numpy.arange(40_000), "x": numpy.random.default_rng(0).random(40_000)}})
ds = lance.write_dataset(data, {str(path)!r}, max_rows_per_file=20_000, data_storage_version="2.1")
ds.create_scalar_index("x", "BTREE")
"""
    subprocess.run([os.environ["OLD_PYLANCE_PYTHON"], "-c", script], check=True)
    remap("recluster", path, "--defer")
    assert_stops(path, "catch_up", 200_000, "--budget", 200_000)
    again = remap("maintain", path)
    assert not statuses(again, "catch_up") and "up to date writes at least" in str(again["reasons"])
    assert remap("maintain", path, "--budget", "1MiB")["within_policy"]
