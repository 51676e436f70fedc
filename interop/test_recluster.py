"""remap recluster on tables that stock Lance wrote, judged by stock Lance."""

import csv
import os
import shutil
from datetime import timedelta

import lance
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from columns import Columns, assert_same
from support import (
    LANCE,
    Recluster,
    add_index,
    check_indexes,
    content,
    files,
    make_table,
    remap,
    rows,
    run,
)

FORMATS = ["2.0", "2.1", "2.2"]
NAMES = ["btree", "bitmap", "label_list", "ngram", "zonemap", "bloomfilter", "inverted", "ivf_pq"]


def parts(path, *columns):
    return [fragment.to_table(columns=["id", *columns]) for fragment in lance.dataset(path).get_fragments()]


def layout(path):
    return [part["id"].to_pylist() for part in parts(path)]


def by_id(path):
    """Built from slices, since Arrow cannot reorder chunks of dictionaries that have nulls."""
    table = lance.dataset(path).to_table()
    if "dictionary" not in str(table.schema):
        return table.sort_by("id")
    return pa.concat_tables(table.slice(row, 1) for row in np.argsort(table["id"].to_numpy()))


def places(path, options):
    """By id, what orders the rows within a destination. It is None where only test_sorting.py can tell."""
    table = lance.dataset(path).to_table()
    keys = []
    if "--keep-order" not in options and "--defer" not in options:
        if "--curve" in options or "--by-index" in options:
            return None
        if "--by" in options:
            (names,) = csv.reader([options[options.index("--by") + 1]])
            columns = [(table.flatten() if "." in name else table)[name].to_pylist() for name in names]
            keys = [[(value is not None, value) for value in column] for column in columns]
    return dict(zip(table["id"].to_pylist(), zip(*keys, range(len(table)), strict=True), strict=True))


def recluster(path, *options):
    """Also checks what holds for every job: the same rows, in the right order, and nothing left to do."""
    want, order, kept = by_id(path), places(path, options), layout(path)
    report = remap("recluster", path, *options)
    assert report["status"] == "committed"
    assert_same(by_id(path), want)
    assert not order or all(part == sorted(part, key=order.get) for part in layout(path) if part not in kept)
    written = files(path)
    assert remap("recluster", path, *options)["status"] == "nothing_to_do" and files(path) == written
    assert remap("job", "status", path)["jobs"] == []
    lance.dataset(path).validate()
    return report


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("seed", range(int(os.environ.get("CODEC_SEEDS", 4))))
def test_random_schemas(path, format, seed):
    columns = Columns([seed, FORMATS.index(format), 5], format)
    schema = pa.schema([columns.field(f"c{i}") for i in range(6)] + [pa.field("doc", pa.json_())])
    for first, batch in zip([0, 3000, 3001], columns.batches(schema, [3000, 1, 1500]), strict=True):
        ids = np.arange(first, first + batch.num_rows)
        batch = batch.append_column("id", pa.array(ids)).append_column("key", pa.array(ids * 7919 % 1009))
        ds = lance.write_dataset(batch, path, mode="append" if first else "create", data_storage_version=format)
    ds.delete("id % 7 = 3")
    # The second is enough destinations to go through a spill.
    sizes = [["--target-rows", 1000], ["--target-rows", 300, "--memory", "16MiB"]][seed % 2]
    recluster(path, "--by", "key", *sizes, *["--keep-order"] * (seed % 4 >= 2))
    ds, chosen = lance.dataset(path), sorted(columns.rng.choice(3800, 20, replace=False).tolist())
    assert ds.data_storage_version == format
    whole = ds.to_table()
    assert_same(ds.take(chosen), pa.concat_tables(whole.slice(row, 1) for row in chosen))


