"""The indexes that are not extended. That stops nothing else, unless `--extend` meets a damaged one."""

from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
import pytest
from lance.arrow import bfloat16_array
from lance.indices import IndexConfig

from census import assert_untouched, numbered
from refusals import recommit_segment
from support import LANCE, check_indexes, ids, make_table, remap, rows
from test_extend import make_with_new_rows, segments


def vectors(count, dimensions):
    return pa.FixedSizeListArray.from_arrays(np.random.default_rng(0).random(count * dimensions, "f4"), dimensions)


def left_by(path, *command):
    """Returns what the command says of index "i", which must lack fragment 1 and keep its segments."""
    before = segments(path)["i"]
    (left,) = remap(command[0], path, *command[1:])["unindexed"]
    assert (left["name"], left["fragments"]) == ("i", [1]) and segments(path)["i"] == before
    return left


@pytest.mark.parametrize("kind", ["IVF_FLAT", "IVF_SQ", "IVF_PQ"])
def test_stock_indexes_no_bfloat16(path, kind):
    """Once it does, `--extend` should too."""
    values = pa.FixedSizeListArray.from_arrays(bfloat16_array(np.arange(2400.0).tolist()), 8)
    ds = lance.write_dataset(pa.table({"vec": values}), path)
    with pytest.raises(TypeError, match="floating value type"):
        ds.create_index("vec", kind, num_partitions=1, num_sub_vectors=2)


def test_a_field_within_a_list(path):
    table = numbered(0, 20, items=[[{"text": f"word{i}"}] for i in range(20)])
    ds = lance.write_dataset(table, path)
    # Stock has only full-text indexes there.
    with pytest.raises(Exception, match="Cannot access field|not found in schema"):
        ds.create_scalar_index("items.item.text", "BTREE")
    ds.create_scalar_index("items.text", "INVERTED", name="i")
    ds.insert(table)
    left = left_by(path, "indexes", "--extend")
    assert "within a list" in left["reason"]
    exec(left["pylance"], {"ds": lance.dataset(path)})
    assert "unindexed" not in remap("indexes", path, "--extend")


def test_several_columns(path):
    """Stock builds no such index, but commits one that another program describes so."""
    table = numbered(0, 60, vec=vectors(60, 2))
    ds = lance.write_dataset(table, path)
    with pytest.raises(NotImplementedError, match="single column"):
        ds.create_scalar_index(["id", "key"], "BTREE")
    ds.create_index("vec", "IVF_FLAT", name="i", num_partitions=1)
    recommit_segment(ds, fields=[2, 1], covering_fields=[1]).insert(table)
    assert "several columns" in left_by(path, "indexes", "--extend")["reason"]


def test_json_over_a_zone_map_with_stable_row_ids(path):
    table = numbered(0, 20, doc=pa.array([f'{{"k": {i}}}' for i in range(20)], pa.json_()))
    ds = lance.write_dataset(table, path, enable_stable_row_ids=True)
    ds.create_scalar_index("doc", IndexConfig("json", {"target_index_type": "zonemap", "path": "k"}), name="i")
    ds.insert(table)
    if LANCE < 15:
        assert "Lance 13 and 14 would miss the rows" in left_by(path, "indexes", "--extend")["reason"]
    else:
        assert "unindexed" not in remap("indexes", path, "--extend")
    assert ids(lance.dataset(path).scanner(["id"], "json_get_int(doc, 'k') = 3")) == [3, 3]


def damage(path, name):
    for file in Path(path, "_indices", segments(path)[name][0]).iterdir():
        file.write_bytes(bytes(file.stat().st_size))


def test_a_damaged_index_stops_an_extension_unless_it_is_withdrawn(path):
    make_with_new_rows(path, ["btree", "bitmap"])
    damage(path, "bitmap")
    assert_untouched(path, ["indexes", path, "--extend"], '--withdraw "bitmap" would leave as it is', code=1)
    report = remap("indexes", path, "--extend", "--withdraw", "bitmap")
    assert [left["name"] for left in report["unindexed"]] == ["bitmap"] and len(segments(path)["btree"]) == 2


