"""Stock Lance and remap work on one table at the same time, and a model says what it must hold.

SOAK_OPERATIONS and SOAK_SEED choose the run. A seed fixes the operations, but not how the processes overlap.
"""

import base64
import os
import random
import re
from collections import Counter
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
import pytest

from builder import Builder
from maintained import assert_idle, depth, unsorted_rows
from support import SCALAR, add_index, ids, remap, rows, start, stock_cleanup
from views import View

OPERATIONS, SEED = int(os.environ.get("SOAK_OPERATIONS", 80)), int(os.environ.get("SOAK_SEED", 1))
COLUMNS = ["id", "key", "num", "cat", "text", "zone", "vec"]
INDEXES = ["btree", "bitmap", "inverted", "zonemap", "ivf_flat"]
# What stock Lance says when it loses a race, or declines a table with a deferred rewrite.
STOCK_DECLINES = ["conflict", "preempted", "tagged", "pending remaps"]
# Ours: deferring with stable row ids, and adopting a segment whose rows stock has moved without a record.
OUR_REFUSALS = ["keeps no history to translate them", "no record says where its rows went", "neither a record nor"]
POLICY_KEYS = ["--by key", "--by cat,num", "--by key,num --curve hilbert", "--by-index ivf_flat"]
OUR_DATA_FILE = re.compile(r"[0-9a-f]{24}-[0-9a-f]{8}-\d+-[0-9a-f]{12}\.lance")


def note(row):
    """It is long enough that its index is worth splitting."""
    return base64.b64encode(random.Random(row).randbytes(3000)).decode()


def new_rows(first, n):
    return rows(first, n).select(COLUMNS).append_column("note", pa.array(map(note, range(first, first + n))))


