"""Segments that stock Lance builds on a pinned version, while the rows move on."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
import pytest

from builder import CENTROIDS, SCRIPT, Builder
from cores import all_cores
from support import LANCE, ROOT, Recluster, check_indexes, content, files, ids, make_table, remap, rows, stock_cleanup

BY_KEY = ["--by", "key", "--target-rows", 400]


def covered(path, name):
    return next(set(s["covered_fragments"]) for s in remap("inspect", path)["segments"] if s["name"] == name)


def assert_released(path):
    assert remap("pin", "list", path)["pins"] == [] and lance.dataset(path).tags.list() == {}


def test_the_documented_script(path, tmp_path):
    make_table(path)
    # Rows move between the script's build and its commit.
    wrapper, real = tmp_path / "remap", ROOT / "bin" / "remap"
    recluster = f'[ "$1" != indexes ] || "{real}" recluster "$2" --by key --target-rows 400 >&2'
    wrapper.write_text(f'#!/bin/sh\n{recluster}\nexec "{real}" "$@"\n')
    wrapper.chmod(0o755)
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    subprocess.run([sys.executable, SCRIPT, path, "inverted", "text", "INVERTED"], env=environment, check=True)
    assert min(covered(path, "inverted")) > 3
    check_indexes(path, ["btree", "inverted"])
    assert_released(path)


@pytest.mark.parametrize("stable", [False, True])
@pytest.mark.parametrize("name", ["btree", "bitmap", "label_list", "zonemap", "inverted", "ivf_pq", "ivf_hnsw_sq"])
def test_a_segment_follows_moves_that_stock_cleanup_has_hidden(path, name, stable):
    make_table(path, [], enable_stable_row_ids=stable)
    builder = Builder(path, name)
    remap("recluster", path, *BY_KEY)
    lance.dataset(path).delete("id % 8 = 3")
    remap("recluster", path, "--by", "zone", "--target-rows", 700)
    remap("trim", path, "--older-than", "0s")
    stock_cleanup(path)
    remap("cleanup", path, "--delete", "--older-than", "0s")
    version = lance.dataset(path).version
    builder.adopt("--dry-run")
    builder.adopt()
    assert lance.dataset(path).version == version + 1
    assert "already done" in builder.adopt().stdout
    check_indexes(path, [name])
    assert_released(path)


@pytest.mark.parametrize("stable", [False, True])
@pytest.mark.parametrize("rebuild", [False, True])
@pytest.mark.parametrize("name", ["btree", "bitmap", "inverted", "ivf_flat"])
def test_two_builders_whose_rows_were_mixed_both_land(path, name, rebuild, stable):
    make_table(path, [name] * rebuild, enable_stable_row_ids=stable)
    first, second = Builder(path, name, [0, 1]), Builder(path, name, [2, 3])
    remap("recluster", path, *BY_KEY)
    assert "it waits" in first.adopt().stderr
    remap("recluster", path, "--by", "zone", "--target-rows", 700)
    remap("cleanup", path, "--delete", "--older-than", "0s")
    stock_cleanup(path)
    check_indexes(path, [name] * rebuild)
    before = {segment["uuid"] for segment in remap("inspect", path)["segments"]}
    second.adopt()
    (segment,) = remap("inspect", path)["segments"]
    assert segment["uuid"] not in before
    check_indexes(path, [name])
    assert_released(path)
    stock_cleanup(path)
    remap("cleanup", path, "--delete", "--older-than", "0s")
    assert files(Path(path, "_remap", "waiting")) == []


def test_builders_that_commit_at_once(path):
    make_table(path, [])
    builders = [Builder(path, "btree", [fragment]) for fragment in range(4)]
    remap("recluster", path, *BY_KEY, "--fragments", "0-2")
    with all_cores(), ThreadPoolExecutor(4) as pool:
        list(pool.map(Builder.adopt, builders))
    check_indexes(path, ["btree"])
    assert_released(path)


@pytest.mark.parametrize("stable", [False, True])
@pytest.mark.parametrize("name", ["btree", "inverted", "ivf_flat"])
def test_the_old_segment_keeps_the_rest(path, name, stable):
    make_table(path, [name], enable_stable_row_ids=stable)
    builder = Builder(path, name, [0, 1])
    remap("recluster", path, *BY_KEY, "--fragments", "0-1")
    builder.adopt()
    segments = remap("inspect", path)["segments"]
    assert len(segments) == 2 and segments[0]["covered_fragments"] == [2, 3]
    check_indexes(path, [name])


MOVES = {
    "none": lambda path: None,
    "stock": lambda path: lance.dataset(path).optimize.compact_files(defer_index_remap=True),
    "deferred": lambda path: remap("recluster", path, *BY_KEY, "--defer"),
    "published": lambda path: Recluster(lance.dataset(path)).publish_eagerly(),
}


@pytest.mark.parametrize("move", MOVES)
def test_every_kind_of_history(path, move):
    make_table(path, ["btree", "bitmap"])
    builder = Builder(path, "btree")
    MOVES[move](path)
    if move != "none":
        remap("indexes", path)
        remap("trim", path, "--older-than", "0s")
        assert len(remap("inspect", path)["history"]) == (move != "published")
    builder.adopt()
    after = remap("inspect", path)
    assert after["history"] == [] and (builder.segment.uuid in str(after["segments"])) == (move == "none")
    check_indexes(path, ["btree", "bitmap"])


def test_a_recluster_keeps_later_rows_apart_from_pinned_ones(path):
    make_table(path, [])
    builder = Builder(path, "btree")
    lance.dataset(path).insert(rows(3000, 600))
    remap("recluster", path, *BY_KEY)
    builder.adopt()
    ds = lance.dataset(path)
    assert sum(ds.get_fragment(i).count_rows() for i in covered(path, "btree")) == ds.count_rows() - 600
    check_indexes(path, ["btree"], whole=False)


@pytest.mark.parametrize("stable", [False, True])
@pytest.mark.parametrize("moved", [False, True])
def test_values_that_changed_in_place_are_not_claimed(path, moved, stable):
    make_table(path, [], enable_stable_row_ids=stable)
    builder = Builder(path, "btree")
    ds = lance.dataset(path)
    fragment, fields = ds.get_fragment(1).update_columns(pa.table({"id": [700], "num": [101]}), left_on="id")[:2]
    update = lance.LanceOperation.Update(updated_fragments=[fragment], fields_modified=fields)
    lance.LanceDataset.commit(path, update, read_version=ds.version)
    if moved:
        remap("recluster", path, *BY_KEY)
        stock_cleanup(path)
    assert "whose values have changed" in builder.adopt().stderr
    assert len(covered(path, "btree")) == len(lance.dataset(path).get_fragments()) - 1
    check_indexes(path, ["btree"], whole=False)


def lose_the_tag(path):
    ds = lance.dataset(path)
    ds.tags.delete(*ds.tags.list())
    stock_cleanup(path)


def lose_a_compaction(path):
    lance.dataset(path).optimize.compact_files()
    lance.dataset(path).delete("id = 4")
    stock_cleanup(path)


LOSSES = {
    "the history since version": lose_a_compaction,
    "has been cleaned up": lose_the_tag,
    "has no files": lambda path: stock_cleanup(path, delete_unverified=True),
    "has been dropped": lambda path: lance.dataset(path).drop_columns(["num"]),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_what_is_gone_anyway_is_refused(path, loss):
    make_table(path, [])
    builder = Builder(path, "btree")
    lance.dataset(path).insert(rows(3000, 5))
    LOSSES[loss](path)
    version, want = lance.dataset(path).version, content(path)
    assert loss in builder.adopt(code=4).stderr
    assert lance.dataset(path).version == version and content(path).equals(want)


def test_vectors_with_other_centroids_are_not_merged(path):
    make_table(path, [])
    first, second = Builder(path, "ivf_flat", [0, 1]), Builder(path, "ivf_flat", [2, 3], CENTROIDS / 2)
    remap("recluster", path, *BY_KEY)
    first.adopt()
    assert "cannot be merged" in second.adopt(code=4).stderr
    assert [pin["id"] for pin in remap("pin", "list", path)["pins"]] == [second.pin]


def test_an_index_of_another_type_is_replaced_whole_or_by_consent(path):
    make_table(path, []).create_scalar_index("num", "BITMAP", name="btree")
    builder = Builder(path, "btree", [0, 1])
    assert "--withdraw" in builder.adopt(code=4).stderr
    builder.adopt("--withdraw", "btree")
    assert covered(path, "btree") == {0, 1}
    check_indexes(path, ["btree"], whole=False)


def test_a_row_that_was_updated_between_two_builds_is_indexed_once(path):
    """With stable row ids, both segments have its id."""
    make_table(path, [], enable_stable_row_ids=True)
    first = Builder(path, "btree", [0, 1])
    lance.dataset(path).update({"num": "7"}, where="id < 300")
    second = Builder(path, "btree", [2, 3, 4])
    remap("pin", "release", path, first.pin)
    remap("recluster", path, *BY_KEY)
    assert "it waits" in second.adopt().stderr
    first.adopt()
    check_indexes(path, ["btree"])


def test_updated_rows_are_followed_a_few_fragments_at_a_time(path):
    """With 1 MiB, a million rows are followed at once."""
    row = np.arange(1_200_000)
    table = pa.table({"id": row, "key": row % 101, "num": row + 10})
    lance.write_dataset(table, path, max_rows_per_file=300_000, enable_stable_row_ids=True)
    first = Builder(path, "btree", [0, 1])
    ds = lance.dataset(path)
    ds.update({"num": "7"}, where="id % 1000 = 0")
    second = Builder(path, "btree", [2, 3, 4])
    remap("pin", "release", path, first.pin)
    remap("recluster", path, "--by", "key", "--target-rows", 300_000)
    assert "it waits" in second.adopt().stderr
    first.adopt("--memory", "1MiB")

    ds = lance.dataset(path)
    assert covered(path, "btree") == {fragment.fragment_id for fragment in ds.get_fragments()}
    assert ids(ds.scanner(columns=["id"], filter="num = 7")) == list(row[::1000])
    assert ids(ds.scanner(columns=["id"], filter="num IN (10, 11, 1010, 1200009)")) == [1, 1_199_999]
    remap("verify", path, "--deep")


def test_an_updated_row_in_two_committed_segments_is_no_fault(path):
    make_table(path, ["btree"], enable_stable_row_ids=True).update({"num": "7"}, where="id < 300")
    lance.dataset(path).optimize.optimize_indices(num_indices_to_merge=0)
    assert len(remap("inspect", path)["segments"]) == 2
    assert remap("verify", path, "--deep")["ok"]
    if LANCE >= 14:  # 13 finds such a row by its old value too, on a table that remap has not touched
        check_indexes(path, ["btree"])
