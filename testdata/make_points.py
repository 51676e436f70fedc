"""Write tables/points15.lance, whose keys have nulls, long strings and members of a struct."""

from datetime import timedelta
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa

ROWS = 8000


def main() -> None:
    rng = np.random.default_rng(19)

    def nulls() -> np.ndarray:
        return rng.random(ROWS) < 0.05

    x = pa.array(rng.integers(-500, 500, ROWS).astype("i2"), mask=nulls())
    y = pa.array(rng.normal(size=ROWS).astype("f4"), mask=nulls())
    rows = pa.table(
        {
            "id": np.arange(ROWS),
            "at": pa.StructArray.from_arrays([x, y], ["x", "y"], mask=pa.array(nulls())),
            "name": pa.array([f"n{i}" for i in rng.integers(0, 300, ROWS)], mask=nulls()),
            "path": ["long/" * 60 + str(i) for i in rng.integers(0, 40, ROWS)],
        }
    )
    table = lance.write_dataset(rows, Path(__file__).parent / "tables" / "points15.lance", max_rows_per_file=2000)
    table.delete("id % 50 = 0 OR id BETWEEN 3900 AND 3999")
    table.cleanup_old_versions(timedelta(0))


if __name__ == "__main__":
    main()
