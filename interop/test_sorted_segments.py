"""A sort brings the rows of an index's segments into one order, if those can be merged."""

import re

import lance
import numpy as np
import pytest

from support import QUADRANTS, SCALAR, VECTOR, add_index, check_indexes, remap, rows, stock_cleanup
from test_index_parts import plan_small_parts
from test_sort_planning import ROWS_KEY, stock_rewrites

GRAPHS = [name for name in VECTOR if "hnsw" in name]
# Lance searches only one vector index of a column.
MERGING = [*(name for name in SCALAR if name not in ["rtree", "fm"]), "inverted", "ivf_pq"]
N = 3000


def segments(path):
    return {index.name: len(index.segments) for index in lance.dataset(path).describe_indices()}


def write_in_segments(path, names, **options):
    ds = lance.write_dataset(rows(0, N), path, max_rows_per_file=N // 2, **options)
    for name in names:
        add_index(ds, name)
    for first in [N, 2 * N]:
        ds.insert(rows(first, N))
        ds.optimize.optimize_indices(num_indices_to_merge=0)
    ds.delete("id % 17 = 3")
    assert set(segments(path).values()) == {3}
    return ds.to_table()


def in_one_process(path):
    return remap("recluster", path, "--by", "key")


def in_many_tasks(path):
    plan_small_parts(path, 1200, "--target-rows", 2000, "--task-size", "1MiB")
    for stage in ["label", "scatter", "write", "index", "join"]:
        for shard in [1, 0]:
            remap("job", "work", path, "--stage", stage, "--shard", f"{shard}/2")
    return remap("job", "commit", path)


@pytest.mark.parametrize("sort", [in_one_process, in_many_tasks])
@pytest.mark.parametrize("names", [MERGING, ["ivf_sq"], ["ivf_rq"]], ids=lambda names: names[-1])
def test_segments_are_merged(path, names, sort):
    before = write_in_segments(path, names)
    assert sort(path)["warnings"] == []
    stock_cleanup(path)
    assert lance.dataset(path).to_table() == before.sort_by("key")
    assert segments(path) == dict.fromkeys(names, 1)
    check_indexes(path, names)


def test_stock_compaction_finds_nothing_after_a_night_with_a_new_segment(path):
    names = ["btree", "ivf_pq"]
    write_in_segments(path, names)
    for night in range(3):
        remap("recluster", path, "--by", "key")
        ds = lance.dataset(path)
        assert ds.optimize.compact_files().fragments_removed == 0
        ds.insert(rows((3 + night) * N, 200))
        ds.optimize.optimize_indices()
        check_indexes(path, names)


def test_fragments_that_stay_remain_in_the_merged_segment(path):
    before = write_in_segments(path, MERGING)
    remap("recluster", path, "--by", "key", "--fragments", "1,2")
    assert lance.dataset(path).to_table().sort_by("id") == before
    assert segments(path) == dict.fromkeys(MERGING, 2)
    check_indexes(path, MERGING)


def test_partitions_of_all_segments_come_together(path):
    before = write_in_segments(path, ["ivf_flat"])
    remap("recluster", path, "--by-index", "ivf_flat")
    ds = lance.dataset(path)
    assert ds.to_table().sort_by("id") == before
    check_indexes(path, ["ivf_flat"])
    for centroid in ds.get_ivf_model("ivf_flat").centroids.to_pylist():
        query = {"column": "vec", "q": centroid, "k": 3 * N, "nprobes": 1, "maximum_nprobes": 1}
        found = ds.to_table(columns=["_distance"], with_row_id=True, nearest=query)["_rowid"].to_numpy()
        assert np.ptp(found) == len(found) - 1 < 2 * N


@pytest.mark.parametrize("sort", [in_one_process, in_many_tasks])
def test_segments_with_stable_row_ids_are_merged(path, sort):
    names = ["btree", "bitmap", "inverted", "ivf_pq"]
    before = write_in_segments(path, names, enable_stable_row_ids=True)
    sort(path)
    assert lance.dataset(path).to_table() == before.sort_by("key")
    assert segments(path) == dict.fromkeys(names, 1)
    check_indexes(path, names)


def with_graphs(path, stable):
    write_in_segments(path, [GRAPHS[0]], enable_stable_row_ids=stable)
    return GRAPHS[0]


def with_other_centroids(path, stable):
    ds = lance.write_dataset(rows(0, 3 * N), path, max_rows_per_file=N, enable_stable_row_ids=stable)
    options = {"name": "ivf_flat", "num_partitions": 4}
    built = [
        ds.create_index_uncommitted("vec", "IVF_FLAT", ivf_centroids=QUADRANTS + i / 50, fragment_ids=[i], **options)
        for i in range(3)
    ]
    ds.commit_existing_index_segments("ivf_flat", "vec", built)
    return "ivf_flat"


@pytest.mark.parametrize("stable", [False, True])
@pytest.mark.parametrize("write", [with_graphs, with_other_centroids])
def test_segments_that_cannot_be_merged_are_named_on_every_run(path, write, stable):
    name = write(path, stable)
    for status in ["committed", "nothing_to_do"]:
        report = remap("recluster", path, "--by", "key")
        (warning,) = report["warnings"]
        assert report["status"] == status and f'3 segments of index "{name}"' in warning
        assert "the depth is up to 3" in warning
    check_indexes(path, [name])

    exec(re.search(r"ds\.optimize.*\)", warning)[0], {"ds": lance.dataset(path)})
    assert remap("recluster", path, "--by", "key")["warnings"] == []
    assert len(lance.dataset(path).get_fragments()) == 1


@pytest.mark.parametrize("target", [2000, 5000])
@pytest.mark.parametrize("write", [with_graphs, with_other_centroids])
def test_stock_compaction_does_not_join_the_rows_of_two_segments(path, write, target):
    write(path, stable=False)
    lance.dataset(path).update_config({ROWS_KEY: str(target)})
    for status in ["committed", "nothing_to_do"]:
        assert remap("recluster", path, "--by", "key")["status"] == status
        assert stock_rewrites(path) == 0


@pytest.mark.parametrize("name", ["inverted", "ngram", GRAPHS[0]])
def test_an_index_that_lacks_rows_is_named_on_every_run(path, name):
    ds = lance.write_dataset(rows(0, N), path)
    add_index(ds, name)
    add_index(ds, "btree")
    ds.insert(rows(N, N))
    assert remap("recluster", path, "--by", "key", "--fragments", "1", "--dry-run")["warnings"] == []
    for status in ["committed", "nothing_to_do"]:
        report = remap("recluster", path, "--by", "key")
        (warning,) = report["warnings"]
        assert report["status"] == status and f'the rows that index "{name}" lacks are sorted apart' in warning
        assert name in GRAPHS or report["unindexed"][0]["reason"] == f"remap does not build {name.upper()} segments"

    exec(re.search(r"ds\.optimize.*\)", warning)[0], {"ds": lance.dataset(path)})
    assert remap("recluster", path, "--by", "key")["warnings"] == []
    assert len(lance.dataset(path).get_fragments()) == 1
    check_indexes(path, [name, "btree"])
