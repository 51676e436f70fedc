"""When deleted rows make a fragment move."""

import lance
import numpy as np
import pytest
from lance.optimize import Compaction

from support import check_indexes, content, make_table, remap
from test_sort_planning import assert_nothing_to_do, shuffled, sizes, sort, write

BY_KEY = ["--by", "key"]
ON_CURVE = ["--by", "key,num", "--curve", "hilbert"]
BY_INDEX = ["--by-index", "ivf_flat"]
NAMES = ["btree", "ivf_flat"]


def deleted(path):
    return [fragment.num_deletions for fragment in lance.dataset(path).get_fragments()]


def delete_until(path, fragment_id, count):
    """Deletes the first rows of a fragment, until it has lost so many."""
    ds = lance.dataset(path)
    fragment = ds.get_fragment(fragment_id)
    ids = fragment.to_table(columns=["id"])["id"].to_pylist()[: count - fragment.num_deletions]
    ds.delete(f"id IN ({','.join(map(str, ids))})")


def test_a_compaction_takes_a_fragment_above_a_tenth_as_stock_lance_does(path):
    write(path, *np.split(np.arange(3000), 3))
    delete_until(path, 0, 1)
    delete_until(path, 1, 100)
    assert_nothing_to_do(path)
    reason = remap("recluster", path)["reasons"][0]
    assert reason.startswith("fragments 0-1 do not move: at most a tenth") and "--fragments" in reason
    assert lance.dataset(path).optimize.compact_files().fragments_removed == 0

    delete_until(path, 1, 101)
    want = content(path)
    assert Compaction.plan(lance.dataset(path), {}).num_tasks() == 1
    assert remap("recluster", path)["removed_fragments"] == [1]
    assert content(path) == want and deleted(path) == [1, 0, 0]
    assert_nothing_to_do(path)


def test_a_compaction_takes_a_named_fragment_for_one_deleted_row(path):
    write(path, *np.split(np.arange(3000), 3)).delete("key = 0 OR key = 1000")
    want = content(path)
    assert remap("recluster", path, "--fragments", "1-2")["removed_fragments"] == [1]
    assert content(path) == want and deleted(path) == [1, 0, 0]
    assert_nothing_to_do(path, "--fragments", "1-2")


@pytest.mark.parametrize("order", [[], ["--keep-order"], ["--defer"]], ids=["sort", "keep_order", "defer"])
@pytest.mark.parametrize("key", [BY_KEY, ON_CURVE, BY_INDEX], ids=["key", "curve", "index"])
def test_a_clustered_table_drops_deleted_rows_above_a_tenth(path, key, order):
    make_table(path, NAMES, deletions=False)
    flags = [*key, *order, "--target-rows", 500]
    remap("recluster", path, *flags)
    fragment = lance.dataset(path).get_fragments()[1]
    delete_until(path, fragment.fragment_id, fragment.physical_rows // 10)
    assert_nothing_to_do(path, *flags)

    delete_until(path, fragment.fragment_id, fragment.physical_rows // 10 + 1)
    want = content(path)
    assert fragment.fragment_id in remap("recluster", path, *flags)["removed_fragments"]
    assert content(path) == want and not any(deleted(path))
    assert_nothing_to_do(path, *flags)
    check_indexes(path, NAMES)


@pytest.mark.parametrize("order", ["--keep-order", "--defer"])
def test_after_a_sort_a_job_that_keeps_the_order_moves_only_what_has_lost_rows(path, order):
    write(path, shuffled(0, 5000))
    assert sort(path)["added_fragments"] == [1, 2, 3, 4, 5]
    for fragment_id in [2, 4]:
        delete_until(path, fragment_id, 900)
    assert sort(path, order)["removed_fragments"] == [2, 4]
    assert sizes(path) == [1000, 1000, 1000, 100, 100]
    assert_nothing_to_do(path, *BY_KEY, order)

    # The small ones beside it go along, and the result is not sorted.
    delete_until(path, 3, 101)
    assert sorted(sort(path, order)["removed_fragments"]) == [3, 6, 7]
    assert_nothing_to_do(path, *BY_KEY, order)

    # In the end no fragment of the sort is left.
    for fragment_id in [1, 5]:
        delete_until(path, fragment_id, 101)
        want = content(path)
        assert fragment_id in sort(path, order)["removed_fragments"]
        assert content(path) == want and not any(deleted(path))
        assert_nothing_to_do(path, *BY_KEY, order)
