"""Index files are rewritten, and stock Lance is the judge."""

import shutil
from datetime import timedelta

import lance
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from lance.indices import IndexConfig

from support import (
    LANCE,
    MOVES,
    ROOT,
    VECTOR,
    Recluster,
    add_index,
    after_stock_compaction,
    check_indexes,
    content,
    files,
    ids,
    make_table,
    remap,
    rows,
    run,
)

SCALARS = ["btree", "bitmap", "label_list", "ngram", "zonemap", "bloomfilter"]
FORMATS = ["2.0", "2.1", "2.2"]


def indexed_rows(path):
    ds = lance.dataset(path)
    names = [d.name for d in ds.describe_indices() if not d.name.startswith("__")]
    return {name: ds.stats.index_stats(name)["num_indexed_rows"] for name in names}


def sizes(path):
    return {d.name: d.total_size_bytes for d in lance.dataset(path).describe_indices()}


def assert_ordinary(path, *trim_options):
    assert remap("inspect", path)["history"] == []
    assert remap("indexes", path)["status"] == remap("trim", path, *trim_options)["status"] == "nothing_to_do"


def prove(path, names, move):
    want, counted = content(path), indexed_rows(path)
    move(path)
    assert content(path).equals(want) and indexed_rows(path) == counted
    check_indexes(path, names)
    assert_ordinary(path)
    ds = lance.dataset(path)
    ds.cleanup_old_versions(timedelta(0), delete_unverified=True)
    check_indexes(path, names)
    ds.insert(rows(5000, 300))
    ds.optimize.optimize_indices(num_indices_to_merge=1)
    check_indexes(path, names)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("move", MOVES)
def test_every_scalar_type(path, move, format):
    # Readers of a tagged history do not translate JSON indexes.
    names = [*SCALARS, "inverted"] + ["json"] * (move != "deferred")
    make_table(path, names, data_storage_version=format)
    prove(path, names, MOVES[move])
    ds = lance.dataset(path)
    ds.delete("id % 5 = 0")
    assert ds.optimize.compact_files().fragments_removed > 0
    check_indexes(path, [name for name in names if name not in ["zonemap", "bloomfilter"]])


@pytest.mark.parametrize("name", VECTOR)
@pytest.mark.parametrize("move", MOVES)
def test_every_vector_type(path, move, name):
    format = FORMATS[(list(VECTOR).index(name) + list(MOVES).index(move)) % 3]
    # Readers of a tagged history fail on a graph that has lost rows.
    make_table(path, [name], deletions=move != "deferred" or "hnsw" not in name, data_storage_version=format)
    prove(path, [name], MOVES[move])


def keys(n):
    number = pa.array(np.arange(n) * 7919 % 3001 - 1500, mask=np.arange(n) % 19 == 0)
    small = pa.array(np.arange(n) * 31 % 120, mask=np.arange(n) % 7 == 0)
    text = pa.array([None if v is None else f"key number {v}" for v in number.to_pylist()])
    columns = {
        **{str(t): number.cast(t) for t in [pa.int16(), pa.int32(), pa.int64(), pa.float32(), pa.float64()]},
        **{str(t): small.cast(t) for t in [pa.int8(), pa.uint8(), pa.uint64(), pa.bool_(), pa.float16()]},
        **{str(t): text.cast(t) for t in [pa.string(), pa.large_string(), pa.binary(), pa.large_binary()]},
        "nan": pa.array(np.where(np.arange(n) % 11 == 0, np.nan, np.arange(n) % 100 - 50.0)),
        "decimal": number.cast(pa.decimal128(22, 2)),
        "decimal256": number.cast(pa.decimal256(45, 2)),
        "date": number.cast(pa.int32()).cast(pa.date32()),
        "time": small.cast(pa.time64("us")),
        "stamp": number.cast(pa.timestamp("ms", "UTC")),
        "duration": number.cast(pa.duration("s")),
        "fixed": pa.array([f"{i * 7 % 999:03}".encode() for i in range(n)], pa.binary(3)),
        "nothing": pa.nulls(n, pa.int32()),
    }
    return pa.table({"id": np.arange(n), "key": np.arange(n) * 13 % 101} | {f"c_{k}": v for k, v in columns.items()})


