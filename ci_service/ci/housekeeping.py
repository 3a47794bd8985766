"""Now and then, removes from the work folder and the store what no run that is kept can need."""

import asyncio
import logging
import os
import time
from functools import partial

import sqlalchemy as sa

from ci_service.ci.caches.store import CacheStore
from ci_service.ci.environments.deployments import deployed
from ci_service.ci.environments.rules import environments_of
from ci_service.ci.outputs.store import ArtifactStore
from ci_service.ci.repos.ref_storage import remove_abandoned_storage
from ci_service.ci.repos.store import SCOPE
from ci_service.ci.repos.tables import repos
from ci_service.ci.tables import builds
from ci_service.database import Transaction
from ci_service.engine.core import Engine
from ci_service.engine.retention import round_seconds
from ci_service.engine.tables import runs
from ci_service.workspaces.store import Workspaces

logger = logging.getLogger(__name__)

_HOUR, _DAY = 3600, 86400


async def keep_house(engine: Engine, workspaces: Workspaces, caches: CacheStore, artifacts: ArtifactStore) -> None:
    while True:
        await engine.clock.sleep(round_seconds(engine.settings))
        try:
            await engine.database.write(caches.evict)
            await engine.database.write(remove_abandoned_storage)
            await caches.remove_strays(older_than=time.time() - _HOUR)
            await _remove_stray_layers(engine, workspaces)
            artifacts.forget_strays()
            workspaces.copies.doubt("")
            mirrored = os.listdir(workspaces.work / "repos")
            known = await engine.database.rows(sa.select(repos.c.id))
            for deleted in set(filter(str.isdigit, mirrored)) - {str(repo.id) for repo in known}:
                await workspaces.forget_repo(int(deleted))
            for repo in known:
                commits = await engine.database.read(partial(_commits_needed, repo_id=repo.id))
                await workspaces.mirror(repo.id).keep_only(commits)
                await workspaces.bases(repo.id).drop_damaged()
                await workspaces.bases(repo.id).remove_unmoved(
                    engine.clock.now() - engine.settings.keep_files_days * _DAY
                )
        except Exception:
            logger.exception("could not clean the work folder")


def _commits_needed(tx: Transaction, repo_id: int) -> set[str]:
    """Those of its runs, and those that the older-commit rule compares with."""
    current = (deployed(tx, repo_id, environment.name) for environment in environments_of(tx, repo_id))
    of_runs = tx.execute(sa.select(builds.c.sha).distinct().filter_by(repo_id=repo_id)).scalars()
    return {*of_runs, *(deployment.sha for deployment in current if deployment)}


async def _remove_stray_layers(engine: Engine, workspaces: Workspaces) -> None:
    """Those of runs that were deleted, or whose files expired, just before a crash."""
    folders = await asyncio.to_thread(os.listdir, workspaces.work / "runs")
    kept = sa.select(runs.c.id).where(runs.c.scope.startswith(SCOPE), ~runs.c.files_expired)
    for run_id in set(folders) - {row.id for row in await engine.database.rows(kept)}:
        workspaces.forget_run(run_id)
