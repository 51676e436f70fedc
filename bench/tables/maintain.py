"""`remap maintain` over 100 nights of appends, upserts and deletes, beside pylance and LanceDB.

pylance either runs compact_files and optimize_indices, or sorts, overwrites and rebuilds the indexes. The
second is the fully sorted copy that lookups are compared with. Bytes written are those of the files that
appear in the table's folder, without the appends and upserts themselves. Rows, indexed answers and depth
are checked with pylance after every night. --scale also shortens the replay, to no fewer than 8 nights.

LANCEDB_PYTHON names a Python that has LanceDB, and MAINTAIN_CHART a file for the chart.
"""

import os
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import mean

import lance
import numpy as np
import pyarrow as pa

import harness
import sorting
import workloads
from harness import MIB, Bench, Cost, measured_here
from maintain_chart import Point, chart
from maintain_clock import let_a_day_pass
from maintain_idle import idle, idle_in_bucket
from replay import BLOCK_SIZES, FOLDERS, Side, Step, lookups_of, replay
from workloads import Night, Workload

DEPTH = 4
# The rows that lookups find. The chart has the second.
WIDTHS = (1, 200, 2000)
MAINTAIN, OPTIMIZE = "remap maintain", "LanceDB's optimize"
# The default of cleanup_old_versions.
STOCK_KEPT_NIGHTS = 14


def nights(bench: Bench) -> int:
    return min(max(round(100 * bench.scale), 8), 100)


def maintain(workload: Workload, *flags: object) -> Step:
    """Only the first night has flags."""
    policy = ["--by", workload.key, *flags]
    return lambda table, night: harness.remap("maintain", table, *([] if night else policy))


def ours(workload: Workload, *flags: object, depth: int = DEPTH) -> Side:
    return Side(f"remap, depth {depth}", {MAINTAIN: maintain(workload, "--max-depth", depth, *flags)})


def compacting() -> Side:
    def compact(table: Path) -> None:
        lance.dataset(table).optimize.compact_files()
        lance.dataset(table).optimize.optimize_indices()

    return Side("pylance: compact and optimize", {"compact": lambda table, _: measured_here(compact, table)})


def rebuilding(workload: Workload, first_night: int = 0) -> Side:
    def rebuild(table: Path, _: int) -> Cost:
        return measured_here(sorting.sort_and_rebuild, table, workload.indexes, workload.key)

    return Side("pylance: sort and rebuild", {"rebuild": rebuild}, first_night)


@contextmanager
def lancedb() -> Iterator[Step]:
    """The step's cost is only that of waiting for LanceDB's process."""
    command = [os.environ["LANCEDB_PYTHON"], str(Path(__file__).with_name("lancedb_optimize.py"))]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def optimize(table: Path) -> None:
            assert process.stdin and process.stdout
            print(table, file=process.stdin, flush=True)
            harness.require(process.stdout.readline(), "LanceDB's optimize failed")

        yield lambda table, _: measured_here(optimize, table)


def print_writes(workload: Workload, sides: Sequence[Side]) -> None:
    loaded = sides[0]
    print(f"\n{workload.name}: {workload.nights} nights load {loaded.loaded_rows:,} rows", end="")
    print(f" in {loaded.loaded_bytes / MIB:.0f} MiB")
    print(f"{'':32}{'times written':>16}{'MiB written':>45}{'worst night':>36}")
    print(f"{'':32}{'rows':>8}{'indexes':>8}", *(f"{name:>8}" for name in [*FOLDERS, "other", "process"]), end="")
    print(f"{'depth':>6}{'unsorted':>10}{'unindexed':>10}{'segments':>10}")
    for side in sides:
        written, worst = side.bytes(), side.worst()
        # What the process wrote also has its temporary files.
        sizes = [*(written[name] for name in [*FOLDERS, "other"]), sum(w.cost.written for w in side.all_written())]
        print(f"  {side.name:<30}{side.times_written():8.2f}{written['_indices'] / side.index_bytes:8.2f}", end=" ")
        print(*(f"{size / MIB:8.1f}" for size in sizes), end="")
        print(f"{worst.depth:6}{worst.unsorted_rows:10}{worst.unindexed_rows:10}{worst.segments:10}", flush=True)


