"""Random files go from stock Lance to us and from us to stock Lance."""

import os

import numpy as np
import pyarrow as pa
import pytest
from lance.file import LanceFileReader, LanceFileWriter

from columns import SCALARS, SETTINGS, Columns, assert_same, everyday_columns
from support import LANCE, run

VERSIONS = ["2.0", "2.1", "2.2"]
SEEDS = range(int(os.environ.get("CODEC_SEEDS", 10)))


def stock_write(path, schema, batches, version, page_bytes=None):
    with LanceFileWriter(str(path), schema, version=version, data_cache_bytes=page_bytes) as writer:
        for batch in batches:
            writer.write_batch(batch)


def our_read(path, seed):
    run("codec", "read", path, path.with_suffix(".read"), seed)
    return pa.ipc.open_stream(path.with_suffix(".read").read_bytes()).read_all()


def our_write(path, schema, batches, version):
    with pa.ipc.new_stream(path.with_suffix(".arrows"), schema) as writer:
        for batch in batches:
            writer.write_batch(batch)
    run("codec", "write", path.with_suffix(".arrows"), path, version)


def both_ways(tmp_path, columns, schema, sizes, seed):
    batches = columns.batches(schema, sizes)
    want = pa.Table.from_batches(batches, schema)
    stock_write(tmp_path / "stock.lance", schema, batches, columns.version, columns.pick([None, 1]))
    assert_same(our_read(tmp_path / "stock.lance", seed), want)

    our_write(tmp_path / "ours.lance", schema, batches, columns.version)
    assert_same(our_read(tmp_path / "ours.lance", seed), want)
    reader = LanceFileReader(str(tmp_path / "ours.lance"))
    assert_same(reader.read_all(batch_size=columns.pick([777, 50_000])).to_table(), want)
    for wanted in [3, 300]:
        rows = sorted(columns.rng.choice(want.num_rows, min(wanted, want.num_rows), replace=False).tolist())
        assert_same(reader.take_rows(rows).to_table(), pa.concat_tables(want.slice(row, 1) for row in rows))


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("seed", SEEDS)
def test_random_schemas(tmp_path, version, seed):
    columns = Columns([seed, VERSIONS.index(version)], version)
    schema = pa.schema([columns.field(f"c{i}") for i in range(6)])
    both_ways(tmp_path, columns, schema, [columns.pick([1, 2, 90, 1024, 1088, 5000, 9000]) for _ in range(3)], seed)


@pytest.mark.parametrize("version", VERSIONS)
def test_every_scalar_type(tmp_path, version):
    schema = pa.schema([(f"c{i}", type_) for i, type_ in enumerate([*SCALARS, pa.null()])])
    both_ways(tmp_path, Columns(1, version), schema, [1, 5000, 3000], 1)


@pytest.mark.parametrize("version", VERSIONS)
def test_every_setting(tmp_path, version):
    fields = [
        pa.field(f"c{i}_{k}", type_, metadata={f"lance-encoding:{key}": value for key, value in settings.items()})
        for i, settings in enumerate(SETTINGS)
        for k, type_ in enumerate([pa.string(), pa.float32(), pa.int64()])
    ]
    both_ways(tmp_path, Columns(2, version), pa.schema(fields), [9000, 9000], 2)


@pytest.mark.parametrize("version", VERSIONS)
def test_hints_for_encodings_of_later_formats(tmp_path, version):
    """Lance 15 has ALP and axis deltas, and uses them only from format 2.3 on."""
    prices = np.round(np.random.default_rng(0).random(6000) * 100, 2)
    ramps = pa.FixedSizeListArray.from_arrays(np.arange(6000 * 12, dtype="i2"), 12)
    fields = [
        pa.field("price", pa.float64(), metadata={"lance-encoding:alp": "on"}),
        pa.field("ramp", ramps.type, metadata={"lance-encoding:axis-delta": "on:0"}),
    ]
    batch = pa.record_batch([prices, ramps], pa.schema(fields))
    stock_write(tmp_path / "stock.lance", batch.schema, [batch], version)
    assert_same(our_read(tmp_path / "stock.lance", 0), pa.table(batch))


