"""A mirror that looks itself over when first used, after a failure and each hour, and mends what it finds."""

import asyncio
import logging
import math
import re
import subprocess
import time
from collections.abc import Awaitable, Callable, Collection
from concurrent.futures import Executor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import pygit2

from ci_service.errors import is_disk_full
from ci_service.threads import in_thread
from ci_service.workspaces.disk import remove_tree
from ci_service.workspaces.git.fetching import Advertised
from ci_service.workspaces.git.mirror import Commit, Mirror, open_repository
from ci_service.workspaces.git.origin import Origin
from ci_service.workspaces.git.repair import SALVAGE, has_every_object, rename_pack, repair, rescue
from dynwf import CommandFailed, StepFailed

logger = logging.getLogger(__name__)

T = TypeVar("T")

_FROM_GIT = (pygit2.GitError, KeyError, subprocess.CalledProcessError)
_WORDS_OF_DAMAGE = re.compile(r"zlib|inflat|corrupt|delta|\bpack(file)?\b|object|unable to read|index file")
_GIT_COMPLAINT = re.compile(r"^(?:fatal|error): .*", re.MULTILINE)
# Reading every object takes long, and a pipeline or an origin can cause errors that look like damage.
_BETWEEN_THOROUGH_LOOKS = 600


def points_to_damage(error: Exception) -> bool:
    if isinstance(error, CommandFailed):  # Its own git reads objects that the service never does.
        return any(_WORDS_OF_DAMAGE.search(line) for line in _GIT_COMPLAINT.findall(error.result.tail))
    return isinstance(error, _FROM_GIT) or bool(_WORDS_OF_DAMAGE.search(str(error)))


class HealingMirror(Mirror):
    def __init__(self, path: Path, network: Executor, on_repair: Callable[[], object] = lambda: None) -> None:
        super().__init__(path, network)
        self.repairs, self._on_repair = 0, on_repair
        self._mending = asyncio.Lock()
        self._retired: set[Path] = set()
        self._is_looked_over = not path.exists()
        self._found_whole_at = -math.inf

    async def commit(self, origin: Origin, sha: str, ref: str | None = None) -> Commit:
        find = partial(super().commit, origin, sha)
        try:
            return await self._healing(partial(find, ref))
        except StepFailed:
            if not await self._rescue(sha):
                raise
        return await find()

    async def advertised(self, origin: Origin) -> Advertised:
        return await self._healing(partial(super().advertised, origin))

    async def keep_only(self, shas: Collection[str]) -> None:
        await self.mend()
        if (self.path / SALVAGE).exists():
            lost = await in_thread(lambda: [sha for sha in shas if not self.has(sha)])
            rescued = [sha for sha in lost if await self._rescue(sha)]
            if rescued == lost:
                async with self._fetching:
                    await in_thread(partial(remove_tree, self.path / SALVAGE))
        await self._healing(partial(super().keep_only, shas))

    def has(self, sha: str) -> bool:
        """It blocks."""
        with suppress(*_FROM_GIT, OSError, ValueError):
            return sha in open_repository(self.path)
        return False

    async def mend(self, *, suspect: bool = False) -> None:
        """With its submodules' mirrors. Anything mended counts in `repairs`."""
        async with self._mending:
            thorough = suspect and not await self._reads_whole()
            async with self._fetching, self._pruning:
                if found := await in_thread(partial(self._repair, thorough), self._network):
                    logger.warning("mended the mirror %s: %s", self.path, "; ".join(found))
                    self.repairs += 1
                    self._on_repair()
            self._is_looked_over = True
        for module in list(self._modules.values()):
            assert isinstance(module, HealingMirror)
            before = module.repairs
            await module.mend(suspect=suspect)
            self.repairs += module.repairs - before

    async def _reads_whole(self) -> bool:
        """Runs go on meanwhile, so a repack can make it say no."""
        if time.monotonic() > self._found_whole_at + _BETWEEN_THOROUGH_LOOKS:
            if not await in_thread(partial(has_every_object, self.path), self._network):
                return False
            self._found_whole_at = time.monotonic()
        return True

    def _repair(self, thorough: bool) -> list[str]:
        packs = list(self.path.glob("objects/pack/*.pack"))
        found = repair(self.path, thorough=thorough)
        self._retired |= {pack for pack in packs if not pack.exists()}
        return found

    def _find(self, sha: str, ref: str | None) -> Commit | None:
        # A fetch may bring the same pack again, and libgit2 would go on reading the file that it has open by that name.
        for pack in list(self._retired):
            with suppress(FileNotFoundError):
                rename_pack(pack)
        return super()._find(sha, ref)

    async def _healing(self, work: Callable[[], Awaitable[T]]) -> T:
        if not self._is_looked_over:
            await self.mend()
        before = self.repairs
        try:
            return await work()
        except Exception as error:
            if not is_disk_full(error):
                await self.mend(suspect=points_to_damage(error))
            if self.repairs == before:
                raise
        return await work()

    async def _rescue(self, sha: str) -> bool:
        if not (self.path / SALVAGE).exists():
            return False
        async with self._fetching:
            return await in_thread(lambda: rescue(self.path, sha) and bool(self._find(sha, None)), self._network)
