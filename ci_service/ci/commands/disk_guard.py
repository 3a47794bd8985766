"""Keeps a command from filling the disk that the journal and every other run need."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from ci_service.engine.attempt import Attempt
from ci_service.errors import SetupError, is_disk_full
from ci_service.threads import in_thread
from ci_service.workspaces.disk import all_paths, remove_tree
from ci_service.workspaces.views import Views

_WORTH_STOPPING = 1024 * 1024
_SPARE_INODES = 100
_PARTS = ("upper", "tmp")
_LOOK_AGAIN_SECONDS, _WAITS_FOR_ONE_JOB = 0.25, 5

WAITS_FOR_ROOM = "the disk is full; the run waits until DYNWF_MIN_FREE_BYTES are free"

T = TypeVar("T")


class DiskGuard:
    def __init__(self, views: Views, work: Path, reserve: int, kill: Callable[[str], Awaitable[None]]) -> None:
        self._views, self._work, self._reserve, self._kill = views, work, reserve, kill
        self._lock = asyncio.Lock()
        self._stopped: set[str] = set()

    async def relieve(self) -> None:
        """If space is short, stops the command that has written most, and removes what it wrote."""
        if not self._is_short() and not self._lock.locked():
            return
        async with self._lock:
            if self._is_short() and (name := await in_thread(self._largest)):
                self._stopped.add(name)
                await self._kill(name)
                for part in _PARTS:
                    await in_thread(partial(remove_tree, self._views.path(name) / part))

    async def until_room(self, attempt: Attempt | None) -> None:
        if attempt:
            attempt.note(f"{WAITS_FOR_ROOM}, which does not count towards its timeout")
        with attempt.off_the_clock() if attempt else nullcontext():
            await asyncio.sleep(_LOOK_AGAIN_SECONDS)
            while self._is_short():
                await asyncio.sleep(_LOOK_AGAIN_SECONDS)

    async def patiently(self, attempt: Attempt, work: Callable[[], Awaitable[T]]) -> T:
        """For work that can carry on where a full disk stopped it."""
        for _ in range(_WAITS_FOR_ONE_JOB):
            try:
                return await work()
            except OSError as error:
                if not is_disk_full(error):
                    raise
            await self.until_room(attempt)
        return await work()

    def check(self, name: str) -> None:
        if name in self._stopped:
            raise SetupError(
                f"the disk is full: under {self._reserve} bytes were free (DYNWF_MIN_FREE_BYTES), "
                "so the command that had written most was stopped and its files were removed"
            )

    def forget(self, name: str) -> None:
        self._stopped.discard(name)

    def _is_short(self) -> bool:
        disk = os.statvfs(self._work)
        return disk.f_bavail * disk.f_frsize < self._reserve or (disk.f_files > 0 and disk.f_favail < _SPARE_INODES)

    def _largest(self) -> str | None:
        running = [name for name in self._views.names() if name not in self._stopped and self._views.is_unsealed(name)]
        size, name = max(((self._size(name), name) for name in running), default=(0, None))
        return name if size >= _WORTH_STOPPING else None

    def _size(self, name: str) -> int:
        size = 0
        for path in all_paths(self._views.path(name)):
            with suppress(OSError):
                size += os.lstat(path).st_blocks * 512
        return size