def literal(value):
    if isinstance(value.as_py(), bytes):
        return f"X'{value.as_py().hex()}'"
    name = {
        pa.float16(): "Float16",
        pa.float32(): "Float32",
        pa.float64(): "Float64",
        pa.date32(): "Date32",
        pa.decimal256(45, 2): "Decimal256(45, 2)",
        pa.decimal128(22, 2): "Decimal128(22, 2)",
        pa.time64("us"): "Time64(Microsecond)",
        pa.timestamp("ms", "UTC"): 'Timestamp(Millisecond, Some("UTC"))',
    }.get(value.type)
    if pa.types.is_duration(value.type):
        return f"arrow_cast({value.value}, 'Duration(Second)')"
    return f"arrow_cast('{value.as_py()}', '{name}')" if name else repr(value.as_py())


@pytest.mark.parametrize("kind,format", [("BTREE", f) for f in FORMATS] + [("BITMAP", "2.2"), ("ZONEMAP", "2.1")])
def test_every_key_type(path, kind, format):
    """Three pages, of which the first loses most entries, so that the bounds of all must move."""
    data = keys(9000)
    ds = lance.write_dataset(data.slice(0, 6000), path, max_rows_per_file=3000, data_storage_version=format)
    names = data.column_names[2:]
    for name in names:
        ds.create_scalar_index(name, kind, name=name)
    ds.insert(data.slice(6000))
    ds.optimize.optimize_indices(num_indices_to_merge=0)
    ds.delete("c_int64 < -200 OR id % 10 = 3")
    Recluster(ds).publish_eagerly()
    ds = lance.dataset(path)
    assert remap("verify", path, "--deep")["notes"] == []
    for name in names:
        present = [value for value in ds.to_table(columns=[name])[name][::900] if value.is_valid]
        filters = [f"{name} IS NULL"]
        for value in present:
            filters += [f"{name} {test} {literal(value)}" for test in "=<"]
        for query in filters:
            scanner = ds.scanner(columns=["id"], filter=query)
            assert ids(scanner) == ids(ds.scanner(columns=["id"], filter=query, use_scalar_index=False)), query
        assert f"@{name}" in ds.scanner(filter=filters[0]).explain_plan() or name == "c_bool"


@pytest.mark.parametrize("target", ["bitmap", "zonemap", "bloomfilter"])
def test_json_through_other_inner_indexes(path, target):
    ds = make_table(path, [])
    ds.create_scalar_index("doc", IndexConfig("json", {"target_index_type": target, "path": "k"}), name="json")
    Recluster(ds, [1, 2]).publish_eagerly()
    check_indexes(path, ["json"])


def test_rows_that_did_not_move_and_address_zero(path):
    ds = make_table(path, SCALARS)
    ds.create_scalar_index("id", "BTREE", name="by_id")
    ds.create_scalar_index("key", "BITMAP", name="by_key")
    Recluster(ds, [1, 3]).publish_eagerly()
    check_indexes(path, SCALARS)
    ds = lance.dataset(path)
    assert ds.to_table(filter="id = 0", columns=["_rowaddr"])["_rowaddr"].to_pylist() == [0]
    assert 0 in ids(ds.scanner(filter="key = 0"))


