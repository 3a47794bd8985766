"""The record of what each CI run is for, and the list of runs."""

from collections.abc import Collection
from dataclasses import dataclass, fields
from typing import Any

import sqlalchemy as sa

from ci_service.ci.repo_tables import repos
from ci_service.ci.repos import Repo
from ci_service.ci.tables import builds
from ci_service.database import Transaction
from ci_service.engine.runs import SUMMARY
from ci_service.engine.tables import Status, runs
from ci_service.errors import Invalid

_ONE = sa.select(builds, repos).join(repos).where(builds.c.run_id == sa.bindparam("run"))
_UPDATE = builds.update().where(builds.c.run_id == sa.bindparam("run"))
_LIST = sa.select(
    *SUMMARY,
    repos.c.name.label("repo"),
    *builds.c["trigger", "ref", "sha", "actor", "skip_reason", "parent"],
    builds.c.skip_reason.is_not(None).label("skipped"),
).select_from(runs.outerjoin(builds).outerjoin(repos))
_SUMMARY = _LIST.where(runs.c.id == sa.bindparam("run"))


@dataclass(frozen=True)
class BuildRecord:
    run_id: str
    repo: Repo
    trigger: str
    ref: str
    sha: str
    sha_is_commit: bool
    default_branch: str
    from_fork: bool
    skip_reason: str | None
    end_reason: str | None
    actor: str
    parent: str | None
    before: str | None
    happened_at: float | None
    base_sha: str | None
    supersedable: bool | None
    facts: dict[str, Any] | None

    @property
    def default_ref(self) -> str:
        return f"refs/heads/{self.default_branch}"

    def check_repo(self, name: str) -> None:
        if not self.repo.was_called(name):
            raise Invalid(f"a run may use only its own repo, {self.repo.name}, not {name!r}")


_OWN = [field.name for field in fields(BuildRecord)[2:]]


def find_build(tx: Transaction, run_id: str) -> BuildRecord | None:
    row = tx.execute(_ONE, {"run": run_id}).first()
    return row and BuildRecord(run_id, Repo.from_row(row), *(getattr(row, name) for name in _OWN))


def add_child(tx: Transaction, run_id: str, parent: str) -> None:
    row = tx.execute(sa.select(builds).where(builds.c.run_id == parent)).one()._asdict()
    tx.execute(builds.insert(), {**row, "run_id": run_id, "event_key": None, "parent": parent})


def update_build(tx: Transaction, run_id: str, **columns: Any) -> None:
    tx.execute_hot(_UPDATE, {"run": run_id, **columns})


def summary(tx: Transaction, run_id: str) -> sa.Row[Any]:
    return tx.execute(_SUMMARY, {"run": run_id}).one()


def summaries(
    tx: Transaction,
    repo_ids: Collection[int] | None,
    scope: str | None,
    status: Status | None,
    before: str | None,
    limit: int,
) -> list[sa.Row[Any]]:
    """Newest first. With `repo_ids`, only those repos' runs."""
    wanted = [
        column == value for column, value in ((runs.c.scope, scope), (runs.c.status, status)) if value is not None
    ]
    order = runs.c.id if repo_ids is None else builds.c.run_id
    paged = [] if before is None else [order < before]
    query = _LIST.where(*wanted, *paged)
    if repo_ids is not None and len(repo_ids) > 1:
        # Sorting the ids alone, with no join, lets the database stop early in each repo's index.
        ids = sa.select(order).where(builds.c.repo_id.in_(repo_ids), *paged).order_by(order.desc()).limit(limit)
        if status is Status.COMPLETE:
            ids = ids.where(sa.select(runs.c.id).where(runs.c.id == order, *wanted).scalar_subquery().is_not(None))
        elif wanted:  # Few runs match, so it is quicker to find them all.
            ids = ids.join(runs).where(*wanted)
        query = _LIST.where(runs.c.id.in_(tx.execute(ids).scalars().all()))
    elif repo_ids is not None:
        query = query.where(builds.c.repo_id.in_(repo_ids))
    return list(tx.execute(query.order_by(order.desc()).limit(limit)))
