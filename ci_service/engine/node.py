"""What a process does for the engine, alone or as one of many."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, Protocol

from ci_service.database import Transaction
from ci_service.engine.alarm import Alarm
from ci_service.engine.core import Engine
from ci_service.engine.wake import Job, Route, WakePort
from ci_service.engine.worker import Worker

Loop = Coroutine[Any, Any, None]
Chore = Callable[[], Loop]
"""A loop of which the whole cluster needs just one."""


class Node(WakePort, Protocol):
    async def start(self, engine: Engine, worker: Worker, alarm: Alarm, chores: Sequence[Chore]) -> list[Loop]:
        """Takes up what an earlier start left unfinished, and returns the loops that keep it all going."""

    async def drain(self) -> None:
        """Returns when the process can stop without harm to any run."""


class Alone:
    """Hands runs to this process's worker. A job that a crash loses is found again at the next start."""

    worker: str | None = None

    def __init__(self) -> None:
        self._jobs: asyncio.Queue[Job] = asyncio.Queue()

    def wake(self, tx: Transaction, job: Job, route: Route) -> None:
        tx.on_commit(lambda: self._jobs.put_nowait(job))

    async def start(self, engine: Engine, worker: Worker, alarm: Alarm, chores: Sequence[Chore]) -> list[Loop]:
        await engine.database.write(engine.recover)
        return [self._hand_out(worker), *(chore() for chore in chores)]

    async def drain(self) -> None:
        """Commands outlive the process, and the next start attaches to them."""

    async def _hand_out(self, worker: Worker) -> None:
        try:
            while True:
                worker.take(await self._jobs.get())
        finally:
            await worker.stop()
