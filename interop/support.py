"""What the interop tests share: running remap, making tables, and judging them with stock Lance."""

import functools
import json
import os
import shutil
import subprocess
import time
import uuid
from contextlib import nullcontext
from datetime import timedelta
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from lance.fragment import LanceFragment, RowIdSequence
from lance.indices import IndexConfig

from cores import all_cores

ROOT = Path(__file__).parent.parent
LANCE = int(lance.__version__.split(".")[0])


def run(program, *args, code=0):
    # On a tiny table, collecting garbage takes a fifth of a command's time. The limit of --memory still holds.
    environment = os.environ | {"GOGC": "400"}
    command = [ROOT / "bin" / program, *map(str, args)]
    # On one core, remap would run one of its --threads at a time.
    with all_cores() if any(word.startswith("--threads") for word in command[1:]) else nullcontext():
        done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == code, done.stdout + done.stderr
    return done


def remap(*args, code=0, unmasked=False):
    """`verify` must note unmasked entries only if the test expects them. They are no fault, since stock leaves some."""
    report = json.loads(run("remap", *args, "--json", code=code).stdout)
    if args[0] == "verify" and code == 0:
        assert any("has entries of fragments" in note for note in report["notes"]) == unmasked, report["notes"]
    return report


def start(*args, under=()):
    command = [*under, ROOT / "bin" / "remap", *map(str, args)]
    with all_cores():
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def interrupt_recluster(path, options, signal, when):
    """Sends a recluster the signal as soon as `when()` holds, and returns its exit code.

    On a busy machine the test may be held up until the job has come to its commit. Then the table is put back.
    """
    version, original = lance.dataset(path).version, shutil.copytree(path, f"{path}.original")
    for _ in range(5):
        process = start("recluster", path, *options)
        while process.poll() is None and not when():
            time.sleep(0.001)
        process.send_signal(signal)
        errors = process.communicate()[1]
        if lance.dataset(path).version == version:
            assert when(), errors
            return process.returncode
        shutil.rmtree(path)
        shutil.copytree(original, path)
    raise AssertionError("the job committed each time, in spite of the signal")


@functools.lru_cache(maxsize=16)
def rows(first, n):
    ids = np.arange(first, first + n)
    rng = np.random.default_rng(first)
    table = pa.table(
        {
            "id": ids,
            "key": ids * 7919 % 101,
            "num": pa.array(ids * 31 % 500, mask=ids % 17 == 0),
            "cat": [f"c{i % 7}" for i in ids],
            "tags": [[f"t{i % 5}", f"u{i % 3}"] for i in ids],
            "text": [f"word{i % 11} other{i % 13}" for i in ids],
            "gram": [f"head{i % 23}tail" for i in ids],
            "zone": ids // 10,
            "bloom": ids % 400,
            "doc": pa.array([json.dumps({"k": int(i % 5)}) for i in ids], pa.json_()),
            "vec": pa.FixedSizeListArray.from_arrays(rng.random(n * 16, dtype="f4"), 16),
        }
    )
    axes = [pa.field(axis, pa.float64(), nullable=False) for axis in "xy"]
    points = pa.StructArray.from_arrays([ids % 40 * 1.0, ids % 37 * 1.0], fields=axes)
    geometry = {"ARROW:extension:name": "geoarrow.point", "ARROW:extension:metadata": "{}"}
    return table.add_column(1, pa.field("point", points.type, metadata=geometry), points)


# name: column, type, and a filter that it serves
SCALAR = {
    "btree": ("num", "BTREE", "num >= 100 AND num < 130"),
    "bitmap": ("cat", "BITMAP", "cat = 'c3'"),
    "label_list": ("tags", "LABEL_LIST", "array_has_any(tags, ['t2'])"),
    "ngram": ("gram", "NGRAM", "contains(gram, 'ad12ta')"),
    "zonemap": ("zone", "ZONEMAP", "zone >= 95 AND zone < 130"),
    "bloomfilter": ("bloom", "BLOOMFILTER", "bloom = 77"),
    "rtree": ("point", "RTREE", "ST_Intersects(point, ST_GeomFromText('POLYGON ((2 2, 9 2, 9 9, 2 9, 2 2))'))"),
    "json": ("doc", IndexConfig("json", {"target_index_type": "btree", "path": "k"}), "json_get_int(doc, 'k') = 3"),
    "fm": ("gram", IndexConfig("fm", {}), "contains(gram, 'ad12ta')"),
}
VECTOR = {
    "ivf_flat": {},
    "ivf_sq": {},
    "ivf_pq": {"num_sub_vectors": 4},
    "ivf_rq": {},
    "ivf_hnsw_flat": {},
    "ivf_hnsw_sq": {},
    "ivf_hnsw_pq": {"num_sub_vectors": 4},
}
TRANSLATED_SCALAR = ["btree", "bitmap", "label_list", "ngram", "zonemap", "bloomfilter", "rtree", "inverted"]
# Lance's k-means takes no seed. With these centroids a row is in the same partition in every run: the quadrant of its
# first two values. test_vectors.py and the census have indexes that Lance trained.
QUADRANTS = np.array([[x, y, *[0.5] * 14] for x in [0.25, 0.75] for y in [0.25, 0.75]], "f4")


