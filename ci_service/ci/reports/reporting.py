"""Hears of every change that the outside should know, and hands it to the parts that tell."""

from contextlib import suppress

import sqlalchemy as sa

from ci_service.ci.builds import find_build
from ci_service.ci.environments.deployments import Deployments
from ci_service.ci.environments.tables import deployments
from ci_service.ci.reports.command_tokens import CommandTokens
from ci_service.ci.reports.comments import Comments
from ci_service.ci.reports.deployment_reports import DeploymentReports
from ci_service.ci.reports.notifications import Notifications
from ci_service.ci.reports.outbox import Outbox
from ci_service.ci.reports.run_reports import RunReports
from ci_service.ci.reports.standing import standing_of
from ci_service.ci.reports.subscriptions import Subscriptions
from ci_service.ci.reports.token_rules import TokenRules
from ci_service.ci.repos.store import SCOPE
from ci_service.ci.secrets.vault import Vault
from ci_service.database import Transaction
from ci_service.engine.core import Engine
from ci_service.engine.lifecycle import Transition
from ci_service.engine.tables import Status
from ci_service.errors import NotFound
from ci_service.forges.forges import Forges


class Reporting:
    def __init__(self, engine: Engine, forges: Forges, vault: Vault, deployments: Deployments) -> None:
        database, self._lifecycle = engine.database, engine.lifecycle
        outbox = self._outbox = Outbox(engine)
        self.subscriptions = Subscriptions(database, vault, engine.clock)
        self.token_rules = TokenRules(database, engine.clock)
        self.comments = Comments(database, outbox, forges, vault)
        self.tokens = CommandTokens(database, outbox, forges, vault, self.token_rules)
        self._runs, self._deployments = RunReports(engine, outbox, forges), DeploymentReports(engine, outbox, forges)
        self._notifications = Notifications(engine, outbox, self.subscriptions)
        engine.lifecycle.listen(self._on_transition)
        engine.feed.listen_to_waits(self._on_wait)
        deployments.listen(self._on_deployment)

    async def run(self) -> None:
        try:
            await self._outbox.run()
        finally:
            await self._notifications.close()

    def _on_transition(self, tx: Transaction, change: Transition) -> None:
        if change.status == Status.QUEUED or not change.scope.startswith(SCOPE):
            return
        if (build := find_build(tx, change.run_id)) is None:
            return
        if change.status == Status.WAITING:
            self._notifications.may_be_asking(tx, build)
        if not build.parent:  # The commit shows its own run's result, not a child's.
            standing = standing_of(build, change.status, change.error, change.failed_step)
            self._runs.changed(tx, build, standing)
            if change.status == Status.ERRORED:
                self._notifications.failed(tx, build, standing.text)

    def _on_wait(self, tx: Transaction, run_id: str) -> None:
        """One branch can begin or cease to wait for approval while others keep the run running."""
        run = self._lifecycle.lock(tx, run_id)
        if run.status == Status.RUNNING and run.scope.startswith(SCOPE) and (build := find_build(tx, run_id)):
            self._notifications.may_be_asking(tx, build)
            if not build.parent:
                self._runs.changed(tx, build, standing_of(build, run.status, None, None))

    def _on_deployment(self, tx: Transaction, id: int) -> None:
        deployment = tx.execute(sa.select(deployments).where(deployments.c.id == id)).one()
        self._deployments.changed(tx, deployment)
        if deployment.started_at is None:
            with suppress(NotFound):  # A deployment outlives its run.
                self._on_wait(tx, deployment.run_id)
