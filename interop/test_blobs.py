"""Blobs move with their rows. Stock Lance reads each the same afterwards, and after it has cleaned up."""

import json
import os
import time
from datetime import timedelta
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
import pytest
from lance.fragment import write_fragments

from census import assert_refused, numbered
from support import LANCE, files, remap, run, stock_cleanup

ROWS = 60
# By the thresholds of blob_field below: inline, null, packed, empty and dedicated. The large ones are read in pieces.
SIZES = [7, None, 300, 0, 360_000, 90, 900, 300_000, 1, 200, None]
MANAGED = {"lance.blob.managed": "true"}
SORT = ["--by", "key", "--target-rows", 25]
INLINE, PACKED, DEDICATED, EXTERNAL = range(4)


def payloads(first=0, count=ROWS, sizes=SIZES):
    chosen = [(row, sizes[row % len(sizes)]) for row in range(first, first + count)]
    return [None if size is None else np.random.default_rng(row).bytes(size) for row, size in chosen]


def blob_field(name, version="2.2"):
    if version == "2.2":
        return lance.blob_field(name, inline_size_threshold=100, dedicated_size_threshold=350_000)
    return pa.field(name, pa.large_binary(), metadata={"lance-encoding:blob": "true"})


def blob_array(values, version="2.2"):
    return lance.blob_array(values) if version == "2.2" else pa.array(values, pa.large_binary())


def blob_rows(first=0, count=ROWS, version="2.2", sizes=SIZES):
    values = blob_array(payloads(first, count, sizes), version)
    return numbered(first, count).append_column(blob_field("b", version), values)


def nested_rows(version):
    """Blobs alone, in a struct and in a list, with nulls at each level that the format has."""
    nulls = pa.array(np.arange(ROWS) % 5 == 3)
    members = [pa.array(range(ROWS)), blob_array(payloads(100), version)]
    fields = [pa.field("n", pa.int64()), blob_field("b", version)]
    struct = pa.StructArray.from_arrays(members, fields=fields, mask=None if version == "2.0" else nulls)
    table = blob_rows(version=version).append_column("s", struct)
    if version == "2.1":
        return table
    offsets = np.cumsum([0, *(0 if row % 5 == 3 else row % 3 for row in range(ROWS))]).astype("i4")
    items = blob_array(payloads(200, int(offsets[-1])), version)
    kind = pa.list_(blob_field("item", version))
    return table.append_column("l", pa.ListArray.from_arrays(offsets, items, type=kind, mask=nulls))


def write(path, table, version="2.2", metadata=None, **options):
    table = table.replace_schema_metadata(metadata)
    ds = lance.write_dataset(table, path, max_rows_per_file=20, data_storage_version=version, **options)
    ds.delete("id % 13 = 4")
    return ds


def read(ds):
    """All rows by their id, from a scan. What take_blobs gives for `b` must agree with it."""
    rows = ds.scanner(blob_handling="all_binary").to_table().to_pylist()
    present = [position for position, row in enumerate(rows) if row["b"]]
    taken = [blob.read() for blob in ds.take_blobs("b", indices=present)]
    assert taken == [rows[position]["b"] for position in present]
    return {row["id"]: row for row in rows}


def kinds(ds):
    return {row["id"]: row["b"] and row["b"]["kind"] for row in ds.to_table(["id", "b"]).to_pylist()}


def sidecars(path):
    return set(Path(path).rglob("*.blob"))


def inodes(paths):
    return {path.stat().st_ino for path in paths}


def assert_same_after_cleanup(path, want):
    stock_cleanup(path, delete_unverified=True)
    remap("cleanup", path, "--delete", "--older-than", "0s")
    assert read(lance.dataset(path)) == want
    assert remap("verify", path)["ok"]


def assert_moves(path, *options):
    before = lance.dataset(path)
    want = read(before)
    report = remap("recluster", path, *options)
    assert set(report["removed_fragments"]) == {fragment.fragment_id for fragment in before.get_fragments()}
    assert_same_after_cleanup(path, want)
    return report


