"""No stored value is ever replaced by a null: a column is copied, known to be dropped, or stops the job."""

import json
import shutil

import lance
import pyarrow as pa
import pytest
from lance.fragment import DataFile, FragmentMetadata, LanceFragment

from support import ROOT, files, remap, run, stock_cleanup

PAYLOADS = [bytes([i]) * 100_000 for i in range(4)]


def write_blobs(path):
    field, values = lance.blob_field("image"), lance.blob_array(PAYLOADS)
    table = pa.table([pa.array(range(4)), values], schema=pa.schema([("id", pa.int64()), field]))
    return lance.write_dataset(table, path, max_rows_per_file=2, data_storage_version="2.2")


def test_a_dropped_blob_column_stops_nothing(path):
    write_blobs(path).drop_columns(["image"])
    assert remap("recluster", path)["status"] == "committed"
    assert lance.dataset(path).to_table().to_pydict() == {"id": [0, 1, 2, 3]}


def test_a_blob_column_without_data_is_no_loss(path):
    ds = lance.write_dataset(pa.table({"id": range(4)}), path, max_rows_per_file=2, data_storage_version="2.2")
    ds.add_columns(lance.blob_field("image"))
    assert remap("recluster", path)["status"] == "committed"
    assert remap("verify", path)["ok"]
    lance.dataset(path).insert(pa.table({"id": [4]}))
    stock_cleanup(path)
    assert remap("verify", path)["ok"]


def test_publish_refuses_fragments_without_the_blobs(path, tmp_path):
    ds = write_blobs(path)
    fragment = LanceFragment.create(path, ds.to_table(columns=["id"]), data_storage_version="2.2", mode="create")
    (tmp_path / "fragments.json").write_text(json.dumps([fragment.to_json()]))
    (tmp_path / "labels.txt").write_text("0\n" * 4)
    run("rowmapgen", "--labels", tmp_path / "labels.txt", "-o", tmp_path / "map.lance", "--table", path)
    inputs = ["--map", tmp_path / "map.lance", "--new-fragments", tmp_path / "fragments.json", "--read-version", 1]
    assert 'no data for field 1 ("image")' in run("remap", "publish", path, *inputs, code=1).stderr
    assert lance.dataset(path).version == 1


# How a file of (id, s.a, s.b), with the field ids 0, 2 and 3, might be listed in a form that remap does not know.
@pytest.mark.parametrize(
    ("fields", "columns", "message"),
    [
        ([0, 2], [0, 1], "gives its column 2 to no field"),
        ([0, 2, 3], [], "lists 3 fields for it, but says of 0"),
    ],
)
def test_a_physical_column_that_would_not_be_copied_stops_the_job(path, fields, columns, message):
    rows = pa.table({"id": range(4), "s": [{"a": i, "b": -i} for i in range(4)]})
    ds = lance.write_dataset(rows, path, max_rows_per_file=2, data_storage_version="2.1")
    first, second = (fragment.metadata for fragment in ds.get_fragments())
    odd = FragmentMetadata(0, [DataFile(first.files[0].path, fields, columns, 2, 1)], 2)
    lance.LanceDataset.commit(path, lance.LanceOperation.Overwrite(ds.schema, [odd, second]), read_version=1)
    before = files(path)
    error = run("remap", "recluster", path, code=4).stderr
    assert message in error and first.files[0].path in error
    assert files(path) == before


@pytest.fixture
def harmed(path):
    shutil.copytree(ROOT / "testdata/tables/lost_blobs15.lance", path)
    return path


def loss_in(path):
    (fault,) = remap("verify", path, code=1)["faults"]
    assert fault["kind"] == "lost_column" and '"image"' in fault["message"]
    return fault["message"]


