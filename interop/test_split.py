"""A job that moves few rows leaves large segments their files, and gives the moved rows a small one."""

import dataclasses
import functools
import shutil

import lance
import numpy as np
import pyarrow as pa
import pytest

from support import LANCE, QUADRANTS, Recluster, ids, remap, run, stock_cleanup

ROWS, FRAGMENT_ROWS = 200_000, 4_000
FILTERS = {"btree": "num < 20000000", "bitmap": "cat = 7", "label_list": "array_has_any(tags, [11])"}
NAMES = [*FILTERS, "inverted", "ivf_flat"]


def rows(first, n):
    rng = np.random.default_rng(first)
    words = rng.integers(0, 5000, (n, 4))
    return pa.table(
        {
            "id": np.arange(first, first + n),
            "key": rng.integers(0, 100, n),
            "num": rng.integers(0, 1 << 32, n),
            "cat": rng.integers(0, 8000, n),
            "tags": pa.array(list(rng.integers(0, 3000, (n, 3)))),
            "text": [" ".join(f"w{word}" for word in row) for row in words],
            "vec": pa.FixedSizeListArray.from_arrays(rng.random(n * 16, dtype="f4"), 16),
        }
    )


@pytest.fixture(scope="module")
def make(tmp_path_factory):
    @functools.cache
    def original(stable):
        path = tmp_path_factory.mktemp("split") / "t.lance"
        ds = lance.write_dataset(rows(0, ROWS), path, max_rows_per_file=FRAGMENT_ROWS, enable_stable_row_ids=stable)
        for name, column in zip(NAMES[:4], ["num", "cat", "tags", "text"], strict=True):
            ds.create_scalar_index(column, name.upper(), name=name)
        ds.create_index("vec", "IVF_FLAT", name="ivf_flat", num_partitions=4, ivf_centroids=QUADRANTS)
        return path

    return lambda path, stable=False: lance.dataset(shutil.copytree(original(stable), path))


def segments(path):
    return {d.name: {s.uuid for s in d.segments} for d in lance.dataset(path).describe_indices()}


def index_bytes(path):
    return {d.name: d.total_size_bytes for d in lance.dataset(path).describe_indices()}


def check(path, near):
    """Takes a vector whose row has moved or is gone, so that its old entry would be the best hit."""
    ds = lance.dataset(path)
    for name, where in FILTERS.items():
        indexed, scanned = (ds.scanner(columns=["id"], filter=where, use_scalar_index=use) for use in [True, False])
        assert f"@{name}" in indexed.explain_plan() and ids(indexed) == ids(scanned), name
        assert ds.count_rows(where) == len(ids(scanned)), name
    with_word = ids(ds.scanner(columns=["id"], filter="regexp_like(text, '\\bw7\\b')"))
    assert ids(ds.scanner(columns=["id"], full_text_query="w7")) == with_word
    assert len(set(ids(ds.scanner(columns=["id"], full_text_query="w7", limit=100)))) == 100
    query = {"column": "vec", "q": near, "k": 100}
    found = [ids(ds.scanner(columns=["id"], nearest=query | how)) for how in [{"nprobes": 1000}, {"use_index": False}]]
    assert found[0] == found[1] and len(set(found[0])) == 100
    assert all(ds.stats.index_stats(name)["num_unindexed_rows"] == 0 for name in NAMES)


def vector_of(ds, row):
    return ds.take([row], columns=["vec"])["vec"][0].as_py()


def choices(report):
    return {effect["name"]: effect["choice"] for effect in report.get("index_effects") or report["job"]["indexes"]}


@pytest.mark.parametrize("how", ["recluster", "tasks", "publish"])
def test_only_the_moved_rows_are_written(make, path, how):
    ds = make(path)
    near, before, sizes = vector_of(ds, 7), segments(path), index_bytes(path)
    ds.delete("id < 4000 AND id % 10 = 7")
    options = ["--by", "key", "--fragments", 0]
    planned = remap("recluster", path, *options, "--dry-run")
    assert "split" in run("remap", "recluster", path, *options, "--dry-run").stdout
    if how == "tasks":
        remap("job", "plan", path, *options, "--task-size", "1MiB")
        remap("job", "work", path)
        report = remap("job", "commit", path)
    elif how == "publish":
        report = Recluster(lance.dataset(path), [0]).publish_eagerly()
    else:
        report = remap("recluster", path, *options)
    assert choices(report) == choices(planned) == dict.fromkeys(NAMES, "split")
    assert all(before[name] < after and len(after) == 2 for name, after in segments(path).items())
    assert all(size < 1.12 * sizes[name] for name, size in index_bytes(path).items())
    assert all(0 < effect["write_bytes"] < 0.03 * sizes[effect["name"]] for effect in planned["job"]["indexes"])
    check(path, near)
    assert remap("verify", path, "--deep")["ok"]
    assert remap("indexes", path)["status"] == "nothing_to_do"


