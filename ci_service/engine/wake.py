"""The one thing that differs between a single machine and many: how a run reaches a worker."""

import asyncio
from typing import NamedTuple, Protocol

from ci_service.database import Transaction


class Job(NamedTuple):
    run_id: str
    token: int
    scope: str
    frees_locks: bool = False
    """Not a stretch: once the run's older stretches have stopped, free the keys that they held."""


class WakePort(Protocol):
    def wake(self, tx: Transaction, job: Job, queue: str = "default") -> None:
        """Once `tx` commits, a worker runs the stretch with this token, or tells it that something has changed.

        A stretch of the run with an older token is stopped first.
        """


class LocalWake:
    """Hands runs to this process's worker. A job that a crash loses is found again by `Lifecycle.recover`."""

    def __init__(self) -> None:
        self.jobs: asyncio.Queue[Job] = asyncio.Queue()

    def wake(self, tx: Transaction, job: Job, queue: str = "default") -> None:
        tx.on_commit(lambda: self.jobs.put_nowait(job))
