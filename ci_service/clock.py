"""The time that durable timers go by. Tests pass in their own."""

import asyncio
import math
import time
from collections.abc import Callable
from typing import Protocol


class Timer(Protocol):
    def cancel(self) -> None: ...


class Clock:
    def now(self) -> float:
        return time.time()

    def call_at(self, when: float, callback: Callable[[], object]) -> Timer:
        """May call early, so that a step of the system's clock is noticed within a minute. Check `now` again."""
        return asyncio.get_running_loop().call_later(min(max(when - self.now(), 0.001), 60), callback)

    async def wait(self, event: asyncio.Event, until: float | None) -> None:
        """Returns when the event is set, or at `until` at the latest."""
        timer = None if until is None else self.call_at(until, event.set)
        try:
            await event.wait()
        finally:
            if timer:
                timer.cancel()

    async def sleep(self, seconds: float) -> None:
        """Ends early if the clock is put back, which must not stop a chore for as long."""
        start = self.now()
        while start <= self.now() < start + seconds:
            await self.wait(asyncio.Event(), start + seconds)


class Setbacks:
    """Tells a loop that the clock has been put back, so that what it timed earlier now lies too far ahead."""

    def __init__(self, clock: Clock) -> None:
        self._clock, self._seen = clock, math.inf

    def noticed(self) -> bool:
        """Since the last call. The first says yes, since it may have happened while the service was down."""
        before, self._seen = self._seen, self._clock.now()
        return self._seen < before
