"""The types that views take, and the formats of their answers."""

import csv
import json
import math
from decimal import Decimal

import lance
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from support import remap, run
from views import View, assert_same, connect

NUMBERS = {f"{sign}int{bits}": np.iinfo(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)}
FLOATS = [0.0, -0.0, 1.5, -2.25, math.nan, -math.nan, math.inf, None]
TEXTS = ["", "a", "NULL", 'say "hi",\nthen go', "é" * 40, None]
TICKS = [-86_400_001, -1, 0, 1_700_000_123, None]
VALUES = {
    **{name: pa.array([int(r.min), int(r.max), 0, 7, None], name) for name, r in NUMBERS.items()},
    "single": pa.array(FLOATS, pa.float32()),
    "twice": pa.array(FLOATS),
    "money": pa.array([Decimal("-0.05"), Decimal("12.30"), Decimal("9" * 28), None], pa.decimal128(30, 2)),
    "flag": pa.array([True, False, None]),
    "text": pa.array(TEXTS),
    "large": pa.array(TEXTS, pa.large_string()),
    "coded": pa.array(TEXTS).dictionary_encode(),
    "bytes": pa.array([b"", b"\0", b"\xff\0", None]),
    "day": pa.array([-1, 0, 20_000, None], pa.date32()),
    "day64": pa.array([-86_400_000, 0, None], pa.date64()),
    "clock": pa.array([0, 86_399, None], pa.time32("s")),
    "seconds": pa.array(TICKS, pa.timestamp("s")),
    "nanos": pa.array(TICKS, pa.timestamp("ns")),
    "zoned": pa.array(TICKS, pa.timestamp("us", "Asia/Kolkata")),
}
SUMMED = [*NUMBERS, "single", "twice", "money"]


def typed_table(path, **options):
    rng = np.random.default_rng(1)
    columns = {name: values.take(rng.integers(0, len(values), 600)) for name, values in VALUES.items()}
    nested = pa.StructArray.from_arrays([columns["int8"], columns["text"]], ["a", "b"])
    table = pa.table({"id": np.arange(600), "few": rng.integers(0, 150, 600), "s": nested, **columns})
    ds = lance.write_dataset(table, path, max_rows_per_file=200, **options)
    ds.delete("id % 13 = 0")
    ds.add_columns(pa.field("blank", pa.int32()))


def every_aggregate():
    extremes = [f"{function}({name})" for name in [*VALUES, "s.b"] for function in ("min", "max", "count")]
    sums = [f"{function}({name})" for name in [*SUMMED, "s.a", "blank"] for function in ("sum", "avg")]
    return ",".join(extremes + sums)


@pytest.mark.parametrize("version", ["2.0", "2.2"])
def test_every_type_as_a_key_and_in_every_function(path, version):
    typed_table(path, data_storage_version=version)
    names = [*VALUES, "s.a", "blank"]
    keys = [",".join(names[i : i + 3]) for i in range(0, len(names), 3)]
    views = [View(path, key, "count(*),sum(id)", name=f"k{i}") for i, key in enumerate(keys)]
    views.append(View(path, "few", every_aggregate()))
    for view in views:
        view.create()
    remap("recluster", path, "--by", "few", "--target-rows", 150)
    for view in views:
        view.check()
    views[-1].check_targets()


