"""The indexes that `remap recluster` and `remap publish` refuse to carry."""

import re
import shutil
import uuid
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
import pytest
from lance.file import LanceFileReader, LanceFileWriter
from lance.indices import IndexConfig

import manifests
from census import fragment_ids, numbered
from refusals import Refusals, plan, recommit_segment, segment_of, uuid_message, write_indexed
from support import ROOT, Recluster, make_table, remap

refusal = Refusals()


@refusal('index "i".*SomeonesIndexDetails.*--withdraw')
def an_index_of_an_unknown_type(path):
    recommit_segment(write_indexed(path), index_details=("/someone.SomeonesIndexDetails", b""))
    return ["recluster", path]


@refusal('index "i".*version 99.*--withdraw')
def an_index_of_an_unknown_version(path):
    recommit_segment(write_indexed(path), index_version=99)
    return ["recluster", path]


@refusal('index "i".*other.bin.*--withdraw')
def an_index_with_an_unknown_file(path):
    ds = write_indexed(path)
    (index,) = ds.read_transaction(ds.version).operation.new_indices
    Path(path, "_indices", index.uuid, "other.bin").write_bytes(b"x")
    recommit_segment(ds, files=[*index.files, lance.IndexFile("other.bin", 1)])
    return ["recluster", path]


def copy_old_table(name, path):
    """These are from testdata/make_old_indexes.py, since only early releases of pylance write such indexes."""
    shutil.copytree(ROOT / "testdata" / "tables" / f"{name}.lance", path)
    return lance.dataset(path)


@refusal('index "btree".*does not record its type.*--withdraw')
def an_index_without_a_type(path):
    copy_old_table("untyped018", path)
    return ["recluster", path]


@refusal(r'index "btree".*format 0\.1.*--withdraw')
def a_btree_in_the_legacy_file_format(path):
    copy_old_table("old_index_files020", path)
    return ["recluster", path]


@refusal('index "inverted".*legacy INVERTED layout.*--withdraw')
def an_inverted_index_in_the_legacy_layout(path):
    copy_old_table("old_inverted027", path)
    return ["recluster", path]


# No release of pylance up to 15 builds a vector index with PCA or covering columns. So these cases take one that it
# built, and add the mark of each feature with its own file writer or its own commit.


def write_vectors(path):
    vectors = pa.FixedSizeListArray.from_arrays(np.arange(120, dtype="f4"), 2)
    return lance.write_dataset(numbered(0, 60, vec=vectors), path, max_rows_per_file=20)


def write_with_vector_index(path):
    return write_vectors(path).create_index("vec", "IVF_FLAT", name="i", num_partitions=1)


def rewrite_index_file(ds, name, change=lambda rows: rows, more_buffers=None):
    """Writes a file of the only segment again. `more_buffers` has the key that names each further global buffer."""
    (index,) = ds.read_transaction(ds.version).operation.new_indices
    file = Path(ds.uri, "_indices", index.uuid, name)
    reader = LanceFileReader(str(file))
    about = reader.metadata()
    rows = change(reader.read_all().to_table())
    buffers = [reader.read_global_buffer(number) for number in range(1, len(about.global_buffers))]
    with LanceFileWriter(str(file), rows.schema.with_metadata(about.schema.metadata)) as writer:
        writer.write_batch(rows)
        for buffer in buffers:
            writer.add_global_buffer(buffer)
        for key, buffer in (more_buffers or {}).items():
            writer.add_schema_metadata(key, str(writer.add_global_buffer(buffer)))
    listed = [lance.IndexFile(entry.name, entry.stat().st_size) for entry in file.parent.iterdir()]
    recommit_segment(ds, files=listed)


@refusal('index "i".*PCA.*--withdraw')
def a_vector_index_with_pca(path):
    model = manifests.encode([(1, 1)])  # Only the model's version.
    rewrite_index_file(write_with_vector_index(path), "index.idx", more_buffers={"lance:pca": model})
    return ["recluster", path]


@refusal('index "i".*column "key".*--withdraw')
def a_vector_index_that_stores_another_column(path):
    ds = write_with_vector_index(path)
    rewrite_index_file(ds, "auxiliary.idx", lambda rows: rows.append_column("key", pa.array(range(60))))
    return ["recluster", path]


@refusal('index "i".*covering columns.*--withdraw')
def a_vector_index_that_declares_covering_columns(path):
    recommit_segment(write_with_vector_index(path), fields=[2, 1], covering_fields=[1])
    return ["recluster", path]


@refusal('index "ivf_hnsw_flat".*--withdraw')
def deferring_a_graph_over_deleted_rows(path):
    make_table(path, ["ivf_hnsw_flat"])
    return ["recluster", path, "--by", "key", "--defer"]


@refusal('index "i".*--withdraw')
def deferring_a_json_index(path):
    ds = lance.write_dataset(numbered(0, 4, doc=pa.array(['{"k": 1}'] * 4, pa.json_())), path)
    ds.create_scalar_index("doc", IndexConfig("json", {"target_index_type": "btree", "path": "k"}), name="i")
    return ["recluster", path, "--by", "key", "--defer"]


@refusal('index "inverted".*old file layout.*--withdraw')
def deferring_an_inverted_index_in_the_legacy_layout(path):
    copy_old_table("old_inverted027", path)
    return ["recluster", path, "--defer"]


