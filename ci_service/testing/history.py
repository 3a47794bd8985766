"""A made-up git history, each commit of which holds `.dynwf/` as it was on disk at that moment."""

import os
from collections.abc import Sequence
from concurrent.futures import Executor
from pathlib import Path

import pygit2
from pygit2.enums import FileMode

from ci_service.ci.sources import FOLDER
from ci_service.workspaces.git.healing import HealingMirror
from ci_service.workspaces.store import Workspaces


class MadeUpMirror(HealingMirror):
    def __init__(self, path: Path, network: Executor, folder: Path, default_ref: str) -> None:
        super().__init__(path, network)
        self._folder, self._default_ref = folder, default_ref
        self._repo = pygit2.init_repository(path, bare=True, initial_head=default_ref)
        self._changes: dict[str, Sequence[str] | None] = {}
        self._repo.references.create(default_ref, self._write([], "The first commit", None))

    def head(self, ref: str) -> str:
        """A new ref starts from the default branch."""
        return str((self._repo.references.get(ref) or self._repo.references[self._default_ref]).target)

    def add_commit(self, ref: str, message: str, changed: Sequence[str] | None, start: str | None = None) -> str:
        if isinstance(changed, str):
            raise TypeError(f"`changed` is a list of paths; write [{changed!r}]")
        sha = self._write([start if start and ref not in self._repo.references else self.head(ref)], message, changed)
        self._repo.references.create(ref, sha, force=True)
        return sha

    def changed_paths(self, old: str, new: str) -> list[str] | None:
        paths: set[str] = set()
        while new != old:
            if (changed := self._changes[new]) is None:
                return None
            paths.update(changed)
            new = str(self._repo[new].peel(pygit2.Commit).parent_ids[0])
        return sorted(paths)

    def _write(self, parents: list[str], message: str, changed: Sequence[str] | None) -> str:
        index = pygit2.Index()
        for path in (self._folder / FOLDER).rglob("*.py"):
            link = path.is_symlink()
            if link or path.is_file():
                blob = self._repo.create_blob(os.fsencode(path.readlink()) if link else path.read_bytes())
                mode = FileMode.LINK if link else FileMode.BLOB
                index.add(pygit2.IndexEntry(str(path.relative_to(self._folder)), blob, mode))
        author = pygit2.Signature("developer", "developer@localhost", len(self._changes) + 1, 0)
        sha = str(self._repo.create_commit(None, author, author, message, index.write_tree(self._repo), [*parents]))
        self._changes[sha] = changed
        return sha


class MadeUpWorkspaces(Workspaces):
    """Nothing is fetched or checked out."""

    def __init__(self, work: Path, sandbox_uid: int) -> None:
        umask = os.umask(0o022)
        super().__init__(work, sandbox_uid)
        os.umask(umask)  # The process is the test's.
        self.mirrors: dict[int, MadeUpMirror] = {}

    def new_mirror(self, name: str, folder: Path, default_ref: str) -> MadeUpMirror:
        return MadeUpMirror(self.work / "repos" / name, self._network, folder, default_ref)

    def mirror(self, repo_id: int) -> MadeUpMirror:
        return self.mirrors[repo_id]

    def get_ready(self, repo_id: int, sha: str) -> None:
        pass

    async def forget_repo(self, repo_id: int) -> None:
        self.remove_later(self.mirrors.pop(repo_id).path)
