"""Rows that an index lacks get into it: with `indexes --extend`, in a recluster, and for a new index on the key."""

import json
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
import pytest
from lance.file import LanceFileReader
from lance.indices import IndexConfig

from refusals import beside, uuid_message
from support import (
    ADDING,
    HARMLESS,
    LANCE,
    add_index,
    apply,
    check_indexes,
    content,
    ids,
    make_table,
    remap,
    rows,
    run,
    stock_cleanup,
    upsert,
)

EXTENDED = ["btree", "bitmap", "label_list", "zonemap", "bloomfilter", "ivf_pq"]
stable_or_not = pytest.mark.parametrize("stable", [False, True])


def make_with_new_rows(path, names, **options):
    """Fragments 4 and 5 are in no index, and have deleted rows."""
    ds = make_table(path, names, **options)
    ds.insert(rows(3000, 400))
    ds.insert(rows(4000, 300))
    ds.delete("id >= 3000 AND id % 10 = 3")
    return lance.dataset(path)


def make_with_many_new_rows(path, **options):
    """Their vectors are more than the smallest task."""
    ds = make_table(path, EXTENDED, **options)
    ds.insert(rows(10_000, 20_000), max_rows_per_file=10_000)
    return lance.dataset(path)


def segments(path):
    described = [d for d in lance.dataset(path).describe_indices() if not d.name.startswith("__")]
    return {d.name: [s.uuid for s in d.segments] for d in described}


def choices(effects):
    return {effect["name"]: effect["choice"] for effect in effects}


def go_on_with_stock(path, names):
    stock_cleanup(path, delete_unverified=True)
    check_indexes(path, names)
    lance.dataset(path).insert(rows(9000, 100))
    lance.dataset(path).optimize.optimize_indices(num_indices_to_merge=10)
    check_indexes(path, names)


@stable_or_not
def test_extending_adds_a_segment_and_keeps_the_others(path, stable):
    version = make_with_new_rows(path, EXTENDED, enable_stable_row_ids=stable).version
    before = segments(path)
    planned = remap("indexes", path, "--extend", "--dry-run")["index_effects"]
    assert choices(planned) == dict.fromkeys(EXTENDED, "extend") and lance.dataset(path).version == version
    assert all(effect["new_rows"] == 630 and effect["write_bytes"] > 0 for effect in planned)

    report = remap("indexes", path, "--extend")
    assert report["version"] == version + 1 and "unindexed" not in report
    assert all(after[:1] == before[name] and len(after) == 2 for name, after in segments(path).items())
    check_indexes(path, EXTENDED)
    assert remap("indexes", path, "--extend")["status"] == "nothing_to_do"

    assert choices(remap("indexes", path)["index_effects"]) == dict.fromkeys(EXTENDED, "merge")
    assert all(len(after) == 1 for after in segments(path).values())
    assert remap("indexes", path)["status"] == "nothing_to_do"
    go_on_with_stock(path, EXTENDED)


@pytest.mark.parametrize("name", ["ngram", "inverted", "ivf_rq", "ivf_hnsw_sq"])
@pytest.mark.parametrize("command", [["indexes", "--extend"], ["recluster", "--by", "key"]], ids=lambda c: c[0])
def test_the_report_names_the_call_that_covers_other_types(path, name, command):
    make_with_new_rows(path, ["btree", name])
    (left,) = remap(command[0], path, *command[1:])["unindexed"]
    assert left["type"] == name.upper()
    assert (left["name"], left["rows"]) == (name, 630)
    # Only the files of a vector index say whether remap builds it.
    assert ("reason" in left) == (command[0] == "indexes" or not name.startswith("ivf"))
    assert left["pylance"] in run("remap", command[0], path, *command[1:]).stdout
    exec(left["pylance"], {"ds": lance.dataset(path)})
    check_indexes(path, ["btree", name])


def test_an_index_name_stays_text_in_that_call(path):
    name = 'a"]) or print("\\é'
    ds = make_table(path, [])
    ds.create_scalar_index("text", "INVERTED", name=name)
    ds.insert(rows(3000, 10))
    exec(remap("indexes", path, "--extend")["unindexed"][0]["pylance"], {"ds": lance.dataset(path)})
    assert "unindexed" not in remap("indexes", path, "--extend")


