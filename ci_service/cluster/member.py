"""One process of a cluster."""

import asyncio
import logging
import secrets
import socket
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import sqlalchemy as sa
from pgqueuer import Queries
from pgqueuer.domain.models import Job as Delivery

from ci_service.cluster.connections import Line, connect
from ci_service.cluster.queues import (
    BACKLOG,
    CHORES,
    COMMANDS,
    IS_TAKEOVER,
    LIGHT,
    LIGHT_QUEUES,
    OWN,
    Queues,
    decode,
    of_label,
)
from ci_service.cluster.sweep import Sweep, take_over
from ci_service.cluster.taking import Handler, Taker
from ci_service.cluster.workers import IS_ALIVE, NOW, reservations_of, served, workers
from ci_service.database import Transaction
from ci_service.engine.alarm import Alarm
from ci_service.engine.core import Engine
from ci_service.engine.locks import STALE
from ci_service.engine.node import Chore, Loop
from ci_service.engine.tables import Status, runs
from ci_service.engine.wake import ANYWHERE, Errand, Job, Route
from ci_service.engine.worker import Worker
from ci_service.errors import SetupError
from ci_service.settings import Settings

logger = logging.getLogger(__name__)

_MOST_LIGHT_RUNS, _ROUNDS_PER_REMINDER, _DRAIN_PAUSE_SECONDS = 250, 8, 0.05
_ON_THEIR_WAY = sa.text("SELECT 1 FROM pgqueuer WHERE entrypoint = :queue LIMIT 1")
_GIVEN_BACK = sa.text(f"""
    SELECT runs.id FROM runs JOIN pgqueuer ON dedupe_key = runs.id || ' ' || runs.token
    WHERE runs.status = 'queued' AND entrypoint = :queue AND {IS_TAKEOVER}
""")
_PICKS = "SELECT count(*) AS picks FROM pgqueuer_log WHERE job_id = $1 AND status = 'picked'"
_HOLDS = "SELECT FROM pgqueuer WHERE id = $1 AND queue_manager_id = $2"


