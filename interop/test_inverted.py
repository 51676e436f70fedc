"""Full-text indexes after a move. The judge is an index that stock Lance builds afresh on the same rows."""

import json
import uuid
from datetime import timedelta
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
import pytest
from lance.file import LanceFileReader
from lance.query import (
    BooleanQuery,
    BoostQuery,
    CombinedFieldsQuery,
    DocumentGranularity,
    FullTextOperator,
    MatchQuery,
    MultiMatchQuery,
    Occur,
    PhraseQuery,
)

from support import LANCE, MOVES, content, remap

WORDS = np.array([f"w{i}" for i in range(400)])
ODDS = 1 / np.arange(1, 401) / np.sum(1 / np.arange(1, 401))


def rows(first, n):
    """Each text has a token of its own. Even ids have the best matches for 'w0', and are the ones that tests delete."""
    rng = np.random.default_rng(first)
    ids = np.arange(first, first + n)
    texts = [[*rng.choice(WORDS, 2 + i % 29, p=ODDS), f"own{i}", "жук日本"[: i % 6]] for i in ids]
    texts = [
        " ".join(words + ["w0"] * (0 if i % 2 else 300 if i % 500 == 0 else 5)) for i, words in enumerate(texts, first)
    ]
    texts = [None if i % 97 == 5 else "the" if i % 97 == 6 else text for i, text in enumerate(texts, first)]
    return pa.table(
        {
            "id": ids,
            "key": ids * 7919 % 101,
            "text": texts,
            "title": [f"w{i % 7} w{i % 5}" for i in ids],
            "lines": [text and [text, None, f"w{i % 3}", ""][: i % 5] for i, text in enumerate(texts, first)],
            "doc": pa.array([json.dumps({"a": f"w{i % 7} w{i % 5} own{i}"}) for i in ids], pa.json_()),
        }
    )


def queries(column, positions):
    if column == "doc":
        return [MatchQuery("a,str,w1", "doc"), MatchQuery("a,str,own1201", "doc")]
    found = [MatchQuery(text, column) for text in ("w0", "w1 w7 w300", "own1201 own1202 жук")]
    found.append(MatchQuery("w1 w2", column, operator=FullTextOperator.AND))
    found.append(BooleanQuery([(Occur.MUST, found[0]), (Occur.MUST_NOT, MatchQuery("w2", column))]))
    return found + [PhraseQuery("w0 w1", column), PhraseQuery("w1 w3", column, slop=2)] * positions


