"""A bounded resource, shared so that no scope's backlog starves another."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

_Waiters = deque[asyncio.Future[None]]


class FairSlots:
    """A free slot goes to the scope that holds fewest. The last `reserve` go only to scopes that hold none."""

    def __init__(self, size: int, reserve: int = 0) -> None:
        self.size, self._free, self._reserve = size, size, reserve
        self._held: dict[str, int] = {}
        self._queues: dict[str, tuple[_Waiters, _Waiters]] = {}

    @property
    def in_use(self) -> int:
        return self.size - self._free

    @property
    def queued(self) -> int:
        return sum(not turn.cancelled() for queues in self._queues.values() for queue in queues for turn in queue)

    @asynccontextmanager
    async def hold(self, scope: str, *, urgent: bool = False) -> AsyncIterator[None]:
        await self.acquire(scope, urgent=urgent)
        try:
            yield
        finally:
            self.release(scope)

    async def acquire(self, scope: str, *, urgent: bool = False) -> None:
        """Within its scope, an urgent waiter comes before the others."""
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._queues.setdefault(scope, (deque(), deque()))[0 if urgent else 1].append(turn)
        self._hand_out()
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.release(scope)
            raise

    def take(self, scope: str) -> None:
        """For what is running already, even if no slot is free."""
        self._free -= 1
        self._held[scope] = self._held.get(scope, 0) + 1

    def release(self, scope: str) -> None:
        self._free += 1
        self._held[scope] -= 1
        if not self._held[scope]:
            del self._held[scope]
        self._hand_out()

    def _hand_out(self) -> None:
        while self._free > 0 and self._queues:
            scope = next((scope for scope in self._queues if scope not in self._held), None)
            if scope is None:
                if self._free <= self._reserve:
                    return
                scope = min(self._queues, key=self._held.__getitem__)
            urgent, others = self._queues.pop(scope)
            turn = (urgent or others).popleft()
            if urgent or others:
                self._queues[scope] = urgent, others  # At the back, so that equals take turns.
            if not turn.cancelled():
                self.take(scope)
                turn.set_result(None)
