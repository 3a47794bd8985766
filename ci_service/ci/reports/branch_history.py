"""How a branch's recent runs went. Each query reads a bounded number of runs, however many are stored."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

import sqlalchemy as sa

from ci_service.ci.tables import builds
from ci_service.database import Transaction
from ci_service.engine.tables import Status, runs, steps

_FIRST_STEPS = 60

_OF_REPO = builds.c.repo_id == sa.bindparam("repo")
_NEWEST = sa.select(builds.c.run_id).where(_OF_REPO).order_by(builds.c.run_id.desc()).limit(sa.bindparam("limit"))
_DEFAULT_BRANCH = _NEWEST.with_only_columns(builds.c.default_branch).where(builds.c.default_branch != "")
_BUILT = (
    _NEWEST.add_columns(builds.c.sha, runs.c.status, runs.c.created_at)
    .join(runs)
    .where(builds.c.ref == sa.bindparam("ref"), builds.c.skip_reason.is_(None), builds.c.parent.is_(None))
)
_TIMED = (
    sa.select(
        *steps.c["run_id", "name", "status", "cached"], (steps.c.finished_at - steps.c.started_at).label("seconds")
    )
    .where(steps.c.run_id.in_(sa.bindparam("runs", expanding=True)), steps.c.number <= _FIRST_STEPS, ~steps.c.discarded)
    .where(steps.c.status.in_([Status.COMPLETE, Status.ERRORED]), steps.c.finished_at.is_not(None))
    # The rest wait for a time or a person, which says nothing of the work.
    .where(steps.c.kind.not_in(["sleep", "sleep_until", "wait"]), steps.c.environment.is_(None))
)


@dataclass(frozen=True)
class Timing:
    seconds: float
    failed: bool
    cached: bool


@dataclass(frozen=True)
class StepTimes:
    name: str
    by_run: dict[str, Timing]

    @property
    def median(self) -> float:
        return median(timing.seconds for timing in self.by_run.values())


def default_branch(tx: Transaction, repo_id: int) -> str | None:
    """As the newest run was told it."""
    return tx.execute(_DEFAULT_BRANCH, {"repo": repo_id, "limit": 1}).scalar()


def newest_runs(tx: Transaction, repo_id: int, limit: int) -> list[str]:
    """Of any ref."""
    return list(tx.execute(_NEWEST, {"repo": repo_id, "limit": limit}).scalars())


def built_runs(tx: Transaction, repo_id: int, branch: str | None, limit: int) -> list[sa.Row[Any]]:
    """Newest first, without those that were skipped or that another run created."""
    return list(tx.execute(_BUILT, {"repo": repo_id, "ref": f"refs/heads/{branch}", "limit": limit})) if branch else []


def builds_of(tx: Transaction, run_ids: Sequence[str]) -> dict[str, sa.Row[Any]]:
    query = sa.select(*builds.c["run_id", "ref", "sha", "skip_reason"]).where(builds.c.run_id.in_(run_ids))
    return {row.run_id: row for row in tx.execute(query)}


def step_times(tx: Transaction, run_ids: Sequence[str]) -> list[StepTimes]:
    """Slowest first. Of a run's steps that share a name, the longest counts."""
    found: dict[str, dict[str, Timing]] = {}
    for step in tx.execute(_TIMED.order_by("seconds"), {"runs": list(run_ids)}):
        timing = Timing(max(step.seconds, 0), step.status == Status.ERRORED, step.cached)
        found.setdefault(step.name, {})[step.run_id] = timing
    return sorted((StepTimes(*item) for item in found.items()), key=lambda times: -times.median)