@stable_or_not
def test_two_writers_extend_over_different_fragments(path, stable):
    make_with_new_rows(path, EXTENDED, enable_stable_row_ids=stable)
    jobs = [remap("job", "plan", path, "--indexes", "--extend", "--fragments", f)["jobs"][0]["id"] for f in [4, 5]]
    for job in jobs:
        remap("job", "work", path, job)
    for job in jobs:
        assert remap("job", "commit", path, job)["status"] == "committed"
    check_indexes(path, EXTENDED)


def test_two_writers_build_an_index_that_was_only_defined(path):
    add_index(make_table(path, []), "btree", train=False)
    plans = [remap("job", "plan", path, "--indexes", "--extend", "--fragments", ids) for ids in ["0,1", "2,3"]]
    for plan in plans:
        remap("job", "commit", path, plan["jobs"][0]["id"])
    check_indexes(path, ["btree"])


def test_stock_extends_over_another_fragment_meanwhile(path):
    ds = make_with_new_rows(path, ["btree"])
    remap("job", "plan", path, "--indexes", "--extend", "--fragments", 4)
    theirs = ds.create_index_uncommitted("num", "BTREE", name="btree", replace=True, fragment_ids=[5])
    ds.commit_existing_index_segments("btree", "num", [theirs])
    remap("job", "commit", path)
    check_indexes(path, ["btree"])


def test_an_unfinished_extension_is_followed_by_one_for_later_rows(path):
    ds = make_with_many_new_rows(path)
    planned = remap("job", "plan", path, "--indexes", "--extend", "--task-size", "1MiB")["jobs"][0]
    assert len(planned["tasks"]) > len(EXTENDED)
    remap("job", "work", path, "--stage", "index", "--shard", "0/2")
    ds.insert(rows(5000, 10))
    assert "unindexed" not in remap("indexes", path, "--extend")
    check_indexes(path, EXTENDED)


@pytest.mark.parametrize("options", [["--indexes", "--extend"], ["--by", "key", "--fragments", "4,5"]], ids=str)
def test_a_dropped_index_does_not_come_back(path, options):
    ds = make_with_new_rows(path, ["btree", "bitmap"])
    remap("job", "plan", path, *options)
    remap("job", "work", path)
    lance.dataset(ds.uri).drop_index("btree")
    remap("job", "commit", path, code=3 * ("--extend" in options))
    assert list(segments(path)) == ["bitmap"]


@pytest.mark.parametrize("defer", ["stock", "remap"])
def test_extending_beside_a_deferred_move(path, defer):
    make_table(path, EXTENDED)
    if defer == "stock":
        lance.dataset(path).optimize.compact_files(defer_index_remap=True)
    else:
        remap("recluster", path, "--by", "key", "--defer", "--target-rows", 700)
    lance.dataset(path).insert(rows(3000, 400))
    remap("indexes", path, "--extend")
    check_indexes(path, EXTENDED)
    lance.dataset(path).insert(rows(4000, 400))
    assert len(remap("recluster", path, "--by", "cat")["job"]["groups"]) == 1
    check_indexes(path, EXTENDED)


ROUTES = {
    "sort": ["--by", "key"],
    "keep_order": ["--by", "key", "--keep-order"],
    "by_index": ["--by-index", "ivf_pq"],
    "compact": [],
}


@stable_or_not
@pytest.mark.parametrize("route", ROUTES)
def test_a_recluster_puts_all_rows_in_one_run(path, stable, route):
    make_with_new_rows(path, EXTENDED, enable_stable_row_ids=stable).optimize.optimize_indices(num_indices_to_merge=0)
    lance.dataset(path).insert(rows(5000, 200))
    want = content(path)
    # The first fragment has too few deleted rows to be compacted unless it is named.
    named = ["--fragments", "0-6"] if route == "compact" else []
    report = remap("recluster", path, *ROUTES[route], *named, "--target-rows", 900)
    assert [group["sources"] for group in report["job"]["groups"]] == [list(range(7))]
    assert all(effect["new_rows"] == 200 for effect in report["job"]["indexes"])
    assert content(path).equals(want) and all(len(after) == 1 for after in segments(path).values())
    if route == "sort":
        keys = lance.dataset(path).to_table(columns=["key"])["key"].to_pylist()
        assert keys == sorted(keys)
    if route == "by_index":
        vectors = lance.dataset(path).to_table(columns=["vec"])["vec"].to_pylist()
        quadrants = [(v[0] > 0.5, v[1] > 0.5) for v in vectors]
        assert sum(a != b for a, b in zip(quadrants, quadrants[1:], strict=False)) == 3
    assert remap("cleanup", path, "--older-than", "0s")["files"] == []
    go_on_with_stock(path, EXTENDED)


