"""Stock Lance judges indexes that a job rewrote in parts."""

import json
import shutil
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
import pytest
from lance.file import LanceFileReader, LanceFileWriter

from support import add_index, check_indexes, content, ids, remap, rows, run, stock_cleanup
from test_damaged_indexes import claim_an_unindexed_fragment, copy_of, index_of, layout
from test_index_rivals import AFTERWARDS, NAMES, coverage, update_in_place

ROWS = 200_000
BOTH_LAYOUTS = pytest.mark.parametrize("ranges", [False, True], ids=["one_file", "ranges"])
# Each number has a thousand rows, so equal values span pages and parts. A tenth of them are null.
FILTERS = [
    "num IS NULL",
    "num IS NOT NULL",
    "num = 37",
    "num IN (20, 21, 59, 60, 150, 199)",
    "num >= 45 AND num < 160",
    "NOT (num = 199)",
    "name = 'customer 0000077'",
    "name > 'customer 0150000'",
]


@pytest.fixture(scope="module")
def indexed(tmp_path_factory):
    path = tmp_path_factory.mktemp("parts") / "indexed.lance"
    row = np.arange(ROWS)
    number = np.random.default_rng(0).permutation(ROWS) // 1000
    names = pa.array([f"customer {i:07}" for i in row * 7 % ROWS])
    table = pa.table({"id": row, "key": row % 101, "num": pa.array(number, mask=number < 20), "name": names})
    ds = lance.write_dataset(table, path, max_rows_per_file=ROWS // 4)
    ds.create_scalar_index("num", "BTREE")
    ds.create_scalar_index("name", "BTREE")
    return path


def plan(path, *options):
    """Returns the names of the index tasks."""
    tasks = remap("job", "plan", path, *options)["jobs"][0]["tasks"]
    return [task["name"] for task in tasks if task["name"].startswith("index-")]


def plan_small_parts(path, part_bytes, *options, ranges=False):
    """Cuts the indexes of a plan finer than --task-size can, and gives each four tasks. Returns their names."""
    plan(path, "--by", "key", *options)
    (file,) = Path(path).glob("_remap/jobs/*/plan.json")
    stored = json.loads(file.read_text())
    for effect in stored["indexes"]:
        effect.update(tasks=4, task_bytes=part_bytes, btree_ranges=ranges)
    whole = [task for task in stored["tasks"] if task["op"] == "segments"]
    cut = [task | {"name": f"{task['name']}-{part}", "part": part} for task in whole for part in range(4)]
    stored["tasks"] = [task for task in stored["tasks"] if task not in whole] + cut
    file.write_text(json.dumps(stored))
    return [task["name"] for task in cut]


def parts_done(path):
    return len(list(Path(path).glob("_remap/jobs/*/done/part-*")))


def work_until_indexes(path):
    for stage in ["label", "scatter", "write"]:
        remap("job", "work", path, "--stage", stage)


def finish_in_shards(path):
    work_until_indexes(path)
    for shard in [2, 0, 1]:
        remap("job", "work", path, "--stage", "index", "--shard", f"{shard}/3")
    assert parts_done(path) > 10
    remap("job", "commit", path)


def recluster_in_parts(path, ranges):
    plan_small_parts(path, 100_000, "--target-rows", 30_000, ranges=ranges)
    finish_in_shards(path)


def check_lookups(path):
    ds = lance.dataset(path)
    for condition in FILTERS:
        scanner = ds.scanner(columns=["id"], filter=condition)
        assert "ScalarIndexQuery" in scanner.explain_plan(), condition
        assert ids(scanner) == ids(ds.scanner(columns=["id"], filter=condition, use_scalar_index=False)), condition
    assert remap("verify", path, "--deep")["ok"]


def range_files(path):
    return list(Path(path).glob("_indices/*/part_*_page_data.lance"))


@BOTH_LAYOUTS
def test_stock_lance_queries_and_maintains_a_btree_of_parts(path, indexed, ranges):
    shutil.copytree(indexed, path)
    # Some parts lose all their entries.
    lance.dataset(path).delete("id % 13 = 0 OR num >= 70 AND num < 140")
    recluster_in_parts(path, ranges)
    assert bool(range_files(path)) == ranges
    stock_cleanup(path)
    check_lookups(path)

    ds = lance.dataset(path)
    ds.delete("id % 3 = 0")
    assert ds.optimize.compact_files().fragments_removed > 0
    check_lookups(path)
    ds.insert(ds.head(100).set_column(0, "id", pa.array(range(ROWS, ROWS + 100))))
    ds.optimize.optimize_indices()
    stock_cleanup(path)
    check_lookups(path)


def delete_a_range_of_values(path):
    lance.dataset(path).delete("num >= 60 AND num < 150")


def test_a_stock_compaction_may_empty_a_part(path, indexed):
    shutil.copytree(indexed, path)
    recluster_in_parts(path, ranges=False)
    delete_a_range_of_values(path)
    lance.dataset(path).optimize.compact_files()
    check_lookups(path)


def test_a_stock_compaction_that_empties_a_range_breaks_the_index(path, indexed):
    """This is why ranges are not the default. Once no supported release fails, they can be."""
    shutil.copytree(indexed, path)
    recluster_in_parts(path, ranges=True)
    delete_a_range_of_values(path)
    lance.dataset(path).optimize.compact_files()
    # A panic is not an Exception.
    with pytest.raises(BaseException, match="Range start can not be after range end"):
        lance.dataset(path).count_rows("num = 37")
    lance.dataset(path).create_scalar_index("num", "BTREE", replace=True)
    check_lookups(path)


def test_remap_compacts_what_stock_lance_would_break(path, indexed):
    shutil.copytree(indexed, path)
    recluster_in_parts(path, ranges=True)
    delete_a_range_of_values(path)
    remap("recluster", path)
    stock_cleanup(path)
    assert not range_files(path)
    check_lookups(path)


def test_an_index_job_goes_by_the_task_size(path, indexed):
    shutil.copytree(indexed, path)
    remap("recluster", path, "--by", "key", "--target-rows", 30_000, "--defer")
    assert plan(path, "--indexes", "--dry-run") == ["index-0", "index-1"]
    planned = run("remap", "job", "plan", path, "--indexes", "--task-size", "1MiB", "--btree-ranges")
    assert "index-0-1" in [task["name"] for task in remap("job", "status", path)["jobs"][0]["tasks"]]
    remap("job", "work", path, "--task", "index-0")
    committed = run("remap", "job", "commit", path)
    assert all("panics until it is rebuilt" in step.stderr for step in [planned, committed])
    assert range_files(path)
    check_lookups(path)


def make_small_table(path, names):
    """Fragments 0 to 2 have 3,000 rows each, and fragment 3 has the ids from 9,000 to 9,999."""
    ds = lance.write_dataset(rows(0, 10_000), path, max_rows_per_file=3000)
    ds.delete("id % 50 = 1")
    for name in names:
        add_index(ds, name)
    ds.delete("id % 9 = 2")


@pytest.mark.parametrize("then", ["nothing", "indexed_again"])
def test_parts_do_not_outlive_an_update_in_place(path, then):
    make_small_table(path, NAMES)
    tasks = plan_small_parts(path, 10_000, "--target-rows", 4000, "--fragments", "0-2")
    work_until_indexes(path)
    remap("job", "work", path, *(f"--task={task}" for task in tasks[::2]))
    assert parts_done(path) > len(NAMES)
    update_in_place(path, 9000, 9999)
    AFTERWARDS[then](lance.dataset(path))
    remap("job", "work", path)
    remap("job", "commit", path)
    assert all((3 in fragments) == (then == "indexed_again") for fragments in coverage(path).values())
    check_indexes(path, NAMES, whole=then == "indexed_again")


def test_parts_of_the_same_files_are_not_joined_if_they_cover_different_fragments(path):
    names = ["btree", "bitmap"]
    ds = lance.write_dataset(rows(0, 10_000), path)
    for name in names:
        add_index(ds, name)
    ds.delete("id % 5 = 0")
    ds.optimize.compact_files(target_rows_per_fragment=4000, defer_index_remap=True)
    # These two come of one transition, so the segments hold the same addresses whichever of them they cover.
    first, last = lance.dataset(path).get_fragments()
    tasks = plan_small_parts(path, 4000, "--target-rows", 1000, "--fragments", first.fragment_id)
    work_until_indexes(path)
    remap("job", "work", path, *(f"--task={task}" for task in tasks[1:]))
    assert parts_done(path) > len(names)
    changed = last.to_table(columns=["id"])["id"].to_pylist()
    update_in_place(path, min(changed), max(changed))
    remap("job", "work", path)
    remap("job", "commit", path)
    assert not any(last.fragment_id in fragments for fragments in coverage(path).values())
    check_indexes(path, names, whole=False)
    # No part has left entries of that fragment, which only the coverage would hide.
    stock_cleanup(path)
    (entries,) = Path(path).glob("_indices/*/page_data.lance")
    addresses = LanceFileReader(str(entries)).read_all().to_table()["ids"].to_numpy()
    assert last.fragment_id not in addresses >> 32


def test_every_type_in_parts_with_late_deletions_and_a_rebuilt_index(path):
    names = [*NAMES, "json"]
    make_small_table(path, names)
    tasks = plan_small_parts(path, 10_000, "--target-rows", 4000, "--fragments", "0-1")
    work_until_indexes(path)
    remap("job", "work", path, *(f"--task={task}" for task in tasks[::2]))
    ds = lance.dataset(path)
    ds.delete("id % 11 = 3")
    add_index(ds, "btree", replace=True)
    want = content(path)
    finish_in_shards(path)
    assert content(path).equals(want)
    check_indexes(path, names)


def assert_parts_are_refused(path, phrase, ranges=False):
    before = layout(path)
    plan_small_parts(path, 2000, ranges=ranges)
    remap("job", "work", path)
    assert parts_done(path) > 1
    error = remap("job", "commit", path, code=1)["error"]
    assert "is damaged" in error and phrase in error
    assert layout(path) == before


@pytest.mark.parametrize("name", ["bitmap", "label_list", "ngram", "ivf_flat"])
def test_missing_entries_stop_the_join(path, name):
    claim_an_unindexed_fragment(path, name)
    assert_parts_are_refused(path, "0 times, expected")


def damage_btree(path, damage):
    """Replaces the entries of the table's only index, in a file whose size the manifest does not state."""
    ds = lance.dataset(path)
    segment = index_of(ds)
    wrong = copy_of(path, segment, files=None)
    file = Path(path, "_indices", wrong.uuid, "page_data.lance")
    entries = damage(LanceFileReader(str(file)).read_all().to_table())
    file.unlink()
    with LanceFileWriter(str(file)) as writer:
        writer.write_batch(entries)
    lance.LanceDataset.commit(path, lance.LanceOperation.CreateIndex([wrong], [segment]), read_version=ds.version)


def with_last_address_of_first(entries):
    addresses = entries["ids"].to_numpy().copy()
    addresses[-1] = addresses[0]
    return entries.set_column(1, entries.field(1), pa.array(addresses))


DAMAGES = {
    "missing": (lambda entries: entries.slice(1), "0 times"),
    "doubled": (lambda entries: pa.concat_tables([entries, entries.slice(len(entries) - 1)]), "2 times"),
    "replaced": (with_last_address_of_first, "times, expected 1"),
}


@BOTH_LAYOUTS
@pytest.mark.parametrize("damage", DAMAGES)
def test_one_wrong_entry_stops_the_join(path, damage, ranges):
    ds = lance.write_dataset(rows(0, 10_000).select(["id", "key", "num"]), path, max_rows_per_file=3000)
    add_index(ds, "btree")
    change, phrase = DAMAGES[damage]
    damage_btree(path, change)
    assert_parts_are_refused(path, phrase, ranges)
