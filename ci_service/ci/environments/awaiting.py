"""Finds the runs that wait for a person."""

from collections.abc import Collection

import sqlalchemy as sa

from ci_service.ci.environments.tables import State, deployments
from ci_service.ci.tables import builds
from ci_service.ci.triggers.tables import holds
from ci_service.database import Transaction
from ci_service.engine.events import APPROVAL
from ci_service.engine.tables import ENDED, Status, runs, steps


def runs_that_ask(tx: Transaction, repo_ids: Collection[int] | None, before: str | None, now: float) -> list[str]:
    """Newest first. It may name a run whose request has just been answered; `open_requests` has the last word."""
    held = sa.exists().where(holds.c.run_id == runs.c.id, holds.c.verdict.is_(None), holds.c.expires_at > now)
    gated = runs.c.id.in_(sa.select(deployments.c.run_id).where(deployments.c.state == State.WAITING))
    waits = sa.exists().where(
        steps.c.run_id == runs.c.id, steps.c.status == Status.WAITING, steps.c.event_type.endswith(APPROVAL)
    )
    query = sa.select(runs.c.id).where(runs.c.status.in_(set(Status) - ENDED), held | gated | waits)
    if repo_ids is not None:
        query = query.where(sa.exists().where(builds.c.run_id == runs.c.id, builds.c.repo_id.in_(repo_ids)))
    # Sorted here, since a database that is asked to would rather walk through every run in order.
    return sorted((id for id in tx.execute(query).scalars() if before is None or id < before), reverse=True)
