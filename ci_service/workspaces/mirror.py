"""One bare copy of a repo, which holds every commit that a run has used."""

import asyncio
import logging
import os
import secrets
import subprocess
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import pygit2
from pygit2.enums import ConfigLevel, FetchPrune, FileMode, RepositoryOpenFlag

from ci_service.errors import Invalid, TooLarge
from ci_service.workspaces.disk import all_paths, flush, in_thread, publish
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


@dataclass(frozen=True)
class Origin:
    url: str
    token: str | None = field(default=None, repr=False)

    def remote(self, repo: pygit2.Repository) -> pygit2.Remote:
        # libgit2 takes a path with a colon for an SSH address.
        return repo.remotes.create_anonymous(Path(self.url).as_uri() if self.url.startswith("/") else self.url)


@dataclass(frozen=True)
class Commit:
    sha: str
    message: str


@dataclass(frozen=True)
class Advertised:
    refs: dict[str, str]
    default_branch: str | None


class _Credentials(pygit2.RemoteCallbacks):
    def __init__(self, token: str | None) -> None:
        super().__init__()
        self._token = token

    def credentials(self, url: str, username_from_url: str | None, allowed_types: object) -> pygit2.UserPass:
        token, self._token = self._token, None
        if token is None:
            raise pygit2.GitError(
                "the server refused access; a private repo needs a DYNWF_GITHUB_TOKEN that can read it"
            )
        return pygit2.UserPass("x-access-token", token)


class Mirror:
    def __init__(self, path: Path, network: Executor) -> None:
        self.path = path
        self._network = network
        self._fetching = asyncio.Lock()
        self._tidying: asyncio.Task[None] | None = None

    async def commit(self, origin: Origin, sha: str, ref: str | None = None) -> Commit:
        """The commit that `sha` is or tags. It is fetched if it is missing, and pinned."""
        if commit := await in_thread(lambda: self._find(sha, ref)):
            return commit
        async with self._fetching:
            commit = await in_thread(lambda: self._fetch(origin, sha, ref), self._network)
        if not self._tidying or self._tidying.done():
            self._tidying = asyncio.create_task(self._tidy())
        return commit

    async def advertised(self, origin: Origin) -> Advertised:
        def ask() -> Advertised:
            try:
                remote = origin.remote(self._open())
                heads = remote.list_heads(_Credentials(origin.token), proxy=True)
            except (pygit2.GitError, OSError, LookupError, ValueError) as error:
                raise PassingFault(f"could not reach {origin.url}: {error}") from None
            head = next((head.symref_target for head in heads if head.name == "HEAD"), None)
            refs = {head.name: str(head.oid) for head in heads if head.name}
            return Advertised(refs, head and head.removeprefix("refs/heads/"))

        return await in_thread(ask, self._network)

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
            difference = repo[old].peel(pygit2.Tree).diff_to_tree(repo[new].peel(pygit2.Tree))
        except (KeyError, pygit2.GitError):
            return None
        return sorted({os.fsdecode(delta.new_file.raw_path) for delta in difference.deltas})

    def refs(self) -> dict[str, str]:
        """Branches and tags. It blocks."""
        refs = (ref for ref in self._open().references.iterator() if ref.name.startswith(("refs/heads/", "refs/tags/")))
        return {ref.name: str(ref.target) for ref in refs}

    async def close(self) -> None:
        if self._tidying:
            await self._tidying

    def _open(self) -> pygit2.Repository:
        if not self.path.exists():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            draft = self.path.with_name(f"draft{secrets.token_hex(4)}")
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
        if f"refs/dynwf/{commit.id}" not in repo.references:
            with suppress(OSError, ValueError, pygit2.GitError):  # Another run is pinning it.
                repo.references.create(f"refs/dynwf/{commit.id}", commit.id)
        return Commit(str(commit.id), commit.raw_message.decode(errors="replace"))

    def _fetch(self, origin: Origin, sha: str, ref: str | None) -> Commit:
        if commit := self._find(sha, ref):
            return commit
        repo, problem = self._open(), "the origin does not have it"
        pull = [f"+{ref}:{ref}"] if ref and ref.startswith("refs/pull/") else []
        # The second try is for a commit that a later push has already left behind.
        for refspecs in (_BRANCHES_AND_TAGS + pull, [sha]):
            try:
                self._fetch_refs(repo, origin, refspecs)
            except (pygit2.GitError, OSError, LookupError, ValueError) as error:
                problem = problem if refspecs == [sha] else str(error)
            if commit := self._find(sha, None):
                return commit
        raise PassingFault(f"could not fetch {sha[:12]} from {origin.url}: {problem}")

    def _fetch_refs(self, repo: pygit2.Repository, origin: Origin, refspecs: list[str]) -> None:
        remote = origin.remote(repo)
        try:
            remote.fetch(refspecs, callbacks=_Credentials(origin.token), prune=FetchPrune.PRUNE, proxy=True)
        except OSError:
            # libgit2 prunes last, so a deleted branch `a` blocks a new `a/b`; a crash may also leave a lock.
            for lock in self.path.rglob("*.lock"):
                lock.unlink(missing_ok=True)
            current = {head.name for head in remote.list_heads(_Credentials(origin.token), proxy=True)}
            for name in self.refs().keys() - current:
                repo.references.delete(name)
            remote = origin.remote(repo)
            remote.fetch(refspecs, callbacks=_Credentials(origin.token), proxy=True)

    async def _tidy(self) -> None:
        """Each fetch adds a pack and each commit a ref, and every read would slow down with them."""

        def tidy() -> None:
            for command in (["repack", "--geometric=2", "-d", "-n", "-q"], ["pack-refs", "--all"]):
                subprocess.run(["git", f"--git-dir={self.path}", *command], check=True, capture_output=True)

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
