"""Another engine's rewrite in any order, given by the old address of each new row."""

import json
import os
import subprocess
import sys
import uuid
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from lance.fragment import LanceFragment, RowIdSequence

from builder import Builder
from support import (
    LANCE,
    ROOT,
    SCALAR,
    VECTOR,
    Recluster,
    add_index,
    check_indexes,
    content,
    files,
    lineage,
    make_table,
    remap,
    rows,
    run,
    stock_cleanup,
)
from test_from_version import check_after_stock_maintenance, check_top_k


class Sort:
    """pyarrow as the other engine."""

    def __init__(self, path, by="key", fragments=None, size=700, row_ids=False):
        ds = lance.dataset(path)
        self.table, self.version = path, ds.version
        work = Path(path).parent / uuid.uuid4().hex
        work.mkdir()
        self.file, self.fragments = work / "old.parquet", work / "new.json"
        sources = fragments and [ds.get_fragment(i) for i in fragments]
        data = ds.scanner(fragments=sources, with_row_id=True, with_row_address=True).to_table()
        data = data.take(pa.compute.sort_indices(data[by]))
        self.metadata = []
        for first in range(0, data.num_rows, size):
            part = data.slice(first, size)
            values = part.drop_columns(["_rowid", "_rowaddr"])
            fragment = LanceFragment.create(path, values, data_storage_version=ds.data_storage_version)
            if row_ids:
                fragment.row_id_meta = RowIdSequence(part["_rowid"].combine_chunks()).to_inline_metadata()
            self.metadata.append(fragment.to_json())
        self.addresses = data["_rowaddr"].to_pylist()
        self.ids = data["id"].to_pylist()

    def arguments(self):
        pq.write_table(pa.table({"_rowaddr": pa.array(self.addresses, pa.uint64())}), self.file)
        self.fragments.write_text(json.dumps(self.metadata))
        given = ["--old-addresses", self.file, "--new-fragments", self.fragments, "--read-version", self.version]
        return [self.table, *given]

    def publish(self, *extra, code=0):
        return remap("publish", *self.arguments(), *extra, code=code)


def addresses(path):
    found = lance.dataset(path).to_table(columns=["id"], with_row_address=True)
    return dict(zip(found["id"].to_pylist(), found["_rowaddr"].to_pylist(), strict=True))


def own_maps(path):
    return sorted(file.suffix for file in Path(path, "_remap", "maps").iterdir())


# The types that remap carries.
INDEXES = [name for name in SCALAR if name not in ["fm", "rtree"]] + ["inverted", *VECTOR]
# Lance 14 builds no JSON index over a BTREE on a table with stable row ids.
CASES = [(name, stable) for name in INDEXES for stable in [False, True] if (name, stable, LANCE) != ("json", True, 14)]


@pytest.mark.parametrize(("name", "stable"), CASES)
def test_an_index_follows_a_sort(path, name, stable):
    make_table(path, [name], enable_stable_row_ids=stable)
    before = content(path)
    sort = Sort(path)
    assert sort.publish()["status"] == "committed"
    check_top_k(path, [name])
    stock_cleanup(path)
    assert lance.dataset(path).to_table(columns=["id"])["id"].to_pylist() == sort.ids
    assert content(path) == before
    check_indexes(path, [name])
    assert sort.publish()["status"] == "already_committed"
    assert remap("inspect", path)["history_version"] is None
    check_after_stock_maintenance(path, [name])


@pytest.mark.parametrize(("flags", "code"), [([], 4), (["--defer"], 3)], ids=["eager", "deferred"])
def test_a_new_index_that_cannot_follow_stops_it_until_it_is_withdrawn(path, flags, code):
    ds = make_table(path)
    sort, before = Sort(path, by="id"), addresses(path)
    add_index(ds, "fm")
    assert '"fm"' in sort.publish(*flags, code=code)["error"]
    assert addresses(path) == before
    check_indexes(path, ["btree", "fm"])
    assert sort.publish(*flags, "--withdraw", "fm")["status"] == "committed"
    check_indexes(path, ["btree"])


