"""Write tables/blobs15.lance, which has inline, packed and dedicated blobs."""

from pathlib import Path

import lance
import pyarrow as pa

ROWS = 12
SIZES = [20, 300, None, 2000, 0, 400]


def main() -> None:
    path = Path(__file__).parent / "tables" / "blobs15.lance"
    field = lance.blob_field("image", inline_size_threshold=100, dedicated_size_threshold=1000)
    schema = pa.schema([("id", pa.int64()), ("key", pa.int64()), field])
    sizes = [SIZES[row % len(SIZES)] for row in range(ROWS)]
    images = [None if size is None else (b"payload %02d " % row * size)[:size] for row, size in enumerate(sizes)]
    columns = [pa.array(range(ROWS)), pa.array([row * 5 % ROWS for row in range(ROWS)]), lance.blob_array(images)]
    lance.write_dataset(pa.table(columns, schema=schema), path, max_rows_per_file=6).delete("id = 7")


if __name__ == "__main__":
    main()
