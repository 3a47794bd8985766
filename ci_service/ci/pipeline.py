"""Loads a run's pipeline from the run's own commit, on its first wake and on every later one."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ci_service.ci.artifacts import Artifacts
from ci_service.ci.builds import BuildRecord, add_child, find_build, update_build
from ci_service.ci.commands import Commands
from ci_service.ci.comments import Comments, PullRequests
from ci_service.ci.repos import origin_of
from ci_service.ci.secrets import SecretStore
from ci_service.database import Database
from ci_service.dynamic import Code, LoadContext, Loader, Runner, Storage, wrap_workflow_binding
from ci_service.engine.bindings import Host
from ci_service.engine.protocol import RunFailed
from ci_service.engine.slots import FairSlots
from ci_service.engine.stretch import Stretch
from ci_service.forges.forge import Forge
from ci_service.sandboxes.backend import Backend
from ci_service.settings import Settings
from ci_service.workspaces.mirror import Commit
from ci_service.workspaces.store import Workspaces
from dynwf import WorkflowEvent

FOLDER, MAIN, CLASS = ".dynwf", "ci.py", "CIPipeline"
NO_PIPELINE = f"this commit has no {FOLDER}/{MAIN}"


class _NoPipeline(Exception):
    pass


class _Skipped:
    async def run(self, event: WorkflowEvent[Any], step: Stretch) -> dict[str, Any]:
        return {"skipped": True, "reason": NO_PIPELINE}


@dataclass(frozen=True)
class _AtCommit:
    runner: Runner
    commit: Commit

    async def run(self, event: WorkflowEvent[Any], step: Stretch) -> Any:
        change = replace(event.payload, sha=self.commit.sha, message=self.commit.message)
        return await self.runner.run(replace(event, payload=change), step)


class Pipelines:
    def __init__(
        self,
        database: Database,
        loader: Loader,
        workspaces: Workspaces,
        backend: Backend,
        secrets: SecretStore,
        comments: Comments,
        forge: Forge | None,
        settings: Settings,
    ) -> None:
        self._database, self._loader, self._workspaces, self._backend = database, loader, workspaces, backend
        self._secrets, self._comments, self._forge, self._settings = secrets, comments, forge, settings
        self._slots = FairSlots(settings.slots)

    async def load_runner(self, context: LoadContext) -> Runner:
        run_id = context.instance_id
        build = await self._database.read(lambda tx: find_build(tx, run_id))
        if build is None:
            raise RunFailed("the run belongs to no repo")
        mirror = self._workspaces.mirror(build.repo.id)
        commit = await mirror.commit(origin_of(build.repo, self._forge), build.sha, build.ref)
        self._workspaces.get_ready(build.repo.id, commit.sha)
        if not build.sha_is_commit or commit.sha != build.sha:
            await self._database.write(lambda tx: update_build(tx, run_id, sha=commit.sha, sha_is_commit=True))
            build = replace(build, sha=commit.sha, sha_is_commit=True)

        async def load_code() -> Code:
            files = await mirror.python_files(commit.sha, FOLDER, self._settings.max_source_bytes)
            if MAIN not in files:
                raise _NoPipeline
            return Code(files, MAIN, root=f"{FOLDER}/")

        try:
            code = await self._loader.get(f"commit {commit.sha}", load_code)
        except _NoPipeline:
            await self._database.write(lambda tx: update_build(tx, run_id, skipped=True))
            return _Skipped()
        runner = code.entrypoint(CLASS, self._host(build))
        return runner if build.parent else _AtCommit(runner, commit)

    def _host(self, build: BuildRecord) -> Host:
        commands = Commands(build, self._workspaces, self._backend, self._secrets, self._slots, self._settings)
        bindings = {
            "artifacts": Artifacts(build, self._workspaces, origin_of(build.repo, self._forge)),
            "github": PullRequests(build, self._comments),
            "workflows": wrap_workflow_binding(
                {"repo": build.repo.id},
                scope=build.repo.scope,
                owner=f"run:{build.run_id}",
                on_create=partial(add_child, parent=build.run_id),
            ),
            "storage": Storage(build.repo.scope, build.ref, fallback=f"refs/heads/{build.default_branch}"),
            "sandbox": commands,
        }
        return Host(bindings, commands.conflicts)
