"""Every change of a run's status."""

from collections.abc import Callable
from typing import Any, NamedTuple

import sqlalchemy as sa

from ci_service.clock import Clock
from ci_service.database import Transaction
from ci_service.engine.tables import ENDED, Status, runs, steps
from ci_service.engine.wake import ANYWHERE, Errand, Job, Route, WakePort
from ci_service.errors import NotFound

_FOLLOWS = {
    Status.QUEUED: set(Status),
    Status.RUNNING: {Status.QUEUED, Status.RUNNING},
    Status.WAITING: {Status.RUNNING},
    Status.PAUSED: {Status.QUEUED, Status.RUNNING, Status.WAITING},
    Status.COMPLETE: {Status.RUNNING},
    Status.ERRORED: {Status.QUEUED, Status.RUNNING},
    Status.TERMINATED: set(Status) - ENDED,
}

LOCKED = (runs.c.id, runs.c.status, runs.c.token, runs.c.scope, runs.c.paused_at, runs.c.worker, runs.c.generation)

_THIS_RUN = runs.c.id == sa.bindparam("run")
_LOCK = sa.select(*LOCKED).where(_THIS_RUN).with_for_update()
_UPDATE = runs.update().where(_THIS_RUN)
_STOP_STEPS = (
    steps.update()
    .where(steps.c.run_id == sa.bindparam("run"), steps.c.finished_at.is_(None), ~steps.c.discarded)
    .values(status=Status.TERMINATED, wake_at=None, finished_at=sa.bindparam("now"))
    .returning(steps.c.number, steps.c.name, steps.c.attempts)
)


class Fenced(Exception):
    """The run has moved on without this stretch, which must stop and write nothing."""

    def __init__(self, *, keeps_commands: bool = False) -> None:
        self.keeps_commands = keeps_commands
        """The run was only taken over, and this worker may get it back."""


class Locked(NamedTuple):
    """A run whose row the transaction holds."""

    id: str
    status: str
    token: int
    scope: str
    paused_at: float | None
    worker: str | None
    generation: int


class Transition(NamedTuple):
    run_id: str
    scope: str
    status: Status
    wake_at: float | None
    error: str | None
    failed_step: str | None
    stopped: list[tuple[int, str, int]]
    """The number, name and attempts of each step that the run's end has cancelled."""
    is_restart: bool


Listener = Callable[[Transaction, Transition], None]


class Lifecycle:
    def __init__(self, port: WakePort, clock: Clock) -> None:
        self._port, self._clock, self.worker = port, clock, port.worker
        self._listeners: list[Listener] = []

    def listen(self, listener: Listener) -> None:
        """It is called inside the transaction that changes a run's status."""
        self._listeners.append(listener)

    def lock(self, tx: Transaction, run_id: str) -> Locked:
        """Comes first in any transaction that parks or signals a run, or a wake could be lost between the two."""
        row = tx.execute_hot(_LOCK, {"run": run_id}).fetchone()
        if row is None:
            raise NotFound(f"there is no run {run_id!r}")
        return Locked._make(row)

    def hold(self, tx: Transaction, job: Job, generation: int | None) -> Locked:
        """Locks the run for a stretch, if it still belongs to that stretch."""
        row = tx.execute_hot(_LOCK, {"run": job.run_id}).fetchone()
        run = Locked._make(row) if row else None
        if run is None or run.status not in (Status.QUEUED, Status.RUNNING):
            raise Fenced
        if run.token != job.token:
            raise Fenced(keeps_commands=(run.worker, run.generation) == (self.worker, generation))
        return run

    def created(self, tx: Transaction, run_id: str, scope: str) -> None:
        self._port.wake(tx, Job(run_id, 0, scope), Route())

    def free_locks_later(self, tx: Transaction, run: Locked) -> None:
        self._port.wake(tx, Job(run.id, run.token, run.scope, Errand.FREE_LOCKS), Route(run.worker, insists=True))

    def recover(self, tx: Transaction) -> None:
        """At start: queues again, under a new token, every run that was active when the service stopped."""
        active = runs.update().where(runs.c.status.in_([Status.QUEUED, Status.RUNNING]))
        requeued = active.values(status=Status.QUEUED, token=runs.c.token + 1, queued_at=None).returning(
            *runs.c["id", "token", "scope"]
        )
        for job in sorted(Job(row.id, row.token, row.scope) for row in tx.execute(requeued)):
            self._port.wake(tx, job, Route())

    def signal(self, tx: Transaction, run: Locked) -> None:
        """Makes the run look at its events, timers and locks, and at whether it is paused."""
        if run.status == Status.WAITING:
            self.move(tx, run, Status.QUEUED)
        elif run.status == Status.RUNNING:
            self._port.wake(tx, Job(run.id, run.token, run.scope, Errand.SIGNAL), Route(run.worker, insists=True))

    def update(self, tx: Transaction, run: Locked, **columns: Any) -> None:
        tx.send(_UPDATE, {"run": run.id, **columns})

    def take_over(self, tx: Transaction, run: Locked, *, anywhere: bool, **columns: Any) -> None:
        self.move(tx, run, Status.QUEUED, label=ANYWHERE if anywhere else None, errand=Errand.TAKE_OVER, **columns)

    def move(
        self,
        tx: Transaction,
        run: Locked,
        status: Status,
        *,
        label: str | None = None,
        errand: Errand = Errand.RUN,
        **columns: Any,
    ) -> None:
        """With a `label`, a run that is queued leaves its worker for one that has it."""
        if run.status not in _FOLLOWS[status]:
            raise ValueError(f"run {run.id} cannot go from {run.status} to {status}")
        columns, stopped = {"wake_at": None, **columns}, []
        if status == Status.WAITING and run.paused_at is not None:
            status, columns["wake_at"] = Status.PAUSED, None
        if status in (Status.QUEUED, Status.TERMINATED):
            columns["token"] = run.token + 1
            if status == Status.QUEUED or run.status == Status.RUNNING or (run.worker and run.status == Status.QUEUED):
                route = Route(run.worker, run.status == Status.RUNNING or errand == Errand.TAKE_OVER, label)
                self._port.wake(tx, Job(run.id, run.token + 1, run.scope, errand), route)
        if status == Status.QUEUED:
            columns["queued_at"] = self._clock.now()
        if status in ENDED:
            columns |= {"finished_at": self._clock.now(), "paused_at": None}
            stopped = tx.execute_hot(_STOP_STEPS, {"run": run.id, "now": columns["finished_at"]}).fetchall()
        self.update(tx, run, status=status, **columns)
        details = columns["wake_at"], columns.get("error"), columns.get("failed_step")
        for listener in self._listeners:
            listener(tx, Transition(run.id, run.scope, status, *details, stopped, "generation" in columns))