@stable_or_not
@pytest.mark.parametrize("route", ROUTES)
def test_the_same_in_shards_of_small_tasks(path, stable, route):
    """The tasks' rows start and end within fragments, and so do the segments that they build."""
    make_with_many_new_rows(path, enable_stable_row_ids=stable).delete("id % 7 = 0 OR id >= 10000 AND id < 13000")
    (job,) = remap("job", "plan", path, *ROUTES[route], "--target-rows", "6k", "--task-size", "1MiB")["jobs"]
    assert all(effect["new_rows"] == lance.dataset(path).count_rows("id >= 10000") for effect in job["indexes"])
    with_tasks = {int(task["name"].split("-")[1]) for task in job["tasks"] if task["name"].startswith("cover-")}
    expected = {"zonemap", "bloomfilter"} | ({"ivf_pq"} if route == "by_index" else set())
    assert {job["indexes"][i]["name"] for i in with_tasks} == expected
    for stage in ["label", "scatter", "write", "index"]:
        for shard in ["1/2", "0/2"]:
            remap("job", "work", path, "--stage", stage, "--shard", shard)
    remap("job", "commit", path)
    check_indexes(path, EXTENDED)


MEANWHILE = HARMLESS | {
    "stock_extends": lambda ds: ds.optimize.optimize_indices(num_indices_to_merge=0),
    "stock_merges": lambda ds: ds.optimize.optimize_indices(num_indices_to_merge=1),
    "remap_extends_a_part": lambda ds: remap("indexes", ds.uri, "--extend", "--fragments", 4),
    "delete_a_new_fragment": lambda ds: ds.delete("id >= 4000"),
    "upsert_of_new_rows": lambda ds: upsert(ds, [3001, 4001]),
}


@stable_or_not
@pytest.mark.parametrize("other", [name for name in MEANWHILE if name != "new_index"])
def test_other_writers_beside_a_recluster_that_extends(path, stable, other):
    names = ["btree", "label_list", "ivf_flat"]
    make_with_new_rows(path, names, enable_stable_row_ids=stable)
    remap("job", "plan", path, "--by", "key", "--target-rows", 900, "--index-key")
    remap("job", "work", path)
    MEANWHILE[other](lance.dataset(path))
    want = content(path)
    remap("job", "commit", path)
    assert content(path).equals(want)
    check_indexes(path, names, whole=other not in [*ADDING, "upsert_of_new_rows"])
    check_key_index(path)


def test_an_index_that_may_be_withdrawn_is_not_extended(path):
    make_with_new_rows(path, ["btree", "bitmap"])
    assert [left["name"] for left in remap("indexes", path, "--extend", "--withdraw", "btree")["unindexed"]] == [
        "btree"
    ]
    report = remap("recluster", path, "--by", "key", "--withdraw", "btree")
    assert len(report["job"]["groups"]) == 2 and report["unindexed"][0]["rows"] == 630


def check_key_index(path):
    ds = lance.dataset(path)
    indexed, scanned = (ds.scanner(columns=["id"], filter="key = 8", use_scalar_index=use) for use in [True, False])
    assert "@key_idx" in indexed.explain_plan() and ids(indexed) == ids(scanned) != []


@stable_or_not
@pytest.mark.parametrize("fragments", [[], ["--fragments", "0,1"]], ids=["all", "some"])
def test_the_key_gets_a_zone_map_in_the_same_commit(path, stable, fragments):
    version = make_table(path, [], enable_stable_row_ids=stable).version
    options = ["recluster", path, "--by", "key", "--target-rows", 500, *fragments]
    assert remap(*options, "--dry-run")["unindexed_key"] == ["key"]
    report = remap(*options, "--index-key")
    assert "unindexed_key" not in report and "unindexed" not in report
    assert choices(report["job"]["indexes"]) == {"key_idx": "create"}
    # The version between only reserves the destinations' ids.
    assert report["version"] == version + 2 and lance.dataset(path, version + 1).describe_indices() == []
    check_key_index(path)
    assert remap("verify", path, "--deep")["ok"]
    lance.dataset(path).insert(rows(3000, 100))
    lance.dataset(path).optimize.optimize_indices()
    stock_cleanup(path)
    check_key_index(path)


