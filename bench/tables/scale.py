"""One job at two sizes, with a process for each task, and what its costs mean for 1 billion rows on 256 workers.

The table has five random 64-bit columns in fragments of 2^20 rows, 5% deleted, and one BTREE. For 1 billion rows,
what one task does alone is extended in a straight line, and so is the cost of a row to the index tasks. A row costs
the other stages what it does at the larger size, which if anything makes them too short.
At full scale this needs 35 GB of disk.
"""

import json
import math
import os
import shutil
import statistics
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import harness
from harness import MIB, Bench, Cost

COLUMNS = ["id", "key", "a", "b", "c"]
INDEXES = {"key": "BTREE"}
BY = "a"
SMALL, LARGE, GOAL = 20_000_000, 200_000_000, 1_000_000_000
FRAGMENT_ROWS = 1 << 20
WORKERS = 256
MEMORY = 512 * MIB
# A billion rows have 256 of these.
TASK_BYTES = 146 * MIB
STAGES = ["label", "scatter", "write", "index", "join"]
# The one task that joins a small map, and the step of the many that share a large one. They run beside the index tasks.
MAP, SHARED_MAP = "map-0", "map"
MOST_MAP_TASKS = 64


def make_rows(first: int, n: int) -> pa.RecordBatch:
    rng = np.random.default_rng(first)
    return pa.record_batch({name: rng.integers(0, 1 << 62, n) for name in COLUMNS})


def build(bench: Bench, rows: int) -> Path:
    """SCALE_TABLES may name a folder that keeps the tables from one run to the next."""
    table = Path(os.environ.get("SCALE_TABLES", bench.folder)) / f"{rows}.lance"
    if not table.exists():
        harness.build_table(table, make_rows, rows, math.ceil(rows / (FRAGMENT_ROWS * bench.scale)), INDEXES)
    return table


def content(table: Path) -> tuple[int, int]:
    """The rows, and a sum over them that depends on which values share a row."""
    rows, total = 0, 0
    for batch in lance.dataset(table).to_batches(batch_size=1 << 18, batch_readahead=2, fragment_readahead=1):
        mixed = batch[COLUMNS[0]]
        for name in COLUMNS[1:]:
            mixed = pc.add(pc.multiply(mixed, batch[name]), 1)
        rows += len(batch)
        total += int(mixed.to_numpy().sum())
    return rows, total % (1 << 64)


def check(table: Path, wanted: tuple[int, int]) -> None:
    harness.require(content(table) == wanted, "the rows differ")
    harness.check_indexes(table, INDEXES)


@dataclass(frozen=True)
class Sizes:
    """The options of a job at the benchmark's scale."""

    target_rows: int
    task_bytes: int

    @classmethod
    def of(cls, bench: Bench) -> "Sizes":
        return cls(int(FRAGMENT_ROWS * bench.scale), int(TASK_BYTES * bench.scale))


Steps = dict[str, list[Cost]]


def run_as_shards(table: Path, sizes: Sizes, flags: Sequence[str]) -> Steps:
    """Returns the cost of each process: of the plan, of each stage, of each other kind of task, and of the commit."""
    limits = ["--threads=1", f"--memory={MEMORY}"]
    options = [f"--by={BY}", f"--target-rows={sizes.target_rows}", f"--task-size={sizes.task_bytes}"]
    cost, printed = harness.run("remap", "job", "plan", table, *options, *flags, *limits, "--json")
    steps: Steps = {"plan": [cost]}
    tasks = json.loads(printed)["jobs"][0]["tasks"]

    def work(stage: str, shard: int, shards: int) -> Cost:
        return harness.remap("job", "work", table, f"--stage={stage}", f"--shard={shard}/{shards}", *limits)

    for stage in STAGES:
        names = [task["name"] for task in tasks if task["stage"] == stage]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            running = [pool.submit(work, stage, shard, len(names)) for shard in range(len(names))]
        for name, shard in zip(names, running, strict=True):
            step = MAP if name == MAP else name.split("-")[0]
            steps.setdefault(step, []).append(shard.result())
    steps["commit"] = [harness.remap("job", "commit", table, *limits)]
    return steps


def cpu_of(steps: Steps) -> float:
    return sum(cost.cpu for costs in steps.values() for cost in costs)


def user_of(steps: Steps) -> float:
    return sum(cost.cpu - cost.kernel for costs in steps.values() for cost in costs)


def print_steps(rows: int, steps: Steps, table_bytes: int) -> None:
    print(f"\n{rows:,} rows, {table_bytes / 1e9:.2f} GB")
    of_times = f"{'CPU s':>9}{'kernel s':>10}{'ns a row':>10}{'median s':>10}"
    print(f"{'':10}{'tasks':>6}{of_times}{'peak MiB':>10}{'read':>7}{'written':>9}")
    together = [cost for costs in steps.values() for cost in costs]
    for name, costs in (steps | {"all": together}).items():
        cpu = sum(cost.cpu for cost in costs)
        kernel = sum(cost.kernel for cost in costs)
        median = statistics.median(cost.cpu for cost in costs)
        peak = max(cost.peak for cost in costs) / MIB
        read = sum(cost.read for cost in costs) / table_bytes
        written = sum(cost.written for cost in costs) / table_bytes
        times = f"{cpu:9.2f}{kernel:10.2f}{cpu / rows * 1e9:10.1f}{median:10.3f}"
        print(f"{name:10}{len(costs):6}{times}{peak:10.0f}{read:7.2f}{written:9.2f}", flush=True)


