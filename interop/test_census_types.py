"""The census of column types: each of pyarrow's and pylance's, alone and nested, in each file format."""

import inspect
import re

import lance
import lance.arrow
import numpy as np
import pyarrow as pa
import pytest
from pyarrow import types

from census import FORMATS, assert_counted, assert_equal, assert_refused, numbered, public_names, read_rows
from census_values import make_array
from support import LANCE

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
UNITS = ["s", "ms", "us", "ns"]
MEMBERS = [pa.field("a", pa.int32()), pa.field("b", pa.string())]

# The name of a factory in pyarrow, or of a class in lance.arrow, and the types of its cases.
FACTORIES = {
    **{name: [getattr(pa, name)()] for name in INTEGERS},
    **{name: [getattr(pa, name)()] for name in ["null", "bool_", "float16", "float32", "float64", "date32", "date64"]},
    **{
        name: [getattr(pa, name)()] for name in ["string", "large_string", "string_view", "large_binary", "binary_view"]
    },
    **{name: [getattr(pa, name)()] for name in ["month_interval", "day_time_interval", "month_day_nano_interval"]},
    "binary": [pa.binary(), pa.binary(1), pa.binary(3), pa.binary(300), pa.binary(0)],
    "decimal32": [pa.decimal32(9, 2)],
    "decimal64": [pa.decimal64(18, 2)],
    "decimal128": [pa.decimal128(38, 10), pa.decimal128(5, -2)],
    "decimal256": [pa.decimal256(76, 20)],
    "time32": [pa.time32("s"), pa.time32("ms")],
    "time64": [pa.time64("us"), pa.time64("ns")],
    "timestamp": [*map(pa.timestamp, UNITS), pa.timestamp("us", "America/New_York"), pa.timestamp("ms", "+05:30")],
    "duration": [*map(pa.duration, UNITS)],
    "dictionary": [
        *(pa.dictionary(key, pa.string()) for key in INTEGERS),
        *(pa.dictionary(pa.int16(), value) for value in ["large_string", "binary", "int64", "float32", "bool"]),
        *(pa.dictionary(pa.int16(), value) for value in [pa.binary(3), pa.timestamp("us"), pa.decimal128(9, 2)]),
        pa.dictionary(pa.int32(), pa.string(), ordered=True),
    ],
    "list_": [pa.list_(pa.int32()), pa.list_(pa.float32(), 128), pa.list_(pa.int8(), 1)],
    "large_list": [pa.large_list(pa.string())],
    "list_view": [pa.list_view(pa.int32())],
    "large_list_view": [pa.large_list_view(pa.int32())],
    "struct": [pa.struct(MEMBERS), pa.struct([])],
    "map_": [pa.map_(pa.int32(), pa.string()), pa.map_(pa.string(), pa.int8(), keys_sorted=True)],
    "dense_union": [pa.dense_union(MEMBERS)],
    "sparse_union": [pa.sparse_union(MEMBERS)],
    "run_end_encoded": [pa.run_end_encoded(pa.int32(), pa.string())],
    "json_": [pa.json_(), pa.json_(pa.large_string())],
    "uuid": [pa.uuid()],
    "bool8": [pa.bool8()],
    "opaque": [pa.opaque(pa.binary(), "geometry", "postgis")],
    "fixed_shape_tensor": [pa.fixed_shape_tensor(pa.float32(), [2, 3], dim_names=["y", "x"])],
    "BFloat16Type": [lance.arrow.BFloat16Type()],
    "ImageURIType": [lance.arrow.ImageURIType()],
    "EncodedImageType": [lance.arrow.EncodedImageType()],
    "FixedShapeImageTensorType": [lance.arrow.FixedShapeImageTensorType(pa.uint8(), [2, 2, 3])],
}
TYPES = [kind for kinds in FACTORIES.values() for kind in kinds]
COUNTED_ELSEWHERE = {
    "utf8": "another name for string",
    "large_utf8": "another name for large_string",
    "union": "dense_union or sparse_union",
    "field": "not a type",
    "from_numpy_dtype": "gives one of the other types",
    "infer_type": "gives one of the other types",
    "type_for_alias": "gives one of the other types",
    "BlobType": "test_blobs_are_equal",
}

NESTINGS = {
    "alone": lambda kind: kind,
    "list": pa.list_,
    "large_list": pa.large_list,
    "vector": lambda kind: pa.list_(kind, 3),
    "struct": lambda kind: pa.struct([("n", pa.int8()), ("v", kind)]),
    "map": lambda kind: pa.map_(pa.string(), kind),
    "list_of_lists": lambda kind: pa.list_(pa.list_(kind)),
    "list_of_vectors": lambda kind: pa.list_(pa.list_(kind, 2)),
    "deep": lambda kind: pa.struct([("l", pa.list_(pa.struct([("s", pa.struct([("v", kind)]))])))]),
    "required": lambda kind: pa.list_(pa.field("element", pa.struct([pa.field("v", kind, kind == pa.null())]), False)),
}