def read_ratios(side: Side, copy: Side, kind: str, block_size: int) -> list[float]:
    pairs = zip(side.reads[kind, block_size], copy.reads[kind, block_size], strict=True)
    return [read / least for read, least in pairs]


def print_reads(sides: Sequence[Side], copy: Side) -> None:
    for kind, block_size in copy.reads:
        title = f"{kind}, blocks of {block_size >> 10} KiB"
        print(f"{title:<32}{'mean KiB':>10}{'over the copy: mean':>21}{'worst':>8}{'night':>7}", end="")
        print(f"{'nights above ' + str(DEPTH):>16}")
        for side in sides:
            ratios = read_ratios(side, copy, kind, block_size)
            print(f"  {side.name:<30}{mean(side.reads[kind, block_size]) / 1024:10.0f}{mean(ratios):21.2f}", end="")
            print(f"{max(ratios):8.2f}{np.argmax(ratios) + 1:7}{sum(r > DEPTH for r in ratios):16}", flush=True)


def check_shape(title: str, side: Side, depth: int = DEPTH) -> None:
    """These are promises at any scale."""
    worst = side.worst()
    harness.require(worst.depth <= depth and worst.unsorted_rows == 0, f"{title}: {side.name} has {worst}")
    harness.require(worst.segments <= depth + 1 and worst.unindexed_rows == 0, f"{title}: {side.name} has {worst}")


def judge_writes(bench: Bench, title: str, side: Side) -> None:
    bench.report.at_most(f"{title}: times a row is written", side.times_written(), 5)
    bench.report.at_most(f"{title}: index bytes / final size", side.bytes()["_indices"] / side.index_bytes, 7)


def judge_reads(bench: Bench, title: str, side: Side, copy: Side) -> None:
    for kind, block_size in copy.reads:
        worst = max(read_ratios(side, copy, kind, block_size))
        bench.report.at_most(f"{title}: {kind}, {block_size >> 10} KiB / sorted copy, worst", worst, 4)


def alone(bench: Bench, workload: Workload, *flags: object) -> Side:
    side = ours(workload, *flags)
    replay(bench.folder, workload, [side])
    print_writes(workload, [side])
    check_shape(workload.name, side)
    return side


def beside_pylance(bench: Bench, workload: Workload, depths: Sequence[int]) -> tuple[dict[int, Side], list[Side]]:
    by_depth = {depth: ours(workload, depth=depth) for depth in depths}
    copy = rebuilding(workload)
    stock = [compacting(), copy]
    sides = [*by_depth.values(), *stock]
    replay(bench.folder, workload, sides, WIDTHS)
    print_writes(workload, sides)
    print_reads(sides, copy)
    for depth, side in by_depth.items():
        check_shape(workload.name, side, depth)
    judge_reads(bench, workload.name, by_depth[DEPTH], copy)
    return by_depth, stock


def equal(bench: Bench) -> None:
    size = bench.rows(15_000)
    workload = workloads.equal(nights(bench), size)
    by_depth, stock = beside_pylance(bench, workload, [1, 2, DEPTH, 8])
    judge_writes(bench, workload.name, by_depth[DEPTH])

    def point(side: Side) -> Point:
        read = mean(side.reads[f"{WIDTHS[1]} rows", sorting.BLOCK_SIZE])
        return Point(side.name, side.bytes().total() / MIB, read / 1024)

    subtitle = f"{workload.nights} nightly appends of {size:,} rows with three indexes; lookups of {WIDTHS[1]} rows"
    drawn = chart(subtitle + " by key. Lower left is better.", [*map(point, by_depth.values())], [*map(point, stock)])
    Path(os.environ.get("MAINTAIN_CHART", bench.folder / "chart.svg")).write_text(drawn)


