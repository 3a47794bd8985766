"""A backup cannot know what the service did after it. So what would have gone on by itself waits for a person."""

import sqlalchemy as sa

from ci_service.audit import record
from ci_service.ci.repos.store import SCOPE
from ci_service.ci.triggers.cron import Cron
from ci_service.ci.triggers.tables import schedules
from ci_service.database import Transaction
from ci_service.engine.core import Engine
from ci_service.engine.tables import Status, locks, runs
from ci_service.intake.tables import presses

_UNFINISHED = sa.select(runs.c.id).where(runs.c.scope.startswith(SCOPE), runs.c.finished_at.is_(None))


def hold_back(tx: Transaction, engine: Engine, taken: str) -> list[str]:
    """Returns the runs that it has paused."""
    now = engine.clock.now()
    in_a_queue = sa.exists().where(locks.c.run_id == runs.c.id, ~locks.c.held)
    is_due = (runs.c.status == Status.WAITING) & ((runs.c.wake_at <= now) | in_a_queue)
    moving = _UNFINISHED.where(runs.c.status.in_([Status.QUEUED, Status.RUNNING]) | is_due).order_by(runs.c.id)
    paused = list(tx.execute(moving).scalars())
    for run_id in tx.execute(_UNFINISHED).scalars().all():
        advice = "it is paused until you have checked" if run_id in paused else "check before you let it go on"
        engine.feed.note(tx, run_id, f"restored from a backup of {taken}; it may have deployed since, so {advice}")
    for run_id in paused:
        run = engine.lifecycle.lock(tx, run_id)
        engine.lifecycle.move(tx, run, Status.PAUSED, paused_at=run.paused_at or now)
    for row in tx.execute(sa.select(schedules).where(schedules.c.next_at <= now)).all():
        this = schedules.update().filter_by(repo_id=row.repo_id, name=row.name)
        tx.execute(this, {"next_at": Cron(row.cron, row.timezone).after(now)})
    tx.execute(presses.update(), {"due_at": None})
    return paused


def note_restore(tx: Transaction, engine: Engine, taken: str, paused: list[str]) -> None:
    record(tx, engine.clock.now(), "(service)", "restore", "backup", details={"taken": taken, "paused": len(paused)})
