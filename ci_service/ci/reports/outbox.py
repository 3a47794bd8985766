"""All that leaves the service. It is stored with the change that it tells of, so no destination can delay a run."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import sqlalchemy as sa

from ci_service.ci.reports.tables import letters
from ci_service.clock import Setbacks
from ci_service.database import Database, Transaction
from ci_service.engine.core import Engine
from ci_service.engine.tables import runs
from ci_service.errors import Refusal
from ci_service.forges.forge import RateLimited
from dynwf.errors import PassingFault

logger = logging.getLogger(__name__)

_AT_ONCE_PER_SERVICE = 8
_LONGEST_DELAY, _GIVE_UP_AFTER = 300, 14 * 86400
_DELAY_AFTER_REFUSAL, _MOST_REFUSALS = 300, 9
_PURGE_EVERY, _PAUSE_AFTER_ERROR = 3600, 5

_THIS = letters.c.key == sa.bindparam("letter")
_FACTS = sa.select(letters.c.facts).where(_THIS)
_INSERT, _UPDATE = letters.insert(), letters.update().where(_THIS)
_DUE = sa.bindparam("due", type_=sa.Float)
_REPLACE = _UPDATE.values(
    version=letters.c.version + 1, due_at=sa.case((letters.c.due_at < _DUE, letters.c.due_at), else_=_DUE)
)
_NEXT = (
    sa.select(letters)
    .where(letters.c.due_at.is_not(None))
    .where(letters.c.destination.not_in(sa.bindparam("busy")), letters.c.service.not_in(sa.bindparam("full")))
    .order_by(letters.c.due_at)
    .limit(1)
)


class Destination(NamedTuple):
    service: str
    name: str


@dataclass
class Letter:
    key: str
    run_id: str
    facts: dict[str, Any]
    progress: dict[str, Any]
    """The sender's own. What it leaves here is stored, whether or not it succeeds."""
    database: Database

    async def save(self) -> None:
        """Before a request that must not be repeated blindly after a crash."""
        progress = dict(self.progress)
        await self.database.write(lambda tx: tx.execute(_UPDATE, {"letter": self.key, "progress": progress}))


Sender = Callable[[Letter], Awaitable[float | None]]
"""Brings the destination up to date. It may return a time at which to be called again."""


