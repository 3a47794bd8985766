"""Loads a run's pipeline from the run's own commit, on its first wake and on every later one."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ci_service.ci.artifacts import Artifacts
from ci_service.ci.builds import BuildRecord, add_child, find_build, update_build
from ci_service.ci.commands.binding import Commands, Machine
from ci_service.ci.commands.step_files import StepFiles
from ci_service.ci.environments.deployments import Deployments
from ci_service.ci.environments.gate import EnvironmentGate
from ci_service.ci.images.binding import Images
from ci_service.ci.images.library import ImageLibrary
from ci_service.ci.mishaps import Mishaps
from ci_service.ci.reports.comments import Comments, PullRequests
from ci_service.ci.repos.origins import Origins
from ci_service.ci.run_commits import RunCommits
from ci_service.ci.secrets.run_secrets import RunSecrets
from ci_service.ci.secrets.store import SecretStore
from ci_service.ci.sources import CLASS
from ci_service.ci.triggers.admission import Admission
from ci_service.dynamic import Storage, wrap_workflow_binding
from ci_service.engine.bindings import Host
from ci_service.engine.core import Engine
from ci_service.engine.protocol import RunFailed
from ci_service.engine.stretch import Stretch
from ci_service.workspaces.git.history import History
from dynwf import WorkflowEvent


@dataclass(frozen=True)
class Pipelines:
    engine: Engine
    machine: Machine
    admission: Admission
    deployments: Deployments
    secrets: SecretStore
    comments: Comments
    origins: Origins
    library: ImageLibrary
    gate: type[EnvironmentGate] = EnvironmentGate

    async def run(self, event: WorkflowEvent[Any], step: Stretch) -> Any:
        build = await self.engine.database.read(lambda tx: find_build(tx, event.instance_id))
        if build is None:
            raise RunFailed("the run belongs to no repo")
        async with Mishaps(self.machine, build.repo.id).around_stretch(step):
            return await self._run(build, event, step)

    async def _run(self, build: BuildRecord, event: WorkflowEvent[Any], step: Stretch) -> Any:
        run_id, database, workspaces = event.instance_id, self.engine.database, self.machine.workspaces
        mirror, origin = workspaces.mirror(build.repo.id), self.origins.of(build.repo, from_fork=build.from_fork)
        if build.from_fork and build.facts is None:
            build = await self.admission.hold(build, step, mirror)
        commit = await RunCommits(build, workspaces, origin).find(build.sha, build.ref)
        workspaces.get_ready(build.repo.id, commit.sha)
        if not build.sha_is_commit or commit.sha != build.sha:
            await database.write(lambda tx: update_build(tx, run_id, sha=commit.sha, sha_is_commit=True))
            build = replace(build, sha=commit.sha, sha_is_commit=True)
        build, code = await self.admission.admit(build, step, mirror, origin, commit)
        if code is None or build.skip_reason:
            return {"skipped": True, "reason": build.skip_reason}
        if build.facts and not build.parent:
            change = event.payload
            facts = {"inputs": build.facts["inputs"] | change.inputs, "_changed": build.facts["changed"]}
            event = replace(event, payload=replace(change, sha=commit.sha, message=commit.message, **facts))
        return await code.entrypoint(CLASS, self._host(build)).run(event, step)

    def _host(self, build: BuildRecord) -> Host:
        origin = self.origins.of(build.repo, from_fork=build.from_fork)
        commits = RunCommits(build, self.machine.workspaces, origin)
        files = StepFiles(build, self.machine.workspaces, commits)
        secrets = RunSecrets(build, self.secrets, self.machine.tokens)
        images = Images(
            build, self.library, files, secrets, self.machine.slots, self.engine.settings, self.machine.placement
        )
        commands = Commands(build, self.machine, files, secrets, images.resolve)
        bindings = {
            "artifacts": Artifacts(build, self.machine.workspaces, origin, commits),
            "github": PullRequests(build, self.comments),
            "workflows": wrap_workflow_binding(
                {"repo": build.repo.id},
                scope=build.repo.scope,
                owner=f"run:{build.run_id}",
                on_create=partial(add_child, parent=build.run_id),
            ),
            "storage": Storage(build.repo.scope, build.ref, fallback=build.default_ref),
            "sandbox": commands,
            "images": images,
        }
        history = History(self.machine.workspaces.mirror(build.repo.id).path)
        gate = self.gate(build, self.engine, self.deployments, history)
        around_call = partial(Mishaps(self.machine, build.repo.id).around_call, commits)
        return Host(bindings, files.conflicts, gate, build.ref if build.from_fork else "", around_call)
