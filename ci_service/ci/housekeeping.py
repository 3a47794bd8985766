"""Each hour, removes from the work folder what no run that is kept can need."""

import asyncio
import logging
import os
import time

import sqlalchemy as sa

from ci_service.ci.caches.store import CacheStore
from ci_service.ci.repo_tables import repos
from ci_service.ci.repos import SCOPE
from ci_service.ci.tables import builds
from ci_service.engine.core import Engine
from ci_service.engine.tables import runs
from ci_service.workspaces.store import Workspaces

logger = logging.getLogger(__name__)

_HOUR, _DAY = 3600, 86400


async def keep_house(engine: Engine, workspaces: Workspaces, caches: CacheStore) -> None:
    while True:
        next_round = engine.clock.now() + _HOUR
        while engine.clock.now() < next_round:
            await engine.clock.wait(asyncio.Event(), next_round)
        try:
            await engine.database.write(caches.evict)
            await caches.remove_strays(older_than=time.time() - _HOUR)
            await _remove_stray_layers(engine, workspaces)
            for repo in await engine.database.rows(sa.select(repos.c.id)):
                commits = await engine.database.rows(
                    sa.select(builds.c.sha).distinct().where(builds.c.repo_id == repo.id)
                )
                await workspaces.mirror(repo.id).keep_only({row.sha for row in commits})
                await workspaces.bases(repo.id).remove_unmoved(
                    engine.clock.now() - engine.settings.keep_files_days * _DAY
                )
        except Exception:
            logger.exception("could not clean the work folder")


async def _remove_stray_layers(engine: Engine, workspaces: Workspaces) -> None:
    """Those of runs that were deleted, or whose files expired, just before a crash."""
    folders = await asyncio.to_thread(os.listdir, workspaces.work / "runs")
    kept = sa.select(runs.c.id).where(runs.c.scope.startswith(SCOPE), ~runs.c.files_expired)
    for run_id in set(folders) - {row.id for row in await engine.database.rows(kept)}:
        workspaces.forget_run(run_id)
