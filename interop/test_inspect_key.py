"""`inspect --key` on tables whose layout is known."""

import lance
import numpy as np
import pyarrow as pa
import pytest

from support import add_index, remap, rows, run

ROWS = 100_000
RISING = np.arange(ROWS)
SHUFFLED = np.random.default_rng(1).permutation(ROWS)


def write(path, keys, fragments=1, **others):
    return lance.write_dataset(pa.table({"key": keys, **others}), path, max_rows_per_file=len(keys) // fragments)


def inspect(path, key="key", *flags):
    return remap("inspect", path, "--key", key, *flags)


def text(path, key="key"):
    return run("remap", "inspect", path, "--key", key).stdout


@pytest.mark.parametrize(
    ("keys", "least", "most"),
    [
        (RISING, 1, 1),
        (RISING * 0, 1, 1),
        (SHUFFLED, 0, 0.05),
        (SHUFFLED % 2 == 0, 0, 0.08),
        (RISING % 49, 0, 0.05),
        (-RISING, 0, 0),
        (RISING % (ROWS // 4), 0.2, 0.3),
        (np.where(RISING == 5, ROWS, RISING), 0.98, 0.99),
    ],
    ids=["sorted", "constant", "random", "random flags", "periodic", "falling", "four runs", "one stray row"],
)
def test_the_share_of_rows_in_order(path, keys, least, most):
    write(path, keys)
    report = inspect(path)
    assert least <= report["share_in_order"] <= most
    assert report["worst_depth"] == report["mean_depth"] == 1
    printed = text(path)
    assert ("not sorted: the rows of 1 of 1 fragments" in printed) == (most < 1)
    assert ("clustered:" in printed) == ("rows in order: 100%" in printed) == (most == 1)


@pytest.mark.parametrize("values", [3, 20, ROWS])
def test_a_sort_gives_what_was_foretold(path, values):
    write(path, pa.array(SHUFFLED % values, mask=RISING % 10 == 0), fragments=5).delete("key = 1")
    before = inspect(path)
    assert before["worst_depth"] == 5 and before["mean_depth"] > 4.99
    assert before["rows_read_per_lookup"] > 0.99 * before["live_rows"]
    remap("recluster", path, "--by", "key")
    after = inspect(path)
    assert after["share_in_order"] == after["worst_depth"] == 1
    assert after["rows_read_per_lookup"] == after["rows_read_when_sorted"]
    assert before["rows_read_when_sorted"] == pytest.approx(after["rows_read_per_lookup"], rel=0.2)


def test_depth_and_ranges_go_by_rank(path):
    """Four fragments in a row, and two more over the range of the last. The values grow as cubes."""
    quarter = ROWS // 4
    keys = np.concatenate([RISING, RISING[-quarter:], RISING[-quarter:]]) ** 3
    write(path, keys, fragments=6)
    report = inspect(path)
    assert (report["worst_depth"], report["share_in_order"]) == (3, 1)
    assert report["mean_depth"] == pytest.approx(2)
    assert [b["share"] for b in report["depth_histogram"]] == pytest.approx([0.5, 0, 0.5])
    assert [r["low"] for r in report["ranges"]] == pytest.approx([0, 1 / 6, 2 / 6, 0.5, 0.5, 0.5])
    printed = text(path)
    assert "overlapping: up to 3 fragments" in printed
    assert f"|{' ' * 8}{'=' * 8}{' ' * 32}|" in printed


def test_several_columns(path):
    write(path, RISING // 30_000, fragments=4, name=[f"n{i:06}" for i in SHUFFLED])
    assert inspect(path)["share_in_order"] == 1
    assert inspect(path, "key,name")["share_in_order"] < 0.7
    remap("recluster", path, "--by", "key,name", "--target-rows", 20_000)
    report = inspect(path, "key, name")
    assert (report["column"], report["share_in_order"], report["worst_depth"]) == ("key,name", 1, 1)
    assert inspect(path, "name,key")["worst_depth"] > 1


def test_a_name_with_a_comma(path):
    write(path, SHUFFLED, **{"a,b": RISING})
    assert inspect(path, '"a,b"')["share_in_order"] == inspect(path, "a,b")["share_in_order"] == 1


@pytest.mark.parametrize("stable", [False, True])
def test_a_vector_index(path, stable):
    ds = lance.write_dataset(rows(0, 2000), path, max_rows_per_file=500, enable_stable_row_ids=stable)
    add_index(ds, "ivf_flat")
    before = inspect(path, "ivf_flat")
    assert (before["index"], before["worst_depth"]) == ("ivf_flat", 4)
    assert before["share_in_order"] < 0.15
    remap("recluster", path, "--by-index", "ivf_flat", "--target-rows", 300)
    lance.dataset(path).delete("id % 7 = 0")
    after = inspect(path, "ivf_flat")
    assert after["share_in_order"] == after["worst_depth"] == 1
    lance.write_dataset(rows(2000, 100), path, mode="append")
    assert inspect(path, "ivf_flat")["worst_depth"] == 2
    assert "not indexed: the index lacks 1 of 8 fragments" in text(path, "ivf_flat")


def test_a_column_wins_over_an_index_and_a_scalar_index_is_no_key(path):
    ds = lance.write_dataset(rows(0, 500), path)
    ds.create_index("vec", "IVF_FLAT", name="id", num_partitions=2)
    add_index(ds, "btree")
    report = inspect(path, "id")
    assert "index" not in report and report["share_in_order"] == 1
    assert "has no partitions; name its column" in remap("inspect", path, "--key", "btree", code=1)["error"]


def test_only_nulls_and_no_rows(path):
    ds = write(path, pa.nulls(100, pa.int32()), fragments=2)
    report = inspect(path)
    assert (report["rows_read_per_lookup"], report["mean_depth"], report["worst_depth"]) == (0, 0, 1)
    assert "clustered:" in text(path)
    ds.delete("true")
    assert inspect(path)["ranges"] == []
    assert "0 of 0 rows" in text(path)
