"""In a burst of webhooks, runs start one at a time. A run can wait, but a forge gives up on a late answer for good."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager

_CROWD, _PAUSE = 8, 0.05


class Rush:
    def __init__(self) -> None:
        self._unanswered, self._until = 0, 0.0
        self._turn = asyncio.Lock()

    @contextmanager
    def answering(self) -> Iterator[None]:
        self._unanswered += 1
        try:
            yield
        finally:
            if self._unanswered >= _CROWD:
                self._until = time.monotonic() + _PAUSE
            self._unanswered -= 1

    async def give_way(self) -> None:
        """Returns at once unless there is a burst."""
        async with self._turn:
            if self._unanswered >= _CROWD or time.monotonic() < self._until:
                await asyncio.sleep(_PAUSE)
