"""Brings a run's commits to the machine that it has moved to, from the origin or else from the store."""

import logging
import subprocess
from contextlib import suppress
from functools import partial
from pathlib import Path

import pygit2

from ci_service.blobs import keys
from ci_service.ci.builds import BuildRecord
from ci_service.engine.attempt import Attempt
from ci_service.errors import Refusal, StoreDown
from ci_service.threads import in_thread
from ci_service.workspaces.commits.checkout import Checkout
from ci_service.workspaces.commits.forks import Fork
from ci_service.workspaces.git.history import History
from ci_service.workspaces.git.mirror import Commit, open_repository
from ci_service.workspaces.git.origin import Origin
from ci_service.workspaces.git.programs import git
from ci_service.workspaces.git.pruning import PINS, Needs
from ci_service.workspaces.store import Workspaces
from dynwf import StepFailed

logger = logging.getLogger(__name__)

_SHARED_COMMITS = 5
"""How far the default branch itself may be rewritten."""
_BUNDLE = "bundle"


class RunCommits:
    def __init__(self, build: BuildRecord, workspaces: Workspaces, origin: Origin) -> None:
        self._build, self._workspaces, self._origin = build, workspaces, origin
        self._mirror, self._copies = workspaces.mirror(build.repo.id), workspaces.copies
        self._here: set[str] = set()
        self.in_use: set[str] = set()

    async def find(self, sha: str, ref: str | None = None, attempt: Attempt | None = None) -> Commit:
        try:
            return await self._mirror.commit(self._origin, sha, ref)
        except StepFailed:
            if not (self._copies.shared and await self._unbundle(attempt, sha)):
                raise
        return await self._mirror.commit(self._origin, sha)

    async def find_again(self, attempt: Attempt | None) -> bool:
        """Those that the mirror has lost while this stretch was using them. Returns whether there were any."""
        lost = await in_thread(lambda: [sha for sha in {self._build.sha, *self.in_use} if not self._mirror.has(sha)])
        found = False
        for sha in lost:
            try:
                await self.find(sha, attempt=attempt)
                found = True
            except StepFailed:
                if sha == self._build.sha or self._mirror.repairs:
                    raise  # Otherwise nothing says that it ever was there: a pipeline can make up a workspace.
        return found

    async def bring(self, attempt: Attempt, checkout: Checkout, forks: list[str]) -> None:
        """What `fork` put in the mirror of the machine where it ran. `forks` are its layers, which are here."""
        if checkout.workspace in self._here:
            return
        if checkout.sha != self._build.sha:
            await self.find(checkout.sha, attempt=attempt)
            await self._mirror.keep_with(self._build.sha, Needs(commits={checkout.sha}))
        for layer in self._workspaces.existing(forks):
            fork = Fork(self._mirror, checkout, self._workspaces.owner, kept_with=self._build.sha)
            try:
                await fork.fetch_for(layer, self._origin)
            except (StepFailed, Refusal) as error:
                attempt.note(f"the files are all here, but git lacks the objects of submodules or LFS files: {error}")
        self._here.add(checkout.workspace)

    def keep(self, sha: str) -> None:
        """Puts the commit in the store, against a forced push. No step waits for that."""
        if self._copies.shared:
            self._workspaces.in_background(self._bundle(sha))

    async def _bundle(self, sha: str) -> None:
        try:
            with self._workspaces.scratch() as folder:
                await in_thread(partial(write_bundle, self._mirror.path, self._build.default_ref, sha, folder))
                await self._copies.put(None, keys.of_commit(self._build.run_id, sha), folder)
        except (StoreDown, OSError, subprocess.CalledProcessError, pygit2.GitError) as error:
            logger.warning("only the origin has the commit %s: %s", sha, error)

    async def _unbundle(self, attempt: Attempt | None, sha: str) -> bool:
        with self._workspaces.scratch() as folder, suppress(subprocess.CalledProcessError, StoreDown):
            if await self._copies.get(attempt, keys.of_commit(self._build.run_id, sha), folder):
                await in_thread(partial(git, self._mirror.path, "bundle", "unbundle", str(folder / _BUNDLE)))
                return True
        return False


def write_bundle(mirror: Path, default_ref: str, sha: str, folder: Path) -> None:
    repo = open_repository(mirror)
    default = repo.references.get(default_ref)
    shared = (default and History(mirror).merge_base(sha, str(default.target))) or sha
    base = repo[shared].peel(pygit2.Commit)
    for _ in range(_SHARED_COMMITS):
        base = base.parents[0] if base.parents else base
    folder.mkdir()
    known = [] if str(base.id) == sha else [f"^{base.id}"]
    git(mirror, "bundle", "create", "--quiet", str(folder / _BUNDLE), PINS + sha, *known)
