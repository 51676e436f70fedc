"""`remap indexes --extend` for scalar indexes, beside stock Lance's own extension of the same table."""

import datetime
import decimal
import json
import os
import random
import shutil
import struct
import subprocess
from dataclasses import dataclass, field, replace
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
import pytest
from lance.file import LanceFileReader
from lance.indices import IndexConfig

from support import LANCE, ids, remap, run, stock_cleanup

NAN, INFINITY = float("nan"), float("inf")
NEGATIVE_NAN = struct.unpack("<d", struct.pack("<Q", 0xFFF8 << 48))[0]
WORDS = ["", "a", "a\0", "ab", "é", "zebra", *(f"a long shared prefix {n}" for n in range(30))]
FLOATS = [-INFINITY, -0.0, 0.0, INFINITY, NAN, *(n / 4 for n in range(-40, 40))]
DAYS = [datetime.datetime(1969, 12, 20) + datetime.timedelta(n) for n in range(40)]
DECIMALS = [decimal.Decimal(n) / 4 for n in range(-40, 40)]

SORTED = ["btree", "bitmap", "zonemap"]
ALL = [*SORTED, "bloomfilter"]
# Small pages and zones, so that a segment has many, and a wrong bound loses rows.
PARAMETERS = {"btree": {"zone_size": 64}, "zonemap": {"rows_per_zone": 16}, "bloomfilter": {"number_of_items": 32}}


@dataclass
class Column:
    """Each kind of index gets a column of its own. In a condition, {c} is its name."""

    type: pa.DataType
    values: list
    kinds: list
    conditions: list
    path: str | None = None
    parameters: dict = field(default_factory=lambda: PARAMETERS)

    def draw(self, rng, n):
        """Runs of rows take a few values each, so that zones differ and some have only nulls or NaN."""
        drawn = []
        while len(drawn) < n:
            few = [None if rng.random() < 0.15 else rng.choice(self.values) for _ in range(rng.randint(1, 3))]
            drawn += rng.choices(few, k=rng.randint(1, 24))
        if self.type == pa.float16():
            return pa.array(drawn[:n], pa.float32()).cast(self.type)
        return pa.array(drawn[:n], self.type)

    def config(self, kind):
        parameters = self.parameters.get(kind, {})
        if self.path is None:
            return IndexConfig(kind.replace("_", ""), parameters)
        inner = {"target_index_type": kind, "target_index_parameters": json.dumps(parameters)}
        return IndexConfig("json", inner | {"path": self.path})


def compared(*literals, of="{c}"):
    first, *_ = literals
    return [f"{of} IS NULL", f"{of} < {first}", f"{of} >= {first}", *(f"{of} = {value}" for value in literals)]


def lists(items):
    rng = random.Random(0)
    return [rng.choices([None, *items], k=rng.choice([0, 1, 2, 3, 9])) for _ in range(60)]


def labelled(one, other):
    return [f"array_has_any({{c}}, [{one}, {other}])", f"array_has_all({{c}}, [{one}, {other}])"]


def documents(values):
    """The path k also meets documents that have no value there."""
    without = ["{}", '{"k": null}', '{"K": 1, "kk": 2}', "[1]", "3", "null"]
    return [*(f'{{"a": [1, {{"k": 2}}], "k": {value}, "z": "last"}}' for value in values), *without]


def in_json(values, kinds, accessor, *literals):
    return Column(pa.json_(), documents(values), kinds, compared(*literals, of=f"{accessor}({{c}}, 'k')"), "k")


