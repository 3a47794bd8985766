"""A clock that moves only when it is told to, and knows when the runs can do nothing more without it."""

import asyncio
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa

from ci_service.ci.triggers.tables import schedules
from ci_service.clock import Clock
from ci_service.database import Transaction
from ci_service.engine.core import Engine
from ci_service.engine.lifecycle import Transition
from ci_service.engine.stretch import Stretch
from ci_service.engine.tables import Status, runs

_ACTIVE = sa.select(runs.c.id).where(runs.c.status.in_([Status.QUEUED, Status.RUNNING]))
_DUE = (sa.select(sa.func.min(runs.c.wake_at)), sa.select(sa.func.min(schedules.c.next_at)))


class VirtualClock(Clock):
    def __init__(self, now: float) -> None:
        self._now = now
        self._waits: dict[object, tuple[asyncio.Event, float]] = {}
        self.on_wait: Callable[[], object] = lambda: None

    def now(self) -> float:
        return self._now

    def set(self, now: float) -> None:
        self._now = now
        for event, until in self._waits.values():
            if until <= now:
                event.set()

    async def wait(self, event: asyncio.Event, until: float | None) -> None:
        task = asyncio.current_task()
        self._waits[task] = event, math.inf if until is None else until
        if until is not None and until <= self._now:
            event.set()
        self.on_wait()
        try:
            await event.wait()
        finally:
            del self._waits[task]
            self.on_wait()

    def asleep_until(self, task: object) -> float | None:
        """None if the task is doing anything but wait here."""
        event, until = self._waits.get(task, (None, None))
        return until if event and not event.is_set() else None


class Timeline:
    def __init__(self, engine: Engine, clock: VirtualClock) -> None:
        self._engine, self._clock = engine, clock
        self._stretches: dict[Stretch, tuple[str, asyncio.Task[Any] | None]] = {}
        self._terminated: set[str] = set()
        self._stirred = asyncio.Event()
        clock.on_wait = self._stirred.set
        engine.lifecycle.listen(self._on_transition)

    @contextmanager
    def watching(self, run_id: str, stretch: Stretch) -> Iterator[None]:
        self._stretches[stretch] = run_id, asyncio.current_task()
        try:
            yield
        finally:
            del self._stretches[stretch]
            self._stirred.set()

    async def settle(self) -> float:
        """Returns once only time or the test can move any run, with when time next would."""
        while True:
            self._stirred.clear()
            in_hand = {run_id for run_id, _ in self._stretches.values()}
            active, due = await self._look(self._terminated - in_hand)
            wakes = [self._asleep_until(stretch, task) for stretch, (_, task) in self._stretches.items()]
            if active == in_hand and None not in wakes and due > self._clock.now() and not self._stirred.is_set():
                for stretch in list(self._stretches):
                    await stretch.flush()
                return min([due, *(wake for wake in wakes if wake is not None)])
            await self._stirred.wait()

    async def to_next_timer(self, until: float) -> bool:
        """False if there is none by then."""
        if (due := await self.settle()) > until:
            return False
        self._clock.set(due)
        await self.settle()
        return True

    async def advance(self, until: float) -> None:
        """Stops at each timer on the way, so that what it starts is timed from there."""
        while (due := await self.settle()) <= until:
            self._clock.set(due)
        self._clock.set(until)

    async def _look(self, stopped: set[str]) -> tuple[set[str], float]:
        def look(tx: Transaction) -> tuple[set[str], float]:
            # The worker would too, but only some time after the stretch has gone.
            for run_id in stopped:
                if self._engine.locks.holds_any(tx, run_id):
                    self._engine.locks.free_stale(tx, run_id)
            times = (tx.execute(query).scalar() for query in _DUE)
            return set(tx.execute(_ACTIVE).scalars()), min((at for at in times if at is not None), default=math.inf)

        self._terminated -= stopped
        return await self._engine.database.write(look)  # As a write, it comes after all those that are under way.

    def _asleep_until(self, stretch: Stretch, task: object) -> float | None:
        if (calls := stretch.held_up_by()) is None:
            return None
        times = [self._clock.asleep_until(waiter) for waiter in (task, *calls)]
        return None if None in times else min(at for at in times if at is not None)

    def _on_transition(self, tx: Transaction, transition: Transition) -> None:
        if transition.status == Status.TERMINATED:
            tx.on_commit(lambda: self._terminated.add(transition.run_id))
        tx.on_commit(self._stirred.set)
