"""Answers `/metrics` and `/readyz` for one process."""

import asyncio
import os
import shutil
from contextlib import suppress
from functools import partial

import sqlalchemy as sa
from prometheus_client import generate_latest

from ci_service.dynamic import Platform
from ci_service.engine.slots import FairSlots
from ci_service.operations import gauges
from ci_service.operations.metrics import Metrics
from ci_service.operations.readiness import OK, PATIENCE_SECONDS, NotReady, Probe, Readiness
from ci_service.workspaces.sharing.copies import Copies


class Monitor:
    def __init__(
        self, metrics: Metrics, platform: Platform, slots: FairSlots, copies: Copies, try_sandbox: Probe
    ) -> None:
        self.metrics, self._platform, self._slots = metrics, platform, slots
        self._engine, self._settings = platform.engine, platform.engine.settings
        self._engine.lifecycle.listen(metrics.on_transition)
        probes: dict[str, Probe | None] = {
            # Through the writer, so that one which is stuck shows.
            "database": lambda: self._engine.database.write(lambda tx: tx.execute(sa.select(1)).scalar(), narrow=True),
            "disk": lambda: asyncio.to_thread(self._check_disk),
            "store": copies.check if copies.shared else None,
            "sandbox": try_sandbox if self._settings.worker else None,
        }
        self.readiness = Readiness({name: probe for name, probe in probes.items() if probe}, self._own_state)

    async def run(self) -> None:
        try:
            await self.metrics.run_log.run(self._engine.database)
        finally:
            await self.readiness.close()

    async def scrape(self, *, whole_service: bool) -> bytes:
        """With the database down, it still gives this process's own."""
        found = gauges.of_process(self._slots, self._platform.isolate_slots, self._settings.data)
        if whole_service:
            read = partial(gauges.of_database, self._engine.clock.now(), is_cluster=bool(self._settings.database_url))
            shared = []
            with suppress(sa.exc.SQLAlchemyError, TimeoutError):
                shared = await asyncio.wait_for(self._engine.database.read(read), PATIENCE_SECONDS)
            found += [*shared, gauges.gauge("database_up", "Whether it answered this scrape.", bool(shared))]
        return generate_latest(self.metrics.registry) + generate_latest(gauges.Gauges(found))

    def _own_state(self) -> str:
        if not self._platform.healthy:
            return "a part of it has stopped; its log says why"
        return "draining" if self._platform.is_draining else OK

    def _check_disk(self) -> None:
        if not os.access(self._settings.data, os.W_OK):
            raise NotReady("the data folder cannot be written")
        if shutil.disk_usage(self._settings.data).free < self._settings.min_free_bytes:
            raise NotReady("has less free than DYNWF_MIN_FREE_BYTES")
