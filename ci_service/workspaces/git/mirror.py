"""One bare copy of a repo, which holds every commit that a run has used."""

import asyncio
import logging
import secrets
import subprocess
from collections.abc import Collection
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pygit2
from pygit2.enums import ConfigLevel, FileMode, RepositoryOpenFlag

from ci_service.errors import Invalid, TooLarge
from ci_service.threads import in_thread
from ci_service.workspaces.disk import all_paths, flush, publish
from ci_service.workspaces.git import pruning
from ci_service.workspaces.git.differences import paths_that_differ
from ci_service.workspaces.git.fetching import Advertised, Remote
from ci_service.workspaces.git.links import PlainTrees
from ci_service.workspaces.git.origin import Origin, explained
from ci_service.workspaces.git.programs import git
from dynwf.errors import PassingFault

logger = logging.getLogger(__name__)

_BRANCHES_AND_TAGS = ["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"]
_PACKS_BEFORE_TIDYING = 32
_SOURCE_ENTRY_LIMIT = 10_000


def configure_git() -> None:
    """libgit2's settings are process-wide."""
    for level in (ConfigLevel.SYSTEM, ConfigLevel.XDG, ConfigLevel.GLOBAL):
        pygit2.settings.search_path[level] = ""  # The operator's `autocrlf` must not change what gets built.
    pygit2.settings.owner_validation = False  # Bases belong to the sandbox's user.
    pygit2.settings.server_connect_timeout, pygit2.settings.server_timeout = 15_000, 120_000
    pygit2.settings.enable_strict_hash_verification(False)  # Objects are hashed when fetched.
    pygit2.settings.enable_fsync_gitdir(True)


def open_repository(path: Path) -> pygit2.Repository:
    return pygit2.Repository(str(path), RepositoryOpenFlag.NO_SEARCH)


def read_refs(mirror: Path) -> dict[str, str]:
    refs = open_repository(mirror).references.iterator()
    return {ref.name: str(ref.target) for ref in refs if ref.name.startswith(("refs/heads/", "refs/tags/"))}


@dataclass(frozen=True)
class Commit:
    sha: str
    message: str