def test_a_column_that_cannot_be_compared_is_named(path):
    blob = pa.field("item", pa.large_binary(), metadata={"lance-encoding:blob": "true"})
    # Stock Lance writes such a list in this format, but cannot read it.
    schema = pa.schema([("id", pa.int64()), ("picture", pa.list_(blob))])
    data = pa.table({"id": [2, 0, 1], "picture": [[b"c"], [b"a"], [b"b"]]}, schema)
    ds = lance.write_dataset(data, path, data_storage_version="2.1")
    fragment = LanceFragment.create(path, data.take([1, 2, 0]), data_storage_version="2.1")
    old, new = Path(path).with_name("old.txt"), Path(path).with_name("new.json")
    old.write_text("1\n2\n0\n")
    new.write_text(json.dumps([fragment.to_json()]))
    report = remap("publish", path, "--old-addresses", old, "--new-fragments", new, "--read-version", ds.version)
    assert report["status"] == "committed"
    [warning] = report["warnings"]
    assert "moved rows were not compared with their sources" in warning and '"picture"' in warning


@pytest.mark.parametrize(
    ("count", "spill", "warns"), [(350_000, False, True), (350_000, True, False), (99, False, False)]
)
def test_row_ids_and_versions_that_swell_the_manifest_get_a_warning(path, count, spill, warns):
    # The sort takes rows from two commits in turn, so each has versions of its own.
    for first in [0, count]:
        data = pa.table({"id": np.arange(first, first + count), "key": np.arange(count)})
        ds = lance.write_dataset(data, path, mode="append", enable_stable_row_ids=True)
    if spill:
        ds.update_config({"lance.row_lineage.spill": "true"})
    report = Sort(path, size=count).publish()
    assert report["status"] == "committed"
    assert any("MiB of row ids and versions" in warning for warning in report["warnings"]) == warns
    assert (max(file.stat().st_size for file in Path(path, "_versions").iterdir()) > 16 << 20) == warns


def test_rows_deleted_meanwhile_stay_deleted_and_restore_undoes_it(path):
    ds = make_table(path)
    sort, before = Sort(path, fragments=[0, 2, 3]), addresses(path)
    ds.delete("id % 4 = 0")
    want, untouched = content(path), files(path)
    assert sort.publish("--dry-run")["status"] == "dry_run"
    assert files(path) == untouched
    report = sort.publish()
    assert report["removed_fragments"] == [0, 2, 3]
    assert report["folded_deletions"] == sum(i % 4 == 0 for i in sort.ids)
    assert content(path) == want
    check_indexes(path, ["btree"])
    remap("restore", path, "--version", sort.version)
    assert addresses(path) == before
    check_indexes(path, ["btree"])


def test_only_a_stable_partition_can_be_deferred(path):
    make_table(path)
    assert "cannot be deferred" in Sort(path).publish("--defer", code=4)["error"]
    in_order = Sort(path, by="id")
    in_order.metadata.insert(1, None)
    assert in_order.publish("--defer")["transitions"] == 1
    assert own_maps(path) == [".lance"]
    check_indexes(path, ["btree"])


def test_addresses_that_do_not_fit_the_values_are_refused(path):
    ds = make_table(path)
    sort = Sort(path)
    sort.addresses.reverse()
    assert "the old addresses must be in the order of the new fragments" in sort.publish(code=1)["error"]
    assert lance.dataset(path).version == ds.version