class Soak:
    def __init__(self, path, stable):
        self.path, self.stable, self.random = path, stable, random.Random(SEED)
        first = new_rows(0, 1500)
        ds = lance.write_dataset(first, path, max_rows_per_file=150, enable_stable_row_ids=stable)
        for name in INDEXES:
            add_index(ds, name)
        ds.create_scalar_index("note", "BTREE", name="note")
        self.model, self.next_id = {row["id"]: row for row in first.to_pylist()}, 1500
        self.schema, self.tally = first.schema, Counter()
        self.running, self.builders, self.pins = {}, [], []
        # The view's second target lies behind a link, which stands for a mount.
        self.mount, self.away = Path(path).with_name("mount"), False
        self.mount.with_name("disk").mkdir()
        self.mount.with_name("unplugged").touch()
        self.mount.symlink_to("disk")
        targets = [Path(path, "_remap/views/first.lance"), self.mount / "second.lance"]
        self.view = View(path, "cat", "count(*),sum(id),avg(num),min(num),max(text)", targets=targets)
        self.view.create()

    def stock(self, change):
        """Reports whether the change was made."""
        try:
            change(lance.dataset(self.path))
        except Exception as error:
            if not any(word in str(error).lower() for word in STOCK_DECLINES):
                raise
            self.tally[f"stock declined: {str(error)[:50]}"] += 1
            return False
        return True

    def some_rows(self):
        first = self.random.choice(sorted(self.model))
        span, step = self.random.choice([(3, 1), (40, 1), (10**9, 97), (300 * (len(self.model) > 1500) + 1, 1)])
        chosen = [i for i in self.model if first <= i < first + span and (i - first) % step == 0]
        return chosen, f"id >= {first} AND id < {first + span} AND (id - {first}) % {step} = 0"

    def append(self):
        new = new_rows(self.next_id, self.random.randint(1, 120))
        self.next_id += new.num_rows
        if self.stock(lambda ds: ds.insert(new)):
            self.model |= {row["id"]: row for row in new.to_pylist()}

    def delete(self):
        chosen, where = self.some_rows()
        if self.stock(lambda ds: ds.delete(where)):
            for i in chosen:
                del self.model[i]

    def update(self):
        (chosen, where), num = self.some_rows(), self.random.randrange(90, 140)
        if self.stock(lambda ds: ds.update({"num": str(num)}, where=where)):
            for i in chosen:
                self.model[i]["num"] = num

    def compact(self):
        defer = not self.stable and self.random.random() < 0.5
        self.stock(lambda ds: ds.optimize.compact_files(target_rows_per_fragment=600, defer_index_remap=defer))

    def build_index(self):
        self.stock(lambda ds: add_index(ds, self.random.choice(INDEXES), replace=True))

    def optimize_indexes(self):
        self.stock(lambda ds: ds.optimize.optimize_indices())

    def stock_cleanup(self):
        self.stock(lambda ds: stock_cleanup(self.path))
        self.running = dict.fromkeys(self.running, True)

    def background(self, *args):
        self.reap(most=1)
        self.running[start(*args)] = False

    def reap(self, most):
        while len(self.running) > most:
            process = next(iter(self.running))
            error, cleaned_meanwhile = process.communicate()[1], self.running.pop(process)
            # Stock cleanup may take the version that a job without a pin is reading.
            lost_its_files = cleaned_meanwhile and ("no such file" in error or "is missing" in error)
            excused = lost_its_files or self.tally["unplug"] and str(self.mount) in error and "not a directory" in error
            assert process.returncode in [0, 3, 4] or process.returncode == 1 and excused, (process.args, error)
            self.tally[f"remap {process.args[1]}: exit {process.returncode}"] += 1
            if process.returncode == 4:
                assert any(cause in error for cause in OUR_REFUSALS), error

    def recluster(self):
        key = self.random.choice([["--by", "key"], ["--by", "cat,num"], ["--by-index", "ivf_flat"], []])
        extra = self.random.choice([[], [], ["--pin"], ["--defer"] * (self.tally["operations"] > OPERATIONS / 2)])
        options = [*key, "--target-rows", self.random.randint(200, 900), *extra]
        if key == ["--by", "key"] and "--defer" not in extra and self.tally["operations"] % 2:
            options.append("--index-key")
        route = self.random.choice(["sort", "sort in many tasks", "keep order"]) if key else "compact"
        if "--defer" in extra:
            route = "defer"
        self.tally[f"recluster: {route}"] += 1
        if route == "keep order":
            options.append("--keep-order")
        if route == "sort in many tasks":
            # So little memory holds one destination, which makes a plan spill. The recluster goes on from it.
            self.background("job", "plan", self.path, *options, "--memory", "2MiB")
            self.reap(most=0)
        self.background("recluster", self.path, *options)

    def move_a_little(self):
        """It runs alone, so that its fragment is still there. All that follows meets the segments that it split."""
        self.reap(most=0)
        indexed = next(d for d in lance.dataset(self.path).describe_indices() if d.name == "note")
        covered = max((segment.fragment_ids for segment in indexed.segments), key=len)
        fragments = [f for f in lance.dataset(self.path).get_fragments() if f.fragment_id in covered]
        if self.away or not fragments:
            return
        smallest = min(fragments, key=lambda f: f.physical_rows).fragment_id
        job = remap("recluster", self.path, "--by", "num", "--fragments", smallest)["job"]
        self.tally["splits"] += any(index["choice"] == "split" for index in job["indexes"]) if job else 0

    def maintain(self):
        """Half of its runs change the policy."""
        key = self.random.choice(POLICY_KEYS).split()
        sizes = ["--max-depth", self.random.randint(1, 4), "--target-rows", self.random.randint(200, 900)]
        budget = ["--budget", self.random.choice(["none", "4MiB", "12MiB"])]
        self.background("maintain", self.path, *self.random.choice([[], [], budget, [*key, *sizes, *budget]]))

    def settle(self):
        """Whatever came before, runs of maintain bring the table within a policy."""
        assert remap("maintain", self.path, "--by", "key", "--max-depth", 4, "--budget", "none")["due"] is False
        report = assert_idle(self.path)
        assert unsorted_rows(self.path) == 0 and depth(self.path) <= report["depth"]
        assert report["depth"] <= 4 or not report["within_policy"]
        self.check()

    def remap_indexes(self):
        self.background("indexes", self.path)

    def extend(self):
        self.background("indexes", self.path, "--extend")

    def trim(self):
        self.background("trim", self.path, "--older-than", "0s")

    def cleanup(self):
        self.background("cleanup", self.path, "--delete", "--older-than", "0s")

    def pin(self):
        """Pins a version, or checks that an earlier one still has its rows, and releases it."""
        if len(self.pins) < 2:
            pin = remap("pin", "add", self.path, "--ttl", "1h")
            self.pins.append((pin, self.expected()))
            return
        pin, expected = self.pins.pop(0)
        assert lance.dataset(self.path, version=pin["source_version"]).to_table().sort_by("id").equals(expected)
        remap("pin", "release", self.path, pin["id"])

    def build_on_a_pin(self):
        if not self.builders:
            self.builders.append(Builder(self.path, self.random.choice(INDEXES)))
            return
        builder = self.builders.pop()
        self.background("indexes", self.path, "--adopt", builder.file, "--release", builder.pin)
        self.reap(most=0)
        remap("pin", "release", self.path, builder.pin)

    def refresh_view(self):
        self.background("view", "refresh", self.path)

    def mount_on(self, name):
        self.mount.with_name("next").symlink_to(name)
        self.mount.with_name("next").replace(self.mount)

    def unplug(self):
        """Takes a target away, under a recluster and whatever else is running, until the next check of the view."""
        self.recluster()
        self.mount_on("unplugged")
        self.away = True
        self.tally["unplug"] += 1

    def check_view(self):
        self.view.check(scanned=None)
        listed = self.view.run("list")
        fragments = [f.metadata for f in lance.dataset(self.path, version=listed["version"]).get_fragments()]
        theirs = [f for f in fragments if f.deletion_file or not OUR_DATA_FILE.fullmatch(f.files[0].path)]
        for target in listed["views"][0]["targets"]:
            # A cleanup without a grace period may take a target's version from under its reader.
            assert "error" not in target or self.away or any("cleanup" in p.args for p in self.running), target
            if "error" not in target:
                assert target["lag"]["rows"] <= sum(f.num_rows for f in theirs), "a fragment of ours has no state"
                self.tally["checks of state for our fragments"] += len(theirs) < len(fragments)
        self.mount_on("disk")
        self.away = False

    def expected(self):
        return pa.Table.from_pylist([self.model[i] for i in sorted(self.model)], self.schema)

    def key(self, row):
        return self.model[row]["key"]

    def check(self):
        ds = lance.dataset(self.path)
        assert ds.to_table().sort_by("id").equals(self.expected())
        for name in ["btree", "bitmap", "zonemap"]:
            scans = [ds.scanner(columns=["id"], filter=SCALAR[name][2], use_scalar_index=use) for use in [True, False]]
            assert ids(scans[0]) == ids(scans[1]), name
            self.tally["queries that used an index"] += f"@{name}" in scans[0].explain_plan()
        assert ids(ds.scanner(columns=["id"], filter="key = 8")) == [i for i in sorted(self.model) if self.key(i) == 8]
        assert ids(ds.scanner(columns=["id"], filter="note < 'B'")) == [
            i for i in sorted(self.model) if self.model[i]["note"] < "B"
        ]
        found = ids(ds.scanner(columns=["id"], full_text_query="word7"))
        assert found == [i for i in sorted(self.model) if self.model[i]["text"].startswith("word7 ")]
        query = {"column": "vec", "q": np.full(16, 0.3), "k": 10}
        nearest = [
            ids(ds.scanner(columns=["id"], nearest=query | how)) for how in [{"nprobes": 4}, {"use_index": False}]
        ]
        assert nearest[0] == nearest[1]


