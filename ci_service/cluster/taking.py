"""Takes jobs from PgQueuer, as far as there is room for them."""

import asyncio
import logging
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from datetime import timedelta

from pgqueuer import Queries, QueueManager
from pgqueuer.domain.models import Job
from pgqueuer.domain.types import QueueEntrypoint
from pgqueuer.ports.repository import EntrypointExecutionParameter

from ci_service.cluster.connections import Line
from ci_service.cluster.queues import LIGHT_QUEUES

logger = logging.getLogger(__name__)

_BATCH, _BUFFER = 20, 50

Handler = Callable[[Job], Awaitable[None]]


class Taker(QueueManager):
    def __init__(self, line: Line, handlers: Mapping[str, Handler], room: Callable[[Counter[str]], set[str]]) -> None:
        """`room` is told how many jobs of each queue are in hand, and names the queues to take from."""
        super().__init__(Queries(line))
        self._line, self._room = line, room
        self._in_hand = Counter[str]()
        for queue, handler in handlers.items():
            self.entrypoint(queue, accepts_context=False)(self._counted(handler))

    async def keep_taking(self, seconds: float) -> None:
        """Until `shutdown` is set, and the jobs in hand are done."""
        timeout = timedelta(seconds=seconds)
        while not self.shutdown.is_set():
            try:
                await self.run(timeout / 8, _BUFFER, heartbeat_timeout=timeout, log_aggregation_interval=timedelta(0))
            except Exception:
                if not self.shutdown.is_set():
                    logger.exception("PgQueuer stopped, and is started again")
                    await asyncio.sleep(1)

    def entrypoints_below_capacity_limits(self) -> set[QueueEntrypoint]:
        return set(map(QueueEntrypoint, self._room(self._in_hand)))

    async def fetch_jobs(
        self, batch_size: int, global_concurrency_limit: int | None, heartbeat_timeout: timedelta
    ) -> AsyncGenerator[Job, None]:
        """One at a time, or a worker would take more commands than it can run while others have none."""
        self._line.is_looking()
        async for job in super().fetch_jobs(1, None, heartbeat_timeout):
            if job.id not in self.job_context:
                self._in_hand[job.entrypoint] += 1
            yield job
            if job.entrypoint in LIGHT_QUEUES:
                for more in await self._more_like(job, heartbeat_timeout):
                    self._in_hand[more.entrypoint] += more.id not in self.job_context
                    yield more

    async def _more_like(self, job: Job, timeout: timedelta) -> list[Job]:
        only = {job.entrypoint: EntrypointExecutionParameter(concurrency_limit=0)}
        return await self.queries.dequeue(_BATCH, only, self.queue_manager_id, None, timeout)

    def _counted(self, handler: Handler) -> Callable[[Job], Awaitable[None]]:
        async def handle(job: Job) -> None:
            try:
                await handler(job)
            finally:
                before = self._room(self._in_hand)
                self._in_hand[job.entrypoint] -= 1
                if self._room(self._in_hand) != before:
                    self._line.nudge()

        return handle