class Outbox:
    def __init__(self, engine: Engine) -> None:
        self._database, self._clock, self._feed = engine.database, engine.clock, engine.feed
        self._keep = engine.settings.max_wait_seconds + engine.settings.keep_runs_days * 86400
        self._senders: dict[str, Sender] = {}
        self._busy: dict[str, str] = {}
        self._watchers: dict[asyncio.Event, str] = {}
        self._changed = engine.database.wake_on("letters")
        engine.database.subscribe("tried", self._on_tried)

    def register(self, kind: str, sender: Sender) -> None:
        self._senders[kind] = sender

    def facts(self, tx: Transaction, key: str) -> dict[str, Any] | None:
        return tx.execute(_FACTS, {"letter": key}).scalar()

    def put(
        self,
        tx: Transaction,
        key: str,
        to: Destination,
        run_id: str,
        facts: dict[str, Any],
        *,
        delay: float = 0,
        keep: float | None = None,
    ) -> None:
        """Replaces what waits under this key. Once sent, it is remembered for `keep` seconds, or as long as a run."""
        now = self._clock.now()
        row = {"service": to.service, "destination": f"{to.service} {to.name}", "run_id": run_id, "facts": facts}
        times = {"changed_at": now, "keep_until": now + (self._keep if keep is None else keep)}
        fresh = {**row, **times, "faults": 0, "refusals": 0}
        if not tx.execute_hot(_REPLACE, {"letter": key, "due": now + delay, **fresh}).rowcount:
            tx.send(_INSERT, {"key": key, "due_at": now + delay, "version": 0, "progress": {}, **fresh})
        tx.announce("letters")

    @contextmanager
    def watching(self, key: str) -> Iterator[asyncio.Event]:
        """The event is set after the next try to send this letter."""
        tried = asyncio.Event()
        self._watchers[tried] = key
        try:
            yield tried
        finally:
            del self._watchers[tried]

    async def run(self) -> None:
        purged_at, setbacks = 0.0, Setbacks(self._clock)
        self._busy.clear()
        async with asyncio.TaskGroup() as group:
            while True:
                self._changed.clear()
                full = [name for name, count in Counter(self._busy.values()).items() if count >= _AT_ONCE_PER_SERVICE]
                purged_at = 0.0 if setbacks.noticed() else purged_at
                try:
                    if self._clock.now() > purged_at + _PURGE_EVERY:
                        await self._database.write(self._purge)
                        purged_at = self._clock.now()
                    found = await self._database.rows(_NEXT, {"busy": list(self._busy), "full": full})
                except sa.exc.SQLAlchemyError:
                    logger.exception("could not read the reports that are due")
                    await asyncio.sleep(_PAUSE_AFTER_ERROR)
                    continue
                if found and found[0].due_at <= self._clock.now():
                    self._busy[found[0].destination] = found[0].service
                    group.create_task(self._deliver(found[0]))
                else:
                    await self._clock.wait(self._changed, found[0].due_at if found else None)

    def _purge(self, tx: Transaction) -> None:
        now = self._clock.now()
        tx.execute(letters.delete().where(letters.c.due_at.is_(None), letters.c.keep_until < now))
        # Only if the clock has been put back.
        ahead = letters.update().where(letters.c.due_at.is_not(None), letters.c.changed_at > now)
        tx.execute(ahead.values(due_at=letters.c.due_at - letters.c.changed_at + now, changed_at=now))

    async def _deliver(self, row: sa.Row[Any]) -> None:
        letter = Letter(row.key, row.run_id, row.facts, dict(row.progress), self._database)
        outcome, note = await self._try(row, letter)

        def record(tx: Transaction) -> None:
            tx.announce("tried", row.key)
            tx.execute(_UPDATE, {"letter": row.key, "progress": letter.progress})
            current = tx.execute(_UPDATE.where(letters.c.version == row.version), {"letter": row.key, **outcome})
            if note and current.rowcount and tx.execute(sa.select(runs.c.id).where(runs.c.id == row.run_id)).first():
                self._feed.note(tx, row.run_id, note)

        try:
            await self._database.write(record)
        except sa.exc.SQLAlchemyError:
            logger.exception("could not record that a report was sent")
            await asyncio.sleep(_PAUSE_AFTER_ERROR)
        del self._busy[row.destination]
        self._changed.set()

    def _on_tried(self, letter: str | None) -> None:
        for tried, key in self._watchers.items():
            if key == letter:
                tried.set()

    async def _try(self, row: sa.Row[Any], letter: Letter) -> tuple[dict[str, Any], str | None]:
        """Returns the row's new columns, and a line for the run's log."""
        kind = row.key.partition(" ")[0]
        try:
            return {"due_at": await self._senders[kind](letter), "faults": 0}, None
        except Refusal as error:  # The operator may yet mend the token.
            note = f"could not send the {kind}: {error}"
            logger.warning("run %s: %s", row.run_id, note)
            again = self._clock.now() + _DELAY_AFTER_REFUSAL * 2**row.refusals
            outcome = {"due_at": again if row.refusals + 1 < _MOST_REFUSALS else None, "refusals": row.refusals + 1}
            return outcome, None if row.refusals else note
        except Exception as fault:  # One odd answer must not stop every later report.
            unexpected = not isinstance(fault, PassingFault)
            logger.warning("run %s: the %s is delayed: %s", row.run_id, kind, fault, exc_info=unexpected)
            if self._clock.now() > row.changed_at + _GIVE_UP_AFTER:
                return {"due_at": None}, f"gave up sending the {kind}: {fault}"
            backoff = min(2 ** min(row.faults, 10), _LONGEST_DELAY)
            delay = fault.retry_after if isinstance(fault, RateLimited) else backoff
            return {"due_at": self._clock.now() + delay, "faults": row.faults + 1}, None
