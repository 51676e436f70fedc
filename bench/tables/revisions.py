"""The commands of this checkout beside those of an earlier revision, whose program BASE_REMAP names.

Both keep the order of the rows, since early revisions do not sort.
"""

import os
from functools import partial
from pathlib import Path

import harness
from harness import Bench, Cost, best_of, clone
from indexes import deferred

OURS, BASE = "this checkout", "the base"
PROGRAMS = {OURS: "remap", BASE: os.environ["BASE_REMAP"]}


def keeping_order(program: str) -> list[str]:
    can_sort = "--keep-order" in harness.run(program, "recluster", "--help")[1]
    return ["--by=key", "--keep-order"] if can_sort else ["--by=key"]


def run(program: str, command: str, table: Path, flags: list[str]) -> Cost:
    copy = clone(table, "copy")
    os.sync()
    return harness.run(program, command, copy, *flags)[0]


def compare(bench: Bench, title: str, command: str, table: Path, *flags: str, by_key: bool = False) -> None:
    sides = {}
    for side, program in PROGRAMS.items():
        key_flags = keeping_order(program) if by_key else []
        sides[side] = partial(run, program, command, table, [*flags, *key_flags])
    costs = best_of(bench.turns, sides)
    bench.report.costs(title, costs)
    bench.report.at_most(f"{title}: CPU, ours / the base's", costs[OURS].cpu / costs[BASE].cpu, 1.05)
    bench.report.at_most(f"{title}: wall time, ours / the base's", costs[OURS].wall / costs[BASE].wall, 1.05)


def moves(bench: Bench, table: Path) -> None:
    compare(bench, f"{table.name}, compaction", "recluster", table, *harness.all_fragments(table))
    compare(bench, f"{table.name}, recluster", "recluster", table, by_key=True)


def all_commands(bench: Bench, table: Path) -> None:
    moves(bench, table)
    compare(bench, f"{table.name}, verify --deep", "verify", table, "--deep")
    compare(bench, f"{table.name}, indexes after a compaction", "indexes", deferred(table))
    reclustered = clone(table, "reclustered")
    harness.remap("recluster", reclustered, *keeping_order("remap"), "--defer")
    compare(bench, f"{table.name}, indexes after a row map", "indexes", reclustered)


def no_index(bench: Bench) -> None:
    moves(bench, harness.scalar_table(bench.folder / "plain", bench.rows(4_000_000), indexes={}))


def scalar(bench: Bench) -> None:
    all_commands(bench, harness.scalar_table(bench.folder / "scalar", bench.rows(4_000_000)))


def search(bench: Bench) -> None:
    all_commands(bench, harness.search_table(bench.folder / "search", bench.rows(500_000)))


if __name__ == "__main__":
    harness.main(__doc__, [no_index, scalar, search])
