"""The census of tables: each option of a write, each key of the config, and each call that changes a table."""

import re
import typing
import uuid
from dataclasses import dataclass, replace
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
    assert_counted,
    assert_equal,
    assert_refused,
    numbered,
    parameters,
    public_names,
    unknown_keys_in_binary,
)
from support import LANCE


def rows(first=0, count=60):
    ids = range(first, first + count)
    return numbered(
        first,
        count,
        n=pa.array([None if i % 7 == 0 else i * 3 for i in ids], pa.int32()),
        t=[f"text {i % 9}" for i in ids],
        s=[{"a": i, "b": f"b{i}"} for i in ids],
        l=[[{"x": i, "y": f"y{i}"}] * (i % 3) for i in ids],
    )


def write(path, **options):
    ds = lance.write_dataset(rows(), path, **{"max_rows_per_file": 20} | options)
    ds.delete("id % 10 = 3")
    return ds


def commit(ds, operation):
    return LanceDataset.commit(ds.uri, operation, read_version=ds.version)


def base(path, name, **options):
    return lance.DatasetBasePath(str(Path(path).parent / name), name=name, **options)


@dataclass
class Case:
    run: typing.Callable
    covers: tuple[str, ...]  # The parameters, methods and operations of pylance that the case stands for.
    since: int  # The first release of pylance that can write it.
    refused: str | None  # A pattern for the message, or None if the table must come out equal.
    formats: list[str]


WRITES, CHANGES = {}, {}


def case(registry, *covers, since=13, refused=None, formats=FORMATS):
    def register(run):
        registry[run.__name__] = Case(run, covers, since, refused, formats)
        return run

    return register


def judge(path, refused):
    if refused:
        assert_refused(path, refused)
    else:
        assert_equal(path)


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


@case(
    WRITES, "external_blob_mode", "allow_external_blob_outside_bases", "blob_pack_file_size_threshold", refused="blob"
)
def external_blobs(path):
    outside = Path(path).parent / "outside.bin"
    outside.write_bytes(b"payload")
    table = numbered(0, 2).append_column(lance.blob_field("b"), lance.blob_array([outside.as_uri(), b"inline"]))
    options = {"allow_external_blob_outside_bases": True, "blob_pack_file_size_threshold": 100}
    lance.write_dataset(table, path, data_storage_version="2.2", external_blob_mode="reference", **options)


@case(WRITES, "lance.blob.managed", since=14, refused="blob")
def managed_blobs(path):
    table = numbered(0, 2).append_column(lance.blob_field("b"), lance.blob_array([b"x" * 100_000, b"inline"]))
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


# A case in CHANGES changes a table of rows().


@case(CHANGES, "add_columns", "Merge")
def added_columns(ds):
    ds.add_columns({"twice": "n * 2"})
    ds.add_columns(lambda batch: pa.record_batch({"pair": [{"p": [i]} for i in batch["id"].to_pylist()]}))


@case(CHANGES, "merge")
def joined_column(ds):
    ds.merge(pa.table({"id": range(0, 60, 2), "joined": [f"j{i}" for i in range(30)]}), "id")


@case(CHANGES)
def columns_without_data(ds):
    kinds = [pa.int8(), pa.string(), pa.list_(pa.int8()), pa.list_(pa.float32(), 2), pa.json_(), pa.null()]
    ds.add_columns([pa.field(f"c{number}", kind) for number, kind in enumerate(kinds)])
    ds.add_columns({"cast_null": "CAST(NULL AS string)"})


@case(CHANGES, formats=["2.1", "2.2"])
def struct_without_data(ds):
    ds.add_columns(pa.field("c", pa.struct([("a", pa.int8()), ("s", pa.struct([("b", pa.string())]))])))


@case(CHANGES)
def column_with_data_in_new_fragments_only(ds):
    ds.add_columns([pa.field("c", pa.string()), pa.field("d", pa.list_(pa.int64()))])
    ds.insert(rows(60, 20).append_column("c", [["x"] * 20]).append_column("d", [[[1]] * 20]))


@case(CHANGES, "insert", "Append", formats=["2.1", "2.2"])
def append_of_some_columns(ds):
    ds.insert(numbered(60, 20))
    ds.insert(rows(80, 20).select(["t", "key", "id"]))