def test_a_recluster_leaves_a_damaged_index_unextended(path):
    make_with_new_rows(path, ["btree", "bitmap"])
    damage(path, "bitmap")
    before = segments(path)
    report = remap("recluster", path, "--by", "key", "--fragments", "4,5")
    assert [(left["name"], left["rows"]) for left in report["unindexed"]] == [("bitmap", 630)]
    assert segments(path)["bitmap"] == before["bitmap"] and len(segments(path)["btree"]) == 2


def test_a_recluster_leaves_an_index_unextended_that_needs_more_memory(path):
    """The centroids take 1 MiB, and a merge of runs holds them eight times."""
    ds = lance.write_dataset(numbered(0, 1024, vec=vectors(1024, 256)), path)
    ds.create_index("vec", "IVF_FLAT", name="i", num_partitions=1024, ivf_centroids=vectors(1024, 256))
    ds.insert(numbered(2000, 50, vec=vectors(50, 256)))
    options = ["recluster", path, "--by", "key", "--fragments", 1]
    assert "unindexed" not in remap(*options, "--dry-run")
    (left,) = remap(*options, "--memory", "32MiB")["unindexed"]
    assert (left["name"], left["rows"]) == ("i", 50) and len(segments(path)["i"]) == 1


def test_a_deferred_recluster_extends_nothing(path):
    make_with_new_rows(path, ["btree"])
    before = segments(path)
    (left,) = remap("recluster", path, "--by", "key", "--defer")["unindexed"]
    assert left["rows"] == 630 and segments(path) == before
    check_indexes(path, ["btree"], whole=False)


def test_a_fragment_that_is_not_there(path):
    make_table(path)
    assert_untouched(path, ["indexes", path, "--extend", "--fragments", 9], "has no fragment 9", code=1)


def add_refused_values(path):
    ds, new = make_table(path, ["json"], deletions=False), rows(3000, 20)
    at = new.schema.get_field_index("doc")
    ds.insert(new.set_column(at, new.field(at), pa.array(['{"k": "text"}'] * 20, pa.json_())))
    return lance.dataset(path)


ADVICE = 'a job that is planned with --withdraw "json"'


@pytest.mark.parametrize("options", [["--indexes", "--extend"], ["--by", "key"]], ids=str)
def test_a_worker_fails_on_a_refused_value(path, options):
    add_refused_values(path)
    job = remap("job", "plan", path, *options)["jobs"][0]["id"]
    assert ADVICE in remap("job", "work", path, code=4)["error"]
    remap("job", "abort", path, job)


def test_a_recluster_by_labels_fails_on_a_refused_value(path):
    before = add_refused_values(path).to_table()
    labels = Path(path).parent / "labels.txt"
    labels.write_text("0\n1\n" * 10)
    options = ["recluster", path, "--labels", labels, "--fragments", 4]
    assert ADVICE in remap(*options, code=4)["error"]
    assert lance.dataset(path).to_table() == before
    assert remap(*options, "--withdraw", "json")["status"] == "committed"


@pytest.mark.parametrize(
    ("kind", "first", "second"),
    [
        ("zonemap", {"rows_per_zone": 8}, {"rows_per_zone": 16}),
        ("bloomfilter", {"number_of_items": 8}, {"number_of_items": 16}),
    ],
)
def test_segments_with_other_parameters_are_not_merged(path, kind, first, second):
    ds = lance.write_dataset(numbered(0, 60), path, max_rows_per_file=30)
    parts = [
        ds.create_index_uncommitted("id", IndexConfig(kind, parameters), name="i", fragment_ids=[fragment])
        for fragment, parameters in enumerate([first, second])
    ]
    ds.commit_existing_index_segments("i", "id", parts)
    assert remap("indexes", path)["status"] == "nothing_to_do"
    report = remap("recluster", path, "--by", "key")
    assert len(report["job"]["groups"]) == 2 and "sorted apart" in "".join(report["warnings"])
    assert ids(lance.dataset(path).scanner(["id"], "id IN (7, 47)")) == [7, 47]
