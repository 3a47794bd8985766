"""Events and verdicts: sending them to a run, and finding the one that a waiting step gets."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from msgspec import Raw

from ci_service.clock import Clock
from ci_service.database import Database, Transaction
from ci_service.engine.json_values import dump, dump_aside, load
from ci_service.engine.lifecycle import Lifecycle
from ci_service.engine.protocol import Failure
from ci_service.engine.steps import Outcome, Step
from ci_service.engine.tables import ENDED, Status, Verdict, events, steps
from ci_service.errors import Conflict, Invalid
from dynwf import ReceivedEvent
from dynwf.step import NAME_LIMIT

APPROVAL = "approval"

_OF_RUN = events.c.run_id == sa.bindparam("run")
_WAITS = sa.select(steps.c.number, steps.c.name, steps.c.event_type, steps.c.wake_at).where(
    steps.c.run_id == sa.bindparam("run"), steps.c.status == Status.WAITING, steps.c.event_type.is_not(None)
)
_VERDICT_FOR = sa.select(events).where(_OF_RUN, events.c.step == sa.bindparam("number"))
_ANSWERED = sa.select(events.c.step).where(_OF_RUN, events.c.verdict.is_not(None))
_OLDEST = (
    sa.select(events)
    .where(_OF_RUN, events.c.step.is_(None), events.c.type == sa.bindparam("type"))
    .order_by(events.c.id)
    .limit(1)
)
_CONSUME = events.update().where(events.c.id == sa.bindparam("event"))


class Events:
    def __init__(self, database: Database, lifecycle: Lifecycle, clock: Clock, value_limit: int) -> None:
        self._database, self._lifecycle, self._clock, self._value_limit = database, lifecycle, clock, value_limit

    async def send(self, run_id: str, type: str, payload: Any, sender: str) -> None:
        """An event that nothing waits for yet is kept."""
        if type.endswith(APPROVAL) and isinstance(payload, dict) and payload.get("approved") is False:
            raise Invalid("any event of this type counts as an approval, whatever its payload; use /reject")
        if not 0 < len(type) <= NAME_LIMIT:
            raise Invalid(f"an event's type is 1 to {NAME_LIMIT} characters")
        text = await dump_aside(payload, "the event's payload", self._value_limit)

        def store(tx: Transaction) -> None:
            run = self._lifecycle.lock(tx, run_id)
            if run.status in ENDED:
                raise Conflict(f"the run is {run.status} and takes no more events")
            self._insert(tx, run_id, type=type, payload=text, sender=sender)
            if run.status == Status.RUNNING or any(w.event_type == type for w in tx.execute(_WAITS, {"run": run_id})):
                self._lifecycle.signal(tx, run)

        await self._database.write(store)

    def answer(
        self, tx: Transaction, run_id: str, wait: sa.Row[Any], verdict: Verdict, sender: str, comment: str | None
    ) -> None:
        """Answers one of `open_approvals`. The verdict counts for that step alone."""
        text = dump({"approved": verdict == Verdict.APPROVED, "comment": comment}, "the comment", self._value_limit)
        self._insert(tx, run_id, type=wait.event_type, payload=text, sender=sender, step=wait.number, verdict=verdict)

    def _insert(self, tx: Transaction, run_id: str, **columns: Any) -> None:
        tx.execute(events.insert(), {"run_id": run_id, "created_at": self._clock.now(), **columns})


def open_approvals(tx: Transaction, run_id: str, now: float) -> list[sa.Row[Any]]:
    answered = set(tx.execute(_ANSWERED, {"run": run_id}).scalars())
    return [
        wait
        for wait in tx.execute(_WAITS.order_by(steps.c.number), {"run": run_id})
        if wait.event_type.endswith(APPROVAL) and wait.number not in answered and wait.wake_at > now
    ]


def told(verdict: str, sender: str, comment: str | None) -> str:
    return f"{verdict} by {sender}" + (f": {comment}" if comment else "")


def is_past_an_approval(tx: Transaction, run_id: str) -> bool:
    """Whether it has been approved, and waits for no other event."""
    approved = sa.select(steps.c.number).where(
        steps.c.run_id == run_id, steps.c.event_type.endswith(APPROVAL), steps.c.status == Status.COMPLETE
    )
    answered = set(tx.execute(_ANSWERED, {"run": run_id}).scalars())
    waits = [wait for wait in tx.execute(_WAITS, {"run": run_id}) if wait.number not in answered]
    return not waits and bool(answered or tx.execute(approved).first())


def consume_next(
    tx: Transaction, run_id: str, waits: Sequence[Step], until: float, now: float
) -> tuple[Step, Outcome] | None:
    """Takes the earliest event sent by `until` that one of these steps, oldest first, waits for."""
    if not waits:
        return None
    answered = set(tx.execute(_ANSWERED, {"run": run_id}).scalars())
    offers: list[tuple[sa.Row[Any], Step]] = []
    types: set[str | None] = set()
    for step in waits:
        if step.number in answered:
            offers.append((tx.execute(_VERDICT_FOR, {"run": run_id, "number": step.number}).one(), step))
        elif step.event_type not in types:
            types.add(step.event_type)
            offers.extend((event, step) for event in tx.execute(_OLDEST, {"run": run_id, "type": step.event_type}))
    # One from the future was sent before the clock was put back.
    offers = [offer for offer in offers if not until < offer[0].created_at <= now]
    if not offers:
        return None
    event, step = min(offers, key=lambda offer: offer[0].id)
    tx.execute(_CONSUME, {"event": event.id, "step": step.number})
    if event.verdict == Verdict.REJECTED:
        message = told(Verdict.REJECTED, event.sender, json.loads(event.payload)["comment"])
        return step, Outcome(failure=Failure("Rejected", message))
    received = ReceivedEvent(
        event.type, load(event.payload), datetime.fromtimestamp(event.created_at, UTC), event.sender
    )
    return step, Outcome(Raw(dump(received, "the event")))
