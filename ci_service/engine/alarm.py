"""Wakes parked runs when they are due, with one timer for all of them."""

import asyncio
import logging
import math

import sqlalchemy as sa

from ci_service.clock import Clock, Setbacks
from ci_service.database import Database, Transaction
from ci_service.engine.lifecycle import LOCKED, Lifecycle, Locked, Transition
from ci_service.engine.tables import runs, steps

logger = logging.getLogger(__name__)

_BATCH = 100
_SKEW_SECONDS = 30
"""How far another machine's clock may be ahead."""


class Alarm:
    def __init__(self, database: Database, lifecycle: Lifecycle, clock: Clock) -> None:
        self._database, self._lifecycle, self._clock = database, lifecycle, clock
        self._next = -math.inf
        self._changed = asyncio.Event()
        lifecycle.listen(self._on_transition)

    def ring(self) -> None:
        """Another process has parked a run that is due."""
        self._set(-math.inf)

    def _on_transition(self, tx: Transaction, transition: Transition) -> None:
        if (when := transition.wake_at) is not None:
            tx.on_commit(lambda: self._set(when))

    def _set(self, when: float) -> None:
        if when < self._next:
            self._next = when
            self._changed.set()

    async def run(self) -> None:
        setbacks, went_back = Setbacks(self._clock), False
        while True:
            self._changed.clear()
            went_back |= setbacks.noticed()
            if self._next > self._clock.now() and not went_back:
                await self._clock.wait(self._changed, self._next if math.isfinite(self._next) else None)
                continue
            self._next = math.inf
            try:
                if went_back:
                    await self._database.write(self._bring_back)
                    went_back = False
                self._set(await self._database.write(self._wake_due))
            except sa.exc.SQLAlchemyError:
                logger.exception("could not wake the runs that are due")
                self._set(-math.inf)
                await self._clock.sleep(5)

    def _bring_back(self, tx: Transaction) -> None:
        """A wait that began in what is now the future begins again, so that it lasts no longer than it was meant to."""
        now = self._clock.now()
        is_ahead = runs.c.wake_at.is_not(None) & (runs.c.queued_at > now + _SKEW_SECONDS)
        for row in tx.execute(sa.select(*LOCKED).where(is_ahead).with_for_update()).all():
            waits = steps.update().where(steps.c.run_id == row.id, steps.c.wake_at.is_not(None))
            of_a_length = steps.c.kind.in_(["sleep", "wait"]) & (steps.c.started_at > now)
            tx.execute(
                waits.where(of_a_length).values(wake_at=steps.c.wake_at - steps.c.started_at + now, started_at=now)
            )
            tx.execute(waits.where(steps.c.attempts > 0).values(wake_at=now))  # A retry's delay.
            self._lifecycle.signal(tx, Locked._make(row))

    def _wake_due(self, tx: Transaction) -> float:
        due = sa.select(*LOCKED).where(runs.c.wake_at <= self._clock.now())
        for row in tx.execute(due.order_by(runs.c.wake_at).limit(_BATCH).with_for_update()).all():
            self._lifecycle.signal(tx, Locked._make(row))
        upcoming: float | None = tx.execute(
            sa.select(sa.func.min(runs.c.wake_at)).where(runs.c.wake_at.is_not(None))
        ).scalar()
        return math.inf if upcoming is None else upcoming
