"""What happens in a run, in order: written with each change, and followed live from any point."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from ci_service.database import Database, Transaction
from ci_service.engine.events import APPROVAL
from ci_service.engine.lifecycle import Lifecycle, Transition
from ci_service.engine.steps import Step
from ci_service.engine.tables import ENDED, Entry, Status, logs, runs, steps
from ci_service.errors import NotFound

_PAGE_BYTES, _PAGE_ROWS, _QUIET_SECONDS = 1024 * 1024, 200, 15

_INSERT = logs.insert()
_STATUS = sa.select(runs.c.status).where(runs.c.id == sa.bindparam("run"))
_NEXT = (
    sa.select(logs.c.id, sa.func.length(logs.c.data).label("size"))
    .where(logs.c.run_id == sa.bindparam("run"), logs.c.id > sa.bindparam("after"))
    .order_by(logs.c.id)
    .limit(_PAGE_ROWS)
    .subquery()
)
_PLACED = sa.select(
    _NEXT.c.id, (sa.func.sum(_NEXT.c.size).over(order_by=_NEXT.c.id) - _NEXT.c.size).label("at")
).subquery()
# Cut to size here, since PostgreSQL sends all of a result at once.
_AFTER = (
    sa.select(logs.c.id, logs.c.kind, logs.c.step, steps.c.name, logs.c.data)
    .join_from(_PLACED, logs, logs.c.id == _PLACED.c.id)
    .outerjoin(steps, (steps.c.run_id == logs.c.run_id) & (steps.c.number == logs.c.step))
    .where(_PLACED.c.at < _PAGE_BYTES)
    .order_by(logs.c.id)
)


class Item(NamedTuple):
    kind: Entry
    step: int | None
    data: bytes
    about_wait: bool = False
    """Whether a step begins to wait with it, or ends its wait for an event."""


class Happening(NamedTuple):
    id: int
    kind: str
    json: bytes


class Page(NamedTuple):
    happenings: list[Happening]
    end: int
    is_full: bool
    is_last: bool


def note(text: str) -> bytes:
    """A line from the service itself."""
    return f"dynwf: {text}\n".encode(errors="replace")


def step_item(step: Step) -> Item:
    state: dict[str, object] = {
        "number": step.number,
        "name": step.name,
        "status": step.status,
        "attempts": step.attempts,
    }
    state |= {"error": step.error, "cached": step.cached, "allowed_failure": step.allowed_failure}
    state["duration"] = None if step.finished_at is None else round(step.finished_at - step.started_at, 3)
    if step.status == Status.WAITING:
        state["may_ask"] = bool(step.environment or (step.event_type or "").endswith(APPROVAL))
    about_wait = step.status == Status.WAITING or step.event_type is not None
    return Item(Entry.STEP, step.number, msgspec.json.encode(state), about_wait)


class Feed:
    def __init__(self, database: Database, lifecycle: Lifecycle) -> None:
        self._database = database
        self._followers: dict[str, set[asyncio.Event]] = {}
        self._wait_listeners: list[Callable[[Transaction, str], None]] = []
        lifecycle.listen(self._on_transition)
        database.subscribe("run", self._notify)

    def listen_to_waits(self, listener: Callable[[Transaction, str], None]) -> None:
        """It is given the run's id, inside the transaction in which a step begins to wait, or gets its event."""
        self._wait_listeners.append(listener)

    def append(self, tx: Transaction, run_id: str, items: Sequence[Item]) -> None:
        tx.send(
            _INSERT, *[{"run_id": run_id, "kind": kind, "step": step, "data": data} for kind, step, data, _ in items]
        )
        if any(item.about_wait for item in items):
            for listener in self._wait_listeners:
                listener(tx, run_id)
        tx.announce("run", run_id)

    def note(self, tx: Transaction, run_id: str, text: str) -> None:
        self.append(tx, run_id, [Item(Entry.LOG, None, note(text))])

    async def latest_start(self, run_id: str) -> int:
        """Where to follow from, to leave out all up to the last end that a retry or a restart came after."""
        changes = sa.select(logs.c.id, logs.c.data).filter_by(run_id=run_id, kind=Entry.RUN).order_by(logs.c.id)
        earlier = (await self._database.rows(changes))[:-1]
        return max((row.id for row in earlier if msgspec.json.decode(row.data)["status"] in ENDED), default=0)

    def _notify(self, run_id: str | None) -> None:
        for followers in self._followers.values() if run_id is None else [self._followers.get(run_id, set())]:
            for follower in followers:
                follower.set()

    async def follow(self, run_id: str, after: int = 0) -> AsyncGenerator[Page, None]:
        """Ends when the run has, and all is told. A page is empty if nothing has happened for a while."""
        changed = asyncio.Event()
        self._followers.setdefault(run_id, set()).add(changed)
        try:
            while True:
                changed.clear()
                page = await self._database.read(partial(_read, run_id=run_id, after=after))
                yield page
                if page.is_last:
                    return
                after = page.end
                if not page.is_full:
                    with suppress(TimeoutError):
                        async with asyncio.timeout(_QUIET_SECONDS):
                            await changed.wait()
        finally:
            self._followers[run_id].discard(changed)
            if not self._followers[run_id]:
                del self._followers[run_id]

    def _on_transition(self, tx: Transaction, transition: Transition) -> None:
        state = {"status": transition.status, "error": transition.error}
        stopped = [
            step_item(Step(number, name, 0, "", [], 0, Status.TERMINATED, attempts))
            for number, name, attempts in transition.stopped
        ]
        self.append(tx, transition.run_id, [*stopped, Item(Entry.RUN, None, msgspec.json.encode(state))])


def _read(tx: Transaction, run_id: str, after: int) -> Page:
    if (run := tx.execute_hot(_STATUS, {"run": run_id}).fetchone()) is None:
        raise NotFound(f"there is no run {run_id!r}")
    page, size = [], 0
    with closing(tx.execute_hot(_AFTER, {"run": run_id, "after": after})) as rows:
        for id, kind, step, name, data in rows:
            size += len(data)
            if kind == Entry.LOG:
                data = msgspec.json.encode({"number": step, "name": name, "text": data.decode(errors="replace")})
            page.append(Happening(id, kind, data))
    is_full = size >= _PAGE_BYTES or len(page) == _PAGE_ROWS
    return Page(page, page[-1].id if page else after, is_full, run[0] in ENDED and not is_full)
