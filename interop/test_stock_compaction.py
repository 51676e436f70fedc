"""Addresses and built segments follow an ordinary stock compaction, which leaves no record."""

import os
import pickle
import subprocess
import sys

import lance
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from lance.fragment import LanceFragment, RowIdSequence
from lance.optimize import Compaction

from builder import Builder
from census import stored_bytes
from census_values import make_array
from columns import SCALARS
from support import ROOT, check_indexes, make_table, remap, rows, stock_cleanup


def addresses(path):
    return lance.dataset(path).to_table(columns=["id"], with_row_address=True)


class Addresses:
    """Those of the table's latest version, kept outside it."""

    def __init__(self, path):
        self.path, self.version, self.file = path, lance.dataset(path).version, f"{path}.parquet"
        self.rows = addresses(path)
        pq.write_table(self.rows, self.file)

    def translate(self, code=0):
        return remap("translate", self.file, "--table", self.path, "--from-version", self.version, code=code)

    def expected(self):
        now = addresses(self.path).to_pydict()
        by_id = dict(zip(now["id"], now["_rowaddr"], strict=True))
        return [by_id.get(i) for i in self.rows["id"].to_pylist()]

    def check(self):
        assert self.expected() != self.rows["_rowaddr"].to_pylist()
        assert self.translate()["addresses"] == self.expected()

    def refusal(self):
        before = stored_bytes(self.path)
        error = self.translate(code=4)["error"]
        assert stored_bytes(self.path) == before
        return error


def compact(path, **options):
    assert lance.dataset(path).optimize.compact_files(**options).fragments_removed > 0


def distributed(path):
    """The tasks finish in any order, and their results are committed in two goes, after other versions."""
    plan = Compaction.plan(lance.dataset(path), {"target_rows_per_fragment": 800})
    results = [pickle.loads(pickle.dumps(task)).execute(lance.dataset(path)) for task in reversed(plan.tasks)]
    assert len(results) > 1
    lance.dataset(path).insert(rows(3000, 10))
    Compaction.commit(lance.dataset(path), results[:1])
    Compaction.commit(lance.dataset(path), results[1:])


def twice(path):
    compact(path, target_rows_per_fragment=800)
    lance.dataset(path).delete("id % 7 = 0")
    lance.dataset(path).insert(rows(3000, 10))
    compact(path)
    lance.dataset(path).delete("id % 11 = 0")


def restored(path):
    version = lance.dataset(path).version
    compact(path)
    lance.dataset(path, version=version).restore()
    compact(path, target_rows_per_fragment=800)


def new_columns(path):
    lance.dataset(path).add_columns({"twice": "id * 2"})
    lance.dataset(path).add_columns(pa.field("nothing", pa.string()))
    lance.dataset(path).drop_columns(["text"])
    compact(path)


COMPACTIONS = {
    "default": compact,
    "groups on threads": lambda path: compact(path, target_rows_per_fragment=800, num_threads=4),
    "small files": lambda path: compact(path, max_bytes_per_file=20_000, batch_size=100, max_rows_per_group=100),
    "only deletions": lambda path: compact(path, target_rows_per_fragment=300, materialize_deletions_threshold=0.01),
    "distributed": distributed,
    "twice": twice,
    "restored": restored,
    "new columns": new_columns,
}


@pytest.mark.parametrize("stable", [False, True])
@pytest.mark.parametrize("how", COMPACTIONS)
def test_addresses_follow(path, how, stable):
    make_table(path, enable_stable_row_ids=stable)
    old = Addresses(path)
    lance.dataset(path).delete("id % 13 = 0")
    COMPACTIONS[how](path)
    old.check()


@pytest.mark.parametrize("format", ["2.0", "2.1", "2.2"])
@pytest.mark.parametrize("stable", [False, True])
def test_addresses_follow_a_binary_copy(path, format, stable):
    lance.write_dataset(
        rows(0, 900), path, max_rows_per_file=200, data_storage_version=format, enable_stable_row_ids=stable
    )
    old = Addresses(path)
    compact(path, compaction_mode="force_binary_copy")
    old.check()


