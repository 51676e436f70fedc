"""Feature flags, the guard, staged manifests, and the manifests of old writers."""

import dataclasses
import json
import shutil
import uuid
from pathlib import Path

import lance
import pyarrow as pa
import pytest
from lance import LanceDataset, LanceOperation
from lance.file import LanceFileReader

import manifests
from manifests import flags, without
from support import (
    LANCE,
    MOVES,
    ROOT,
    Recluster,
    add_index,
    apply,
    check_indexes,
    content,
    files,
    make_table,
    remap,
    rows,
    run,
    stock_cleanup,
)

INLINE = {"lance.deletions.inline_max_bytes": "4096"}


def recluster(path, *extra, code=0):
    return remap("recluster", path, "--by", "key", "--target-rows", 700, *extra, code=code)


def commit(path, operation):
    return LanceDataset.commit(path, operation, read_version=lance.dataset(path).version)


# Only Lance 15 writes the tables of these tests.
if LANCE >= 15:

    @pytest.mark.parametrize("stable", [False, True], ids=["addresses", "stable_row_ids"])
    def test_inline_deletions(path, stable):
        ds = make_table(path, ["btree"], enable_stable_row_ids=stable)
        ds.update_config(INLINE)
        assert ds.optimize.inline_deletions() == 4
        stock_cleanup(path)
        before = content(path)
        assert remap("inspect", path)["live_rows"] == before.num_rows
        check_indexes(path, ["btree"])

        recluster(path, "--fragments", "0-2")
        assert all(19 in word for word in flags(path))
        recluster(path)
        assert all(19 not in word for word in flags(path))
        stock_cleanup(path)
        assert content(path) == before
        check_indexes(path, ["btree"])

    def test_deletions_made_inline_during_a_rewrite_are_followed(path):
        ds = make_table(path)
        move = Recluster(ds)
        ds.update_config(INLINE)
        ds.delete("id = 3")
        ds.optimize.inline_deletions()
        before = content(path)
        assert move.publish_eagerly()["folded_deletions"] == 1
        assert content(path) == before
        check_indexes(path, ["btree"])

    def test_a_view_sees_inline_deletions(path):
        ds = lance.write_dataset(rows(0, 100), path, max_rows_per_file=50)
        ds.update_config(INLINE)
        ds.delete("id < 5")
        remap("view", "create", path, "v", "--agg", "count(*) AS n")
        lance.dataset(path).delete("id < 12")
        recluster(path)
        assert run("remap", "view", "query", path, "v", "--format", "csv").stdout.split() == ['"n"', "88"]

    def test_zone_seeds(path):
        ds = lance.write_dataset(rows(0, 500), path)
        ds.create_scalar_index("cat", "ZONEMAP")
        ds.update_config({"lance.zone_write_seeds.version": "1"})
        ds.insert(rows(500, 500))
        ds.insert(rows(1000, 500))
        seeded = LanceFileReader(f"{path}/data/{ds.get_fragment(1).metadata.files[0].path}")
        assert b"lance.seed.cat" in seeded.metadata().schema.metadata
        before = content(path)

        remap("recluster", path, "--by", "cat", "--target-rows", 300, "--fragments", "1-2")
        assert all(16 in word for word in flags(path))
        # This builds zones from seeds where there are any, so one that was copied would lose rows.
        lance.dataset(path).optimize.optimize_indices()
        ds = lance.dataset(path)
        assert content(path) == before
        assert ds.stats.index_stats("cat_idx")["num_unindexed_rows"] == 0
        for value in range(7):
            assert ds.count_rows(f"cat = 'c{value}'") == len(range(value, 1500, 7))
        remap("restore", path, "--version", 1)
        assert all(16 in word for word in flags(path))

    def with_metadata(path):
        """Two fragments and a BTREE, each with a metadata map."""
        lance.write_dataset(rows(0, 1).slice(0, 0), path)
        fragments = lance.fragment.write_fragments(rows(0, 1000), path, max_rows_per_file=500)
        ds = commit(path, LanceOperation.Append([dataclasses.replace(f, metadata={"f": "1"}) for f in fragments]))
        add_index(ds, "btree")
        (segment,) = ds.read_transaction(ds.version).operation.new_indices
        marked = dataclasses.replace(segment, metadata={"s": "1"})
        return commit(path, LanceOperation.CreateIndex([marked], [segment]))

    @pytest.mark.parametrize("move", [*MOVES, "recluster"])
    def test_a_remapped_segment_keeps_its_metadata_and_new_fragments_get_none(path, move):
        with_metadata(path)
        MOVES.get(move, recluster)(path)
        remap("trim", path)
        assert manifests.segment_metadata(path) == [{"s": "1"}]
        assert not any(fragment.metadata.metadata for fragment in lance.dataset(path).get_fragments())
        assert 17 in flags(path)[1]
        check_indexes(path, ["btree"])

    def test_the_metadata_flag_goes_with_the_last_map_and_returns_with_a_restore(path):
        ds = with_metadata(path)
        ds.drop_index("btree")
        apply(ds, {"remove_fragment": {"fragment": {"committed": 0}}})
        assert lance.dataset(path).get_fragment(1).metadata.metadata == {"f": "1"}
        assert 17 in flags(path)[1]
        recluster(path, "--target-rows", 300)
        assert 17 not in flags(path)[1]
        remap("restore", path, "--version", ds.version)
        assert 17 in flags(path)[1]

    def test_a_new_fragment_with_metadata_is_refused(path):
        move = Recluster(make_table(path))
        move.metadata[0]["metadata"] = {"a": "b"}
        move.save()
        assert '"metadata"' in run("remap", "publish", *move.arguments(), code=4).stderr


