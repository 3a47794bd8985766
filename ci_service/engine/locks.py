"""One step with a concurrency key, and one run in an environment, at a time in a scope: first come, first served."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import Any

import sqlalchemy as sa

from ci_service.database import Transaction
from ci_service.engine.lifecycle import Lifecycle, Locked
from ci_service.engine.steps import Step
from ci_service.engine.tables import locks, runs, steps

_OF_RUN = sa.select(locks).where(locks.c.run_id == sa.bindparam("run"))
# A paused run keeps its place, but does not hold up the queue behind it.
_HEAD = (
    sa.select(locks)
    .join(runs)
    .where(locks.c.key == sa.bindparam("key"), locks.c.held | runs.c.paused_at.is_(None))
    .order_by(locks.c.held.desc(), locks.c.id)
    .limit(1)
)
STALE = (
    sa.select(locks)
    .select_from(locks)
    .join(runs)
    .outerjoin(steps, (steps.c.run_id == locks.c.run_id) & (steps.c.number == locks.c.step))
    .where(
        steps.c.finished_at.is_not(None)
        | steps.c.discarded
        | steps.c.carried
        | runs.c.finished_at.is_not(None)
        | (locks.c.generation != runs.c.generation)
    )
)


class Locks:
    def __init__(self, lifecycle: Lifecycle) -> None:
        self._lifecycle = lifecycle
        self.before_freeing: list[Callable[[str], Awaitable[None]]] = []
        """Each is given a run's id, and returns once its ended steps have no command left on this machine."""

    def acquire(self, tx: Transaction, run: Locked, wanting: Sequence[Step], space: str) -> list[Step]:
        """Puts these steps in their queues, and returns those that now hold their key."""
        queued = {row.step for row in tx.execute(_OF_RUN, {"run": run.id})}
        keys = {step.number: f"{run.scope}\nkey {space}\n{step.lock_key}" for step in wanting}
        new = [
            {"key": key, "run_id": run.id, "step": step, "held": False}
            for step, key in keys.items()
            if step not in queued
        ]
        if new:
            tx.execute(locks.insert(), new)
        granted = set()
        for key in set(keys.values()):
            head = tx.execute(_HEAD, {"key": key}).first()
            if head and head.run_id == run.id and head.step in keys:
                tx.execute(locks.update().where(locks.c.id == head.id), {"held": True})
                granted.add(head.step)
        return [step for step in wanting if step.number in granted]

    def acquire_environment(self, tx: Transaction, run: Locked, generation: int, name: str) -> tuple[bool, bool]:
        """Whether the run now holds it, and whether the run is new in its queue."""
        place = {"key": _environment(run, name), "run_id": run.id, "generation": generation}
        if is_new := not tx.execute(sa.select(locks.c.id).filter_by(**place)).first():
            tx.execute(locks.insert(), {**place, "held": False})
        head = tx.execute(_HEAD, {"key": place["key"]}).one()
        if is_held := (head.run_id, head.generation) == (run.id, generation):
            tx.execute(locks.update().where(locks.c.id == head.id), {"held": True})
        return is_held, is_new

    def leave_queue(self, tx: Transaction, run: Locked, environment: str) -> None:
        rows = tx.execute(_OF_RUN, {"run": run.id})
        self._remove(tx, [row for row in rows if row.key == _environment(run, environment) and not row.held])

    def release_environments(self, tx: Transaction, run: Locked, generation: int, but: Collection[str]) -> None:
        kept, rows = {_environment(run, name) for name in but}, tx.execute(_OF_RUN, {"run": run.id})
        self._remove(tx, [row for row in rows if row.generation == generation and row.held and row.key not in kept])

    def holds_an_environment(self, tx: Transaction, run_id: str) -> bool:
        return any(row.held and row.step is None for row in tx.execute(_OF_RUN, {"run": run_id}))

    def release(
        self, tx: Transaction, run_id: str, numbers: Collection[int] | None = None, *, held: bool = True
    ) -> None:
        """Takes these steps, or all of the run's, out of their queues. With `held=False`, holders stay."""
        rows = tx.execute(_OF_RUN, {"run": run_id}).all()
        self._remove(tx, [row for row in rows if (numbers is None or row.step in numbers) and (held or not row.held)])

    def step_aside(self, tx: Transaction, run_id: str) -> None:
        """The run has been paused, so someone behind it may be next."""
        self._wake_heads(tx, {row.key for row in tx.execute(_OF_RUN, {"run": run_id})})

    def holds_any(self, tx: Transaction, run_id: str) -> bool:
        return any(row.held for row in tx.execute(_OF_RUN, {"run": run_id}))

    def free_stale(self, tx: Transaction, run_id: str | None = None) -> None:
        """Frees what terminated and restarted steps held. Call it only once their stretch has stopped."""
        self._remove(tx, tx.execute(STALE if run_id is None else STALE.where(locks.c.run_id == run_id)).all())

    def _remove(self, tx: Transaction, leaving: Sequence[sa.Row[Any]]) -> None:
        for row in leaving:
            tx.execute(locks.delete().where(locks.c.id == row.id))
        self._wake_heads(tx, {row.key for row in leaving})

    def _wake_heads(self, tx: Transaction, keys: set[str]) -> None:
        for key in sorted(keys):
            head = tx.execute(_HEAD, {"key": key}).first()
            if head and not head.held:
                self._lifecycle.signal(tx, self._lifecycle.lock(tx, head.run_id))


def _environment(run: Locked, name: str) -> str:
    return f"{run.scope}\nenvironment\n{name}"
