"""Updates that move rows out of a job's sources while it runs."""

import itertools

import lance
import pytest

from support import HARMLESS, LANCE, Recluster, check_indexes, content, lineage, make_table, remap, start, upsert
from views import View

HOLDING_IDS = ["inverted", "ivf_flat"]
NAMES = ["btree", "bitmap", *HOLDING_IDS]
BY_KEY = ["--by", "key", "--target-rows", 400]


@pytest.mark.parametrize("defer", [False, True])
@pytest.mark.parametrize("stable", [False, True])
def test_updates_at_every_stage_are_kept(path, stable, defer):
    # With stable row ids there is no history, so an index that holds addresses cannot be deferred.
    names = HOLDING_IDS if stable and defer else NAMES
    ds = make_table(path, names, enable_stable_row_ids=stable)
    remap("job", "plan", path, *BY_KEY, *["--defer"] * defer)
    for stage, change in [("label", "update"), ("write", "upsert"), ("index", "update_a_whole_source")]:
        remap("job", "work", path, "--stage", stage)
        ds.checkout_latest()
        HARMLESS[change](ds)
    upsert(ds, [7, 8])  # one of them for the second time
    want, want_lineage = content(path), stable and lineage(path)
    report = remap("job", "commit", path)
    assert report["attempts"] == 1 and report["folded_deletions"] > 400
    assert content(path).equals(want)
    assert not stable or lineage(path).equals(want_lineage)
    check_indexes(path, names, whole=False)
    if stable:
        taken = lance.dataset(path)._take_rows(want_lineage["_rowid"].to_pylist(), columns=["id", "num"])
        assert taken.equals(want.select(["id", "num"]))
    if defer:
        remap("indexes", path)
    lance.dataset(path).optimize.optimize_indices()
    check_indexes(path, names)


@pytest.mark.parametrize("change", ["update", "update_a_whole_source", "upsert"])
def test_publish_follows_updates_with_stable_row_ids(path, change):
    ds = make_table(path, NAMES, enable_stable_row_ids=True)
    job = Recluster(ds)
    HARMLESS[change](ds)
    want, want_lineage = content(path), lineage(path)
    job.publish_eagerly()
    assert content(path).equals(want) and lineage(path).equals(want_lineage)
    check_indexes(path, NAMES, whole=False)


@pytest.mark.parametrize("stable", [False, True])
def test_a_view_follows_updates_during_a_job(path, stable):
    ds = make_table(path, enable_stable_row_ids=stable)
    # Lance before 14 cannot open a table with row ids in data files.
    ds.update_config({"lance.row_lineage.spill": str(LANCE >= 14), "lance.row_lineage.inline_max_bytes": "0"})
    view = View(path, "cat", "count(*),sum(num),max(zone)")
    view.create()
    remap("job", "plan", path, *BY_KEY)
    remap("job", "work", path)
    for change in ["upsert", "update_a_whole_source"]:
        HARMLESS[change](lance.dataset(path))
    report = remap("job", "commit", path)
    assert report["attempts"] == 1
    # Only the fragments that the updates made have no state yet.
    view.check(scanned=len(lance.dataset(path).get_fragments()) - len(report["added_fragments"]))
    view.run("refresh")
    view.check_targets()


@pytest.mark.parametrize("stable", [False, True])
def test_reclusters_land_among_updates(path, stable):
    """With stable row ids, an update also extends the coverage of the indexes on the columns that it leaves alone."""
    make_table(path, NAMES, enable_stable_row_ids=stable)
    want, turns = dict(zip(*content(path).select(["id", "zone"]).to_pydict().values(), strict=True)), itertools.count(1)
    ids = list(want)
    for key in ["key", "num"]:
        process = start("recluster", path, "--by", key, "--target-rows", 400)
        # A slow machine gets no more updates than a fast one would.
        for turn in itertools.islice(turns, 30):
            row = ids[turn * 61 % len(ids)]
            lance.dataset(path).update({"zone": str(-turn)}, where=f"id = {row}")
            want[row] = -turn
            if process.poll() is not None:
                break
        assert "afresh" not in process.communicate()[1] and process.returncode == 0
    assert content(path)["zone"].to_pylist() == list(want.values())
    check_indexes(path, NAMES, whole=False)
