"""Runs the stretches that the wake port hands over: a bounded number at once, and one at a time for each run."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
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
from ci_service.engine.wake import Job
from ci_service.errors import Refusal
from dynwf import WorkflowEvent
from dynwf.errors import PassingFault

logger = logging.getLogger(__name__)

Entrypoint = Callable[[WorkflowEvent[Any], Stretch], Awaitable[Any]]


@dataclass
class _Claim:
    job: Job
    task: asyncio.Task[None] | None = None
    stretch: Stretch | None = None
    alone: asyncio.Event = field(default_factory=asyncio.Event)
    """Set once the run's older stretches have stopped."""
    replaced: bool = False

    def replace(self) -> None:
        self.replaced = True
        if self.stretch and self.stretch.driving:
            self.stretch.fail(Fenced())  # Not a cancellation, which would cut short the wait for its commands to stop.
        elif self.task and self.alone.is_set():
            self.task.cancel()


class Worker:
    def __init__(self, engine: Engine, entrypoint: Entrypoint) -> None:
        self._engine, self._entrypoint = engine, entrypoint
        # Steps may run for hours, so some slots stay free for whoever has none.
        self._slots = FairSlots(engine.settings.isolates, reserve=engine.settings.isolates // 4)
        self._claims: dict[str, _Claim] = {}

    async def run(self, jobs: asyncio.Queue[Job]) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                job = await jobs.get()
                earlier = self._claims.get(job.run_id)
                if job.frees_locks:
                    tasks.create_task(self._free_locks(job.run_id, earlier))
                elif earlier is None or earlier.job.token < job.token:
                    if earlier:
                        earlier.replace()
                    claim = self._claims[job.run_id] = _Claim(job)
                    claim.task = tasks.create_task(self._work(claim, earlier.task if earlier else None))
                elif earlier.stretch:
                    earlier.stretch.signal()

    async def _free_locks(self, run_id: str, newest: _Claim | None) -> None:
        if newest:
            await newest.alone.wait()
        try:
            await self._engine.database.write(lambda tx: self._engine.locks.free_stale(tx, run_id))
        except sa.exc.SQLAlchemyError:
            logger.exception("run %s keeps its concurrency keys until the service next starts", run_id)

    async def _work(self, claim: _Claim, earlier: asyncio.Task[None] | None) -> None:
        job = claim.job
        try:
            if earlier:
                await asyncio.wait([earlier])
            claim.alone.set()
            if not claim.replaced:
                # A run that wakes comes before one that has not begun.
                async with self._slots.hold(job.scope, urgent=job.token > 0):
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
            await self._to_the_end(journal, claim.stretch)
        except Restart:
            return True
        except (Parked, Fenced):
            pass
        except sa.exc.SQLAlchemyError:
            logger.exception("run %s cannot write its journal, and will try again", run_id)
            await asyncio.sleep(5)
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
