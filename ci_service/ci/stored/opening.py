"""Opens the store for a service, if it has one."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

from ci_service.ci.stored.tables import store_owner
from ci_service.engine.core import Engine
from ci_service.workspaces.sharing.copies import Copies

__all__ = ["open_copies", "store_owner"]  # The table belongs to the schema even if there is no store.


@asynccontextmanager
async def open_copies(engine: Engine) -> AsyncIterator[Copies]:
    settings = engine.settings
    filled = settings.data / "work/stored"
    if not settings.blob_url:
        filled.unlink(missing_ok=True)
        yield Copies()
        return

    # The store's client is slow to load.
    from ci_service.blobs.bucket import Bucket
    from ci_service.ci.stored.joining import claim, upload_local_files
    from ci_service.ci.stored.sweeping import Sweeper
    from ci_service.workspaces.sharing.stored_copies import StoredCopies

    async with aclosing(StoredCopies(Bucket(settings.blob_url), settings)) as copies:
        if await claim(engine.database, copies.bucket) or not filled.exists():
            filled.unlink(missing_ok=True)
            await upload_local_files(engine.database, copies)
            filled.touch()
        sweeper = Sweeper(engine, copies)
        engine.runs.on_files_unneeded(sweeper.forget_run)
        sweeping = asyncio.create_task(sweeper.run())
        try:
            yield copies
        finally:
            sweeping.cancel()
            await asyncio.wait([sweeping])