@case(CHANGES, formats=["2.0"], refused='"s"')
def append_without_a_struct_in_a_format_without_null_structs(ds):
    ds.insert(numbered(60, 20))


@case(CHANGES)
def append_of_some_members(ds):
    ds.insert(numbered(60, 20, s=[{"b": "only"}] * 20))


@case(CHANGES)
def append_of_some_members_in_a_list(ds):
    ds.insert(numbered(60, 20, s=rows(60, 20)["s"], l=[[{"y": "only"}]] * 20))


@case(CHANGES)
def append_in_another_order(ds):
    table = rows(60, 20).drop_columns("s").append_column("s", [[{"b": "first", "a": 2}] * 20])
    ds.insert(table.select(table.column_names[::-1]))


@case(CHANGES, formats=["2.2"])  # Earlier formats cannot add to a struct.
def added_member(ds):
    ds.add_columns(pa.table({"s": [{"c": i / 2} for i in range(ds.count_rows())]}))


@case(CHANGES, formats=["2.2"])
def added_member_in_a_list(ds):
    ds.add_columns(pa.table({"l": [[{"z": i}] * (i % 3) for i in ds.to_table()["id"].to_pylist()]}))


@case(CHANGES, formats=["2.2"])
def added_member_without_data(ds):
    ds.add_columns(pa.field("s", pa.struct([("c", pa.float64())])))


@case(CHANGES, formats=["2.2"])
def added_member_without_data_in_a_list(ds):
    ds.add_columns(pa.field("l", pa.list_(pa.struct([("z", pa.float64())]))))


@case(CHANGES, formats=["2.2"])
def members_all_replaced(ds):
    added_member(ds)
    ds.drop_columns(["s.a", "s.b"])


@case(CHANGES, formats=["2.2"])
def only_a_member_without_data_left(ds):
    ds.insert(numbered(60, 4, s=pa.array([None, {"a": 1, "b": "b"}] * 2)))
    added_member_without_data(ds)
    ds.drop_columns(["s.a", "s.b"])


@case(CHANGES, "drop_columns", "Project")
def dropped_columns(ds):
    ds.drop_columns(["n", "s"])


@case(CHANGES)
def dropped_members(ds):
    ds.drop_columns(["s.a", "l.item.x"])


@case(CHANGES)
def dropped_and_added_again(ds):
    ds.drop_columns(["l", "t"])
    ds.add_columns({"t": "id + 1"})
    ds.add_columns(pa.field("l", pa.string()))


@case(CHANGES)
def dropped_data_file(ds):
    ds.add_columns({"gone": "id + 1"})
    ds.drop_columns(["gone"])
    ds.add_columns(pa.field("same_field_id", pa.int64()))


@case(CHANGES, "alter_columns")
def renamed_columns_and_members(ds):
    for old, new in [("n", "spare"), ("t", "n"), ("spare", "t"), ("s.a", "z"), ("l.item.y", "w")]:
        ds.alter_columns({"path": old, "name": new})


@case(CHANGES)
def cast_columns(ds):
    ds.alter_columns({"path": "n", "data_type": pa.int64()}, {"path": "t", "data_type": pa.large_string()})
    ds.alter_columns({"path": "key", "data_type": pa.int16()})


@case(CHANGES)
def cast_list(ds):
    ds.add_columns(pa.table({"pair": [[i, None] for i in range(ds.count_rows())]}))
    ds.alter_columns({"path": "pair", "data_type": pa.large_list(pa.int32())})


@case(CHANGES, formats=FORMATS if LANCE >= 15 else ["2.1", "2.2"])  # Older releases cannot read the result in 2.0.
def cast_member(ds):
    ds.alter_columns({"path": "s.a", "data_type": pa.int16()})


@case(CHANGES, formats=["2.1", "2.2"])  # In 2.0 stock Lance cannot read the result.
def cast_member_in_a_list(ds):
    ds.alter_columns({"path": "l.item.x", "data_type": pa.int16()})


@case(CHANGES)
def changed_nullability(ds):
    ds.alter_columns({"path": "t", "nullable": False}, {"path": "key", "nullable": False})
    ds.alter_columns({"path": "key", "nullable": True})