# Lance's own zones of version 0 lose negative NaNs.
SIGNED_NAN_KINDS = SORTED if LANCE >= 15 else ["btree", "bitmap"]
EXTREMES = [-(2**63), 2**63 - 1]
COLUMNS = {
    "int8": Column(pa.int8(), range(-128, 128, 8), ALL, compared(0, -128)),
    "uint16": Column(pa.uint16(), range(0, 2**16, 2**11), ALL, compared(32768)),
    "int64": Column(pa.int64(), [*EXTREMES, *range(-20, 20)], ALL, compared(3, 2**63 - 1)),
    "uint64": Column(pa.uint64(), [2**64 - 1, 2**63, *range(20)], ALL, compared(3, 2**63)),
    "float16": Column(pa.float16(), FLOATS, SORTED, compared("1.5")),
    "float32": Column(pa.float32(), FLOATS, ALL, compared("1.5", "0.0")),
    "float64": Column(pa.float64(), FLOATS, ALL, compared("-1.5", "0.0", "-0.0", "CAST('NaN' AS double)")),
    "signed_nan": Column(pa.float64(), [NEGATIVE_NAN, NAN, -1.0, 1.0], SIGNED_NAN_KINDS, compared("1.0")),
    "flag": Column(pa.bool_(), [False, True], SORTED, ["{c} IS NULL", "{c} = true"]),
    "string": Column(pa.string(), WORDS, ALL, compared("'ab'", "''", "'a long shared prefix 7'")),
    "large_string": Column(pa.large_string(), WORDS, ALL, compared("'a'", "'é'")),
    "string_view": Column(pa.string_view(), WORDS, ALL, compared("'ab'")),
    "binary": Column(pa.binary(), [word.encode() for word in WORDS], ALL, compared("X'6162'")),
    "fixed": Column(pa.binary(2), [bytes([n, 255 - n]) for n in range(0, 256, 8)], SORTED, ["{c} IS NULL"]),
    "dictionary": Column(pa.dictionary(pa.int8(), pa.string()), WORDS, ["zonemap"], compared("'ab'")),
    "date": Column(pa.date32(), [day.date() for day in DAYS], ALL, compared("date '1970-01-03'")),
    "timestamp": Column(pa.timestamp("us"), DAYS, ALL, compared("timestamp '1969-12-30 00:00:00'")),
    "duration": Column(pa.duration("ms"), range(-9, 9), SORTED, ["{c} IS NULL"]),
    "decimal": Column(pa.decimal128(9, 2), DECIMALS, SORTED, compared("CAST(-1.25 AS decimal(9, 2))")),
    "decimal256": Column(pa.decimal256(50, 2), DECIMALS, SORTED, ["{c} IS NULL"]),
    "defaults": Column(pa.int32(), range(50), ALL, compared(7), parameters={}),
    "nested": Column(pa.list_(pa.int8()), lists([1, 2]), ["zonemap"], ["{c} IS NULL"]),
    "labels": Column(pa.list_(pa.string()), lists(WORDS[:9]), ["label_list"], labelled("'a'", "''")),
    "numbers": Column(pa.large_list(pa.int64()), lists(range(-4, 4)), ["label_list"], labelled(0, -3)),
}
COLUMNS["labels"].conditions += ["NOT array_has_any({c}, ['ab'])"]

JSON_COLUMNS = {
    "whole": in_json([*EXTREMES, 300, -300, 70000, *range(-5, 5)], ALL, "json_get_int", 3, -300, 0),
    "real": in_json(["0.5", "-1.5", "0.1", "1e3", "1e400", "0.0"], ALL, "json_get_float", "0.5", "0.1"),
    "text": in_json(map(json.dumps, WORDS), ALL, "json_get_string", "'ab'", "''", "'é'"),
    "truth": Column(pa.json_(), documents(["true", "false"]), SORTED, ["json_get_bool({c}, 'k') IS NULL"], "k"),
}


def only(columns, kinds):
    kept = {name: replace(c, kinds=[kind for kind in c.kinds if kind in kinds]) for name, c in columns.items()}
    return {name: column for name, column in kept.items() if column.kinds}


def without(columns, *names):
    return {name: column for name, column in columns.items() if name not in names}


def named(columns):
    return {f"{name}_{kind}": (column, kind) for name, column in columns.items() for kind in column.kinds}


def rows_of(columns, first, n):
    drawn = {name: column.draw(random.Random(f"{name} {first}"), n) for name, column in columns.items()}
    data = {f"{name}_{kind}": drawn[name] for name, column in columns.items() for kind in column.kinds}
    return pa.table({"id": np.arange(first, first + n), **data})


def write_table(path, columns, train=True, **options):
    """Only the first fragment is indexed. The others have deleted rows, and the last has rows that were updated."""
    ds = lance.write_dataset(rows_of(columns, 0, 200), path, **options)
    for name, (column, kind) in named(columns).items():
        ds.create_scalar_index(name, column.config(kind), name=name, train=train)
    ds = lance.write_dataset(rows_of(columns, 200, 1200), path, mode="append", max_rows_per_file=450)
    ds.delete("id % 13 = 5 OR id BETWEEN 700 AND 760")
    ds.update({"id": "id + 10000"}, where="id % 17 = 3 AND id >= 200")


