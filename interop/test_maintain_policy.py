"""The policy that maintain stores: its key, what becomes of it when the schema changes, and the config beside it."""

from itertools import permutations
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
import pytest

from census import assert_untouched, stored_bytes
from maintained import (
    BY_KEY,
    BYTES_KEY,
    ROWS_KEY,
    append,
    assert_clustered,
    assert_idle,
    create,
    depth,
    depth_of,
    kinds,
    live,
    maintain,
    narrow,
    segments,
    unsorted_rows,
    wide,
)
from support import LANCE, QUADRANTS, remap, run


def test_a_policy_is_stored_changed_and_forgotten(path):
    create(path).update_config({"mine": "1"})
    config = lance.dataset(path).config()
    printed = run("remap", "maintain", path, *BY_KEY).stdout
    assert f"set {ROWS_KEY}=200" in printed and lance.dataset(path).config()[ROWS_KEY] == "200"
    assert_clustered(path, most=1)
    assert_idle(path, *BY_KEY)

    append(path, narrow(600, 150))
    report = maintain(path)
    assert report["policy"]["from"] == "table" and report["policy"]["by"] == ["key"]
    assert unsorted_rows(path) == 0 and depth(path) == 2

    maintain(path, "--max-depth", 1)
    assert_clustered(path, most=1)
    assert maintain(path, "--by", "cat,num")["policy"]["max_depth"] == 1
    assert_clustered(path, "cat,num", most=1)
    assert max(f.physical_rows for f in lance.dataset(path).get_fragments()) == 200

    before = live(path)
    assert kinds(remap("maintain", path, "--forget")) == ["policy"]
    ds = lance.dataset(path)
    assert ds.config() == config and "remap.policy" not in ds.metadata and live(path) == before
    assert remap("maintain", path, "--forget")["status"] == "nothing_to_do"


def test_without_a_key_the_table_is_only_compacted(path):
    create(path, per_file=100)
    append(path, narrow(600, 50))
    report = maintain(path)
    ds = lance.dataset(path)
    assert len(live(path)) == 1 and ds.to_table()["id"].to_pylist() == list(range(650))
    assert report["policy"]["from"] == "default" and "remap.policy" not in ds.metadata and ROWS_KEY not in ds.config()


def test_without_a_policy_the_clustering_key_is_taken(path):
    data = narrow(0, 600)
    schema = data.schema
    for name, position in {"cat": "1", "key": "2"}.items():
        field = schema.field(name).with_metadata({"lance-schema:unenforced-clustering-key:position": position})
        schema = schema.set(schema.get_field_index(name), field)
    create(path, data.cast(schema))
    assert maintain(path)["policy"]["from"] == "clustering_key"
    assert_clustered(path, "cat,key", most=1)
    maintain(path, "--by", "num")
    assert_clustered(path, "num", most=1)


def test_a_renamed_key_is_followed_without_a_rewrite(path):
    create(path)
    remap("maintain", path, *BY_KEY)
    lance.dataset(path).alter_columns({"path": "key", "name": "area"})
    before = live(path)
    assert maintain(path)["policy"]["by"] == ["area"] and live(path) == before
    append(path, narrow(600, 100).rename_columns({"key": "area"}))
    maintain(path)
    assert_clustered(path, "area")


def test_a_key_that_was_cast_is_followed_without_a_rewrite(path):
    create(path)
    remap("maintain", path, *BY_KEY)
    before = live(path)
    lance.dataset(path).alter_columns({"path": "key", "data_type": pa.int32()})
    maintain(path)
    assert live(path) == before
    data = narrow(600, 100)
    append(path, data.set_column(1, "key", data["key"].cast(pa.int32())))
    maintain(path)
    assert_clustered(path)


def test_a_dropped_key_is_an_error_until_another_is_given(path):
    create(path)
    remap("maintain", path, *BY_KEY)
    lance.dataset(path).drop_columns(["key"])
    assert_untouched(path, ["maintain", path], "stored policy, which --by replaces", code=1)
    assert "no order to keep" in str(remap("recluster", path)["warnings"])
    maintain(path, "--by", "num")
    assert_clustered(path, "num", most=1)


