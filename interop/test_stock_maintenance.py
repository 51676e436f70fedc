"""Stock Lance maintains the segments that remap writes, and remap carries those that stock maintenance leaves."""

import re
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
import pytest

from support import LANCE, SCALAR, VECTOR, add_index, check_indexes, ids, make_table, remap, rows, run

CARRIED = [name for name in [*SCALAR, "inverted", *VECTOR] if name not in ["rtree", "fm"]]


def recluster(path, *options):
    return remap("recluster", path, "--by", "key", "--target-rows", 500, *options)


def compact(ds):
    assert ds.optimize.compact_files().fragments_removed > 0


def compact_with_deletions(ds):
    ds.delete("id % 10 = 4")
    compact(ds)


def extend(ds):
    ds.insert(rows(3000, 300))
    ds.optimize.optimize_indices()


def merge(ds):
    ds.insert(rows(3000, 300))
    ds.optimize.optimize_indices(num_indices_to_merge=0)
    ds.optimize.optimize_indices(num_indices_to_merge=2)
    assert [len(index.segments) for index in ds.describe_indices()] == [1]


# Lance 14 cannot build a JSON index on a table with stable row ids.
CASES = [
    (name, deletions, stable)
    for name in CARRIED
    for deletions, stable in [(False, False), (True, False), (True, True)]
    if (name, stable, LANCE) != ("json", True, 14)
]


@pytest.mark.parametrize("name,deletions,stable", CASES)
def test_stock_maintains_a_rewritten_segment(path, name, deletions, stable):
    make_table(path, [name], deletions=deletions, enable_stable_row_ids=stable)
    version = recluster(path)["version"]
    for maintain in [compact, compact_with_deletions, extend, merge]:
        lance.dataset(path, version=version).restore()
        maintain(lance.dataset(path))
        if name in ["zonemap", "bloomfilter"] or (name, stable) == ("json", True):
            # Stock compaction does not remap these, even if it wrote them itself.
            lance.dataset(path).optimize.optimize_indices()
        check_indexes(path, [name])


def test_stock_compacts_graphs_that_lost_whole_levels_and_partitions(path):
    make_table(path, ["ivf_hnsw_sq"], deletions=False).delete("id % 400 != 0")
    remap("recluster", path, "--by", "key", "--target-rows", 2)
    compact(lance.dataset(path))
    check_indexes(path, ["ivf_hnsw_sq"])


def test_rebuilding_repairs_a_graph_with_sorted_header_keys(path):
    """remap 0.1.0 wrote the headers of repaired graphs so."""
    make_table(path, ["ivf_hnsw_sq"])
    recluster(path)
    [index] = lance.dataset(path).describe_indices()
    file = Path(path, "_indices", str(index.segments[0].uuid), "index.idx")
    keys = rb'(\\"params\\":\{.*?\}),(\\"level_offsets\\":\[.*?\])'
    content, headers = re.subn(keys, rb"\2,\1", file.read_bytes())
    assert headers == 4
    file.write_bytes(content)
    check_indexes(path, ["ivf_hnsw_sq"])
    add_index(lance.dataset(path), "ivf_hnsw_sq", replace=True)
    compact(lance.dataset(path))
    check_indexes(path, ["ivf_hnsw_sq"])


def vectors(first, kind):
    values = np.random.default_rng(first).random(300 * 8 * 2).astype("f2" if kind == "float16" else "f4")
    column = pa.FixedSizeListArray.from_arrays(values, 8)
    column = pa.ListArray.from_arrays(range(0, 601, 2), column) if kind == "multivector" else column[:300]
    return pa.table({"id": range(first, first + 300), "key": np.arange(300) % 7, "vec": column})


@pytest.mark.parametrize("kind", ["float32", "float16", "multivector"])
@pytest.mark.parametrize("name", ["ivf_flat", "ivf_sq", "ivf_pq", "ivf_rq"])
def test_segments_that_stock_compaction_merged_are_carried(path, name, kind):
    ds = lance.write_dataset(vectors(0, kind), path)
    metric = "cosine" if kind == "multivector" else "l2"
    ds.create_index("vec", name.upper(), metric=metric, num_partitions=1 if metric == "cosine" else 3, **VECTOR[name])
    ds.insert(vectors(300, kind))
    ds.optimize.optimize_indices(num_indices_to_merge=0)
    ds.optimize.compact_files()
    # The compaction of Lance 15 merges the segments of these two types, and leaves the others apart.
    merged = LANCE >= 15 and name in ["ivf_flat", "ivf_sq"]
    assert len(ds.describe_indices()[0].segments) == (1 if merged else 2)
    assert remap("verify", path, "--deep")["ok"]
    ds.delete("id % 10 = 0")
    recluster(path)
    query = np.full((2, 8) if kind == "multivector" else 8, 0.5)
    nearest = {"column": "vec", "q": query, "k": 1200, "nprobes": 4}
    ds = lance.dataset(path)
    assert ids(ds.scanner(columns=["id"], nearest=nearest, fast_search=True)) == ids(ds.scanner(columns=["id"]))
    assert remap("verify", path, "--deep")["ok"]
    compact_with_deletions(ds)


def test_deferring_warns_that_an_ngram_index_cannot_be_extended(path):
    make_table(path, ["ngram"])
    warnings = run("remap", "recluster", path, "--by", "key", "--defer").stderr
    assert "NGRAM index, so optimize_indices fails" in warnings
    remap("indexes", path)
    extend(lance.dataset(path))
    check_indexes(path, ["ngram"])
