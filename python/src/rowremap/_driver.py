"""Takes a job through its plan, its stages and its commit. All that it needs to go on is stored beside the table."""

import contextlib
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

from rowremap._errors import ConflictError, FailedError, KilledError, OutcomeUnknownError, RemapError
from rowremap._reports import Job, Progress, Report, Stage, job_of, report_of
from rowremap._tasks import Tasks, log

# With a Ray task for this much of a table, a cluster that is still small sees a reason to grow.
BYTES_PER_RAY_TASK = 16 << 30

OnProgress = Callable[[Progress], object]


def run_whole(tasks: Tasks, command: str, flags: Sequence[str]) -> Report:
    """Runs a command in one piece, for when it has nothing to write."""
    document = tasks.one(command, flags)
    job = job_of(document["job"]) if document.get("job") else None
    return report_of(document, job, tasks.warnings, tasks.traffic)


def run_job(
    tasks: Tasks, plan_flags: Sequence[str], lease: Sequence[str], progress: OnProgress | None
) -> Report | None:
    """Returns None if there is nothing to do."""
    planned = tasks.one("job plan", [*plan_flags, *lease])["jobs"]
    if not planned:
        return None
    job = job_of(planned[0])
    try:
        document = _finish(tasks, job, lease, progress)
    except ConflictError:
        try:
            tasks.one("job abort", job=job.id)
        except RemapError as error:
            log.warning("job %s was not removed: %s", job.id, error)
        raise
    return report_of(document, job, tasks.warnings, tasks.traffic)


def _finish(tasks: Tasks, job: Job, lease: Sequence[str], progress: OnProgress | None) -> dict[str, Any]:
    try:
        for stage, members in groupby(job.tasks, lambda task: task.stage):
            _run_stage(tasks, job, stage, [task.done for task in members], lease, progress)
    except (ConflictError, FailedError):
        # Another driver with the same arguments may have finished the job.
        with contextlib.suppress(RemapError):
            document = tasks.one("job commit", ["--dry-run"], job.id)
            if document["status"] == "already_committed":
                return document
        raise
    try:
        return tasks.one("job commit", lease, job.id)
    except KilledError as error:
        raise OutcomeUnknownError(f"the commit of job {job.id} may have landed: {error}") from error


def _run_stage(
    tasks: Tasks, job: Job, stage: Stage, done: Sequence[bool], lease: Sequence[str], progress: OnProgress | None
) -> None:
    finished = sum(done)

    def advance(ran: int) -> None:
        nonlocal finished
        finished = min(finished + ran, len(done))
        if progress:
            progress(Progress(job.id, stage, finished, len(done)))

    advance(0)
    if all(done):
        return
    # A process opens the manifest and the row map once, however many tasks it does.
    shards = min(len(done), tasks.parallelism(job.read_bytes // BYTES_PER_RAY_TASK))
    each = [[f"--stage={stage}", f"--shard={shard}/{shards}", *lease] for shard in range(shards)]
    tasks.all("job work", each, job.id, lambda document: advance(document["ran"]))
    # What a killed attempt had finished, its next one does not count.
    if finished < len(done):
        advance(len(done) - finished)