def test_a_key_column_that_was_replaced_is_read_again(path):
    create(path)
    remap("maintain", path, *BY_KEY)
    ds = lance.dataset(path)
    ds.drop_columns(["key"])
    ds.add_columns({"key": "id * 37 % 211"})
    maintain(path)
    assert_clustered(path, most=1)


def test_the_policy_outlasts_an_overwrite(path):
    create(path)
    remap("maintain", path, *BY_KEY)
    lance.write_dataset(narrow(1000, 500).select(["cat", "id", "num", "key"]), path, mode="overwrite")
    maintain(path, names=[])
    assert_clustered(path, most=1)
    assert len(live(path)) == 3


def points(first, n):
    rng = np.random.default_rng(first)
    return pa.table({"id": np.arange(first, first + n), "x": rng.random(n), "y": rng.random(n)})


def boxes(path):
    """The sum of the areas that the fragments span in the unit square. It is about their number without clustering."""
    tables = [fragment.to_table() for fragment in lance.dataset(path).get_fragments()]
    return sum(np.ptp(table["x"].to_numpy()) * np.ptp(table["y"].to_numpy()) for table in tables)


def curves(path):
    return sorted(Path(path, "_remap", "maintain").glob("*.curve"))


def test_a_curve_is_kept_until_the_table_outgrows_it_or_its_file_is_lost(path):
    create(path, points(0, 800), indexes=[])
    maintain(path, "--by", "x,y", "--curve", "hilbert", "--target-rows", 100, "--max-depth", 2, names=[])
    (first,), before = curves(path), live(path)
    assert boxes(path) < 2.5

    append(path, points(800, 100))
    maintain(path, names=[])
    assert curves(path) == [first] and live(path) > before

    append(path, points(900, 2400))
    assert "fitted again" in str(remap("job", "plan", path, "--maintain", code=4)["error"])
    maintain(path, names=[])
    (second,) = curves(path)
    assert second != first and not live(path) & before and boxes(path) < 2.5

    for lose in [Path.unlink, lambda file: file.write_bytes(b"damaged")]:
        (lost,) = curves(path)
        lose(lost)
        assert remap("job", "plan", path, "--maintain", code=4)["error"]
        maintain(path, names=[])
        assert len(curves(path)) == 1 and curves(path) != [lost] and boxes(path) < 2.5

    maintain(path, "--by", "x", names=[])
    assert curves(path) == []
    assert_clustered(path, "x", most=1)


def partitions(path, centroids):
    for fragment in lance.dataset(path).get_fragments():
        vectors = np.stack(fragment.to_table()["vec"].to_numpy(zero_copy_only=False))
        yield ((vectors[:, None] - centroids) ** 2).sum(axis=2).argmin(axis=1).tolist()


def assert_by_partition(path, centroids, most):
    """remap chooses the order of the partitions, so any will do that all fragments share."""
    found = list(partitions(path, centroids))
    ranked = ([[order[number] for number in numbers] for numbers in found] for order in permutations(range(4)))
    assert any(all(keys == sorted(keys) for keys in each) and depth_of(each) <= most for each in ranked)


def test_rows_are_kept_by_their_partition_also_after_retraining(path):
    names = ["btree", "ivf_flat"]
    create(path, narrow(0, 600, "vec"), names)
    maintain(path, "--by-index", "ivf_flat", "--target-rows", 200, "--max-depth", 2, names=names)
    assert_by_partition(path, QUADRANTS, 1)
    for first in [600, 700]:
        append(path, narrow(first, 100, "vec"))
        maintain(path, names=names)
        assert_by_partition(path, QUADRANTS, 2)

    others = np.roll(QUADRANTS, 5, axis=1)
    model = {"num_partitions": 4, "ivf_centroids": others}
    lance.dataset(path).create_index("vec", "IVF_FLAT", name="ivf_flat", replace=True, **model)
    maintain(path, names=names)
    assert_by_partition(path, others, 1)

    lance.dataset(path).drop_index("ivf_flat")
    assert_untouched(path, ["maintain", path], "ivf_flat", code=1)