def add_index(ds, name, **options):
    if name in VECTOR:
        model = {"num_partitions": 4, "ivf_centroids": QUADRANTS, **VECTOR[name]}
        ds.create_index("vec", name.upper(), name=name, **model, **options)
    elif name == "inverted":
        ds.create_scalar_index("text", "INVERTED", name=name, **options)
    else:
        ds.create_scalar_index(SCALAR[name][0], SCALAR[name][1], name=name, **options)


# By the arguments of make_table: the files that stock Lance wrote for them, and the test that last had them.
MADE = {}


def make_table(path, indexes=("btree",), deletions=True, **options):
    """Four fragments of 500 rows. Some rows are deleted before indexing and some after.

    Hundreds of tests start from the same few tables, so they get copies. Two tables of one test share no file.
    """
    plain = all(isinstance(value, str | int) for value in options.values())
    if not plain or "://" in str(path) or Path(path).exists():
        return write_table(path, indexes, deletions, **options)
    key = (tuple(indexes), deletions, *sorted(options.items()))
    test = os.environ.get("PYTEST_CURRENT_TEST")
    stored, last_test = MADE.get(key, (None, test))
    if last_test == test:
        write_table(path, indexes, deletions, **options)
        stored = {file.relative_to(path): file.read_bytes() for file in files(path)}
    else:
        for name, data in stored.items():
            Path(path, name).parent.mkdir(parents=True, exist_ok=True)
            Path(path, name).write_bytes(data)
    MADE[key] = stored, test
    return lance.dataset(path)


def write_table(path, indexes, deletions, **options):
    ds = lance.write_dataset(rows(0, 2000), path, max_rows_per_file=500, **options)
    if deletions:
        ds.delete("id % 50 = 1")
    for name in indexes:
        add_index(ds, name)
    if deletions:
        ds.delete("id % 9 = 2 AND id >= 500")
    return lance.dataset(path)


class Recluster:
    """Stock Lance as the other engine: it writes the destinations, and rowmapgen the map."""

    def __init__(self, ds, fragments=None, label_of=lambda key: key % 3, destinations=3, row_ids=True):
        self.table, self.version = ds.uri, ds.version
        work = Path(ds.uri).parent / uuid.uuid4().hex
        work.mkdir()
        self.map, self.fragments = work / "map.lance", work / "fragments.json"
        sources = ds.get_fragments() if fragments is None else [ds.get_fragment(i) for i in fragments]
        data = pa.concat_tables(source.to_table(with_row_id=True) for source in sources)
        labels = label_of(data["key"].to_numpy())
        self.metadata = []
        for label in range(destinations):
            part = data.filter(labels == label)
            fragment = None
            if part.num_rows:
                options = {"data_storage_version": ds.data_storage_version}
                fragment = LanceFragment.create(ds.uri, part.drop_columns("_rowid"), **options)
            if fragment and row_ids and ds.has_stable_row_ids:
                fragment.row_id_meta = RowIdSequence(part["_rowid"].combine_chunks()).to_inline_metadata()
            self.metadata.append(fragment and fragment.to_json())
        self.save()
        pq.write_table(pa.table({"label": labels}), work / "labels.parquet")
        run(
            *("rowmapgen", "--labels", work / "labels.parquet", "-o", self.map, "--destinations", destinations),
            *("--table", ds.uri, "--version", ds.version, "--fragments", ",".join(str(f.fragment_id) for f in sources)),
        )

    def save(self):
        self.fragments.write_text(json.dumps(self.metadata))

    def arguments(self):
        return [self.table, "--map", self.map, "--new-fragments", self.fragments, "--read-version", self.version]

    def publish(self, *extra, code=0):
        return self.publish_eagerly("--defer", *extra, code=code)

    def publish_eagerly(self, *extra, code=0):
        return remap("publish", *self.arguments(), *extra, code=code)


def after_stock_compaction(path):
    lance.dataset(path).optimize.compact_files(target_rows_per_fragment=1_000_000, defer_index_remap=True)
    return remap("indexes", path)


def after_deferred_publish(path):
    Recluster(lance.dataset(path)).publish()
    return remap("indexes", path)


# The three ways in which index files come to be rewritten.
MOVES = {
    "stock": after_stock_compaction,
    "deferred": after_deferred_publish,
    "eager": lambda path: Recluster(lance.dataset(path)).publish_eagerly(),
}


def apply(ds, *actions, extra=(), code=0):
    plan = Path(ds.uri).parent / f"{uuid.uuid4()}.json"
    operation = {"steps": [{"description": "test", "actions": actions}]}
    plan.write_text(json.dumps({"read_version": ds.version, "uuid": plan.stem, "composite_operation": operation}))
    return remap("apply", ds.uri, plan, *extra, code=code)


def content(path):
    return lance.dataset(path).to_table().sort_by("id")


def lineage(path):
    names = ["id", "_rowid", "_row_created_at_version", "_row_last_updated_at_version"]
    return lance.dataset(path).to_table(columns=names).sort_by("id")