def extended_by_stock(path):
    copy = shutil.copytree(path, f"{path}.stock")
    lance.dataset(copy).optimize.optimize_indices(num_indices_to_merge=0)
    return copy


def unindexed(path):
    """The names of the indexes that do not cover every fragment."""
    ds = lance.dataset(path)
    fragments = {fragment.fragment_id for fragment in ds.get_fragments()}
    indexes = [index for index in ds.describe_indices() if not index.name.startswith("__")]
    return {index.name for index in indexes if fragments - set().union(*(s.fragment_ids for s in index.segments))}


def filters(columns):
    """Yields an index and a filter that it serves. A Bloom filter serves no ranges."""
    for name, (column, kind) in named(columns).items():
        for condition in column.conditions:
            if kind != "bloomfilter" or not any(operator in condition for operator in "<>"):
                yield name, condition.format(c=name)


def answers(path, columns, indexed=True):
    ds = lance.dataset(path)
    return {text: ids(ds.scanner(["id"], text, use_scalar_index=indexed)) for _, text in filters(columns)}


def wrong(found, scanned):
    return [text for text in scanned if found[text] != scanned[text]]


def not_in_plan(path, columns):
    ds = lance.dataset(path)
    return [text for name, text in filters(columns) if f"@{name}" not in ds.scanner(["id"], text).explain_plan()]


def extend_and_check(path, columns, command=("indexes", "--extend")):
    scanned = answers(path, columns, indexed=False)
    assert all(scanned.values()), [text for text, found in scanned.items() if not found]
    remap(command[0], path, *command[1:])
    assert not unindexed(path)
    assert remap("verify", path, "--deep")["ok"]
    assert not not_in_plan(path, columns)
    assert not wrong(answers(path, columns), scanned)
    return scanned


def check_maintenance(path, columns, scanned):
    lance.dataset(path).optimize.optimize_indices(num_indices_to_merge=9)
    assert not wrong(answers(path, columns), scanned)
    lance.dataset(path).optimize.compact_files()
    lance.dataset(path).optimize.optimize_indices()
    stock_cleanup(path)
    assert not wrong(answers(path, columns), scanned)
    lance.dataset(path).validate()


def check_table(path, columns, **options):
    write_table(path, columns, **options)
    check_maintenance(path, columns, extend_and_check(path, columns))


def pick(*names):
    return {name: COLUMNS[name] for name in names}


FEW = pick("int64", "float64", "string", "labels")


def test_every_type_of_value(path):
    check_table(path, COLUMNS, data_storage_version="2.2")


def test_stable_row_ids(path):
    check_table(path, FEW, data_storage_version="2.1", enable_stable_row_ids=True)


def test_format_2_0(path):
    check_table(path, FEW | pick("flag", "dictionary", "nested", "decimal"), data_storage_version="2.0")


def test_indexes_that_were_never_trained(path):
    check_table(path, FEW, train=False)


def test_json(path):
    # Before Lance 15, stock compaction loses rows of zones within a JSON index, its own too.
    check_table(path, only(JSON_COLUMNS, ALL if LANCE >= 15 else ["btree", "bitmap"]))


def test_json_with_stable_row_ids(path):
    # Lance 14 builds no JSON index over a BTREE on such a table, and 13 and 14 misread their own over zones.
    kinds = {13: ["btree", "bitmap"], 14: ["bitmap"]}.get(LANCE, ALL)
    check_table(path, only(without(JSON_COLUMNS, "real", "truth"), kinds), enable_stable_row_ids=True)


def test_json_over_zones(path):
    columns = only(JSON_COLUMNS, ["zonemap"])
    write_table(path, columns)
    extend_and_check(path, columns)


@pytest.mark.parametrize("memory", ["1GiB", "64MiB"])
def test_a_recluster_builds_from_the_rows_that_it_scans(path, memory):
    """The smaller budget has no room for so many builds beside the task."""
    columns = FEW | pick("flag", "string_view", "dictionary") | only(JSON_COLUMNS, ["btree", "zonemap"])
    write_table(path, columns)
    extend_and_check(path, columns, ["recluster", "--by", "id", "--memory", memory])


