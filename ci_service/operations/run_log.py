"""A line in the service's log when a run starts, and when it ends."""

import asyncio
import logging
from contextlib import suppress
from typing import Any

import sqlalchemy as sa

from ci_service.ci.repos.tables import repos
from ci_service.ci.tables import builds
from ci_service.database import Database
from ci_service.engine.tables import runs
from ci_service.tenants.registry import SCOPE as TENANT

logger = logging.getLogger(__name__)

_GATHER_SECONDS, _BATCH = 0.1, 500
_ABOUT = sa.select(runs.c.id, repos.c.name, *builds.c["trigger", "ref", "sha"]).select_from(
    runs.outerjoin(builds, builds.c.run_id == runs.c.id).outerjoin(repos, repos.c.id == builds.c.repo_id)
)


class RunLog:
    """Repos' names are looked up a moment later and in batches, so that no run waits for that."""

    def __init__(self) -> None:
        self._pending: list[logging.LogRecord] = []
        self._any = asyncio.Event()

    def add(self, message: str, run_id: str, scope: str, **fields: object) -> None:
        if logger.isEnabledFor(logging.INFO):
            tenant = scope.removeprefix(TENANT) if scope.startswith(TENANT) else None
            extra = {"fields": {"run": run_id, "repo": None, "tenant": tenant, **fields}}
            self._pending.append(logger.makeRecord(logger.name, logging.INFO, "", 0, message, (), None, extra=extra))
            self._any.set()

    async def run(self, database: Database) -> None:
        try:
            while await self._any.wait():
                await asyncio.sleep(_GATHER_SECONDS)
                self._any.clear()
                await self._write(database)
        finally:
            await self._write(database)

    async def _write(self, database: Database) -> None:
        while batch := self._pending[:_BATCH]:
            rows: dict[str, sa.Row[Any]] = {}
            with suppress(sa.exc.SQLAlchemyError):
                wanted = runs.c.id.in_([vars(record)["fields"]["run"] for record in batch])
                rows = {row.id: row for row in await database.rows(_ABOUT.where(wanted))}
            del self._pending[: len(batch)]
            for record in batch:
                fields = vars(record)["fields"]
                if row := rows.get(fields["run"]):
                    fields |= {"repo": row.name, "trigger": row.trigger, "ref": row.ref, "sha": row.sha}
                logger.handle(record)
