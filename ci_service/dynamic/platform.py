"""The engine and the loader, running in a program of one's own. The service starts this way too."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import sqlalchemy as sa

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
from ci_service.engine.node import Alone, Chore, Loop, Node
from ci_service.engine.retention import enforce_retention
from ci_service.engine.slots import FairSlots
from ci_service.engine.worker import Entrypoint, Worker
from ci_service.errors import SetupError
from ci_service.observer import Observer
from ci_service.settings import Settings, load_settings
from dynwf import InstanceStatus

logger = logging.getLogger(__name__)


class Platform(Caller):
    """Pass it as the caller to use a binding from the host's own code."""

    def __init__(self, engine: Engine, node: Node, loader: Loader, starting: Awaitable[None]) -> None:
        super().__init__(engine, "platform")
        self.loader = loader
        self._node, self._starting = node, starting
        self._tasks: list[asyncio.Task[None]] = []
        self.is_draining = False

    @property
    def healthy(self) -> bool:
        return not any(task.done() for task in self._tasks)

    @property
    def active_runs(self) -> int:
        return self._worker.active

    @property
    def isolate_slots(self) -> FairSlots:
        return self._worker.slots

    @asynccontextmanager
    async def running(self, entrypoint: Entrypoint, *beside: Loop, chores: Sequence[Chore] = ()) -> AsyncIterator[None]:
        """Runs workflows until the block ends, those that an earlier start left unfinished too.

        `beside` runs in this process, and each of the `chores` in one process of the cluster.
        """
        engine = self.engine
        alarm, self._worker = Alarm(engine.database, engine.lifecycle, engine.clock), Worker(engine, entrypoint)
        try:
            await self._starting
            loops = await self._node.start(engine, self._worker, alarm, [partial(enforce_retention, engine), *chores])
        except BaseException:
            for loop in beside:
                loop.close()
            raise
        self._tasks = [asyncio.create_task(loop) for loop in (*loops, alarm.run(), *beside)]
        for task in self._tasks:
            task.add_done_callback(_log_failure)
        try:
            yield
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)

    async def drain(self) -> None:
        """In a cluster, lets the executing steps finish and hands their runs to other workers."""
        self.is_draining = True
        with suppress(TimeoutError):
            await asyncio.wait_for(self._node.drain(), self.engine.settings.drain_seconds)

    async def wait(self, run_id: str) -> InstanceStatus:
        """Returns when the run has ended."""
        async for _ in self.engine.feed.follow(run_id):
            pass
        return status_of(await self.engine.database.read(lambda tx: self.engine.runs.state(tx, run_id)))


@asynccontextmanager
async def open_platform(
    data: Settings | Path | str, clock: Clock | None = None, observer: Observer | None = None
) -> AsyncIterator[Platform]:
    """`data` is the folder that holds its database. Other settings then come from `DYNWF_*` variables."""
    settings = data if isinstance(data, Settings) else load_settings(data=data)
    async with AsyncExitStack() as stack:
        stack.enter_context(own_data_folder(settings.data))
        database = Database(settings.database, observer)
        stack.callback(database.close)
        isolates = Isolates(settings)
        stack.push_async_callback(isolates.close)
        starting = asyncio.create_task(isolates.start())  # Meanwhile, the host starts its own parts.
        stack.push_async_callback(lambda: asyncio.gather(starting, return_exceptions=True))
        try:
            await database.write(migrations.upgrade)
        except (sa.exc.OperationalError, sa.exc.ProgrammingError) as error:
            raise SetupError(f"cannot use the database: {error.orig}") from None
        node, clock = _node(settings), clock or Clock()
        yield Platform(Engine(database, node, clock, settings), node, Loader(isolates, clock), starting)


def _node(settings: Settings) -> Node:
    if isinstance(url := settings.database, str):
        from ci_service.cluster.member import Member  # One machine need not load PgQueuer.

        return Member(settings, url)
    if not settings.worker:
        raise SetupError("with no worker of its own, the service needs DYNWF_DATABASE_URL to reach others")
    return Alone()


def _log_failure(task: asyncio.Task[None]) -> None:
    if not task.cancelled():
        logger.error("a part of the service has stopped", exc_info=task.exception())