def test_null_rows(path):
    n = np.arange(3000)
    tags = [None if i % 5 == 0 else [] if i % 5 == 1 else ["a", None, "a", f"b{i % 3}"] for i in n]
    text = [None if i % 4 == 0 else f"Wörd{i % 9} plain" for i in n]
    ds = lance.write_dataset(
        pa.table({"id": n, "key": n % 7, "tags": tags, "a": text, "b": text, "c": text, "d": text}),
        path,
        max_rows_per_file=1000,
    )
    for column, kind in zip(
        ["tags", *"abcd"], ["LABEL_LIST", "BITMAP", "NGRAM", "ZONEMAP", "BLOOMFILTER"], strict=True
    ):
        ds.create_scalar_index(column, kind)
    ds.delete("id % 11 = 0")
    Recluster(ds, [0, 2]).publish_eagerly()
    ds = lance.dataset(path)
    assert remap("verify", path, "--deep")["notes"] == []
    for query in [
        "NOT array_has_any(tags, ['b1'])",
        "NOT contains(b, 'rd3')",
        *(f"{c} IS {test}NULL" for c in "acd" for test in ["", "NOT "]),
    ]:
        assert ids(ds.scanner(filter=query)) == ids(ds.scanner(filter=query, use_scalar_index=False)) != []


@pytest.mark.parametrize("move", MOVES)
def test_a_fragment_deleted_whole(path, move):
    names = [*SCALARS, "inverted", "ivf_pq"]
    make_table(path, names).delete("id >= 500 AND id < 1000")
    prove(path, names, MOVES[move])


def test_an_index_that_needs_no_remap_does_not_hold_the_history(path):
    ds = make_table(path, ["btree"])
    after = ds.optimize.compact_files
    after(target_rows_per_fragment=900, defer_index_remap=True)
    add_index(ds, "rtree")
    ds.create_scalar_index("cat", "BITMAP", name="untrained", train=False)
    ds.insert(rows(3000, 10))
    ds.insert(rows(4000, 10))
    after(target_rows_per_fragment=100, defer_index_remap=True)
    changed = [index["name"] for index in remap("indexes", path)["indexes"] if index["segments_added"]]
    assert changed == ["btree"]
    assert_ordinary(path)
    check_indexes(path, ["btree", "rtree"], whole=False)


def test_a_version_0_history_and_old_files(path):
    shutil.copytree(ROOT / "testdata/tables/reuse038.lance", path)
    want, version = content(path), lance.dataset(path).version
    assert remap("trim", path)["status"] == "nothing_to_do"
    assert remap("indexes", path)["trimmed_transitions"] == 2
    # The records of these moves are as old as the table, and must not be due whenever the test runs.
    assert_ordinary(path, "--older-than", "876000h")
    ds = lance.dataset(path)
    assert content(path).equals(want) and remap("verify", path, "--deep")["ok"] and ds.version == version + 1
    for query in ["cat = 3", "cat IS NULL", "num < 2000", "num IS NULL"]:
        assert ids(ds.scanner(filter=query)) == ids(ds.scanner(filter=query, use_scalar_index=False))
        assert "ScalarIndexQuery" in ds.scanner(filter=query).explain_plan()


def build_segment(ds, column, kind, name, fragments):
    return ds.create_index_uncommitted(column, kind, name=name, fragment_ids=fragments)


def test_an_index_that_raced_the_rewrite_covers_half_a_group(path):
    ds = make_table(path, ["bitmap"])
    half = build_segment(ds, "num", "BTREE", "btree", [0, 1, 2])
    ds.optimize.compact_files(target_rows_per_fragment=800, defer_index_remap=True)
    lance.LanceDataset.commit(path, lance.LanceOperation.CreateIndex([half], []), read_version=ds.version)
    [_, index] = remap("indexes", path)["indexes"]
    # Stock numbers its destinations in the order in which their tasks finish.
    [first] = [f.fragment_id for f in lance.dataset(path).get_fragments() if f.count_rows("id = 0")]
    assert index["covered_after"] == index["covered_before"] == [first]
    assert_ordinary(path)
    check_indexes(path, ["btree"], whole=False)


@pytest.mark.parametrize("move", ["deferred", "eager"])
def test_segments_that_share_destinations_are_merged(path, move):
    names = [*SCALARS, "inverted", "ivf_pq"]
    ds = make_table(path, names)
    for first in [3000, 4000]:
        ds.insert(rows(first, 400))
        ds.optimize.optimize_indices(num_indices_to_merge=0)
    assert len(remap("inspect", path)["segments"]) == 3 * len(names)
    prove(path, names, MOVES[move])
    assert len(remap("inspect", path)["segments"]) == len(names)


