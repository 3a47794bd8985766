"""From a webhook or a request to a stored run. The forge is never called on a webhook's path."""

import hashlib

import sqlalchemy as sa

from ci_service.ci.origins import Origins
from ci_service.ci.repos import Repo, Repos
from ci_service.ci.tables import builds
from ci_service.database import Transaction
from ci_service.dynamic import Platform, wrap_workflow_binding
from ci_service.dynamic.binding import NewInstance
from ci_service.errors import Invalid
from ci_service.forges.events import Build, Withdrawn
from ci_service.workspaces.store import Workspaces
from dynwf import Change
from dynwf.errors import PassingFault

_INSERT = builds.insert()
_BY_EVENT = sa.select(builds.c.run_id).where(
    builds.c.repo_id == sa.bindparam("repo"), builds.c.event_key == sa.bindparam("key")
)


class Triggers:
    def __init__(self, platform: Platform, repos: Repos, workspaces: Workspaces, origins: Origins) -> None:
        self._platform, self._database, self._repos = platform, platform.engine.database, repos
        self._workspaces, self._origins = workspaces, origins

    async def start_manually(self, repo_name: str, name: str | None, actor: str) -> str:
        """Builds what a branch or tag points at now; by default, the default branch."""
        repo = await self._repos.get(repo_name)
        try:
            origin = await self._workspaces.mirror(repo.id).advertised(self._origins.of(repo))
        except PassingFault as fault:
            raise Invalid(str(fault)) from None
        name = name or f"refs/heads/{origin.default_branch}"
        spellings = (name, f"refs/heads/{name}", f"refs/tags/{name}")
        found = [ref for ref in spellings if ref in origin.refs and ref.startswith(("refs/heads/", "refs/tags/"))]
        if len(found) != 1:
            raise Invalid(
                f"{name!r} is a branch and a tag; give the full ref" if found else f"no branch or tag is {name!r}"
            )
        ref, short, is_tag = found[0], found[0].split("/", 2)[2], found[0].startswith("refs/tags/")
        change = Change(
            trigger="manual",
            repo=repo.name,
            sha=origin.refs.get(f"{ref}^{{}}", origin.refs[ref]),
            ref=ref,
            default_branch=origin.default_branch or "",
            actor=actor,
            branch=None if is_tag else short,
            tag=short if is_tag else None,
        )
        return await self._database.write(lambda tx: self.start(tx, repo, Build(change, key="")))

    def start(self, tx: Transaction, repo: Repo, build: Build) -> str:
        change, key = build.change, hashlib.sha256(build.key.encode()).hexdigest() if build.key else None
        if key and (earlier := tx.execute(_BY_EVENT, {"repo": repo.id, "key": key}).scalar()):
            return str(earlier)
        binding = wrap_workflow_binding({"repo": repo.id}, scope=repo.scope)
        [run_id] = binding.add(tx, self._platform, [NewInstance(params=change)], reuse=False)
        about = {name: getattr(change, name) for name in ("trigger", "ref", "sha", "default_branch", "actor")}
        row = {"run_id": run_id, "repo_id": repo.id, "event_key": key, "sha_is_commit": build.sha_is_commit}
        tx.execute(_INSERT, {**row, **about, "from_fork": bool(change.pr and change.pr.from_fork)})
        return run_id

    def withdraw(self, tx: Transaction, repo: Repo, event: Withdrawn) -> None:
        """Ends the runs that nobody needs now."""