def test_the_flag_for_address_indexes_is_kept_and_not_invented(path):
    ds = make_table(path, ["btree"], enable_stable_row_ids=True)
    recluster(path)
    assert (18 in flags(path)[1]) == (LANCE >= 15)
    remap("restore", path, "--version", 1)
    assert 18 not in flags(path)[1]
    remap("restore", path, "--version", ds.version)
    assert (18 in flags(path)[1]) == (LANCE >= 15)


def check_guarded(path):
    """Everyone reads. Lance 14 and later also write and clean up."""
    assert flags(path) == [set(), {15}]
    ds = lance.dataset(path)
    assert ds.to_table(full_text_query="word1").num_rows == 10
    more = pa.table({"id": [99], "key": [0], "text": ["other"]})
    if LANCE < 14:
        with pytest.raises(OSError, match="cannot be written by this version"):
            ds.insert(more)
        return
    ds.insert(more)
    ds.add_columns({"twice": "id * 2"})
    ds.optimize.compact_files()
    stock_cleanup(path)
    assert lance.dataset(path).to_table(full_text_query="word1").num_rows == 10
    assert flags(path) == [set(), {15}]


@pytest.fixture
def old_guard(path):
    """Version 2 has an inverted index of version 3, and in version 3 remap 0.1.0 set bit 20."""
    shutil.copytree(ROOT / "testdata/formats/guarded_v1", path)
    return manifests.newest(path)


def test_guard(path, old_guard):
    old_guard.unlink()
    Path(path, "_versions/latest_version_hint.json").unlink()
    done = run("remap", "recluster", path, "--by", "key", "--target-rows", 10, "--guard-inverted")
    assert "cannot be taken back" in done.stderr
    assert "--unguard has no effect" in run("remap", "trim", path, "--unguard").stderr
    check_guarded(path)


def remove_old_manifests(path):
    """Runs the code that the manual gives."""
    exec((ROOT / "docs/commits.md").read_text().split("```python\n")[1].split("```")[0], {"uri": path})


def test_upgrading_a_table_with_the_old_guard(path, old_guard):
    with pytest.raises(Exception, match="local fragment aliases" if LANCE >= 15 else "do step 1 first"):
        remove_old_manifests(path)
    assert old_guard.exists()
    assert remap("trim", path)["status"] == "committed"
    assert remap("trim", path)["status"] == "nothing_to_do"
    assert [v for v in range(1, 5) if remap("inspect", path, "--version", v)["writer_flags"] >> 20] == [3]
    if LANCE >= 14:
        with pytest.raises(OSError, match="local fragment aliases|cannot be written"):
            stock_cleanup(path)
    remove_old_manifests(path)
    assert [version["version"] for version in lance.dataset(path).versions()] == [1, 2, 4]
    check_guarded(path)