WAYS = {
    "sort": SORT,
    "sort in many tasks": [*SORT, "--task-size", "1MiB"],
    "keep order": [*SORT, "--keep-order"],
    "keep order in many tasks": [*SORT, "--keep-order", "--task-size", "1MiB"],
    "compaction": [],
}


@pytest.mark.parametrize(("version", "way"), [("2.0", "sort"), ("2.1", "sort"), *(("2.2", way) for way in WAYS)])
def test_blobs_move_at_any_depth(path, version, way):
    write(path, nested_rows(version), version)
    [group] = assert_moves(path, *WAYS[way])["job"]["groups"]
    assert group["bytes"] > 2 << 20, "that is too little for many tasks"
    want = read(lance.dataset(path))
    lance.dataset(path).optimize.compact_files()
    assert read(lance.dataset(path)) == want


@pytest.mark.parametrize("version", ["2.0", "2.1", "2.2"])
def test_many_rows_and_pages_without_any_payload(path, version):
    """The first destination has only nulls in `b`, and the second only empty values."""
    count = 15_000
    values = [[None, b"", b"%d" % row * (row % 50)][row % 3] for row in range(count)]
    table = pa.table({"id": range(count), "key": np.arange(count) % 3})
    table = table.append_column(blob_field("b", version), blob_array(values, version))
    required = blob_array([b"%d" % row for row in range(count)], version)
    table = table.append_column(blob_field("required", version).with_nullable(False), required)
    lance.write_dataset(table, path, data_storage_version=version, enable_stable_row_ids=True)
    assert_moves(path, "--by", "key", "--target-rows", count // 3)


def test_lists_of_structs_of_lists(path):
    """One destination has no item at all."""
    inner = nested_rows("2.2")["l"].chunk(0)
    structs = pa.StructArray.from_arrays([inner, pa.array(range(ROWS))], ["blobs", "n"])
    offsets = [min(2 * row, ROWS) for row in range(ROWS + 1)]
    table = blob_rows().set_column(1, "key", pa.array(range(ROWS, 0, -1)))
    write(path, table.append_column("deep", pa.LargeListArray.from_arrays(offsets, structs)))
    assert_moves(path, "--by", "key", "--target-rows", 15)


def test_packs_keep_to_the_size_that_the_field_asks_for(path):
    field = blob_field("b")
    field = field.with_metadata(field.metadata | {b"lance-encoding:blob-pack-file-size-threshold": b"1000"})
    write(path, numbered(0, ROWS).append_column(field, blob_array(payloads(sizes=[300]))))
    assert_moves(path, *SORT)
    assert max(file.stat().st_size for file in sidecars(path)) == 900


def test_indexes_views_and_keys_beside_a_blob_in_a_struct(path):
    ds = write(path, nested_rows("2.2"))
    ds.create_scalar_index("s.n", "BTREE")
    ds.insert(nested_rows("2.2").set_column(0, "id", pa.array(range(ROWS, 2 * ROWS))))
    remap("view", "create", path, "sums", "--agg", "sum(s.n)")
    assert_moves(path, "--by", "s.n", "--target-rows", 25)
    ds = lance.dataset(path)
    query = ds.scanner(["id"], filter="s.n = 7")
    assert "ScalarIndexQuery" in query.explain_plan() and sorted(query.to_table()["id"].to_pylist()) == [7, 67]
    total = sum(row["s"]["n"] for row in read(ds).values() if row["s"])
    assert str(total) in run("remap", "view", "query", path, "sums").stdout.replace(",", "")


def test_each_kind_stays_and_only_inline_and_packed_ones_are_copied(path):
    ds = write(path, blob_rows())
    want = kinds(ds)
    assert set(want.values()) == {None, INLINE, PACKED, DEDICATED}
    sizes = [row["size"] for row in ds.to_table()["b"].to_pylist() if row and row["kind"] == PACKED]
    old = inodes(sidecars(path))
    # Keeps the old files, whose inodes could otherwise be given to new ones.
    ds.tags.create("old", ds.version)
    before = sidecars(path)
    report = assert_moves(path, *SORT)
    assert kinds(lance.dataset(path)) == want
    linked = {file for file in sidecars(path) - before if file.stat().st_ino in old}
    assert len(linked) == list(want.values()).count(DEDICATED)
    assert sum(file.stat().st_size for file in sidecars(path) - before - linked) == sum(sizes)
    data_files = [file for fragment in lance.dataset(path).get_fragments() for file in fragment.data_files()]
    assert report["bytes_written"] == sum(sizes) + sum(file.file_size_bytes for file in data_files)


def test_stock_cleanup_spares_the_links_of_a_running_job(path):
    want = read(write(path, blob_rows()))
    long_ago = time.time() - 30 * 86400
    for file in sidecars(path):
        os.utime(file, (long_ago, long_ago))
    remap("job", "plan", path, *SORT)
    remap("job", "work", path)
    before = sidecars(path)
    lance.dataset(path).cleanup_old_versions(timedelta(0), error_if_tagged_old_versions=False)
    assert sidecars(path) == before
    remap("job", "commit", path)
    assert_same_after_cleanup(path, want)


@pytest.mark.parametrize("metadata", [None, MANAGED])
def test_a_job_in_stages_spills_no_payload_and_follows_a_late_deletion(path, metadata):
    field = lance.blob_field("b", dedicated_size_threshold=100_000)
    values = blob_array(payloads(sizes=[60_000, 60_000, 70_000, 60_000, None, 60_000, 110_000]))
    write(path, numbered(0, ROWS).append_column(field, values), metadata=metadata)
    remap("job", "plan", path, *SORT, "--task-size", "1MiB", "--pin")
    for stage in ["label", "scatter", "write", "index"]:
        for shard in ["0/2", "1/2"]:
            remap("job", "work", path, "--stage", stage, "--shard", shard)
        if stage == "scatter":
            spills = [file.stat().st_size for file in Path(path).glob("_remap/jobs/*/spill*/*")]
            assert 0 < sum(spills) < 60_000
    lance.dataset(path).delete("id % 8 = 3")
    want = read(lance.dataset(path))
    lance.dataset(path).cleanup_old_versions(timedelta(0), error_if_tagged_old_versions=False)
    remap("job", "commit", path)
    assert_same_after_cleanup(path, want)


@pytest.mark.parametrize("version", ["2.1", "2.2"])
def test_updated_blobs_with_stable_row_ids(path, version):
    ds = write(path, blob_rows(version=version), version, enable_stable_row_ids=True)
    ds.merge_insert("id").when_matched_update_all().when_not_matched_insert_all().execute(blob_rows(50, 20, version))
    others = blob_rows(7, 20, version).select(["id", "b"]).set_column(0, "id", pa.array(range(10, 30)))
    lance.dataset(path).merge_insert("id").when_matched_update_all().execute(others)
    want = read(lance.dataset(path))
    assert remap("maintain", path, "--by", "key", "--target-size", "500KB")["bytes_written"] > 0
    assert remap("maintain", path)["bytes_written"] == 0
    assert_same_after_cleanup(path, want)


def test_a_task_whose_sidecar_is_gone_is_done_again(path):
    want = read(write(path, blob_rows()))
    before = sidecars(path)
    remap("job", "plan", path, *SORT)
    remap("job", "work", path)
    min(sidecars(path) - before).unlink()
    assert "is not done" in run("remap", "job", "commit", path, code=1).stderr
    remap("job", "work", path)
    remap("job", "commit", path)
    folders = {file.parent.name for file in sidecars(path) - before}
    assert folders == {Path(fragment.data_files()[0].path).stem for fragment in lance.dataset(path).get_fragments()}
    assert_same_after_cleanup(path, want)


@pytest.mark.parametrize("in_base", [False, True])
@pytest.mark.parametrize("removal", ["abort", "cleanup"])
def test_an_abandoned_job_leaves_no_sidecars(path, tmp_path, removal, in_base):
    base = {"initial_bases": [lance.DatasetBasePath(str(tmp_path / "base"), name="b")], "target_bases": ["b"]}
    want = read(write(path, blob_rows(), **(base if in_base else {})))
    before = sidecars(tmp_path)
    remap("job", "plan", path, *SORT)
    remap("job", "work", path)
    assert sidecars(tmp_path) > before
    if removal == "abort":
        remap("job", "abort", path)
    else:
        for lease in Path(path).glob("_remap/leases/*.json"):
            lease.write_text('{"format": 1, "expires": "2020-01-01T00:00:00Z"}')
        for pin in remap("pin", "list", path)["pins"]:
            remap("pin", "release", path, pin["id"])
        remap("cleanup", path, "--delete", "--older-than", "0s")
    assert sidecars(tmp_path) == before
    assert_moves(path, *SORT)
    assert read(lance.dataset(path)) == want


@pytest.mark.parametrize("metadata", [None, MANAGED])
def test_a_destination_that_is_too_large_is_cut(path, metadata):
    # All large payloads have the lowest keys, which the average of a fragment hides.
    table = numbered(0, ROWS)
    sizes = [[40_000, 70_000, 300_000][row % 3] if key < 30 else 5 for row, key in enumerate(table["key"].to_pylist())]
    field = lance.blob_field("b", dedicated_size_threshold=200_000)
    write(path, table.append_column(field, blob_array(payloads(sizes=sizes))), metadata=metadata)
    report = assert_moves(path, "--by", "key", "--target-size", "150KB")
    fragments = lance.dataset(path).get_fragments()
    assert len(fragments) > report["job"]["groups"][0]["destinations"]
    for fragment in fragments:
        copied = [row["size"] for row in fragment.to_table()["b"].to_pylist() if row["kind"] in (INLINE, PACKED)]
        assert sum(copied) <= 150_000


@pytest.mark.parametrize("in_base", [False, True])
def test_external_blobs_are_not_read(path, tmp_path, in_base):
    outside = tmp_path / "media" / "outside.bin"
    outside.parent.mkdir()
    outside.write_bytes(b"0123456789")
    values = [outside.as_uri(), lance.Blob.from_uri(outside.as_uri(), position=2, size=3), b"inline"] * 20
    table = numbered(0, ROWS).append_column(blob_field("b"), lance.blob_array(values))
    bases = [lance.DatasetBasePath(outside.parent.as_uri(), name="media")] if in_base else None
    want = read(write(path, table, initial_bases=bases, allow_external_blob_outside_bases=not in_base))
    away = outside.rename(tmp_path / "away.bin")
    remap("recluster", path, *SORT)
    away.rename(outside)
    assert_same_after_cleanup(path, want)
    assert set(kinds(lance.dataset(path)).values()) == {INLINE, EXTERNAL}


@pytest.mark.parametrize("version", ["2.0", "2.1", "2.2"])
def test_blobs_in_only_some_fragments(path, version):
    ds = write(path, numbered(0, 40), version)
    ds.add_columns(blob_field("b", version))
    ds.insert(blob_rows(40, 20, version))
    want = {row["id"]: row["b"] for row in numbered(0, 40).append_column("b", pa.nulls(40)).to_pylist()}
    want |= dict(zip(range(40, 60), payloads(40, 20), strict=True))
    remap("recluster", path, "--by", "id", "--target-rows", 15)
    stock_cleanup(path, delete_unverified=True)
    found = {number: row["b"] for number, row in read(lance.dataset(path)).items()}
    assert found == {number: value for number, value in want.items() if number >= 40 or number % 13 != 4}


@pytest.mark.skipif(LANCE < 14, reason="a table has one file format before release 14")
@pytest.mark.parametrize(("version", "moved"), [("2.0", "0-1"), ("2.1", "0-1"), ("2.1", "0-2")])
def test_blobs_of_version_1_in_a_table_that_went_on_to_version_2(path, version, moved):
    ds = write(path, blob_rows(0, 40, version), version)
    ds = lance.write_dataset(blob_rows(40, 20, version), ds, mode="append", data_storage_version="2.2")
    assert len({file.file_minor_version for fragment in ds.get_fragments() for file in fragment.data_files()}) == 2
    want = read(ds)
    assert remap("recluster", path, *SORT, "--fragments", moved)["removed_fragments"][:2] == [0, 1]
    assert_same_after_cleanup(path, want)


@pytest.mark.parametrize(("version", "key"), [("2.1", "b"), ("2.2", "b"), ("2.2", "b.uri")])
def test_a_blob_is_no_key(path, version, key):
    write(path, blob_rows(version=version, sizes=[7]), version)
    before = files(path)
    assert "is a blob" in run("remap", "job", "plan", path, "--by", key, code=1).stderr
    assert files(path) == before


@pytest.mark.parametrize("version", ["2.1", "2.2"])
def test_an_index_on_a_blob_stops_a_move_until_it_is_withdrawn(path, version):
    write(path, blob_rows(version=version, sizes=[7, None]), version).create_scalar_index("b", "ZONEMAP")
    assert_refused(path, 'index "b_idx".*blob columns')
    assert_moves(path, *SORT, "--withdraw", "b_idx")


def test_a_list_of_version_1_that_stock_lance_cannot_read_is_refused(path):
    write(path, nested_rows("2.0").select(["id", "key", "l"]).filter(pa.array(np.arange(ROWS) % 15 == 1)), "2.1")
    assert_refused(path, 'column "l".*blobs of version 1 in a list')


def opt_in(path):
    lance.dataset(path).update_schema_metadata(MANAGED)


def test_a_managed_table_copies_no_sidecar(path):
    """Before release 14 the key means nothing, and stock cleanup would not follow a reference."""
    ds = write(path, blob_rows(0, 40))
    opt_in(path)
    lance.dataset(path).insert(blob_rows(40, 20))
    want, before = read(lance.dataset(path)), sidecars(path)
    remap("recluster", path, *SORT)
    assert (sidecars(path) == before) == (LANCE >= 14)
    assert_same_after_cleanup(path, want)
    assert set(kinds(lance.dataset(ds.uri)).values()) == {None, INLINE, *([4] if LANCE >= 14 else [PACKED, DEDICATED])}
    # Stock cleanup takes the managed blobs of deleted rows.
    lance.dataset(path).delete("id % 2 = 0")
    stock_cleanup(path, delete_unverified=True)
    assert remap("verify", path)["ok"]
    assert_moves(path, "--by", "id")


def test_our_sidecars_stay_while_managed_blobs_lie_in_them(path):
    want = read(write(path, blob_rows()))
    before = sidecars(path)
    remap("recluster", path, *SORT)
    ours = sidecars(path) - before
    opt_in(path)
    lance.dataset(path).optimize.compact_files()
    assert_same_after_cleanup(path, want)
    assert not any(file.parent.with_suffix(".lance").exists() for file in ours)
    assert sidecars(path) & ours == (ours if LANCE >= 14 else set())


@pytest.mark.skipif(LANCE < 14, reason="managed blobs came with release 14")
def test_cleanup_deletes_no_sidecar_if_it_cannot_read_the_descriptors(path):
    write(path, blob_rows())
    remap("recluster", path, *SORT)
    opt_in(path)
    remap("recluster", path, "--by", "id")
    stock_cleanup(path, delete_unverified=True)
    before = sidecars(path)
    [data_file] = Path(path).glob("data/*.lance")
    os.truncate(data_file, 10)
    assert "nothing was deleted" in remap("cleanup", path, "--delete", "--older-than", "0s", code=1)["error"]
    assert before and sidecars(path) == before


@pytest.mark.parametrize("metadata", [None, MANAGED])
@pytest.mark.parametrize("place", ["clone", "branch", "base"])
def test_blobs_in_other_places(path, tmp_path, place, metadata):
    base = {"initial_bases": [lance.DatasetBasePath(str(tmp_path / "base"), name="b")], "target_bases": ["b"]}
    ds = write(path, blob_rows(), metadata=metadata, **(base if place == "base" else {}))
    want, before = read(ds), sidecars(tmp_path)
    moved = path
    if place == "clone":
        moved = ds.shallow_clone(str(tmp_path / "clone.lance"), ds.version).uri
    if place == "branch":
        ds.create_branch("side")
        remap("recluster", f"{path}/tree/side", *SORT)
    remap("recluster", moved, *SORT)
    assert (sidecars(tmp_path) == before) == (metadata is not None and LANCE >= 14)
    assert_same_after_cleanup(moved, want)
    assert_same_after_cleanup(path, want)
    if place == "branch":
        assert read(lance.dataset(path).checkout_version(("side", None))) == want


def test_managed_blobs_in_the_root_follow_their_rows_to_a_base(path, tmp_path):
    base = {"initial_bases": [lance.DatasetBasePath(str(tmp_path / "base"), name="b")], "target_bases": ["b"]}
    ds = lance.write_dataset(
        numbered(0, ROWS).replace_schema_metadata(MANAGED), path, data_storage_version="2.2", **base
    )
    ds.add_columns(blob_rows().select(["b"]).to_reader())
    assert sidecars(path)
    assert_moves(path, *SORT)
    assert not sidecars(path)


@pytest.mark.parametrize("damage", ["is missing", "but a blob in it ends"])
@pytest.mark.parametrize("size", [300, 360_000])
def test_a_damaged_sidecar_is_a_fault_and_stops_a_job(path, size, damage):
    ds = lance.write_dataset(blob_rows(count=6, sizes=[size]), path, data_storage_version="2.2")
    victim = min(sidecars(path))
    if damage == "is missing":
        victim.unlink()
    else:
        os.truncate(victim, victim.stat().st_size - 1)
    [fault] = remap("verify", path, code=1)["faults"]
    assert fault["kind"] == "blob" and victim.name in fault["message"] and damage in fault["message"]
    assert victim.name in run("remap", "recluster", path, *SORT, code=1).stderr
    assert lance.dataset(path).get_fragments()[0].data_files() == ds.get_fragments()[0].data_files()


def test_a_version_that_has_lost_a_sidecar_is_not_restored(path):
    ds = write(path, blob_rows())
    want, victim = read(ds), max(sidecars(path), key=lambda file: (file.stat().st_size != 360_000, file))
    remap("recluster", path, *SORT)
    away = victim.rename(Path(path).with_name("away"))
    assert f"{victim.name} is missing" in remap("restore", path, "--version", ds.version, code=1)["error"]
    away.rename(victim)
    remap("restore", path, "--version", ds.version)
    assert_same_after_cleanup(path, want)


def test_maintain_counts_the_payloads_against_its_budget(path):
    table = numbered(0, ROWS).append_column(lance.blob_field("b"), blob_array(payloads(sizes=[100_000])))
    want = read(lance.write_dataset(table, path, max_rows_per_file=4, data_storage_version="2.2"))
    planned = remap("maintain", path, "--by", "key", "--dry-run")["bytes_written"]
    assert ROWS * 100_000 <= planned < ROWS * 110_000
    before = set(files(path))
    report = remap("maintain", path, "--by", "key", "--budget", "3MB")
    written = sum(file.stat().st_size for file in set(files(path)) - before if file.suffix in (".blob", ".lance"))
    assert 0 < written == report["bytes_written"] <= 3_000_000
    assert_same_after_cleanup(path, want)


def publish_reversed(path, values, version, code=0, metadata=None, **options):
    """Stock Lance writes all rows in reverse, with those values as their blobs."""
    ds = lance.dataset(path)
    old, new = Path(path).with_name("old.txt"), Path(path).with_name("new.json")
    addresses = ds.to_table(["id"], with_row_address=True)["_rowaddr"].to_pylist()
    old.write_text("".join(f"{address}\n" for address in reversed(addresses)))
    table = numbered(0, ROWS)[::-1].append_column(blob_field("b", version), blob_array(values[::-1], version))
    options = {"data_storage_version": version} | options
    [fragment] = write_fragments(table.replace_schema_metadata(metadata), path, **options)
    new.write_text(json.dumps([fragment.to_json()]))
    inputs = ["--old-addresses", old, "--new-fragments", new, "--read-version", ds.version]
    return remap("publish", path, *inputs, code=code)


def assert_publish_compares(path, version, **options):
    want = read(lance.dataset(path))
    values = [row["b"] for row in want.values()]
    wrong = [*values[:51], values[51][:-1] + bytes([values[51][-1] ^ 1]), *values[52:]]
    assert 'but they differ in column "b"' in publish_reversed(path, wrong, version, code=1, **options)["error"]
    assert not publish_reversed(path, values, version, **options).get("warnings")
    assert_same_after_cleanup(path, want)


@pytest.mark.parametrize("version", ["2.1", "2.2"])
def test_publish_compares_payloads(path, version):
    lance.write_dataset(blob_rows(version=version), path, data_storage_version=version)
    assert_publish_compares(path, version)


@pytest.mark.parametrize("version", ["2.0", "2.1", "2.2"])
def test_publish_compares_payloads_that_only_some_fragments_have(path, version):
    ds = lance.write_dataset(numbered(0, 40), path, data_storage_version=version)
    ds.add_columns(blob_field("b", version))
    ds.insert(blob_rows(40, 20, version))
    assert_publish_compares(path, version)


@pytest.mark.skipif(LANCE < 14, reason="a table has one file format before release 14")
def test_publish_compares_payloads_of_a_field_that_went_on_to_version_2(path):
    ds = lance.write_dataset(blob_rows(0, 40, "2.1"), path, data_storage_version="2.1")
    lance.write_dataset(blob_rows(40, 20, "2.1"), ds, mode="append", data_storage_version="2.2")
    assert_publish_compares(path, "2.1", data_storage_version="2.2")


@pytest.mark.skipif(LANCE < 14, reason="a table has one file format before release 14")
def test_publish_does_not_turn_a_field_into_version_2(path):
    ds = lance.write_dataset(blob_rows(0, 40, "2.1"), path, data_storage_version="2.1")
    lance.write_dataset(numbered(40, 20), ds, mode="append", data_storage_version="2.2")
    values = [*payloads(0, 40), *[None] * 20]
    report = publish_reversed(path, values, "2.1", code=1, data_storage_version="2.2")
    assert "write the fragments with the table's schema" in report["error"]


@pytest.mark.skipif(LANCE < 14, reason="managed blobs came with release 14")
def test_publish_refuses_managed_blobs_that_stock_cleanup_would_delete(path):
    ds = lance.write_dataset(blob_rows(), path, data_storage_version="2.2")
    report = publish_reversed(path, payloads(), "2.2", code=1, metadata=MANAGED, mode="overwrite")
    assert "has not opted in" in report["error"]
    assert lance.dataset(path).get_fragments()[0].data_files() == ds.get_fragments()[0].data_files()


@pytest.mark.skipif(LANCE < 14, reason="a table has one file format before release 14")
def test_version_1_never_goes_into_a_newer_format_beside_it(path):
    ds = write(path, blob_rows(0, 40, "2.1"), "2.1")
    lance.write_dataset(numbered(40, 20), ds, mode="append", data_storage_version="2.2")
    assert_refused(path, "version 1 cannot go into file format 2.2.*--fragments")
    remap("recluster", path, *SORT, "--fragments", "0-1")
    lance.dataset(path).delete("id = 5")
    want = read(lance.dataset(path))
    lance.dataset(path).update({"key": "key"}, where="id = 6")
    lance.dataset(path).optimize.compact_files()
    assert read(lance.dataset(path)) == want


@pytest.mark.parametrize("metadata", [None, MANAGED])
def test_publish_takes_nested_blobs_unless_a_sidecar_is_missing(path, tmp_path, metadata):
    table = nested_rows("2.2").replace_schema_metadata(metadata)
    ds = write(path, table, metadata=metadata)
    want, before = read(ds), sidecars(path)
    moved = ds.to_table(["id"], with_row_address=True)[::-1]
    old, new = tmp_path / "old.txt", tmp_path / "new.json"
    old.write_text("".join(f"{address}\n" for address in moved["_rowaddr"].to_pylist()))
    [fragment] = write_fragments(table.take(moved["id"]), path, data_storage_version="2.2")
    new.write_text(json.dumps([fragment.to_json()]))
    command = ["publish", path, "--old-addresses", old, "--new-fragments", new, "--read-version", ds.version]
    victim = min(sidecars(path) - before)
    away = victim.rename(tmp_path / "away")
    assert victim.name in remap(*command, code=1)["error"]
    away.rename(victim)
    assert not remap(*command)["warnings"]
    assert_same_after_cleanup(path, want)
