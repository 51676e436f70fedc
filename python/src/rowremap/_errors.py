"""One class for each of remap's exit codes."""

from collections.abc import Sequence


class RemapError(Exception):
    """A job failed. Unless the outcome is unknown, the table's rows and indexes are as they were."""

    exit_code = 1
    warnings: Sequence[str] = ()
    """What the command that failed had warned of."""


class FailedError(RemapError):
    """The input is bad or damaged, or storage failed."""


class KilledError(FailedError):
    """A task was killed on each of its attempts. The same call goes on from the finished tasks."""


class UsageError(RemapError, ValueError):
    """Arguments are wrong, or contradict each other."""

    exit_code = 2


class ConflictError(RemapError):
    """Another writer got in the way. The job has been removed, and the same call starts afresh."""

    exit_code = 3


class RefusedError(RemapError):
    """Something is not supported, or an index would lose coverage."""

    exit_code = 4


class OutcomeUnknownError(RemapError):
    """The commit may have landed. The same call finds out."""

    exit_code = 5


BY_EXIT_CODE: dict[int, type[RemapError]] = {
    error.exit_code: error for error in (FailedError, UsageError, ConflictError, RefusedError, OutcomeUnknownError)
}
