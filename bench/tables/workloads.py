"""What happens to a table night after night, and the rows that it must then have."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lance
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import harness
from harness import SCALAR_INDEXES, require

KEYS = 1 << 40
# The first night has too few rows to train more.
PARTITIONS = 8


@dataclass(frozen=True)
class Workload:
    name: str
    nights: int
    # The rows of a night, from its number and their first id. Ids are consecutive.
    append: Callable[[int, int], pa.Table]
    indexes: Mapping[str, str]
    key: str = "key"
    # The rows that are upserted and deleted each night, as shares of its append.
    upserted: float = 0
    deleted: float = 0
    # The column that an upsert changes.
    revised: str = "price"


@dataclass(frozen=True)
class Night:
    number: int
    appended: pa.Table
    upserted: pa.Table
    deleted: list[int]
    # All rows after this night, by id.
    rows: pa.Table

    def apply(self, table: Path, indexes: Mapping[str, str]) -> None:
        if self.number == 0:
            lance.write_dataset(self.appended, table)
            harness.build_indexes(table, indexes, PARTITIONS)
            return
        ds = lance.write_dataset(self.appended, table, mode="append")
        if self.upserted.num_rows:
            ds.merge_insert("id").when_matched_update_all().when_not_matched_insert_all().execute(self.upserted)
        if self.deleted:
            lance.dataset(table).delete(f"id IN ({', '.join(map(str, self.deleted))})")

    def check(self, found: pa.Table) -> None:
        """Fails unless these are exactly the night's rows, in any order."""
        ids, found_ids = self.rows["id"].to_numpy(), found["id"].to_numpy()
        require(np.array_equal(ids, np.sort(found_ids)), f"night {self.number} has other ids")
        positions = np.zeros(ids[-1] + 1, dtype="i8")
        positions[ids] = np.arange(len(ids))
        require(self.rows.take(positions[found_ids]).equals(found), f"night {self.number} has other values")


def nights_of(workload: Workload) -> Iterator[Night]:
    rng = np.random.default_rng(0)
    rows = workload.append(0, 0)
    next_id = rows.num_rows
    yield Night(0, rows, rows.slice(0, 0), [], rows)
    for number in range(1, workload.nights):
        appended = workload.append(number, next_id)
        next_id += appended.num_rows
        upserts, deletes = (int(share * appended.num_rows) for share in (workload.upserted, workload.deleted))
        touched = rows.take(rng.choice(rows.num_rows, upserts + deletes, replace=False))
        upserted = touched.slice(0, upserts)
        upserted = with_column(upserted, workload.revised, pc.add(upserted[workload.revised], 1))
        if touched.num_rows:
            untouched = rows.filter(pc.invert(pc.is_in(rows["id"], touched["id"])))
            rows = pa.concat_tables([untouched, upserted]).sort_by("id")
        rows = pa.concat_tables([rows, appended]).combine_chunks()
        yield Night(number, appended, upserted, touched["id"][upserts:].to_pylist(), rows)


def with_column(rows: pa.Table, name: str, values: Any) -> pa.Table:
    return rows.set_column(rows.schema.get_field_index(name), name, [values] if hasattr(values, "dtype") else values)


def scalar_rows(first: int, count: int) -> pa.Table:
    return pa.table(harness.scalar_rows(first, count))


def equal(nights: int, size: int) -> Workload:
    return Workload(f"equal appends of {size:,}", nights, lambda _, first: scalar_rows(first, size), SCALAR_INDEXES)


def changing(nights: int, size: int) -> Workload:
    name = f"appends of {size:,}, upserts, deletes"
    return Workload(name, nights, equal(nights, size).append, SCALAR_INDEXES, upserted=0.2, deleted=0.3)


def vectors(nights: int, size: int) -> Workload:
    def append(_: int, first: int) -> pa.Table:
        return scalar_rows(first, size).append_column("vector", harness.search_rows(first, size)["vector"])

    return Workload(f"equal appends of {size:,} vectors", nights, append, SCALAR_INDEXES | {"vector": "IVF_PQ"})


def flights(nights: int, rows: pa.Table) -> Workload:
    """The flights arrive in the order of their departures, and are kept by aircraft."""
    rows = with_column(rows.sort_by("time_hour"), "id", np.arange(rows.num_rows))
    # Lance has no timestamps in seconds, and reads them back as it stores them.
    rows = with_column(rows, "time_hour", rows["time_hour"].cast(pa.timestamp("us", "UTC")))
    size = -(-rows.num_rows // nights)
    return Workload(
        "flights, upserts, deletes",
        nights,
        lambda _, first: rows.slice(first, size),
        {"tailnum": "BTREE", "dest": "BITMAP"},
        key="tailnum",
        upserted=0.05,
        deleted=0.02,
        revised="arr_delay",
    )


def timed_rows(first: int, size: int, times: Any) -> pa.Table:
    """Takes keys in nights, with fractions."""
    return with_column(scalar_rows(first, size), "key", (times * KEYS).astype("i8"))


def growing(nights: int, size: int, is_sorted: bool) -> Workload:
    def append(night: int, first: int) -> pa.Table:
        times = night + np.random.default_rng(night).random(size)
        return timed_rows(first, size, np.sort(times) if is_sorted else times)

    return Workload(f"growing key, {'sorted' if is_sorted else 'unsorted'} appends", nights, append, SCALAR_INDEXES)


def late(nights: int, size: int) -> Workload:
    """A tenth of the rows are late by about three nights, and one in a hundred by any time."""

    def append(night: int, first: int) -> pa.Table:
        rng = np.random.default_rng(night)
        times, lot = night + rng.random(size), rng.random(size)
        times = np.where(lot < 0.1, np.abs(times - rng.exponential(3, size)), times)
        return timed_rows(first, size, np.where(lot > 0.99, times * rng.random(size), times))

    return Workload("late rows", nights, append, SCALAR_INDEXES)


def hot(nights: int, size: int) -> Workload:
    """Half of the rows have one key."""

    def append(night: int, first: int) -> pa.Table:
        rows = scalar_rows(first, size)
        is_hot = np.random.default_rng(night).random(size) < 0.5
        return with_column(rows, "key", np.where(is_hot, KEYS // 3, rows["key"].to_numpy()))

    return Workload("a hot key", nights, append, SCALAR_INDEXES)


def varying(nights: int, smallest: int) -> Workload:
    sizes = smallest * 100 ** np.random.default_rng(0).permutation(np.linspace(0, 1, nights))
    name = f"appends of {smallest:,} to {100 * smallest:,}"
    return Workload(name, nights, lambda night, first: scalar_rows(first, int(sizes[night])), SCALAR_INDEXES)