def test_verify_names_the_version_that_has_the_blobs(harmed):
    lance.dataset(harmed).insert(pa.table({"id": [4]}))
    assert "remap restore --version 1" in loss_in(harmed)
    remap("restore", harmed, "--version", 1)
    assert remap("verify", harmed)["ok"]
    restored = lance.dataset(harmed).take_blobs("image", indices=[0, 1, 2, 3])
    assert [blob.read() for blob in restored] == [bytes([i]) * 100 for i in range(4)]
    remap("restore", harmed, "--version", 2)
    assert "remap restore --version 1" in loss_in(harmed)


def test_verify_finds_the_loss_after_stock_has_rewritten_the_nulls(harmed):
    lance.dataset(harmed).delete("id < 2")
    assert lance.dataset(harmed).optimize.compact_files().fragments_removed == 1
    assert "remap restore --version 1" in loss_in(harmed)


@pytest.mark.parametrize("appended", [False, True])
def test_verify_finds_the_loss_after_a_cleanup(harmed, appended):
    if appended:
        lance.dataset(harmed).insert(pa.table({"id": [4]}))
    stock_cleanup(harmed)
    message = loss_in(harmed)
    assert "only a backup" in message and "restore" not in message
    lance.dataset(harmed).drop_columns(["image"])
    assert remap("verify", harmed)["ok"]


@pytest.mark.parametrize("version", ["2.1", "2.2"])
@pytest.mark.parametrize("lengths", [(1, 3, 2, 2, 1, 4), (2, 0, 2, 2, 2, 2)], ids=["uneven", "one_empty"])
def test_members_of_a_list_in_two_files_stay_with_their_rows(path, version, lengths):
    """The later file has filler for the rows that were deleted by then, so its lists are not as long as the first's."""
    lists = [[{"x": 10 * row + i, "y": -10 * row - i} for i in range(n)] for row, n in enumerate(lengths)]
    ds = lance.write_dataset(pa.table({"id": range(6), "l": lists}), path, data_storage_version=version)
    ds.delete("id IN (1, 4)")
    ds.alter_columns({"path": "l.item.x", "data_type": pa.int16()})
    assert remap("recluster", path)["status"] == "committed"
    assert lance.dataset(path).to_table()["l"].to_pylist() == [lists[row] for row in (0, 2, 3, 5)]


def test_a_file_of_format_2_0_with_only_the_shape_of_a_column_is_no_loss(path):
    rows = pa.table({"id": range(4), "s": [{"a": i, "b": -i} for i in range(4)]})
    ds = lance.write_dataset(rows, path, max_rows_per_file=2, data_storage_version="2.0")
    ds.alter_columns({"path": "s.a", "data_type": pa.int32()})
    ds.drop_columns(["s.a"])
    assert remap("recluster", path)["status"] == "committed"
    assert lance.dataset(path).to_table()["s"].to_pylist() == [{"b": -i} for i in range(4)]


def test_a_blob_column_that_was_added_after_an_old_rewrite_is_no_loss(harmed):
    lance.dataset(harmed).drop_columns(["image"])
    lance.dataset(harmed).add_columns(pa.field("n", pa.int8()))  # takes the dropped column's id
    lance.dataset(harmed).add_columns(lance.blob_field("later"))
    assert remap("verify", harmed)["ok"]


def test_blobs_that_were_put_back_are_no_fault(harmed):
    rows = pa.table([pa.array(range(4)), lance.blob_array(PAYLOADS)], schema=lance.dataset(harmed).schema)
    lance.dataset(harmed).merge_insert("id").when_matched_update_all().execute(rows.slice(0, 2))
    assert "remap restore --version 1" in loss_in(harmed)
    lance.dataset(harmed).merge_insert("id").when_matched_update_all().execute(rows.slice(2))
    report = remap("verify", harmed)
    assert report["ok"] and 'lost the values of column "image"' in report["notes"][0]


def test_a_job_on_harmed_fragments_points_to_verify(harmed):
    assert "run remap verify" in run("remap", "recluster", harmed, "--by", "id", "--target-rows", 1).stderr
    assert "remap restore --version 1" in loss_in(harmed)