@pytest.mark.parametrize("kind", ["BTREE", "BITMAP"])
def test_a_recluster_builds_from_the_members_of_a_struct(path, kind):
    def some_rows(first, n):
        members = [None if i % 7 == 0 else {"a": str(i), "b": {"c": i % 5}} for i in range(first, first + n)]
        return pa.table({"id": range(first, first + n), "key": [-i for i in range(n)], "s": members})

    ds = lance.write_dataset(some_rows(0, 50), path, data_storage_version="2.1")
    ds.create_scalar_index("s.b.c", kind, name="i")
    ds.insert(some_rows(50, 200))
    assert "unindexed" not in remap("recluster", path, "--by", "key")
    ds = lance.dataset(path)
    for condition in ["s.b.c = 0", "s.b.c IS NULL"]:
        indexed, scanned = (ds.scanner(["id"], condition, use_scalar_index=use) for use in [True, False])
        assert "@i" in indexed.explain_plan() and ids(indexed) == ids(scanned)


def test_a_btree_in_ranges_as_the_model(path):
    def numbers(first, n):
        return pa.table({"id": np.arange(first, first + n), "c": np.random.default_rng(first).integers(0, 1 << 40, n)})

    ds = lance.write_dataset(numbers(0, 300_000), path, max_rows_per_file=150_000)
    ds.create_scalar_index("c", "BTREE")
    remap("recluster", path, "--by", "c", "--defer")
    run("remap", "job", "plan", path, "--indexes", "--task-size", "1MiB", "--btree-ranges")
    remap("job", "work", path, "--task", "index-0")
    remap("job", "commit", path)
    assert list(Path(path).glob("_indices/*/part_*_page_data.lance"))
    lance.dataset(path).insert(numbers(300_000, 9000))
    remap("indexes", path, "--extend")
    assert not unindexed(path)
    assert remap("verify", path, "--deep")["ok"]
    ds, condition = lance.dataset(path), "c < 10000000000"
    assert ids(ds.scanner(["id"], condition)) == ids(ds.scanner(["id"], condition, use_scalar_index=False))


OLD_INDEXES = """
import sys, lance
ds = lance.dataset(sys.argv[1])
for name in ds.schema.names[1:]:
    kind = name.split("_", 1)[1].upper()
    ds.create_scalar_index(name, kind, name=name)
"""


def test_models_of_an_early_release(path):
    """Its label lists record no null lists, so the indexed rows have none. The new rows' must not match a NOT."""
    columns = pick("int64", "string", "labels")
    old = rows_of(columns, 0, 200)
    old = old.filter(old["labels_label_list"].is_valid())
    lance.write_dataset(old, path, data_storage_version="2.0")
    subprocess.run([os.environ["OLD_PYLANCE_PYTHON"], "-c", OLD_INDEXES, path], check=True)
    lance.dataset(path).insert(rows_of(columns, 200, 3000))
    scanned = extend_and_check(path, columns)
    remap("recluster", path, "--by", "int64_btree")
    assert len(lance.dataset(path).get_fragments()) == 1
    assert not wrong(answers(path, columns), scanned)


def test_rows_that_do_not_fit_the_memory(path):
    def some_rows(first, n):
        keys = np.random.default_rng(first).integers(0, n, n)
        return pa.table({"id": np.arange(first, first + n), "a": keys, "b": keys})

    ds = lance.write_dataset(some_rows(0, 10), path)
    ds.create_scalar_index("a", "BTREE")
    ds.create_scalar_index("b", "BITMAP")
    ds.insert(some_rows(10, 800_000))
    remap("indexes", path, "--extend", "--memory", "64MiB")
    assert not unindexed(path)
    assert not list(Path(path).glob("_indices/*/staging"))
    assert remap("verify", path, "--deep")["ok"]
    ds = lance.dataset(path)
    for condition in ["a BETWEEN 5 AND 99", "b BETWEEN 5 AND 99"]:
        assert ids(ds.scanner(["id"], condition)) == ids(ds.scanner(["id"], condition, use_scalar_index=False))


def stored(path, name):
    """The rows of the file that has the values of an index's newest segment, in an order of their own."""
    (index,) = (index for index in lance.dataset(path).describe_indices() if index.name == name)
    newest = max(index.segments, key=lambda segment: max(segment.fragment_ids))
    file = min(Path(path, "_indices", newest.uuid).iterdir())
    table = LanceFileReader(str(file)).read_all().to_table()
    # A set has several stored forms.
    columns = [table[name].to_pylist() for name in table.column_names if name != "bitmaps"]
    return table.schema.types, sorted(map(repr, zip(*columns, strict=True)))


