"""Starts every part of the service, and stops them in reverse."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial

import httpx

from ci_service.access.control import AccessControl
from ci_service.ci.reports.badges import Badges
from ci_service.clock import Clock
from ci_service.dynamic import LoadContext, Runner, create_dynamic_workflow_entrypoint, open_platform
from ci_service.intake.parts import Intake
from ci_service.operations.leftovers import remove_leftovers
from ci_service.operations.metrics import Metrics
from ci_service.operations.monitor import Monitor
from ci_service.service.admin_token import AdminToken
from ci_service.service.ci_parts import CiParts, open_ci
from ci_service.service.trial import try_command
from ci_service.settings import Settings
from ci_service.tenants.hosting import Hosting
from ci_service.tenants.registry import Registry


@dataclass(frozen=True)
class Service(CiParts):
    admin_token: AdminToken
    access: AccessControl
    intake: Intake
    tenants: Registry
    hosting: Hosting
    badges: Badges
    monitor: Monitor


@asynccontextmanager
async def open_service(
    settings: Settings,
    clock: Clock | None = None,
    forge_transport: httpx.AsyncBaseTransport | None = None,
    *,
    with_api: bool = True,
) -> AsyncIterator[Service]:
    metrics = Metrics()
    async with open_platform(settings, clock, metrics) as platform, open_ci(platform, forge_transport) as ci:
        engine, tenants = ci.engine, Registry(ci.engine)
        hosting = Hosting(ci.platform, tenants)
        intake = Intake(engine, ci.vault, ci.repos, ci.forges, ci.identities, ci.triggers, ci.approvals)
        await intake.load()
        machine, workspaces = ci.pipelines.machine, ci.workspaces
        trial = partial(try_command, machine.backends.subprocess, workspaces.work, workspaces.owner)
        monitor = Monitor(metrics, ci.platform, machine.slots, workspaces.copies, trial)

        async def load_runner(context: LoadContext) -> Runner:
            if "repo" not in context.metadata:
                return await hosting.load_runner(context)
            await intake.receiver.rush.give_way()
            return ci.pipelines

        entrypoint, chores = (
            create_dynamic_workflow_entrypoint(load_runner),
            (intake.run, ci.reporting.run, ci.schedules.run, partial(remove_leftovers, engine)),
        )
        async with ci.platform.running(entrypoint, intake.app.follow(), monitor.run(), *ci.upkeep(), chores=chores):
            token = AdminToken.load(settings, can_show=with_api)
            access = AccessControl(engine.database, ci.vault, engine.clock, ci.forges, token.digest)
            yield Service(
                **vars(ci),
                admin_token=token,
                access=access,
                intake=intake,
                tenants=tenants,
                hosting=hosting,
                monitor=monitor,
                badges=Badges(engine.database, ci.vault),
            )
