"""From an event to a stored run."""

import hashlib

import sqlalchemy as sa

from ci_service.ci.repos.ref_storage import abandon_storage
from ci_service.ci.repos.store import Repo
from ci_service.ci.tables import builds
from ci_service.ci.triggers.filters import note_pull
from ci_service.ci.triggers.holds import Holds
from ci_service.ci.triggers.superseding import Superseding
from ci_service.database import Transaction
from ci_service.dynamic import Platform, wrap_workflow_binding
from ci_service.dynamic.binding import NewInstance
from ci_service.forges.events import Build, Withdrawn
from ci_service.workspaces.git.history import subject_of

_INSERT = builds.insert()
_BY_EVENT = sa.select(builds.c.run_id).where(
    builds.c.repo_id == sa.bindparam("repo"), builds.c.event_key == sa.bindparam("key")
)


class Triggers:
    def __init__(self, platform: Platform, holds: Holds, superseding: Superseding) -> None:
        self._platform, self._holds, self._superseding = platform, holds, superseding

    def start(self, tx: Transaction, repo: Repo, build: Build) -> str:
        """Returns the run's id, which is the same for every delivery of one event."""
        change, key = build.change, hashlib.sha256(build.key.encode()).hexdigest() if build.key else None
        if key and (earlier := tx.execute_hot(_BY_EVENT, {"repo": repo.id, "key": key}).fetchone()):
            return str(earlier[0])
        binding, pull = wrap_workflow_binding({"repo": repo.id}, scope=repo.scope), change.pr
        [run_id] = binding.add(tx, self._platform, [NewInstance(params=change)], reuse=False)
        row = {name: getattr(change, name) for name in ("trigger", "ref", "sha", "default_branch", "actor")}
        row |= {name: getattr(build, name) for name in ("sha_is_commit", "before", "happened_at")}
        row |= {"base_sha": pull.base_sha if pull else build.base_sha, "from_fork": bool(pull and pull.from_fork)}
        row["subject"] = subject_of(pull.title) if pull else None
        tx.execute_hot(_INSERT, {"run_id": run_id, "repo_id": repo.id, "event_key": key, **row})
        if pull and pull.from_fork:
            self._holds.until(tx, run_id)
        elif pull:
            note_pull(tx, repo.id, change.ref, pull.head_branch, build.happened_at)
        return run_id

    def withdraw(self, tx: Transaction, repo: Repo, event: Withdrawn) -> None:
        if event.ref.startswith("refs/pull/"):
            note_pull(tx, repo.id, event.ref, None, event.happened_at)
        self._superseding.withdraw(tx, repo, event)
        abandon_storage(tx, repo, event.ref, event.happened_at or self._platform.engine.clock.now())