def test_a_sorted_table_gets_only_the_index(path):
    make_table(path, [])
    assert "Lance prunes nothing" in run("remap", "recluster", path, "--by", "key,cat").stdout
    assert remap("recluster", path, "--by", "key,cat")["unindexed_key"] == ["key", "cat"]
    add_index(lance.dataset(path), "bitmap")
    report = remap("recluster", path, "--by", "key,cat", "--index-key")
    assert report["status"] == "committed" and report["added_fragments"] == []
    assert sorted(segments(path)) == ["bitmap", "key_idx"]
    check_key_index(path)
    assert remap("recluster", path, "--by", "key,cat", "--index-key")["status"] == "nothing_to_do"


@pytest.mark.parametrize(
    "options",
    [
        ["recluster", "--index-key"],
        ["recluster", "--by", "key", "--index-key", "--defer"],
        ["indexes", "--fragments", "1"],
        ["indexes", "--extend", "--from-version", "1"],
    ],
    ids=str,
)
def test_options_that_do_not_go_together(path, options):
    make_table(path)
    remap(options[0], path, *options[1:], code=2)


@pytest.mark.parametrize("command", [["indexes", "--extend"], ["recluster", "--by", "key"]], ids=lambda c: c[0])
def test_a_value_that_one_index_refuses_stops_nothing_else(path, command):
    ds, new = make_table(path, ["btree", "json"]), rows(3000, 20)
    at = new.schema.get_field_index("doc")
    ds.insert(new.set_column(at, new.field(at), pa.array(['{"k": "text"}'] * 20, pa.json_())))
    remap("job", "plan", path, *(["--indexes"] if command[0] == "indexes" else []), *command[1:])
    report = remap(command[0], path, *command[1:])
    (left,) = report["unindexed"]
    assert (report["status"], left["name"], left["rows"]) == ("committed", "json", 20)
    assert "fragment 4" in left.get("reason", "") + "".join(report["warnings"])
    assert remap("job", "status", path)["jobs"] == []
    check_indexes(path, ["btree"])


def test_a_stock_writer_who_began_before_a_recluster_leaves_no_overlap(path):
    names = ["bitmap", "inverted"]
    ds = make_table(path, names)
    ds.insert(rows(3000, 100))
    ds.optimize.optimize_indices(num_indices_to_merge=0)
    ds.insert(rows(4000, 100))
    remap("recluster", path, "--by", "key", "--fragments", "0,1")
    ds.optimize.optimize_indices(num_indices_to_merge=1)
    check_indexes(path, names)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_negative_nan_in_the_key_hides_no_row(path, dtype):
    key = np.array([np.copysign(np.nan, -1), 0, 5, 7] * 50, dtype)
    lance.write_dataset(pa.table({"id": range(200), "key": key}), path)
    remap("recluster", path, "--by", "key", "--index-key")
    ds = lance.dataset(path)
    for where in ["key = 0", "key IN (5, 7, 1, 2, 3)", "key <= 0", "key > 6"]:
        assert ids(ds.scanner(["id"], where)) == ids(ds.scanner(["id"], where, use_scalar_index=False)) != []
    assert remap("verify", path, "--deep")["ok"]


def words(first, n):
    values = pa.array([f"w{i}" for i in range(first, first + n)]).cast(pa.dictionary(pa.int8(), pa.string()))
    return pa.table({"id": range(first, first + n), "key": values})


def test_a_dictionary_key_gets_no_zone_map(path):
    lance.write_dataset(words(0, 50), path)
    report = remap("recluster", path, "--by", "key", "--index-key")
    assert 'leaves out column "key"' in report["warnings"][0] and segments(path) == {}


def test_stock_cannot_use_a_zone_map_of_a_dictionary(path):
    ds = lance.write_dataset(words(0, 50), path)
    ds.create_scalar_index("key", IndexConfig("zonemap", {}))
    (file,) = Path(path, "_indices").glob("*/*.lance")
    (zone,) = LanceFileReader(str(file)).read_all().to_table().to_pylist()
    assert zone["min"] is None and zone["max"] is None
    assert len(ids(ds.scanner(["id"], "key LIKE 'w1%'"))) == (11 if LANCE >= 15 else 0)