def test_segments_that_cannot_be_merged(path):
    ds = make_table(path)
    # Each trains centroids of its own.
    options = {"name": "ivf_flat", "num_partitions": 4}
    halves = [ds.create_index_uncommitted("vec", "IVF_FLAT", fragment_ids=f, **options) for f in ([0, 1], [2, 3])]
    ds.commit_existing_index_segments("ivf_flat", "vec", halves)
    job, before = Recluster(lance.dataset(path)), files(path)
    assert "cannot be merged exactly" in job.publish_eagerly(code=4)["error"] and files(path) == before
    job.publish()
    assert 'index "ivf_flat" keeps its files and the history' in run("remap", "indexes", path).stderr
    assert remap("indexes", path)["status"] == "nothing_to_do" and len(remap("inspect", path)["history"]) == 1
    check_indexes(path, ["btree", "ivf_flat"])


def test_a_sibling_that_covers_a_fragment_on_the_way(path):
    ds = make_table(path, ["btree"])
    Recluster(ds).publish()
    ds = lance.dataset(path)
    operation = lance.LanceOperation.CreateIndex([build_segment(ds, "num", "BTREE", "other", [5])], [])
    operation.new_indices[0].name = "btree"
    Recluster(
        lance.LanceDataset.commit(path, operation, read_version=ds.version), label_of=lambda key: key % 2
    ).publish()
    remap("indexes", path)
    assert_ordinary(path)
    check_indexes(path, ["btree"])


@pytest.mark.parametrize("name", ["rtree", "fm"])
def test_other_types_are_refused_or_withdrawn(path, name):
    job = Recluster(make_table(path, ["btree", name]), [1, 2])
    before = files(path)
    assert f'index "{name}" cannot be rewritten: the files of {name.upper()}' in job.publish_eagerly(code=4)["error"]
    assert files(path) == before
    job.publish_eagerly("--withdraw", name)
    check_indexes(path, ["btree"])
    check_indexes(path, [name], whole=False)


def test_withdrawing_frees_the_history(path):
    Recluster(make_table(path, ["btree", "rtree"]), [1, 2]).publish()
    assert "--withdraw" in remap("indexes", path, code=4)["error"]
    assert remap("indexes", path, "--withdraw", "rtree")["indexes"][1]["covered_after"] == [0, 3]
    assert_ordinary(path)
    check_indexes(path, ["btree", "rtree"], whole=False)


def test_an_uncovered_source_is_refused(path):
    ds = make_table(path, ["btree"])
    ds.insert(rows(3000, 200))
    job = Recluster(ds, [2, 3, 4])
    assert "does not cover fragments 4" in job.publish_eagerly(code=4)["error"]
    job.publish_eagerly("--withdraw", "btree")
    check_indexes(path, ["btree"], whole=False)


def test_eager_publish_beside_other_writers(path):
    ds = make_table(path, SCALARS)
    job = Recluster(ds)
    ds.insert(rows(3000, 50))
    ds.delete("id % 7 = 0")
    add_index(ds, "btree", replace=True)
    want, before = content(path), files(path)
    assert job.publish_eagerly("--dry-run")["version"] == ds.version + 2 and files(path) == before
    report = job.publish_eagerly()
    assert report["version"] == ds.version + 2 and report["folded_deletions"] > 0 and report["recorded_as"] == "Rewrite"
    assert job.publish_eagerly()["status"] == "already_committed"
    ds.insert(rows(4000, 50))  # a writer that started before us
    assert content(path).slice(0, want.num_rows).equals(want)
    check_indexes(path, SCALARS, whole=False)


