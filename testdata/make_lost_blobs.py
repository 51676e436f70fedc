"""Write tables/lost_blobs15.lance, whose blob column release 0.1.0 of remap has replaced with nulls.

usage: python make_lost_blobs.py REMAP_0_1_0
"""

import subprocess
import sys
from pathlib import Path

import lance
import pyarrow as pa


def main() -> None:
    path = Path(__file__).parent / "tables" / "lost_blobs15.lance"
    schema = pa.schema([("id", pa.int64()), lance.blob_field("image")])
    images = lance.blob_array([bytes([i]) * 100 for i in range(4)])
    lance.write_dataset(pa.table([pa.array(range(4)), images], schema=schema), path, max_rows_per_file=2)
    subprocess.run([sys.argv[1], "recluster", path], check=True)


if __name__ == "__main__":
    main()
