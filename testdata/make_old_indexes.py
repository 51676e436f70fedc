"""Writes a table with a kind of index that only early releases of Lance wrote.

Run it in testdata/tables once with each release of pylance that is named below.
"""

from datetime import timedelta
from typing import Literal

import lance
import pyarrow as pa

# release: the table, and the column and type of each index
TABLES: dict[str, tuple[str, dict[str, Literal["BTREE", "BITMAP", "INVERTED"]]]] = {
    "0.18.2": ("untyped018.lance", {"id": "BTREE"}),
    "0.20.0": ("old_index_files020.lance", {"id": "BTREE", "key": "BITMAP"}),
    "0.27.0": ("old_inverted027.lance", {"text": "INVERTED"}),
}


def main() -> None:
    path, indexes = TABLES[lance.__version__]
    ids = range(12)
    data = pa.table({"id": ids, "key": [i % 3 for i in ids], "text": [f"word{i % 4}" for i in ids]})
    # Data in format 0.1 would be refused before any index is looked at.
    ds = lance.write_dataset(data, path, max_rows_per_file=6, max_rows_per_group=6, data_storage_version="2.0")
    for column, kind in indexes.items():
        ds.create_scalar_index(column, kind, name=kind.lower())
    lance.dataset(path).cleanup_old_versions(timedelta(0))


if __name__ == "__main__":
    main()
