"""Starts every part, hands each what it needs, and stops them in reverse."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

import httpx

from ci_service import migrations
from ci_service.ci.comments import Comments
from ci_service.ci.pipeline import Pipelines
from ci_service.ci.reports import Reports
from ci_service.ci.repos import Repos
from ci_service.ci.secrets import SecretStore
from ci_service.ci.triggers import Triggers
from ci_service.ci.vault import Vault
from ci_service.clock import Clock
from ci_service.database import Database
from ci_service.dynamic import Loader, create_dynamic_workflow_entrypoint
from ci_service.dynamic.isolates import Isolates
from ci_service.engine.alarm import Alarm
from ci_service.engine.events import Events
from ci_service.engine.lifecycle import Lifecycle
from ci_service.engine.logs import Logs
from ci_service.engine.runs import Runs
from ci_service.engine.wake import LocalWake
from ci_service.engine.worker import Worker
from ci_service.forges.github import GitHub
from ci_service.sandboxes.bubblewrap import Bubblewrap
from ci_service.service.data_folder import AdminToken, own_data_folder, secret_key
from ci_service.service.trial import try_command
from ci_service.settings import Settings
from ci_service.workspaces.store import Workspaces

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Service:
    settings: Settings
    admin_token: AdminToken
    database: Database
    repos: Repos
    secrets: SecretStore
    triggers: Triggers
    runs: Runs
    events: Events
    logs: Logs
    tasks: list[asyncio.Task[None]]

    @property
    def healthy(self) -> bool:
        return not any(task.done() for task in self.tasks)


@asynccontextmanager
async def open_service(
    settings: Settings, clock: Clock | None = None, forge_transport: httpx.AsyncBaseTransport | None = None
) -> AsyncIterator[Service]:
    clock, work = clock or Clock(), settings.data / "work"
    async with AsyncExitStack() as stack:
        stack.enter_context(own_data_folder(settings.data))
        database = Database(settings.data / "dynwf.db")
        stack.callback(database.close)
        await database.write(migrations.upgrade)

        workspaces = Workspaces(work, settings.sandbox_uid)
        stack.push_async_callback(workspaces.close)
        isolates, sandbox = Isolates(settings), Bubblewrap(settings, work)
        for part in (isolates, sandbox):
            stack.push_async_callback(part.close)
            await part.start()
        await try_command(sandbox, work, workspaces.owner)

        forge = None
        if settings.github_token:
            client = httpx.AsyncClient(timeout=30, follow_redirects=True, transport=forge_transport)
            await stack.enter_async_context(client)
            forge = GitHub(client, settings.github_api_url, settings.github_token.get_secret_value().strip())

        wake = LocalWake()
        lifecycle = Lifecycle(wake, clock)
        runs = Runs(database, lifecycle, clock, settings.max_value_bytes)
        vault = Vault(secret_key(settings))
        repos, secrets = Repos(database, vault, workspaces, clock), SecretStore(database, vault, clock)
        await database.read(lambda tx: repos.webhook_secrets(tx, None))  # A wrong key stops the start.
        reports = Reports(database, forge, clock, settings.public_url)
        lifecycle.listen(reports.on_transition)
        pipelines = Pipelines(
            database, Loader(isolates), workspaces, sandbox, secrets, Comments(forge, vault), forge, settings
        )
        worker = Worker(database, lifecycle, clock, settings, create_dynamic_workflow_entrypoint(pipelines.load_runner))

        await runs.recover()
        loops = (worker.run(wake.jobs), Alarm(database, lifecycle, clock).run(), reports.run())
        tasks = [asyncio.create_task(loop) for loop in loops]
        for task in tasks:
            task.add_done_callback(_log_failure)
        stack.push_async_callback(_stop, tasks)
        yield Service(
            settings,
            AdminToken.load(settings),
            database,
            repos,
            secrets,
            Triggers(database, repos, runs, workspaces, forge),
            runs,
            Events(database, lifecycle, clock, settings.max_value_bytes),
            Logs(database),
            tasks,
        )


def _log_failure(task: asyncio.Task[None]) -> None:
    if not task.cancelled():
        logger.error("a part of the service has stopped", exc_info=task.exception())


async def _stop(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
