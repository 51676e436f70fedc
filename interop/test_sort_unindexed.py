"""A sort by a vector index, on a table with rows that the index lacks."""

import lance

from support import check_indexes, content, make_table, remap, rows


def test_rows_that_cannot_be_indexed_stay_with_a_warning(path):
    make_table(path, ["ivf_hnsw_sq"]).insert(rows(3000, 50))
    before, appended = content(path), lance.dataset(path).get_fragment(4).metadata
    report = remap("recluster", path, "--by-index", "ivf_hnsw_sq")
    assert report["removed_fragments"] == [0, 1, 2, 3]
    stay = 'fragments 4 stay as they are, because index "ivf_hnsw_sq" does not cover them'
    assert any(stay in warning for warning in report["warnings"])
    assert lance.dataset(path).get_fragment(4).metadata == appended
    assert content(path) == before
    check_indexes(path, ["ivf_hnsw_sq"], whole=False)