STOCK = {
    "compacts": lambda ds: ds.optimize.compact_files(target_rows_per_fragment=50_000),
    "defers": lambda ds: ds.optimize.compact_files(target_rows_per_fragment=50_000, defer_index_remap=True),
    "merges": lambda ds: ds.optimize.optimize_indices(num_indices_to_merge=2),
    "upserts_by_the_index": lambda ds: (
        ds.merge_insert("num").when_matched_update_all().execute(rows(0, ROWS).slice(8, 5)),
        ds.optimize.optimize_indices(),
    ),
}


@pytest.mark.parametrize("then", STOCK)
def test_stock_goes_on_after_a_split(make, path, then):
    ds = make(path)
    near = vector_of(ds, 7)
    ds.delete("id = 7")
    remap("recluster", path, "--by", "key", "--fragments", 0)
    stock_cleanup(path, delete_unverified=True)
    STOCK[then](lance.dataset(path))
    assert lance.dataset(path).count_rows() == ROWS - 1
    check(path, near)
    remap("indexes", path)
    check(path, near)
    assert remap("verify", path, "--deep")["ok"]


def test_dead_entries_add_up_until_a_rewrite_is_cheaper(make, path):
    near = vector_of(make(path), 7)
    made = []
    for first in range(0, 16, 4):
        report = remap("recluster", path, "--by", "key", "--fragments", f"{first}-{first + 3}")
        made.append(choices(report)["ivf_flat"])
    # Each step moves 8% of the rows, and the third leaves nearly a quarter of the entries dead.
    assert made == ["split", "split", "rewrite", "split"]
    check(path, near)


def test_a_segment_whose_fragments_were_deleted_is_rewritten_from_a_quarter_on(make, path):
    ds = make(path)
    near = vector_of(ds, 7)
    ds.delete(f"id < {12 * FRAGMENT_ROWS}")
    assert remap("indexes", path)["status"] == "nothing_to_do"
    ds.delete(f"id < {13 * FRAGMENT_ROWS}")
    assert choices(remap("indexes", path)) == dict.fromkeys(NAMES, "rewrite")
    check(path, near)


def test_segments_with_row_ids_keep_a_few_dead_entries_masked(make, path):
    ds = make(path, stable=True)
    near, before = vector_of(ds, 7), segments(path)
    ds.delete("id < 4000 AND id % 2 = 1")
    made = choices(remap("recluster", path, "--by", "key", "--fragments", 0))
    for name in ["inverted", "ivf_flat"]:
        assert made[name] == "keep" and segments(path)[name] == before[name]
    check(path, near)
    assert remap("indexes", path)["status"] == "nothing_to_do"
    # The mask must outlast the next move, and what stock Lance does.
    remap("recluster", path, "--by", "key", "--fragments", 1)
    stock_cleanup(path)
    lance.dataset(path).insert(rows(ROWS, 100))
    lance.dataset(path).optimize.optimize_indices(num_indices_to_merge=0)
    check(path, near)
    assert remap("verify", path, "--deep")["ok"]


@pytest.mark.parametrize("stable", [False, True])
def test_new_rows_and_moved_rows_share_the_small_segment(make, path, stable):
    ds = make(path, stable)
    near = vector_of(ds, 7)
    ds.drop_index("inverted")
    ds.insert(rows(ROWS, 1000))
    report = remap("recluster", path, "--by", "key", "--fragments", "0,50")
    assert choices(report)["ivf_flat"] == "split" and len(report["job"]["groups"]) == 1
    assert stable or set(choices(report).values()) == {"split"}
    lance.dataset(path).create_scalar_index("text", "INVERTED", name="inverted")
    check(path, near)
    assert remap("verify", path, "--deep")["ok"]
    assert remap("indexes", path)["status"] == "nothing_to_do"
    # The old segment still has an entry for this row, which the update must not bring to life.
    lance.dataset(path).merge_insert("id").when_matched_update_all().execute(rows(7, 1))
    remap("indexes", path, "--extend")
    lance.dataset(path).optimize.optimize_indices(index_names=["inverted"], num_indices_to_merge=1)
    check(path, near)
    lance.dataset(path).optimize.optimize_indices(num_indices_to_merge=3)
    check(path, near)


@pytest.mark.parametrize("lost_a_fragment", [False, True])
def test_a_segment_is_not_split_if_the_move_would_unmask_its_entries(make, path, lost_a_fragment):
    ds = make(path)
    near = vector_of(ds, 7)
    ds.merge_insert("id").when_matched_update_all().write_mode("rewrite_columns").execute(
        rows(1, 20).select(["id", "vec"])
    )
    if lost_a_fragment:
        lance.dataset(path).delete(f"id >= {5 * FRAGMENT_ROWS} AND id < {6 * FRAGMENT_ROWS}")
    made = choices(remap("recluster", path, "--by", "key", "--fragments", "0,1"))
    assert made == dict.fromkeys(NAMES, "split") | {"ivf_flat": "rewrite"}
    check(path, near)