@pytest.mark.parametrize("seed", range(3))
def test_fixed_size_lists_of_structs(tmp_path, seed):
    """Stock Lance reads such a column only by itself."""
    schema = pa.schema([("c", pa.list_(pa.struct([("a", pa.int32()), ("b", pa.string())]), 3))])
    both_ways(tmp_path, Columns(seed, "2.2"), schema, [900, 5000, 1], seed)


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("packed", ["true", "false"])
@pytest.mark.parametrize("rows", [[[], None], [[{"a": 1, "b": 2}] * 3, []]])
def test_lists_of_structs_that_may_have_no_items(tmp_path, version, packed, rows):
    members = [pa.field(name, pa.int32(), False) for name in "ab"]
    item = pa.field("item", pa.struct(members), metadata={"packed": packed})
    batch = pa.record_batch({"c": pa.array(rows, pa.list_(item))})
    our_write(tmp_path / "ours.lance", batch.schema, [batch], version)
    assert LanceFileReader(str(tmp_path / "ours.lance")).read_all().to_table()["c"].to_pylist() == rows


VECTOR = pa.list_(pa.float32(), 2)
PACKED_MEMBERS = {
    "vector": (VECTOR, lambda i: [i, -i]),
    "matrix": (pa.list_(VECTOR, 1), lambda i: [[i, -i]]),
    "struct": (pa.struct([("b", pa.int8()), ("v", VECTOR)]), lambda i: {"b": i % 100, "v": [i, -i]}),
}
# Stock Lance cannot write these in format 2.1, and in 2.0 cannot read back a struct within.
PACKED_CASES = [("2.0", "vector"), ("2.0", "matrix"), ("2.2", "vector"), ("2.2", "struct")]
if LANCE >= 14:  # Lance 13 leaves out half of the numbers, and cannot read its own file
    PACKED_CASES.append(("2.2", "matrix"))


@pytest.mark.parametrize(("version", "member"), PACKED_CASES)
@pytest.mark.parametrize("in_list", [False, True])
def test_packed_structs_with_vectors(tmp_path, version, member, in_list):
    type_, value = PACKED_MEMBERS[member]
    field = pa.field("item", pa.struct([("a", pa.int32()), ("m", type_)]), metadata={"lance-encoding:packed": "true"})
    rows = [{"a": i, "m": value(i)} if i % 7 or version == "2.0" else None for i in range(300)]
    if in_list:
        field, rows = pa.field("c", pa.list_(field)), [rows[i : i + i % 4] for i in range(300)]
    batch = pa.record_batch([pa.array(rows, field.type)], pa.schema([field]))
    stock_write(tmp_path / "stock.lance", batch.schema, [batch], version)
    assert our_read(tmp_path / "stock.lance", 0)[0].to_pylist() == rows
    our_write(tmp_path / "ours.lance", batch.schema, [batch], version)
    assert LanceFileReader(str(tmp_path / "ours.lance")).read_all().to_table()[0].to_pylist() == rows


@pytest.mark.parametrize("version", VERSIONS)
def test_our_files_are_about_as_small_as_stock_ones(tmp_path, version):
    ours, stock, ratios = tmp_path / "ours.lance", tmp_path / "stock.lance", {}
    for name, (values, settings) in everyday_columns(50_000).items():
        batch = pa.record_batch([values], pa.schema([pa.field(name, values.type, metadata=settings)]))
        stock_write(stock, batch.schema, [batch], version)
        our_write(ours, batch.schema, [batch], version)
        assert_same(LanceFileReader(str(ours)).read_all().to_table(), pa.table(batch))
        ratios[name] = ours.stat().st_size / stock.stat().st_size
    assert {name: ratio for name, ratio in ratios.items() if ratio > 1.15} == {}


def test_blobs_are_refused_by_name(tmp_path):
    schema = pa.schema([pa.field("image", pa.large_binary(), metadata={"lance-encoding:blob": "true"})])
    stock_write(tmp_path / "stock.lance", schema, [pa.record_batch([[b"x"]], schema)], "2.1")
    assert 'column "image": blob columns' in run("codec", "read", tmp_path / "stock.lance", "-", 0, code=1).stderr
