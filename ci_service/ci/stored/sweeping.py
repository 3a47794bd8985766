"""Deletes the blobs that the database no longer names. Any number of nodes may do so at once.

Blobs are listed first and the database is asked after, so what an upload's row names is never taken for a stray.
"""

import logging
from collections.abc import Sequence
from functools import partial

import sqlalchemy as sa

from ci_service.blobs.bucket import Blob
from ci_service.blobs.keys import ARTIFACTS, CACHE, RUNS
from ci_service.ci.caches.store import entries
from ci_service.ci.outputs.store import batches_of
from ci_service.ci.outputs.tables import artifacts
from ci_service.database import Transaction
from ci_service.engine.core import Engine
from ci_service.engine.tables import runs
from ci_service.errors import StoreDown
from ci_service.workspaces.sharing.stored_copies import StoredCopies

logger = logging.getLogger(__name__)

_IN_FLIGHT_SECONDS = 3600
"""How long after an upload its row may still commit."""


class Sweeper:
    def __init__(self, engine: Engine, copies: StoredCopies) -> None:
        self._engine, self._copies, self._bucket = engine, copies, copies.bucket

    def forget_run(self, run_id: str) -> None:
        for area in (RUNS, ARTIFACTS):
            self._copies.doubt(f"{area}/{run_id}")

    async def run(self) -> None:
        while True:
            prefix = await self._copies.doubted.get()
            try:
                await self._sweep(prefix)
            except StoreDown as error:
                logger.warning("unneeded blobs stay until the next sweep: %s", error)
            except Exception:
                logger.exception("could not sweep the store")

    async def _sweep(self, prefix: str) -> None:
        if prefix.startswith(f"{CACHE}/"):  # An evicted entry, whose name never comes again.
            return await self._bucket.delete([prefix])
        async for blobs in self._bucket.list(prefix):
            settled = self._engine.clock.now() - _IN_FLIGHT_SECONDS
            await self._bucket.delete(await self._engine.database.read(partial(_unneeded, blobs, settled)))


def _unneeded(blobs: Sequence[Blob], settled: float, tx: Transaction) -> list[str]:
    """A key outside the layout is someone else's."""
    parts = {blob: blob.key.split("/") for blob in blobs if "/" in blob.key}
    names = {path[1] for path in parts.values()}
    expired = {
        row.id: row.files_expired
        for row in tx.execute(sa.select(runs.c.id, runs.c.files_expired).where(runs.c.id.in_(names)))
    }
    cached = set(tx.execute(sa.select(entries.c.name).where(entries.c.name.in_(names))).scalars())
    with_artifacts = artifacts.c.run_id.in_({path[1] for path in parts.values() if path[0] == ARTIFACTS})
    batches = batches_of(tx.execute(sa.select(artifacts.c.run_id, artifacts.c.blob).where(with_artifacts)))

    def is_unneeded(blob: Blob, area: str, name: str) -> bool:
        if area == RUNS:
            return bool(expired.get(name, True))
        if area == ARTIFACTS:
            return name not in expired or (blob.key not in batches and blob.modified_at < settled)
        return area == CACHE and name not in cached and blob.modified_at < settled

    return [blob.key for blob, path in parts.items() if is_unneeded(blob, *path[:2])]
