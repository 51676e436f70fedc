"""Runs the binary, on whichever node this is."""

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rowremap._errors import BY_EXIT_CODE, FailedError, KilledError, RemapError

BINARY = Path(__file__).parent / "bin" / "remap"
# Ray cancels a task with an exception, which only arrives between two calls that block.
POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Command:
    arguments: Sequence[str]
    storage_options: Mapping[str, str] = field(repr=False)


def run(command: Command) -> dict[str, Any]:
    """Returns the JSON document that remap printed. The process ends with this call, even if the caller is killed."""
    theirs, ours = os.pipe()
    # Any user of a machine can read a command line, but only its owner an environment.
    env = os.environ | {"REMAP_LIFELINE_FD": str(theirs)}
    if command.storage_options:
        env["REMAP_STORAGE_OPTIONS"] = json.dumps(command.storage_options)
    with open(theirs, "rb"), open(ours, "wb") as lifeline:
        process = subprocess.Popen(
            [BINARY, *command.arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=env,
            pass_fds=[theirs],
            encoding="utf-8",
            errors="replace",
        )
        try:
            stdout, stderr = _wait(process)
        except BaseException:
            lifeline.close()
            process.wait()
            raise
    return _document(process.returncode, stdout, stderr)


def _wait(process: subprocess.Popen[str]) -> tuple[str, str]:
    while True:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return process.communicate(timeout=POLL_SECONDS)


def _document(code: int, stdout: str, stderr: str) -> dict[str, Any]:
    if code < 0:
        raise KilledError(f"remap was killed by signal {-code}")
    try:
        document: dict[str, Any] = json.loads(stdout)
    except ValueError:
        # Go's runtime exits with 2 when it runs out of memory, which is no wrong usage.
        raise FailedError(f"remap exited with {code} and no report: {stderr[:4000]}") from None
    if code != 0:
        raise _failure(document)
    return document


def _failure(document: Mapping[str, Any]) -> RemapError:
    error: RemapError
    if document["interrupted"]:
        error = KilledError("remap was interrupted by a signal")
    else:
        kind = BY_EXIT_CODE.get(document["exit_code"], FailedError)
        error = kind(document["error"])
    error.warnings = document["warnings"]
    return error


def main() -> None:
    """The remap command that the wheel installs."""
    os.execv(BINARY, ["remap", *sys.argv[1:]])