def files(path):
    return sorted(p for p in Path(path).rglob("*") if p.is_file())


def outside_versions(path):
    return [file for file in files(path) if file.parent.name not in ["_versions", "_transactions"]]


def stock_cleanup(path, **options):
    lance.dataset(path).cleanup_old_versions(timedelta(0), error_if_tagged_old_versions=False, **options)


def ids(scanner):
    return sorted(scanner.to_table()["id"].to_pylist())


def check_indexes(path, names, whole=True, unmasked=False):
    """Each index answers as a scan does, and is in the query plan. With whole, it also covers every fragment."""
    ds = lance.dataset(path)
    covered = {d.name: set().union(*(s.fragment_ids for s in d.segments)) for d in ds.describe_indices()}
    for name in names:
        assert not whole or covered[name] >= {f.fragment_id for f in ds.get_fragments()}, name
        if name in VECTOR:
            query = {"column": "vec", "q": np.full(16, 0.3), "k": 10}
            indexed = ds.scanner(columns=["id"], nearest=query | {"nprobes": 4, "refine_factor": 300})
            scanned, marker = ids(ds.scanner(columns=["id"], nearest=query | {"use_index": False})), f"name={name}"
        elif name == "inverted":
            indexed, marker = ds.scanner(columns=["id"], full_text_query="word7"), "MatchQuery"
            scanned = ids(ds.scanner(columns=["id"], filter="text LIKE 'word7 %'"))
        else:
            indexed, marker = ds.scanner(columns=["id"], filter=SCALAR[name][2]), f"@{name}"
            scanned = ids(ds.scanner(columns=["id"], filter=SCALAR[name][2], use_scalar_index=False))
            assert ds.count_rows(SCALAR[name][2]) == len(scanned), name
        assert scanned and ids(indexed) == scanned, name
        assert marker in indexed.explain_plan(), name
    ds.validate()
    assert remap("verify", path, "--deep", unmasked=unmasked)["ok"]


def upsert(ds, wanted):
    """Gives rows the values of others, so that every index has a stale entry."""
    changed = rows(7000, len(wanted)).set_column(0, "id", pa.array(wanted, pa.int64()))
    ds.merge_insert("id").when_matched_update_all().when_not_matched_insert_all().execute(changed)


def rewrite_column(ds):
    """An update in place: the row keeps its address, and its fragment gets a new data file."""
    update = ds.merge_insert("id").when_matched_update_all().write_mode("rewrite_columns")
    update.execute(pa.table({"id": [700], "zone": [0]}))


# What other writers do between our plan and our commit, if our sources are fragments 0 to 2.
HARMLESS = {
    "append": lambda ds: ds.insert(rows(3000, 50)),
    "delete": lambda ds: ds.delete("id % 4 = 0"),
    "delete_a_whole_source": lambda ds: ds.delete("id >= 500 AND id < 1000"),
    "delete_a_whole_destination": lambda ds: ds.delete("key % 3 = 1"),
    "update_elsewhere": lambda ds: ds.update({"zone": "0"}, where="id > 1900"),
    "update": lambda ds: ds.update({"num": "111"}, where="id = 700 OR id = 31"),
    "update_a_whole_source": lambda ds: ds.update({"num": "num + 3"}, where="id >= 500 AND id < 1000"),
    "upsert": lambda ds: upsert(ds, [7, 700, 1800, 5000]),
    "upsert_of_some_columns": lambda ds: (
        ds.merge_insert("id").when_matched_update_all().write_mode("rewrite_rows")
    ).execute(pa.table({"id": [700], "num": [111]})),
    "config": lambda ds: ds.update_config({"a": "b"}),
    "new_index": lambda ds: add_index(ds, "bitmap"),
    "rebuilt_index": lambda ds: add_index(ds, "btree", replace=True),
    "dropped_column": lambda ds: ds.drop_columns(["bloom"]),
    "renamed_column": lambda ds: ds.alter_columns({"path": "zone", "name": "area"}),
    "null_column_with_a_reused_id": lambda ds: (ds.drop_columns(["doc"]), ds.add_columns(pa.field("x", pa.int8()))),
}
# These leave rows in a fragment of their own, which an index need not cover.
ADDING = ["append", "update_elsewhere", "update", "update_a_whole_source", "upsert", "upsert_of_some_columns"]
CONFLICTING = {
    "update_columns": rewrite_column,
    "new_column": lambda ds: ds.add_columns({"twice": "id * 2"}),
    "compaction": lambda ds: ds.optimize.compact_files(),
    "overwrite": lambda ds: lance.write_dataset(rows(0, 5), ds.uri, mode="overwrite"),
    "restore": lambda ds: ds.checkout_version(1).restore(),
    "index_that_cannot_follow": lambda ds: add_index(ds, "fm"),
    "index_on_part_of_the_sources": lambda ds: ds.commit_existing_index_segments(
        "part", "key", [ds.create_index_uncommitted("key", "BTREE", name="part", fragment_ids=[0])]
    ),
    "cleanup": lambda ds: (ds.insert(rows(3000, 5)), ds.cleanup_old_versions(timedelta(0))),
}
