"""Whether what this process depends on answers now."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Mapping

logger = logging.getLogger(__name__)

Probe = Callable[[], Awaitable[object]]

OK = "ok"

PATIENCE_SECONDS = 3
# Anyone may ask, so an answer is shared for this long.
_FRESH_SECONDS = 1


class NotReady(Exception):
    """Its message is shown to anyone who asks."""


class _Check:
    def __init__(self, name: str, probe: Probe) -> None:
        self._name, self._probe = name, probe
        self._task: asyncio.Task[str] | None = None
        self._answered_at, self._last = -math.inf, OK

    async def answer(self) -> str:
        """A probe that hangs is left to finish, and no second one starts beside it."""
        if self._task is None or (self._task.done() and time.monotonic() - self._answered_at > _FRESH_SECONDS):
            self._task = asyncio.create_task(self._ask())
        done, _ = await asyncio.wait([self._task], timeout=PATIENCE_SECONDS)
        return done.pop().result() if done else f"gave no answer within {PATIENCE_SECONDS} seconds"

    async def close(self) -> None:
        if self._task and not (await asyncio.wait([self._task], timeout=PATIENCE_SECONDS))[0]:
            self._task.cancel()

    async def _ask(self) -> str:
        try:
            await self._probe()
            answer = OK
        except NotReady as error:
            answer = str(error)
        except Exception as error:
            answer = "does not answer; the service's log says why"
            if answer != self._last:
                logger.warning("not ready, since the %s does not answer: %s", self._name, error)
        self._answered_at, self._last = time.monotonic(), answer
        return answer


class Readiness:
    def __init__(self, probes: Mapping[str, Probe], own_state: Callable[[], str]) -> None:
        self._checks, self._own_state = {name: _Check(name, probe) for name, probe in probes.items()}, own_state

    async def answers(self) -> dict[str, str]:
        """For each part, `OK` or what is wrong with it."""
        answers = await asyncio.gather(*(check.answer() for check in self._checks.values()))
        return {"service": self._own_state(), **dict(zip(self._checks, answers, strict=True))}

    async def close(self) -> None:
        await asyncio.gather(*(check.close() for check in self._checks.values()))
