"""At default settings, remap and stock compaction take turns without rewriting each other's fragments."""

import lance
import numpy as np
import pyarrow as pa
import pytest

from support import LANCE, remap
from test_sort_planning import BYTES_KEY, assert_nothing_to_do, file_sizes, shuffled, sizes, stock_rewrites, write

JOBS = pytest.mark.parametrize("flags", [["--by", "key"], []], ids=["sort", "compact"])
LIMIT = 400_000


def append_wide(path, keys, rows_per_file=150):
    """A row takes 1,000 bytes."""
    values = np.random.default_rng(0).random(len(keys) * 250, dtype="f4")
    rows = pa.table({"key": keys, "vector": pa.FixedSizeListArray.from_arrays(values, 250)})
    ds = lance.write_dataset(rows, path, mode="append", max_rows_per_file=rows_per_file)
    if BYTES_KEY not in ds.config():
        ds.update_config({BYTES_KEY: str(LIMIT)})


@JOBS
def test_files_that_stock_compaction_made_larger_than_the_tables_limit_stay(path, flags):
    append_wide(path, np.arange(3000))
    for _ in range(2):
        stock_rewrites(path)
        assert max(file_sizes(path)) > LIMIT
        assert_nothing_to_do(path, *flags)
    assert remap("recluster", path, *flags, "--target-size", LIMIT)["status"] == "committed"
    assert max(file_sizes(path)) <= LIMIT


@JOBS
def test_nights_under_the_tables_limit(path, flags):
    rng = np.random.default_rng(1)
    append_wide(path, shuffled(0, 3000) * 10)
    for night in range(5):
        for _ in range(2):
            first = int(rng.integers(0, 30_000))
            append_wide(path, shuffled(first, first + int(rng.choice([20, 90, 300]))))
        assert remap("recluster", path, *flags)["status"] == "committed"
        assert 0.95 * LIMIT < max(file_sizes(path)) <= LIMIT
        assert_nothing_to_do(path, *flags)
        # An older compaction goes by rows alone, and so rewrites such files each time, its own too.
        if LANCE >= 15:
            assert stock_rewrites(path) == 0, night