@pytest.mark.parametrize("kind", ["btree", "bitmap"])
def test_values_that_outnumber_a_dictionary_stay_in_their_own_segments(path, kind):
    ds = lance.write_dataset(words(0, 100), path)
    ds.create_scalar_index("key", IndexConfig(kind, {}))
    ds.insert(words(100, 100))
    assert "could outnumber" in remap("indexes", path, "--extend")["unindexed"][0]["reason"]
    ds.optimize.optimize_indices(num_indices_to_merge=0)
    assert remap("indexes", path)["status"] == "nothing_to_do"
    assert ids(lance.dataset(path).scanner(["id"], "key = 'w150'")) == [150]
    (warning,) = remap("recluster", path, "--by", "id", "--dry-run")["warnings"]
    assert warning.endswith("unless the values outnumber the keys of their dictionary")

    ds.insert(words(200, 5))
    exec(remap("indexes", path, "--extend")["unindexed"][0]["pylance"], {"ds": lance.dataset(path)})
    assert not remap("indexes", path, "--extend").get("unindexed")


def test_a_dry_run_knows_about_what_new_segments_take(path):
    def numbers(first):
        return pa.table({name: np.random.default_rng(first).permutation(50_000) + first for name in ["id", "key"]})

    ds = lance.write_dataset(numbers(0), path)
    ds.create_scalar_index("id", "BITMAP")
    ds.insert(numbers(50_000))
    for name, command in [("id_idx", ["indexes", "--extend"]), ("key_idx", ["recluster", "--by=key", "--index-key"])]:
        plan = remap(command[0], path, *command[1:], "--dry-run")
        (effect,) = (e for e in plan.get("index_effects") or plan["job"]["indexes"] if e["name"] == name)
        remap(command[0], path, *command[1:])
        (index,) = (d for d in lance.dataset(path).describe_indices() if d.name == name)
        written = sum(file.stat().st_size for file in Path(path, "_indices", index.segments[-1].uuid).iterdir())
        assert written / 2 < effect["write_bytes"] < 2 * written


@pytest.mark.parametrize("command", ["indexes --extend", "recluster --by=key", "recluster --by=key --target-rows=500"])
def test_a_dry_run_counts_the_zones_of_a_bloom_filter(path, command):
    data = pa.table({"key": np.random.default_rng(0).permutation(20_000)})
    lance.write_dataset(data, path, max_rows_per_file=2000).create_scalar_index("key", "BLOOMFILTER")
    name, *flags = command.split()
    if name == "indexes":
        lance.dataset(path).insert(data.slice(0, 10))
    plan = remap(name, path, *flags, "--dry-run")
    (effect,) = plan.get("index_effects") or plan["job"]["indexes"]
    assert effect["write_bytes"] == pytest.approx(remap(name, path, *flags)["index_bytes_written"], rel=0.1)


def make_with_two_dictionaries(path, kind, first, second):
    """Fragments 0 and 1 have so many values of their own, and a segment each."""
    ds = lance.write_dataset(words(0, first).append_column("rank", pa.array(range(first, 0, -1))), path)
    ds.create_scalar_index("key", IndexConfig(kind, {}), name="i")
    ds.insert(words(first, second).append_column("rank", pa.array(range(second, 0, -1))))
    ds.optimize.optimize_indices(num_indices_to_merge=0)
    return lance.dataset(path)


def check_words(path, numbers):
    for number in numbers:
        scanner = lance.dataset(path).scanner(["id"], f"key = 'w{number}'")
        assert ids(scanner) == [number] and "@i" in scanner.explain_plan()
    assert remap("verify", path, "--deep")["ok"]


@pytest.mark.parametrize("kind", ["btree", "bitmap"])
@pytest.mark.parametrize("flags", [None, [], ["--fragments=0"], ["--fragments=0", "--defer"]], ids=str)
def test_stock_still_has_keys_for_new_values_of_a_dictionary(path, kind, flags):
    """The two segments would fit into one. But stock adds the new values to the last, and those would not fit."""
    make_with_two_dictionaries(path, kind, 100, 10)
    if flags is not None:
        assert remap("recluster", path, "--by", "rank", *flags)["status"] == "committed"
    remap("indexes", path)
    assert len(segments(path)["i"]) == 2
    lance.dataset(path).insert(words(200, 40).append_column("rank", pa.array(range(40))))
    lance.dataset(path).optimize.optimize_indices()
    check_words(path, [5, 105, 205])


