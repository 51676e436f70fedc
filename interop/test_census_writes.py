"""The census of writes: each option of a write, and each way to make a table."""

import uuid
from dataclasses import replace
from pathlib import Path

import lance
import lance.file
import lance.optimize
import pyarrow as pa
import pytest
from lance import LanceDataset, LanceOperation
from lance.fragment import LanceFragment, write_fragments

from census import (
    FORMATS,
    assert_equal,
    assert_refused,
    numbered,
    parameters,
)
from census_tables import case, commit, judge, rows, write
from support import LANCE

WRITES = {}


def base(path, name, **options):
    return lance.DatasetBasePath(str(Path(path).parent / name), name=name, **options)


# Options of write_dataset that need nothing but a value.
OPTIONS = {
    "max_rows_per_file": [1, 1000],
    "max_rows_per_group": [7],
    "max_bytes_per_file": [1],
    "data_cache_bytes": [1],
    "max_page_bytes": [32],
    "mode": ["create", "append", "overwrite"],
    "data_storage_version": [*FORMATS, "stable"],
    "use_legacy_format": [False],
    "enable_v2_manifest_paths": [True, False],
    "enable_stable_row_ids": [True],
    "auto_cleanup_options": [{"interval": 1, "older_than_seconds": 0}],
    "commit_message": ["a message"],
    "transaction_properties": [{"a": "b"}],
    "schema": [rows().schema.with_metadata({"owner": "someone", "": ""})],
}
REFUSED_OPTIONS = [
    ("data_storage_version", "legacy", r"0\.1"),
    ("data_storage_version", "0.1", r"0\.1"),
    ("use_legacy_format", True, r"0\.1"),
    ("data_storage_version", "2.3", r"2\.3"),
    ("data_storage_version", "next", r"2\.3"),
]


@pytest.mark.parametrize(
    ("option", "value"),
    [(option, value) for option in OPTIONS if option in parameters(lance.write_dataset) for value in OPTIONS[option]],
)
def test_a_table_written_with_an_option_is_equal(path, option, value):
    write(path, **{option: value})
    assert_equal(path)


@pytest.mark.parametrize(("option", "value", "cause"), REFUSED_OPTIONS)
def test_the_legacy_and_the_unstable_format_are_refused(path, option, value, cause):
    lance.write_dataset(numbered(0, 60), path, max_rows_per_file=20, **{option: value})
    assert_refused(path, cause)


# A case in WRITES makes a table at a path. It returns the path of the table to judge, if that is another.


@case(WRITES, "initial_bases", "target_bases")
def data_in_a_base(path):
    write(path, initial_bases=[base(path, "one")], target_bases=["one"])


@case(WRITES, "target_all_bases")
def data_in_all_bases(path):
    write(path, initial_bases=[base(path, "one"), base(path, "two", is_dataset_root=True)], target_all_bases=True)


@case(WRITES, "add_bases")
def base_added_later(path):
    ds = write(path).add_bases([base(path, "one")])
    lance.write_dataset(rows(60, 20), ds, mode="append", target_bases=["one"])


@case(WRITES, "shallow_clone", "Clone")
def shallow_clone(path):
    ds = write(path)
    ds.shallow_clone(path + ".clone", ds.version).insert(rows(60, 20))
    return path + ".clone"


@case(WRITES, "deep_clone", since=14)
def deep_clone(path):
    ds = write(path)
    ds.deep_clone(path + ".clone", ds.version)
    return path + ".clone"


@case(WRITES, "create_branch", "branches", "tags")
def table_with_a_branch_and_a_tag(path):
    ds = write(path)
    ds.tags.create("first", 1)
    ds.create_branch("side").insert(rows(60, 20))


@case(WRITES)
def branch(path):
    side = write(path).create_branch("side")
    side.insert(rows(60, 20))
    return side.uri


@case(WRITES, "migrate_manifest_paths_v2")
def migrated_manifest_names(path):
    write(path, enable_v2_manifest_paths=False).migrate_manifest_paths_v2()


@case(WRITES, "detached")
def detached_commit(path):
    ds = write(path)
    append = LanceOperation.Append(write_fragments(rows(60, 20), ds))
    LanceDataset.commit(ds, append, read_version=ds.version, detached=True)


@case(WRITES, "create", "Overwrite")
def fragments_written_apart(path):
    fragments = [LanceFragment.create(path, rows(first, 20)) for first in [0, 20, 40]]
    LanceDataset.commit(path, LanceOperation.Overwrite(rows().schema, fragments))


