"""Moves folders between this machine and the store, and waits out the store's absences."""

import asyncio
import logging
import os
import secrets
import shutil
import stat
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar
from weakref import WeakSet, WeakValueDictionary

from ci_service.blobs import keys
from ci_service.blobs.bucket import Bucket
from ci_service.engine.attempt import Attempt
from ci_service.errors import StoreDown
from ci_service.settings import Settings
from ci_service.tasks import side_by_side
from ci_service.threads import in_thread
from ci_service.workspaces.disk import Owner
from ci_service.workspaces.sharing.copies import Copies, source_of
from ci_service.workspaces.sharing.packing import pack
from ci_service.workspaces.sharing.unpacking import Damaged, unpack

logger = logging.getLogger(__name__)

T = TypeVar("T")

_AT_ONCE, _THREADS = 4, 8
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 3.0


class StoredCopies(Copies):
    shared = True

    def __init__(self, bucket: Bucket, settings: Settings) -> None:
        self.bucket, self.work = bucket, settings.data / "work"
        self.doubted: asyncio.Queue[str] = asyncio.Queue()
        self._owner, self._reserve = Owner.of_commands(settings.sandbox_uid), settings.min_free_bytes
        self._threads = ThreadPoolExecutor(_THREADS, "store")  # A large layer must not hold up short work elsewhere.
        self._fetching: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._told: WeakSet[Attempt] = WeakSet()
        (self.work / "scratch").mkdir(parents=True, exist_ok=True)

    async def aclose(self) -> None:
        await asyncio.to_thread(self._threads.shutdown)

    async def save(self, attempt: Attempt | None, paths: Iterable[str]) -> None:
        # A link's entry was saved before its own row.
        for path in paths:
            if source_of(path) == path:
                await self.put(attempt, keys.of_folder(path), self.work / path)

    async def fetch(self, attempt: Attempt | None, paths: Iterable[str]) -> None:
        if not (missing := [path for path in dict.fromkeys(paths) if not (self.work / path).is_dir()]):
            return

        async def fetch_some() -> None:
            while missing:
                await self._fetch(attempt, missing.pop())

        with attempt.off_the_clock() if attempt else nullcontext():
            await side_by_side(fetch_some() for _ in missing[:_AT_ONCE])

    async def put(self, attempt: Attempt | None, key: str, folder: Path) -> None:
        async def upload() -> None:
            if self.bucket.is_folder:
                await self.bucket.check_present()
            await self.bucket.put(key, archive)

        with attempt.off_the_clock() if attempt else nullcontext():
            async with self._archive() as archive:
                await in_thread(partial(pack, folder, archive), self._threads)
                await self._patiently(attempt, upload)

    async def get(self, attempt: Attempt | None, key: str, folder: Path) -> bool:
        with attempt.off_the_clock() if attempt else nullcontext():
            return await self._patiently(attempt, partial(self._download, key, folder))

    async def check(self) -> None:
        await self.bucket.check_present()

    def doubt(self, prefix: str) -> None:
        self.doubted.put_nowait(prefix)

    async def _fetch(self, attempt: Attempt | None, path: str) -> None:
        source = source_of(path)

        async def once() -> bool:
            async with self._fetching.setdefault(source, asyncio.Lock()):
                return (self.work / source).is_dir() or await self._download(keys.of_folder(source), self.work / source)

        if await self._patiently(attempt, once) and source != path:
            link = self.work / path
            link.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                link.symlink_to(os.path.relpath(self.work / source, link.parent))

    async def _download(self, key: str, folder: Path) -> bool:
        async with self._archive() as archive:
            if not await self.bucket.get(key, archive):
                await self.bucket.check_present()
                if not await self.bucket.get(key, archive):  # It may have come back just now.
                    return False
            room = max(shutil.disk_usage(self.work).free - self._reserve, 0)
            least_mode = stat.S_IRUSR if key.startswith(keys.ARTIFACTS) else 0
            try:
                await in_thread(
                    partial(unpack, archive, folder, self._owner, room, least_mode=least_mode), self._threads
                )
            except Damaged as error:
                logger.error("the blob %s is damaged, and counts as gone: %s", key, error)
                return False
            return True

    async def _patiently(self, attempt: Attempt | None, work: Callable[[], Awaitable[T]]) -> T:
        pause = _FIRST_PAUSE
        while True:
            try:
                return await work()
            except StoreDown as error:
                if attempt is None:
                    raise
                if attempt not in self._told:
                    self._told.add(attempt)
                    attempt.note(f"{error}; this step waits for it, which does not count towards its timeout")
                    logger.warning("run %s waits: %s", attempt.run_id, error)
            await asyncio.sleep(pause)
            pause = min(pause * 2, _LONGEST_PAUSE)

    @asynccontextmanager
    async def _archive(self) -> AsyncIterator[Path]:
        path = self.work / "scratch" / secrets.token_hex(8)
        try:
            yield path
        finally:
            await in_thread(partial(path.unlink, missing_ok=True))
