"""A ref's `env.storage` outlives the ref until its last run is gone, since that may still go on or be retried."""

import sqlalchemy as sa

from ci_service.ci.repos.store import SCOPE, Repo
from ci_service.ci.tables import builds
from ci_service.database import Transaction
from ci_service.dynamic.storage import delete_storage, spaces, update_space
from ci_service.engine.tables import runs

_ABANDONED = sa.select(spaces).where(spaces.c.abandoned_at.is_not(None), spaces.c.scope.startswith(SCOPE))
# A delivery may come late, so the forge's time counts where there is one.
_HAPPENED = sa.func.coalesce(builds.c.happened_at, runs.c.created_at)
_NEWEST = (
    sa.select(sa.func.max(sa.case((builds.c.parent.is_not(None), 0), else_=_HAPPENED)))
    .select_from(builds.join(runs))
    .where(builds.c.repo_id == sa.bindparam("repo"), builds.c.ref == sa.bindparam("on"))
)


def abandon_storage(tx: Transaction, repo: Repo, ref: str, at: float) -> None:
    update_space(tx, repo.scope, ref, abandoned_at=at)


def remove_abandoned_storage(tx: Transaction) -> None:
    for row in tx.execute(_ABANDONED).all():
        newest = tx.execute(_NEWEST, {"repo": int(row.scope.removeprefix(SCOPE)), "on": row.space}).scalar()
        if newest is None:
            delete_storage(tx, row.scope, row.space)
        elif newest > row.abandoned_at:  # The ref is back.
            update_space(tx, row.scope, row.space, abandoned_at=None)
