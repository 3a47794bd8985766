"""Every change of a run's status."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from ci_service.clock import Clock
from ci_service.database import Transaction
from ci_service.engine.tables import ENDED, Status, runs, steps
from ci_service.engine.wake import WakePort
from ci_service.errors import NotFound

_FOLLOWS = {
    Status.QUEUED: {Status.QUEUED, Status.RUNNING, Status.WAITING},
    Status.RUNNING: {Status.QUEUED, Status.RUNNING},
    Status.WAITING: {Status.RUNNING},
    Status.COMPLETE: {Status.RUNNING},
    Status.ERRORED: {Status.RUNNING},
}
_THIS_RUN = runs.c.id == sa.bindparam("run")
_LOCK = sa.select(runs.c.id, runs.c.status, runs.c.token).where(_THIS_RUN).with_for_update()
_UPDATE = runs.update().where(_THIS_RUN)
_STOP_STEPS = (
    steps.update()
    .where(steps.c.run_id == sa.bindparam("run"), steps.c.finished_at.is_(None))
    .values(status=Status.TERMINATED, wake_at=None, finished_at=sa.bindparam("now"))
)


class Fenced(Exception):
    """The run has moved on without this stretch, which must stop and write nothing."""


@dataclass(frozen=True)
class Locked:
    """A run whose row the transaction holds."""

    id: str
    status: str
    token: int


@dataclass(frozen=True)
class Transition:
    run_id: str
    status: Status
    wake_at: float | None = None
    error: str | None = None
    failed_step: str | None = None


Listener = Callable[[Transaction, Transition], None]


class Lifecycle:
    def __init__(self, port: WakePort, clock: Clock) -> None:
        self._port, self._clock = port, clock
        self._listeners: list[Listener] = []

    def listen(self, listener: Listener) -> None:
        """It is called inside the transaction that changes a run's status."""
        self._listeners.append(listener)

    def lock(self, tx: Transaction, run_id: str) -> Locked:
        """Comes first in any transaction that parks or signals a run, or a wake could be lost between the two."""
        row = tx.execute(_LOCK, {"run": run_id}).first()
        if row is None:
            raise NotFound(f"there is no run {run_id!r}")
        return Locked(row.id, row.status, row.token)

    def hold(self, tx: Transaction, run_id: str, token: int) -> Locked:
        """Locks the run for a stretch, if it still belongs to that stretch."""
        run = self.lock(tx, run_id)
        if run.token != token or run.status not in (Status.QUEUED, Status.RUNNING):
            raise Fenced
        return run

    def created(self, tx: Transaction, run_id: str) -> None:
        self._port.wake(tx, run_id, 0)

    def signal(self, tx: Transaction, run: Locked) -> None:
        """Makes the run look at its events and timers."""
        if run.status == Status.WAITING:
            self.move(tx, run, Status.QUEUED)
        elif run.status == Status.RUNNING:
            self._port.wake(tx, run.id, run.token)

    def update(self, tx: Transaction, run: Locked, **columns: Any) -> None:
        tx.execute(_UPDATE, {"run": run.id, **columns})

    def move(self, tx: Transaction, run: Locked, status: Status, **columns: Any) -> None:
        if run.status not in _FOLLOWS[status]:
            raise ValueError(f"run {run.id} cannot go from {run.status} to {status}")
        columns = {"status": status, "wake_at": None, **columns}
        if status == Status.QUEUED:
            columns["token"] = run.token + 1
            self._port.wake(tx, run.id, run.token + 1)
        elif status in ENDED:
            columns["finished_at"] = self._clock.now()
            tx.execute(_STOP_STEPS, {"run": run.id, "now": columns["finished_at"]})
        self.update(tx, run, **columns)
        transition = Transition(run.id, status, columns["wake_at"], columns.get("error"), columns.get("failed_step"))
        for listener in self._listeners:
            listener(tx, transition)
