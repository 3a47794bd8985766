"""The work folder: each repo's mirror and bases, and each run's layers."""

import asyncio
import logging
import os
import secrets
from collections.abc import AsyncIterator, Coroutine, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

from ci_service.engine.protocol import RunFailed
from ci_service.errors import StoreDown
from ci_service.threads import in_thread
from ci_service.workspaces.commits.bases import Bases
from ci_service.workspaces.commits.checkout import Checkout
from ci_service.workspaces.commits.worktree import RecentRepos
from ci_service.workspaces.disk import Owner, boot_id, remove_tree
from ci_service.workspaces.git.mirror import Mirror, configure_git
from ci_service.workspaces.layers.conflicts import find_conflicts, own_changes
from ci_service.workspaces.layers.files import Files
from ci_service.workspaces.layers.stacks import Stack, own_layers
from ci_service.workspaces.sharing.copies import Copies

logger = logging.getLogger(__name__)

_CLEAN_AFTER_SECONDS = 0.25
_FINISH_SECONDS = 5


class Workspaces:
    def __init__(self, work: Path, sandbox_uid: int, copies: Copies | None = None) -> None:
        configure_git()
        os.umask(0o022)  # The sandbox's user must read these files. The data folder's own mode keeps others out.
        self.work, self.copies = work, copies or Copies()
        self.owner = Owner.of_commands(sandbox_uid)
        self._network = ThreadPoolExecutor(16, "fetch")
        self._cleaner = ThreadPoolExecutor(1, "clean")
        self._repos: dict[int, tuple[Mirror, Bases]] = {}
        self._boot, self._recent = boot_id(), RecentRepos()
        self._preparing: set[asyncio.Task[None]] = set()
        self._rubbish: list[Path] = []
        for folder in ("repos", "runs", "scratch", "commands", "cache"):
            (work / folder).mkdir(parents=True, exist_ok=True)
        for leftover in (work / "scratch").iterdir():
            self.remove_later(leftover)

    async def close(self) -> None:
        with suppress(TimeoutError):  # A store that hangs must not keep the service from stopping.
            await asyncio.wait_for(asyncio.gather(*self._preparing), _FINISH_SECONDS)
        self._remove_now()
        for mirror, _ in self._repos.values():
            await mirror.close()
        for executor in (self._network, self._cleaner):
            await asyncio.to_thread(executor.shutdown)

    def mirror(self, repo_id: int) -> Mirror:
        return self._repo(repo_id)[0]

    async def forget_repo(self, repo_id: int) -> None:
        await self.mirror(repo_id).close()
        del self._repos[repo_id]
        self.remove_later(self.work / f"repos/{repo_id}")

    def forget_run(self, run_id: str) -> None:
        self.discard(self.work / "runs" / run_id)

    def discard(self, folder: Path) -> None:
        """Moved away at once, so that its name is free."""
        with suppress(FileNotFoundError):
            self.remove_later(folder.rename(self.work / "scratch" / secrets.token_hex(8)))

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A name for a folder, which is removed after the block."""
        folder = self.work / "scratch" / secrets.token_hex(8)
        try:
            yield folder
        finally:
            self.remove_later(folder)

    def get_ready(self, repo_id: int, sha: str) -> None:
        """Starts on a commit's files while the code that will ask for them loads."""
        self.in_background(self._repo(repo_id)[1].get_ready(sha))

    def in_background(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)
        self._preparing.add(task)
        task.add_done_callback(self._preparing.discard)

    def bases(self, repo_id: int) -> Bases:
        return self._repo(repo_id)[1]

    def refs_layer(self, checkout: Checkout) -> Path:
        return self.work / checkout.folder / f"git{self._boot}"

    def own_layers(self, checkout: Checkout, stack: Sequence[str]) -> list[Path]:
        """The layer with its refs, then those of the stack that are this workspace's. It blocks."""
        layers = self.existing(own_layers(stack, checkout.folder))
        first, mirror = self.refs_layer(checkout), self.mirror(checkout.repo_id)
        if not first.exists():
            mirror.check_has(checkout.sha)
            checkout.write(first, self.owner, mirror.refs())
        return [first, *layers]

    @asynccontextmanager
    async def reading(self, checkout: Checkout, stack: Sequence[str]) -> AsyncIterator[Files]:
        bases = self.bases(checkout.repo_id)
        layers = await in_thread(lambda: self.own_layers(checkout, stack))
        async with bases.pinned(checkout.sha) as base:
            yield Files([*base, *layers])

    async def conflicts(self, branches: Sequence[Stack]) -> list[str]:
        if len(changes := own_changes(branches)) < 2:
            return []
        layers = [layer for branch in changes for layer in branch]
        try:
            await self.copies.fetch(None, layers)
        except StoreDown as error:  # A wait here would hold up the whole run, and its cancellation, for a warning.
            logger.warning("the files of parallel branches are not compared: %s", error)
            return []

        def compare() -> list[str]:
            self.existing(layers)
            return find_conflicts(self.work, changes)

        return await in_thread(compare)

    def existing(self, layers: Sequence[str]) -> list[Path]:
        paths = [self.work / layer for layer in layers]
        for path in paths:
            if not path.is_dir():
                where = "the data folder and the store" if self.copies.shared else "the data folder"
                raise RunFailed(f"WorkspaceLost: the files of an earlier step are gone from {where} ({path.name})")
        return paths

    def _repo(self, repo_id: int) -> tuple[Mirror, Bases]:
        if repo_id not in self._repos:
            folder = self.work / f"repos/{repo_id}"
            mirror = Mirror(folder / "mirror", self._network)
            self._repos[repo_id] = mirror, Bases(folder, mirror.path, self.owner, self._recent, self.discard)
        return self._repos[repo_id]

    def relative(self, path: Path) -> str:
        return str(path).removeprefix(f"{self.work}/")

    def remove_later(self, folder: Path) -> None:
        """Not at once, when it would compete with the step's commit for the disk."""
        if not self._rubbish:
            asyncio.get_running_loop().call_later(_CLEAN_AFTER_SECONDS, self._remove_now)
        self._rubbish.append(folder)

    def _remove_now(self) -> None:
        while self._rubbish:
            self._cleaner.submit(_remove, self._rubbish.pop())


def _remove(folder: Path) -> None:
    try:
        remove_tree(folder) if folder.is_dir() else folder.unlink(missing_ok=True)
    except Exception:
        logger.exception("could not remove %s", folder)
