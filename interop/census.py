"""The two verdicts of the census, and what its files share.

The census (test_census_*.py) goes through what pylance can write. Its lists come from pylance's and pyarrow's own API
and docs, never from remap's code, so that it does not share remap's blind spots. Every case ends in `assert_equal` or
in `assert_refused`. Each file also enumerates the installed packages, and fails for what has no case and no reason.
"""

import inspect
import mmap
import re
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa

from census_values import stored_values
from support import files, remap, stock_cleanup

FORMATS = ["2.0", "2.1", "2.2"]
HISTORY = "__lance_frag_reuse"  # It goes once no index needs it.
LINEAGE = ["_rowid", "_row_created_at_version", "_row_last_updated_at_version"]


def numbered(first, count, **columns):
    """Rows with a unique `id`, and a `key` whose order takes every fragment apart."""
    ids = np.arange(first, first + count)
    return pa.table({"id": ids, "key": ids * 7919 % 101, **columns})


def describe_field(field):
    return field.id(), field.name(), field.metadata, [describe_field(child) for child in field.children()]


def describe_table(ds):
    """All that a recluster must leave as it is, apart from the rows."""
    return {
        "schema": ds.schema,
        "schema metadata": ds.schema_metadata,
        "fields": [describe_field(field) for field in ds.lance_schema.fields()],
        "config": ds.config(),
        "metadata": {key: value for key, value in ds.metadata.items() if not key.startswith("remap.")},
        "format": ds.data_storage_version,
        "stable row ids": ds.has_stable_row_ids,
        "bases": {number: repr(base) for number, base in ds.base_paths().items()},
        "indexes": {
            index.name: (index.type_url, index.fields, index.details)
            for index in ds.describe_indices()
            if index.name != HISTORY
        },
    }


def has_blobs(ds):
    return re.search("lance-encoding:blob|lance.blob.v2", str(ds.lance_schema)) is not None


def read_rows(ds):
    """Each column's values in the order of `id`. A scan and a take decode differently, so both are asked."""
    table = ds.to_table()
    columns = {name: stored_values(table[name]) for name in table.column_names}
    first = 0
    # One take for all would join the fragments' dictionaries, whose keys may then overflow.
    for fragment in ds.get_fragments():
        end = first + fragment.count_rows()
        taken = ds.take(list(range(first, end, 3)))
        for name in table.column_names:
            assert stored_values(taken[name]) == columns[name][first:end:3], f"a take of {name} differs from a scan"
        first = end
    if has_blobs(ds):
        # So far they are descriptors, which say where the payloads lie.
        payloads = ds.scanner(blob_handling="all_binary").to_table()
        columns = {name: stored_values(payloads[name]) for name in payloads.column_names}
    if ds.has_stable_row_ids:
        columns |= ds.to_table(columns=LINEAGE).to_pydict()
    order = np.argsort(table["id"].to_numpy(), kind="stable")
    return {name: [values[position] for position in order] for name, values in columns.items()}


def fragment_ids(ds):
    return {fragment.fragment_id for fragment in ds.get_fragments()}


def recluster_arguments(path, destinations=3):
    return "recluster", path, "--by", "key", "--target-rows", max(1, lance.dataset(path).count_rows() // destinations)


def assert_equal(path, destinations=3, check=lambda ds: None, appended=None):
    """After a recluster and a stock cleanup, stock Lance reads the same table and can go on writing it.

    `check` is given the table once before the recluster, which shows that the case is sound, and once after it.
    `appended` is what stock Lance then appends. It is the table's own rows, unless Lance cannot write those as it
    reads them.
    """
    before = lance.dataset(path)
    description, rows, sources = describe_table(before), read_rows(before), fragment_ids(before)
    check(before)

    remap(*recluster_arguments(path, destinations))
    stock_cleanup(path, delete_unverified=True)

    after = lance.dataset(path)
    assert not fragment_ids(after) & sources, "some fragments were not rewritten"
    assert describe_table(after) == description
    rows_after = read_rows(after)
    for name, values in rows.items():
        assert rows_after[name] == values, name
    check(after)
    assert remap("verify", path, "--deep")["ok"]
    if appended is None:
        appended = after.to_table(columns=["id", "key"] if has_blobs(after) else None)
    assert_writable(after, appended)


def assert_writable(ds, appended):
    ids = ds.to_table(columns=["id"])["id"].to_pylist()
    ds.insert(appended)
    ds.delete("id % 2 = 0")
    ds.validate()
    expected = sorted(number for number in ids + appended["id"].to_pylist() if number % 2)
    assert sorted(ds.to_table()["id"].to_pylist()) == expected


def stored_bytes(path):
    """Every file of the table, and of the bases that lie beside it."""
    return {entry: entry.read_bytes() for entry in files(Path(path).parent)}


def assert_untouched(path, arguments, cause, code=4):
    """The command fails with a message that matches `cause`, and changes no byte."""
    before = stored_bytes(path)
    error = remap(*arguments, code=code)["error"]
    assert re.search(cause, error), error
    assert stored_bytes(path) == before


def assert_refused(path, cause):
    assert_untouched(path, recluster_arguments(path), cause)


def parameters(function):
    return set(inspect.signature(function).parameters) - {"self", "kwargs"}


def public_names(owner):
    return {name for name in dir(owner) if not name.startswith("_")}


def assert_counted(found, *lists):
    """Fails for each name that the installed packages have, and that has neither a case nor a stated reason."""
    assert found, "the enumeration found nothing, so it no longer fits this release"
    assert set(found).difference(*lists) == set()


def strings_in_binary(pattern):
    with open(lance.lance.__file__, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as library:
        found = {match.decode() for match in re.findall(pattern, library)}
    assert found, "the library has no such strings, so the search no longer fits this release"
    return found


def unknown_keys_in_binary(prefix, known):
    """Strings in pylance's native library that match `prefix` and are none of the known keys.

    Rust's strings have no terminator, so a key runs on into its neighbour. The compiler also keeps the first 16 or 32
    bytes of a key apart, for comparisons. A string is therefore known if it starts with a key, or with such a piece.
    """
    starts = tuple({key[:length] for key in known for length in (16, 32, len(key))})
    found = strings_in_binary(prefix.encode() + rb"[a-z_.:-]{3,60}")
    return {text for text in found if not text.startswith(starts)}
