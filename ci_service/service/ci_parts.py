"""Starts all that a CI run needs, for the service and for `dynwf run`."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Any

import httpx

from ci_service.ci.caches.store import CacheStore
from ci_service.ci.commands.binding import Machine
from ci_service.ci.commands.executions import Executions
from ci_service.ci.commands.placement import Placement
from ci_service.ci.environments.approvals import Approvals
from ci_service.ci.environments.deployments import Deployments
from ci_service.ci.environments.gate import EnvironmentGate
from ci_service.ci.environments.rules import Environments
from ci_service.ci.housekeeping import keep_house
from ci_service.ci.images.docker_sweep import sweep_docker
from ci_service.ci.images.library import ImageLibrary
from ci_service.ci.images.registries import Registries
from ci_service.ci.outputs.collecting import Outputs
from ci_service.ci.outputs.store import ArtifactStore
from ci_service.ci.pipeline import Pipelines
from ci_service.ci.reports.reporting import Reporting
from ci_service.ci.repos.identities import Identities
from ci_service.ci.repos.store import Repos
from ci_service.ci.secrets.store import SecretStore
from ci_service.ci.secrets.vault import Vault
from ci_service.ci.stored.opening import open_copies
from ci_service.ci.triggers.manual import ManualRuns
from ci_service.ci.triggers.schedules import Schedules
from ci_service.ci.triggers.starting import Triggers
from ci_service.clock import Clock
from ci_service.database import Database
from ci_service.dynamic import Platform
from ci_service.engine.core import Engine
from ci_service.engine.slots import FairSlots
from ci_service.forges.forges import Forges
from ci_service.sandboxes.backends import Backends
from ci_service.sandboxes.bubblewrap import Bubblewrap
from ci_service.sandboxes.docker.backend import Docker
from ci_service.service.keys import unlock_vault
from ci_service.service.run_parts import RunParts
from ci_service.service.trial import try_command
from ci_service.settings import Settings
from ci_service.workspaces.store import Workspaces
from ci_service.workspaces.views import Views


@dataclass(frozen=True)
class CiParts:
    settings: Settings
    platform: Platform
    engine: Engine
    vault: Vault
    forges: Forges
    workspaces: Workspaces
    repos: Repos
    identities: Identities
    secrets: SecretStore
    registries: Registries
    environments: Environments
    deployments: Deployments
    approvals: Approvals
    triggers: Triggers
    schedules: Schedules
    manual_runs: ManualRuns
    reporting: Reporting
    executions: Executions
    artifacts: ArtifactStore
    placement: Placement
    pipelines: Pipelines
    upkeep: Callable[[], list[Coroutine[Any, Any, None]]]
    """The loops that look after this machine's files and commands."""


@asynccontextmanager
async def open_ci(
    platform: Platform,
    forge_transport: httpx.AsyncBaseTransport | None = None,
    *,
    secret_store: Callable[[Database, Vault, Clock], SecretStore] = SecretStore,
    gate: type[EnvironmentGate] = EnvironmentGate,
    placing: type[Placement] = Placement,
    with_trial: bool = True,
) -> AsyncIterator[CiParts]:
    """No run moves until `platform.running`."""
    async with AsyncExitStack() as stack:
        engine, settings = platform.engine, platform.engine.settings
        database, work = engine.database, settings.data / "work"

        workspaces = Workspaces(work, settings.sandbox_uid, await stack.enter_async_context(open_copies(engine)))
        stack.push_async_callback(workspaces.close)
        engine.runs.on_files_unneeded(workspaces.forget_run)

        async def open_sandbox() -> Bubblewrap:
            sandbox = Bubblewrap(settings, work)
            stack.push_async_callback(sandbox.close)
            if settings.worker:
                await sandbox.warm_up()
            return sandbox

        vault, sandbox = await asyncio.gather(unlock_vault(settings, database, engine.clock), open_sandbox())
        if with_trial and settings.worker:
            await try_command(sandbox, work, workspaces.owner)

        forges = Forges(settings, engine.clock, forge_transport)
        stack.push_async_callback(forges.close)

        runs, secrets = RunParts(platform, vault, workspaces, forges), secret_store(database, vault, engine.clock)
        reporting = Reporting(engine, forges, vault, runs.deployments)
        docker, registries = Docker(settings, work), Registries(database, vault, engine.clock)
        stack.push_async_callback(docker.close)
        library = ImageLibrary(database, docker.images, registries, workspaces)
        stack.push_async_callback(library.close)
        engine.runs.on_files_unneeded(library.forget_run)
        backends, caches = Backends(sandbox, docker), CacheStore(engine, workspaces)
        executions = Executions(engine, Views(workspaces), backends)
        artifacts = ArtifactStore(engine, work, workspaces.copies)
        engine.runs.on_files_unneeded(artifacts.forget_run)
        placement = placing(engine)
        machine = Machine(
            settings,
            workspaces,
            backends,
            executions,
            caches,
            FairSlots(settings.slots),
            Outputs(artifacts),
            reporting.tokens,
            placement,
        )
        pipelines = Pipelines(
            engine, machine, runs.admission, runs.deployments, secrets, reporting.comments, runs.origins, library, gate
        )
        yield CiParts(
            settings=settings,
            platform=platform,
            engine=engine,
            vault=vault,
            forges=forges,
            workspaces=workspaces,
            repos=runs.repos,
            identities=runs.identities,
            secrets=secrets,
            registries=registries,
            environments=Environments(engine),
            deployments=runs.deployments,
            approvals=runs.approvals,
            triggers=runs.triggers,
            schedules=runs.schedules,
            manual_runs=runs.manual_runs,
            reporting=reporting,
            executions=executions,
            artifacts=artifacts,
            placement=placement,
            pipelines=pipelines,
            upkeep=lambda: [
                executions.clear_away(),
                executions.watch_disk(),
                keep_house(engine, workspaces, caches, artifacts),
                artifacts.clear_away(),
                sweep_docker(docker, library, executions.views, engine.clock),
            ],
        )
