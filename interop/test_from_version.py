"""remap indexes --from-version brings back the indexes that an overwrite dropped."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from lance.indices import IndexConfig

from support import (
    LANCE,
    ROOT,
    SCALAR,
    VECTOR,
    add_index,
    check_indexes,
    content,
    files,
    ids,
    make_table,
    remap,
    rows,
    run,
    stock_cleanup,
    upsert,
)

CARRIED_SCALAR = [name for name in [*SCALAR, "inverted"] if name not in ["rtree", "fm"]]
SOME = ["btree", "bitmap", "zonemap", "inverted", "ivf_flat"]
stable_or_not = pytest.mark.parametrize("stable", [False, True], ids=["addresses", "stable"])


def by_key(table):
    return table.sort_by([("key", "ascending"), ("id", "descending")])


def overwrite(path, change=by_key, **options):
    """Returns the version before."""
    before = lance.dataset(path)
    lance.write_dataset(change(before.to_table()), path, mode="overwrite", max_rows_per_file=400, **options)
    assert not lance.dataset(path).describe_indices()
    return before.version


def restore(path, version, *extra, code=0):
    """Returns the report, and its indexes by name."""
    report = remap("indexes", path, "--from-version", version, *extra, code=code)
    return report, {index["name"]: index for index in report["match"]["indexes"]}


def fragments_with(path, condition="true"):
    return [f.fragment_id for f in lance.dataset(path).get_fragments() if f.count_rows(condition)]


def replaced(table, name, values):
    return table.set_column(table.schema.get_field_index(name), table.field(name).with_type(values.type), values)


def with_value(table, name, row_id, value):
    values = pc.if_else(pc.equal(table["id"], row_id), pa.scalar(value, table[name].type), table[name])
    return replaced(table, name, values)


def check_top_k(path, names):
    """Without refining, a dead entry would take the place of a row."""
    ds = lance.dataset(path)
    if any(name in VECTOR for name in names):
        nearest = {"column": "vec", "q": np.full(16, 0.3), "k": 100, "nprobes": 4}
        assert len(set(ids(ds.scanner(columns=["id"], nearest=nearest)))) == 100
    if "inverted" in names:
        assert len(set(ids(ds.scanner(columns=["id"], full_text_query="word7", limit=100)))) == 100


def check_after_stock_maintenance(path, names, whole=True):
    stock_cleanup(path)
    check_indexes(path, names, whole)
    ds = lance.dataset(path)
    ds.insert(rows(3000, 40).select(ds.schema.names))
    lance.dataset(path).optimize.optimize_indices()
    check_indexes(path, names)
    check_top_k(path, names)


@stable_or_not
@pytest.mark.parametrize("names", [CARRIED_SCALAR, *([name] for name in VECTOR)], ids=["scalar", *VECTOR])
def test_every_type_comes_back(path, names, stable):
    if stable and LANCE == 14:  # It builds no JSON index over a BTREE on such a table.
        names = [name for name in names if name != "json"]
    make_table(path, names, enable_stable_row_ids=stable)
    # Some rows are gone, and the columns are in another order, so that every field has another id.
    version = overwrite(path, lambda t: by_key(t).filter(pc.field("key") != 50).select(t.column_names[::-1]))
    wanted = content(path)
    report, indexes = restore(path, version)
    assert report["status"] == "committed" and report["match"]["by"] == "values"
    assert {name: index["status"] for name, index in indexes.items()} == dict.fromkeys(names, "restored")
    assert content(path) == wanted
    check_top_k(path, names)
    check_after_stock_maintenance(path, names)


@stable_or_not
def test_each_index_is_judged_by_its_own_column(path, stable):
    make_table(path, SOME, enable_stable_row_ids=stable)

    def change(table):
        table = with_value(with_value(by_key(table), "num", 700, 111), "text", 3, "word7 other1")
        return pa.concat_tables([table, rows(5000, 3).cast(table.schema)])

    version = overwrite(path, change)
    new = fragments_with(path, "id >= 5000")
    uncovered = dict.fromkeys(SOME, new) | {
        "btree": fragments_with(path, "id = 700 OR id >= 5000"),
        "inverted": fragments_with(path, "id = 3 OR id >= 5000"),
    }
    assert len({tuple(fragments) for fragments in uncovered.values()}) == 3

    _, by_values = restore(path, version, "--dry-run")
    for index in by_values.values():
        assert index["uncovered"] == fragments_with(path, "id IN (3, 700) OR id >= 5000")
        assert index["unmatched_rows"] == 5

    _, indexes = restore(path, version, "--match", "id")
    assert {name: index["uncovered"] for name, index in indexes.items()} == uncovered
    for index in lance.dataset(path).describe_indices():
        (segment,) = index.segments
        assert set(segment.fragment_ids) == set(fragments_with(path)) - set(uncovered[index.name])
    check_top_k(path, SOME)
    check_after_stock_maintenance(path, SOME, whole=False)


def test_the_text_names_what_stays_uncovered(path):
    make_table(path, ["btree", "bitmap"])
    version = overwrite(path, lambda t: with_value(by_key(t), "num", 700, 111).drop_columns("cat"))
    (changed,) = fragments_with(path, "id = 700")
    done = run("remap", "indexes", path, "--from-version", version, code=4)
    assert 'index "bitmap" cannot come back' in done.stderr
    lines = done.stdout.splitlines()
    (row,) = (line.split() for line in lines if line.startswith("  btree"))
    assert row[1:3] == ["BTREE", "restored"] and row[-1] == str(changed)
    assert '  index "bitmap": the table has no column "cat" now' in lines


def test_a_dry_run_and_a_second_run_write_nothing(path):
    make_table(path, ["btree", "bitmap"])
    version = overwrite(path)
    lance.dataset(path).create_scalar_index("key", "BTREE", name="bitmap")
    before = files(path)
    dry, planned = restore(path, version, "--dry-run")
    assert dry["status"] == "dry_run" and files(path) == before

    report, indexes = restore(path, version)
    assert indexes == planned and report["version"] == dry["version"]
    assert [indexes[name]["status"] for name in ["btree", "bitmap"]] == ["restored", "exists"]
    assert {d.name: d.field_names for d in lance.dataset(path).describe_indices()} == {
        "btree": ["num"],
        "bitmap": ["key"],
    }
    before = files(path)
    assert restore(path, version)[0]["status"] == "nothing_to_do" and files(path) == before


@pytest.mark.parametrize("declared_in", ["old", "new"])
def test_the_primary_key_of_either_version_is_used(path, declared_in):
    plain = rows(0, 600).select(["id", "key", "num", "cat"])
    primary = pa.field("id", pa.int64(), nullable=False, metadata={"lance-schema:unenforced-primary-key": "true"})
    schemas = {"old": plain.schema, "new": plain.schema, declared_in: plain.schema.set(0, primary)}
    add_index(lance.write_dataset(plain.cast(schemas["old"]), path), "btree")
    changed = with_value(by_key(plain), "cat", 5, "other").cast(schemas["new"])
    report, _ = restore(path, overwrite(path, lambda _: changed))
    assert (report["match"]["by"], report["match"]["columns"]) == ("primary_key", ["id"])
    check_indexes(path, ["btree"])


@pytest.mark.parametrize("columns", ["num", "cat,bloom"])
def test_keys_may_repeat_and_be_null(path, columns):
    make_table(path, SOME)
    restore(path, overwrite(path), "--match", columns)
    check_indexes(path, SOME)


def test_equal_rows_are_paired_off_one_to_one(path):
    table = pa.table({"n": [1, 2, None] * 200})
    lance.write_dataset(table, path).create_scalar_index("n", "BTREE", name="n")
    version = overwrite(path, lambda t: t.sort_by("n"))
    old = fragments_with(path)
    lance.dataset(path).insert(pa.table({"n": [2]}))
    _, indexes = restore(path, version)
    assert indexes["n"]["covered"] == old and indexes["n"]["unmatched_rows"] == 1
    assert [lance.dataset(path).count_rows(condition) for condition in ["n = 2", "n IS NULL"]] == [201, 200]
    assert remap("verify", path, "--deep")["ok"]


def test_values_that_swap_rows_are_changes(path):
    make_table(path)
    version = overwrite(path, lambda t: with_value(with_value(t, "num", 3, 4 * 31), "num", 4, 3 * 31))
    _, indexes = restore(path, version, "--match", "id")
    assert indexes["btree"]["uncovered"] == fragments_with(path, "id = 3") and indexes["btree"]["unmatched_rows"] == 2


def test_what_cannot_come_back_is_named_with_the_reason(path):
    names = ["btree", "bitmap", "ngram", "rtree", "inverted", "zonemap", "bloomfilter", "label_list"]
    ds = make_table(path, names)
    folders = {d.name: Path(path, "_indices", str(d.segments[0].uuid)) for d in ds.describe_indices()}
    shutil.rmtree(folders["inverted"])

    def change(table):
        table = replaced(by_key(table), "cat", by_key(table)["cat"].cast(pa.binary()))
        table = replaced(table, "zone", pc.add(table["zone"], 1))
        # DuckDB calls the items of a list l.
        table = replaced(table, "tags", table["tags"].cast(pa.list_(pa.field("l", pa.string()))))
        return table.drop_columns("gram").append_column("added", table["id"])

    version = overwrite(path, change)
    _, indexes = restore(path, version, "--match", "id", "--withdraw", "bloomfilter", code=4)
    assert indexes["bloomfilter"]["status"] == "withdrawn"
    reasons = {
        "bitmap": f'column "cat" was of type string in version {version}, and is of type binary now',
        "ngram": 'no column "gram"',
        "rtree": "RTREE indexes are not supported",
        "inverted": "stock cleanup has taken them",
        "zonemap": "have changed",
    }
    for name, reason in reasons.items():
        assert indexes[name]["status"] == "not_restored" and reason in indexes[name]["reason"], name
    assert {d.name for d in lance.dataset(path).describe_indices()} == {"btree", "label_list"}
    # Before Lance 15, a filter on such a list casts it, and so uses no index.
    check_indexes(path, ["btree", "label_list"] if LANCE >= 15 else ["btree"])


def test_an_index_that_stays_away_fails_the_command_unless_it_is_withdrawn(path):
    make_table(path, ["btree", "bitmap"])
    pin = remap("pin", "add", path, "--ttl", "1h")["id"]
    version = overwrite(path, lambda t: by_key(t).drop_columns("cat"))
    before = files(path)
    assert restore(path, version, "--dry-run", code=4)[0]["status"] == "dry_run"
    assert "--release" in remap("indexes", path, "--from-version", version, "--release", pin, code=4)["error"]
    assert files(path) == before
    assert restore(path, version, code=4)[0]["status"] == "committed"
    check_indexes(path, ["btree"])
    assert restore(path, version, code=4)[0]["status"] == "nothing_to_do"
    restore(path, version, "--withdraw", "bitmap", "--release", pin)


@pytest.mark.parametrize("flags", [[], ["--match", "id,zone"]], ids=["values", "columns"])
def test_a_column_that_changed_throughout_is_named(path, flags):
    make_table(path, SOME[:2])
    version = overwrite(path, lambda t: by_key(replaced(t, "zone", pc.add(t["zone"], 1000))))
    report, indexes = restore(path, version, *flags, code=4)
    assert report["match"]["changed_columns"] == ["zone"] and indexes["btree"]["status"] == "not_restored"
    done = run("remap", "indexes", path, "--from-version", version, *flags, code=4)
    assert all("values of zone; give --match" in text for text in [done.stdout, done.stderr])
    assert restore(path, version, "--match", "id")[0]["match"]["changed_columns"] == []
    check_indexes(path, SOME[:2])


def test_values_that_were_shuffled_still_get_a_hint(path):
    make_table(path)
    version = overwrite(path, lambda t: replaced(t, "zone", t["zone"][::-1]))
    assert "with --match" in run("remap", "indexes", path, "--from-version", version, code=4).stderr


def test_a_member_of_a_struct_is_found_by_its_name(path):
    def nested(members):
        numbers = {"a": pa.array(range(500)), "b": pa.array(range(500, 0, -1))}
        struct = pa.StructArray.from_arrays([numbers[name] for name in members], list(members))
        return pa.table({"id": range(500), "s": struct})

    lance.write_dataset(nested("ab"), path).create_scalar_index("s.a", "BTREE", name="member")
    restore(path, overwrite(path, lambda _: nested("ba").take(np.arange(500)[::-1])), "--match", "s.b")
    scanner = lance.dataset(path).scanner(filter="s.a < 3")
    assert ids(scanner) == [0, 1, 2] and "@member" in scanner.explain_plan()


@pytest.mark.parametrize(
    "arguments, code, message",
    [
        (["--from-version", 99], 1, "no version 99"),
        (["--from-version", 2, "--match", "missing"], 1, 'no column "missing"'),
        (["--from-version", 2, "--match", "key"], 1, "was of type int64"),
        (["--match", "id"], 2, "--from-version"),
        (["--from-version", 2, "--adopt", "segment.json"], 2, "--adopt"),
    ],
)
def test_bad_arguments_are_refused(path, arguments, code, message):
    make_table(path, deletions=False)
    overwrite(path, lambda t: replaced(t, "key", t["key"].cast(pa.int32())))
    before = files(path)
    assert message in run("remap", "indexes", path, *arguments, code=code).stderr
    assert files(path) == before


def test_a_version_that_was_cleaned_up_is_refused(path):
    make_table(path)
    version = overwrite(path)
    stock_cleanup(path)
    assert "cleaned up" in run("remap", "indexes", path, "--from-version", version, code=1).stderr


@pytest.mark.parametrize("pinned", ["before", "after"])
def test_a_pin_keeps_the_old_version_through_stock_cleanup(path, pinned):
    pin = ["pin", "add", path, "--version", make_table(path).version, "--ttl", "1h"]
    if pinned == "before":
        version = remap(*pin)["source_version"]
    overwrite(path)
    if pinned == "after":
        version = remap(*pin)["source_version"]
    lance.dataset(path).delete("id = 4")
    stock_cleanup(path)
    restore(path, version)
    check_indexes(path, ["btree"])


@stable_or_not
def test_several_segments_with_updated_rows_become_one(path, stable):
    ds = make_table(path, SOME, enable_stable_row_ids=stable)
    upsert(ds, [7, 700, 1800, 5000])
    lance.dataset(path).optimize.optimize_indices(num_indices_to_merge=0)
    assert max(len(d.segments) for d in lance.dataset(path).describe_indices()) == 2
    restore(path, overwrite(path))
    check_indexes(path, SOME)
    check_top_k(path, SOME)


@stable_or_not
def test_rows_that_the_old_index_lacked_have_no_partner(path, stable):
    make_table(path, SOME, enable_stable_row_ids=stable).update({"num": "111"}, where="id = 700")
    _, indexes = restore(path, overwrite(path))
    assert indexes["btree"]["uncovered"] == fragments_with(path, "id = 700")
    check_indexes(path, SOME, whole=False)


def test_segments_that_cannot_be_merged_each_take_what_they_can(path):
    ds = make_table(path, [], deletions=False)
    first = fragments_with(path)
    ds.insert(rows(2000, 900))
    options = {"name": "ivf_hnsw_sq", "num_partitions": 4}
    trained_apart = [
        ds.create_index_uncommitted("vec", "IVF_HNSW_SQ", fragment_ids=fragments, **options)
        for fragments in [first, fragments_with(path, "id >= 2000")]
    ]
    ds.commit_existing_index_segments("ivf_hnsw_sq", "vec", trained_apart)
    _, indexes = restore(path, overwrite(path, lambda t: t.sort_by([("id", "descending")])))
    mixed = set(fragments_with(path, "id < 2000")) & set(fragments_with(path, "id >= 2000"))
    assert indexes["ivf_hnsw_sq"]["uncovered"] == list(mixed) and len(mixed) == 1
    assert "different centroids" in indexes["ivf_hnsw_sq"]["reason"]
    assert len(lance.dataset(path).describe_indices()[0].segments) == 2
    check_indexes(path, ["ivf_hnsw_sq"], whole=False)


DEFERRED = {
    "stock": lambda ds: ds.optimize.compact_files(target_rows_per_fragment=1_000_000, defer_index_remap=True),
    "remap": lambda ds: remap("recluster", ds.uri, "--by", "bloom", "--target-rows", 700, "--defer"),
}


@pytest.mark.parametrize("mover", DEFERRED)
def test_old_segments_are_followed_through_their_history(path, mover):
    DEFERRED[mover](make_table(path, SOME))
    lance.dataset(path).delete("id % 31 = 0")
    restore(path, overwrite(path))
    check_indexes(path, SOME)
    check_top_k(path, SOME)


@stable_or_not
def test_other_writers_may_come_after_the_overwrite(path, stable):
    make_table(path, SOME, enable_stable_row_ids=stable)
    version = overwrite(path, lambda t: with_value(by_key(t), "num", 700, 111))
    lance.dataset(path).delete("id = 700 OR id % 13 = 0")
    lance.dataset(path).insert(rows(3000, 20))
    _, indexes = restore(path, version)
    for index in indexes.values():
        assert index["uncovered"] == fragments_with(path, "id >= 3000")
    check_indexes(path, SOME, whole=False)
    check_top_k(path, SOME)


@stable_or_not
def test_fragments_may_have_stayed_as_they_were(path, stable):
    ds = make_table(path, SOME, enable_stable_row_ids=stable)
    version = ds.version
    for name in SOME:
        ds.drop_index(name)
    remap("recluster", path, "--by", "key", "--fragments", "1,2", "--target-rows", 300)
    restore(path, version)
    check_indexes(path, SOME)


@pytest.mark.parametrize("before, after", [("2.0", "2.1"), ("2.2", "2.0")])
def test_the_file_format_may_change(path, before, after):
    table = rows(0, 2000).drop_columns("doc")
    ds = lance.write_dataset(table, path, max_rows_per_file=500, data_storage_version=before)
    names = [*SOME[:-1], "label_list", "ngram", "ivf_pq"]
    for name in names:
        add_index(ds, name)
    version = overwrite(path, data_storage_version=after)
    assert lance.dataset(path).data_storage_version == after
    restore(path, version)
    check_after_stock_maintenance(path, names)


def test_zones_of_a_json_index_come_back(path):
    def table(numbers):
        return pa.table({"id": numbers, "doc": pa.array([f'{{"k": {n}}}' for n in numbers], pa.json_())})

    ds = lance.write_dataset(table(range(800)), path, max_rows_per_file=400)
    ds.create_scalar_index("doc", IndexConfig("json", {"target_index_type": "zonemap", "path": "k"}), name="zones")
    restore(path, overwrite(path, lambda _: table(range(800)[::-1])))
    for k in [5, 500]:
        scanner = lance.dataset(path).scanner(filter=f"json_get_int(doc, 'k') = {k}")
        assert ids(scanner) == [k] and "@zones" in scanner.explain_plan()


@stable_or_not
def test_little_memory_gives_the_same_answers(path, stable):
    numbers = np.random.default_rng(1).permutation(300_000)
    table = pa.table({"id": np.arange(len(numbers)), "key": numbers, "num": numbers % 50_000})
    add_index(lance.write_dataset(table, path, max_rows_per_file=70_000, enable_stable_row_ids=stable), "btree")
    version = lance.dataset(path).version
    lance.write_dataset(by_key(table), path, mode="overwrite", max_rows_per_file=70_000)
    # Each row has three records of 32 bytes and a partner of 8, as far as they fit.
    for memory, sorted_digests, partners in [("1GiB", 96, 8), ("8MiB", 10, 0)]:
        dry, _ = restore(path, version, "--dry-run", "--memory", memory)
        uses = {stage["stage"]: stage["uses"] for stage in dry["memory_estimate"]["stages"]}
        assert sorted_digests <= uses["match"]["sorted digests"] / len(numbers) <= 2 * sorted_digests
        assert uses["match"]["partners"] // len(numbers) == uses["index"]["translation"] // len(numbers) == partners
    restore(path, version, "--memory", "8MiB")
    check_indexes(path, ["btree"])


def test_the_example_runs(path):
    make_table(path, SOME)
    wanted = content(path)
    environment = os.environ | {"PATH": f"{ROOT / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    script = ROOT / "examples" / "sort_and_overwrite.py"
    subprocess.run([sys.executable, script, path, "key", "id"], env=environment, check=True)
    assert lance.dataset(path).to_table() == wanted.sort_by([("key", "ascending"), ("id", "ascending")])
    check_indexes(path, SOME)


def test_the_report_names_the_type_of_a_vector_index(path):
    make_table(path, ["btree", "ivf_flat"])
    _, found = restore(path, overwrite(path))
    assert {name: index["type"] for name, index in found.items()} == {"btree": "BTREE", "ivf_flat": "IVF_FLAT"}
