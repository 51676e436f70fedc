"""The real binary under kill -9, its system calls, and a stream of commits by others."""

import os
import random
import re
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lance
import pytest

from support import Recluster, add_index, check_indexes, content, remap, rows, start

NAMES = ["btree", "bitmap"]
BY_KEY = ["--by", "key", "--target-rows", 400]
SPILLED = ["--by", "key", "--target-rows", 100, "--memory", "16MiB"]


def make_narrow_table(path):
    ds = lance.write_dataset(narrow(0, 2000), path, max_rows_per_file=500)
    ds.delete("id % 50 = 1")
    for name in NAMES:
        add_index(ds, name)
    return ds


def narrow(first, n):
    return rows(first, n).select(["id", "key", "num", "cat"])


def after(*first, then):
    def prepare(path):
        for args in first:
            remap(*args[: 1 + (args[0] == "job")], path, *args[1 + (args[0] == "job") :])
        return [then[0], path, *then[1:]]

    return prepare


def after_a_night(path):
    """The run has a policy to store, rows to sort, and others only to index. Its lock does not hold up the next."""
    remap("maintain", path, *BY_KEY)
    lance.dataset(path).insert(narrow(2000, 400).sort_by("key"))
    lance.dataset(path).insert(narrow(2400, 100))
    return ["maintain", path, "--max-depth", 3, "--lease", "100ms"]


KILLS = int(os.environ.get("KILLS", 200))
# Each prepares a table and returns the command to kill, and has its share of 200 kills.
KILLED = {
    "sort": (after(then=["recluster", *BY_KEY]), 25),
    "sort in many tasks": (after(then=["recluster", *SPILLED]), 25),
    "keep order": (after(then=["recluster", *BY_KEY, "--keep-order"]), 20),
    "pinned": (after(then=["recluster", *SPILLED, "--keep-order", "--pin"]), 20),
    "maintain": (after_a_night, 20),
    "indexes": (after(["recluster", *BY_KEY, "--defer"], then=["indexes"]), 25),
    "publish": (lambda path: ["publish", *Recluster(lance.dataset(path)).arguments()], 25),
    "trim": (after(["recluster", *BY_KEY], then=["trim", "--older-than", "0s"]), 20),
    "cleanup": (
        after(
            ["job", "plan", *BY_KEY, "--pin", "--lease", "1ns"],
            ["job", "work", "--lease", "1ns"],
            then=["cleanup", "--delete", "--older-than", "0s"],
        ),
        20,
    ),
}


def linked_copy(source, target):
    shutil.rmtree(target, ignore_errors=True)
    return shutil.copytree(source, target, copy_function=os.link)


def wait_for_first_write(process, path):
    """The start of the process is no moment worth a kill."""
    leases = Path(path, "_remap", "leases")
    changed = leases.exists() and leases.stat().st_mtime_ns
    while process.poll() is None and (leases.exists() and leases.stat().st_mtime_ns) == changed:
        time.sleep(0.0002)


@pytest.mark.parametrize("name", KILLED)
def test_kill_at_random_moments(path, name):
    make_narrow_table(path)
    (prepare, share), moments = KILLED[name], random.Random(name)
    command, kills = prepare(path), max(share * KILLS // 200, 1)
    want = content(path)
    template, duration = linked_copy(path, f"{path}.template"), None
    while kills:
        linked_copy(template, path)
        process = start(*command)
        wait_for_first_write(process, path)
        started = time.monotonic()
        if duration:
            time.sleep(moments.uniform(0, duration))
            process.kill()
        error = process.communicate()[1]
        if process.returncode == 0:
            duration = time.monotonic() - started
            continue
        assert process.returncode == -9, error
        kills, duration = kills - 1, duration * 1.1
        assert remap("verify", path, "--deep")["ok"] and content(path).equals(want)
        assert all(tag.startswith("remap-pin-") for tag in lance.dataset(path).tags.list())
        remap(*command)
        assert content(path).equals(want) and remap("job", "status", path)["jobs"] == []
        check_indexes(path, NAMES)


def test_all_that_a_manifest_names_is_synced_before_it(path, tmp_path):
    """The model of a crash in the Go tests takes a committed file to be durable. This shows that it is."""
    make_narrow_table(path)
    trace = tmp_path / "trace"
    calls = "trace=fsync,linkat,renameat,renameat2,mkdirat"
    # A report of a signal or an exit would split the line of a call that is under way.
    strace = ["strace", "-f", "-z", "-y", "-qq", "-s", "999", "-e", "signal=none", "-e", calls, "-o", trace]
    process = start("recluster", path, *BY_KEY, "--pin", under=strace)
    assert process.communicate() and process.returncode == 0
    text = trace.read_text()
    made = re.findall(r"^\d+ +(\w+)\((.*)\) += 0$", text, re.M)
    assert len(made) == len(re.findall(r"^\d+ +\w+\(", text, re.M)), text
    synced, unsynced, manifests = set(), set(), 0
    for call, arguments in made:
        names = re.findall(r'"(.*?)"', arguments) or re.findall("<(.*)>", arguments)
        if call == "fsync":
            synced.add(names[0])
            unsynced.discard(names[0])
            continue
        if names[-1].endswith(".manifest"):
            assert names[0] in synced and not unsynced
            manifests += 1
        unsynced |= {os.path.dirname(names[-1]), *names[:-1]} - (synced & {names[0]})
    assert manifests == 3 and len(synced) > 20 and not unsynced


@pytest.mark.parametrize("extra", [[], ["--keep-order"], ["--defer"]])
def test_a_steady_stream_of_appends_and_deletes_does_not_starve_a_job(path, extra):
    ds = make_narrow_table(path)
    expected, stop, batch = set(content(path)["id"].to_pylist()), threading.Event(), narrow(10_000, 100_000)

    def stream():
        for step in range(batch.num_rows):
            if stop.is_set():
                return
            ds.insert(batch.slice(step, 1))
            ds.delete(f"id = {step * 13 % 2000}")
            expected.add(10_000 + step)
            expected.discard(step * 13 % 2000)

    remap("job", "plan", path, *BY_KEY, *extra)
    with ThreadPoolExecutor(1) as pool:
        streaming = pool.submit(stream)
        try:
            while 10_003 not in expected and not streaming.done():
                time.sleep(0.01)
            remap("job", "work", path)
            report = remap("job", "commit", path)
        finally:
            stop.set()
        streaming.result()
    print(f"{report['attempts']} attempts, in version {report['version']}")
    assert report["status"] == "committed" and report["folded_deletions"] > 0 and len(expected) < batch.num_rows
    assert content(path)["id"].to_pylist() == sorted(expected)
    check_indexes(path, NAMES, whole=False)