def flights(bench: Bench) -> None:
    beside_pylance(bench, workloads.flights(nights(bench), sorting.flights(bench)), [DEPTH])


def changing(bench: Bench) -> None:
    beside_pylance(bench, workloads.changing(nights(bench), bench.rows(5_000)), [DEPTH])


def print_fragment_reads(bench: Bench, name: str, rows: pa.Table, key: str, sizes: Sequence[int]) -> None:
    print(f"\n{name}, 200 rows of one sorted fragment: KiB / requests, with gaps of 64 and of 4 KiB joined")
    for size in sizes:
        some = rows.slice(0, bench.rows(size))
        queries = lookups_of(Night(0, some, some.slice(0, 0), [], some), key, [200])["200 rows"].queries
        for writer in ["remap", "pylance"]:
            table = bench.folder / f"{name}-{size}-{writer}.lance"
            lance.write_dataset(some if writer == "remap" else some.sort_by(key), table)
            harness.build_indexes(table, {key: "BTREE"})
            if writer == "remap":
                harness.remap("maintain", table, "--by", key)
            print(f"  {some.num_rows:8,} rows by {writer:<8}", end="")
            for block_size in BLOCK_SIZES:
                read, requests, _ = sorting.traffic(table, queries, block_size)
                print(f"{read / len(queries) / 1024:8.0f} / {requests / len(queries):4.1f}", end="")
            print()


def small_fragments(bench: Bench) -> None:
    """Shows what bounds lookups: Lance reads across small gaps, and so reads most of a small fragment."""
    sizes = [3_000, 15_000, 30_000, 100_000, 300_000]
    print_fragment_reads(bench, "synthetic", workloads.scalar_rows(0, bench.rows(sizes[-1])), "key", sizes)
    print_fragment_reads(bench, "flights", sorting.flights(bench), "tailnum", sizes)


def four_runs(bench: Bench) -> None:
    """Shows from which size of a night a table at its full depth keeps to the target for lookups."""
    print(f"\n{DEPTH} runs of 15, 4, 2 and 1 nights: bytes over the sorted copy's, with gaps of 64 and of 4 KiB joined")
    for size in [bench.rows(15_000), bench.rows(100_000)]:
        table, copy = (bench.folder / f"{name}-{size}.lance" for name in ["runs", "copy"])
        rows = workloads.scalar_rows(0, 22 * size)
        for first, end in [(0, 15), (15, 19), (19, 21), (21, 22)]:
            lance.write_dataset(rows[first * size : end * size], table, mode="append" if first else "create")
            if not first:
                harness.build_indexes(table, harness.SCALAR_INDEXES)
            harness.remap("maintain", table, "--by", "key")
        lance.write_dataset(rows.sort_by("key"), copy)
        harness.build_indexes(copy, harness.SCALAR_INDEXES)
        for kind, asked in lookups_of(Night(0, rows, rows.slice(0, 0), [], rows), "key", WIDTHS).items():
            print(f"  {size:8,} rows a night, {kind:<12}", end="")
            for block_size in BLOCK_SIZES:
                read, least = (sorting.traffic(one, asked.queries, block_size)[0] for one in [table, copy])
                print(f"{read / least:8.2f}", end="")
            print()


def vectors(bench: Bench) -> None:
    workload = workloads.vectors(nights(bench), bench.rows(3_000))
    judge_writes(bench, workload.name, alone(bench, workload))


def growing(bench: Bench) -> None:
    size = bench.rows(5_000)
    for is_sorted in [False, True]:
        workload = workloads.growing(nights(bench), size, is_sorted)
        side = alone(bench, workload, "--target-rows", size)
        bench.report.at_most(f"{workload.name}: times a row is written", side.times_written(), 1.1)


