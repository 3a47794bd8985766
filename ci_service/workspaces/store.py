"""The work folder: each repo's mirror and bases, each run's layers, and each running command's scratch space."""

import asyncio
import logging
import os
import secrets
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ci_service.engine.protocol import RunFailed
from ci_service.workspaces import squashing
from ci_service.workspaces.bases import Bases
from ci_service.workspaces.checkout import Checkout
from ci_service.workspaces.conflicts import find_conflicts, own_changes
from ci_service.workspaces.disk import Owner, boot_id, in_thread, remove_tree
from ci_service.workspaces.mirror import Mirror, configure_git
from ci_service.workspaces.sealing import seal
from ci_service.workspaces.stacks import Stack, arrange
from ci_service.workspaces.worktree import RecentRepos

logger = logging.getLogger(__name__)

_CLEAN_AFTER_SECONDS = 0.25


@dataclass(frozen=True)
class View:
    """The files of one command. Paths are relative to the work folder."""

    layers: list[str]
    scratch: str
    git_objects: str
    folder: str
    unfolded: list[Path]


class Workspaces:
    def __init__(self, work: Path, sandbox_uid: int) -> None:
        configure_git()
        os.umask(0o022)  # The sandbox's user must read these files. The data folder's own mode keeps others out.
        self._work = work
        self.owner = Owner.of_commands(sandbox_uid)
        self._network = ThreadPoolExecutor(16, "fetch")
        self._cleaner = ThreadPoolExecutor(1, "clean")
        self._repos: dict[int, tuple[Mirror, Bases]] = {}
        self._boot, self._recent = boot_id(), RecentRepos()
        self._preparing: set[asyncio.Task[None]] = set()
        self._rubbish: list[Path] = []
        for folder in ("repos", "runs", "scratch"):
            (work / folder).mkdir(parents=True, exist_ok=True)
        for leftover in (work / "scratch").iterdir():
            self._remove_later(leftover)

    async def close(self) -> None:
        await asyncio.gather(*self._preparing)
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
        self._remove_later(self._work / f"repos/{repo_id}")

    def forget_run(self, run_id: str) -> None:
        """Moved away at once, since a restart of the run may soon make the folder again."""
        with suppress(FileNotFoundError):
            self._remove_later((self._work / "runs" / run_id).rename(self._work / "scratch" / secrets.token_hex(8)))

    def get_ready(self, repo_id: int, sha: str) -> None:
        """Starts on a commit's files while the code that will ask for them loads."""
        task = asyncio.create_task(self._repo(repo_id)[1].get_ready(sha))
        self._preparing.add(task)
        task.add_done_callback(self._preparing.discard)

    @asynccontextmanager
    async def open(self, checkout: Checkout, stack: Stack) -> AsyncIterator[View]:
        folder, scratch = f"runs/{checkout.run_id}/{checkout.workspace}", f"scratch/{secrets.token_hex(8)}"
        mirror, bases = self._repo(checkout.repo_id)

        first = self._work / folder / f"git{self._boot}"

        def prepare() -> list[Path]:
            layers = self._existing(arrange([layer for layer in stack if layer.startswith(f"{folder}/")]))
            if not first.exists():
                mirror.check_has(checkout.sha)
                checkout.write(first, self.owner, mirror.refs())
            for name in ("", "upper", "work", "tmp"):
                self.owner.make_folder(f"{self._work}/{scratch}/{name}")
            return layers

        try:
            fitted = layers = await in_thread(prepare)
            async with bases.pinned(checkout.sha) as base:
                if len(layers) > squashing.MOST_LAYERS:
                    fitted = await in_thread(lambda: list(squashing.fit([*base, first], layers, self.owner)))
                mounted = [self._relative(path) for path in (*base, first, *fitted)]
                yield View(mounted, scratch, self._relative(mirror.path / "objects"), folder, [*base, first, *layers])
        finally:
            self._remove_later(self._work / scratch)

    async def seal(self, view: View) -> list[str]:
        """Call it inside `open`, when the command has ended. Returns its layers, which are on disk."""
        upper, layer = self._work / view.scratch / "upper", self._work / view.folder / secrets.token_hex(6)
        if not os.listdir(upper):
            return []
        made = await in_thread(lambda: seal(upper, view.unfolded, layer, self.owner))
        return [self._relative(path) for path in made]

    async def conflicts(self, branches: Sequence[Stack]) -> list[str]:
        if len(changes := own_changes(branches)) < 2:
            return []

        def compare() -> list[str]:
            self._existing([layer for branch in changes for layer in branch])
            return find_conflicts(self._work, changes)

        return await in_thread(compare)

    def _existing(self, layers: Sequence[str]) -> list[Path]:
        paths = [self._work / layer for layer in layers]
        for path in paths:
            if not path.is_dir():
                raise RunFailed(
                    f"WorkspaceLost: the files of an earlier step are gone from the data folder ({path.name})"
                )
        return paths

    def _repo(self, repo_id: int) -> tuple[Mirror, Bases]:
        if repo_id not in self._repos:
            folder = self._work / f"repos/{repo_id}"
            mirror = Mirror(folder / "mirror", self._network)
            self._repos[repo_id] = mirror, Bases(folder, mirror.path, self.owner, self._recent)
        return self._repos[repo_id]

    def _relative(self, path: Path) -> str:
        return str(path).removeprefix(f"{self._work}/")

    def _remove_later(self, folder: Path) -> None:
        """Not at once, when it would compete with the step's commit for the disk."""
        if not self._rubbish:
            asyncio.get_running_loop().call_later(_CLEAN_AFTER_SECONDS, self._remove_now)
        self._rubbish.append(folder)

    def _remove_now(self) -> None:
        while self._rubbish:
            self._cleaner.submit(_remove, self._rubbish.pop())


def _remove(folder: Path) -> None:
    try:
        remove_tree(folder)
    except Exception:
        logger.exception("could not remove %s", folder)
