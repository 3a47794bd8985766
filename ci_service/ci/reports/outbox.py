"""Commit statuses. Each is stored with the change that it reports, and sent later, so a forge never delays a run."""

import asyncio
import logging
from typing import Any

import sqlalchemy as sa

from ci_service.ci.approvals import open_requests
from ci_service.ci.builds import BuildRecord, find_build
from ci_service.ci.reports.tables import reports
from ci_service.ci.repos import SCOPE
from ci_service.database import Transaction
from ci_service.engine.core import Engine
from ci_service.engine.lifecycle import Transition
from ci_service.engine.tables import ENDED, Status
from ci_service.errors import Refusal
from ci_service.forges.forge import RateLimited, State
from ci_service.forges.forges import Forges
from dynwf.errors import PassingFault

logger = logging.getLogger(__name__)

_LONGEST_DELAY = 300
_THIS = reports.c.run_id == sa.bindparam("run")
_CURRENT = sa.select(reports.c.state, reports.c.text).where(_THIS)
_UPDATE = reports.update().where(_THIS)
_NEXT = sa.select(reports).where(reports.c.due_at.is_not(None)).order_by(reports.c.due_at).limit(1)


def _context(build: BuildRecord) -> str:
    """Branch protection requires `dynwf`, so a push's result must not be able to stand in for it."""
    return "dynwf" if build.trigger in ("pull_request", "merge_group") else f"dynwf/{build.trigger}"


class Reports:
    def __init__(self, engine: Engine, forges: Forges) -> None:
        self._database, self._clock, self._feed = engine.database, engine.clock, engine.feed
        self._forges, self._public_url = forges, engine.settings.public_url
        self._changed = asyncio.Event()

    def on_transition(self, tx: Transaction, transition: Transition) -> None:
        if transition.status == Status.QUEUED:
            return
        build = find_build(tx, transition.run_id) if transition.scope.startswith(SCOPE) else None
        if build is None or build.parent:  # The commit shows its own run's result, not a child's.
            return
        state, text = self._describe(tx, build, transition)
        if self._forges.of(build.repo) is None:
            if transition.status not in ENDED:
                return
            self._feed.note(
                tx, build.run_id, f"status {_context(build)}: {state}" + ("" if transition.error else f" ({text})")
            )
        elif build.sha_is_commit and (current := tx.execute(_CURRENT, {"run": build.run_id}).first()) != (state, text):
            row = {"state": state, "text": text, "due_at": self._clock.now(), "tries": 0}
            if current:
                tx.execute(_UPDATE, {"run": build.run_id, **row})
            else:
                tx.execute(reports.insert(), {"run_id": build.run_id, **row})
            tx.on_commit(self._changed.set)

    def _describe(self, tx: Transaction, build: BuildRecord, transition: Transition) -> tuple[State, str]:
        match transition.status:
            case Status.COMPLETE:
                return State.SUCCESS, f"Skipped: {build.skip_reason}" if build.skip_reason else "Passed"
            case Status.ERRORED:
                return State.FAILURE if transition.failed_step else State.ERROR, transition.error or "Failed"
            case Status.TERMINATED:
                return State.ERROR, build.end_reason or "Terminated"
            case Status.PAUSED:
                return State.PENDING, "Paused"
            case Status.WAITING if open_requests(tx, build.run_id, self._clock.now()):
                return State.PENDING, "Waiting for approval"
            case _:
                return State.PENDING, "Running"

    async def run(self) -> None:
        """Sends one at a time, as GitHub asks. Only a run's newest status is ever sent."""
        while True:
            self._changed.clear()
            try:
                due = await self._database.rows(_NEXT)
                if due and due[0].due_at <= self._clock.now():
                    await self._send(due[0])
                else:
                    await self._clock.wait(self._changed, due[0].due_at if due else None)
            except sa.exc.SQLAlchemyError:
                logger.exception("could not read or update the statuses that are due")
                await asyncio.sleep(5)

    async def _send(self, report: sa.Row[Any]) -> None:
        build = await self._database.read(lambda tx: find_build(tx, report.run_id))
        if not (build and (forge := self._forges.of(build.repo))):
            return
        url = self._public_url and f"{self._public_url}/api/v1/runs/{build.run_id}"
        due_at = refusal = None
        try:
            await forge.set_status(build.sha, _context(build), report.state, report.text, url)
        except RateLimited as limit:
            logger.warning("%s", limit)
            until = self._clock.now() + max(limit.retry_after, 1)
            while self._clock.now() < until:  # The limit is the token's, so every report waits.
                await self._clock.wait(asyncio.Event(), until)
            return
        except Refusal as error:
            logger.warning("%s", error)
            refusal = str(error)
        except Exception as fault:  # One odd answer must not stop every later status.
            logger.warning("%s", fault, exc_info=not isinstance(fault, PassingFault))
            due_at = self._clock.now() + min(2 ** min(report.tries, 10), _LONGEST_DELAY)

        def record(tx: Transaction) -> None:
            unchanged = _UPDATE.where(reports.c.state == report.state, reports.c.text == report.text)
            updated = tx.execute(unchanged, {"run": report.run_id, "due_at": due_at, "tries": report.tries + 1})
            if refusal and updated.rowcount:
                self._feed.note(tx, report.run_id, refusal)

        await self._database.write(record)
