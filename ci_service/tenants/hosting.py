"""Runs a tenant's source: checks an upload, starts runs, loads them when they wake, and serves its `fetch`."""

import re
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import sqlalchemy as sa

from ci_service.database import Transaction
from ci_service.dynamic import (
    Caller,
    Code,
    DynamicWorkflowBinding,
    LoadContext,
    Platform,
    Storage,
    wrap_workflow_binding,
)
from ci_service.dynamic.binding import NewInstance
from ci_service.dynamic.loader import IsolatedRunner
from ci_service.engine.protocol import RunFailed
from ci_service.engine.slots import FairSlots
from ci_service.errors import BadSource, TenantFailed
from ci_service.tenants.registry import LOG_CHARACTERS, SCOPE, Registry, Source
from dynwf import Request, Response

CLASS = "TenantWorkflow"

_LINE = re.compile(r"workflow\.py:(\d+): ")


class Hosting:
    def __init__(self, platform: Platform, registry: Registry) -> None:
        self._platform, self._registry, self._database = platform, registry, platform.engine.database
        # Apart from the runs' slots, since a request may wait for a run that it has started.
        slots = max(platform.engine.settings.isolates // 2, 1)
        self._slots = FairSlots(slots, reserve=slots // 4)

    async def upload(self, tenant: str, text: str) -> sa.Row[Any]:
        return await self.install(self._registry.checked(tenant, text))

    async def install(self, source: Source) -> sa.Row[Any]:
        """A source that does not load replaces nothing."""
        runner = await self._runner(source.tenant, source.version, source.text)
        try:
            async with self._slots.hold(source.tenant):
                await runner.check()
        except RunFailed as error:
            line = _LINE.match(str(error))
            raise BadSource(str(error), int(line[1]) if line else None) from None
        return await self._registry.store(source)

    async def start(self, tenant: str, wanted: Sequence[NewInstance], *, reuse: bool) -> list[str]:
        def add(tx: Transaction) -> list[str]:
            binding = self._binding(tenant, self._registry.version(tx, tenant))
            # Reading the version has shown that the tenant is still there.
            return replace(binding, on_create=None).add(tx, self._platform, wanted, reuse=reuse)

        return await self._database.write(add, narrow=not any(new.id for new in wanted))

    async def load_runner(self, context: LoadContext) -> IsolatedRunner:
        return await self._runner(context.scope.removeprefix(SCOPE), context.metadata["version"])

    async def fetch(self, tenant: str, request: Request) -> Response:
        version = (await self._database.read(lambda tx: self._registry.find(tx, tenant))).version
        runner, printed = await self._runner(tenant, version), deque[str](maxlen=LOG_CHARACTERS)
        try:
            async with self._slots.hold(tenant):
                return await runner.fetch(Caller(self._platform.engine, "fetch"), request, printed.extend)
        except RunFailed as error:
            printed.extend(f"dynwf: {error}\n")
            raise TenantFailed(str(error)) from None
        finally:
            if printed:
                await self._database.write(lambda tx: self._registry.add_to_fetch_log(tx, tenant, "".join(printed)))

    async def _runner(self, tenant: str, version: str, text: str | None = None) -> IsolatedRunner:
        async def load_code() -> Code:
            if text is not None:
                return Code.from_source(text)
            return Code.from_source(await self._database.read(lambda tx: self._registry.source(tx, tenant, version)))

        code = await self._platform.loader.get(f"source {version}", load_code)
        return code.entrypoint(
            CLASS,
            {
                "workflows": self._binding(tenant, version),
                "storage": Storage(SCOPE + tenant, before_write=partial(self._registry.find, tenant=tenant)),
            },
        )

    def _binding(self, tenant: str, version: str) -> DynamicWorkflowBinding:
        def refuse_if_deleted(tx: Transaction, run_id: str) -> None:
            self._registry.find(tx, tenant)

        return wrap_workflow_binding(
            {"tenant": tenant, "version": version}, scope=SCOPE + tenant, on_create=refuse_if_deleted
        )
