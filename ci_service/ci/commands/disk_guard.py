"""Keeps a command from filling the disk that the journal and every other run need."""

import asyncio
import os
import shutil
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from ci_service.errors import SetupError
from ci_service.threads import in_thread
from ci_service.workspaces.disk import all_paths, remove_tree
from ci_service.workspaces.views import Views

_WORTH_STOPPING = 1024 * 1024
_PARTS = ("upper", "tmp")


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

    def check(self, name: str) -> None:
        if name in self._stopped:
            raise SetupError(
                f"the disk is full: under {self._reserve} bytes were free (DYNWF_MIN_FREE_BYTES), "
                "so the command that had written most was stopped and its files were removed"
            )

    def forget(self, name: str) -> None:
        self._stopped.discard(name)

    def _is_short(self) -> bool:
        return shutil.disk_usage(self._work).free < self._reserve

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