def check_same_as_stock(path, names):
    stock = extended_by_stock(path)
    remap("indexes", path, "--extend")
    assert not unindexed(path)
    assert not [name for name in names if stored(path, name) != stored(stock, name)]


@pytest.mark.parametrize("stable", [False, True])
def test_the_entries_and_keys_are_those_of_stock(path, stable):
    columns = only(FEW if stable else COLUMNS, ["btree", "bitmap", "label_list"])
    write_table(path, columns, enable_stable_row_ids=stable)
    check_same_as_stock(path, named(columns))


def test_the_zones_are_those_of_stock(path):
    """Lance makes its zones of live rows, and leaves out some bounds that we give: of NaN, and of fixed binaries."""
    with_nan = ["float16", "float32", "float64", "signed_nan"] if LANCE < 15 else []
    columns = only(without(COLUMNS, "fixed", *with_nan), ["zonemap", "bloomfilter"])
    ds = lance.write_dataset(rows_of(columns, 0, 100), path)
    for name, (column, kind) in named(columns).items():
        ds.create_scalar_index(name, column.config(kind), name=name)
    lance.write_dataset(rows_of(columns, 100, 700), path, mode="append", max_rows_per_file=300)
    check_same_as_stock(path, named(columns))


def json_table(path, old, new, paths, target="btree"):
    def table(texts):
        return pa.table({"c": pa.array(texts, pa.json_())})

    ds = lance.write_dataset(table(old), path)
    for number, json_path in enumerate(paths):
        config = IndexConfig("json", {"target_index_type": target, "path": json_path})
        ds.create_scalar_index("c", config, name=f"path{number}")
    ds.insert(table(new))
    return [f"path{number}" for number in range(len(paths))]


def test_json_flags_are_those_of_stock(path):
    """No filter that Lance gives to the index tells them apart."""
    check_same_as_stock(path, json_table(path, ['{"k": true}'], documents(["true", "false"]), ["k"]))


def test_json_paths_and_numbers_give_the_values_of_stock(path):
    def document(value):
        return f'{{"a": {{"b": {value}}}, "list": [1.5, {value}, {{"b": {value}}}], "x.y": {value}, "é_1": {value}}}'

    numbers = ["-0.0", "-0", "0", "7", "-129", "0.1", "1e400", "-1e400", "NaN", "9007199254740993", "null"]
    numbers += [str(2**64 - 1), str(2**70), "1234567890123456789012345.678", "5e-324"]
    others = [None, "{}", "[]", "4", '{"a": 1, "list": {"1": 2}}', '{"a": [{"b": 1}], "list": []}']
    paths = ["a.b", "$.a.b", "$:a:b", '$["a"]["b"]', '$."x.y"', "é_1", "list[1]", "list[last].b", "$.list[last-1]"]
    check_same_as_stock(path, json_table(path, [document(0.5)], [*map(document, numbers), *others], paths))


@pytest.mark.parametrize(("old", "new"), [(1, 2.0), (1, 2**63), (1, "2"), ("a", 2), (0.5, True), (True, 1), (1, [1])])
def test_a_json_value_that_fails_stock_stays_unindexed(path, old, new):
    json_table(path, [json.dumps({"k": old})], [json.dumps({"k": value}) for value in [old, new]], ["k"])
    with pytest.raises((OSError, ValueError), match="JSON path"):
        extended_by_stock(path)
    version = lance.dataset(path).version
    (left,) = remap("indexes", path, "--extend")["unindexed"]
    assert 'row 1 of fragment 1, at the JSON path "k": the index holds values of type' in left["reason"]
    assert left["pylance"] == "" and lance.dataset(path).version == version


def reasons(path):
    return [index["reason"] for index in remap("indexes", path, "--extend").get("unindexed", [])]


def test_a_json_path_with_a_wildcard_is_left_to_stock(path):
    json_table(path, ['{"a": [1]}'], ['{"a": [2]}'], ["$.a[*]"])
    (reason,) = reasons(path)
    assert "more than plain names and positions" in reason


def test_a_json_bloom_filter_needs_its_type_recorded(path):
    json_table(path, ['{"k": 0.5}'], ['{"k": 2}'], ["k"], target="bloomfilter")
    if LANCE < 15:
        (reason,) = reasons(path)
        assert "does not record a known type" in reason
    else:
        assert not reasons(path)
        assert lance.dataset(path).count_rows("json_get_float(c, 'k') = 2.0") == 1