# Lance 13 cannot read row ids from data files.
@pytest.mark.parametrize("spill", [False, True] if LANCE >= 14 else [False])
@pytest.mark.parametrize("carried", [False, True])
def test_stable_row_ids_and_versions_follow(path, carried, spill):
    ds = make_table(path, [], enable_stable_row_ids=True)
    ds.insert(rows(2000, 300))
    ds.update({"zone": "0"}, where="id % 7 = 0")
    add_index(ds, "btree")
    if spill:
        ds.update_config({"lance.row_lineage.spill": "true", "lance.row_lineage.inline_max_bytes": "100"})
    before = lineage(path)
    Sort(path, row_ids=carried).publish()
    assert lineage(path) == before
    ds = lance.dataset(path)
    assert {len(fragment.data_files()) for fragment in ds.get_fragments()} == {2 if spill else 1}
    assert ds._take_rows(before["_rowid"].to_pylist(), ["id"])["id"] == before["id"]

    ds.delete("num = 110")
    ds.update({"zone": "1"}, where="num = 111")
    before = lineage(path)
    assert before.num_rows < 2300 and ds.count_rows("num = 110") == 0
    ds.optimize.compact_files()
    ds.optimize.optimize_indices()
    assert lineage(path) == before
    check_indexes(path, ["btree"])


def test_row_ids_in_another_order_are_refused(path):
    make_table(path, enable_stable_row_ids=True)
    sort = Sort(path, row_ids=True)
    first, second = sort.metadata[:2]
    first["row_id_meta"], second["row_id_meta"] = second["row_id_meta"], first["row_id_meta"]
    assert "label 0 does not carry the id" in sort.publish(code=4)["error"]


def move_in_a_chain(path):
    """A permutation, a row map in Lance's history, a permutation, and a row map of our own."""
    Sort(path).publish()
    lance.dataset(path).delete("id % 13 = 0")
    Recluster(lance.dataset(path)).publish()
    Sort(path, by="bloom", size=450).publish()
    Recluster(lance.dataset(path), label_of=lambda key: key % 2, destinations=2).publish_eagerly()


def test_addresses_are_translated_through_a_chain(path, tmp_path):
    version = make_table(path).version
    old = addresses(path)
    remap("pin", "add", path, "--ttl", "1h")
    move_in_a_chain(path)
    stock_cleanup(path)
    remap("cleanup", path, "--delete", "--older-than", "0s")
    assert own_maps(path) == [".lance", ".lance", ".perm", ".perm"]
    np.array(list(old.values()), "<u8").tofile(tmp_path / "old.u64")
    output = tmp_path / "new.parquet"
    run("remap", "translate", tmp_path / "old.u64", "--table", path, "--from-version", version, "-o", output)
    new = addresses(path)
    assert pq.read_table(output).column(0).to_pylist() == [new.get(i) for i in old]
    check_indexes(path, ["btree"])


@pytest.mark.parametrize("name", ["bitmap", "inverted", "ivf_pq"])
def test_a_segment_is_adopted_across_a_chain(path, name):
    make_table(path)
    builder = Builder(path, name)
    move_in_a_chain(path)
    builder.adopt()
    check_indexes(path, ["btree", name])


@pytest.mark.parametrize("stable", [False, True])
def test_the_example_sorts_with_duckdb(path, stable):
    data = rows(0, 2000).drop_columns(["point", "doc"])
    ds = lance.write_dataset(data, path, max_rows_per_file=500, enable_stable_row_ids=stable)
    names = ["btree", "inverted", "ivf_pq"]
    for name in names:
        add_index(ds, name)
    ds.delete("id % 9 = 2")
    want = ds.to_table().sort_by([("cat", "descending"), ("id", "ascending")])
    script = ROOT / "examples" / "sort_with_duckdb.py"
    environment = os.environ | {"PATH": f"{ROOT / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run([sys.executable, script, path, "cat DESC, id", "800"], env=environment, check=True)
    assert lance.dataset(path).to_table() == want
    assert len(lance.dataset(path).get_fragments()) == 3
    check_indexes(path, names)


def test_the_manual_shows_the_example():
    script = (ROOT / "examples" / "sort_with_duckdb.py").read_text()
    function = script[script.index("def sort") : script.index("\n\nif __name__")]
    assert function in (ROOT / "docs" / "publishing.md").read_text()
