"""Refusals that the docs promise, on tables that pylance wrote. Each names its cause and changes no byte.

The types, formats and indexes that a recluster refuses are in the census. A refusal that belongs to a longer story, as
of a race or an adopted segment, is tested with that story.
"""

import base64
import dataclasses
import json
import os
import re
import shutil
import socket
import struct
import uuid
from datetime import UTC, datetime
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
import pytest
from lance import LanceDataset, LanceOperation
from lance.file import LanceFileReader, LanceFileWriter
from lance.indices import IndexConfig

import manifests
from builder import to_json
from census import assert_untouched, fragment_ids, numbered
from support import ROOT, Recluster, files, make_table, remap, run, stock_cleanup

REFUSALS = {}


def refusal(cause, code=4):
    """Registers a function that prepares a table, and returns the arguments of the command that must fail."""

    def register(prepare):
        REFUSALS[prepare.__name__] = prepare, cause, code
        return prepare

    return register


def write(path, count=60, **options):
    table = numbered(0, count, text=[f"word{i}" for i in range(count)])
    return lance.write_dataset(table, path, max_rows_per_file=count // 3, **options)


def write_indexed(path):
    ds = write(path)
    ds.create_scalar_index("id", "BITMAP", name="i")
    return ds


def segment_of(ds):
    return ds.describe_indices()[0].segments[0]


def beside(path, name, text):
    file = Path(path).parent / name
    file.write_text(text)
    return file


def plan(ds, *actions):
    operation = {"steps": [{"description": "test", "actions": actions}]}
    document = {"read_version": ds.version, "uuid": str(uuid.uuid4()), "composite_operation": operation}
    return ["apply", ds.uri, beside(ds.uri, "plan.json", json.dumps(document))]


def uuid_message(text):
    return {"uuid": base64.b64encode(uuid.UUID(text).bytes).decode()}


def entries(key, value):
    return {"update_entries": [{"key": key, "value": value}]}


# limits.md


@refusal("65,?536")
def too_many_destinations(path):
    lance.write_dataset(numbered(0, 70_000), path)
    return ["recluster", path, "--by", "id", "--target-rows", 1]


@refusal("1073741824|1,073,741,824|2\\^30", code=2)
def too_many_target_rows(path):
    write(path)
    return ["recluster", path, "--target-rows", 2**30 + 1]


@refusal("256 ?MiB|268435456")
def too_large_a_vector(path):
    write(path).add_columns(pa.field("huge", pa.list_(pa.float32(), 2**26 + 1)))
    return ["recluster", path]


@refusal("1,?024", code=2)
def too_long_a_label_for_a_pin(path):
    write(path)
    return ["pin", "add", path, "--ttl", "1h", "--label", "x" * 1025]


@refusal("3650 days", code=2)
def too_long_a_life_for_a_pin(path):
    write(path)
    return ["pin", "add", path, "--ttl", "4000d"]


@refusal("nested deeper than the limit of 64")
def too_deep_a_schema(path):
    kind = pa.int8()
    for _ in range(64):
        kind = pa.struct({"s": kind})
    write(path).add_columns(pa.field("deep", kind))
    return ["recluster", path]


@refusal("10000 pins, which is the limit")
def too_many_pins(path):
    write(path)
    pin = remap("pin", "add", path, "--ttl", "1h")["id"]
    ds = lance.dataset(path)
    value = ds.metadata[f"remap.pin.{pin}"]
    ds.update_metadata({f"remap.pin.{uuid.uuid4()}": value for _ in range(9999)})
    return ["pin", "add", path, "--ttl", "1h"]


@refusal("limit of 16777216", code=2)
def too_many_fragment_ids(path):
    write(path)
    return ["recluster", path, "--fragments", f"0-{2**24}"]


@refusal('index "i".*limit of 67108864')
def too_many_fragments_in_a_bitmap(path):
    # Roaring's form for 1,025 full runs of 65,536 ids. Adding them one by one takes seconds.
    runs = 1025
    header = struct.pack("<HH", 12347, runs - 1) + b"\xff" * (runs // 8 + 1)
    header += b"".join(struct.pack("<HH", key, 65535) for key in range(runs))
    offsets = b"".join(struct.pack("<I", len(header) + 4 * runs + 6 * key) for key in range(runs))
    bitmap = lance.bitmap.Bitmap._from_bytes(header + offsets + struct.pack("<HHH", 1, 0, 65535) * runs)
    recommit_segment(write_indexed(path), fragment_ids=bitmap)
    return ["recluster", path]


def claim_rows(path, rows):
    """Has stock Lance commit its three fragments again with that many rows each, which would take long to write."""
    ds = write(path)
    claimed = [lance.FragmentMetadata(f.fragment_id, f.metadata.files, rows) for f in ds.get_fragments()]
    LanceDataset.commit(path, LanceOperation.Overwrite(ds.schema, claimed), read_version=ds.version)


@refusal("counts, above the limit of 8589934592")
def too_many_counts(path):
    claim_rows(path, 2**31)
    return ["recluster", path, "--by", "key", "--target-rows", 2**17]


@refusal("4294967296 rows.*32 bits", code=1)
def too_many_rows_in_a_fragment(path):
    claim_rows(path, 2**32)
    return ["recluster", path]


@refusal(r'column "s".*packed struct.*format 2\.1')
def a_packed_struct_with_nested_members_in_format_2_1(path):
    """Stock Lance does not write one either, so the struct is marked as packed afterwards."""
    table = numbered(0, 4, s=[{"n": i, "tags": [i]} for i in range(4)])
    ds = lance.write_dataset(table, path, max_rows_per_file=2, data_storage_version="2.1")
    ds.update_field_metadata({"s": {"lance-encoding:packed": "true"}})
    return ["recluster", path]


# indexes.md and coverage.md


def recommit_segment(ds, **changes):
    """Has stock Lance commit the table's only segment again, as another program might have described it."""
    (index,) = ds.read_transaction(ds.version).operation.new_indices
    operation = LanceOperation.CreateIndex([dataclasses.replace(index, **changes)], [index])
    return LanceDataset.commit(ds, operation, read_version=ds.version)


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


def adopt_with(path, **changes):
    built = write(path).create_index_uncommitted("id", "BTREE", name="i", fragment_ids=[0, 1, 2])
    description = json.loads(to_json(built)) | changes
    return ["indexes", path, "--adopt", beside(path, "segment.json", json.dumps(description))]


@refusal("covering fields.*cannot be adopted")
def adopting_a_segment_with_covering_columns(path):
    return adopt_with(path, fields=[0, 1], covering_fields=[1])


@refusal("clustering id.*cannot be adopted")
def adopting_a_segment_with_a_clustering_id(path):
    return adopt_with(path, clustering_id=1)


@refusal("metadata cannot be adopted")
def adopting_a_segment_with_metadata(path):
    return adopt_with(path, metadata={"owner": "someone"})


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


@refusal("rewrite")
def coverage_that_no_rewrite_backs(path):
    ds = write_indexed(path)
    ds.insert(ds.head(1))
    segment = {"uuid": uuid_message(segment_of(ds).uuid), "name": "i", "fields": [{"committed": 0}]}
    return plan(ds, {"adjust_index_coverage": segment | {"add_fragments": [{"committed": 3}]}})


# commits.md and plans.md


@refusal("--transaction v2")
def a_plan_that_no_classic_operation_covers(path):
    drop = {"drop_field": {"field": {"committed": 2}}}
    return plan(write(path), drop, {"add_base": {"base": {"name": "b", "path": str(Path(path).parent / "base")}}})


@refusal("drop_index")
def an_unknown_action(path):
    return plan(write_indexed(path), {"drop_index": {"name": "i"}})


@refusal("quietly")
def an_unknown_field_of_an_action(path):
    return plan(write(path), {"remove_fragment": {"fragment": {"committed": 0}, "quietly": True}})


@refusal("rows", code=1)
def a_rewrite_whose_rows_do_not_add_up(path):
    return plan(write(path), {"remove_fragment": {"fragment": {"committed": 0}, "data_unchanged": True}})


@refusal("already", code=1)
def a_segment_whose_uuid_is_not_new(path):
    ds = write_indexed(path)
    segment = {"uuid": uuid_message(segment_of(ds).uuid), "name": "j", "fields": [{"committed": 0}]}
    return plan(ds, {"add_index_segment": segment})


@refusal("99", code=1)
def a_segment_ahead_of_the_read_version(path):
    segment = {"uuid": uuid_message(str(uuid.uuid4())), "name": "j", "fields": [{"committed": 0}]}
    return plan(write(path), {"add_index_segment": segment | {"dataset_version": 99}})


@refusal('"other"', code=1)
def removing_a_segment_under_another_name(path):
    ds = write_indexed(path)
    return plan(ds, {"remove_index_segment": {"uuid": uuid_message(segment_of(ds).uuid), "name": "other"}})


@refusal("00000000-0000-0000-0000-000000000001", code=1)
def removing_a_segment_that_is_not_there(path):
    return plan(
        write_indexed(path), {"remove_index_segment": {"uuid": uuid_message(str(uuid.UUID(int=1))), "name": "i"}}
    )


@refusal("reserve_row_ids")
def reserving_row_ids(path):
    return plan(write(path, enable_stable_row_ids=True), {"reserve_row_ids": {}})


@refusal("assert_cells_unchanged")
def asserting_cells_unchanged(path):
    return plan(write(path), {"assert_cells_unchanged": {}})


def forget_coverage(path):
    """pylance always records coverage now, so its manifest gets a second index section that has none."""
    fragment_bitmap = 5
    file = manifests.newest(path)
    before, fields, footer = manifests.split(file)
    position = dict(fields)[manifests.INDEX_SECTION]
    (size,) = struct.unpack_from("<I", before, position)
    ((number, segment),) = manifests.decode(before[position + 4 :][:size])
    segment = manifests.encode(manifests.without(manifests.decode(segment), fragment_bitmap))
    section = manifests.encode([(number, segment)])
    start = before + struct.pack("<I", len(section)) + section
    fields = [*manifests.without(fields, manifests.INDEX_SECTION), (manifests.INDEX_SECTION, len(before))]
    message = manifests.encode(fields)
    file.write_bytes(start + struct.pack("<I", len(message)) + message + struct.pack("<Q", len(start)) + footer[8:])


@refusal("no recorded coverage", code=1)
def adjusting_coverage_that_is_not_recorded(path):
    ds = write_indexed(path)
    segment = {"uuid": uuid_message(segment_of(ds).uuid), "name": "i", "fields": [{"committed": 0}]}
    forget_coverage(path)
    return plan(ds, {"adjust_index_coverage": segment | {"remove_fragments": [0]}})


@refusal('non-reusable.*field "key"')
def restoring_a_renamed_field_under_the_guard(path):
    """Lance 14 wrote the first two versions, with an inverted index that needs the guard."""
    shutil.copytree(ROOT / "testdata/formats/guarded_v1", path)
    manifests.newest(path).unlink()
    Path(path, "_versions/latest_version_hint.json").unlink()
    lance.dataset(path).alter_columns({"path": "key", "name": "other"})
    remap("recluster", path, "--by", "id", "--guard-inverted")
    return ["restore", path, "--version", 1]


def mark_field(path, key):
    update = {"field": {"committed": 0}, "updates": entries(key, "1")}
    return plan(write(path), {"config_update": {"field_metadata": [update]}})


@refusal("primary.key")
def marking_a_primary_key(path):
    return mark_field(path, "lance-schema:unenforced-primary-key:position")


@refusal("clustering.key")
def marking_a_clustering_key(path):
    return mark_field(path, "lance-schema:unenforced-clustering-key:position")


@refusal("--transaction v2")
def overlays_in_a_classic_commit(path):
    ds = write(path)
    file = ds.get_fragment(0).metadata.to_json()["files"][0]
    data_file = {
        key: file[key] for key in ["path", "fields", "column_indices", "file_major_version", "file_minor_version"]
    }
    offsets = base64.b64encode(bytes.fromhex("3a300000 01000000 0000 0000 10000000 0000")).decode()  # Roaring for {0}
    overlay = {"data_file": data_file, "shared_offset_bitmap": offsets}
    return plan(ds, {"add_overlays": {"fragment": {"committed": 0}, "overlays": [overlay]}})


# pins.md and cleanup.md


@refusal("record")
def pinning_a_version_whose_rows_moved_without_a_record(path):
    write(path).optimize.compact_files()
    return ["pin", "add", path, "--version", 1, "--ttl", "1h"]


@refusal("expired")
def renewing_an_expired_pin(path):
    write(path)
    pin = remap("pin", "add", path, "--ttl", "1h")["id"]
    ds, key = lance.dataset(path), f"remap.pin.{pin}"
    past = datetime(2020, 1, 1, tzinfo=UTC).isoformat()
    ds.update_metadata({key: json.dumps(json.loads(ds.metadata[key]) | {"created": past, "expires": past})})
    return ["pin", "renew", path, pin, "--ttl", "1h"]


@refusal("cleaned up")
def renewing_a_pin_whose_version_is_gone(path):
    write(path)
    pin = remap("pin", "add", path, "--ttl", "1h")["id"]
    lance.dataset(path).tags.delete(f"remap-pin-{pin}")
    stock_cleanup(path)
    return ["pin", "renew", path, pin, "--ttl", "2h"]


@refusal("manifest", code=1)
def cleanup_with_a_manifest_that_cannot_be_read(path):
    write(path).delete("id = 0")
    copy = shutil.copytree(path, path + ".copy")
    remap("recluster", copy, "--by", "key")
    shutil.copytree(f"{copy}/data", f"{path}/data", dirs_exist_ok=True)  # As if the job had died before its commit.
    assert remap("cleanup", path, "--older-than", "0s")["files"]
    max(Path(path, "_versions").glob("*.manifest")).write_bytes(b"damaged")  # The oldest has the highest name.
    return ["cleanup", path, "--delete", "--older-than", "0s"]


@refusal(r"\.binpb", code=1)
def cleanup_with_a_record_that_cannot_be_read(path):
    write(path)
    remap("recluster", path, "--by", "key")
    (record,) = Path(path, "_remap", "moves").iterdir()
    record.write_bytes(b"damaged")
    return ["cleanup", path, "--delete", "--older-than", "0s"]


@refusal("tree/dev/_versions", code=1)
def cleanup_with_a_manifest_of_a_branch_that_cannot_be_read(path):
    write(path).create_branch("dev")
    remap("job", "plan", path, "--by", "key")
    min(Path(path, "tree", "dev", "_versions").glob("*.manifest")).write_bytes(b"damaged")
    return ["cleanup", path, "--delete", "--older-than", "0s"]


@refusal("nothing was deleted: version 3 .*fragment reuse index", code=1)
def cleanup_with_a_history_that_cannot_be_read(path):
    write_indexed(path)
    remap("recluster", path, "--by", "key", "--defer")
    deferred = manifests.newest(path)
    remap("indexes", path)
    remap("job", "plan", path, "--by", "id")  # Without a file that may be litter, cleanup has nothing to prove.
    (row_map,) = Path(path, "_fri").iterdir()
    name = row_map.name.encode()
    deferred.write_bytes(deferred.read_bytes().replace(bytes([len(name)]) + name, b"\x7f" + name))  # A wrong length.
    return ["cleanup", path, "--delete", "--older-than", "0s"]


@refusal("leases", code=1)
def cleanup_with_a_lease_that_cannot_be_read(path):
    write(path)
    remap("job", "plan", path, "--by", "key")
    (lease,) = Path(path, "_remap", "leases").iterdir()
    lease.write_bytes(b"damaged")
    return ["cleanup", path, "--delete", "--older-than", "0s"]


# publishing.md


@refusal("stable row ids")
def deferring_with_stable_row_ids(path):
    write(path, enable_stable_row_ids=True).create_scalar_index("id", "BLOOMFILTER")
    return ["recluster", path, "--by", "key", "--defer"]


@refusal("data_storage_version")
def publishing_files_of_another_format(path):
    ds = write(path, data_storage_version="2.1")
    job = Recluster(ds, label_of=lambda key: key * 0, destinations=1)
    other = lance.write_dataset(ds.to_table(), path + ".other", data_storage_version="2.0")
    job.metadata = [other.get_fragment(0).metadata.to_json()]
    job.save()
    (file,) = Path(other.uri, "data").iterdir()
    file.rename(Path(path, "data", file.name))
    return ["publish", *job.arguments()]


@refusal("already", code=1)
def publishing_a_file_that_is_in_the_table(path):
    ds = write(path)
    job = Recluster(ds, fragments=[0], label_of=lambda key: key * 0, destinations=1)
    job.metadata = [ds.get_fragment(1).metadata.to_json()]
    job.save()
    return ["publish", *job.arguments()]


@refusal("clustering")
def publishing_a_fragment_with_a_clustering_id(path):
    job = Recluster(write(path))
    job.metadata[0]["clustering_id"] = 1
    job.save()
    return ["publish", *job.arguments()]


# commands.md


@refusal("past|beyond|has 20 rows", code=1)
def translating_an_address_past_the_end_of_its_source(path):
    write(path)
    remap("recluster", path, "--by", "key")
    addresses = beside(path, "rows.txt", "0:20\n")
    return ["translate", addresses, "--table", path, "--from-version", 1, "-o", addresses.with_name("moved.txt")]


# views.md


def view(path, *options):
    lance.write_dataset(numbered(0, 4, text=["a"] * 4, tags=[[1]] * 4, **{f"k{n}": range(4) for n in range(65)}), path)
    return ["view", "create", path, "v", *options]


@refusal('"tags"', code=1)
def a_view_by_a_list(path):
    return view(path, "--group-by", "tags", "--agg", "count(*)")


@refusal('"text"', code=1)
def a_view_that_sums_text(path):
    return view(path, "--agg", "sum(text)")


@refusal("64 keys", code=2)
def a_view_with_too_many_keys(path):
    return view(path, "--group-by", ",".join(f"k{n}" for n in range(65)), "--agg", "count(*)")


@refusal("1024 aggregates", code=2)
def a_view_with_too_many_aggregates(path):
    return view(path, "--agg", ",".join(f"count(*) as c{n}" for n in range(1025)))


@refusal("16 targets", code=2)
def a_view_with_too_many_targets(path):
    return view(path, "--agg", "count(*)", *(f"--target={path}.{n}" for n in range(17)))


@refusal("256 views, which is the limit")
def too_many_views(path):
    write(path)
    remap("view", "create", path, "v", "--agg", "count(*)")
    ds = lance.dataset(path)
    ds.update_metadata({f"remap.view.v{n}": ds.metadata["remap.view.v"] for n in range(255)})
    return ["view", "create", path, "w", "--agg", "count(*)"]


@pytest.mark.parametrize("name", REFUSALS)
def test_refused(path, name):
    prepare, cause, code = REFUSALS[name]
    assert_untouched(path, prepare(path), cause, code)


@pytest.mark.parametrize("key", ["guard_inverted", "move.x", "pin.x", "waiting.x", "view.x", "cleaned", "max_field_id"])
def test_a_plan_cannot_set_our_keys(path, key):
    arguments = plan(write(path), {"config_update": {"table_metadata": entries(f"remap.{key}", "1")}})
    assert_untouched(path, arguments, "remap's own", code=1)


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


def test_too_large_a_manifest_is_refused(path):
    write(path)
    file = manifests.newest(path)
    os.truncate(file, 2**31)  # Sparse, and too large to compare byte by byte.
    before = files(path)
    assert re.search(f"{file.name}.*limit of {2**31 - 1}", remap("recluster", path, code=4)["error"])
    assert files(path) == before
    file.unlink()


# name: its limit in bytes, and the command that reads such a file
LARGE_INPUTS = {
    "plan": (2**30, lambda ds, file: ["apply", ds.uri, file]),
    "segment": (2**28, lambda ds, file: ["indexes", ds.uri, "--adopt", file]),
    "new fragments": (
        2**31 - 1,
        lambda ds, file: ["publish", ds.uri, "--map", Recluster(ds).map, "--new-fragments", file, "--read-version", 1],
    ),
}


@pytest.mark.parametrize("name", LARGE_INPUTS)
def test_too_large_an_input_is_refused(path, tmp_path_factory, name):
    limit, command = LARGE_INPUTS[name]
    file = tmp_path_factory.mktemp("sparse") / "input.json"  # Away from the table, whose neighbours are read whole.
    file.touch()
    os.truncate(file, limit + 1)
    assert_untouched(path, command(write(path), file), f"input.json.*limit of {limit}")
    file.unlink()


@pytest.mark.parametrize("command", ["inspect", "recluster", "cleanup"])
def test_a_dynamodb_address_is_refused_before_any_request(command):
    """No table lies behind it, since the address alone decides. The endpoint is a socket of the test's own."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        endpoint = f"http://127.0.0.1:{server.getsockname()[1]}"
        options = {"endpoint": endpoint, "allow_http": "true", "region": "none"}
        options |= {"access_key_id": "test", "secret_access_key": "test"}
        flags = [f"--storage-option={key}={value}" for key, value in options.items()]
        error = remap(command, "s3+ddb://bucket/table.lance?ddbTableName=commits", *flags, code=4)["error"]
        assert re.search(r"s3\+ddb.*DynamoDB", error)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def set_flag(path, word, bit):
    """No call of pylance sets these bits, so the manifest that it wrote is edited."""
    manifests.edit(
        path, lambda fields: [*manifests.without(fields, word), (word, dict(fields).get(word, 0) | 1 << bit)]
    )


@pytest.mark.parametrize("bit", [9, 12, 13, 20, 21])
def test_an_unsupported_flag_stops_writes_and_as_a_reader_flag_everything(path, bit):
    write(path)
    set_flag(path, manifests.WRITER_FLAGS, bit)
    assert remap("inspect", path)["version"] == 1
    assert_untouched(path, ["recluster", path], f"writer flag bit {bit}")
    set_flag(path, manifests.READER_FLAGS, bit)
    assert_untouched(path, ["inspect", path], f"reader flag bit {bit}")


WRITING_COMMANDS = {
    "recluster": lambda ds: ["recluster", ds.uri],
    "job plan": lambda ds: ["job", "plan", ds.uri],
    "restore": lambda ds: ["restore", ds.uri, "--version", 1],
    "pin": lambda ds: ["pin", "add", ds.uri, "--ttl", "1h"],
    "view": lambda ds: ["view", "create", ds.uri, "v", "--agg", "count(*)"],
    "apply": lambda ds: plan(ds, {"config_update": {"config": entries("a", "b")}}),
}


@pytest.mark.parametrize("command", WRITING_COMMANDS)
def test_the_legacy_format_is_inspected_but_not_written(path, command):
    ds = write(path, data_storage_version="0.1")
    ds.delete("id = 0")
    assert remap("inspect", path)["version"] == 2
    assert_untouched(path, WRITING_COMMANDS[command](ds), r"0\.1")


# The table's first fragment has 20 rows, of which row 1 is deleted.
BAD_LABELS = {
    "out of range": (["0", "null", "7", *["0"] * 17], "row 2 of fragment 0"),
    "null on a live row": (["0", "null", "null", *["0"] * 17], "row 2 of fragment 0"),
    "too few": (["0"] * 18, "fragment 0"),
    "too many": (["0"] * 21, "fragment 0"),
}


@pytest.mark.parametrize("name", BAD_LABELS)
def test_labels_that_do_not_fit_are_refused_by_place(path, tmp_path, name):
    labels, place = BAD_LABELS[name]
    write(path).delete("id = 1")
    options = ["--table", path, "--fragments", 0, "--destinations", 2, "-o", tmp_path / "map.lance"]
    assert place in run("rowmapgen", "--labels", beside(path, "labels.txt", "\n".join(labels)), *options, code=1).stderr
    assert not (tmp_path / "map.lance").exists()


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
