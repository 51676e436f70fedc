"""For each classic operation: stock Lance commits it, we apply its translation, and the manifests agree."""

import json
import uuid

import lance
import pyarrow as pa
import pytest
from lance import LanceDataset, LanceOperation
from lance.file import LanceFileWriter
from lance.fragment import DataFile

from support import LANCE, add_index, make_table, rows, run


def column_file(ds, n):
    name = f"{uuid.uuid4()}.lance"
    with LanceFileWriter(f"{ds.uri}/data/{name}", version=ds.data_storage_version) as writer:
        writer.write_batch(pa.table({"num": range(n)}))
    return DataFile.create(ds, name)


def commit(ds, operation):
    LanceDataset.commit(ds.uri, operation, read_version=ds.version)


def replace_data(ds):
    commit(ds, LanceOperation.DataReplacement([LanceOperation.DataReplacementGroup(1, column_file(ds, 500))]))


def overlay(ds):
    overlays = [LanceOperation.DataOverlayFile(column_file(ds, 2), [3, 9])]
    commit(ds, LanceOperation.DataOverlay([LanceOperation.DataOverlayGroup(1, overlays)]))


def update_columns(ds):
    fragment, fields = ds.get_fragment(1).update_columns(pa.table({"id": [700], "num": [1]}), "id")
    commit(
        ds, LanceOperation.Update(updated_fragments=[fragment], fields_modified=fields, update_mode="rewrite_columns")
    )


def upsert(ds):
    ds.merge_insert("id").when_matched_update_all().when_not_matched_insert_all().execute(rows(1990, 20))


def second_segment_emptied(ds):
    ds.insert(rows(3000, 50))
    ds.optimize.optimize_indices(num_indices_to_merge=0)
    ds.delete("id >= 3000")


def compacted_sstables(ds):
    ds.initialize_mem_wal()
    ds = lance.dataset(ds.uri)
    log = {"dir_id": ds.mem_wal_index_details()["dir_id"]} if LANCE >= 15 else {}
    merge = ds.merge_insert("id").when_not_matched_insert_all()
    merge.mark_sstables_as_compacted([lance.CompactedSsTable(str(uuid.uuid4()), 3)], **log).execute(rows(5000, 5))


def inline_deletions(ds):
    ds.update_config({"lance.deletions.inline_max_bytes": "4096"})
    ds.delete("id = 3")
    ds.optimize.inline_deletions()


CHANGES = {
    "append": ("Append", lambda ds: ds.insert(rows(3000, 50))),
    "delete": ("Delete", lambda ds: ds.delete("id < 600")),
    "delete_a_segments_rows": ("Delete", second_segment_emptied),
    "overwrite": ("Overwrite", lambda ds: lance.write_dataset(rows(0, 5).drop_columns("key"), ds, mode="overwrite")),
    "create_index": ("CreateIndex", lambda ds: add_index(ds, "inverted")),
    "replace_index": ("CreateIndex", lambda ds: add_index(ds, "btree", replace=True)),
    "drop_index": ("CreateIndex", lambda ds: ds.drop_index("btree")),
    "compact": ("Rewrite", lambda ds: ds.optimize.compact_files(target_rows_per_fragment=900)),
    "add_column": ("Merge", lambda ds: ds.add_columns({"twice": "id * 2"})),
    "add_null_struct": ("Merge", lambda ds: ds.add_columns(pa.field("s", pa.struct({"a": pa.int8()})))),
    "retype": ("Merge", lambda ds: ds.alter_columns({"path": "zone", "data_type": pa.int32()})),
    "drop_columns": ("Project", lambda ds: ds.drop_columns(["tags", "num"])),
    "alter_column": ("Project", lambda ds: ds.alter_columns({"path": "id", "name": "n", "nullable": False})),
    "update": ("Update", lambda ds: ds.update({"num": "1"}, where="id < 600")),
    "upsert": ("Update", upsert),
    "update_columns": ("Update", update_columns),
    "compacted_sstables": ("Update", compacted_sstables),
    "config": ("UpdateConfig", lambda ds: ds.update_config({"a": "b"})),
    "table_metadata": ("UpdateConfig", lambda ds: ds.update_metadata({"a": "b"}, replace=True)),
    "schema_metadata": ("UpdateConfig", lambda ds: ds.update_schema_metadata({"a": "b"})),
    "field_metadata": ("UpdateConfig", lambda ds: ds.update_field_metadata({"num": {"a": "b"}})),
    "replace_data": ("DataReplacement", replace_data),
    "overlay": ("DataOverlay", overlay),
    "add_base": ("UpdateBases", lambda ds: ds.add_bases([lance.DatasetBasePath(ds.uri + ".base", name="b")])),
    "restore": ("Restore", lambda ds: ds.checkout_version(2).restore()),
}
if LANCE >= 15:
    CHANGES["inline_deletions"] = ("Delete", inline_deletions)


@pytest.mark.parametrize("stable", [False, True], ids=["addresses", "stable_row_ids"])
@pytest.mark.parametrize("change", CHANGES)
def test_parity(path, monkeypatch, change, stable):
    monkeypatch.setenv("LANCE_ENABLE_UNSTABLE_DATA_OVERLAY_FILES", "1")
    operation, make_change = CHANGES[change]
    ds = make_table(path, ["btree", "bitmap"], enable_stable_row_ids=stable)
    first = ds.version + 1
    make_change(ds)
    # This also compares the ReserveFragments that comes before a Rewrite.
    for version in range(first, lance.dataset(path).version + 1):
        both = json.loads(run("parity", path, version).stdout)
        if stable and change == "update" and LANCE < 15:
            # Its BITMAP holds row ids, so stock lets it claim the updated rows' fragment too. No action
            # says which columns an update left alone, so we leave that fragment to a scan.
            (bitmap,) = [segment for segment in both["stock"]["segments"].values() if segment[1]["name"] == "bitmap"]
            assert bitmap[0] == "{0,1,2,3,4}"
            bitmap[0] = "{0,1,2,3}"
        assert both["ours"] == both["stock"], both["operation"]
    assert both["operation"] == operation
