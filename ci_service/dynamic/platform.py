"""The engine and the loader, running in a program of one's own. The service starts this way too."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

from ci_service import migrations
from ci_service.clock import Clock
from ci_service.data_folder import own_data_folder
from ci_service.database import Database
from ci_service.dynamic.binding import status_of
from ci_service.dynamic.isolates import Isolates
from ci_service.dynamic.loader import Loader
from ci_service.engine.alarm import Alarm
from ci_service.engine.bindings import Caller
from ci_service.engine.core import Engine
from ci_service.engine.retention import enforce_retention
from ci_service.engine.wake import LocalWake
from ci_service.engine.worker import Entrypoint, Worker
from ci_service.settings import Settings, load_settings
from dynwf import InstanceStatus

logger = logging.getLogger(__name__)


class Platform(Caller):
    """Pass it as the caller to use a binding from the host's own code."""

    def __init__(self, engine: Engine, wake: LocalWake, loader: Loader, starting: Awaitable[None]) -> None:
        super().__init__(engine, "platform")
        self.loader = loader
        self._wake, self._starting = wake, starting
        self._tasks: list[asyncio.Task[None]] = []

    @property
    def healthy(self) -> bool:
        return not any(task.done() for task in self._tasks)

    @asynccontextmanager
    async def running(self, entrypoint: Entrypoint, *beside: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
        """Runs workflows until the block ends, those that an earlier start left unfinished too."""
        engine = self.engine
        try:
            await self._starting
        except BaseException:
            for loop in beside:
                loop.close()
            raise
        alarm = Alarm(engine.database, engine.lifecycle, engine.clock)
        await engine.database.write(engine.recover)
        loops = (Worker(engine, entrypoint).run(self._wake.jobs), alarm.run(), enforce_retention(engine), *beside)
        self._tasks = [asyncio.create_task(loop) for loop in loops]
        for task in self._tasks:
            task.add_done_callback(_log_failure)
        try:
            yield
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)

    async def wait(self, run_id: str) -> InstanceStatus:
        """Returns when the run has ended."""
        async for _ in self.engine.feed.follow(run_id):
            pass
        return status_of(await self.engine.database.read(lambda tx: self.engine.runs.state(tx, run_id)))


@asynccontextmanager
async def open_platform(data: Settings | Path | str, clock: Clock | None = None) -> AsyncIterator[Platform]:
    """`data` is the folder that holds its database. Other settings then come from `DYNWF_*` variables."""
    settings = data if isinstance(data, Settings) else load_settings(data=data)
    async with AsyncExitStack() as stack:
        stack.enter_context(own_data_folder(settings.data))
        database = Database(settings.data / "dynwf.db")
        stack.callback(database.close)
        isolates = Isolates(settings)
        stack.push_async_callback(isolates.close)
        starting = asyncio.create_task(isolates.start())  # Meanwhile, the host starts its own parts.
        stack.push_async_callback(lambda: asyncio.gather(starting, return_exceptions=True))
        await database.write(migrations.upgrade)
        wake = LocalWake()
        yield Platform(Engine(database, wake, clock or Clock(), settings), wake, Loader(isolates), starting)


def _log_failure(task: asyncio.Task[None]) -> None:
    if not task.cancelled():
        logger.error("a part of the service has stopped", exc_info=task.exception())
