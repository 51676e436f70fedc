"""Write the demo's labels: the quarter of the key range that each live row falls in."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

TABLES = Path(__file__).parent / "tables"


def main() -> None:
    keys = pq.read_table(TABLES / "indexed13.rows.parquet")["key"].to_numpy()
    labels = np.searchsorted(np.quantile(keys, [0.25, 0.5, 0.75]), keys)
    pq.write_table(pa.table({"label": labels}), TABLES / "indexed13.labels.parquet")


if __name__ == "__main__":
    main()
