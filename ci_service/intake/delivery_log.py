"""Each repo's last deliveries, with what came of them."""

from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from ci_service.ci.repos.store import find_repo
from ci_service.database import Transaction
from ci_service.forges.deliveries import Delivery
from ci_service.intake.tables import deliveries

KEPT = 500

_REASON_LIMIT = 500
_INSERT = deliveries.insert()
# Apart, since PostgreSQL uses no index for IS NOT DISTINCT FROM.
_OF_REPO, _OF_NONE = deliveries.c.repo_id == sa.bindparam("repo"), deliveries.c.repo_id.is_(None)


def _trimming(whose: sa.ColumnElement[bool]) -> sa.Delete:
    newest_first = sa.select(deliveries.c.id).where(whose).order_by(deliveries.c.id.desc())
    return deliveries.delete().where(whose, deliveries.c.id <= newest_first.limit(1).offset(KEPT).scalar_subquery())


_TRIM_REPO, _TRIM_NONE = _trimming(_OF_REPO), _trimming(_OF_NONE)


@dataclass(frozen=True)
class Receipt:
    run_id: str | None = None
    reason: str | None = None


@dataclass(frozen=True)
class Arrival:
    at: float
    by_app: bool
    caught_up: bool = False


def record(tx: Transaction, repo_id: int | None, delivery: Delivery, arrival: Arrival, receipt: Receipt) -> None:
    what = {"repo_id": repo_id, "guid": delivery.guid, "event": delivery.event, "action": delivery.action}
    how = {"by_app": arrival.by_app, "caught_up": arrival.caught_up, "received_at": arrival.at}
    outcome = {"run_id": receipt.run_id, "reason": receipt.reason and receipt.reason[:_REASON_LIMIT]}
    tx.send(_INSERT, what | how | outcome)
    if repo_id is None:
        tx.execute(_TRIM_NONE)
    else:
        tx.send(_TRIM_REPO, {"repo": repo_id})


def listed(tx: Transaction, repo: str | None, before: int | None, limit: int) -> list[sa.Row[Any]]:
    """Newest first. With no repo, those of the App that were about none that is here."""
    query = sa.select(deliveries).where(_OF_REPO if repo else _OF_NONE).order_by(deliveries.c.id.desc()).limit(limit)
    if before is not None:
        query = query.where(deliveries.c.id < before)
    return list(tx.execute(query, {"repo": find_repo(tx, repo).id if repo else None}))


def guids(tx: Transaction, repo_id: int | None) -> set[str]:
    """Of what a repo has received. With no repo, of what the App has."""
    whose = deliveries.c.by_app if repo_id is None else deliveries.c.repo_id == repo_id
    return set(tx.execute(sa.select(deliveries.c.guid).where(whose)).scalars())