def test_rows_that_a_graph_lacks_stay_unsorted_and_the_report_says_so(path):
    names = ["ivf_hnsw_sq"]
    create(path, narrow(0, 600, "vec"), names)
    maintain(path, "--by-index", names[0], "--target-rows", 200, "--max-depth", 1, names=names)
    assert_by_partition(path, QUADRANTS, 1)
    append(path, narrow(600, 100, "vec"))
    report = maintain(path, names=names, whole=False)
    assert not report["within_policy"] and report["unindexed_rows"] == 100
    assert "not covered by index" in str(report["reasons"])
    lance.dataset(path).optimize.optimize_indices(num_indices_to_merge=1)
    assert maintain(path, names=names)["within_policy"]
    assert_by_partition(path, QUADRANTS, 1)


def test_index_key_adds_a_zone_map_that_later_runs_keep_whole(path):
    create(path)
    maintain(path, *BY_KEY, "--index-key")
    (name,) = set(segments(path)) - {"btree", "bitmap"}
    assert_idle(path, "--index-key")
    append(path, narrow(600, 100))
    maintain(path)
    ds = lance.dataset(path)
    assert set().union(*segments(path)[name]) >= live(path)
    assert f"@{name}" in ds.scanner(filter="key = 8").explain_plan()
    assert ds.count_rows("key = 8") == ds.to_table()["key"].to_pylist().count(8)


def test_stock_compaction_leaves_wide_rows_alone(path):
    create(path, wide(0, 600))
    maintain(path, "--by", "key", "--target-size", "128KiB")
    assert lance.dataset(path).config()[BYTES_KEY] == str(128 << 10)
    for night in range(3):
        ds = lance.dataset(path)
        assert all(file.file_size_bytes <= 128 << 10 for f in ds.get_fragments() for file in f.data_files())
        assert ds.optimize.compact_files().fragments_removed == 0
        append(path, wide(600 + 150 * night, 150))
        remap("maintain", path)
    assert_clustered(path)


def test_wide_rows_get_a_target_in_bytes_by_default(path):
    create(path, wide(0, 100, width=10_000), indexes=[])
    assert remap("maintain", path, "--by", "key")["policy"]["target_bytes"] == 512 << 20
    config = lance.dataset(path).config()
    assert int(config[BYTES_KEY]) == 512 << 20 and 10_000 < int(config[ROWS_KEY]) <= (512 << 20) // 10_000
    assert lance.dataset(path).optimize.compact_files().fragments_removed == 0


def test_the_users_own_sizes_stay(path):
    create(path).update_config({ROWS_KEY: "150"})
    maintain(path, "--by", "key")
    ds = lance.dataset(path)
    assert [f.physical_rows for f in ds.get_fragments()] == [150] * 4 and ds.config()[ROWS_KEY] == "150"
    ds.update_config({BYTES_KEY: "1000000"})
    maintain(path, "--target-rows", 300)
    assert lance.dataset(path).optimize.compact_files().fragments_removed == 0
    remap("maintain", path, "--forget")
    ours = {key: value for key, value in lance.dataset(path).config().items() if "compaction" in key}
    assert ours == {ROWS_KEY: "150", BYTES_KEY: "1000000"}


@pytest.mark.parametrize("flags", [["--by", "id"], ["--by", "key,id", "--curve", "hilbert", "--index-key"], []])
def test_a_dry_run_lists_what_is_due_and_writes_no_file(path, flags):
    create(path, wide(0, 600))
    if not flags:
        remap("maintain", path, *BY_KEY)
    append(path, wide(600, 300).take(np.arange(300)[::-1])).delete("id % 5 = 0")
    before = stored_bytes(path), set(Path(path).rglob("*"))
    report = remap("maintain", path, *flags, "--dry-run")
    assert (stored_bytes(path), set(Path(path).rglob("*"))) == before
    assert report["status"] == "dry_run" and report["due"] and all(step["why"] for step in report["steps"])

    done = remap("maintain", path, *flags)
    assert set(kinds(report)) >= set(kinds(done)) - {"segments"}
    assert report["bytes_written"] == pytest.approx(done["bytes_written"], rel=0.2)
    assert report["forecast"]["dropped_rows"] == 180 and report["forecast"]["fragments"] == len(live(path))


