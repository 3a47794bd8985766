"""A run that someone asks for."""

from dataclasses import replace
from typing import Any

from ci_service.ci.repos.identities import Identities
from ci_service.ci.repos.origins import Origins
from ci_service.ci.repos.store import Repo, Repos
from ci_service.ci.sources import Sources
from ci_service.ci.triggers.declarations import Declarations
from ci_service.ci.triggers.starting import Triggers
from ci_service.engine.core import Engine
from ci_service.engine.protocol import RunFailed
from ci_service.errors import Invalid, Refusal
from ci_service.forges.events import Build
from ci_service.workspaces.store import Workspaces
from dynwf import Change
from dynwf.errors import PassingFault


class ManualRuns:
    def __init__(
        self,
        engine: Engine,
        repos: Repos,
        workspaces: Workspaces,
        origins: Origins,
        sources: Sources,
        triggers: Triggers,
        identities: Identities,
    ) -> None:
        self._engine, self._repos, self._workspaces = engine, repos, workspaces
        self._origins, self._sources, self._triggers, self._identities = origins, sources, triggers, identities

    async def start(
        self, repo_name: str, name: str | None, inputs: dict[str, Any], actor: str, texts: dict[str, str] | None = None
    ) -> str:
        """Builds what a branch or tag points at now; by default, the default branch."""
        repo, now = await self._identities.check_origin(await self._repos.get(repo_name)), self._engine.clock.now()
        try:
            change = await self._resolve(repo, name, inputs, actor)
        except PassingFault as fault:
            raise Invalid(str(fault)) from None
        try:
            declared = await self._declarations(repo, change)
        except (RunFailed, Refusal, PassingFault) as error:
            if inputs or texts:  # Without any, the run itself tells the fault, with its traceback.
                raise Invalid(f"the inputs cannot be checked: {error}") from None
        else:
            change = replace(change, inputs=declared.parse_inputs(texts or {}) | inputs)
            declared.check_inputs(change.inputs)
        build = Build(change, key="", happened_at=now)
        return await self._engine.database.write(lambda tx: self._triggers.start(tx, repo, build))

    async def declared(self, repo_name: str, name: str | None) -> tuple[Change, Declarations]:
        """What `start` would build, and what its pipeline declares."""
        repo = await self._identities.check_origin(await self._repos.get(repo_name))
        try:
            change = await self._resolve(repo, name, {}, "")
            return change, await self._declarations(repo, change)
        except (RunFailed, PassingFault) as error:
            raise Invalid(str(error)) from None

    async def _resolve(self, repo: Repo, name: str | None, inputs: dict[str, Any], actor: str) -> Change:
        origin = await self._workspaces.mirror(repo.id).advertised(self._origins.of(repo))
        if not (name or origin.default_branch):
            raise Invalid(f"{repo.name} has no default branch; push a commit to it, or name a branch or tag")
        name = name or f"refs/heads/{origin.default_branch}"
        spellings = (name, f"refs/heads/{name}", f"refs/tags/{name}")
        found = [ref for ref in spellings if ref in origin.refs and ref.startswith(("refs/heads/", "refs/tags/"))]
        if len(found) != 1:
            raise Invalid(
                f"{name!r} is a branch and a tag; give the full ref" if found else f"no branch or tag is {name!r}"
            )
        ref, short, is_tag = found[0], found[0].split("/", 2)[2], found[0].startswith("refs/tags/")
        return Change(
            trigger="manual",
            repo=repo.name,
            sha=origin.refs.get(f"{ref}^{{}}", origin.refs[ref]),
            ref=ref,
            default_branch=origin.default_branch or "",
            actor=actor,
            branch=None if is_tag else short,
            tag=short if is_tag else None,
            inputs=inputs,
        )

    async def _declarations(self, repo: Repo, change: Change) -> Declarations:
        commit = await self._workspaces.mirror(repo.id).commit(self._origins.of(repo), change.sha, change.ref)
        code = await self._sources.code(repo, commit.sha)
        return await self._sources.declarations(repo, code) if code else Declarations()
