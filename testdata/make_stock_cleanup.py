"""Write stock_cleanup/: a table with every kind of file, and the list of those that Lance's cleanup deletes from it."""

import shutil
import subprocess
import tempfile
from datetime import timedelta
from pathlib import Path

import lance
import pyarrow as pa

HERE = Path(__file__).parent


def remap(*args: object) -> None:
    subprocess.run([HERE.parent / "bin" / "remap", *map(str, args)], check=True)


def files(root: Path) -> set[str]:
    return {str(file.relative_to(root)) for file in root.rglob("*") if file.is_file()}


def main() -> None:
    root = HERE / "stock_cleanup" / "table.lance"
    shutil.rmtree(root.parent, ignore_errors=True)
    table = lance.write_dataset(pa.table({"id": range(20), "key": [i % 3 for i in range(20)]}), root)
    table.delete("id = 3")
    table.tags.create("kept", table.version)
    table.delete("id = 4")
    table.create_scalar_index("id", "BTREE")
    remap("recluster", root, "--by", "key", "--target-rows", 10, "--defer")
    remap("indexes", root)
    remap("recluster", root, "--by", "id", "--target-rows", 10, "--defer")
    (root / "data" / "uncommitted.lance").write_text("No version names this file.\n")

    with tempfile.TemporaryDirectory() as folder:
        copy = Path(shutil.copytree(root, Path(folder, "copy.lance")))
        lance.dataset(copy).update_config({"rival": "1"})
        lance.dataset(copy).cleanup_old_versions(timedelta(0), error_if_tagged_old_versions=False)
        deleted = sorted(files(root) - files(copy))
    (root.parent / "deleted.txt").write_text("".join(f"{file}\n" for file in deleted))


if __name__ == "__main__":
    main()
