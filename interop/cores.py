"""Which cores a test runs on.

Most tests hand small steps from one of Lance's threads to another. Waking a thread on another core then takes a sixth
of their time, so a worker does better on cores of its own. Processes that are to race each other still get them all.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager

# Empty on a system that has no such setting.
ALL = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []


def keep_to_share(worker: int, workers: int) -> None:
    """Holds for the threads and processes that this one starts from now on."""
    if len(ALL) < workers:
        return
    os.sched_setaffinity(0, ALL[worker::workers])
    # Or remap would do one thing at a time.
    os.environ.setdefault("GOMAXPROCS", str(len(ALL)))


@contextmanager
def all_cores() -> Iterator[None]:
    """What this thread starts meanwhile may run on any core."""
    if not ALL:
        yield
        return
    own = os.sched_getaffinity(0)
    os.sched_setaffinity(0, ALL)
    try:
        yield
    finally:
        os.sched_setaffinity(0, own)
