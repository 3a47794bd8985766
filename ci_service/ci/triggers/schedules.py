"""Keeps each repo's schedules as its default branch declares them, and starts their runs."""

import asyncio
import logging
from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa

from ci_service.ci.builds import BuildRecord
from ci_service.ci.repos.identities import Identities
from ci_service.ci.repos.store import Repo
from ci_service.ci.repos.tables import repos
from ci_service.ci.triggers.cron import Cron
from ci_service.ci.triggers.order import is_newer, neighbours
from ci_service.ci.triggers.starting import Triggers
from ci_service.ci.triggers.tables import schedules
from ci_service.clock import Setbacks
from ci_service.database import Transaction
from ci_service.engine.core import Engine
from ci_service.errors import Conflict
from ci_service.forges.events import Build
from ci_service.threads import in_thread
from ci_service.workspaces.git.history import History
from dynwf import Change

logger = logging.getLogger(__name__)

_SET_BY = ("push", "manual")
_OF_REPO = sa.select(schedules).where(schedules.c.repo_id == sa.bindparam("repo")).order_by(schedules.c.name)
_NEXT = sa.select(sa.func.min(schedules.c.next_at))


def schedules_of(tx: Transaction, repo_id: int) -> list[sa.Row[Any]]:
    return list(tx.execute(_OF_REPO, {"repo": repo_id}))


class Schedules:
    def __init__(self, engine: Engine, triggers: Triggers, identities: Identities) -> None:
        self._database, self._clock, self._triggers = engine.database, engine.clock, triggers
        self._identities, self._changed = identities, engine.database.wake_on("schedules")

    async def follow(self, build: BuildRecord, declared: Mapping[str, Cron] | None, history: History) -> None:
        """Takes over this commit's, unless a newer one is known. With None, for a broken file, the old ones stay."""
        if build.ref != build.default_ref or build.trigger not in _SET_BY:
            return

        def look(tx: Transaction) -> list[sa.Row[Any]] | None:
            return neighbours(tx, build, _SET_BY) if declared or schedules_of(tx, build.repo.id) else None

        def store(tx: Transaction) -> bool:
            if [row.run_id for row in neighbours(tx, build, _SET_BY)] != [row.run_id for row in others or ()]:
                return False
            self._replace(tx, build, declared)
            return True

        while (others := await self._database.read(look)) is not None:
            if await in_thread(lambda: any(is_newer(other, build, history) for other in others or ())):
                return
            if await self._database.write(store):
                return

    async def run(self) -> None:
        setbacks = Setbacks(self._clock)
        while True:
            self._changed.clear()
            try:
                if setbacks.noticed():
                    await self._database.write(self._bring_back)
                [(next_at,)] = await self._database.rows(_NEXT)
                if next_at is not None and next_at <= self._clock.now():
                    await self._start_due()
                else:
                    await self._clock.wait(self._changed, next_at)
            except sa.exc.SQLAlchemyError:
                logger.exception("could not start the runs that are due")
                await asyncio.sleep(5)

    def _bring_back(self, tx: Transaction) -> None:
        """A time that comes round again starts no second run, since it has the first one's key."""
        for row in tx.execute(sa.select(schedules)).all():
            if (next_at := Cron(row.cron, row.timezone).after(self._clock.now())) < row.next_at:
                tx.execute(schedules.update().filter_by(repo_id=row.repo_id, name=row.name), {"next_at": next_at})

    def _replace(self, tx: Transaction, build: BuildRecord, declared: Mapping[str, Cron] | None) -> None:
        known = {row.name: row for row in schedules_of(tx, build.repo.id)}
        present = {name: Cron(row.cron, row.timezone) for name, row in known.items()}
        tx.execute(schedules.delete().filter_by(repo_id=build.repo.id))
        for name, cron in (present if declared is None else declared).items():
            next_at = known[name].next_at if present.get(name) == cron else cron.after(self._clock.now())
            when = {"cron": cron.expression, "timezone": cron.timezone, "next_at": next_at}
            what = {"repo_id": build.repo.id, "name": name, "branch": build.default_branch, "sha": build.sha}
            tx.execute(schedules.insert(), what | when)
        tx.announce("schedules")

    async def _start_due(self) -> None:
        due = sa.select(schedules.c.repo_id).where(schedules.c.next_at <= self._clock.now())
        rows = await self._database.rows(sa.select(repos).where(repos.c.id.in_(due)).limit(20))
        answers = await asyncio.gather(*(self._is_itself(Repo.from_row(row)) for row in rows))
        may_start = {row.id: answer for row, answer in zip(rows, answers, strict=True)}
        await self._database.write(lambda tx: self._fire(tx, may_start))

    async def _is_itself(self, repo: Repo) -> bool:
        try:
            await self._identities.check_unattended(repo)
        except Conflict as error:
            logger.warning("left out a scheduled run: %s", error)
            return False
        return True

    def _fire(self, tx: Transaction, may_start: Mapping[int, bool]) -> None:
        """Once for each schedule of these repos, however many of its times have passed."""
        now = self._clock.now()
        due = sa.select(schedules).where(schedules.c.next_at <= now, schedules.c.repo_id.in_(list(may_start)))
        for row in tx.execute(due.with_for_update()).all():
            repo = Repo.from_row(tx.execute(sa.select(repos).filter_by(id=row.repo_id)).one())
            ref = f"refs/heads/{row.branch}"
            change = Change("schedule", repo.name, row.sha, ref, row.branch, actor="schedule", schedule=row.name)
            if may_start[repo.id]:
                self._triggers.start(tx, repo, Build(change, f"schedule {row.name} {row.next_at}", happened_at=now))
            this = schedules.update().filter_by(repo_id=repo.id, name=row.name)
            tx.execute(this, {"next_at": Cron(row.cron, row.timezone).after(now)})
