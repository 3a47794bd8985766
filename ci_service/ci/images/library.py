"""The images that all runs share. The engine holds them side by side, so the right to each is checked here."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from weakref import WeakValueDictionary

import sqlalchemy as sa

from ci_service.blobs import keys
from ci_service.ci.builds import BuildRecord
from ci_service.ci.images.registries import Registries
from ci_service.ci.images.tables import image_sources, private_images
from ci_service.database import Database
from ci_service.engine.attempt import Attempt
from ci_service.engine.tables import runs
from ci_service.errors import Invalid, SetupError
from ci_service.sandboxes.docker.client import EngineRefused
from ci_service.sandboxes.docker.image_store import ImageStore, LocalImage, Login, Progress
from ci_service.sandboxes.docker.references import Reference
from ci_service.workspaces.store import Workspaces

logger = logging.getLogger(__name__)

_SAVED = "image.tar"


class ImageLibrary:
    def __init__(self, database: Database, store: ImageStore, registries: Registries, workspaces: Workspaces) -> None:
        self._workspaces, self._copies = workspaces, workspaces.copies
        self.store, self.registries, self._database = store, registries, database
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._removals: set[asyncio.Task[None]] = set()

    async def close(self) -> None:
        await asyncio.gather(*self._removals)

    async def get(self, build: BuildRecord, reference: Reference, progress: Progress) -> str:
        """Returns the id. One that came without credentials is anyone's, and is pulled only if it is missing."""
        # Another tag's slow pull must not hold up an image that is here.
        async with self._locks.setdefault(str(reference), asyncio.Lock()):
            if (
                not reference.is_digest
                and (image := await self.store.find(reference))
                and not await self._is_private(reference)
            ):
                return image.id
        async with self._turn(reference):
            image, private = await self.store.find(reference), await self._is_private(reference)
            if image and not private:
                return image.id
            progress(f"pulling {reference}")
            login = await self.registries.for_pull(build, reference.host)
            # Even with no login: until it is checked, the name may stand for an image of someone else's.
            await self._set_private(reference, private=True)
            try:
                pulled = await self.store.pull(reference, login, progress)
            except SetupError:
                if not (private or await self.store.find(reference)):
                    await self._set_private(reference, private=False)
                raise
            if not (pulled.downloaded or await self._may_name(reference.host, pulled.image)):
                await self.store.remove_name(reference)
                raise EngineRefused(
                    f"{reference.host} gave the id of a private image that the engine has from elsewhere"
                )
            await self._add_source(pulled.image.id, reference.host)
            if not (login or private):
                await self._set_private(reference, private=False)
            return pulled.image.id

    async def push(self, image: str, reference: Reference, login: Login, progress: Progress) -> str:
        async with self._turn(reference):
            # A crash would leave the name on this image.
            was_private = await self._is_private(reference)
            await self._set_private(reference, private=True)
            before = await self.store.find(reference)
            try:
                digest = await self.store.push(image, reference, login, progress)
                await self._add_source(image, reference.host)
                return digest
            finally:
                if not was_private and await self.store.find(reference) == before:
                    await self._set_private(reference, private=False)

    async def keep_built(self, attempt: Attempt, digits: str) -> None:
        """For the run's later steps, on any machine."""
        await self.store.keep_built(attempt.run_id, digits, f"sha256:{digits}")
        if self._copies.shared:
            with self._workspaces.scratch() as folder, attempt.off_the_clock():
                folder.mkdir()
                await self.store.save(f"sha256:{digits}", folder / _SAVED)
                await self._copies.put(attempt, keys.of_image(attempt.run_id, digits), folder)

    async def has_built(self, attempt: Attempt, digits: str) -> bool:
        """It is loaded if the run built it on another machine."""
        run_id, key = attempt.run_id, keys.of_image(attempt.run_id, digits)
        if (found := await self.store.find_built(run_id, digits)) or not self._copies.shared:
            return bool(found)
        with self._workspaces.scratch() as folder, attempt.off_the_clock():
            async with self._locks.setdefault(key, asyncio.Lock()):
                if not await self.store.find_built(run_id, digits):
                    if not await self._copies.get(attempt, key, folder):
                        return False
                    await self.store.load(folder / _SAVED)
                    await self.store.keep_built(run_id, digits, f"sha256:{digits}")
        return True

    def forget_run(self, run_id: str) -> None:
        async def remove() -> None:
            try:
                await self.store.remove_built(run_id)
            except SetupError as error:
                logger.warning("the images of run %s stay until the next sweep: %s", run_id, error)

        self._removals.add(task := asyncio.create_task(remove()))
        task.add_done_callback(self._removals.discard)

    async def sweep(self) -> None:
        """Removes the images of runs whose files went while the engine was away."""
        if found := await self.store.runs_with_images():
            kept = await self._database.rows(sa.select(runs.c.id).where(runs.c.id.in_(found), ~runs.c.files_expired))
            for run_id in found - {row.id for row in kept}:
                await self.store.remove_built(run_id)

    @asynccontextmanager
    async def _turn(self, reference: Reference) -> AsyncIterator[None]:
        async with (
            self._locks.setdefault(reference.repository, asyncio.Lock()),
            self._locks.setdefault(str(reference), asyncio.Lock()),
        ):
            yield

    async def _may_name(self, host: str, image: LocalImage) -> bool:
        """Whether that registry is known to have the image, or anyone may have it by another name."""
        if await self._database.rows(sa.select(image_sources).filter_by(image=image.id, host=host)):
            return True
        for name in image.names:
            with suppress(Invalid):  # Such as the name of a run's build.
                if not await self._is_private(Reference.parse(name)):
                    return True
        return False

    async def _add_source(self, image: str, host: str) -> None:
        await self._set_row(image_sources, {"image": image, "host": host}, present=True)

    async def _is_private(self, reference: Reference) -> bool:
        rows = await self._database.rows(
            sa.select(private_images).where(private_images.c.repository == reference.repository)
        )
        # A pull by tag gives the image its digest as a second name.
        return any(reference.is_digest or row.version == reference.version for row in rows)

    async def _set_private(self, reference: Reference, *, private: bool) -> None:
        row = {"repository": reference.repository, "version": reference.version}
        await self._set_row(private_images, row, present=private)

    async def _set_row(self, table: sa.Table, row: dict[str, str], *, present: bool) -> None:
        changes = [table.delete().filter_by(**row), *([table.insert().values(row)] if present else [])]
        await self._database.write(lambda tx: [tx.execute(change).rowcount for change in changes])
