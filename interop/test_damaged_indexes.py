"""A move counts the entries of each new segment: it stops on a damaged index, and never on a sound one."""

import dataclasses
import json
import shutil
import uuid
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
import pytest
from lance.indices import IndexConfig

from support import Recluster, add_index, check_indexes, make_table, remap, rows

TYPES = ["btree", "bitmap", "label_list", "ngram", "inverted", "ivf_flat", "ivf_hnsw_sq", "json"]


def claim_an_unindexed_fragment(path, name, **options):
    """The index claims fragments 0 to 4, but was built before the last one was written."""
    ds = make_table(path, [name], **options)
    ds.insert(rows(3000, 40))
    segment = index_of(ds)
    wider = copy_of(path, segment, fragment_ids=segment.fragment_ids | {4})
    lance.LanceDataset.commit(path, lance.LanceOperation.CreateIndex([wider], [segment]), read_version=ds.version)


def index_of(ds):
    """The metadata of the segment that the latest CreateIndex added."""
    operations = [transaction.operation for transaction in ds.get_transactions()]
    return next(op for op in operations if isinstance(op, lance.LanceOperation.CreateIndex)).new_indices[0]


def copy_of(path, segment, **changes):
    copy = dataclasses.replace(segment, uuid=str(uuid.uuid4()), **changes)
    shutil.copytree(Path(path, "_indices", segment.uuid), Path(path, "_indices", copy.uuid))
    return copy


def layout(path):
    ds = lance.dataset(path)
    return [f.fragment_id for f in ds.get_fragments()], [s.uuid for s in ds.describe_indices()[0].segments]


def assert_stops(path, name, *command):
    before = layout(path)
    assert not remap("verify", path, "--deep", code=1)["ok"]
    error = remap(*command, code=1)["error"]
    assert f'index "{name}"' in error and "is damaged" in error and "0 times, expected" in error
    assert layout(path) == before


@pytest.mark.parametrize("name", TYPES)
def test_missing_entries_stop_a_recluster(path, name):
    claim_an_unindexed_fragment(path, name)
    assert_stops(path, name, "recluster", path, "--by", "key")


@pytest.mark.parametrize("name", ["bitmap", "ivf_flat"])
def test_missing_row_ids_stop_a_recluster(path, name):
    claim_an_unindexed_fragment(path, name, enable_stable_row_ids=True)
    assert_stops(path, name, "recluster", path, "--by", "key")


def test_missing_entries_stop_a_publish_and_the_rewriting_of_indexes(path):
    claim_an_unindexed_fragment(path, "bitmap")
    job = Recluster(lance.dataset(path))
    assert_stops(path, "bitmap", "publish", *job.arguments())
    job.publish()
    assert "is damaged" in remap("indexes", path, code=1)["error"]


@pytest.mark.parametrize("name", ["zonemap", "bloomfilter"])
def test_zones_are_made_of_the_rows_and_so_mend_the_index(path, name):
    claim_an_unindexed_fragment(path, name)
    remap("recluster", path, "--by", "key")
    check_indexes(path, [name])


def test_verify_finds_segments_that_overlap(path):
    """Lance 0.21 could leave two segments of an index that claim the same fragment."""
    ds = make_table(path, [])
    halves = [ds.create_index_uncommitted("num", "BTREE", name="btree", fragment_ids=f) for f in ([0, 1], [2, 3])]
    ds.commit_existing_index_segments("btree", "num", halves)
    assert remap("verify", path)["ok"]
    # Today's Lance mends an overlap when it commits, so the second bitmap is changed in place, to 1 and 3.
    manifest = min(Path(path, "_versions").glob("*.manifest"))
    header = bytes.fromhex("3a300000 01000000 0000 0100 10000000")
    manifest.write_bytes(manifest.read_bytes().replace(header + b"\2\0\3\0", header + b"\1\0\3\0"))
    with pytest.raises(OSError, match="verlapping"):
        lance.dataset(path).validate()
    fault = remap("verify", path, code=1)["faults"][0]
    assert fault["kind"] == "coverage" and 'index "btree" overlap in fragments 1;' in fault["message"]


def sparse_rows(n):
    """Every column has rows that its index leaves out, or has several times."""
    row = np.arange(n)
    texts = [None, "", "the and", "!!", "ab", "x" * 50, "Ünï çödé", "plain words", "plain plain"]
    odd = [None, [np.nan] * 8, [np.inf] + [0.0] * 7, [0.0] * 8]
    random = np.random.default_rng(0).random((n, 8)).tolist()
    vector = pa.list_(pa.float32(), 8)
    vectors = pa.array([odd[i % 20] if i % 20 < len(odd) else random[i] for i in row], vector)
    text = pa.array([texts[i % len(texts)] for i in row])
    labels = pa.array([[None, [], [None], ["a", "a"], ["a", "b", None]][i % 5] for i in row])
    members = {"text": text, "number": pa.array(row % 5), "labels": labels, "vector": pa.array(random, vector)}
    columns = {
        "id": row,
        "key": row % 3,
        "text": text,
        "texts": [None if i % 7 == 0 else texts[i % 9 :][: i % 3] for i in row],
        "labels": labels,
        "l2": vectors,
        "cosine": vectors,
        "multi": pa.array([None if i % 9 == 0 else random[i : i + i % 3 + 1] for i in row], pa.list_(vector)),
        "doc": pa.array([[None, "{}", json.dumps({"k": int(i)})][i % 3] for i in row], pa.json_()),
        "parent": pa.StructArray.from_arrays(members.values(), members.keys(), mask=pa.array(row % 4 == 0)),
    }
    return pa.table(columns)


@pytest.mark.parametrize("stable", [False, True])
def test_sound_indexes_that_leave_rows_out(path, stable):
    options = {"max_rows_per_file": 100, "enable_stable_row_ids": stable, "data_storage_version": "2.2"}
    ds = lance.write_dataset(sparse_rows(300), path, **options)
    scalar = {
        "text": ["BTREE", "BITMAP", "NGRAM", "INVERTED", "ZONEMAP", "BLOOMFILTER"],
        "texts": ["INVERTED"],
        "labels": ["LABEL_LIST"],
        "doc": ["INVERTED", IndexConfig("json", {"target_index_type": "bitmap", "path": "k"})],
        "parent.text": ["NGRAM", "INVERTED"],
        "parent.number": ["BTREE", "ZONEMAP"],
        "parent.labels": ["LABEL_LIST"],
    }
    for column, kinds in scalar.items():
        for i, kind in enumerate(kinds):
            ds.create_scalar_index(column, kind, name=f"{column}{i}")
    centroids = np.random.default_rng(1).random((2, 8), dtype="f4")
    for column, metric in {"l2": "l2", "cosine": "cosine", "multi": "cosine", "parent.vector": "l2"}.items():
        ds.create_index(column, "IVF_FLAT", metric=metric, num_partitions=2, ivf_centroids=centroids)
    ds.delete("id % 11 = 0")
    report = remap("recluster", path, "--by", "key", "--target-rows", 100)
    assert all(index["segments_added"] for index in report["indexes"])
    assert remap("verify", path, "--deep")["notes"] == []
    ds, query = lance.dataset(path), "parent.number IS NULL"
    assert ds.count_rows(query) == ds.scanner(filter=query, use_scalar_index=False).to_table().num_rows > 0


def test_an_index_built_after_rows_were_deleted_from_the_sources(path):
    job = Recluster(make_table(path, []))
    ds = lance.dataset(path)
    ds.delete("id % 4 = 0")
    add_index(ds, "btree")
    job.publish_eagerly()
    check_indexes(path, ["btree"])