def test_every_format_has_the_same_answer(path, tmp_path):
    typed_table(path)
    view = View(path, "text,zoned", every_aggregate())
    view.create()
    answer, report = view.query()
    assert answer.column_names[:3] == ["text", "zoned", "min(int8)"] and answer["zoned"].type == VALUES["zoned"].type
    for name in "out.parquet", "out.csv", "out.json", "out.jsonl", "out.arrows":
        view.run("query", "-o", tmp_path / name)
    assert_same(pa.ipc.open_stream((tmp_path / "out.arrows").read_bytes()).read_all(), answer, 2)
    assert_same(pq.read_table(tmp_path / "out.parquet"), answer, 2)
    assert pq.read_schema(tmp_path / "out.parquet").field("zoned").type == VALUES["zoned"].type
    assert_same(connect().read_parquet(str(tmp_path / "out.parquet")).to_arrow_table(), answer, 2)

    # Text has binaries in hex.
    plain = answer.drop_columns(["min(bytes)", "max(bytes)"])
    types = {f.name: pa.date32() if pa.types.is_date(f.type) else f.type for f in plain.schema}
    convert = pa.csv.ConvertOptions(
        column_types=types,
        include_columns=plain.column_names,
        null_values=[""],
        strings_can_be_null=True,
        quoted_strings_can_be_null=False,
    )
    parse = pa.csv.ParseOptions(newlines_in_values=True)
    assert_same(pa.csv.read_csv(tmp_path / "out.csv", parse_options=parse, convert_options=convert), plain, 2)

    rows = json.loads((tmp_path / "out.json").read_text(), parse_float=Decimal)
    assert rows == [json.loads(line, parse_float=Decimal) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    for name in "text", "sum(uint64)", "sum(money)", "max(flag)":
        assert [row[name] for row in rows] == answer[name].to_pylist()
    assert {"NaN", "Infinity"} & {row["max(twice)"] for row in rows} and "0xff00" in {row["max(bytes)"] for row in rows}
    printed = view.run("query")
    assert printed.pop("rows") == json.loads((tmp_path / "out.json").read_text()) and printed == report


def test_csv_keeps_text_as_text(path, tmp_path):
    texts = [" =1+1", "+cmd|' /C calc'!A0", "-5", "007", "=1+1", "@x"]
    lance.write_dataset(pa.table({"t": texts}), path)
    View(path, "t", "count(*)").create()
    done = run("remap", "view", "query", path, "v", "--format", "csv")
    assert [row[0] for row in csv.reader(done.stdout.splitlines())][1:] == [
        text if text in ("-5", "007") else "'" + text for text in texts
    ]
    assert "4 values" in done.stderr and '"007",1' in done.stdout
    done = run("remap", "view", "query", path, "v", "--format", "csv", "--verbatim")
    assert [row[0] for row in csv.reader(done.stdout.splitlines())][1:] == texts and not done.stderr


def test_sums_are_exact_or_fail(path, tmp_path):
    most = Decimal("9" * 38)
    table = {
        "big": pa.array([most, most], pa.decimal128(38, 0)),
        "wide": pa.array([Decimal("9" * 70), Decimal("-1")], pa.decimal256(76, 0)),
        "half": pa.array(np.array([65504, 6e-8], "f2")),
    }
    lance.write_dataset(pa.table(table), path, max_rows_per_file=1)
    view = View(path, "", "sum(wide),avg(big),sum(half),min(half)")
    view.create()
    want = [int("9" * 69 + "8"), float(most), 65504 + 2**-24, 2**-24]
    assert [column[0].as_py() for column in view.query()[0].columns] == want
    overflowing = View(path, "", "sum(big)", name="w")
    overflowing.create()
    assert 'sum of column "big" does not fit' in overflowing.run("query", "-o", tmp_path / "out.csv", code=1)["error"]
    assert not (tmp_path / "out.csv").exists()


def test_float_sums_do_not_depend_on_the_order(path):
    rng = np.random.default_rng(2)
    large = rng.normal(size=5000) * 1e15
    values = rng.permutation(np.concatenate([large, -large, rng.random(1000)]))
    lance.write_dataset(pa.table({"x": values}), path, max_rows_per_file=3000)
    view = View(path, "", "sum(x)")
    view.create()
    before = view.query()[0][0][0].as_py()
    remap("recluster", path, "--by", "x", "--target-rows", 2000)
    assert [before, view.query()[0][0][0].as_py()] == pytest.approx([math.fsum(values)] * 2, rel=1e-12)


def test_more_groups_than_fit_in_memory(path):
    ids = np.random.default_rng(3).integers(0, 60_000, 120_000)
    lance.write_dataset(pa.table({"a": ids, "b": pa.array(ids % 1000).cast("string")}), path, max_rows_per_file=70_000)
    view, small = View(path, "b,a", "count(*),max(b),sum(a)"), ["--memory", "1MiB"]
    view.create(*small)
    remap("recluster", path, "--by", "a", "--target-rows", 50_000, *small)
    answer, want = view.query(*small)[0], view.expected()
    assert answer.equals(want.sort_by([("b", "ascending"), ("a", "ascending")]).rename_columns(answer.column_names))
