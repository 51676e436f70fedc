"""Build a scalar index with pylance while other jobs recluster the table.

    python rebuild_index.py TABLE NAME COLUMN TYPE [FRAGMENT...]

Several may run at once, each on its own fragments of one version.
"""

import dataclasses
import json
import subprocess
import sys
import tempfile
from datetime import datetime
from typing import Any

import lance


def remap(*args: str) -> Any:
    return json.loads(subprocess.run(["remap", *args, "--json"], stdout=subprocess.PIPE, check=True).stdout)


def to_json(segment: Any) -> str:
    """The metadata that --adopt takes. Its set of fragments and its bytes become arrays."""
    return json.dumps(dataclasses.asdict(segment), default=lambda v: str(v) if isinstance(v, datetime) else list(v))


def rebuild(table: str, name: str, column: str, kind: Any, fragments: list[int]) -> None:
    pin = remap("pin", "add", table, "--ttl", "6h", f"--label=rebuild of {name}")
    try:
        pinned = lance.dataset(table, version=pin["source_version"])
        fragments = fragments or [fragment.fragment_id for fragment in pinned.get_fragments()]
        segment = pinned.create_index_uncommitted(column, kind, name=name, fragment_ids=fragments, replace=True)
        if kind == "INVERTED":
            pinned.merge_index_metadata(segment.uuid, kind)
        with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
            print(to_json(segment), file=file, flush=True)
            print(remap("indexes", table, "--adopt", file.name, "--release", pin["id"])["indexes"])
    finally:
        remap("pin", "release", table, pin["id"])  # nothing to do once the segment has landed


if __name__ == "__main__":
    table, name, column, kind, *fragments = sys.argv[1:]
    rebuild(table, name, column, kind, [int(fragment) for fragment in fragments])