@case(CHANGES, "update", "Update")
def updated_rows(ds):
    ds.update({"n": "-1", "t": "NULL"}, where="id % 4 = 0")


@case(CHANGES, "merge_insert")
def upserted_rows(ds):
    ds.merge_insert("id").when_matched_update_all().when_not_matched_insert_all().execute(rows(50, 20))


@case(CHANGES, "write_mode")
def upserted_columns(ds):
    patch = pa.table({"id": [1, 25], "t": ["new", None], "s": [{"a": -1, "b": "new"}] * 2})
    ds.merge_insert("id").when_matched_update_all().write_mode("rewrite_columns").execute(patch)


@case(CHANGES, "update_columns", "update_columns_from_stream")
def columns_updated_in_one_fragment(ds):
    fragment, fields = ds.get_fragment(1).update_columns(pa.table({"id": [25], "t": ["new"]}), left_on="id")
    commit(ds, LanceOperation.Update(updated_fragments=[fragment], fields_modified=fields))


@case(CHANGES, "merge_columns")
def column_added_to_one_fragment(ds):
    fragment, schema = ds.get_fragment(0).merge_columns({"twice": "id * 2"})
    commit(ds, LanceOperation.Merge([fragment, *(other.metadata for other in ds.get_fragments()[1:])], schema))


@case(CHANGES, "DataReplacement", "create_from_file")
def replaced_data_file(ds):
    ds.add_columns({"extra": "id"})
    with lance.file.LanceFileWriter(f"{ds.uri}/data/replacement.lance", version=ds.data_storage_version) as writer:
        writer.write_batch(pa.table({"extra": range(100, 120)}))
    file = lance.fragment.DataFile.create(ds, "replacement.lance")
    commit(ds, LanceOperation.DataReplacement([LanceOperation.DataReplacementGroup(1, file)]))


@case(CHANGES, "delete", "delete_rows", "Delete")
def deleted_fragment(ds):
    ds.delete("id >= 20 AND id < 40")


@case(CHANGES, "truncate_table")
def truncated(ds):
    ds.truncate_table()
    ds.insert(rows(60, 40))


@case(CHANGES, "restore", "Restore")
def restored(ds):
    ds.add_columns({"twice": "n * 2"})
    ds.insert(rows(60, 20))
    ds.checkout_version(2).restore()


@case(CHANGES)
def overwritten_with_another_schema(ds):
    lance.write_dataset(rows().select(["s", "key", "id"]), ds.uri, mode="overwrite", max_rows_per_file=20)


@case(CHANGES, "commit_batch")
def batch_of_appends(ds):
    LanceDataset.commit_batch(ds, [write_fragments(rows(first, 5), ds, return_transaction=True) for first in [60, 65]])


@case(CHANGES, "update_metadata", "update_schema_metadata", "update_field_metadata", "update_config", "UpdateConfig")
def changed_metadata(ds):
    ds.update_metadata({"table": "1"})
    ds.update_schema_metadata({"schema": "2"})
    ds.update_field_metadata({"t": {"lance-encoding:compression": "zstd"}, "s.a": {"member": "3"}})
    ds.update_config({"someones.key": "4"})


@case(CHANGES, refused='"a"')  # Stock Lance then reads the struct as null, or fails.
def struct_marked_as_packed_later(ds):
    ds.drop_columns(["s.b"])
    ds.update_field_metadata({"s": {"lance-encoding:packed": "true"}})


@case(CHANGES, "compact_files", "Rewrite")
def compacted(ds):
    ds.optimize.compact_files(target_rows_per_fragment=30)


@case(CHANGES, "compaction_mode")
def compacted_by_copying_pages(ds):
    lance.write_dataset(
        rows(), ds.uri, mode="overwrite", max_rows_per_file=20, data_storage_version=ds.data_storage_version
    )
    lance.dataset(ds.uri).optimize.compact_files(compaction_mode="force_binary_copy")


@case(CHANGES, "max_data_files_per_fragment", "scope", since=15)
def repacked_columns(ds):
    added_columns(ds)
    cast_columns(ds)
    ds.optimize.compact_files(max_data_files_per_fragment=2, scope="repack_columns")


@case(CHANGES, "inline_deletions", since=15)
def inlined_deletions(ds):
    ds.update_config({"lance.deletions.inline_max_bytes": "1024"})
    ds.optimize.inline_deletions()