def test_a_dry_run_shows_what_other_lookups_lose_by_a_new_key(path):
    ids = np.arange(100_000)
    ds = lance.write_dataset(pa.table({"day": ids // 1000, "key": ids * 7919 % 101}), path, max_rows_per_file=10_000)
    ds.create_scalar_index("day", "ZONEMAP")
    lookups = remap("maintain", path, "--by", "key", "--dry-run")["forecast"]["lookups"]
    day, key = sorted(lookups, key=lambda lookup: lookup["column"])
    assert day["rows_read_now"] <= 10_000 and day["rows_read_after"] == 100_000
    assert key["rows_read_now"] == 100_000 and key["rows_read_after"] <= 10_000


def test_a_key_does_not_pass_to_the_column_that_an_overwrite_gives_its_id(path):
    create(path, narrow(0, 600).select(["key", "id"]), indexes=[])
    remap("maintain", path, *BY_KEY)
    lance.write_dataset(narrow(0, 600).select(["key", "id"]).rename_columns(["price", "id"]), path, mode="overwrite")
    before = live(path)
    assert 'no column "key"' in remap("maintain", path, code=1)["error"]
    assert live(path) == before


def test_a_renamed_key_is_followed_although_a_new_column_has_its_name(path):
    create(path, indexes=[])
    remap("maintain", path, *BY_KEY)
    lance.dataset(path).alter_columns({"path": "key", "name": "old"})
    lance.dataset(path).add_columns({"key": "0 - old"})
    report = remap("maintain", path)
    assert report["policy"]["by"] == ["old"] and kinds(report) == ["policy"]
    assert 'is now called "old"' in report["warnings"][0]


def test_a_least_size_of_the_users_gets_no_limit_below_it(path):
    create(path).update_config({"lance.compaction.min_bytes_per_file": str(600 << 20)})
    assert list(maintain(path, *BY_KEY)["config"]) == [ROWS_KEY]
    assert lance.dataset(path).optimize.compact_files().fragments_removed == 0


def test_a_budget_that_moves_nothing_does_not_lower_the_sizes_of_stock_compaction(path):
    create(path, wide(0, 600), per_file=600)
    report = remap("maintain", path, "--by", "key", "--budget", "4KiB")
    assert report["due"] and kinds(report) == ["policy"]
    lance.dataset(path).delete("id < 200")
    assert lance.dataset(path).optimize.compact_files().fragments_added == 1


def test_stock_compaction_joins_a_small_run_with_new_rows_only_before_lance_15(path):
    create(path, wide(0, 1500))
    maintain(path, "--by", "key")
    append(path, wide(1500, 10)).optimize.optimize_indices()
    joined = lance.dataset(path).optimize.compact_files().fragments_removed
    assert joined == (0 if LANCE >= 15 else 2)
    maintain(path)
    assert_clustered(path)


def test_a_compaction_keeps_the_order_of_a_clustering_key_once_it_is_maintained(path):
    data = narrow(0, 600)
    key = data.schema.field("key").with_metadata({"lance-schema:unenforced-clustering-key:position": "1"})
    schema = data.schema.set(1, key)
    create(path, data.cast(schema), indexes=[])
    remap("maintain", path)
    append(path, narrow(600, 600).cast(schema))
    remap("maintain", path)
    report = remap("recluster", path)
    assert report["status"] == "nothing_to_do" and "would undo the order" in report["reasons"][0]
    assert "sort these rows back" in remap("recluster", path, "--by", "key", "--keep-order", "--dry-run")["warnings"][0]


def test_a_key_does_not_pass_to_a_new_column_that_gets_its_id(path):
    create(path, indexes=[]).add_columns({"day": "id + 1"})
    remap("maintain", path, "--by", "day", "--target-rows", 200)
    lance.dataset(path).drop_columns(["day"])
    lance.dataset(path).add_columns({"score": "0 - id"})
    assert 'no column "day"' in remap("maintain", path, code=1)["error"]


@pytest.mark.parametrize("metadata", [{}, {"lance-encoding:packed": "true"}], ids=["plain", "packed"])
def test_a_key_within_a_struct_follows_a_rename_of_the_struct(path, metadata):
    keys = np.random.default_rng(0).permutation(400)
    members = pa.StructArray.from_arrays([keys, keys], ["b", "a"])
    lance.write_dataset(pa.table([members], pa.schema([pa.field("s", members.type, metadata=metadata)])), path)
    remap("maintain", path, "--by", "s.a")
    lance.dataset(path).alter_columns({"path": "s", "name": "t"})
    report = remap("maintain", path)
    assert report["policy"]["by"] == ["t.a"] and kinds(report) == ["policy"]