# Each type that remap refuses, and a pattern for the message. Every other must come out equal.
REFUSED = {
    NESTINGS["vector"](pa.null()): "fixed-size list of null",
    NESTINGS["list_of_vectors"](pa.null()): "fixed-size list of null",
    NESTINGS["list_of_vectors"](pa.struct(MEMBERS)): "fixed-size list of structs",
}


def stock_limit(kind, version):
    """Why pylance cannot write a column of this type and read it back, if it cannot."""
    if is_beyond_this_release(kind, version):
        return "it needs pylance 15"
    if isinstance(kind, pa.BaseExtensionType):
        return stock_limit(kind.storage_type, version)
    lacking = [types.is_interval, types.is_decimal32, types.is_decimal64, types.is_union, types.is_run_end_encoded]
    if any(test(kind) for test in [*lacking, types.is_list_view, types.is_large_list_view]):
        return "Lance has no such type"
    if kind == pa.binary(0):
        return "it cannot read back values of no width"
    if types.is_dictionary(kind) and kind.value_type in [pa.binary(3), pa.timestamp("us"), pa.decimal128(9, 2)]:
        return "a dictionary's values cannot have a type with parameters"
    if types.is_map(kind) and (version != "2.2" or kind.keys_sorted):
        return "maps need format 2.2, and unsorted keys"
    if kind == pa.struct([]) and version != "2.0":
        return "an empty struct cannot be null, or lie in anything that can"
    if types.is_fixed_size_list(kind) and not is_vector_item(kind.value_type, version):
        return "a fixed-size list holds values of fixed width, or from format 2.2 structs"
    children = [kind.field(position) for position in range(kind.num_fields)]
    return next(filter(None, (stock_limit(child.type, version) for child in children)), None)


def is_beyond_this_release(kind, version):
    """What pylance 15 writes and reads back, and an older release does not."""
    if LANCE >= 15:
        return False
    if LANCE < 14 and version != "2.0" and kind in [pa.null(), pa.list_(pa.float32(), 128)]:
        return True
    children = [kind.field(position).type for position in range(kind.num_fields)]
    if version == "2.0" and any(child in [pa.string_view(), pa.binary_view()] for child in children):
        return True
    if types.is_fixed_size_list(kind) and types.is_struct(kind.value_type):
        return True
    return any(is_beyond_this_release(child, version) for child in children)


def is_vector_item(kind, version):
    if types.is_struct(kind):
        return version == "2.2"
    if isinstance(kind, pa.BaseExtensionType):
        return isinstance(kind, lance.arrow.BFloat16Type)
    fixed = [types.is_primitive, types.is_decimal, types.is_fixed_size_binary, types.is_fixed_size_list]
    return types.is_null(kind) or any(test(kind) for test in fixed)


