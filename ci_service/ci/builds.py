"""The record of what each CI run is for, and the list of runs."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields
from typing import Any

import sqlalchemy as sa

from ci_service.ci.repos.store import Repo
from ci_service.ci.repos.tables import repos
from ci_service.ci.tables import builds
from ci_service.database import Transaction
from ci_service.engine.runs import SUMMARY
from ci_service.engine.tables import Status, runs
from ci_service.errors import Invalid

_MANY = 10_000
_ONE = sa.select(builds, repos).join(repos).where(builds.c.run_id == sa.bindparam("run"))
_UPDATE = builds.update().where(builds.c.run_id == sa.bindparam("run"))
_LIST = sa.select(
    *SUMMARY,
    repos.c.name.label("repo"),
    repos.c.clone_url,
    *builds.c["repo_id", "trigger", "ref", "sha", "subject", "actor", "skip_reason", "parent"],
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
    subject: str | None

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
    tx.send(_UPDATE, {"run": run_id, **columns})


def summary(tx: Transaction, run_id: str) -> sa.Row[Any]:
    return tx.execute(_SUMMARY, {"run": run_id}).one()


def summaries(
    tx: Transaction,
    repo_ids: Collection[int] | None,
    scope: str | None,
    status: Status | None,
    before: str | None,
    limit: int,
    branch: str | None = None,
) -> list[sa.Row[Any]]:
    """Newest first. With `repo_ids`, only those repos' runs. `branch` may also be a whole ref, such as a tag's."""
    of_run = [column == value for column, value in ((runs.c.scope, scope), (runs.c.status, status)) if value]
    run_ids = sa.select(runs.c.id).where(*of_run, *([runs.c.id < before] if before else []))
    if repo_ids is None and not branch:
        ids = tx.execute(run_ids.order_by(runs.c.id.desc()).limit(limit)).scalars().all()
    else:
        build_ids = sa.select(builds.c.run_id).where(*([builds.c.run_id < before] if before else []))
        if branch:
            build_ids = build_ids.where(
                builds.c.ref == (branch if branch.startswith("refs/") else f"refs/heads/{branch}")
            )
        among = sa.select(repos.c.id) if repo_ids is None else repo_ids
        ids = _newest(tx, build_ids.where(builds.c.repo_id.in_(among)), run_ids if of_run else None, limit)
    return list(tx.execute(_LIST.where(runs.c.id.in_(ids)).order_by(runs.c.id.desc())))


def _newest(tx: Transaction, build_ids: sa.Select[Any], run_ids: sa.Select[Any] | None, limit: int) -> Sequence[str]:
    """The ids that both queries give. Sorting ids alone, with no join, lets the database stop early in an index."""

    def size(query: sa.Select[Any]) -> int:
        return int(tx.execute(sa.select(sa.func.count()).select_from(query.limit(_MANY).subquery())).scalar_one())

    if run_ids is None:
        query = build_ids
    elif size(run_ids) < size(build_ids):  # The shorter is walked, and the other looked up.
        query = run_ids.where(build_ids.where(builds.c.run_id == runs.c.id).scalar_subquery().is_not(None))
    else:
        query = build_ids.where(run_ids.where(runs.c.id == builds.c.run_id).scalar_subquery().is_not(None))
    return tx.execute(query.order_by(query.selected_columns[0].desc()).limit(limit)).scalars().all()
