"""Which of two runs on one ref has the newer commit. Deliveries come late, so their own order says nothing."""

from collections.abc import Collection
from typing import Any

import sqlalchemy as sa

from ci_service.ci.builds import BuildRecord
from ci_service.ci.tables import builds
from ci_service.database import Transaction
from ci_service.engine.tables import runs
from ci_service.workspaces.git.history import History

Placed = BuildRecord | sa.Row[Any]

ON_REF = (
    sa.select(
        *builds.c["run_id", "sha", "before", "happened_at", "trigger", "supersedable", "skip_reason"],
        *runs.c["status", "finished_at"],
    )
    .join(runs)
    .where(builds.c.repo_id == sa.bindparam("repo"), builds.c.ref == sa.bindparam("on"), builds.c.parent.is_(None))
    .order_by(builds.c.run_id.desc())
)
_NEIGHBOURS = ON_REF.where(builds.c.trigger.in_(sa.bindparam("triggers", expanding=True))).limit(50)


def neighbours(tx: Transaction, build: BuildRecord, triggers: Collection[str]) -> list[sa.Row[Any]]:
    """The ref's latest runs of other commits."""
    rows = tx.execute(_NEIGHBOURS, {"repo": build.repo.id, "on": build.ref, "triggers": list(triggers)})
    return [row for row in rows if row.sha != build.sha]


def is_newer(one: Placed, other: Placed, history: History) -> bool:
    """Only if nothing that is known says otherwise, so neither may be. It blocks."""
    lead = one.happened_at - other.happened_at if one.happened_at and other.happened_at else 0
    if lead < 0:
        return False
    if history.descends(other.sha, one.sha):  # A late delivery, or a force push back.
        return lead > 0 and one.before == other.sha
    if other.before == one.sha and lead == 0:
        return False
    return lead > 0 or one.before == other.sha or history.descends(one.sha, other.sha)