class Mirror:
    def __init__(self, path: Path, network: Executor) -> None:
        self.path = path
        self.fetching_lfs = asyncio.Lock()
        self._network = network
        self._fetching, self._pruning, self._changing_needs = asyncio.Lock(), asyncio.Lock(), asyncio.Lock()
        self._tidying: asyncio.Task[None] | None = None
        self._plain = PlainTrees()
        self._modules: dict[str, Mirror] = {}
        self._recent: set[str] = set()
        """The commits that were asked for since `keep_only` last ran."""

    async def commit(self, origin: Origin, sha: str, ref: str | None = None) -> Commit:
        """The commit that `sha` is or tags. It is fetched if it is missing, and pinned."""
        self._recent.add(sha)
        if self._pruning.locked() or not (commit := await in_thread(lambda: self._find(sha, ref))):
            async with self._fetching:
                commit = await self._fetch(origin, sha, ref)
            if not self._tidying or self._tidying.done():
                self._tidying = asyncio.create_task(self._tidy())
        self._recent.add(commit.sha)
        return commit

    async def advertised(self, origin: Origin) -> Advertised:
        with explained(f"could not reach {origin.address}"):
            async with origin.signed_in() as signed_in:
                return await Remote(signed_in, await in_thread(self._open), self._network).advertised()

    async def is_plain(self, sha: str) -> bool:
        """Whether the commit surely has neither submodules nor LFS files."""
        return await in_thread(lambda: self._plain.includes(self._open()[sha].peel(pygit2.Tree)))

    def module(self, name: str) -> "Mirror":
        """The mirror of one of the repo's submodules, at any depth."""
        if name not in self._modules:
            self._modules[name] = type(self)(self.path / pruning.MODULES / name, self._network)
        return self._modules[name]

    async def keep_with(self, sha: str, needs: pruning.Needs) -> None:
        """Call it before fetching them. They then stay for as long as that commit is kept."""
        async with self._changing_needs:
            await in_thread(lambda: pruning.record_needs(self.path, sha, needs))

    async def keep_only(self, shas: Collection[str]) -> None:
        """Drops the other commits that no branch or tag holds, and the submodules and LFS objects of all others.

        A commit that was asked for since the last call stays too, as its run may be newer than the list.
        """
        if not self.path.exists():
            return
        async with self._changing_needs:
            kept, self._recent = {*shas, *self._recent}, set()
            needs = await in_thread(lambda: pruning.drop_unneeded(self.path, kept))
        async with self._fetching, self._pruning:
            kept |= needs.commits | self._recent
            if await in_thread(lambda: pruning.drop_pins(self._open(), kept)):
                await in_thread(lambda: pruning.drop_objects(self.path), self._network)
        for name, commits in needs.modules.items():
            await self.module(name).keep_only(commits)

    async def python_files(self, sha: str, folder: str, limit: int) -> dict[str, bytes]:
        return await in_thread(lambda: _python_files(self._open(), sha, folder, limit))

    def check_has(self, sha: str) -> None:
        """It blocks."""
        if not isinstance(self._open().get(sha), pygit2.Commit):
            raise Invalid(f"the repo's mirror has no commit {sha}; get the workspace from self.env.artifacts.fork")

    def changed_paths(self, old: str, new: str) -> list[str] | None:
        """The files and submodules that differ, or None if `old` is gone. It blocks."""
        repo = self._open()
        try:
            return paths_that_differ(repo[old].peel(pygit2.Tree), repo[new].peel(pygit2.Tree))
        except (KeyError, pygit2.GitError):
            return None

    def refs(self) -> dict[str, str]:
        """Branches and tags. It blocks."""
        return read_refs(self.path)

    async def close(self) -> None:
        if self._tidying:
            await self._tidying
        for module in list(self._modules.values()):
            await module.close()

    def _open(self) -> pygit2.Repository:
        if not self.path.exists():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            draft = self.path.with_name(f"{self.path.name}.{secrets.token_hex(4)}")
            pygit2.init_repository(draft, bare=True)
            flush(all_paths(draft))
            publish(draft, self.path)
            flush(self.path.parents[:2])
        return open_repository(self.path)

    def _find(self, sha: str, ref: str | None) -> Commit | None:
        repo = self._open()
        # A new tag on a known commit still has to be fetched, for `git describe`.
        if sha not in repo or (ref and ref.startswith("refs/tags/") and not _points_at(repo, ref, sha)):
            return None
        try:
            commit = repo[sha].peel(pygit2.Commit)
        except (ValueError, pygit2.GitError):
            raise Invalid(f"{sha} is not a commit") from None
        if f"{pruning.PINS}{commit.id}" not in repo.references:
            with suppress(OSError, ValueError, pygit2.GitError):  # Another run is pinning it.
                repo.references.create(f"{pruning.PINS}{commit.id}", commit.id)
        return Commit(str(commit.id), commit.raw_message.decode(errors="replace"))

    async def _fetch(self, origin: Origin, sha: str, ref: str | None) -> Commit:
        commit, repo = await in_thread(lambda: (self._find(sha, ref), self._open()))
        if commit:
            return commit
        with explained(f"could not fetch {sha[:12]} from {origin.address}"):
            async with origin.signed_in() as signed_in:
                return await self._fetch_missing(Remote(signed_in, repo, self._network), sha, ref)

    async def _fetch_missing(self, remote: Remote, sha: str, ref: str | None) -> Commit:
        problem = "the origin does not have it"
        pull = [f"+{ref}:{ref}"] if ref and ref.startswith("refs/pull/") else []
        # The second try is for a commit that a later push has already left behind.
        for refspecs in (_BRANCHES_AND_TAGS + pull, [sha]):
            try:
                await remote.fetch(refspecs)
            except PassingFault as fault:
                problem = problem if refspecs == [sha] else str(fault)
            if commit := await in_thread(lambda: self._find(sha, None)):
                return commit
        raise PassingFault(problem)

    async def _tidy(self) -> None:
        """Each fetch adds a pack and each commit a ref, and every read would slow down with them."""

        def tidy() -> None:
            for command in (["repack", "--geometric=2", "-d", "-n", "-q"], ["pack-refs", "--all"]):
                git(self.path, *command)

        try:
            if len(list(self.path.glob("objects/pack/*.pack"))) > _PACKS_BEFORE_TIDYING:
                async with self._fetching:
                    await in_thread(tidy, self._network)
        except (OSError, subprocess.CalledProcessError):
            logger.exception("could not repack %s", self.path)


def _points_at(repo: pygit2.Repository, ref: str, sha: str) -> bool:
    tag = repo.references.get(ref)
    return tag is not None and sha in (str(tag.target), str(tag.peel().id))


def _python_files(repo: pygit2.Repository, sha: str, folder: str, limit: int) -> dict[str, bytes]:
    top = repo[sha].peel(pygit2.Tree)
    files: dict[str, bytes] = {}
    pending: list[tuple[str, pygit2.Object]] = [(folder, top[folder])] if folder in top else []
    size = entries = 0
    while pending:
        path, entry = pending.pop()
        entries += 1
        if entry.filemode == FileMode.LINK and (path == folder or path.endswith(".py")):
            raise Invalid(f"{path}:1: it is a symbolic link; commit the file itself")
        if isinstance(entry, pygit2.Tree):
            pending += [(f"{path}/{child.name}", child) for child in entry]
        elif isinstance(entry, pygit2.Blob) and path.endswith(".py") and path.isprintable():
            size += repo.odb.read_header(entry.id)[1]
            if size > limit:
                raise TooLarge(
                    f"the Python files in {folder}/ are over the limit of {limit} bytes (DYNWF_MAX_SOURCE_BYTES)"
                )
            files[path.removeprefix(f"{folder}/")] = entry.data
        if entries > _SOURCE_ENTRY_LIMIT:
            raise TooLarge(f"{folder}/ holds over {_SOURCE_ENTRY_LIMIT} files")
    return files
