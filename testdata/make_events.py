"""Write tables/events15.lance, the table of `make demo`, with the defaults of pylance 15."""

from datetime import timedelta
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa

ROWS = 6000


def main() -> None:
    rng = np.random.default_rng(15)
    ids = np.arange(ROWS)
    rows = pa.table(
        {
            "id": ids,
            "user": rng.integers(0, 500, ROWS),
            "seconds": rng.exponential(2, ROWS).astype("f4"),
            "country": [f"c{i}" for i in rng.integers(0, 12, ROWS)],
            "tags": [[f"t{i % 5}", f"u{i % 3}"] for i in ids],
            "message": [f"word{i % 11} other{i % 13}" for i in ids],
            "embedding": pa.FixedSizeListArray.from_arrays(rng.random(ROWS * 8, dtype="f4"), 8),
        }
    )
    table = lance.write_dataset(rows, Path(__file__).parent / "tables" / "events15.lance", max_rows_per_file=1000)
    table.create_scalar_index("id", "BTREE")
    table.create_scalar_index("user", "ZONEMAP")
    table.create_scalar_index("seconds", "ZONEMAP")
    table.create_scalar_index("country", "BITMAP")
    table.create_scalar_index("tags", "LABEL_LIST")
    table.create_scalar_index("message", "INVERTED")
    table.create_index("embedding", "IVF_PQ", num_partitions=4, num_sub_vectors=2)
    table.delete("id % 40 = 7")
    table.cleanup_old_versions(timedelta(0))


if __name__ == "__main__":
    main()
