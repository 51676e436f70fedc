"""Writes tables/trips15.lance: trips in the order of their days, for the estimate of what lookups cost."""

import shutil
from pathlib import Path
from typing import Literal

import lance
import numpy as np
import pyarrow as pa

ROWS = 150_000
INDEXES: dict[str, Literal["BTREE", "BITMAP", "ZONEMAP", "BLOOMFILTER"]] = {
    "id": "BTREE",
    "day": "BTREE",
    "region": "BITMAP",
    "week": "ZONEMAP",
    "far.miles": "ZONEMAP",
    "batch": "BLOOMFILTER",
}


def trips() -> pa.Table:
    ids = np.arange(ROWS, dtype="i4")
    destinations = np.random.default_rng(1).integers(0, 32, ROWS, dtype="i1")
    columns = {
        "id": pa.array(ids),
        "destination": pa.array(destinations),
        "day": pa.array(ids // 500, mask=ids // 500 % 50 == 7),
        "week": pa.array(ids // 3500),
        "batch": pa.array(ids // 4),
        "region": pa.array([f"r{destination // 4}" for destination in destinations]),
        "far": pa.StructArray.from_arrays([destinations * 3], ["miles"]),
    }
    packed = {"lance-encoding:compression": "zstd", "lance-encoding:bss": "on"}
    fields = [pa.field(name, values.type, metadata=packed) for name, values in columns.items()]
    return pa.table(columns, schema=pa.schema(fields))


def main() -> None:
    path = Path(__file__).parent / "tables" / "trips15.lance"
    shutil.rmtree(path, ignore_errors=True)
    rows = trips()
    # The indexes cover only the first rows, which keeps their files small.
    dataset = lance.write_dataset(rows[:1000], path)
    for column, kind in INDEXES.items():
        dataset.create_scalar_index(column, kind)
    dataset = lance.write_dataset(rows[1000:], path, mode="append", max_rows_per_file=50_000)
    dataset.delete("id >= 60000 AND id < 63000")


if __name__ == "__main__":
    main()
