"""The parts of the intake, put together, and the loops that work off a webhook's path."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from ci_service.ci.environments.approvals import Approvals
from ci_service.ci.repos.identities import Identities
from ci_service.ci.repos.store import Repos
from ci_service.ci.secrets.vault import Vault
from ci_service.ci.triggers.starting import Triggers
from ci_service.engine.core import Engine
from ci_service.forges.forges import Forges
from ci_service.intake.buttons import Buttons
from ci_service.intake.catching_up import CatchUp
from ci_service.intake.github_app import GitHubApp
from ci_service.intake.hooks import Hooks
from ci_service.intake.installations import Installations
from ci_service.intake.manifest import Manifests
from ci_service.intake.receiving import Receiver

logger = logging.getLogger(__name__)

_AFTER_FAULT = 30


class Intake:
    def __init__(
        self,
        engine: Engine,
        vault: Vault,
        repos: Repos,
        forges: Forges,
        identities: Identities,
        triggers: Triggers,
        approvals: Approvals,
    ) -> None:
        self._database, self._clock = engine.database, engine.clock
        self.identities = identities
        self.app = GitHubApp(engine, vault, forges)
        self.manifests = Manifests(engine, self.app, forges)
        self.hooks = Hooks(forges, engine.settings.public_url)
        self.installations = Installations(engine, repos, forges, identities)
        self._buttons = Buttons(engine, approvals, forges)
        self.receiver = Receiver(engine, repos, triggers, forges, identities, self.installations, self._buttons)
        self._catch_up = CatchUp(engine, repos, forges, self.receiver, self.installations)

    async def load(self) -> None:
        """Before any run resumes, since it may need the App."""
        await self.app.load()
        await self._database.write(self.installations.drop_forbidden)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._repeat(self.identities.check_next, self.identities.changed))
            group.create_task(self._repeat(self._buttons.carry_out_next, self._buttons.changed))
            group.create_task(self._repeat(self._catch_up.for_app, self.app.changed))
            group.create_task(self._repeat(self._catch_up.for_hooks, asyncio.Event()))

    async def _repeat(self, work: Callable[[], Awaitable[float | None]], changed: asyncio.Event) -> None:
        """`work` returns when it is next due, or None for not until something has changed."""
        while True:
            changed.clear()
            try:
                due = await work()
            except Exception:
                logger.exception("a task of the intake failed, and will be tried again")
                due = self._clock.now() + _AFTER_FAULT
            since = self._clock.now()
            while not changed.is_set() and (due is None or since <= self._clock.now() < due):
                await self._wait(changed, due)

    async def _wait(self, changed: asyncio.Event, due: float | None) -> None:
        """The clock's timer may fire early, which must not be taken for a change."""
        woken = asyncio.Event()
        watcher = asyncio.create_task(changed.wait())
        watcher.add_done_callback(lambda _: woken.set())
        try:
            await self._clock.wait(woken, due)
        finally:
            watcher.cancel()
