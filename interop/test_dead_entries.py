"""With stable row ids, a move purges deleted rows, whose entries must not crowd live rows out of a search."""

from pathlib import Path

import lance
import numpy as np
import pytest
from lance.file import LanceFileReader

from builder import Builder
from support import MOVES, add_index, check_indexes, ids, make_table, remap, rows

RANKED = ["inverted", "ivf_flat"]
NAMES = [*RANKED, "bitmap", "label_list", "ngram", "btree"]


def indexed_table(path, names=NAMES):
    make_table(path, names, deletions=False, enable_stable_row_ids=True)
    return lance.dataset(path)


def segments(path, name):
    [index] = [d for d in lance.dataset(path).describe_indices() if d.name == name]
    return [str(segment.uuid) for segment in index.segments]


def stored_ids(path, name):
    """The ids in a vector or full-text index."""
    folders = [Path(path, "_indices", uuid) for uuid in segments(path, name)]
    found = [
        file for folder in folders for pattern in ["auxiliary.idx", "*_docs.lance"] for file in folder.glob(pattern)
    ]
    return sorted(i for file in found for i in LanceFileReader(str(file)).read_all().to_table()["_rowid"].to_pylist())


def assert_full_answers(path, names=NAMES):
    ds = lance.dataset(path)
    query = {"column": "vec", "q": np.full(16, 0.3), "k": 200}
    exact = ids(ds.scanner(columns=["id"], nearest=query | {"use_index": False}))
    assert ids(ds.scanner(columns=["id"], nearest=query | {"nprobes": 4})) == exact and len(exact) == 200
    assert ds.to_table(columns=["id"], full_text_query="word7", limit=50).num_rows == 50
    check_indexes(path, names, whole=False)


def assert_no_dead_entries(path):
    live = sorted(lance.dataset(path).to_table(columns=["_rowid"])["_rowid"].to_pylist())
    assert [stored_ids(path, name) for name in RANKED] == [live, live]


def recluster(path, *options):
    return remap("recluster", path, "--by", "key", "--target-rows", 400, *options)


@pytest.mark.parametrize(
    "move,deleted", [(recluster, "id % 2 = 0"), (recluster, "id < 1000"), (MOVES["eager"], "id < 900")]
)
def test_dead_entries_are_dropped(path, move, deleted):
    indexed_table(path).delete(deleted)
    move(path)
    assert_no_dead_entries(path)
    assert_full_answers(path)
    check_indexes(path, NAMES)
    assert remap("indexes", path)["status"] == "nothing_to_do"


def test_segments_without_dead_entries_keep_their_files(path):
    ds = make_table(path, [], enable_stable_row_ids=True)
    for name in RANKED:
        add_index(ds, name)
    before = [segments(path, name) for name in RANKED]
    # Rows that were deleted before indexing have no entries, and those of a fragment that stays are still masked.
    ds.delete("id % 2 = 0 AND id >= 1500")
    recluster(path, "--fragments", "0-2")
    assert [segments(path, name) for name in RANKED] == before
    assert remap("indexes", path)["status"] == "nothing_to_do"
    assert_full_answers(path, RANKED)


@pytest.mark.parametrize("merged", [0, 1])
def test_updated_rows_lose_their_old_entries(path, merged):
    ds = indexed_table(path)
    ds.update({"text": "'changed'", "cat": "'c0'"}, where="id % 3 = 0")
    ds.optimize.optimize_indices(num_indices_to_merge=merged)
    recluster(path)
    assert_no_dead_entries(path)
    assert_full_answers(path)


def test_a_deferred_move_keeps_them_masked_until_the_indexes_are_rewritten(path):
    indexed_table(path, RANKED).delete("id % 2 = 0")
    before = [segments(path, name) for name in RANKED]
    recluster(path, "--defer")
    assert [segments(path, name) for name in RANKED] == before
    assert_full_answers(path, RANKED)
    remap("indexes", path)
    assert_no_dead_entries(path)
    assert_full_answers(path, RANKED)


def test_those_that_stock_compaction_left_are_dropped(path):
    ds = indexed_table(path, RANKED)
    ds.delete("id % 2 = 0")
    ds.optimize.compact_files()
    remap("indexes", path)
    assert_no_dead_entries(path)
    assert_full_answers(path, RANKED)


MEANWHILE = {
    "delete": lambda ds: ds.delete("id % 5 = 1"),
    "delete_a_source": lambda ds: ds.delete("id < 500"),
    "delete_a_destination": lambda ds: ds.delete("key < 40"),
    "update_another_column": lambda ds: ds.update({"zone": "0"}, where="id % 5 = 1 AND id >= 1500"),
    "append": lambda ds: ds.insert(rows(3000, 20)),
}


@pytest.mark.parametrize("rival,written", [*((rival, True) for rival in MEANWHILE), ("delete_a_source", False)])
def test_writers_while_a_job_runs(path, rival, written):
    """The rival commits before or after the new segments are written."""
    indexed_table(path, RANKED).delete("id % 2 = 0")
    remap("job", "plan", path, "--by", "key", "--target-rows", 250, "--fragments", "0-2")
    for stage in ["label", "scatter", "write"] + ["index"] * written:
        remap("job", "work", path, "--stage", stage)
    MEANWHILE[rival](lance.dataset(path))
    unindexed = [lance.dataset(path).stats.index_stats(name)["num_unindexed_rows"] for name in RANKED]
    remap("job", "commit", path)
    assert [lance.dataset(path).stats.index_stats(name)["num_unindexed_rows"] for name in RANKED] == unindexed
    assert not any(row_id % 2 == 0 for name in RANKED for row_id in stored_ids(path, name))
    assert_full_answers(path, RANKED)


def test_a_new_segment_takes_over_what_the_old_one_gained(path):
    """An update of another column adds its fragment to the old segment, after the new one was planned."""
    indexed_table(path, RANKED).delete("id % 2 = 0")
    recluster(path, "--defer")
    remap("job", "plan", path, "--indexes")
    remap("job", "work", path)
    lance.dataset(path).update({"zone": "0"}, where="id % 5 = 1")
    check_indexes(path, RANKED)
    remap("job", "commit", path)
    assert_no_dead_entries(path)
    check_indexes(path, RANKED)


def test_an_adopted_segment_loses_the_rows_that_a_move_purged(path):
    indexed_table(path, [])
    builders = [Builder(path, name) for name in RANKED]
    lance.dataset(path).delete("id % 2 = 0")
    recluster(path)
    for builder in builders:
        builder.adopt()
    assert_no_dead_entries(path)
    assert_full_answers(path, RANKED)
