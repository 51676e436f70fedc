"""Go fetches the module as it would from its own URL, and builds the commands and a user's program."""

import os
import shutil
from pathlib import Path

import pytest

from main_job import ROOT, SAMPLE, check_main_job, check_reclustered, output

GO = os.environ.get("GO", "go")
MODULE = "github.com/rowremap/remap"
# No earlier build has these packages at this version. Unoptimized, they compile much sooner.
QUICKLY = [f"-gcflags={MODULE}/...=-N -l -dwarf=false", "-ldflags=-s -w"]


def snapshot(repository):
    """Commits the checkout's files to a new repository, since Go cannot fetch from a shallow clone."""
    # With a fixed author and date, the same files give the same version, whose build Go has cached.
    env = os.environ | {"GIT_DIR": str(repository), "GIT_CONFIG_GLOBAL": os.devnull}
    for role in ["AUTHOR", "COMMITTER"]:
        env |= {f"GIT_{role}_NAME": "test", f"GIT_{role}_EMAIL": "", f"GIT_{role}_DATE": "2026-01-01T00:00:00Z"}
    output("git", "init", "--bare", env=env)
    output("git", "--work-tree=.", "add", ".", cwd=ROOT, env=env)
    output("git", "--work-tree=.", "commit", "-m", "Snapshot", cwd=ROOT, env=env)
    return output("git", "rev-parse", "HEAD", env=env)[:12]


def forget(revision):
    """Takes the snapshot out of the module cache, where it could pass for a real version."""
    cache = Path(output(GO, "env", "GOMODCACHE").strip())
    versions = f"cache/download/{MODULE}/@v"
    clones = [info.with_suffix("") for info in cache.glob("cache/vcs/*.info") if info.read_text().endswith(MODULE)]
    for folder in [*cache.glob(f"{MODULE}@*-{revision}"), *clones]:
        if folder.exists():
            output("chmod", "-R", "u+w", folder)
            shutil.rmtree(folder)
    for file in [*cache.glob(f"{versions}/*-{revision}.*"), *cache.glob(f"{versions}/list")]:
        file.unlink()


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """The revision, and an environment in which Go reaches only the snapshot and the configured module proxy."""
    repository = tmp_path_factory.mktemp("repository")
    revision = snapshot(repository)
    proxies = output(GO, "env", "GOPROXY").strip().replace("|", ",").split(",")
    settings = {
        "GOPROXY": ",".join(proxy for proxy in proxies if proxy != "direct") or "off",
        "GONOPROXY": MODULE,
        "GOSUMDB": "off",
        "GOTOOLCHAIN": "local",
        "GIT_ALLOW_PROTOCOL": "file",
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": f"url.{repository.as_uri()}.insteadOf",
        "GIT_CONFIG_VALUE_0": f"https://{MODULE}",
    }
    yield revision, os.environ | settings
    forget(revision)


def test_go_install(published, tmp_path):
    revision, env = published
    output(GO, "install", *QUICKLY, f"{MODULE}/cmd/remap@{revision}", cwd=tmp_path, env=env | {"GOBIN": str(tmp_path)})
    check_main_job(tmp_path / "remap", tmp_path, revision)


def test_a_program_of_another_module(published, tmp_path):
    revision, env = published
    shutil.copy(Path(__file__).parent / "testdata" / "outside" / "main.go", tmp_path)
    shutil.copy(ROOT / "go.sum", tmp_path)
    table = shutil.copytree(SAMPLE, tmp_path / "events.lance")
    output(GO, "mod", "init", "example.com/outside", cwd=tmp_path, env=env)
    output(GO, "get", f"{MODULE}@{revision}", cwd=tmp_path, env=env)
    row_map = ROOT / "testdata" / "formats" / "map_v1.lance"
    assert output(GO, "run", *QUICKLY, "-mod=mod", ".", table, row_map, cwd=tmp_path, env=env) == "committed\n8 2293\n"
    check_reclustered(table)
