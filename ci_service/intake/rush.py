"""In a burst of webhooks, runs start one at a time. A run can wait, but a forge gives up on a late answer for good."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

_CROWD, _PAUSE, _LATELY = 8, 0.05, 1


class Rush:
    def __init__(self) -> None:
        self._unanswered, self._until = 0, 0.0
        self._accepted = deque([-math.inf] * _CROWD, _CROWD)
        """When the last ones were. Anyone can make a crowd, so it counts only while signed ones keep coming."""
        self._turn = asyncio.Lock()

    @contextmanager
    def answering(self) -> Iterator[None]:
        self._unanswered += 1
        try:
            yield
            self._accepted.append(time.monotonic())
        finally:
            if self._unanswered >= _CROWD:
                self._until = time.monotonic() + _PAUSE
            self._unanswered -= 1

    async def give_way(self) -> None:
        """Returns at once unless there is a burst."""
        async with self._turn:
            now = time.monotonic()
            if (self._unanswered >= _CROWD or now < self._until) and now < self._accepted[0] + _LATELY:
                await asyncio.sleep(_PAUSE)
