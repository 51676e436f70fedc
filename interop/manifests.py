"""Reading and changing a manifest field by field, to make tables like those of other writers."""

import struct
from pathlib import Path

# Field numbers in a manifest, in a fragment, and in an index segment.
FRAGMENTS, INDEX_SECTION, READER_FLAGS, WRITER_FLAGS, WRITER_VERSION, DATA_FORMAT = 2, 6, 9, 10, 13, 15
PHYSICAL_ROWS = 4
SEGMENT_METADATA = 13


def read_varint(data, at):
    value = shift = 0
    while True:
        value |= (data[at] & 127) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] < 128:
            return value, at


def varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def decode(data):
    """Returns the (number, value) pairs of a message that has only varints and bytes."""
    fields, at = [], 0
    while at < len(data):
        tag, at = read_varint(data, at)
        value, at = read_varint(data, at)
        if tag & 7 == 2:
            value, at = data[at : at + value], at + value
        fields.append((tag >> 3, value))
    return fields


def encode(fields):
    return b"".join(
        varint(number << 3) + varint(value)
        if isinstance(value, int)
        else varint(number << 3 | 2) + varint(len(value)) + value
        for number, value in fields
    )


def without(fields, *numbers):
    return [field for field in fields if field[0] not in numbers]


def newest(table):
    """Names count down, so the newest is the first."""
    return min(Path(table, "_versions").glob("*.manifest"))


def split(file):
    data = file.read_bytes()
    (position,) = struct.unpack("<Q", data[-16:-8])
    return data[:position], decode(data[position + 4 : -16]), data[-16:]


def flags(table):
    """Returns the bits of the reader flags and of the writer flags."""
    fields = dict(split(newest(table))[1])
    return [{bit for bit in range(64) if fields.get(word, 0) >> bit & 1} for word in (READER_FLAGS, WRITER_FLAGS)]


def segment_metadata(table):
    """Returns the metadata map of each index segment, which pylance does not show."""
    before, fields, _ = split(newest(table))
    position = dict(fields)[INDEX_SECTION]
    (size,) = struct.unpack_from("<I", before, position)
    maps = []
    for _, segment in decode(before[position + 4 :][:size]):
        entries = [dict(decode(entry)) for number, entry in decode(segment) if number == SEGMENT_METADATA]
        maps.append({entry[1].decode(): entry[2].decode() for entry in entries})
    return maps


def edit(table, change):
    """Replaces the fields of the newest manifest by what change makes of them."""
    file = newest(table)
    before, fields, footer = split(file)
    message = encode(change(fields))
    file.write_bytes(before + struct.pack("<I", len(message)) + message + footer)