@pytest.mark.parametrize("kind", ["btree", "bitmap"])
@pytest.mark.parametrize("fits", [True, False])
def test_another_engine_forces_dictionaries_together_only_if_they_fit(path, kind, fits):
    ds = make_with_two_dictionaries(path, kind, 100, 10 if fits else 40)
    # Each destination has rows of both sources, and few enough values for its own dictionary.
    old = ds.to_table(columns=["id"], with_row_address=True)
    halves = [old.filter(old["id"].to_numpy() % 2 == half) for half in [0, 1]]
    fragments = []
    for half in halves:
        rows_of_half = [ds.take([row]).to_pylist()[0] for row in half["id"].to_pylist()]
        table = pa.Table.from_pylist(rows_of_half, ds.schema)
        fragments.append(lance.LanceFragment.create(path, table).to_json())
    addresses = "\n".join(str(address) for half in halves for address in half["_rowaddr"].to_pylist())
    report = remap(
        *("publish", path, "--old-addresses", beside(path, "old.txt", addresses), "--read-version", ds.version),
        *("--new-fragments", beside(path, "new.json", json.dumps(fragments))),
        code=0 if fits else 4,
    )
    assert fits or "could outnumber" in report["error"]
    assert len(segments(path)["i"]) == (1 if fits else 2)
    check_words(path, [5, 105])


def update_new_rows_in_place(ds):
    update = ds.merge_insert("id").when_matched_update_all().write_mode("rewrite_columns")
    update.execute(pa.table({"id": [3001, 4001], "num": [111, 112]}))


OUTDATES_AN_EXTENSION = {
    "extends": lambda ds: ds.optimize.optimize_indices(num_indices_to_merge=0),
    "rebuilds": lambda ds: add_index(ds, "btree", replace=True),
    "drops": lambda ds: ds.drop_index("btree"),
    "compacts": lambda ds: ds.optimize.compact_files(),
    "updates_in_place": update_new_rows_in_place,
}


def outdate_an_extension(path, other):
    """Returns the indexes that are left."""
    make_with_new_rows(path, ["btree", "bitmap"])
    remap("job", "plan", path, "--indexes", "--extend")
    remap("job", "work", path)
    OUTDATES_AN_EXTENSION[other](lance.dataset(path))
    return ["bitmap"] if other == "drops" else ["bitmap", "btree"]


@pytest.mark.parametrize("other", OUTDATES_AN_EXTENSION)
def test_an_outdated_extension_is_planned_again(path, other):
    names = outdate_an_extension(path, other)
    assert "unindexed" not in remap("indexes", path, "--extend")
    assert sorted(segments(path)) == names and remap("job", "status", path)["jobs"] == []
    check_indexes(path, names)


@pytest.mark.parametrize("other", OUTDATES_AN_EXTENSION)
def test_the_commit_of_an_outdated_extension_is_a_conflict(path, other):
    names = outdate_an_extension(path, other)
    before = segments(path)
    remap("job", "commit", path, code=3)
    assert segments(path) == before
    check_indexes(path, names, whole=False)


@pytest.mark.parametrize("saw_it", [False, True])
def test_a_plan_whose_segment_overlaps_another_writers(path, saw_it):
    ds = make_with_new_rows(path, ["btree"])
    ours = ds.create_index_uncommitted("num", "BTREE", name="btree", replace=True, fragment_ids=[4])
    lance.dataset(path).optimize.optimize_indices(num_indices_to_merge=0)
    segment = {"uuid": uuid_message(ours.uuid), "name": "btree", "fields": [{"committed": ours.fields[0]}]}
    segment["covered_fragments"] = {"fragments": [{"committed": 4}]}
    before = segments(path)
    report = apply(lance.dataset(path) if saw_it else ds, {"add_index_segment": segment}, code=1 if saw_it else 3)
    assert "btree" in report["error"] and segments(path) == before
    check_indexes(path, ["btree"])


@stable_or_not
def test_another_writers_index_on_the_key_serves_in_place_of_ours(path, stable):
    make_table(path, [], enable_stable_row_ids=stable)
    remap("job", "plan", path, "--by", "key", "--index-key")
    remap("job", "work", path)
    lance.dataset(path).create_scalar_index("key", "BTREE", name="key_idx")
    assert "unindexed" not in remap("job", "commit", path)
    (index,) = lance.dataset(path).describe_indices()
    assert index.index_type.upper() == "BTREE" and len(index.segments) == 1
    check_key_index(path)
    assert remap("verify", path, "--deep")["ok"]
