"""What can be done to a run from outside."""

import secrets
from collections.abc import Callable
from typing import Any

import sqlalchemy as sa

from ci_service.clock import Clock
from ci_service.database import Database, Transaction
from ci_service.engine.feed import Feed
from ci_service.engine.lifecycle import Lifecycle, Locked
from ci_service.engine.locks import Locks
from ci_service.engine.rewind import forget_everything, rewind
from ci_service.engine.tables import ENDED, Status, runs, steps
from ci_service.errors import Conflict, NotFound

_ANEW: dict[str, Any] = dict.fromkeys(("finished_at", "paused_at", "error", "failed_step", "output")) | {
    "faults": 0,
    "takeovers": 0,
    "printed_bytes": 0,
    "files_expired": False,
}


class Control:
    def __init__(self, database: Database, lifecycle: Lifecycle, locks: Locks, feed: Feed, clock: Clock) -> None:
        self._database, self._lifecycle, self._locks, self._feed, self._clock = database, lifecycle, locks, feed, clock

    async def pause(self, run_id: str) -> None:
        """The run shows `paused` once the steps that are executing have finished."""

        def pause(tx: Transaction, run: Locked) -> None:
            _refuse_if_ended(run, "paused")
            if run.paused_at is not None:
                return
            if run.status == Status.RUNNING:
                self._lifecycle.update(tx, run, paused_at=self._clock.now())
                self._lifecycle.signal(tx, run)
            else:
                self._lifecycle.move(tx, run, Status.PAUSED, paused_at=self._clock.now())
            self._locks.step_aside(tx, run.id)

        await self._change(run_id, pause)

    async def resume(self, run_id: str) -> None:
        def resume(tx: Transaction, run: Locked) -> None:
            if run.paused_at is None:
                raise Conflict(f"the run is {run.status}, not paused")
            self._thaw_timers(tx, run)
            if run.status == Status.PAUSED:
                self._lifecycle.move(tx, run, Status.QUEUED, paused_at=None)
            else:
                self._lifecycle.update(tx, run, paused_at=None)
                self._lifecycle.signal(tx, run)

        await self._change(run_id, resume)

    async def terminate(self, run_id: str) -> None:
        await self._change(run_id, self.terminate_locked)

    def terminate_locked(self, tx: Transaction, run: Locked) -> None:
        _refuse_if_ended(run, "terminated")
        self._lifecycle.move(tx, run, Status.TERMINATED)
        self._give_up_locks(tx, run)

    async def restart(self, run_id: str, from_step: str | int | None = None) -> None:
        """From the top, from every step with this name, or from the step with this number."""

        def choose(rows: list[sa.Row[Any]]) -> set[int]:
            if not (chosen := {row.number for row in rows if from_step in (row.name, row.number)}):
                raise NotFound(f"the run has no step {from_step!r}")
            return chosen

        def restart(tx: Transaction, run: Locked) -> None:
            if from_step is None:
                forget_everything(tx, run.id)
                self._lifecycle.update(tx, run, seed=secrets.token_hex(32), began_at=self._clock.now())
                self._start_again(tx, run, -1, "restarted")
            else:
                self._start_again(
                    tx, run, rewind(tx, run.id, choose, self._clock.now()), f"restarted from {from_step!r}"
                )

        await self._change(run_id, restart)

    async def retry(self, run_id: str) -> None:
        def choose(rows: list[sa.Row[Any]]) -> set[int]:
            # A wait that timed out and was gone on from is no fault, and what followed it must not be done twice.
            followed = {number for row in rows for number in row.after}
            handled = {
                row.number for row in rows if row.number in followed and '"EventTimeout"' in (row.failure or "")[:30]
            }
            return {row.number for row in rows if row.status == Status.ERRORED} - handled

        def retry(tx: Transaction, run: Locked) -> None:
            if run.status not in (Status.ERRORED, Status.TERMINATED):
                raise Conflict(f"the run is {run.status}; only one that errored or was terminated can be retried")
            self._start_again(tx, run, rewind(tx, run.id, choose, self._clock.now()), "retried")

        await self._change(run_id, retry)

    async def _change(self, run_id: str, change: Callable[[Transaction, Locked], None]) -> None:
        await self._database.write(lambda tx: change(tx, self._lifecycle.lock(tx, run_id)))

    def _start_again(self, tx: Transaction, run: Locked, intact: int, why: str) -> None:
        before = tx.execute(sa.select(runs.c.printed, runs.c.generation).where(runs.c.id == run.id)).one()
        self._thaw_timers(tx, run)
        self._feed.note(tx, run.id, why)
        self._lifecycle.move(
            tx, run, Status.QUEUED, **_ANEW, printed=min(before.printed, intact), generation=before.generation + 1
        )
        self._give_up_locks(tx, run)

    def _give_up_locks(self, tx: Transaction, run: Locked) -> None:
        """What it holds, the worker frees, once the run's commands have stopped."""
        self._locks.release(tx, run.id, held=False)
        if self._locks.holds_any(tx, run.id):
            self._lifecycle.free_locks_later(tx, run)

    def _thaw_timers(self, tx: Transaction, run: Locked) -> None:
        """A length of time does not pass while the run is paused. A date stays the date."""
        if run.paused_at is not None:
            timers = steps.update().where(
                steps.c.run_id == run.id, steps.c.wake_at.is_not(None), steps.c.kind != "sleep_until"
            )
            tx.execute(timers.values(wake_at=steps.c.wake_at + (self._clock.now() - run.paused_at)))


def _refuse_if_ended(run: Locked, action: str) -> None:
    if run.status in ENDED:
        raise Conflict(f"the run is {run.status}, so it cannot be {action}")
