"""Runs the stretches that the wake port hands over, a bounded number at once."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from msgspec import Raw

from ci_service.clock import Clock
from ci_service.database import Database
from ci_service.engine.journal import Journal
from ci_service.engine.json_values import dump, load
from ci_service.engine.lifecycle import Fenced, Lifecycle
from ci_service.engine.protocol import RunFailed
from ci_service.engine.retries import PASSING_FAULTS, delay_before
from ci_service.engine.stretch import Parked, Restart, Stretch
from ci_service.engine.tables import Status
from ci_service.errors import Refusal
from ci_service.settings import Settings
from dynwf import WorkflowEvent
from dynwf.errors import PassingFault

logger = logging.getLogger(__name__)

Entrypoint = Callable[[WorkflowEvent[Any], Stretch], Awaitable[Any]]
Job = tuple[str, int]


class Worker:
    def __init__(
        self, database: Database, lifecycle: Lifecycle, clock: Clock, settings: Settings, entrypoint: Entrypoint
    ) -> None:
        self._database, self._lifecycle, self._clock = database, lifecycle, clock
        self._settings, self._entrypoint = settings, entrypoint
        self._slots = asyncio.Semaphore(settings.isolates)
        self._jobs: dict[Job, Stretch | None] = {}

    async def run(self, jobs: asyncio.Queue[Job]) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                job = await jobs.get()
                if job not in self._jobs:
                    self._jobs[job] = None
                    tasks.create_task(self._work(job))
                elif stretch := self._jobs[job]:
                    stretch.signal()

    async def _work(self, job: Job) -> None:
        async with self._slots:
            while job in self._jobs:
                journal = Journal(self._database, self._lifecycle, self._clock, *job)
                try:
                    await self._stretch(job, journal)
                except Restart:
                    continue
                except (Parked, Fenced):
                    pass
                except sa.exc.SQLAlchemyError:
                    logger.exception("run %s cannot write its journal, and will try again", job[0])
                    await asyncio.sleep(5)
                    continue
                except Exception:
                    logger.exception("run %s stopped, and resumes when the service next starts", job[0])
                finally:
                    journal.close()
                del self._jobs[job]

    async def _stretch(self, job: Job, journal: Journal) -> None:
        await journal.open()
        run = journal.run
        stretch = self._jobs[job] = Stretch(journal, self._clock, self._settings)
        try:
            event = WorkflowEvent(load(run.params), run.id, datetime.fromtimestamp(run.created_at, UTC))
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
            await journal.move(Status.WAITING, wake_at=self._clock.now() + delay, faults=faults)

    async def _fail(self, journal: Journal, error: str, step: str | None = None) -> None:
        journal.note(None, error)
        await journal.move(Status.ERRORED, error=error, failed_step=step)