@pytest.mark.parametrize(
    ("name", "version", "stable"),
    [
        (name, version, stable)
        for name, change in CHANGES.items()
        for version in change.formats
        for stable in [False, True]
        if change.since <= LANCE and (version == "2.2" or not stable)
    ],
)
def test_a_change_to_a_table(path, name, version, stable):
    CHANGES[name].run(write(path, data_storage_version=version, enable_stable_row_ids=stable))
    judge(path, CHANGES[name].refused)


def test_a_struct_without_data_in_a_format_without_null_structs_is_equal(path):
    struct_without_data(write(path, data_storage_version="2.0"))
    assert_equal(path, appended=rows(60, 5))


CLEANUP = "lance.auto_cleanup."
CONFIGS = {
    "cleanup": {CLEANUP + "interval": "1", CLEANUP + "older_than": "0s", CLEANUP + "retain_versions": "2"},
    "cleanup_limits": {
        CLEANUP + "referenced_branch": "true",
        CLEANUP + "delete_rate_limit": "1000",
        CLEANUP + "delete_concurrency": "1",
    },
    "cleanup_rules": {
        CLEANUP + "policy_interval": "1",
        CLEANUP + "keep_one.per_interval": "1h",
        CLEANUP + "keep_one.older_than": "1h",
    },
    "compaction": {"lance.compaction.target_rows_per_fragment": "30", "lance.compaction.batch_size": "3"},
    "inline_deletions": {"lance.deletions.inline_max_bytes": "1024"},
    "row_id_ranges": {"lance.row_ids.range_segments": "true"},
    "lineage_in_data_files": {"lance.row_lineage.spill": "true", "lance.row_lineage.inline_max_bytes": "0"},
}


# remap follows the keys for lineage, which ask for a table that releases before 14 cannot read.
@pytest.mark.parametrize("stable", [False, True])
@pytest.mark.parametrize("name", [name for name in CONFIGS if LANCE >= 14 or name != "lineage_in_data_files"])
def test_a_table_with_a_config_is_equal(path, name, stable):
    """A release that does not know a key just stores it. The writes are those that act on some key."""
    ds = write(path, enable_stable_row_ids=stable)
    ds.update_config(CONFIGS[name])
    ds.update({"n": "-1"}, where="id % 4 = 0")
    ds.optimize.compact_files()
    ds.insert(rows(60, 20))
    ds.delete("id % 10 = 5")
    assert_equal(path)


