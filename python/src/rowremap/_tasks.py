"""Runs commands on one table as Ray tasks."""

import logging
import signal
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rowremap._errors import KilledError, OutcomeUnknownError, RemapError, UsageError
from rowremap._process import Command, run
from rowremap._reports import Traffic

log = logging.getLogger("rowremap")

# How long a failure waits for the other tasks to stop, before it kills their workers.
CANCEL_SECONDS = 30


@dataclass(frozen=True, kw_only=True)
class Resources:
    """What a job asks of Ray."""

    num_cpus: int = 1
    """The cores of each Ray task."""
    memory: int = 1 << 30
    """The bytes of memory that each Ray task reserves and keeps to."""
    parallelism: int | None = None
    """The most Ray tasks of one stage. By default, as many as the cluster holds, or more for a large table."""
    max_retries: int = 3
    """How often a task that was killed runs again."""
    ray_options: Mapping[str, Any] = field(default_factory=dict)
    """More options for each Ray task, such as resources or runtime_env."""

    def __post_init__(self) -> None:
        least = {"num_cpus": 1, "memory": 1 << 20, "max_retries": 0}
        if self.parallelism is not None:
            least["parallelism"] = 1
        for name, bound in least.items():
            value = getattr(self, name)
            if not isinstance(value, int) or value < bound:
                raise UsageError(f"{name} is {value!r}, expected a whole number of at least {bound}")


def run_cancellably(command: Command) -> dict[str, Any]:
    """Ray cancels a task through Python's SIGINT handler, which a node that was started in the background lacks."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return run(command)
    finally:
        signal.signal(signal.SIGINT, previous)


class Tasks:
    """Adds up the warnings and the traffic of the commands that it runs."""

    def __init__(self, table: str, storage_options: Mapping[str, str], resources: Resources) -> None:
        try:
            import ray
        except ImportError as error:
            raise ImportError("recluster and remap_indexes need Ray: pip install ray") from error
        if not ray.is_initialized():
            ray.init()
        self._ray: Any = ray
        self._remote: Any = ray.remote(run_cancellably)
        self._table = table
        self._storage_options = dict(storage_options)
        self._resources = resources
        self.warnings: list[str] = []
        self.traffic = Traffic()

    def parallelism(self, least: int) -> int:
        slots = int(self._ray.cluster_resources().get("CPU", 0)) // self._resources.num_cpus
        return self._resources.parallelism or max(slots, least, 1)

    def one(self, name: str, flags: Sequence[str] = (), job: str | None = None) -> dict[str, Any]:
        documents: list[dict[str, Any]] = []
        self.all(name, [flags], job, documents.append)
        return documents[0]

    def all(
        self, name: str, each: Sequence[Sequence[str]], job: str | None, done: Callable[[dict[str, Any]], None]
    ) -> None:
        """Runs a command once for each list of flags. The first failure cancels the rest."""
        pending = []
        try:
            for flags in each:
                pending.append(self._submit(name, flags, job))
            while pending:
                (ready,), pending = self._ray.wait(pending)
                done(self._collect(ready))
        except BaseException:
            self._cancel(pending)
            raise

    def _cancel(self, pending: list[Any]) -> None:
        for force in (False, True):
            for task in pending:
                self._ray.cancel(task, force=force)
            _, pending = self._ray.wait(pending, num_returns=max(len(pending), 1), timeout=CANCEL_SECONDS)

    def _submit(self, name: str, flags: Sequence[str], job: str | None) -> Any:
        resources = self._resources
        arguments = [*name.split(), *flags, f"--threads={resources.num_cpus}", f"--memory={resources.memory}", "--json"]
        arguments += ["--", self._table]
        if job:
            arguments.append(job)
        options = {
            "name": f"remap {name}",
            "num_cpus": resources.num_cpus,
            "memory": resources.memory,
            "max_retries": resources.max_retries,
            "retry_exceptions": [KilledError, OutcomeUnknownError],
            **resources.ray_options,
        }
        command = Command(arguments, self._storage_options)
        return self._remote.options(**options).remote(command)

    def _collect(self, task: Any) -> dict[str, Any]:
        errors = self._ray.exceptions
        try:
            document: dict[str, Any] = self._ray.get(task)
        except errors.RayTaskError as error:
            if isinstance(error.cause, RemapError):
                self._note(error.cause.warnings)
                raise error.cause from None
            raise
        except (errors.WorkerCrashedError, errors.NodeDiedError, errors.OutOfMemoryError) as error:
            raise KilledError(f"a task's worker died on each attempt: {error}") from error
        self._note(document["warnings"])
        self.traffic = self.traffic.plus(document.get("storage", {}))
        return document

    def _note(self, warnings: Sequence[str]) -> None:
        """Logs each warning once, since the tasks of a job repeat them."""
        for warning in warnings:
            if warning not in self.warnings:
                self.warnings.append(warning)
                log.warning("%s", warning)
