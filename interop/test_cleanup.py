"""What remap deletes, and what it takes stock cleanup to delete."""

import shutil

import lance

from support import ROOT, files, stock_cleanup


def test_stock_cleanup_deletes_what_the_model_in_the_go_tests_does(path):
    fixture = ROOT / "testdata/stock_cleanup"
    # The files are new, as the model's are: Lance takes one of 7 days that no version names.
    shutil.copytree(fixture / "table.lance", path, copy_function=shutil.copy)
    before = files(path)
    lance.dataset(path).update_config({"rival": "1"})
    stock_cleanup(path)
    deleted = sorted(str(file.relative_to(path)) for file in before if not file.exists())
    assert deleted == (fixture / "deleted.txt").read_text().split()
