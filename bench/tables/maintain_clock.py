"""Turns back the times that `remap maintain` has stored, so that a replay has the chores of real nights."""

import gzip
import json
from datetime import datetime, timedelta
from pathlib import Path

import lance

DAY = timedelta(days=1)


def let_a_day_pass(table: Path) -> None:
    """This commits a version, which a real table would not have."""
    age_last_look_for_litter(table)
    age_records_of_moves(table)


def age_last_look_for_litter(table: Path) -> None:
    file = table / "_remap" / "maintain" / "notes.json.gz"
    notes = json.loads(gzip.decompress(file.read_bytes()))
    notes["cleaned"] = (datetime.fromisoformat(notes["cleaned"]) - DAY).isoformat()
    file.write_bytes(gzip.compress(json.dumps(notes).encode()))


def age_records_of_moves(table: Path) -> None:
    ds = lance.dataset(table)
    aged: dict[str, str | None] = {}
    for key, value in ds.metadata.items():
        if key.startswith("remap.move."):
            record_format, milliseconds = value.split(":")
            aged[key] = f"{record_format}:{int(milliseconds) - DAY // timedelta(milliseconds=1)}"
    ds.update_metadata(aged)
