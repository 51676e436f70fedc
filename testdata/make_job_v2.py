"""Write formats/job_v2: a table with a data base, and a job on it that has cut a destination and spilled row ids.

The base has a relative path, so that the folder can be anywhere. Commands must run inside it.

usage: python make_job_v2.py REMAP
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import lance
import pyarrow as pa

TABLE = "table.lance"


def rows(part: int) -> pa.Table:
    ids = range(100 * part, 100 * part + 100)
    words = pa.array([f"w{i}" for i in ids]).dictionary_encode().cast(pa.dictionary(pa.int8(), pa.string()))
    return pa.table({"id": ids, "word": words})


def main() -> None:
    remap = Path(sys.argv[1]).resolve()
    folder = Path(__file__).parent / "formats" / "job_v2"
    folder.mkdir()
    os.chdir(folder)
    bases = [lance.DatasetBasePath("base", "base")]
    lance.write_dataset(rows(0), TABLE, initial_bases=bases, target_bases=["base"], enable_stable_row_ids=True)
    table = lance.write_dataset(rows(1), TABLE, mode="append", target_bases=["base"])
    table.create_scalar_index("id", "BTREE")
    table.update_config({"lance.row_lineage.inline_max_bytes": "1"})
    subprocess.run([remap, "job", "plan", TABLE, "--spill-row-ids"], check=True)
    subprocess.run([remap, "job", "work", TABLE], check=True)
    shutil.rmtree(Path(TABLE) / "_remap" / "leases")


if __name__ == "__main__":
    main()