def test_the_report_of_a_split_that_replaces_a_small_segment(make, path):
    make(path)
    remap("recluster", path, "--by", "key", "--fragments", 0)
    printed = run("remap", "recluster", path, "--by", "num", "--fragments", "1,50").stdout
    assert printed.count("1 new segment for 1, and 1 kept") == len(NAMES)
    assert len(segments(path)["btree"]) == 2


def write_with_two_inverted_segments(path):
    """Both hold stable row ids. The first has fragments 0 and 1, and the second has fragment 2."""
    ds = lance.write_dataset(rows(0, 20), path, max_rows_per_file=10, enable_stable_row_ids=True)
    ds.create_scalar_index("text", "INVERTED", name="i")
    ds.insert(rows(20, 10))
    ds.optimize.optimize_indices(num_indices_to_merge=0)
    return ds


def found_by_any_word(path):
    ds = lance.dataset(path)
    words = " ".join(ds.to_table(columns=["text"])["text"].to_pylist()).split()
    return ids(ds.scanner(columns=["id"], full_text_query=" ".join(set(words))))


@pytest.mark.parametrize("small_segment_has_them", [True, False])
def test_stock_misreads_a_split_inverted_segment_with_row_ids(path, small_segment_has_them):
    """This is why remap merges them. Stock alone gives fragment 1 to a second segment, with or without its rows."""
    ds = lance.write_dataset(rows(0, 20), path, max_rows_per_file=10, enable_stable_row_ids=True)

    def build():
        ds.create_scalar_index("text", "INVERTED", name="i", replace=True)
        return ds.read_transaction(ds.version).operation.new_indices[0]

    large = build()
    ds.insert(rows(20, 10))
    with_all_rows = ds.version
    ds.delete("id < 10" if small_segment_has_them else "id < 20")
    small = build()
    ds.checkout_version(with_all_rows).restore()
    split = [dataclasses.replace(large, fragment_ids={0}), dataclasses.replace(small, fragment_ids={1, 2})]
    operation = lance.LanceOperation.CreateIndex(split, [large])
    lance.LanceDataset.commit(path, operation, read_version=lance.dataset(path).version)

    expected = list(range(30))
    if small_segment_has_them and LANCE < 15:
        expected = sorted([*range(30), *range(10, 20)])
    if not small_segment_has_them and LANCE >= 15:
        expected = [*range(10), *range(20, 30)]
    assert found_by_any_word(path) == expected


@pytest.mark.parametrize("is_split", [True, False])
@pytest.mark.parametrize(
    ("kind", "column", "where", "last_with_row_ids"),
    [("BTREE", "n", "n = 15", 13), ("BITMAP", "n", "n = 15", 14), ("LABEL_LIST", "tags", "array_has(tags, 15)", 14)],
)
def test_stock_misreads_a_split_scalar_segment_with_row_ids(path, kind, column, where, last_with_row_ids, is_split):
    """This is why remap merges them. Stock alone gives fragment 1 to a second segment, and then updates a row of it."""
    table = pa.table({"id": range(20), "n": range(20), "tags": [[n] for n in range(20)]})
    ds = lance.write_dataset(table, path, max_rows_per_file=10, enable_stable_row_ids=True)
    ds.create_scalar_index(column, kind, name="i")
    if is_split:
        (whole,) = ds.read_transaction(ds.version).operation.new_indices
        operation = lance.LanceOperation.CreateIndex([dataclasses.replace(whole, fragment_ids={0})], [whole])
        ds = lance.LanceDataset.commit(path, operation, read_version=ds.version)
        ds.optimize.optimize_indices(num_indices_to_merge=0)
    assert len(segments(path)["i"]) == 1 + is_split
    assert ids(lance.dataset(path).scanner(columns=["id"], filter=where)) == [15]

    lance.dataset(path).update({"n": "99", "tags": "[99]"}, "id = 15")
    lance.dataset(path).optimize.optimize_indices()
    found_by_old_value = ids(lance.dataset(path).scanner(columns=["id"], filter=where))
    assert found_by_old_value == ([15] if is_split and last_with_row_ids >= LANCE else [])


@pytest.mark.parametrize(("options", "choice", "groups"), [([], "merge", 1), (["--withdraw", "i"], "keep", 2)])
def test_inverted_segments_with_row_ids_are_merged_or_moved_apart(path, options, choice, groups):
    write_with_two_inverted_segments(path)
    before = segments(path)
    report = remap("recluster", path, "--by", "key", "--fragments", "1,2", *options)
    assert choices(report) == {"i": choice} and len(report["job"]["groups"]) == groups
    assert (segments(path) == before) == (choice == "keep") and "unindexed" not in report
    assert found_by_any_word(path) == list(range(30))