def share_alone(small: Steps, large: Steps) -> float:
    """Returns the part of the goal's time in which only one task runs."""

    def extended(at_small: float, at_large: float) -> float:
        return at_large + max(at_large - at_small, 0) * (GOAL - LARGE) / (LARGE - SMALL)

    def total(steps: Steps, step: str) -> float:
        return sum(cost.cpu for cost in steps[step])

    def in_parallel(step: str) -> float:
        row_seconds = total(large, step) / LARGE
        if step == "index":  # each of its tasks passes over the whole row map
            row_seconds = extended(total(small, step) / SMALL, row_seconds)
        tasks = len(large[step]) * GOAL // LARGE
        return row_seconds * GOAL / min(tasks, MOST_MAP_TASKS if step == SHARED_MAP else WORKERS)

    of_index_stage = [step for step in ["index", "spills", SHARED_MAP] if step in large]
    # A job with no parts to copy has no tasks in the join stage.
    whole_stages = [step for step in ["label", "scatter", "write", "join"] if step in large]
    single = [step for step in ["plan", MAP, "commit"] if step in large]
    seconds = {step: in_parallel(step) for step in [*whole_stages, *of_index_stage]}
    seconds |= {step: extended(total(small, step), total(large, step)) for step in single}
    print(f"\n{GOAL:,} rows on {WORKERS} workers, in seconds:")
    print(", ".join(f"{step} {taken:.2f}" for step, taken in seconds.items()))
    index_stage = max(seconds[step] for step in of_index_stage)
    alone = seconds["plan"] + max(seconds.get(MAP, 0) - index_stage, 0) + seconds["commit"]
    return alone / (alone + index_stage + sum(seconds[stage] for stage in whole_stages))


def run_once(bench: Bench, full: int, flags: Sequence[str], checked: bool) -> Steps:
    original = build(bench, bench.rows(full))
    table = harness.clone(original, "moved.lance")
    os.sync()
    steps = run_as_shards(table, Sizes.of(bench), flags)
    if checked:
        check(table, content(original))
    shutil.rmtree(table)
    return steps


def compare_sizes(bench: Bench, name: str, *flags: str) -> None:
    """The small job is at the mercy of noise, so it runs before and after the large one. The median counts."""
    print(f"\n== {name}")
    turns: dict[int, list[Steps]] = {SMALL: [], LARGE: []}
    for full in [SMALL, LARGE, SMALL] * bench.turns + [SMALL]:
        turns[full].append(run_once(bench, full, flags, checked=not turns[full]))
    small, large = (sorted(turns[full], key=cpu_of)[len(turns[full]) // 2] for full in (SMALL, LARGE))
    for full, steps in ((SMALL, small), (LARGE, large)):
        print_steps(bench.rows(full), steps, harness.folder_bytes(build(bench, bench.rows(full)) / "data"))
        print("CPU s of each turn:", ", ".join(f"{cpu_of(turn):.1f}" for turn in turns[full]))
    print(f"\nWithout the kernel's time, ten times the rows take {user_of(large) / user_of(small):.1f} times as long.")
    peak = max(cost.peak for costs in large.values() for cost in costs)
    alone = share_alone(small, large)
    bench.report.at_most(f"{name}: processor time at ten times the rows", cpu_of(large) / cpu_of(small), 11)
    bench.report.at_most(f"{name}: highest peak / --memory", peak / MEMORY, 1)
    bench.report.at_most(f"{name}: % of the time with one task, at 1 billion rows", 100 * alone, 10)


def shards(bench: Bench) -> None:
    compare_sizes(bench, "sorted")


def keep_order(bench: Bench) -> None:
    compare_sizes(bench, "--keep-order", "--keep-order")


def ranges(bench: Bench) -> None:
    """No task copies entries, so this shows what the copy costs."""
    compare_sizes(bench, "--keep-order --btree-ranges", "--keep-order", "--btree-ranges")


def machine_cpu() -> float:
    """The seconds that all processes have used, since Ray's workers are not our children."""
    user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
    return (user + nice + system) / os.sysconf("SC_CLK_TCK")


def on_ray(bench: Bench) -> None:
    # Only this part needs Ray and the wheel.
    import rowremap
    from cluster import ray_cluster

    sizes, used = Sizes.of(bench), {}
    resources = rowremap.Resources(memory=MEMORY)
    for full in (SMALL, LARGE):
        original = build(bench, bench.rows(full))
        table = harness.clone(original, "moved.lance")
        with ray_cluster():
            os.sync()
            cpu, started = machine_cpu(), time.perf_counter()
            rowremap.recluster(
                str(table), by=BY, target_rows=sizes.target_rows, task_size=sizes.task_bytes, resources=resources
            )
            used[full] = machine_cpu() - cpu
            wall = time.perf_counter() - started
        print(f"\n{bench.rows(full):,} rows on Ray: {used[full]:.1f} CPU s with Ray's own, {wall:.1f} s", flush=True)
        check(table, content(original))
        shutil.rmtree(table)
    bench.report.at_most("processor time at ten times the rows, on Ray", used[LARGE] / used[SMALL], 11)


if __name__ == "__main__":
    harness.main(__doc__, [shards, keep_order, ranges, on_ray])
