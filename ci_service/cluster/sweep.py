"""Finds what a dead process has left: runs with no job, timers that are due, and locks. It is safe to repeat."""

import asyncio
import logging
import time
from typing import Any

import sqlalchemy as sa

from ci_service.cluster.queues import IS_TAKEOVER, OWN
from ci_service.cluster.workers import IS_ALIVE, NOW, workers
from ci_service.database import Transaction
from ci_service.engine.alarm import Alarm
from ci_service.engine.core import Engine
from ci_service.engine.lifecycle import Locked
from ci_service.engine.locks import STALE
from ci_service.engine.tables import Status, runs

logger = logging.getLogger(__name__)

_MOST_TAKEOVERS, _BATCH, _TIDY_SECONDS, _DAY = 5, 200, 600, 86400

# A live worker empties its own queue at once, so a job that lies there shows that it is gone.
_LOST = sa.text(f"""
    SELECT runs.id, runs.token, pgqueuer.status = 'queued' AS unclaimed, {IS_TAKEOVER} AS was_lost
    FROM runs LEFT JOIN pgqueuer
        ON pgqueuer.dedupe_key = runs.id || ' ' || runs.token AND pgqueuer.status IN ('queued', 'picked')
    WHERE runs.status IN ('queued', 'running') AND CASE pgqueuer.status
        WHEN 'picked' THEN heartbeat < now() - make_interval(secs => :seconds)
        WHEN 'queued' THEN starts_with(entrypoint, :own) AND created < now() - make_interval(secs => :seconds * 0.4)
        ELSE true END
    ORDER BY runs.id LIMIT {_BATCH}
""").bindparams(own=OWN)
_DUE = sa.select(runs.c.id).where(runs.c.wake_at <= sa.bindparam("now")).limit(1)
_ORPHANED_LOCKS = STALE.where(~sa.exists().where(workers.c.id == runs.c.worker, IS_ALIVE))
_TIDYING = (
    sa.text("""
        DELETE FROM pgqueuer WHERE heartbeat < now() - interval '1 day' AND NOT EXISTS
            (SELECT FROM runs WHERE runs.status IN ('queued', 'running') AND runs.id || ' ' || runs.token = dedupe_key)
    """),
    sa.text("DELETE FROM pgqueuer_log WHERE NOT EXISTS (SELECT FROM pgqueuer WHERE pgqueuer.id = job_id)"),
    workers.delete().where(workers.c.seen_at < NOW - _DAY),
)


def take_over(
    tx: Transaction, engine: Engine, run: Locked, *, anywhere: bool = False, worker_died: bool = False
) -> None:
    """Under a new token and a new job, since whoever had the old job may yet wake up and acknowledge it.

    The run's own worker is asked first. If only the database was away, that still has the run's commands,
    and the takeover does not count against the run.
    """
    count = tx.execute(sa.select(runs.c.takeovers).filter_by(id=run.id)).scalar_one() + worker_died
    if count > _MOST_TAKEOVERS:
        error = f"it lost its worker {count} times without finishing a step, and may be what stops them"
        engine.feed.note(tx, run.id, error)
        engine.lifecycle.move(tx, run, Status.ERRORED, error=error)
        engine.lifecycle.free_locks_later(tx, run)
    else:
        engine.lifecycle.take_over(tx, run, anywhere=anywhere, takeovers=count)


def tidy(tx: Transaction) -> None:
    for statement in _TIDYING:
        tx.execute(statement)


class Sweep:
    def __init__(self, engine: Engine, alarm: Alarm) -> None:
        self._engine, self._alarm, self._seconds = engine, alarm, engine.settings.takeover_seconds

    async def run(self) -> None:
        database, tidied = self._engine.database, time.monotonic()
        while True:
            try:
                is_due, needs_mending = await database.read(self._look)
                if is_due:
                    self._alarm.ring()
                if needs_mending:
                    await database.write(self._mend)
                if time.monotonic() > tidied + _TIDY_SECONDS:
                    await database.write(tidy, narrow=True)
                    tidied = time.monotonic()
            except sa.exc.SQLAlchemyError as error:
                logger.warning("could not look for lost runs: %s", error)
            await asyncio.sleep(self._seconds / 8)

    def _lost(self, tx: Transaction) -> list[sa.Row[Any]]:
        return list(tx.execute(_LOST, {"seconds": self._seconds}))

    def _look(self, tx: Transaction) -> tuple[bool, bool]:
        is_due = tx.execute(_DUE, {"now": self._engine.clock.now()}).first()
        return bool(is_due), bool(self._lost(tx) or tx.execute(_ORPHANED_LOCKS).first())

    def _mend(self, tx: Transaction) -> None:
        engine = self._engine
        for lost in self._lost(tx):
            run, is_gone = engine.lifecycle.lock(tx, lost.id), bool(lost.unclaimed)
            take_over(tx, engine, run, anywhere=is_gone, worker_died=is_gone and lost.was_lost)
        for run_id in {lock.run_id for lock in tx.execute(_ORPHANED_LOCKS)}:
            engine.locks.free_stale(tx, run_id)