class Member:
    def __init__(self, settings: Settings, url: str) -> None:
        self._settings, self._url, self._queues = settings, url, Queues()
        self._seconds = settings.takeover_seconds
        self.worker = _own_id(settings) if settings.worker else None
        self._served = served(settings.labels, ())
        self._by_scope = Counter[str]()
        self._leaving = asyncio.Event()

    def wake(self, tx: Transaction, job: Job, route: Route) -> None:
        self._queues.add(tx, job, route)

    async def start(self, engine: Engine, worker: Worker, alarm: Alarm, chores: Sequence[Chore]) -> list[Loop]:
        self._engine, self._worker, self._chores = engine, worker, [*chores, Sweep(engine, alarm).run]
        self._line = Line(self._url, await connect(self._url), engine.database)
        try:
            await Queries(self._line).upgrade()
            if self.worker:
                await engine.database.write(self._join)
        except BaseException:
            await self._line.close()
            raise
        queues = (
            [f"{OWN}{self.worker}", COMMANDS, *LIGHT_QUEUES, *map(of_label, self._settings.labels)]
            if self.worker
            else []
        )
        handlers: dict[str, Handler] = {**dict.fromkeys(queues, self._handle), CHORES: self._do_chores}
        self._taker = Taker(self._line, handlers, self._room)
        return [self._run()]

    async def drain(self) -> None:
        self._worker.hand_over()
        if self.worker:
            database = self._engine.database
            with suppress(sa.exc.SQLAlchemyError):
                await database.write(self._report, narrow=True)
            await self._worker.until_idle()
            with suppress(sa.exc.SQLAlchemyError):
                # A run that was taken over is between two stretches, and its commands are still here.
                while await database.rows(_ON_THEIR_WAY, {"queue": f"{OWN}{self.worker}"}):
                    await asyncio.sleep(_DRAIN_PAUSE_SECONDS)
                    await self._worker.until_idle()
        await self._worker.until_idle()

    async def _run(self) -> None:
        taking = asyncio.create_task(self._taker.keep_taking(self._seconds))
        try:
            async with asyncio.TaskGroup() as group:
                for loop in (self._line.listen(), self._line.speak(), self._keep_in_touch()):
                    group.create_task(loop)
        finally:
            self._line.is_closing = True
            self._taker.shutdown.set()
            self._leaving.set()
            await self._worker.stop()
            await taking
            await self._line.close()
            with suppress(sa.exc.SQLAlchemyError):
                await self._engine.database.write(lambda tx: tx.execute(workers.delete().filter_by(id=self.worker)))

    def _room(self, in_hand: Counter[str]) -> set[str]:
        if not self.worker:
            return {CHORES}
        queues = {f"{OWN}{self.worker}", CHORES}
        if not self._worker.is_draining:
            # One more than its slots, so that a run is ready when a command ends.
            if (
                sum(count for queue, count in in_hand.items() if queue not in (*LIGHT_QUEUES, CHORES))
                <= self._settings.slots
            ):
                queues |= {of_label(label) if label else COMMANDS for label in self._served}
            if ANYWHERE in self._served:
                queues |= {queue for queue in LIGHT_QUEUES if in_hand[queue] < _MOST_LIGHT_RUNS}
        return queues

    async def _handle(self, delivery: Delivery) -> None:
        job = decode(delivery.payload)
        if job.errand in (Errand.RUN, Errand.TAKE_OVER) and await self._is_redelivery(delivery):
            await self._engine.database.write(lambda tx: self._queue_again(tx, job, as_backlog=False))
        elif delivery.entrypoint == LIGHT and self._by_scope[job.scope] >= self._settings.isolates:
            await self._engine.database.write(lambda tx: self._queue_again(tx, job, as_backlog=True))
        elif task := self._worker.take(job):
            self._by_scope[job.scope] += 1
            await asyncio.wait([task])
            self._by_scope -= Counter([job.scope])

    async def _is_redelivery(self, delivery: Delivery) -> bool:
        is_old = (delivery.updated - delivery.created).total_seconds() >= self._seconds
        return is_old and (await self._line.fetch(_PICKS, delivery.id))[0]["picks"] != 1

    def _queue_again(self, tx: Transaction, job: Job, *, as_backlog: bool) -> None:
        if tx.execute(sa.select(runs.c.id).filter_by(id=job.run_id, token=job.token)).first():
            run = self._engine.lifecycle.lock(tx, job.run_id)
            if as_backlog and run.status == Status.QUEUED:
                self._engine.lifecycle.move(tx, run, Status.QUEUED, label=BACKLOG)
            elif run.status in (Status.QUEUED, Status.RUNNING):
                take_over(tx, self._engine, run)

    async def _do_chores(self, delivery: Delivery) -> None:
        """For as long as the job is this process's."""
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(chore()) for chore in self._chores]
            while not self._leaving.is_set() and await self._line.fetch(
                _HOLDS, delivery.id, self._taker.queue_manager_id
            ):
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._leaving.wait(), self._seconds / 8)
            for task in tasks:
                task.cancel()

    async def _keep_in_touch(self) -> None:
        database, queries = self._engine.database, Queries(self._line)
        while True:
            for _ in range(_ROUNDS_PER_REMINDER):
                await queries.enqueue(CHORES, None, dedupe_key=CHORES, on_conflict="skip")
                if self.worker:
                    with suppress(sa.exc.SQLAlchemyError):
                        await database.write(self._report, narrow=True)
                await asyncio.sleep(self._seconds / 4)
            database.tell_all()  # A process may have died between a commit and its announcement.

    def _join(self, tx: Transaction) -> None:
        engine = self._engine
        other = tx.execute(sa.select(workers.c.name).where(workers.c.id != self.worker, IS_ALIVE)).scalar()
        if other and not self._settings.blob_url:
            raise SetupError(f"the worker {other} uses this database too, so both need DYNWF_BLOB_URL to share files")
        self._report(tx)
        own = sa.select(runs.c.id).where(runs.c.worker == self.worker, runs.c.status == Status.RUNNING)
        for run_id in [
            *tx.execute(own).scalars(),
            *tx.execute(_GIVEN_BACK, {"queue": f"{OWN}{self.worker}"}).scalars(),
        ]:
            take_over(tx, engine, engine.lifecycle.lock(tx, run_id), worker_died=True)
        for run_id in {lock.run_id for lock in tx.execute(STALE.where(runs.c.worker == self.worker))}:
            run = engine.lifecycle.lock(tx, run_id)
            # Under an older token, so that it stops no stretch of a run that has been restarted.
            engine.lifecycle.free_locks_later(tx, run._replace(token=run.token - 1))

    def _report(self, tx: Transaction) -> None:
        settings = self._settings
        self._served = served(settings.labels, reservations_of(tx) if settings.labels else ())
        about = {"name": settings.worker_name or socket.gethostname(), "labels": settings.labels}
        load = {"slots": settings.slots, "runs": self._worker.active, "draining": self._worker.is_draining}
        times = {"seen_at": NOW, "fresh_until": NOW + self._seconds}
        if not tx.execute(workers.update().filter_by(id=self.worker).values(**about, **load, **times)).rowcount:
            tx.execute(workers.insert().values(id=self.worker, **about, **load, **times))


def _own_id(settings: Settings) -> str:
    """It goes with the data folder, as the files and the running commands do."""
    if not (path := settings.data / "worker-id").exists() or not path.read_text():
        path.write_text(secrets.token_hex(6))
    return path.read_text()
