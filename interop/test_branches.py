"""Pins, views and cleanup on branches and clones, which share files and tags with their original."""

import json
import time
from datetime import timedelta
from pathlib import Path

import lance
import pytest

from support import content, files, remap, stock_cleanup
from views import View, events


def recluster(path, key="region"):
    return remap("recluster", path, "--by", key, "--target-rows", 100)


def cleanup(path):
    return remap("cleanup", path, "--delete", "--older-than", "0s")


def add_pin(path, ttl="1h"):
    return remap("pin", "add", path, "--ttl", ttl)["id"]


def tags(path):
    """By the id of its pin, the branch of each tag as stock Lance lists it."""
    return {name.removeprefix("remap-pin-"): tag["branch"] for name, tag in lance.dataset(path).tags.list().items()}


def stock_cleanup_of_branch(path, name):
    branch = lance.dataset(path).checkout_version((name, None))
    branch.cleanup_old_versions(timedelta(0), error_if_tagged_old_versions=False)


def make_branch(path, name):
    lance.dataset(path).create_branch(name)
    return Path(path, "tree", name)


def stored(*folders):
    return {file: file.read_bytes() for folder in folders for file in files(folder)}


@pytest.fixture
def table(path):
    lance.write_dataset(events(0, 300), path, max_rows_per_file=100)
    return path


@pytest.mark.parametrize("name", ["work", "team/work"])
def test_a_pin_on_a_branch_holds_against_every_cleanup(table, name):
    branch = make_branch(table, name)
    lance.dataset(table).checkout_version((name, None)).delete("id < 10")
    want, pin = content(branch), add_pin(branch)
    assert tags(table) == {pin: name} and not Path(branch, "_refs").exists()
    recluster(branch)
    recluster(table)
    stock_cleanup_of_branch(table, name)
    stock_cleanup(table)
    assert cleanup(table)["files"] == cleanup(branch)["files"] == []
    remap("pin", "renew", branch, pin, "--ttl", "2h")
    assert "problem" not in remap("pin", "list", branch)["pins"][0]
    assert lance.dataset(table).checkout_version(f"remap-pin-{pin}").to_table().sort_by("id").equals(want)

    remap("pin", "release", branch, pin)
    stock_cleanup_of_branch(table, name)
    assert not tags(table) and len(lance.dataset(branch).versions()) == 1 and content(branch).equals(want)


def test_a_branch_removes_its_own_tags_and_not_those_it_inherits(table):
    inherited = add_pin(table)
    branch = make_branch(table, "work")
    add_pin(branch, "1ms")
    time.sleep(0.01)
    assert len(cleanup(branch)["expired_pins"]) == 1
    remap("pin", "release", branch, inherited)
    cleanup(branch)
    assert tags(table) == {inherited: None}

    # Replacing the metadata drops the pin, and leaves its tag.
    add_pin(branch)
    lance.dataset(table).checkout_version(("work", None)).update_metadata({}, replace=True)
    assert cleanup(table)["files"] == []
    assert [file["kind"] for file in cleanup(branch)["files"]] == ["tag"]
    assert tags(table) == {inherited: None}


def test_a_tag_in_the_folder_of_its_branch_is_mended_by_a_renewal(table):
    """That is where remap 0.1.0 put it."""
    branch = make_branch(table, "work")
    pin = add_pin(branch)
    tag, stray = (Path(root, f"_refs/tags/remap-pin-{pin}.json") for root in (table, branch))
    stray.parent.mkdir(parents=True)
    stray.write_text(json.dumps(json.loads(tag.read_text()) | {"branch": None}))
    tag.unlink()
    assert "remap pin renew" in remap("pin", "list", branch)["pins"][0]["problem"]
    remap("pin", "renew", branch, pin, "--ttl", "1m")
    assert tags(table) == {pin: "work"}
    remap("pin", "release", branch, pin)
    assert not tag.exists() and not stray.exists()


def test_cleanup_of_a_branch_keeps_what_only_its_child_names(table):
    want, parent = content(table), make_branch(table, "parent")
    recluster(parent)
    version = lance.dataset(parent).version
    lance.dataset(table).create_branch("child", ("parent", version))
    recluster(parent, "key")
    for manifest in sorted(Path(parent, "_versions").glob("*.manifest"))[1:]:
        manifest.unlink()
    cleanup(parent)
    assert content(Path(table, "tree/child")).equals(want)


def shallow_clone(path):
    ds = lance.dataset(path)
    return ds.shallow_clone(f"{path}.clone", ds.version).uri


def deep_clone(path):
    ds = lance.dataset(path)
    return ds.deep_clone(f"{path}.clone", ds.version).uri


def cleaned_clone(path):
    """One that has lost the version that made it."""
    clone = shallow_clone(path)
    lance.dataset(clone).delete("id = 5")
    stock_cleanup(clone)
    return clone


CLONES = [shallow_clone, deep_clone, cleaned_clone, lambda path: make_branch(path, "work")]


@pytest.mark.parametrize("outside", [False, True])
@pytest.mark.parametrize("make_clone", CLONES)
def test_a_clone_of_a_table_with_a_view_gets_a_target_of_its_own(table, tmp_path, make_clone, outside):
    original = View(table, targets=[tmp_path / "target.lance"] if outside else [])
    original.create()
    clone = View(make_clone(table))
    theirs = [Path(table, "_versions"), Path(table, "_remap"), *original.targets]
    before = stored(*theirs)
    assert cleanup(clone.path)["targets"] == []
    remap("recluster", clone.path, "--by", "region", "--dry-run")
    assert not Path(clone.path, "_remap/views").exists()

    recluster(clone.path)
    clone.check()
    clone.check_targets()
    assert not any("error" in target for target in cleanup(clone.path)["targets"])
    clone.run("drop")
    assert stored(*theirs) == before
    original.check()


def test_a_refresh_of_a_clone_does_not_make_the_originals_missing_target(table, tmp_path):
    target = tmp_path / "target.lance"
    View(table, targets=[target]).create()
    clone = View(shallow_clone(table))
    target.rename(tmp_path / "unmounted")
    clone.run("refresh")
    clone.check()
    assert not target.exists()


def test_a_clone_still_stops_at_a_missing_target_of_its_own(table, tmp_path):
    View(table).create()
    clone = View(shallow_clone(table), targets=[tmp_path / "own.lance"])
    clone.create()
    (tmp_path / "own.lance").rename(tmp_path / "unmounted")
    assert "there is no Lance table" in remap("recluster", clone.path, "--by", "region", code=1)["error"]
