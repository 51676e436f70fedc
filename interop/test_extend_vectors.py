"""`remap indexes --extend` on vector indexes, beside stock Lance's own extension of a copy.

Lance's k-means takes no seed, so the centroids and codebooks are given, and every run has the same codes.
"""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
import pytest
from lance.file import LanceFileReader

from support import remap, run, stock_cleanup

OLD, NEW, DIM, PARTITIONS, SUBVECTORS = 600, 900, 24, 5, 6


@dataclass(frozen=True)
class Case:
    kind: str
    metric: str
    dtype: str = "f4"
    bits: int = 8
    multi: bool = False
    version: str = "2.2"
    stable: bool = False
    transposed: bool = True
    # How far from zero the vectors lie.
    offset: float = 0

    def __str__(self):
        return "-".join(map(str, vars(self).values()))

    def vectors(self, seed, n):
        rng = np.random.default_rng(seed)
        if self.dtype in ["u1", "i1"]:
            return rng.integers(0, 256, (n, DIM)).astype(self.dtype)
        return (rng.standard_normal((n, DIM)) + self.offset).astype(self.dtype)

    def rows(self, first, n, gaps=True):
        ids = np.arange(first, first + n)
        ends = np.concatenate([[0], np.cumsum(ids % 4 if gaps else 1 + ids % 3)]).astype("i4")
        values = self.vectors(first, ends[-1] if self.multi else n)
        at, missing = np.arange(len(values)), np.zeros(values.shape, bool)
        if gaps and values.dtype.kind == "f":
            values[at % 31 == 5, 3], values[at % 37 == 5, 0], values[at % 41 == 5, -1] = np.nan, np.inf, -np.inf
            values[at % 43 == 5] = self.offset
        if gaps:
            missing[at % 47 == 5, 2] = True
            values[missing] = 0
        elements = pa.array(values.ravel(), mask=missing.ravel())
        nulls = pa.array(ids % 8 == 4) if gaps else None
        if self.multi:
            column = pa.ListArray.from_arrays(ends, pa.FixedSizeListArray.from_arrays(elements, DIM), mask=nulls)
        else:
            column = pa.FixedSizeListArray.from_arrays(elements, DIM, mask=nulls)
        return pa.table({"id": ids, "key": ids * 7919 % 101, "vec": column})

    def options(self):
        options = {"metric_type": self.metric, "num_partitions": PARTITIONS}
        if self.dtype == "i1":
            # Stock takes no centroids for these.
            return options | {"num_sub_vectors": SUBVECTORS}
        scale = DIM**-0.5 if self.metric == "cosine" else 1
        centroids = (self.vectors(1, PARTITIONS) * scale).astype(self.dtype)
        batch = pa.record_batch({"_ivf_centroids": pa.FixedSizeListArray.from_arrays(centroids.ravel(), DIM)})
        options["ivf_centroids"] = batch
        if self.kind == "IVF_PQ":
            codebook = ((self.vectors(2, 2**self.bits) - self.offset) * scale).astype(self.dtype)
            column = pa.FixedSizeListArray.from_arrays(codebook.ravel(), DIM // SUBVECTORS)
            options |= {"num_sub_vectors": SUBVECTORS, "num_bits": self.bits, "skip_transpose": not self.transposed}
            options["pq_codebook"] = pa.record_batch({"_pq_codebook": column})
        return options

    def create_index(self, path):
        # pylance's own method turns down int8, and centroids or codebooks of some types, which the library takes.
        lance.dataset(path)._ds.create_index(["vec"], self.kind, "v", True, True, None, self.options())

    def make(self, path, gaps=True):
        """An index over two fragments, and three more fragments with deleted rows."""
        layout = {"data_storage_version": self.version, "enable_stable_row_ids": self.stable}
        lance.write_dataset(self.rows(0, OLD, gaps=False), path, max_rows_per_file=300, **layout)
        self.create_index(path)
        ds = lance.write_dataset(self.rows(OLD, NEW, gaps), path, mode="append", max_rows_per_file=300)
        ds.delete(f"id >= {OLD} AND id % 11 = 3")


def segments(path):
    return lance.dataset(path).describe_indices()[0].segments


def partition_lengths(path, segment):
    indices = lance.dataset(path).stats.index_stats("v")["indices"]
    (statistics,) = (index for index in indices if index["uuid"] == str(segment.uuid))
    return [partition["size"] for partition in statistics["partitions"]]


def entries(path):
    """The partition and the code of each vector in the index, by its row's id."""
    table = lance.dataset(path).to_table(columns=["id"], with_row_id=True)
    id_of = dict(zip(table["_rowid"].to_pylist(), table["id"].to_pylist(), strict=True))
    found = {}
    for segment in segments(path):
        reader = LanceFileReader(str(Path(path, "_indices", str(segment.uuid), "auxiliary.idx")))
        quantizer = json.loads(json.loads(reader.metadata().schema.metadata[b"storage_metadata"])[0])
        stored, first = reader.read_all().to_table(), 0
        for partition, length in enumerate(partition_lengths(path, segment)):
            if length == 0:
                continue
            part = stored.slice(first, length)
            codes = part.drop_columns("_rowid")[0].combine_chunks().flatten().to_numpy()
            codes = codes.reshape(-1, length).T if quantizer.get("transposed") else codes.reshape(length, -1)
            for row, code in zip(part["_rowid"].to_pylist(), codes, strict=True):
                found.setdefault(id_of[row], []).append((partition, code.tobytes()))
            first += length
        assert first == len(stored)
    return {row: sorted(vectors) for row, vectors in found.items()}


def distances(path, case):
    query = case.vectors(3, 2) if case.multi else case.vectors(3, 1)[0]
    nearest = {"column": "vec", "q": query, "k": 4 * (OLD + NEW), "nprobes": PARTITIONS, "metric": case.metric}
    found = lance.dataset(path).to_table(columns=["id", "_distance"], nearest=nearest, fast_search=True)
    return dict(zip(found["id"].to_pylist(), found["_distance"].to_pylist(), strict=True))


def extend(path):
    remap("indexes", path, "--extend")
    ds = lance.dataset(path)
    assert set().union(*(s.fragment_ids for s in segments(path))) == {f.fragment_id for f in ds.get_fragments()}
    assert remap("verify", path, "--deep")["ok"]


def extended_by_stock(path, case):
    copy = shutil.copytree(path, f"{path}.stock")
    if (case.kind, case.metric) == ("IVF_PQ", "dot"):
        # Here stock's extension picks other codes than its creation does, and worse ones. remap follows the latter.
        case.create_index(copy)
    else:
        lance.dataset(copy).optimize.optimize_indices(num_indices_to_merge=0)
    return copy


def same_rows(path, stock):
    """Returns the rows whose entries are equal. A near tie may fall either way, depending on the processor."""
    ours, theirs = entries(path), entries(stock)
    assert {row: len(vectors) for row, vectors in ours.items()} == {row: len(v) for row, v in theirs.items()}
    same = [row for row in ours if ours[row] == theirs[row]]
    assert len(ours) - len(same) <= 2 and len(same) > OLD + NEW // 2
    return same


def cases():
    """Each kind, metric and type. File formats and stable row ids take turns."""
    plain = [
        {"kind": kind, "metric": metric, "dtype": dtype, "bits": bits}
        for kind, bits in [("IVF_FLAT", 8), ("IVF_SQ", 8), ("IVF_PQ", 8), ("IVF_PQ", 4)]
        for metric in ["l2", "cosine", "dot"]
        for dtype in ["f2", "f4", "f8"]
    ]
    special = [
        *({"kind": "IVF_FLAT", "metric": "hamming", "dtype": "u1"} for _ in range(2)),
        *({"kind": kind, "metric": "cosine", "multi": True} for kind in ["IVF_FLAT", "IVF_SQ", "IVF_PQ"]),
        *({"kind": "IVF_PQ", "metric": "l2", "bits": bits, "transposed": False} for bits in [8, 4]),
        {"kind": "IVF_PQ", "metric": "cosine", "dtype": "f2", "multi": True},
        {"kind": "IVF_PQ", "metric": "l2", "offset": 1e4},
        {"kind": "IVF_PQ", "metric": "l2", "dtype": "f8", "offset": 1e9},
    ]
    versions = ["2.0", "2.1", "2.2"]
    return [
        Case(**case, version=versions[(i + i // 3) % 3], stable=i % 2 == 1) for i, case in enumerate(plain + special)
    ]


@pytest.mark.parametrize("case", cases(), ids=str)
def test_entries_and_distances_are_stocks(path, case):
    case.make(path)
    stock = extended_by_stock(path, case)
    extend(path)
    same = same_rows(path, stock)
    ours, theirs = distances(path, case), distances(stock, case)
    assert ours.keys() == theirs.keys()
    assert [ours[row] for row in same] == pytest.approx([theirs[row] for row in same], rel=1e-4, abs=1e-4)


@pytest.mark.parametrize("stable", [False, True])
def test_entries_of_signed_bytes_are_stocks(path, stable):
    """pylance cannot search these. Stock trains here, but a row has a near tie only once in 100,000."""
    case = Case("IVF_PQ", "l2", "i1", stable=stable)
    case.make(path)
    stock = extended_by_stock(path, case)
    extend(path)
    same_rows(path, stock)


MAINTAINED = [Case("IVF_FLAT", "cosine"), Case("IVF_SQ", "l2"), Case("IVF_PQ", "l2"), Case("IVF_PQ", "cosine", bits=4)]
AFTERWARDS = {
    "append": lambda ds: ds.optimize.optimize_indices(num_indices_to_merge=0),
    "merge": lambda ds: ds.optimize.optimize_indices(num_indices_to_merge=10),
    "compact": lambda ds: ds.optimize.compact_files(),
    "clean up": lambda ds: stock_cleanup(ds.uri),
}


@pytest.mark.parametrize("stable", [False, True])
@pytest.mark.parametrize("case", MAINTAINED, ids=str)
def test_stock_maintains_our_segment_as_its_own(path, case, stable):
    case = Case(**vars(case) | {"stable": stable})
    case.make(path)
    stock = extended_by_stock(path, case)
    extend(path)
    for table in [path, stock]:
        lance.dataset(table).insert(case.rows(OLD + NEW, 100))
    for name, step in AFTERWARDS.items():
        for table in [path, stock]:
            step(lance.dataset(table))
        assert len(segments(path)) == len(segments(stock)), name
        same_rows(path, stock)
    assert distances(path, case).keys() == distances(stock, case).keys()
    lance.dataset(path).validate()
    assert remap("verify", path, "--deep")["ok"]


@pytest.mark.parametrize("case", MAINTAINED, ids=str)
def test_a_sort_merges_our_segment_with_its_model(path, case):
    case.make(path)
    extend(path)
    before = entries(path)
    remap("recluster", path, "--by", "key")
    assert len(segments(path)) == 1
    assert entries(path) == before


@pytest.mark.parametrize("case", MAINTAINED, ids=str)
def test_a_sort_makes_the_entries_that_extending_does(path, case):
    case.make(path)
    extended = shutil.copytree(path, f"{path}.extended")
    extend(extended)
    remap("recluster", path, "--by", "key")
    assert entries(path) == entries(extended)


def test_a_segment_that_stock_merged_is_a_model(path):
    case = Case("IVF_PQ", "l2")
    ds = lance.write_dataset(case.rows(0, OLD, gaps=False), path, max_rows_per_file=300)
    model = {"num_partitions": PARTITIONS, "ivf_centroids": case.vectors(1, PARTITIONS), "num_sub_vectors": SUBVECTORS}
    model["pq_codebook"] = case.vectors(2, 256).reshape(SUBVECTORS, 256, -1)
    parts = [ds.create_index_uncommitted("vec", case.kind, name="v", fragment_ids=[i], **model) for i in [0, 1]]
    ds.commit_existing_index_segments("v", "vec", [ds.merge_existing_index_segments(parts)])
    lance.dataset(path).insert(case.rows(OLD, NEW))
    stock = extended_by_stock(path, case)
    extend(path)
    same_rows(path, stock)


@pytest.mark.parametrize("case", MAINTAINED, ids=str)
def test_new_rows_without_any_vector(path, case):
    lance.write_dataset(case.rows(0, OLD, gaps=False), path)
    case.create_index(path)
    ds = lance.dataset(path)
    ds.insert(pa.table({"id": [OLD, OLD + 1], "key": [0, 0], "vec": [None, [np.nan] * DIM]}, ds.schema))
    extend(path)
    assert sorted(distances(path, case)) == list(range(OLD))
    AFTERWARDS["merge"](lance.dataset(path))
    assert sorted(distances(path, case)) == list(range(OLD))


@pytest.mark.parametrize("kind", ["IVF_HNSW_SQ", "IVF_RQ"])
def test_graphs_and_rotations_are_left_to_stock(path, kind):
    case = Case(kind, "l2")
    case.make(path, gaps=False)
    version = lance.dataset(path).version
    done = run("remap", "indexes", path, "--extend")
    assert kind in done.stdout + done.stderr
    assert lance.dataset(path).version == version


@pytest.mark.parametrize("kind", ["IVF_FLAT", "IVF_SQ", "IVF_PQ"])
def test_a_vector_whose_distances_all_overflow_is_left_out(path, kind):
    case = Case(kind, "l2")
    lance.write_dataset(case.rows(0, OLD, gaps=False), path)
    case.create_index(path)
    ds = lance.dataset(path)
    ds.insert(pa.table({"id": [OLD, OLD + 1], "key": [0, 0], "vec": [[1e30] * DIM, [1.0] * DIM]}, ds.schema))
    extend(path)
    assert sorted(entries(path)) == sorted(distances(path, case)) == [*range(OLD), OLD + 1]


def test_vectors_that_exceed_the_memory_give_the_same_entries(path):
    case, count, memory = Case("IVF_FLAT", "l2", "f8"), 60_000, 10 << 20
    lance.write_dataset(case.rows(0, OLD, gaps=False), path)
    case.create_index(path)
    lance.dataset(path).insert(case.rows(OLD, count, gaps=False))
    roomy = shutil.copytree(path, f"{path}.roomy")
    extend(roomy)
    remap("indexes", path, "--extend", "--memory", memory)
    folder = Path(path, "_indices", str(segments(path)[-1].uuid))
    assert sorted(file.name for file in folder.iterdir()) == ["auxiliary.idx", "index.idx"]
    assert (folder / "auxiliary.idx").stat().st_size > memory
    found = entries(path)
    assert len(found) == OLD + count and found == entries(roomy)
    assert distances(path, case) == distances(roomy, case)
    assert remap("verify", path, "--deep")["ok"]