def test_unguard_holds_for_all_commits_of_a_job(path, old_guard):
    remap("recluster", path, "--by", "key", "--target-rows", 10, "--pin", "--unguard")
    assert flags(path) == [set(), set()]
    lance.dataset(path).delete("id = 0")


@pytest.mark.parametrize("command", ["recluster", "trim", "indexes", "restore", "cleanup"])
def test_a_table_with_a_staged_manifest_is_refused(path, command):
    lance.write_dataset(rows(0, 100), path, max_rows_per_file=50)
    staged = f"{manifests.newest(path)}-{uuid.uuid4()}"
    shutil.copy(manifests.newest(path), staged)
    before = files(path)
    extra = {"recluster": ["--by", "key"], "restore": ["--version", 1], "cleanup": ["--delete"]}.get(command, [])
    assert staged in run("remap", command, path, *extra, code=4).stderr
    assert files(path) == before
    assert remap("inspect", path)["live_rows"] == 100


def test_a_table_with_only_staged_manifests_is_refused(path):
    lance.write_dataset(rows(0, 10), path)
    manifests.newest(path).rename(f"{manifests.newest(path)}-{uuid.uuid4()}")
    assert "external manifest store" in run("remap", "inspect", path, code=4).stderr


def test_the_temporary_files_of_ordinary_commits_are_no_obstacle(path):
    lance.write_dataset(rows(0, 100), path, max_rows_per_file=50)
    for name in ["2.manifest#1", ".tmpAb3Xz9", f".tmp_2.manifest_{uuid.uuid4()}"]:
        Path(path, "_versions", name).touch()
    assert recluster(path)["status"] == "committed"


@pytest.mark.parametrize("count", [0, 100])
def test_a_manifest_that_names_no_format(path, count):
    """Lance 0.15 only set writer flag bit 2."""
    lance.write_dataset(
        rows(0, 100).select(["id", "key"])[:count], path, max_rows_per_file=50, data_storage_version="2.0"
    )
    manifests.edit(path, lambda fields: [*without(fields, manifests.DATA_FORMAT), (manifests.WRITER_FLAGS, 4)])
    before, version = content(path), lance.dataset(path).data_storage_version
    assert remap("inspect", path)["file_format"] == version
    recluster(path)
    apply(lance.dataset(path), {"reserve_fragment_ids": {"count": 1}})
    assert content(path) == before
    assert lance.dataset(path).data_storage_version == version


@pytest.mark.parametrize("recorded", [0, 90], ids=["no_row_count", "wrong_row_count"])
def test_row_counts_of_the_oldest_writers(path, recorded):
    """Lance 0.7 recorded no row count, and 0.8 filled in that of the live rows. Neither named itself."""
    lance.write_dataset(pa.table({"id": range(100)}), path, data_storage_version="legacy").delete("id >= 90")

    def as_of_old(fields):
        fragment = without(manifests.decode(dict(fields)[manifests.FRAGMENTS]), manifests.PHYSICAL_ROWS)
        rest = without(fields, manifests.FRAGMENTS, manifests.WRITER_VERSION, manifests.DATA_FORMAT)
        return [*rest, (manifests.FRAGMENTS, manifests.encode([*fragment, (manifests.PHYSICAL_ROWS, recorded)]))]

    manifests.edit(path, as_of_old)
    assert remap("inspect", path)["live_rows"] == lance.dataset(path).count_rows() == 90
    if recorded:
        with pytest.raises(OSError, match="incorrect physical_rows"):
            lance.dataset(path).validate()
        assert "has 100 rows, expected 90" in json.dumps(remap("verify", path, "--deep", code=1))
    else:
        lance.dataset(path).validate()
        assert remap("verify", path, "--deep")["ok"]
    assert "format 0.1" in run("remap", "recluster", path, "--by", "id", code=4).stderr
