"""What test_maintain_*.py share. Depth, order, coverage and bytes are measured with stock Lance and the file system."""

import gzip
import json
from datetime import datetime, timedelta
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa

from census import HISTORY, fragment_ids
from support import add_index, check_indexes, content, files, remap, rows

NAMES = ["btree", "bitmap"]
BY_KEY = ["--by", "key", "--target-rows", 200]
ROWS_KEY = "lance.compaction.target_rows_per_fragment"
BYTES_KEY = "lance.compaction.max_bytes_per_file"


def narrow(first, n, *more):
    return rows(first, n).select(["id", "key", "num", "cat", *more])


def wide(first, n, width=1000):
    rng = np.random.default_rng(first)
    return narrow(first, n).append_column("load", pa.array([rng.bytes(width) for _ in range(n)], pa.binary()))


def create(path, data=None, indexes=NAMES, per_file=200, **options):
    ds = lance.write_dataset(narrow(0, 600) if data is None else data, path, max_rows_per_file=per_file, **options)
    for name in indexes:
        add_index(ds, name)
    return ds


def append(path, data):
    return lance.write_dataset(data, path, mode="append")


def live(path):
    return fragment_ids(lance.dataset(path))


def keys_by_fragment(path, by):
    """Each key is a tuple that compares as remap orders keys, with nulls first."""
    for fragment in lance.dataset(path).get_fragments():
        columns = [column.to_pylist() for column in fragment.to_table(columns=by.split(",")).columns]
        yield [tuple((value is not None, value) for value in key) for key in zip(*columns, strict=True)]


def depth_of(fragments):
    ranges = [(min(keys), max(keys)) for keys in fragments]
    return max((sum(low <= start < high for low, high in ranges) or 1 for start, _ in ranges), default=0)


def depth(path, by="key"):
    return depth_of(keys_by_fragment(path, by))


def unsorted_rows(path, by="key"):
    return sum(len(keys) for keys in keys_by_fragment(path, by) if keys != sorted(keys))


def assert_clustered(path, by="key", most=4):
    assert unsorted_rows(path, by) == 0
    assert depth(path, by) <= most


def segments(path):
    """The fragments of each segment, by the index's name."""
    indexes = lance.dataset(path).describe_indices()
    return {index.name: [s.fragment_ids for s in index.segments] for index in indexes if index.name != HISTORY}


def has_history(path):
    return any(index.name == HISTORY for index in lance.dataset(path).describe_indices())


def policy(path):
    return json.loads(lance.dataset(path).metadata["remap.policy"])


def notes_file(path):
    return Path(path, "_remap", "maintain", "notes.json.gz")


def last_look(path):
    """When a run last looked for litter."""
    return datetime.fromisoformat(json.loads(gzip.decompress(notes_file(path).read_bytes()))["cleaned"])


def age_last_look(path, days):
    notes = json.loads(gzip.decompress(notes_file(path).read_bytes()))
    notes["cleaned"] = (last_look(path) - timedelta(days)).isoformat()
    notes_file(path).write_bytes(gzip.compress(json.dumps(notes).encode()))


def sizes(path):
    """Those of the files that a budget counts."""
    return {file: file.stat().st_size for folder in ["data", "_indices"] for file in files(Path(path, folder))}


def written_since(path, before):
    return sum(size for file, size in sizes(path).items() if file not in before)


def kinds(report):
    return [step["kind"] for step in report["steps"]]


def assert_idle(path, *flags):
    version = lance.dataset(path).version
    report = remap("maintain", path, *flags)
    assert report["status"] == "nothing_to_do" and not report["due"] and not report["steps"], report
    assert lance.dataset(path).version == version
    return report


def assert_sound(path, want, names=NAMES, whole=True):
    assert content(path).equals(want)
    check_indexes(path, names, whole=whole)


def maintain(path, *flags, names=NAMES, whole=True):
    """One run, which keeps the rows, leaves every index right, and leaves nothing for the next."""
    want = content(path)
    report = remap("maintain", path, *flags)
    assert not report["due"], report
    assert_sound(path, want, names, whole)
    assert_idle(path)
    return report