NOT_STORED = "it changes how a call works, and nothing that is stored"
NOT_A_FILE = "the table's commits go through a service, which remap does not support"
OTHER_PARAMETERS = {
    **dict.fromkeys(["data_obj", "uri"], "every case has it"),
    **dict.fromkeys(["commit_lock", "progress", "storage_options", "base_store_params", "session"], NOT_STORED),
    **dict.fromkeys(["namespace_client", "table_id"], NOT_A_FILE),
}
OTHER_METHODS = {
    **dict.fromkeys(
        """all_files base_paths centroids checkout_latest checkout_version config count_rows count_versions data_files
        data_storage_version deletion_file delta describe_indices explain_cleanup_old_versions explain_expire_versions
        filter fragment_id fragment_ids get_fragment get_fragments get_ivf_model get_row_addresses get_transactions
        get_version has_index has_stable_row_ids head index_statistics initial_storage_options io_stats_incremental
        io_stats_snapshot join join_asof lance_schema latest_storage_options latest_version list_indices max_field_id
        mem_wal_index_details metadata new_file_session num_deletions open_session optimize partition_expression
        physical_rows physical_schema prewarm_index read_blob_ranges read_blobs read_transaction remap_row_addrs
        replace_schema sample scanner schema schema_metadata session slice sort_by sql stats storage_options_accessor
        take take_blobs to_batches to_pandas to_table tracked_files uri validate version version_refs versions
        """.split(),  # noqa: SIM905
        "it only reads",
    ),
    **dict.fromkeys(
        [
            *("create_index", "create_scalar_index", "create_index_uncommitted", "commit_existing_index_segments"),
            *("merge_existing_index_segments", "merge_index_metadata", "drop_index", "optimize_indices"),
        ],
        "test_census_indexes.py",
    ),
    **dict.fromkeys(["replace_field_metadata", "replace_schema_metadata"], "an older form of update_*_metadata"),
    **dict.fromkeys(["delete_config_keys", "enable_auto_cleanup", "disable_auto_cleanup"], "a form of update_config"),
    **dict.fromkeys(["cleanup_old_versions", "expire_versions"], "it removes old versions, as every case does"),
    "commit": "the cases of each operation",
    "drop": "no table is left",
    "from_pydantic_model": "a form of write_dataset",
}
OTHER_OPERATIONS = {
    **dict.fromkeys(
        ["BaseOperation", "DataOverlayFile", "DataOverlayGroup", "DataReplacementGroup", "RewriteGroup", "UpdateMap"],
        "a part of an operation",
    ),
    **dict.fromkeys(["CreateIndex", "RewrittenIndex"], "test_census_indexes.py"),
    "UpdateMemWalState": "it changes only the details of the index that write_ahead_log has",
}
OTHER_COMPACTION_OPTIONS = {
    **dict.fromkeys(
        """target_rows_per_fragment min_bytes_per_file materialize_deletions materialize_deletions_threshold
        max_source_fragments max_source_rows max_source_bytes source_budget_mode excluded_fragment_ids
        """.split(),  # noqa: SIM905
        "it only picks the fragments",
    ),
    **dict.fromkeys(["num_threads", "batch_size", "io_buffer_size", "binary_copy_read_batch_bytes"], NOT_STORED),
    "defer_index_remap": "test_census_indexes.py",
}
OTHER_KEYS = {
    CLEANUP + "policy": "the rules of cleanup_rules in another form",
    **dict.fromkeys(["lance.blob.v", "lance.bfloat"], "the name of a type"),
    "lance.tmp": "the end of a file's name",
    **dict.fromkeys(["lance.json", "lance.seed.", "lance.zone_write_seeds."], "a name within a data file"),
    **dict.fromkeys(["lance.ivf.", "lance.pq.", "lance.sq.", "lance.hnsw.", "lance.skip_transpose"], "index options"),
    **dict.fromkeys(["lance.frag_reuse.superseded_prune"], "a property of a transaction"),
    **dict.fromkeys(
        """lance.cache. lance.encoding. lance.frag_reuse.v0_ lance.fts. lance.index lance.scalar. lance.vector
        lance.table lance.file lance.encodings lance.datafile lance.pb
        """.split(),  # noqa: SIM905
        "the name of a cache entry or of a protobuf message",
    ),
    **dict.fromkeys(
        """lance.bitmap lance.commit lance.dataset lance.fragment lance.indices lance.lance lance.mem_wal lance.optimize
        lance.progress lance.schema lance.simd_info lance.tokenize lance.write_dataset
        """.split(),  # noqa: SIM905
        "a name in Python",
    ),
    "lance.namespace.": NOT_A_FILE,
}
COVERED = {name for case in [*WRITES.values(), *CHANGES.values()] for name in case.covers}


def test_every_parameter_of_a_write_is_counted():
    assert_counted(parameters(lance.write_dataset), OPTIONS, COVERED, OTHER_PARAMETERS)


def test_every_file_format_is_counted():
    named = re.findall("'([a-z0-9.]+)'", lance.write_dataset.__annotations__["data_storage_version"].replace('"', "'"))
    assert_counted(named, OPTIONS["data_storage_version"], [value for _, value, _ in REFUSED_OPTIONS])


def test_every_method_of_a_table_is_counted(path):
    ds = write(path)
    assert_counted(
        public_names(LanceDataset) | public_names(LanceFragment) | public_names(type(ds.optimize)),
        COVERED,
        OTHER_METHODS,
    )


def test_every_operation_is_counted():
    assert_counted(public_names(LanceOperation), COVERED, OTHER_OPERATIONS)


def test_every_option_of_a_compaction_is_counted():
    assert_counted(lance.optimize.CompactionOptions.__annotations__, OPTIONS, COVERED, OTHER_COMPACTION_OPTIONS)


def test_every_key_in_the_library_is_counted():
    known = {key for config in CONFIGS.values() for key in config} | {"lance.blob.managed", *OTHER_KEYS}
    assert unknown_keys_in_binary(r"lance\.", known) == set()
