"""Loads a run's pipeline from the run's own commit, on its first wake and on every later one."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ci_service.ci.artifacts import Artifacts
from ci_service.ci.builds import BuildRecord, add_child, find_build, update_build
from ci_service.ci.commands import Commands, Machine
from ci_service.ci.image_library import ImageLibrary
from ci_service.ci.images import Images
from ci_service.ci.origins import Origins
from ci_service.ci.reports.comments import Comments, PullRequests
from ci_service.ci.run_secrets import RunSecrets
from ci_service.ci.secrets import SecretStore
from ci_service.ci.step_files import StepFiles
from ci_service.database import Database
from ci_service.dynamic import Code, LoadContext, Loader, Runner, Storage, wrap_workflow_binding
from ci_service.engine.bindings import Host
from ci_service.engine.protocol import RunFailed
from ci_service.engine.stretch import Stretch
from ci_service.workspaces.mirror import Commit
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
        machine: Machine,
        secrets: SecretStore,
        comments: Comments,
        origins: Origins,
        library: ImageLibrary,
    ) -> None:
        self._database, self._loader, self._machine, self._workspaces = database, loader, machine, machine.workspaces
        self._secrets, self._comments, self._origins, self._settings = secrets, comments, origins, machine.settings
        self._library = library

    async def load_runner(self, context: LoadContext) -> Runner:
        run_id = context.instance_id
        build = await self._database.read(lambda tx: find_build(tx, run_id))
        if build is None:
            raise RunFailed("the run belongs to no repo")
        mirror = self._workspaces.mirror(build.repo.id)
        commit = await mirror.commit(self._origins.of(build.repo), build.sha, build.ref)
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
            await self._database.write(lambda tx: update_build(tx, run_id, skip_reason=NO_PIPELINE))
            return _Skipped()
        runner = code.entrypoint(CLASS, self._host(build))
        return runner if build.parent else _AtCommit(runner, commit)

    def _host(self, build: BuildRecord) -> Host:
        files = StepFiles(build, self._workspaces)
        secrets = RunSecrets(build, self._secrets, self._machine.tokens)
        images = Images(build, self._library, files, secrets, self._machine.slots, self._settings)
        commands = Commands(build, self._machine, files, secrets, images.resolve)
        bindings = {
            "artifacts": Artifacts(build, self._workspaces, self._origins.of(build.repo, from_fork=build.from_fork)),
            "github": PullRequests(build, self._comments),
            "workflows": wrap_workflow_binding(
                {"repo": build.repo.id},
                scope=build.repo.scope,
                owner=f"run:{build.run_id}",
                on_create=partial(add_child, parent=build.run_id),
            ),
            "storage": Storage(build.repo.scope, build.ref, fallback=f"refs/heads/{build.default_branch}"),
            "sandbox": commands,
            "images": images,
        }
        return Host(bindings, files.conflicts)
