"""Keeps a few of something ready, so that nobody waits for one to start."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_REFILL_SECONDS = 0.03


class Spares(Generic[T]):
    def __init__(
        self, count: int, start: Callable[[], Coroutine[Any, Any, T]], stop: Callable[[T], Awaitable[None]]
    ) -> None:
        self._count, self._start, self._stop = count, start, stop
        self._spares: deque[asyncio.Future[T]] = deque()
        self._stopping: set[asyncio.Task[None]] = set()

    def fill(self, *, coming_back: int = 0) -> None:
        while len(self._spares) + coming_back < self._count:
            self._spares.append(asyncio.create_task(self._start()))

    def fill_soon(self) -> None:
        """While some are left, starting more would only slow down whoever has just taken one."""
        if self._spares:
            asyncio.get_running_loop().call_later(_REFILL_SECONDS, self.fill)
        else:
            self.fill()

    async def take(self) -> T:
        spare = self._spares.popleft() if self._spares else asyncio.create_task(self._start())
        try:
            return await asyncio.shield(spare)
        except asyncio.CancelledError:
            self._discard(spare)
            raise

    def give_back(self, item: T) -> None:
        self._spares.appendleft(_done(item))
        if len(self._spares) > self._count:
            self._discard(self._spares.pop())

    def discard(self, item: T) -> None:
        self._discard(_done(item))

    async def close(self) -> None:
        self._count = 0
        while self._spares:
            self._discard(self._spares.pop())
        await asyncio.gather(*self._stopping)

    def _discard(self, spare: asyncio.Future[T]) -> None:
        async def stop() -> None:
            await asyncio.wait([spare])
            if not spare.exception():
                await self._stop(spare.result())

        task = asyncio.create_task(stop())
        self._stopping.add(task)
        task.add_done_callback(self._stopping.discard)


def _done(item: T) -> asyncio.Future[T]:
    future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
    future.set_result(item)
    return future
