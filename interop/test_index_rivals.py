"""Other writers change what an index covers while a job runs."""

from pathlib import Path

import lance
import pytest

from support import (
    Recluster,
    add_index,
    check_indexes,
    content,
    make_table,
    remap,
    rows,
    run,
    upsert,
)

BY_KEY = ["--by", "key", "--target-rows", 400]
NAMES = ["btree", "bitmap", "label_list", "ngram", "zonemap", "bloomfilter", "inverted", "ivf_flat"]


def update_in_place(path, first=1500, last=1999):
    """Gives the rows from one id to another new values in every indexed column, in the fragments where they are."""
    ds = lance.dataset(path)
    wanted = ds.to_table(columns=["id"], filter=f"id >= {first} AND id <= {last}")["id"]
    columns = ["num", "cat", "tags", "gram", "zone", "bloom", "text", "vec"]
    changed = rows(1001, len(wanted)).select(columns).append_column("id", wanted)
    ds.merge_insert("id").when_matched_update_all().write_mode("rewrite_columns").execute(changed)


def coverage(path):
    return {d.name: set().union(*(s.fragment_ids for s in d.segments)) for d in lance.dataset(path).describe_indices()}


AFTERWARDS = {
    "nothing": lambda ds: None,
    "indexed_again": lambda ds: ds.optimize.optimize_indices(num_indices_to_merge=0),
    "moved": lambda ds: ds.update({"key": "key + 1"}, where="id >= 1500"),
}


@pytest.mark.parametrize("then", AFTERWARDS)
@pytest.mark.parametrize("stable", [False, True])
def test_a_written_segment_does_not_outlive_an_update_in_place(path, stable, then):
    make_table(path, NAMES, enable_stable_row_ids=stable)
    remap("job", "plan", path, *BY_KEY, "--fragments", "0-2")
    remap("job", "work", path)
    update_in_place(path)
    AFTERWARDS[then](lance.dataset(path))
    remap("job", "commit", path)
    assert all((3 in fragments) == (then == "indexed_again") for fragments in coverage(path).values())
    check_indexes(path, NAMES, whole=then == "indexed_again")


def test_a_resumed_job_passes_over_outdated_segments(path):
    make_table(path, NAMES, enable_stable_row_ids=True)
    options = [*BY_KEY, "--fragments", "0-1"]
    remap("job", "plan", path, *options)
    remap("job", "work", path)
    update_in_place(path, 1000)
    remap("recluster", path, *options)
    check_indexes(path, NAMES, whole=False)
    assert not any({2, 3} & fragments for fragments in coverage(path).values())


def test_an_update_in_place_of_a_fragment_that_is_covered_through_the_history(path):
    names = ["btree", "bitmap", "zonemap"]
    ds = lance.write_dataset(rows(0, 2000), path)
    for name in names:
        add_index(ds, name)
    ds.delete("id % 5 = 0")
    ds.optimize.compact_files(target_rows_per_fragment=800, defer_index_remap=True)
    # These two come of one transition, so the segments hold the same addresses whichever of them they cover.
    first, last = lance.dataset(path).get_fragments()
    remap("job", "plan", path, *BY_KEY, "--fragments", first.fragment_id)
    remap("job", "work", path)
    changed = last.to_table(columns=["id"])["id"].to_pylist()
    update_in_place(path, min(changed), max(changed))
    remap("job", "commit", path)
    assert not any(last.fragment_id in fragments for fragments in coverage(path).values())
    check_indexes(path, names, whole=False)


@pytest.mark.parametrize("stable", [False, True])
def test_an_index_job_conflicts_with_an_update_in_place(path, stable):
    names = ["inverted", "ivf_flat"]
    make_table(path, names, enable_stable_row_ids=stable)
    remap("recluster", path, *BY_KEY, "--fragments", "0-2", "--defer")
    remap("job", "plan", path, "--indexes")
    remap("job", "work", path)
    update_in_place(path)
    assert "which the other indexes" in run("remap", "job", "commit", path, code=3).stderr
    remap("indexes", path)
    check_indexes(path, names, whole=False)


def test_an_update_in_place_of_a_source_is_explained(path):
    outside = Recluster(make_table(path))
    update_in_place(path)
    assert 'write_mode("rewrite_rows") would not conflict' in outside.publish_eagerly(code=3)["error"]


@pytest.mark.parametrize("command", ["job", "publish"])
@pytest.mark.parametrize("defer", [False, True])
@pytest.mark.parametrize("stable", [False, True])
def test_an_index_need_not_cover_a_source_that_was_emptied(path, stable, defer, command):
    names = ["inverted", "ivf_flat"] if stable and defer else NAMES
    ds = make_table(path, names, enable_stable_row_ids=stable)
    if command == "job":
        remap("job", "plan", path, *BY_KEY, *["--defer"] * defer)
    else:
        outside = Recluster(ds)
    upsert(ds, list(range(500, 1000)))
    ds.optimize.optimize_indices(num_indices_to_merge=2)
    add_index(ds, "inverted", replace=True)
    ds.delete("id % 7 = 3")
    want = content(path)
    if command == "job":
        remap("job", "work", path)
        remap("job", "commit", path)
    else:
        outside.publish_eagerly(*["--defer"] * defer)
    assert content(path).equals(want)
    check_indexes(path, names)
    remap("indexes", path)
    check_indexes(path, names)


def test_withdraw_gets_past_a_damaged_index_with_row_ids(path):
    make_table(path, ["inverted"], enable_stable_row_ids=True)
    want = content(path)
    next(Path(path).glob("_indices/*/*tokens*")).unlink()
    assert '--withdraw "inverted"' in run("remap", "recluster", path, *BY_KEY, code=1).stderr
    remap("recluster", path, *BY_KEY, "--withdraw", "inverted")
    assert content(path).equals(want)


@pytest.mark.parametrize("command", ["recluster", "publish"])
def test_a_refusal_to_defer_says_how_to_keep_the_index(path, command):
    ds = make_table(path, ["zonemap"], enable_stable_row_ids=True)
    arguments = [path, *BY_KEY] if command == "recluster" else Recluster(ds).arguments()
    message = run("remap", command, *arguments, "--defer", code=4).stderr
    assert message.index("without --defer") < message.index("--withdraw")
    remap(command, *arguments)
    check_indexes(path, ["zonemap"])
