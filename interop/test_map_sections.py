"""A row map that several tasks join."""

from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
import pytest
from lance.file import LanceFileReader

from support import ids, remap

ROWS = 1_000_000


@pytest.mark.parametrize("flags", [[], ["--defer"]], ids=["eager", "deferred"])
def test_stock_lance_reads_a_row_map_that_is_made_of_sections(path, flags):
    row = np.arange(ROWS)
    keys = np.random.default_rng(0).permutation(ROWS)
    ds = lance.write_dataset(pa.table({"id": row, "key": keys}), path, max_rows_per_file=ROWS // 4)
    ds.create_scalar_index("id", "BTREE")
    ds.delete("id % 13 = 0")
    by_key = ["--by", "key", "--keep-order", "--target-rows", ROWS // 4]
    (job,) = remap("job", "plan", path, *by_key, "--task-size", "1MiB", *flags)["jobs"]
    assert "join-map-0-1" in [task["name"] for task in job["tasks"]]
    remap("job", "work", path)
    remap("job", "commit", path)

    ds = lance.dataset(path)
    wanted = np.full(ROWS, -1)
    for label, fragment in enumerate(ds.get_fragments()):
        wanted[fragment.to_table(columns=["id"])["id"].to_numpy()] = label
    # A deferred move has one in Lance's history too.
    row_maps = [file for file in Path(path).rglob("*.lance") if {"maps", "_fri"} & set(file.parts)]
    assert len(row_maps) == 1 + len(flags)
    for row_map in row_maps:
        labels = LanceFileReader(str(row_map)).read_all().to_table()["label"]
        assert np.array_equal(labels.cast("int32").fill_null(-1), wanted)
    assert ids(ds.scanner(columns=["id"], filter="id IN (1, 13, 200000, 999998)")) == [1, 200_000, 999_998]
    remap("verify", path, "--deep")
