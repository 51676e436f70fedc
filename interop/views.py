"""What the tests of views share. DuckDB, on the rows that stock Lance reads, is the judge."""

import math
import tempfile
from pathlib import Path

import duckdb
import lance
import numpy as np
import pyarrow as pa

from support import remap

AGGREGATES = "count(*),count(clicks),sum(clicks),min(x),max(x),avg(width),sum(x),max(name)"


def events(first, n):
    ids = np.arange(first, first + n)
    rng = np.random.default_rng(first)
    return pa.table(
        {
            "id": ids,
            "key": ids * 7919 % 101,
            "region": pa.array(ids * 31 % 23, pa.int32(), mask=ids % 19 == 0),
            "clicks": pa.array(rng.integers(-50, 1000, n), mask=(ids % 7 == 0) | (ids * 31 % 23 == 5)),
            "x": pa.array(rng.normal(size=n) * 1e3, mask=ids % 5 == 0),
            "width": pa.array(rng.integers(0, 2000, n), pa.int16()),
            "name": pa.array([None if i % 11 == 0 else "n" * (i % 4) for i in ids], pa.string()),
        }
    )


def connect():
    """Without extensions from the network."""
    db = duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1})
    db.execute("SET TimeZone = 'UTC'")
    return db


def ordered(table, keys):
    """Rows as lists. Times are their numbers, since Python's have no nanoseconds."""

    def plain(column):
        if pa.types.is_timestamp(column.type) or pa.types.is_duration(column.type):
            unit = pa.timestamp("ns", column.type.tz) if pa.types.is_timestamp(column.type) else pa.duration("ns")
            column = column.cast(unit).cast(pa.int64())
        elif pa.types.is_date(column.type):
            column = column.cast(pa.date32())
        return column.to_pylist()

    rows = zip(*map(plain, table.columns), strict=True)
    return sorted(rows, key=lambda row: [(v is not None, v != v, 0 if v is None or v != v else v) for v in row[:keys]])


def assert_same(got, want, keys):
    got, want = ordered(got, keys), ordered(want, keys)
    assert len(got) == len(want)
    for ours, theirs in zip(got, want, strict=True):
        for a, b in zip(ours, theirs, strict=True):
            if isinstance(a, float) and isinstance(b, float):
                assert math.isclose(a, b, rel_tol=1e-9, abs_tol=1e-9) or a != a and b != b, (ours, theirs)
            else:
                assert a == b, (ours, theirs)


class View:
    """Options are pylance's for the storage, and flags the same for remap."""

    def __init__(self, path, keys="region", aggregates=AGGREGATES, name="v", targets=(), options=None, flags=()):
        self.path, self.keys, self.aggregates, self.name = path, keys, aggregates, name
        self.targets, self.options, self.flags = [str(target) for target in targets], options, flags
        self.key_count = len(keys.split(",")) if keys else 0

    def run(self, command, *extra, code=0):
        return remap("view", command, self.path, self.name, *extra, *self.flags, code=code)

    def create(self, *extra, code=0):
        keys = ["--group-by", self.keys] if self.keys else []
        targets = [word for target in self.targets for word in ("--target", target)]
        return self.run("create", *keys, "--agg", self.aggregates, *targets, *extra, code=code)

    def status(self):
        return self.run("list")["views"][0]

    def query(self, *extra):
        with tempfile.TemporaryDirectory() as folder:
            report = self.run("query", "-o", Path(folder, "out.arrow"), *extra)
            return pa.ipc.open_file(Path(folder, "out.arrow").read_bytes()).read_all(), report

    def open(self, uri, version=None):
        return lance.dataset(uri, version=version, storage_options=self.options)

    def expected(self, version=None):
        db = connect()
        db.register("t", self.open(self.path, version).to_table())
        select = ", ".join(filter(None, [self.keys, self.aggregates]))
        return db.sql(f"SELECT {select} FROM t GROUP BY {self.keys or '()'}").to_arrow_table()

    def check(self, scanned=0, version=None, extra=()):
        """The answer is DuckDB's, with that many fragments scanned, or any number for None."""
        answer, report = self.query(*(["--version", version] if version else []), *extra)
        assert_same(answer, self.expected(version), self.key_count)
        assert scanned is None or report["scanned_fragments"] == scanned, report
        return report

    def check_targets(self, version=None):
        """Every target gives another engine the answer, so it has all state and none twice."""
        report, want = self.run("query", "--sql", *(["--version", version] if version else [])), self.expected(version)
        assert len(report["targets"]) == max(len(self.targets), 1)
        for target in report["targets"]:
            db, ds = connect(), self.open(target["location"])
            ds.validate()
            db.register("state", ds.to_table())
            assert_same(db.sql(report["sql"]).to_arrow_table(), want, self.key_count)