@pytest.mark.parametrize("format", FORMATS)
def test_evolved_schemas(path, format):
    ds = make_table(path, data_storage_version=format)
    ds.add_columns({"twice": "id * 2"})
    ds.drop_columns(["cat", "point.x"])
    ds.add_columns(pa.field("empty", pa.string()))
    ds.add_columns(pa.field("later", pa.list_(pa.int32())))
    ds.alter_columns({"path": "zone", "data_type": pa.int32()}, {"path": "gram", "name": "a b,c"})
    ds.merge_insert("id").when_matched_update_all().execute(pa.table({"id": [700], "bloom": [-1]}))
    ds.insert(pa.table({"id": [9000, 9001], "key": [5, 99], "later": pa.array([[1, 2], None], pa.list_(pa.int32()))}))
    ds.optimize.optimize_indices()
    if format == "2.0":
        assert "cannot hold the nulls" in run("remap", "recluster", path, "--by", "key", code=4).stderr
        ds.drop_columns(["point"])
    recluster(path, "--by", '"a b,c",key', "--target-rows", 500)
    assert all(len(fragment.data_files()) == 1 for fragment in lance.dataset(path).get_fragments())
    check_indexes(path, ["btree"])


def test_members_of_one_struct_in_several_files(path):
    ids = np.arange(900)
    ds = lance.write_dataset(
        pa.table({"id": ids, "s": [{"a": i * 7 % 100} for i in ids]}),
        path,
        max_rows_per_file=300,
        data_storage_version="2.2",
    )
    ds.add_columns(pa.table({"s": [{"b": f"b{i}"} for i in ids]}))
    recluster(path, "--by", "s.a", "--target-rows", 300)
    assert_ranges([pc.struct_field(part["s"], "a").to_pylist() for part in parts(path, "s")])


def assert_ranges(keys, order=lambda key: key):
    bounds = [(min(map(order, part)), max(map(order, part))) for part in keys]
    assert len(bounds) > 1 and all(a[1] <= b[0] for a, b in zip(bounds, bounds[1:], strict=False))


N = 40_000
RNG = np.random.default_rng(5)
KEYS = {
    "uniform": pa.array(RNG.integers(-(2**62), 2**62, N)),
    "skewed": pa.array(RNG.zipf(1.3, N)),
    "larger_than_a_destination": pa.array(np.where(RNG.random(N) < 0.6, 50, RNG.integers(0, 100, N))),
    "constant": pa.array(np.ones(N, "u1")),
    "nulls": pa.array(RNG.integers(0, 999, N).astype("i2"), mask=RNG.random(N) < 0.4),
    "nan": pa.array(RNG.choice([np.nan, np.inf, -np.inf, -0.0, *RNG.normal(size=15)], N).astype("f4")),
    "boolean": pa.array(RNG.random(N) < 0.3),
    "shared_prefix": pa.array([f"https://example.com/a/long/path/{i}" for i in RNG.integers(0, 10**6, N)]),
    "short_text": pa.array(RNG.choice(["", "a", "a\0", "ab", "é", "z" * 20, None], N)),
    "dictionary": pa.array(RNG.integers(0, 50, N).astype(str)).dictionary_encode(),
    "decimal": pa.array(RNG.integers(-999, 999, N)).cast(pa.decimal128(25, 2)),
    "timestamp": pa.array(RNG.integers(-(10**9), 10**9, N)).cast(pa.timestamp("us")),
}


@pytest.mark.parametrize("name", KEYS)
def test_ranges_are_even_and_in_order(path, name):
    lance.write_dataset(pa.table({"id": np.arange(N), "k": KEYS[name]}), path, max_rows_per_file=9000)
    want = lance.dataset(path).to_table()["k"].to_pylist()
    remap("recluster", path, "--by", "k", "--target-rows", 4000, "--keep-order")
    got = parts(path, "k")
    assert str(content(path)["k"].to_pylist()) == str(want)
    # A key that fits a destination is not split, so large keys leave less choice.
    slack = 2000 if name in ["skewed", "nan"] else 1000
    assert len(got) == 10 and all(abs(part.num_rows - 4000) <= slack for part in got)
    # Nulls come first and NaN last.
    assert_ranges([part["k"].to_pylist() for part in got], lambda k: (0,) if k is None else (2,) if k != k else (1, k))