def test_a_lower_least_size_in_the_config_keeps_the_usual_margin(path):
    append_wide(path, np.arange(3000))
    lance.dataset(path).update_config({"lance.compaction.min_bytes_per_file": str(LIMIT // 2)})
    remap("recluster", path)
    assert 0.85 * LIMIT < max(file_sizes(path)) < 0.9 * LIMIT


def compact_apart_from_a_small_fragment(path):
    """The keys of the small fragment come just before those that stock compaction joins."""
    write(path, np.arange(2000, 2100), np.arange(1000), np.arange(1000, 2000), [2100] * 100, [2101] * 100)
    assert stock_rewrites(path) == 2
    assert sizes(path) == [100, 1000, 1000, 200]


@JOBS
def test_a_small_fragment_of_stock_compaction_stays_until_rows_come(path, flags):
    compact_apart_from_a_small_fragment(path)
    assert_nothing_to_do(path, *flags)
    lance.dataset(path).update_config({"other": "x"})
    assert_nothing_to_do(path, *flags)
    assert remap("recluster", path, *flags, "--target-rows", 1001, "--dry-run")["status"] == "dry_run"
    write(path, [2102] * 100)
    remap("recluster", path, *flags)
    assert sizes(path) == [1000, 1000, 400]


def test_it_also_stays_while_deleted_rows_of_others_are_dropped(path):
    compact_apart_from_a_small_fragment(path)
    lance.dataset(path).delete("key <= 100 OR key >= 1000 AND key <= 1100")
    assert remap("recluster", path)["removed_fragments"] == [0, 1, 2]
    assert stock_rewrites(path) == 0
    assert_nothing_to_do(path)


def test_it_is_sorted_if_its_keys_overlap_those_of_another(path):
    write(path, np.arange(2000, 2100), np.arange(1000), [2050] * 100, [2051] * 100)
    assert stock_rewrites(path) == 2
    remap("recluster", path, "--by", "key")
    assert sizes(path) == [1000, 300]


@JOBS
def test_what_stock_compaction_wrote_with_a_lower_target_is_joined(path, flags):
    write(path, np.arange(1000), max_rows_per_file=50)
    lance.dataset(path).optimize.compact_files(target_rows_per_fragment=100)
    assert sizes(path) == [100] * 10
    remap("recluster", path, *flags)
    assert sizes(path) == [1000]


@JOBS
def test_an_appended_file_is_split_from_twice_the_tables_limit(path, flags):
    append_wide(path, np.arange(700), rows_per_file=700)
    assert_nothing_to_do(path, *flags)
    append_wide(path, np.arange(700, 1700), rows_per_file=1000)
    assert remap("recluster", path, *flags)["removed_fragments"] == [1]
    assert len(sizes(path)) == 4 and max(file_sizes(path)[1:]) <= LIMIT


def test_a_file_far_above_the_tables_limit_is_cut_into_full_pieces(path):
    rng = np.random.default_rng(0)
    keys = shuffled(0, 3000)
    rows = pa.table({"key": keys, "value": [rng.bytes(2000 if key < 1000 else 10) for key in keys]})
    lance.write_dataset(rows, path).update_config({BYTES_KEY: str(LIMIT)})
    remap("recluster", path, "--by", "key")
    assert all(0.95 * LIMIT < size < 1.05 * LIMIT for size in file_sizes(path)[:2])
    assert max(file_sizes(path)) <= 1.25 * LIMIT
    assert_nothing_to_do(path, "--by", "key")
    # The narrow rows came out small, so stock compaction may join those. That is the end of it.
    stock_rewrites(path)
    assert_nothing_to_do(path, "--by", "key")


def test_a_target_size_that_stock_compaction_would_undo_is_named(path):
    append_wide(path, shuffled(0, 3000))

    def warnings(size):
        return remap("recluster", path, "--by", "key", "--target-size", size, "--dry-run")["warnings"]

    assert BYTES_KEY in warnings(LIMIT // 2)[0]
    assert not warnings(2 * LIMIT)


def test_rows_after_a_pin_move_no_pinned_fragment(path):
    write(path, shuffled(0, 2500))
    remap("recluster", path, "--by", "key")
    pinned = {f.fragment_id for f in lance.dataset(path).get_fragments()}
    remap("pin", "add", path, "--ttl", "1h")
    for night in range(3):
        write(path, shuffled(3000 + 100 * night, 3100 + 100 * night))
        assert remap("recluster", path, "--by", "key")["status"] == "committed"
        assert pinned < {f.fragment_id for f in lance.dataset(path).get_fragments()}
        assert_nothing_to_do(path, "--by", "key")


def test_deleted_rows_under_a_byte_limit_start_no_endless_rewrites(path):
    append_wide(path, shuffled(0, 3000) * 10)
    remap("recluster", path, "--by", "key")
    lance.dataset(path).delete("key % 1000 = 10")
    assert_nothing_to_do(path, "--by", "key")
    append_wide(path, shuffled(12_000, 12_400))
    remap("recluster", path, "--by", "key")
    lance.dataset(path).delete("key % 1000 = 20")
    assert_nothing_to_do(path, "--by", "key")
    assert stock_rewrites(path) > 0
    remap("recluster", path, "--by", "key")
    # An older compaction goes by rows alone, and so joins these files once more.
    assert (stock_rewrites(path) > 0) == (LANCE < 15)
    assert (max(file_sizes(path)) > LIMIT) == (LANCE < 15)
    assert_nothing_to_do(path, "--by", "key")
    assert stock_rewrites(path) == 0


def test_files_that_come_out_small_after_a_deleted_row_are_not_sorted_again(path):
    rng = np.random.default_rng(0)

    def append(keys):
        vectors = pa.FixedSizeListArray.from_arrays(rng.random(len(keys) * 40, dtype="f4"), 40)
        smaller_once_sorted = {f"c{i}": np.sin(keys // 20 + i) for i in range(16)}
        rows = pa.table({"key": keys, "vector": vectors, **smaller_once_sorted})
        return lance.write_dataset(rows, path, mode="append")

    append(np.arange(10_000, 20_000)).update_config({BYTES_KEY: str(LIMIT)})
    remap("recluster", path, "--by", "key")
    ds = lance.dataset(path)
    last_full = ds.get_fragments()[-2]
    ds.delete(f"key = {last_full.to_table(columns=['key'])['key'][5]}")
    append(shuffled(0, 6000))
    append(shuffled(20_000, 26_000))
    assert remap("recluster", path, "--by", "key")["status"] == "committed"
    assert_nothing_to_do(path, "--by", "key")
    if LANCE >= 15:
        assert stock_rewrites(path) > 0
        remap("recluster", path, "--by", "key")
        stock_rewrites(path)
        assert_nothing_to_do(path, "--by", "key")
        assert stock_rewrites(path) == 0


def test_only_an_older_compaction_joins_files_at_the_tables_limit_and_its_work_stays(path):
    append_wide(path, shuffled(0, 3000))
    remap("recluster", path, "--by", "key")
    assert (stock_rewrites(path) > 0) == (LANCE < 15)
    for _ in range(3):
        assert_nothing_to_do(path, "--by", "key")
        stock_rewrites(path)