WEIGHTS = {
    Soak.append: 5,
    Soak.delete: 4,
    Soak.update: 2,
    Soak.compact: 1,
    Soak.build_index: 1,
    Soak.optimize_indexes: 1,
    Soak.stock_cleanup: 1,
    Soak.recluster: 4,
    Soak.maintain: 4,
    Soak.remap_indexes: 2,
    Soak.extend: 3,
    Soak.trim: 1,
    Soak.cleanup: 1,
    Soak.pin: 1,
    Soak.build_on_a_pin: 1,
    Soak.refresh_view: 1,
}


@pytest.mark.parametrize("stable", [False, True])
def test_soak(path, stable):
    soak = Soak(path, stable)
    try:
        for step in range(1, OPERATIONS + 1):
            if step % 8 == 1:
                soak.move_a_little()
            (operation,) = soak.random.choices(list(WEIGHTS), WEIGHTS.values())
            print(step, operation.__name__)
            operation(soak)
            soak.tally.update(["operations", operation.__name__])
            soak.check()
            if step % 5 == 0:
                soak.check_view()
            if step % 30 == 10:
                soak.unplug()
            if step % 20 == 0:
                assert remap("verify", path, "--deep")["ok"]
    finally:
        soak.reap(most=0)
        print(f"seed {SEED}:", *(f"{n:6} {what}" for what, n in sorted(soak.tally.items())), sep="\n")
    soak.check()
    soak.mount_on("disk")
    soak.view.run("refresh")
    soak.settle()
    soak.view.check_targets()
    assert soak.tally["checks of state for our fragments"]
    assert remap("verify", path, "--deep")["ok"]
    assert soak.tally["remap recluster: exit 0"] > OPERATIONS / 50
    assert soak.tally["remap maintain: exit 0"] > OPERATIONS / 50
    assert soak.tally["extend"] and soak.tally["splits"]
    assert all(soak.tally[f"recluster: {route}"] for route in ["sort", "sort in many tasks", "keep order"])
    assert soak.tally["queries that used an index"] > OPERATIONS
