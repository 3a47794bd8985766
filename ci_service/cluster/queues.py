"""Which queue a job goes to."""

import json
import time

import sqlalchemy as sa
from cachetools import LRUCache
from pgqueuer.adapters.persistence.queries import SyncQueries

from ci_service.cluster.connections import InTransaction
from ci_service.cluster.workers import IS_ALIVE, workers
from ci_service.database import Transaction
from ci_service.engine.wake import RUNS_COMMANDS, Errand, Job, Route

COMMANDS, LIGHT, CHORES, OWN = "commands", "light", "chores", "worker:"
"""Runs that need sandboxes; those that need only an isolate; the cluster's own loops; and each worker's."""

BACKLOG = "~backlog"
"""As a label: light runs of a scope that has many, kept apart so that they cannot fill a worker's hands."""

IS_TAKEOVER = f"convert_from(payload, 'UTF8')::json ->> 3 = '{Errand.TAKE_OVER}'"
"""SQL, about a job."""

_FIRST, _HALF_LIFE_SECONDS, _CROWDED = 100, 30, -4
_TAKES_WORK = sa.select(workers.c.id).where(workers.c.id == sa.bindparam("worker"), IS_ALIVE, ~workers.c.draining)


def of_label(label: str) -> str:
    return f"label:{label}"


LIGHT_QUEUES = (LIGHT, of_label(BACKLOG))


def decode(payload: bytes | None) -> Job:
    run_id, token, scope, errand = json.loads(payload or b"")
    return Job(run_id, token, scope, Errand(errand))


class Queues:
    def __init__(self) -> None:
        self._recent: LRUCache[str, tuple[float, float]] = LRUCache(10_000)
        self._queries = SyncQueries(None)  # type: ignore[arg-type]

    def add(self, tx: Transaction, job: Job, route: Route) -> None:
        priority = _FIRST if job.token and route.label != BACKLOG else self._priority(job.scope)
        if route.label:
            queue = of_label(route.label)
        elif route.worker and route.label is None and (route.insists or self._takes_work(tx, route.worker)):
            queue = OWN + route.worker
        elif job.errand in (Errand.SIGNAL, Errand.FREE_LOCKS):
            return  # No worker has had the run.
        elif job.scope.startswith(RUNS_COMMANDS):
            queue = COMMANDS
        else:
            queue = of_label(BACKLOG) if priority <= _CROWDED else LIGHT
        tx.batch(self._enqueue, (queue, job, priority))

    def _takes_work(self, tx: Transaction, worker: str) -> bool:
        return bool(tx.execute_hot(_TAKES_WORK, {"worker": worker}).fetchone())

    def _priority(self, scope: str) -> int:
        """Falls as a scope starts more runs, so that its backlog does not hold up another's."""
        now, (count, then) = time.monotonic(), self._recent.get(scope, (0, 0))
        count = count * 0.5 ** ((now - then) / _HALF_LIFE_SECONDS) + 1
        self._recent[scope] = count, now
        return -int(count / 8).bit_length()

    def _enqueue(self, tx: Transaction, entries: list[tuple[str, Job, int]]) -> None:
        queues, jobs, priorities = map(list, zip(*entries, strict=True))
        is_stretch = (Errand.RUN, Errand.TAKE_OVER)
        keys = [f"{job.run_id} {job.token}" if job.errand in is_stretch else None for job in jobs]
        self._queries.driver = InTransaction(tx)
        self._queries.enqueue(queues, [json.dumps(job).encode() for job in jobs], priorities, dedupe_key=keys)
