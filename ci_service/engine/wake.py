"""The one thing that differs between a single machine and many: how a run reaches a worker."""

import asyncio
from typing import Protocol

from ci_service.database import Transaction


class WakePort(Protocol):
    def wake(self, tx: Transaction, run_id: str, token: int, queue: str = "default") -> None:
        """Once `tx` commits, a worker runs the stretch with this token, or tells it to look at its events."""


class LocalWake:
    """Hands runs to this process's worker. A job that a crash loses is found again by `Runs.recover`."""

    def __init__(self) -> None:
        self.jobs: asyncio.Queue[tuple[str, int]] = asyncio.Queue()

    def wake(self, tx: Transaction, run_id: str, token: int, queue: str = "default") -> None:
        tx.on_commit(lambda: self.jobs.put_nowait((run_id, token)))
