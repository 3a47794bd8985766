"""Who does the work: a cluster's workers, or else this process."""

import socket
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from ci_service.cluster.workers import all_workers
from ci_service.dynamic import Platform


@dataclass(frozen=True)
class LoneWorker:
    name: str
    labels: list[str]
    slots: int
    runs: int
    seen_at: float
    id: str = "local"
    draining: bool = False
    alive: bool = True


async def workers_of(platform: Platform) -> Sequence[sa.Row[Any] | LoneWorker]:
    engine, settings = platform.engine, platform.engine.settings
    if settings.database_url:
        return await engine.database.read(all_workers)
    name = settings.worker_name or socket.gethostname()
    return [LoneWorker(name, settings.labels, settings.slots, platform.active_runs, engine.clock.now())]
