"""Ends the runs that nobody needs any more, but never in the middle of a deploy."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from ci_service.ci.builds import BuildRecord, update_build
from ci_service.ci.repos.store import Repo
from ci_service.ci.triggers.order import ON_REF, is_newer, neighbours
from ci_service.ci.triggers.tables import holds
from ci_service.database import Transaction
from ci_service.engine.core import Engine
from ci_service.engine.events import is_past_an_approval
from ci_service.engine.lifecycle import Transition
from ci_service.engine.tables import ENDED, Status, runs, steps
from ci_service.forges.events import Withdrawn
from ci_service.threads import in_thread
from ci_service.workspaces.git.history import History

_EXECUTING = sa.select(steps.c.unsafe).where(steps.c.run_id == sa.bindparam("run"), steps.c.status == Status.RUNNING)
_HELD = sa.select(holds.c.run_id).where(holds.c.run_id == sa.bindparam("run"), holds.c.verdict.is_(None))


class Superseding:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def rivals(self, tx: Transaction, build: BuildRecord) -> list[sa.Row[Any]]:
        """Call it in the transaction that sets `supersedable`: of two runs, the later one then sees the other."""
        rows = neighbours(tx, build, [build.trigger])
        return [row for row in rows if row.supersedable is not None and not row.skip_reason]

    async def settle(self, build: BuildRecord, rivals: Sequence[sa.Row[Any]], history: History) -> None:
        """Ends the older ones among this run and its rivals."""
        unfinished = [rival for rival in rivals if rival.supersedable and rival.finished_at is None]
        if not (unfinished or (rivals and build.supersedable)):
            return

        def compare() -> dict[str, str]:
            older = {rival.run_id: build.sha for rival in unfinished if is_newer(build, rival, history)}
            newer = next((r for r in rivals if build.supersedable and is_newer(r, build, history)), None)
            return older | ({build.run_id: newer.sha} if newer else {})

        def end(tx: Transaction) -> None:
            for run_id, sha in older.items():
                self._end(tx, run_id, f"Superseded by {sha[:12]}")

        if older := await in_thread(compare):
            await self._engine.database.write(end)

    def withdraw(self, tx: Transaction, repo: Repo, event: Withdrawn) -> None:
        unfinished = ON_REF.where(runs.c.finished_at.is_(None))
        for run in tx.execute(unfinished, {"repo": repo.id, "on": event.ref}).all():
            if run.happened_at and event.happened_at and run.happened_at > event.happened_at:
                continue
            is_unwanted = not event.merged and (run.supersedable or run.trigger == "merge_group")
            if is_unwanted or tx.execute(_HELD, {"run": run.run_id}).first():
                self._end(tx, run.run_id, "Closed" if run.trigger == "pull_request" else "Its ref is gone")

    def on_transition(self, tx: Transaction, transition: Transition) -> None:
        if transition.is_restart:
            update_build(tx, transition.run_id, end_reason=None)

    def _end(self, tx: Transaction, run_id: str, reason: str) -> None:
        engine = self._engine
        if (run := engine.lifecycle.lock(tx, run_id)).status in ENDED or self._is_deploying(tx, run_id):
            return
        update_build(tx, run_id, end_reason=reason)
        engine.feed.note(tx, run_id, f"terminated: {reason[0].lower()}{reason[1:]}")
        engine.control.terminate_locked(tx, run)

    def _is_deploying(self, tx: Transaction, run_id: str) -> bool:
        return (
            self._engine.locks.holds_an_environment(tx, run_id)
            or any(tx.execute(_EXECUTING, {"run": run_id}).scalars())
            or is_past_an_approval(tx, run_id)
        )
