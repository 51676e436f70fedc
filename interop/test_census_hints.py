"""The census of field metadata: each hint that Lance acts on, with each of its values, on columns of each kind."""

import functools
import os
import subprocess
import sys

import lance
import numpy as np
import pyarrow as pa
import pytest

from census import FORMATS, assert_equal, numbered, unknown_keys_in_binary
from census_values import make_array
from support import ROOT

ROWS = 600  # Lance tries no dictionary below 100 values a page, and no FSST below 32 KiB.


@functools.cache
def columns():
    """Values that make Lance choose runs, bit packing, dictionaries, FSST, and both structural layouts."""
    rng = np.random.default_rng(2)
    ids = np.arange(ROWS)
    holes = ids % 13 == 0
    return {
        "runs": pa.array(ids // 50, pa.int32(), mask=holes),
        "few_numbers": pa.array(ids % 5 * 2**40),
        "small_numbers": pa.array(rng.integers(1000, size=ROWS), pa.uint16()),
        "prices": pa.array(rng.integers(10**4, size=ROWS) / 100, mask=holes),
        "floats": make_array(pa.float32(), ROWS, rng, 0),
        "flags": make_array(pa.bool_(), ROWS, rng),
        "decimals": pa.array(ids % 9, pa.int32()).cast(pa.decimal128(20, 2)),
        "few_words": pa.array([f"word {i % 7}" for i in ids], mask=holes),
        "sentences": pa.array([f"sentence {i} " * 11 for i in ids], mask=holes),
        "documents": pa.array([f"document {i} ".encode() * 40 for i in ids], pa.large_binary(), mask=holes),
        "codes": pa.array([f"{i:06}" for i in ids]),
        "labels": make_array(pa.dictionary(pa.int16(), pa.string()), ROWS, rng),
        "vectors": make_array(pa.list_(pa.float32(), 2), ROWS, rng),
        "tensors": make_array(pa.fixed_shape_tensor(pa.uint64(), [1, 2]), ROWS, rng, 0),
        "lists": make_array(pa.list_(pa.int64()), ROWS, rng),
        "word_lists": make_array(pa.list_(pa.string()), ROWS, rng),
    }


def hinted_field(name, kind, metadata):
    """Lance reads some hints from a list, and others from its items."""
    if pa.types.is_list(kind):
        kind = pa.list_(kind.value_field.with_metadata(metadata))
    return pa.field(name, kind, metadata=metadata)


def write_hinted(path, version, arrays, metadata):
    table = numbered(0, len(next(iter(arrays.values()))))
    for name, array in arrays.items():
        table = table.append_column(hinted_field(name, array.type, metadata), [array])
    lance.write_dataset(table, path, max_rows_per_file=ROWS // 2, data_storage_version=version).delete("id % 50 = 3")


# Each is one table's hints, without the prefix "lance-encoding:". The values "pcodec" for compression and
# "sparse" for the structural encoding are not here, since only format 2.3 takes them.
ENCODINGS = [
    {"compression": "none"},
    {"compression": "lz4"},
    {"compression": "zstd"},
    {"compression": "zstd", "compression-level": "9"},
    {"compression": "zstd", "compression-level": "-3"},
    {"compression": "fsst"},
    {"compression": "zstd", "bss": "on"},
    {"compression": "lz4", "bss": "auto", "axis-delta": "on:1"},
    {"compression": "lz4", "bss": "off", "general": "on"},
    {"alp": "on", "minichunk-size": "256"},
    {"minichunk-size": "131072"},
    {"rle-threshold": "0", "dict-divisor": "100000"},
    {"rle-threshold": "1", "dict-max-size": "16"},
    {"dict-divisor": "1", "dict-size-ratio": "1", "dict-values-compression": "none"},
    {"dict-values-compression": "lz4"},
    {"dict-values-compression": "zstd", "dict-values-compression-level": "6"},
    {"structural-encoding": "miniblock"},
    {"structural-encoding": "miniblock", "compression": "zstd"},
    {"structural-encoding": "fullzip"},
    {"structural-encoding": "fullzip", "compression": "lz4"},
    {"structural-encoding": "fullzip", "compression": "zstd"},
    {"structural-encoding": "fullzip", "compression": "fsst"},
    {"blob-inline-size-threshold": "1", "blob-dedicated-size-threshold": "2", "blob-pack-file-size-threshold": "3"},
    {"not-a-hint": "x"},
]


def name_of(hints):
    return ",".join(f"{key}={value}" for key, value in hints.items())


def with_prefix(hints):
    return {f"lance-encoding:{key}": value for key, value in hints.items()}


@pytest.mark.parametrize("version", FORMATS)
@pytest.mark.parametrize("hints", ENCODINGS, ids=name_of)
def test_columns_with_encoding_hints_are_equal(path, hints, version):
    arrays = dict(columns())
    if version == "2.0" and hints.get("compression") == "fsst":
        del arrays["documents"]  # Stock Lance panics on 64-bit offsets here.
    write_hinted(path, version, arrays, with_prefix(hints))
    assert_equal(path)


# Lance reads some of these once, so the table is written by another process.
ENVIRONMENTS = {
    "small_blocks": {
        "LANCE_MINIBLOCK_MAX_VALUES": "16",
        "LANCE_BINARY_MINIBLOCK_CHUNK_SIZE": "512",
        "LANCE_FILE_WRITER_MAX_PAGE_BYTES": "4096",
        "LANCE_USE_VERSION_HINT": "0",
    },
    "eager_dictionaries": {
        "LANCE_DICT_ENCODING_THRESHOLD": "200",
        "LANCE_ENCODING_DICT_TOO_SMALL": "1",
        "LANCE_ENCODING_DICT_DIVISOR": "1",
        "LANCE_ENCODING_DICT_SIZE_RATIO": "1",
        "LANCE_ENCODING_DICT_VALUES_COMPRESSION": "zstd",
    },
}


@pytest.mark.parametrize("name", ENVIRONMENTS)
def test_columns_encoded_as_the_environment_asks_are_equal(path, name):
    script = f"from test_census_hints import *\nfor v in FORMATS: write_hinted({path!r} + v, v, columns(), {{}})"
    subprocess.run(
        [sys.executable, "-c", script], cwd=ROOT / "interop", env=os.environ | ENVIRONMENTS[name], check=True
    )
    for version in FORMATS:
        assert_equal(path + version)


def required(**members):
    """Stock Lance packs no member that has a null, is of single bits, or is a list."""
    return pa.struct([pa.field(name, kind, nullable=False) for name, kind in members.items()])


FIXED = required(a=pa.int32(), b=pa.float16(), c=pa.binary(3), d=pa.decimal128(20, 2), e=pa.timestamp("us"))
VARIABLE = required(a=pa.int32(), b=pa.string(), c=pa.large_binary())
WITH_VECTOR = required(a=pa.int32(), d=pa.list_(pa.field("item", pa.int8(), nullable=False), 2))
# name: the type, and the formats in which stock Lance can write it and read it back
PACKED = {
    "fixed": (FIXED, FORMATS),
    "fixed_in_a_list": (pa.list_(FIXED), FORMATS),
    "wide": (required(a=pa.int8(), b=pa.binary(400)), ["2.0"]),
    "variable": (VARIABLE, ["2.2"]),
    "variable_in_a_list": (pa.list_(VARIABLE), ["2.2"]),
    "with_a_vector": (WITH_VECTOR, ["2.0", "2.2"]),
    "with_a_vector_in_a_list": (pa.list_(WITH_VECTOR), ["2.0", "2.2"]),
    "nested": (required(a=pa.int8(), s=WITH_VECTOR), ["2.2"]),
}
PACKING_HINTS = ["lance-encoding:packed", "packed"]


@pytest.mark.parametrize("nulls", [0, 0.2])
@pytest.mark.parametrize(("name", "version"), [(name, version) for name in PACKED for version in PACKED[name][1]])
def test_packed_structs_are_equal(path, name, version, nulls):
    kind = PACKED[name][0]
    values = make_array(kind, 60, np.random.default_rng(3), nulls, null_structs=version != "2.0")
    table = numbered(0, 60)
    for number, hint in enumerate(PACKING_HINTS):
        field = hinted_field(f"c{number}", kind, {hint: "true"})
        table = table.append_column(field.remove_metadata() if pa.types.is_list(kind) else field, [values])
    table = table.append_column("after", table["id"])
    lance.write_dataset(table, path, max_rows_per_file=20, data_storage_version=version).delete("id % 10 = 3")
    assert_equal(path, appended=table)  # Stock Lance cannot write a null packed struct as it reads it.


SCHEMA_HINTS = [
    {"lance-schema:unenforced-primary-key": "true"},
    {"lance-schema:unenforced-primary-key:position": "1"},
    {"lance-schema:unenforced-clustering-key:position": "1"},
    {"lance:field_id": "40"},
    {"ARROW:extension:name": "someones.type", "ARROW:extension:metadata": "{}"},
    {"lance-encoding:packed": "false"},
    {"PARQUET:field_id": "7", "": "", "ключ": "значение"},
]


@pytest.mark.parametrize("version", FORMATS)
@pytest.mark.parametrize("metadata", SCHEMA_HINTS, ids=name_of)
def test_other_field_metadata_is_equal(path, metadata, version):
    table = numbered(0, 60).append_column(pa.field("c", pa.int64(), False, metadata), [np.arange(60)])
    lance.write_dataset(table, path, max_rows_per_file=20, data_storage_version=version)
    assert_equal(path)


@pytest.mark.parametrize("version", FORMATS)
@pytest.mark.parametrize("value", ["true", "false"])
def test_the_blob_hint_is_equal(path, value, version):
    write_hinted(
        path, version, {"c": pa.array([b"a", None, b"bb"] * 4, pa.large_binary())}, with_prefix({"blob": value})
    )
    assert_equal(path)


def test_every_hint_in_the_library_is_counted():
    known = {key for hints in ENCODINGS for key in with_prefix(hints)}
    known |= {key for metadata in SCHEMA_HINTS for key in metadata}
    assert unknown_keys_in_binary("lance-(?:encoding|schema):", known | {"lance-encoding:blob"}) == set()