def write_columns(path, version, kinds):
    """Four fragments, for which Lance picks different layouts: some nulls, none, only nulls, and one value.

    Half of each has a key of its own, so that among 8 destinations remap writes each of these kinds, and mixed ones.
    """
    rng = np.random.default_rng(1)
    columns = {}
    for name, kind in kinds.items():
        varied = [make_array(kind, 12, rng, nulls, null_structs=version != "2.0") for nulls in [0.2, 0, 1]]
        columns[name] = pa.chunked_array([*varied, pa.concat_arrays([make_array(kind, 1, rng, 0)] * 12)])
    ids = np.arange(48)
    keys = np.where(ids % 12 < 6, ids // 12, 4 + ids % 4)
    ds = lance.write_dataset(
        numbered(0, 48, **columns, key=keys), path, max_rows_per_file=12, data_storage_version=version
    )
    ds.delete("id % 6 = 3")
    return ds


def nestings(kind, version, writable=True):
    nested = {name: nest(kind) for name, nest in NESTINGS.items()}
    nested = {name: column for name, column in nested.items() if (stock_limit(column, version) is None) == writable}
    return {name: column for name, column in nested.items() if column not in list(REFUSED)}


@pytest.mark.parametrize(
    ("kind", "version"), [(kind, version) for kind in TYPES for version in FORMATS if nestings(kind, version)], ids=str
)
def test_a_type_is_equal_in_every_nesting(path, kind, version):
    write_columns(path, version, nestings(kind, version))
    assert_equal(path, destinations=8)


@pytest.mark.parametrize("version", FORMATS)
def test_each_type_is_equal_as_a_column_without_data(path, version):
    ds = lance.write_dataset(numbered(0, 12), path, max_rows_per_file=4, data_storage_version=version)
    ds.add_columns([pa.field(f"c{n}", kind) for n, kind in enumerate(TYPES) if not stock_limit(kind, version)])
    assert_equal(path, appended=numbered(12, 2))


@pytest.mark.parametrize("version", FORMATS)
def test_dictionaries_that_overflow_their_keys_when_joined_are_equal(path, version):
    for part in range(4):
        words = pa.array([f"part {part} word {i}" for i in range(100)], pa.dictionary(pa.int8(), pa.string()))
        table = numbered(part * 100, 100, alone=words, listed=pa.ListArray.from_arrays(range(101), words))
        lance.write_dataset(table, path, mode="append", data_storage_version=version)
    assert_equal(path, destinations=1, appended=table)


@pytest.mark.parametrize("version", FORMATS)
def test_dictionaries_with_null_repeated_and_unused_values_are_equal(path, version):
    words = pa.DictionaryArray.from_arrays(pa.array([0, 1, 2, None] * 6, pa.int8()), ["a", None, "a", "unused"])
    lance.write_dataset(numbered(0, 24, c=words), path, max_rows_per_file=8, data_storage_version=version)
    assert_equal(path)


@pytest.mark.parametrize("version", FORMATS)
def test_values_larger_than_a_block_are_equal(path, version):
    sizes = [0, 1, 40_000, 0, 70_000, 2]
    table = numbered(
        0, 6, text=["x" * n for n in sizes], flags=[[True] * n for n in sizes], nulls=[[None] * n for n in sizes]
    )
    lance.write_dataset(table, path, max_rows_per_file=2, data_storage_version=version)
    assert_equal(path)


@pytest.mark.parametrize(
    ("kind", "version"), [(k, version) for k in REFUSED for version in FORMATS if not stock_limit(k, version)], ids=str
)
def test_a_type_is_refused(path, kind, version):
    write_columns(path, version, {"c": kind})
    assert_refused(path, REFUSED[kind])


# Older releases have more limits than these, and some that they do not report.
if LANCE >= 15:

    @pytest.mark.parametrize("version", FORMATS)
    def test_stock_lance_has_each_limit_that_excuses_a_type(tmp_path, version):
        excused = [column for kind in TYPES for column in nestings(kind, version, writable=False).values()]
        for number, column in enumerate(excused):
            with pytest.raises((OSError, ValueError, pa.ArrowException)):
                read_rows(write_columns(tmp_path / str(number), version, {"c": column}))
                pytest.fail(f"{column} needs a case: it is no longer true that {stock_limit(column, version)}")


def blob_values():
    """One that stays inline, one that is packed and one in a file of its own, by the thresholds below."""
    return [b"i", None, b"p" * 50, b"d" * 500]


def blob_column():
    return lance.blob_field("c", inline_size_threshold=10, dedicated_size_threshold=100), lance.blob_array(
        blob_values()
    )


def blobs_in_a_list(make_type, array_class):
    field, values = blob_column()
    kind = make_type(field.with_name("item"))
    return pa.field("c", kind), array_class.from_arrays(range(5), values, type=kind)


def blobs_in_a_struct():
    field, values = blob_column()
    members = pa.StructArray.from_arrays([values], fields=[field])
    return pa.field("c", members.type), members


BLOBS = {
    "alone": blob_column,
    "list": lambda: blobs_in_a_list(pa.list_, pa.ListArray),
    "large_list": lambda: blobs_in_a_list(pa.large_list, pa.LargeListArray),
    "struct": blobs_in_a_struct,
}


@pytest.mark.parametrize("nesting", BLOBS)
def test_blobs_are_equal(path, nesting):
    field, values = BLOBS[nesting]()
    lance.write_dataset(numbered(0, 4).append_column(field, values), path, data_storage_version="2.2")
    assert_equal(path, destinations=2, appended=numbered(0, 4).append_column(field, values))


def test_every_type_factory_of_pyarrow_is_counted():
    functions = {name: getattr(pa, name) for name in public_names(pa) if inspect.isroutine(getattr(pa, name))}
    returns_a_type = re.compile(r"Returns\s+-+\s+(\w+ : )?\w*Type\b|Create (an )?instance of|Create .*[tT]ype\b")
    factories = {name for name, function in functions.items() if returns_a_type.search(function.__doc__ or "")}
    assert {name for name in FACTORIES if hasattr(pa, name)} <= factories, "the pattern misses some factories"
    assert_counted(factories, FACTORIES, COUNTED_ELSEWHERE)


def test_every_type_of_arrow_is_counted():
    type_ids = {getattr(pa.lib, name) for name in dir(pa.lib) if name.startswith("Type_")}
    assert_counted(type_ids, {kind.id for kind in TYPES})


def test_every_extension_type_of_pylance_is_counted():
    modules = [lance.arrow, lance.blob]
    classes = [value for module in modules for value in vars(module).values() if inspect.isclass(value)]
    assert_counted({c.__name__ for c in classes if issubclass(c, pa.ExtensionType)}, FACTORIES, COUNTED_ELSEWHERE)