@refusal('index "btree".*does not record its type.*--withdraw')
def deferring_an_index_without_a_type(path):
    copy_old_table("untyped018", path)
    return ["recluster", path, "--defer"]


@refusal('index "i".*old file layout.*--withdraw')
def deferring_a_vector_index_in_the_legacy_layout(path):
    vectors = pa.FixedSizeListArray.from_arrays(np.arange(600, dtype="f4"), 2)
    ds = lance.write_dataset(numbered(0, 300, vec=vectors), path, max_rows_per_file=100)
    ds.create_index("vec", "IVF_PQ", name="i", num_partitions=1, num_sub_vectors=1, index_file_version="Legacy")
    return ["recluster", path, "--defer"]


@refusal('index "i".*cannot be merged.*HNSW')
def merging_graphs(path):
    ds = write_vectors(path)
    options = {"name": "i", "num_partitions": 1}
    parts = [ds.create_index_uncommitted("vec", "IVF_HNSW_FLAT", fragment_ids=ids, **options) for ids in [[0], [1, 2]]]
    ds.commit_existing_index_segments("i", "vec", parts)
    return ["publish", *Recluster(lance.dataset(path)).arguments()]


@refusal('two segments of index "i" would claim fragments 1', code=1)
def a_plan_that_claims_a_fragment_twice(path):
    ds = write_indexed(path)
    other = str(uuid.uuid4())
    shutil.copytree(Path(path, "_indices", segment_of(ds).uuid), Path(path, "_indices", other))
    segment = {
        "uuid": uuid_message(other),
        "name": "i",
        "fields": [{"committed": 0}],
        "index_details": {"type_url": "/lance.table.BitmapIndexDetails"},
        "covered_fragments": {"fragments": [{"committed": 1}]},
    }
    return plan(ds, {"add_index_segment": segment})


@pytest.mark.parametrize("name", refusal.cases)
def test_refused(path, name):
    refusal.check(name, path)


@pytest.mark.parametrize(
    ("name", "index"), [("untyped018", "btree"), ("old_index_files020", "btree"), ("old_inverted027", "inverted")]
)
def test_the_withdrawal_that_is_advised_for_an_old_index_works(path, name, index):
    """The BITMAP of old_index_files020 is in format 2.0, so it is carried."""
    before = copy_old_table(name, path).to_table()
    remap("recluster", path, "--by", "key", "--withdraw", index)
    ds = lance.dataset(path)
    assert fragment_ids(ds).isdisjoint({0, 1})
    assert ds.to_table().sort_by("id") == before
    assert ds.to_table(filter="id > 5 AND key = 1").sort_by("id")["id"].to_pylist() == [7, 10]


def test_an_index_with_covering_columns_can_be_verified_and_withdrawn(path):
    arguments = a_vector_index_that_declares_covering_columns(path)
    assert remap("verify", path, "--deep")["ok"]
    assert remap(*arguments, "--withdraw", "i")["status"] == "committed"
    nearest = {"column": "vec", "q": [0, 1], "k": 2}
    assert lance.dataset(path).to_table(nearest=nearest)["id"].to_pylist() == [0, 1]


def test_an_inverted_partition_that_does_not_fit_in_memory_is_refused_with_its_size(path):
    """A planned job meets this only once the data is written, and stays, to be resumed with more memory."""
    text = [bytes.hex(np.random.default_rng(row).bytes(16 * 100), " ", 16) for row in range(2000)]
    ds = lance.write_dataset(numbered(0, 2000, text=text), path)
    ds.create_scalar_index("text", "INVERTED", name="i", stem=False, num_workers=1)
    assert "needs --memory" in remap("recluster", path, "--by", "key", "--memory", "16MiB", code=4)["error"]
    remap("job", "plan", path, "--by", "key")
    error = remap("job", "work", path, "--memory", "16MiB", code=4)["error"]
    assert re.search('index "i".*needs [0-9]+ MiB', error)
    assert fragment_ids(lance.dataset(path)) == {0}
    assert remap("recluster", path, "--by", "key")["status"] == "committed"


def test_a_graph_that_does_not_fit_in_memory_is_refused_with_its_size(path):
    """As above, the job stays. 4,000 vectors take 20 bytes each, and 3,600 deleted ones 64 more."""
    vectors = pa.FixedSizeListArray.from_arrays(np.random.default_rng(0).random(8000, dtype="f4"), 2)
    ds = lance.write_dataset(numbered(0, 4000, vec=vectors), path)
    ds.create_index("vec", "IVF_HNSW_FLAT", name="i", num_partitions=1, m=4, ef_construction=10)
    ds.delete("id % 10 != 0")
    before = ds.to_table()
    assert "needs --memory" in remap("recluster", path, "--by", "key", "--memory", "1MiB", code=4)["error"]
    remap("job", "plan", path, "--by", "key")
    error = remap("job", "work", path, "--memory", "1MiB", code=4)["error"]
    assert re.search('index "i".*takes 310400 bytes', error)
    assert fragment_ids(lance.dataset(path)) == {0}
    assert lance.dataset(path).to_table() == before
    assert remap("recluster", path, "--by", "key")["status"] == "committed"
