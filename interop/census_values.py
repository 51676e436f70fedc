"""Makes arrays of any Arrow type, and reduces any array to Python values that compare bit for bit."""

import json
from decimal import Decimal

import numpy as np
import pyarrow as pa
from pyarrow import types

WORDS = ["", "a", "é", "日本語", "with\0nul", "lance", "a longer value that no view holds inline", "x" * 300]
DOCUMENTS = [{"k": 1}, [], "text", None, {"a": {"b": [1.5, True, None]}}, 2**53]
FLOATS = [0.0, -0.0, 1.5, np.nan, -np.nan, np.inf, -np.inf, 6e-8]
TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def make_array(kind, count, rng, nulls=0.2, null_structs=True):
    """Random values, of which the share `nulls` is null at each level that may be. Format 2.0 has no null structs."""
    mask = rng.random(count) < (nulls if null_structs or not types.is_struct(kind) else 0)
    if isinstance(kind, pa.JsonType):
        texts = [json.dumps(DOCUMENTS[choice]) for choice in rng.integers(len(DOCUMENTS), size=count)]
        return kind.wrap_array(pa.array(texts, kind.storage_type, mask=mask))
    if isinstance(kind, pa.BaseExtensionType):
        return kind.wrap_array(make_array(kind.storage_type, count, rng, nulls, null_structs))
    if types.is_null(kind):
        return pa.nulls(count)
    if types.is_boolean(kind):
        return pa.array(rng.random(count) < 0.5, mask=mask)
    if types.is_dictionary(kind):
        keys = pa.array(rng.integers(5, size=count), kind.index_type, mask=mask)
        return pa.DictionaryArray.from_arrays(keys, make_array(kind.value_type, 5, rng, 0), ordered=kind.ordered)
    if types.is_run_end_encoded(kind):
        ends = pa.array(range(1, count + 1), kind.run_end_type)
        return pa.RunEndEncodedArray.from_arrays(ends, make_array(kind.value_type, count, rng, nulls))
    if types.is_nested(kind):
        return make_nested(kind, mask, rng, nulls, null_structs)
    if types.is_decimal(kind):
        digits = ["".join(map(str, rng.integers(10, size=kind.precision))) for _ in range(count)]
        numbers = [Decimal(f"{rng.choice(['', '-'])}{text}E{-kind.scale}") for text in digits]
        return pa.array(numbers, kind, mask=mask)
    if types.is_primitive(kind) or types.is_fixed_size_binary(kind):
        return pa.Array.from_buffers(kind, count, [validity(mask), pa.py_buffer(fixed_width_bytes(kind, count, rng))])
    return pa.array([WORDS[choice] for choice in rng.integers(len(WORDS), size=count)], kind, mask=mask)


def validity(mask):
    return pa.array(~mask).buffers()[1]


def fixed_width_bytes(kind, count, rng):
    width = kind.byte_width
    if types.is_time(kind):
        return rng.integers(86_400 * TICKS_PER_SECOND[kind.unit], size=count).astype(f"i{width}").tobytes()
    if types.is_date64(kind):
        return (rng.integers(-(10**5), 10**5, count) * 86_400_000).tobytes()
    if types.is_floating(kind):
        return np.where(rng.random(count) < 0.3, rng.choice(FLOATS, count), rng.normal(size=count)).astype(f"f{width}")
    return rng.bytes(count * width)


def make_nested(kind, mask, rng, nulls, null_structs):
    count = len(mask)

    def child(field, length):
        return make_array(field.type, length, rng, nulls if field.nullable else 0, null_structs)

    if types.is_struct(kind):
        return pa.Array.from_buffers(kind, count, [validity(mask)], children=[child(field, count) for field in kind])
    if types.is_fixed_size_list(kind):
        items = child(kind.value_field, count * kind.list_size)
        return pa.Array.from_buffers(kind, count, [validity(mask)], children=[items])
    if types.is_union(kind):
        buffers = [None, pa.py_buffer(bytes(count)), pa.py_buffer(np.arange(count, dtype="i4"))][: kind.num_buffers]
        return pa.Array.from_buffers(kind, count, buffers, children=[child(field, count) for field in kind])
    large = types.is_large_list(kind) or types.is_large_list_view(kind)
    sizes = np.where(mask, 0, rng.integers(4, size=count))
    offsets = np.concatenate([[0], sizes.cumsum()]).astype("i8" if large else "i4")
    buffers = [validity(mask), pa.py_buffer(offsets), pa.py_buffer(sizes.astype(offsets.dtype))][: kind.num_buffers]
    return pa.Array.from_buffers(kind, count, buffers, children=[child(kind.field(0), offsets[-1])])


def stored_values(array):
    """One value for each row. Numbers are their bytes, so that NaN equals itself and 0.0 differs from -0.0."""
    kind = array.type
    if isinstance(array, pa.ChunkedArray):
        return [value for chunk in array.chunks for value in stored_values(chunk)]
    if isinstance(kind, pa.BaseExtensionType):
        return stored_values(array.storage)
    if types.is_dictionary(kind):
        values = stored_values(array.dictionary)
        return [None if key is None else values[key] for key in array.indices.to_pylist()]
    if types.is_nested(kind):
        valid = array.is_valid().to_pylist()
        return [value if is_valid else None for value, is_valid in zip(nested_values(array), valid, strict=True)]
    if types.is_null(kind) or types.is_boolean(kind):
        return array.to_pylist()
    if types.is_primitive(kind) or types.is_decimal(kind):
        return array.view(pa.binary(kind.byte_width)).to_pylist()
    return array.to_pylist()


def nested_values(array):
    kind = array.type
    if types.is_struct(kind):
        members = [stored_values(array.field(position)) for position in range(kind.num_fields)]
        return [[member[row] for member in members] for row in range(len(array))]
    if types.is_fixed_size_list(kind):
        offsets = [(array.offset + row) * kind.list_size for row in range(len(array) + 1)]
    else:
        offsets = array.offsets.to_pylist()
    items = stored_values(array.values)
    return [items[start:end] for start, end in zip(offsets, offsets[1:], strict=False)]
