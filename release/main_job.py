"""The check that every kind of install must pass."""

import json
import shutil
import subprocess
from pathlib import Path

import lance

ROOT = Path(__file__).resolve().parent.parent
SAMPLE = ROOT / "testdata" / "tables" / "indexed13.lance"


def output(*command: str | Path, cwd: Path | None = None, env: dict[str, str] | None = None) -> str:
    done = subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=env)
    assert done.returncode == 0, f"{command}: {done.stdout}{done.stderr}"
    return done.stdout


def check_reclustered(table: Path) -> None:
    before, after = lance.dataset(SAMPLE), lance.dataset(table)
    assert min(f.fragment_id for f in after.get_fragments()) > max(f.fragment_id for f in before.get_fragments())
    assert after.to_table(["id", "num"]).sort_by("id") == before.to_table(["id", "num"]).sort_by("id")
    assert after.count_rows("num < 50") == before.count_rows("num < 50") > 0
    assert "@num_idx" in after.scanner(filter="num < 50").explain_plan()


def check_main_job(remap: Path, folder: Path, revision: str) -> dict[str, str]:
    """Reclusters a table in an empty environment, and returns the program's version."""
    shutil.copytree(SAMPLE, folder / "events.lance")
    output(remap, "recluster", "events.lance", "--by", "num", "--target-rows", "1000", cwd=folder, env={})
    output(remap, "verify", "events.lance", "--deep", cwd=folder, env={})
    check_reclustered(folder / "events.lance")
    version: dict[str, str] = json.loads(output(remap, "--version", "--json", env={}))
    assert version["commit"].removesuffix("-modified") == revision, version
    assert version["kernels"] in ["avx2", "neon", "go"], version
    return version
