"""The baseline for Parquet: translates addresses with pyarrow and a NumPy lookup table.

Usage: dense_table.py LABELS IN OUT SOURCE_ROWS FIRST_DESTINATION_ID

LABELS holds a little-endian int16 for each source row, -1 if it is deleted. Sources are
numbered from 0. The input is read a row group at a time, which keeps the memory low.
"""

import sys

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.parquet as pq

DELETED = np.uint64(2**64 - 1)
SHIFT = np.uint64(32)


def dense_table(labels: npt.NDArray[np.int16], first_id: int) -> npt.NDArray[np.uint64]:
    table = np.full(len(labels), DELETED)
    order = np.argsort(labels, kind="stable")
    ends = np.searchsorted(labels[order], np.arange(-1, labels.max() + 1, dtype=np.int16), side="right")
    for label in range(len(ends) - 1):
        rows = order[ends[label] : ends[label + 1]]
        table[rows] = np.arange(len(rows), dtype=np.uint64) + np.uint64((first_id + label) << 32)
    return table


def main(labels: str, source: str, target: str, source_rows: str, first_id: str) -> None:
    table = dense_table(np.fromfile(labels, dtype=np.int16), int(first_id))
    schema = pa.schema([("_rowaddr", pa.uint64())])
    file = pq.ParquetFile(source)
    with pq.ParquetWriter(target, schema, use_dictionary=False, compression="snappy") as writer:
        for group in range(file.num_row_groups):
            old = file.read_row_group(group).column(0).to_numpy()
            rows = (old >> SHIFT) * np.uint64(source_rows) + (old & np.uint64(2**32 - 1))
            new = table.take(rows.view(np.int64))
            writer.write_table(pa.table([pa.array(new, mask=new == DELETED)], schema=schema))


def to_parquet(source: str, target: str) -> None:
    """Stores raw addresses as pyarrow does by default. The benchmark makes its input so."""
    pq.write_table(pa.table({"_rowaddr": np.fromfile(source, dtype=np.uint64)}), target)


if __name__ == "__main__":
    main(*sys.argv[1:])