def uneven(bench: Bench) -> None:
    size = bench.rows(5_000)
    count = nights(bench)
    for workload in [workloads.varying(count, size // 20), workloads.hot(count, size), workloads.late(count, size)]:
        alone(bench, workload, "--target-rows", 4 * size)


def a_day_apart(workload: Workload, kept_nights: int | None = None) -> Side:
    """Has each run do the chores of a real night. Stock cleanup leaves the versions of so many nights, or all."""
    run = maintain(workload)
    first_versions: list[int] = []

    def step(table: Path, night: int) -> Cost:
        first_versions.append(lance.dataset(table).version)
        if night:
            let_a_day_pass(table)
        if kept_nights and night >= kept_nights:
            ds = lance.dataset(table)
            ds.cleanup_old_versions(retain_versions=ds.version - first_versions[-kept_nights - 1] + 1)
        return run(table, night)

    name = f"versions of {kept_nights} nights" if kept_nights else "all versions"
    return Side(name, {MAINTAIN: step}, keeps_versions=True)


def processor_time(bench: Bench) -> None:
    """With all versions a run looks for litter seldom and long, and beside stock cleanup each night."""
    workload = workloads.equal(nights(bench), bench.rows(50_000))
    last = workload.nights // 5
    sides = [a_day_apart(workload), a_day_apart(workload, STOCK_KEPT_NIGHTS)]
    copy = rebuilding(workload, workload.nights - last)
    replay(bench.folder, workload, [*sides, copy])
    print_writes(workload, sides)
    seconds = {side.name: mean(w.cost.cpu for w in side.all_written()[-last:]) for side in [*sides, copy]}
    print(f"CPU seconds a night, over the last {last}:", ", ".join(f"{n} {s:.3f}" for n, s in seconds.items()))
    for side in sides:
        title = f"{workload.name}, {side.name}"
        check_shape(title, side)
        judge_writes(bench, title, side)
        bench.report.at_least(f"{title}: CPU, rebuild / maintain", seconds[copy.name] / seconds[side.name], 20)


def lancedb_reads_config(bench: Bench, optimize: Step) -> bool:
    """Whether it leaves fragments alone that are of the size that maintain has put in the table's config."""
    table = bench.folder / "config.lance"
    lance.write_dataset(workloads.scalar_rows(0, 4000), table)
    harness.remap("maintain", table, "--by", "key", "--target-rows", 1000)
    optimize(table, 0)
    return len(lance.dataset(table).get_fragments()) == 4


def with_lancedb(bench: Bench) -> None:
    workload = workloads.equal(nights(bench), bench.rows(15_000))
    without = ours(workload)
    with lancedb() as optimize:
        print(f"\nLanceDB follows the table's lance.compaction config: {lancedb_reads_config(bench, optimize)}")
        before = Side("optimize, then maintain", {OPTIMIZE: optimize, MAINTAIN: maintain(workload)})
        after = Side("maintain, then optimize", {MAINTAIN: maintain(workload), OPTIMIZE: optimize})
        replay(bench.folder, workload, [without, before, after])
    print_writes(workload, [without, before, after])
    check_shape(workload.name, before)
    usual = without.bytes().total()
    for side in [before, after]:
        for step in side.steps:
            sizes = ", ".join(f"{name} {side.bytes(step)[name] / MIB:.0f}" for name in FOLDERS)
            print(f"  {side.name}: MiB by {step}: {sizes}")
        bench.report.at_most(f"{side.name}: remap's bytes / without", side.bytes(MAINTAIN).total() / usual, 2)
        bench.report.at_most(f"{side.name}: bytes of both / without", side.bytes().total() / usual, 2)


if __name__ == "__main__":
    replays = [equal, flights, changing, vectors, growing, uneven, processor_time, with_lancedb]
    harness.main(__doc__, [*replays, small_fragments, four_runs, idle, idle_in_bucket])