@pytest.mark.parametrize("order", [[], ["--keep-order"]])
def test_a_curve_weighs_its_columns_equally(path, tmp_path, order):
    data = pa.table({"id": np.arange(N), "x": RNG.lognormal(size=N), "y": RNG.integers(0, 1000, N).astype(str)})
    lance.write_dataset(data, path, max_rows_per_file=9000)
    plain = shutil.copytree(path, tmp_path / "plain.lance")
    recluster(path, "--by", "x,y", "--curve", "hilbert", "--target-rows", N // 64, *order)
    recluster(plain, "--by", "x,y", "--target-rows", N // 64, *order)
    assert_ranges([list(zip(*(p[c].to_pylist() for c in "xy"), strict=True)) for p in parts(plain, "x", "y")])

    def touched(table, column):
        bounds = [pc.min_max(part[column]).as_py() for part in parts(table, column)]
        return np.mean([sum(b["min"] <= v <= b["max"] for b in bounds) for v in data[column][:50].to_pylist()])

    assert touched(path, "x") < 16 and touched(path, "y") < 16 and touched(plain, "y") > 60


@pytest.mark.parametrize("stable", [False, True])
@pytest.mark.parametrize("order", [[], ["--keep-order"]])
def test_by_index(path, stable, order):
    ds = make_table(path, ["btree"], enable_stable_row_ids=stable)
    add_index(ds, "ivf_flat")
    centroids = np.array(ds.stats.index_stats("ivf_flat")["indices"][0]["centroids"])
    recluster(path, "--by-index", "ivf_flat", "--target-rows", 500, *order)
    vectors = [np.array(part["vec"].to_pylist()) for part in parts(path, "vec")]
    partitions = [((part[:, None] - centroids) ** 2).sum(2).argmin(1) for part in vectors]
    if order:
        assert_ranges(partitions)
    else:
        assert np.count_nonzero(np.diff(np.concatenate(partitions))) == len(centroids) - 1
    check_indexes(path, ["btree", "ivf_flat"])
    assert "has no partitions" in run("remap", "recluster", path, "--by-index", "btree", code=1).stderr


def test_own_labels_for_some_fragments(path, tmp_path):
    ds = make_table(path, NAMES)
    before = layout(path)
    moved = np.array(before[1] + before[3])
    pq.write_table(pa.table({"label": moved % 3 * 2}), tmp_path / "labels.parquet")
    recluster(path, "--labels", tmp_path / "labels.parquet", "--fragments", "1,3")
    assert layout(path) == [before[0], before[2], *(moved[moved % 3 == label].tolist() for label in range(3))]
    assert lance.dataset(path).get_fragment(0).metadata == ds.get_fragment(0).metadata
    check_indexes(path, NAMES)


def test_compaction_keeps_the_order_and_leaves_good_fragments(path):
    ds = lance.write_dataset(rows(0, 1000), path)
    ds.insert(rows(1000, 2000), max_rows_per_file=100)
    ds.delete("id > 1000 AND id % 10 = 0")
    for name in NAMES:
        add_index(ds, name)
    order = sum(layout(path), [])
    recluster(path, "--target-rows", 1000)
    assert [len(part) for part in layout(path)] == [1000, 1000, 801] and sum(layout(path), []) == order
    assert lance.dataset(path).get_fragments()[0].fragment_id == 0
    check_indexes(path, NAMES)


@pytest.mark.parametrize("order", [[], ["--keep-order"]])
def test_threads_and_spills_change_no_row(path, tmp_path, order):
    data = pa.table({"id": np.arange(200_000), "k": RNG.zipf(1.2, 200_000)})
    lance.write_dataset(data, path, max_rows_per_file=70_000).delete("id % 11 = 0")
    results = []
    for i, options in enumerate([("--threads", 1), ("--threads", 5), ("--threads", 3, "--memory", "16MiB")]):
        copy = shutil.copytree(path, tmp_path / f"{i}.lance")
        job = remap("recluster", copy, "--by", "k", "--target-rows", 5000, *order, *options)["job"]
        assert (job["spill_bytes"] > 0) == (i == 2)
        results.append(layout(copy))
    place = places(path, ["--by", "k", *order])
    assert results[0] == results[1] == results[2] and all(part == sorted(part, key=place.get) for part in results[0])


@pytest.mark.parametrize(
    ("format", "how"), [*((format, how) for format in FORMATS for how in [[], ["--defer"]]), ("2.2", ["--keep-order"])]
)
def test_every_index_keeps_its_coverage(path, format, how):
    defer = "--defer" in how
    names = NAMES if defer else [*NAMES[:-1], "json", "ivf_hnsw_sq"]
    ds = make_table(path, names, data_storage_version=format)
    ds.insert(rows(2000, 800), max_rows_per_file=400)
    ds.optimize.optimize_indices(num_indices_to_merge=0, index_names=["btree", "inverted"])
    ds.insert(rows(2800, 400), max_rows_per_file=200)
    counted = {name: ds.stats.index_stats(name)["num_indexed_rows"] for name in names}
    if not defer:
        counted |= {name: ds.count_rows() for name in names if name not in ["ngram", "inverted", "ivf_hnsw_sq"]}
    written = files(path)
    planned = remap("recluster", path, "--by", "key", "--target-rows", 400, "--dry-run", *how)["job"]
    assert files(path) == written
    assert [group["sources"] for group in planned["groups"]] == [[0, 1, 2, 3], [4, 5], [6, 7]]
    effects = {index["name"]: index["effect"] for index in planned["indexes"]}
    assert (effects["btree"], effects["zonemap"]) == (("deferred",) * 2 if defer else ("rewritten", "rebuilt"))

    recluster(path, "--by", "key", "--target-rows", 400, *how)
    for _ in range(2):
        ds = lance.dataset(path)
        assert {name: ds.stats.index_stats(name)["num_indexed_rows"] for name in names} == counted
        check_indexes(path, names, whole=False)
        remap("indexes", path)
        lance.dataset(path).cleanup_old_versions(timedelta(0), delete_unverified=True)


def test_a_zone_map_gains_from_clustering(path):
    ds = lance.write_dataset(pa.table({"id": np.arange(N), "k": RNG.permutation(N)}), path, max_rows_per_file=5000)
    ds.create_scalar_index("k", "ZONEMAP")

    def rows_read():
        seen = []
        scanner = lance.dataset(path).scanner(filter="k = 777", scan_stats_callback=seen.append)
        assert scanner.to_table().num_rows == 1
        return seen[0].all_counts["rows_scanned"]

    before = rows_read()
    recluster(path, "--by", "k", "--target-rows", 5000)
    assert rows_read() < before / 4


@pytest.mark.parametrize("format", FORMATS)
def test_stable_row_ids_and_versions_move_with_their_rows(path, format):
    ds = make_table(path, [], enable_stable_row_ids=True, data_storage_version=format)
    ds.update({"key": "key + 1"}, where="id % 13 = 0")
    ds.insert(rows(2000, 300))
    for name in NAMES:
        add_index(ds, name)

    def lineage():
        columns = ["id", "_rowid", "_row_created_at_version", "_row_last_updated_at_version"]
        return lance.dataset(path).to_table(columns=columns).sort_by("id")

    def segments():
        return {d.name: [s.uuid for s in d.segments] for d in lance.dataset(path).describe_indices()}

    by_address = {"zonemap", "bloomfilter"}
    if LANCE >= 14:
        by_address |= {"btree"}
    if LANCE >= 15:
        by_address |= {"bitmap", "label_list", "ngram"}
    want, old = lineage(), segments()
    for key in [["key"], ["cat,num", "--keep-order"]]:
        recluster(path, "--by", *key, "--target-rows", 500)
        assert lineage().equals(want)
        check_indexes(path, NAMES)
    assert {name for name in NAMES if segments()[name] != old[name]} == by_address
    assert lance.dataset(path)._take_rows(want["_rowid"].to_pylist(), columns=["id"])["id"].equals(want["id"])


def test_new_data_makes_work_again(path):
    make_table(path, [])
    recluster(path, "--by", "key", "--target-rows", 500)
    ds = lance.dataset(path)
    ds.delete("id % 20 = 0")
    assert remap("recluster", path, "--by", "key", "--target-rows", 500)["status"] == "nothing_to_do"
    ds.insert(rows(2000, 500))
    recluster(path, "--by", "key", "--target-rows", 500)
    assert_ranges([part["key"].to_pylist() for part in parts(path, "key")])
    recluster(path, "--by", "num", "--target-rows", 500)


def test_an_outside_index_follows(path, tmp_path):
    ds = make_table(path)
    old = ds.to_table(columns=["id"], with_row_address=True)
    pq.write_table(old.select(["_rowaddr"]), tmp_path / "old.parquet")
    for key in [["key"], ["cat", "--keep-order"], ["num"]]:
        recluster(path, "--by", *key, "--target-rows", 300)
    new = tmp_path / "new.parquet"
    run("remap", "translate", tmp_path / "old.parquet", "--table", path, "--from-version", ds.version, "-o", new)
    addresses = pq.read_table(new).columns[-1].to_pylist()
    assert lance.dataset(path)._take_rows(addresses, columns=["id"])["id"].equals(old["id"])


REFUSED = {
    "legacy": lambda path: lance.write_dataset(pa.table({"key": [2, 1]}), path, data_storage_version="0.1"),
    "RTREE": lambda path: make_table(path, ["rtree"]),
    "has no order": lambda path: lance.write_dataset(pa.table({"key": [[2], [1]]}), path),
    'no column "key"; it has "Key"': lambda path: lance.write_dataset(pa.table({"Key": [2, 1]}), path),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_refused_before_any_write(path, cause):
    REFUSED[cause](path)
    written = files(path)
    assert cause in run("remap", "recluster", path, "--by", "key", code=1 if "has " in cause else 4).stderr
    assert files(path) == written


def test_an_index_that_cannot_follow_is_withdrawn_on_request(path):
    make_table(path, ["btree", "rtree"])
    recluster(path, "--by", "key", "--target-rows", 500, "--withdraw", "rtree")
    check_indexes(path, ["btree"])


@pytest.mark.parametrize("defer", [[], ["--defer"]])
def test_publish_catches_a_destination_that_was_sorted(path, defer):
    ds = make_table(path)
    job = Recluster(ds)
    part = ds.to_table(filter="key % 3 = 1").sort_by("key")
    job.metadata[1] = lance.fragment.LanceFragment.create(path, part).to_json()
    job.save()
    assert "order" in run("remap", "publish", *job.arguments(), *defer, code=1).stderr
    assert lance.dataset(path).version == ds.version


@pytest.mark.parametrize("deleted", ["true", "key < 100"])
def test_tables_with_few_rows_left(path, deleted):
    make_table(path, ["btree", "ivf_flat"]).delete(deleted)
    want = content(path)
    remap("recluster", path, "--by", "key", "--target-rows", 5)
    assert content(path).equals(want) and remap("verify", path, "--deep")["ok"]


BEFORE = {
    "stock": lambda path: lance.dataset(path).optimize.compact_files(
        target_rows_per_fragment=800, defer_index_remap=True
    ),
    "ours": lambda path: remap("recluster", path, "--by", "num", "--target-rows", 300, "--defer"),
}


@pytest.mark.parametrize("defer", [[], ["--defer"]])
@pytest.mark.parametrize("some", [[], ["--fragments", 4]])
@pytest.mark.parametrize("earlier", BEFORE)
def test_on_top_of_a_history(path, earlier, some, defer):
    names = [name for name in NAMES if name not in ["zonemap", "bloomfilter"] or earlier == "ours"]
    make_table(path, names)
    BEFORE[earlier](path)
    lance.dataset(path).delete("id % 23 = 0")
    recluster(path, "--by", "key", "--target-rows", 200, *some, *defer)
    check_indexes(path, names)
    remap("indexes", path)
    assert remap("inspect", path)["history"] == []
    check_indexes(path, names)


def test_a_shallow_clone_leaves_its_source_alone(path, tmp_path):
    ds, clone = make_table(path, NAMES), str(tmp_path / "clone.lance")
    ds.shallow_clone(clone, ds.version)
    written = files(path)
    recluster(clone, "--by", "key", "--target-rows", 300, "--fragments", "1-3")
    check_indexes(clone, NAMES)
    assert files(path) == written


def test_restore_undoes_it(path):
    ds = make_table(path, NAMES, enable_v2_manifest_paths=False)
    before = layout(path)
    recluster(path, "--by", "key", "--target-rows", 300)
    remap("restore", path, "--version", ds.version)
    assert layout(path) == before
    check_indexes(path, NAMES)
    recluster(path, "--by", "num", "--target-rows", 300)
    check_indexes(path, NAMES)
