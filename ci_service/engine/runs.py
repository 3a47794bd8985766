"""Creating runs, and reading them back."""

import secrets
import time
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from ci_service.clock import Clock
from ci_service.database import Database, Transaction
from ci_service.engine.json_values import dump
from ci_service.engine.lifecycle import Lifecycle, Locked
from ci_service.engine.tables import Status, runs, steps
from ci_service.errors import NotFound

SUMMARY = (runs.c.id, runs.c.status, runs.c.error, runs.c.created_at, runs.c.finished_at)

_INSERT = runs.insert()
_STEPS = (
    sa.select(*(column for column in steps.c if column is not steps.c.value))
    .where(steps.c.run_id == sa.bindparam("run"))
    .order_by(steps.c.number)
)
_RUN = sa.select(runs.c.output).where(runs.c.id == sa.bindparam("run"))


@dataclass(frozen=True)
class StoredRun:
    output: str | None
    steps: list[sa.Row[Any]]


class Runs:
    def __init__(self, database: Database, lifecycle: Lifecycle, clock: Clock, value_limit: int) -> None:
        self._database, self._lifecycle, self._clock, self._value_limit = database, lifecycle, clock, value_limit

    def create(self, tx: Transaction, params: Any) -> str:
        """Returns the id. Ids sort by age."""
        run_id = f"{time.time_ns() // 1000:014x}{secrets.token_hex(5)}"
        row = {"id": run_id, "status": Status.QUEUED, "token": 0, "faults": 0, "printed": -1}
        text = dump(params, "the params", self._value_limit)
        tx.execute(_INSERT, {**row, "seed": secrets.token_hex(32), "created_at": self._clock.now(), "params": text})
        self._lifecycle.created(tx, run_id)
        return run_id

    def get(self, tx: Transaction, run_id: str) -> StoredRun:
        run = tx.execute(_RUN, {"run": run_id}).first()
        if run is None:
            raise NotFound(f"there is no run {run_id!r}")
        return StoredRun(run.output, list(tx.execute(_STEPS, {"run": run_id})))

    async def recover(self) -> None:
        """At start: queues again, under a new token, every run that was active when the service stopped."""

        def requeue(tx: Transaction) -> None:
            active = sa.select(runs.c.id, runs.c.status, runs.c.token).order_by(runs.c.id)
            for row in tx.execute(active.where(runs.c.status.in_([Status.QUEUED, Status.RUNNING]))).all():
                self._lifecycle.move(tx, Locked(row.id, row.status, row.token), Status.QUEUED)

        await self._database.write(requeue)
