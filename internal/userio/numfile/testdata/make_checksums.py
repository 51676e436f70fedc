"""Writes the Parquet files beside this script, whose pages have checksums. They came from pyarrow 27.0.0."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

labels = pa.table({"label": pa.array([None if row % 9 == 0 else row * row % 11 for row in range(120)], pa.uint16())})
for name, version, compression in [("v1", "1.0", "none"), ("v2", "2.0", "snappy")]:
    # Two row groups, each with a dictionary page and three data pages.
    pq.write_table(
        labels,
        Path(__file__).with_name(f"checksums-{name}.parquet"),
        write_page_checksum=True,
        data_page_version=version,
        compression=compression,
        row_group_size=60,
        write_batch_size=20,
        data_page_size=1,
        store_schema=False,
    )
