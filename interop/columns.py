"""Seeded random schemas and data of every type that Lance stores.

Run with a folder, it writes the files of internal/lance/lancefile/testdata there.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from lance.file import LanceFileWriter

INTEGERS = [pa.int8(), pa.int16(), pa.int32(), pa.int64(), pa.uint8(), pa.uint16(), pa.uint32(), pa.uint64()]
FLOATS = [pa.float16(), pa.float32(), pa.float64()]
TEMPORAL = [
    *(pa.date32(), pa.date64(), pa.time32("s"), pa.time32("ms"), pa.time64("us"), pa.time64("ns")),
    *(pa.timestamp("s"), pa.timestamp("us", "UTC"), pa.timestamp("ns", "+05:30"), pa.duration("ms"), pa.duration("ns")),
]
WIDE = [pa.decimal128(20, 3), pa.decimal256(45, 0), pa.binary(3), pa.binary(16), pa.binary(300)]
BYTES = [pa.string(), pa.large_string(), pa.binary(), pa.large_binary()]
SCALARS = [pa.bool_(), *INTEGERS, *FLOATS, *TEMPORAL, *WIDE, *BYTES]
SETTINGS = [
    {"compression": "zstd"},
    {"compression": "zstd", "compression-level": "9", "bss": "on"},
    {"compression": "lz4", "bss": "off"},
    {"compression": "none"},
    {"compression": "fsst"},
    {"structural-encoding": "fullzip"},
    {"structural-encoding": "fullzip", "compression": "zstd"},
    {"rle-threshold": "0.9", "dict-divisor": "1", "dict-size-ratio": "1"},
    {"dict-values-compression": "zstd", "minichunk-size": "16384"},
]


class Columns:
    def __init__(self, seed, version):
        self.rng, self.version = np.random.default_rng(seed), version

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def type(self, depth=0, in_list=False):
        kinds = ["scalar", "scalar", "bytes", "vector", "dictionary"]
        if depth < 3:
            # Stock Lance fails on packed structs in lists that are all empty.
            kinds += ["list", "list", "struct"] + ["packed"] * (not in_list) + ["map"] * (self.version == "2.2")
        match self.pick(kinds):
            case "bytes":
                return self.pick(BYTES)
            case "vector":
                items = self.pick([pa.bool_(), pa.uint8(), pa.int64(), *FLOATS, pa.list_(pa.float32(), 3)])
                return pa.list_(items, self.pick([1, 3, 16, 80]))
            case "dictionary":
                return pa.dictionary(self.pick(INTEGERS), self.pick([*BYTES, pa.int32(), pa.float64()]))
            case "list":
                return self.pick([pa.list_, pa.large_list])(self.field("item", depth + 1, True))
            case "struct":
                return pa.struct([self.field(f"m{i}", depth + 1, in_list) for i in range(self.rng.integers(1, 4))])
            case "packed":
                members = [pa.int32(), pa.float64(), pa.uint8()] + BYTES * (self.version == "2.2")
                return pa.struct([pa.field(f"p{i}", self.pick(members), False) for i in range(3)])
            case "map":
                return pa.map_(self.pick([pa.string(), pa.int32()]), self.field("value", depth + 1, True))
        return self.pick([*SCALARS, pa.null()])

    def field(self, name, depth=0, in_list=False):
        type_, settings = self.type(depth, in_list), {}
        if pa.types.is_struct(type_) and type_[0].name == "p0":
            settings = {"packed": "true"}
        elif self.rng.random() < 0.3 and type_ in SCALARS:
            settings = self.pick(SETTINGS)
            if settings.get("compression") == "fsst" and type_ not in [pa.string(), pa.binary()]:
                settings = {}
        return pa.field(name, type_, metadata={f"lance-encoding:{key}": value for key, value in settings.items()})

    def numbers(self, n, bits):
        """Each shape favours another encoding."""
        top = 2 ** int(self.rng.integers(1, bits + 1))
        values = self.rng.integers(0, top, n, dtype="u8")
        match self.pick(["random", "random", "runs", "few", "constant", "sorted"]):
            case "runs":
                return values[np.arange(n) // self.pick([3, 700])]
            case "few":
                return values[self.rng.integers(0, min(n, self.pick([2, 40, 1500])), n)] if n else values
            case "constant":
                return values[np.zeros(n, int)]
            case "sorted":
                return np.sort(values)
        return values

    def texts(self, n):
        longest = self.pick([1, 4, 4, 80 if n < 30_000 else 4])
        texts = [f"é{v % 1000} w{v} " * int(v % longest) + "x" * int(v % 3) for v in self.numbers(n, 24).tolist()]
        if n and self.rng.random() < 0.1:
            texts[n // 2] = "long " * 9000
        return texts

    def array(self, type_, n, nullable=True):
        null = self.rng.random(n) < self.pick([0, 0, 0, 0.002, 0.3, 0.3, 0.99, 1]) * nullable
        mask = pa.array(null)
        if pa.types.is_null(type_):
            return pa.nulls(n)
        if type_ == pa.json_():
            return pa.array([json.dumps({"k": text}, ensure_ascii=False) for text in self.texts(n)], type_)
        if type_ in BYTES:
            return pa.array(self.texts(n), pa.string(), mask=null).cast(type_)
        if pa.types.is_dictionary(type_):
            entries = pa.array(np.arange(50) * 7).cast(pa.string()).cast(type_.value_type)
            keys = pa.array(self.numbers(n, 16) % 50, mask=null).cast(type_.index_type)
            return pa.DictionaryArray.from_arrays(keys, entries)
        if pa.types.is_struct(type_):
            members = [self.array(member.type, n, member.nullable) for member in type_]
            return pa.StructArray.from_arrays(members, type=type_, mask=None if self.version == "2.0" else mask)
        if pa.types.is_fixed_size_list(type_):
            items = self.array(type_.value_type, n * type_.list_size, self.rng.random() < 0.4)
            return pa.FixedSizeListArray.from_arrays(items, type=type_, mask=mask)
        if pa.types.is_nested(type_):
            return self.lists(type_, n, mask)
        return self.fixed(type_, n, pa.array(~null).buffers()[1])

    def lists(self, type_, n, mask):
        lengths = self.rng.integers(self.pick([0, 1]), 4, n) * (self.rng.random(n) < self.pick([1, 1, 0.5, 0.001, 0]))
        if n and self.rng.random() < 0.2:
            lengths[n // 3] = 5000
        offsets = pa.array(np.concatenate([[0], np.cumsum(lengths)]), pa.int32())
        total = int(lengths.sum())
        if pa.types.is_map(type_):
            keys, values = self.array(type_.key_type, total, False), self.array(type_.item_type, total)
            return pa.MapArray.from_arrays(offsets, keys, values, type=type_, mask=mask)
        kind = pa.LargeListArray if pa.types.is_large_list(type_) else pa.ListArray
        return kind.from_arrays(offsets, self.array(type_.value_type, total), type=type_, mask=mask)

    def fixed(self, type_, n, validity):
        if pa.types.is_boolean(type_):
            data = np.packbits(self.numbers(n, 8) % 2 == 1, bitorder="little")
        elif pa.types.is_floating(type_):
            data = (self.numbers(n, 15) / 7 - 3).astype(type_.to_pandas_dtype())
        elif pa.types.is_time(type_) or pa.types.is_date64(type_):
            data = (self.numbers(n, 16) * (86_400_000 if type_ == pa.date64() else 1)).astype(f"u{type_.byte_width}")
        else:
            data, used = np.zeros((n, type_.byte_width), "u1"), min(type_.byte_width, 8)
            data[:, :used] = self.numbers(n, 8 * used).view("u1").reshape(n, 8)[:, :used]
        return pa.Array.from_buffers(type_, n, [validity, pa.py_buffer(data.tobytes())])

    def batches(self, schema, sizes):
        return [pa.record_batch([self.array(field.type, n, field.nullable) for field in schema], schema) for n in sizes]


def plain_type(type_):
    """Without dictionaries, whose keys are not kept."""
    if pa.types.is_dictionary(type_):
        return type_.value_type
    if pa.types.is_struct(type_):
        return pa.struct([(member.name, plain_type(member.type)) for member in type_])
    if pa.types.is_map(type_):
        return pa.map_(type_.key_type, plain_type(type_.item_type))
    if pa.types.is_list(type_) or pa.types.is_large_list(type_):
        return pa.large_list(plain_type(type_.value_type))
    return type_


def assert_same(got, want):
    assert got.schema.names == want.schema.names and got.num_rows == want.num_rows
    for field in want.schema:
        assert got.schema.field(field.name).type == field.type
        a, b = got[field.name], want[field.name]
        assert a.equals(b) or a.cast(plain_type(field.type)).equals(b.cast(plain_type(field.type))), field


def everyday_columns(n):
    """Columns as tables have them, each with the settings of its field."""
    rng = np.random.default_rng(0)

    def texts(prefix, numbers):
        return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "")

    def lists(most, items):
        offsets = np.concatenate([[0], np.cumsum(rng.integers(0, most + 1, n))]).astype("i4")
        return pa.ListArray.from_arrays(offsets, items(offsets[-1]))

    def words(count):
        return texts("w", (50_000 ** rng.random(count)).astype("i8"))

    def nulls(values, share=0.1):
        return pc.if_else(rng.random(n) < share, None, values)

    def vectors(size, rows=n):
        return pa.FixedSizeListArray.from_arrays(rng.random(rows * size, dtype="f4"), size)

    names = texts("user-", rng.integers(0, 10**9, n))
    plain = {
        "serial": np.arange(n),
        "random": rng.integers(0, 1 << 40, n),
        "small": rng.integers(0, 1000, n, dtype="i4"),
        "signed": rng.integers(-500, 500, n),
        "few_integers": rng.integers(0, 1 << 60, 50)[rng.integers(0, 50, n)],
        "skewed": (1e7 ** rng.random(n) ** 3).astype("i8"),
        "runs": np.arange(n) // 300,
        "constant": np.full(n, 7),
        "times": pa.array(1_700_000_000_000_000 + np.cumsum(rng.integers(0, 1000, n)), pa.timestamp("us")),
        "flags": rng.random(n) < 0.3,
        "doubles": rng.random(n),
        "floats": rng.random(n, dtype="f4"),
        "prices": rng.integers(0, 10_000, n) / 100,
        "decimals": pa.array(rng.integers(0, 10**7, n, dtype="i4")).cast(pa.decimal128(18, 2)),
        "null_integers": nulls(rng.integers(0, 1 << 20, n)),
        "null_doubles": nulls(rng.random(n)),
        "rare_integers": nulls(rng.integers(0, 1 << 20, n), 0.99),
        "rare_nulls": nulls(rng.integers(0, 16, n), 0.001),
        "names": names,
        "null_names": nulls(names),
        "binaries": names.cast(pa.binary()),
        "hashes": pa.array([rng.bytes(16).hex() for _ in range(n // 4)]),
        "categories": texts("category-", rng.integers(0, 100, n)),
        "sorted_categories": texts("category-", np.arange(n) // 5000),
        "cities": texts("city-", rng.integers(0, 20_000, n)),
        "constant_text": texts("c", np.zeros(n, "i8")),
        "sentences": pc.binary_join(lists(20, words), " "),
        "documents": pc.binary_join(lists(8, words), " "),
        "number_lists": lists(8, lambda count: rng.integers(0, 1 << 20, count, dtype="i4")),
        "tags": lists(4, lambda count: texts("tag", rng.integers(0, 200, count))),
        "structs": pa.StructArray.from_arrays([nulls(rng.integers(0, 1000, n)), names], ["a", "b"]),
        "points": vectors(3),
        "vectors": vectors(128, n // 16),
        "null_vectors": pc.if_else(rng.random(n // 16) < 0.1, None, vectors(128, n // 16)),
    }
    sentences = plain["documents"]
    plain["documents"] = pc.binary_join(pa.ListArray.from_arrays(np.arange(0, n, 50, dtype="i4"), sentences), ". ")
    columns = {name: (pa.array(values), {}) for name, values in plain.items()}
    for name in ["serial", "doubles", "prices", "names", "categories", "documents"]:
        for scheme in ["zstd", "lz4", "none"]:
            columns[f"{name}_{scheme}"] = (columns[name][0], {"lance-encoding:compression": scheme})
    return columns


def write_fixtures(folder):
    everyday = everyday_columns(2600)
    names = "serial few_integers runs constant flags rare_nulls null_names categories constant_text tags serial_zstd"
    fields = {name: everyday[name] for name in [*names.split(), "categories_lz4", "number_lists"]}
    for name in ["rare_nulls", "tags"]:
        fields[f"{name}_zipped"] = (everyday[name][0], {"lance-encoding:structural-encoding": "fullzip"})
    schema = pa.schema([pa.field(name, values.type, metadata=settings) for name, (values, settings) in fields.items()])
    nested = pa.schema([Columns([8, i], "2.0").field(f"c{i}") for i in range(40)])
    drawn = Columns(7, "2.0").batches(nested, [20])[0]
    batches = {
        "everyday": pa.record_batch([values for values, _ in fields.values()], schema),
        "nested": drawn.select([name for name in nested.names if drawn[name].nbytes < 8000]),
    }
    for name, batch in batches.items():
        options = pa.ipc.IpcWriteOptions(compression="zstd")
        with pa.ipc.new_stream(folder / f"{name}.arrows", batch.schema, options=options) as writer:
            writer.write_batch(batch)
        for version in ["2.0", "2.1", "2.2"]:
            with LanceFileWriter(str(folder / f"{name}-{version}.lance"), batch.schema, version=version) as writer:
                writer.write_batch(batch)


if __name__ == "__main__":
    write_fixtures(Path(sys.argv[1]))
