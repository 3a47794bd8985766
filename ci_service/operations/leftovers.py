"""Now and then, removes the rows that belong to no run, and so do not go with one. All that is here may be repeated."""

import logging
from functools import partial

import sqlalchemy as sa

from ci_service.ci.repos import store as repos
from ci_service.ci.tables import builds
from ci_service.ci.triggers.tables import pulls
from ci_service.database import Transaction
from ci_service.dynamic.storage import storage
from ci_service.engine.core import Engine
from ci_service.engine.retention import round_seconds
from ci_service.engine.tables import runs
from ci_service.tenants import registry
from ci_service.tenants.tables import sources, tenants

logger = logging.getLogger(__name__)

_HOUR, _DAY = 3600, 86400
_PASSING_REFS = ("refs/pull/", "refs/heads/gh-readonly-queue/")


async def remove_leftovers(engine: Engine) -> None:
    while True:
        await engine.clock.sleep(round_seconds(engine.settings))
        now = engine.clock.now()
        try:
            await _remove(engine, pulls.c["repo_id", "ref"], _long_closed(now - engine.settings.keep_runs_days * _DAY))
            await _remove(engine, storage.c["scope", "space"], _of_a_passing_ref())
            await _remove(engine, sources.c["tenant_id", "version"], _unused_source(now - _HOUR))
        except sa.exc.SQLAlchemyError:
            logger.exception("could not remove the rows that nothing needs")


async def _remove(
    engine: Engine, key: sa.ColumnCollection[str, sa.Column[object]], unneeded: sa.ColumnElement[bool]
) -> None:
    """The search is a read, so that no write waits behind it."""

    def delete(found: sa.Row[tuple[object, ...]], tx: Transaction) -> None:
        this = (column == value for column, value in zip(key, found, strict=True))
        tx.execute(key[0].table.delete().where(*this, unneeded))

    for found in await engine.database.rows(sa.select(*key).distinct().where(unneeded)):
        await engine.database.write(partial(delete, found))


def _long_closed(before: float) -> sa.ColumnElement[bool]:
    return pulls.c.branch.is_(None) & (sa.func.coalesce(pulls.c.happened_at, 0) < before)


def _of_a_passing_ref() -> sa.ColumnElement[bool]:
    """A branch's values stay, since it may only be idle."""
    repo_id = sa.case(
        (
            storage.c.scope.startswith(repos.SCOPE),
            sa.cast(sa.func.substr(storage.c.scope, len(repos.SCOPE) + 1), sa.Integer),
        )
    )
    has_runs = sa.exists().where(builds.c.repo_id == repo_id, builds.c.ref == storage.c.space)
    return sa.or_(*map(storage.c.space.startswith, _PASSING_REFS)) & ~has_runs


def _unused_source(replaced_before: float) -> sa.ColumnElement[bool]:
    """Not right after an upload, when a request that began on the old source may yet start a run."""
    is_replaced = sa.exists().where(
        tenants.c.id == sources.c.tenant_id,
        tenants.c.version != sources.c.version,
        tenants.c.updated_at < replaced_before,
    )
    has_runs = sa.exists().where(
        runs.c.scope == registry.SCOPE + sources.c.tenant_id, runs.c.params.contains(sources.c.version)
    )
    return is_replaced & ~has_runs
