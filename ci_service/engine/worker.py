"""Runs the stretches that the wake port hands over: a bounded number at once, and one at a time for each run."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from msgspec import Raw

from ci_service.engine.core import Engine
from ci_service.engine.journal import Journal
from ci_service.engine.json_values import dump, load
from ci_service.engine.lifecycle import Fenced
from ci_service.engine.protocol import RunFailed
from ci_service.engine.retries import PASSING_FAULTS, delay_before
from ci_service.engine.slots import FairSlots
from ci_service.engine.stretch import Parked, Restart, Stretch
from ci_service.engine.tables import Status
from ci_service.engine.wake import ANYWHERE, Errand, Job
from ci_service.errors import Refusal
from dynwf import WorkflowEvent
from dynwf.errors import PassingFault

logger = logging.getLogger(__name__)

_RETRY_SECONDS = 2

Entrypoint = Callable[[WorkflowEvent[Any], Stretch], Awaitable[Any]]


@dataclass
class _Claim:
    job: Job
    task: asyncio.Task[None] | None = None
    stretch: Stretch | None = None
    alone: asyncio.Event = field(default_factory=asyncio.Event)
    """Set once the run's older stretches have stopped."""
    replaced: bool = False

    def replace(self, *, keeps_commands: bool) -> None:
        self.replaced = True
        if self.stretch and self.stretch.driving:
            # Not a cancellation, which would cut short the wait for its commands to stop.
            if keeps_commands:
                self.stretch.signal()  # Its next write finds out whether the run is still this worker's.
            else:
                self.stretch.fail(Fenced())
        elif self.task and self.alone.is_set():
            self.task.cancel()


class Worker:
    def __init__(self, engine: Engine, entrypoint: Entrypoint) -> None:
        self._engine, self._entrypoint = engine, entrypoint
        # Steps may run for hours, so some slots stay free for whoever has none.
        self.slots = FairSlots(engine.settings.isolates, reserve=engine.settings.isolates // 4)
        self._claims: dict[str, _Claim] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self.is_draining = self._has_stopped = False

    @property
    def active(self) -> int:
        return len(self._claims)

    def take(self, job: Job) -> asyncio.Task[None] | None:
        """The job is done when the task is."""
        earlier = self._claims.get(job.run_id)
        if self._has_stopped:
            return None
        if job.errand == Errand.FREE_LOCKS:
            if earlier and earlier.job.token <= job.token:  # No newer job has come to stop it.
                earlier.replace(keeps_commands=False)
            return self._spawn(self._free_locks(job.run_id, earlier))
        if job.errand != Errand.SIGNAL and (earlier is None or earlier.job.token < job.token):
            if earlier:
                earlier.replace(keeps_commands=job.errand == Errand.TAKE_OVER)
            claim = self._claims[job.run_id] = _Claim(job)
            claim.task = self._spawn(self._work(claim, earlier.task if earlier else None))
            return claim.task
        if earlier and earlier.stretch:
            earlier.stretch.signal()
        return None

    def hand_over(self) -> None:
        """From now on, each run leaves as soon as none of its steps is executing."""
        self.is_draining = True
        for claim in self._claims.values():
            if claim.stretch:
                claim.stretch.hand_over()

    async def until_idle(self) -> None:
        while self._tasks:
            await asyncio.wait(self._tasks)

    async def stop(self) -> None:
        """As in a crash, commands go on."""
        self._has_stopped = True
        for task in self._tasks:
            task.cancel()
        await self.until_idle()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    async def _free_locks(self, run_id: str, newest: _Claim | None) -> None:
        if newest and newest.replaced and newest.task:
            await asyncio.wait([newest.task])
        elif newest:
            await newest.alone.wait()
        while True:
            try:
                for until_stopped in self._engine.locks.before_freeing:
                    await until_stopped(run_id)
                return await self._engine.database.write(lambda tx: self._engine.locks.free_stale(tx, run_id))
            except sa.exc.SQLAlchemyError as error:
                logger.warning("run %s cannot free its locks, and will try again: %s", run_id, error)
                await asyncio.sleep(_RETRY_SECONDS)

    async def _work(self, claim: _Claim, earlier: asyncio.Task[None] | None) -> None:
        job = claim.job
        try:
            if earlier:
                await asyncio.wait([earlier])
            claim.alone.set()
            if not claim.replaced:
                # A run that wakes comes before one that has not begun.
                async with self.slots.hold(job.scope, urgent=job.token > 0):
                    while await self._stretch(claim):
                        pass
        finally:
            if self._claims.get(job.run_id) is claim:
                del self._claims[job.run_id]

    async def _stretch(self, claim: _Claim) -> bool:
        """Whether the run needs another at once."""
        journal, run_id = Journal(self._engine, claim.job), claim.job.run_id
        try:
            await journal.open()
            claim.stretch = Stretch(journal)
            if self.is_draining:
                if claim.stretch.may_leave:
                    await claim.stretch.leave_for(ANYWHERE)
                claim.stretch.hand_over()
            await self._to_the_end(journal, claim.stretch)
        except Restart:
            return True
        except (Parked, Fenced):
            pass
        except sa.exc.SQLAlchemyError as error:
            logger.warning("run %s cannot write its journal, and will try again: %s", run_id, error)
            claim.stretch = None
            await asyncio.sleep(_RETRY_SECONDS)
            return True
        except Exception:
            logger.exception("run %s stopped, and resumes when the service next starts", run_id)
        finally:
            journal.close()
            claim.stretch = None
        return False

    async def _to_the_end(self, journal: Journal, stretch: Stretch) -> None:
        run = journal.run
        try:
            event = WorkflowEvent(load(run.params), run.id, datetime.fromtimestamp(run.began_at, UTC))
            output = await self._entrypoint(event, stretch)
            text = bytes(output).decode() if isinstance(output, Raw) else dump(output, "the run's output")
        except (Fenced, sa.exc.SQLAlchemyError):
            raise
        except PassingFault as fault:
            await self._try_later(journal, fault)
        except RunFailed as error:
            await self._fail(journal, str(error), error.step)
        except Refusal as error:
            await self._fail(journal, str(error))
        except Exception as error:
            logger.exception("run %s met a fault in the service", run.id)
            await self._fail(journal, f"a fault in the service ({type(error).__name__}); its own log has the details")
        else:
            await journal.move(Status.COMPLETE, output=text)

    async def _try_later(self, journal: Journal, fault: PassingFault) -> None:
        faults = journal.run.faults + 1
        if (delay := delay_before(faults, PASSING_FAULTS)) is None:
            await self._fail(journal, str(fault))
        else:
            journal.note(None, f"{fault}; trying again in {delay:g} seconds")
            await journal.move(Status.WAITING, wake_at=self._engine.clock.now() + delay, faults=faults)

    async def _fail(self, journal: Journal, error: str, step: str | None = None) -> None:
        journal.note(None, error)
        await journal.move(Status.ERRORED, error=error, failed_step=step)
