"""Wires the service's own parts around the stand-ins."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any, cast

from ci_service.ci.commands.binding import Machine
from ci_service.ci.commands.executions import Executions
from ci_service.ci.commands.placement import AnyLabel
from ci_service.ci.images.registries import Registries
from ci_service.ci.reports.command_tokens import CommandTokens
from ci_service.ci.reports.outbox import Outbox
from ci_service.ci.reports.token_rules import TokenRules
from ci_service.ci.secrets.store import SecretStore
from ci_service.ci.secrets.vault import Vault
from ci_service.dynamic import LoadContext, Platform, Runner, dispatch_workflow, open_platform
from ci_service.engine.slots import FairSlots
from ci_service.engine.stretch import Stretch
from ci_service.forges.forges import Forges
from ci_service.service.keys import unlock_vault
from ci_service.service.run_parts import RunParts
from ci_service.settings import Settings
from ci_service.testing.history import MadeUpWorkspaces
from ci_service.testing.script import Script
from ci_service.testing.stand_ins import InstalledEverywhere, RecordedComments, ScriptedPipelines
from ci_service.testing.virtual_time import Timeline, VirtualClock
from ci_service.workspaces.views import Views
from dynwf import WorkflowEvent

# In place of the sandboxes, the caches, the artifacts and Docker's images, which no scripted command reaches.
_ABSENT: Any = None
_FOREVER_DAYS = 1e6


class Parts(RunParts):
    def __init__(
        self, platform: Platform, clock: VirtualClock, vault: Vault, workspaces: MadeUpWorkspaces, forges: Forges
    ) -> None:
        super().__init__(platform, vault, workspaces, forges)
        engine, database, settings = platform.engine, platform.engine.database, platform.engine.settings
        self.engine, self.clock, self.workspaces, self.timeline = engine, clock, workspaces, Timeline(engine, clock)
        self.scripts: dict[int, Script] = {}
        self.secrets = SecretStore(database, vault, clock)
        self.registries, self.token_rules = Registries(database, vault, clock), TokenRules(database, clock)

        tokens = CommandTokens(database, Outbox(engine), cast(Forges, InstalledEverywhere()), vault, self.token_rules)
        executions = Executions(engine, Views(workspaces), _ABSENT)
        self._pipelines = ScriptedPipelines(
            engine,
            Machine(
                settings,
                workspaces,
                _ABSENT,
                executions,
                _ABSENT,
                FairSlots(settings.slots),
                _ABSENT,
                tokens,
                AnyLabel(engine),
            ),
            self.admission,
            self.deployments,
            self.secrets,
            RecordedComments(self.scripts),
            self.origins,
            cast(Any, _NoImages),
            scripts=self.scripts,
            registries=self.registries,
        )

    async def entrypoint(self, event: WorkflowEvent[Any], step: Stretch) -> Any:
        async def load_runner(context: LoadContext) -> Runner:
            return self._pipelines

        with self.timeline.watching(event.instance_id, step):
            return await dispatch_workflow(None, event, step, load_runner)


class _NoImages:
    store = _ABSENT


@asynccontextmanager
async def open_parts(data: Path) -> AsyncIterator[Parts]:
    # Built this way, they take nothing from `DYNWF_*` variables: a developer's forge token must not reach a test.
    settings = Settings.model_construct(data=data, keep_runs_days=_FOREVER_DAYS, keep_files_days=_FOREVER_DAYS)
    clock = VirtualClock(0)
    async with AsyncExitStack() as stack:
        platform = await stack.enter_async_context(open_platform(settings, clock))
        workspaces, forges = MadeUpWorkspaces(data / "work", settings.sandbox_uid), Forges(settings, clock, None)
        stack.push_async_callback(workspaces.close)
        stack.push_async_callback(forges.close)
        vault = await unlock_vault(settings, platform.engine.database, clock)
        parts = Parts(platform, clock, vault, workspaces, forges)
        await stack.enter_async_context(platform.running(parts.entrypoint, parts.schedules.run()))
        yield parts
