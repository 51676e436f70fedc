"""An update in place leaves a fragment's entries in a segment. Lance 14 masks them only while it is there."""

import lance
import numpy as np
import pytest

from support import LANCE, add_index, check_indexes, remap, rows

K = 30


def write_updated(path, name, fragment):
    ds = lance.write_dataset(rows(0, 900).drop_columns(["point", "doc"]), path, max_rows_per_file=300)
    add_index(ds, name)
    update = ds.merge_insert("id").when_matched_update_all()
    if hasattr(update, "write_mode"):
        update = update.write_mode("rewrite_columns")
    update.execute(rows(300 * fragment, 20).select(["id", "vec", "text"]))
    ds = lance.dataset(path)
    assert fragment not in ds.describe_indices()[0].segments[0].fragment_ids
    ds.optimize.optimize_indices(num_indices_to_merge=0)
    ds.delete("id = 500")
    return ds


def assert_top_k_is_full(path, name, unmasked=False):
    if name == "inverted":
        query = {"full_text_query": "word7", "limit": K}
    else:
        query = {"nearest": {"column": "vec", "q": np.full(16, 0.5), "k": K, "nprobes": 4}}
    found = lance.dataset(path).to_table(columns=["id"], disable_scoring_autoprojection=True, **query)
    assert len(set(found["id"].to_pylist())) == K
    check_indexes(path, [name], unmasked=unmasked)


@pytest.mark.parametrize("name", ["ivf_flat", "inverted"])
@pytest.mark.parametrize("fragment", [0, 2])
@pytest.mark.parametrize("flags", [[], ["--keep-order"], ["--withdraw", "ivf_flat"]], ids=["sort", "keep", "withdraw"])
def test_a_move_drops_them_from_a_segment_that_covers_none_of_its_sources(path, name, fragment, flags):
    before = write_updated(path, name, fragment).describe_indices()[0].segments
    remap("recluster", path, "--by", "key", "--fragments", fragment, *flags)
    after = lance.dataset(path).describe_indices()[0].segments
    assert not {segment.uuid for segment in before} & {segment.uuid for segment in after}
    assert_top_k_is_full(path, name)


@pytest.mark.parametrize("name", ["ivf_flat", "inverted"])
@pytest.mark.parametrize("how", ["delete", "defer"])
def test_remap_indexes_drops_them_once_the_fragment_is_gone(path, name, how):
    ds = write_updated(path, name, 0)
    if how == "delete":
        ds.delete("id < 300")
    else:
        remap("recluster", path, "--by", "key", "--fragments", 0, "--defer")
    assert remap("indexes", path)["status"] == "committed"
    assert_top_k_is_full(path, name)
    assert remap("indexes", path)["status"] == "nothing_to_do"


def test_a_move_of_appended_rows_leaves_the_segment_alone(path):
    ds = lance.write_dataset(rows(0, 300), path)
    add_index(ds, "ivf_flat")
    ds.insert(rows(300, 300))
    remap("recluster", path, "--by", "key", "--fragments", 1)
    assert lance.dataset(path).describe_indices()[0].segments[0].uuid == ds.describe_indices()[0].segments[0].uuid


@pytest.mark.parametrize("name", ["ivf_flat", "inverted"])
@pytest.mark.parametrize(("fragments", "warns"), [("0", True), ("1", False), ("0-2", False)])
def test_a_deferred_move_warns_if_it_unmasks_them(path, name, fragments, warns):
    write_updated(path, name, 0)
    report = remap("recluster", path, "--by", "key", "--fragments", fragments, "--defer")
    found = [w for w in report["warnings"] if f'remap indexes has run, top-k searches of index "{name}"' in w]
    assert len(found) == warns
    noted = warns and name == "ivf_flat"
    assert remap("verify", path, "--deep", unmasked=noted)["ok"]
    if not warns or LANCE >= 15:
        assert_top_k_is_full(path, name, unmasked=noted)


def test_a_deferred_move_of_a_fragment_that_was_never_indexed_gives_no_such_warning(path):
    ds = lance.write_dataset(rows(0, 900), path, max_rows_per_file=300)
    options = {"name": "i", "num_partitions": 1, "fragment_ids": [0, 2]}
    ds.commit_existing_index_segments("i", "vec", [ds.create_index_uncommitted("vec", "IVF_FLAT", **options)])
    report = remap("recluster", path, "--by", "key", "--fragments", 1, "--defer")
    assert report["status"] == "committed" and "top-k" not in "".join(report["warnings"])


def test_verify_names_the_remedy_for_what_stock_left(path):
    write_updated(path, "ivf_flat", 0).update({"key": "key + 1"}, where="id < 300")
    report = remap("verify", path, "--deep", unmasked=True)
    (note,) = report["notes"]
    assert report["ok"] and '"ivf_flat" has entries of fragments 0' in note and "remap indexes" in note
    remap("indexes", path)
    assert remap("verify", path, "--deep")["notes"] == []