@pytest.mark.parametrize("format", ["2.1", "2.2"])
def test_addresses_follow_with_blobs(path, format):
    values = [bytes([i]) * (i * 900) for i in range(100)]
    if format == "2.2":
        field, column = lance.blob_field("blob"), lance.blob_array(values)
    else:
        field, column = pa.field("blob", pa.large_binary(), metadata={"lance-encoding:blob": "true"}), values
    table = pa.table([np.arange(100), column], schema=pa.schema([("id", pa.int64()), field]))
    lance.write_dataset(table, path, max_rows_per_file=30, data_storage_version=format).delete("id % 7 = 0")
    old = Addresses(path)
    compact(path)
    old.check()


@pytest.mark.parametrize("stable", [False, True])
def test_chains_with_our_own_moves(path, stable):
    make_table(path, enable_stable_row_ids=stable)
    old = Addresses(path)
    for key in ["key", "zone"]:
        compact(path)
        old.check()
        lance.dataset(path).delete(f"{key} % 10 = 3")
        remap("recluster", path, "--by", key, "--target-rows", 300)
        old.check()
    compact(path, target_rows_per_fragment=700)
    old.check()


def rewrite(path, reorder, list_old_row_ids=True):
    """Another engine commits the same operation as a compaction."""
    ds = lance.dataset(path)
    table = ds.to_table(with_row_id=True)
    table = table.take(reorder(np.arange(table.num_rows)))
    new = LanceFragment.create(path, table.drop_columns("_rowid"), data_storage_version=ds.data_storage_version)
    if ds.has_stable_row_ids:
        new.row_id_meta = RowIdSequence(table["_rowid"].combine_chunks()).to_inline_metadata()
    old = [fragment.metadata for fragment in ds.get_fragments()]
    if not list_old_row_ids:
        for fragment in old:
            fragment.row_id_meta = None
    group = lance.LanceOperation.RewriteGroup(old, [new])
    lance.LanceDataset.commit(path, lance.LanceOperation.Rewrite([group], []), read_version=ds.version)


def large_table(path, **options):
    ids = np.arange(60_000)
    lance.write_dataset(pa.table({"id": ids}), path, max_rows_per_file=20_000, **options).delete("id % 1000 = 1")
    return Addresses(path)


def swap(rows, first, second, n):
    rows[first : first + n], rows[second : second + n] = (
        rows[second : second + n].copy(),
        rows[first : first + n].copy(),
    )
    return rows


OTHER_ORDERS = {
    "sorted": lambda rows: rows[np.argsort(rows % 3, kind="stable")],
    "fragments swapped": lambda rows: swap(rows, 0, 19_980, 19_980),
    "batches swapped": lambda rows: swap(rows, 4096, 8192, 4096),
    "two rows at an end": lambda rows: swap(rows, 19_970, 19_971, 1),
}


@pytest.mark.parametrize("order", OTHER_ORDERS)
def test_a_rewrite_in_another_order_is_refused(path, order):
    old = large_table(path)
    rewrite(path, OTHER_ORDERS[order])
    assert "did not keep the rows in order" in old.refusal()


def test_stable_row_ids_show_any_other_order(path):
    old = large_table(path, enable_stable_row_ids=True)
    rewrite(path, lambda rows: swap(rows, 12_345, 12_346, 1))
    assert "different row ids" in old.refusal()


def test_a_rewrite_that_cannot_be_checked_does_not_stop_commits_on_a_pinned_table(path):
    old = large_table(path, enable_stable_row_ids=True)
    remap("pin", "add", path, "--ttl", "1h")
    rewrite(path, lambda rows: rows, list_old_row_ids=False)
    assert remap("recluster", path, "--by", "id", "--target-rows", 7000)["status"] == "committed"
    assert "as that rewrite lists it" in old.refusal()


def test_a_rewrite_that_drops_rows_is_refused(path):
    old = large_table(path)
    rewrite(path, lambda rows: rows[1:])
    assert "turned 59940 rows into 59939" in old.refusal()