@case(WRITES, since=15)
def fragments_with_metadata(path):
    ds = write(path)
    fragments = [replace(fragment, metadata={"writer": "someone"}) for fragment in write_fragments(rows(60, 20), ds)]
    commit(ds, LanceOperation.Append(fragments))


@case(WRITES, since=14)
def files_of_several_formats(path):
    write(path, data_storage_version="2.1")
    for first, version in [(60, "2.0"), (80, "2.2")]:
        lance.write_dataset(rows(first, 20), path, mode="append", data_storage_version=version)


@case(WRITES, since=14, refused=r"2\.3")
def one_file_of_the_unstable_format(path):
    write(path)
    lance.write_dataset(rows(60, 20), path, mode="append", data_storage_version="2.3")


@case(WRITES)
def deletions_as_a_bitmap(path):
    lance.write_dataset(numbered(0, 6000), path).delete("id % 100 != 0")


@case(WRITES)
def odd_column_names(path):
    names = ["with space", "Ünï", "UPPER", "upper", "a,b", 'q"uote', "_underscore", "1"]
    table = numbered(0, 60, **{name: range(number, number + 60) for number, name in enumerate(names)})
    lance.write_dataset(table.append_column("s", [[{"a.b": i} for i in range(60)]]), path, max_rows_per_file=20)


@case(WRITES, "external_blob_mode", "allow_external_blob_outside_bases", "blob_pack_file_size_threshold")
def external_blobs(path):
    outside = Path(path).parent / "outside.bin"
    outside.write_bytes(b"payload")
    table = numbered(2, 2).append_column(lance.blob_field("b"), lance.blob_array([outside.as_uri(), b"inline"]))
    options = {"allow_external_blob_outside_bases": True, "blob_pack_file_size_threshold": 100}
    lance.write_dataset(table, path, data_storage_version="2.2", external_blob_mode="reference", **options)


@case(WRITES, "lance.blob.managed", since=14)
def managed_blobs(path):
    table = numbered(2, 2).append_column(lance.blob_field("b"), lance.blob_array([b"x" * 100_000, b"inline"]))
    lance.write_dataset(table.replace_schema_metadata({"lance.blob.managed": "true"}), path, data_storage_version="2.2")


@case(WRITES)
def dropped_blobs(path):
    table = numbered(0, 4).append_column(lance.blob_field("b"), lance.blob_array([b"x" * 100_000, b"inline"] * 2))
    table = table.append_column("after", table["id"])
    lance.write_dataset(table, path, data_storage_version="2.2", max_rows_per_file=2).drop_columns(["b"])


@case(WRITES, "initialize_mem_wal", "mem_wal_writer")
def write_ahead_log(path):
    schema = pa.schema([pa.field("id", pa.int64(), False, {"lance-schema:unenforced-primary-key": "true"})])
    schema = schema.append(pa.field("key", pa.int64()))
    ds = lance.write_dataset(numbered(0, 60).cast(schema), path, max_rows_per_file=20)
    ds.initialize_mem_wal()
    with ds.mem_wal_writer(str(uuid.uuid4())) as writer:
        writer.put(numbered(60, 5).cast(schema))


@case(WRITES, "write_overlay", "DataOverlay", since=15, refused="overlay")
def overlay(path):
    ds = write(path)
    writer = ds.get_fragment(0).write_overlay(["n"])
    writer.write_batch(pa.record_batch({"_rowaddr": pa.array([1], pa.uint64()), "n": pa.array([-1], pa.int32())}))
    commit(ds, LanceOperation.DataOverlay([writer.finish()]))


@pytest.mark.parametrize("name", [name for name in WRITES if WRITES[name].since <= LANCE])
def test_a_way_to_write_a_table(path, name, monkeypatch):
    if name == "overlay":
        monkeypatch.setenv("LANCE_ENABLE_UNSTABLE_DATA_OVERLAY_FILES", "1")
    judge(WRITES[name].run(path) or path, WRITES[name].refused)


if LANCE >= 14:  # The first release whose tables may mix formats.

    def test_null_structs_in_a_newer_file_than_the_table_are_equal(path):
        write(path, data_storage_version="2.0")
        table = numbered(60, 4, s=pa.array([None, {"a": 1, "b": "b"}] * 2))
        lance.write_dataset(table, path, mode="append", data_storage_version="2.2")
        assert_equal(path, appended=rows(64, 5))
