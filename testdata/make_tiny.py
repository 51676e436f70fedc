"""Write tables/tiny14.lance, which is small enough for a test to run a job on it once for each storage step."""

from datetime import timedelta
from pathlib import Path

import lance
import pyarrow as pa


def main() -> None:
    ids = range(120)
    rows = pa.table({"id": ids, "key": [i * 7 % 11 for i in ids]})
    table = lance.write_dataset(rows, Path(__file__).parent / "tables" / "tiny14.lance", max_rows_per_file=40)
    table.create_scalar_index("id", "BTREE")
    table.delete("id IN (3, 17)")
    table.cleanup_old_versions(timedelta(0))


if __name__ == "__main__":
    main()