def test_another_engine_may_compact(path):
    old = large_table(path)
    rewrite(path, lambda rows: rows)
    old.check()


def test_rows_of_an_overwrite_are_not_taken_for_ours(path):
    make_table(path, [])
    old = Addresses(path)
    lance.write_dataset(rows(5000, 2000), path, max_rows_per_file=500, mode="overwrite")
    compact(path)
    assert "replaced by the overwrite" in old.refusal()


def test_versions_that_are_gone_are_named(path):
    ds = make_table(path)
    old = Addresses(path)
    ds.tags.create("kept", ds.version)
    compact(path)
    stock_cleanup(path)
    old.check()
    lance.dataset(path).delete("id = 4")
    stock_cleanup(path)
    assert f"the versions between {old.version} and" in old.refusal()


def test_files_that_are_gone_are_named(path):
    make_table(path)
    old = Addresses(path)
    compact(path)
    stock_cleanup(path)
    assert "have been cleaned up" in old.refusal()


@pytest.mark.parametrize("stable", [False, True])
@pytest.mark.parametrize("name", ["btree", "bitmap", "zonemap", "inverted", "ivf_pq"])
def test_a_built_segment_follows(path, name, stable):
    make_table(path, [], enable_stable_row_ids=stable)
    builder = Builder(path, name)
    lance.dataset(path).delete("id % 8 = 3")
    compact(path, target_rows_per_fragment=800)
    remap("recluster", path, "--by", "key", "--target-rows", 300)
    compact(path)
    builder.adopt()
    check_indexes(path, [name])


@pytest.mark.parametrize("stable", [False, True])
def test_a_waiting_segment_outlasts_the_versions(path, stable):
    make_table(path, [], enable_stable_row_ids=stable)
    first, second = Builder(path, "btree", [0, 1]), Builder(path, "btree", [2, 3])
    compact(path)
    assert "it waits" in first.adopt().stderr
    stock_cleanup(path)
    second.adopt()
    check_indexes(path, ["btree"])


def test_a_pin_keeps_records_beyond_a_compaction(path):
    make_table(path, [])
    builder = Builder(path, "btree")
    compact(path)
    remap("recluster", path, "--by", "key", "--target-rows", 300)
    remap("trim", path, "--older-than", "0s")
    builder.adopt()
    check_indexes(path, ["btree"])


def test_the_documented_script(path, tmp_path):
    make_table(path)
    old, moved = Addresses(path), tmp_path / "moved.parquet"
    command = [sys.executable, ROOT / "examples" / "follow_compaction.py", path, old.file, str(old.version), moved]
    environment = os.environ | {"PATH": f"{ROOT / 'bin'}:{os.environ['PATH']}"}
    done = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE)
    assert int(done.stdout) == lance.dataset(path).version > old.version
    assert pq.read_table(moved)["_rowaddr"].to_pylist() == old.expected()


@pytest.mark.parametrize("version", ["2.0", "2.1", "2.2"])
def test_the_nulls_of_fragments_without_data_equal_those_that_a_compaction_writes(path, version):
    struct = pa.struct([("a", pa.int32()), ("b", pa.string())])
    nested = [pa.list_(pa.float32(), 4), pa.list_(pa.string()), pa.large_list(struct)]
    if version != "2.0":  # where stock Lance refuses to write a null struct
        nested.append(struct)
    kinds = [*SCALARS, *nested, pa.dictionary(pa.int32(), pa.string())]
    ds = lance.write_dataset(pa.table({"id": range(50)}), path, data_storage_version=version)
    ds.add_columns([pa.field(f"c{i}", kind) for i, kind in enumerate(kinds)])
    rng = np.random.default_rng(0)
    values = {f"c{i}": make_array(kind, 50, rng, null_structs=version != "2.0") for i, kind in enumerate(kinds)}
    ds.insert(pa.table({"id": range(50, 100), **values}))
    old = Addresses(path)
    compact(path)
    old.check()