def test_stable_row_ids(path):
    names = [*SCALARS, "inverted", "ivf_pq", "json"]
    ds = make_table(path, [], enable_stable_row_ids=True)
    ds.update({"zone": "zone + 1"}, where="id % 10 = 3")
    for name in names[:-1]:
        add_index(ds, name)
    inner = "bitmap" if LANCE >= 14 else "btree"
    ds.create_scalar_index("doc", IndexConfig("json", {"target_index_type": inner, "path": "k"}), name="json")
    rewritten = {index["name"] for index in Recluster(ds).publish_eagerly()["indexes"] if index["segments_added"]}
    addresses_since = {14: ["btree"], 15: ["bitmap", "label_list", "ngram", "json"]}
    moved = [name for release, names in addresses_since.items() for name in names if release <= LANCE]
    assert rewritten == {"zonemap", "bloomfilter", *moved}
    check_indexes(path, names)


def addresses(path):
    return lance.dataset(path).to_table(columns=["id", "_rowaddr"]).sort_by("id")


def translate(tmp_path, path, version, code=0):
    pq.write_table(
        lance.dataset(path, version=version).to_table(columns=["id", "_rowaddr"]).sort_by("id"), tmp_path / "in.parquet"
    )
    done = run("remap", "translate", tmp_path / "in.parquet", "--table", path, "--from-version", version, code=code)
    return done.stderr if code else [int(line) for line in done.stdout.split() if line != "null"]


def test_every_move_stays_translatable(tmp_path, path):
    version = make_table(path).version
    for step, move in enumerate(["stock", "eager", "deferred", "eager"]):
        lance.dataset(path).delete(f"id % 20 = {step}")
        MOVES[move](path)
        assert translate(tmp_path, path, version) == addresses(path)["_rowaddr"].to_pylist()
    shutil.rmtree(f"{path}/_fri")
    assert translate(tmp_path, path, version) == addresses(path)["_rowaddr"].to_pylist()
    assert remap("trim", path, "--older-than", "0s")["expired_records"] == 4
    assert remap("trim", path, "--older-than", "0s")["status"] == "nothing_to_do"
    assert "no record says where its rows went" in translate(tmp_path, path, version, code=4)


def test_chains_of_both_kinds(path):
    names = [*SCALARS, "inverted", "ivf_pq"]
    ds = make_table(path, names)
    ds.optimize.compact_files(target_rows_per_fragment=900, defer_index_remap=True)
    for step in range(2):
        ds.delete(f"id % 10 = {step}")
        Recluster(ds, label_of=lambda key, step=step: (key >> step) % 3).publish()
        ds = lance.dataset(path)
    prove(path, names, after_stock_compaction)


@pytest.mark.parametrize("format", FORMATS)
def test_new_segments_are_no_larger(path, format):
    """From one fragment, whose addresses pack best, to many."""
    names = ["btree", "bitmap", "label_list", "ngram", "inverted", "ivf_pq"]
    ds = lance.write_dataset(rows(0, 30_000), path, data_storage_version=format)
    for name in names:
        add_index(ds, name)
    ds.create_scalar_index("text", "BTREE", name="strings")
    before = sizes(path)
    Recluster(ds, label_of=lambda key: key % 20, destinations=20).publish_eagerly()
    assert {name: size / before[name] for name, size in sizes(path).items() if size > 1.1 * before[name]} == {}
    check_indexes(path, names)


@pytest.mark.parametrize("command", [["indexes"], ["recluster", "--by", "num", "--target-rows", 700]])
def test_segments_that_stock_merged_between_deferred_rewrites(path, command):
    """Their files have the addresses of the time of the merge, but their bitmaps still name the first sources."""
    names = ["btree", "bitmap", "inverted", "ivf_flat"]
    make_table(path, names)
    remap("recluster", path, "--by", "key", "--target-rows", 500, "--defer")
    lance.dataset(path).insert(rows(3000, 300))
    lance.dataset(path).optimize.optimize_indices(num_indices_to_merge=2)
    check_indexes(path, names, whole=LANCE >= 14)  # Lance 13 drops the old segment
    remap("recluster", path, "--by", "cat", "--target-rows", 500, "--defer", "--fragments", "4-5")
    remap(command[0], path, *command[1:])
    check_indexes(path, names, whole=LANCE >= 14)