class Table:
    def __init__(self, folder, columns=("text",), version="2.2", data=None, **options):
        self.path, self.columns, self.options = folder / "t.lance", columns, options
        data = data or rows(0, 2400)
        self.index(lance.write_dataset(data, self.path, max_rows_per_file=len(data) // 4, data_storage_version=version))
        self.queries = queries(columns[0], options.get("with_position", False))

    def index(self, ds):
        for column in self.columns:
            ds.create_scalar_index(column, "INVERTED", name=column, **self.options)
        return ds

    @property
    def ds(self):
        return lance.dataset(self.path)

    def append(self, first, n):
        lance.write_dataset(rows(first, n), self.path, mode="append")

    def folders(self):
        segments = [s for d in self.ds.describe_indices() if d.name in self.columns for s in d.segments]
        return [Path(self.path, "_indices", s.uuid) for s in segments]

    def files(self, suffix=""):
        return [file for folder in self.folders() for file in sorted(folder.glob(f"*{suffix}.lance"))]

    def move(self, how):
        old, size = self.folders(), sum(file.stat().st_size for file in self.files())
        MOVES[how](self.path)
        assert not set(old) & set(self.folders())
        assert sum(file.stat().st_size for file in self.files()) <= 1.1 * size

    def check(self):
        ds = self.ds
        fresh = self.index(lance.write_dataset(content(self.path), self.path.parent / uuid.uuid4().hex))
        assert all(ds.stats.index_stats(column)["num_unindexed_rows"] == 0 for column in self.columns)
        for query in self.queries:
            for options in ({}, {"filter": "key < 40", "prefilter": True}):
                want, got = search(fresh, query, **options), search(ds, query, **options)
                assert got.keys() == want.keys() and (want or options), query
                assert got == pytest.approx(want, rel=1e-4), query
                top = search(ds, query, limit=10, **options)
                assert top == pytest.approx({hit: got[hit] for hit in top}, rel=1e-4), query
                assert sorted(top.values()) == pytest.approx(sorted(got.values())[-10:], rel=1e-4), query
        assert remap("verify", self.path, "--deep")["ok"]


def search(ds, query, **options):
    hits = ds.to_table(columns=["id", "_score"], full_text_query=query, **options).to_pylist()
    found = {(hit["id"], *hit.get("_doc_index", ())): hit["_score"] for hit in hits}
    assert len(found) == len(hits)
    return found


@pytest.mark.parametrize(
    ("how", "version", "column", "options"),
    [
        ("stock", "2.2", "text", {}),
        ("eager", "2.1", "text", {"with_position": True}),
        ("deferred", "2.0", "text", {"with_position": True}),
        ("eager", "2.0", "text", {"format_version": 1, "with_position": True}),
        ("deferred", "2.2", "text", {"format_version": 1, "with_position": True}),
        ("stock", "2.1", "text", {"format_version": 1}),
        ("eager", "2.2", "text", {"format_version": 3, "block_size": 256, "with_position": True}),
        ("stock", "2.0", "text", {"format_version": 3}),
        ("eager", "2.2", "lines", {"with_position": True}),
        ("deferred", "2.1", "lines", {"document_granularity": DocumentGranularity.LIST_ELEMENT, "with_position": True}),
        ("eager", "2.2", "doc", {}),
    ],
)
def test_half_the_documents_are_dropped(tmp_path, how, version, column, options):
    table = Table(tmp_path, (column,), version, **options)
    table.ds.delete("id % 2 = 0")
    table.move(how)
    table.check()


CODE = {"analyzer": "code", "split_identifiers": True}
ANALYZERS = {
    "code": {"analyzer": "code"},
    "identifiers_and_their_parts": CODE | {"with_position": True, "index_operators": True},
    "parts_alone": CODE | {"preserve_original": False, "split_on_numerics": False},
    "code_with_stop_words": CODE | {"stem": True, "remove_stop_words": True, "block_size": 256},
    **{name: {"base_tokenizer": name} for name in ["whitespace", "raw", "ngram", "icu", "icu/split"]},
    "prefixes": {"base_tokenizer": "ngram", "prefix_only": True, "min_ngram_length": 2, "max_ngram_length": 4},
    "own_stop_words": {"custom_stop_words": ["running"], "lower_case": False, "ascii_folding": False},
    "french": {"language": "French"},
    "short_tokens": {"max_token_length": 8, "stem": False, "remove_stop_words": False},
}


@pytest.mark.parametrize("analyzer", ANALYZERS)
def test_every_analyzer(tmp_path, analyzer):
    """Where tokens overlap, a document has more postings than its length."""
    texts = ["getUserName value42", "a::b -> c != d", "", None, "the and of", "x" * 50, "é" * 20, "!!!", "running"]
    texts += ["HTTPServer_v2 parseJSON(x)", "日本語のテキスト", "snake_case_name" * 4 + " user", "getUserName"]
    ids = np.arange(8 * len(texts))
    table = Table(tmp_path, data=pa.table({"id": ids, "key": ids % 5, "text": texts * 8}), **ANALYZERS[analyzer])
    table.queries = [MatchQuery("getUserName", "text")] if analyzer != "short_tokens" else [MatchQuery("user", "text")]
    table.ds.delete("id % 3 = 0")
    assert remap("verify", table.path, "--deep")["notes"] == []
    MOVES["eager"](table.path)
    table.check()


# Lance 13 cannot open such an index to optimize it.
@pytest.mark.parametrize("mend", ["indexes"] + ["optimize_indices"] * (LANCE >= 14))
def test_a_deferred_index_is_hidden_once_it_covers_no_row(tmp_path, mend):
    """A stated cost of deferring. Readers of a tagged history leave out a segment that covers nothing."""
    table = Table(tmp_path, data=rows(0, 200))
    hits = table.ds.to_table(full_text_query="w1").num_rows
    remap("recluster", table.path, "--by", "key", "--defer")
    table.ds.update({"key": "0"})
    with pytest.raises((OSError, ValueError), match="unless an INVERTED index has been created"):
        table.ds.to_table(full_text_query="w1")
    assert len(search(table.ds, MatchQuery("w1", "text"))) == hits
    if mend == "indexes":
        remap("indexes", table.path)
    else:
        table.ds.optimize.optimize_indices()
    assert table.ds.to_table(full_text_query="w1").num_rows == hits


@pytest.mark.parametrize("how", MOVES)
def test_queries_over_several_columns(tmp_path, how):
    table = Table(tmp_path, ("text", "title"))
    text, title = MatchQuery("w0 w9", "text"), MatchQuery("w3", "title")
    table.queries = [
        MultiMatchQuery("w0 w3", ["text", "title"]),
        CombinedFieldsQuery("w0 w3", ["text", "title"]),
        BooleanQuery([(Occur.MUST, text), (Occur.SHOULD, title)]),
        BoostQuery(text, title, negative_boost=0.2),
    ]
    table.ds.delete("id % 2 = 0 OR id >= 1800")
    table.move(how)
    table.check()


def test_dead_tokens_do_not_use_up_fuzzy_expansions(tmp_path):
    table = Table(tmp_path)
    table.ds.delete("id < 1290")
    table.move("eager")
    assert len(search(table.ds, MatchQuery("own1200", "text", fuzziness=1, max_expansions=1))) == 1


def test_postings_are_copied_when_no_row_is_dead(tmp_path):
    table = Table(tmp_path, with_position=True)
    before = [file.read_bytes() for file in table.files("_invert") + table.files("_tokens")]
    table.move("eager")
    assert [file.read_bytes() for file in table.files("_invert") + table.files("_tokens")] == before
    table.check()


def test_address_zero_and_other_fragments_that_do_not_move(tmp_path):
    table = Table(tmp_path)
    table.ds.delete("id >= 1200 AND id % 2 = 0")
    table.ds.optimize.compact_files(target_rows_per_fragment=600, defer_index_remap=True)
    assert [f.fragment_id for f in table.ds.get_fragments()] == [0, 1, 4]
    remap("indexes", table.path)
    assert list(search(table.ds, MatchQuery("own0", "text"))) == [(0,)]
    table.check()


def test_repetitive_positions_stay_small(tmp_path):
    """One long list makes stock Lance compress all positions, which here take several pages."""
    fields = [" ".join(f"f{k}x{i % (2 + k % 3)}" for k in range(20)) for i in range(12)]
    texts = [f"error {'the ' * 32} error {fields[i % 12]}" for i in range(50000)]
    table = Table(tmp_path, data=pa.table({"id": np.arange(50000), "text": texts}), with_position=True, stem=False)
    size = table.files("_invert")[0].stat().st_size
    table.ds.delete("id = 7")
    table.move("stock")
    assert table.files("_invert")[0].stat().st_size <= 1.1 * size
    found = search(table.ds, PhraseQuery("f0x1 f1x1", "text"), filter="id < 20", prefilter=True)
    assert found.keys() == {(1,), (13,), (19,)}


@pytest.mark.parametrize(("common", "own"), [(300, 0), (40, 1), (0, 8)])
def test_repeated_blocks_and_short_lists_stay_small(tmp_path, common, own):
    """Tokens that every text has give equal blocks, and those of one text give each of their impacts twice."""
    shared = " ".join(f"c{k}" for k in range(common))
    texts = [" ".join([shared, *(f"own{i}x{k}" for k in range(own))]) for i in range(12000)]
    table = Table(tmp_path, data=pa.table({"id": np.arange(12000), "text": texts}), stem=False)
    table.ds.delete("id = 7")
    table.move("stock")
    assert remap("verify", table.path, "--deep")["ok"]


@pytest.mark.parametrize("how", ["stock", "eager"])
def test_a_whole_partition_dies(tmp_path, how):
    table = Table(tmp_path, data=rows(0, 12000), memory_limit=1, num_workers=1, with_position=True)
    first, *others = [LanceFileReader(str(file)).read_all().to_table() for file in table.files("_docs")]
    last = first["_rowid"][-1].as_py()
    table.ds.delete(f"_rowaddr <= {last} OR id % 3 = 0")
    table.move(how)
    assert len(table.files("_docs")) == len(others) > 0
    table.queries = table.queries[:2] + table.queries[-1:]
    table.check()


@pytest.mark.parametrize("granularity", DocumentGranularity)
def test_every_document_dies(tmp_path, granularity):
    table = Table(tmp_path, ("lines",), document_granularity=granularity)
    table.ds.delete("array_length(lines) > 0")
    table.move("eager")
    assert search(table.ds, table.queries[0], limit=10) == {}
    assert remap("verify", table.path, "--deep")["ok"]
    table.append(1000, 500)
    table.ds.optimize.optimize_indices(num_indices_to_merge=1)
    table.check()


@pytest.mark.parametrize("how", ["stock", "deferred"])
def test_stock_lance_works_on_before_and_after(tmp_path, how):
    table = Table(tmp_path, with_position=True)
    table.queries = table.queries[:2] + table.queries[-1:]
    table.append(2400, 300)
    table.ds.delete("id >= 600 AND id < 1200")
    table.ds.optimize.optimize_indices(num_indices_to_merge=1)
    table.append(2700, 300)
    table.ds.optimize.optimize_indices(num_indices_to_merge=0)
    assert len(table.folders()) == 2
    table.ds.delete("id % 2 = 0")
    table.move(how)
    table.ds.cleanup_old_versions(older_than=timedelta(0), delete_unverified=True)
    table.check()
    for first, merged in ((3000, 0), (3300, 9)):
        table.append(first, 300)
        table.ds.optimize.optimize_indices(num_indices_to_merge=merged)
        table.check()
    table.ds.delete("id % 3 = 0")
    table.ds.optimize.compact_files()
    table.check()
    table.append(3600, 300)
    table.ds.optimize.optimize_indices(num_indices_to_merge=9)
    table.ds.delete("id % 5 = 0")
    table.move(how)
    table.check()
