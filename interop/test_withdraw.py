"""A name given to --withdraw that is no index gets a warning, and the command goes on."""

import lance

from support import content, make_table, remap
from test_old_addresses import Sort

UNKNOWN = '--withdraw "tree" names no index; '


def test_the_warning_lists_the_indexes(path):
    make_table(path, ["btree", "bitmap"])
    flags = ["--withdraw", "tree", "--withdraw", "bitmap", "--dry-run"]
    for report in [
        remap("recluster", path, "--by", "key", *flags),
        remap("indexes", path, "--extend", *flags),
        Sort(path).publish(*flags),
    ]:
        assert report["warnings"] == [UNKNOWN + 'there are ["bitmap" "btree"]']


def test_a_command_still_works_once_its_index_is_dropped(path):
    make_table(path).drop_index("btree")
    report = remap("recluster", path, "--by", "key", "--withdraw", "tree")
    assert report["status"] == "committed" and report["warnings"] == [UNKNOWN + "there are none"]


def test_an_index_of_the_earlier_version_is_known(path):
    version = make_table(path, ["btree", "bitmap"]).version
    lance.write_dataset(content(path), path, mode="overwrite")
    report = remap("indexes", path, "--from-version", version, "--withdraw", "bitmap", "--withdraw", "tree")
    assert report["warnings"] == [UNKNOWN + 'there are ["bitmap" "btree"]']
